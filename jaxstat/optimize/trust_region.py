"""A safe step, for when Newton's own is not one: shorter, downhill, and inside the box."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxstat.optimize.objective import Box, Cost, Mask, Scalar, Square, Vector
from jaxstat.runtime.linalg import diagonal, eigh, restricted, times
from jaxstat.runtime.spread import least_eigenvalue

# A step must gain this share of what the quadratic promised.
ENOUGH = 0.1
_MOST_TRIALS, _MOST_DOUBLINGS, _DAMPINGS = 100, 40, 64
# A step that cannot land on a bound, as the cost is not defined there, goes this far towards it.
_SHY = 0.9


class Quadratic(NamedTuple):
    """The cost near a point.

    Attributes:
        held: the coordinates that are not to move.
        curvatures: the size of each diagonal entry, or of a recent one that was larger.
        noise: the decrement that rounding alone may leave.
        rounding: how much the value may change by rounding alone.
    """

    position: Vector
    value: Scalar
    gradient: Vector
    matrix: Square
    held: Mask
    curvatures: Vector
    noise: Scalar
    rounding: Scalar

    @classmethod
    def of(
        cls, x: Vector, value: Scalar, gradient: Vector, matrix: Square, held: Mask, recent: Vector
    ) -> "Quadratic":
        epsilon = float(np.finfo(x.dtype).eps)
        # The square of the position's rounding, in widths of the cost.
        blur = epsilon**2 * jnp.sum(abs(diagonal(matrix)) * x**2)
        noise = 16 * (epsilon * abs(value) + blur)
        return cls(
            x, value, gradient, matrix, held, recent, noise, noise + 4 * jnp.sqrt(blur * abs(value))
        )

    def promise(self, step: Vector) -> Scalar:
        return -jnp.sum(step * (self.gradient + 0.5 * times(self.matrix, step)))


class Found(NamedTuple):
    """The next point.

    Attributes:
        radius: how far a step is trusted, in widths of the cost.
        decrement: the Newton decrement, with each eigenvalue replaced by its magnitude.
        saddle: whether some eigenvalue is clearly negative.
        stalled: whether no step could lower the cost by more than its rounding.
        ridged: whether there was no slope to say which way to leave a saddle.
    """

    position: Vector
    radius: Scalar
    decrement: Scalar
    saddle: Array
    stalled: Array
    ridged: Array


class _Trial(NamedTuple):
    found: Found
    value: Scalar
    promise: Scalar
    # The moves of the coordinates that this step has run into their bounds.
    pinned: Mask
    shift: Vector
    shy: Array
    tries: Array
    going: Array


def search(cost: Cost, box: Box, here: Quadratic, radius: Scalar, shy: Array) -> Found:
    """Solve (|H| + damping) step = -g for a step within the radius, until the cost falls.

    The matrix is scaled so that units do not matter (More 1978). A coordinate that would leave the
    box is put on its bound, and the others are solved for again.
    """
    x, metric = here.position, _metric(here)
    floor = least_eigenvalue(x.dtype)
    unit = here.matrix / metric[:, None] / metric[None]
    slope = jnp.linalg.norm(jnp.where(here.held, 0, here.gradient / metric))
    outward = jnp.where(x <= box.low, -1.0, jnp.where(x >= box.high, 1.0, 0))

    def attempt(trial: _Trial) -> _Trial:
        free, radius = ~(here.held | trial.pinned), trial.found.radius
        eigenvalues, vectors = eigh(restricted(unit, free))
        pull = jnp.where(free, (here.gradient + times(here.matrix, trial.shift)) / metric, 0)
        pull, stiffness = times(vectors.T, pull), jnp.maximum(abs(eigenvalues), floor)
        gains = 0.5 * pull**2 / stiffness
        pull = jnp.where((stiffness <= floor) & (gains <= here.rounding), 0, pull)
        # On a ridge there is no slope to follow down.
        saddle = eigenvalues.min() < -(floor**0.5)
        push = jnp.where(
            saddle & (eigenvalues == eigenvalues.min()), stiffness * jnp.minimum(radius, 1), 0
        )
        ridged = trial.found.ridged | (abs(pull) < 1e-8 * push).any()
        way = times(vectors.T, outward)
        pull = jnp.where(
            abs(pull) < push, jnp.where(pull + 0.1 * push * way < 0, -push, push), pull
        )

        damping = _damping(pull, stiffness, radius)
        step = (
            trial.shift - jnp.where(free, times(vectors, pull / (stiffness + damping)), 0) / metric
        )
        crossing = free & (box.clip(x + step) != x + step) & jnp.isfinite(step)
        ends = box.clip(x + step)
        ends = jnp.where(trial.shy & crossing, x + _SHY * (ends - x), ends)
        # Exactly on the bound, which adding a shift might miss by rounding.
        nearer = jnp.where(trial.shift < 0, box.low, box.high)
        ends = jnp.where(trial.pinned & (trial.shift != 0) & ~trial.shy, nearer, ends)

        value, promise = cost(ends), here.promise(ends - x)
        again, undefined = crossing.any(), ~jnp.isfinite(value)
        invisible = promise <= here.rounding
        good = (here.value - value >= ENOUGH * promise - here.rounding) & ~undefined & ~again
        good &= ~invisible | ((damping == 0) & (promise >= -here.rounding))
        stalled = ~good & ~again & invisible & ~(trial.shift != 0).any()
        stalled |= good & trial.found.saddle & (ends == x).all()
        stalled |= ~good & (trial.tries >= _MOST_TRIALS + len(x))
        turns_shy = undefined & ~again & (trial.shift != 0).any() & ~trial.shy
        length = jnp.fmin(jnp.linalg.norm((ends - x) * metric), radius)
        first = trial.tries == 0
        found = Found(
            jnp.where(good, ends, x),
            jnp.where(good | again | turns_shy, radius, 0.3 * length),
            jnp.where(first, gains.sum(), trial.found.decrement),
            jnp.where(first, saddle, trial.found.saddle),
            stalled,
            ridged,
        )
        return _Trial(
            found,
            value,
            promise,
            again & (trial.pinned | crossing),
            jnp.where(again & (trial.pinned | crossing), ends - x, 0),
            trial.shy | turns_shy,
            trial.tries + 1,
            ~good & ~stalled,
        )

    radius = jnp.where(radius < np.inf, radius, 10 * slope + 1)
    radius = jnp.fmax(radius, jnp.minimum(100 * here.rounding / slope, 1))
    no, zero = jnp.bool(False), 0 * here.rounding
    found = Found(x, radius, zero, no, no, no)
    trial = _Trial(found, zero, zero, jnp.zeros(len(x), bool), 0 * x, shy, jnp.int32(0), ~no)
    trial = jax.lax.while_loop(lambda trial: trial.going, attempt, trial)
    steep = ~trial.found.stalled & underrated(here.value - trial.value, trial.promise, here)
    return trial.found._replace(position=_stretch(cost, box, x, trial, steep))


def underrated(fall: Scalar, promise: Scalar, here: Quadratic) -> Array:
    """Whether a step gained so much more than it promised that a longer one is worth trying."""
    return (fall > 1.2 * promise) & (promise > 1e-2 + 1e3 * here.rounding)


def _metric(here: Quadratic) -> Vector:
    """The inverse of the cost's width along each coordinate."""
    sizes = abs(restricted(here.matrix, ~here.held))
    slopes = jnp.where(here.held, 0, abs(here.gradient)) / jnp.sqrt(1 + abs(here.value))
    metric = jnp.maximum(jnp.sqrt(jnp.where(here.held, 1, here.curvatures)), 0.1 * slopes)
    metric = jnp.where(metric > 0, metric, 1 / jnp.maximum(abs(here.position), 1))
    # Ruiz's (2001) scaling, for an indefinite matrix whose diagonal is not its largest part.
    for _ in range(2):
        metric = jnp.maximum(metric, jnp.sqrt(metric * (sizes / metric[None]).max(axis=1)))
    return metric


def _damping(pull: Vector, stiffness: Vector, radius: Scalar) -> Scalar:
    """The least of a ladder of dampings that keeps the step within the radius."""
    rungs = jnp.arange(_DAMPINGS)
    ladder = jnp.where(rungs < _DAMPINGS - 1, jnp.exp(-0.55 * rungs), 0)
    ladder *= jnp.linalg.norm(pull) / radius
    squares = ((pull[None] / (stiffness[None] + ladder[:, None])) ** 2).sum(axis=1)
    return jnp.where(squares <= radius**2, ladder, ladder[0]).min()


def _stretch(cost: Cost, box: Box, x: Vector, trial: _Trial, wanted: Array) -> Vector:
    """Double the step while that pays, as it does on the wall of an exponential or of 1 / x^2."""

    def double(state: tuple[Array, ...]) -> tuple[Array, ...]:
        best, value, count, _ = state
        further = box.clip(2 * best - x)
        lower = cost(further)
        pays = (value - lower > 1e-2) & (lower > -np.inf)
        going = pays & (count < _MOST_DOUBLINGS)
        return jnp.where(pays, further, best), jnp.where(pays, lower, value), count + 1, going

    start: tuple[Array, ...] = trial.found.position, trial.value, jnp.int32(0), wanted
    return jax.lax.while_loop(lambda state: state[-1], double, start)[0]
