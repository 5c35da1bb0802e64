"""Following a profile out from the fit until it has risen far enough."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxstat.likelihood.restriction import TOLERANCE, Profile, Values, doubts
from jaxstat.optimize.objective import Scalar, rounding
from jaxstat.runtime.arrays import select
from jaxstat.runtime.status import Status, flag

_MOST_STEPS, _MOST_GROWTHS = 120, 24
# One more step from a residual below this is the root.
_CLOSE = 1e-4
# A solution further outside than this may be on another branch, and is not started from.
_OVERSHOT = 0.1


class Probe(NamedTuple):
    """A function that is negative near the fit, at one distance from it.

    Attributes:
        distance: less than was asked for, if the function cannot be followed so far.
        error: how wrong the residual may be.
        found: the solutions there, to start the next probe from.
    """

    distance: Scalar
    residual: Scalar
    slope: Scalar
    error: Scalar
    code: Array
    found: Any


class Crossing(NamedTuple):
    """``distance`` is a root; or else as far as one can go, which may be infinite."""

    distance: Scalar
    is_root: Array
    code: Array
    found: Any


class _Search(NamedTuple):
    distance: Scalar
    inside: Scalar
    outside: Scalar
    last: Probe
    growths: Array
    steps: Array
    is_root: Array
    code: Array
    going: Array


def cross(
    probe: Callable[[Scalar, Probe], Probe],
    found: Any,
    guess: Scalar,
    limit: Scalar,
    close: float = _CLOSE,
) -> Crossing:
    """Newton's method from ``guess``, kept within what is known to bracket the root."""
    epsilon = float(np.finfo(guess.dtype).eps)
    close = max(close, 10 * epsilon**0.5)

    def advance(search: _Search) -> _Search:
        new = probe(search.distance, search.last)
        t, defined = new.distance, jnp.isfinite(new.residual)
        inside = jnp.where(new.residual < -new.error, t, search.inside)
        outside = jnp.where(~defined | (new.residual > new.error), t, search.outside)
        newton = t - new.residual / new.slope
        top = jnp.where(outside < np.inf, outside, 4 * t)
        usable = defined & (newton > inside) & (newton < top)
        share = jnp.where(inside == 0, 0.2, 0.5)
        otherwise = jnp.where(outside < np.inf, inside + share * (outside - inside), top)
        following = jnp.minimum(jnp.where(usable, newton, otherwise), limit)

        # The step that follows squares the error.
        is_root = (abs(new.residual) < close) & (new.error < close**1.5) & (newton <= limit)
        growths = search.growths + (~usable & (outside == np.inf))
        # A function that has levelled off below zero never gets there.
        gap = jnp.minimum(-new.residual, 1 + new.residual)
        level = (growths > _MOST_GROWTHS) | ((growths > 3) & (abs(new.slope) * t < 1e-4 * gap))
        open_ended = (inside >= limit) | level
        blocked = (t < search.distance) & (new.residual < 0)
        collapsed = outside - inside <= 8 * epsilon * inside + 1e-15 * guess
        lost = (collapsed | (search.steps >= _MOST_STEPS)) & ~(is_root | open_ended | blocked)
        code = jnp.where(defined, new.code, 0) | flag(lost, Status.NOT_CONVERGED)
        code |= search.code & np.int32(Status.NOT_A_MINIMUM)
        going = ~(is_root | open_ended | blocked | lost)
        return _Search(
            jnp.where(
                is_root, newton, jnp.where(open_ended, limit, jnp.where(blocked, t, following))
            ),
            inside,
            outside,
            select(defined & (new.residual < _OVERSHOT), new, search.last),
            growths,
            search.steps + 1,
            is_root,
            code,
            going,
        )

    zero, count = jnp.zeros_like(guess), jnp.int32(0)
    first = Probe(zero, zero - 1, zero, zero, count, found)
    start = jnp.minimum(guess, limit)
    search = _Search(
        start, zero, zero + np.inf, first, count, count, jnp.bool(False), count, limit > 0
    )
    end = jax.lax.while_loop(lambda search: search.going, advance, search)
    return Crossing(end.distance, end.is_root, end.code, end.last.found)


def rise(profile: Profile, direction: Values, fall: Scalar, close: float = _CLOSE) -> Crossing:
    """How many times ``direction`` the quantities move before the cost has risen by ``fall``."""
    top, root = profile.top, jnp.sqrt(2 * fall)
    noise = rounding(top.value)

    def probe(distance: Scalar, last: Probe) -> Probe:
        # Far from the root a rough solution will do, which one Newton step usually gives.
        tolerance = jnp.maximum(0.01 * fall * jnp.minimum(last.residual**2, 1), TOLERANCE)
        found = profile.at(profile.centre + distance * direction, last.found, tolerance)
        arrived, unit = found.value < np.inf, direction / profile.widths
        gone = jnp.sum((found.reached - profile.centre) / profile.widths * unit) / jnp.sum(unit**2)
        height = jnp.where(arrived, found.value, found.nearest) - top.value
        # The root of twice the rise is nearly a straight line.
        signed = jnp.sqrt(2 * jnp.maximum(height, 0))
        residual = jnp.where(abs(height - fall) <= noise, 0, signed / root - 1)
        return Probe(
            jnp.where(arrived, distance, jnp.minimum(gone, jnp.nextafter(distance, 0))),
            residual,
            jnp.sum(found.slope * direction) / signed / root,
            found.error / fall,
            doubts(found.code, top.value),
            found,
        )

    endless = (profile.own(profile.fit.escaping, 0) * direction > 0).all()
    limit = profile.room(direction)
    crossing = cross(probe, top, root, jnp.where(endless, 0, limit), close)
    return crossing._replace(distance=jnp.where(endless, limit, crossing.distance))
