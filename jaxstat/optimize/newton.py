"""Newton's method in a box, with a trust region behind it."""

from typing import Any, Literal, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxstat.optimize import conjugate, trust_region
from jaxstat.optimize.minimizer import Minimizer
from jaxstat.optimize.minimum import Stop
from jaxstat.optimize.objective import Box, Objective, Scalar, Square, Start, Vector
from jaxstat.optimize.trust_region import Found, Quadratic
from jaxstat.runtime.arrays import select, whole_number
from jaxstat.runtime.linalg import definite_inverse, diagonal, restricted, times
from jaxstat.runtime.spread import Spread, least_eigenvalue
from jaxstat.runtime.status import Status, flag

# Where noise in the cost stops all progress, a decrement below this will do: 0.001 of a width.
ACCEPTABLE = 1e-6
# The relative error that may be left in the variances.
_SETTLED = 1e-7
# The share of a curvature that the next step's metric remembers. A parameter that has run to where
# the cost no longer feels it would otherwise be free to run further.
MEMORY = 0.5
_FADING_STEPS, _LINGERING_STEPS = 3, 8


class Newton(Minimizer):
    """Minimise by steps of -H^-1 g.

    A step that is uphill, undefined, outside the box or too long gives way to a damped one that
    uses the magnitudes of H's eigenvalues, and that follows negative curvature off a saddle
    (Nocedal and Wright 2006, chapter 4). Where Hessians are dear, BFGS updates stand in for most
    of them. Beyond 256 coordinates, steps come from conjugate gradients, and H is never formed.

    Args:
        tolerance: the most that a full step may still promise to lower the cost by. The run also
            goes on until the curvature has stopped changing.
        max_steps: the most steps to take.
        hessian: ``"exact"``, or ``"differences"`` of gradients.

    Example:
        >>> minimum = js.optimize.Newton().minimize(lambda x: jnp.sum(x - jnp.log(x)), [3.0])
        >>> round(float(minimum.position[0]), 6), minimum.ok
        (1.0, True)
    """

    tolerance: float = eqx.field(default=1e-10, static=True)
    max_steps: int = eqx.field(default=1000, static=True)
    hessian: Literal["exact", "differences"] = eqx.field(default="exact", static=True)

    def __check_init__(self) -> None:
        whole_number("max_steps", self.max_steps, 1)
        if self.hessian not in ("exact", "differences"):
            raise ValueError(f"hessian must be 'exact' or 'differences', not {self.hessian!r}.")

    @property
    def differences(self) -> bool:
        return self.hessian == "differences"

    def solve(
        self, objective: Objective, box: Box, start: Start, reach: Any = None, approach: Any = None
    ) -> Stop:
        """The pure core.

        Args:
            reach: give up at once if the first decrement is above this.
            approach: if it is above 0, this is the metric's memory; the first step is no longer
                than the start is; and the run ends once the curvature is roughly steady.
        """
        if objective.hessian is None:
            return conjugate.solve(objective, box, start, self.tolerance, self.max_steps, reach)
        run = _Run(
            objective, box, start, self.tolerance, self.max_steps, reach=reach, approach=approach
        )
        return run.conclude(run.iterate())


def lowest(
    objective: Objective, box: Box, start: Start, tolerance: Any, matrix: Square | None = None
) -> Stop:
    """For a caller that wants only the least value, and no errors.

    ``matrix`` is a guess at the Hessian, which saves taking it where that is dear.
    """
    if objective.hessian is None:
        return conjugate.solve(objective, box, start, tolerance, Newton.max_steps, strict=False)
    run = _Run(objective, box, start, tolerance, Newton.max_steps, False, matrix)
    return run.conclude(run.iterate())


class _State(NamedTuple):
    """The best point so far, Newton's step from it, and the point to try next.

    Attributes:
        full: whether the trial is that step, undamped.
        exact: whether the trial is to have its Hessian taken.
        change: the greatest relative change in a variance over the last step.
        fading: how many steps in a row have gained a steady share of the last one's gain.
        lingering: how long the gains have been too small to see.
    """

    here: Quadratic
    inverse: Square
    step: Vector
    decrement: Scalar
    change: Scalar
    trial: Vector
    radius: Scalar
    size: Scalar
    escaping: Vector
    fading: Array
    lingering: Array
    steps: Array
    full: Array
    exact: Array
    converged: Array
    stationary: Array
    going: Array


class _Run(NamedTuple):
    objective: Objective
    box: Box
    start: Start
    tolerance: Any
    max_steps: int
    strict: bool = True
    matrix: Square | None = None
    reach: Any = None
    approach: Any = None

    def iterate(self) -> _State:
        x = self.box.clip(self.start.position)
        unknown, zero, no = jnp.full((), np.inf, x.dtype), jnp.int32(0), jnp.bool(False)
        matrix = jnp.zeros(2 * x.shape, x.dtype) if self.matrix is None else self.matrix
        zeros, nothing = jnp.zeros_like(x), jnp.zeros((), x.dtype)
        state = _State(
            here=Quadratic(x, unknown, zeros, matrix, self.box.fixed, zeros, nothing, nothing),
            inverse=matrix * np.nan,
            step=zeros,
            decrement=unknown,
            change=unknown,
            trial=x,
            radius=unknown,
            size=nothing,
            escaping=zeros,
            fading=zero,
            lingering=zero,
            steps=zero,
            full=no,
            exact=no | (self.matrix is None),
            converged=no,
            stationary=no,
            going=~no,
        )
        return jax.lax.while_loop(lambda state: state.going, self.advance, state)

    def evaluate(self, state: _State) -> list[Array]:
        objective, old = self.objective, state.here
        if not objective.dear:
            return objective.hessian(state.trial)

        def updated(x: Vector) -> list[Array]:
            value, gradient = objective.gradient(x)
            moved, turned = x - old.position, gradient - old.gradient
            expected = times(old.matrix, moved)
            found, foreseen = jnp.sum(turned * moved), jnp.sum(expected * moved)
            change = jnp.outer(turned, turned) / found - jnp.outer(expected, expected) / foreseen
            return [value, gradient, old.matrix + jnp.where(state.full & (found > 0), change, 0)]

        return jax.lax.cond(state.exact, objective.hessian, updated, state.trial)

    def advance(self, state: _State) -> _State:
        box, old, epsilon = self.box, state.here, float(np.finfo(state.trial.dtype).eps)
        value, gradient, matrix = self.evaluate(state)
        if self.strict:
            gradient = jnp.where(box.fixed, 0, gradient)
        moving = ~box.fixed
        matrix = restricted(matrix, moving) if self.strict else matrix
        finite = jnp.isfinite(value + jnp.sum(0 * gradient[None] + 0 * matrix))
        exact = state.exact | (not self.objective.dear)

        # Judge the trial. Where values are too noisy to show a gain, the slope still does.
        moved = state.trial - old.position
        fall, promise = old.value - value, old.promise(moved)
        level = abs(jnp.sum(gradient * moved)) < 0.3 * state.decrement
        good = (fall >= trust_region.ENOUGH * promise - old.rounding) | ~state.full
        good = finite & (good | (level & (abs(fall) + promise < ACCEPTABLE * state.size)))
        size = jnp.where(finite, jnp.maximum(state.size, jnp.minimum(abs(value), 1)), state.size)
        tolerance = self.tolerance * (size if self.strict else 1)
        approaches = self.approach is not None and self.approach > 0
        memory = MEMORY if self.approach is None else jnp.maximum(self.approach, MEMORY)
        held = box.holds(state.trial, gradient, diagonal(matrix), 1e-10 * size)
        recent = jnp.maximum(abs(diagonal(matrix)), memory * old.curvatures)
        new = Quadratic.of(state.trial, value, gradient, matrix, held, recent)
        here = select(good, new, old)
        noise = here.noise
        length = jnp.sqrt(jnp.sum(old.curvatures * moved**2))
        radius = jnp.where(
            good & (fall > 0.6 * promise - old.rounding),
            jnp.maximum(state.radius, 3 * length),
            jnp.where(
                good, jnp.where(fall > 0.3 * promise, state.radius, 0.6 * length), length / 3
            ),
        )
        radius = jnp.where(length > 0, radius, state.radius)
        if self.approach is not None:
            extent = jnp.sqrt(jnp.sum(jnp.where(moving, recent, 0) * state.trial**2))
            first = approaches & (old.value == np.inf) & (extent > 0)
            radius = jnp.where(first, jnp.maximum(extent, 1e-3 * jnp.sqrt(abs(value))), radius)

        # Newton's step from the better of the two points.
        free = ~here.held
        inverse = definite_inverse(restricted(here.matrix, free))
        variances, curvatures = diagonal(inverse), diagonal(here.matrix)
        regular = variances * curvatures < 1 / least_eigenvalue(value.dtype)
        step = -times(inverse, jnp.where(free, here.gradient, 0))
        decrement = -0.5 * jnp.sum(step * here.gradient)
        positive = (regular | here.held).all() & jnp.isfinite(decrement)
        trial = here.position + step
        inside = ((trial >= box.low) & (trial <= box.high)).all()

        growth = variances / diagonal(state.inverse)
        change = jnp.where(good, jnp.nan_to_num(abs(growth - 1), nan=np.inf).max(), state.change)
        converged = good & positive & (decrement <= tolerance + noise)
        if self.strict:
            converged &= self.steady(state, decrement, change, noise)
            converged |= approaches & good & (change < 1e-3) & (decrement < state.decrement)
            converged &= state.full & exact
        else:
            converged &= inside
        fades = good & state.full & positive
        fades &= (decrement > 0.05 * state.decrement) & (decrement < state.decrement)
        runs = (growth > 1.2) & (step * state.step > 0.8 * state.step**2)
        fading = jnp.where(fades & runs.any(), state.fading + 1, 0)
        escapes = (fading >= _FADING_STEPS) & (decrement < 100 * ACCEPTABLE)
        escaping = jnp.where(escapes, runs * jnp.sign(step), state.escaping)
        gone = escapes & (decrement <= 1e-10)

        # Choose the next trial.
        begun = here.value < np.inf
        trusted = jnp.sum(here.curvatures * step**2) <= radius**2
        steep = trust_region.underrated(fall, state.decrement, old)
        steep &= state.full & (decrement > 0.3 * state.decrement)
        full = good & positive & inside & (trusted | (decrement <= here.rounding)) & ~steep
        ends = converged | gone | ~begun
        # Only an exact Hessian is searched with.
        searches = ~full & ~ends & exact
        plain = Found(jnp.where(full, trial, here.position), radius, decrement, good & False, ends)
        found = jax.lax.cond(
            searches,
            lambda: trust_region.search(self.objective.value, box, here, radius, ~finite),
            lambda: plain,
        )

        tiny = here.rounding + tolerance * (epsilon if self.strict else 1)
        left = jnp.where(positive & inside, decrement, found.decrement)
        idle = (left <= tiny) & ~found.saddle
        # A remembered curvature can make a slope look like nothing.
        forgets = (
            searches & (idle | found.stalled) & (here.curvatures > 1e3 * abs(curvatures)).any()
        )
        here = here._replace(curvatures=jnp.where(forgets, abs(curvatures), here.curvatures))
        lingering = jnp.where(idle & ~forgets, state.lingering + jnp.where(positive, 1, 3), 0)
        stops = (found.stalled & ~forgets) | (lingering >= _LINGERING_STEPS)
        acceptable = left <= jnp.maximum(ACCEPTABLE * size, tolerance) + noise
        stationary = stops & acceptable & ~found.saddle & begun
        converged |= stationary & positive & ~gone & ((change < 0.2) | (not self.strict))
        if self.reach is not None:
            stops |= (state.steps == 0) & (left > self.reach + noise)
        retries = ~begun & (state.steps == 0)
        slows = (decrement > 0.25 * state.decrement) | (
            self.strict & (decrement <= 100 * tolerance)
        )
        return _State(
            here=here,
            inverse=inverse,
            step=step,
            decrement=decrement,
            change=change,
            trial=jnp.where(retries, box.clip(self.start.fallback), found.position),
            radius=found.radius,
            size=size,
            escaping=escaping,
            fading=fading,
            lingering=lingering,
            steps=state.steps + 1,
            full=full,
            exact=~full | slows,
            converged=converged,
            stationary=stationary,
            going=(~stops & (state.steps < self.max_steps)) | retries,
        )

    def steady(self, state: _State, decrement: Scalar, change: Scalar, noise: Scalar) -> Array:
        """Whether the curvature has stopped changing, as it never does on the way to infinity."""
        epsilon = float(np.finfo(change.dtype).eps)
        settled = change**2 * decrement <= max(_SETTLED, 10 * epsilon) ** 2 * state.decrement
        stagnant = (decrement <= noise) & (decrement >= 0.25 * state.decrement)
        steady = (change < 0.05) & (settled | stagnant)
        # Beside a BFGS matrix, a change says only that the step was no longer than the curvature.
        fast = decrement < 0.05 * state.decrement
        return steady | (self.objective.dear & fast & (change < 0.5))

    def conclude(self, state: _State) -> Stop:
        here, free, converged = state.here, ~state.here.held, state.converged
        finite = here.value < np.inf
        escaping = jnp.where(converged, 0, state.escaping)
        escapes = (escaping != 0).any()
        # The last step is too short to need checking, and squares the error.
        step = jnp.where(converged, state.step, 0)

        def irregular() -> Spread:
            spread = Spread.of(restricted(here.matrix, free)).without(escaping != 0)
            # Where the curvature vanishes only in the limit, as that of x^4 does.
            vanishing = state.stationary & ~spread.unconstrained.any()
            inflation = jnp.where(free, diagonal(spread.finite), 0)
            return spread.without(vanishing & (inflation >= inflation.max()))

        spread = None
        if self.strict:
            spread = jax.lax.cond(converged, lambda: Spread.regular(state.inverse), irregular)
            spread = spread._replace(finite=restricted(spread.finite, free, 0))
        code = flag(~finite, Status.NOT_FINITE) | flag(escapes, Status.UNBOUNDED)
        rest = finite & ~converged & ~escapes
        code |= flag(rest & state.stationary, Status.UNCONSTRAINED)
        code |= flag(rest & ~state.stationary, Status.NOT_CONVERGED)
        return Stop(
            code=code,
            position=self.box.clip(here.position + step),
            value=jnp.where(finite, here.value - here.promise(step), np.nan),
            gradient=here.gradient + times(here.matrix, step),
            decrement=here.promise(step),
            held=here.held,
            escaping=escaping,
            steps=state.steps,
            hessian=here.matrix,
            spread=spread,
        )
