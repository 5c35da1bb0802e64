"""The normaliser and the tail of the von Mises law."""

import math

import jax.numpy as jnp
from jax.scipy.special import i0e
from jaxtyping import Array

from jaxstat.runtime.arrays import AnyArray
from jaxstat.special.blocks import blockwise
from jaxstat.special.derivatives import elementwise
from jaxstat.special.elementary import Pair, polynomial
from jaxstat.special.gauss import unit_integral

_NODES = 32
# The density is followed until its log has fallen by this much.
_FALL = 38.0
_ASYMPTOTIC = [
    math.prod(((2 * j + 1) ** 2 / (8 * j + 8) for j in range(n)), start=1.0) for n in range(11)
]


def log_scaled_i0(x: AnyArray) -> Array:
    """log(exp(-x) I0(x)). The slopes of ``i0e`` are lost near 0, and cancel at large x."""
    is_small, is_large = x < 0.01, x > 100
    small, large = jnp.where(is_small, x, 0), jnp.where(is_large, x, 100)
    near = small * (small * polynomial(small * small, [1 / 4, -1 / 64, 1 / 576]) - 1)
    far = jnp.log(polynomial(1 / large, _ASYMPTOTIC)) - 0.5 * jnp.log(2 * math.pi * large)
    between = jnp.log(i0e(jnp.where(is_small | is_large, 1, x)))
    return jnp.where(is_small, near, jnp.where(is_large, far, between))


@elementwise
@blockwise
def von_mises_tail(concentration: Array, angle: Array, rest: Array) -> Pair:
    """The integral of exp(concentration (cos t - 1)) from ``angle`` to pi, as a log and a factor.

    ``rest`` is pi - angle.
    """
    sine, cosine = jnp.sin(0.5 * angle), jnp.sin(0.5 * rest)
    # The step s is integrated as w = tan(s / 4), in which its sines and cosines are rational.
    drop = 0.5 * _FALL / concentration
    early = drop < 0.999 * cosine * cosine
    ends = jnp.sqrt(sine * sine + drop), jnp.sqrt(cosine * cosine - drop)
    half_sine = jnp.where(early, drop / (ends[0] * cosine + ends[1] * sine), cosine)
    half_cosine = jnp.where(early, ends[1] * cosine + ends[0] * sine, sine)
    length = half_sine / (1 + half_cosine)
    along = 4 * concentration * sine * cosine
    across = 2 * concentration * (cosine - sine) * (cosine + sine)

    def density(fraction: Array) -> Array:
        w = length * fraction
        inverse = 1 / (1 + w * w)
        step_sine, step_cosine = 2 * w * inverse, 2 * inverse - 1
        return inverse * jnp.exp(-step_sine * (along * step_cosine + across * step_sine))

    return -2 * concentration * sine * sine, 4 * length * unit_integral(density, length, _NODES)
