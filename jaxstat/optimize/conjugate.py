"""Newton's method for many coordinates: steps by conjugate gradients on Hessian-vector products."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxstat.optimize.minimum import Stop
from jaxstat.optimize.objective import Box, Mask, Objective, Scalar, Start, Vector
from jaxstat.runtime.keys import Noise
from jaxstat.runtime.spread import least_eigenvalue
from jaxstat.runtime.status import Status, flag

Product = Callable[[Vector], Vector]

_PROBES, _MOST_HALVINGS, _MOST_PASSES = 8, 60, 5000


def widths(product: Product, guess: Vector, rounds: Any) -> Vector:
    """Scales in which the Hessian's rows have about unit length (Bradley and Murray 2011)."""

    def probe(scale: Vector, i: Array) -> Array:
        signs = jnp.sign(Noise.of(0).fold_in(i).uniform(guess.shape) - 0.5)
        return (scale * product(scale * signs)) ** 2

    def refine(k: Array, scale: Vector) -> Vector:
        squares = jax.lax.map(lambda i: probe(scale, k * _PROBES + i), jnp.arange(_PROBES)).mean(0)
        return scale * jnp.where((squares > 0) & (squares < np.inf), squares, 1) ** -0.25

    return jax.lax.fori_loop(0, rounds, refine, guess)


class _Solve(NamedTuple):
    x: Vector
    residual: Vector
    direction: Vector
    # The curvature along ``direction``, once that has proved not to be positive; and otherwise 1.
    curvature: Scalar
    passes: Array


def _solve(product: Product, target: Vector, accuracy: Any) -> tuple[_Solve, Array]:
    """Conjugate gradients, and whether they reached the relative accuracy."""
    floor, wanted = least_eigenvalue(target.dtype), accuracy**2 * jnp.sum(target**2)

    def unfinished(s: _Solve) -> Array:
        return ~(jnp.sum(s.residual**2) <= wanted)

    def advance(s: _Solve) -> _Solve:
        bent, square = product(s.direction), jnp.sum(s.residual**2)
        along = jnp.sum(s.direction * bent)
        curvature = along / jnp.sum(s.direction**2)
        length = jnp.where(curvature > floor, square / along, 0)
        residual = s.residual - length * bent
        direction = residual + jnp.sum(residual**2) / square * s.direction
        return _Solve(
            s.x + length * s.direction,
            residual,
            jnp.where(curvature > floor, direction, s.direction),
            jnp.where(curvature > floor, 1, jnp.fmin(curvature, 0)),
            s.passes + 1,
        )

    most = min(10 * len(target), _MOST_PASSES)
    start = _Solve(0 * target, target, target, jnp.ones((), target.dtype), jnp.int32(0))
    end = jax.lax.while_loop(
        lambda s: unfinished(s) & (s.curvature > 0) & (s.passes < most), advance, start
    )
    return end, ~unfinished(end)


class _State(NamedTuple):
    position: Vector
    value: Scalar
    gradient: Vector
    held: Mask
    scale: Vector
    escaping: Vector
    decrement: Scalar
    code: Array
    steps: Array
    going: Array


def solve(
    objective: Objective,
    box: Box,
    start: Start,
    tolerance: Any,
    max_steps: int,
    reach: Any = None,
    strict: bool = True,
) -> Stop:
    """Truncated Newton steps with a projected line search (Nocedal and Wright 2006, chapter 7).

    At a stationary point, one more solve for a random vector shows that the curvature is positive
    in every direction, or finds one in which it is not.
    """
    x = box.clip(start.position)
    x = jnp.where(jnp.isfinite(objective.value(x)), x, box.clip(start.fallback))
    epsilon, floor = float(np.finfo(x.dtype).eps), least_eigenvalue(x.dtype)

    def advance(state: _State) -> _State:
        x = state.position
        value, gradient = objective.gradient(x)
        held = box.holds(x, gradient, state.scale**-2, 1e-10)

        def bend(v: Vector, at: Vector = x) -> Vector:
            return jnp.where(held, 0, objective.product(at, jnp.where(held, 0, v)))

        scale = widths(bend, state.scale, jnp.where(state.steps == 0, 6, 1))
        pull = jnp.where(held, 0, -scale * gradient)
        rounding = 16 * epsilon * abs(value) + 16 * epsilon**2 * jnp.sum((x / scale) ** 2)
        accuracy = jnp.clip(state.decrement**0.25, epsilon**0.4, 0.1)
        newton, solved = _solve(lambda v: scale * bend(scale * v), pull, accuracy)
        step = jnp.where(newton.passes > 1 - (newton.curvature > 0), newton.x, pull)
        decrement = 0.5 * jnp.sum(step * pull)
        near = (decrement <= tolerance + rounding) & (accuracy < 0.01)

        # A target of zero is solved at once, so this costs nothing until it is wanted.
        noise = jnp.where(near & strict & ~held, Noise.of(1).normal(x.shape), 0)
        check, positive = _solve(lambda v: scale * bend(scale * v), noise, 0.01 / len(x) ** 0.5)
        worst = jax.tree.map(lambda a, b: jnp.where(check.curvature < 1, a, b), check, newton)
        saddle = worst.curvature < -(floor**0.5)
        downhill = jnp.where(jnp.sum(worst.direction * pull) < 0, -1, 1) * worst.direction
        downhill *= jnp.maximum(jnp.linalg.norm(step), 1) / jnp.linalg.norm(downhill)
        step = scale * (step + jnp.where(saddle, downhill, 0))

        def halve(search: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            trial = box.clip(x + search[0] * step)
            promise = jnp.maximum(jnp.sum((x - trial) * jnp.where(held, 0, gradient)), 0)
            fall = value - objective.value(trial)
            return search[0] / 2, trial, (fall >= 1e-2 * promise - rounding) & (fall < np.inf)

        _, trial, good = jax.lax.while_loop(
            lambda search: ~search[2] & (search[0] > 0.5**_MOST_HALVINGS),
            halve,
            (jnp.ones((), x.dtype), x, jnp.bool(False)),
        )
        # On the way to infinity the curvature falls by a steady share with each step.
        before, after = step * bend(step), step * bend(step, trial)
        fades = strict & (after.sum() < 0.8 * before.sum())
        escaping = jnp.where(fades & (before > 1e-3 * before.max()), jnp.sign(step), 0)
        finite = jnp.isfinite(value + decrement)
        done = near & ~saddle & (~fades | (decrement <= 1e-3 * tolerance + rounding))
        code = flag(~finite, Status.NOT_FINITE) | flag(finite & ~done, Status.NOT_CONVERGED)
        code |= flag(done & fades, Status.UNBOUNDED)
        code |= flag(done & ~fades & ~(positive & solved), Status.UNCONSTRAINED)
        going = finite & good & ~done & (state.steps < max_steps)
        if reach is not None:
            going &= (state.steps > 0) | (decrement <= reach)
        return _State(
            jnp.where(good & (going | done), trial, x),
            value - jnp.where(done, decrement, 0),
            gradient,
            held,
            scale,
            jnp.where(done, escaping, 0),
            decrement,
            code,
            state.steps + 1,
            going,
        )

    unknown, zero = jnp.full((), np.inf, x.dtype), jnp.int32(0)
    guess = jnp.where(x == 0, 1, abs(x))
    state = _State(x, unknown, x, box.fixed, guess, 0 * x, unknown, zero, zero, jnp.bool(True))
    end = jax.lax.while_loop(lambda state: state.going, advance, state)
    return Stop(
        end.code,
        end.position,
        end.value,
        end.gradient,
        end.decrement,
        end.held,
        end.escaping,
        end.steps,
        None,
        None,
    )
