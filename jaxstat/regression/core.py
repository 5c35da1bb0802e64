"""The pure core of a regression: earlier knowledge and new rows in, a state and a status out."""

import functools
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxstat.regression.gram import Rows
from jaxstat.regression.noise import Observations
from jaxstat.regression.priors import Belief
from jaxstat.regression.solver import Solution, resolution, solve
from jaxstat.regression.tuning import best_log_ratio
from jaxstat.runtime.arrays import AnyArray, is_traced, namespace
from jaxstat.runtime.linalg import upper_factor
from jaxstat.runtime.precision import float_dtype
from jaxstat.runtime.status import Status, flag

# The relative error, from rounding the data, past which a result has low precision.
_MOST_ERROR = 3e-3
# The flags that no further rows can clear.
_LASTING = int(Status.NOT_FINITE | Status.IMPROPER | Status.LOW_PRECISION)


class Plan(NamedTuple):
    """The static choices. ``dtype`` is the precision that the design was stored in."""

    known: bool
    maximize: tuple[str, ...]
    dtype: str


class State(NamedTuple):
    """All that is kept of the rows so far. Its size does not depend on their number.

    Attributes:
        count: the number of rows.
        log_scale: the log determinant of the root of their noise's stated covariance.
        level: the factor on the stated noise: 1 if it is known, and otherwise its estimate.
        log_ratio: the log of the factor on the prior's scale, over ``level``, if either is chosen.
        history: the rows without the prior, if it is to be chosen again.
    """

    solution: Solution
    count: AnyArray
    log_scale: AnyArray
    level: AnyArray
    log_z: AnyArray | None
    log_ratio: AnyArray | None
    history: Float[AnyArray, "rows k+2"] | None
    code: AnyArray


def absorb(
    observations: Observations, belief: Belief | None, earlier: State | None, plan: Plan
) -> State:
    """The state after these rows. Concrete arguments are worked on in NumPy, in float64."""
    arguments = observations, belief, earlier
    if is_traced(arguments):
        as_jax = functools.partial(jnp.asarray, dtype=float_dtype())
        observations, belief, earlier = jax.tree.map(as_jax, arguments)
        return _compiled_absorb(observations, belief, earlier, plan)
    if belief is not None or earlier is not None:
        belief, earlier = jax.tree.map(lambda leaf: np.asarray(leaf, float), (belief, earlier))
    with np.errstate(all="ignore"):
        return _absorb(observations, belief, earlier, plan)


def _absorb(
    observations: Observations, belief: Belief | None, earlier: State | None, plan: Plan
) -> State:
    rows, count, log_scale = observations.whitened()
    xp, size = namespace(count), rows.design.shape[1]
    code: AnyArray = 0
    if earlier is not None:
        count, log_scale = count + earlier.count, log_scale + earlier.log_scale
        code = earlier.code.astype(np.int32) & _LASTING
    log_ratio = history = None
    if belief is not None and plan.maximize:
        history = _history(rows._replace(extra=None if earlier is None else earlier.history))
        log_ratio, found = _maximized(history, belief, count, plan)
        rows, belief = Rows(history[:, :size], history[:, size:]), belief.widened(log_ratio)
        code |= flag(~found, Status.NOT_CONVERGED)
    if earlier is not None and not plan.maximize:
        rows = rows._replace(extra=earlier.solution.rows())
    elif belief is not None:
        rows = rows._replace(extra=belief.rows())
    solution = solve(rows)
    level = _level(solution, belief, count, log_ratio, plan)
    code |= _judged(solution, belief, count, level, plan)
    if observations.noise.triangle is not None:
        error = observations.noise.magnification() * np.finfo(level.dtype).eps
        code |= flag(error > _MOST_ERROR / 10, Status.LOW_PRECISION)
    if xp is jnp:
        spoiled = jnp.where(code & int(Status.NOT_FINITE | Status.IMPROPER), np.nan, 0)
        solution = Solution._make([*(part + spoiled for part in solution[:3]), *solution[3:]])
        level += spoiled
    log_z = None if belief is None else belief.log_evidence(solution, count, level) - log_scale
    return State(solution, count, log_scale, level, log_z, log_ratio, history, code)


# One program, so that jax.grad and jax.vmap outside a jit do not compile it piece by piece.
_compiled_absorb = eqx.filter_jit(_absorb)


def _level(
    solution: Solution, belief: Belief | None, count: AnyArray, log_ratio: Any, plan: Plan
) -> AnyArray:
    xp, misfit = namespace(count), solution.misfits[0]
    if plan.known:
        return xp.ones_like(misfit)
    if belief is None:
        return misfit / xp.sqrt(count - len(solution.root))
    if belief.rate is not None:
        concentration, rate = belief.variance_law(count, misfit)
        return xp.sqrt(rate / concentration)
    return misfit / xp.sqrt(count) if "scale" in plan.maximize else xp.exp(-log_ratio)


def _judged(
    solution: Solution, belief: Belief | None, count: AnyArray, level: AnyArray, plan: Plan
) -> AnyArray:
    xp, size, dtype = namespace(count), len(solution.root), level.dtype
    # Without a prior, the precision that the columns were stored in decides what is collinear.
    angle = max(resolution(dtype), resolution(plan.dtype) if belief is None else 0)
    finite = solution.lengths.max() < np.inf
    determined = (solution.inflation.max() * angle < 1) & (
        abs(solution.coefficients).max() < np.inf
    )
    if belief is None:
        determined &= count >= size + (not plan.known)
    if xp is np and finite and determined and level < np.inf:
        return np.int32(Status.OK)
    code = flag(~finite | (determined & ~(level < np.inf)), Status.NOT_FINITE)
    code |= flag(finite & ~determined, Status.IMPROPER)
    if dtype == np.float64:
        return code
    # Rounding the data to float32 moves each column within its inflation, and adds to the noise.
    terms = (solution.lengths[:size] * abs(solution.coefficients[:, 0])).sum()
    harm = xp.maximum(solution.inflation.max(), terms / (10 * level * xp.sqrt(count)))
    return code | flag(harm * np.finfo(dtype).eps > _MOST_ERROR, Status.LOW_PRECISION)


def _history(rows: Rows) -> Float[AnyArray, "rows k+2"]:
    """Rows that stand for these. Fewer would have no derivative where the design is singular."""
    if namespace(rows.design) is jnp:
        return rows.joined()
    if rows.is_long:
        solution = solve(rows)
        if solution.inflation.max() * resolution(solution.root.dtype) < 1:
            return solution.rows()
    return upper_factor(rows.joined())


def _maximized(
    history: Float[AnyArray, "rows k+2"], belief: Belief, count: AnyArray, plan: Plan
) -> tuple[AnyArray, AnyArray]:
    if namespace(history) is np:
        return best_log_ratio(history, belief, count, plan.maximize)
    size, fixed = len(belief.loc), jax.lax.stop_gradient((history, belief, count))
    best, found = best_log_ratio(upper_factor(fixed[0]), *fixed[1:], plan.maximize)

    def log_evidence(log_ratio: AnyArray) -> AnyArray:
        widened = belief.widened(log_ratio)
        solution = solve(Rows(history[:, :size], history[:, size:], extra=widened.rows()))
        level = _level(solution, widened, count, log_ratio, plan)
        return widened.log_evidence(solution, count, level)

    def slope(log_ratio: AnyArray) -> AnyArray:
        # At a limit there is no maximum to follow, so the ratio stays where it is.
        return jnp.where(found, jax.jacfwd(log_evidence)(log_ratio), log_ratio - best)

    # The derivative of the maximum's place comes from the implicit function theorem.
    return jax.lax.custom_root(slope, best, lambda _, t: t, lambda f, y: y / f(1 + 0 * best)), found
