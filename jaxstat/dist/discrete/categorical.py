"""One of several categories."""

from collections.abc import Callable
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array

from jaxstat.dist.distribution import Distribution
from jaxstat.dist.eager import broadcasting
from jaxstat.dist.support import Integers, LogWeights, Simplex, Support
from jaxstat.runtime.arrays import AnyArray, as_float, replace
from jaxstat.special.elementary import Pair, complemented, counted, quiet_log

# Up to this many categories, comparing with each is faster than looking one up.
_FEW = 16


class Categorical(Distribution):
    """The numbers 0 to K - 1, with ``probs`` or the softmax of ``logits`` along their last axis."""

    parameters: ClassVar[dict[str, Support]] = {"probs": Simplex(), "logits": LogWeights()}
    # One of these is None.
    probs: AnyArray
    logits: AnyArray

    def __init__(self, probs: ArrayLike | None = None, logits: ArrayLike | None = None):
        if (probs is None) == (logits is None):
            raise TypeError("Categorical takes either probs or logits, and not both.")
        self.probs = None if probs is None else as_float(probs)
        self.logits = None if logits is None else as_float(logits)
        if self._given.shape[-1:] < (1,):
            raise ValueError("Categorical needs a vector, with an entry for each category.")

    @property
    def _given(self) -> AnyArray:
        return self.logits if self.probs is None else self.probs

    @property
    def size(self) -> int:
        """The number of categories."""
        return self._given.shape[-1]

    @property
    def support(self) -> Support:
        return replace(Integers.fixed(0, 1), high=self.size - 1.0)

    @broadcasting
    def expect(self, function: Callable[[Array], Array]) -> Array:
        weights = jnp.moveaxis(self._weights(), -1, 0)
        counts = as_float(np.arange(self.size)).reshape(-1, *(1,) * len(self.batch_shape))
        return weighted_sum(weights, function(jnp.broadcast_to(counts, weights.shape)))

    def _weights(self) -> Array:
        if self.probs is None:
            return jax.nn.softmax(self.logits)
        return self.probs / jnp.sum(self.probs, axis=-1, keepdims=True)

    def _log_weights(self) -> Array:
        if self.probs is None:
            return jax.nn.log_softmax(self.logits)
        return quiet_log(self._weights())

    def _possible(self) -> AnyArray:
        return as_float(jnp.argmax(self._given, axis=-1))

    def _log_prob(self, x: Array) -> Array:
        return _look_up(self._log_weights(), x)

    def _log_tails(self, x: Array) -> Pair:
        # A finite stand-in for the log of 0, whose sums would have NaN slopes.
        nothing = jnp.finfo(x.dtype).min / 4
        logs = jnp.maximum(self._log_weights(), nothing)
        below = jax.lax.cumlogsumexp(logs, logs.ndim - 1)
        above = jax.lax.cumlogsumexp(logs, logs.ndim - 1, reverse=True)
        above = jnp.roll(above.at[..., 0].set(nothing), -1, axis=-1)
        smaller = jnp.where(below < above, below, above)
        tables = complemented(jnp.where(smaller > nothing / 2, smaller, -jnp.inf), below < above)
        return _look_up(tables[0], x), _look_up(tables[1], x)

    def _cumulative(self) -> Pair:
        weights = self._weights()
        above = jax.lax.cumsum(weights, weights.ndim - 1, reverse=True)
        below, above = jnp.cumsum(weights, -1), jnp.roll(above.at[..., 0].set(0), -1, axis=-1)
        return jnp.where(below < above, below, 1 - above), jnp.where(
            below < above, 1 - below, above
        )

    def _tails(self, x: Array) -> Pair:
        below, above = self._cumulative()
        return _look_up(below, x), _look_up(above, x)

    def _inverse(self, below: Array, above: Array) -> Array:
        lower, upper = self._cumulative()
        slack = 1 + 8 * jnp.finfo(below.dtype).eps

        def short(k: AnyArray) -> Array:
            lower_short, upper_short = (
                _look_up(lower, k) * slack < below,
                _look_up(upper, k) > above * slack,
            )
            return jnp.where(below < above, lower_short, upper_short)

        count = jnp.zeros_like(below)
        if self.size <= _FEW:
            return sum((short(k) for k in range(self.size - 1)), count)
        for power in reversed(range((self.size - 1).bit_length())):
            count += 2**power * short(count + (2**power - 1))
        return count

    def _entropy(self) -> AnyArray:
        return -counted(self._weights(), self._log_weights()).sum(-1)

    def _information(self) -> Array:
        weights, identity = self._weights()[..., None], np.eye(self.size, dtype=bool)
        if self.probs is None:
            return weights * (identity - weights.mT)
        return jnp.where(identity, 1 / weights, 0) - 1

    def _characteristic(self, t: Array) -> Array:
        return (self._weights() * jnp.exp(1j * t[..., None] * jnp.arange(self.size))).sum(-1)

    def _generating(self, t: Array) -> Array:
        return jnp.exp(self._log_weights() + t[..., None] * jnp.arange(self.size)).sum(-1)


def weighted_sum(weights: Array, values: Array) -> Array:
    """The sum over the first axis. A value with no weight counts for nothing, even if infinite."""
    weights = weights.reshape(weights.shape + (1,) * (values.ndim - weights.ndim))
    return (weights * jnp.where((weights == 0) & ~jnp.isfinite(values), 0, values)).sum(0)


def _look_up(table: Array, index: AnyArray) -> Array:
    """Entries along the table's last axis. Its other axes broadcast against the index."""
    if isinstance(index, int):
        return table[..., index]
    if table.shape[-1] <= _FEW:
        found = table[..., 0] + 0 * index
        for k in range(1, table.shape[-1]):
            found = jnp.where(index == k, table[..., k], found)
        return found
    ndim = max(table.ndim - 1, index.ndim)
    table = table.reshape((1,) * (ndim + 1 - table.ndim) + table.shape)
    whole = index.astype(np.int32).reshape((1,) * (ndim - index.ndim) + index.shape + (1,))
    return jnp.take_along_axis(table, whole, -1, mode="clip")[..., 0] + 0 * index
