"""Newton's method, safeguarded by a modified Hessian and a line search."""

from typing import Literal, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxstat.optimize.curvature import Cost, Curvature, Objective, Points
from jaxstat.optimize.line_search import line_search
from jaxstat.runtime.arrays import AnyArray, as_float, namespace, select_rows
from jaxstat.runtime.module import Module
from jaxstat.runtime.precision import matmul
from jaxstat.runtime.status import Result, Status, flag
from jaxstat.runtime.table import MOST_ROWS, Table, Tabulated

Vector = Float[Array, " d"]


class NewtonState(NamedTuple):
    """A batch of points with their derivatives, and the points to examine next.

    Attributes:
        decrement: half of g' H^-1 g, the fall in cost that a full step promises.
    """

    position: Points
    value: Float[AnyArray, " batch"]
    gradient: Points
    curvature: Curvature
    decrement: Float[AnyArray, " batch"]
    stationary: Bool[AnyArray, " batch"]
    following: Points
    steps: Int[AnyArray, " batch"]
    running: Bool[AnyArray, " batch"]

    @property
    def code(self) -> Int[AnyArray, " batch"]:
        finite = namespace(self.value).isfinite(self.value + self.decrement)
        return (
            flag(~finite, Status.NOT_FINITE)
            | flag(finite & ~self.stationary, Status.NOT_CONVERGED)
            | flag(finite & self.stationary & ~self.curvature.positive, Status.NOT_A_MINIMUM)
        )


class Minimum(Tabulated, Result):
    """Where a minimiser stopped. ``ok`` means a finite, stationary point of positive curvature."""

    position: Vector
    value: Float[Array, ""]
    gradient: Vector
    inverse_hessian: Float[Array, "d d"]
    steps: Int[Array, ""]

    def table(self) -> Table:
        rows = [[f"x[{i}]", f"{x}"] for i, x in enumerate(self.position[:MOST_ROWS])]
        title = f"Minimum {self.value} after {self.steps} steps: {self.status}"
        return Table(title, ["", "position"], rows)


class Newton(Module):
    """Minimise by steps of -t |H|^-1 g.

    |H| is the Hessian with each eigenvalue replaced by its magnitude, so a step always leads
    downhill, and t comes from a line search, so it never lands on a worse or undefined value. At a
    saddle, the step follows the negative curvature (Nocedal and Wright 2006, chapter 3).

    Args:
        tolerance: stop when a full step would lower the cost by less than this.
        max_steps: the most Hessians to evaluate.
        hessian: ``"exact"``, or ``"differences"`` of gradients for a function that has no second
            derivative rule.

    Example:
        >>> minimum = js.optimize.Newton().minimize(lambda x: jnp.sum(x - jnp.log(x)), [3.0])
        >>> round(float(minimum.position[0]), 4), minimum.ok
        (1.0, True)
    """

    tolerance: float = eqx.field(default=1e-12, static=True)
    max_steps: int = eqx.field(default=200, static=True)
    hessian: Literal["exact", "differences"] = eqx.field(default="exact", static=True)

    def __check_init__(self) -> None:
        if self.hessian not in ("exact", "differences"):
            raise ValueError(f"hessian must be 'exact' or 'differences', not {self.hessian!r}.")

    def minimize(self, cost: Cost, start: Vector) -> Minimum:
        """Run from ``start``, a flat vector. This never raises: read ``ok`` and ``status``."""
        start = jnp.asarray(as_float(start))
        if start.ndim != 1:
            raise ValueError(f"The start must be a flat vector, but its shape is {start.shape}.")
        if self.hessian == "exact":
            objective = Objective.exact(cost)
        else:
            objective = Objective.by_differences(jax.vmap(jax.vmap(jax.value_and_grad(cost))))
        state = jax.lax.while_loop(
            lambda state: state.running[0],
            lambda state: self.step(objective, state),
            self.init(start[None]),
        )
        state = jax.tree.map(lambda x: x[0], state)
        factor = state.curvature.factor
        inverse_hessian = matmul(factor, factor.T)
        return Minimum(
            state.code, state.position, state.value, state.gradient, inverse_hessian, state.steps
        )

    def init(self, starts: Points) -> NewtonState:
        """The state of a batch of runs, before anything has been evaluated.

        `init` and `step` work on NumPy arrays too, and then compile nothing.
        """
        xp, (count, size) = namespace(starts), starts.shape
        unknown, no = xp.full(count, np.inf, starts.dtype), xp.zeros(count, bool)
        scale = 0.01 * xp.maximum(xp.abs(starts), 1)
        guess = Curvature(scale, xp.zeros((count, size, size), starts.dtype), unknown, no, no)
        steps = xp.zeros(count, np.int32)
        return NewtonState(starts, unknown, 0 * starts, guess, unknown, no, starts, steps, ~no)

    def step(self, objective: Objective, state: NewtonState) -> NewtonState:
        """Examine the next points and, unless they are minima, search for the ones after them."""
        if namespace(state.running) is jnp:
            return select_rows(state.running, self._step(objective, state), state)
        if state.running.all():
            return self._step(objective, state)
        rows = np.flatnonzero(state.running)
        stepped = self._step(objective, jax.tree.map(lambda x: x[rows], state))
        place = np.arange(len(state.running))
        place[rows] = len(place) + np.arange(len(rows))
        return jax.tree.map(lambda *both: np.concatenate(both)[place], state, stepped)

    def _step(self, objective: Objective, state: NewtonState) -> NewtonState:
        xp, position = namespace(state.following), state.following
        value, gradient, hessian = objective.derivatives(position, state.curvature.scale)
        curvature = Curvature.of(hessian, state.curvature.scale)

        # In the coordinates of the factor, |H| is the identity and the step is minus the gradient.
        slope = (gradient[..., None] * curvature.factor).sum(axis=1)
        decrement = 0.5 * (slope**2).sum(axis=1)
        # No line search can see a fall that is below the rounding of the value.
        rounding = 16 * float(np.finfo(value.dtype).eps) * xp.abs(value)
        stationary = decrement <= self.tolerance + rounding
        escape = (stationary & curvature.saddle)[:, None] & (np.arange(slope.shape[1]) == 0)[None]
        whitened = -xp.where(escape, xp.copysign(1, slope), slope)
        direction = (curvature.factor * whitened[:, None]).sum(axis=2)

        length = line_search(
            lambda t: objective.values(position[:, None] + t[None, :, None] * direction[:, None]),
            value,
            (slope * whitened).sum(axis=1),
            state.running & xp.isfinite(value + decrement) & (~stationary | curvature.saddle),
        )
        following = xp.where(length[:, None] > 0, position + length[:, None] * direction, position)
        steps = state.steps + 1
        running = (length > 0) & (steps < self.max_steps)
        return NewtonState(
            position, value, gradient, curvature, decrement, stationary, following, steps, running
        )
