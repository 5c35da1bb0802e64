"""A user's function of one array, frozen so that a law can hold it as it holds a parameter."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxstat.runtime.arrays import AnyArray, Packed, replace
from jaxstat.runtime.graph import Graph
from jaxstat.runtime.module import Module
from jaxstat.runtime.precision import float_dtype

Shape = tuple[int, ...]


@dataclass(frozen=True)
class _Code:
    """A jaxpr, equal to any other that computes the same."""

    jaxpr: Any = field(compare=False, repr=False)
    result: Any = field(repr=False)
    identity: Hashable = field(repr=False)


class Traced(Module):
    """``function`` as traced for arguments of these shapes, with derivative rules kept.

    The arrays that it captured are leaves, so they can be differentiated and batched, and a new
    lambda with the same code compiles nothing.

    Args:
        derivatives: whether two functions must also have the same derivative rules to be equal.
    """

    captured: list[AnyArray]
    code: _Code = eqx.field(static=True)

    def __init__(self, function: Callable[..., Any], *shapes: Shape, derivatives: bool = True):
        examples = [jax.ShapeDtypeStruct(shape, float_dtype()) for shape in shapes]
        with jax.numpy_rank_promotion("allow"):
            closed, result = jax.make_jaxpr(lambda *x: Packed(function(*x)), return_shape=True)(
                *examples
            )
        jaxpr = getattr(closed, "jaxpr", closed)
        # Copies, as the user may go on to change a NumPy array in place.
        self.captured = [c if isinstance(c, jax.Array) else np.array(c) for c in closed.consts]

        def run(captured: list[Array], *x: Array) -> Any:
            def call(*x: Array) -> Any:
                return jax.core.eval_jaxpr(jaxpr, captured, *x)

            return jax.jvp(call, x, x) if derivatives else call(*x)

        graph, arrays = Graph.flatten(jax.make_jaxpr(run)(self.captured, *examples))
        identity = graph, tuple(np.asarray(array).tobytes() for array in arrays)
        self.code = _Code(jaxpr, replace(result, arrays=tuple(result.arrays)), identity)

    @property
    def result(self) -> Any:
        """What the function returns, with a shape and dtype in place of each array."""
        return self.code.result.unpack()

    def __call__(self, *arguments: AnyArray) -> Any:
        arrays = jax.core.eval_jaxpr(self.code.jaxpr, self.captured, *arguments)
        return replace(self.code.result, arrays=arrays).unpack()


def over(batch: Shape, function: Callable[..., Any], *arrays: AnyArray, event_ndim: int = 0) -> Any:
    """A function written for arrays of one batch shape, applied to any that broadcast against it.

    The last array has ``event_ndim`` more axes. The function may add axes at the end.
    """
    events = [()] * (len(arrays) - 1) + [np.shape(arrays[-1])[np.ndim(arrays[-1]) - event_ndim :]]
    pairs = list(zip(arrays, events, strict=True))
    shape = np.broadcast_shapes(batch, *(np.shape(a)[: np.ndim(a) - len(e)] for a, e in pairs))
    spread = [jnp.broadcast_to(jnp.asarray(a, float_dtype()), shape + e) for a, e in pairs]
    if shape == batch:
        return function(*spread)
    own = (1,) * (len(shape) - len(batch)) + batch
    added = [axis for axis, size in enumerate(own) if size == 1]
    first, sizes = range(len(added)), tuple(shape[axis] for axis in added)
    count = int(np.prod(sizes))
    rows = [
        jnp.moveaxis(a, added, first).reshape(count, *batch, *e)
        for a, e in zip(spread, events, strict=True)
    ]
    rest = tuple(size for size in own if size != 1)

    def restored(result: Array) -> Array:
        result = result.reshape(sizes + rest + result.shape[1 + len(batch) :])
        return jnp.moveaxis(result, first, added)

    return jax.tree.map(restored, jax.vmap(function)(*rows))
