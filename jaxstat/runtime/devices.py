"""Compiling in the background, and running one compiled function on every core."""

import contextlib
import functools
import gc
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

# These passes split sums into stages and hand products to a threaded library. On arrays that fit in
# a core's cache, plain loops compile faster and run up to twice as fast, even at LLVM's lower
# optimisation level. XLA ignores the name of a pass that it does not have.
_PLAIN = {
    "xla_disable_hlo_passes": "tree_reduction_rewriter,dot-library-rewriter",
    "xla_backend_optimization_level": 1,
}
_PLAIN_SIZE = 2**18
_ONCE: dict[str, Any] = {"xla_backend_optimization_level": 0}
_LANES_AT_ONCE = 1024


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


def map_many(function: Callable[[Any], Any], lanes: PyTree) -> PyTree:
    """`map_lanes` for any number of lanes, in bounded memory."""
    return jax.lax.map(function, lanes, batch_size=None if on_cpu() else _LANES_AT_ONCE)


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
        options: tuple[Any, ...],
    ):
        self._outputs: Any = None

        def flat(*leaves: Any) -> list[Any]:
            outputs, self._outputs = jax.tree.flatten(function(*structure.unflatten(leaves)))
            return outputs

        lowered = jax.jit(flat).lower(*(jax.ShapeDtypeStruct(*type_) for type_ in types))
        self._executable = _pool().submit(lowered.compile, dict(options))

    def __call__(self, shared: PyTree, own: PyTree) -> PyTree:
        """One call, whose outputs stay on the device."""
        return self._outputs.unflatten(self._executable.result()(*jax.tree.leaves((shared, own))))

    def each(self, shared: PyTree, owns: Sequence[PyTree], threads: int) -> list[PyTree]:
        """A call for each of ``owns``, on up to this many threads, with outputs as NumPy arrays."""
        executable, fixed = self._executable.result(), jax.tree.leaves(shared)
        float64 = jax.config.read("jax_enable_x64")
        results: list[Any] = [None] * len(owns)
        waiting = itertools.count()

        def serve() -> None:
            with jax.enable_x64(float64):
                while (i := next(waiting)) < len(owns):
                    outputs = executable(*fixed, *jax.tree.leaves(owns[i]))
                    results[i] = self._outputs.unflatten([np.asarray(x) for x in outputs])

        others = [_pool().submit(serve) for _ in range(min(threads, len(owns)) - 1)]
        serve()
        for other in others:
            other.result()
        return results


def compiled(
    function: Callable[[Any, Any], Any], shared: PyTree, own: PyTree, largest: int | None
) -> Compiled:
    """The function compiled for arguments like these, which need only shapes and dtypes.

    ``largest`` is the size of the largest array in its inner loop. A function without one runs
    only once, and is not worth optimising.
    """
    leaves, structure = jax.tree.flatten((shared, own))
    types = tuple((leaf.shape, leaf.dtype) for leaf in leaves)
    settings = jax.config.read("jax_enable_x64"), jax.config.jax_default_device
    # Plain sums lose too many digits in float32.
    plain = on_cpu() and largest is not None and largest <= _PLAIN_SIZE and settings[0]
    options = _ONCE if largest is None else _PLAIN if plain else {}
    return _remembered(function, structure, types, tuple(options.items()), settings)


@functools.lru_cache(maxsize=128)
def _remembered(
    function: Callable[[Any, Any], Any],
    structure: Any,
    types: tuple[Any, ...],
    options: tuple[Any, ...],
    settings: Any,
) -> Compiled:
    return Compiled(function, structure, types, options)


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max(3, workers()), thread_name_prefix="jaxstat")
