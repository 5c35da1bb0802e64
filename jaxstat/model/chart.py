"""Box coordinates, in which fits work: each has constant bounds, which a fit can reach.

They are the parameters themselves wherever those lie in a box. An increasing vector has its gaps,
a simplex has the shares that break a stick, and an interval whose ends depend on other parameters
has the distance from an end. Any other support has its unconstrained coordinates.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxstat.dist.support import Circle, Increasing, Interval, Simplex, Support, Vectors


def is_direct(support: Support, moving: bool) -> bool:
    """Whether the coordinates are the values. ``moving`` bounds depend on other parameters."""
    line = _line(support)
    if line is None or isinstance(support, Increasing):
        return False
    return not moving or isinstance(line, Circle)


def from_box(support: Support, z: Array, moving: bool) -> tuple[Array, tuple[Any, Any]]:
    """The values, and the bounds of their coordinates."""
    line = _line(support)
    if isinstance(support, Simplex):
        left = jnp.cumprod(1 - z, axis=-1)
        return jnp.concatenate([z, _ones(z)], -1) * jnp.concatenate([_ones(z), left], -1), (0, 1)
    if line is None or isinstance(line, Circle):
        return support.constrain(z)[0], (-np.inf, np.inf)
    if is_direct(support, moving):
        return z, line.bounds()
    ordered = isinstance(support, Increasing)
    if line.low is not None and line.high is not None:
        share = 1 - jnp.cumprod(1 - z, axis=-1) if ordered else z
        return line.low + share * (line.high - line.low), (0, 1)
    if line.high is not None:
        return line.high - (jnp.cumsum(z[..., ::-1], -1)[..., ::-1] if ordered else z), (0, np.inf)
    total = jnp.cumsum(z, axis=-1) if ordered else z
    if line.low is not None:
        return line.low + total, (0, np.inf)
    return total, (jnp.where(jnp.arange(z.shape[-1]) == 0, -np.inf, 0), np.inf)


def to_box(support: Support, x: Array, moving: bool) -> Array:
    """The inverse of `from_box`."""
    line = _line(support)
    if isinstance(support, Simplex):
        return _share(x, jnp.cumsum(x[..., ::-1], -1)[..., ::-1])[..., :-1]
    if line is None:
        return support.unconstrain(x)
    if is_direct(support, moving):
        return x
    ordered = isinstance(support, Increasing)
    if line.low is None and line.high is not None:
        return -jnp.diff(line.high - x, append=0) if ordered else line.high - x
    above = x if line.low is None else x - line.low
    gaps = jnp.diff(above, prepend=0) if ordered else above
    return gaps if line.high is None else _share(gaps, line.high - x + gaps)


def _line(support: Support) -> Interval | None:
    line = support.interval if isinstance(support, Vectors) else support
    return line if isinstance(line, Interval) else None


def _ones(z: Array) -> Array:
    return jnp.ones((*z.shape[:-1], 1), z.dtype)


def _share(part: Array, whole: Array) -> Array:
    return jnp.where(whole == 0, 0.5, part / jnp.where(whole == 0, 1, whole))
