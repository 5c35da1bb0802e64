"""Advancing chains: the one compiled program that both warm-up and sampling run."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from jaxstat.mcmc import target
from jaxstat.mcmc.kernel import Kernel, ScaledKernel, State
from jaxstat.mcmc.tails import Stretch
from jaxstat.runtime.arrays import AnyArray, as_float, namespace, replace
from jaxstat.runtime.circles import Circles
from jaxstat.runtime.devices import compiled, map_lanes, on_cpu, workers
from jaxstat.runtime.driver import Driver, Phase, scan_chunk
from jaxstat.runtime.folding import Folded
from jaxstat.runtime.keys import Noise, Seed, lane_seeds

# A draw's statistics are summed over the transitions that led to it, or are those of the last.
_SUMMED = (
    "acceptance_rate",
    "undefined",
    "outside",
    "n_steps",
    "diverging",
    "reached_max_treedepth",
)

_MOST_STEPS = 1000
_CHUNK_NUMBERS = 2**20
# Up to this many chains for each core, each has a call of its own, which compiles faster.
_SINGLY = 4


class Chains(NamedTuple):
    """Everything that the chains' next steps depend on, along a leading axis.

    Attributes:
        step_size: each chain steers its own in warm-up.
        seed: the state of its `Noise` in this phase.
        transitions: how many it has made in this phase.
    """

    state: State
    step_size: AnyArray
    seed: AnyArray
    transitions: AnyArray


class Plan(NamedTuple):
    """What stays fixed through one phase.

    Attributes:
        thin: transitions from one recorded draw to the next.
        gain: how hard step sizes are steered; 0 holds them.
        circles: where periodic coordinates are kept.
        stretch: the map from the chains' positions to unconstrained ones, if tails are heavy.
    """

    kernel: Kernel
    seed: Seed
    phase: AnyArray
    thin: AnyArray
    gain: AnyArray
    circles: Circles | None
    stretch: Stretch | None = None

    def following(self, thin: AnyArray, gain: AnyArray = 0.0) -> "Plan":
        """The plan of the next phase."""
        thin = namespace(thin).asarray(thin).astype(np.int32)
        return self._replace(phase=self.phase + np.uint32(1), thin=thin, gain=as_float(gain))

    def start(self, state: State) -> Chains:
        count = len(state.position)
        step_size = as_float(getattr(self.kernel, "step_size", 1.0) * np.ones(count))
        seeds = lane_seeds(self.seed, self.phase, count)
        return Chains(state, step_size, seeds, np.zeros(count, np.int32))


class Record(NamedTuple):
    """One draw: its parameters, its unconstrained position and gradient, and its statistics."""

    natural: AnyArray
    position: AnyArray
    gradient: AnyArray | None
    statistics: AnyArray


@jax.tree_util.register_static
@dataclass(frozen=True)
class _Shape:
    draws: int
    mapped: bool


class _Chunk(NamedTuple):
    density: Folded
    plan: Plan
    count: AnyArray
    shape: _Shape


class Runner:
    """Runs phases of one kind of kernel on one density. Construction begins the compilation."""

    def __init__(self, density: Folded, plan: Plan, chains: Chains, driver: Driver | None):
        self.density, self.driver, self.coupled = density, driver, plan.kernel.coupled
        self.count, size = chains.state.position.shape
        if driver is None:
            return
        self.draws = int(np.clip(_CHUNK_NUMBERS // (self.count * (3 * size + 10)), 1, _MOST_STEPS))
        singly = not self.coupled and on_cpu() and self.count <= _SINGLY * workers()
        self.width = self.count if self.coupled else math.ceil(self.count / workers())
        # The last group overlaps the one before it, so that all have the compiled width.
        firsts = (min(i, self.count - self.width) for i in range(0, self.count, self.width))
        self.groups: list[Any] = [slice(i, i + self.width) for i in firsts]
        if singly:
            self.groups = list(range(self.count))
        self.shape = _Shape(self.draws, mapped=not (singly or self.coupled))
        example = _Chunk(density, plan, np.int32(0), self.shape)
        self.compiled = compiled(
            _advance, example, _group(chains, self.groups[0]), density.split.largest
        )

    def run(
        self,
        label: str,
        plan: Plan,
        chains: Chains,
        draws: int,
        keep: Callable[[Record], Any],
        steps: float,
    ) -> Phase:
        """Record ``keep`` of each of ``draws`` draws. A transition takes about ``steps``."""
        if self.driver is None:
            chunk = _Chunk(self.density, plan, np.int32(draws), _Shape(draws, not self.coupled))
            chains, record = _advance(chunk, chains)
            return Phase(chains, keep(record), interrupted=False)
        split, evaluations = self.density.split, steps * float(plan.thin) * self.count

        def advance(chains: Chains, count: int) -> tuple[Chains, Any]:
            chunk = _Chunk(self.density, plan, np.int32(count), self.shape)
            groups = [_group(chains, group) for group in self.groups]
            results = self.compiled.each(chunk, groups, split.threads(evaluations * count))
            draws = (..., slice(count), slice(None))
            parts = [(chains, keep(_group(record, draws))) for chains, record in results]
            return jax.tree.map(self._gather, *parts)

        return self.driver.run(
            label, advance, chains, draws, self.draws, evaluations * split.seconds
        )

    def _gather(self, *parts: np.ndarray) -> np.ndarray:
        if isinstance(self.groups[0], int):
            return np.array(parts)
        overlap = len(parts) * self.width - self.count
        return np.concatenate([*parts[:-1], parts[-1][overlap:]])


def _group(arrays: Any, index: Any) -> Any:
    return jax.tree.map(lambda x: x[index], arrays)


def _advance(chunk: _Chunk, chains: Chains) -> tuple[Chains, Record]:
    if chunk.shape.mapped:
        return map_lanes(functools.partial(_advance_lane, chunk), chains)
    chains, record = _advance_lane(chunk, chains)
    if chunk.plan.kernel.coupled:
        record = jax.tree.map(lambda x: x.swapaxes(0, 1), record)
    return chains, record


def _advance_lane(chunk: _Chunk, chain: Chains) -> tuple[Chains, Record]:
    """One chunk of one chain, or of all the chains of a kernel that couples them."""
    density, plan, kernel = chunk.density, chunk.plan, chunk.plan.kernel
    evaluate = functools.partial(target.evaluate, density, stretch=plan.stretch)
    natural = functools.partial(target.natural, density, stretch=plan.stretch)
    natural = jax.vmap(natural) if kernel.coupled else natural
    shape = (*chain.step_size.shape, len(kernel.reports))
    summed = np.broadcast_to(np.isin(kernel.reports, _SUMMED), shape)

    def transition(loop: tuple[Chains, Array], fresh: Array) -> tuple[tuple[Chains, Array], Record]:
        (state, step_size, seed, transitions), totals = loop
        noise = (
            Noise(seed[0]).fold_in(transitions[0])
            if kernel.coupled
            else Noise(seed).fold_in(transitions)
        )
        reported = {"step_size": step_size}
        if isinstance(kernel, ScaledKernel):
            state, info = replace(kernel, step_size=step_size).transition(evaluate, state, noise)
            step_size = _steer(step_size, info.step_quality, kernel, plan.gain)
        else:
            state, info = kernel.transition(evaluate, state, noise)
        if plan.circles is not None:
            state = state._replace(position=plan.circles.wrap(state.position))
        reported |= info._asdict() | {"lp": state.log_density}
        latest = jnp.stack([as_float(reported[name]) for name in kernel.reports], axis=-1)
        totals = latest + lax.select(summed & ~fresh, totals, lax.full_like(totals, 0))
        record = Record(natural(state.position), state.position, state.gradient, totals)
        return (Chains(state, step_size, seed, transitions + 1), totals), record

    totals, state = lax.full(shape, 0.0, chain.step_size.dtype), chain.state
    parameters = density.split.graph.shape(density.split.outputs["natural"])
    parameters = jax.ShapeDtypeStruct(shape[:-1] + parameters.shape, parameters.dtype)
    row = Record(parameters, state.position, state.gradient, totals)
    (chain, _), records = scan_chunk(
        transition, (chain, totals), row, chunk.shape.draws, chunk.count, plan.thin
    )
    return chain, records


def _steer(step_size: Array, quality: Array, kernel: ScaledKernel, gain: AnyArray) -> Array:
    """One Robbins-Monro step on the log of the step size."""
    aim = kernel.target_acceptance
    steered = step_size * lax.exp(gain * (quality - aim) / (aim * (1 - aim)))
    # A quality of NaN fails this comparison, and a gain of 0 passes it unchanged.
    return lax.select(steered <= lax.max(step_size, kernel.largest_step()), steered, step_size)
