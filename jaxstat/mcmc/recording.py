"""Recording draws from tuned chains, and what a run must keep in order to go on."""

from typing import NamedTuple

import equinox as eqx
import numpy as np

from jaxstat.mcmc.chains import Chains, Plan, Record, Runner
from jaxstat.mcmc.target import Target
from jaxstat.runtime.arrays import AnyArray

_FLAGS = ("diverging", "reached_max_treedepth")
_COUNTS = ("n_steps", "tree_depth", "undefined", "outside")


class Continuation(eqx.Module):
    """A run between two draws. Apart from the target, it is all plain arrays."""

    target: Target
    plan: Plan
    chains: Chains


class Recording(NamedTuple):
    leaves: list[AnyArray]
    stats: dict[str, AnyArray]
    continuation: Continuation
    interrupted: bool


def record(runner: Runner, plan: Plan, chains: Chains, draws: int, work: float) -> Recording:
    """Take ``draws`` more draws, or as many as there are when the user interrupts."""
    layout = runner.target.layout

    def keep(record: Record) -> tuple[list[AnyArray], AnyArray]:
        return layout.split(record.natural), record.statistics

    phase = runner.run("sampling", plan, chains, draws, keep, work)
    leaves, columns = phase.records
    stats = {name: columns[..., i] for i, name in enumerate(plan.kernel.reports)}
    stats["acceptance_rate"] = stats["acceptance_rate"] / plan.thin.astype(columns.dtype)
    stats |= {name: stats[name] > 0 for name in _FLAGS if name in stats}
    stats |= {name: stats[name].astype(np.int32) for name in _COUNTS if name in stats}
    continuation = Continuation(runner.target, plan, phase.state)
    return Recording(leaves, stats, continuation, phase.interrupted)
