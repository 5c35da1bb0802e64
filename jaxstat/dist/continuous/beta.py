"""The beta law."""

import math
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax.scipy.special import polygamma
from jax.typing import ArrayLike
from jaxtyping import Array, PRNGKeyArray

from jaxstat.dist import variates
from jaxstat.dist.density import Shape
from jaxstat.dist.distribution import Distribution, symmetric_matrix
from jaxstat.dist.support import Interval, Positive, Support
from jaxstat.runtime.arrays import AnyArray, as_float
from jaxstat.special.derivatives import slope
from jaxstat.special.elementary import Chance, Pair
from jaxstat.special.incomplete import beta_log_tails
from jaxstat.special.inverses import beta_logit_quantile
from jaxstat.special.saddle_point import beta_log_density
from jaxstat.special.stirling import stirling


class Beta(Distribution):
    """The density x^(a - 1) (1 - x)^(b - 1) / B(a, b), for the two concentrations a and b."""

    parameters: ClassVar[dict[str, Support]] = dict.fromkeys(
        ["concentration1", "concentration0"], Positive()
    )
    support: ClassVar[Support] = Interval.fixed(0, 1)
    concentration1: AnyArray
    concentration0: AnyArray

    def __init__(self, concentration1: ArrayLike, concentration0: ArrayLike):
        self.concentration1 = as_float(concentration1)
        self.concentration0 = as_float(concentration0)

    @property
    def _shapes(self) -> tuple[AnyArray, AnyArray]:
        return self.concentration1, self.concentration0

    def typical(self, offset: Array) -> Array:
        a, b = self._shapes
        return jnp.log(a / b) + 1.5 * offset * jnp.sqrt(1 / (a + 0.5) + 1 / (b + 0.5))

    def _log_prob(self, x: Array) -> Array:
        return beta_log_density(*self._shapes, x)

    def _pull_back(self, u: Array) -> tuple[Array, Array]:
        a, b = jnp.broadcast_arrays(*self._shapes)
        logs = jax.lax.lgamma(jnp.stack([a, b, a + b]))
        normalizer = logs[0] + logs[1] - logs[2]
        return jax.nn.sigmoid(u), a * u - (a + b) * jax.nn.softplus(u) - normalizer

    def _sample(self, key: PRNGKeyArray, shape: Shape) -> Array:
        logit = variates.beta_logit(key, *self._shapes, shape)
        # A draw that would round to an end stays inside, where its log density is finite.
        limits = jnp.finfo(logit.dtype)
        return jnp.clip(Chance.of_logit(logit).p, limits.tiny, 1 - limits.epsneg)

    def _log_tails(self, x: Array) -> Pair:
        return beta_log_tails(*self._shapes, x)

    def _inverse(self, below: Array, above: Array) -> Array:
        return Chance.of_logit(beta_logit_quantile(*self._shapes, below, above)).p

    def _moment(self, order: int) -> AnyArray:
        a, b = self._shapes
        return math.prod((a + k) / (a + b + k) for k in range(order))

    def _mean(self) -> AnyArray:
        return self._moment(1)

    def _variance(self) -> AnyArray:
        a, b = self._shapes
        return (a / (a + b)) * (b / (a + b)) / (a + b + 1)

    def _skewness(self) -> AnyArray:
        a, b = self._shapes
        return 2 * (b - a) / (a + b + 2) * jnp.sqrt((a + b + 1) / a / b)

    def _kurtosis(self) -> AnyArray:
        a, b = self._shapes
        lopsided = (a - b) / a * ((a - b) / b) * ((a + b + 1) / (a + b + 2))
        return 6 * (lopsided - 1) / (a + b + 3)

    def _entropy(self) -> AnyArray:
        a, b = self._shapes

        def part(shape: AnyArray, power: int) -> Array:
            # lgamma(shape) - (shape - power) digamma(shape), less the terms that cancel.
            gap = slope(stirling)(shape) - 1 / shape
            return stirling(shape) + (power - 1) * jnp.log(shape) - (shape - power) * gap

        return part(a, 1) + part(b, 1) - part(a + b, 2)

    def _information(self) -> Array:
        a, b = self._shapes
        shared = polygamma(1, a + b)
        return symmetric_matrix([polygamma(1, a) - shared], [-shared, polygamma(1, b) - shared])
