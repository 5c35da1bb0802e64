"""Taking out of a program whatever depends on its constants alone.

Logs of the data, a factorisation, a prior's normaliser: XLA folds these when they are written into
a program, but repeats them on every pass of a loop when the constants are arguments.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxstat.runtime import cost, native
from jaxstat.runtime.arrays import AnyArray
from jaxstat.runtime.devices import workers
from jaxstat.runtime.graph import Graph, Operation, evaluate, needed
from jaxstat.runtime.predictors import as_padding, with_rows_scaled
from jaxstat.runtime.program import Program
from jaxstat.runtime.tiling import FEWEST_ROWS, evaluate_in_blocks

# These cost nothing when fused into their users, and a pass over memory when stored.
_FREE = {"broadcast_in_dim", "iota"}
# A matrix-vector product vectorises along rows, which it cannot do when they are shorter than this.
_NARROW = 16
# Up to this size, passing an array through a program is the quickest way to put it on the device.
SMALL = 4096
# One pass of the loop that calls a program costs about this much by itself.
_LOOP_SECONDS = 1e-7
# Less work than this is done before another thread would have helped.
_HANDOVER_SECONDS = 2e-4


@jax.tree_util.register_static
class Split:
    """A graph of one argument, as the operations to do once and those to do for each argument.

    Attributes:
        blocks: whether many rows of data are worked through a few at a time.
        given: the slots of the program's large constants that ``each`` reads as they are.
        computed: the slots of all else that it reads. ``~slot`` stands for a slot's transpose.
        seconds: a rough price of ``each``.
        largest: the size of its largest array.
    """

    def __init__(self, graph: Graph, outputs: dict[str, int], blocks: bool):
        self.graph, self.outputs, self.blocks = graph, outputs, blocks
        constants = {*graph.inputs[:-1], *graph.captured}
        fixed, literal, each = set(constants), set(graph.literals), list[Operation]()
        for operation in graph.operations:
            reads, pure = set(operation.reads), not operation.equation.effects
            long = _with_long_rows(operation, fixed, blocks)
            if pure and reads <= literal:
                # What follows from literals alone stays in the loop, where XLA folds it itself.
                literal.update(operation.writes)
            elif blocks and (padding := as_padding(graph, long, each, literal, fixed)):
                each.extend(padding)
                continue
            elif pure and reads - fixed <= literal:
                fixed.update(operation.writes)
                if operation.equation.primitive.name not in _FREE:
                    continue
            each.append(long)
        if blocks:
            each = with_rows_scaled(graph, _with_finite_slopes(graph, each, outputs["value"]))
        self.each = needed(each, outputs.values(), with_effects=True)

        reads = set(outputs.values()).union(*(operation.reads for operation in self.each))
        reads -= {graph.inputs[-1], *graph.literals}.union(*(op.writes for op in self.each))
        self.given = sorted(s for s in reads & constants if graph.shape(s).size > SMALL)
        self.computed = sorted(reads.difference(self.given))
        self.once = needed(graph.operations, (max(slot, ~slot) for slot in self.computed))
        self.shapes = [graph.shape(slot) for slot in self.computed]
        equations = [operation.equation for operation in self.each]
        self.seconds, self.largest = (
            cost.seconds(equations) + _LOOP_SECONDS,
            cost.largest(equations),
        )
        self._calls_back = cost.calls_back(equations)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Split) and self._identity() == other._identity()

    def _identity(self) -> tuple[Any, ...]:
        return self.graph, self.outputs, self.blocks

    def __hash__(self) -> int:
        return hash(self.graph)

    def price(self, name: str) -> float:
        """The seconds that one output takes."""
        operations = needed(self.each, [self.outputs[name]])
        return cost.seconds(operation.equation for operation in operations)

    def threads(self, evaluations: float) -> int:
        """How many threads this many evaluations are worth. It never affects a result."""
        worthwhile = evaluations * self.seconds > _HANDOVER_SECONDS
        # The Python behind a callback may not be safe to enter twice at once.
        return workers() if worthwhile and not self._calls_back else 1

    def compute(self, program: Program) -> list[Array]:
        """Do the work that is done once."""
        values = self.graph.literals | program.constants()
        evaluate(native.by_vectors(self.graph, self.once), values)
        return [values[slot] if slot >= 0 else values[~slot].T for slot in self.computed]

    def fold(self, program: Program, computed: list[AnyArray] | None = None) -> "Folded":
        """The rest of the program. Without the results of `compute`, it has only their shapes."""
        constants = program.constants()
        given = [constants[slot] for slot in self.given]
        return Folded(self, given, self.shapes if computed is None else computed)


class Folded(NamedTuple):
    """What is left of a program, to be run inside a loop."""

    split: Split
    given: list[AnyArray]
    computed: list[AnyArray]

    def evaluate(self, names: Sequence[str], argument: Array, effects: bool = True) -> list[Any]:
        split = self.split
        values = split.graph.literals | {split.graph.inputs[-1]: argument}
        values.update(zip(split.given + split.computed, self.given + self.computed, strict=True))
        slots = [split.outputs[name] for name in names]
        if split.blocks:
            evaluate_in_blocks(split.graph, needed(split.each, slots, effects), values, slots)
        else:
            evaluate(needed(split.each, slots, effects), values)
        return [values[slot] for slot in slots]


def split(program: Program, names: Sequence[str], blocks: bool = False) -> Split:
    """How to divide the work for these outputs."""
    return _split(program.graph, tuple(zip(names, program.slots(names), strict=True)), blocks)


@functools.lru_cache(maxsize=128)
def _split(graph: Graph, outputs: tuple[tuple[str, int], ...], blocks: bool) -> Split:
    return Split(graph, dict(outputs), blocks)


def _with_long_rows(operation: Operation, fixed: set[int], blocks: bool) -> Operation:
    """A product with a constant tall, narrow matrix, rewritten on its transpose."""
    equation = operation.equation
    if equation.primitive.name != "dot_general":
        return operation
    contracting, batch = equation.params["dimension_numbers"]
    shapes = [var.aval.shape for var in equation.invars]  # type: ignore[attr-defined]
    side = int(len(shapes[1]) == 2)
    if len(shapes[side]) != 2 or len(shapes[1 - side]) > 1 + blocks or batch[0]:
        return operation
    slot = operation.reads[side]
    if slot not in fixed or len(contracting[0]) != 1 or not _is_narrow(shapes[side], blocks):
        return operation
    reads, contracting = list(operation.reads), list(contracting)
    reads[side], contracting[side] = ~slot, (1 - contracting[side][0],)
    parameters = equation.params | {"dimension_numbers": (tuple(contracting), batch)}
    return Operation(equation.replace(params=parameters), tuple(reads), operation.writes)


def _with_finite_slopes(graph: Graph, operations: list[Operation], value: int) -> list[Operation]:
    """A power's derivatives at 0 are infinite, and times a tangent of 0 would be NaN.

    So it is for (dose / e)^h in a control group. A very large number does as well, and gives 0.
    """
    own = {operation.writes for operation in needed(operations, [value])}
    roots = {op.writes[0] for op in operations if op.equation.primitive.name == "sqrt"}
    found = []
    for operation in operations:
        name, writes = operation.equation.primitive.name, operation.writes
        steep = name == "pow" or (name == "div" and operation.reads[1] in roots)
        if not steep or writes in own or graph.shape(writes[0]).dtype.kind != "f":
            found.append(operation)
            continue
        *first, last = graph.spliced(
            functools.partial(_finite, operation.equation), operation.reads
        )
        found += [*first, last._replace(writes=writes)]
    return found


def _finite(equation: Any, *arguments: Array) -> Array:
    x = equation.primitive.bind(*arguments, **equation.params)
    return jnp.where(jnp.isinf(x), jnp.sign(x) * float(np.finfo(x.dtype).max) ** 0.3, x)


def _is_narrow(shape: tuple[int, ...], blocks: bool) -> bool:
    """Rows that are taken in blocks are read too few times to repay a transposed copy."""
    return shape[1] < _NARROW < shape[0] and not (blocks and shape[0] >= FEWEST_ROWS)
