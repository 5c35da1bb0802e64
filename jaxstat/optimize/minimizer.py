"""What every minimiser offers."""

import abc
import functools
import math
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, PyTree

from jaxstat.optimize.minimum import Minimum, Stop, differentiable
from jaxstat.optimize.objective import (
    MOST_DENSE,
    Box,
    Cost,
    Objective,
    Start,
    TracedCost,
    Vector,
    derivatives,
    hessian_product,
    value_and_gradient,
)
from jaxstat.runtime.arrays import as_float, is_eager, is_traced, namespace
from jaxstat.runtime.calls import run
from jaxstat.runtime.module import Module
from jaxstat.runtime.precision import float_dtype
from jaxstat.runtime.program import Program


class Minimizer(Module):
    """A way to find a minimum, for use alone or as the ``method`` of `js.fit`."""

    # Whether it steps by a Gauss-Newton or Fisher matrix.
    scores: ClassVar[bool] = False

    @abc.abstractmethod
    def solve(self, objective: Objective, box: Box, start: Start) -> Stop:
        """The pure core."""

    @property
    def differences(self) -> bool:
        """Whether the Hessian is to come from differences of gradients."""
        return False

    @property
    def rows_at_once(self) -> int | None:
        """The size of a minibatch, if steps use one."""
        return None

    def minimize(
        self,
        cost: Callable[..., Array],
        start: ArrayLike,
        low: ArrayLike = -math.inf,
        high: ArrayLike = math.inf,
        data: PyTree = None,
    ) -> Minimum:
        """Minimise ``cost(x)``, or ``cost(x, data)``, over flat vectors from ``low`` to ``high``.

        This works under ``jit``, ``vmap`` and ``grad``. It never raises for a bad value of the
        cost: read ``ok`` and ``status``.
        """
        given = () if data is None else (data,)
        stop = self._stop(lambda x: cost(x, *given), start, low, high, self._part(cost, data))
        return Minimum(*self._fields(stop))

    def _part(self, cost: Callable[..., Array], data: PyTree) -> tuple[Any, int]:
        """The cost as estimated from some rows of the data, and how many rows there are."""
        if self.rows_at_once is None:
            return None, 0
        lengths = {np.shape(leaf)[:1] for leaf in jax.tree.leaves(data)}
        if len(lengths) != 1 or () in lengths:
            raise ValueError(
                "Minibatches need data=, whose arrays all have the same number of rows, and a "
                "cost(x, data) that is a sum over those rows."
            )
        (rows,) = lengths.pop()

        def part(x: Vector, chosen: Array) -> Array:
            some = jax.tree.map(lambda leaf: jnp.asarray(leaf)[chosen], data)
            return cost(x, some) * (rows / len(chosen))

        return part, rows

    def _stop(
        self,
        cost: Cost,
        start: ArrayLike,
        low: ArrayLike,
        high: ArrayLike,
        part: tuple[Any, int] = (None, 0),
        scoring: Callable[[Vector], Array] | None = None,
    ) -> Stop:
        x, box = read_box(start, low, high)
        traced = self.traced(
            lambda function, *like: Program(lambda _, *x: function(None, *x), None, *like),
            lambda _, x: cost(x),
            len(x),
            scoring and (lambda _, x: scoring(x)),
            part[0] and (lambda _, *x: part[0](*x)),
            part[1],
        )
        stop = run(_solve, self, traced, box, x)
        return stop if is_eager() else differentiable(stop, cost, box, ~stop.held)

    def _fields(self, stop: Stop) -> tuple[Any, ...]:
        inverse = stop.spread and stop.spread.covariance
        return stop.code, stop.position, stop.value, stop.gradient, inverse, stop.held, stop.steps

    def traced(
        self,
        program: Callable[..., Program],
        cost: Callable[[Any, Vector], Array],
        size: int,
        scoring: Any,
        part: Any,
        rows: int,
    ) -> TracedCost:
        """The programs that this method needs.

        ``program(function, *examples)`` traces a function of a context and of arrays like those.
        """
        x = np.zeros(size, float_dtype())
        if self.scores and size > MOST_DENSE:
            raise ValueError(
                f"{type(self).__name__} takes at most {MOST_DENSE} parameters, but there are "
                f"{size}. Use js.optimize.Newton()."
            )

        def main(context: Any, x: Vector) -> dict[str, Array]:
            outputs = derivatives(functools.partial(cost, context), x, self.differences)
            return outputs | ({"scoring": scoring(context, x)} if self.scores else {})

        def product(context: Any, x: Vector, direction: Vector) -> dict[str, Array]:
            return hessian_product(functools.partial(cost, context), x, direction)

        def minibatch(context: Any, x: Vector, chosen: Array) -> dict[str, Array]:
            return {"gradient": value_and_gradient(lambda x: part(context, x, chosen), x)(x)[1]}

        chosen = np.zeros(min(self.rows_at_once or 0, rows), np.int32)
        return TracedCost(
            program(main, x),
            program(product, x, x) if size > MOST_DENSE else None,
            program(minibatch, x, chosen) if chosen.size else None,
            rows,
        )


def read_box(point: ArrayLike, low: ArrayLike, high: ArrayLike) -> tuple[Vector, Box]:
    """A flat vector and its bounds, checked."""
    x, ends = as_float(point), [as_float(low), as_float(high)]
    if x.ndim != 1 or not x.size:
        raise ValueError(f"The start must be a flat vector, but its shape is {x.shape}.")
    if any(end.shape not in ((), x.shape) for end in ends):
        shapes = " and ".join(str(end.shape) for end in ends)
        raise ValueError(f"low and high must be numbers or have shape {x.shape}, not {shapes}.")
    box = Box(*(namespace(end).broadcast_to(end, x.shape) for end in ends))
    if not is_traced(box) and not np.all(np.asarray(box.low) <= np.asarray(box.high)):
        raise ValueError(f"low must not be above high, but they are {low} and {high}.")
    return x, box


def _solve(method: Minimizer, cost: TracedCost, box: Box, start: Vector) -> Stop:
    return method.solve(cost.objective(), box, Start(start, start))
