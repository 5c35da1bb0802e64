"""Increasing vectors."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from jaxstat.dist.distribution import Distribution, Shape
from jaxstat.dist.support import Circle, Increasing
from jaxstat.runtime.arrays import AnyArray, is_traced


class Ordered(Distribution):
    """An increasing vector: a batch of laws on the line, cut to where its last axis increases.

    For copies of one law this is their order statistics, and is normalised. For different laws the
    density is their product, which is not.

    Example:
        >>> dist.Ordered(dist.Normal(0, 2).expand(3)).event_shape
        (3,)
    """

    base: Distribution
    _exchangeable: bool = eqx.field(static=True)

    def __init__(self, base: Distribution):
        support = base.support
        on_line = not (support.event_ndim or support.discrete or isinstance(support, Circle))
        if not (base.batch_shape and on_line):
            raise ValueError(
                "Ordered needs a vector of laws on the line, such as dist.Normal(0, 1).expand(3)."
            )
        if not all(map(_is_shared, support.bounds())):
            raise ValueError("The entries of an Ordered vector must share one support.")
        self.base, self._exchangeable = base, all(map(_is_shared, jax.tree.leaves(base)))

    @property
    def support(self) -> Increasing:
        return Increasing(self.base.support)

    @property
    def batch_shape(self) -> Shape:
        return self.base.batch_shape[:-1]

    @property
    def event_shape(self) -> Shape:
        return self.base.batch_shape[-1:]

    @property
    def normalized(self) -> bool:
        return self.base.normalized and self._exchangeable

    def typical(self, offset: Array) -> Array:
        # Equal offsets would give a gap of zero, whose coordinate is infinite.
        apart = 0.9 * offset + 0.1 * np.linspace(-1, 1, offset.shape[-1])
        coordinates = self.base.support.direction * self.base.typical(apart)
        return self.support.gaps(jnp.sort(coordinates, axis=-1))

    def _log_prob(self, x: Array) -> Array:
        orderings = math.lgamma(self.event_shape[0] + 1) if self.normalized else 0.0
        return self.base._checked(self.base._log_prob(x)).sum(-1) + orderings

    def _invalid(self) -> AnyArray:
        return jnp.broadcast_to(self.base._invalid(), self.shape).sum(-1)

    def _checked(self, log_density: Array) -> Array:
        return log_density

    def _sample(self, key: PRNGKeyArray, shape: Shape) -> Array:
        if not self._exchangeable:
            raise TypeError("Only Ordered copies of one law can be drawn from, not different laws.")
        return jnp.sort(self.base._sample(key, shape + self.event_shape), axis=-1)


def _is_shared(value: AnyArray) -> bool:
    """Whether a parameter is known to be the same all along its last axis."""
    if np.shape(value)[-1:] in ((), (1,)):
        return True
    return not is_traced(value) and bool(np.all(np.diff(np.asarray(value)) == 0))
