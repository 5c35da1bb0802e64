"""Log densities of the gamma and beta kinds, whose large terms cancel near the mode.

Each is written as Stirling's remainders less deviances, which are small there (Loader 2000, "Fast
and accurate computation of binomial probabilities").
"""

import jax.numpy as jnp
from jax.lax import lgamma
from jaxtyping import Array

from jaxstat.runtime.arrays import AnyArray
from jaxstat.special.derivatives import polished
from jaxstat.special.elementary import Chance, counted, polynomial, power_log, quiet_log
from jaxstat.special.stirling import stirling

_ATANH = [2 / n for n in range(3, 27, 2)]


def deviance(
    count: AnyArray, mean: AnyArray, excess: AnyArray = None, log_mean: AnyArray = None
) -> Array:
    """count log(count / mean) + mean - count.

    Give ``excess``, which is count - mean, and ``log_mean`` where they are known more exactly.
    """
    excess = count - mean if excess is None else excess
    log_mean = quiet_log(mean) if log_mean is None else log_mean
    total = count + mean
    near = 4 * jnp.abs(excess) < total
    v = jnp.where(near, excess, 0) / jnp.where(near, total, 1)
    series = v * (excess + count * v * v * polynomial(v * v, _ATANH))
    return jnp.where(near, series, counted(count, quiet_log(count) - log_mean) - excess)


def poisson_log_mass(count: AnyArray, mean: AnyArray, log_mean: AnyArray = None) -> Array:
    """log(mean^count exp(-mean) / count!), for any real count from 0."""

    def careful(count: Array, mean: Array, log_mean: Array) -> Array:
        return -deviance(count, mean, log_mean=log_mean) - stirling(count)

    def plain(count: Array, mean: Array, log_mean: Array) -> Array:
        return counted(count, log_mean) - mean - lgamma(count + 1)

    return polished(careful, plain, count, mean, quiet_log(mean) if log_mean is None else log_mean)


def binomial_log_mass(successes: AnyArray, failures: AnyArray, chance: Chance) -> Array:
    """log(n! p^successes q^failures / (successes! failures!)), for real counts that add up to n."""

    def plain(a: Array, b: Array, chance: Chance) -> Array:
        ways = lgamma(a + b + 1) - lgamma(a + 1) - lgamma(b + 1)
        return ways + counted(a, chance.log_p) + counted(b, chance.log_q)

    return polished(_binomial, plain, successes, failures, chance)


def _binomial(a: Array, b: Array, chance: Chance) -> Array:
    total, excess = a + b, a * chance.q - b * chance.p
    log_total = jnp.log(total)
    misfit = deviance(a, total * chance.p, excess, log_total + chance.log_p)
    misfit += deviance(b, total * chance.q, -excess, log_total + chance.log_q)
    return stirling(total) - stirling(a) - stirling(b) - misfit


def gamma_log_density(a: AnyArray, rate: AnyArray, x: AnyArray) -> Array:
    """log(rate^a x^(a - 1) exp(-rate x) / Gamma(a))."""

    def careful(a: Array, rate: Array, x: Array) -> Array:
        return _bell(a, a - 1, x, rate / a) + (jnp.log(rate) - stirling(a))

    def plain(a: Array, rate: Array, x: Array) -> Array:
        return power_log(a - 1, x) - rate * x + (a * jnp.log(rate) - lgamma(a))

    return polished(careful, plain, a, rate, x)


def inverse_gamma_log_density(a: AnyArray, rate: AnyArray, x: AnyArray) -> Array:
    """The log density of x, if 1 / x follows that gamma law."""

    def careful(a: Array, rate: Array, x: Array) -> Array:
        return _bell(a, a + 1, 1 / x, rate / a) + (jnp.log(a * (a / rate)) - stirling(a))

    def plain(a: Array, rate: Array, x: Array) -> Array:
        return -(a + 1) * jnp.log(x) - rate / x + (a * jnp.log(rate) - lgamma(a))

    return polished(careful, plain, a, rate, x)


def beta_log_density(a: AnyArray, b: AnyArray, x: AnyArray) -> Array:
    """log(x^(a - 1) (1 - x)^(b - 1) / B(a, b))."""

    def careful(a: Array, b: Array, x: Array) -> Array:
        total = a + b
        constant = jnp.log(total) + stirling(total) - stirling(a) - stirling(b)
        return _bell(a, a - 1, x, total / a) + _bell(b, b - 1, 1 - x, total / b) + constant

    def plain(a: Array, b: Array, x: Array) -> Array:
        normalizer = lgamma(a) + lgamma(b) - lgamma(a + b)
        return power_log(a - 1, x) + power_log(b - 1, 1 - x) - normalizer

    return polished(careful, plain, a, b, x)


def _bell(a: Array, power: Array, x: Array, factor: Array) -> Array:
    """power log r - a (r - 1), for r = factor x.

    Both terms see the same rounded r, so what is lost is no more than an ulp of x would change.
    """
    limits = jnp.finfo(x.dtype)
    r = jnp.minimum(factor * x, limits.max)
    lost = r < limits.tiny
    log = jnp.log(jnp.where(lost, x, r)) + jnp.where(lost, jnp.log(factor), 0)
    return counted(power, log) - a * (r - 1)
