"""Counts of trials whose chance of success is itself drawn from a beta law."""

import math
from collections.abc import Callable
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, PRNGKeyArray

from jaxstat.dist import variates
from jaxstat.dist.density import Shape
from jaxstat.dist.discrete.trials import Bernoulli, Binomial, Geometric
from jaxstat.dist.distribution import Distribution, symmetric_matrix
from jaxstat.dist.integrals.mass_table import MassTable
from jaxstat.dist.integrals.numerical import Numerical
from jaxstat.dist.support import Integers, Positive, Support
from jaxstat.runtime.arrays import AnyArray, as_float, replace
from jaxstat.special import deviance, log1mexp, log_of, stirling
from jaxstat.special.derivatives import frozen
from jaxstat.special.stirling import SERIES, SHIFT


def log_beta_moment(a: AnyArray, b: AnyArray, order: AnyArray) -> Array:
    """log E p^order for p ~ Beta(a, b), to full relative precision however near it is to 0."""
    return _log_beta_moment(*jnp.broadcast_arrays(*map(as_float, (a, b, order))))


@jax.jit
def _log_beta_moment(a: Array, b: Array, m: Array) -> Array:
    """Minus the second difference of lgamma at a, with the steps b and m."""

    def twist(a: Array) -> Array:
        """(a + b) (a + m) / (a (a + b + m)) - 1."""
        return (b / a) * (m / (a + b + m))

    total = sum(jnp.log1p(twist(a + j)) for j in range(SHIFT))
    a = a + SHIFT
    total += b * jnp.log1p(m / (a + b)) + m * jnp.log1p(b / (a + m))
    total -= (a - 0.5) * jnp.log1p(twist(a))
    # Stirling's series in 1 / x at the four corners. Each difference of a power follows from that
    # of the power before by the product rule, in which all the terms have one sign.
    u, ub, um, ubm = 1 / a, 1 / (a + b), 1 / (a + m), 1 / (a + b + m)
    along_b, along_m = b * u * ub, m * u * um
    along_both = (b * ub) * (m * um) * (u + ubm)
    far_b, far_m = b * um * ubm, m * ub * ubm
    power, by_b, by_m, by_both = u, along_b, along_m, along_both
    for n in range(2 * len(SERIES) - 1):
        if n % 2 == 0:
            total += SERIES[n // 2] * by_both
        by_both = power * along_both + by_b * far_m + by_m * far_b + by_both * ubm
        power, by_b, by_m = power * u, power * along_b + by_b * ub, power * along_m + by_m * um
    return -total


def _raw_moment(order: int, ratio: Callable[[int], AnyArray], start: int = 0) -> AnyArray:
    """E (start + K)^order, from the ratio of K's factorial moment of order j + 1 to that of j."""
    # Multiplying k (k - 1) ... (k - j + 1) by start + k gives the next, and start + j times itself.
    weights = [1]
    for _ in range(order):
        pairs = enumerate(zip([*weights, 0], [0, *weights], strict=True))
        weights = [(start + j) * own + lower for j, (own, lower) in pairs]
    total: AnyArray = 1.0
    for j in reversed(range(order)):
        total = float(weights[j]) + ratio(j) * total
    return total


class BetaBinomial(Numerical):
    """The successes in ``total_count`` trials that share one chance from Beta(a, b).

    P(k) = C(n, k) B(a + k, b + n - k) / B(a, b), for a = concentration1 and b = concentration0.

    Example:
        >>> float(dist.BetaBinomial(1, 3, 8).mean)
        2.0
    """

    parameters: ClassVar[dict[str, Support]] = {
        "concentration1": Positive(),
        "concentration0": Positive(),
        "total_count": Integers.fixed(0, math.inf),
    }
    concentration1: AnyArray
    concentration0: AnyArray
    total_count: AnyArray

    def __init__(
        self, concentration1: ArrayLike, concentration0: ArrayLike, total_count: ArrayLike = 1
    ):
        self.concentration1, self.concentration0 = map(as_float, (concentration1, concentration0))
        self.total_count = as_float(total_count)

    @property
    def support(self) -> Support:
        return replace(Bernoulli.support, high=self.total_count)

    def _log_prob(self, x: Array) -> Array:
        # Bayes' rule at the posterior's mean chance, where no large terms cancel: a binomial mass
        # and a beta density, over the posterior's density.
        a, b, n = jnp.broadcast_arrays(self.concentration1, self.concentration0, self.total_count)
        total, failures = a + b, n - x
        whole, log_n = total + n, jnp.log(jnp.maximum(n, 1))
        excess = x * (b / whole) - failures * (a / whole)
        shared = stirling(jnp.stack([n, total, whole, a, b]))
        log_prob = shared[0] + shared[1] - shared[2:].sum(0)
        log_prob += jnp.log(a) + jnp.log(b) - jnp.log(total) - jnp.log(whole)
        for count, shape, sign in (x, a, 1), (failures, b, -1):
            chance, log_chance = (shape + count) / whole, jnp.log(shape + count) - jnp.log(whole)
            log_prob += stirling(shape + count) - stirling(count) - log_chance
            log_prob -= deviance(count, n * chance, sign * excess, log_n + log_chance)
            log_prob -= deviance(shape, total * chance, -sign * excess, jnp.log(total) + log_chance)
        return log_prob

    def _rounding(self, x: Array) -> Array:
        return jnp.full(x.shape, 100.0)

    def _sample(self, key: PRNGKeyArray, shape: Shape) -> Array:
        for_chance, for_count = variates.split(key, 2)
        logits = variates.beta_logit(
            for_chance, *frozen((self.concentration1, self.concentration0)), shape
        )
        return Binomial(self.total_count, logits=logits)._sample(for_count, shape)

    def _information(self) -> Array:
        def measure(law: "BetaBinomial", table: MassTable) -> tuple[Array, ...]:
            def products(x: Array) -> Array:
                def log_prob(a: Array, b: Array) -> Array:
                    return replace(law, concentration1=a, concentration0=b)._log_prob(x)

                first, second = jax.jacfwd(log_prob, (0, 1))(law.concentration1, law.concentration0)
                return jnp.stack([first * first, first * second, second * second])

            return tuple(jax.vmap(lambda i: table.expect(lambda x: products(x)[i]))(jnp.arange(3)))

        first, both, second = self._each(measure)
        return symmetric_matrix([first], [both, second])

    def _shares(self) -> tuple[AnyArray, ...]:
        """n, a + b, and the mean chances of success and of failure."""
        total = self.concentration1 + self.concentration0
        return self.total_count, total, self.concentration1 / total, self.concentration0 / total

    def _moment(self, order: int) -> AnyArray:
        a, (n, total, _, _) = self.concentration1, self._shares()
        return _raw_moment(order, lambda j: (n - j) * (a + j) / (total + j))

    def _mean(self) -> AnyArray:
        return self._moment(1)

    def _variance(self) -> AnyArray:
        n, total, p, q = self._shares()
        return n * p * q * (total + n) / (total + 1)

    def _skewness(self) -> AnyArray:
        n, total, p, q = self._shares()
        return (q - p) * (total + 2 * n) / (total + 2) / jnp.sqrt(self._variance())

    def _kurtosis(self) -> AnyArray:
        n, total, p, q = self._shares()
        spread, scale = n * (total + n), (total + 2) * (total + 3)
        even = total * (total - 1) + 6 * spread
        uneven = 6 * p * q * (total * total + spread * (5 * total + 6) / (total + 1))
        return (even - uneven) / (scale * self._variance())


class BetaGeometric(Distribution):
    """``start`` plus the failures before a success, in trials that share a chance from Beta(a, b).

    P(k failures) = B(a + 1, b + k) / B(a, b), for a = concentration1 and b = concentration0. The
    tail falls as k^-a, so only moments of order below a are finite.

    Example:
        >>> float(dist.BetaGeometric(3, 4, start=1).mean)
        3.0
    """

    parameters: ClassVar[dict[str, Support]] = {
        "concentration1": Positive(),
        "concentration0": Positive(),
    }
    concentration1: AnyArray
    concentration0: AnyArray
    start: int = eqx.field(static=True)

    def __init__(self, concentration1: ArrayLike, concentration0: ArrayLike, *, start: int):
        self.concentration1, self.concentration0 = map(as_float, (concentration1, concentration0))
        self.start = Geometric(0.5, start=start).start

    @property
    def support(self) -> Support:
        return Integers.fixed(self.start, math.inf)

    def _log_prob(self, x: Array) -> Array:
        a, b, failures = self.concentration1, self.concentration0, x - self.start
        return log_beta_moment(b, a, failures) - jnp.log1p((b + failures) / a)

    def _log_tails(self, x: Array) -> tuple[Array, Array]:
        above = log_beta_moment(self.concentration0, self.concentration1, x - self.start + 1)
        return log1mexp(above), above

    def _guess(self, below: Array, above: Array) -> AnyArray:
        # The tail is close to a Lomax law's.
        a, b = self.concentration1, self.concentration0
        scale = a / jnp.log1p(a / b)
        return self.start + scale * jnp.expm1(-log_of(above, below) / a) - 0.5

    def _generating_range(self) -> tuple[AnyArray, AnyArray]:
        return -math.inf, 0.0

    def _sample(self, key: PRNGKeyArray, shape: Shape) -> Array:
        for_chance, for_count = variates.split(key, 2)
        logits = variates.beta_logit(
            for_chance, *frozen((self.concentration1, self.concentration0)), shape
        )
        return Geometric(logits=logits, start=self.start)._sample(for_count, shape)

    def _moment(self, order: int) -> AnyArray:
        finite, b = self.concentration1 > order, self.concentration0
        a = jnp.where(finite, self.concentration1, order + 1)
        moment = _raw_moment(order, lambda j: (j + 1) * (b + j) / (a - 1 - j), self.start)
        return jnp.where(finite, moment, np.inf)

    def _mean(self) -> AnyArray:
        return self._moment(1)

    def _variance(self) -> AnyArray:
        a, b = jnp.asarray(self.concentration1), self.concentration0
        return jnp.where(a > 2, a * b * (a + b - 1) / ((a - 2) * (a - 1) ** 2), np.inf)

    def _skewness(self) -> AnyArray:
        a, b = jnp.asarray(self.concentration1), self.concentration0
        spread = jnp.sqrt(a * b * (a + b - 1) / (a - 2))
        finite = (a + 1) * (a + 2 * b - 1) / (spread * (a - 3))
        return jnp.where(a > 3, finite, jnp.where(a > 2, np.inf, np.nan))

    def _kurtosis(self) -> AnyArray:
        a, b = jnp.asarray(self.concentration1), self.concentration0
        pairs = b * (a + b - 1)
        numerator = (a - 2) * (a - 1) ** 2 * (a + 5) * a + 6 * pairs * (a**3 + a * a - 6 * a - 2)
        finite = numerator / (a * pairs * (a - 3) * (a - 4))
        return jnp.where(a > 4, finite, jnp.where(a > 2, np.inf, np.nan))
