"""Logs and probabilities that keep their digits, and their derivatives, at the extremes."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxstat.runtime.arrays import AnyArray
from jaxstat.special.derivatives import polished

LOG_HALF = -math.log(2)
# What belongs to the lower tail, and to the upper.
Pair = tuple[Array, Array]


def polynomial(x: Array, coefficients: Sequence[float]) -> Array:
    """The sum of ``coefficients[n] * x**n``. Unlike ``jnp.polyval``, it fuses into its users."""
    if len(coefficients) > 6:
        # Two short chains of operations, which a processor runs side by side.
        square = jax.lax.mul(x, x)
        even, odd = (polynomial(square, coefficients[start::2]) for start in (0, 1))
        return jax.lax.add(even, jax.lax.mul(x, odd))
    total: AnyArray = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = jax.lax.add(jax.lax.mul(x, total), coefficient)
    return total


def magnitude(x: AnyArray) -> Array:
    """``abs(x)``, with the slope 1 at 0."""
    return jnp.where(x < 0, -x, x)


def power_log(exponent: AnyArray, x: AnyArray) -> Array:
    """``exponent * log(x)``, with the value and slope 0 where both are 0."""
    return exponent * jnp.log(jnp.where((exponent == 0) & (x == 0), 1, x))


def counted(count: AnyArray, log: AnyArray) -> Array:
    """``count * log``, which is 0 for a count of 0 even where the log is infinite."""
    return count * jnp.where(count == 0, 0, log)


def quiet_log(x: AnyArray) -> Array:
    """``log(x)`` with the slope 0 at 0, so that a term which is dropped there leaves no NaN."""
    return jnp.where(x == 0, -jnp.inf, jnp.log(jnp.where(x == 0, 1, x)))


def log1p_square(x: Array, scale: AnyArray) -> Array:
    """log(1 + (x / scale)^2), where the square or even the ratio may overflow."""
    limits = jnp.finfo(x.dtype)

    def careful(x: Array, scale: Array) -> Array:
        limit, inverse = 0.5 * math.sqrt(limits.max), 1 / scale
        large, shrink = jnp.abs(x) * inverse > limit, 4 / (float(limits.eps) * limit)
        z = jnp.abs(x) * jnp.where(large, shrink * inverse, inverse)
        log = jnp.log1p(jnp.where(large, z, z * z))
        return jnp.where(large, 2 * (log - math.log(shrink)), log)

    def plain(x: Array, scale: Array) -> Array:
        far = jnp.abs(x) * math.sqrt(limits.eps) > scale
        near = jnp.log1p(jnp.square(jnp.where(far, 0, x) * (1 / scale)))
        return jnp.where(far, 2 * (jnp.log(jnp.abs(jnp.where(far, x, 1))) - jnp.log(scale)), near)

    return polished(careful, plain, x, scale)


def log_ratio(a: AnyArray, b: AnyArray) -> Array:
    """log(a / b) of positive numbers, whether they are nearly equal or their ratio overflows."""

    def careful(a: Array, b: Array) -> Array:
        gap, least = jnp.abs(a - b), jnp.minimum(a, b)
        tiny = jnp.finfo(gap.dtype).tiny
        large = gap * tiny > least
        log = jnp.log1p(jnp.where(large, gap * tiny, gap) / least)
        return jnp.where(a < b, -1, 1) * (log - jnp.where(large, math.log(tiny), 0))

    return polished(careful, lambda a, b: jnp.log(a) - jnp.log(b), a, b)


def log_of(probability: AnyArray, complement: AnyArray) -> Array:
    """The log of a probability, by way of its complement where it is near 1."""

    def plain(p: Array, q: Array) -> Array:
        return jnp.log(jnp.where(p < q, p, 1 - q))

    return polished(lambda p, q: -jnp.log1p(q / p), plain, probability, complement)


def log_tails_of(below: Array, above: Array) -> Pair:
    """The logs of two probabilities that add up to 1."""
    return log_of(below, above), log_of(above, below)


def log1mexp(log_p: AnyArray) -> Array:
    """log(1 - exp(log_p))."""
    return log_of(-jnp.expm1(log_p), jnp.exp(log_p))


def complemented(log_tail: Array, is_lower: AnyArray, factor: Array | None = None) -> Pair:
    """Both log tails, from the lower one where ``is_lower`` and from the upper one elsewhere.

    A tail under 1/2 may come as ``factor * exp(log_tail)``. The other's second derivatives then
    survive a factor that vanishes, as the distance to an end does.
    """
    if factor is None:
        other = log1mexp(log_tail)
    else:
        log_tail, other = log_tail + jnp.log(factor), jnp.log1p(-factor * jnp.exp(log_tail))
    return jnp.where(is_lower, log_tail, other), jnp.where(is_lower, other, log_tail)


def smaller_complemented(below: Pair, above: Pair, log_total: AnyArray) -> Pair:
    """`complemented`, for the smaller of two masses that are each a log and a factor."""
    lower = below[0] + jnp.log(below[1]) < above[0] + jnp.log(above[1])
    log, factor = (jnp.where(lower, *pair) for pair in zip(below, above, strict=True))
    return complemented(log - log_total, lower, factor)


def softplus(x: Array) -> Array:
    """log(1 + exp(x)), written so that its derivative reuses the one exponential."""
    positive = x > 0
    return jnp.where(positive, x, 0) + jnp.log1p(jnp.exp(jnp.where(positive, -x, x)))


class Chance(NamedTuple):
    """A probability p and its complement q, and their logs, each to full relative precision."""

    p: Array
    q: Array
    log_p: Array
    log_q: Array

    @classmethod
    def of(cls, p: AnyArray) -> "Chance":
        log_q = jnp.where(p == 1, -jnp.inf, jnp.log1p(-jnp.where(p == 1, 0, p)))
        return cls(jnp.asarray(p), jnp.asarray(1 - p), quiet_log(p), log_q)

    @classmethod
    def of_logit(cls, logit: AnyArray) -> "Chance":
        size = magnitude(logit)
        odds = jnp.exp(-size)
        larger, log_larger = 1 / (1 + odds), -jnp.log1p(odds)
        return cls(odds * larger, larger, log_larger - size, log_larger).swapped(logit >= 0)

    def swapped(self, where: AnyArray) -> "Chance":
        """With p and q exchanged where the condition holds."""
        pairs = zip((self.q, self.p, self.log_q, self.log_p), self, strict=True)
        return Chance(*(jnp.where(where, new, old) for new, old in pairs))


def log_mean_decay(y: Array) -> Array:
    """log((1 - exp(-y)) / y), the log of the mean of exp(-s) from 0 to y >= 0, smooth at 0."""
    small = y < 0.1
    near, far = jnp.where(small, y, 0), jnp.where(small, 1, y)
    series = near * near * polynomial(near * near, [1 / 24, -1 / 2880, 1 / 181440, -1 / 9676800])
    return jnp.where(small, series - 0.5 * near, jnp.log(-jnp.expm1(-far) / far))
