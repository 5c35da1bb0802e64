"""Running a program over many rows of data a block at a time.

A Hessian over a million rows otherwise writes several arrays larger than the data. In blocks they
stay in the cache, which is several times faster, and memory does not grow with the rows.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxstat.runtime import native
from jaxstat.runtime.devices import on_cpu
from jaxstat.runtime.graph import ELEMENTWISE, Graph, Operation, evaluate

FEWEST_ROWS, _BLOCK_NUMBERS, _MOST_ROWS = 2**14, 2**16, 2**13
_REARRANGING = frozenset(["broadcast_in_dim", "squeeze", "transpose"])
_SHAPES = "shape", "new_sizes", "limit_indices"


class _Plan(NamedTuple):
    """The operations before the loop over blocks, in it, and after it; and what it adds up."""

    before: list[Operation]
    inside: list[Operation]
    after: list[Operation]
    sums: list[int]


def evaluate_in_blocks(
    graph: Graph, operations: Sequence[Operation], values: dict[int, Any], outputs: Sequence[int]
) -> None:
    """`evaluate`; in blocks, if the rows are many and meet only in sums."""
    shapes = [graph.shape(slot).shape for op in operations for slot in op.reads + op.writes]
    rows = max((length for shape in shapes for length in shape), default=0)
    plan = on_cpu() and rows >= FEWEST_ROWS and _plan(graph, operations, rows, outputs)
    # XLA takes these for cheap, and would work them out again for each column of a Hessian.
    stored = {op.writes[0] for op in operations if op.equation.primitive.name in ("sin", "cos")}
    if not plan:
        evaluate(native.by_vectors(graph, operations), values, stored)
        return
    evaluate(plan.before, values)
    made = {slot for operation in plan.inside for slot in operation.writes}
    given = {slot for operation in plan.inside for slot in operation.reads} - made
    width = max(math.prod(shape) // rows for shape in shapes if rows in shape)
    count = math.ceil(rows / min(max(_BLOCK_NUMBERS // width, 512), _MOST_ROWS))
    size = rows // count

    def block(start: Any, length: int) -> list[Any]:
        local = {slot: values[slot] for slot in given}
        for slot in given:
            if rows in (shape := graph.shape(slot).shape):
                local[slot] = lax.dynamic_slice_in_dim(
                    values[slot], start, length, shape.index(rows), allow_negative_indices=False
                )
        evaluate((_resized(operation, rows, length) for operation in plan.inside), local, stored)
        return [local[slot] for slot in plan.sums]

    def add(i: Any, totals: list[Any]) -> list[Any]:
        return jax.tree.map(jnp.add, totals, block(i * size, size))

    zeros = [jnp.zeros_like(graph.shape(slot)) for slot in plan.sums]
    totals = lax.fori_loop(0, count, add, zeros)
    if left := rows % count:
        totals = jax.tree.map(jnp.add, totals, block(rows - left, left))
    values.update(zip(plan.sums, totals, strict=True))
    evaluate(plan.after, values)


def _plan(
    graph: Graph, operations: Sequence[Operation], rows: int, outputs: Sequence[int]
) -> _Plan | None:
    plan, blocks, late = _Plan([], [], [], []), set[int](), set[int]()
    for operation in operations:
        reads = [graph.shape(slot).shape for slot in operation.reads]
        writes = [graph.shape(slot).shape for slot in operation.writes]
        is_late = not late.isdisjoint(operation.reads)
        if not is_late and _by_rows(operation, reads, writes, rows):
            plan.inside.append(operation)
            if rows in writes[0]:
                blocks.update(operation.writes)
            else:
                plan.sums.extend(operation.writes)
                late.update(operation.writes)
        elif not blocks.isdisjoint(operation.reads):
            return None
        elif is_late:
            plan.after.append(operation)
            late.update(operation.writes)
        else:
            plan.before.append(operation)
    return plan if plan.sums and blocks.isdisjoint(outputs) else None


def _by_rows(operation: Operation, reads: list[Any], writes: list[Any], rows: int) -> bool:
    """Whether this acts on each row alone, or adds up the rows."""
    name, parameters = operation.equation.primitive.name, operation.equation.params
    counts = [shape.count(rows) for shape in reads + writes]
    if max(counts) != 1 or len(writes) != 1:
        return False
    if name in ELEMENTWISE or name in _REARRANGING or name == "reduce_sum":
        return True
    if name == "dot_general":
        return counts[-1] == 1 or counts == [1, 1, 0]
    if counts[0] != 1 or counts[-1] != 1:
        return False
    axis, final = reads[0].index(rows), writes[0].index(rows)
    if name == "reshape":
        same = math.prod(reads[0][:axis]) == math.prod(writes[0][:final])
        return same and parameters["dimensions"] is None
    if name == "pad":
        return axis == final and parameters["padding_config"][axis] == (0, 0, 0)
    if name == "slice":
        return axis == final and parameters["limit_indices"].count(rows) == 1
    return name in ("reduce_max", "reduce_min", "reduce_and", "reduce_or")


def _resized(operation: Operation, rows: int, length: int) -> Operation:
    parameters = operation.equation.params
    changed = {
        name: tuple(length if n == rows else n for n in parameters[name])
        for name in _SHAPES
        if name in parameters
    }
    return operation._replace(equation=operation.equation.replace(params=parameters | changed))
