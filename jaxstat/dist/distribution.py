"""`Distribution`, which adds to a law's density and tails all that follows from expectations."""

import math
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array

from jaxstat.dist.density import Shape, as_shape
from jaxstat.dist.eager import broadcasting, compiled
from jaxstat.dist.integrals import fourier, quadrature
from jaxstat.dist.tails import Tails
from jaxstat.runtime.arrays import AnyArray, as_float, replace, whole_number
from jaxstat.runtime.layout import Layout
from jaxstat.runtime.matrix import Matrix


class Distribution(Tails):
    """A probability distribution, or an array of independent ones.

    A draw has ``shape``, which is ``batch_shape + event_shape``; `log_prob` gives one number for
    each event.

    To add one, subclass this. Name its parameter fields and their domains in ``parameters``, and
    give ``support`` and ``_log_prob``. For a law on the line, add ``_log_tails``: quantiles, draws,
    moments and the rest follow from it, unless you give their closed forms. The private methods get
    float arrays that are inside the support.
    """

    @property
    @compiled
    def mean(self) -> Array:
        return self._of_entries(self._mean())

    @property
    @compiled
    def variance(self) -> Array:
        return self._of_entries(self._variance())

    @property
    @compiled
    def skewness(self) -> Array:
        return self._of_entries(self._skewness())

    @property
    @compiled
    def kurtosis(self) -> Array:
        """The excess kurtosis, which is 0 for a normal law."""
        return self._of_entries(self._kurtosis())

    def moment(self, order: int) -> Array:
        """E X^order."""
        return self._raw_moment(order=whole_number("order", order, 0))

    @broadcasting
    def expect(self, function: Callable[[Array], Array]) -> Array:
        """E function(X) for a law on the line, by quadrature.

        Args:
            function: takes an array of shape ``(nodes, *batch_shape)``, and acts on each entry.
        """
        if self.event_shape or not self.normalized:
            raise self._lacks("quadrature for its expectations")
        return quadrature.expect(self, function)

    @compiled
    def entropy(self) -> Array:
        """-E log p(X), in nats."""
        return jnp.broadcast_to(self._entropy() + self._invalid(), self.batch_shape)

    def fisher_information(self) -> Matrix:
        """The Fisher matrix of one event in `free_parameters`, with the batch's axes first."""
        return self._fisher_matrix()

    @compiled
    def characteristic_function(self, t: ArrayLike) -> Array:
        """E exp(i t X), with a dot product for a law of vectors."""
        t = jnp.asarray(as_float(t))
        self._check_event(t)
        return self._characteristic(t) + self._invalid() + jnp.zeros(self.batch_shape)

    @compiled
    def moment_generating_function(self, t: ArrayLike) -> Array:
        """E exp(t X), which is infinite where it diverges."""
        t = jnp.asarray(as_float(t))
        self._check_event(t)
        return self._generating(t) + self._invalid() + jnp.zeros(self.batch_shape)

    def free_parameters(self) -> dict[str, AnyArray]:
        """The parameters that can vary smoothly, by name, each with the batch's axes first."""
        return {
            name: jnp.broadcast_to(value, self.batch_shape + np.shape(value)[len(shape) :])
            for name, shape in self._parameter_shapes().items()
            if not self.parameters[name].discrete
            for value in [getattr(self, name)]
        }

    def with_parameters(self, values: dict[str, AnyArray]) -> Self:
        """The same kind of law, with new values for some of its `free_parameters`."""
        return replace(self, **values)

    def expand(self, shape: int | Sequence[int]) -> "Distribution":
        """Independent copies, with this batch shape."""
        from jaxstat.dist.wrappers import Expanded

        return Expanded(self, as_shape(shape))

    def mask(self, observed: ArrayLike) -> "Distribution":
        """The same law, ignoring values where ``observed`` is false. Those may be NaN."""
        from jaxstat.dist.wrappers import Masked

        return Masked(self, observed)

    def _smooth_mean(self, function: Callable[[Array], Array]) -> Array:
        """`expect` for powers of x, the log density and the score, which may suit a fixed rule."""
        return self.expect(function)

    def _check_as_part(self, whole: str, atoms: bool = False) -> None:
        """Raise if this law cannot go inside another, which may or may not allow atoms."""
        for part in jax.tree.leaves(vars(self), is_leaf=lambda x: isinstance(x, Distribution)):
            if isinstance(part, Distribution):
                part._check_as_part(whole, atoms)

    def _mean(self) -> AnyArray:
        return self._smooth_mean(lambda x: x)

    def _variance(self) -> AnyArray:
        mean = self._mean()
        return jnp.where(jnp.isinf(mean), jnp.inf, self._central(2, mean))

    def _skewness(self) -> AnyArray:
        return self._central(3, self._mean()) / self._variance() ** 1.5

    def _kurtosis(self) -> AnyArray:
        return self._central(4, self._mean()) / self._variance() ** 2 - 3

    def _central(self, order: int, mean: AnyArray) -> Array:
        return self._smooth_mean(lambda x: (x - mean) ** order)

    def _moment(self, order: int) -> AnyArray:
        return self._smooth_mean(lambda x: x**order)

    def _entropy(self) -> AnyArray:
        return -self._smooth_mean(self.log_prob)

    def _information(self) -> Array:
        """The covariance of the score."""
        free = self.free_parameters()
        layout = self._layout(free)

        def score(x: Array) -> Array:
            def log_prob(step: Array) -> Array:
                moved = {name: free[name] + part for name, part in layout.unravel(step).items()}
                return self.with_parameters(moved).log_prob(x)

            return jax.jacfwd(log_prob)(jnp.zeros(layout.size))

        return self._smooth_mean(lambda x: (s := score(x))[..., :, None] * s[..., None, :])

    def _log_generating(self, s: Array) -> Any:
        """log E exp(s X) for real or imaginary s, or None if it has no closed form."""
        return None

    def _generating_range(self) -> tuple[AnyArray, AnyArray]:
        """The ends of the open interval of t in which E exp(t X) is finite, as it also is at 0."""
        return -math.inf, math.inf

    def _characteristic(self, t: Array) -> Array:
        if (log := self._log_generating(1j * t)) is not None:
            return jnp.exp(log)
        if self.event_shape:
            raise self._lacks("characteristic function")
        return fourier.characteristic(self, t)

    def _generating(self, t: Array) -> Array:
        low, high = self._generating_range()
        diverges = ((t <= low) | (t >= high)) & (t != 0)
        s = jnp.where(diverges, 0, t)
        if (log := self._log_generating(s)) is not None:
            return jnp.where(diverges, jnp.inf, jnp.exp(log))
        shape = np.broadcast_shapes(s.shape, self.batch_shape)
        return jnp.where(diverges, jnp.inf, self._expect_over(lambda x: jnp.exp(s * x), shape))

    def _expect_over(self, function: Callable[[Array], Array], shape: Shape) -> Array:
        """`expect`, for a function that differs over a batch of this larger shape."""
        if shape == self.batch_shape:
            return self.expect(function)
        return quadrature.integrate(self, function, shape).resolved()

    @compiled
    def _raw_moment(self, *, order: int) -> Array:
        return self._of_entries(self._moment(order) if order else 1.0)

    @compiled
    def _fisher_matrix(self) -> Matrix:
        if not (free := self.free_parameters()):
            raise self._lacks("Fisher information, as only its support depends on its parameters")
        layout = self._layout(free)
        values = self._information() + jnp.asarray(self._invalid())[..., None, None]
        return Matrix(jnp.broadcast_to(values, self.batch_shape + 2 * (layout.size,)), layout)

    def _layout(self, free: dict[str, AnyArray]) -> Layout:
        own = ((name, np.empty(x.shape[len(self.batch_shape) :])) for name, x in free.items())
        return Layout.of(OrderedDict(own))

    def _over_batch(self, free: dict[str, AnyArray], batch: Shape) -> dict[str, AnyArray]:
        """A part's parameters, whose first axes are ``batch``, with this law's batch instead."""
        return {
            name: jnp.broadcast_to(value, self.batch_shape + value.shape[len(batch) :])
            for name, value in free.items()
        }

    def _of_entries(self, values: AnyArray) -> Array:
        return jnp.broadcast_to(self._spoiled(values), self.shape)


def symmetric_matrix(*rows: Sequence[AnyArray]) -> Array:
    """Matrices on the last two axes, from the rows of their lower triangle."""
    size = len(rows)
    entries = [as_float(rows[max(i, j)][min(i, j)]) for i in range(size) for j in range(size)]
    stacked = jnp.stack(jnp.broadcast_arrays(*entries), axis=-1)
    return stacked.reshape(*stacked.shape[:-1], size, size)
