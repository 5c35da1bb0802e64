"""Densities that are a power of x."""

import math
from functools import partial
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array

from jaxstat.dist.continuous.bounded import Bounded
from jaxstat.dist.support import Interval, Support
from jaxstat.runtime.arrays import AnyArray, as_float, is_traced
from jaxstat.special.derivatives import polished
from jaxstat.special.elementary import (
    Pair,
    log_mean_decay,
    log_of,
    log_ratio,
    log_tails_of,
    magnitude,
    polynomial,
    power_log,
    smaller_complemented,
)

# Stands for the distance in log x to an end at 0 or infinity.
_ENDLESS = 1e30


class LogUniform(Bounded):
    """The density 1 / (x log(high / low)), from ``low`` to ``high``."""

    def __init__(self, low: ArrayLike, high: ArrayLike):
        self.support = Interval(low, high)
        if self.support.high is None or (not is_traced(self.low) and np.any(self.low <= 0)):
            raise ValueError(
                f"LogUniform needs finite ends above 0, but they are {low} and {high}."
            )

    @property
    def _span(self) -> Array:
        return log_ratio(self.high, self.low)

    def typical(self, offset: Array) -> Array:
        return self._typical_by_quantiles(offset)

    def _invalid(self) -> AnyArray:
        return super()._invalid() + jnp.where(self.low > 0, 0, jnp.nan)

    def _log_prob(self, x: Array) -> Array:
        return -jnp.log(x) - jnp.log(self._span)

    def _tails(self, x: Array) -> Pair:
        return log_ratio(x, self.low) / self._span, log_ratio(self.high, x) / self._span

    def _log_tails(self, x: Array) -> Pair:
        return log_tails_of(*self._tails(x))

    def _inverse(self, below: Array, above: Array) -> Array:
        lower = below < above
        distance = jnp.where(lower, below, -above) * self._span
        return jnp.where(lower, self.low, self.high) * jnp.exp(distance)

    def _moment(self, order: int) -> AnyArray:
        return self.high**order * jnp.exp(log_mean_decay(order * self._span))

    def _mean(self) -> AnyArray:
        return self._moment(1)

    def _entropy(self) -> AnyArray:
        return jnp.log(self.low) + 0.5 * self._span + jnp.log(self._span)


class PowerLaw(Bounded):
    """The density proportional to x^alpha, from ``low`` to ``high``.

    ``low`` may be 0 if alpha > -1, and ``high`` may be infinite if alpha < -1.

    Example:
        >>> round(float(dist.PowerLaw(2, 0, 1).mean), 6)
        0.75
    """

    parameters: ClassVar[dict[str, Support]] = {"alpha": Interval()}
    alpha: AnyArray

    def __init__(self, alpha: ArrayLike, low: ArrayLike, high: ArrayLike = math.inf):
        self.alpha, self.support = as_float(alpha), Interval(low, high)
        if not is_traced((self.alpha, self.support)) and not np.all(self._proper()):
            raise ValueError(
                f"x^{alpha} from {low} to {high} is not a density. PowerLaw needs low >= 0, and "
                "alpha > -1 to start at 0, and alpha < -1 to go on to infinity."
            )

    def typical(self, offset: Array) -> Array:
        return self._typical_by_quantiles(offset)

    def _proper(self) -> AnyArray:
        starts = (self.low > 0) | ((self.low == 0) & (self.alpha > -1))
        return starts & ((self.high < np.inf) | (self.alpha < -1))

    def _invalid(self) -> AnyArray:
        return super()._invalid() + jnp.where(self._proper(), 0, jnp.nan)

    # In log x the law is a cut exponential. It decays at `_decay` from the end called the anchor.

    @property
    def _rising(self) -> AnyArray:
        return self.alpha >= -1

    @property
    def _decay(self) -> Array:
        return magnitude(self.alpha + 1)

    @property
    def _anchor(self) -> Array:
        return jnp.where(self._rising, self.high, self.low)

    @property
    def _span(self) -> Array:
        return _log_distance(self.high, self.low)

    def _log_prob(self, x: Array) -> Array:
        zero = x == 0
        log = self.alpha * log_ratio(jnp.where(zero, 1, x), self._anchor)
        log = jnp.where(zero, power_log(self.alpha, jnp.where(zero, 0.0, 1.0)), log)
        return log - jnp.log(self._anchor) - _log_mass(self._decay, self._span)

    def _log_tails(self, x: Array) -> Pair:
        down, up = _log_distance(x, self.low), _log_distance(self.high, x)
        below, above = _mass(self._decay, down), _mass(self._decay, up)
        # The side that is further from the anchor starts lower.
        below = below[0] - self._decay * jnp.where(self._rising, up, 0), below[1]
        above = above[0] - self._decay * jnp.where(self._rising, 0, down), above[1]
        return smaller_complemented(below, above, _log_mass(self._decay, self._span))

    def _tails(self, x: Array) -> Pair:
        def quick(law: PowerLaw, x: Array, side: int) -> Array:
            # This has the right values at a decay of 0, but not the right slopes.
            decay = jnp.maximum(law._decay, 1e-20)
            distances = _log_distance(x, law.low), _log_distance(law.high, x)
            start = jnp.where(law._rising != side, -decay, 0) * distances[1 - side]
            share = jnp.expm1(-decay * distances[side]) / jnp.expm1(-decay * law._span)
            return jnp.exp(start) * share

        def plain(law: PowerLaw, x: Array, side: int) -> Array:
            return jnp.exp(law._log_tails(x)[side])

        below, above = (
            polished(partial(quick, side=side), partial(plain, side=side), self, x)
            for side in (0, 1)
        )
        return below, above

    def _inverse(self, below: Array, above: Array) -> Array:
        near, far = jnp.where(self._rising, above, below), jnp.where(self._rising, below, above)
        decay, reach = self._decay, near * jnp.exp(_log_mass(self._decay, self._span))
        # The distance s from the anchor solves 1 - exp(-decay s) = share.
        share, rest = decay * reach, far + near * jnp.exp(-decay * self._span)
        small = share < 0.01
        series = reach * polynomial(share, [1 / n for n in range(1, 10)])
        distance = jnp.where(small, series, -log_of(rest, share) / jnp.where(small, 1, decay))
        # Halves, as a whole factor could overflow where the quantile does not.
        factor = jnp.exp(jnp.where(self._rising, -0.5, 0.5) * distance)
        return jnp.clip(self._anchor * factor * factor, self.low, self.high)

    def _moment(self, order: int) -> AnyArray:
        power = self.alpha + (order + 1)
        exists = (power < 0) | (self.high < np.inf)
        anchor = jnp.where(exists & (power >= 0), self.high, self.low)
        log = _log_mass(magnitude(power), self._span) - _log_mass(self._decay, self._span)
        log += (self.alpha + 1) * log_ratio(anchor, self._anchor) + order * jnp.log(anchor)
        return jnp.where(exists, jnp.exp(log), jnp.inf)

    def _mean(self) -> AnyArray:
        return self._moment(1)

    def _central(self, order: int, mean: AnyArray) -> Array:
        if self.support.high is not None:
            return super()._central(order, mean)
        # Pareto's law, whose tail may be too heavy for quadrature.
        a = -1 - self.alpha
        shape = {2: 1, 3: 2 * (a + 1), 4: 3 * (3 * a * a + a + 2)}[order]
        finite = (self.low / (a - 1)) ** order * a * shape
        finite /= math.prod(a - k for k in range(2, order + 1))
        return jnp.where(a > order, finite, jnp.inf)

    def _generating_range(self) -> tuple[AnyArray, AnyArray]:
        return -math.inf, 0.0 if self.support.high is None else math.inf


def _log_distance(high: AnyArray, low: AnyArray) -> Array:
    endless = (low == 0) | (high == np.inf)
    distance = log_ratio(jnp.where(endless, 1, high), jnp.where(endless, 1, low))
    return jnp.where(endless, _ENDLESS, distance)


def _mass(decay: Array, distance: Array) -> Pair:
    """The integral of exp(-decay s) from 0 to ``distance``, as a log and a factor."""
    steep = decay * distance > 50
    whole = -jnp.log(jnp.where(steep, decay, 1))
    distance = jnp.where(steep, 1, distance)
    return jnp.where(steep, whole, log_mean_decay(decay * distance)), distance


def _log_mass(decay: Array, distance: Array) -> Array:
    log, factor = _mass(decay, distance)
    return log + jnp.log(factor)
