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
from jaxstat.optimize.objective import Box, Objective, Scalar, Square, Start, Vector
from jaxstat.runtime.arrays import namespace
from jaxstat.runtime.linalg import diagonal, restricted, times
from jaxstat.runtime.precision import matmul
from jaxstat.runtime.spread import Spread
from jaxstat.runtime.status import Status, flag

Values = Float[Array, " k"]

TOLERANCE = 1e-10
_MOST_ROUNDS = 12


class Restricted(NamedTuple):
    """The least cost at a target, which is infinite if the target cannot be reached.

    Attributes:
        error: how much lower it may really be.
        slope: its derivative in the target.
        reached: the quantities' values at ``position``.
    """

    position: Vector
    value: Scalar
    error: Scalar
    slope: Values
    reached: Values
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
        return Restricted(fit.position, fit.value, zeros[0], zeros, self.centre, jnp.int32(0))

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
        """Start from a solution for a target nearby."""
        start = Start(near.position + times(self.tangent, target - near.reached), near.position)
        found = (self._pinned if self.quantity.program is None else self._penalised)(
            target, start, tolerance
        )
        # A fit that is beaten here was not the best.
        beaten = found.value < self.fit.value - 1e-4 - rounding(found.value)
        return found._replace(code=found.code | flag(beaten, Status.NOT_A_MINIMUM))

    def _pinned(self, target: Values, start: Start, tolerance: Any) -> Restricted:
        (picks,), box = self.quantity.evaluate(start.position, "jacobian"), self.fit.box
        chosen, placed = picks.any(axis=0), times(picks.T, target)
        inside = (~chosen | (abs(box.clip(placed) - placed) <= 1e-9 * self.fit.widths)).all()
        pinned = box.pinned(chosen, box.clip(placed))
        stop = lowest(self.fit.objective, pinned, start, tolerance, self.fit.hessian)
        slope = self.own(stop.gradient, 0)
        return _outcome(stop, stop.value, slope, target, inside)

    def _penalised(self, target: Values, start: Start, _: Any) -> Restricted:
        """The method of multipliers (Nocedal and Wright 2006, section 17.3)."""
        epsilon = float(np.finfo(target.dtype).eps)
        allowed = max(1e-7, 30 * epsilon) * self.widths + 30 * epsilon * abs(target)

        def attempt(state: tuple[Any, ...]) -> tuple[Any, ...]:
            last, start, stiffness, count = state
            weights, pull = stiffness / self.widths**2, -last.slope
            objective = _with_penalty(self.fit.objective, self.quantity, target, pull, weights)
            stop = lowest(objective, self.fit.box, start, TOLERANCE)
            (reached,) = self.quantity.evaluate(stop.position, "value")
            miss = reached - target
            # The cost itself, carried the rest of the way along its slope.
            value = stop.value + 0.5 * jnp.sum(weights * miss**2)
            found = _outcome(stop, value, -pull - weights * miss, reached, True)
            slow = (abs(miss) > jnp.maximum(0.03 * abs(last.reached - target), allowed)).any()
            stiffness = jnp.minimum(stiffness * jnp.where(slow, 10, 1), 1e-4 / epsilon)
            return found, Start(stop.position, stop.position), stiffness, count + 1

        def missed(found: Restricted) -> Array:
            return ~(abs(found.reached - target) <= allowed).all()

        def going(state: tuple[Any, ...]) -> Array:
            return (state[3] == 0) | (missed(state[0]) & (state[3] < _MOST_ROUNDS))

        first = self.top._replace(slope=times(self.precision, target - self.centre))
        stiffness = jnp.full((), min(300, 1e-5 / epsilon), target.dtype)
        found = jax.lax.while_loop(going, attempt, (first, start, stiffness, jnp.int32(0)))[0]
        beyond = missed(found) & jnp.isfinite(found.value)
        return found._replace(
            value=jnp.where(beyond, np.inf, found.value), code=jnp.where(beyond, 0, found.code)
        )


def rounding(value: Scalar) -> Scalar:
    return 16 * float(np.finfo(value.dtype).eps) * abs(value)


def doubts(code: Array, value: Scalar) -> Array:
    """The flags that make a difference from this least cost doubtful."""
    return (code & ~np.int32(VALUE_KNOWN)) | flag(rounding(value) > 0.1, Status.LOW_PRECISION)


def _outcome(stop: Stop, value: Scalar, slope: Values, reached: Values, inside: Any) -> Restricted:
    finite = (stop.code & np.int32(Status.NOT_FINITE)) == 0
    value = jnp.where(inside & finite, value, np.inf)
    code = jnp.where(inside, stop.code, 0)
    return Restricted(stop.position, value, stop.decrement, slope, reached, code)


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
