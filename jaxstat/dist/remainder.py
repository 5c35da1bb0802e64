"""What an expectation gathers beyond the last quantile that a float can hold.

There |f| is taken to grow as a power g of 1 / p, for the tail probability p. The remainder is then
p f / (1 - g), and the integral diverges where g stays at 1 or more.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from jaxstat.dist.panels import RUNGS, padded, tolerances

# Where a panel is probed, as fractions of the way outwards.
PROBES = (0.75, 0.875, 1.0)
# A growth that falls between the probes may go on falling: by 30 times as much, in a normal tail.
_FURTHER_FALL = 40


class Remainder(NamedTuple):
    """One side's remainder, and the last point up to which each entry of the function is finite."""

    value: Array
    error: Array
    limit: Array


def extrapolate(log_tails: Array, values: Array) -> tuple[Array, Array, Array]:
    """The remainder past the last of three probes, its error, and whether it diverges."""
    known = jnp.all((values != 0) & jnp.isfinite(values), axis=0) & (log_tails[-1] > -jnp.inf)
    sizes = jnp.log(abs(jnp.where(known, values, 1)))
    # An atom at the support's end holds the tail still, and says nothing about growth.
    steps = jnp.maximum(-jnp.diff(jnp.where(known, log_tails, 0), axis=0), 0.01)
    inner, outer = 1 - jnp.diff(sizes, axis=0) / steps
    level = 10 * tolerances()[0]
    diverges = outer + _FURTHER_FALL * jnp.maximum(outer - inner, 0) < level
    flat = jnp.exp(log_tails[-1]) * jnp.where(log_tails[-1] == -jnp.inf, 0, values[-1])
    falling = (inner > level) & (outer > level)
    inner, outer = (jnp.where(falling, rate, 1) for rate in (inner, outer))
    error = jnp.where(falling, 4 * abs(flat * (1 / outer - 1 / inner)), jnp.inf)
    return flat / outer, error, diverges


def remainder(points: Array, log_tails: Array, values: Array, is_open: Array) -> Remainder:
    """One side's remainder, from probes shaped (3, panels, ...) that run outwards.

    Args:
        is_open: whether each panel has any width.
    """
    points, log_tails, is_open = (
        padded(points, values.ndim),
        padded(log_tails, values.ndim),
        padded(is_open, values.ndim - 1),
    )
    index = padded(jnp.arange(len(is_open)), is_open.ndim)
    broken = ~jnp.isfinite(values).all(0) & (log_tails[-1] > -jnp.inf) & (index >= RUNGS)
    first_broken = jnp.min(jnp.where(broken, index, len(broken)), axis=0)
    last = jnp.max(jnp.where(is_open & (index < first_broken), index, 0), axis=0)
    cut = first_broken < len(broken)

    def at(array: Array, panel: Array) -> Array:
        return jnp.sum(jnp.where(index == panel, array, 0), axis=1)

    value, error, diverges = extrapolate(at(log_tails, last), at(values, last))
    # A function that overflows may be diverging, but one that turns NaN is undefined.
    beyond = jnp.where(cut, at(values, first_broken).sum(0), at(values, last)[-1])
    diverges |= cut & (at(log_tails, first_broken)[-1] > -25) & jnp.isinf(beyond)
    diverges &= ~jnp.isnan(beyond)
    infinite = jnp.nan if jnp.iscomplexobj(values) else jnp.sign(beyond) * jnp.inf
    error = error + jnp.where(cut, abs(value), 0)
    return Remainder(jnp.where(diverges, infinite, value), error, at(points, last)[-1])
