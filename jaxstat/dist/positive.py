"""Laws on the positive numbers."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jax.scipy import special
from jax.typing import ArrayLike
from jaxtyping import Array, PRNGKeyArray

from jaxstat.dist.distribution import Distribution, Shape, Wrapper
from jaxstat.dist.location_scale import Normal
from jaxstat.dist.support import Positive, Support
from jaxstat.runtime.arrays import AnyArray, as_float


def power_log(exponent: AnyArray, x: AnyArray) -> Array:
    """``exponent * log(x)``, with the value and slope 0 where both are 0."""
    return exponent * jnp.log(jnp.where((exponent == 0) & (x == 0), 1, x))


class LogNormal(Wrapper):
    """The exponential of ``Normal(loc, scale)``."""

    base: Normal

    def __init__(self, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0):
        self.base = self._part(Normal, loc, scale)

    @property
    def support(self) -> Support:
        return Positive()

    @property
    def loc(self) -> AnyArray:
        return self.base.loc

    @property
    def scale(self) -> AnyArray:
        return self.base.scale

    def _log_prob(self, x: Array) -> Array:
        log = jnp.log(x)
        return self.base._log_prob(log) - log

    def _pull_back(self, u: Array) -> tuple[Array, Array]:
        return jnp.exp(u), self.base._log_prob(u)

    def _sample(self, key: PRNGKeyArray, shape: Shape) -> Array:
        return jnp.exp(self.base._sample(key, shape))

    def _log_cdf(self, x: Array) -> Array:
        return self.base._log_cdf(jnp.log(x))

    def _log_sf(self, x: Array) -> Array:
        return self.base._log_sf(jnp.log(x))

    def _inverse(self, probability: Array, upper: bool) -> Array:
        return jnp.exp(self.base._inverse(probability, upper))

    def _mean(self) -> AnyArray:
        return jnp.exp(self.loc + 0.5 * self.scale**2)

    def _variance(self) -> AnyArray:
        return jnp.expm1(self.scale**2) * self._mean() ** 2


class Gamma(Distribution):
    """The density rate^a x^(a - 1) exp(-rate x) / Gamma(a), for a = concentration."""

    parameters: ClassVar[dict[str, Support]] = {"concentration": Positive(), "rate": Positive()}
    support: ClassVar[Support] = Positive(closed=True)
    concentration: AnyArray
    rate: AnyArray

    def __init__(self, concentration: ArrayLike, rate: ArrayLike = 1.0):
        self.concentration, self.rate = as_float(concentration), as_float(rate)

    def typical(self, offset: Array) -> Array:
        return jnp.log(self._mean()) + 1.5 * offset / jnp.sqrt(self.concentration + 0.5)

    def _log_normalizer(self) -> Array:
        return jax.lax.lgamma(self.concentration) - self.concentration * jnp.log(self.rate)

    def _log_prob(self, x: Array) -> Array:
        return power_log(self.concentration - 1, x) - self.rate * x - self._log_normalizer()

    def _pull_back(self, u: Array) -> tuple[Array, Array]:
        x = jnp.exp(u)
        return x, self.concentration * u - self.rate * x - self._log_normalizer()

    def _sample(self, key: PRNGKeyArray, shape: Shape) -> Array:
        return jax.random.gamma(key, self.concentration, shape) / self.rate

    def _log_cdf(self, x: Array) -> Array:
        return jnp.log(special.gammainc(self.concentration, self.rate * x))

    def _log_sf(self, x: Array) -> Array:
        return jnp.log(special.gammaincc(self.concentration, self.rate * x))

    def _mean(self) -> AnyArray:
        return self.concentration / self.rate

    def _variance(self) -> AnyArray:
        return self.concentration / self.rate**2


class Exponential(Gamma):
    """The density rate exp(-rate x)."""

    parameters: ClassVar[dict[str, Support]] = {"rate": Positive()}

    def __init__(self, rate: ArrayLike = 1.0):
        self.concentration, self.rate = as_float(1), as_float(rate)

    def _log_normalizer(self) -> Array:
        return -jnp.log(self.rate)

    def _log_prob(self, x: Array) -> Array:
        return jnp.log(self.rate) - self.rate * x

    def _sample(self, key: PRNGKeyArray, shape: Shape) -> Array:
        return jax.random.exponential(key, shape) / self.rate

    def _log_cdf(self, x: Array) -> Array:
        return jax.nn.log1mexp(self.rate * x)

    def _log_sf(self, x: Array) -> Array:
        return -self.rate * x

    def _inverse(self, probability: Array, upper: bool) -> Array:
        return -(jnp.log(probability) if upper else jnp.log1p(-probability)) / self.rate
