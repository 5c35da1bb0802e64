"""The functions that make up an exponential family, and the checks on those that a user gives."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxstat.dist.density import Shape
from jaxstat.dist.distribution import Distribution
from jaxstat.dist.eager import broadcasting
from jaxstat.dist.families.member import FamilyMember, has_mass, outside_domain
from jaxstat.dist.families.moment_matching import derivative
from jaxstat.dist.support import Interval, Support
from jaxstat.runtime.arrays import AnyArray, as_float, is_traced, namespace
from jaxstat.runtime.precision import float_dtype

# The sizes of the natural parameters that are tried: not 0 or 1, where many mistakes vanish.
_SIZES, _PATTERNS = (0.6, 2.3, 9.4), 64
_MOST_CHECKS = 32


@dataclasses.dataclass(frozen=True, eq=False)
class Definition:
    """Functions of whole batches. Natural parameters always lie along a last axis.

    The second argument of each, where there is one, is the family's ``known``.

    Attributes:
        shape: of the statistic, as users see it.
        guess: natural parameters that are allowed, and near those that have these means.
        constant_base: whether the base measure is the same at every x.
        traced: whether the functions have captured a tracer, so that nothing can be checked.
    """

    statistic: Callable[[Array], Array]
    log_base_measure: Callable[[Array, Any], Any]
    log_partition: Callable[[Array, Any], Array]
    domain: Callable[[Array], Any]
    member: Callable[[AnyArray, Any], Distribution]
    guess: Callable[[Array, Any], AnyArray]
    guess_is_exact: bool = False
    shape: Shape = ()
    event_shape: Shape = ()
    constant_base: bool = False
    traced: bool = False

    def checked_log_partition(self, natural: Array, known: Any) -> Array:
        """NaN outside the domain."""
        allowed = self.domain(natural) & jnp.isfinite(natural).all(-1)
        return self.log_partition(natural, known) + jnp.where(allowed, 0, np.nan)


def define(
    statistic: Callable[[Array], Any],
    log_base_measure: Callable[[Array], Any] | float,
    log_partition: Callable[[Array], Any],
    support: Support,
    event_shape: int | Shape,
    domain: Callable[[Array], Any] | None,
    start: Any,
) -> Definition:
    """A user's family, checked as far as it can be."""
    event = tuple(map(int, np.atleast_1d(event_shape)))
    _check_support(support, event)
    if not (callable(statistic) and callable(log_partition)):
        raise TypeError("ExponentialFamily's statistic and log_partition must be functions.")
    base = log_base_measure if callable(log_base_measure) else lambda x: log_base_measure
    shape, captured = _examine("statistic", statistic, event, 1)
    captured |= _examine("log_base_measure", base, event, 0)[1]
    captured |= _examine("log_partition", log_partition, shape, 0)[1]
    size = shape[0] if shape else 1
    if start is not None and np.shape(start) != shape:
        raise ValueError(f"start must have the statistic's shape, {shape}, not {np.shape(start)}.")

    def of_natural(function: Callable[[Array], Any]) -> Callable[[Array], Array]:
        return _mapped(lambda natural: function(natural.reshape(shape)), 1)

    def member(natural: AnyArray, _: None) -> Distribution:
        return FamilyMember(natural if shape else natural[..., 0], support, definition)

    definition = Definition(
        statistic=_mapped(lambda x: as_float(jnp.asarray(statistic(x))).reshape(size), len(event)),
        log_base_measure=lambda x, _: as_float(_mapped(base, len(event))(x)),
        log_partition=lambda natural, _: of_natural(log_partition)(natural),
        domain=of_natural(lambda natural: True if domain is None else jnp.all(domain(natural))),
        member=member,
        guess=lambda *_: found,
        shape=shape,
        event_shape=event,
        constant_base=not callable(log_base_measure),
        traced=captured or is_traced((support, start)),
    )
    trials = _trials(size)
    if start is not None:
        trials = namespace(as_float(start)).concatenate([as_float(start).reshape(1, size), trials])
    found: AnyArray
    if definition.traced:
        found = jnp.asarray(trials)[_convex(definition, trials)[1].argmax()]
    else:
        with jax.core.eval_context():
            found = _verified(definition, support, trials)
    return definition


def _check_support(support: Support, event: Shape) -> None:
    if not isinstance(support, Support):
        raise TypeError(
            "The support must come from dist.support, such as Positive(), Interval(0, 1) or "
            f"Integers(0, np.inf), but it is {support!r}."
        )
    if support.event_ndim != len(event):
        raise ValueError(
            f"A value in {support} has {support.event_ndim} axes, but event_shape is {event}."
        )
    if not event and (not isinstance(support, Interval) or any(map(np.ndim, support.bounds()))):
        raise ValueError("A family of numbers needs one interval, whose ends are single numbers.")


def _examine(
    name: str, function: Callable[[Array], Any], shape: Shape, most_axes: int
) -> tuple[Shape, bool]:
    """The shape that a user's function returns, and whether it has captured a tracer."""
    example = jax.ShapeDtypeStruct(shape, float_dtype())
    jaxpr, result = jax.make_jaxpr(lambda x: jnp.asarray(function(x)), return_shape=True)(example)
    if result.ndim > most_axes:
        wanted = "a number or a vector" if most_axes else "one number"
        raise ValueError(
            f"The {name} must return {wanted} for an argument of shape {shape}, but it returns "
            f"shape {result.shape}."
        )
    return result.shape, is_traced(jaxpr.consts)


def _mapped(function: Callable[[Array], Any], axes: int) -> Callable[[Array], Array]:
    """A function of the last axes, applied along all the others."""

    def mapped(x: Array) -> Array:
        each = lambda x: jnp.asarray(function(x))  # noqa: E731
        for _ in range(x.ndim - axes):
            each = jax.vmap(each)
        return each(jnp.asarray(x))

    return mapped


def _trials(size: int) -> np.ndarray:
    """Natural parameters with every pattern of signs, or with many if there are too many."""
    if 2**size <= _PATTERNS:
        positive = np.arange(2**size)[:, None] >> np.arange(size)[::-1] & 1
    else:
        chances = np.linspace(0, 1, _PATTERNS)[:, None]
        positive = np.random.default_rng(0).random((_PATTERNS, size)) < chances
    signs = (2 * positive - 1) * (1 + 0.2 * np.sin(np.arange(size)))
    return as_float(np.concatenate([signs * each for each in _SIZES]))


@jax.jit(static_argnames="definition")
@broadcasting
def _convex(definition: Definition, natural: Array) -> tuple[Array, Array]:
    """Whether A is finite, and whether it also has a Hessian that could be a covariance."""
    hessian = derivative(lambda eta: definition.log_partition(eta, None), 2)(natural)
    variances = jnp.diagonal(hessian, axis1=-2, axis2=-1)
    slack = jnp.finfo(natural.dtype).eps ** 0.5 * variances[..., None] * np.eye(natural.shape[-1])
    factor = jnp.linalg.cholesky(hessian + as_float(slack))
    finite = jnp.isfinite(definition.checked_log_partition(natural, None))
    return finite, finite & jnp.isfinite(factor).all((-2, -1))


def _verified(definition: Definition, support: Support, trials: np.ndarray) -> np.ndarray:
    """Natural parameters in the domain. Raises if a density there does not have mass 1."""
    finite, convex = map(np.asarray, _convex(definition, trials))
    shown = trials.reshape(-1, *definition.shape)
    if not convex.any():
        raise ValueError(
            "A log-partition is finite and convex, but this one is not at any of the natural "
            f"parameters that were tried, such as {shown[0]}. Check it; if it is right, pass an "
            "allowed value as start=."
        )
    if definition.event_shape:
        outside = np.flatnonzero(finite & ~convex)
    else:
        tried = np.flatnonzero(finite)[:_MOST_CHECKS]
        outside = tried[[not has_mass(definition, support, shown[i]) for i in tried]]
    if len(outside):
        raise outside_domain(shown[outside[0]])
    return trials[convex.argmax()]
