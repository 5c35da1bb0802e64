"""Polynomial tails, which chains visit too seldom, and the map that makes them exponential."""

import math
from typing import NamedTuple

import numpy as np

from jaxstat.mcmc.convergence import blocks
from jaxstat.mcmc.kernel import State
from jaxstat.runtime.arrays import AnyArray, namespace
from jaxstat.runtime.circles import Circles

# Beyond this many half interquartile ranges from its median, a Cauchy law has 4.5% of its mass,
# Student's t has 0.8% with 2 degrees of freedom and 0.05% with 4, and an exponential has 0.02%.
_FAR = 14
# Tails are heavy if this share of the draws is far, and as many more as one excursion may leave.
_SHARE, _EXCURSION = 0.003, 6
_SORTED = 1024


class Trail(NamedTuple):
    """The chains' positions, as offsets in bfloat16: two digits are enough to judge tails by."""

    origin: AnyArray
    offsets: AnyArray


class Tails(NamedTuple):
    """Each coordinate's median, half interquartile range, and far draws over those allowed."""

    median: AnyArray
    width: AnyArray
    weight: AnyArray

    @classmethod
    def of(cls, trail: Trail, circles: Circles | None) -> "Tails":
        with np.errstate(all="ignore"):
            parts = [_measure(block) for block in blocks([trail.offsets], None)]
        median, width, weight = map(namespace(*trail).concatenate, zip(*parts, strict=True))
        # A circle has no tails, and a coordinate that is stuck has no width to measure them by.
        judged = width > 0 if circles is None else (width > 0) & (circles.periods == 0)
        return cls(trail.origin + median, width, weight * judged)


def _measure(block: AnyArray) -> Tails:
    xp, x = namespace(block), block.astype(np.float32).reshape(len(block), -1)
    few = xp.sort(x[:, :: max(x.shape[1] // _SORTED, 1)], axis=1)
    low, median, high = (few[:, few.shape[1] * i // 4] for i in (1, 2, 3))
    width = (high - low) / 2
    far = (xp.abs(x - median[:, None]) > _FAR * width[:, None]).reshape(block.shape).sum(axis=2)
    # A chain that is mostly far is in a mode of its own, which R-hat reports, and not in a tail.
    far = far * (2 * far < block.shape[2])
    return Tails(median, width, far.sum(axis=1) / (_SHARE * x.shape[1] + _EXCURSION))


class Stretch(NamedTuple):
    """u = centre + scale sinh((z - centre) / scale), or u = z where the scale is 0.

    Chains move in z. Near the centre it is u, so a metric that was learned for u is a fair start.
    """

    centre: AnyArray
    scale: AnyArray

    def position(self, z: AnyArray) -> AnyArray:
        centre, scale, t = self._standard(z)
        xp = namespace(t)
        return xp.where(scale > 0, centre + scale * xp.sinh(t), z)

    def pull_back(self, state: State, z: AnyArray) -> State:
        """The state at z, from that at its u."""
        _, scale, t = self._standard(z)
        xp, gradient = namespace(t), state.gradient
        if gradient is not None:
            gradient = gradient * xp.cosh(t) + xp.tanh(t) / xp.where(scale > 0, scale, 1)
        log_cosh = xp.logaddexp(t, -t) - math.log(2)
        return State(z, state.log_density + log_cosh.sum(axis=-1), gradient)

    def enter(self, state: State) -> State:
        """The same state, in z."""
        centre, scale, t = self._standard(state.position)
        z = np.where(scale > 0, centre + scale * np.arcsinh(t), state.position)
        return self.pull_back(state, z)

    def _standard(self, x: AnyArray) -> tuple[AnyArray, AnyArray, AnyArray]:
        xp = namespace(x, *self)
        centre, scale = (xp.broadcast_to(a, x.shape) for a in self)
        return centre, scale, (x - centre) / xp.where(scale > 0, scale, np.inf)
