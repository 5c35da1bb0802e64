"""The normal law cut to an interval, which has quicker forms than any law so cut."""

import math
from collections.abc import Callable, Iterator
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, PRNGKeyArray

from jaxstat.dist.combined.truncated import TruncatedDistribution
from jaxstat.dist.continuous.symmetric import Normal
from jaxstat.dist.density import Shape
from jaxstat.dist.discrete.categorical import weighted_sum
from jaxstat.dist.distribution import Distribution
from jaxstat.runtime.arrays import AnyArray, as_float
from jaxstat.special.elementary import Pair
from jaxstat.special.gauss import legendre_rule

R = TypeVar("R")


class TruncatedNormal(TruncatedDistribution):
    """``Normal(loc, scale)`` cut to the values from ``low`` to ``high``, and renormalised.

    Example:
        >>> round(float(dist.TruncatedNormal(low=40).log_prob(40)), 6)
        3.689503
    """

    base: Normal

    def __init__(
        self,
        loc: ArrayLike = 0.0,
        scale: ArrayLike = 1.0,
        *,
        low: ArrayLike | None = None,
        high: ArrayLike | None = None,
    ):
        super().__init__(self._part(Normal, loc, scale), low, high)

    def typical(self, offset: Array) -> Array:
        low, high = self.support.bounds()
        margin = jnp.minimum(0.7 * self.base.scale, 0.25 * (high - low))
        centre = jnp.clip(self.base.loc, low + margin, high - margin)
        u, width = jax.jvp(self.support.unconstrain, (centre,), (margin + 0 * centre,))
        return u + 1.5 * width * offset

    @property
    def loc(self) -> AnyArray:
        return self.base.loc

    @property
    def scale(self) -> AnyArray:
        return self.base.scale

    def _log_prob(self, x: Array) -> Array:
        return self.base._log_prob(x) - self._log_kept()

    def _checked(self, log_density: Array) -> Array:
        return log_density

    def _smooth_mean(self, function: Callable[[Array], Array]) -> Array:
        # One Gauss rule covers all that is within a factor exp(-60) of the density's peak.
        low, high = self.support.bounds()
        peak = jax.lax.stop_gradient(jnp.broadcast_to(jnp.clip(self.loc, low, high), self.shape))
        z = (peak - self.loc) / self.scale
        reach = jax.lax.stop_gradient(120 * self.scale / (jnp.sqrt(z * z + 120) + jnp.abs(z)))
        start, stop = jnp.maximum(low - peak, -reach), jnp.minimum(high - peak, reach)
        nodes, weights = as_float(legendre_rule(96)).T.reshape(2, -1, *(1,) * len(self.shape))
        offsets = start + (stop - start) * nodes
        weights = weights * jnp.exp(-(offsets / self.scale) * (z + 0.5 * offsets / self.scale))
        return weighted_sum(weights / weights.sum(0), function(peak + offsets))

    # Unless little is kept, the normal law's own functions serve, with a series beside each cut.

    def _unless_remote(self, quick: Callable[[], R], general: Callable[[], R]) -> R:
        return jax.lax.cond(jnp.all(self._log_kept() > math.log(1e-7)), quick, general)

    def _cuts(self) -> Iterator[tuple[int, AnyArray, Array, Array]]:
        """Each cut's inward direction, its place, its z along that, and the density of z there."""
        for sign, end in (1, self.support.low), (-1, self.support.high):
            if end is not None:
                z = jnp.clip(sign * self.base._scaled(end - self.base.loc), -40, 40)
                yield sign, end, z, self.base.scale * jnp.exp(self._log_prob(end))

    def _tails(self, x: Array) -> Pair:
        def quick() -> Pair:
            (below, above), kept = self.base._tails(x), jnp.exp(self._log_kept())
            tails = {1: below / kept, -1: above / kept}
            for sign, end, z, density in self._cuts():
                at_below, at_above = self.base._tails(end)
                between = jnp.where(end < self.base.loc, below - at_below, at_above - above)
                step = sign * self.base._scaled(x - end)
                near = step * (1 + jnp.abs(z)) < 0.01
                hermite = [1.0, -z, z * z - 1, z * (3 - z * z), (z * z - 6) * z * z + 3]
                series = density * _taylor(jnp.where(near, step, 0), hermite)
                tails[sign] = jnp.where(near, series, sign * between / kept)
            return tails[1], tails[-1]

        return self._unless_remote(quick, lambda: TruncatedDistribution._tails(self, x))

    def _inverse(self, below: Array, above: Array) -> Array:
        def quick() -> Array:
            x = self.base._inverse(*self._uncut(below, above))
            for sign, end, z, density in self._cuts():
                tail, other = (below, above)[::sign]
                near = (tail * (1 + jnp.abs(z)) < 0.003 * density) & (tail <= other)
                slopes = [1.0, z, 1 + 2 * z * z, z * (7 + 6 * z * z), 7 + z * z * (46 + 24 * z * z)]
                step = _taylor(jnp.where(near, tail, 0) / jnp.where(near, density, 1), slopes)
                x = jnp.where(near, end + sign * self.base.scale * step, x)
            return x

        return self._unless_remote(
            quick, lambda: TruncatedDistribution._inverse(self, below, above)
        )

    def _sample(self, key: PRNGKeyArray, shape: Shape) -> Array:
        return Distribution._sample(self, key, shape)


def _taylor(step: Array, slopes: list[AnyArray]) -> Array:
    """The change over a step of a function with these derivatives, from the first on."""
    total: AnyArray = 0.0
    for order, slope in reversed(list(enumerate(slopes, 1))):
        total = step * (total + slope / math.factorial(order))
    return total
