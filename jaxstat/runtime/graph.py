"""A traced computation as a flat list of operations, compared by what it computes.

Two traces of the same code give equal graphs, even when the Python functions are new objects or
the arrays that they captured have new values. Compilation is cached on that equality.
"""

from collections.abc import Callable, Container, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend import core

# Calls that are replaced by their bodies, and the parameter that holds each body. Derivative rules
# are lost by this, so a graph must be traced with every derivative that it will need.
_BODIES = {
    "jit": "jaxpr",
    "closed_call": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
    "custom_vmap_call": "call",
}
ELEMENTWISE = {
    *("abs", "add", "add_any", "and", "atan", "atan2", "convert_element_type", "copy", "cos"),
    *("cosh", "digamma", "div", "eq", "erf", "erfc", "exp", "exp2", "expm1", "floor", "ge", "gt"),
    *("integer_pow", "is_finite", "le", "lgamma", "log", "log1p", "logistic", "lt", "max", "min"),
    *("mul", "ne", "neg", "not", "one_minus_square", "or", "polygamma", "pow", "rsqrt", "select_n"),
    *("sign", "sin", "sinh", "sqrt", "square", "stop_gradient", "sub", "tan", "tanh"),
}


class Operation(NamedTuple):
    """One primitive, and the numbered slots that it reads and writes."""

    equation: core.JaxprEqn
    reads: tuple[int, ...]
    writes: tuple[int, ...]


def needed(
    operations: Sequence[Operation], slots: Iterable[int], with_effects: bool = False
) -> list[Operation]:
    """The operations that these slots depend on, in order; optionally with those that print."""
    wanted, kept = set(slots), []
    for operation in reversed(operations):
        if wanted.intersection(operation.writes) or (with_effects and operation.equation.effects):
            wanted.update(operation.reads)
            kept.append(operation)
    return kept[::-1]


def evaluate(
    operations: Iterable[Operation], values: dict[int, Any], stored: Container[int] = ()
) -> None:
    """Apply the operations, adding what they write to ``values``.

    XLA is kept from fusing the ``stored`` slots into their users.
    """
    for equation, reads, writes in operations:
        primitive = equation.primitive
        with equation.ctx.manager:
            parameters = primitive.get_bind_params(equation.params)
            results = primitive.bind(*(values[slot] for slot in reads), **parameters)
        if writes and writes[0] in stored:
            results = jax.lax.optimization_barrier(results)
        values.update(
            zip(writes, results if primitive.multiple_results else [results], strict=True)
        )


class Graph:
    """The operations of a jaxpr, with calls inlined and captured arrays turned into inputs.

    Attributes:
        inputs: the slots of the jaxpr's arguments.
        captured: the slots of the arrays that it captured, whose values `flatten` returns.
        literals: the scalars written in the program, by slot.
    """

    def __init__(self) -> None:
        self.operations: list[Operation] = []
        self.literals: dict[int, Any] = {}
        self.inputs: list[int] = []
        self.captured: list[int] = []
        self.outputs: list[int] = []
        self._types: list[Any] = []
        self._identity: Hashable = None
        self._hash = 0

    @classmethod
    def flatten(cls, jaxpr: Any) -> tuple["Graph", list[Any]]:
        """The graph of a jaxpr, and the arrays that it captured."""
        graph = cls()
        arrays: list[Any] = []
        graph.inputs = [graph._slot(var.aval) for var in getattr(jaxpr, "jaxpr", jaxpr).invars]
        graph.outputs = graph._inline(jaxpr, graph.inputs, arrays)
        graph._identity = (
            tuple(graph._types),
            tuple((slot, as_bytes(value)) for slot, value in graph.literals.items()),
            tuple(
                (equation.primitive, _describe(equation.params), reads, writes)
                for equation, reads, writes in graph.operations
            ),
            tuple(graph.captured),
            tuple(graph.outputs),
        )
        graph._hash = hash(graph._identity)
        return graph, arrays

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Graph) and self._identity == other._identity)

    def __hash__(self) -> int:
        return self._hash

    def shape(self, slot: int) -> jax.ShapeDtypeStruct:
        """The shape of a slot, or of its transpose for ``~slot``."""
        like = self._types[max(slot, ~slot)]
        return jax.ShapeDtypeStruct(like.shape[:: 1 if slot >= 0 else -1], like.dtype)

    def spliced(self, function: Callable[..., Any], reads: Sequence[int]) -> list[Operation]:
        """The operations of a function of these slots, on new ones. The graph's stay the same."""
        own, self.operations = self.operations, []
        self._inline(jax.make_jaxpr(function)(*map(self.shape, reads)), reads, [])
        added, self.operations = self.operations, own
        return added

    def _slot(self, aval: Any) -> int:
        self._types.append(aval)
        return len(self._types) - 1

    def _inline(self, closed: Any, arguments: Sequence[int], arrays: list[Any]) -> list[int]:
        jaxpr = getattr(closed, "jaxpr", closed)
        slots = dict(zip(jaxpr.invars, arguments, strict=True))

        def capture(aval: Any, array: Any) -> int:
            self.captured.append(self._slot(aval))
            # A copy, as the user may go on to change a NumPy array in place.
            arrays.append(array if isinstance(array, jax.Array) else np.array(array, aval.dtype))
            return self.captured[-1]

        def read(atom: Any) -> int:
            if not isinstance(atom, core.Literal):
                return slots[atom]
            if np.ndim(atom.val):
                return capture(atom.aval, atom.val)
            slot = self._slot(atom.aval)
            self.literals[slot] = atom.val
            return slot

        for var, array in zip(jaxpr.constvars, getattr(closed, "consts", ()), strict=True):
            slots[var] = capture(var.aval, array)
        for equation in jaxpr.eqns:
            reads = tuple(map(read, equation.invars))
            if body := _BODIES.get(equation.primitive.name):
                writes = self._inline(equation.params[body], reads, arrays)
            else:
                writes = [self._slot(var.aval) for var in equation.outvars]
                self.operations.append(Operation(equation, reads, tuple(writes)))
            slots.update(zip(equation.outvars, writes, strict=True))
        return [read(atom) for atom in jaxpr.outvars]


def as_bytes(array: Any) -> Hashable:
    if jax.dtypes.issubdtype(jax.typeof(array).dtype, jax.dtypes.prng_key):
        array = jax.random.key_data(array)
    return np.asarray(array).tobytes()


def _describe(parameter: Any) -> Hashable:
    """A primitive's parameter, in a form that is equal exactly when the meaning is."""
    if isinstance(parameter, core.Jaxpr | core.ClosedJaxpr):
        graph, arrays = Graph.flatten(parameter)
        return graph, tuple(map(as_bytes, arrays))
    if isinstance(parameter, dict):
        return tuple((name, _describe(value)) for name, value in parameter.items())
    if isinstance(parameter, tuple | list):
        return tuple(map(_describe, parameter))
    # JAX itself requires parameters to be hashable.
    return parameter
