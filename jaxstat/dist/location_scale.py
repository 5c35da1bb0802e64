"""Symmetric laws on the line, and their halves."""

import abc
import math
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax.scipy import special
from jax.typing import ArrayLike
from jaxtyping import Array, PRNGKeyArray

from jaxstat.dist.distribution import Distribution, Shape, Wrapper
from jaxstat.dist.support import Interval, Positive, Support
from jaxstat.runtime.arrays import AnyArray, as_float

LOG_SQRT_TWO_PI = 0.5 * math.log(2 * math.pi)


class Symmetric(Distribution):
    """``loc + scale * Z`` for a standard law Z that is symmetric about 0."""

    parameters: ClassVar[dict[str, Support]] = {"loc": Interval(), "scale": Positive()}
    support: ClassVar[Support] = Interval()
    loc: AnyArray
    scale: AnyArray

    def __init__(self, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0):
        self.loc, self.scale = as_float(loc), as_float(scale)

    @abc.abstractmethod
    def _standard_log_prob(self, z: Array) -> Array: ...

    @abc.abstractmethod
    def _standard_log_cdf(self, z: Array) -> Array: ...

    @abc.abstractmethod
    def _standard_sample(self, key: PRNGKeyArray, shape: Shape) -> Array: ...

    def typical(self, offset: Array) -> Array:
        return self.loc + 1.5 * self.scale * offset

    def _standardized(self, x: Array) -> Array:
        # One division for a shared scale, not one for each observation.
        return (x - self.loc) * (1 / self.scale)

    def _log_prob(self, x: Array) -> Array:
        return self._standard_log_prob(self._standardized(x)) - jnp.log(self.scale)

    def _checked(self, log_density: Array) -> Array:
        return log_density

    def _log_cdf(self, x: Array) -> Array:
        return self._standard_log_cdf(self._standardized(x))

    def _log_sf(self, x: Array) -> Array:
        return self._standard_log_cdf(-self._standardized(x))

    def _sample(self, key: PRNGKeyArray, shape: Shape) -> Array:
        return self.loc + self.scale * self._standard_sample(key, shape)


class Normal(Symmetric):
    """The density exp(-z^2 / 2) / (scale sqrt(2 pi)), for z = (x - loc) / scale.

    Example:
        >>> round(float(dist.Normal(0, 1).cdf(1.96)), 3)
        0.975
    """

    def _standard_log_prob(self, z: Array) -> Array:
        return -0.5 * jnp.square(z) - LOG_SQRT_TWO_PI

    def _standard_log_cdf(self, z: Array) -> Array:
        return special.log_ndtr(z, series_order=10)

    def _standard_sample(self, key: PRNGKeyArray, shape: Shape) -> Array:
        return jax.random.normal(key, shape)

    def _inverse(self, probability: Array, upper: bool) -> Array:
        return self.loc + (-self.scale if upper else self.scale) * special.ndtri(probability)

    def _mean(self) -> AnyArray:
        return self.loc

    def _variance(self) -> AnyArray:
        return self.scale**2


class Cauchy(Symmetric):
    """The density 1 / (pi scale (1 + z^2)), for z = (x - loc) / scale."""

    def _standard_log_prob(self, z: Array) -> Array:
        return -jnp.log1p(jnp.square(z)) - math.log(math.pi)

    def _standard_log_cdf(self, z: Array) -> Array:
        near_one = jnp.log1p(-jnp.arctan2(1.0, jnp.where(z > 0, z, 1)) / math.pi)
        return jnp.where(z > 0, near_one, jnp.log(jnp.arctan2(1.0, -z) / math.pi))

    def _standard_sample(self, key: PRNGKeyArray, shape: Shape) -> Array:
        return jax.random.cauchy(key, shape)

    def _inverse(self, probability: Array, upper: bool) -> Array:
        return self.loc + (self.scale if upper else -self.scale) / jnp.tan(math.pi * probability)

    def _mean(self) -> AnyArray:
        return jnp.nan

    def _variance(self) -> AnyArray:
        return jnp.nan


class StudentT(Symmetric):
    """The density proportional to (1 + z^2 / df)^(-(df + 1) / 2), for z = (x - loc) / scale."""

    parameters: ClassVar[dict[str, Support]] = {"df": Positive(), **Symmetric.parameters}
    df: AnyArray

    def __init__(self, df: ArrayLike, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0):
        self.df, self.loc, self.scale = as_float(df), as_float(loc), as_float(scale)

    def _standard_log_prob(self, z: Array) -> Array:
        half = 0.5 * self.df
        constant = jax.lax.lgamma(half + 0.5) - jax.lax.lgamma(half)
        constant -= 0.5 * jnp.log(math.pi * self.df)
        return constant - (half + 0.5) * jnp.log1p(jnp.square(z) * (1 / self.df))

    def _standard_log_cdf(self, z: Array) -> Array:
        # Each form of the incomplete beta function is accurate where its argument is small.
        central = jnp.abs(z) < 1
        near, far = jnp.where(central & (z != 0), z, 0.5) ** 2, jnp.where(central, 2, z) ** 2
        within = 0.5 * special.betainc(0.5, 0.5 * self.df, near / (self.df + near))
        within = jnp.where(z == 0, z * jnp.exp(self._standard_log_prob(z)), jnp.sign(z) * within)
        beyond = 0.5 * special.betainc(0.5 * self.df, 0.5, self.df / (self.df + far))
        tails = jnp.where(z > 0, jnp.log1p(-beyond), jnp.log(jnp.where(z > 0, 1, beyond)))
        return jnp.where(central, jnp.log(0.5 + within), tails)

    def _standard_sample(self, key: PRNGKeyArray, shape: Shape) -> Array:
        return jax.random.t(key, self.df, shape)

    def _mean(self) -> AnyArray:
        return jnp.where(self.df > 1, self.loc, jnp.nan)

    def _variance(self) -> AnyArray:
        finite = self.scale**2 * self.df / jnp.where(self.df > 2, self.df - 2, 1)
        return jnp.where(self.df > 2, finite, jnp.where(self.df > 1, jnp.inf, jnp.nan))


class Half(Wrapper):
    """The magnitude of a symmetric law centred on 0."""

    base: Symmetric

    @property
    def support(self) -> Support:
        return Positive(closed=True)

    @property
    def scale(self) -> AnyArray:
        return self.base.scale

    def typical(self, offset: Array) -> Array:
        return jnp.log(self.scale) - 0.7 + 1.5 * offset

    def _log_prob(self, x: Array) -> Array:
        return self.base._log_prob(x) + math.log(2)

    def _pull_back(self, u: Array) -> tuple[Array, Array]:
        return Distribution._pull_back(self, u)

    def _sample(self, key: PRNGKeyArray, shape: Shape) -> Array:
        return jnp.abs(self.base._sample(key, shape))

    def _log_cdf(self, x: Array) -> Array:
        return jnp.log(-jnp.expm1(self._log_sf(x)))

    def _log_sf(self, x: Array) -> Array:
        return self.base._log_sf(x) + math.log(2)

    def _inverse(self, probability: Array, upper: bool) -> Array:
        return self.base._inverse(0.5 * (probability if upper else 1 - probability), upper=True)


class HalfNormal(Half):
    """The magnitude of ``Normal(0, scale)``."""

    def __init__(self, scale: ArrayLike = 1.0):
        self.base = self._part(Normal, 0, scale)

    def _mean(self) -> AnyArray:
        return self.scale * math.sqrt(2 / math.pi)

    def _variance(self) -> AnyArray:
        return self.scale**2 * (1 - 2 / math.pi)


class HalfCauchy(Half):
    """The magnitude of ``Cauchy(0, scale)``."""

    def __init__(self, scale: ArrayLike = 1.0):
        self.base = self._part(Cauchy, 0, scale)

    def _mean(self) -> AnyArray:
        return jnp.inf

    def _variance(self) -> AnyArray:
        return jnp.inf


class HalfStudentT(Half):
    """The magnitude of ``StudentT(df, 0, scale)``."""

    base: StudentT

    def __init__(self, df: ArrayLike, scale: ArrayLike = 1.0):
        self.base = self._part(StudentT, df, 0, scale)

    def _mean(self) -> AnyArray:
        df = self.base.df
        peak = jnp.exp(self.base._standard_log_prob(jnp.zeros(())))
        return jnp.where(df > 1, 2 * self.scale * peak * df / jnp.where(df > 1, df - 1, 1), jnp.inf)

    def _variance(self) -> AnyArray:
        return jnp.where(self.base.df > 2, self.base._variance() - self._mean() ** 2, jnp.inf)
