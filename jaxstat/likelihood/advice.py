"""The flags of a fit, and of the answers that come from it, in words."""

from collections.abc import Sequence

import numpy as np

from jaxstat.runtime.arrays import AnyArray, is_traced
from jaxstat.runtime.status import Status, announce

_PRECISION = (
    "Floating-point precision is too low for this. Use float64; and centre the parameters, or "
    "take a large constant out of the log-likelihood."
)

FIT = {
    Status.NOT_FINITE: (
        "The objective or its derivatives are not finite at any start that was tried. Check that "
        "each prior's support suits the likelihood, and that no unused branch of a jnp.where is "
        "NaN; or pass a good point as init=."
    ),
    Status.NOT_CONVERGED: (
        "The fit did not converge. The objective may rise without limit (as when a scale can "
        "shrink to 0), or have a kink, a jump or a constraint's edge at its top. Otherwise pass a "
        "better init=, more starts=, or a method with more max_steps."
    ),
    Status.NOT_A_MINIMUM: (
        "This is only a local optimum: a run from another start went higher without converging."
    ),
    Status.UNBOUNDED: (
        "The estimate of {unbounded} is unbounded: the objective rises for ever along it, as with "
        "separated classes. Use profile intervals and likelihood-ratio tests; or "
        "objective='posterior' with a proper prior or js.JeffreysPrior."
    ),
    Status.UNCONSTRAINED: (
        "The objective has no curvature along {unconstrained}, whose errors are infinite. Fix or "
        "remove a redundant parameter; or, if predictors are nearly collinear, centre them."
    ),
    Status.LOW_PRECISION: _PRECISION,
}

PROFILE = {
    Status.NOT_FINITE: "The likelihood or its derivatives stop being finite on the way.",
    Status.NOT_CONVERGED: "Some of the fits that this rests on did not converge.",
    Status.NOT_A_MINIMUM: (
        "A point better than the fit was met, so that is only a local optimum. Fit again with "
        "more starts=."
    ),
    Status.UNBOUNDED: "The estimate is unbounded, so use the likelihood ratio instead.",
    Status.UNCONSTRAINED: "The data do not constrain this quantity.",
    Status.NOT_ASYMPTOTIC: (
        "The large-sample law does not hold here: counts are few, other parameters are on a "
        "bound, or some have no effect under the null. Pass simulations= to calibrate it."
    ),
    Status.LOW_PRECISION: _PRECISION,
}


def explain(code: AnyArray, advice: dict[Status, str], **names: str) -> tuple[str, ...]:
    if is_traced(code) or np.ndim(code):
        return ()
    return tuple(text.format(**names) for status, text in advice.items() if int(code) & status)


def report(code: AnyArray, what: str | Sequence[str], result: object = None) -> None:
    """Warn of a doubtful answer, if it is not traced."""
    if not is_traced(code) and code.any():
        merged = np.bitwise_or.reduce(np.ravel(code))
        announce(merged, (f"{what} is doubtful.", *explain(merged, PROFILE)), result, Status.OK)
