"""Where a law's tail reaches a probability, for every element of an array at once."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxstat.special.elementary import Pair

# A point's log tails, its log density, and the slope of that.
Local = tuple[Pair, Array, Array]

_MOST_STEPS = 200


class _Search(NamedTuple):
    point: Array
    low: Array
    high: Array
    # The length of the last step, which is 0 once an element is settled.
    stride: Array
    steps: int | Array


def tail_excess(log_tails: Pair, below: Array, above: Array) -> Array:
    """How far past the quantile a point is, in the log of whichever tail is the smaller there."""
    lower = below < above
    excess = jnp.where(lower, *log_tails) - jnp.log(jnp.where(lower, below, above))
    return jnp.where(lower, excess, -excess)


def halley(
    local: Callable[[Array], Local], below: Array, above: Array, guess: Array, reach: float
) -> Array:
    """The point within ``reach`` of 0 that has these two probabilities either side of it.

    It takes Halley's steps on the log tail, and halves a bracket when they leave it or stall.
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
        change = newton / (1 + jnp.clip(bend, -0.5, 10))
        low = jnp.where(excess < 0, point, search.low)
        high = jnp.where(excess > 0, point, search.high)
        # The error after a step is about the cube of the one before it.
        close = jnp.maximum(jnp.abs(excess), jnp.abs(bend)) < 2 * eps ** (1 / 3)
        close |= jnp.abs(newton) <= eps * jnp.abs(point)
        useful = (low < point + change) & (point + change < high)
        useful &= jnp.abs(change) < 0.9 * search.stride
        moved = jnp.where(close | useful, point + change, _middle(low, high))
        moved = jnp.where((search.stride > 0) & (excess != 0), moved, point)
        narrow = high - low <= 4 * eps * jnp.abs(point)
        stride = jnp.where(close | narrow | jnp.isnan(excess), 0, jnp.abs(moved - point))
        return _Search(moved, low, high, stride, search.steps + 1)

    def going(search: _Search) -> Array:
        return jnp.any(search.stride > 0) & (search.steps < _MOST_STEPS)

    edge = jnp.full_like(guess, reach)
    start = jnp.clip(jnp.nan_to_num(guess), -edge, edge)
    return jax.lax.while_loop(going, step, _Search(start, -edge, edge, 2 * edge, 0)).point


def _middle(low: Array, high: Array) -> Array:
    """A point between two others that halves their orders of magnitude, or else their gap."""
    left, right = jnp.sqrt(1 + jnp.abs(low)), jnp.sqrt(1 + jnp.abs(high))
    return jnp.where(
        low * high < 0, 0, low * (right / (left + right)) + high * (left / (left + right))
    )


def implicit(excess: Callable[[Array], Array], root: Callable[[], Array], like: Array) -> Array:
    """``root()``, with the derivatives that keep each element of ``excess`` there unchanged."""

    def divide(linear: Callable[[Array], Array], change: Array) -> Array:
        return change / linear(jnp.ones_like(change))

    return jax.lax.custom_root(excess, jnp.zeros_like(like), lambda *_: root(), divide)
