"""The one run loop: compiled chunks of a scan, a progress bar, and Ctrl-C that keeps the work.

A run is a sequence of phases, each a number of steps. All that a step depends on, its counter
included, is in the state. So a chunk may stop after any step without changing the result, and the
state and records between two chunks are all that a checkpoint has to hold.
"""

import contextlib
import functools
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from jax import lax
from jaxtyping import PyTree

from jaxstat.runtime.arrays import AnyArray, is_traced, shareable_empty

State = TypeVar("State")

_CHUNK_SECONDS = 0.5
_QUIET_SECONDS = 1.0


def scan_chunk(
    step: Callable[[State, AnyArray], tuple[State, PyTree]],
    state: State,
    row: PyTree,
    size: int,
    count: AnyArray,
    thin: AnyArray = 1,
) -> tuple[State, PyTree]:
    """A scan with room for ``size`` rows, which fills ``count`` of them, ``thin`` steps to a row.

    ``step(state, fresh)`` is told whether it is the first of a row, and its last output for each
    row is kept. ``row`` gives that output's shapes.

    This is the loop that ``lax.scan`` lowers to, with its length as an argument. One program then
    serves every count and thinning, and it compiles a fifth faster than a scan round a second loop.
    """

    def body(i: AnyArray, loop: tuple[State, PyTree]) -> tuple[State, PyTree]:
        i = lax.convert_element_type(i, np.int32)
        state, output = step(loop[0], lax.eq(lax.rem(i, thin), np.int32(0)))
        place = functools.partial(
            lax.dynamic_update_index_in_dim,
            index=lax.div(i, thin),
            axis=0,
            allow_negative_indices=False,
        )
        return state, jax.tree.map(place, loop[1], output)

    thin, count = (lax.convert_element_type(n, np.int32) for n in (thin, count))
    rows = jax.tree.map(lambda like: lax.full((size, *like.shape), 0, like.dtype), row)
    return lax.fori_loop(np.int32(0), thin * count, body, (state, rows))


class Phase(NamedTuple):
    """Where a phase ended. Records are shaped ``(lanes, steps done, ...)``."""

    state: Any
    records: Any
    interrupted: bool


class Driver:
    """Advances the phases of one run."""

    def __init__(self, progress: bool = True):
        self._watched = progress and (_is_terminal(sys.stderr) or "ipykernel" in sys.modules)
        self._began = time.perf_counter()
        self._bar: Any = None
        self._seconds_per_work = 1.0

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def run(
        self,
        label: str,
        advance: Callable[[State, int], tuple[State, PyTree]],
        state: State,
        steps: int,
        size: int,
        work: float,
    ) -> Phase:
        """Take ``steps`` steps, or as many as were finished when the user pressed Ctrl-C.

        Args:
            label: the phase's name on the progress bar.
            advance: runs one chunk of ``count`` steps, and returns the state and those steps'
                records, shaped ``(lanes, count, ...)``.
            state: where the phase starts.
            steps: how many steps to take.
            size: the most steps that a chunk holds.
            work: a guess at the seconds that a step takes, which timings then correct.
        """
        done, store = 0, None
        try:
            while done < steps:
                # The clock decides only where chunks end, to keep the bar and Ctrl-C responsive.
                affordable = _CHUNK_SECONDS / max(self._seconds_per_work * work, 1e-12)
                count = max(1, min(size, steps - done, int(affordable)))
                began = time.perf_counter()
                advanced, records = advance(state, count)
                self._seconds_per_work = (time.perf_counter() - began) / (count * work)
                store = _write(store, records, done, steps)
                state, done = advanced, done + count
                self._show(label, done, steps)
        except KeyboardInterrupt:
            if not done:
                raise
            return Phase(state, jax.tree.map(lambda array: array[:, :done], store), True)
        return Phase(state, store, False)

    def _show(self, label: str, done: int, steps: int) -> None:
        if not self._watched or time.perf_counter() - self._began < _QUIET_SECONDS:
            return
        if self._bar is None:
            from tqdm.auto import tqdm

            self._bar = tqdm(desc=label, total=steps, initial=done, leave=False, unit="step")
        if (self._bar.desc, self._bar.total) != (label, steps) or done < self._bar.n:
            self._bar.set_description_str(label, refresh=False)
            self._bar.reset(steps)
        self._bar.update(done - self._bar.n)


@contextlib.contextmanager
def supervised(inputs: PyTree, progress: bool) -> Iterator[Driver | None]:
    """A driver for an eager run; or None under a user's ``jit`` or ``vmap``, for the pure core.

    Inputs that a ``jit`` captured look concrete, but the output of any operation there is a tracer.
    """
    if is_traced((inputs, jax.device_put(np.False_))):
        with jax.default_matmul_precision("highest"), jax.numpy_rank_promotion("allow"):
            yield None
        return
    driver = Driver(progress)
    # Host arithmetic meets the infinities of a wild chain, and handles them as compiled code does.
    with contextlib.closing(driver), np.errstate(all="ignore"):
        yield driver


def _is_terminal(stream: Any) -> bool:
    return stream is not None and stream.isatty()


def _write(store: PyTree, records: PyTree, done: int, steps: int) -> PyTree:
    """Put a chunk's records into the phase's store, which is allocated once and in full."""
    if store is None:
        store = jax.tree.map(
            lambda x: shareable_empty((len(x), steps, *x.shape[2:]), x.dtype), records
        )
    for whole, part in zip(jax.tree.leaves(store), jax.tree.leaves(records), strict=True):
        whole[:, done : done + part.shape[1]] = part
    return store
