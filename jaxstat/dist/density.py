"""The first layer of `Distribution`: parameters, shapes, the log density, and draws."""

import abc
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, PRNGKeyArray

from jaxstat.dist.eager import broadcasting, compiled
from jaxstat.dist.support import Support
from jaxstat.runtime.arrays import AnyArray, as_float, is_traced, last_axis_all
from jaxstat.runtime.keys import as_key, as_seed, is_key
from jaxstat.runtime.module import Module

Shape = tuple[int, ...]
R = TypeVar("R")


def as_shape(shape: int | Sequence[int]) -> Shape:
    return (shape,) if isinstance(shape, int) else tuple(map(int, np.atleast_1d(shape)))


def fits(shape: Shape, into: Shape) -> bool:
    """Whether ``shape`` broadcasts to ``into`` without enlarging it."""
    pairs = zip(reversed(shape), reversed(into), strict=False)
    return len(shape) <= len(into) and all(have in (1, want) for have, want in pairs)


class Density(Module):
    """What a model asks of a law."""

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

    @compiled
    def log_prob(self, value: ArrayLike) -> Array:
        """The log density: minus infinity outside the support, and NaN at NaN."""
        x = as_float(value)
        self._check_event(x)
        inside = self.support.contains(x)
        safe = jnp.where(self._per_entry(inside), x, self.support.interior(self.shape))
        known = ~jnp.isnan(x)
        for _ in self.event_shape:
            known = last_axis_all(known)
        # Added, not selected: for observed data this whole term is computed once.
        outside = jnp.where(inside, 0, jnp.where(known, -jnp.inf, jnp.nan))
        log_prob = self._checked(self._log_prob(safe)) + outside
        return jnp.broadcast_to(log_prob, np.broadcast_shapes(log_prob.shape, self.batch_shape))

    def sample(self, key: Any, shape: int | Sequence[int] = ()) -> Array:
        """Independent draws, shaped ``shape + self.shape``."""
        return self._draws(key if is_key(key) else as_seed(key), shape=as_shape(shape))

    @compiled
    def _draws(self, key: AnyArray, *, shape: Shape) -> Array:
        draws = self._sample(as_key(key), shape + self.batch_shape)
        if not self.support.discrete:
            return self._spoiled(draws)
        # Integers have no NaN, so an invalid law's draws are put outside every support.
        counts = draws.astype(int)
        invalid = jnp.isnan(self._spoiled(draws))
        return jnp.where(invalid, jnp.iinfo(counts.dtype).min, counts)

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

    def _check_event(self, x: AnyArray) -> None:
        if self.event_shape and x.shape[-len(self.event_shape) :] != self.event_shape:
            raise ValueError(
                f"{type(self).__name__}'s values must have a shape that ends in "
                f"{self.event_shape}, but they have shape {x.shape}."
            )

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
