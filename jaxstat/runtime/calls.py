"""Calling a pure core: quickly from Python, and in bounded memory under ``vmap``."""

import functools
import itertools
import math
import time
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import custom_vmap
from jaxtyping import PyTree

from jaxstat.runtime.arrays import AnyArray, Packed, Static, is_eager, is_traced, replace
from jaxstat.runtime.devices import compiled, map_many, on_cpu, workers
from jaxstat.runtime.folding import SMALL
from jaxstat.runtime.native import natively
from jaxstat.runtime.precision import float_dtype
from jaxstat.runtime.program import Program, tree_program

R = TypeVar("R")

# Each array that goes to or from a program costs microseconds, so those up to this size share one.
_BUNDLED = 1024
_HOST = np.ndarray, np.float64, np.float32
_SPIN_SECONDS = 5e-4


def run(core: Callable[..., R], *arguments: PyTree) -> R:
    """``core(*arguments)``, compiled once for each structure and shape, and without derivatives.

    An eager call returns NumPy arrays. Under ``vmap`` the members run in turn, so that none waits
    for a slower one, and only one's working memory is held.
    """
    leaves, structure = jax.tree.flatten(arguments)
    if not is_eager():
        return _traced(core, structure, *leaves)
    dtype, small, shapes, others = float_dtype(), [], [], []
    for leaf in leaves:
        if bundled := type(leaf) in _HOST and leaf.dtype == dtype and leaf.size <= _BUNDLED:
            small.append(leaf)
        else:
            others.append(leaf)
        shapes.append(leaf.shape if bundled else None)
    given = np.concatenate(small, axis=None) if small else None
    bundle, large, unpacking = _eager(core, structure, tuple(shapes), given, *others)
    # Being put to sleep and woken again would take as long as a small fit does.
    deadline = time.perf_counter() + _SPIN_SECONDS * (workers() > 1)
    while not bundle.is_ready() and time.perf_counter() < deadline:
        pass
    return unpacking(np.asarray(bundle), large)


def trace(function: Callable[..., R], *arguments: PyTree) -> Callable[..., R]:
    """``function`` as it behaves now, to be `run` on arguments like these.

    Compilation is cached on what it computes, so it may be a new closure each time.
    """
    program, structure = tree_program(lambda packed: function(*packed.unpack()), Packed(arguments))
    program = program.with_context(())

    def traced(*arguments: PyTree) -> R:
        outputs = run(_evaluate, replace(program, context=Packed(arguments).arrays))
        return structure.unflatten(outputs)

    return traced


def staged(function: Callable[..., R], *arguments: PyTree) -> R:
    """``function(*arguments)``, traced afresh. Under a transformation it is called as it is."""
    return (trace(function, *arguments) if is_eager() else function)(*arguments)


def _evaluate(program: Program) -> list[Any]:
    return program.evaluate(program.names)


@jax.tree_util.register_static
class _Unpacking:
    """Where each output lies: in the bundle, or among the large arrays."""

    def __init__(self, structure: Any, leaves: list[AnyArray]):
        kinds = float_dtype(), np.dtype(bool), np.dtype(np.int32)
        self.structure = structure
        self.bundled = [leaf.size <= _BUNDLED and leaf.dtype in kinds for leaf in leaves]
        small = list(itertools.compress(leaves, self.bundled))
        edges = itertools.accumulate((math.prod(leaf.shape) for leaf in small), initial=0)
        self.places = [
            (
                slice(start, stop) if leaf.shape else start,
                leaf.shape if leaf.ndim > 1 else None,
                None if leaf.dtype == kinds[0] else leaf.dtype,
            )
            for leaf, (start, stop) in zip(small, itertools.pairwise(edges), strict=True)
        ]

    def __call__(self, bundle: np.ndarray, large: list[AnyArray]) -> PyTree:
        leaves = []
        for place, shape, dtype in self.places:
            leaf = bundle[place] if shape is None else bundle[place].reshape(shape)
            leaves.append(leaf if dtype is None else leaf.astype(dtype))
        if large:
            sources = map(np.asarray, large), iter(leaves)
            leaves = [next(sources[bundled]) for bundled in self.bundled]
        return self.structure.unflatten(leaves)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _eager(
    core: Callable[..., Any], structure: Any, shapes: Any, given: AnyArray, *others: AnyArray
) -> tuple[Any, ...]:
    """``shapes`` has that of each leaf which is in ``given``, and None for each of the others."""

    def whole(given: AnyArray, *others: AnyArray) -> tuple[Any, ...]:
        leaves, rest, start = [], iter(others), 0
        for shape in shapes:
            stop = start if shape is None else start + math.prod(shape)
            leaves.append(next(rest) if shape is None else given[start:stop].reshape(shape))
            start = stop
        return _bundled(core, structure, *leaves)

    given = jnp.zeros(0) if given is None else given
    return whole(given, *others) if core is _evaluate else natively(whole, given, *others)


def _bundled(core: Callable[..., Any], structure: Any, *leaves: AnyArray) -> tuple[Any, ...]:
    outputs, tree = jax.tree.flatten(core(*structure.unflatten(leaves)))
    outputs = [jnp.asarray(output) for output in outputs]
    unpacking = _Unpacking(tree, outputs)
    pairs = list(zip(outputs, unpacking.bundled, strict=True))
    small = [output.astype(float_dtype()).ravel() for output, bundled in pairs if bundled]
    large = [output for output, bundled in pairs if not bundled]
    return jnp.concatenate([jnp.zeros(0), *small]), large, unpacking


def _traced(core: Callable[..., Any], structure: Any, *leaves: AnyArray) -> PyTree:
    member = custom_vmap(lambda *leaves: _member(core, structure, *leaves))

    @member.def_vmap
    def batch(size: int, batched: list[bool], *leaves: AnyArray) -> tuple[PyTree, PyTree]:
        own = list(itertools.compress(leaves, batched))
        shared = [None if b else leaf for leaf, b in zip(leaves, batched, strict=True)]
        common = Static((core, structure)), shared
        outputs = (_on_threads if is_eager() and on_cpu() else _members)(common, own)
        return outputs, jax.tree.map(lambda _: True, outputs)

    return member(*(jax.lax.stop_gradient(x) if is_traced(x) else x for x in leaves))


@functools.partial(jax.jit, static_argnums=(0, 1))
def _member(core: Callable[..., Any], structure: Any, *leaves: AnyArray) -> PyTree:
    return natively(lambda *leaves: core(*structure.unflatten(leaves)), *leaves)


def _members(common: tuple[Static, list[AnyArray]], own: list[AnyArray]) -> PyTree:
    def one(own: list[AnyArray]) -> PyTree:
        rest = iter(own)
        return _traced(*common[0].value, *(next(rest) if x is None else x for x in common[1]))

    return map_many(one, own)


def _on_threads(common: tuple[Static, list[AnyArray]], own: list[AnyArray]) -> PyTree:
    """XLA keeps a loop on one core. So where there is no ``jit`` outside, each core gets a part."""
    size = len(own[0])
    length = math.ceil(size / workers())
    # The last part may overlap the one before it, so that all have one shape.
    starts = [min(start, size - length) for start in range(0, size, length)]
    parts = [[np.asarray(x)[start : start + length] for x in own] for start in starts]
    found = compiled(_members, common, parts[0], largest=SMALL).each(common, parts, workers())

    def join(*each: np.ndarray) -> AnyArray:
        return jnp.asarray(np.concatenate([*each[:-1], each[-1][len(each) * length - size :]]))

    return jax.tree.map(join, *found)
