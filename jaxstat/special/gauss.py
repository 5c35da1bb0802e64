"""Gauss-Legendre quadrature of a different integrand for each element of an array."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxstat.runtime.arrays import as_float

# Each pass of a loop reads and writes whole arrays, so it does this many terms at once.
TERMS_PER_PASS = 4


@functools.cache
def legendre_rule(count: int) -> np.ndarray:
    """Rows of a node in [0, 1] and its weight."""
    nodes, weights = np.polynomial.legendre.leggauss(count)
    return np.stack([nodes + 1, weights], axis=1) / 2


def unit_integral(function: Callable[[Array], Array], like: Array, count: int) -> Array:
    """The integral from 0 to 1 of a function whose values are shaped ``like`` this array."""

    def add(total: Array, row: Array) -> tuple[Array, None]:
        return total + row[1] * function(row[0]), None

    rule = as_float(legendre_rule(count))
    return jax.lax.scan(add, jnp.zeros_like(like), rule, unroll=TERMS_PER_PASS)[0]
