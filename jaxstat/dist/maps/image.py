"""The supports of laws that are made by a map."""

from collections.abc import Callable
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from jaxstat.dist.distribution import Distribution
from jaxstat.dist.maps.preimages import with_slope
from jaxstat.dist.maps.scalar_map import ScalarMap
from jaxstat.dist.maps.vector_map import VectorMap
from jaxstat.dist.support import Interval, Support
from jaxstat.runtime.arrays import AnyArray, is_traced
from jaxstat.special.derivatives import frozen


class Range(Interval):
    """An interval whose ends were computed, so that any entry of them may prove infinite."""

    def __init__(self, low: Any, high: Any):
        self.low, self.high = (_quiet(end) for end in (low, high))

    def contains(self, x: AnyArray) -> Bool[AnyArray, "..."]:
        return super().contains(x) & (abs(x) < np.inf)

    def constrain(self, u: Array) -> tuple[Array, AnyArray]:
        return self._by_kind(u, lambda interval, u: interval.constrain(interval.direction * u), 0.0)

    def unconstrain(self, x: Array) -> Array:
        return self._by_kind(
            x, lambda interval, x: interval.direction * interval.unconstrain(x), 0.5
        )

    @property
    def direction(self) -> int:
        return 1

    def interior(self, shape: tuple[int, ...]) -> Array:
        return frozen(super().interior(shape))

    def cut(self, low: Any, high: Any) -> Interval:
        part = super().cut(low, high)
        return Range(part.low, part.high) if is_traced(part) else part

    def _by_kind(self, values: Array, apply: Callable[[Interval, Array], Any], safe: float) -> Any:
        """Each entry by the plain interval that has its finite ends, and (0, 1) for the others."""
        low, high = self.bounds()
        result = None
        for has_low, has_high in (False, False), (True, False), (False, True), (True, True):
            here = (jnp.isfinite(low) == has_low) & (jnp.isfinite(high) == has_high)
            ends = jnp.where(here, low, 0), jnp.where(here, high, 1)
            interval = Interval(ends[0] if has_low else None, ends[1] if has_high else None)
            own = apply(interval, jnp.where(here, values, safe))
            result = (
                own
                if result is None
                else jax.tree.map(lambda a, b, c=here: jnp.where(c, a, b), own, result)
            )
        return result


def _quiet(end: Any) -> Any:
    """An end that passes on no derivative where it is infinite, as that derivative may be NaN."""
    return jnp.where(jnp.isfinite(end), end, frozen(end)) if is_traced(end) else end


class Image(Range):
    """The values of a monotone map. Their coordinates are the base law's, reversed if it falls."""

    base: Distribution
    map: ScalarMap

    def __init__(self, low: Any, high: Any, base: Distribution, map: ScalarMap):
        super().__init__(low, high)
        self.base, self.map = base, map

    @property
    def sign(self) -> Array:
        return self.map.survey(self.base).sign[0]

    def constrain(self, u: Array) -> tuple[Array, AnyArray]:
        x, log_jacobian = self.base.support.constrain(self.sign * u)
        y, slope = with_slope(self.map.forward, x)
        return y, log_jacobian + jnp.log(abs(slope))

    def unconstrain(self, x: Array) -> Array:
        preimage, found, _ = self.map.preimages(self.base, x)
        return self.sign * self.base.support.unconstrain(jnp.where(found, preimage, jnp.nan)[0])

    @property
    def direction(self) -> int:
        return self.base.support.direction

    def interior(self, shape: tuple[int, ...]) -> Array:
        level = self.map.survey(self.base).level[0]
        return jnp.broadcast_to(level, np.broadcast_shapes(shape, level.shape))


class VectorImage(Support):
    """The values of a map of vectors. Their coordinates are the base law's."""

    event_ndim: ClassVar[int] = 1
    base: Distribution
    map: VectorMap

    @eqx.filter_jit
    def contains(self, x: AnyArray) -> Bool[AnyArray, "..."]:
        with jax.numpy_rank_promotion("allow"):
            return self.map.preimages(self.base, x)[1].any(0)

    def constrain(self, u: Array) -> tuple[Array, AnyArray]:
        x, log_jacobian = self.base.support.constrain(u)
        return self.map(x), log_jacobian + self.map.determinant(x)[1]

    def unconstrain(self, x: Array) -> Array:
        preimages, found = self.map.preimages(self.base, x)
        first = jnp.argmax(found, axis=0, keepdims=True)[..., None]
        u = self.base.support.unconstrain(jnp.take_along_axis(preimages, first, axis=0)[0])
        return jnp.where(found.any(0)[..., None], u, jnp.nan)

    def bounds(self) -> tuple[AnyArray, AnyArray]:
        return -np.inf, np.inf

    def __str__(self) -> str:
        return f"the image of {self.base.support}"
