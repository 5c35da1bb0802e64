"""Laws of vectors."""

import math
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, PRNGKeyArray

from jaxstat.dist.distribution import Distribution, Shape
from jaxstat.special.elementary import power_log
from jaxstat.dist.support import Circle, Increasing, Positive, Simplex, Support, Vectors
from jaxstat.runtime.arrays import AnyArray, as_float, is_traced


class Dirichlet(Distribution):
    """The density proportional to the product of x^(concentration - 1), on the simplex."""

    parameters: ClassVar[dict[str, Support]] = {"concentration": Vectors(Positive())}
    support: ClassVar[Simplex] = Simplex()
    concentration: AnyArray

    def __init__(self, concentration: ArrayLike):
        self.concentration = as_float(concentration)
        if self.concentration.shape[-1:] < (2,):
            raise ValueError("Dirichlet's concentration must be a vector of two or more entries.")

    @property
    def event_shape(self) -> Shape:
        return self.concentration.shape[-1:]

    def typical(self, offset: Array) -> Array:
        return self.support.unconstrain(self.concentration) + offset

    def _log_normalizer(self) -> Array:
        a = self.concentration
        logs = jax.lax.lgamma(jnp.concatenate([a, a.sum(-1, keepdims=True)], axis=-1))
        return logs[..., :-1].sum(-1) - logs[..., -1]

    def _log_prob(self, x: Array) -> Array:
        return power_log(self.concentration - 1, x).sum(-1) - self._log_normalizer()

    def _pull_back(self, u: Array) -> tuple[Array, Array]:
        logs = self.support.logs(u)
        constant = 0.5 * math.log(logs.shape[-1]) - self._log_normalizer()
        return jnp.exp(logs), (self.concentration * logs).sum(-1) + constant

    def _sample(self, key: PRNGKeyArray, shape: Shape) -> Array:
        return jax.random.dirichlet(key, self.concentration, shape)

    def _mean(self) -> AnyArray:
        return self.concentration / self.concentration.sum(-1, keepdims=True)

    def _variance(self) -> AnyArray:
        return self._mean() * (1 - self._mean()) / (self.concentration.sum(-1, keepdims=True) + 1)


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
