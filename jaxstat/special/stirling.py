"""Differences of log-gamma functions, with the terms that cancel taken out by Stirling's series."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxstat.runtime.arrays import AnyArray, as_float
from jaxstat.special.derivatives import polished
from jaxstat.special.elementary import polynomial

LOG_SQRT_TWO_PI = 0.5 * math.log(2 * math.pi)
# From this argument on, the series is exact in float64. Smaller ones are shifted up by as much.
SHIFT = 9
SERIES = 1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156


def stirling(a: AnyArray) -> Array:
    """lgamma(a + 1) - a log a + a, which grows only as log(2 pi a) / 2."""
    return _stirling(as_float(a))


@jax.jit
def _stirling(a: Array) -> Array:
    small = a < SHIFT
    low = jnp.where(small & (a != 0), a, 1)
    shifted = jnp.where(small, a + SHIFT, a)
    log, inverse = jnp.log(shifted), 1 / shifted
    series = 0.5 * log + LOG_SQRT_TWO_PI + inverse * polynomial(inverse * inverse, SERIES)
    # The factors a + j and a + 10 - j multiply to a (a + 10) + j (10 - j).
    pair = low * (low + 10)
    rising = (low + 5) * (pair + 9) * (pair + 16) * (pair + 21) * (pair + 24)
    shift = shifted * log - SHIFT - jnp.log(rising) - low * jnp.log(low)
    return jnp.where(a == 0, 0, series + jnp.where(small, shift, 0))


def log_gamma_ratio(a: AnyArray, b: AnyArray) -> Array:
    """lgamma(a + b) - lgamma(a) for b >= 0, to full precision however small b is beside a."""
    return _log_gamma_ratio(*jnp.broadcast_arrays(as_float(a), as_float(b)))


@jax.jit
def _log_gamma_ratio(a: Array, b: Array) -> Array:
    def careful(a: Array, b: Array) -> Array:
        shifted = a + SHIFT
        u, v = 1 / shifted, 1 / (shifted + b)
        # Horner's rule for the series at u, and for its divided difference between u and v.
        series: AnyArray = SERIES[-1]
        difference: AnyArray = 0.0
        u_squared, v_squared = u * u, v * v
        for coefficient in SERIES[-2::-1]:
            difference, series = difference * v_squared + series, series * u_squared + coefficient
        ratio = (shifted - 0.5) * jnp.log1p(b * u) + b * (jnp.log(shifted + b) - 1)
        ratio -= b * u * v * (series + v * (u + v) * difference) + jnp.log1p(b / a)
        for j in range(1, SHIFT, 2):
            first, second = b / (a + j), b / (a + (j + 1))
            ratio -= jnp.log1p(first + second + first * second)
        return ratio

    def plain(a: Array, b: Array) -> Array:
        # The slope in a is a difference of digammas, which is small where a is large.
        large = a > 1e3
        far = jnp.where(large, a, 1e3)
        series = (far - 0.5) * jnp.log1p(b / far) + b * (jnp.log(far + b) - 1)
        series += (1 / (far + b) - 1 / far) / 12 - ((far + b) ** -3 - far**-3) / 360
        return jnp.where(large, series, jax.lax.lgamma(a + b) - jax.lax.lgamma(a))

    return polished(careful, plain, a, b)


def log_beta(a: AnyArray, b: AnyArray) -> Array:
    """log B(a, b)."""
    a, b = jnp.broadcast_arrays(as_float(a), as_float(b))
    least, most = jnp.where(a < b, a, b), jnp.where(a < b, b, a)
    return jax.lax.lgamma(least) - log_gamma_ratio(most, least)
