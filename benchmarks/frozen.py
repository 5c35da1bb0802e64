"""SciPy's form of each of jaxstat's laws, from the same parameters."""

from typing import Any

import numpy as np
from scipy import special, stats


def _chance(probs: Any = None, logits: Any = None) -> Any:
    return special.expit(logits) if probs is None else probs


def _failure(probs: Any = None, logits: Any = None) -> Any:
    return special.expit(-logits) if probs is None else 1 - probs


def _truncated_normal(loc: Any, scale: Any, low: Any = -np.inf, high: Any = np.inf) -> Any:
    return stats.truncnorm((low - loc) / scale, (high - loc) / scale, loc, scale)


SCIPY = {
    "Uniform": lambda low, high: stats.uniform(low, high - low),
    "LogUniform": lambda low, high: stats.loguniform(low, high),
    "PowerLaw": lambda alpha, low, high: stats.truncpareto(-alpha - 1, high / low, scale=low),
    "Sine": lambda: stats.anglit(np.pi / 2, 2),
    "Cosine": lambda: stats.anglit(0, 2),
    "Normal": stats.norm,
    "HalfNormal": stats.halfnorm,
    "LogNormal": lambda loc, scale: stats.lognorm(scale, scale=np.exp(loc)),
    "Chi2": stats.chi2,
    "Gamma": lambda concentration, rate: stats.gamma(concentration, scale=1 / rate),
    "InverseGamma": lambda concentration, rate: stats.invgamma(concentration, scale=rate),
    "Exponential": lambda rate: stats.expon(scale=1 / rate),
    "StudentT": stats.t,
    "Cauchy": stats.cauchy,
    "HalfCauchy": stats.halfcauchy,
    "Laplace": stats.laplace,
    "Weibull": lambda scale, concentration: stats.weibull_min(concentration, scale=scale),
    "Beta": lambda concentration1, concentration0: stats.beta(concentration1, concentration0),
    # Its cdf starts half a turn before loc, and ours at -pi.
    "VonMises": lambda loc, concentration: stats.vonmises(concentration, loc),
    "TruncatedNormal": _truncated_normal,
    "Bernoulli": lambda **chance: stats.bernoulli(_chance(**chance)),
    "Binomial": lambda total_count, **chance: stats.binom(total_count, _chance(**chance)),
    "Poisson": lambda rate: stats.poisson(rate),
    "Geometric": lambda start, **chance: stats.geom(_chance(**chance), loc=start - 1),
    "NegativeBinomial": lambda total_count, **chance: stats.nbinom(total_count, _failure(**chance)),
    "Categorical": lambda probs: stats.rv_discrete(values=(np.arange(len(probs)), probs)),
    "MultivariateNormal": lambda loc, scale_tril: stats.multivariate_normal(
        loc, scale_tril @ scale_tril.T
    ),
    "MultivariateStudentT": lambda df, loc, scale_tril: stats.multivariate_t(
        loc, scale_tril @ scale_tril.T, df
    ),
    "Dirichlet": lambda concentration: stats.dirichlet(concentration),
}
