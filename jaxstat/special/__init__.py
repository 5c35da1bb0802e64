"""The special functions, and the derivatives, that JAX lacks or loses in the tails."""

from jaxstat.special.derivatives import elementwise, polished
from jaxstat.special.elementary import (
    Chance,
    complemented,
    log1mexp,
    log1p_square,
    log_of,
    log_ratio,
    magnitude,
    polynomial,
    power_log,
)
from jaxstat.special.incomplete import beta_log_tails, beta_log_tails_at_logit, gamma_log_tails
from jaxstat.special.inverses import beta_logit_quantile, gamma_log_quantile
from jaxstat.special.normal import normal_log_beyond, normal_magnitude
from jaxstat.special.saddle_point import (
    beta_log_density,
    binomial_log_mass,
    deviance,
    gamma_log_density,
    poisson_log_mass,
)
from jaxstat.special.stirling import log_beta, log_gamma_ratio, stirling

__all__ = [
    "Chance",
    "beta_log_density",
    "beta_log_tails",
    "beta_log_tails_at_logit",
    "beta_logit_quantile",
    "binomial_log_mass",
    "complemented",
    "deviance",
    "elementwise",
    "gamma_log_density",
    "gamma_log_quantile",
    "gamma_log_tails",
    "log1mexp",
    "log1p_square",
    "log_beta",
    "log_gamma_ratio",
    "log_of",
    "log_ratio",
    "magnitude",
    "normal_log_beyond",
    "normal_magnitude",
    "poisson_log_mass",
    "polished",
    "polynomial",
    "power_log",
    "stirling",
]
