"""The likelihood-ratio, Wald and score tests."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxstat.dist import reference
from jaxstat.likelihood import boundary
from jaxstat.likelihood.information import Simulation, laws
from jaxstat.likelihood.optimum import Optimum, dense_hessian, expected, other_errors
from jaxstat.likelihood.outcome import Test
from jaxstat.likelihood.quantity import Quantity
from jaxstat.likelihood.restriction import Anchor, Restricted, Values, doubts
from jaxstat.likelihood.starts import searched
from jaxstat.model.simulation import redrawn
from jaxstat.optimize.objective import rounding
from jaxstat.runtime.arrays import AnyArray, Static, namespace, replace
from jaxstat.runtime.calls import run, staged
from jaxstat.runtime.devices import map_many
from jaxstat.runtime.linalg import times
from jaxstat.runtime.spread import Spread
from jaxstat.runtime.status import Status, flag

NAMES = {"likelihood_ratio": "Likelihood-ratio test", "wald": "Wald test", "score": "Score test"}
# Statistics this close are ties, as those of counts often are.
TIE = 1e-6
# The starts of each simulation's fit, when it has to look elsewhere.
ELSEWHERE = 64


class Question(NamedTuple):
    """``side`` is 0 for a two-sided test; ``information`` is the score test's."""

    method: str
    side: int
    information: str | None


class _Null(NamedTuple):
    """The fit under the null.

    Attributes:
        offset: of the quantities at the full fit from their targets.
        jacobian, covariance: theirs there; and ``slopes``, their Jacobian under the null.
        inward: 1 for a coordinate on its lower bound, -1 on its upper, and otherwise 0.
        sides: the same for each quantity.
        crowded: whether any other coordinate is on a bound.
        outside: whether the target is beyond the quantities' range.
    """

    fit: Restricted
    natural: Array
    offset: Values
    jacobian: Array
    covariance: Array
    slopes: Array
    df: Array
    inward: Array
    sides: Values
    crowded: Array
    outside: Array
    gradient: Array
    hessian: Array | None


def _fit_null(anchor: Anchor, quantity: Quantity, target: Values, curved: Static) -> _Null:
    fit = anchor.surroundings()
    profile = fit.profile(quantity)
    periods = profile.own(fit.periods, 0)
    target += periods * jnp.round((profile.centre - target) / jnp.where(periods > 0, periods, 1))
    found = profile.at(target, profile.top)
    z, near = found.position, 1e-6 * fit.widths
    inward = jnp.where(z - fit.box.low <= near, 1, jnp.where(fit.box.high - z <= near, -1, 0))
    inward = jnp.where(fit.box.fixed, 0, inward)
    (slopes,), (jacobian,) = (quantity.evaluate(x, "jacobian") for x in (z, fit.position))
    pulls = slopes * fit.widths[None]
    matters = abs(pulls) > 1e-4 * abs(pulls).max(axis=1, keepdims=True)
    # A quantity is on its edge if all that can move it are bounded, and move it one way.
    ways = jnp.sign(pulls) * inward[None]
    sides = sum(way * ((ways == way) | ~matters).all(axis=1) for way in (-1, 1)) * matters.any(
        axis=1
    )
    crowded = ((inward != 0) & ~(matters & (sides != 0)[:, None]).any(axis=0)).any()
    df = jnp.round(jnp.sum(profile.precision * profile.covariance)).astype(np.int32)
    return _Null(
        found,
        anchor.problem.programs().report.evaluate(["natural"], z)[0],
        profile.centre - target,
        jacobian,
        profile.covariance,
        slopes,
        jnp.maximum(df, 1),
        inward,
        sides,
        crowded,
        (abs(found.reached - target) > 1e-4 * profile.widths).any()
        & (doubts(found.code, 0 * fit.value) == 0),
        fit.objective.gradient(z)[1],
        dense_hessian(fit.objective, z) if curved.value else None,
    )


def _measure(
    optimum: Optimum, quantity: Quantity, target: Values, question: Question, simulation: Simulation
) -> tuple[AnyArray, AnyArray, AnyArray, _Null]:
    """The statistic, the sign of the first quantity's departure, the flags, and the null's fit."""
    null = run(
        _fit_null, Anchor.of(optimum), quantity, target, Static(question.information == "observed")
    )
    xp, top = namespace(null.offset), optimum.solution.stop.value
    sign, own = xp.sign(null.offset[0]), doubts(null.fit.code, top)
    if question.method == "likelihood_ratio":
        rise = null.fit.value - top
        code = doubts(optimum.code, top) | own
        return xp.where(rise > rounding(top) + 1e-11, 2 * rise, 0), sign, code, null
    if question.method == "wald":
        spread = optimum.spread.through(null.jacobian)
        known = xp.where(spread.unconstrained, 0, null.offset)
        statistic = (known * times(Spread.of(spread.finite).finite, known)).sum()
        escapes = (optimum.code & np.int32(Status.UNBOUNDED)) != 0
        unknown = xp.where(escapes, Status.UNBOUNDED.value, Status.UNCONSTRAINED.value)
        code = doubts(optimum.code, 0 * top) | (spread.unconstrained.any() * unknown).astype(
            np.int32
        )
        return statistic, sign, code, null
    matrix = null.hessian
    if matrix is None:
        goal = Static(optimum.settings.goal)
        matrix = optimum.flat.staged(expected, goal, null.fit.position, simulation)
    step, spread = boundary.cone_step(
        null.gradient, matrix, optimum.solution.box.fixed, null.inward
    )
    statistic = xp.maximum(-(step * null.gradient).sum(), 0)
    # With no information along it, a slope is infinitely surprising, or else says nothing.
    code = own | flag(spread.through(null.slopes).unconstrained.any(), Status.UNCONSTRAINED)
    code |= flag(xp.isnan(statistic), Status.NOT_FINITE)
    return statistic, xp.sign(times(null.slopes, step)[0]), code, null


def test(
    optimum: Optimum,
    quantity: Quantity,
    target: Values,
    question: Question,
    simulation: Simulation,
    simulated: bool,
) -> Test:
    if question.side and len(target) > 1:
        raise ValueError(
            f"A one-sided test is of one quantity, but this has {len(target)}. For several, bound "
            "them in the prior, and test the null on that boundary."
        )
    if question.method != "score":
        question = question._replace(information=None)
    elif question.information is None:
        exact = laws(optimum.flat).exact
        question = question._replace(information="expected" if exact else "observed")
    statistic, sign, code, null = _measure(optimum, quantity, target, question, simulation)
    xp = namespace(statistic, code)
    if xp is np and null.outside:
        raise ValueError("The null is outside the parameters' supports, or cannot be reached.")

    p, inexact = boundary.p_value(statistic, null.df, null.covariance, null.sides)
    on_boundary = (null.sides != 0).any()
    if question.side:
        p = reference.above(None, question.side * sign * xp.sqrt(statistic))
        p = xp.where(on_boundary & (statistic == 0), 1, p)
    idle = (null.fit.code & ~optimum.code & np.int32(Status.UNCONSTRAINED)) != 0
    if optimum.solution.stop.spread is not None and question.method == "likelihood_ratio":
        blind = optimum.spread.through(null.jacobian).unconstrained.any()
        idle |= blind & ((optimum.code & np.int32(Status.UNCONSTRAINED)) != 0)
    code = code | flag(inexact | null.crowded | idle, Status.NOT_ASYMPTOTIC)
    found = Test(
        code, statistic[()], null.df, p[()], 0 * p[()], NAMES[question.method], on_boundary
    )
    if not simulated:
        return found

    # A parameter that the null loses can be anywhere, and noise gives it an optimum in many places.
    starts = max(optimum.settings.starts, ELSEWHERE if xp is np and idle else 1)

    def toy(key: Array, optimum: Optimum, *arguments: Any) -> Array:
        quantity, target, null, simulation = arguments
        flat = redrawn(optimum.flat, null.natural, key, simulation.custom)
        other = searched(optimum, flat, null.fit.position, starts)
        if question.method == "wald":
            other = replace(other, errors=other_errors(other, simulation))
        statistic, sign, code, _ = _measure(other, quantity, target, question, simulation)
        signed = statistic * (sign if question.side else 1)
        return jnp.where(doubts(code, 0 * statistic) == 0, signed, np.nan)

    signed = repeated(toy, simulation, optimum, quantity, target, null, simulation)
    way = question.side or 1
    observed = way * statistic * (sign if question.side else 1)
    found = found.calibrated(abs(signed), way * signed >= observed - TIE * (1 + statistic))
    return replace(found, code=found.code | flag(idle & (starts == 1), Status.NOT_ASYMPTOTIC))


def repeated(
    toy: Callable[..., Any], simulation: Simulation, optimum: Optimum, *arguments: Any
) -> Any:
    """``toy(key, optimum, *arguments)`` for each simulation, as one batch."""
    optimum.flat.check_unchanged()
    simulation.check(optimum.flat)

    def batch(simulation: Simulation, *arguments: Any) -> Any:
        return map_many(lambda key: toy(key, *arguments), simulation.keys())

    return staged(batch, simulation, optimum, *arguments)
