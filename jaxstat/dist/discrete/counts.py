"""Counts without an upper limit. They describe observations; parameters must be continuous."""

import math
from collections.abc import Callable
from typing import ClassVar, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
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

R = TypeVar("R")

# Many counts from one law repeat, so they are looked up in a table of this many, if they fit.
_TABLE = 2048


class Count(Distribution):
    """A law on the whole numbers whose mean, variance and skewness have closed forms."""

    def _repeats(self, shape: Shape) -> bool:
        return not self.batch_shape and math.prod(shape) >= 8 * _TABLE

    def _tabulated(self, function: Callable[[Array], R], x: Array) -> R:
        """``function(x)``, which is found only once for each count if there are many."""
        if not self._repeats(x.shape):
            return function(x)
        least, most = jax.lax.stop_gradient((x.min(), x.max()))

        def look_up() -> R:
            table = function(jnp.minimum(least + jnp.arange(_TABLE), most))
            # Or XLA would work out an entry again for each look-up.
            table = jax.lax.optimization_barrier(table)
            index = (x - least).astype(jnp.int32)
            return jax.tree.map(lambda column: column.at[index].get(mode="clip"), table)

        return jax.lax.cond(most - least < _TABLE, look_up, lambda: function(x))

    def _drawn(self, one_by_one: Callable[[], Array], key: PRNGKeyArray, shape: Shape) -> Array:
        """Draws by inverting a table of the cdf if there are many, and else ``one_by_one``."""
        if not self._repeats(shape):
            return one_by_one()
        least = jnp.maximum(jnp.floor(self._mean()) - _TABLE // 2, 0)
        masses = jnp.exp(self.log_prob(least + jnp.arange(_TABLE)))
        least, masses = jax.lax.stop_gradient((least, masses))
        cdf = jnp.cumsum(masses)

        def invert() -> Array:
            u = variates.uniform(key, shape) * cdf[-1]

            def halve(count: Array, stride: Array) -> tuple[Array, None]:
                short = cdf.at[count + (stride - 1)].get(mode="clip") < u
                return jnp.where(short, count + stride, count), None

            strides = _TABLE >> jnp.arange(1, _TABLE.bit_length(), dtype=np.int32)
            return least + jax.lax.scan(halve, jnp.zeros(shape, np.int32), strides)[0]

        whole = (masses[-1] < 1e-19) & ((least == 0) | (masses[0] < 1e-19)) & (cdf[-1] > 0.5)
        return jax.lax.cond(whole, invert, one_by_one)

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
        return self._tabulated(lambda k: poisson_log_mass(k, self.rate), x)

    def _sample(self, key: PRNGKeyArray, shape: Shape) -> Array:
        return self._drawn(lambda: poisson_draws(key, self.rate, shape), key, shape)

    def _log_tails(self, x: Array) -> Pair:
        above, below = self._tabulated(lambda k: gamma_log_tails(k + 1, self.rate), x)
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
