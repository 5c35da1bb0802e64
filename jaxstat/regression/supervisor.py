"""What a concrete status means to the user: an error, a warning, or a note under the table."""

import warnings

import numpy as np

from jaxstat.regression.core import Plan, State
from jaxstat.regression.inputs import Columns
from jaxstat.runtime.arrays import namespace
from jaxstat.runtime.status import InferenceWarning, Status
from jaxstat.runtime.table import listed


def supervise(state: State, columns: Columns, plan: Plan) -> None:
    if namespace(state.code) is not np or not state.code:
        return
    message = " ".join(explain(state, columns, plan))
    if state.code & (Status.NOT_FINITE | Status.IMPROPER):
        raise ValueError(message)
    warnings.warn(message, InferenceWarning, stacklevel=3)


def explain(state: State, columns: Columns, plan: Plan) -> list[str]:
    """A sentence or two for each flag."""
    status = Status(int(state.code))
    if Status.NOT_FINITE in status:
        return ["The data, their noise or the prior are invalid, or too large to be represented."]
    if Status.IMPROPER in status:
        return [_undetermined(state, columns, plan)]
    notes = {
        Status.NOT_CONVERGED: (
            "The evidence has no maximum: it rises as the prior's scale or the noise goes to 0, so "
            "the errors mean nothing. Fix the one that vanishes, in place of maximizing it."
        ),
        Status.LOW_PRECISION: (
            "Rounding has spoiled this fit: its columns or its noise's covariance are close to "
            "singular, or its residuals are close to 0. Work in float64, centre the columns and "
            "the response, or add to the covariance's diagonal."
        ),
    }
    return [note for reason, note in notes.items() if reason in status]


def _undetermined(state: State, columns: Columns, plan: Plan) -> str:
    count, size, flat = int(state.count), len(columns.names), state.log_z is None
    if flat and count < size + (not plan.known):
        noise = "" if plan.known else ", and the size of the noise,"
        return (
            f"{size} coefficients{noise} need at least {size + (not plan.known)} rows, but there "
            f"are {count}. Add rows, or give a prior" + ("." if plan.known else " or sigma.")
        )
    inflation = np.asarray(state.solution.inflation)
    empty = np.asarray(state.solution.lengths[:size]) == 0
    involved = empty if empty.any() else inflation > 1e-3 * min(inflation.max(), 1e14)
    names = listed([repr(name) for name in np.array(columns.names)[involved].tolist()], 10)
    if empty.any():
        return f"Only zeros are in these columns of X: {names}. Drop them, or give a proper prior."
    stored = " to float32's precision" if flat and plan.dtype == "float32" else ""
    remedy = "give a proper prior" if flat else "narrow the prior"
    return (
        f"The columns {names} of X are collinear{stored}, so their coefficients cannot be told "
        f"apart. Drop one of them, centre any that hardly vary, or {remedy}."
    )
