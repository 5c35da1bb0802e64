"""The log-likelihood over a grid of one or two quantities: profiled, or sliced."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from jaxstat.likelihood import advice
from jaxstat.likelihood.optimum import Optimum
from jaxstat.likelihood.quantity import Named, Quantity, single, subject
from jaxstat.likelihood.restriction import Anchor, doubts
from jaxstat.optimize.minimum import refuse_derivatives
from jaxstat.runtime.arrays import AnyArray, Static, as_float, is_traced, whole_number
from jaxstat.runtime.calls import run
from jaxstat.runtime.devices import map_many
from jaxstat.runtime.layout import Layout
from jaxstat.runtime.linalg import times
from jaxstat.runtime.status import Result
from jaxstat.runtime.table import Table, Tabulated

# A default grid reaches this many standard errors each way.
_REACH = 4


class Scan(Tabulated, Result):
    """The log-likelihood on a grid; for a fit of the posterior, with the log prior added.

    Attributes:
        axes: the values of each quantity.
        log_likelihood: with an axis for each. It is minus infinity where they are impossible.
        top: its value at the fit.
    """

    axes: tuple[AnyArray, ...]
    log_likelihood: AnyArray
    top: AnyArray
    points: Float[AnyArray, "*grid n"]
    names: tuple[str, ...] = eqx.field(static=True)
    layout: Layout = eqx.field(static=True)

    @property
    def values(self) -> Any:
        """The one axis, or the pair of them."""
        return self.axes[0] if len(self.axes) == 1 else self.axes

    @property
    def deviance(self) -> AnyArray:
        """Twice the fall from the top."""
        top = self.top.reshape(self.top.shape + (1,) * len(self.axes))
        return 2 * (top - self.log_likelihood)

    @property
    def params(self) -> PyTree:
        """The parameters at each point, with the grid's axes first."""
        return self.layout.unravel(self.points)

    def table(self) -> Table:
        if not self.single:
            return Table("Scans, traced or in a batch", [], [])
        pairs = zip(self.names, self.axes, strict=True)
        rows = [[name, f"{x.min():.5g}", f"{x.max():.5g}", str(x.size)] for name, x in pairs]
        notes = advice.explain(self.code, advice.PROFILE)
        return Table(f"Scan: {self.verdict}", ["", "from", "to", "points"], rows, notes)


def scan(
    optimum: Optimum, named: tuple[Named, ...], values: tuple[Any, ...], points: int, profiled: bool
) -> Scan:
    found = single(subject(optimum, *named), len(named))
    if not profiled and found.quantity.program is not None:
        raise ValueError(
            "A slice holds the other parameters still, so it needs parameters that can move alone. "
            "Profile a function of them, or an entry of a simplex or an ordered vector."
        )
    axes = tuple(None if x is None else as_float(x) for x in values)
    for axis in axes:
        if axis is not None and (
            axis.ndim != 1 or not (is_traced(axis) or np.isfinite(axis).all())
        ):
            raise ValueError(f"values must be a vector of finite numbers, but it is {axis}.")
    anchor = refuse_derivatives(Anchor.of(optimum), "A scan")
    settings = Static((whole_number("points", points, 2), profiled))
    axes, costs, natural, code = run(_grid, anchor, found.quantity, axes, settings)
    top = optimum.solution.stop.value
    code = code | doubts(optimum.code, top)
    advice.report(code, "The scan")
    return Scan(code, axes, -costs, -top, natural, tuple(found.labels), optimum.layout)


def _grid(anchor: Anchor, quantity: Quantity, axes: tuple[Any, ...], settings: Static) -> Any:
    (points, profiled), fit = settings.value, anchor.surroundings()
    profile, report = fit.profile(quantity), anchor.problem.programs().report

    def default(i: int) -> Array:
        along = jnp.where(jnp.arange(len(axes)) == i, profile.widths, 0)
        down, up = (jnp.minimum(profile.room(way * along), _REACH) for way in (-1, 1))
        return profile.centre[i] + jnp.linspace(-down, up, points) * profile.widths[i]

    def point(target: Array) -> tuple[Array, ...]:
        if profiled:
            z, value, *_, code = profile.at(target, profile.top)
        else:
            (picks,) = quantity.evaluate(fit.position, "jacobian")
            z = jnp.where(picks.any(axis=0), times(picks.T, target), fit.position)
            inside = (abs(fit.box.clip(z) - z) <= 1e-9 * fit.widths).all()
            value = jnp.nan_to_num(fit.objective.value(fit.box.clip(z)), nan=np.inf, posinf=np.inf)
            value, code = jnp.where(inside, value, np.inf), jnp.int32(0)
        return value, report.evaluate(["natural"], z)[0], doubts(code, fit.value)

    axes = tuple(default(i) if axis is None else axis for i, axis in enumerate(axes))
    grid = jnp.stack(jnp.meshgrid(*axes, indexing="ij"), axis=-1)
    costs, natural, codes = map_many(point, grid.reshape(-1, len(axes)))
    shape = grid.shape[:-1]
    return axes, costs.reshape(shape), natural.reshape(*shape, -1), jnp.bitwise_or.reduce(codes)
