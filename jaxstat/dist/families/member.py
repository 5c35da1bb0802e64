"""One law of an exponential family that a user has defined."""

from typing import TYPE_CHECKING

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxstat.dist.density import Shape
from jaxstat.dist.eager import broadcasting
from jaxstat.dist.families.moment_matching import derivative
from jaxstat.dist.families.rows import entries_first
from jaxstat.dist.integrals.numerical import Numerical
from jaxstat.dist.support import Interval, Support, Vectors
from jaxstat.runtime.arrays import AnyArray, is_traced, replace

if TYPE_CHECKING:
    from jaxstat.dist.families.definition import Definition


class FamilyMember(Numerical):
    """The density h(x) exp(natural . T(x) - A(natural)); see `dist.ExponentialFamily`."""

    natural: AnyArray
    support: Support
    definition: "Definition" = eqx.field(static=True, repr=False)

    def __check_init__(self) -> None:
        if self.event_shape or self.definition.traced or is_traced(self):
            return
        # A formula may be right for some natural parameters only, so a batch's extremes are tried.
        vectors = np.asarray(self._vectors()).reshape(-1, *(self.definition.shape or (1,)))
        extremes = {*vectors.argmin(0), *vectors.argmax(0)} if len(vectors) else ()
        for natural in vectors[sorted(extremes)].reshape(-1, *self.definition.shape):
            with jax.core.eval_context():
                if not has_mass(self.definition, self.support, natural):
                    raise outside_domain(natural)

    @property
    def parameters(self) -> dict[str, Support]:  # type: ignore[override]
        return {"natural": Vectors(Interval()) if self.definition.shape else Interval()}

    @property
    def event_shape(self) -> Shape:
        return self.definition.event_shape

    @property
    def batch_shape(self) -> Shape:
        return self._vectors().shape[:-1]

    def _vectors(self) -> AnyArray:
        return self.natural if self.definition.shape else self.natural[..., None]

    def _log_partition(self, order: int = 0) -> Array:
        return derivative(
            lambda natural: self.definition.checked_log_partition(natural, None), order
        )(jnp.asarray(self._vectors()))

    def _terms(self, x: Array) -> tuple[Array, Array]:
        """eta T(x), with the entries along the first axis, and log h(x)."""
        natural, statistic = entries_first(self._vectors(), self.definition.statistic(x))
        # At a bound, T may be infinite where its coefficient is zero.
        statistic = jnp.where((natural == 0) & jnp.isinf(statistic), 0, statistic)
        return natural * statistic, self.definition.log_base_measure(x, None)

    def _log_prob(self, x: Array) -> Array:
        products, base = self._terms(x)
        return sum(products) + base - self._log_partition()

    def _rounding(self, x: Array) -> Array:
        products, base = self._terms(x)
        return sum(jnp.abs(products)) + jnp.abs(base) + jnp.abs(self._log_partition())

    def _invalid(self) -> AnyArray:
        return jnp.where(jnp.isfinite(self._log_partition()), 0, np.nan)

    def _checked(self, log_density: Array) -> Array:
        return log_density

    def _entropy(self) -> AnyArray:
        if not self.definition.constant_base:
            return super()._entropy()
        base = self.definition.log_base_measure(jnp.zeros(self.event_shape), None)
        return self._log_partition() - (self._vectors() * self._log_partition(1)).sum(-1) - base

    def _information(self) -> Array:
        return self._log_partition(2)


def outside_domain(natural: np.ndarray) -> ValueError:
    return ValueError(
        f"The log-partition is finite at the natural parameters {natural}, but no density exists "
        "there, so fits and samplers would stray. Check it and the support. If they are right, "
        "say which are allowed, as in domain=lambda eta: eta[0] > 0."
    )


def has_mass(definition: "Definition", support: Support, natural: np.ndarray) -> bool:
    """Whether the density's mass is finite. Raises if it is known to be finite and not 1."""
    law = object.__new__(FamilyMember)
    law = replace(law, natural=natural, support=support, definition=definition)
    log_total, doubt, diverges, log_partition = map(float, _weigh(law))
    if not diverges and abs(log_total) > doubt:
        raise ValueError(
            f"The log-partition does not normalise the density on {support}: at the natural "
            f"parameters {natural} it is {log_partition:.8g}, but the density needs "
            f"{log_partition + log_total:.8g}. Check it, the base measure and the support."
        )
    return not diverges


@jax.jit
@broadcasting
def _weigh(law: FamilyMember) -> tuple[Array, ...]:
    table, log_partition = law._table(deep=False), law._log_partition()
    eps = table.axis.limits.eps
    doubt = eps**0.38 + 100 * (table.error + eps * jnp.abs(log_partition))
    return table.log_total, doubt, table.diverges, log_partition
