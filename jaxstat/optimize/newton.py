"""Newton's method, safeguarded by a modified Hessian and a line search."""

from collections.abc import Callable
from typing import Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxstat.optimize import curvature
from jaxstat.optimize.curvature import Curvature, ValueAndGradient, Vector
from jaxstat.optimize.line_search import line_search
from jaxstat.runtime.arrays import as_float
from jaxstat.runtime.precision import matmul
from jaxstat.runtime.status import Result, Status, flag
from jaxstat.runtime.table import MOST_ROWS, Table, Tabulated

Cost = Callable[[Vector], Float[Array, ""]]


class NewtonState(eqx.Module):
    """A point with its derivatives, and the point to examine next.

    Attributes:
        decrement: half of g' H^-1 g, the fall in cost that a full step promises.
    """

    position: Vector
    value: Float[Array, ""]
    gradient: Vector
    curvature: Curvature
    decrement: Float[Array, ""]
    following: Vector
    steps: Int[Array, ""]
    running: Bool[Array, ""]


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


class Newton(eqx.Module):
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
        state = jax.lax.while_loop(
            lambda state: state.running, lambda state: self.step(cost, state), self.init(start)
        )
        factor = state.curvature.factor
        return Minimum(
            code=self.code(state),
            position=state.position,
            value=state.value,
            gradient=state.gradient,
            inverse_hessian=matmul(factor, factor.T),
            steps=state.steps,
        )

    def init(self, start: Vector) -> NewtonState:
        """The state before the first step. Nothing has been evaluated yet."""
        start = jnp.asarray(as_float(start))
        if start.ndim != 1:
            raise ValueError(f"The start must be a flat vector, but its shape is {start.shape}.")
        unknown = jnp.full((), jnp.inf, start.dtype)
        scale = 0.01 * jnp.maximum(jnp.abs(start), 1)
        factor = jnp.zeros(2 * start.shape, start.dtype)
        guess = Curvature(scale, factor, unknown, np.False_, np.False_)
        gradient = jnp.zeros_like(start)
        return NewtonState(start, unknown, gradient, guess, unknown, start, np.int32(0), np.True_)

    def step(
        self, cost: Cost, state: NewtonState, value_and_gradient: ValueAndGradient | None = None
    ) -> NewtonState:
        """Examine the next point and, unless it is the minimum, search for the one after it."""
        value_and_gradient = value_and_gradient or jax.value_and_grad(cost)
        position, scale = state.following, state.curvature.scale
        if self.hessian == "exact":
            value, gradient, hessian = curvature.exact(value_and_gradient, position)
        else:
            value, gradient, hessian = curvature.by_differences(value_and_gradient, position, scale)
        bend = Curvature.of(hessian, scale)

        # In the coordinates of the factor, |H| is the identity and the step is minus the gradient.
        slope = matmul(gradient, bend.factor)
        decrement = 0.5 * jnp.sum(slope**2)
        stationary = self._is_small(decrement, value)
        escape = stationary & bend.saddle & (jnp.arange(position.size) == 0)
        whitened = jnp.where(escape, -jnp.copysign(1, slope), -slope)
        direction = matmul(bend.factor, whitened)

        search = jnp.isfinite(value + decrement) & (~stationary | bend.saddle)
        length = jax.lax.cond(
            search,
            lambda: line_search(
                lambda t: cost(position + t * direction), value, jnp.sum(slope * whitened)
            ),
            lambda: jnp.zeros_like(value),
        )
        return NewtonState(
            position=position,
            value=value,
            gradient=gradient,
            curvature=bend,
            decrement=decrement,
            following=position + length * direction,
            steps=state.steps + 1,
            running=(length > 0) & (state.steps + 1 < self.max_steps),
        )

    def code(self, state: NewtonState) -> Int[Array, ""]:
        """The status of a state."""
        finite = jnp.isfinite(state.value + state.decrement)
        stationary = self._is_small(state.decrement, state.value)
        return (
            flag(~finite, Status.NOT_FINITE)
            | flag(finite & ~stationary, Status.NOT_CONVERGED)
            | flag(finite & stationary & ~state.curvature.positive, Status.NOT_A_MINIMUM)
        )

    def _is_small(self, decrement: Array, value: Array) -> Array:
        # No line search can see a fall that is below the rounding of the value.
        rounding = 16 * jnp.finfo(value.dtype).eps * jnp.abs(value)
        return decrement <= self.tolerance + rounding
