"""Laws on an interval that the user chooses, or on the unit interval."""

import math
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import special
from jax.typing import ArrayLike
from jaxtyping import Array, PRNGKeyArray

from jaxstat.dist.distribution import Distribution, Shape
from jaxstat.dist.location_scale import Normal
from jaxstat.dist.positive import power_log
from jaxstat.dist.support import Circle, Interval, Positive, Support
from jaxstat.runtime.arrays import AnyArray, as_float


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


class Uniform(Distribution):
    """The density 1 / (high - low), from ``low`` to ``high``."""

    _kind: ClassVar[type[Interval]] = Interval
    support: Interval

    def __init__(self, low: ArrayLike = 0.0, high: ArrayLike = 1.0):
        self.support = self._kind(low, high)
        if self.support.low is None or self.support.high is None:
            raise ValueError(
                f"{type(self).__name__} needs finite ends, but they are {low} and {high}. "
                "dist.Flat states an unbounded support."
            )

    @property
    def low(self) -> AnyArray:
        return self.support.low

    @property
    def high(self) -> AnyArray:
        return self.support.high

    def _log_prob(self, x: Array) -> Array:
        return jnp.zeros_like(x) - jnp.log(self.high - self.low)

    def _checked(self, log_density: Array) -> Array:
        return log_density

    def _sample(self, key: PRNGKeyArray, shape: Shape) -> Array:
        return self._inverse(jax.random.uniform(key, shape), upper=False)

    def _log_cdf(self, x: Array) -> Array:
        return jnp.log((x - self.low) / (self.high - self.low))

    def _log_sf(self, x: Array) -> Array:
        return jnp.log((self.high - x) / (self.high - self.low))

    def _inverse(self, probability: Array, upper: bool) -> Array:
        distance = probability * (self.high - self.low)
        return self.high - distance if upper else self.low + distance

    def _mean(self) -> AnyArray:
        return 0.5 * (self.low + self.high)

    def _variance(self) -> AnyArray:
        return (self.high - self.low) ** 2 / 12


class Periodic(Uniform):
    """Uniform on a circle: ``high`` is the same point as ``low``.

    Chains pass freely through that point, and summaries are circular.
    """

    _kind: ClassVar[type[Interval]] = Circle

    def __init__(self, low: ArrayLike = 0.0, high: ArrayLike = 2 * math.pi):
        super().__init__(low, high)

    def typical(self, offset: Array) -> Array:
        return self._inverse(0.5 * (offset + 1), upper=False)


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

    def typical(self, offset: Array) -> Array:
        a, b = self.concentration1, self.concentration0
        return jnp.log(a / b) + 1.5 * offset * jnp.sqrt(1 / (a + 0.5) + 1 / (b + 0.5))

    def _log_normalizer(self) -> Array:
        a, b = jnp.broadcast_arrays(self.concentration1, self.concentration0)
        logs = jax.lax.lgamma(jnp.stack([a, b, a + b]))
        return logs[0] + logs[1] - logs[2]

    def _log_prob(self, x: Array) -> Array:
        a, b = self.concentration1, self.concentration0
        return power_log(a - 1, x) + power_log(b - 1, 1 - x) - self._log_normalizer()

    def _pull_back(self, u: Array) -> tuple[Array, Array]:
        a, b = self.concentration1, self.concentration0
        return jax.nn.sigmoid(u), a * u - (a + b) * jax.nn.softplus(u) - self._log_normalizer()

    def _sample(self, key: PRNGKeyArray, shape: Shape) -> Array:
        return jax.random.beta(key, self.concentration1, self.concentration0, shape)

    def _log_cdf(self, x: Array) -> Array:
        return jnp.log(special.betainc(self.concentration1, self.concentration0, x))

    def _log_sf(self, x: Array) -> Array:
        return jnp.log(special.betainc(self.concentration0, self.concentration1, 1 - x))

    def _mean(self) -> AnyArray:
        return self.concentration1 / (self.concentration1 + self.concentration0)

    def _variance(self) -> AnyArray:
        total = self.concentration1 + self.concentration0
        return self.concentration1 * self.concentration0 / (total**2 * (total + 1))


class TruncatedNormal(Distribution):
    """``Normal(loc, scale)`` cut to the values from ``low`` to ``high``, and renormalised."""

    base: Normal
    support: Interval

    def __init__(
        self,
        loc: ArrayLike = 0.0,
        scale: ArrayLike = 1.0,
        *,
        low: ArrayLike | None = None,
        high: ArrayLike | None = None,
    ):
        self.base, self.support = self._part(Normal, loc, scale), Interval(low, high)

    @property
    def batch_shape(self) -> Shape:
        return np.broadcast_shapes(self.base.batch_shape, super().batch_shape)

    def typical(self, offset: Array) -> Array:
        low, high = self.support.bounds()
        margin = jnp.minimum(0.7 * self.base.scale, 0.25 * (high - low))
        centre = jnp.clip(self.base.loc, low + margin, high - margin)
        u, width = jax.jvp(self.support.unconstrain, (centre,), (margin + 0 * centre,))
        return u + 1.5 * width * offset

    def _log_mass(self, low: AnyArray | None, high: AnyArray | None) -> AnyArray:
        """The uncut law's log probability between two ends, taken in whichever tail is smaller."""
        if low is None:
            return 0.0 if high is None else self.base._log_cdf(high)
        if high is None:
            return self.base._log_sf(low)
        a, b = self.base._standardized(low), self.base._standardized(high)
        inner = self.base._standard_log_cdf(jnp.where(a > 0, -a, b))
        outer = self.base._standard_log_cdf(jnp.where(a > 0, -b, a))
        return inner + jax.nn.log1mexp(inner - outer)

    def _log_kept(self) -> AnyArray:
        return self._log_mass(self.support.low, self.support.high)

    def _log_prob(self, x: Array) -> Array:
        return self.base._log_prob(x) - self._log_kept()

    def _invalid(self) -> AnyArray:
        return self.base._invalid() + self.support.invalid()

    def _checked(self, log_density: Array) -> Array:
        return log_density

    def _sample(self, key: PRNGKeyArray, shape: Shape) -> Array:
        tiny = jnp.finfo(self.base.loc.dtype).tiny
        return self._inverse(jax.random.uniform(key, shape, minval=tiny), upper=False)

    def _log_cdf(self, x: Array) -> Array:
        return self._log_mass(self.support.low, x) - self._log_kept()

    def _log_sf(self, x: Array) -> Array:
        return self._log_mass(x, self.support.high) - self._log_kept()

    def _edge_terms(self) -> tuple[AnyArray, AnyArray]:
        """The standardised density, and z times it, at the lower end minus at the upper end."""
        density, moment = 0.0, 0.0
        for sign, end in (1, self.support.low), (-1, self.support.high):
            if end is not None:
                at_end = sign * self.base.scale * jnp.exp(self._log_prob(end))
                density, moment = density + at_end, moment + at_end * self.base._standardized(end)
        return density, moment

    def _mean(self) -> AnyArray:
        return self.base.loc + self.base.scale * self._edge_terms()[0]

    def _variance(self) -> AnyArray:
        density, moment = self._edge_terms()
        return self.base.scale**2 * (1 + moment - density**2)
