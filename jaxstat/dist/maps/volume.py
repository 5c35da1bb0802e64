"""The volume of the region that a box is mapped to."""

import math
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array

from jaxstat.dist.continuous.bounded import Uniform
from jaxstat.dist.eager import broadcasting
from jaxstat.dist.functions.approximate import Answer, estimate
from jaxstat.dist.maps.transformed import TransformedDistribution
from jaxstat.dist.maps.vector_map import VectorMap
from jaxstat.runtime.arrays import as_float
from jaxstat.runtime.estimate import Estimate
from jaxstat.special.derivatives import frozen
from jaxstat.special.gauss import legendre_rule

# How many nodes the finest rule has on each axis, by dimension.
_ORDERS = {1: 200, 2: 100, 3: 40, 4: 20, 5: 13, 6: 10, 7: 7, 8: 6}


def mapped_volume(forward: Callable[[Array], Array], low: ArrayLike, high: ArrayLike) -> Estimate:
    """The integral of |det forward'(x)| over the box from ``low`` to ``high``, with its error.

    Args:
        forward: a one-to-one map of a vector, of up to 8 entries, to another of the same size.

    Example:
        >>> def polar(v):
        ...     return v[0] * jnp.array([jnp.cos(v[1]), jnp.sin(v[1])])
        >>> round(float(dist.mapped_volume(polar, [0, 0], [1, 2 * np.pi]).value), 10)
        3.1415926536
    """
    box = Uniform(low, high)
    if len(box.shape) != 1 or box.shape[0] not in _ORDERS:
        raise ValueError(
            f"low and high must be vectors of 1 to {len(_ORDERS)} entries, but they have shape "
            f"{box.shape}. For more, average the determinant over draws."
        )
    change = TransformedDistribution(box, forward, vector=True).map
    advice = "The Jacobian may have a kink or a pole, or change sign. Split the box there."
    note = "The error is the difference between Gauss rules of three orders."
    return estimate("volume", _cubature(change, as_float(low), as_float(high)), note, advice)


@eqx.filter_jit
@broadcasting
def _cubature(change: VectorMap, low: Array, high: Array) -> Answer:
    size = change.event_shape[0]
    most = _ORDERS[size]
    orders = most, most - math.ceil(most / 7), most - 2 * math.ceil(most / 7)
    # The coarser rules are padded with nodes of no weight, so that all three share one program.
    rules = np.full((3, most, 2), [0.5, 0.0])
    for rule, order in zip(rules, orders, strict=True):
        rule[:order] = legendre_rule(order)
    index = (
        np.indices((most,) * (size - 1), np.int8 if most < 128 else int)
        .reshape(size - 1, most ** (size - 1))
        .T
    )

    def slab(rule: Array, first: Array) -> Array:
        pairs = jnp.concatenate([jnp.broadcast_to(first, (len(index), 1, 2)), rule[index]], axis=1)
        sign, log_size = change.determinant(low + (high - low) * pairs[..., 0])
        terms = pairs[..., 1].prod(-1) * jnp.exp(log_size)
        return jnp.stack([terms.sum(), jnp.sum(sign * terms)])

    sums = jax.lax.map(
        lambda rule: jax.lax.map(lambda first: slab(rule, first), rule).sum(0), as_float(rules)
    )
    volumes, signed = (sums * jnp.prod(jnp.broadcast_to(high - low, (size,)))).T
    rounding = 200 * jnp.finfo(volumes.dtype).eps * volumes[0]
    folds = volumes[0] - abs(signed[0]) > rounding
    # A Jacobian with a pole makes the rules converge as slowly as 1 / order.
    error = frozen(4 * abs(volumes[1:] - volumes[0]).max() + rounding)
    return Answer.within(volumes[0] * jnp.where(folds, jnp.nan, 1), error, 100 * volumes[0])
