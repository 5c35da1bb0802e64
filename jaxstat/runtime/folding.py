"""Taking out of a program whatever depends on its constants alone.

Logs of the data, a factorisation, a prior's normaliser: XLA folds these when they are written into
a program, but repeats them on every pass of a loop when the constants are arguments.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
from jaxtyping import Array

from jaxstat.runtime.arrays import AnyArray
from jaxstat.runtime.graph import Graph, Operation, evaluate, needed
from jaxstat.runtime.program import Program

# These cost nothing when fused into their users, and a pass over memory when stored.
_FREE = {"broadcast_in_dim", "iota"}
# A matrix-vector product vectorises along rows, which it cannot do when they are shorter than this.
_NARROW = 16


@jax.tree_util.register_static
@dataclass(frozen=True)
class Split:
    """A graph of one argument, as the operations to do once and those to do for each argument.

    Attributes:
        given: the slots of the program's own constants that the latter read.
        computed: the slots of what they read from the former. ``~slot`` is a slot's transpose.
    """

    graph: Graph
    outputs: tuple[tuple[str, int], ...]

    @functools.cached_property
    def _parts(self) -> tuple[list[Operation], list[Operation], list[int]]:
        graph, outputs = self.graph, [slot for _, slot in self.outputs]
        fixed = {*graph.inputs[:-1], *graph.captured}
        # What follows from literals alone stays in the loop, where XLA folds it itself.
        literal, each = set(graph.literals), []
        for operation in graph.operations:
            reads, pure = set(operation.reads), not operation.equation.effects
            if pure and reads <= literal:
                literal.update(operation.writes)
            elif pure and reads - fixed <= literal:
                fixed.update(operation.writes)
                if operation.equation.primitive.name not in _FREE:
                    continue
            each.append(_with_long_rows(operation, fixed))
        each = needed(each, outputs, with_effects=True)
        reads = set(outputs).union(*(operation.reads for operation in each))
        reads.difference_update(graph.literals, graph.inputs[-1:], *(op.writes for op in each))
        once = needed(graph.operations, {max(slot, ~slot) for slot in reads})
        return once, each, sorted(reads)

    @functools.cached_property
    def given(self) -> list[int]:
        constants = {*self.graph.inputs, *self.graph.captured}
        return [slot for slot in self._parts[2] if slot in constants]

    @functools.cached_property
    def computed(self) -> list[int]:
        return [slot for slot in self._parts[2] if slot not in self.given]

    def compute(self, program: Program) -> list[Array]:
        """Do the work that is done once."""
        values = self.graph.literals | program.constants()
        evaluate(self._parts[0], values)
        return [values[slot] if slot >= 0 else values[~slot].T for slot in self.computed]

    def fold(self, program: Program, computed: Sequence[AnyArray] | None) -> "Folded":
        """The rest of the program. Without the results of `compute`, it has only their shapes."""
        if computed is None:
            computed = [
                self.graph.shape(slot) if slot >= 0 else self._transposed(~slot)
                for slot in self.computed
            ]
        constants = program.constants()
        return Folded(self, [constants[slot] for slot in self.given], list(computed))

    def _transposed(self, slot: int) -> jax.ShapeDtypeStruct:
        original = self.graph.shape(slot)
        return jax.ShapeDtypeStruct(original.shape[::-1], original.dtype)


class Folded(NamedTuple):
    """What is left of a program, to be run inside a loop."""

    split: Split
    given: list[AnyArray]
    computed: list[AnyArray]

    @property
    def names(self) -> list[str]:
        return [name for name, _ in self.split.outputs]

    def evaluate(self, names: Sequence[str], argument: Array, effects: bool = True) -> list[Any]:
        split = self.split
        values = split.graph.literals | {split.graph.inputs[-1]: argument}
        values.update(zip(split.given + split.computed, self.given + self.computed, strict=True))
        slots = [dict(split.outputs)[name] for name in names]
        evaluate(needed(split._parts[1], slots, effects), values)
        return [values[slot] for slot in slots]


@functools.lru_cache(maxsize=128)
def _split(graph: Graph, outputs: tuple[tuple[str, int], ...]) -> Split:
    return Split(graph, outputs)


def split(program: Program, names: Sequence[str]) -> Split:
    """How to divide the work for these outputs."""
    return _split(program.graph, tuple(zip(names, program.slots(names), strict=True)))


def _with_long_rows(operation: Operation, fixed: set[int]) -> Operation:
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
    reads, contracting = list(operation.reads), list(contracting)
    reads[side], contracting[side] = ~slot, (1 - contracting[side][0],)
    parameters = equation.params | {"dimension_numbers": (tuple(contracting), batch)}
    return Operation(equation.replace(params=parameters), tuple(reads), operation.writes)
