"""Second derivatives, and a form of them that is safe to invert whatever the units."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxstat.runtime.lanes import map_lanes

Vector = Float[Array, " d"]
Derivatives = tuple[Float[Array, ""], Vector, Float[Array, "d d"]]
ValueAndGradient = Callable[[Vector], tuple[Float[Array, ""], Vector]]


def exact(value_and_gradient: ValueAndGradient, position: Vector) -> Derivatives:
    """The value, gradient and Hessian, by forward-mode differentiation of the gradient."""

    def gradient(x: Vector) -> tuple[Vector, tuple[Array, Vector]]:
        both = value_and_gradient(x)
        return both[1], both

    hessian, (value, slope) = jax.jacfwd(gradient, has_aux=True)(position)
    return value, slope, hessian


def by_differences(
    value_and_gradient: ValueAndGradient, position: Vector, scale: Vector
) -> Derivatives:
    """The same from d + 1 gradients. ``scale`` is roughly the width along each coordinate."""
    epsilon = float(jnp.finfo(position.dtype).eps)
    step = jnp.maximum(epsilon**0.25 * scale, epsilon**0.7 * jnp.abs(position))
    index = jnp.arange(position.size)
    # The first pass moves no coordinate, so the function appears once in the compiled program.
    values, gradients = map_lanes(
        lambda moved: value_and_gradient(jnp.where(index == moved, position + step, position)),
        jnp.arange(-1, position.size),
    )
    return values[0], gradients[0], (gradients[1:] - gradients[:1]) / step[:, None]


class Curvature(eqx.Module):
    """A Hessian made positive definite: its eigenvalues are replaced by their magnitudes.

    The eigenvalues are those of the Hessian scaled to a unit diagonal, so units do not matter.

    Attributes:
        scale: the width of the function along each coordinate.
        factor: F such that F F' is the inverse of the modified Hessian. Its first column is the
            direction of least (or most negative) curvature.
        log_volume: the log of F's determinant.
        positive: whether the Hessian was positive definite as it came.
        saddle: whether it had a clearly negative eigenvalue.
    """

    scale: Vector
    factor: Float[Array, "d d"]
    log_volume: Float[Array, ""]
    positive: Bool[Array, ""]
    saddle: Bool[Array, ""]

    @classmethod
    def of(cls, hessian: Float[Array, "d d"], fallback_scale: Vector) -> "Curvature":
        """``fallback_scale`` stands in along coordinates that have no curvature."""
        hessian = jnp.where(jnp.isfinite(hessian), hessian, 0)
        diagonal = jnp.abs(jnp.diagonal(hessian))
        scale = jnp.where(diagonal > 0, jax.lax.rsqrt(diagonal), fallback_scale)
        eigenvalues, vectors = jnp.linalg.eigh(scale[:, None] * hessian * scale[None, :])
        floor = 64 * float(jnp.finfo(hessian.dtype).eps)
        widths = jax.lax.rsqrt(jnp.maximum(jnp.abs(eigenvalues), floor))
        return cls(
            scale=scale,
            factor=scale[:, None] * vectors * widths[None, :],
            log_volume=jnp.sum(jnp.log(scale * widths)),
            positive=eigenvalues[0] > floor,
            saddle=eigenvalues[0] < -(floor**0.5),
        )
