"""The best fit when some quantities are held at given values."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxstat.likelihood.optimum import Optimum
from jaxstat.likelihood.problem import Problem
from jaxstat.likelihood.quantity import Quantity
from jaxstat.optimize import conjugate
from jaxstat.optimize.minimum import VALUE_KNOWN, Stop
from jaxstat.optimize.newton import lowest
from jaxstat.optimize.objective import Box, Objective, Scalar, Square, Start, Vector, rounding
from jaxstat.runtime.arrays import namespace, select
from jaxstat.runtime.linalg import diagonal, restricted, times
from jaxstat.runtime.precision import matmul
from jaxstat.runtime.spread import Spread
from jaxstat.runtime.status import Status, flag

Values = Float[Array, " k"]

TOLERANCE = 1e-10
_MOST_ROUNDS = 60


class Restricted(NamedTuple):
    """The least cost at a target, which is infinite if the target cannot be reached.

    Attributes:
        error: how much lower it may really be.
        slope: its derivative in the target.
        reached: the quantities' values at ``position``, which is as near as they could be taken.
        nearest: the least cost there.
    """

    position: Vector
    value: Scalar
    error: Scalar
    slope: Values
    reached: Values
    nearest: Scalar
    code: Array


class Anchor(NamedTuple):
    """A fit, as a core that asks about it takes it: the arrays are packed, to be sent at once."""

    problem: Problem
    rows: Float[Array, "rows d"]
    value: Scalar

    @classmethod
    def of(cls, optimum: Optimum) -> "Anchor":
        stop, box = optimum.solution.stop, optimum.solution.box
        rows: list[Any] = [stop.position, stop.gradient, stop.escaping, *box, stop.held]
        periods = optimum.solution.periods
        rows = [row[None] for row in (*rows, stop.escaping * 0 if periods is None else periods)]
        if stop.spread is not None:
            rows += [stop.hessian, stop.spread.finite]
        return cls(optimum.problem, namespace(*rows).concatenate(rows), stop.value)

    def surroundings(self) -> "Surroundings":
        z, gradient, escaping, low, high, held, periods = self.rows[:7]
        objective, box, size = self.problem.programs().cost.objective(), Box(low, high), len(z)
        guess = 0.25 * jnp.where(z == 0, 1, abs(z))
        if len(self.rows) == 7:
            hessian, covariance = None, None
            widths = conjugate.widths(lambda v: objective.product(z, v), guess, 6)
        else:
            hessian, covariance = self.rows[7 : 7 + size], self.rows[7 + size :]
            usable = (held == 0) & (escaping == 0) & (diagonal(covariance) > 0)
            own = (abs(diagonal(hessian)) + gradient**2) ** -0.5
            widths = jnp.where((escaping == 0) & (own < np.inf), own, guess)
            widths = jnp.where(usable, jnp.sqrt(diagonal(covariance)), widths)
            scale = jnp.where(usable, 1, jnp.where(box.fixed, 0, widths))
            covariance = restricted(covariance, usable) * scale[:, None] * scale[None]
        widths = jnp.where(box.fixed, 0, widths)
        return Surroundings(
            objective, box, z, self.value, escaping, periods, widths, hessian, covariance
        )


class Surroundings(NamedTuple):
    """A fit's cost, and a guess at its shape that is finite even where the errors are not."""

    objective: Objective
    box: Box
    position: Vector
    value: Scalar
    escaping: Vector
    periods: Vector
    widths: Vector
    hessian: Square | None
    covariance: Square | None

    def profile(self, quantity: Quantity) -> "Profile":
        centre, jacobian = quantity.evaluate(self.position, "value", "jacobian")
        if self.covariance is None:
            crossed = (jacobian * self.widths[None] ** 2).T
        else:
            crossed = matmul(self.covariance, jacobian.T)
        covariance = matmul(jacobian, crossed)
        if len(centre) == 1:
            precision = jnp.where(covariance > 0, 1 / covariance, 0)
        else:
            precision = Spread.of(covariance).finite
        # A function may be flat just at the fit.
        flat = 0.25 * jnp.where(centre == 0, 1, abs(centre))
        widths = jnp.where(diagonal(covariance) > 0, jnp.sqrt(diagonal(covariance)), flat)
        return Profile(
            self, quantity, centre, widths, covariance, precision, matmul(crossed, precision)
        )


class Profile(NamedTuple):
    """The least cost as a function of some quantities.

    Attributes:
        tangent: how the best point first moves with them.
    """

    fit: Surroundings
    quantity: Quantity
    centre: Values
    widths: Values
    covariance: Float[Array, "k k"]
    precision: Float[Array, "k k"]
    tangent: Float[Array, "d k"]

    @property
    def top(self) -> Restricted:
        fit = self.fit
        zeros = jnp.zeros_like(self.centre)
        return Restricted(
            fit.position, fit.value, zeros[0], zeros, self.centre, fit.value, jnp.int32(0)
        )

    def own(self, vector: Vector, otherwise: float) -> Values:
        """The entries of a vector over the coordinates, if the quantities are coordinates."""
        if self.quantity.program is not None:
            return jnp.full_like(self.centre, otherwise)
        return self.quantity.evaluate(vector, "value")[0]

    def room(self, direction: Values) -> Scalar:
        """How many times ``direction`` they can move, before a bound or half of a turn."""
        low, high = self.own(self.fit.box.low, -np.inf), self.own(self.fit.box.high, np.inf)
        periods = self.own(self.fit.periods, 0)
        room = jnp.where(direction > 0, high - self.centre, self.centre - low)
        room = jnp.where(periods > 0, periods / 2, room)
        return jnp.where(direction == 0, np.inf, room / abs(direction)).min()

    def at(self, target: Values, near: Restricted, tolerance: Any = TOLERANCE) -> Restricted:
        """Follow the profile from a solution nearby. A flag says that it may go further."""
        follow = self._pinned if self.quantity.program is None else self._penalised
        found = follow(target, near._replace(value=near.nearest, code=0 * near.code), tolerance)
        # A fit that is beaten here was not the best.
        beaten = found.nearest < self.fit.value - 1e-4 - rounding(found.nearest)
        return found._replace(code=found.code | flag(beaten, Status.NOT_A_MINIMUM))

    def _pinned(self, target: Values, near: Restricted, tolerance: Any) -> Restricted:
        """Where the cost is not finite at the start, go part of the way first."""
        fit, (picks,) = self.fit, self.quantity.evaluate(near.position, "jacobian")
        chosen, hair = picks.any(axis=0), _hair(self.widths, target)
        low, high = self.own(fit.box.low, -np.inf), self.own(fit.box.high, np.inf)
        end, bounded = jnp.clip(target, low, high), ((target <= low) | (target >= high)).any()

        def attempt(state: tuple[Any, ...]) -> tuple[Any, ...]:
            last, share, count, _ = state
            goal = jnp.where(share == 1, end, last.reached + share * (end - last.reached))
            start = Start(last.position + times(self.tangent, goal - last.reached), last.position)
            box = fit.box.pinned(chosen, times(picks.T, goal))
            stop = lowest(fit.objective, box, start, tolerance, fit.hessian)
            found = _outcome(stop, stop.value, self.own(stop.gradient, 0), goal)
            good = jnp.isfinite(stop.value)
            # A bound where only the derivatives fail is best approached all at once.
            shorter = jnp.where((share == 1) & bounded, 0.999, share / 3)
            following = jnp.where(good, jnp.minimum(2 * share, 1), shorter)
            return select(good, found, last), following, count + 1, good & (share == 1)

        def going(state: tuple[Any, ...]) -> Array:
            last, share, count, done = state
            return (
                ~done
                & (count < _MOST_ROUNDS)
                & ((count == 0) | (share * abs(end - last.reached) > hair).any())
            )

        start = near, jnp.ones((), target.dtype), jnp.int32(0), jnp.bool(False)
        found, _, _, done = jax.lax.while_loop(going, attempt, start)
        arrived = done | (abs(end - found.reached) <= 1e3 * hair).all()
        there = jnp.where(chosen, times(picks.T, end), found.position)
        value = jax.lax.cond(done, lambda: found.value, lambda: fit.objective.value(there))
        possible = arrived & (abs(end - target) <= hair).all() & jnp.isfinite(value)
        return found._replace(
            value=jnp.where(possible, value, np.inf),
            code=found.code | flag(~arrived, Status.NOT_FINITE),
        )

    def _penalised(self, target: Values, near: Restricted, _: Any) -> Restricted:
        """The method of multipliers (Nocedal and Wright 2006, 17.3), a few widths at a time.

        A function's width may change by orders of magnitude on the way, so it is measured anew.
        """
        fit, epsilon = self.fit, float(np.finfo(target.dtype).eps)

        def widths(z: Vector) -> Values:
            jacobian, hessians = self.quantity.evaluate(z, "jacobian", "hessians")
            assert fit.covariance is not None
            own = jnp.sqrt(abs(jnp.sum(matmul(jacobian, fit.covariance) * jacobian, axis=1)))
            own += 0.5 * abs(hessians * fit.covariance[None]).sum(axis=(1, 2))
            return jnp.where((own > 0) & (own < np.inf), own, self.widths)

        def attempt(walk: _Walk) -> _Walk:
            last, remaining = walk.last, target - walk.last.reached
            step = remaining * jnp.minimum(walk.stride / (abs(remaining) / walk.widths).max(), 1)
            scale = jnp.maximum(abs(step), 0.3 * abs(last.reached - self.centre))
            scale = jnp.where(scale > 0, jnp.minimum(scale, walk.widths), walk.widths)
            goal, weights = last.reached + step, walk.stiffness / scale**2
            pull = jnp.clip(-last.slope, -weights * scale, weights * scale)
            objective = _with_penalty(fit.objective, self.quantity, goal, pull, weights)
            stop = lowest(objective, fit.box, Start(last.position, last.position), TOLERANCE)
            (reached,) = self.quantity.evaluate(stop.position, "value")
            # Whatever it reached, this is the best point with those values.
            miss, local = reached - goal, widths(stop.position)
            value = stop.value - jnp.sum(miss * (pull + 0.5 * weights * miss))
            found, good = (
                _outcome(stop, value, -pull - weights * miss, reached),
                jnp.isfinite(value),
            )
            allowed = _hair(100 * jnp.minimum(scale, local), target)
            followed = good & (abs(miss) <= 0.1 * abs(step) + allowed).all()
            still = (abs(stop.position - last.position) <= 1e-4 * fit.widths).all()
            still |= (abs(reached - last.reached) <= 1e-9 * abs(miss)).all()
            # As exp(x) does on its way to 0, it may follow for ever, and get no nearer.
            spent = ((local < walk.widths) & (local < 1e-30 * abs(remaining))).all()
            stiffness = jnp.minimum(walk.stiffness * jnp.where(followed, 1, 10), 1e-5 / epsilon)
            return _Walk(
                select(good, found, last),
                jnp.where(good, local, walk.widths),
                walk.stride * jnp.where(followed, 2, jnp.where(good, 1, 0.2)),
                stiffness,
                jnp.where(good & ((still & ~followed) | spent), walk.stuck + 1, 0),
                walk.rounds + 1,
                good & (abs(reached - target) <= allowed).all(),
            )

        one, zero = jnp.ones((), target.dtype), jnp.int32(0)
        first = min(300, 1e-5 / epsilon) * one
        walk = _Walk(near, widths(near.position), 3 * one, first, zero, zero, jnp.bool(False))
        walk = jax.lax.while_loop(
            lambda walk: ~walk.done & (walk.stuck < 3) & (walk.rounds < _MOST_ROUNDS), attempt, walk
        )
        # One that more force does not move is at the end of its range.
        found, ended = walk.last, walk.done | (walk.stuck >= 3)
        value = found.nearest + jnp.sum(found.slope * (target - found.reached))
        return found._replace(
            value=jnp.where(walk.done, value, np.inf),
            code=found.code | flag(~ended, Status.NOT_CONVERGED),
        )


class _Walk(NamedTuple):
    last: Restricted
    widths: Values
    stride: Scalar
    stiffness: Scalar
    stuck: Array
    rounds: Array
    done: Array


def _hair(widths: Values, values: Values) -> Values:
    """A distance too small to matter, or to be seen."""
    epsilon = float(np.finfo(values.dtype).eps)
    return max(1e-9, epsilon) * widths + 8 * epsilon * abs(values)


def doubts(code: Array, value: Scalar) -> Array:
    """The flags that make a difference from this least cost doubtful."""
    return (code & ~np.int32(VALUE_KNOWN)) | flag(rounding(value) > 0.1, Status.LOW_PRECISION)


def _outcome(stop: Stop, value: Scalar, slope: Values, reached: Values) -> Restricted:
    return Restricted(stop.position, value, stop.decrement, slope, reached, value, stop.code)


def _with_penalty(
    objective: Objective, quantity: Quantity, target: Values, pull: Values, weights: Values
) -> Objective:
    def penalty(values: Values) -> Scalar:
        return jnp.sum((values - target) * (pull + 0.5 * weights * (values - target)))

    def hessian(z: Vector) -> list[Array]:
        value, gradient, matrix = objective.hessian(z)
        values, jacobian, hessians = quantity.evaluate(z, "value", "jacobian", "hessians")
        force = pull + weights * (values - target)
        bent = (force[:, None, None] * hessians).sum(0) + matmul(
            jacobian.T * weights[None], jacobian
        )
        return [value + penalty(values), gradient + times(jacobian.T, force), matrix + bent]

    def value(z: Vector) -> Scalar:
        return objective.value(z) + penalty(quantity.evaluate(z, "value")[0])

    return Objective(value, lambda z: hessian(z)[:2], hessian)
