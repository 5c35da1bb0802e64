"""What an expectation gathers beyond the last quantile that a float can hold.

There |f| is taken to grow as a power g of 1 / p, for the tail probability p. The remainder is then
p f / (1 - g), and the integral diverges where g stays at 1 or more. Arrays have an axis for the two
sides, the lower first.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxstat.dist.integrals.panels import RUNGS, Panels, between, padded, tolerances
from jaxstat.special.derivatives import frozen

if TYPE_CHECKING:
    from jaxstat.dist.distribution import Distribution

# Where a panel is probed, as fractions of the way outwards on each side.
_PROBES = np.array([[0.25, 0.75], [0.125, 0.875]])
# A growth that falls between the probes may go on falling: by 30 times as much, in a normal tail.
_FURTHER_FALL = 40


class Remainder(NamedTuple):
    """The remainders, and where they begin: the last rung at which the function is finite."""

    value: Array
    error: Array
    limit: Array


def log_tails(law: "Distribution", points: Float[Array, "probes sides ..."]) -> Array:
    """The log of the mass beyond each point."""
    lower = padded(np.array([True, False]), points.ndim - 1)
    points = points - lower if law.support.discrete else points
    return jnp.where(lower, *law._whole_log_tails(points))


def extrapolate(log_tails: Array, values: Array) -> tuple[Array, Array, Array]:
    """The remainder past the last of three probes, its error, and whether it diverges."""
    some = log_tails[-1] > -jnp.inf
    known = jnp.all((values != 0) & jnp.isfinite(values), axis=0) & some
    sizes = jnp.log(abs(jnp.where(known, values, 1)))
    # An atom at the support's end holds the tail still, and says nothing about growth.
    steps = jnp.maximum(-jnp.diff(jnp.where(known, log_tails, 0), axis=0), 0.01)
    inner, outer = 1 - jnp.diff(sizes, axis=0) / steps
    level = 10 * tolerances()[0]
    diverges = outer + _FURTHER_FALL * jnp.maximum(outer - inner, 0) < level
    flat = jnp.exp(log_tails[-1]) * jnp.where(some, values[-1], 0)
    falling = (inner > level) & (outer > level)
    inner, outer = (jnp.where(falling, rate, 1) for rate in (inner, outer))
    error = jnp.where(falling, 4 * abs(flat * (1 / outer - 1 / inner)), jnp.inf)
    return flat / outer, error, diverges


def _probes(law: "Distribution", rungs: Array) -> Float[Array, "probes sides panels *batch"]:
    panels = Panels(rungs[:-1], rungs[1:])
    inner = between(law, rungs[RUNGS], panels, _PROBES.ravel())[0]
    points = jnp.concatenate([inner, jnp.stack(panels)]).reshape(3, 2, *panels.start.shape)
    return jnp.round(points) if law.support.discrete else points


def _outwards(rungs: Array, ndim: int) -> tuple[np.ndarray, Array]:
    """Each panel's place on the way out to each side, and whether it has any width.

    Each side runs across the whole ladder, as most of a law may be piled against one end.
    """
    steps = np.arange(2 * RUNGS)
    return padded(np.stack([steps[::-1], steps]), ndim), padded(rungs[1:] > rungs[:-1], ndim - 1)


def outermost(law: "Distribution", rungs: Array) -> Float[Array, "probes sides *batch"]:
    """The probes of the last panel on each side."""
    index, is_open = _outwards(rungs, rungs.ndim + 1)
    last = jnp.where(is_open, index, 0).max(1, keepdims=True)
    return jnp.where(index == last, _probes(law, rungs), 0).sum(2)


def remainder(law: "Distribution", function: Callable[[Array], Array], rungs: Array) -> Remainder:
    """The remainders on both sides of a ladder."""
    points = _probes(law, rungs)
    values = frozen(function(points))
    tails = padded(log_tails(law, points), values.ndim)
    index, is_open = _outwards(rungs, values.ndim - 1)
    broken = ~jnp.isfinite(values).all(0) & (tails[-1] > -jnp.inf) & (index >= RUNGS)
    first_broken = jnp.where(broken, index, 2 * RUNGS).min(1, keepdims=True)
    last = jnp.where(is_open & (index < first_broken), index, 0).max(1, keepdims=True)
    cut = broken.any(1)

    def at(array: Array, panel: Array) -> Array:
        return jnp.where(index == panel, array, 0).sum(2)

    value, error, diverges = extrapolate(at(tails, last), at(values, last))
    # A function that overflows may be diverging, but one that turns NaN is undefined.
    beyond = jnp.where(cut, at(values, first_broken).sum(0), at(values, last)[-1])
    furthest = at(values, jnp.where(is_open, index, 0).max(1, keepdims=True))[-1]
    overflows = cut & jnp.isinf(beyond) & ~jnp.isfinite(furthest)
    diverges |= overflows & (at(tails, first_broken)[-1] > -25)
    value = jnp.where(jnp.isfinite(value), value, jnp.nan)
    infinite = jnp.nan if jnp.iscomplexobj(values) else jnp.sign(beyond) * jnp.inf
    return Remainder(
        jnp.where(diverges, infinite, value),
        error + jnp.where(cut, abs(value), 0),
        at(padded(points, values.ndim), last)[-1],
    )
