"""Laws of angles."""

import math
from typing import ClassVar

import jax.numpy as jnp
from jax.scipy.special import i0e, i1e
from jax.typing import ArrayLike
from jaxtyping import Array, PRNGKeyArray

from jaxstat.dist import variates
from jaxstat.dist.density import Shape
from jaxstat.dist.distribution import Distribution, symmetric_matrix
from jaxstat.dist.eager import compiled
from jaxstat.dist.support import Circle, Interval, Positive, Support
from jaxstat.runtime.arrays import AnyArray, as_float, replace
from jaxstat.special.derivatives import slope
from jaxstat.special.elementary import Pair, complemented, magnitude
from jaxstat.special.normal import normal_quantile
from jaxstat.special.roots import implicit
from jaxstat.special.von_mises import log_scaled_i0, von_mises_tail


class Sine(Distribution):
    """The density sin(x) / 2 from 0 to pi: the polar angle of a uniformly random direction."""

    support: ClassVar[Support] = Interval.fixed(0, math.pi)

    def _distances(self, x: Array) -> Pair:
        low, high = self.support.bounds()
        return x - low, high - x

    def _log_prob(self, x: Array) -> Array:
        left, right = self._distances(x)
        return jnp.log(0.5 * jnp.sin(jnp.where(left < right, left, right)))

    def _tails(self, x: Array) -> Pair:
        left, right = self._distances(x)
        return jnp.sin(0.5 * left) ** 2, jnp.sin(0.5 * right) ** 2

    def _log_tails(self, x: Array) -> Pair:
        left, right = self._distances(x)
        nearer = jnp.where(left < right, left, right)
        return complemented(2 * jnp.log(jnp.sin(0.5 * nearer)), left < right)

    def _inverse(self, below: Array, above: Array) -> Array:
        return 2 * jnp.arctan(jnp.sqrt(below / above))

    def _mean(self) -> AnyArray:
        return 0.5 * sum(self.support.bounds())

    def _variance(self) -> AnyArray:
        return math.pi**2 / 4 - 2

    def _skewness(self) -> AnyArray:
        return 0.0

    def _kurtosis(self) -> AnyArray:
        return (math.pi**4 / 16 - 3 * math.pi**2 + 24) / self._variance() ** 2 - 3

    def _entropy(self) -> AnyArray:
        return 1.0

    def _characteristic(self, t: Array) -> Array:
        even = 0.25 * math.pi * (jnp.sinc(0.5 * (t - 1)) + jnp.sinc(0.5 * (t + 1)))
        return jnp.exp(1j * t * self._mean()) * even

    def _generating(self, t: Array) -> Array:
        low, high = self.support.bounds()
        return 0.5 * (jnp.exp(t * low) + jnp.exp(t * high)) / (1 + t * t)


class Cosine(Sine):
    """The density cos(x) / 2 from -pi/2 to pi/2: the latitude of a uniformly random direction."""

    support: ClassVar[Support] = Interval.fixed(-0.5 * math.pi, 0.5 * math.pi)

    def _inverse(self, below: Array, above: Array) -> Array:
        sine = jnp.where(below < above, 2 * below - 1, 1 - 2 * above)
        return jnp.arctan(0.5 * sine / jnp.sqrt(below * above))


class VonMises(Distribution):
    """The density proportional to exp(concentration cos(x - loc)), on a circle.

    `log_prob` takes any angle. All else is for the turn from loc - pi to loc + pi.
    """

    parameters: ClassVar[dict[str, Support]] = {
        "loc": Interval(),
        "concentration": Positive(closed=True),
    }
    loc: AnyArray
    concentration: AnyArray

    def __init__(self, loc: ArrayLike, concentration: ArrayLike):
        self.loc, self.concentration = as_float(loc), as_float(concentration)

    @property
    def support(self) -> Support:
        return replace(Circle(0, 1), low=self.loc - math.pi, high=self.loc + math.pi)

    @property
    @compiled
    def circular_variance(self) -> Array:
        """1 - E cos(x - loc)."""
        return self._of_entries(-slope(log_scaled_i0)(self.concentration))

    @compiled
    def log_prob(self, value: ArrayLike) -> Array:
        return self._checked(self._log_prob(as_float(value)))

    def typical(self, offset: Array) -> Array:
        return self.loc + offset / jnp.sqrt(0.1 + 0.5 * self.concentration)

    def _log_peak(self) -> Array:
        return -math.log(2 * math.pi) - log_scaled_i0(self.concentration)

    def _log_prob(self, x: Array) -> Array:
        return self._log_peak() - 2 * self.concentration * jnp.sin(0.5 * (x - self.loc)) ** 2

    def _log_tails(self, x: Array) -> Pair:
        angle, (low, high) = x - self.loc, self.support.bounds()
        rest = jnp.where(angle < 0, x - low, high - x)
        log, factor = von_mises_tail(self.concentration, magnitude(angle), rest)
        # By the centre the density is flat, which makes the median exact.
        flat = angle**2 * (1 + self.concentration) < 1e-12
        factor = jnp.where(flat, 0.5 - jnp.exp(self._log_peak()) * magnitude(angle), factor)
        return complemented(jnp.where(flat, 0, log + self._log_peak()), angle < 0, factor)

    def _guess(self, below: Array, above: Array) -> AnyArray:
        # Twice the sine of half the angle is nearly normal, when it is narrow.
        half_chord = 0.5 * normal_quantile(below, above) / jnp.sqrt(self.concentration)
        narrow, flat = 2 * jnp.arcsin(jnp.clip(half_chord, -0.99, 0.99)), math.pi * (below - above)
        return self.loc + jnp.where(jnp.abs(narrow) < jnp.abs(flat), narrow, flat)

    def _sample(self, key: PRNGKeyArray, shape: Shape) -> Array:
        centred = replace(self, loc=as_float(0))
        return self.loc + implicit(
            lambda x: jnp.subtract(*centred._log_tails(x)),
            lambda: variates.von_mises(key, self.concentration, shape),
            jnp.zeros(shape),
        )

    def _mean(self) -> AnyArray:
        return self.loc

    def _skewness(self) -> AnyArray:
        return 0.0

    def _entropy(self) -> AnyArray:
        return self.concentration * self.circular_variance - self._log_peak()

    def _information(self) -> Array:
        kappa = self.concentration
        return symmetric_matrix(
            [kappa * i1e(kappa) / i0e(kappa)], [0, slope(slope(log_scaled_i0))(kappa)]
        )
