"""Advancing chains: the one compiled program that both warm-up and sampling run."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxstat.mcmc.kernel import Kernel, ScaledKernel, State
from jaxstat.mcmc.target import Target
from jaxstat.runtime.arrays import AnyArray, as_float, namespace, replace
from jaxstat.runtime.circles import Circles
from jaxstat.runtime.driver import Driver, Phase, scan_chunk
from jaxstat.runtime.keys import stream
from jaxstat.runtime.lanes import Lanes

# A draw's statistics are summed over the transitions that led to it, or are those of the last.
SUMMED = (
    "acceptance_rate",
    "undefined",
    "outside",
    "n_steps",
    "diverging",
    "reached_max_treedepth",
)

_MOST_STEPS = 250
_CHUNK_NUMBERS = 2**20


class Chains(eqx.Module):
    """Everything that the chains' next steps depend on, along a leading axis.

    Attributes:
        transitions: how many have been made in this phase.
        log_step: the log of the step size, which each chain steers for itself in warm-up.
        steering: how often that steering has reversed, signed by its last direction.
    """

    state: State
    index: AnyArray
    transitions: AnyArray
    log_step: AnyArray
    steering: AnyArray

    @classmethod
    def at(cls, state: State, step_size: AnyArray) -> "Chains":
        """Chains at the start of a phase."""
        count = len(state.position)
        log_step = as_float(namespace(step_size).log(step_size) + np.zeros(count))
        index = np.arange(count, dtype=np.uint32)
        return cls(state, index, np.zeros(count, np.uint32), log_step, as_float(np.ones(count)))


class Plan(eqx.Module):
    """What stays fixed through one phase.

    Attributes:
        thin: transitions from one recorded draw to the next.
        gain: how hard step sizes are steered; 0 holds them.
        circles: where periodic coordinates are kept.
    """

    kernel: Kernel
    seed: AnyArray
    phase: AnyArray
    thin: AnyArray
    gain: AnyArray
    circles: Circles | None

    def start(self, state: State) -> Chains:
        return Chains.at(state, getattr(self.kernel, "step_size", 1.0))


class Record(eqx.Module):
    """One draw: its parameters, its unconstrained position and gradient, and its statistics."""

    natural: AnyArray
    position: AnyArray
    gradient: AnyArray | None
    statistics: AnyArray


class _Chunk(eqx.Module):
    target: Target
    plan: Plan
    count: AnyArray
    size: int = eqx.field(static=True)


class Runner:
    """Runs phases of one kind of kernel on one target. Construction begins the compilation."""

    def __init__(self, target: Target, plan: Plan, chains: Chains, driver: Driver | None):
        self.target, self.driver, self.coupled = target, driver, plan.kernel.coupled
        numbers = len(chains.index) * (target.layout.size + 2 * target.free.size + 10)
        self.size = int(np.clip(_CHUNK_NUMBERS // numbers, 1, _MOST_STEPS))
        example = _Chunk(target, plan, np.int32(0), self.size)
        self.lanes = Lanes(_chunk, example, self._as_lanes(chains), traced=driver is None)

    def run(
        self,
        label: str,
        plan: Plan,
        chains: Chains,
        draws: int,
        keep: Callable[[Record], Any],
        work: float = 1.0,
    ) -> Phase:
        """Record ``keep`` of each of ``draws`` draws. ``work`` is the cost of one transition."""

        def advance(chains: Chains, count: int) -> tuple[Chains, Any]:
            def kept(output: tuple[Chains, Record]) -> tuple[Chains, Any]:
                chains, record = output
                if self.coupled:
                    chains = jax.tree.map(lambda x: x[0], chains)
                    record = jax.tree.map(lambda x: x[0].swapaxes(0, 1), record)
                return chains, jax.tree.map(lambda x: x[:, :count], keep(record))

            size = self.size if self.driver else draws
            chunk = _Chunk(self.target, plan, np.int32(count), size)
            return self.lanes(chunk, self._as_lanes(chains), kept)

        if self.driver is None:
            return Phase(*advance(chains, draws), interrupted=False)
        return self.driver.run(label, advance, chains, draws, self.size, work * float(plan.thin))

    def _as_lanes(self, chains: Chains) -> Chains:
        return jax.tree.map(lambda x: x[None], chains) if self.coupled else chains


def _chunk(chunk: _Chunk) -> Callable[[Chains], tuple[Chains, Record]]:
    target, plan, kernel = chunk.target, chunk.plan, chunk.plan.kernel
    evaluate, natural = target.evaluator(), target.function("natural")
    natural = jax.vmap(natural) if kernel.coupled else natural
    summed = np.isin(kernel.reports, SUMMED)

    def lane(chain: Chains) -> tuple[Chains, Record]:
        key = stream(plan.seed, plan.phase, chain.index.ravel()[0])
        shape = (*chain.index.shape, len(summed))

        def transition(_: Array, loop: tuple[Chains, Array]) -> tuple[Chains, Array]:
            chain, totals = loop
            step_size = jnp.exp(chain.log_step)
            scaled = isinstance(kernel, ScaledKernel)
            stepped = replace(kernel, step_size=step_size) if scaled else kernel
            step_key = jax.random.fold_in(key, chain.transitions.ravel()[0])
            state, info = stepped.transition(evaluate, chain.state, step_key)
            if plan.circles is not None:
                state = replace(state, position=plan.circles.wrap(state.position))
            chain = replace(chain, state=state, transitions=chain.transitions + 1)
            if isinstance(kernel, ScaledKernel):
                chain = _steer(chain, info.step_quality, kernel, plan.gain)
            reported = vars(info) | {"lp": state.log_density, "step_size": step_size}
            latest = jnp.stack([as_float(reported[name]) for name in kernel.reports], axis=-1)
            return chain, latest + jnp.where(np.broadcast_to(summed, shape), totals, 0)

        def draw(chain: Chains, active: Array) -> tuple[Chains, Record]:
            start = chain, jnp.zeros(shape)
            chain, totals = jax.lax.fori_loop(np.int32(0), plan.thin * active, transition, start)
            state = chain.state
            return chain, Record(natural(state.position), state.position, state.gradient, totals)

        return scan_chunk(draw, chain, chunk.count, chunk.size)

    return lane


def _steer(chain: Chains, quality: Array, kernel: ScaledKernel, gain: AnyArray) -> Chains:
    """One Robbins-Monro step on the log step size.

    The gain falls only when the direction reverses (Kesten 1958), so a step size that is wrong by
    orders of magnitude is corrected at full speed.
    """
    target = kernel.target_acceptance
    assert target is not None
    push = jnp.where(jnp.isnan(quality), 0, (quality - target) / (target * (1 - target)))
    reversals = jnp.abs(chain.steering) + (push * chain.steering < 0)
    log_step = chain.log_step + gain * push / (1 + 0.25 * reversals)
    log_step = jnp.where(gain > 0, jnp.minimum(log_step, jnp.log(kernel.largest_step())), log_step)
    return replace(chain, log_step=log_step, steering=jnp.where(push < 0, -reversals, reversals))
