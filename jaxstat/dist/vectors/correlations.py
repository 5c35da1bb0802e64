"""The sets of correlation matrices and of their Cholesky factors."""

import itertools
import math
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxstat.dist.support import Support
from jaxstat.runtime.arrays import (
    AnyArray,
    as_float,
    last_axis_all,
    many_and_short,
    namespace,
)
from jaxstat.runtime.precision import matmul

Matrices = Float[Array, "... d d"]
Coordinates = Float[Array, "... pairs"]

# Loose enough for matrices that were stored as float32.
_SLACK = 1e-5


def diagonal(matrices: AnyArray) -> AnyArray:
    size = matrices.shape[-1]
    return matrices.reshape(*matrices.shape[:-2], size * size)[..., :: size + 1]


def _size(u: Coordinates) -> int:
    return (1 + math.isqrt(1 + 8 * u.shape[-1])) // 2


def below_diagonal(entries: Coordinates) -> Matrices:
    """Matrices with these entries below the diagonal, row by row, and zeros elsewhere."""
    size = _size(entries)
    place = np.zeros((size, size), int)
    place[np.tril_indices(size, -1)] = np.arange(entries.shape[-1])
    return jnp.where(np.tri(size, k=-1, dtype=bool), entries[..., place], 0)


class CorrelationFactors(Support):
    """Lower triangular matrices with a positive diagonal, whose rows have length 1.

    The coordinates are the inverse tanh of the partial correlations z: entry (i, j) is that of
    variables i and j given those before j. Volume is measured in the entries below the diagonal.
    """

    event_ndim: ClassVar[int] = 2

    def contains(self, x: AnyArray) -> Bool[AnyArray, "..."]:
        lower = last_axis_all((x == 0) | np.tri(x.shape[-1], dtype=bool))
        rest, own = self.split_rows(x)
        return last_axis_all(lower & (own > 0) & (abs(rest + own * own - 1) < _SLACK))

    def split_rows(self, x: Matrices) -> tuple[AnyArray, AnyArray]:
        """Each row's sum of squares before the factor's diagonal, and its entry on that."""
        factor, size = self.to_factor(x), x.shape[-1]
        before = np.tri(size, k=-1, dtype=bool)
        if not many_and_short(x):
            return (namespace(factor).where(before, factor, 0) ** 2).sum(-1), diagonal(factor)
        squares = (jnp.where(before[:, j], factor[..., j], 0) ** 2 for j in range(size - 1))
        return sum(squares), diagonal(factor)

    def unfold(self, u: Coordinates) -> tuple[Matrices, Coordinates]:
        """The matrices, and log(1 - z^2), which stays accurate where z rounds to 1."""
        size, magnitude = _size(u), jnp.where(u < 0, -u, u)
        logs = 2 * (math.log(2) - magnitude - jnp.log1p(jnp.exp(-2 * magnitude)))
        # What is left of each row's length, after the columns before this one.
        left = jnp.exp(matmul(below_diagonal(logs), as_float(0.5 * np.tri(size, k=-1).T)))
        return self.from_factor((below_diagonal(jnp.tanh(u)) + np.eye(size)) * left), logs

    def from_factor(self, factor: Matrices) -> Matrices:
        return factor

    def to_factor(self, x: Matrices) -> Matrices:
        return x

    def _powers(self, size: int) -> np.ndarray:
        """The Jacobian is the product of 1 - z^2 to these powers."""
        rows, columns = np.tril_indices(size, -1)
        return as_float((rows - columns + 1) / 2)

    def constrain(self, u: Coordinates) -> tuple[Matrices, AnyArray]:
        x, logs = self.unfold(u)
        return x, (self._powers(_size(u)) * logs).sum(-1)

    def unconstrain(self, x: Matrices) -> Coordinates:
        factor, (rows, columns) = self.to_factor(x), np.tril_indices(x.shape[-1], -1)
        following = matmul(factor * factor, as_float(np.tri(x.shape[-1], k=-1)))
        return jnp.arcsinh(factor[..., rows, columns] / jnp.sqrt(following[..., rows, columns]))

    def bounds(self) -> tuple[AnyArray, AnyArray]:
        return -1.0, 1.0

    def free_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (*shape[:-2], shape[-1] * (shape[-1] - 1) // 2)

    def interior(self, shape: tuple[int, ...]) -> Array:
        return jnp.broadcast_to(jnp.eye(shape[-1]), shape)

    def constant(self, size: int) -> np.ndarray:
        """Which entries are the same in every matrix of the set."""
        entries = ~np.tri(size, dtype=bool)
        entries[0, 0] = True
        return entries

    def __str__(self) -> str:
        return "lower triangular matrices with a positive diagonal and rows of length 1"


class Correlations(CorrelationFactors):
    """Symmetric, positive definite matrices with ones on the diagonal."""

    def contains(self, x: AnyArray) -> Bool[AnyArray, "..."]:
        return self.looks_right(x) & last_axis_all(self.split_rows(x)[1] > 0)

    def looks_right(self, x: AnyArray) -> Bool[AnyArray, "..."]:
        """Everything but being positive definite."""
        wanted = namespace(x).where(np.eye(x.shape[-1], dtype=bool), 1, x.mT)
        return last_axis_all(last_axis_all(abs(x - wanted) < _SLACK))

    def split_rows(self, x: Matrices) -> tuple[Array, Array]:
        if not many_and_short(x):
            return super().split_rows(x)
        # Elimination, entry by entry.
        size = x.shape[-1]
        rows = [[(x[..., i, j] + x[..., j, i]) / 2 for j in range(i + 1)] for i in range(size)]
        rest = [jnp.zeros(x.shape[:-2])] * size
        for k, j, i in itertools.combinations_with_replacement(range(size), 3):
            if k < j:
                removed = rows[i][k] * rows[j][k] / rows[k][k]
                rows[i][j], rest[i] = rows[i][j] - removed, rest[i] + (removed if i == j else 0)
        return jnp.stack(rest, -1), jnp.sqrt(jnp.stack([row[-1] for row in rows], -1))

    def from_factor(self, factor: Matrices) -> Matrices:
        # Put together from one triangle, so that it is exactly symmetric, with exact ones.
        lower = jnp.tril(matmul(factor, factor.mT), -1)
        return lower + lower.mT + np.eye(factor.shape[-1])

    def to_factor(self, x: Matrices) -> Matrices:
        return jnp.linalg.cholesky(x)

    def _powers(self, size: int) -> np.ndarray:
        return as_float((size - np.tril_indices(size, -1)[1]) / 2)

    def constant(self, size: int) -> np.ndarray:
        return np.eye(size, dtype=bool)

    def __str__(self) -> str:
        return "symmetric, positive definite matrices with ones on the diagonal"
