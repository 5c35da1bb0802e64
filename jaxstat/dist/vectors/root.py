"""The triangular square root of a covariance, on the host or traced."""

from collections.abc import Sequence
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Float

from jaxstat.runtime.arrays import AnyArray, as_float, is_traced, namespace, replace
from jaxstat.runtime.linalg import length, product, solve_triangular, upper_factor
from jaxstat.runtime.module import Module

Vector = Float[AnyArray, "... size"]
Square = Float[AnyArray, "... size size"]

# Up to the first size, products and solves are written out, and fuse with what surrounds them. Up
# to the second, that is worth its compilation only for many vectors.
_ALWAYS_UNROLLED, _MOST_UNROLLED, _MANY = 3, 12, 256
# Loose enough for matrices that were stored as float32.
_ASYMMETRY = 1e-5


class Root(Module):
    """The lower triangular L of a covariance L L', whichever way that was given.

    Attributes:
        triangle: L; or its inverse, which is also lower triangular, if a precision was given.
        form: "covariance_matrix", "precision_matrix" or "scale_tril".
    """

    triangle: Square
    form: str = eqx.field(static=True)

    @classmethod
    def of(cls, owner: str, **matrices: ArrayLike | None) -> Self:
        """From the one matrix that is not None. A traced matrix that is invalid gives NaN."""
        given = [form for form, matrix in matrices.items() if matrix is not None]
        if len(given) != 1:
            raise TypeError(f"{owner} takes exactly one of {', '.join(matrices)}.")
        return cls.checked(f"{owner}'s {given[0]}", given[0], as_float(matrices[given[0]]))

    @classmethod
    def checked(cls, name: str, form: str, matrix: Square) -> Self:
        """From an array in this form, which errors call ``name``."""
        if matrix.ndim < 2 or matrix.shape[-1] != matrix.shape[-2] or not matrix.shape[-1]:
            raise ValueError(f"{name} must be a square matrix, but it has shape {matrix.shape}.")
        if is_traced(matrix):
            valid = _is_well_formed(matrix, form)[..., None, None]
            return cls(jnp.where(valid, _triangle(matrix, form), jnp.nan), form)
        matrix = np.asarray(matrix)
        if not np.isfinite(matrix).all():
            raise ValueError(f"{name} must be finite.")
        if not _is_well_formed(matrix, form).all():
            triangular = "lower triangular, with a positive diagonal"
            needed = triangular if form == "scale_tril" else "symmetric"
            raise ValueError(f"{name} must be {needed}.")
        try:
            return cls(_triangle(matrix, form), form)
        except np.linalg.LinAlgError:
            raise ValueError(f"{name} must be positive definite.") from None

    @classmethod
    def of_whitener(cls, whitener: Float[AnyArray, "... rows size"]) -> Self:
        """For the precision W'W of any W, without squaring its condition number."""
        return cls(upper_factor(whitener[..., ::-1])[..., ::-1, ::-1], "precision_matrix")

    @property
    def inverted(self) -> bool:
        return self.form == "precision_matrix"

    @property
    def size(self) -> int:
        return self.triangle.shape[-1]

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.triangle.shape[:-2]

    def scale_tril(self) -> Square:
        return self._inverse() if self.inverted else self.triangle

    def whitener(self) -> Square:
        """The inverse of L."""
        return self.triangle if self.inverted else self._inverse()

    def matrix(self, form: str) -> Square:
        """The covariance, the precision, or L."""
        half = self.whitener().mT if form == "precision_matrix" else self.scale_tril()
        return half if form == "scale_tril" else product(half, half.mT)

    def packed(self) -> Float[AnyArray, "... entries"]:
        """The lower triangle, row by row, of the matrix in the form that was given."""
        return self.matrix(self.form)[(..., *np.tril_indices(self.size))]

    def with_packed(self, packed: Float[AnyArray, "... entries"]) -> Self:
        """The inverse of `packed`."""
        places = np.zeros((self.size, self.size), int)
        places[np.tril_indices(self.size)] = np.arange(packed.shape[-1])
        matrix = packed[..., np.maximum(places, places.T)]
        matrix = namespace(matrix).tril(matrix) if self.form == "scale_tril" else matrix
        return self.checked(self.form, self.form, matrix)

    def scales(self) -> Vector:
        """The square roots of the covariance's diagonal."""
        return length(self.scale_tril())

    def log_determinant(self) -> Float[AnyArray, "..."]:
        """The log of the determinant of L."""
        xp = namespace(self.triangle)
        total = xp.log(xp.linalg.diagonal(self.triangle)).sum(-1)
        return -total if self.inverted else total

    def color(self, white: Vector) -> Vector:
        """L times these vectors."""
        return _apply(self.triangle, white, solve=self.inverted)

    def whiten(self, vectors: Vector) -> Vector:
        """The inverse of `color`."""
        return _apply(self.triangle, vectors, solve=not self.inverted)

    def squared_distance(self, vectors: Vector, factor: float = 1.0) -> Float[AnyArray, "..."]:
        """The squared length of ``factor`` times the whitened vectors."""
        if _unrolls(vectors):
            entries = _entries(self.triangle, vectors, not self.inverted)
            return sum((factor * entry) ** 2 for entry in entries)
        return ((factor * self.whiten(vectors)) ** 2).sum(-1)

    def variance_along(self, directions: Vector) -> Float[AnyArray, "..."]:
        """t' L L' t, for each direction t."""
        # Reversing both axes makes the transpose lower triangular again.
        flipped = Root(self.triangle.mT[..., ::-1, ::-1], self.form)
        return (flipped.color(directions[..., ::-1]) ** 2).sum(-1)

    def scaled(self, factor: Float[AnyArray, "..."]) -> Self:
        """The root of ``factor`` squared times this covariance."""
        factor = factor[..., None, None]
        triangle = self.triangle / factor if self.inverted else self.triangle * factor
        return replace(self, triangle=triangle)

    def reordered(self, order: Sequence[int]) -> "Root":
        """The root for the same entries in another order."""
        if list(order) == list(range(self.size)):
            return self
        if self.inverted:
            return Root.of_whitener(self.triangle[..., np.array(order)])
        return Root(upper_factor(self.triangle[..., np.array(order), :].mT).mT, self.form)

    def split(self, count: int) -> tuple["Root", "Root"]:
        """The root for the first ``count`` entries, and that for the rest when those are given."""
        blocks = self.triangle[..., :count, :count], self.triangle[..., count:, count:]
        return Root(blocks[0], self.form), Root(blocks[1], self.form)

    def regressed(self, first: Vector) -> Vector:
        """The mean of the other entries of a centred vector, given its first ones."""
        count = first.shape[-1]
        head, tail = self.split(count)
        coupling = self.triangle[..., count:, :count]
        if self.inverted:
            return -tail.color(product(coupling, first[..., None])[..., 0])
        return product(coupling, head.whiten(first)[..., None])[..., 0]

    def _inverse(self) -> Square:
        identity = np.eye(self.size, dtype=self.triangle.dtype)
        return solve_triangular(self.triangle, np.broadcast_to(identity, self.triangle.shape), True)


def _is_well_formed(matrix: Square, form: str) -> AnyArray:
    xp = namespace(matrix)
    diagonal = xp.linalg.diagonal(matrix)
    if form == "scale_tril":
        return (xp.triu(matrix, 1) == 0).all((-2, -1)) & (diagonal > 0).all(-1)
    scales = xp.sqrt(abs(diagonal))
    slack = _ASYMMETRY * scales[..., :, None] * scales[..., None, :]
    return (abs(matrix - matrix.mT) <= slack).all((-2, -1))


def _triangle(matrix: Square, form: str) -> Square:
    xp = namespace(matrix)
    if form == "precision_matrix":
        # Factorised from its last corner, a precision is W'W with W lower triangular.
        return xp.linalg.cholesky(matrix[..., ::-1, ::-1]).mT[..., ::-1, ::-1]
    return xp.tril(matrix) if form == "scale_tril" else xp.linalg.cholesky(matrix)


def _unrolls(vectors: Vector) -> bool:
    size = vectors.shape[-1]
    return size <= (_MOST_UNROLLED if vectors.size >= _MANY * size else _ALWAYS_UNROLLED)


def _entries(triangle: Square, vectors: Vector, solve: bool) -> list[AnyArray]:
    """A lower triangle times vectors, or its inverse times them, entry by entry."""
    given = [vectors[..., i] for i in range(triangle.shape[-1])]
    found: list[AnyArray] = []
    for i, own in enumerate(given):
        earlier = sum(triangle[..., i, j] * (found if solve else given)[j] for j in range(i))
        diagonal = triangle[..., i, i]
        found.append((own - earlier) * (1 / diagonal) if solve else earlier + diagonal * own)
    return found


def _apply(triangle: Square, vectors: Vector, solve: bool) -> Vector:
    xp, size = namespace(triangle, vectors), triangle.shape[-1]

    def act(columns: AnyArray) -> AnyArray:
        return solve_triangular(triangle, columns, True) if solve else product(triangle, columns)

    with jax.numpy_rank_promotion("allow"):
        if _unrolls(vectors):
            return xp.stack(_entries(triangle, vectors, solve), axis=-1)
        if triangle.ndim == 2 and vectors.size > max(_MANY, 4 * size) * size:
            # For so many vectors, one product with the inverse is far quicker than substitution.
            return product(vectors, (act(xp.eye(size)) if solve else triangle).T)
        if triangle.ndim == 2:
            return act(vectors.reshape(-1, size).T).T.reshape(vectors.shape)
        batch = np.broadcast_shapes(triangle.shape[:-2], vectors.shape[:-1])
        triangle = xp.broadcast_to(triangle, (*batch, size, size))
        return act(xp.broadcast_to(vectors, (*batch, size))[..., None])[..., 0]
