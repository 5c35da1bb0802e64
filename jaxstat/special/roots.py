"""Where a law's tail reaches a probability, for every element of an array at once."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxstat.runtime.arrays import AnyArray
from jaxstat.special.elementary import Pair

# A point's log tails, its log density, and the slope of that.
Local = tuple[Pair, Array, Array]

_MOST_STEPS = 400


class _Search(NamedTuple):
    point: Array
    low: Array
    high: Array
    # The length of the last step: infinite after a halving, and 0 once an element is settled.
    stride: Array
    steps: int | Array


def tail_excess(log_tails: Pair, below: Array, above: Array) -> Array:
    """How far past the quantile a point is, in the log of whichever tail is the smaller there."""
    lower = below < above
    excess = jnp.where(lower, *log_tails) - jnp.log(jnp.where(lower, below, above))
    return jnp.where(lower, excess, -excess)


def halley(
    local: Callable[[Array], Local],
    below: Array,
    above: Array,
    guess: Array,
    ends: tuple[AnyArray, AnyArray] = (-math.inf, math.inf),
    move: Callable[[Array, Array], Array] = jnp.add,
) -> Array:
    """The point between the ``ends`` that has these two probabilities either side of it.

    It takes Halley's steps on the log tail, and halves a bracket when they leave it or stall.

    Args:
        move: adds a step to a point, in the coordinate whose density ``local`` gives there.
    """
    eps = jnp.finfo(guess.dtype).eps
    lower = below < above

    def step(search: _Search) -> _Search:
        point = search.point
        log_tails, log_density, density_slope = local(point)
        excess = tail_excess(log_tails, below, above)
        log_tail = jnp.where(lower, *log_tails)
        # Between two vast logs, the difference is only rounding.
        slope = jnp.exp(jnp.where(eps * log_tail > -0.01, log_density - log_tail, jnp.nan))
        newton = -excess / slope
        bend = 0.5 * newton * (density_slope - jnp.where(lower, slope, -slope))
        change = newton / (1 + jnp.clip(bend, -0.5, 1))
        stepped = move(point, change)
        low = jnp.where(excess < 0, point, search.low)
        high = jnp.where(excess > 0, point, search.high)
        # The error after a step is about the cube of the one before it.
        close = jnp.maximum(jnp.abs(excess), jnp.abs(bend)) < 2 * eps ** (1 / 3)
        close |= (jnp.abs(stepped - point) <= eps * jnp.abs(point)) & (jnp.abs(bend) < 0.5)
        useful = (low < stepped) & (stepped < high) & (jnp.abs(change) < 0.9 * search.stride)
        middle, adjacent = halved(low, high)
        fallback = jnp.where(adjacent, jnp.where(low == -jnp.inf, low, high), middle)
        moved = jnp.where(close | useful, stepped, fallback)
        still = (search.stride == 0) | (excess == 0) | jnp.isnan(excess)
        stride = jnp.where(useful, jnp.abs(change), jnp.inf)
        stride = jnp.where(still | close | adjacent, 0, stride)
        return _Search(jnp.where(still, point, moved), low, high, stride, search.steps + 1)

    def going(search: _Search) -> Array:
        return jnp.any(search.stride > 0) & (search.steps < _MOST_STEPS)

    low, high, stride = (jnp.full_like(guess, value) for value in (*ends, jnp.inf))
    return jax.lax.while_loop(going, step, _Search(guess, low, high, stride, 0)).point


def halved(low: Array, high: Array) -> tuple[Array, Array]:
    """The float that has as many floats between it and each of two, and whether there is none."""
    whole = jnp.dtype(f"int{8 * low.dtype.itemsize}")

    def ordered(bits: Array) -> Array:
        return jnp.where(bits < 0, jnp.iinfo(whole).min - bits, bits)

    first, last = (ordered(jax.lax.bitcast_convert_type(end, whole)) for end in (low, high))
    middle = (first >> 1) + (last >> 1) + (first & last & 1)
    return jax.lax.bitcast_convert_type(ordered(middle), low.dtype), middle <= first


def implicit(excess: Callable[[Array], Array], root: Callable[[], Array], like: Array) -> Array:
    """``root()``, with the derivatives that keep each element of ``excess`` there unchanged."""

    def divide(linear: Callable[[Array], Array], change: Array) -> Array:
        return change / linear(jnp.ones_like(change))

    return jax.lax.custom_root(excess, jnp.zeros_like(like), lambda *_: root(), divide)
