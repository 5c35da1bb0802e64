"""Probability distributions, for priors and for observations."""

from jaxstat.dist import support
from jaxstat.dist.angles import Cosine, Sine, VonMises
from jaxstat.dist.beta import Beta
from jaxstat.dist.bounded import Flat, Periodic, Uniform
from jaxstat.dist.categorical import Categorical
from jaxstat.dist.censored import Censored, IntervalCensoredDistribution, LeftCensoredDistribution, RightCensoredDistribution
from jaxstat.dist.conditional import Conditional
from jaxstat.dist.counts import Poisson
from jaxstat.dist.distribution import Distribution
from jaxstat.dist.elliptical import MultivariateNormal, MultivariateStudentT
from jaxstat.dist.gamma import Chi2, Exponential, Gamma, InverseGamma
from jaxstat.dist.half import HalfCauchy, HalfNormal, HalfStudentT
from jaxstat.dist.mixture import MixtureGeneral, MixtureSameFamily
from jaxstat.dist.multivariate import Dirichlet, Ordered
from jaxstat.dist.normal_inverse_gamma import NormalInverseGamma
from jaxstat.dist.positive import LogNormal, Weibull
from jaxstat.dist.power_law import LogUniform, PowerLaw
from jaxstat.dist.student import StudentT
from jaxstat.dist.symmetric import Cauchy, Laplace, Normal
from jaxstat.dist.trials import Bernoulli, Binomial, Geometric, NegativeBinomial
from jaxstat.dist.truncated import TruncatedDistribution, TruncatedNormal

__all__ = ['Bernoulli', 'Beta', 'Binomial', 'Categorical', 'Cauchy', 'Censored', 'Chi2', 'Conditional', 'Cosine', 'Dirichlet', 'Distribution', 'Exponential', 'Flat', 'Gamma', 'Geometric', 'HalfCauchy', 'HalfNormal', 'HalfStudentT', 'IntervalCensoredDistribution', 'InverseGamma', 'Laplace', 'LeftCensoredDistribution', 'LogNormal', 'LogUniform', 'MixtureGeneral', 'MixtureSameFamily', 'MultivariateNormal', 'MultivariateStudentT', 'NegativeBinomial', 'Normal', 'NormalInverseGamma', 'Ordered', 'Periodic', 'Poisson', 'PowerLaw', 'RightCensoredDistribution', 'Sine', 'StudentT', 'TruncatedDistribution', 'TruncatedNormal', 'Uniform', 'VonMises', 'Weibull', 'support']
