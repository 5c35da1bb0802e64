"""What every minimiser offers."""

import abc
import functools
import math
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, PyTree

from jaxstat.optimize.minimum import Minimum, Stop, differentiable
from jaxstat.optimize.objective import (
    MOST_DENSE,
    Box,
    Objective,
    Start,
    TracedCost,
    Vector,
    derivatives,
    hessian_product,
    value_and_gradient,
)
from jaxstat.runtime.arrays import Packed, as_float, is_eager, is_traced, namespace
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
        given = arguments(data)
        return Minimum(*self._fields(self._stop(cost, given, start, low, high)))

    def _stop(
        self,
        cost: Callable[..., Array],
        given: Packed,
        start: ArrayLike,
        low: ArrayLike,
        high: ArrayLike,
        scoring: Callable[..., Array] | None = None,
    ) -> Stop:
        """``cost`` and ``scoring`` take a point, and then what is ``given``."""
        (x, box), rows = read_box(start, low, high), _rows(given) if self.rows_at_once else 0

        def part(given: Packed, x: Vector, chosen: Array) -> Array:
            some = jax.tree.map(lambda leaf: leaf[chosen], given)
            return cost(x, *some.unpack()) * (rows / len(chosen))

        traced = self.traced(
            lambda function, *like: Program(function, given, *like),
            lambda given, x: cost(x, *given.unpack()),
            len(x),
            scoring and (lambda given, x: scoring(x, *given.unpack())),
            part,
            rows,
        )
        stop = run(_solve, self, traced, box, x)
        if is_eager():
            return stop
        return differentiable(stop, lambda x: cost(x, *given.unpack()), box, ~stop.held)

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


def arguments(data: PyTree) -> Packed:
    """What a cost takes after the point. Floats become arrays, so new values compile nothing."""
    data = jax.tree.map(lambda leaf: as_float(leaf) if isinstance(leaf, float) else leaf, data)
    return Packed(() if data is None else (data,))


def _rows(given: Packed) -> int:
    lengths = {array.shape[:1] for array in given.arrays}
    if len(lengths) != 1 or () in lengths:
        raise ValueError(
            "Minibatches need data=, whose arrays all have the same number of rows, and a "
            "cost(x, data) that is a sum over those rows."
        )
    return lengths.pop()[0]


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
