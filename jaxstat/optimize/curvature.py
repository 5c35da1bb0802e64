"""Second derivatives, and a form of them that is safe to invert whatever the units.

Everything here is for a batch of points, and runs on NumPy or on JAX arrays.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxstat.runtime.arrays import AnyArray, namespace

Points = Float[AnyArray, "batch d"]
Derivatives = tuple[Float[AnyArray, " batch"], Points, Float[AnyArray, "batch d d"]]
Cost = Callable[[Float[Array, " d"]], Float[Array, ""]]


class Objective(NamedTuple):
    """A cost, as Newton's method uses it.

    Attributes:
        values: the cost at points shaped ``(batch, trials, d)``.
        derivatives: its value, gradient and Hessian at points, given roughly its width along each
            coordinate.
    """

    values: Callable[[AnyArray], AnyArray]
    derivatives: Callable[[Points, Points], Derivatives]

    @classmethod
    def exact(cls, cost: Cost) -> "Objective":
        """With the Hessian by forward-mode differentiation of the gradient."""

        def gradient(x: Array) -> tuple[Array, tuple[Array, Array]]:
            both = jax.value_and_grad(cost)(x)
            return both[1], both

        def derivatives(points: Points, _: Points) -> Derivatives:
            hessian, (value, slope) = jax.vmap(jax.jacfwd(gradient, has_aux=True))(points)
            return value, slope, hessian

        return cls(jax.vmap(jax.vmap(cost)), derivatives)

    @classmethod
    def by_differences(
        cls, evaluate: Callable[[AnyArray], tuple[AnyArray, AnyArray]]
    ) -> "Objective":
        """With the Hessian from d + 1 gradients. ``evaluate`` gives values and gradients."""

        def derivatives(points: Points, scale: Points) -> Derivatives:
            xp, size = namespace(points), points.shape[1]
            epsilon = float(np.finfo(points.dtype).eps)
            step = xp.maximum(epsilon**0.25 * scale, epsilon**0.7 * xp.abs(points))
            moves = np.eye(size + 1, size, -1, points.dtype)[None] * step[:, None]
            values, gradients = evaluate(points[:, None] + moves)
            hessian = (gradients[:, 1:] - gradients[:, :1]) / step[..., None]
            return values[:, 0], gradients[:, 0], 0.5 * (hessian + hessian.mT)

        return cls(lambda points: evaluate(points)[0], derivatives)


class Curvature(NamedTuple):
    """A Hessian made positive definite: its eigenvalues are replaced by their magnitudes.

    The eigenvalues are those of the Hessian scaled to a unit diagonal, so units do not matter.

    Attributes:
        scale: the width of the function along each coordinate.
        factor: F such that F F' is the inverse of the modified Hessian. Its first column is the
            direction of least (or most negative) curvature.
        log_volume: the log of F's determinant; NaN if the Hessian was not finite.
        positive: whether the Hessian was positive definite as it came.
        saddle: whether it had a clearly negative eigenvalue.
    """

    scale: Points
    factor: Float[AnyArray, "batch d d"]
    log_volume: Float[AnyArray, " batch"]
    positive: Bool[AnyArray, " batch"]
    saddle: Bool[AnyArray, " batch"]

    @classmethod
    def of(cls, hessian: Float[AnyArray, "batch d d"], fallback_scale: Points) -> "Curvature":
        """``fallback_scale`` stands in along coordinates that have no curvature."""
        xp = namespace(hessian)
        diagonal = xp.abs(hessian.diagonal(0, 1, 2))
        scale = xp.where((diagonal > 0) & (diagonal < np.inf), diagonal**-0.5, fallback_scale)
        unit = scale[..., None] * hessian * scale[:, None]
        finite = xp.isfinite(unit)
        eigenvalues, vectors = xp.linalg.eigh(xp.where(finite, unit, 0))
        floor = 64 * float(np.finfo(hessian.dtype).eps)
        widths = xp.maximum(xp.abs(eigenvalues), floor) ** -0.5
        return cls(
            scale=scale,
            factor=scale[..., None] * vectors * widths[:, None],
            log_volume=xp.where(
                finite.all(axis=(1, 2)), xp.log(scale * widths).sum(axis=1), np.nan
            ),
            positive=eigenvalues[:, 0] > floor,
            saddle=eigenvalues[:, 0] < -(floor**0.5),
        )
