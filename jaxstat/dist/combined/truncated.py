"""A law cut to an interval."""

import math
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, PRNGKeyArray

from jaxstat.dist import variates
from jaxstat.dist.continuous.symmetric import Normal
from jaxstat.dist.density import Shape
from jaxstat.dist.distribution import Distribution
from jaxstat.dist.support import Interval
from jaxstat.dist.wrappers import Derived
from jaxstat.runtime.arrays import AnyArray
from jaxstat.special.elementary import Pair, log1mexp, smaller_complemented
from jaxstat.special.gauss import legendre_rule

R = TypeVar("R")

# Two tails whose logs differ by less than this are not subtracted, if the density is as flat.
_NARROW = 0.02


def log_between(law: Distribution, low: AnyArray | None, high: AnyArray | None) -> AnyArray:
    """log P(low < X <= high), where None is no end. It keeps its digits however narrow or far."""
    log, factor = _between(law, low, high)
    return log if low is None or high is None else log + jnp.log(factor)


def _between(law: Distribution, low: AnyArray | None, high: AnyArray | None) -> Any:
    """That probability as a log and a factor, which is the width of a narrow interval."""
    if low is None:
        return 0.0 if high is None else law._whole_log_tails(high)[0], 1.0
    if high is None:
        return law._whole_log_tails(low)[1], 1.0
    (below_low, above_low), (below_high, above_high) = map(law._whole_log_tails, (low, high))
    # The difference is taken in whichever tail is the smaller.
    upper = above_low < below_high
    outer, inner = jnp.where(upper, above_low, below_high), jnp.where(upper, above_high, below_low)
    fall = jnp.where(outer == -jnp.inf, -jnp.inf, inner - outer)
    if law.support.discrete:
        return jnp.where(high - low == 1, law.log_prob(high), outer + log1mexp(fall)), 1.0

    close = fall > -_NARROW
    start = jnp.where(close, low, jax.lax.stop_gradient(law._possible()))
    width = jnp.where(close, high - low, 0)
    nodes, weights = legendre_rule(3).T.tolist()
    points = [start + width * node for node in nodes]
    first, middle, last = map(law.log_prob, points)
    narrow = close & (jnp.abs(first - middle) + jnp.abs(last - middle) < _NARROW)
    first, middle, last = (jnp.where(narrow, log, 0) for log in (first, middle, last))
    mean = weights[1] + weights[0] * (jnp.exp(first - middle) + jnp.exp(last - middle))
    # Far from 0 the nodes are rounded, which the slope between the outer two makes up for.
    shift = 0.5 * width - sum(w * (x - start) for w, x in zip(weights, points, strict=True))
    span = points[2] - points[0]
    rounding = jax.lax.stop_gradient(jnp.where(span > 0, (last - first) * shift / span, 0))
    direct = middle + rounding + jnp.log(mean)
    log = jnp.where(narrow, direct, outer + log1mexp(jnp.where(narrow, -1, fall)))
    return log, jnp.where(narrow, width, 1)


def check_on_line(kind: str, base: Distribution) -> None:
    if not isinstance(base, Distribution) or base.event_shape or not base.normalized:
        raise TypeError(f"{kind} needs a proper jaxstat law on the line, but it got {base!r}.")


class TruncatedDistribution(Derived):
    """Any law on the line, cut to the values from ``low`` to ``high`` and renormalised.

    Example:
        >>> round(float(dist.TruncatedDistribution(dist.Poisson(2), low=1).mean), 6)
        2.313035
    """

    support: Interval

    def __init__(
        self, base: Distribution, low: ArrayLike | None = None, high: ArrayLike | None = None
    ):
        check_on_line(type(self).__name__, base)
        self.base, self.support = base, base.support.cut(low, high)

    def typical(self, offset: Array) -> Array:
        return self._typical_by_quantiles(offset)

    @property
    def _ends(self) -> tuple[AnyArray | None, AnyArray | None]:
        """What is kept is above the first and at most the second."""
        low, high = self.support.low, self.support.high
        return low - 1 if self.support.discrete and low is not None else low, high

    def _log_kept(self) -> AnyArray:
        return log_between(self.base, *self._ends)

    def _invalid(self) -> AnyArray:
        return self.base._invalid() + self.support.invalid()

    def _checked(self, log_density: Array) -> Array:
        return self.base._checked(log_density) + self.support.invalid()

    def _log_prob(self, x: Array) -> Array:
        return self.base._log_prob(x) - self._log_kept()

    def _log_tails(self, x: Array) -> Pair:
        low, high = self._ends
        sides = _between(self.base, low, x), _between(self.base, x, high)
        return smaller_complemented(*sides, self._log_kept())

    def _uncut(self, below: Array, above: Array) -> Pair:
        """The base's probabilities either side of the quantile that has these."""
        (low, high), kept = self._ends, jnp.exp(self._log_kept())
        below = below * kept + (0 if low is None else self.base.cdf(low))
        return below, above * kept + (0 if high is None else self.base.sf(high))

    def _guess(self, below: Array, above: Array) -> AnyArray:
        tiny = jnp.finfo(below.dtype).tiny
        x = self.base._inverse(*(jnp.maximum(p, tiny) for p in self._uncut(below, above)))
        low, high = self.support.bounds()
        usable = self.support.discrete | ((low < x) & (x < high))
        return jnp.where(usable, x, self.support.interior(x.shape))

    def _sample(self, key: PRNGKeyArray, shape: Shape) -> Array:
        u = variates.uniform(key, shape)
        # The base's own quantiles serve, unless the kept mass is lost beside its neighbours.
        edge = jnp.minimum(*self._uncut(jnp.ones(()), jnp.ones(())))
        kept = jnp.exp(self._log_kept())
        return jax.lax.cond(
            jnp.all((kept > 1e-3 * edge) & (kept > np.sqrt(jnp.finfo(u.dtype).tiny))),
            lambda: jnp.clip(self.base._inverse(*self._uncut(u, 1 - u)), *self.support.bounds()),
            lambda: self._inverse(u, 1 - u),
        )


class TruncatedNormal(TruncatedDistribution):
    """``Normal(loc, scale)`` cut to the values from ``low`` to ``high``, and renormalised.

    Example:
        >>> round(float(dist.TruncatedNormal(low=40).log_prob(40)), 6)
        3.689503
    """

    base: Normal

    def __init__(
        self,
        loc: ArrayLike = 0.0,
        scale: ArrayLike = 1.0,
        *,
        low: ArrayLike | None = None,
        high: ArrayLike | None = None,
    ):
        super().__init__(self._part(Normal, loc, scale), low, high)

    def typical(self, offset: Array) -> Array:
        low, high = self.support.bounds()
        margin = jnp.minimum(0.7 * self.base.scale, 0.25 * (high - low))
        centre = jnp.clip(self.base.loc, low + margin, high - margin)
        u, width = jax.jvp(self.support.unconstrain, (centre,), (margin + 0 * centre,))
        return u + 1.5 * width * offset

    def _checked(self, log_density: Array) -> Array:
        return log_density

    # Unless little is kept, the normal law's own functions serve, with a series beside each cut.

    def _unless_remote(self, quick: Callable[[], R], general: Callable[[], R]) -> R:
        return jax.lax.cond(jnp.all(self._log_kept() > math.log(1e-7)), quick, general)

    def _cuts(self) -> Iterator[tuple[int, AnyArray, Array, Array]]:
        """Each cut's inward direction, its place, its z along that, and the density of z there."""
        for sign, end in (1, self.support.low), (-1, self.support.high):
            if end is not None:
                z = jnp.clip(sign * self.base._scaled(end - self.base.loc), -40, 40)
                yield sign, end, z, self.base.scale * jnp.exp(self._log_prob(end))

    def _tails(self, x: Array) -> Pair:
        def quick() -> Pair:
            (below, above), kept = self.base._tails(x), jnp.exp(self._log_kept())
            tails = {1: below / kept, -1: above / kept}
            for sign, end, z, density in self._cuts():
                at_below, at_above = self.base._tails(end)
                between = jnp.where(end < self.base.loc, below - at_below, at_above - above)
                step = sign * self.base._scaled(x - end)
                near = step * (1 + jnp.abs(z)) < 0.01
                hermite = [1.0, -z, z * z - 1, z * (3 - z * z), (z * z - 6) * z * z + 3]
                series = density * _taylor(jnp.where(near, step, 0), hermite)
                tails[sign] = jnp.where(near, series, sign * between / kept)
            return tails[1], tails[-1]

        return self._unless_remote(quick, lambda: TruncatedDistribution._tails(self, x))

    def _inverse(self, below: Array, above: Array) -> Array:
        def quick() -> Array:
            x = self.base._inverse(*self._uncut(below, above))
            for sign, end, z, density in self._cuts():
                tail, other = (below, above)[::sign]
                near = (tail * (1 + jnp.abs(z)) < 0.003 * density) & (tail <= other)
                slopes = [1.0, z, 1 + 2 * z * z, z * (7 + 6 * z * z), 7 + z * z * (46 + 24 * z * z)]
                step = _taylor(jnp.where(near, tail, 0) / jnp.where(near, density, 1), slopes)
                x = jnp.where(near, end + sign * self.base.scale * step, x)
            return x

        return self._unless_remote(
            quick, lambda: TruncatedDistribution._inverse(self, below, above)
        )

    def _sample(self, key: PRNGKeyArray, shape: Shape) -> Array:
        return Distribution._sample(self, key, shape)


def _taylor(step: Array, slopes: list[AnyArray]) -> Array:
    """The change over a step of a function with these derivatives, from the first on."""
    total: AnyArray = 0.0
    for order, slope in reversed(list(enumerate(slopes, 1))):
        total = step * (total + slope / math.factorial(order))
    return total
