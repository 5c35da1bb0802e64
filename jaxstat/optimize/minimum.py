"""Where a minimiser stopped, and how that point moves with whatever the cost depends on."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from jaxstat.optimize.objective import (
    MOST_DENSE,
    Box,
    Cost,
    Mask,
    Scalar,
    Square,
    Vector,
    derivatives,
    value_and_gradient,
)
from jaxstat.runtime.arrays import is_traced
from jaxstat.runtime.linalg import diagonal
from jaxstat.runtime.spread import Spread
from jaxstat.runtime.status import Result, Status
from jaxstat.runtime.table import MOST_ROWS, Table, Tabulated

T = TypeVar("T")

# With only these flags the least value has been found, though not one point that has it.
VALUE_KNOWN = Status.UNBOUNDED | Status.UNCONSTRAINED


class Stop(NamedTuple):
    """The arrays of a `Minimum`. The two matrices are None where the coordinates are too many.

    Attributes:
        decrement: what the last step, which was not checked, promised to gain.
        held: the coordinates that are fixed, or that a bound stops.
        escaping: -1 or 1 for a coordinate along which the cost falls for ever, and otherwise 0.
        ridged: whether the run had to choose a side of a ridge.
        spread: the inverse of the Hessian of the coordinates that are not held.
    """

    code: Int[Array, ""]
    position: Vector
    value: Scalar
    gradient: Vector
    decrement: Scalar
    held: Mask
    escaping: Vector
    steps: Int[Array, ""]
    hessian: Square | None
    spread: Spread | None
    ridged: Any = np.False_

    @classmethod
    def empty(cls, x: Vector) -> "Stop":
        """Zeros, to begin a loop with."""
        zeros, zero, count = jnp.zeros_like(x), jnp.zeros((), x.dtype), jnp.int32(0)
        square = jnp.zeros(2 * x.shape, x.dtype) if len(x) <= MOST_DENSE else None
        spread = None if square is None else Spread.regular(square)
        return cls(count, zeros, zero, zeros, zero, zeros != 0, zeros, count, square, spread)


class Minimum(Tabulated, Result):
    """Where a minimiser stopped.

    ``ok`` means a finite value, a small Newton decrement, and a curvature that is positive and no
    longer changing.

    Attributes:
        at_bound: the coordinates that a bound stops.
        inverse_hessian: of the other coordinates; None beyond 256 of them.
    """

    position: Vector
    value: Scalar
    gradient: Vector
    inverse_hessian: Square | None
    at_bound: Mask
    steps: Int[Array, ""]

    def table(self) -> Table:
        if not self.single:
            return Table("Minima, traced or in a batch", [], [])
        rows = [[f"x[{i}]", f"{x}"] for i, x in enumerate(self.position[:MOST_ROWS])]
        title = f"Minimum {self.value} after {self.steps} steps: {self.verdict}"
        return Table(title, ["", "position"], rows)


def implicit(equations: Callable[[Vector], Vector], root: Vector, dense: bool = True) -> Vector:
    """``root``, which solves the equations, with the derivatives that keep them solved."""

    def solve(linear: Callable[[Vector], Vector], change: Vector) -> Vector:
        if not dense:
            return jax.scipy.sparse.linalg.cg(linear, change, tol=1e-10)[0]
        matrix = jax.jacfwd(linear)(change * 0)
        sizes = jax.lax.stop_gradient(abs(diagonal(matrix)))
        scale = jnp.where(sizes > 0, sizes, 1) ** -0.5
        return scale * jnp.linalg.solve(scale[:, None] * matrix * scale[None], scale * change)

    return jax.lax.custom_root(equations, root, lambda _, root: root, solve)


def known(values: T, function: Callable[[], T]) -> T:
    """``values``, which equal ``function()``. That is evaluated only for derivatives."""

    def difference(values: T) -> T:
        return jax.tree.map(jnp.subtract, values, function())

    return jax.lax.custom_root(difference, values, lambda _, x: x, lambda _, x: x)


def on_bounds(box: Box, x: Vector) -> Vector:
    """The nearer bound of each coordinate that has one."""
    nearer = jnp.where(x - box.low <= box.high - x, box.low, box.high)
    return jnp.where(jnp.isfinite(nearer), nearer, 0)


def differentiable(stop: Stop, cost: Cost, box: Box, measured: Mask) -> Stop:
    """``stop``, with its derivatives by the implicit function theorem.

    ``measured`` are the coordinates that its spread is for.
    """
    both = value_and_gradient(cost, stop.position)
    ends = on_bounds(box, stop.position)

    def stationary(x: Vector) -> Vector:
        gradient = both(jnp.where(stop.held, ends, x))[1]
        return jnp.where(stop.held, x - ends, gradient)

    position = implicit(stationary, stop.position, len(stop.position) <= MOST_DENSE)
    if stop.spread is None or len(position) > MOST_DENSE:
        value, gradient = known((stop.value, stop.gradient), lambda: both(position))
        if (spread := stop.spread) is not None:
            given = spread.finite
            # Its derivative would take too much memory. NaN says so, where zero would mislead.
            finite = known(given, lambda: given * jnp.nan * position[0])
            spread = spread._replace(finite=finite)
        return stop._replace(position=position, value=value, gradient=gradient, spread=spread)

    def again() -> Any:
        found = derivatives(cost, position)
        finite = Spread.among(found["hessian"], measured).finite
        return found["value"], found["gradient"], found["hessian"], finite

    found = stop.value, stop.gradient, stop.hessian, stop.spread.finite
    value, gradient, hessian, finite = known(found, again)
    spread = stop.spread._replace(finite=finite)
    return stop._replace(
        position=position, value=value, gradient=gradient, hessian=hessian, spread=spread
    )


def refuse_derivatives(tree: T, what: str) -> T:
    """The same values. Differentiating them raises, where it would otherwise give zero."""

    @jax.custom_jvp
    def same(leaves: list[Array]) -> list[Array]:
        return leaves

    @same.defjvp
    def refuse(primals: Any, tangents: Any) -> Any:
        raise TypeError(
            f"{what} cannot be differentiated. Pass its arguments through jax.lax.stop_gradient."
        )

    leaves, structure = jax.tree.flatten(tree)
    passed = iter(same([leaf for leaf in leaves if is_traced(leaf)]))
    return jax.tree.unflatten(
        structure, [next(passed) if is_traced(leaf) else leaf for leaf in leaves]
    )
