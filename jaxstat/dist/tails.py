"""The second layer of `Distribution`: the tails and quantiles of a law on the line."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, PRNGKeyArray

from jaxstat.dist import quantile, variates
from jaxstat.dist.density import Density, Shape
from jaxstat.dist.eager import compiled
from jaxstat.runtime.arrays import AnyArray, as_float
from jaxstat.special.derivatives import differentiated_as
from jaxstat.special.elementary import Pair


class Tails(Density):
    """Tails come in pairs, of which compilation keeps only the one that was asked for."""

    @compiled
    def cdf(self, value: ArrayLike) -> Array:
        """P(X <= value)."""
        return self._everywhere(self._tails, value, 0.0, 1.0)[0] + self._invalid()

    @compiled
    def sf(self, value: ArrayLike) -> Array:
        """P(X > value)."""
        return self._everywhere(self._tails, value, 0.0, 1.0)[1] + self._invalid()

    @compiled
    def log_cdf(self, value: ArrayLike) -> Array:
        """log P(X <= value), which is finite even where that probability underflows."""
        return self._whole_log_tails(value)[0] + self._invalid()

    @compiled
    def log_sf(self, value: ArrayLike) -> Array:
        """log P(X > value), which is finite even where that probability underflows."""
        return self._whole_log_tails(value)[1] + self._invalid()

    @compiled
    def icdf(self, probability: ArrayLike) -> Array:
        """The least value whose `cdf` reaches this probability."""
        return self._quantile(probability, upper=False)

    @compiled
    def isf(self, probability: ArrayLike) -> Array:
        """The least value whose `sf` is at most this probability."""
        return self._quantile(probability, upper=True)

    def _log_tails(self, x: Array) -> Pair:
        """log P(X <= x) and log P(X > x)."""
        raise self._lacks("cdf")

    def _tails(self, x: Array) -> Pair:
        log_below, log_above = self._log_tails(x)
        below, above = jnp.exp(log_below), jnp.exp(log_above)
        if not self.support.discrete:
            return below, above
        # Rounded correctly near 1, so that the quantile of cdf(k) is k.
        lower = below < above
        rounded = jnp.where(lower, below, 1 - above), jnp.where(lower, 1 - below, above)
        # At a chance of 0, only the tail that is 1 has a slope in its log.
        twin = jnp.where(below == 0, 1 - above, below), jnp.where(above == 0, 1 - below, above)
        return differentiated_as(rounded, twin)

    def _inverse(self, below: Array, above: Array) -> Array:
        """The value with these probabilities either side. The smaller of the two is exact."""
        search = quantile.least_count if self.support.discrete else quantile.root
        return search(self, below, above)

    def _guess(self, below: Array, above: Array) -> AnyArray:
        """Where the search for a quantile starts."""
        return self.support.interior(below.shape)

    def _sample(self, key: PRNGKeyArray, shape: Shape) -> Array:
        if self.event_shape:
            raise self._lacks("sampler")
        uniform = variates.uniform(key, shape)
        return self._inverse(uniform, 1 - uniform)

    def _typical_by_quantiles(self, offset: Array) -> Array:
        """`typical`, for a law whose bulk has no simpler description."""
        return self.support.unconstrain(self.icdf(0.5 + 0.4 * offset))

    def _whole_log_tails(self, value: ArrayLike) -> Pair:
        return self._everywhere(self._log_tails, value, -jnp.inf, 0.0)

    def _everywhere(
        self, tails: Callable[[Array], Pair], value: ArrayLike, none: float, whole: float
    ) -> Pair:
        """Tails, extended beyond the support, where they hold ``none`` or the ``whole``."""
        if self.event_shape:
            raise self._lacks("cdf")
        x = jnp.floor(as_float(value)) if self.support.discrete else jnp.asarray(as_float(value))
        low, high = self.support.bounds()
        under, over = x < low if self.support.discrete else x <= low, x >= high
        below, above = tails(jnp.where(under | over, self.support.interior(self.shape), x))
        below = jnp.where(under, none, jnp.where(over, whole, below))
        return below, jnp.where(under, whole, jnp.where(over, none, above))

    def _quantile(self, probability: ArrayLike, upper: bool) -> Array:
        if self.event_shape:
            raise self._lacks("quantiles")
        p = as_float(probability)
        p = jnp.broadcast_to(p, np.broadcast_shapes(p.shape, self.batch_shape))
        proper = (p > 0) & (p < 1)
        given = jnp.where(proper, p, 0.5)
        inside = self._inverse(1 - given, given) if upper else self._inverse(given, 1 - given)
        if self.support.discrete:
            # Near 1 a tail is rounded, so the count before may have this very probability.
            below, above = self._everywhere(self._tails, inside - 1, 0.0, 1.0)
            inside -= (given > 0.5) & (above <= given if upper else below >= given)
        at_zero, at_one = self.support.bounds()[:: -1 if upper else 1]
        ends = jnp.where(p == 0, at_zero, jnp.where(p == 1, at_one, jnp.nan))
        return jnp.where(proper, inside, ends) + self._invalid()
