"""Coordinates that wrap round."""

from typing import NamedTuple

from jaxstat.runtime.arrays import AnyArray, namespace


class Circles(NamedTuple):
    """Each coordinate's period (0 if it has none), and the middle of the turn it is kept in."""

    periods: AnyArray
    centre: AnyArray

    def wrap(self, x: AnyArray) -> AnyArray:
        """``x`` moved, by whole periods, to within half a period of the centre."""
        xp = namespace(x, self.periods, self.centre)
        periods, centre = (xp.broadcast_to(a, x.shape) for a in (self.periods, self.centre))
        return x - periods * xp.round((x - centre) / xp.where(periods > 0, periods, 1))

    def mean(self, x: AnyArray) -> AnyArray:
        """The mean direction over the two leading axes, within half a period of the centre."""
        xp = namespace(x, self.periods)
        angle = x * (2 * xp.pi / xp.where(self.periods > 0, self.periods, xp.inf))[None, None]
        # Turning from the first draw keeps the sums accurate in float32.
        turns = angle - angle[:1, :1]
        sine, cosine = xp.sin(turns).mean(axis=(0, 1)), xp.cos(turns).mean(axis=(0, 1))
        return self.wrap((angle[0, 0] + xp.arctan2(sine, cosine)) * self.periods / (2 * xp.pi))

    def round(self, x: AnyArray) -> "Circles":
        """These circles, centred on the draws ``x``."""
        return Circles(self.periods, self.mean(x))
