"""Finite mixtures."""

import abc
import functools
from collections.abc import Callable, Sequence
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, PRNGKeyArray

from jaxstat.dist import variates
from jaxstat.dist.combined.truncated import log_between
from jaxstat.dist.density import Shape
from jaxstat.dist.discrete.categorical import Categorical, weighted_sum
from jaxstat.dist.distribution import Distribution
from jaxstat.dist.eager import compiled
from jaxstat.dist.support import Circle, Support, hull
from jaxstat.runtime.arrays import AnyArray, as_float, replace
from jaxstat.special.derivatives import frozen
from jaxstat.special.elementary import Pair, complemented


class _Mixture(Distribution):
    """A draw from the component that ``mixing`` picks. Components lie along a first axis here."""

    mixing: Categorical

    @abc.abstractmethod
    def _each(self, method: Callable[..., Any], *arguments: Array, events: bool = False) -> Any:
        """``method(law, *arguments)`` of every component, stacked on a last axis.

        With ``events``, that axis comes before the event's in the results.
        """

    def _check_size(self, size: int) -> None:
        if not isinstance(self.mixing, Categorical):
            raise TypeError(f"A mixture's weights must be a dist.Categorical, not {self.mixing!r}.")
        if self.mixing.size != size:
            raise ValueError(f"The mixture has {self.mixing.size} weights but {size} components.")
        self._check_as_part("A mixture", atoms=True)

    @compiled
    def log_prob(self, value: ArrayLike) -> Array:
        x = as_float(value)
        self._check_event(x)
        return self._log_prob(x) + self.mixing._invalid()

    @property
    def _circular(self) -> bool:
        return isinstance(self.support, Circle)

    @compiled
    def responsibilities(self, value: ArrayLike) -> Array:
        """The probability that each component, along the last axis, gave this value."""
        logs = self._each(_log_density, as_float(value))
        return jax.nn.softmax(logs + self.mixing._log_weights())

    def typical(self, offset: Array) -> Array:
        if self.event_shape:
            return self.support.unconstrain(self._mean()) + offset
        return self._typical_by_quantiles(offset)

    def _log_mixed(self, logs: Array) -> Array:
        """The log of the weighted sum, in which a weight of 0 keeps its slope."""
        if self.mixing.probs is None:
            logs, weights = logs + self.mixing._log_weights(), jnp.ones(())
        else:
            weights = self.mixing._weights()
        top = jax.lax.stop_gradient(jnp.where(weights > 0, logs, -jnp.inf).max(-1, keepdims=True))
        finite = jnp.isfinite(top)
        scaled = jnp.exp(jnp.minimum(jnp.where(finite, logs - top, 0), 80))
        return top[..., 0] + jnp.log((weights * scaled).sum(-1))

    def _mixed(self, values: Array) -> Array:
        """The weighted sum of values whose components come just before any event axes."""
        axis = -1 - len(self.event_shape)
        weights, values = jnp.broadcast_arrays(self._per_entry(self.mixing._weights()), values)
        return weighted_sum(jnp.moveaxis(weights, axis, 0), jnp.moveaxis(values, axis, 0))

    def _invalid(self) -> AnyArray:
        each = self._each(lambda law: jnp.broadcast_to(law._invalid(), law.batch_shape))
        return self.mixing._invalid() + each.sum(-1)

    def _log_prob(self, x: Array) -> Array:
        return self._log_mixed(self._each(_log_density, x))

    def _everywhere(
        self, tails: Callable[[Array], Pair], value: ArrayLike, none: float, whole: float
    ) -> Pair:
        if self._circular or self.event_shape:
            return super()._everywhere(tails, value, none, whole)
        # The components know what lies at the ends.
        return tails(jnp.asarray(as_float(value)))

    def _log_tails(self, x: Array) -> Pair:
        start = jnp.asarray(self.support.bounds()[0])
        below, above = map(self._log_mixed, self._each(_log_tails_from, start, x))
        return complemented(jnp.where(below < above, below, above), below < above)

    def _sample(self, key: PRNGKeyArray, shape: Shape) -> Array:
        first, second = variates.split(key, 2)
        chosen = self._per_entry(self.mixing._sample(first, shape).astype(int)[..., None])
        axis = -1 - len(self.event_shape)
        draws = jnp.take_along_axis(self._sample_each(second, shape), chosen, axis).squeeze(axis)
        draws = self.support.constrain(draws)[0] if self._circular else draws
        return draws if self.event_shape or self.support.discrete else _carried(self, draws)

    def _pull_back(self, u: Array) -> tuple[Array, Array]:
        self._check_as_part("A prior")
        return super()._pull_back(u)

    @abc.abstractmethod
    def _sample_each(self, key: PRNGKeyArray, shape: Shape) -> Array: ...

    def _mean(self) -> AnyArray:
        if self._circular:
            return super()._mean()
        return self._mixed(self._each(lambda law: law.mean, events=True))

    def _variance(self) -> AnyArray:
        if self._circular:
            return super()._variance()
        means, variances = self._each(lambda law: (law.mean, law.variance), events=True)
        spread = (means - jnp.expand_dims(self._mean(), -1 - len(self.event_shape))) ** 2
        return self._mixed(jnp.where(jnp.isinf(variances), jnp.inf, variances + spread))

    def _moment(self, order: int) -> AnyArray:
        if self._circular:
            return super()._moment(order)
        return self._mixed(self._each(lambda law: law.moment(order), events=True))

    def _characteristic(self, t: Array) -> Array:
        if self._circular:
            return super()._characteristic(t)
        each = self._each(lambda law, t: law.characteristic_function(t), t)
        return (self.mixing._weights() * each).sum(-1)

    def _generating(self, t: Array) -> Array:
        if self._circular:
            return super()._generating(t)
        each = self._each(lambda law, t: law.moment_generating_function(t), t)
        return jnp.exp(self._log_mixed(jnp.log(each)))

    def _generating_range(self) -> tuple[AnyArray, AnyArray]:
        def ends(law: Distribution) -> list[Array]:
            return [jnp.broadcast_to(end, law.batch_shape) for end in law._generating_range()]

        low, high = self._each(ends)
        return low.max(-1), high.min(-1)

    def _mixing_parameters(self) -> dict[str, AnyArray]:
        return self._over_batch(self.mixing.free_parameters(), self.mixing.batch_shape)


def _log_density(law: Distribution, x: Array) -> Array:
    """A component's log density, with no NaN in its gradient where the density is 0."""
    if isinstance(law.support, Circle):
        return law.log_prob(law.support.constrain(x)[0])
    if law.event_shape or all(end is None for end in vars(law.support).values()):
        return law.log_prob(x)
    empty = frozen(law).log_prob(frozen(x)) == -jnp.inf
    return jnp.where(empty, -jnp.inf, law.log_prob(jnp.where(empty, frozen(law._possible()), x)))


def _log_tails_from(law: Distribution, start: Array, x: Array) -> Pair:
    """A component's log tails. One on a circle is first wrapped on to the turn from ``start``."""
    if not isinstance(law.support, Circle):
        return law._whole_log_tails(x)
    start, x = (law.support.constrain(angle)[0] for angle in (start, x))
    ahead = start <= x
    first, second = jnp.where(ahead, start, x), jnp.where(ahead, x, start)
    inner = log_between(law, first, second)
    outer = jnp.logaddexp(law._whole_log_tails(first)[0], law._whole_log_tails(second)[1])
    return jnp.where(ahead, inner, outer), jnp.where(ahead, outer, inner)


@eqx.filter_custom_jvp
def _carried(law: Distribution, draws: Array) -> Array:
    """Draws that move with the parameters as quantiles do. So they follow the weights too."""
    return draws


@_carried.def_jvp
def _carried_jvp(primals: Any, tangents: Any) -> Pair:
    law, x = primals[0], _carried(*primals)
    change = eqx.filter_jvp(lambda law: law.cdf(x), (law,), tangents[:1])[1]
    return x, -change * jnp.exp(-law.log_prob(x))


class MixtureSameFamily(_Mixture):
    """A mixture whose components lie along the last batch axis of one law.

    Example:
        >>> law = dist.MixtureSameFamily(dist.Categorical([0.25, 0.75]), dist.Normal([-2, 2], 1))
        >>> float(law.mean), float(law.variance)
        (1.0, 4.0)
    """

    components: Distribution

    def __init__(self, mixing_distribution: Categorical, component_distribution: Distribution):
        self.mixing, self.components = mixing_distribution, component_distribution
        self._check_size((1, *self.components.batch_shape)[-1])
        self.components = self.components.expand(self.components.batch_shape or 1)

    @property
    def support(self) -> Support:
        return self.components.support.over_last_axis()

    @property
    def batch_shape(self) -> Shape:
        return np.broadcast_shapes(self.mixing.batch_shape, self.components.batch_shape[:-1])

    @property
    def event_shape(self) -> Shape:
        return self.components.event_shape

    @property
    def normalized(self) -> bool:
        return self.components.normalized

    def free_parameters(self) -> dict[str, AnyArray]:
        own = self._over_batch(self.components.free_parameters(), self.components.batch_shape[:-1])
        return _prefixed("mixing", self._mixing_parameters()) | own

    def with_parameters(self, values: dict[str, AnyArray]) -> Self:
        own = {name: value for name, value in values.items() if not name.startswith("mixing.")}
        mixing = self.mixing.with_parameters(_unprefixed("mixing", values))
        wider = self.components.with_parameters(own).base  # type: ignore[attr-defined]
        return replace(
            self, mixing=mixing, components=wider.expand((*self.batch_shape, self.mixing.size))
        )

    def _each(self, method: Callable[..., Any], *arguments: Array, events: bool = False) -> Any:
        axis = -1 - len(self.event_shape)
        return method(self.components, *(jnp.expand_dims(x, axis) for x in arguments))

    def _sample_each(self, key: PRNGKeyArray, shape: Shape) -> Array:
        return self.components._sample(key, (*shape, self.mixing.size))


class MixtureGeneral(_Mixture):
    """A mixture of a list of laws, which may be of different kinds and have different supports."""

    components: tuple[Distribution, ...]

    def __init__(
        self, mixing_distribution: Categorical, component_distributions: Sequence[Distribution]
    ):
        self.mixing, self.components = mixing_distribution, tuple(component_distributions)
        self._check_size(len(self.components))
        if len({(law.support.discrete, law.event_shape) for law in self.components}) > 1:
            raise ValueError(
                "A mixture's components must be all discrete or all continuous, with one event "
                "shape, as a probability cannot be added to a density."
            )

    @property
    def support(self) -> Support:
        return functools.reduce(hull, (law.support for law in self.components))

    @property
    def batch_shape(self) -> Shape:
        return np.broadcast_shapes(*(law.batch_shape for law in (self.mixing, *self.components)))

    @property
    def event_shape(self) -> Shape:
        return self.components[0].event_shape

    @property
    def normalized(self) -> bool:
        return all(law.normalized for law in self.components)

    def free_parameters(self) -> dict[str, AnyArray]:
        free = _prefixed("mixing", self._mixing_parameters())
        for i, law in enumerate(self.components):
            free |= _prefixed(
                f"components[{i}]", self._over_batch(law.free_parameters(), law.batch_shape)
            )
        return free

    def with_parameters(self, values: dict[str, AnyArray]) -> Self:
        components = tuple(
            law.with_parameters(_unprefixed(f"components[{i}]", values))
            for i, law in enumerate(self.components)
        )
        mixing = self.mixing.with_parameters(_unprefixed("mixing", values))
        return replace(self, mixing=mixing, components=components)

    def _each(self, method: Callable[..., Any], *arguments: Array, events: bool = False) -> Any:
        def stacked(*results: Array) -> Array:
            return jnp.stack(jnp.broadcast_arrays(*results), -1 - events * len(self.event_shape))

        return jax.tree.map(stacked, *(method(law, *arguments) for law in self.components))

    def _sample_each(self, key: PRNGKeyArray, shape: Shape) -> Array:
        keys = zip(variates.split(key, self.mixing.size), self.components, strict=True)
        return jnp.stack([law._sample(key, shape) for key, law in keys], -1 - len(self.event_shape))


def _prefixed(prefix: str, values: dict[str, AnyArray]) -> dict[str, AnyArray]:
    return {f"{prefix}.{name}": value for name, value in values.items()}


def _unprefixed(prefix: str, values: dict[str, AnyArray]) -> dict[str, AnyArray]:
    start = f"{prefix}."
    return {name.removeprefix(start): x for name, x in values.items() if name.startswith(start)}
