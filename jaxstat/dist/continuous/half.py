"""The magnitudes of symmetric laws."""

import math
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import erfcx
from jax.typing import ArrayLike
from jaxtyping import Array, PRNGKeyArray

from jaxstat.dist.continuous.student import StudentT
from jaxstat.dist.continuous.symmetric import Cauchy, Normal, Symmetric
from jaxstat.dist.density import Shape
from jaxstat.dist.support import Positive, Support
from jaxstat.dist.wrappers import Derived
from jaxstat.runtime.arrays import AnyArray
from jaxstat.special.elementary import LOG_HALF, Pair


class Half(Derived):
    """The magnitude of a symmetric law centred on 0."""

    support: ClassVar[Support] = Positive(closed=True)
    base: Symmetric

    @property
    def scale(self) -> AnyArray:
        return self.base.scale

    def free_parameters(self) -> dict[str, AnyArray]:
        return {name: value for name, value in super().free_parameters().items() if name != "loc"}

    def typical(self, offset: Array) -> Array:
        return jnp.log(self.scale) - 0.7 + 1.5 * offset

    def _log_prob(self, x: Array) -> Array:
        return self.base._log_prob(x) - LOG_HALF

    def _log_tails(self, x: Array) -> Pair:
        return self.base._distance_log_tails(x)

    def _tails(self, x: Array) -> Pair:
        return self.base._distance_tails(x)

    def _inverse(self, below: Array, above: Array) -> Array:
        return self.base._distance(below, above)

    def _moment(self, order: int) -> AnyArray:
        return self.scale**order * self.base._magnitude_moment(order)

    def _mean(self) -> AnyArray:
        return self._moment(1)

    def _variance(self) -> AnyArray:
        return self._central(2, self._mean())

    def _central(self, order: int, mean: AnyArray) -> Array:
        terms = np.polynomial.polynomial.polypow([-1, 1], order)
        total = sum(c * mean ** (order - k) * self._moment(k) for k, c in enumerate(terms))
        return jnp.where(jnp.isinf(self._moment(order)), jnp.inf, total)

    def _entropy(self) -> AnyArray:
        return self.base._entropy() + LOG_HALF

    def _information(self) -> Array:
        kept = np.flatnonzero([name != "loc" for name in self.base.parameters])
        return self.base._information()[..., kept[:, None], kept]


class HalfNormal(Half):
    """The magnitude of ``Normal(0, scale)``."""

    def __init__(self, scale: ArrayLike = 1.0):
        self.base = self._part(Normal, 0, scale)

    def _generating(self, t: Array) -> Array:
        return erfcx(-self.scale * t * math.sqrt(0.5))


class HalfCauchy(Half):
    """The magnitude of ``Cauchy(0, scale)``."""

    def __init__(self, scale: ArrayLike = 1.0):
        self.base = self._part(Cauchy, 0, scale)


class HalfStudentT(Half):
    """The magnitude of ``StudentT(df, 0, scale)``."""

    base: StudentT

    def __init__(self, df: ArrayLike, scale: ArrayLike = 1.0):
        self.base = self._part(StudentT, df, 0, scale)

    @property
    def df(self) -> AnyArray:
        return self.base.df

    def _sample(self, key: PRNGKeyArray, shape: Shape) -> Array:
        return jnp.abs(self.base._sample(key, shape))
