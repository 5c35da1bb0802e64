"""Climbing from each start by Newton's method, which also gives the first metric."""

from typing import NamedTuple

import numpy as np

from jaxstat.mcmc.kernel import State
from jaxstat.mcmc.target import Probe
from jaxstat.optimize.ladder import Ladder, LadderState
from jaxstat.runtime.arrays import AnyArray, namespace, select_rows, while_loop

# A start need only be well within the posterior, not at its very top.
_NEWTON = Ladder(tolerance=0.3, max_steps=60)
# The top is kept unless a point on the way had this much more log mass round it.
_SPIKE = 3.0
# A climb that has lost this much log mass is going down a funnel, and is stopped.
_LOST = 20.0


class Climb(NamedTuple):
    """The point of most mass on each climb.

    Attributes:
        scale: the posterior's width there along each coordinate.
        factor: a square root of the inverse Hessian there.
        log_mass: Laplace's estimate of the mass round the point, up to a constant.
        arrived: whether the point is a proper maximum.
    """

    state: State
    scale: AnyArray
    factor: AnyArray
    log_mass: AnyArray
    arrived: AnyArray


def climb(probe: Probe, starts: State) -> Climb:
    """Keep the point with most mass round it, which in a funnel is far from the highest."""
    xp, step = namespace(starts.position), _NEWTON.step

    def cost(points: AnyArray) -> tuple[AnyArray, AnyArray]:
        state = probe(points)
        return -state.log_density, -state.gradient

    def advance(loop: tuple[LadderState, Climb]) -> tuple[LadderState, Climb]:
        newton, best = step(cost, loop[0]), loop[1]
        here, curvature = State(newton.position, -newton.value, -newton.gradient), newton.curvature
        # Along a slope with no curvature, it is the slope that limits the width.
        slope = (newton.gradient[..., None] * curvature.factor).sum(axis=1)
        log_mass = curvature.log_volume - 0.5 * xp.log1p(slope**2).sum(axis=1) - newton.value
        scale = (curvature.scale**-2 + newton.gradient**2) ** -0.5
        arrived = newton.stationary & curvature.positive
        # Deep in a funnel the widths fall below rounding, and the Hessian means nothing.
        rounding = 1e3 * np.finfo(scale.dtype).eps * xp.abs(newton.position)
        better = xp.isfinite(log_mass) & (scale > rounding).all(axis=1)
        better &= log_mass + _SPIKE * arrived > best.log_mass
        new = Climb(here, scale, curvature.factor, log_mass, arrived)
        newton = newton._replace(running=newton.running & ~(log_mass < best.log_mass - _LOST))
        return newton, select_rows(better, new, best)

    newton = _NEWTON.init(starts.position)
    guess = newton.curvature
    best = Climb(starts, guess.scale, guess.factor, -newton.value, guess.positive)
    return while_loop(lambda loop: loop[0].running.any(), advance, (newton, best))[1]


def overstatement(probe: Probe, top: State, factor: AnyArray) -> AnyArray:
    """How much too high Laplace's log mass may be, as it is by far on a flat-topped mode.

    A Gaussian falls by 1/2 at one width along each axis. Where the density falls by more on both
    sides, the width is smaller, by at most the square root of their ratio.
    """
    xp = namespace(factor)
    heights = probe(top.position[None, None] + xp.stack([factor.T, -factor.T])).log_density
    falls = top.log_density - xp.where(xp.isnan(heights), -np.inf, heights).max(axis=0)
    return 0.5 * xp.log(xp.clip(2 * falls, 1, 1e30)).sum()
