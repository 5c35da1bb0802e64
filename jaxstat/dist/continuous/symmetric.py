"""Symmetric laws on the line."""

import abc
import math
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax.scipy.special import erfc
from jax.typing import ArrayLike
from jaxtyping import Array

from jaxstat.dist.distribution import Distribution, symmetric_matrix
from jaxstat.dist.support import Interval, Positive, Support
from jaxstat.runtime.arrays import AnyArray, as_float
from jaxstat.special.elementary import (
    LOG_HALF,
    Pair,
    log1mexp,
    log1p_square,
    log_of,
    magnitude,
    polynomial,
)
from jaxstat.special.normal import normal_log_beyond, normal_magnitude
from jaxstat.special.stirling import LOG_SQRT_TWO_PI

_ERF = [(-1) ** n * 2 / math.sqrt(math.pi) / math.factorial(n) / (2 * n + 1) for n in range(6)]


class Symmetric(Distribution):
    """``loc + scale * Z`` for a standard law Z that is symmetric about 0.

    A subclass describes the distance from ``loc``, which gives this law and its half.
    """

    parameters: ClassVar[dict[str, Support]] = {"loc": Interval(), "scale": Positive()}
    support: ClassVar[Support] = Interval()
    loc: AnyArray
    scale: AnyArray

    def __init__(self, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0):
        self.loc, self.scale = as_float(loc), as_float(scale)

    @abc.abstractmethod
    def _distance_log_tails(self, distance: Array) -> Pair:
        """The log probabilities of being within this distance of ``loc``, and beyond it."""

    def _distance_tails(self, distance: Array) -> Pair:
        return jax.tree.map(jnp.exp, self._distance_log_tails(distance))

    @abc.abstractmethod
    def _distance(self, within: Array, beyond: Array) -> Array:
        """The quantile of that distance."""

    @abc.abstractmethod
    def _magnitude_moment(self, order: int) -> AnyArray:
        """E |Z|^order."""

    def typical(self, offset: Array) -> Array:
        return self.loc + 1.5 * self.scale * offset

    def _scaled(self, distance: Array) -> Array:
        # One division for a shared scale, not one for each observation.
        return distance * (1 / self.scale)

    def _checked(self, log_density: Array) -> Array:
        return log_density

    def _log_tails(self, x: Array) -> Pair:
        return self._sided(x, self._distance_log_tails(magnitude(x - self.loc))[1])

    def _sided(self, x: Array, log_beyond: Array) -> Pair:
        lower, outer = x < self.loc, log_beyond + LOG_HALF
        inner = jnp.log1p(-jnp.exp(outer))
        return jnp.where(lower, outer, inner), jnp.where(lower, inner, outer)

    def _tails(self, x: Array) -> Pair:
        lower, outer = x < self.loc, 0.5 * self._distance_tails(magnitude(x - self.loc))[1]
        return jnp.where(lower, outer, 1 - outer), jnp.where(lower, 1 - outer, outer)

    def _inverse(self, below: Array, above: Array) -> Array:
        lower = below < above
        beyond = 2 * jnp.where(lower, below, above)
        return self.loc + jnp.where(lower, -1, 1) * self._distance(1 - beyond, beyond)

    def _standard_moment(self, order: int) -> AnyArray:
        # An odd moment is 0 where it exists, and 0 times infinity is NaN.
        return self._magnitude_moment(order) * (1 - order % 2)

    def _mean(self) -> AnyArray:
        return self.loc + self._standard_moment(1)

    def _variance(self) -> AnyArray:
        return self.scale**2 * self._standard_moment(2) + self._standard_moment(1)

    def _skewness(self) -> AnyArray:
        return self._standard_moment(3)

    def _kurtosis(self) -> AnyArray:
        return self._standard_moment(4) / self._standard_moment(2) ** 2 - 3

    def _moment(self, order: int) -> AnyArray:
        total = sum(
            math.comb(order, k) * self.loc ** (order - k) * self.scale**k * self._standard_moment(k)
            for k in range(2, order + 1, 2)
        )
        highest = self._standard_moment(order)
        return jnp.where(jnp.isfinite(highest), self.loc**order + total, highest)


class Normal(Symmetric):
    """The density exp(-z^2 / 2) / (scale sqrt(2 pi)), for z = (x - loc) / scale.

    Example:
        >>> round(float(dist.Normal(0, 1).cdf(1.96)), 3)
        0.975
    """

    def _log_prob(self, x: Array) -> Array:
        return -0.5 * jnp.square(self._scaled(x - self.loc)) - LOG_SQRT_TWO_PI - jnp.log(self.scale)

    def _distance_tails(self, distance: Array) -> Pair:
        t = self._scaled(distance) * math.sqrt(0.5)
        # erf itself does not vectorise, and is needed only near 0.
        beyond, small = erfc(t), jnp.where(t < 0.1, t, 0)
        return jnp.where(t < 0.1, small * polynomial(small * small, _ERF), 1 - beyond), beyond

    def _distance_log_tails(self, distance: Array) -> Pair:
        z, (within, beyond) = self._scaled(distance), self._distance_tails(distance)
        log_beyond = jnp.log1p(-jnp.where(z < 0.5, within, 0))
        return log_of(within, beyond), jnp.where(z < 0.5, log_beyond, normal_log_beyond(z))

    def _log_tails(self, x: Array) -> Pair:
        # This tail is at most 1/2, so it needs no second form near 0.
        return self._sided(x, normal_log_beyond(self._scaled(magnitude(x - self.loc))))

    def _distance(self, within: Array, beyond: Array) -> Array:
        return self.scale * normal_magnitude(within, beyond)

    def _magnitude_moment(self, order: int) -> AnyArray:
        return math.prod(range(order - 1, 0, -2)) * math.sqrt(2 / math.pi) ** (order % 2)

    def _entropy(self) -> AnyArray:
        return 0.5 + LOG_SQRT_TWO_PI + jnp.log(self.scale)

    def _information(self) -> Array:
        return symmetric_matrix([self.scale**-2], [0, 2 * self.scale**-2])

    def _log_generating(self, s: Array) -> Array:
        return self.loc * s + 0.5 * (self.scale * s) ** 2


class Laplace(Symmetric):
    """The density exp(-|z|) / (2 scale), for z = (x - loc) / scale."""

    def _log_prob(self, x: Array) -> Array:
        return LOG_HALF - jnp.log(self.scale) - self._scaled(jnp.abs(x - self.loc))

    def _distance_log_tails(self, distance: Array) -> Pair:
        return log1mexp(-self._scaled(distance)), -self._scaled(distance)

    def _distance(self, within: Array, beyond: Array) -> Array:
        return -self.scale * jnp.log(beyond)

    def _magnitude_moment(self, order: int) -> AnyArray:
        return float(math.factorial(order))

    def _entropy(self) -> AnyArray:
        return 1 + jnp.log(2 * self.scale)

    def _information(self) -> Array:
        return symmetric_matrix([self.scale**-2], [0, self.scale**-2])

    def _log_generating(self, s: Array) -> Array:
        return self.loc * s - jnp.log1p(-((self.scale * s) ** 2))

    def _generating_range(self) -> tuple[AnyArray, AnyArray]:
        return -1 / self.scale, 1 / self.scale


class Cauchy(Symmetric):
    """The density 1 / (pi scale (1 + z^2)), for z = (x - loc) / scale."""

    def _log_prob(self, x: Array) -> Array:
        return -log1p_square(x - self.loc, self.scale) - jnp.log(math.pi * self.scale)

    def _distance_tails(self, distance: Array) -> Pair:
        far = distance > self.scale
        tangent = jnp.where(far, self.scale, distance) / jnp.where(far, distance, self.scale)
        angle = jnp.arctan(tangent) * (2 / math.pi)
        return jnp.where(far, 1 - angle, angle), jnp.where(far, angle, 1 - angle)

    def _distance_log_tails(self, distance: Array) -> Pair:
        far = distance > 1e9 * self.scale
        within = log_of(*self._distance_tails(distance))
        beyond = log_of(*self._distance_tails(jnp.where(far, self.scale, distance))[::-1])
        power = jnp.log(self.scale * (2 / math.pi)) - jnp.log(jnp.where(far, distance, 1))
        return within, jnp.where(far, power, beyond)

    def _distance(self, within: Array, beyond: Array) -> Array:
        return self.scale * jnp.sin(0.5 * math.pi * within) / jnp.sin(0.5 * math.pi * beyond)

    def _magnitude_moment(self, order: int) -> AnyArray:
        return math.inf

    def _entropy(self) -> AnyArray:
        return jnp.log(4 * math.pi * self.scale)

    def _information(self) -> Array:
        return symmetric_matrix([0.5 * self.scale**-2], [0, 0.5 * self.scale**-2])

    def _characteristic(self, t: Array) -> Array:
        return jnp.exp(1j * self.loc * t - self.scale * jnp.abs(t))

    def _generating(self, t: Array) -> Array:
        return jnp.where(t == 0, 1, jnp.abs(t) * jnp.inf)

    def _generating_range(self) -> tuple[AnyArray, AnyArray]:
        return 0.0, 0.0
