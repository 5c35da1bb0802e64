"""The Dirichlet law of proportions."""

import functools
import math
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import polygamma
from jax.typing import ArrayLike
from jaxtyping import Array, PRNGKeyArray

from jaxstat.dist import variates
from jaxstat.dist.continuous.beta import Beta
from jaxstat.dist.continuous.gamma import Gamma
from jaxstat.dist.density import Shape
from jaxstat.dist.distribution import Distribution
from jaxstat.dist.eager import broadcasting
from jaxstat.dist.support import Positive, Simplex, Support, Vectors
from jaxstat.dist.vectors.indices import Indices, partition
from jaxstat.runtime.arrays import AnyArray, as_float, last_axis_sum, many_and_short, namespace
from jaxstat.special import gamma_log_density, polished, power_log


def others(values: AnyArray) -> AnyArray:
    """For each entry, the sum of the rest. Taking it from the total would lose a small rest."""
    xp = namespace(values)

    def before(x: AnyArray) -> AnyArray:
        return xp.concatenate([xp.zeros_like(x[..., :1]), xp.cumsum(x[..., :-1], -1)], axis=-1)

    return before(values) + before(values[..., ::-1])[..., ::-1]


class Dirichlet(Distribution):
    """The density Gamma(sum a) prod x^(a - 1) / Gamma(a) on the simplex, for a = concentration.

    Moments are those of each entry.

    Example:
        >>> law = dist.Dirichlet([1, 2, 5])
        >>> law.mean.tolist(), float(law.marginal(2).concentration0)
        ([0.125, 0.25, 0.625], 3.0)
    """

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

    @property
    @broadcasting
    def covariance_matrix(self) -> Array:
        """(diag(p) - p p') / (sum a + 1), for the mean p."""
        p, total = self.mean, self.concentration.sum(-1)[..., None, None]
        across = -p[..., :, None] * p[..., None, :] / (total + 1)
        return jnp.where(np.eye(p.shape[-1], dtype=bool), self.variance[..., None], across)

    def marginal(self, indices: Indices) -> Distribution:
        """One entry's beta law; or the Dirichlet law of several, with the sum of the rest last."""
        a = self.concentration
        kept, rest = (np.array(part, int) for part in partition(indices, a.shape[-1]))
        remainder = a[..., rest].sum(-1, keepdims=True)
        if not np.ndim(indices):
            return Beta(a[..., kept[0]], remainder[..., 0])
        parts = [a[..., kept], remainder] if len(rest) else [a[..., kept]]
        return Dirichlet(namespace(a).concatenate(parts, axis=-1))

    def typical(self, offset: Array) -> Array:
        return self.support.unconstrain(self.concentration) + offset

    def _log_normalizer(self) -> Array:
        a = self.concentration
        logs = jax.lax.lgamma(jnp.concatenate([a, a.sum(-1, keepdims=True)], axis=-1))
        return logs[..., :-1].sum(-1) - logs[..., -1]

    def _log_prob(self, x: Array) -> Array:
        def careful(a: Array, x: Array) -> Array:
            # Independent gamma variables of any one rate, given that their sum is 1. This rate
            # puts each near its mode, where its log density has no large terms.
            total = a.sum(-1)
            each = gamma_log_density(a, total[..., None] + 1, x)
            return last_axis_sum(each) - gamma_log_density(total, total + 1, jnp.ones(()))

        def plain(a: Array, x: Array) -> Array:
            return power_log(a - 1, x).sum(-1) - self._log_normalizer()

        return polished(careful, plain, self.concentration, x)

    def _pull_back(self, u: Array) -> tuple[Array, Array]:
        logs = self.support.logs(u)
        constant = 0.5 * math.log(logs.shape[-1]) - self._log_normalizer()
        return jnp.exp(logs), (self.concentration * logs).sum(-1) + constant

    def _sample(self, key: PRNGKeyArray, shape: Shape) -> Array:
        # In logs, as at a small concentration all the gamma draws may underflow together.
        a, size = self.concentration, self.event_shape[0]
        if not many_and_short(np.broadcast_to(0, (*shape, size))):
            shares = jax.nn.softmax(variates.log_gamma(key, a, (*shape, size)))
        else:
            pairs = jnp.stack(variates.split(key, size)), jnp.moveaxis(a, -1, 0)
            logs = list(
                jax.lax.map(lambda pair: variates.log_gamma(pair[0], pair[1], shape), pairs)
            )
            top = jax.lax.stop_gradient(functools.reduce(jnp.maximum, logs))
            sizes = [jnp.exp(log - top) for log in logs]
            total = sum(sizes)
            shares = jnp.stack([each / total for each in sizes], axis=-1)
        return jnp.maximum(shares, np.finfo(shares.dtype).tiny)

    def _entries(self) -> Beta:
        return Beta(self.concentration, others(self.concentration))

    def _mean(self) -> AnyArray:
        return self.concentration / self.concentration.sum(-1, keepdims=True)

    def _variance(self) -> AnyArray:
        return self._entries()._variance()

    def _skewness(self) -> AnyArray:
        return self._entries()._skewness()

    def _kurtosis(self) -> AnyArray:
        return self._entries()._kurtosis()

    def _moment(self, order: int) -> AnyArray:
        return self._entries()._moment(order)

    def _entropy(self) -> AnyArray:
        # From the gamma laws' entropies, in which the terms of size a log a have cancelled.
        a, total = self.concentration, self.concentration.sum(-1)
        apart = Gamma(a)._entropy().sum(-1) - Gamma(total)._entropy()
        return apart - (a.shape[-1] - 1) * jax.lax.digamma(total)

    def _information(self) -> Array:
        a = self.concentration
        own = jnp.where(np.eye(a.shape[-1], dtype=bool), polygamma(1, a)[..., None], 0)
        return own - polygamma(1, a.sum(-1))[..., None, None]
