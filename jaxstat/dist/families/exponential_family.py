"""Exponential families, and everything that follows from the log-partition function."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array

from jaxstat.dist.distribution import Distribution
from jaxstat.dist.eager import broadcasting
from jaxstat.dist.families.definition import Definition, define
from jaxstat.dist.families.moment_matching import derivative, matched, slopes_along, still_convex
from jaxstat.dist.families.rows import as_numbers, refuse_rows
from jaxstat.dist.support import Interval, Support
from jaxstat.runtime.arrays import AnyArray, as_float, is_traced, whole_number
from jaxstat.runtime.module import Module

# How far along the way from eta to eta + t the log-partition is checked to be convex.
_WAYPOINTS = np.linspace(0, 1, 33)


class ExponentialFamily(Module):
    """The densities h(x) exp(eta . T(x) - A(eta)). Call it with eta for one of them.

    Each function takes one value, or one eta, and the family maps it over batches. A is checked
    here against the density, so make a family once, outside a likelihood. Like a jitted function,
    it does not see later changes to the globals that its functions read.

    Args:
        statistic: T(x), a number or a sequence of numbers. eta has the same shape.
        log_base_measure: log h(x), or a number if h is constant.
        log_partition: A(eta).
        support: where x lies, from `dist.support`; by default, the whole line.
        event_shape: the shape of x, for a support of vectors.
        domain: whether an eta is allowed. It is needed if the formula for A stays finite outside.
        start: an allowed eta, if the family cannot find one by itself.

    Example:
        >>> rayleigh = dist.ExponentialFamily(
        ...     jnp.square, jnp.log, lambda eta: -jnp.log(-2 * eta), dist.support.Positive()
        ... )
        >>> float(rayleigh.mean(-0.5)), round(float(rayleigh(-0.5).log_prob(1.0)), 9)
        (2.0, -0.5)
    """

    support: Support
    # What a built-in family's members share, such as a binomial's total_count.
    known: AnyArray
    definition: Definition = eqx.field(static=True, repr=False)

    def __init__(
        self,
        statistic: Callable[[Array], Any],
        log_base_measure: Callable[[Array], Any] | float,
        log_partition: Callable[[Array], Any],
        support: Support | None = None,
        *,
        event_shape: int | tuple[int, ...] = (),
        domain: Callable[[Array], Any] | None = None,
        start: ArrayLike | None = None,
    ):
        self.support = Interval() if support is None else support
        self.known = None
        self.definition = define(
            statistic, log_base_measure, log_partition, self.support, event_shape, domain, start
        )

    def __call__(self, natural: ArrayLike) -> Distribution:
        """The member with these natural parameters, or a batch of members."""
        return self.definition.member(self._allowed(natural), self.known)

    def statistic(self, value: ArrayLike) -> Array:
        """T(x) of each value: NaN outside the support."""
        return self._outward(_statistic(self, self._values(value)))

    def log_base_measure(self, value: ArrayLike) -> Array:
        """log h(x) of each value: minus infinity outside the support."""
        return _log_base_measure(self, self._values(value))

    def sufficient_statistics(self, data: ArrayLike) -> Array:
        """The sum of T(x) over the rows of the data, which is all that they say about eta."""
        x = self._values(data)
        x = x[None] if x.ndim == len(self.definition.event_shape) else x
        total, inside = _summed_statistic(self, x)
        refuse_rows("data", x, inside, str(self.support))
        return self._outward(total)

    def log_partition(self, natural: ArrayLike) -> Array:
        """A(eta)."""
        return _cumulant(self, self._allowed(natural), 0)

    def mean(self, natural: ArrayLike) -> Array:
        """E T(X), which is the gradient of A."""
        return self.cumulant(natural, 1)

    def covariance(self, natural: ArrayLike) -> Array:
        """Cov T(X), which is the Hessian of A, and the Fisher information for eta."""
        return self.cumulant(natural, 2)

    def cumulant(self, natural: ArrayLike, order: int) -> Array:
        """The joint cumulants of T(X): A's derivatives, with one last axis for each order."""
        order = whole_number("order", order, 1)
        return self._outward(_cumulant(self, self._allowed(natural), order), order)

    def moment_generating_function(self, natural: ArrayLike, t: ArrayLike) -> Array:
        """E exp(t . T(X)) = exp(A(eta + t) - A(eta)), or inf where that diverges."""
        return _generating(self, self._allowed(natural), self._inward("t", t))

    def characteristic_function(self, natural: ArrayLike, t: ArrayLike) -> Array:
        """E exp(i t . T(X)) = exp(A(eta + i t) - A(eta)). A must take complex numbers."""
        arguments = self._allowed(natural), self._inward("t", t)
        try:
            return _characteristic(self, *arguments)
        except (TypeError, ValueError) as error:
            raise TypeError(
                "The characteristic function needs a log-partition that takes complex numbers, "
                f"but this one fails on them: {error} For lgamma, use jax.scipy.special.loggamma."
            ) from error

    def match(self, means: ArrayLike) -> Array:
        """The natural parameters at which E T(X) is ``means``.

        For the mean of T over data, this is the maximum-likelihood estimate.
        """
        target = self._inward("means", means)
        natural = _match(self, target)
        if not is_traced(natural) and (failed := np.isnan(np.asarray(natural)).any(-1)).any():
            wrong = np.broadcast_to(target, natural.shape)[failed][0]
            raise ValueError(
                f"No member of the family was found whose statistic has the mean "
                f"{self._outward(wrong)}. It must lie strictly inside the range of the statistic, "
                "which it does not for data that are all alike, and no part of the statistic may "
                "be a linear function of the others."
            )
        return self._outward(natural)

    def _values(self, value: ArrayLike) -> AnyArray:
        x, event = as_numbers("data", value), self.definition.event_shape
        if x.shape[x.ndim - len(event) :] != event:
            raise ValueError(f"The values' shape must end in {event}, but it is {x.shape}.")
        return x

    def _inward(self, name: str, value: ArrayLike) -> AnyArray:
        """With the statistic's entries along a last axis, even if there is only one."""
        vector, shape = as_float(value), self.definition.shape
        if shape and vector.shape[-1:] != shape:
            raise ValueError(
                f"The statistic has {shape[0]} entries, so the shape of the {name} must end in "
                f"{shape[0]}, but it is {vector.shape}."
            )
        return vector if shape else vector[..., None]

    def _outward(self, array: Any, axes: int = 1) -> Any:
        return array if self.definition.shape else array.reshape(array.shape[:-axes])

    def _allowed(self, natural: ArrayLike) -> AnyArray:
        vector = self._inward("natural parameters", natural)
        if not (is_traced((vector, self)) or self.definition.traced):
            with jax.core.eval_context():
                outside = ~np.isfinite(np.asarray(_cumulant(self, vector, 0)))
            if outside.any():
                wrong = np.broadcast_to(vector, outside.shape + vector.shape[-1:])[outside][0]
                raise ValueError(
                    f"The natural parameters {self._outward(wrong)} are outside the family's "
                    "domain, which is where its log-partition is finite."
                )
        return vector

    def _spread(self, vectors: Array) -> Array:
        """One vector for each member, where the members differ in what is known."""
        batch = np.broadcast_shapes(vectors.shape[:-1], np.shape(self.known))
        return jnp.broadcast_to(vectors, batch + vectors.shape[-1:])

    def _log_partition(self, natural: Array) -> Array:
        return self.definition.checked_log_partition(natural, self.known)


@jax.jit
@broadcasting
def _statistic(family: ExponentialFamily, x: Array) -> Array:
    spoiled = jnp.where(family.support.contains(x), 0, np.nan)
    return family.definition.statistic(x) + spoiled[..., None]


@jax.jit
@broadcasting
def _summed_statistic(family: ExponentialFamily, x: Array) -> tuple[Array, Array]:
    return _statistic(family, x).sum(axis=0), family.support.contains(x)


@jax.jit
@broadcasting
def _log_base_measure(family: ExponentialFamily, x: Array) -> Array:
    unknown = jnp.isnan(x).any(axis=tuple(range(-family.support.event_ndim, 0)))
    logs = family.definition.log_base_measure(x, family.known)
    return jnp.where(family.support.contains(x), logs, jnp.where(unknown, np.nan, -np.inf))


@jax.jit(static_argnames="order")
@broadcasting
def _cumulant(family: ExponentialFamily, natural: Array, order: int) -> Array:
    natural = family._spread(natural)
    # A formula's derivatives can be finite where it is not: the slope of a log is.
    factor = jnp.where(jnp.isfinite(family._log_partition(natural)), 1, np.nan)
    values = derivative(family._log_partition, order)(natural)
    return values * factor.reshape(factor.shape + (1,) * order)


@jax.jit
@broadcasting
def _generating(family: ExponentialFamily, natural: Array, t: Array) -> Array:
    natural, t = jnp.broadcast_arrays(family._spread(natural), t)
    points = natural + as_float(_WAYPOINTS).reshape(-1, *(1,) * t.ndim) * t
    slopes = slopes_along(family._log_partition, *jax.lax.stop_gradient((points, t)))
    slack = jnp.finfo(t.dtype).eps ** 0.5 * (jnp.abs(slopes) + 1)
    finite = still_convex(slopes, slack)[-1] | jnp.isnan(t).any(-1)
    start = _cumulant(family, natural, 0)
    rise = family._log_partition(natural + jnp.where(finite[..., None], t, 0)) - start
    return jnp.exp(rise + jnp.where(finite, 0, np.inf))


@jax.jit
@broadcasting
def _characteristic(family: ExponentialFamily, natural: Array, t: Array) -> Array:
    natural, t = jnp.broadcast_arrays(family._spread(natural), t)

    def continued(z: Array) -> Array:
        return family.definition.log_partition(z, family.known)

    point = natural + 1j * t
    along, across = (jax.jvp(continued, (point,), (unit * t,))[1] for unit in (1 + 0j, 1j))
    # A formula with abs or real in it does not continue A, and fails Cauchy and Riemann's test.
    slack = jnp.finfo(t.dtype).eps ** 0.5 * (jnp.abs(along) + jnp.abs(across))
    analytic = jnp.abs(across - 1j * along) <= slack
    return jnp.exp(continued(point) - _cumulant(family, natural, 0)) * jnp.where(
        analytic, 1, np.nan
    )


@jax.jit
@broadcasting
def _match(family: ExponentialFamily, means: Array) -> Array:
    means, definition = family._spread(means), family.definition
    natural = jnp.broadcast_to(definition.guess(means, family.known), means.shape)
    if not definition.guess_is_exact:
        natural = jnp.vectorize(
            lambda means, start: matched(family._log_partition, means, start),
            signature="(k),(k)->(k)",
        )(means, jax.lax.stop_gradient(natural))
    return natural * jnp.where(jnp.isfinite(family._log_partition(natural)), 1, np.nan)[..., None]
