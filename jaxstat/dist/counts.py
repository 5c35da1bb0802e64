"""Counts without an upper limit. They describe observations; parameters must be continuous."""

import math
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, PRNGKeyArray

from jaxstat.dist import variates
from jaxstat.dist.density import Shape
from jaxstat.dist.distribution import Distribution, symmetric_matrix
from jaxstat.dist.support import Integers, Positive, Support
from jaxstat.runtime.arrays import AnyArray, as_float
from jaxstat.special.elementary import Pair
from jaxstat.special.incomplete import gamma_log_tails
from jaxstat.special.normal import normal_quantile
from jaxstat.special.saddle_point import poisson_log_mass


class Count(Distribution):
    """A law on the whole numbers whose mean, variance and skewness have closed forms."""

    def _guess(self, below: Array, above: Array) -> AnyArray:
        # The Cornish-Fisher quantile, with its correction for skewness held to half of z.
        z = normal_quantile(below, above)
        limit = 0.5 * (1 + jnp.abs(z))
        z += jnp.clip(self._skewness() * (z * z - 1) / 6, -limit, 4 * limit)
        return self._mean() + jnp.sqrt(self._variance()) * z


def poisson_draws(key: PRNGKeyArray, rate: AnyArray, shape: Shape) -> Array:
    return variates.successes(key, rate, 0.0, poisson_log_mass, shape, rate)


class Poisson(Count):
    """The probability rate^k exp(-rate) / k! of a count k.

    Example:
        >>> round(float(dist.Poisson(5e15).log_prob(5e15)), 6)
        -18.993046
    """

    parameters: ClassVar[dict[str, Support]] = {"rate": Positive(closed=True)}
    support: ClassVar[Support] = Integers.fixed(0, math.inf)
    rate: AnyArray

    def __init__(self, rate: ArrayLike):
        self.rate = as_float(rate)

    def _log_prob(self, x: Array) -> Array:
        return poisson_log_mass(x, self.rate)

    def _sample(self, key: PRNGKeyArray, shape: Shape) -> Array:
        return poisson_draws(key, self.rate, shape)

    def _log_tails(self, x: Array) -> Pair:
        above, below = gamma_log_tails(x + 1, self.rate)
        return below, above

    def _mean(self) -> AnyArray:
        return self.rate

    def _variance(self) -> AnyArray:
        return self.rate

    def _skewness(self) -> AnyArray:
        return jax.lax.rsqrt(self.rate)

    def _kurtosis(self) -> AnyArray:
        return jnp.reciprocal(self.rate)

    def _information(self) -> Array:
        return symmetric_matrix([jnp.reciprocal(self.rate)])

    def _log_generating(self, s: Array) -> Array:
        return self.rate * jnp.expm1(s)
