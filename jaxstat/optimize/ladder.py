"""Rough minima from many starts at once, for a caller that has only a compiled gradient.

Every start takes its step in the same call of the cost, and the algebra runs on NumPy or on JAX
arrays. So a sampler finds its starts without compiling a loop, which `Newton` could not do.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from jaxstat.runtime.arrays import AnyArray, namespace, select_rows, while_loop

Points = Float[AnyArray, "batch d"]
# The cost and its gradient, at points with any leading axes.
Evaluate = Callable[[AnyArray], tuple[AnyArray, AnyArray]]

_SUFFICIENT = 1e-4
# Lengths beyond 1 pay on an exponential wall, where Newton's step is far too timid.
_LADDER = np.array([8, 3, 1.7, 1, 0.4, 0.1, 0.02])
_MOST_RUNGS_DOWN = 10


class Curvature(NamedTuple):
    """A Hessian made positive definite: its eigenvalues are replaced by their magnitudes.

    The eigenvalues are those of the Hessian scaled to a unit diagonal, so units do not matter.

    Attributes:
        scale: the width of the function along each coordinate.
        factor: F such that F F' is the inverse of the modified Hessian. Its first column is the
            direction of least (or most negative) curvature.
        log_volume: the log of F's determinant; NaN if the Hessian was not finite.
        positive: whether the Hessian was positive definite as it came.
        saddle: whether it had a clearly negative eigenvalue.
    """

    scale: Points
    factor: Float[AnyArray, "batch d d"]
    log_volume: Float[AnyArray, " batch"]
    positive: Bool[AnyArray, " batch"]
    saddle: Bool[AnyArray, " batch"]

    @classmethod
    def of(cls, hessian: Float[AnyArray, "batch d d"], fallback_scale: Points) -> "Curvature":
        """``fallback_scale`` stands in along coordinates that have no curvature."""
        xp = namespace(hessian)
        diagonal = xp.abs(hessian.diagonal(0, 1, 2))
        scale = xp.where((diagonal > 0) & (diagonal < np.inf), diagonal**-0.5, fallback_scale)
        unit = scale[..., None] * hessian * scale[:, None]
        finite = xp.isfinite(unit)
        eigenvalues, vectors = xp.linalg.eigh(xp.where(finite, unit, 0))
        floor = 64 * float(np.finfo(hessian.dtype).eps)
        widths = xp.maximum(xp.abs(eigenvalues), floor) ** -0.5
        return cls(
            scale=scale,
            factor=scale[..., None] * vectors * widths[:, None],
            log_volume=xp.where(
                finite.all(axis=(1, 2)), xp.log(scale * widths).sum(axis=1), np.nan
            ),
            positive=eigenvalues[:, 0] > floor,
            saddle=eigenvalues[:, 0] < -(floor**0.5),
        )


class LadderState(NamedTuple):
    """A batch of points with their derivatives, and the points to examine next.

    Attributes:
        decrement: half of g' H^-1 g, the fall in cost that a full step promises.
    """

    position: Points
    value: Float[AnyArray, " batch"]
    gradient: Points
    curvature: Curvature
    decrement: Float[AnyArray, " batch"]
    stationary: Bool[AnyArray, " batch"]
    following: Points
    steps: Int[AnyArray, " batch"]
    running: Bool[AnyArray, " batch"]


class Ladder(NamedTuple):
    """Steps of -t |H|^-1 g, where t is the best of a ladder of lengths."""

    tolerance: float
    max_steps: int

    def init(self, starts: Points) -> LadderState:
        """The state of a batch of runs, before anything has been evaluated."""
        xp, (count, size) = namespace(starts), starts.shape
        unknown, no = xp.full(count, np.inf, starts.dtype), xp.zeros(count, bool)
        scale = 0.01 * xp.maximum(xp.abs(starts), 1)
        guess = Curvature(scale, xp.zeros((count, size, size), starts.dtype), unknown, no, no)
        steps = xp.zeros(count, np.int32)
        return LadderState(starts, unknown, 0 * starts, guess, unknown, no, starts, steps, ~no)

    def step(self, evaluate: Evaluate, state: LadderState) -> LadderState:
        """Examine the next points and, unless they are minima, search for the ones after them."""
        if namespace(state.running) is jnp:
            return select_rows(state.running, self._step(evaluate, state), state)
        if state.running.all():
            return self._step(evaluate, state)
        rows = np.flatnonzero(state.running)
        stepped = self._step(evaluate, jax.tree.map(lambda x: x[rows], state))
        place = np.arange(len(state.running))
        place[rows] = len(place) + np.arange(len(rows))
        return jax.tree.map(lambda *both: np.concatenate(both)[place], state, stepped)

    def _step(self, evaluate: Evaluate, state: LadderState) -> LadderState:
        xp, position = namespace(state.following), state.following
        value, gradient, hessian = _derivatives(evaluate, position, state.curvature.scale)
        curvature = Curvature.of(hessian, state.curvature.scale)

        # In the coordinates of the factor, |H| is the identity and the step is minus the gradient.
        slope = (gradient[..., None] * curvature.factor).sum(axis=1)
        decrement = 0.5 * (slope**2).sum(axis=1)
        # No line search can see a fall that is below the rounding of the value.
        rounding = 16 * float(np.finfo(value.dtype).eps) * xp.abs(value)
        stationary = decrement <= self.tolerance + rounding
        escape = (stationary & curvature.saddle)[:, None] & (np.arange(slope.shape[1]) == 0)[None]
        whitened = -xp.where(escape, xp.copysign(1, slope), slope)
        direction = (curvature.factor * whitened[:, None]).sum(axis=2)

        length = _line_search(
            lambda t: evaluate(position[:, None] + t[None, :, None] * direction[:, None])[0],
            value,
            (slope * whitened).sum(axis=1),
            state.running & xp.isfinite(value + decrement) & (~stationary | curvature.saddle),
        )
        following = xp.where(length[:, None] > 0, position + length[:, None] * direction, position)
        steps = state.steps + 1
        running = (length > 0) & (steps < self.max_steps)
        return LadderState(
            position, value, gradient, curvature, decrement, stationary, following, steps, running
        )


def _derivatives(evaluate: Evaluate, points: Points, scale: Points) -> tuple[AnyArray, ...]:
    """The value, the gradient, and the Hessian from d more gradients."""
    xp, size = namespace(points), points.shape[1]
    epsilon = float(np.finfo(points.dtype).eps)
    step = xp.maximum(epsilon**0.25 * scale, epsilon**0.7 * xp.abs(points))
    moves = np.eye(size + 1, size, -1, points.dtype)[None] * step[:, None]
    values, gradients = evaluate(points[:, None] + moves)
    hessian = (gradients[:, 1:] - gradients[:, :1]) / step[..., None]
    return values[:, 0], gradients[:, 0], 0.5 * (hessian + hessian.mT)


class _Search(NamedTuple):
    ladder: AnyArray
    length: AnyArray
    open: AnyArray


def _line_search(
    along: Callable[[AnyArray], AnyArray], value: AnyArray, slope: AnyArray, wanted: AnyArray
) -> AnyArray:
    """For each wanted line, the best length t with ``along(t) < value + 1e-4 t slope``, or 0.

    ``along`` takes lengths shaped ``(trials,)``, and gives values shaped ``(batch, trials)``.
    Values that are not finite count as too high. If no length will do, shorter ones are tried.
    """
    xp, shrink = namespace(value), float(_LADDER[-1] / _LADDER[0]) / 4

    def attempt(search: _Search) -> _Search:
        found = along(search.ladder)
        ceiling = value[:, None] + _SUFFICIENT * slope[:, None] * search.ladder[None]
        found = xp.where((found < ceiling) & (found > -np.inf), found, np.inf)
        succeeded = search.open & (found.min(axis=1) < np.inf)
        length = xp.where(succeeded, search.ladder[found.argmin(axis=1)], search.length)
        return _Search(search.ladder * shrink, length, search.open & ~succeeded)

    def going(search: _Search) -> AnyArray:
        return search.open.any() & (search.ladder[0] > shrink**_MOST_RUNGS_DOWN)

    start = _Search(xp.asarray(_LADDER, value.dtype), xp.zeros_like(value), wanted)
    return while_loop(going, attempt, start).length
