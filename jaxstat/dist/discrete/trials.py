"""Counts of independent trials, each of which succeeds with one chance."""

import math
from collections.abc import Callable
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, PRNGKeyArray

from jaxstat.dist import variates
from jaxstat.dist.density import Shape
from jaxstat.dist.discrete.counts import Count, poisson_draws
from jaxstat.dist.distribution import symmetric_matrix
from jaxstat.dist.support import Fraction, Integers, Interval, Positive, Support
from jaxstat.runtime.arrays import AnyArray, as_float, replace
from jaxstat.special.elementary import Chance, Pair, counted, log1mexp, log_of, softplus
from jaxstat.special.incomplete import beta_log_tails, beta_log_tails_at_logit
from jaxstat.special.saddle_point import binomial_log_mass


class Trials(Count):
    """The chance is given as ``probs`` or as the log-odds ``logits``. The other one is None."""

    parameters: ClassVar[dict[str, Support]] = {"probs": Interval.fixed(0, 1), "logits": Interval()}
    probs: AnyArray
    logits: AnyArray

    def __init__(self, probs: ArrayLike | None = None, logits: ArrayLike | None = None):
        if (probs is None) == (logits is None):
            raise TypeError(f"{type(self).__name__} takes either probs or logits, and not both.")
        self.probs = None if probs is None else as_float(probs)
        self.logits = None if logits is None else as_float(logits)

    @property
    def _chance(self) -> Chance:
        return Chance.of(self.probs) if self.logits is None else Chance.of_logit(self.logits)

    def _count_log_tails(self, failures: Callable[[Array], AnyArray], x: Array) -> Pair:
        """There are over k successes if a Beta(k + 1, failures(k)) variable is below the chance."""

        def beta_tails(k: Array) -> Pair:
            if self.logits is None:
                return beta_log_tails(k + 1, failures(k), self.probs)
            return beta_log_tails_at_logit(k + 1, failures(k), self.logits)

        above, below = self._tabulated(beta_tails, x)
        return below, above

    def _logit_slope(self) -> AnyArray:
        """The slope of the log-odds in whichever parameter was given."""
        return 1 / (self._chance.p * self._chance.q) if self.logits is None else 1.0


class _Successes(Trials):
    """The successes in a number of trials that a subclass gives."""

    @property
    def _trials(self) -> AnyArray:
        return 1.0

    def _possible(self) -> AnyArray:
        return jnp.where(self._chance.p > 0.5, self._trials, 0)

    def _mean(self) -> AnyArray:
        return self._trials * self._chance.p

    def _variance(self) -> AnyArray:
        return self._mean() * self._chance.q

    def _skewness(self) -> AnyArray:
        return (self._chance.q - self._chance.p) / jnp.sqrt(self._variance())

    def _kurtosis(self) -> AnyArray:
        return (1 - 6 * self._chance.p * self._chance.q) / self._variance()

    def _information(self) -> Array:
        slope = self._logit_slope()
        return symmetric_matrix([self._trials * slope if self.logits is None else self._variance()])

    def _log_generating(self, s: Array) -> Array:
        p, q, *_ = self._chance
        change = p * jnp.expm1(s)
        near = jnp.abs(change) < 0.5
        log = jnp.where(near, jnp.log1p(jnp.where(near, change, 0)), jnp.log(q + p * jnp.exp(s)))
        return self._trials * log


class Bernoulli(_Successes):
    """1 with probability ``probs``, or with log-odds ``logits``, and otherwise 0."""

    support: ClassVar[Support] = Integers.fixed(0, 1)

    def _log_prob(self, x: Array) -> Array:
        if self.logits is not None:
            return -softplus((1 - 2 * x) * self.logits)
        return jnp.where(x == 1, self._chance.log_p, self._chance.log_q)

    def _sample(self, key: PRNGKeyArray, shape: Shape) -> Array:
        return (variates.uniform(key, shape) < self._chance.p).astype(int)

    def _log_tails(self, x: Array) -> Pair:
        return self._chance.log_q + 0 * x, self._chance.log_p + 0 * x

    def _tails(self, x: Array) -> Pair:
        return self._chance.q + 0 * x, self._chance.p + 0 * x

    def _inverse(self, below: Array, above: Array) -> Array:
        p, q, *_ = self._chance
        slack = 1 + 4 * jnp.finfo(below.dtype).eps
        return jnp.where(below < above, below > q * slack, above * slack < p).astype(below.dtype)

    def _moment(self, order: int) -> AnyArray:
        return self._mean()

    def _entropy(self) -> AnyArray:
        p, q, log_p, log_q = self._chance
        return -counted(p, log_p) - counted(q, log_q)


class Binomial(_Successes):
    """The number of successes in ``total_count`` trials."""

    parameters: ClassVar[dict[str, Support]] = {
        "total_count": Integers.fixed(0, math.inf),
        **Trials.parameters,
    }
    total_count: AnyArray

    def __init__(
        self,
        total_count: ArrayLike = 1,
        probs: ArrayLike | None = None,
        logits: ArrayLike | None = None,
    ):
        super().__init__(probs, logits)
        self.total_count = as_float(total_count)

    @property
    def support(self) -> Support:
        return replace(Bernoulli.support, high=self.total_count)

    @property
    def _trials(self) -> AnyArray:
        return self.total_count

    def _log_prob(self, x: Array) -> Array:
        n = self.total_count
        return self._tabulated(lambda k: binomial_log_mass(k, n - k, self._chance), x)

    def _sample(self, key: PRNGKeyArray, shape: Shape) -> Array:
        n, likely = self.total_count, self._chance.p > 0.5
        rarer = self._chance.swapped(likely)

        def log_mass(k: Array, n: Array, *chance: Array) -> Array:
            return jnp.where(k <= n, binomial_log_mass(k, n - k, Chance(*chance)), -jnp.inf)

        def one_by_one() -> Array:
            counts = variates.successes(key, n * rarer.p, rarer.p, log_mass, shape, n, *rarer)
            return jnp.where(likely, n - counts, counts)

        return self._drawn(one_by_one, key, shape)

    def _log_tails(self, x: Array) -> Pair:
        return self._count_log_tails(lambda k: jnp.maximum(self.total_count - k, 1), x)


class Geometric(Trials):
    """The wait for the first success.

    Args:
        start: 1 to count the trials, as SciPy does, or 0 to count the failures, as NumPyro does.

    Example:
        >>> float(dist.Geometric(0.25, start=1).mean)
        4.0
    """

    parameters: ClassVar[dict[str, Support]] = {"probs": Fraction(1), "logits": Interval()}
    start: int = eqx.field(static=True)

    def __init__(
        self,
        probs: ArrayLike | None = None,
        logits: ArrayLike | None = None,
        *,
        start: int | None = None,
    ):
        if start not in (0, 1):
            raise (TypeError if start is None else ValueError)(
                "Geometric needs start=1 to count the trials up to the first success, as SciPy "
                f"does, or start=0 to count the failures, as NumPyro does. It got {start!r}."
            )
        super().__init__(probs, logits)
        self.start = int(start)

    @property
    def support(self) -> Support:
        return Integers.fixed(self.start, math.inf)

    def _log_prob(self, x: Array) -> Array:
        return self._chance.log_p + counted(x - self.start, self._chance.log_q)

    def _sample(self, key: PRNGKeyArray, shape: Shape) -> Array:
        return self.start + jnp.floor(jnp.log(variates.uniform(key, shape)) / self._chance.log_q)

    def _log_tails(self, x: Array) -> Pair:
        above = (x + (1 - self.start)) * self._chance.log_q
        return log1mexp(above), above

    def _tails(self, x: Array) -> Pair:
        above = self._log_tails(x)[1]
        return -jnp.expm1(above), jnp.exp(above)

    def _inverse(self, below: Array, above: Array) -> Array:
        # Rounding must not carry the quantile of cdf(k) on to k + 1.
        slack = 1 - 8 * jnp.finfo(below.dtype).eps
        trials = jnp.ceil(log_of(above, below) * (slack / self._chance.log_q))
        return jnp.maximum(trials, 1) + (self.start - 1)

    def _mean(self) -> AnyArray:
        return self.start + self._chance.q / self._chance.p

    def _variance(self) -> AnyArray:
        return self._chance.q / self._chance.p**2

    def _skewness(self) -> AnyArray:
        return (1 + self._chance.q) / jnp.sqrt(self._chance.q)

    def _kurtosis(self) -> AnyArray:
        return 6 + 1 / self._variance()

    def _entropy(self) -> AnyArray:
        p, q, log_p, log_q = self._chance
        return -log_p - counted(q, log_q) / p

    def _information(self) -> Array:
        return symmetric_matrix([self._chance.q * self._logit_slope() ** 2])

    def _log_generating(self, s: Array) -> Array:
        return self.start * s - jnp.log1p(-self._chance.q / self._chance.p * jnp.expm1(s))

    def _generating_range(self) -> tuple[AnyArray, AnyArray]:
        return -math.inf, -self._chance.log_q


class NegativeBinomial(Trials):
    """The number of successes before ``total_count`` failures, which may be any positive number.

    Its mean is total_count exp(logits). SciPy's ``nbinom(n, p)`` is ``NegativeBinomial(n, 1 - p)``.
    """

    parameters: ClassVar[dict[str, Support]] = {
        "total_count": Positive(),
        "probs": Fraction(0),
        "logits": Interval(),
    }
    support: ClassVar[Support] = Integers.fixed(0, math.inf)
    total_count: AnyArray

    def __init__(
        self,
        total_count: ArrayLike,
        probs: ArrayLike | None = None,
        logits: ArrayLike | None = None,
    ):
        super().__init__(probs, logits)
        self.total_count = as_float(total_count)

    @property
    def _odds(self) -> Array:
        return self._chance.p / self._chance.q

    def _log_prob(self, x: Array) -> Array:
        n = self.total_count
        return self._tabulated(
            lambda k: binomial_log_mass(k, n, self._chance) - jnp.log1p(k / n), x
        )

    def _sample(self, key: PRNGKeyArray, shape: Shape) -> Array:
        def one_by_one() -> Array:
            first, second = variates.split(key, 2)
            log_gamma = variates.log_gamma(first, jax.lax.stop_gradient(self.total_count), shape)
            return poisson_draws(second, jnp.exp(log_gamma) * self._odds, shape)

        return self._drawn(one_by_one, key, shape)

    def _log_tails(self, x: Array) -> Pair:
        return self._count_log_tails(lambda _: self.total_count, x)

    def _mean(self) -> AnyArray:
        return self.total_count * self._odds

    def _variance(self) -> AnyArray:
        return self._mean() / self._chance.q

    def _skewness(self) -> AnyArray:
        return (1 + self._chance.p) / jnp.sqrt(self.total_count * self._chance.p)

    def _kurtosis(self) -> AnyArray:
        return 6 / self.total_count + 1 / self._variance()

    def _log_generating(self, s: Array) -> Array:
        return -self.total_count * jnp.log1p(-self._odds * jnp.expm1(s))

    def _generating_range(self) -> tuple[AnyArray, AnyArray]:
        return -math.inf, -self._chance.log_p
