"""Rewriting the Hessian of a linear predictor as the X' diag(w) X that one would write by hand.

Forward-mode differentiation multiplies X by the identity, and then takes the whole of the product
through every operation that the predictor goes through. Those only scale its rows.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxstat.runtime.graph import Graph, Operation, evaluate, needed

# Below this many entries, a matrix is not worth the look at its partner.
_LARGE = 4096
_LONGEST = 64


def as_padding(
    graph: Graph, operation: Operation, earlier: list[Operation], literal: set[int], fixed: set[int]
) -> list[Operation]:
    """A large constant matrix times part of the identity, without the sums; or nothing."""
    equation, reads = operation.equation, operation.reads
    if equation.primitive.name != "dot_general" or sum(slot in literal for slot in reads) != 1:
        return []
    contracting, batch = equation.params["dimension_numbers"]
    side = int(reads[0] in literal)
    matrix, other = graph.shape(reads[side]), graph.shape(reads[1 - side])
    plain = matrix.ndim == other.ndim == 2 and len(contracting[0]) == 1 and not batch[0]
    if not (
        plain
        and max(reads[side], ~reads[side]) in fixed
        and matrix.size > _LARGE
        and matrix.dtype == other.dtype
    ):
        return []

    def known() -> Array:
        values = dict(graph.literals)
        evaluate(needed(earlier, [reads[1 - side]]), values)
        return values[reads[1 - side]]

    with jax.core.eval_context():
        picks = np.moveaxis(np.asarray(jax.jit(known)()), contracting[1 - side][0], 0)
    before, (inner, outer) = int(picks[0].argmax()), picks.shape
    if before + inner > outer or not np.array_equal(picks, np.eye(inner, outer, before)):
        return []
    (axis,) = contracting[side]
    widths = [(before, outer - before - inner, 0) if i == axis else (0, 0, 0) for i in range(2)]

    def padded(x: Array) -> Array:
        x = jax.lax.pad(x, np.zeros((), x.dtype), widths)
        return x if axis != side else x.T

    *first, last = graph.spliced(padded, [reads[side]])
    return [*first, last._replace(writes=operation.writes)]


class _Scaled(NamedTuple):
    """A matrix as a base, perhaps transposed, whose rows along ``axis`` are each scaled.

    Attributes:
        base: its slot and whether it is transposed; or None, if the rows are constant.
        factor: gives the scales, from the values of the ``slots``.
        work: how many passes over the whole matrix this stands for.
    """

    base: tuple[int, bool] | None
    axis: int | None
    factor: Callable[[dict[int, Any]], Any]
    slots: frozenset[int]
    work: int


def with_rows_scaled(graph: Graph, operations: list[Operation]) -> list[Operation]:
    """Before a product of matrices, a chain of scalings of one's rows is done as one."""
    makers = {slot: operation for operation in operations for slot in operation.writes}
    known: dict[int, _Scaled] = {}
    origins = {slot: operation for operation in graph.operations for slot in operation.writes}

    def is_zero(slot: int) -> bool:
        """Whether this is a tangent that JAX has filled in."""
        if slot not in origins:
            return slot in graph.literals and graph.literals[slot] == 0
        name, reads = origins[slot].equation.primitive.name, origins[slot].reads
        same = name in ("broadcast_in_dim", "convert_element_type", "neg", "select_n")
        return same and all(map(is_zero, reads[name == "select_n" :]))

    def describe(slot: int) -> _Scaled:
        if slot not in known:
            whole = _Scaled((slot, False), None, lambda _: 1, frozenset(), 0)
            known[slot] = (slot in makers and follow(makers[slot])) or whole
            if not graph.shape(slot).ndim:
                known[slot] = _Scaled(None, None, lambda given: given[slot], frozenset([slot]), 0)
        return known[slot]

    def follow(operation: Operation) -> _Scaled | None:
        name, reads = operation.equation.primitive.name, operation.reads
        if graph.shape(operation.writes[0]).ndim != 2:
            return None
        if name == "broadcast_in_dim":
            dimensions, shape = (
                operation.equation.params["broadcast_dimensions"],
                graph.shape(reads[0]),
            )
            if shape.ndim == 1 and shape.size > 1:
                return _Scaled(
                    None, dimensions[0], lambda given: given[reads[0]], frozenset(reads), 0
                )
            return found if shape.ndim != 1 and (found := describe(reads[0])).base is None else None
        if name == "transpose" and operation.equation.params["permutation"] == (1, 0):
            found = describe(reads[0])
            base = found.base and (found.base[0], not found.base[1])
            return found._replace(base=base, axis=None if found.axis is None else 1 - found.axis)
        if name not in ("mul", "div", "neg", "add_any", "select_n"):
            return None
        parts = [describe(slot) for slot in reads]
        has = [part.base is not None for part in parts]
        bases = {part.base for part in parts if part.base is not None}
        axes = {part.axis for part in parts if part.axis is not None}
        terms = list(zip(has, reads, strict=True))[name == "select_n" :]
        summed = not bases or all(based or is_zero(slot) for based, slot in terms)
        linear = {"mul": sum(has) < 2, "div": not has[-1], "select_n": summed and not has[0]}
        work = 1 + max(part.work for part in parts)
        if not linear.get(name, summed) or len(bases) > 1 or len(axes) > 1 or work > _LONGEST:
            return None
        dtypes = [graph.shape(slot).dtype for slot in reads]

        def factor(given: dict[int, Any]) -> Any:
            if operation.writes[0] not in given:
                given[operation.writes[0]] = combined(given)
            return given[operation.writes[0]]

        def combined(given: dict[int, Any]) -> Any:
            factors = (
                jnp.asarray(part.factor(given), x) for part, x in zip(parts, dtypes, strict=True)
            )
            return operation.equation.primitive.bind(
                *jnp.broadcast_arrays(*factors), **operation.equation.params
            )

        slots = frozenset().union(*(part.slots for part in parts))
        return _Scaled(next(iter(bases), None), next(iter(axes), None), factor, slots, work)

    rewritten = []
    for operation in operations:
        for slot in operation.reads if operation.equation.primitive.name == "dot_general" else ():
            like = graph.shape(slot)
            found = describe(slot) if like.ndim == 2 and like.dtype.kind == "f" else None
            if found and found.base and found.axis is not None and found.work > 1:
                new = _at_once(graph, found, slot)
                reads = tuple(new[-1].writes[0] if x == slot else x for x in operation.reads)
                operation = operation._replace(reads=reads)
                rewritten += new
        rewritten.append(operation)
        # In order, so that no description has far to recurse.
        if len(operation.writes) == 1:
            describe(operation.writes[0])
    return rewritten


def _at_once(graph: Graph, found: _Scaled, slot: int) -> list[Operation]:
    assert found.base is not None and found.axis is not None
    (base, transposed), axis = found.base, found.axis
    slots, shape = sorted(found.slots), graph.shape(slot).shape

    def scaled(base: Array, *values: Array) -> Array:
        factor = found.factor(dict(zip(slots, values, strict=True)))
        factor = jax.lax.broadcast_in_dim(factor, shape, (axis,))
        # A row that was masked out may hold NaN.
        return jnp.where(factor == 0, 0, factor * (base.T if transposed else base))

    return graph.spliced(scaled, [base, *slots])
