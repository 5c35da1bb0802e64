"""A diagnosis in words: what is wrong, with which parameters, and what to do."""

import numpy as np

from jaxstat.mcmc.convergence import Diagnosis
from jaxstat.runtime.arrays import AnyArray, is_traced
from jaxstat.runtime.layout import Layout
from jaxstat.runtime.status import Result, Status, announce
from jaxstat.runtime.table import listed

_UNUSABLE = Status.IMPROPER | Status.STUCK

_ADVICE = {
    Status.STUCK: "No chain moved. Check the density and its gradient, or pass init=.",
    Status.IMPROPER: (
        "The draws of {names} run away without limit, so the posterior is probably improper. "
        "Give proper priors."
    ),
    Status.LOW_PRECISION: (
        "Floating-point precision is too low to resolve {names}. Use float64, subtract a "
        "reference value from the parameter, or take a large constant out of the log-density."
    ),
    Status.SEPARATE_MODES: (
        "The chains are in separate modes of {names}, so their weights are unknown. Use "
        "js.evidence, whose nested sampling weighs modes."
    ),
    Status.NOT_CONVERGED: (
        "The chains disagree about {names} (R-hat up to about {rhat:.3f}). Run for longer with "
        "posterior.extend(), or reparameterise; if there may be several modes, use js.evidence."
    ),
    Status.FEW_EFFECTIVE_DRAWS: (
        "There are only about {ess:.0f} effective draws of {names}, and {wanted:.0f} are needed. "
        "Run for longer with posterior.extend(), or reparameterise."
    ),
    Status.HEAVY_TAILS: (
        "The tails of {names} are so heavy that the chains may have visited them too seldom. "
        "Outside jit and vmap, and with the default method, js.sample tries to repair this. "
        "Otherwise write each as sinh(z), or give it a prior with lighter tails."
    ),
    Status.DIVERGED: (
        "Trajectories diverged on the way to {diverging} draws, so part of the posterior may have "
        "been missed. If a scale governs other parameters, write those as scale * z for standard z."
    ),
    Status.UNDEFINED_DENSITY: (
        "{undefined} moves were rejected because the density was NaN, which was taken as zero. If "
        "that is meant, return -inf there; if not, the draws miss that region."
    ),
    Status.INTERRUPTED: "The run was interrupted. posterior.extend() goes on from here.",
}


def explain(diagnosis: Diagnosis, layout: Layout, stats: dict[str, AnyArray]) -> tuple[str, ...]:
    """One sentence or two for each flag."""
    if is_traced(diagnosis.code) or not diagnosis.code:
        return ()
    status, labels = Status(int(diagnosis.code)), layout.labels
    if status & _UNUSABLE:
        status &= Status.STUCK if status & Status.STUCK else _UNUSABLE
    elif status & Status.SEPARATE_MODES:
        status &= ~(Status.NOT_CONVERGED | Status.FEW_EFFECTIVE_DRAWS)
    mixing = diagnosis.mixing
    figures = {
        "rhat": np.nan_to_num(mixing.rhat, nan=np.inf).max(),
        "ess": np.nan_to_num(mixing.ess).min(),
        "wanted": diagnosis.wanted_ess,
        **{name: int(np.sum(stats.get(name, 0))) for name in ("diverging", "undefined")},
    }
    worst_first = np.argsort(mixing.ess)

    def names(flag: Status) -> str:
        found = diagnosis.culprits.get(flag, np.zeros(len(labels), bool))
        return listed([labels[i] for i in worst_first if found[i]])

    advice = _ADVICE.items()
    return tuple(
        text.format(names=names(flag), **figures) for flag, text in advice if flag & status
    )


def report(result: Result, notes: tuple[str, ...]) -> None:
    """Raise if the result is unusable, and warn if it is doubtful."""
    announce(result.code, notes, result, _UNUSABLE)
