"""Probability distributions, for priors and for observations."""

from jaxstat.dist import support
from jaxstat.dist.bounded import Beta, Flat, Periodic, TruncatedNormal, Uniform
from jaxstat.dist.conditional import Conditional
from jaxstat.dist.discrete import Bernoulli, Poisson
from jaxstat.dist.distribution import Distribution
from jaxstat.dist.elliptical import MultivariateNormal, MultivariateStudentT
from jaxstat.dist.location_scale import (
    Cauchy,
    HalfCauchy,
    HalfNormal,
    HalfStudentT,
    Normal,
    StudentT,
)
from jaxstat.dist.multivariate import Dirichlet, Ordered
from jaxstat.dist.normal_inverse_gamma import NormalInverseGamma
from jaxstat.dist.positive import Exponential, Gamma, LogNormal

__all__ = [
    "Bernoulli",
    "Beta",
    "Cauchy",
    "Conditional",
    "Dirichlet",
    "Distribution",
    "Exponential",
    "Flat",
    "Gamma",
    "HalfCauchy",
    "HalfNormal",
    "HalfStudentT",
    "LogNormal",
    "MultivariateNormal",
    "MultivariateStudentT",
    "Normal",
    "NormalInverseGamma",
    "Ordered",
    "Periodic",
    "Poisson",
    "StudentT",
    "TruncatedNormal",
    "Uniform",
    "support",
]
