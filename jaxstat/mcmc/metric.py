"""Metrics: linear maps A that make a posterior round, so that A A' is near its covariance."""

import abc

import jax
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from jaxstat.runtime.arrays import AnyArray, as_float, namespace
from jaxstat.runtime.module import Module
from jaxstat.runtime.precision import matmul

Vector = Float[Array, " d"]

BLOCK = 8
# Up to this size a product is as fast written out, and then fuses with its neighbours.
_FUSED = 16


class Metric(Module):
    """The map A from round coordinates to the sampler's. (A A' is the inverse mass matrix.)"""

    @abc.abstractmethod
    def move(self, momentum: Vector) -> Vector:
        """A times a round momentum: a velocity."""

    @abc.abstractmethod
    def force(self, gradient: Vector) -> Vector:
        """A' times a gradient: the gradient in round coordinates."""

    @abc.abstractmethod
    def variances(self) -> AnyArray:
        """The diagonal of A A'."""


class Diagonal(Metric):
    """A = diag(scale): one standard deviation for each coordinate."""

    scale: AnyArray

    def __init__(self, scale: ArrayLike):
        self.scale = as_float(scale)

    def move(self, momentum: Vector) -> Vector:
        return self.scale * momentum

    def force(self, gradient: Vector) -> Vector:
        return self.scale * gradient

    def variances(self) -> AnyArray:
        return self.scale**2


class Dense(Metric):
    """A = factor: any square root of a covariance, such as its Cholesky factor."""

    factor: AnyArray

    def __init__(self, factor: ArrayLike):
        self.factor = as_float(factor)

    def move(self, momentum: Vector) -> Vector:
        if len(momentum) <= _FUSED:
            return (self.factor * momentum[None]).sum(axis=1)
        return matmul(self.factor, momentum)

    def force(self, gradient: Vector) -> Vector:
        if len(gradient) <= _FUSED:
            return (self.factor * gradient[:, None]).sum(axis=0)
        return matmul(gradient, self.factor)

    def variances(self) -> AnyArray:
        return (self.factor**2).sum(axis=1)


class LowRank(Metric):
    """A = diag(scale) (I + U' diag(stretch - 1) U): a diagonal, stretched along a few directions.

    The rows of U (``directions``) are orthonormal. They are applied in blocks of eight, up to the
    last one whose stretch is not 1, so spare rows cost nothing and filling them compiles nothing.
    """

    scale: AnyArray
    directions: AnyArray
    stretch: AnyArray
    blocks: AnyArray

    def __init__(self, scale: ArrayLike, directions: ArrayLike, stretch: ArrayLike):
        self.scale, rows, factors = as_float(scale), as_float(directions), as_float(stretch)
        xp, spare = namespace(rows, factors), -len(rows) % BLOCK
        self.directions = xp.pad(rows, ((0, spare), (0, 0))) if spare else rows
        self.stretch = xp.pad(factors, (0, spare), constant_values=1) if spare else factors
        block_numbers = np.arange(len(self.stretch), dtype=np.int32) // BLOCK + 1
        self.blocks = xp.max(block_numbers * (self.stretch != 1))

    def move(self, momentum: Vector) -> Vector:
        return self.scale * self._stretched(momentum)

    def force(self, gradient: Vector) -> Vector:
        return self._stretched(self.scale * gradient)

    def variances(self) -> AnyArray:
        return self.scale**2 * (
            1 + ((self.stretch**2 - 1)[:, None] * self.directions**2).sum(axis=0)
        )

    def _stretched(self, vector: Vector) -> Vector:
        def add_block(block: Array, total: Vector) -> Vector:
            rows = jax.lax.dynamic_slice_in_dim(self.directions, block * BLOCK, BLOCK)
            stretch = jax.lax.dynamic_slice_in_dim(self.stretch, block * BLOCK, BLOCK)
            return total + matmul((stretch - 1) * matmul(rows, total), rows)

        return jax.lax.fori_loop(np.int32(0), self.blocks, add_block, vector)
