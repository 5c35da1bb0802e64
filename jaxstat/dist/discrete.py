"""Laws on the whole numbers. They describe observations; parameters must be continuous."""

import math
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax.scipy import special
from jax.typing import ArrayLike
from jaxtyping import Array, PRNGKeyArray

from jaxstat.dist.distribution import Distribution, Shape
from jaxstat.dist.positive import power_log
from jaxstat.dist.support import Integers, Interval, Positive, Support
from jaxstat.runtime.arrays import AnyArray, as_float
from jaxstat.runtime.keys import as_key, as_seed

# JAX's Poisson sampler works in float32, so its rejection test decays as the rate grows.
_LARGE_RATE = 1e3


class Poisson(Distribution):
    """The probability rate^k exp(-rate) / k! of a count k."""

    parameters: ClassVar[dict[str, Support]] = {"rate": Positive(closed=True)}
    support: ClassVar[Support] = Integers.fixed(0, math.inf)
    rate: AnyArray

    def __init__(self, rate: ArrayLike):
        self.rate = as_float(rate)

    def _log_prob(self, x: Array) -> Array:
        return power_log(x, self.rate) - self.rate - jax.lax.lgamma(x + 1)

    def _checked(self, log_density: Array) -> Array:
        return log_density

    def _sample(self, key: PRNGKeyArray, shape: Shape) -> Array:
        large = self.rate > _LARGE_RATE
        # JAX's sampler takes only threefry keys, which is what a seed becomes.
        key = as_key(as_seed(key))
        counts = jax.random.poisson(key, jnp.where(large, 0, self.rate), shape)
        # The Cornish-Fisher quantile, whose error is of order 1 / rate counts.
        z, width = jax.random.normal(key, shape), jnp.sqrt(jnp.maximum(self.rate, _LARGE_RATE))
        quantile = self.rate + width * z + (2 + z**2) / 6 - (2 * z + z**3) / (72 * width)
        return jnp.where(large, jnp.floor(quantile).astype(counts.dtype), counts)

    def _log_cdf(self, x: Array) -> Array:
        return jnp.log(special.gammaincc(x + 1, self.rate))

    def _log_sf(self, x: Array) -> Array:
        return jnp.log(special.gammainc(x + 1, self.rate))

    def _mean(self) -> AnyArray:
        return self.rate

    def _variance(self) -> AnyArray:
        return self.rate


class Bernoulli(Distribution):
    """1 with probability ``probs``, or with log-odds ``logits``, and otherwise 0."""

    parameters: ClassVar[dict[str, Support]] = {"probs": Interval.fixed(0, 1), "logits": Interval()}
    support: ClassVar[Support] = Integers.fixed(0, 1)
    # One of these is None.
    probs: AnyArray
    logits: AnyArray

    def __init__(self, probs: ArrayLike | None = None, logits: ArrayLike | None = None):
        if (probs is None) == (logits is None):
            raise TypeError("Bernoulli takes either probs or logits, and not both.")
        self.probs = None if probs is None else as_float(probs)
        self.logits = None if logits is None else as_float(logits)

    def _log_prob(self, x: Array) -> Array:
        if self.logits is not None:
            return -_softplus((1 - 2 * x) * self.logits)
        return jnp.log((1 - x) + (2 * x - 1) * self.probs)

    def _possible(self) -> AnyArray:
        return super()._possible() if self.probs is None else self.probs > 0.5

    def _sample(self, key: PRNGKeyArray, shape: Shape) -> Array:
        return (jax.random.uniform(key, shape) < self._mean()).astype(int)

    def _log_cdf(self, x: Array) -> Array:
        return self._log_prob(x)

    def _log_sf(self, x: Array) -> Array:
        return self._log_prob(1 - x)

    def _mean(self) -> AnyArray:
        return self.probs if self.logits is None else jax.nn.sigmoid(self.logits)

    def _variance(self) -> AnyArray:
        return self._mean() * (1 - self._mean())


def _softplus(x: Array) -> Array:
    """log(1 + exp(x)), written so that its derivative reuses the one exponential."""
    positive = x > 0
    return jnp.where(positive, x, 0) + jnp.log1p(jnp.exp(jnp.where(positive, -x, x)))
