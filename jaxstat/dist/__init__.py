"""Probability distributions, for priors and for observations."""

from jaxstat.dist import support
from jaxstat.dist.angles import Cosine, Sine, VonMises
from jaxstat.dist.beta import Beta
from jaxstat.dist.beta_mixtures import BetaBinomial, BetaGeometric
from jaxstat.dist.bounded import Flat, Periodic, Uniform
from jaxstat.dist.categorical import Categorical
from jaxstat.dist.censored import Censored, IntervalCensoredDistribution, LeftCensoredDistribution, RightCensoredDistribution
from jaxstat.dist.compound import Compound
from jaxstat.dist.conditional import Conditional
from jaxstat.dist.conjugate import ConjugateUpdate, conjugate_update
from jaxstat.dist.counts import Poisson
from jaxstat.dist.dirichlet import Dirichlet
from jaxstat.dist.distribution import Distribution
from jaxstat.dist.elliptical import MultivariateNormal, MultivariateStudentT
from jaxstat.dist.exponential_family import ExponentialFamily
from jaxstat.dist.gamma import Chi2, Exponential, Gamma, InverseGamma
from jaxstat.dist.half import HalfCauchy, HalfNormal, HalfStudentT
from jaxstat.dist.limit_theorem import central_limit
from jaxstat.dist.lkj import LKJ, LKJCholesky
from jaxstat.dist.lomax import Lomax
from jaxstat.dist.mixture import MixtureGeneral, MixtureSameFamily
from jaxstat.dist.multivariate import Ordered
from jaxstat.dist.natural_forms import natural_form
from jaxstat.dist.normal_inverse_gamma import NormalInverseGamma
from jaxstat.dist.positive import LogNormal, Weibull
from jaxstat.dist.power_law import LogUniform, PowerLaw
from jaxstat.dist.propagation import propagate
from jaxstat.dist.student import StudentT
from jaxstat.dist.sums import FromCharacteristic, RandomSum, Sum
from jaxstat.dist.symmetric import Cauchy, Laplace, Normal
from jaxstat.dist.transformed import TransformedDistribution
from jaxstat.dist.trials import Bernoulli, Binomial, Geometric, NegativeBinomial
from jaxstat.dist.truncated import TruncatedDistribution, TruncatedNormal
from jaxstat.dist.uniformity import probability_integral_transform
from jaxstat.dist.volume import mapped_volume

__all__ = ['Bernoulli', 'Beta', 'BetaBinomial', 'BetaGeometric', 'Binomial', 'Categorical', 'Cauchy', 'Censored', 'Chi2', 'Conditional', 'ConjugateUpdate', 'Cosine', 'Dirichlet', 'Distribution', 'Exponential', 'ExponentialFamily', 'Flat', 'Gamma', 'Geometric', 'HalfCauchy', 'HalfNormal', 'HalfStudentT', 'IntervalCensoredDistribution', 'InverseGamma', 'LKJ', 'LKJCholesky', 'Laplace', 'LeftCensoredDistribution', 'LogNormal', 'LogUniform', 'Lomax', 'MixtureGeneral', 'MixtureSameFamily', 'MultivariateNormal', 'MultivariateStudentT', 'NegativeBinomial', 'Normal', 'NormalInverseGamma', 'Ordered', 'Periodic', 'Poisson', 'PowerLaw', 'RightCensoredDistribution', 'Sine', 'StudentT', 'TruncatedDistribution', 'TruncatedNormal', 'Uniform', 'VonMises', 'Weibull', 'conjugate_update', 'natural_form', 'support', 'Compound', 'FromCharacteristic', 'RandomSum', 'Sum', 'TransformedDistribution', 'central_limit', 'mapped_volume', 'probability_integral_transform', 'propagate']
