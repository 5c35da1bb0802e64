"""Numerical inverses of a user's maps, and their derivatives."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxstat.special.derivatives import frozen
from jaxstat.special.roots import halved

Vector = Float[Array, " size"]

_STEPS, _FREE_STEPS, _SETBACKS = 200, 12, 20
_SMALL = 4


def search(
    residual: Callable[[Array], tuple[Array, Array, Any]], low: Array, start: Array, high: Array
) -> Array:
    """Where an increasing function reaches 0, by Newton's steps while they shrink, or by halving.

    Args:
        residual: gives the function's value, its slope, and how near 0 is near enough.
    """
    eps = jnp.finfo(start.dtype).eps

    def advance(state: tuple[Any, ...]) -> tuple[Any, ...]:
        count, done, x, low, high, last, before, blind = state
        excess, slope, enough = residual(x)
        # A formula that overflows does so on the way out from the start.
        over = jnp.where(jnp.isnan(excess), x > start, excess >= 0)
        low, high = jnp.where(over, low, x), jnp.where(over, x, high)
        blind = jnp.where(jnp.stack([~over, over]), jnp.isnan(excess), blind)
        step, middle = excess / slope, halved(low, high)[0]
        # Halving the count of floats finds any scale, but is slow from an end at 0.
        plain = (count < _FREE_STEPS // 2) & (high - low < 1e3 * (1 + abs(x)))
        middle = jnp.where(plain, low + (high - low) / 2, middle)
        # The first steps may grow, as they do on the way out along a power law.
        shrinks = (abs(step) < before / 2) | (count < _FREE_STEPS)
        newton = (x - step >= low) & (x - step <= high) & shrinks
        newton &= jnp.isfinite(slope)
        close = (abs(excess) <= enough) | (newton & (abs(step) <= 64 * eps * abs(x)))
        shut = (middle <= low) | (middle >= high)
        # A bracket that shuts on a NaN has found only where the formula fails.
        edge = jnp.where(blind.any(0), jnp.nan, high)
        new = jnp.where(newton, x - step, jnp.where(close, x, jnp.where(shut, edge, middle)))
        state = done | close | shut, jnp.where(done, x, new), low, high, abs(new - x), last, blind
        return count + 1, *frozen(state)

    low, start, high = frozen(jnp.broadcast_arrays(low, start, high))
    far = jnp.full_like(start, jnp.inf)
    state = 0, jnp.isnan(start), start, low, high, far, far, jnp.zeros((2, *start.shape), bool)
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


def solve(matrix: Float[Array, "size size"], right: Vector) -> Vector:
    """A linear solve. A small one is written out, as a batch of those is far faster than LAPACK."""
    if len(right) > _SMALL:
        return jnp.linalg.solve(matrix, right)
    rows = list(jnp.concatenate([matrix, right[:, None]], axis=1))
    for i in range(len(rows)):
        for j in range(i + 1, len(rows)):
            swap = abs(rows[j][i]) > abs(rows[i][i])
            rows[i], rows[j] = jnp.where(swap, rows[j], rows[i]), jnp.where(swap, rows[i], rows[j])
        pivot = rows[i] / rows[i][i]
        rows = [pivot if j == i else row - row[i] * pivot for j, row in enumerate(rows)]
    return jnp.stack([row[-1] for row in rows])


class _Descent(NamedTuple):
    attempt: Any
    steps: Any
    setbacks: Any
    found: Any
    point: Vector
    # Newton's step from the point, the Jacobian there, and the share of the step to try next.
    step: Vector
    jacobian: Array
    length: Any


def descend(
    function: Callable[[Vector], Vector], y: Vector, starts: Float[Array, "tries size"]
) -> tuple[Vector, Bool[Array, ""]]:
    """A root of function(u) = y by damped Newton steps from each start in turn, if one is found."""
    eps, unit = jnp.finfo(y.dtype).eps, jnp.eye(len(y), dtype=y.dtype)

    def begin(attempt: Any) -> _Descent:
        start = starts[jnp.minimum(attempt, len(starts) - 1)]
        return _Descent(attempt, 0, 0, False, start, jnp.zeros_like(y), unit, jnp.ones(()))

    def advance(old: _Descent) -> _Descent:
        trial = old.point - old.length * old.step
        value, pull = jax.vjp(function, trial)
        jacobian = jax.vmap(pull)(unit)[0]
        step = solve(jacobian, value - y)
        # The old Jacobian measures progress, which then does not depend on the units of y.
        left = abs(solve(old.jacobian, value - y)).max()
        better, size = (old.steps == 0) | (left <= abs(old.step).max()), abs(step).max()
        accept = better & jnp.isfinite(size)
        rounding = eps * (abs(y) + jnp.sum(abs(jacobian * trial), axis=-1))
        tiny = jnp.all(abs(step) <= eps**0.7 * abs(trial))
        found = accept & (tiny | jnp.all(abs(value - y) <= 1e3 * rounding))
        length = jnp.minimum(1, (2 + abs(trial).max()) / size)
        point = jnp.where(found & (size < 0.1 * (1 + abs(trial).max())), trial - step, trial)
        taken = old._replace(found=found, point=point, step=step, jacobian=jacobian, length=length)
        # A singular Jacobian on the way down is the edge of the support, with y beyond it.
        setbacks = old.setbacks + jnp.where(better, _SETBACKS // 2, 1)
        new = _either(accept, taken, old._replace(setbacks=setbacks, length=old.length / 4))
        stuck = ~found & ((new.setbacks >= _SETBACKS) | (new.steps >= _STEPS // 2))
        return frozen(_either(stuck, begin(old.attempt + 1), new._replace(steps=new.steps + 1)))

    def going(state: _Descent) -> Array:
        return ~state.found & (state.attempt < len(starts))

    last = jax.lax.while_loop(going, advance, frozen(begin(0)))
    return last.point, last.found


def _either(condition: Array, first: _Descent, second: _Descent) -> _Descent:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), first, second)
