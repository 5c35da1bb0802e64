"""Laws on the positive numbers whose logs have a location and a scale."""

import math
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array

from jaxstat.dist.continuous.symmetric import Normal
from jaxstat.dist.distribution import Distribution, symmetric_matrix
from jaxstat.dist.support import Positive, Support
from jaxstat.dist.wrappers import Derived
from jaxstat.runtime.arrays import AnyArray, as_float
from jaxstat.special.elementary import Pair, log1mexp, log_of, log_ratio
from jaxstat.special.stirling import log_gamma_ratio


class LogNormal(Derived):
    """The exponential of ``Normal(loc, scale)``."""

    support: ClassVar[Support] = Positive()
    base: Normal

    def __init__(self, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0):
        self.base = self._part(Normal, loc, scale)

    @property
    def loc(self) -> AnyArray:
        return self.base.loc

    @property
    def scale(self) -> AnyArray:
        return self.base.scale

    def typical(self, offset: Array) -> Array:
        return self.base.typical(offset)

    def _log_prob(self, x: Array) -> Array:
        log = jnp.log(x)
        return self.base._log_prob(log) - log

    def _pull_back(self, u: Array) -> tuple[Array, Array]:
        return jnp.exp(u), self.base._log_prob(u)

    def _log_tails(self, x: Array) -> Pair:
        return self.base._log_tails(jnp.log(x))

    def _tails(self, x: Array) -> Pair:
        return self.base._tails(jnp.log(x))

    def _inverse(self, below: Array, above: Array) -> Array:
        return jnp.exp(self.base._inverse(below, above))

    def _moment(self, order: int) -> AnyArray:
        return jnp.exp(self.base._log_generating(as_float(order)))

    def _mean(self) -> AnyArray:
        return self._moment(1)

    def _variance(self) -> AnyArray:
        return jnp.expm1(self.scale**2) * self._mean() ** 2

    def _skewness(self) -> AnyArray:
        w = jnp.expm1(self.scale**2)
        return (w + 3) * jnp.sqrt(w)

    def _kurtosis(self) -> AnyArray:
        w = jnp.expm1(self.scale**2)
        return w * (16 + w * (15 + w * (6 + w)))

    def _entropy(self) -> AnyArray:
        return self.base._entropy() + self.loc

    def _information(self) -> Array:
        return self.base._information()

    def _generating_range(self) -> tuple[AnyArray, AnyArray]:
        return -math.inf, 0.0


class Weibull(Distribution):
    """The survival function exp(-(x / scale)^concentration)."""

    parameters: ClassVar[dict[str, Support]] = {"scale": Positive(), "concentration": Positive()}
    support: ClassVar[Support] = Positive(closed=True)
    scale: AnyArray
    concentration: AnyArray

    def __init__(self, scale: ArrayLike, concentration: ArrayLike):
        self.scale, self.concentration = as_float(scale), as_float(concentration)

    def typical(self, offset: Array) -> Array:
        return jnp.log(self.scale) + (1.2 * offset - 0.5) / self.concentration

    def _log_prob(self, x: Array) -> Array:
        k, scale, zero = self.concentration, self.scale, x == 0
        log = log_ratio(jnp.where(zero, 1, x), scale)
        at_zero = jnp.where(k == 1, -x / scale, jnp.where(k < 1, jnp.inf, -jnp.inf))
        return jnp.log(k / scale) + jnp.where(zero, at_zero, (k - 1) * log - jnp.exp(k * log))

    def _pull_back(self, u: Array) -> tuple[Array, Array]:
        log_hazard = self.concentration * (u - jnp.log(self.scale))
        return jnp.exp(u), jnp.log(self.concentration) + log_hazard - jnp.exp(log_hazard)

    def _log_hazard(self, x: Array) -> Array:
        return self.concentration * log_ratio(x, self.scale)

    def _log_tails(self, x: Array) -> Pair:
        log_hazard = self._log_hazard(x)
        hazard = jnp.exp(log_hazard)
        small = hazard < 1e-8
        usual = log1mexp(-jnp.where(small, 1, jnp.exp(jnp.minimum(log_hazard, 7))))
        return jnp.where(small, log_hazard - 0.5 * jnp.where(small, hazard, 0), usual), -hazard

    def _tails(self, x: Array) -> Pair:
        hazard = jnp.exp(jnp.minimum(self._log_hazard(x), 7))
        return -jnp.expm1(-hazard), jnp.exp(-hazard)

    def _inverse(self, below: Array, above: Array) -> Array:
        log_hazard = jnp.log(-log_of(above, below))
        return jnp.exp(jnp.log(self.scale) + log_hazard * (1 / self.concentration))

    def _moment(self, order: int) -> AnyArray:
        return jnp.exp(order * jnp.log(self.scale) + jax.lax.lgamma(1 + order / self.concentration))

    def _mean(self) -> AnyArray:
        return self._moment(1)

    def _variance(self) -> AnyArray:
        inverse = 1 / self.concentration
        log_ratio = log_gamma_ratio(1 + inverse, inverse) - log_gamma_ratio(1, inverse)
        return self._mean() ** 2 * jnp.expm1(log_ratio)

    def _entropy(self) -> AnyArray:
        k = self.concentration
        return np.euler_gamma * (1 - 1 / k) + jnp.log(self.scale / k) + 1

    def _information(self) -> Array:
        k, shift = self.concentration, 1 - np.euler_gamma
        return symmetric_matrix(
            [(k / self.scale) ** 2], [-shift / self.scale, (shift**2 + math.pi**2 / 6) / k**2]
        )

    def _generating_range(self) -> tuple[AnyArray, AnyArray]:
        k = self.concentration
        return -math.inf, jnp.where(k < 1, 0, jnp.where(k == 1, 1 / self.scale, jnp.inf))
