"""The protocol that every distribution follows, and its two wrappers, `Expanded` and `Masked`."""

import abc
import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, ParamSpec, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, PRNGKeyArray

from jaxstat.runtime.module import Module
from jaxstat.dist.quantile import bisect
from jaxstat.dist.support import Support
from jaxstat.runtime.arrays import AnyArray, as_float, is_traced
from jaxstat.runtime.keys import as_key

Shape = tuple[int, ...]
P = ParamSpec("P")
R = TypeVar("R")


def broadcasting(method: Callable[P, R]) -> Callable[P, R]:
    """Distributions broadcast by contract, whatever ``jax_numpy_rank_promotion`` is set to."""

    @functools.wraps(method)
    def wrapped(*arguments: P.args, **keywords: P.kwargs) -> R:
        with jax.numpy_rank_promotion("allow"):
            return method(*arguments, **keywords)

    return wrapped


def _as_shape(shape: int | Sequence[int]) -> Shape:
    return tuple(map(int, np.atleast_1d(shape)))


class Distribution(Module):
    """A probability distribution, or an array of independent ones.

    A draw has ``shape``, which is ``batch_shape + event_shape``; `log_prob` gives one number for
    each event.

    To add one, subclass this. Name its parameter fields and their domains in ``parameters``, and
    give ``support``, ``_log_prob`` and ``_sample``. The private methods get float arrays that are
    inside the support. For a law on the line, add ``_log_cdf`` and ``_log_sf``: the other four
    tail functions follow from them.
    """

    parameters: ClassVar[dict[str, Support]] = {}
    if TYPE_CHECKING:
        # Read-only to a type checker, so that a subclass may give a field, constant or property.
        @property
        def support(self) -> Support: ...

    else:
        support: eqx.AbstractVar[Support]

    def __check_init__(self) -> None:
        kind = type(self).__name__
        for name, domain in self.parameters.items():
            value = getattr(self, name)
            if value is None or is_traced(value):
                continue
            inside = domain.contains(np.asarray(value))
            if not np.all(inside):
                wrong = np.asarray(value)[~inside][0]
                raise ValueError(f"{kind}'s {name} must be in {domain}, but it is {wrong}.")
        if self.parameters:
            try:
                np.broadcast_shapes(*self._parameter_shapes().values())
            except ValueError:
                pairs = self._parameter_shapes().items()
                shapes = ", ".join(f"{name} has shape {shape}" for name, shape in pairs)
                raise ValueError(f"{kind}'s parameters do not broadcast: {shapes}.") from None

    def _part(self, kind: Callable[..., R], *arguments: ArrayLike) -> R:
        """A law that this one is built on. Errors name the law that the user asked for."""
        try:
            return kind(*arguments)
        except ValueError as error:
            raise ValueError(str(error).replace(kind.__name__, type(self).__name__, 1)) from None

    def _parameter_shapes(self) -> dict[str, Shape]:
        return {
            name: np.shape(value)[: np.ndim(value) - domain.event_ndim]
            for name, domain in self.parameters.items()
            if (value := getattr(self, name)) is not None
        }

    @property
    def batch_shape(self) -> Shape:
        bounds = map(np.shape, self.support.bounds())
        return np.broadcast_shapes(*self._parameter_shapes().values(), *bounds)

    @property
    def event_shape(self) -> Shape:
        return ()

    @property
    def shape(self) -> Shape:
        return self.batch_shape + self.event_shape

    @property
    def normalized(self) -> bool:
        """Whether the density integrates to 1."""
        return True

    @property
    def mean(self) -> Array:
        with jax.numpy_rank_promotion("allow"):
            return jnp.broadcast_to(self._spoiled(self._mean()), self.shape)

    @property
    def variance(self) -> Array:
        with jax.numpy_rank_promotion("allow"):
            return jnp.broadcast_to(self._spoiled(self._variance()), self.shape)

    @broadcasting
    def log_prob(self, value: ArrayLike) -> Array:
        """The log density: minus infinity outside the support, and NaN at NaN."""
        x = as_float(value)
        if self.event_shape and x.shape[-len(self.event_shape) :] != self.event_shape:
            raise ValueError(
                f"{type(self).__name__}'s values must have a shape that ends in "
                f"{self.event_shape}, but they have shape {x.shape}."
            )
        inside = self.support.contains(x)
        safe = jnp.where(self._per_entry(inside), x, self.support.interior(self.shape))
        unknown = jnp.isnan(x).any(axis=tuple(range(-len(self.event_shape), 0)))
        # Added, not selected: for observed data this whole term is computed once.
        outside = jnp.where(inside, 0, jnp.where(unknown, jnp.nan, -jnp.inf))
        log_prob = self._checked(self._log_prob(safe)) + outside
        return jnp.broadcast_to(log_prob, np.broadcast_shapes(log_prob.shape, self.batch_shape))

    @broadcasting
    def sample(self, key: Any, shape: int | Sequence[int] = ()) -> Array:
        """Independent draws, shaped ``shape + self.shape``."""
        draws = self._sample(as_key(key), _as_shape(shape) + self.batch_shape)
        return draws if self.support.discrete else self._spoiled(draws)

    def cdf(self, value: ArrayLike) -> Array:
        """P(X <= value)."""
        return jnp.exp(self.log_cdf(value))

    def sf(self, value: ArrayLike) -> Array:
        """P(X > value)."""
        return jnp.exp(self.log_sf(value))

    def log_cdf(self, value: ArrayLike) -> Array:
        return self._tail(self._log_cdf, value, -jnp.inf, 0.0)

    def log_sf(self, value: ArrayLike) -> Array:
        return self._tail(self._log_sf, value, 0.0, -jnp.inf)

    def icdf(self, probability: ArrayLike) -> Array:
        """The value that has this probability below it."""
        return self._quantile(probability, upper=False)

    def isf(self, probability: ArrayLike) -> Array:
        """The value that has this probability above it."""
        return self._quantile(probability, upper=True)

    def expand(self, shape: int | Sequence[int]) -> "Distribution":
        """Independent copies, with this batch shape."""
        return Expanded(self, _as_shape(shape))

    def mask(self, observed: ArrayLike) -> "Distribution":
        """The same law, ignoring values where ``observed`` is false. Those may be NaN."""
        return Masked(self, observed)

    @broadcasting
    def pull_back(self, u: Array) -> tuple[Array, Array]:
        """The values at unconstrained coordinates ``u``, and the total log density of ``u``."""
        x, log_density = self._pull_back(u)
        return x, jnp.sum(self._checked(log_density))

    def typical(self, offset: Array) -> Array:
        """Unconstrained coordinates that cover the bulk as ``offset`` covers -1 to 1.

        Chains start from these. Unlike draws they are never extreme, and cost nothing to compile.
        """
        return 2 * offset

    @abc.abstractmethod
    def _log_prob(self, x: Array) -> Array: ...

    @abc.abstractmethod
    def _sample(self, key: PRNGKeyArray, shape: Shape) -> Array:
        """Draws of shape ``shape + event_shape``, where ``shape`` ends in the batch shape."""

    def _pull_back(self, u: Array) -> tuple[Array, Array]:
        """Overridden where the density of ``u`` has a closed form that outlasts rounding in x."""
        x, log_jacobian = self.support.constrain(u)
        return x, self._log_prob(x) + log_jacobian

    def _log_cdf(self, x: Array) -> Array:
        raise self._lacks("cdf")

    def _log_sf(self, x: Array) -> Array:
        raise self._lacks("survival function")

    def _mean(self) -> AnyArray:
        raise self._lacks("mean")

    def _variance(self) -> AnyArray:
        raise self._lacks("variance")

    def _inverse(self, probability: Array, upper: bool) -> Array:
        """A quantile, by bisection on the log tail. Laws with a closed form override this."""
        shape = np.broadcast_shapes(probability.shape, self.batch_shape)
        target = jnp.broadcast_to(jnp.log(probability), shape)
        # Rounding must not carry the quantile of cdf(k) on to k + 1.
        slack = 16 * jnp.finfo(target.dtype).eps * (1 - target) if self.support.discrete else 0
        if upper:
            return bisect(lambda x: target - self.log_sf(x) + slack, self.support, shape)
        return bisect(lambda x: self.log_cdf(x) - target + slack, self.support, shape)

    def _possible(self) -> AnyArray:
        """Some values whose density is not zero."""
        return self.support.interior(self.shape)

    def _lacks(self, what: str) -> Exception:
        return NotImplementedError(f"{type(self).__name__} has no {what}.")

    def _per_entry(self, per_event: AnyArray) -> AnyArray:
        return per_event.reshape(per_event.shape + (1,) * len(self.event_shape))

    def _invalid(self) -> AnyArray:
        """NaN where a traced parameter is outside its domain, and 0 elsewhere."""
        total = self.support.invalid()
        for name, domain in self.parameters.items():
            value = getattr(self, name)
            # An unbounded parameter can only be invalid by not being finite, which shows anyway.
            if is_traced(value) and np.isfinite(domain.bounds()).any():
                total = total + jnp.where(domain.contains(value), 0, jnp.nan)
        return total

    def _checked(self, log_density: Array) -> Array:
        """NaN for invalid parameters. A law whose formula is NaN there anyway saves this work."""
        return log_density + self._invalid()

    def _spoiled(self, values: AnyArray) -> AnyArray:
        """Values, with NaN in the events whose parameters are invalid."""
        return values + self._per_entry(jnp.asarray(self._invalid()))

    @broadcasting
    def _tail(
        self, tail: Callable[[Array], Array], value: ArrayLike, below: float, above: float
    ) -> Array:
        x = as_float(value)
        x = jnp.floor(x) if self.support.discrete else x
        low, high = self.support.bounds()
        under, over = x < low if self.support.discrete else x <= low, x >= high
        inside = tail(jnp.where(under | over, self.support.interior(self.shape), x))
        return jnp.where(under, below, jnp.where(over, above, inside)) + self._invalid()

    @broadcasting
    def _quantile(self, probability: ArrayLike, upper: bool) -> Array:
        p = jnp.asarray(as_float(probability))
        at_zero, at_one = self.support.bounds()[:: -1 if upper else 1]
        inside = self._inverse(jnp.where((p > 0) & (p < 1), p, 0.5), upper)
        inside = jnp.broadcast_to(inside, np.broadcast_shapes(p.shape, self.batch_shape))
        cases = [p == 0, p == 1, (p > 0) & (p < 1)]
        return jnp.select(cases, [at_zero, at_one, inside], jnp.nan) + self._invalid()


class Wrapper(Distribution):
    """A distribution that passes everything on to ``base``, except what a subclass changes."""

    base: Distribution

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

    def _log_prob(self, x: Array) -> Array:
        return self.base._log_prob(x)

    def _sample(self, key: PRNGKeyArray, shape: Shape) -> Array:
        return self.base._sample(key, shape)

    def _pull_back(self, u: Array) -> tuple[Array, Array]:
        return self.base._pull_back(u)

    def _log_cdf(self, x: Array) -> Array:
        return self.base._log_cdf(x)

    def _log_sf(self, x: Array) -> Array:
        return self.base._log_sf(x)

    def _inverse(self, probability: Array, upper: bool) -> Array:
        return self.base._inverse(probability, upper)

    def _mean(self) -> AnyArray:
        return self.base._mean()

    def _variance(self) -> AnyArray:
        return self.base._variance()

    def _invalid(self) -> AnyArray:
        return self.base._invalid()

    def _checked(self, log_density: Array) -> Array:
        return self.base._checked(log_density)


def fits(shape: Shape, into: Shape) -> bool:
    """Whether ``shape`` broadcasts to ``into`` without enlarging it."""
    pairs = zip(reversed(shape), reversed(into), strict=False)
    return len(shape) <= len(into) and all(have in (1, want) for have, want in pairs)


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

    def _possible(self) -> AnyArray:
        return self.base._possible()

    def log_prob(self, value: ArrayLike) -> Array:
        log_prob = self.base.log_prob(value)
        return jnp.broadcast_to(log_prob, np.broadcast_shapes(log_prob.shape, self.batch_shape))


class Masked(Wrapper):
    """A distribution with missing observations; see `Distribution.mask`."""

    observed: AnyArray

    def __init__(self, base: Distribution, observed: ArrayLike):
        self.base = base
        self.observed = observed if isinstance(observed, jax.Array) else np.asarray(observed)
        if self.observed.dtype != bool:
            self.observed = self.observed != 0
        try:
            np.broadcast_shapes(base.batch_shape, self.observed.shape)
        except ValueError:
            raise ValueError(
                f"A mask of shape {self.observed.shape} does not fit a batch of shape "
                f"{base.batch_shape}. It needs one entry for each event."
            ) from None

    @property
    def batch_shape(self) -> Shape:
        return np.broadcast_shapes(self.base.batch_shape, self.observed.shape)

    @broadcasting
    def log_prob(self, value: ArrayLike) -> Array:
        # Missing values are replaced first, or their NaN would reach the gradient.
        stand_in = jax.lax.stop_gradient(self.base._possible())
        x = jnp.where(self._per_entry(self.observed), as_float(value), stand_in)
        return jnp.where(self.observed, self.base.log_prob(x), 0)

    def _pull_back(self, u: Array) -> tuple[Array, Array]:
        raise TypeError("A mask marks missing observations, so it cannot be part of a prior.")
