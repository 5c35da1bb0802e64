"""Linear algebra that runs in NumPy and SciPy for host arrays, and in JAX for any other."""

import jax.scipy.linalg
import numpy as np
from jaxtyping import Float

from jaxstat.runtime.arrays import AnyArray, namespace
from jaxstat.runtime.precision import matmul

_MOST_FOR_NUMPY = 200


def product(left: AnyArray, right: AnyArray) -> AnyArray:
    """``left @ right`` at full precision."""
    return left @ right if namespace(left, right) is np else matmul(left, right)


def solve_triangular(
    triangle: Float[AnyArray, "... n n"], columns: Float[AnyArray, "... n m"], lower: bool = False
) -> Float[AnyArray, "... n m"]:
    """The inverse of a triangular matrix, times these columns."""
    if namespace(triangle, columns) is not np:
        return jax.scipy.linalg.solve_triangular(triangle, columns, lower=lower)
    if triangle.shape[-1] > _MOST_FOR_NUMPY:
        from scipy import linalg

        return linalg.solve_triangular(triangle, columns, lower=lower, check_finite=False)
    # An upper triangle is never pivoted, so this is back substitution without SciPy's slow import.
    if lower:
        return np.linalg.solve(triangle[..., ::-1, ::-1], columns[..., ::-1, :])[..., ::-1, :]
    return np.linalg.solve(triangle, columns)


def upper_factor(rows: Float[AnyArray, "... m n"]) -> Float[AnyArray, "... n n"]:
    """The R of a QR factorisation, with no negative entry on its diagonal."""
    xp = namespace(rows)
    # JAX has no derivative for mode="r"; a Q that is not used is never computed there.
    upper = np.linalg.qr(rows, mode="r") if xp is np else xp.linalg.qr(rows)[1]
    return xp.where(xp.linalg.diagonal(upper)[..., None] < 0, -upper, upper)
