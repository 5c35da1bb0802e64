"""A covariance that may be infinite in some directions, whatever the units."""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float

from jaxstat.runtime import native
from jaxstat.runtime.arrays import AnyArray, namespace
from jaxstat.runtime.linalg import (
    constant,
    definite_inverse,
    diagonal,
    eigh,
    product,
    restricted,
    square_root,
)

Square = Float[AnyArray, "... n n"]

# Stands for an infinite length, but can be multiplied by 0.
_FAR = 1e25


def least_eigenvalue(dtype: np.dtype) -> float:
    """Below this, an eigenvalue of a matrix with a unit diagonal cannot be told from rounding."""
    return (500 if dtype == np.float64 else 30) * float(np.finfo(dtype).eps)


class Spread(NamedTuple):
    """The inverse of an information matrix. The arrays may have leading axes.

    Attributes:
        finite: a generalised inverse. It is the covariance of whatever is constrained.
        blind: in its columns, directions in which there is no information.
        scale: the size beside which a row of ``blind`` may be negligible.
    """

    finite: Square
    blind: Float[AnyArray, "... n d"]
    scale: Float[AnyArray, "... n"]

    @classmethod
    def of(cls, information: Square) -> "Spread":
        """NaN if the matrix has a clearly negative eigenvalue, or is not finite."""
        xp = namespace(information)
        floor = least_eigenvalue(information.dtype)
        with jax.numpy_rank_promotion("allow"), np.errstate(all="ignore"):
            sizes = constant(abs(diagonal(information)))
            empty = (information == 0).all(-1)
            scale = xp.where(sizes > 0, sizes, 1) ** -0.5
            unit = restricted(scale[..., :, None] * information * scale[..., None, :], ~empty)
            valid = xp.isfinite(unit).all((-2, -1))[..., None, None]
            identity = xp.eye(unit.shape[-1], dtype=unit.dtype)
            unit = xp.where(valid, unit, identity)
            eigenvalues, vectors = eigh(unit)
            null = product(vectors * (eigenvalues < floor)[..., None, :], vectors.mT)
            valid &= eigenvalues.min(-1)[..., None, None] > -(floor**0.5)
            # Unlike that of an eigendecomposition, this derivative survives equal eigenvalues.
            invert = definite_inverse if native.wanted() and xp is not np else xp.linalg.inv
            inverse = invert(xp.where(valid, unit + null, identity)) - null
            scale = xp.where(empty, 0, scale)
            finite = scale[..., :, None] * (0.5 * (inverse + inverse.mT)) * scale[..., None, :]
            blind = xp.where(valid, scale[..., None] * null, 0)
            return cls(xp.where(valid, finite, np.nan), blind, scale).without(empty)

    @classmethod
    def among(cls, information: Square, moving: Bool[AnyArray, "... n"]) -> "Spread":
        """For these coordinates, the others being known exactly."""
        spread = cls.of(restricted(information, moving))
        return spread._replace(finite=restricted(spread.finite, moving, 0))

    @classmethod
    def regular(cls, covariance: Square) -> "Spread":
        xp = namespace(covariance)
        return cls(covariance, xp.zeros_like(covariance), xp.zeros_like(covariance[..., 0]))

    def without(self, unknown: Bool[AnyArray, "... n"]) -> "Spread":
        """With no information on these coordinates."""
        xp = namespace(self.blind, unknown)
        identity = np.eye(unknown.shape[-1], dtype=bool)[(None,) * (unknown.ndim - 1)]
        return self._replace(blind=xp.where(unknown[..., None] & identity, _FAR, self.blind))

    def through(self, jacobian: Float[AnyArray, "... m n"]) -> "Spread":
        """The spread of a function with this Jacobian."""
        slopes = constant(jacobian)
        return Spread(
            product(product(jacobian, self.finite), jacobian.mT),
            product(slopes, self.blind),
            product(abs(slopes), self.scale[..., None])[..., 0],
        )

    @property
    def unconstrained(self) -> Bool[AnyArray, "... n"]:
        return abs(self.blind).max(-1) > 3 * least_eigenvalue(self.blind.dtype) ** 0.5 * self.scale

    @property
    def covariance(self) -> Square:
        """An unconstrained entry has an infinite variance, and NaN for its covariances."""
        xp, unknown = namespace(*self), self.unconstrained
        identity = np.eye(unknown.shape[-1], dtype=bool)[(None,) * (unknown.ndim - 1)]
        either = unknown[..., :, None] | unknown[..., None, :]
        return xp.where(either, xp.where(identity, np.inf, np.nan), self.finite).astype(
            self.finite.dtype
        )

    @property
    def stderr(self) -> Float[AnyArray, "... n"]:
        xp = namespace(*self)
        if xp is np and not np.count_nonzero(self.blind):
            return np.sqrt(abs(diagonal(self.finite)))
        return xp.where(self.unconstrained, np.inf, square_root(abs(diagonal(self.finite))))

    @property
    def correlation(self) -> Square:
        stderr = self.stderr
        with np.errstate(invalid="ignore"):
            return self.covariance / stderr[..., :, None] / stderr[..., None, :]
