"""Pieces of the built-in log-partition functions, which also take complex natural parameters."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import special
from jaxtyping import Array

from jaxstat.runtime.arrays import AnyArray, as_float, namespace
from jaxstat.runtime.precision import float_dtype

# I0(r) in powers of r^2 / 4, and exp(-r) sqrt(2 pi r) I0(r) in powers of 1 / r.
_ASCENDING = [1 / math.factorial(n) ** 2 for n in range(32)]
_ASYMPTOTIC: AnyArray = np.cumprod(
    [1] + [(2 * n - 1) ** 2 / (8 * n) for n in range(1, 26)]
).tolist()
_BESSEL_SWITCH = 16.0


def rounding(mean: AnyArray) -> AnyArray:
    """A difference of means that is below this may be nothing but rounding."""
    return 16 * np.finfo(float_dtype()).eps * mean


def lgamma(z: Array) -> Array:
    return special.loggamma(z) if jnp.iscomplexobj(z) else jax.lax.lgamma(z)


def softplus(z: Array) -> Array:
    """log(1 + exp(z)), whose derivatives keep their digits on both sides."""
    positive = z.real > 0
    return jnp.where(positive, z, 0) + jnp.log1p(jnp.exp(jnp.where(positive, -z, z)))


def log_complement(z: Array) -> Array:
    """log(1 - exp(z))."""
    near = z.real > -1
    return jnp.where(
        near, jnp.log(-jnp.expm1(jnp.where(near, z, -1))), jnp.log1p(-jnp.exp(z - near))
    )


def log_sum_exp(z: Array) -> Array:
    """With the largest term taken out, so that a chance near 1 keeps its variance."""
    largest = z.real.argmax(-1, keepdims=True) == np.arange(z.shape[-1])
    top = jnp.where(largest, z, 0).sum(-1, keepdims=True)
    return top[..., 0] + jnp.log1p(jnp.where(largest, 0, jnp.exp(z - top)).sum(-1))


def _series(x: Array, coefficients: list[float]) -> Array:
    """As a loop, since unrolled its derivatives would take seconds to compile."""
    return jnp.polyval(as_float(coefficients[::-1]), x, unroll=1)


def log_bessel(square: Array) -> Array:
    """log I0(r), as a function of r^2, which unlike r is smooth at the origin."""
    small = jnp.abs(square) < _BESSEL_SWITCH**2
    ascending = _series(jnp.where(small, square, 0) / 4, _ASCENDING)
    r = jnp.sqrt(jnp.where(small, _BESSEL_SWITCH**2, square))
    series = _series(1 / r, _ASYMPTOTIC)
    if jnp.iscomplexobj(square):
        # Near the imaginary axis I0 oscillates, and the second exponential matters.
        turn = jnp.where(r.imag < 0, -1j, 1j)
        series += turn * jnp.exp(-2 * r) * _series(-1 / r, _ASYMPTOTIC)
    return jnp.where(small, jnp.log(ascending), r + jnp.log(series) - 0.5 * jnp.log(2 * np.pi * r))


def products_and_entries(x: Array) -> Array:
    """The multivariate normal's statistic: x[i] x[j] for j <= i, row by row, and then x."""
    rows, columns = np.tril_indices(x.shape[-1])
    return jnp.concatenate([x[..., rows] * x[..., columns], x], axis=-1)


def packed(precision: AnyArray, shift: AnyArray) -> AnyArray:
    """That statistic's coefficients in shift . x - x' precision x / 2."""
    xp, (rows, columns) = namespace(precision, shift), np.tril_indices(shift.shape[-1])
    products = precision[..., rows, columns] * as_float(np.where(rows == columns, -0.5, -1))
    products = xp.broadcast_to(products, shift.shape[:-1] + products.shape[-1:])
    return xp.concatenate([products, shift], axis=-1)


def _split(entries: AnyArray) -> tuple[AnyArray, AnyArray]:
    """The products' entries as a symmetric matrix, and the rest."""
    size = (math.isqrt(9 + 8 * entries.shape[-1]) - 3) // 2
    place = np.zeros((size, size), int)
    place[np.tril_indices(size)] = np.arange(entries.shape[-1] - size)
    return entries[..., np.maximum(place, place.T)], entries[..., -size:]


def unpacked(natural: AnyArray) -> tuple[AnyArray, AnyArray]:
    """The inverse of `packed`."""
    matrix, shift = _split(natural)
    return matrix * as_float(-1 - np.eye(shift.shape[-1])), shift


def multivariate_normal(natural: Array) -> Array:
    """(shift' precision^-1 shift - log det precision) / 2, by integrating out one entry at a time.

    Cholesky's method would take a complex matrix for Hermitian, where this one is symmetric.
    """

    def eliminate(state: tuple[Array, Array], j: Array) -> tuple[tuple[Array, Array], Array]:
        precision, shift = state
        row, own = precision[..., j, :], shift[..., j]
        ratios = row / row[..., j, None]
        state = precision - ratios[..., None] * row[..., None, :], shift - ratios * own[..., None]
        return state, own * (own / row[..., j]) - jnp.log(row[..., j])

    state = unpacked(natural)
    return 0.5 * jax.lax.scan(eliminate, state, jnp.arange(state[1].shape[-1]))[1].sum(0)


def multivariate_normal_inverse(means: Array) -> Array:
    """The natural parameters that have these means, or NaN if the covariance is singular."""
    second, loc = _split(means)
    covariance = second - loc[..., :, None] * loc[..., None, :]
    margin = jnp.linalg.cholesky(covariance - rounding(second) * as_float(np.eye(loc.shape[-1])))
    precision = jnp.linalg.inv(covariance + 0 * jax.lax.stop_gradient(margin))
    return packed(precision, (precision * loc[..., None, :]).sum(-1))
