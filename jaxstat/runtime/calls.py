"""Calling a pure core: quickly from Python, and in bounded memory under ``vmap``."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import custom_vmap
from jaxtyping import PyTree

from jaxstat.runtime.arrays import AnyArray, Packed, is_eager, replace
from jaxstat.runtime.devices import map_many
from jaxstat.runtime.precision import float_dtype
from jaxstat.runtime.program import Program, tree_program

R = TypeVar("R")

# Each array that comes back from a program costs microseconds, so those up to this size share one.
_BUNDLED = 4096


def run(core: Callable[..., R], *arguments: PyTree) -> R:
    """``core(*arguments)``, compiled once for each structure and shape, and without derivatives.

    An eager call returns NumPy arrays. Under ``vmap`` the members run in turn, so that none waits
    for a slower one, and only one's working memory is held.
    """
    leaves, structure = jax.tree.flatten(arguments)
    if not is_eager():
        return _traced(core, structure, *leaves)
    bundle, large, unpacking = _eager(core, structure, *leaves)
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


@functools.partial(jax.jit, static_argnums=(0, 1))
def _eager(core: Callable[..., Any], structure: Any, *leaves: AnyArray) -> tuple[Any, ...]:
    outputs, tree = jax.tree.flatten(core(*structure.unflatten(leaves)))
    outputs = [jnp.asarray(output) for output in outputs]
    unpacking = _Unpacking(tree, outputs)
    pairs = list(zip(outputs, unpacking.bundled, strict=True))
    small = [output.astype(float_dtype()).ravel() for output, bundled in pairs if bundled]
    large = [output for output, bundled in pairs if not bundled]
    return jnp.concatenate([jnp.zeros(0), *small]), large, unpacking


@functools.partial(jax.jit, static_argnums=(0, 1))
def _traced(core: Callable[..., Any], structure: Any, *leaves: AnyArray) -> PyTree:
    traced_once = jax.jit(lambda *leaves: core(*structure.unflatten(leaves)))
    member = custom_vmap(lambda *leaves: traced_once(*leaves))

    @member.def_vmap
    def batch(size: int, batched: list[bool], *leaves: AnyArray) -> tuple[PyTree, PyTree]:
        def one(own: list[AnyArray]) -> PyTree:
            rest = iter(own)
            return member(*(next(rest) if b else x for x, b in zip(leaves, batched, strict=True)))

        outputs = map_many(one, list(itertools.compress(leaves, batched)), share=True)
        return outputs, jax.tree.map(lambda _: True, outputs)

    return member(*jax.lax.stop_gradient(leaves))
