"""Linear algebra that runs in NumPy and SciPy for host arrays, and in JAX for any other.

Host matrices go straight to LAPACK: for small ones, NumPy's wrappers take five times as long.
"""

import functools

import jax.numpy as jnp
import jax.scipy.linalg
import numpy as np
import scipy  # It loads its subpackages on first use, which keeps them out of jaxstat's import.
from jaxtyping import Array, Float

from jaxstat.runtime import native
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


def eigh(matrix: Float[AnyArray, "... n n"]) -> tuple[AnyArray, AnyArray]:
    """Eigenvalues, in no order, and their vectors as columns. It has no derivative."""
    if namespace(matrix) is np:
        return np.linalg.eigh(matrix)
    if not (native.wanted() and matrix.ndim == 2 and len(matrix) <= _MOST_SWEPT):
        return jnp.linalg.eigh(constant(matrix))
    return _jacobi(constant(matrix))


def _jacobi(matrix: Array) -> tuple[Array, Array]:
    """Cyclic rotations, until a whole cycle finds nothing to do (Golub and Van Loan, 8.5)."""
    size, epsilon = len(matrix), float(np.finfo(matrix.dtype).eps)
    pairs, negligible = size * (size - 1) // 2, epsilon * abs(matrix).max()
    take = functools.partial(jax.lax.dynamic_index_in_dim, allow_negative_indices=False)
    place = functools.partial(jax.lax.dynamic_update_index_in_dim, allow_negative_indices=False)

    def rotate(state: tuple[Array, ...]) -> tuple[Array, ...]:
        rows, p, q, idle, count = state
        first, second = take(rows, p, 0), take(rows, q, 0)
        off, gap = take(first, q, 1)[0, 0], (take(second, q, 1) - take(first, p, 1))[0, 0]
        done = ~(abs(off) > negligible)
        reach = abs(gap) + jnp.sqrt(gap**2 + 4 * off**2)
        tangent = jnp.where(done, 0, jnp.where(gap < 0, -2, 2) * off / reach)
        cosine = jax.lax.rsqrt(1 + tangent**2)
        for axis in 0, 1:
            first, second = take(rows, p, axis), take(rows, q, axis)
            rows = place(rows, cosine * (first - tangent * second), p, axis)
            rows = place(rows, cosine * (second + tangent * first), q, axis)
        p = jnp.where(q < size - 1, p, jnp.where(p < size - 2, p + 1, 0))
        q = jnp.where(q < size - 1, q + 1, p + 1)
        return rows, p, q, jnp.where(done, idle + 1, 0), count + 1

    rows, zero = jnp.concatenate([matrix, jnp.eye(size, dtype=matrix.dtype)], 1), jnp.int32(0)
    start: tuple[Array, ...] = rows, zero, zero + 1, zero, zero
    rows = jax.lax.while_loop(lambda s: (s[3] < pairs) & (s[4] < 20 * pairs), rotate, start)[0]
    return diagonal(rows[:, :size]), rows[:, size:].T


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
