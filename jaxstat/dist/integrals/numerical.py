"""Scalar laws whose tails, quantiles and moments come from summing or integrating the density."""

import math
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from jaxstat.dist import variates
from jaxstat.dist.density import Shape
from jaxstat.dist.distribution import Distribution
from jaxstat.dist.eager import broadcasting
from jaxstat.dist.integrals.mass_rules import Lattice, Line
from jaxstat.dist.integrals.mass_table import MassTable
from jaxstat.dist.support import Interval
from jaxstat.runtime.arrays import AnyArray, replace

# Values are taken this many at a time, so that their nodes stay in the cache.
_CHUNK = 512


class Numerical(Distribution):
    """A law that needs only ``_log_prob``. Each member of a batch builds its own `MassTable`.

    Where the table cannot be trusted, what comes from it is NaN.
    """

    def _rounding(self, x: Array) -> Array:
        """The size of the terms that `_log_prob` adds, which sets how well it is known."""
        return jnp.abs(self._log_prob(x))

    def _table(self, deep: bool = True) -> MassTable:
        """For a law with no batch."""

        def axis(law: Self) -> Line | Lattice:
            assert isinstance(law.support, Interval)
            kind = Lattice if law.support.discrete else Line
            return kind(law._log_prob, law._rounding, law.support)

        return MassTable(axis(self), axis(jax.lax.stop_gradient(self)), deep)

    def _distrusted(self, table: MassTable) -> Array:
        """Whether the mass is not known to be 1: the sum failed, or the density is wrong."""
        slack = table.axis.limits.eps**0.38
        return table.diverges | ~((table.error < slack) & (jnp.abs(table.log_total) < 30 * slack))

    @broadcasting
    def _each(
        self, measure: Callable[..., tuple[Array, ...]], *values: Array, deep: bool = True
    ) -> tuple[Array, ...]:
        """``measure(law, table, *values)`` for each member, on the values that belong to it."""
        if self.event_shape:
            raise self._lacks("tails, draws or moments of x, as its values are not scalars")
        shape = np.broadcast_shapes(self.batch_shape, *map(np.shape, values))
        batch = (1,) * (len(shape) - len(self.batch_shape)) + self.batch_shape
        order = sorted(range(len(shape)), key=lambda i: batch[i] == 1)
        count, each = math.prod(batch), math.prod(shape) // max(math.prod(batch), 1)
        rows = [jnp.broadcast_to(x, shape).transpose(order).reshape(count, each) for x in values]

        def flat(name: str) -> Array:
            value = getattr(self, name)
            event = np.shape(value)[np.ndim(value) - self.parameters[name].event_ndim :]
            return jnp.broadcast_to(value, self.batch_shape + event).reshape(count, *event)

        def one(row: Any) -> tuple[Array, ...]:
            law = replace(self, **row[0])
            table = law._table(deep)
            results = _in_chunks(lambda *chunk: measure(law, table, *chunk), row[1])
            return tuple(x + jnp.where(law._distrusted(table), np.nan, 0) for x in results)

        members = {name: flat(name) for name in self.parameters}, rows
        if count == 1:
            results = one(jax.tree.map(lambda x: x[0], members))
        else:
            results = jax.lax.map(one, members)
        turned = [shape[i] for i in order]
        return tuple(x.reshape(turned).transpose(np.argsort(order)) for x in results)

    def _log_tails(self, x: Array) -> tuple[Array, Array]:
        below, above = self._each(lambda _, table, x: table.log_tails(x), x)
        return below, above

    def _inverse(self, below: Array, above: Array, deep: bool = True) -> Array:
        return self._each(lambda _, table, *p: (table.inverse(*p),), below, above, deep=deep)[0]

    def _sample(self, key: PRNGKeyArray, shape: Shape) -> Array:
        uniform = variates.uniform(key, shape)
        return self._inverse(uniform, 1 - uniform, deep=False)

    def _moment(self, order: int) -> AnyArray:
        return self._each(lambda _, table: (table.expect(lambda x: x**order),))[0]

    def _entropy(self) -> AnyArray:
        return -self._each(lambda law, table: (table.expect(law._log_prob),))[0]

    def _standardized_moment(self, order: int) -> Array:
        """The variance for order 2, and otherwise the central moment over its power."""

        def measure(_: Self, table: MassTable) -> tuple[Array]:
            mean = table.expect(lambda x: x)
            variance = jnp.where(jnp.isfinite(mean), table.expect(lambda x: (x - mean) ** 2), mean)
            if order == 2:
                return (jnp.abs(variance),)
            moment = table.expect(lambda x: ((x - mean) / jnp.sqrt(variance)) ** order)
            return (jnp.where(jnp.isfinite(variance), moment, np.nan),)

        return self._each(measure)[0]

    def _mean(self) -> AnyArray:
        return self._moment(1)

    def _variance(self) -> AnyArray:
        return self._standardized_moment(2)

    def _skewness(self) -> AnyArray:
        return self._standardized_moment(3)

    def _kurtosis(self) -> AnyArray:
        return self._standardized_moment(4) - 3


def _in_chunks(function: Callable[..., tuple[Array, ...]], rows: list[Array]) -> tuple[Array, ...]:
    size = len(rows[0]) if rows else 0
    if size <= _CHUNK:
        return function(*rows)
    # Padded, as a shorter last chunk would be compiled all over again.
    chunks = [jnp.pad(row, (0, -size % _CHUNK), mode="edge").reshape(-1, _CHUNK) for row in rows]
    return tuple(x.ravel()[:size] for x in jax.lax.map(lambda chunk: function(*chunk), chunks))
