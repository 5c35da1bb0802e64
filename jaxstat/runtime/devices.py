"""Compiling in the background, and running one compiled function on every core."""

import contextlib
import functools
import gc
import itertools
import os
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

# Handing work to another thread takes about this long.
_HANDOVER_SECONDS = 2e-4
# These passes split sums into stages and hand products to a threaded library. On arrays that fit in
# a core's cache, plain loops compile faster and run up to twice as fast, even at LLVM's lower
# optimisation level. XLA ignores the name of a pass that it does not have.
_PLAIN = {
    "xla_disable_hlo_passes": "tree_reduction_rewriter,dot-library-rewriter",
    "xla_backend_optimization_level": 1,
}
_PLAIN_SIZE = 2**18


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


@functools.cache
def workers() -> int:
    """How many calls can usefully run at once."""
    if not on_cpu():
        return 1
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_lanes(function: Callable[[Any], Any], lanes: PyTree) -> PyTree:
    """Map over the leading axis: in turn on a CPU, where that is faster, and at once elsewhere."""
    return jax.lax.map(function, lanes) if on_cpu() else jax.vmap(function)(lanes)


@contextlib.contextmanager
def collection_deferred() -> Iterator[None]:
    """For tracing and lowering, whose many small objects set off a full garbage collection.

    That takes as long as tracing a small model. Deferred, it runs while XLA compiles.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def one_blas_thread() -> contextlib.AbstractContextManager[Any]:
    """For modest algebra on the host. BLAS threads would spin on, using the chains' cores."""
    return _blas().limit(limits=1)


@functools.cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


class Compiled:
    """``function(shared, own)``, compiled for arguments of one structure and shape.

    Get one from `compiled`, which returns before the compilation ends. Several programs can then
    compile at once.
    """

    def __init__(
        self,
        function: Callable[[Any, Any], Any],
        structure: Any,
        types: tuple[Any, ...],
        plain: bool,
    ):
        self._outputs: Any = None

        def flat(*leaves: Any) -> list[Any]:
            outputs, self._outputs = jax.tree.flatten(function(*structure.unflatten(leaves)))
            return outputs

        lowered = jax.jit(flat).lower(*(jax.ShapeDtypeStruct(*type_) for type_ in types))
        self._executable = _pool().submit(lowered.compile, _PLAIN if plain else None)
        self._seconds_per_work = 0.0

    def __call__(self, shared: PyTree, own: PyTree) -> PyTree:
        """One call, whose outputs stay on the device."""
        return self._outputs.unflatten(self._executable.result()(*jax.tree.leaves((shared, own))))

    def threads(self, work: float) -> int:
        """How many threads this much work is worth. It never affects a result."""
        return workers() if work * self._seconds_per_work > 2 * _HANDOVER_SECONDS else 1

    def each(self, shared: PyTree, owns: Sequence[PyTree], work: float) -> list[PyTree]:
        """A call for each of ``owns``, with outputs as NumPy arrays. ``work`` is their total."""
        executable, fixed = self._executable.result(), jax.tree.leaves(shared)
        float64 = jax.config.read("jax_enable_x64")
        results: list[Any] = [None] * len(owns)
        waiting = itertools.count()

        def serve() -> None:
            with jax.enable_x64(float64):
                while (i := next(waiting)) < len(owns):
                    outputs = executable(*fixed, *jax.tree.leaves(owns[i]))
                    results[i] = self._outputs.unflatten([np.asarray(x) for x in outputs])

        threads, began = min(self.threads(work), len(owns)), time.perf_counter()
        others = [_pool().submit(serve) for _ in range(threads - 1)]
        serve()
        for other in others:
            other.result()
        self._seconds_per_work = threads * (time.perf_counter() - began) / max(work, 1e-12)
        return results


def compiled(
    function: Callable[[Any, Any], Any], shared: PyTree, own: PyTree, largest: int
) -> Compiled:
    """The function compiled for arguments like these, which need only shapes and dtypes.

    ``largest`` is the size of the largest array in its inner loop.
    """
    leaves, structure = jax.tree.flatten((shared, own))
    types = tuple((leaf.shape, leaf.dtype) for leaf in leaves)
    settings = jax.config.read("jax_enable_x64"), jax.config.jax_default_device
    # Plain sums lose too many digits in float32.
    plain = on_cpu() and largest <= _PLAIN_SIZE and settings[0]
    return _remembered(function, structure, types, plain, settings)


@functools.lru_cache(maxsize=128)
def _remembered(
    function: Callable[[Any, Any], Any],
    structure: Any,
    types: tuple[Any, ...],
    plain: bool,
    settings: Any,
) -> Compiled:
    return Compiled(function, structure, types, plain)


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max(3, workers()), thread_name_prefix="jaxstat")
