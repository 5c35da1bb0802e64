"""The Lomax law: an exponential whose rate is drawn from a gamma law."""

import math
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array

from jaxstat.dist.distribution import Distribution, symmetric_matrix
from jaxstat.dist.support import Positive, Support
from jaxstat.runtime.arrays import AnyArray, as_float
from jaxstat.special import log1mexp, log_of


class Lomax(Distribution):
    """P(X > x) = (1 + x / scale)^-concentration. Only moments of a lower order are finite.

    Example:
        >>> round(float(dist.Lomax(2.0, 3.0).sf(2.0)), 12)
        0.125
    """

    parameters: ClassVar[dict[str, Support]] = {"scale": Positive(), "concentration": Positive()}
    support: ClassVar[Support] = Positive(closed=True)
    scale: AnyArray
    concentration: AnyArray

    def __init__(self, scale: ArrayLike, concentration: ArrayLike):
        self.scale, self.concentration = as_float(scale), as_float(concentration)

    def typical(self, offset: Array) -> Array:
        return jnp.log(self.scale / (self.concentration + 0.5)) + 1.5 * offset

    def _growth(self, x: Array) -> Array:
        """log(1 + x / scale), where the ratio may overflow."""
        tiny = float(np.finfo(x.dtype).tiny)
        huge = x * tiny > self.scale
        return jnp.log1p(x * jnp.where(huge, tiny**0.9, 1) / self.scale) - huge * np.log(tiny**0.9)

    def _log_prob(self, x: Array) -> Array:
        constant = jnp.log(self.concentration) - jnp.log(self.scale)
        return constant - (self.concentration + 1) * self._growth(x)

    def _log_tails(self, x: Array) -> tuple[Array, Array]:
        above = -self.concentration * self._growth(x)
        return log1mexp(above), above

    def _tails(self, x: Array) -> tuple[Array, Array]:
        above = -self.concentration * self._growth(x)
        return -jnp.expm1(above), jnp.exp(above)

    def _grown(self, log_above: Array) -> Array:
        # In two halves, as the power may overflow where its product with the scale does not.
        half = jnp.expm1(-0.5 * log_above / self.concentration)
        return (self.scale * half) * (half + 2)

    def _inverse(self, below: Array, above: Array) -> Array:
        return self._grown(log_of(above, below))

    def _beyond(self, order: float, finite: AnyArray, undefined_up_to: float = 0) -> Array:
        """A moment that is finite only for a concentration above this order."""
        a = self.concentration
        return jnp.where(a > order, finite, jnp.where(a > undefined_up_to, np.inf, np.nan))

    def _moment(self, order: int) -> AnyArray:
        a = jnp.where(self.concentration > order, self.concentration, order + 1)
        return self._beyond(order, math.prod(k * self.scale / (a - k) for k in range(1, order + 1)))

    def _mean(self) -> AnyArray:
        return self._moment(1)

    def _variance(self) -> AnyArray:
        a = jnp.asarray(self.concentration)
        return self._beyond(2, (self.scale / (a - 1)) ** 2 * a / (a - 2))

    def _skewness(self) -> AnyArray:
        a = jnp.asarray(self.concentration)
        return self._beyond(3, 2 * (a + 1) / (a - 3) * jnp.sqrt(1 - 2 / a), 2)

    def _kurtosis(self) -> AnyArray:
        a = jnp.asarray(self.concentration)
        return self._beyond(4, 6 * (a * a + a - 6 - 2 / a) / ((a - 3) * (a - 4)), 2)

    def _entropy(self) -> AnyArray:
        return jnp.log(self.scale / self.concentration) + 1 + 1 / self.concentration

    def _information(self) -> Array:
        scale, a = self.scale, self.concentration
        return symmetric_matrix([a / ((a + 2) * scale**2)], [-1 / (scale * (a + 1)), 1 / a**2])

    def _generating_range(self) -> tuple[AnyArray, AnyArray]:
        return -np.inf, 0.0
