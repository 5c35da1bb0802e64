"""The gamma law, its special cases, and its reciprocal."""

import math
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax.scipy.special import polygamma
from jax.typing import ArrayLike
from jaxtyping import Array, PRNGKeyArray

from jaxstat.dist import variates
from jaxstat.dist.density import Shape
from jaxstat.dist.distribution import Distribution, symmetric_matrix
from jaxstat.dist.support import Positive, Support
from jaxstat.runtime.arrays import AnyArray, as_float
from jaxstat.special.derivatives import slope
from jaxstat.special.elementary import Pair, log1mexp, log_of
from jaxstat.special.incomplete import gamma_log_tails
from jaxstat.special.inverses import gamma_log_quantile
from jaxstat.special.saddle_point import gamma_log_density, inverse_gamma_log_density
from jaxstat.special.stirling import stirling


class _Shaped(Distribution):
    """A law built on Gamma(concentration, rate), which a subclass gives as fields or properties."""

    @property
    def _gamma(self) -> tuple[AnyArray, AnyArray]:
        return self.concentration, self.rate  # type: ignore[attr-defined]

    def _log_entropy(self) -> tuple[Array, Array]:
        """The entropy and the mean of the log of the gamma variable."""
        a, rate = self._gamma
        # digamma(a) - log(a), without the cancellation.
        gap = slope(stirling)(a) - 1 / a
        return stirling(a) - jnp.log(a) - a * gap, gap + jnp.log(a / rate)

    def _log_density_of_log(self, log: Array) -> Array:
        a, rate = self._gamma
        return a * log - rate * jnp.exp(log) - (jax.lax.lgamma(a) - a * jnp.log(rate))

    def _log_sample(self, key: PRNGKeyArray, shape: Shape) -> Array:
        a, rate = self._gamma
        return variates.log_gamma(key, a, shape) - jnp.log(rate)

    def _log_inverse(self, below: Array, above: Array) -> Array:
        a, rate = self._gamma
        return gamma_log_quantile(a, below, above) - jnp.log(rate)

    def _typical_log(self, offset: Array) -> Array:
        a, rate = self._gamma
        return jnp.log(a / rate) + 1.5 * offset / jnp.sqrt(a + 0.5)

    def _information(self) -> Array:
        a, rate = self._gamma
        return symmetric_matrix([polygamma(1, a)], [-1 / rate, a / rate**2])


class _Direct(_Shaped):
    """The gamma variable itself."""

    support: ClassVar[Support] = Positive(closed=True)

    def typical(self, offset: Array) -> Array:
        return self._typical_log(offset)

    def _log_prob(self, x: Array) -> Array:
        return gamma_log_density(*self._gamma, x)

    def _pull_back(self, u: Array) -> tuple[Array, Array]:
        return jnp.exp(u), self._log_density_of_log(u)

    def _sample(self, key: PRNGKeyArray, shape: Shape) -> Array:
        return _positive(self._log_sample(key, shape))

    def _log_tails(self, x: Array) -> Pair:
        a, rate = self._gamma
        return gamma_log_tails(a, x, rate)

    def _inverse(self, below: Array, above: Array) -> Array:
        return jnp.exp(self._log_inverse(below, above))

    def _moment(self, order: int) -> AnyArray:
        a, rate = self._gamma
        return math.prod((a + k) / rate for k in range(order))

    def _mean(self) -> AnyArray:
        return self._moment(1)

    def _variance(self) -> AnyArray:
        return self._mean() / self._gamma[1]

    def _skewness(self) -> AnyArray:
        return 2 / jnp.sqrt(self._gamma[0])

    def _kurtosis(self) -> AnyArray:
        return 6 / self._gamma[0]

    def _entropy(self) -> AnyArray:
        return jnp.add(*self._log_entropy())

    def _log_generating(self, s: Array) -> Array:
        a, rate = self._gamma
        return -a * jnp.log1p(-s / rate)

    def _generating_range(self) -> tuple[AnyArray, AnyArray]:
        return -math.inf, self._gamma[1]


def _positive(log: Array) -> Array:
    """A draw from its log. One too small or large to hold stays inside the support."""
    limits = jnp.finfo(log.dtype)
    return jnp.clip(jnp.exp(log), limits.tiny, limits.max)


class Gamma(_Direct):
    """The density rate^a x^(a - 1) exp(-rate x) / Gamma(a), for a = concentration."""

    parameters: ClassVar[dict[str, Support]] = {"concentration": Positive(), "rate": Positive()}
    concentration: AnyArray
    rate: AnyArray

    def __init__(self, concentration: ArrayLike, rate: ArrayLike = 1.0):
        self.concentration, self.rate = as_float(concentration), as_float(rate)


class Chi2(_Direct):
    """The sum of the squares of ``df`` standard normals, which is ``Gamma(df / 2, 1 / 2)``.

    Example:
        >>> round(float(dist.Chi2(2).log_sf(2000)), 9)
        -1000.0
    """

    parameters: ClassVar[dict[str, Support]] = {"df": Positive()}
    df: AnyArray

    def __init__(self, df: ArrayLike):
        self.df = as_float(df)

    @property
    def _gamma(self) -> tuple[AnyArray, AnyArray]:
        return 0.5 * self.df, as_float(0.5)

    def _information(self) -> Array:
        return 0.25 * super()._information()[..., :1, :1]


class Exponential(_Direct):
    """The density rate exp(-rate x)."""

    parameters: ClassVar[dict[str, Support]] = {"rate": Positive()}
    rate: AnyArray

    def __init__(self, rate: ArrayLike = 1.0):
        self.rate = as_float(rate)

    @property
    def _gamma(self) -> tuple[AnyArray, AnyArray]:
        return as_float(1), self.rate

    def _log_prob(self, x: Array) -> Array:
        return jnp.log(self.rate) - self.rate * x

    def _pull_back(self, u: Array) -> tuple[Array, Array]:
        return jnp.exp(u), self._log_prob(jnp.exp(u)) + u

    def _sample(self, key: PRNGKeyArray, shape: Shape) -> Array:
        return jnp.log(variates.uniform(key, shape)) * (-1 / self.rate)

    def _log_tails(self, x: Array) -> Pair:
        hazard = self.rate * x
        small = hazard < 1e-8
        near_zero = jnp.log(self.rate) + jnp.log(x) - 0.5 * hazard
        return jnp.where(small, near_zero, log1mexp(-jnp.where(small, 1, hazard))), -hazard

    def _tails(self, x: Array) -> Pair:
        return -jnp.expm1(-self.rate * x), jnp.exp(-self.rate * x)

    def _inverse(self, below: Array, above: Array) -> Array:
        return log_of(above, below) * (-1 / self.rate)

    def _information(self) -> Array:
        return symmetric_matrix([self.rate**-2])


class InverseGamma(_Shaped):
    """The reciprocal of ``Gamma(concentration, rate)``. SciPy calls this rate the scale."""

    parameters: ClassVar[dict[str, Support]] = Gamma.parameters
    support: ClassVar[Support] = Positive()
    concentration: AnyArray
    rate: AnyArray

    def __init__(self, concentration: ArrayLike, rate: ArrayLike = 1.0):
        self.concentration, self.rate = as_float(concentration), as_float(rate)

    def typical(self, offset: Array) -> Array:
        return -self._typical_log(-offset)

    def _log_prob(self, x: Array) -> Array:
        return inverse_gamma_log_density(self.concentration, self.rate, x)

    def _pull_back(self, u: Array) -> tuple[Array, Array]:
        return jnp.exp(u), self._log_density_of_log(-u)

    def _sample(self, key: PRNGKeyArray, shape: Shape) -> Array:
        return _positive(-self._log_sample(key, shape))

    def _log_tails(self, x: Array) -> Pair:
        below, above = gamma_log_tails(self.concentration, self.rate, 1 / x)
        return above, below

    def _inverse(self, below: Array, above: Array) -> Array:
        return jnp.exp(-self._log_inverse(above, below))

    def _over(self, order: int) -> AnyArray:
        """The concentration where it is over ``order``, and a harmless one elsewhere."""
        return jnp.where(self.concentration > order, self.concentration, order + 1)

    def _or_infinite(self, order: int, value: AnyArray) -> Array:
        return jnp.where(self.concentration > order, value, jnp.inf)

    def _moment(self, order: int) -> AnyArray:
        a = self._over(order)
        return self._or_infinite(order, math.prod(self.rate / (a - k - 1) for k in range(order)))

    def _mean(self) -> AnyArray:
        return self._moment(1)

    def _variance(self) -> AnyArray:
        a = self._over(2)
        return self._or_infinite(2, (self.rate / (a - 1)) ** 2 / (a - 2))

    def _skewness(self) -> AnyArray:
        a = self._over(3)
        return self._or_infinite(3, 4 * jnp.sqrt(a - 2) / (a - 3)) + 0 * self._variance()

    def _kurtosis(self) -> AnyArray:
        a = self._over(4)
        return self._or_infinite(4, (30 * a - 66) / ((a - 3) * (a - 4))) + 0 * self._variance()

    def _entropy(self) -> AnyArray:
        return jnp.subtract(*self._log_entropy())

    def _generating_range(self) -> tuple[AnyArray, AnyArray]:
        return -math.inf, 0.0
