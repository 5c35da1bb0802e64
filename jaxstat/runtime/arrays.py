"""Small tools for arrays and pytrees that may be on the host, on a device, or traced."""

import functools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any, NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import get_opaque_trace_state
from jaxtyping import PyTree

from jaxstat.runtime.precision import float_dtype

T = TypeVar("T")

# An array for code that runs unchanged on NumPy arrays and on JAX tracers; see `namespace`.
AnyArray = Any

_ON_HOST = np.ndarray, np.generic, float, int
_UNTRACED = get_opaque_trace_state()


def namespace(*arrays: AnyArray) -> ModuleType:
    """``jax.numpy`` if any of these is a JAX array, and otherwise ``numpy``.

    Bookkeeping between compiled chunks is written against this. Called eagerly it then compiles
    nothing, and under a user's ``jit`` the same lines are traced.
    """
    for array in arrays:
        if not isinstance(array, _ON_HOST):
            return jnp
    return np


def is_traced(tree: PyTree) -> bool:
    """Whether any leaf is a tracer, so that its value cannot be looked at."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def is_eager() -> bool:
    """Whether the caller is outside every ``jit``, ``vmap`` and ``grad``."""
    return get_opaque_trace_state() == _UNTRACED


def as_float(value: Any) -> AnyArray:
    """An array of the working dtype. Host values stay on the host, so nothing is compiled."""
    if isinstance(value, _ON_HOST):
        return np.array(value, float_dtype())
    if isinstance(value, jax.Array):
        return value if value.dtype == float_dtype() else value.astype(float_dtype())
    if is_traced(value):
        return jnp.asarray(value, float_dtype())
    return np.array(value, float_dtype())


def to_host(tree: T) -> T:
    """The pytree with NumPy arrays for JAX ones. On a CPU they share their memory."""
    return jax.tree.map(
        lambda leaf: np.asarray(leaf) if isinstance(leaf, jax.Array) else leaf, tree
    )


def whole_number(name: str, value: Any, least: int) -> int:
    """An argument that counts something, checked."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise TypeError(f"{name} must be an integer, but it is {value!r}.")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, but it is {value}.")
    return int(value)


def many_and_short(x: AnyArray) -> bool:
    """Whether work along the last axis is best written out, so that it fuses and vectorises."""
    return 0 < x.shape[-1] <= 8 and x.size > 4096


def last_axis_sum(x: AnyArray) -> AnyArray:
    return sum(x[..., i] for i in range(x.shape[-1])) if many_and_short(x) else x.sum(-1)


def last_axis_all(x: AnyArray) -> AnyArray:
    if not many_and_short(x):
        return x.all(-1)
    return functools.reduce(operator.and_, (x[..., i] for i in range(x.shape[-1])))


def select(condition: AnyArray, if_true: T, if_false: T) -> T:
    """One of two pytrees, by a scalar condition."""
    return jax.tree.map(lambda a, b: jax.lax.select(condition, a, b), if_true, if_false)


def select_rows(condition: AnyArray, if_true: T, if_false: T) -> T:
    """Each row of one of two pytrees, by a condition along their leading axis."""
    where = namespace(condition, *jax.tree.leaves(if_true)).where

    def choose(a: AnyArray, b: AnyArray) -> AnyArray:
        return where(condition.reshape(condition.shape + (1,) * (a.ndim - condition.ndim)), a, b)

    return jax.tree.map(choose, if_true, if_false)


def while_loop(going: Callable[[T], AnyArray], advance: Callable[[T], T], state: T) -> T:
    """``lax.while_loop`` for a state of JAX arrays, and a Python loop for one on the host."""
    if namespace(*jax.tree.leaves(state)) is jnp:
        return jax.lax.while_loop(going, advance, state)
    while going(state):
        state = advance(state)
    return state


def replace(module: T, **changes: Any) -> T:
    """A copy of a module with some fields changed, without running its constructor again."""
    return assemble(type(module), **vars(module) | changes)


def assemble(kind: type[T], **fields: Any) -> T:
    """A module with these fields. Equinox's checks would take as long as a small fit does."""
    module = object.__new__(kind)
    vars(module).update(fields)
    return module


def shareable_empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An empty host array, aligned so that JAX on a CPU adopts it without a copy."""
    alignment = 64
    size = math.prod(shape) * dtype.itemsize
    raw = np.empty(size + alignment, np.uint8)
    offset = -raw.ctypes.data % alignment
    return raw[offset : offset + size].view(dtype).reshape(shape)


@jax.tree_util.register_static
@dataclass(frozen=True, slots=True)
class Static:
    """A hashable argument that a compiled function is to see as it is."""

    value: Any


@jax.tree_util.register_pytree_node_class
class Packed:
    """Any pytree, held so that its arrays are the only leaves and the rest is static.

    Args:
        moving: which leaves count as arrays.
    """

    def __init__(self, tree: PyTree, moving: Callable[[Any], bool] = eqx.is_array):
        leaves, self.structure = jax.tree.flatten(tree)
        self.arrays: list[AnyArray] = []
        # One entry per leaf: None for an array. The type is kept because 1 == 1.0 == True.
        others: list[Any] = []
        for leaf in leaves:
            if moving(leaf):
                self.arrays.append(leaf)
                others.append(None)
            else:
                others.append(_Constant(leaf) if eqx.is_array(leaf) else (type(leaf), leaf))
        self.others = tuple(others)

    def unpack(self) -> PyTree:
        arrays = iter(self.arrays)
        leaves = [next(arrays) if other is None else other[-1] for other in self.others]
        return jax.tree.unflatten(self.structure, leaves)

    def tree_flatten(self) -> tuple[list[AnyArray], Any]:
        return self.arrays, (self.structure, self.others)

    @classmethod
    def tree_unflatten(cls, static: Any, arrays: Any) -> "Packed":
        packed = object.__new__(cls)
        packed.arrays, (packed.structure, packed.others) = list(arrays), static
        return packed


class _Constant(NamedTuple):
    """An array in a pytree's static part."""

    array: AnyArray

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _Constant) or self.array.dtype != other.array.dtype:
            return False
        return self.array is other.array or np.array_equal(self.array, other.array, equal_nan=True)

    def __hash__(self) -> int:
        return hash(self.array.shape)
