"""Observations that are known only to lie beyond a limit, or between two."""

from collections.abc import Callable
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, PRNGKeyArray

from jaxstat.dist.combined.truncated import TruncatedDistribution, check_on_line, log_between
from jaxstat.dist.density import Shape
from jaxstat.dist.distribution import Distribution
from jaxstat.dist.eager import broadcasting, compiled
from jaxstat.dist.support import Brackets, Interval, Support
from jaxstat.dist.wrappers import Derived, as_flags
from jaxstat.runtime.arrays import AnyArray, as_float, replace
from jaxstat.special.elementary import Pair

_NOT_SIMULABLE = (
    "{} describes observations that were already made, so it cannot be drawn from. "
    "dist.Censored(law, low, high), whose limits are fixed beforehand, can."
)


def _log_at_least(law: Distribution, x: AnyArray) -> Array:
    return law._whole_log_tails(x - 1 if law.support.discrete else x)[1]


def _where(law: Distribution, chosen: AnyArray, log: Callable[[Array], Array], x: Array) -> Array:
    """``log(x)`` where chosen and 0 elsewhere, where not even its gradient is looked at."""
    stand_in = jax.lax.stop_gradient(law._possible())
    return jnp.where(chosen, log(jnp.where(chosen, x, stand_in)), 0)


class Censored(Derived):
    """A law on the line, recorded as ``low`` whenever it is lower, and as ``high`` when higher.

    At a limit, `log_prob` is the log probability of reaching it.

    Example:
        >>> tobit = dist.Censored(dist.Normal(0, 1), low=0)
        >>> print(jnp.exp(tobit.log_prob([0.0, 1.0])).round(4))
        [0.5   0.242]
    """

    support: Interval

    def __init__(
        self, base: Distribution, low: ArrayLike | None = None, high: ArrayLike | None = None
    ):
        check_on_line("Censored", base)
        self.base, self.support = base, base.support.cut(low, high)

    @compiled
    def log_prob(self, value: ArrayLike) -> Array:
        x = as_float(value)
        for limit in () if self.support.discrete else self.support.bounds():
            # Data that were stored as float32 hold the limit rounded.
            x = jnp.where(x == jax.lax.reduce_precision(as_float(limit), 8, 23), limit, x)
        return super().log_prob(x)

    def _check_as_part(self, whole: str, atoms: bool = False) -> None:
        if not (atoms or self.support.discrete):
            raise TypeError(f"{whole} cannot take a censored law. Censor its result instead.")

    @broadcasting
    def expect(self, function: Callable[[Array], Array]) -> Array:
        if self.support.discrete:
            return super().expect(function)
        between = TruncatedDistribution(self.base)
        between = replace(between, support=self.support)
        total = _weighted(jnp.exp(between._log_kept()), between.expect(function), self.batch_shape)
        for end, tail in (self.support.low, self.base.cdf), (self.support.high, self.base.sf):
            if end is not None:
                value = function(jnp.broadcast_to(end, (1, *self.batch_shape)))[0]
                total += _weighted(tail(end), value, self.batch_shape)
        return total

    def _invalid(self) -> AnyArray:
        return self.base._invalid() + self.support.invalid()

    def _checked(self, log_density: Array) -> Array:
        return log_density + self._invalid()

    def _log_prob(self, x: Array) -> Array:
        (low, high), (least, most) = self.support.bounds(), self.base.support.bounds()
        # An end of the base's own support is no limit.
        at_low, at_high = (x == low) & (low > least), (x == high) & (high < most)
        log = _where(self.base, ~(at_low | at_high), self.base.log_prob, x)
        if self.support.low is not None:
            log += _where(self.base, at_low, self.base.log_cdf, low)
        if self.support.high is not None:
            log += _where(self.base, at_high, lambda x: _log_at_least(self.base, x), high)
        return jnp.where(low == high, 0, log)

    def _everywhere(
        self, tails: Callable[[Array], Pair], value: ArrayLike, none: float, whole: float
    ) -> Pair:
        x, (low, high) = as_float(value), self.support.bounds()
        below, above = self.base._everywhere(tails, x, none, whole)
        below = jnp.where(x < low, none, jnp.where(x >= high, whole, below))
        return below, jnp.where(x < low, whole, jnp.where(x >= high, none, above))

    def _log_tails(self, x: Array) -> Pair:
        return self.base._log_tails(x)

    def _inverse(self, below: Array, above: Array) -> Array:
        return jnp.clip(self.base._inverse(below, above), *self.support.bounds())

    def _sample(self, key: PRNGKeyArray, shape: Shape) -> Array:
        return jnp.clip(self.base._sample(key, shape), *self.support.bounds())

    def _characteristic(self, t: Array) -> Array:
        if self.support.discrete:
            return super()._characteristic(t)
        between = replace(TruncatedDistribution(self.base), support=self.support)
        total = jnp.exp(between._log_kept()) * between._characteristic(t)
        for end, tail in (self.support.low, self.base.cdf), (self.support.high, self.base.sf):
            total += 0 if end is None else tail(end) * jnp.exp(1j * t * end)
        return total

    def _pull_back(self, u: Array) -> tuple[Array, Array]:
        raise TypeError("A censored law has atoms, so it cannot be a prior. Truncate it instead.")


def _weighted(weight: AnyArray, value: Array, batch: Shape) -> Array:
    weight = jnp.broadcast_to(weight, batch).reshape(batch + (1,) * (value.ndim - len(batch)))
    return weight * jnp.where(weight == 0, 0, value)


class _Flagged(Derived):
    """A likelihood for observations that come with a flag for being censored."""

    def _checked(self, log_density: Array) -> Array:
        return log_density + self._invalid()

    @property
    def normalized(self) -> bool:
        return False

    def _sample(self, key: PRNGKeyArray, shape: Shape) -> Array:
        raise TypeError(_NOT_SIMULABLE.format(type(self).__name__))

    def _pull_back(self, u: Array) -> tuple[Array, Array]:
        raise TypeError(f"{type(self).__name__} describes observations, so it cannot be a prior.")


class _OneSided(_Flagged):
    censored: AnyArray

    def __init__(self, base: Distribution, censored: ArrayLike = False):
        check_on_line(type(self).__name__, base)
        self.base, self.censored = base, as_flags("censoring flag", censored, base.batch_shape)

    @property
    def support(self) -> Support:
        return self.base.support

    @property
    def batch_shape(self) -> Shape:
        return np.broadcast_shapes(self.base.batch_shape, self.censored.shape)

    @compiled
    def log_prob(self, value: ArrayLike) -> Array:
        # A limit need not be inside the support.
        return self._log_prob(as_float(value))

    def _log_prob(self, x: Array) -> Array:
        exact = _where(self.base, ~self.censored, self.base.log_prob, x)
        return exact + _where(self.base, self.censored, self._log_beyond, x)

    def _log_beyond(self, x: Array) -> Array:
        raise NotImplementedError


class LeftCensoredDistribution(_OneSided):
    """Where ``censored`` is true, the true value is known only to be at most the one recorded."""

    def _log_beyond(self, x: Array) -> Array:
        return self.base.log_cdf(x)


class RightCensoredDistribution(_OneSided):
    """Where ``censored`` is true, the true value is known only to be above the one recorded.

    Example:
        >>> survival = dist.RightCensoredDistribution(dist.Exponential(2), [False, True])
        >>> print(survival.log_prob([1.0, 3.0]).round(4))
        [-1.3069 -6.    ]
    """

    def _log_beyond(self, x: Array) -> Array:
        return self.base.log_sf(x)


class IntervalCensoredDistribution(_Flagged):
    """Observations (low, high) along the last axis, which say that low < X <= high.

    An end may be infinite. Equal ends are an exact value.
    """

    support: ClassVar[Support] = Brackets()

    def __init__(self, base: Distribution):
        check_on_line(type(self).__name__, base)
        self.base = base

    @property
    def event_shape(self) -> Shape:
        return (2,)

    def _log_prob(self, x: Array) -> Array:
        low, high = x[..., 0], x[..., 1]
        exact = low == high
        between = log_between(
            self.base, jnp.where(exact, -jnp.inf, low), jnp.where(exact, jnp.inf, high)
        )
        return _where(self.base, exact, self.base.log_prob, low) + between
