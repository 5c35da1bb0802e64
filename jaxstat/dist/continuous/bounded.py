"""Flat laws between ends that the user chooses."""

import math
from typing import ClassVar

import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, PRNGKeyArray

from jaxstat.dist.density import Shape
from jaxstat.dist.distribution import Distribution
from jaxstat.dist.support import Circle, Interval
from jaxstat.runtime.arrays import AnyArray
from jaxstat.special.elementary import Pair, log_mean_decay, log_tails_of


class Flat(Distribution):
    """An improper prior: log density 0 from ``low`` to ``high``. It states only a support."""

    support: Interval

    def __init__(self, low: ArrayLike = -math.inf, high: ArrayLike = math.inf):
        self.support = Interval(low, high)

    @property
    def normalized(self) -> bool:
        return False

    def _log_prob(self, x: Array) -> Array:
        return jnp.zeros_like(x)

    def _sample(self, key: PRNGKeyArray, shape: Shape) -> Array:
        raise TypeError("Flat is improper, so it cannot be drawn from. Use a proper distribution.")


class Bounded(Distribution):
    """A law whose support's ends are its parameters."""

    support: Interval

    @property
    def low(self) -> AnyArray:
        return self.support.bounds()[0]

    @property
    def high(self) -> AnyArray:
        return self.support.bounds()[1]


class Uniform(Bounded):
    """The density 1 / (high - low), from ``low`` to ``high``."""

    _kind: ClassVar[type[Interval]] = Interval

    def __init__(self, low: ArrayLike = 0.0, high: ArrayLike = 1.0):
        self.support = self._kind(low, high)
        if self.support.low is None or self.support.high is None:
            raise ValueError(
                f"{type(self).__name__} needs finite ends, but they are {low} and {high}. "
                "dist.Flat states an unbounded support."
            )

    def _log_prob(self, x: Array) -> Array:
        return jnp.zeros_like(x) - self._entropy()

    def _checked(self, log_density: Array) -> Array:
        return log_density

    def _tails(self, x: Array) -> Pair:
        width = self.high - self.low
        return (x - self.low) / width, (self.high - x) / width

    def _log_tails(self, x: Array) -> Pair:
        return log_tails_of(*self._tails(x))

    def _inverse(self, below: Array, above: Array) -> Array:
        width = self.high - self.low
        return jnp.where(below < above, self.low + below * width, self.high - above * width)

    def _mean(self) -> AnyArray:
        return 0.5 * (self.low + self.high)

    def _variance(self) -> AnyArray:
        return (self.high - self.low) ** 2 / 12

    def _skewness(self) -> AnyArray:
        return 0.0

    def _kurtosis(self) -> AnyArray:
        return -1.2

    def _moment(self, order: int) -> AnyArray:
        return sum(self.low**k * self.high ** (order - k) for k in range(order + 1)) / (order + 1)

    def _entropy(self) -> AnyArray:
        return jnp.log(self.high - self.low)

    def _characteristic(self, t: Array) -> Array:
        return jnp.exp(1j * t * self._mean()) * jnp.sinc(t * (self.high - self.low) / (2 * math.pi))

    def _generating(self, t: Array) -> Array:
        near, far = jnp.where(t < 0, self.low, self.high), jnp.where(t < 0, self.high, self.low)
        return jnp.exp(t * near + log_mean_decay(t * (near - far)))


class Periodic(Uniform):
    """Uniform on a circle: ``high`` is the same point as ``low``.

    Chains pass freely through that point, and summaries are circular.
    """

    _kind: ClassVar[type[Interval]] = Circle

    def __init__(self, low: ArrayLike = 0.0, high: ArrayLike = 2 * math.pi):
        super().__init__(low, high)

    def typical(self, offset: Array) -> Array:
        return self._inverse(0.5 * (1 + offset), 0.5 * (1 - offset))
