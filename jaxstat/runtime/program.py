"""A user's function, traced once and then run inside our loops with its constants as arguments."""

from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
from jaxtyping import Array, PyTree

from jaxstat.runtime.arrays import AnyArray, replace
from jaxstat.runtime.graph import Graph, as_bytes, evaluate, needed
from jaxstat.runtime.module import Module


class Program(Module):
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

    def same(self, other: "Program") -> bool:
        """Whether this is the same computation, of the same captured values."""
        values = (list(map(as_bytes, program.captured)) for program in (self, other))
        return self.graph == other.graph and next(values) == next(values)

    def constants(self) -> dict[int, AnyArray]:
        """The context's and the captured arrays, by their slots in the graph."""
        slots = self.graph.inputs[: len(self.context)] + self.graph.captured
        return dict(zip(slots, self.context + self.captured, strict=True))

    def slots(self, names: Sequence[str]) -> list[int]:
        return [self.graph.outputs[self.names.index(name)] for name in names]

    def reads(self, name: str) -> set[int]:
        """Which of the context's leaves the named output depends on."""
        used = set(self.slots([name]))
        used.update(*(operation.reads for operation in needed(self.graph.operations, used)))
        return {i for i, slot in enumerate(self.graph.inputs[: len(self.context)]) if slot in used}

    def evaluate(self, names: Sequence[str], *arguments: Array) -> list[Any]:
        """These outputs. They cannot be differentiated."""
        values = self.graph.literals | self.constants()
        values.update(zip(self.graph.inputs[len(self.context) :], arguments, strict=True))
        evaluate(needed(self.graph.operations, self.slots(names)), values)
        return [values[slot] for slot in self.slots(names)]


def tree_program(function: Callable[[Any], PyTree], context: PyTree) -> tuple[Program, Any]:
    """The program of a function that returns any pytree, and that pytree's structure."""
    structures = []

    def named(context: PyTree) -> dict[str, Any]:
        leaves, structure = jax.tree.flatten(function(context))
        structures.append(structure)
        return {f"{i:06}": leaf for i, leaf in enumerate(leaves)}

    return Program(named, context), structures[0]
