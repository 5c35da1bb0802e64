"""Laws that are built on another law."""

from collections.abc import Callable
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, PRNGKeyArray

from jaxstat.dist.density import Shape, fits
from jaxstat.dist.distribution import Distribution
from jaxstat.dist.eager import compiled
from jaxstat.dist.support import Support
from jaxstat.runtime.arrays import AnyArray, as_float, is_traced, replace
from jaxstat.special.elementary import Pair


class Derived(Distribution):
    """A law whose parameters are those of ``base``."""

    base: Distribution

    @property
    def batch_shape(self) -> Shape:
        return np.broadcast_shapes(self.base.batch_shape, super().batch_shape)

    def free_parameters(self) -> dict[str, AnyArray]:
        return self._over_batch(self.base.free_parameters(), self.base.batch_shape)

    def with_parameters(self, values: dict[str, AnyArray]) -> Self:
        return replace(self, base=self.base.with_parameters(values))

    def _invalid(self) -> AnyArray:
        return self.base._invalid()

    def _checked(self, log_density: Array) -> Array:
        return self.base._checked(log_density)

    def _generating_range(self) -> tuple[AnyArray, AnyArray]:
        low, high = self.base._generating_range()
        bounded_below, bounded_above = map(jnp.isfinite, self.support.bounds())
        return jnp.where(bounded_below, -jnp.inf, low), jnp.where(bounded_above, jnp.inf, high)


class Wrapper(Derived):
    """A distribution that passes everything on to ``base``, except what a subclass changes."""

    @property
    def support(self) -> Support:
        return self.base.support

    @property
    def batch_shape(self) -> Shape:
        return self.base.batch_shape

    @property
    def event_shape(self) -> Shape:
        return self.base.event_shape

    @property
    def normalized(self) -> bool:
        return self.base.normalized

    def typical(self, offset: Array) -> Array:
        return self.base.typical(offset)

    def expect(self, function: Callable[[Array], Array]) -> Array:
        return self.base._expect_over(function, self.batch_shape)

    def _everywhere(
        self, tails: Callable[[Array], Pair], value: ArrayLike, none: float, whole: float
    ) -> Pair:
        shape = np.broadcast_shapes(np.shape(value), self.batch_shape)
        below, above = self.base._everywhere(tails, value, none, whole)
        return jnp.broadcast_to(below, shape), jnp.broadcast_to(above, shape)

    def _possible(self) -> AnyArray:
        return self.base._possible()

    def _log_prob(self, x: Array) -> Array:
        return self.base._log_prob(x)

    def _sample(self, key: PRNGKeyArray, shape: Shape) -> Array:
        return self.base._sample(key, shape)

    def _pull_back(self, u: Array) -> tuple[Array, Array]:
        return self.base._pull_back(u)

    def _log_tails(self, x: Array) -> Pair:
        return self.base._log_tails(x)

    def _tails(self, x: Array) -> Pair:
        return self.base._tails(x)

    def _inverse(self, below: Array, above: Array) -> Array:
        return self.base._inverse(below, above)

    def _mean(self) -> AnyArray:
        return self.base._mean()

    def _variance(self) -> AnyArray:
        return self.base._variance()

    def _skewness(self) -> AnyArray:
        return self.base._skewness()

    def _kurtosis(self) -> AnyArray:
        return self.base._kurtosis()

    def _moment(self, order: int) -> AnyArray:
        return self.base._moment(order)

    def _entropy(self) -> AnyArray:
        return self.base._entropy()

    def _information(self) -> Array:
        return self.base._information()

    def _characteristic(self, t: Array) -> Array:
        return self.base._characteristic(t)

    def _generating(self, t: Array) -> Array:
        return self.base._generating(t)


class Expanded(Wrapper):
    """Independent copies of a distribution; see `Distribution.expand`."""

    expanded_shape: Shape = eqx.field(static=True)

    def __check_init__(self) -> None:
        if not fits(self.base.batch_shape, self.expanded_shape):
            raise ValueError(
                f"A batch of shape {self.base.batch_shape} cannot expand to {self.expanded_shape}."
            )

    @property
    def batch_shape(self) -> Shape:
        return self.expanded_shape

    @compiled
    def log_prob(self, value: ArrayLike) -> Array:
        log_prob = self.base.log_prob(value)
        return jnp.broadcast_to(log_prob, np.broadcast_shapes(log_prob.shape, self.batch_shape))


def as_flags(name: str, value: ArrayLike, batch_shape: Shape) -> AnyArray:
    """A boolean for each event."""
    flags = value if isinstance(value, jax.Array) else np.asarray(value)
    try:
        np.broadcast_shapes(batch_shape, flags.shape)
    except ValueError:
        raise ValueError(
            f"A {name} of shape {flags.shape} does not fit a batch of shape {batch_shape}. "
            "It needs one entry for each event."
        ) from None
    if not is_traced(flags) and np.any(np.isnan(as_float(flags))):
        raise ValueError(f"A {name} must be true or false, but this one holds NaN.")
    return flags if flags.dtype == bool else flags != 0


class Masked(Wrapper):
    """A distribution with missing observations; see `Distribution.mask`."""

    observed: AnyArray

    def __init__(self, base: Distribution, observed: ArrayLike):
        self.base, self.observed = base, as_flags("mask", observed, base.batch_shape)

    @property
    def batch_shape(self) -> Shape:
        return np.broadcast_shapes(self.base.batch_shape, self.observed.shape)

    @compiled
    def log_prob(self, value: ArrayLike) -> Array:
        # Missing values are replaced first, or their NaN would reach the gradient.
        stand_in = jax.lax.stop_gradient(self.base._possible())
        x = jnp.where(self._per_entry(self.observed), as_float(value), stand_in)
        return jnp.where(self.observed, self.base.log_prob(x), 0)

    def _check_as_part(self, whole: str, atoms: bool = False) -> None:
        raise TypeError(f"{whole} cannot take a masked law. Mask its result instead.")

    def _information(self) -> Array:
        return jnp.where(self.observed[..., None, None], self.base._information(), 0)

    def _pull_back(self, u: Array) -> tuple[Array, Array]:
        raise TypeError("A mask marks missing observations, so it cannot be part of a prior.")
