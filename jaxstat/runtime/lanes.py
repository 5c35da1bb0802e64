"""Running one function over many lanes (chains, starts), on every core, compiled once."""

import functools
import math
import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

# Given what all lanes share, this returns the function of one lane.
LaneFunction = Callable[[Any], Callable[[Any], Any]]


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def map_lanes(function: Callable[[Any], Any], lanes: PyTree) -> PyTree:
    """Map over the leading axis: in turn on a CPU, where that is faster, and at once elsewhere."""
    return jax.lax.map(function, lanes) if on_cpu() else jax.vmap(function)(lanes)


class Lanes:
    """``map_lanes(function(shared), lanes)``, with the lanes divided among threads.

    Construction starts the compilation in the background, so that several programs compile at
    once. Calls take arguments shaped like the examples, and return NumPy arrays. If ``traced``,
    nothing is compiled and calls become part of the caller's trace.
    """

    def __init__(self, function: LaneFunction, shared: PyTree, lanes: PyTree, traced: bool = False):
        self.function = function
        self.executable = None
        if traced:
            return
        self.count = len(jax.tree.leaves(lanes)[0])
        self.width = math.ceil(self.count / _cores()) if on_cpu() else self.count
        leaves, structure = jax.tree.flatten((shared, lanes))
        fixed = len(jax.tree.leaves(shared))
        types = [(leaf.shape, leaf.dtype) for leaf in leaves]
        types[fixed:] = [((self.width, *shape[1:]), dtype) for shape, dtype in types[fixed:]]
        settings = jax.config.jax_enable_x64, jax.config.jax_default_device  # type: ignore[attr-defined]
        self.executable, self.outputs = _compile(function, structure, tuple(types), settings)

    def __call__(
        self, shared: PyTree, lanes: PyTree, keep: Callable[[Any], Any] = lambda output: output
    ) -> PyTree:
        """Run. ``keep`` picks the parts of the output to gather; the rest is never copied."""
        if self.executable is None:
            return keep(map_lanes(self.function(shared), lanes))
        executable = self.executable.result()
        fixed, varying = jax.tree.leaves(shared), jax.tree.leaves(lanes)
        float64 = jax.config.jax_enable_x64  # type: ignore[attr-defined]

        def run(start: int) -> list[np.ndarray]:
            # The last group overlaps the one before it, so that all have the compiled width.
            first = min(start, self.count - self.width)
            with jax.enable_x64(float64):
                outputs = executable(*fixed, *(x[first : first + self.width] for x in varying))
            return [np.asarray(output)[start - first :] for output in outputs]

        others = [_pool().submit(run, start) for start in range(self.width, self.count, self.width)]
        groups = [run(0), *(future.result() for future in others)]
        kept = [keep(jax.tree.unflatten(self.outputs, group)) for group in groups]
        return jax.tree.map(lambda *parts: np.concatenate(parts), *kept)


@functools.lru_cache(maxsize=128)
def _compile(
    function: LaneFunction, structure: Any, types: tuple[Any, ...], settings: tuple[Any, ...]
) -> tuple["Future[Any]", Any]:
    """An executable on flat arguments, and its outputs' structure. ``settings`` keys the cache."""
    structures = []

    def flat(*leaves: Any) -> list[Any]:
        shared, lanes = jax.tree.unflatten(structure, leaves)
        outputs, output_structure = jax.tree.flatten(map_lanes(function(shared), lanes))
        structures.append(output_structure)
        return outputs

    lowered = jax.jit(flat).lower(*(jax.ShapeDtypeStruct(*type_) for type_ in types))
    return _pool().submit(lowered.compile), structures[0]


@functools.cache
def _cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max(2, _cores()), thread_name_prefix="jaxstat")
