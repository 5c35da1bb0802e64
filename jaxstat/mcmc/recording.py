"""Recording draws from tuned chains, and what a run must keep in order to go on."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxstat.mcmc.chains import Chains, Plan, Record, Runner
from jaxstat.mcmc.tails import Trail
from jaxstat.runtime.arrays import AnyArray, namespace
from jaxstat.runtime.folding import Folded
from jaxstat.runtime.layout import Layout

_FLAGS = ("diverging", "reached_max_treedepth")
_COUNTS = ("n_steps", "tree_depth", "undefined", "outside")


class Continuation(NamedTuple):
    """A run between two draws. Apart from the density, it is all plain arrays."""

    density: Folded
    plan: Plan
    chains: Chains
    trail: Trail


class Recording(NamedTuple):
    leaves: list[AnyArray]
    stats: dict[str, AnyArray]
    continuation: Continuation
    interrupted: bool


def steps_taken(stats: dict[str, AnyArray], plan: Plan) -> float:
    """The mean number of evaluations of the density in one transition."""
    return float(np.mean(stats["n_steps"]) / plan.thin) if "n_steps" in stats else 1.0


def record(
    runner: Runner,
    layout: Layout,
    plan: Plan,
    chains: Chains,
    draws: int,
    steps: float,
    trail: Trail | None = None,
) -> Recording:
    """Take ``draws`` more draws, or as many as there are when the user interrupts."""
    starts = chains.state.position
    origin = trail.origin if trail else namespace(starts).sort(starts, axis=0)[len(starts) // 2]

    def keep(record: Record) -> tuple[list[AnyArray], AnyArray, AnyArray]:
        offsets = (record.position - origin).astype(jnp.bfloat16)
        return layout.split(record.natural), record.statistics, offsets

    phase = runner.run("sampling", plan, chains, draws, keep, steps)
    leaves, columns, offsets = phase.records
    if trail:
        offsets = namespace(offsets).concatenate([trail.offsets, offsets], axis=1)
    stats = {name: columns[..., i] for i, name in enumerate(plan.kernel.reports)}
    stats["acceptance_rate"] = stats["acceptance_rate"] / plan.thin.astype(columns.dtype)
    stats |= {name: stats[name] > 0 for name in _FLAGS if name in stats}
    stats |= {name: stats[name].astype(np.int32) for name in _COUNTS if name in stats}
    continuation = Continuation(runner.density, plan, phase.state, Trail(origin, offsets))
    return Recording(leaves, stats, continuation, phase.interrupted)
