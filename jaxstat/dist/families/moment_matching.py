"""Derivatives of a log-partition function, and the inverse of its gradient."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxstat.runtime.arrays import as_float

Vector = Float[Array, " k"]
# Takes natural parameters along the last axis, and acts on each member of a batch alone.
LogPartition = Callable[[Array], Array]

_MOST_STEPS = 500
_LENGTHS = np.exp2(np.arange(-120.0, 4))


def derivative(function: LogPartition, order: int) -> LogPartition:
    """The derivatives of this order, along that many new last axes."""
    if order == 0:
        return function
    lower = derivative(function, order - 1)

    def differentiated(natural: Array) -> Array:
        def along(direction: Vector) -> Array:
            return jax.jvp(lower, (natural,), (jnp.broadcast_to(direction, natural.shape),))[1]

        return jax.vmap(along, out_axes=-1)(jnp.eye(natural.shape[-1]))

    return differentiated


def slopes_along(function: LogPartition, points: Array, direction: Array) -> Array:
    """The slopes at these points, or NaN where the function is not finite."""
    values, slopes = jax.jvp(function, (points,), (jnp.broadcast_to(direction, points.shape),))
    return jnp.where(jnp.isfinite(values), slopes, np.nan)


def still_convex(slopes: Array, slack: Array) -> Bool[Array, "..."]:
    """Whether the slopes have been finite and rising so far, along the first axis.

    Many formulas are finite again past a pole, as lgamma is. A fall in slope gives that away.
    """
    rising = jnp.diff(slopes, axis=0, prepend=slopes[:1]) >= -slack
    return jnp.cumsum(~(rising & jnp.isfinite(slopes)), axis=0) == 0


def _solve(matrix: Array, vector: Vector) -> Vector:
    """Scaled to a unit diagonal first, as statistics come in very different units."""
    scale = jax.lax.rsqrt(jnp.diagonal(matrix))
    return scale * jnp.linalg.solve(matrix * scale[:, None] * scale[None], scale * vector)


def matched(function: LogPartition, means: Vector, start: Vector) -> Vector:
    """The natural parameters at which the gradient is ``means``, or NaN if there are none.

    This is Newton's method on the convex A(eta) - eta . means. Its line search reads only slopes,
    which keep their digits where the values cancel.
    """
    eps, gradient, hessian = jnp.finfo(means.dtype).eps, *(derivative(function, n) for n in (1, 2))
    lengths = as_float(np.append(0, _LENGTHS))

    def advance(state: tuple[Array, ...]) -> tuple[Array, ...]:
        natural, _, _, steps = state
        curvature, residual = hessian(natural), means - gradient(natural)
        # Where the means are on the edge of what is possible the residual vanishes too, as eta runs
        # away. There, a rounding error in the means would move eta far enough to change curvature.
        rounding = 16 * eps * jnp.abs(means) * jnp.where(natural < 0, -1, 1)
        nudges = jax.vmap(_solve, (None, 0))(curvature, jnp.stack([residual, rounding]))
        step = nudges[0]
        decrement = jnp.sum(step * residual)
        points = natural[None] + lengths[:, None] * step[None]
        slopes = slopes_along(function, points, step) - jnp.sum(step * means)
        usable = still_convex(slopes, 0.1 * decrement)
        # Near the root the full step overshoots by a little, and is still the best.
        usable &= slopes <= jnp.where(lengths == 1, 0.3 * decrement, 0)
        length = jnp.max(jnp.where(usable, lengths, 0))

        before, after = (
            jnp.sum(nudges[:, :, None] * matrix * nudges[:, None, :], axis=(1, 2))
            for matrix in (curvature[None], hessian(natural[None] + nudges))
        )
        change = jnp.abs(after - before) / jnp.where(before == 0, 1, before)
        arrived = (change[0] <= jnp.maximum(eps**0.5, change[1])) & (before >= 0).all()
        arrived &= (change[1] < 0.1) & (decrement <= jnp.maximum(eps**0.5, before[1]))
        length = jnp.where(arrived, 1, length)
        return natural + length * step, arrived, arrived | (length == 0), steps + 1

    def search(residual: LogPartition, start: Vector) -> Vector:
        state: tuple[Array, ...] = start, jnp.array(False), jnp.array(False), jnp.int32(0)
        natural, arrived, _, _ = jax.lax.while_loop(
            lambda state: ~state[2] & (state[3] < _MOST_STEPS), advance, state
        )
        return jnp.where(arrived, natural, np.nan)

    return jax.lax.custom_root(
        lambda natural: gradient(natural) - means,
        start,
        search,
        lambda linear, vector: _solve(jax.jacfwd(linear)(jnp.zeros_like(vector)), vector),
    )
