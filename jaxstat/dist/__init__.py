"""Probability distributions, for priors and for observations."""

from jaxstat.dist import support
from jaxstat.dist.combined.censored import (
    Censored,
    IntervalCensoredDistribution,
    LeftCensoredDistribution,
    RightCensoredDistribution,
)
from jaxstat.dist.combined.compound import Compound
from jaxstat.dist.combined.mixture import MixtureGeneral, MixtureSameFamily
from jaxstat.dist.combined.truncated import TruncatedDistribution
from jaxstat.dist.combined.truncated_normal import TruncatedNormal
from jaxstat.dist.conditional import Conditional
from jaxstat.dist.continuous.angles import Cosine, Sine, VonMises
from jaxstat.dist.continuous.beta import Beta
from jaxstat.dist.continuous.bounded import Flat, Periodic, Uniform
from jaxstat.dist.continuous.gamma import Chi2, Exponential, Gamma, InverseGamma
from jaxstat.dist.continuous.half import HalfCauchy, HalfNormal, HalfStudentT
from jaxstat.dist.continuous.lomax import Lomax
from jaxstat.dist.continuous.positive import LogNormal, Weibull
from jaxstat.dist.continuous.power_law import LogUniform, PowerLaw
from jaxstat.dist.continuous.student import StudentT
from jaxstat.dist.continuous.symmetric import Cauchy, Laplace, Normal
from jaxstat.dist.discrete.beta_mixtures import BetaBinomial, BetaGeometric
from jaxstat.dist.discrete.categorical import Categorical
from jaxstat.dist.discrete.counts import Poisson
from jaxstat.dist.discrete.trials import Bernoulli, Binomial, Geometric, NegativeBinomial
from jaxstat.dist.distribution import Distribution
from jaxstat.dist.families.conjugate import ConjugateUpdate, conjugate_update
from jaxstat.dist.families.exponential_family import ExponentialFamily
from jaxstat.dist.families.natural_forms import natural_form
from jaxstat.dist.functions.limit_theorem import central_limit
from jaxstat.dist.functions.propagation import propagate
from jaxstat.dist.functions.sums import FromCharacteristic, RandomSum, Sum
from jaxstat.dist.maps.transformed import TransformedDistribution
from jaxstat.dist.maps.uniformity import probability_integral_transform
from jaxstat.dist.maps.volume import mapped_volume
from jaxstat.dist.vectors.dirichlet import Dirichlet
from jaxstat.dist.vectors.elliptical import MultivariateNormal, MultivariateStudentT
from jaxstat.dist.vectors.lkj import LKJ, LKJCholesky
from jaxstat.dist.vectors.normal_inverse_gamma import NormalInverseGamma
from jaxstat.dist.vectors.ordered import Ordered

__all__ = [
    "LKJ",
    "Bernoulli",
    "Beta",
    "BetaBinomial",
    "BetaGeometric",
    "Binomial",
    "Categorical",
    "Cauchy",
    "Censored",
    "Chi2",
    "Compound",
    "Conditional",
    "ConjugateUpdate",
    "Cosine",
    "Dirichlet",
    "Distribution",
    "Exponential",
    "ExponentialFamily",
    "Flat",
    "FromCharacteristic",
    "Gamma",
    "Geometric",
    "HalfCauchy",
    "HalfNormal",
    "HalfStudentT",
    "IntervalCensoredDistribution",
    "InverseGamma",
    "LKJCholesky",
    "Laplace",
    "LeftCensoredDistribution",
    "LogNormal",
    "LogUniform",
    "Lomax",
    "MixtureGeneral",
    "MixtureSameFamily",
    "MultivariateNormal",
    "MultivariateStudentT",
    "NegativeBinomial",
    "Normal",
    "NormalInverseGamma",
    "Ordered",
    "Periodic",
    "Poisson",
    "PowerLaw",
    "RandomSum",
    "RightCensoredDistribution",
    "Sine",
    "StudentT",
    "Sum",
    "TransformedDistribution",
    "TruncatedDistribution",
    "TruncatedNormal",
    "Uniform",
    "VonMises",
    "Weibull",
    "central_limit",
    "conjugate_update",
    "mapped_volume",
    "natural_form",
    "probability_integral_transform",
    "propagate",
    "support",
]
