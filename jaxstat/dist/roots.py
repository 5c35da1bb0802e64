"""Numerical inverses of a user's maps, and their derivatives."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxstat.dist.panels import frozen

Vector = Float[Array, " size"]

_STEPS = 200


def _middle(low: Array, high: Array) -> Array:
    """The float that has as many floats below it as above it in an interval."""
    whole = np.dtype(f"int{8 * low.dtype.itemsize}")

    def ordered(bits: Array) -> Array:
        return jnp.where(bits < 0, np.iinfo(whole).min - bits, bits)

    a, b = (ordered(jax.lax.bitcast_convert_type(end, whole)) for end in (low, high))
    return jax.lax.bitcast_convert_type(ordered((a >> 1) + (b >> 1) + (a & b & 1)), low.dtype)


def search(
    residual: Callable[[Array], tuple[Array, Array, Any]], low: Array, start: Array, high: Array
) -> Array:
    """Where an increasing function reaches 0, by Newton's steps while they shrink, or by halving.

    Args:
        residual: gives the function's value, its slope, and how near 0 is near enough.
    """
    eps = jnp.finfo(start.dtype).eps

    def advance(state: tuple[Any, ...]) -> tuple[Any, ...]:
        count, done, x, low, high, last, before = state
        excess, slope, enough = residual(x)
        # A formula that overflows does so on the way out from the start.
        over = jnp.where(jnp.isnan(excess), x > start, excess >= 0)
        low, high = jnp.where(over, low, x), jnp.where(over, x, high)
        step, middle = excess / slope, _middle(low, high)
        newton = (x - step >= low) & (x - step <= high) & (abs(step) < before / 2)
        newton &= jnp.isfinite(slope)
        close = (abs(excess) <= enough) | (newton & (abs(step) <= 64 * eps * abs(x)))
        shut = (middle <= low) | (middle >= high)
        new = jnp.where(newton, x - step, jnp.where(close, x, jnp.where(shut, high, middle)))
        state = done | close | shut, jnp.where(done, x, new), low, high, abs(new - x), last
        return count + 1, *frozen(state)

    low, start, high = frozen(jnp.broadcast_arrays(low, start, high))
    far = jnp.full_like(start, jnp.inf)
    state = 0, jnp.isnan(start), start, low, high, far, far
    return jax.lax.while_loop(lambda s: (s[0] < _STEPS) & ~s[1].all(), advance, state)[2]


def with_slope(function: Callable[[Array], Array], x: Array) -> tuple[Array, Array]:
    """An elementwise function and its derivative, in reverse mode, which `custom_vjp` allows."""
    y, pull = jax.vjp(function, x)
    return y, pull(jnp.ones_like(y))[0]


@eqx.filter_custom_jvp
def implicit(forward: Any, y: Array, root: Array, *, divide: Callable[..., Array]) -> Array:
    """A root of forward(x) = y, given the derivatives in y and in the pytree ``forward``.

    Args:
        divide: takes ``forward``, x and a change in y to the change in x.
    """
    return root


@implicit.def_jvp
def _implicit_jvp(primals: Any, tangents: Any, *, divide: Callable[..., Array]) -> Any:
    forward, y, root = primals
    x = implicit(forward, y, root, divide=divide)
    change = jnp.zeros_like(y) if tangents[1] is None else tangents[1]
    if jax.tree.leaves(tangents[0]):
        drift = eqx.filter_jvp(lambda forward: forward(x), (forward,), (tangents[0],))[1]
        change = change if drift is None else change - drift
    return x, divide(forward, x, change)


def descend(
    function: Callable[[Vector], Vector], y: Vector, starts: Float[Array, "tries size"]
) -> tuple[Vector, Bool[Array, ""]]:
    """A root of function(u) = y by damped Newton steps from each start in turn, if one is found."""
    eps = jnp.finfo(y.dtype).eps

    def advance(state: tuple[Any, ...]) -> tuple[Any, ...]:
        attempt, count, _, u, step, matrix, length = state
        trial = u - length * step
        value, pull = jax.vjp(function, trial)
        jacobian = jax.vmap(pull)(jnp.eye(len(y), dtype=y.dtype))[0]
        # The old matrix measures progress, which then does not depend on the units of y.
        left, new = jnp.linalg.solve(
            jnp.stack([matrix, jacobian]), jnp.stack([value - y] * 2)[..., None]
        )[..., 0]
        accept = (count == 0) | (abs(left).max() <= abs(step).max())
        accept &= jnp.isfinite(new).all()
        rounding = eps * (abs(y) + jnp.sum(abs(jacobian * trial), axis=-1))
        found = accept & jnp.all(abs(value - y) <= rounding * (eps**-0.4))
        reach = jnp.minimum(1, (2 + abs(trial).max()) / abs(new).max())
        taken = jnp.where(found, trial - jnp.where(reach < 1, 0, new), trial), new, jacobian, reach
        u, step, matrix, length = jax.tree.map(
            lambda a, b: jnp.where(accept, a, b), taken, (u, step, matrix, length / 4)
        )
        stuck = ~accept & ((count == 0) | (length * abs(step).max() < 1e-4 * eps**0.25))
        again = ~found & (stuck | (count >= _STEPS))
        attempt += again
        u = jnp.where(again, starts[jnp.minimum(attempt, len(starts) - 1)], u)
        state = found, u, jnp.where(again, 0, step), matrix, jnp.where(again, 1, length)
        return attempt, jnp.where(again, 0, count + 1), *frozen(state)

    state = 0, 0, False, starts[0], jnp.zeros_like(y), jnp.eye(len(y), dtype=y.dtype), jnp.ones(())
    state = jax.lax.while_loop(lambda s: ~s[2] & (s[0] < len(starts)), advance, frozen(state))
    return state[3], state[2]
