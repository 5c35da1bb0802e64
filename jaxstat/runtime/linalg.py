"""Linear algebra that runs in NumPy and SciPy for host arrays, and in JAX for any other.

Host matrices go straight to LAPACK: for small ones, NumPy's wrappers take five times as long.
"""

import jax.numpy as jnp
import jax.scipy.linalg
import numpy as np
import scipy  # It loads its subpackages on first use, which keeps them out of jaxstat's import.
from jaxtyping import Array, Float

from jaxstat.runtime.arrays import AnyArray, namespace
from jaxstat.runtime.precision import matmul

_MOST_SWEPT = 16


def product(left: AnyArray, right: AnyArray) -> AnyArray:
    """``left @ right`` at full precision."""
    if isinstance(left, np.ndarray) and isinstance(right, np.ndarray):
        return left.dot(right) if left.ndim <= 2 and right.ndim <= 2 else left @ right
    return matmul(left, right)


def solve_triangular(
    triangle: Float[AnyArray, "... n n"], columns: Float[AnyArray, "... n m"], lower: bool = False
) -> Float[AnyArray, "... n m"]:
    """The inverse of a triangular matrix, times these columns."""
    if namespace(triangle, columns) is np:
        return scipy.linalg.solve_triangular(triangle, columns, lower=lower, check_finite=False)
    return jax.scipy.linalg.solve_triangular(triangle, columns, lower=lower)


def upper_factor(rows: Float[AnyArray, "... m n"]) -> Float[AnyArray, "... n n"]:
    """The R of a QR factorisation, with no negative entry on its diagonal."""
    xp = namespace(rows)
    # JAX has no derivative for mode="r"; a Q that is not used is never computed there.
    upper = np.linalg.qr(rows, mode="r") if xp is np else xp.linalg.qr(rows)[1]
    return xp.where(xp.linalg.diagonal(upper)[..., None] < 0, -upper, upper)


def inverse_root(matrix: Float[AnyArray, "n n"]) -> Float[AnyArray, "n n"]:
    """The upper triangular W whose W W' is the inverse; NaN unless it is positive definite."""
    if isinstance(matrix, np.ndarray):
        upper, failed = scipy.linalg.lapack.dpotrf(matrix)
        return matrix * np.nan if failed else scipy.linalg.lapack.dtrtri(upper)[0]
    return solve_triangular(jnp.linalg.cholesky(matrix).T, jnp.eye(len(matrix), dtype=matrix.dtype))


def definite_inverse(matrix: Float[Array, "n n"]) -> Float[Array, "n n"]:
    """The inverse of a symmetric matrix; NaN somewhere unless it is positive definite."""
    size = len(matrix)
    if size > _MOST_SWEPT:
        root = inverse_root(matrix)
        return matmul(root, root.T)

    def sweep(k: Array, swept: Array) -> Array:
        row = jax.lax.dynamic_index_in_dim(swept, k, keepdims=False, allow_negative_indices=False)
        pivot = jax.lax.dynamic_index_in_dim(row, k, keepdims=False, allow_negative_indices=False)
        here = jnp.arange(size) == k
        row = jnp.where(here, -1, row)
        scaled = row * jnp.where(pivot > 0, 1 / pivot, jnp.nan)
        return jnp.where(here[:, None] | here[None], 0, swept) - row[:, None] * scaled[None]

    # Goodnight's (1979) sweeps, which take less time than one call of LAPACK does.
    return -jax.lax.fori_loop(0, size, sweep, matrix)


def times(matrix: AnyArray, vector: AnyArray) -> AnyArray:
    """``matrix @ vector``, written so that XLA fuses it with its neighbours."""
    return (matrix * vector[..., None, :]).sum(-1)


def diagonal(matrix: AnyArray) -> AnyArray:
    """The diagonal of the last two axes, likewise."""
    if namespace(matrix) is np:
        return matrix.diagonal(0, -2, -1)
    flat = matrix.reshape(*matrix.shape[:-2], -1)
    return jax.lax.slice_in_dim(flat, 0, None, matrix.shape[-1] + 1, -1)


def restricted(matrix: AnyArray, kept: AnyArray, otherwise: float = 1.0) -> AnyArray:
    """A matrix in which rows and columns that are not kept have only this diagonal entry."""
    xp = namespace(matrix, kept)
    rest = otherwise * xp.eye(kept.shape[-1], dtype=matrix.dtype) if otherwise else 0
    return xp.where(kept[..., :, None] & kept[..., None, :], matrix, rest)


def constant(array: AnyArray) -> AnyArray:
    """The same values, without a derivative."""
    return array if namespace(array) is np else jax.lax.stop_gradient(array)


def square_root(squares: AnyArray) -> AnyArray:
    """The square root, whose derivative at 0 is taken as 0."""
    if namespace(squares) is np:
        return np.sqrt(squares)
    return jnp.where(squares == 0, 0, jnp.sqrt(jnp.where(squares == 0, 1, squares)))


def length(vectors: Float[AnyArray, "... n"]) -> Float[AnyArray, "..."]:
    """The Euclidean norm along the last axis, even where its square is out of range."""
    if namespace(vectors) is np:
        return np.hypot.reduce(vectors, axis=-1, initial=0)
    unit = constant(abs(vectors).max(axis=-1, initial=np.finfo(vectors.dtype).tiny))
    return unit * square_root(((vectors / unit[..., None]) ** 2).sum(axis=-1))
