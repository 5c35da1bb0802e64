"""Quantiles of laws that have no closed form for them."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxstat.dist.support import Support
from jaxstat.runtime.precision import float_dtype

_HALVINGS = 80


def bisect(excess: Callable[[Array], Array], support: Support, shape: tuple[int, ...]) -> Array:
    """The smallest value in an interval at which the increasing function ``excess`` reaches 0."""
    reach = math.log(jnp.finfo(float_dtype()).max)

    def value(t: Array) -> Array:
        # The sinh spreads the halvings evenly over every order of magnitude.
        return support.constrain(support.direction * jnp.sinh(t))[0]

    def halve(_: int, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bracket
        middle = 0.5 * (low + high)
        reached = jax.lax.stop_gradient(excess(value(middle))) >= 0
        return jnp.where(reached, low, middle), jnp.where(reached, middle, high)

    edge = jnp.full(shape, reach)
    root = jax.lax.stop_gradient(value(jax.lax.fori_loop(0, _HALVINGS, halve, (-edge, edge))[1]))
    if support.discrete:
        return jnp.round(root)
    # A Newton step of length zero carries the implicit derivative.
    residual, slope = jax.jvp(excess, (root,), (jnp.ones_like(root),))
    correction = residual / jax.lax.stop_gradient(slope)
    correction = jnp.where(jnp.isfinite(correction), correction, 0)
    return root - (correction - jax.lax.stop_gradient(correction))
