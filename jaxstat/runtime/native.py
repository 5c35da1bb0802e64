"""Compiling a small core into one machine-code function, on a CPU.

XLA runs a program as a schedule of kernels, and on a small problem the schedule takes several times
as long as the arithmetic. It has a second path, which it uses for its own smallest loops, and which
can be asked for by an attribute. That path cannot call LAPACK or other libraries.
"""

import contextvars
import math

# The attribute is XLA's own, so it is used only where it has been tested.
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental import xla_metadata
from jax.extend import core

from jaxstat.runtime.arrays import AnyArray
from jaxstat.runtime.devices import on_cpu
from jaxstat.runtime.graph import ELEMENTWISE, Graph, Operation

_TESTED = (0, 12, 2) <= jax.__version_info__ < (0, 13)
# With more numbers than this in an array, the schedule is a small part of the time.
_LARGEST = 2**14
_PLAIN = ELEMENTWISE | {
    *("argmax", "argmin", "broadcast_in_dim", "clamp", "concatenate", "cond", "cumprod", "cumsum"),
    *("custom_jvp_call", "dot_general", "dynamic_slice", "dynamic_update_slice", "gather", "iota"),
    *("jit", "pad", "reduce_and", "reduce_max", "reduce_min", "reduce_or", "reduce_sum", "rem"),
    *("reshape", "rev", "round", "scan", "slice", "split", "squeeze", "stack", "transpose"),
    *(
        "bitcast_convert_type",
        "shift_right_arithmetic",
        "nextafter",
        "optimization_barrier",
        "unstack",
        "while",
        "xor",
    ),
}
_WANTED = contextvars.ContextVar("native", default=False)


def wanted() -> bool:
    """Whether the code that is being traced should do without LAPACK."""
    return _WANTED.get()


def natively(function: Callable[..., Any], *arrays: AnyArray) -> Any:
    """``function(*arrays)``, as one machine-code function if it is small and plain enough."""
    if not (_TESTED and on_cpu() and all(array.size <= _LARGEST for array in arrays)):
        return function(*arrays)
    token = _WANTED.set(True)
    try:
        traced, shapes = jax.make_jaxpr(function, return_shape=True)(*arrays)
    finally:
        _WANTED.reset(token)
    call = core.jaxpr_as_fun(traced)
    if all(map(_is_plain, _equations(traced))):
        call = xla_metadata.xla_metadata_call(call, xla_cpu_small_call=True, inlineable=False)
    return jax.tree.unflatten(jax.tree.structure(shapes), call(*arrays))


def by_vectors(graph: Graph, operations: Sequence[Operation]) -> Sequence[Operation]:
    """Each product of two matrices as a loop of products with vectors, which needs no library.

    The library would wake its threads, which takes ten times as long as a small product does.
    """
    return [_looped(graph, operation) for operation in operations] if wanted() else operations


def _looped(graph: Graph, operation: Operation) -> Operation:
    if operation.equation.primitive.name != "dot_general":
        return operation
    contracting, batch = operation.equation.params["dimension_numbers"]
    *given, result = map(graph.shape, operation.reads + operation.writes)
    if any(x.ndim != 2 for x in (*given, result)) or batch[0]:
        return operation
    side = int(result.shape[1] < result.shape[0])

    def product(*pair: AnyArray) -> AnyArray:
        axes, rows = (
            (contracting[1 - side], (0,)),
            jnp.moveaxis(pair[side], contracting[side][0], 1),
        )
        each = jax.lax.map(lambda row: jnp.tensordot(pair[1 - side], row, axes), rows)
        return each.T if side else each

    return operation._replace(equation=jax.make_jaxpr(jax.jit(product))(*given).eqns[0])


def _equations(jaxpr: Any) -> Iterator[Any]:
    for equation in jaxpr.eqns:
        yield equation
        for body in core.jaxprs_in_params(equation.params):
            yield from _equations(body)


def _is_plain(equation: Any) -> bool:
    sizes = (math.prod(atom.aval.shape) for atom in (*equation.invars, *equation.outvars))
    return equation.primitive.name in _PLAIN and max(sizes, default=0) <= _LARGEST
