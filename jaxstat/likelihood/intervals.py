"""Profile intervals, and joint regions of two parameters."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxstat.dist import reference
from jaxstat.likelihood import advice
from jaxstat.likelihood.crossing import rise
from jaxstat.likelihood.errors import Interval, joint_fall
from jaxstat.likelihood.optimum import Optimum
from jaxstat.likelihood.quantity import Named, Quantity, Subject, single, subject
from jaxstat.likelihood.restriction import Anchor, doubts
from jaxstat.optimize.minimum import implicit, known, on_bounds, refuse_derivatives
from jaxstat.optimize.objective import Scalar, value_and_gradient
from jaxstat.runtime.arrays import AnyArray, Static, as_float, is_eager, namespace, whole_number
from jaxstat.runtime.calls import run
from jaxstat.runtime.devices import map_many
from jaxstat.runtime.status import Result
from jaxstat.runtime.table import Table, Tabulated, listed


def profile_interval(optimum: Optimum, named: Named, level: float) -> Interval:
    found, eager = subject(optimum, named), is_eager()
    fall = as_float(0.5 * reference.half_width(None, level) ** 2)
    ends, code, *solutions = run(_ends, Anchor.of(optimum), found.quantity, fall, Static(eager))
    if not eager:
        lanes = jnp.indices(ends.shape)[1], ends, *solutions
        follow = jax.vmap(jax.vmap(lambda *lane: _differentiable(optimum, found, fall, *lane)))
        good = (code | doubts(optimum.code, optimum.solution.stop.value)) == 0
        ends = jnp.where(good, follow(*lanes), np.nan)
    elif optimum.code or code.any():
        code = code | doubts(optimum.code, optimum.solution.stop.value)
        advice.report(code, f"The interval of {listed(found.labels)}")
    return Interval(found.shaped(ends[0]), found.shaped(ends[1]))


def _ends(anchor: Anchor, quantity: Quantity, fall: Scalar, brief: Static) -> list[Array]:
    """Each is shaped (2, k): the low ends, then the high."""
    fit, count = anchor.surroundings(), len(quantity.entries)

    def end(lane: Array) -> list[Array]:
        entry = jax.lax.dynamic_slice_in_dim(quantity.entries, lane % count, 1)
        profile = fit.profile(quantity._replace(entries=entry))
        direction = jnp.where(lane < count, -1, 1) * profile.widths
        # Derivatives are taken where the last probe was, so for them that must be at the root.
        crossing = rise(profile, direction, fall, *(() if brief.value else (1e-6,)))
        low, high = profile.own(fit.box.low, -np.inf), profile.own(fit.box.high, np.inf)
        value = profile.centre + crossing.distance * direction
        # Exactly the bound, where that is what ends it.
        bound = jnp.where(lane < count, low, high)
        value = jnp.where(abs(value - bound) <= 1e-6 * profile.widths, bound, value)[0]
        found = crossing.found
        more = [crossing.is_root, found.position, found.slope[0]]
        return [value, crossing.code] + ([] if brief.value else more)

    lanes = map_many(end, jnp.arange(2 * count, dtype=np.int32))
    return [x.reshape(2, count, *x.shape[1:]) for x in lanes]


def _differentiable(
    optimum: Optimum, found: Subject, fall: Scalar, entry: Array, end: Scalar, *solution: Array
) -> Scalar:
    """An end, with the derivatives that keep it on the profile and at its height."""
    (is_root, z, slope), box = solution, optimum.solution.box
    # An end that is no root follows its bound, and the equations are solved at the fit instead.
    z = jnp.where(is_root, z, jax.lax.stop_gradient(optimum.solution.stop.position))
    bounds = on_bounds(box, z)
    held = ~is_root | (z <= box.low) | (z >= box.high)
    both = value_and_gradient(optimum.cost, z)

    def equations(unknowns: Array) -> Array:
        point, multiplier = unknowns[:-1], unknowns[-1]
        value, gradient = both(point)
        balance = gradient - multiplier * jax.grad(lambda z: found.function(z)[entry])(point)
        height = jnp.where(is_root, optimum.solution.stop.value + fall - value, multiplier)
        return jnp.append(jnp.where(held, point - bounds, balance), height)

    point = implicit(equations, jnp.append(z, jnp.where(is_root, slope, 0)))[:-1]
    if found.quantity.program is not None:
        return known(end, lambda: jnp.where(is_root, found.function(point)[entry], 0))
    side = jnp.where(end <= found.function(z)[entry], box.low, box.high)
    return known(end, lambda: found.function(jnp.where(is_root, point, side))[entry])


class Region(Tabulated, Result):
    """The pairs of values at which the profile log-likelihood is within ``fall`` of its top.

    Attributes:
        boundary: where rays from the fit leave the region, anticlockwise.
    """

    centre: Float[AnyArray, "2"]
    boundary: Float[AnyArray, "points 2"]
    fall: AnyArray
    names: tuple[str, ...] = eqx.field(static=True)

    def contains(self, point: Any) -> AnyArray:
        """Whether pairs, along the last axis, are inside the polygon of the boundary."""
        xp, point = namespace(self.boundary, as_float(point)), as_float(point)
        with jax.numpy_rank_promotion("allow"), np.errstate(all="ignore"):
            start = self.boundary - point[..., None, :]
            end = xp.roll(start, 1, axis=-2)
            cross = start[..., 0] * end[..., 1] - start[..., 1] * end[..., 0]
            straddles = (start[..., 1] > 0) != (end[..., 1] > 0)
            return (straddles & (cross / (end[..., 1] - start[..., 1]) > 0)).sum(-1) % 2 == 1

    def table(self) -> Table:
        if not self.single:
            return Table("Regions, traced or in a batch", [], [])
        columns = self.centre, self.boundary.min(axis=0), self.boundary.max(axis=0)
        rows = [[name, *(f"{x[i]:.5g}" for x in columns)] for i, name in enumerate(self.names)]
        title = f"Region within {self.fall:.5g} of the top: {self.verdict}"
        notes = advice.explain(self.code, advice.PROFILE)
        return Table(title, ["", "fit", "least", "most"], rows, notes)


def region(optimum: Optimum, first: Named, second: Named, level: float, points: int) -> Region:
    found, fall = single(subject(optimum, first, second), 2), as_float(joint_fall(level))
    angles = as_float(np.linspace(0, 2 * np.pi, whole_number("points", points, 3), endpoint=False))
    anchor = refuse_derivatives(Anchor.of(optimum), "A region")
    centre, boundary, code = run(_boundary, anchor, found.quantity, fall, angles)
    code = code | doubts(optimum.code, optimum.solution.stop.value)
    advice.report(code, "The region")
    return Region(code, centre, boundary, fall, tuple(found.labels))


def _boundary(anchor: Anchor, quantity: Quantity, fall: Scalar, angles: Array) -> tuple[Array, ...]:
    profile = anchor.surroundings().profile(quantity)
    correlation = jnp.clip(profile.covariance[0, 1] / profile.widths.prod(), -1 + 1e-6, 1 - 1e-6)

    def ray(angle: Scalar) -> tuple[Array, Array]:
        # These would all end at one distance if the likelihood were Gaussian.
        across = correlation * jnp.cos(angle) + jnp.sqrt(1 - correlation**2) * jnp.sin(angle)
        direction = profile.widths * jnp.stack([jnp.cos(angle), across])
        crossing = rise(profile, direction, fall)
        return profile.centre + crossing.distance * direction, crossing.code

    boundary, codes = map_many(ray, angles)
    return profile.centre, boundary, jnp.bitwise_or.reduce(codes)
