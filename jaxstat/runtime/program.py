"""A user's function, traced once and then run inside our loops with its constants as arguments."""

from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
from jax import lax
from jaxtyping import Array, PyTree

from jaxstat.runtime.arrays import AnyArray, replace
from jaxstat.runtime.graph import Graph, Operation

# These cost nothing when fused into their users, and a pass over memory when stored.
_FREE = {"broadcast_in_dim", "iota"}
# A matrix-vector product vectorises along rows, which it cannot do when they are shorter than this.
_NARROW = 16


class Program(eqx.Module):
    """A frozen trace of ``function(context, *arguments)``, which returns named arrays.

    The arrays of the context (data, prior constants) and those that the function captured are
    leaves, and the computation is static. So new values compile nothing, and are never stale.
    """

    context: list[AnyArray]
    captured: list[AnyArray]
    graph: Graph = eqx.field(static=True)
    names: tuple[str, ...] = eqx.field(static=True)

    def __init__(
        self, function: Callable[..., dict[str, Array]], context: PyTree, *arguments: AnyArray
    ):
        # JAX remembers traces by function, so a new lambda makes it look at the globals again.
        jaxpr, outputs = jax.make_jaxpr(lambda *inputs: function(*inputs), return_shape=True)(
            context, *arguments
        )
        self.graph, self.captured = Graph.flatten(jaxpr)
        self.context = jax.tree.leaves(context)
        self.names = tuple(sorted(outputs))

    def with_context(self, context: PyTree) -> "Program":
        """The same computation, for a context of the same structure and shapes."""
        return replace(self, context=jax.tree.leaves(context))

    def reads(self, name: str) -> set[int]:
        """Which of the context's leaves the named output depends on."""
        outputs = self._slots([name])
        used = {slot for operation in self.graph.needed_for(outputs) for slot in operation.reads}
        used.update(outputs)
        return {i for i, slot in enumerate(self.graph.inputs[: len(self.context)]) if slot in used}

    def function(self, *names: str) -> Callable[..., Any]:
        """A function from the arguments to these outputs. It cannot be differentiated.

        Whatever depends on constants alone (logs of the data, a factorisation) is computed here,
        so call this outside the loop that uses it: XLA would repeat that work on every pass.
        """
        graph, count = self.graph, len(self.context)
        outputs = self._slots(names)
        fixed = dict(graph.literals)
        fixed.update(zip(graph.inputs[:count], self.context, strict=True))
        fixed.update(zip(graph.captured, self.captured, strict=True))
        remaining = []
        for operation in graph.needed_for(outputs):
            equation = operation.equation
            constant = not equation.effects and all(slot in fixed for slot in operation.reads)
            if constant:
                _apply(operation, fixed)
            if not constant or equation.primitive.name in _FREE:
                remaining.append(_with_long_rows(operation, fixed))

        def run(*arguments: Array) -> Any:
            values = fixed | dict(zip(graph.inputs[count:], arguments, strict=True))
            for operation in remaining:
                _apply(operation, values)
            results = tuple(values[slot] for slot in outputs)
            return results if len(results) > 1 else results[0]

        return run

    def _slots(self, names: Sequence[str]) -> list[int]:
        return [self.graph.outputs[self.names.index(name)] for name in names]


def _apply(operation: Operation, values: dict[int, Any]) -> None:
    equation = operation.equation
    primitive = equation.primitive
    with equation.ctx.manager:
        results = primitive.bind(
            *(values[slot] for slot in operation.reads),
            **primitive.get_bind_params(equation.params),
        )
    results = results if primitive.multiple_results else [results]
    values.update(zip(operation.writes, results, strict=True))


def _with_long_rows(operation: Operation, fixed: dict[int, Any]) -> Operation:
    """A product of a vector and a constant tall, narrow matrix, rewritten on its transpose."""
    equation = operation.equation
    if equation.primitive.name != "dot_general":
        return operation
    contracting, batch = equation.params["dimension_numbers"]
    shapes = [var.aval.shape for var in equation.invars]  # type: ignore[attr-defined]
    if sorted(map(len, shapes)) != [1, 2] or batch[0] or not contracting[0]:
        return operation
    side = int(len(shapes[1]) == 2)
    slot, (rows, columns) = operation.reads[side], shapes[side]
    if slot not in fixed or not columns < _NARROW < rows:
        return operation
    transposed = ~slot
    if transposed not in fixed:
        fixed[transposed] = lax.transpose(fixed[slot], (1, 0))
    reads, contracting = list(operation.reads), list(contracting)
    reads[side], contracting[side] = transposed, (1 - contracting[side][0],)
    parameters = equation.params | {"dimension_numbers": (tuple(contracting), batch)}
    return Operation(equation.replace(params=parameters), tuple(reads), operation.writes)
