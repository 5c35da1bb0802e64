"""The loop of Newton's method with a dense Hessian, and its verdict."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxstat.optimize import trust_region
from jaxstat.optimize.minimum import Stop
from jaxstat.optimize.objective import Box, Objective, Scalar, Square, Start, Vector
from jaxstat.optimize.trust_region import Found, Quadratic
from jaxstat.runtime.arrays import select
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
_FADING_STEPS, _LINGERING_STEPS, _MANY_STEPS = 3, 8, 12


class _Step(NamedTuple):
    """Newton's step for the coordinates that are not held, and whether it stays in the box."""

    inverse: Square
    step: Vector
    decrement: Scalar
    positive: Array
    inside: Array

    @classmethod
    def of(cls, here: Quadratic, box: Box) -> "_Step":
        inverse = definite_inverse(restricted(here.matrix, ~here.held))
        regular = diagonal(inverse) * diagonal(here.matrix) < 1 / least_eigenvalue(inverse.dtype)
        step = -times(inverse, jnp.where(here.held, 0, here.gradient))
        decrement, end = -0.5 * jnp.sum(step * here.gradient), here.position + step
        positive = (regular | here.held).all() & jnp.isfinite(decrement)
        return cls(inverse, step, decrement, positive, ((end >= box.low) & (end <= box.high)).all())


class _Tried(NamedTuple):
    """The better of the old point and the trial. ``shy`` says that the trial was not finite."""

    here: Quadratic
    good: Array
    shy: Array
    radius: Scalar
    size: Scalar


class _State(NamedTuple):
    """The best point so far, Newton's step from it, and the point to try next.

    Attributes:
        full: whether the trial is that step, undamped.
        exact: whether the trial is to have its Hessian taken.
        change: the greatest relative change in a variance over the last step.
        size: the greatest size that the cost has had, up to 1. Tolerances are shares of it.
        fading: how many steps in a row have gained a steady share of the last one's gain.
        lingering: how long the gains have been too small to see.
    """

    here: Quadratic
    last: _Step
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
    ridged: Array
    converged: Array
    stationary: Array
    going: Array


class Run(NamedTuple):
    """One run. Unless it is ``strict``, only the least value is wanted; see `Newton.solve`."""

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
            last=_Step(matrix * np.nan, zeros, unknown, no, no),
            change=nothing,
            trial=x,
            radius=unknown,
            size=nothing,
            escaping=zeros,
            fading=zero,
            lingering=zero,
            steps=zero,
            full=no,
            exact=no | (self.matrix is None),
            ridged=no,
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
        """Judge the trial, find Newton's step from the better point, and choose the next trial."""
        tried = self.judge(state)
        here, good, radius = tried.here, tried.good, tried.radius
        new, exact = _Step.of(here, self.box), state.exact | (not self.objective.dear)
        tolerance = self.tolerance * (tried.size if self.strict else 1)

        growth = diagonal(new.inverse) / diagonal(state.last.inverse)
        change = jnp.nan_to_num(abs(growth - 1), nan=np.inf).max()
        change = jnp.where(good & (state.here.value < np.inf), change, state.change)
        converged = good & new.positive & (new.decrement <= tolerance + here.noise)
        if self.strict:
            converged &= self.steady(state, new.decrement, change, here.noise)
            near = good & (change < 1e-3) & (new.decrement < state.last.decrement)
            converged = (converged | (self.approaches & near)) & state.full & exact
        else:
            converged &= new.inside

        # On the way to infinity, each step is as long as the last and gains a steady share less.
        share = new.decrement / state.last.decrement
        runs = (growth > 1.2) & (new.step * state.last.step > 0.8 * state.last.step**2)
        fades = good & state.full & new.positive & (share > 0.05) & (share < 1) & runs.any()
        fading = jnp.where(fades, state.fading + 1, 0)
        escapes = (fading >= _FADING_STEPS) & (new.decrement < 100 * ACCEPTABLE)
        gone = escapes & (new.decrement <= 1e-10)

        begun = here.value < np.inf
        trusted = jnp.sum(here.curvatures * new.step**2) <= radius**2
        trusted |= new.decrement <= here.rounding
        steep = trust_region.underrated(state.here.value - here.value, state.last.decrement, here)
        full = good & new.positive & new.inside & trusted & ~(steep & state.full & (share > 0.3))
        ends = converged | gone | ~begun
        # Only an exact Hessian is searched with.
        searches = ~full & ~ends & exact
        trial = here.position + jnp.where(full, new.step, 0)
        found = jax.lax.cond(
            searches,
            lambda: trust_region.search(self.objective.value, self.box, here, radius, tried.shy),
            lambda: Found(trial, radius, new.decrement, jnp.bool(False), ends, jnp.bool(False)),
        )

        left = jnp.where(new.positive & new.inside, new.decrement, found.decrement)
        tiny = tolerance * (float(np.finfo(left.dtype).eps) if self.strict else 1)
        idle = (left <= here.rounding + tiny) & ~found.saddle
        # A remembered curvature can make a slope look like nothing.
        own = abs(diagonal(here.matrix))
        forgets = searches & (idle | found.stalled) & (here.curvatures > 1e3 * own).any()
        lingering = jnp.where(idle & ~forgets, state.lingering + jnp.where(new.positive, 1, 3), 0)
        stops = (found.stalled & ~forgets) | (lingering >= _LINGERING_STEPS)
        acceptable = left <= jnp.maximum(ACCEPTABLE * tried.size, tolerance) + here.noise
        stationary = stops & acceptable & ~found.saddle & begun
        converged |= stationary & new.positive & ~gone & ((change < 0.2) | (not self.strict))
        if self.reach is not None:
            stops |= (state.steps == 0) & (left > self.reach + here.noise)
        retries = ~begun & (state.steps == 0)
        return _State(
            here=here._replace(curvatures=jnp.where(forgets, own, here.curvatures)),
            last=new,
            change=change,
            trial=jnp.where(retries, self.box.clip(self.start.fallback), found.position),
            radius=found.radius,
            size=tried.size,
            escaping=jnp.where(escapes, runs * jnp.sign(new.step), state.escaping),
            fading=fading,
            lingering=lingering,
            steps=state.steps + 1,
            full=full,
            exact=~full | (share > 0.25) | (self.strict & (new.decrement <= 100 * tolerance)),
            ridged=state.ridged | found.ridged,
            converged=converged,
            stationary=stationary,
            going=(~stops & (state.steps < self.max_steps)) | retries,
        )

    def judge(self, state: _State) -> _Tried:
        x, old, moving = state.trial, state.here, ~self.box.fixed
        value, gradient, matrix = self.evaluate(state)
        if self.strict:
            gradient, matrix = jnp.where(moving, gradient, 0), restricted(matrix, moving)
        finite = jnp.isfinite(value + jnp.sum(0 * gradient[None] + 0 * matrix))
        moved = x - old.position
        fall, promise = old.value - value, old.promise(moved)
        # A trial that is not Newton's step has passed the search's test already.
        good = (fall >= trust_region.ENOUGH * promise - old.rounding) | ~state.full
        # Where values are too noisy to show a gain, the slope still does.
        level = abs(jnp.sum(gradient * moved)) < 0.3 * state.last.decrement
        good = finite & (good | (level & (abs(fall) + promise < ACCEPTABLE * state.size)))

        size = jnp.where(finite, jnp.maximum(state.size, jnp.minimum(abs(value), 1)), state.size)
        held = self.box.holds(x, gradient, diagonal(matrix), 1e-10 * size)
        memory = MEMORY if self.approach is None else jnp.maximum(self.approach, MEMORY)
        recent = jnp.maximum(abs(diagonal(matrix)), memory * old.curvatures)
        length = jnp.sqrt(jnp.sum(old.curvatures * moved**2))
        radius = jnp.where(fall > 0.3 * promise, state.radius, 0.6 * length)
        roomy = fall > 0.6 * promise - old.rounding
        radius = jnp.where(roomy, jnp.maximum(state.radius, 3 * length), radius)
        radius = jnp.where(length > 0, jnp.where(good, radius, length / 3), state.radius)
        if self.approach is not None:
            extent = jnp.sqrt(jnp.sum(jnp.where(moving, recent, 0) * x**2))
            first = self.approaches & (old.value == np.inf) & (extent > 0)
            radius = jnp.where(first, jnp.maximum(extent, 1e-3 * jnp.sqrt(abs(value))), radius)
        new = Quadratic.of(x, value, gradient, matrix, held, recent)
        return _Tried(select(good, new, old), good, ~finite, radius, size)

    @property
    def approaches(self) -> Any:
        return self.approach is not None and self.approach > 0

    def steady(self, state: _State, decrement: Scalar, change: Scalar, noise: Scalar) -> Array:
        """Whether the curvature has stopped changing, as it never does on the way to infinity."""
        epsilon = float(np.finfo(change.dtype).eps)
        settled = change**2 * decrement <= max(_SETTLED, 10 * epsilon) ** 2 * state.last.decrement
        stagnant = (decrement <= noise) & (decrement >= 0.25 * state.last.decrement)
        steady = (change < 0.05) & (settled | stagnant)
        # Beside a BFGS matrix, a change says only that the step was no longer than the curvature.
        fast = decrement < 0.05 * state.last.decrement
        return steady | (self.objective.dear & fast & (change < 0.5))

    def levels_off(self, state: _State) -> Vector:
        """The way in which each coordinate can go far for nothing, if there is just one.

        Far along an asymptote, derivatives are mostly rounding, and can pass for a minimum's.
        """
        here, size = state.here, len(state.trial)
        width = jnp.where(state.converged, jnp.sqrt(diagonal(state.last.inverse)), 0)
        length = jnp.maximum(3 * abs(here.position), width)
        allowed = jnp.where(state.converged, 1e-7, 1e-5) * state.size + here.rounding

        def is_level(lane: Array) -> Array:
            move = jnp.where(jnp.arange(size) == lane % size, length, 0)
            far = here.position + jnp.where(lane < size, -move, move)
            rise = self.objective.value(self.box.clip(far)) - here.value
            return (self.box.clip(far) == far).all() & (rise < allowed) & (rise > -1e-3)

        down, up = jax.lax.map(is_level, jnp.arange(2 * size)).reshape(2, size)
        outward = jnp.where(here.position > 0, up & ~down, down & ~up)
        return jnp.where(outward & ~here.held, jnp.sign(here.position), 0)

    def conclude(self, state: _State) -> Stop:
        here, free, converged = state.here, ~state.here.held, state.converged
        finite = here.value < np.inf
        escaping = jnp.where(converged, 0, state.escaping)
        if self.strict:
            width = jnp.sqrt(diagonal(state.last.inverse))
            remote = ((abs(here.position) > 1e4) & ~(width < abs(here.position))).any()
            doubted = (~converged | (state.steps > _MANY_STEPS) | remote) & (escaping == 0).all()
            doubted &= finite & (state.steps > 1)
            escaping = jax.lax.cond(doubted, lambda: self.levels_off(state), lambda: escaping)
        escapes = (escaping != 0).any()
        converged &= ~escapes
        # The last step is too short to need checking, and squares the error.
        step = jnp.where(converged, state.last.step, 0)

        def irregular() -> Spread:
            spread = Spread.of(restricted(here.matrix, free)).without(escaping != 0)
            # Where the curvature vanishes only in the limit, as that of x^4 does.
            vanishing = state.stationary & ~spread.unconstrained.any()
            inflation = jnp.where(free, diagonal(spread.finite), 0)
            return spread.without(vanishing & (inflation >= inflation.max()))

        spread = None
        if self.strict:
            spread = jax.lax.cond(converged, lambda: Spread.regular(state.last.inverse), irregular)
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
            ridged=state.ridged,
        )
