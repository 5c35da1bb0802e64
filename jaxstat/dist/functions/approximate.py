"""Laws that are computed numerically, so that every answer is an estimate with its error."""

import abc
import warnings
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array

from jaxstat.dist.eager import broadcasting
from jaxstat.dist.integrals.panels import padded, tolerances
from jaxstat.dist.maps.preimages import search
from jaxstat.runtime.arrays import AnyArray, as_float, is_traced, replace, to_host, whole_number
from jaxstat.runtime.estimate import Estimate
from jaxstat.runtime.layout import Layout
from jaxstat.runtime.module import Module
from jaxstat.runtime.status import InferenceWarning, Status, flag
from jaxstat.special.derivatives import differentiated_as, frozen


class Answer(NamedTuple):
    """A value, its error, and whether it falls short of its method's usual accuracy."""

    value: AnyArray
    error: AnyArray
    doubtful: AnyArray

    @classmethod
    def within(cls, value: Array, error: Array, scale: AnyArray) -> "Answer":
        """Doubtful unless the error is small beside ``scale``."""
        return cls(value, error, ~(error <= 10 * tolerances()[1] * scale) & ~jnp.isinf(value))


def estimate(name: str, answer: Answer, note: str, advice: str) -> Estimate:
    """The answer as a result, with one warning if it is concrete and doubtful."""
    value, error, doubtful = answer if is_traced(answer) else to_host(answer)
    code = flag(doubtful.any(), Status.NOT_CONVERGED) | flag(
        (value != value).any(), Status.NOT_FINITE
    )
    layout = Layout.of(value, root=name)
    result = Estimate(code, value.ravel(), error.ravel(), layout, (note,))
    if not is_traced(code) and code:
        message = (
            f"The {name} is doubtful ({result.status}), with an error of up to {error.max():.2g}."
        )
        warnings.warn(f"{message} {advice}", InferenceWarning, stacklevel=4)
    return result


class Approximate(Module):
    """A law of one number whose methods give an `Estimate`: a ``value`` and its ``stderr``."""

    note: ClassVar[str] = "The error is that of quadrature, and is usually an overestimate."
    advice: ClassVar[str]
    # False while all inputs are constants, so that no derivative needs tracing.
    differentiable: bool = eqx.field(static=True, default=True, kw_only=True)

    def density(self, value: ArrayLike) -> Estimate:
        """The density, or for a law on the whole numbers the probability."""
        return self._ask("density", "_density", as_float(value))

    def cdf(self, value: ArrayLike) -> Estimate:
        """P(X <= value)."""
        return self._ask("cdf", "_tail", as_float(value), np.False_)

    def sf(self, value: ArrayLike) -> Estimate:
        """P(X > value)."""
        return self._ask("sf", "_tail", as_float(value), np.True_)

    def icdf(self, probability: ArrayLike) -> Estimate:
        """The value that has this probability below it."""
        return self._ask("quantile", "_quantile", _probability(probability), np.False_)

    def isf(self, probability: ArrayLike) -> Estimate:
        """The value that has this probability above it."""
        return self._ask("quantile", "_quantile", _probability(probability), np.True_)

    def _ask(self, name: str, hook: str, *arguments: Any) -> Estimate:
        state = _call(self, "_prepare")
        return estimate(name, _call(self, hook, state, *arguments), self.note, self.advice)

    def _prepare(self) -> Any:
        """What all questions share. It is compiled once for them all, and passed to each hook."""
        return None

    @abc.abstractmethod
    def _density(self, state: Any, x: Array) -> Answer: ...

    @abc.abstractmethod
    def _tail(self, state: Any, x: Array, upper: Array) -> Answer: ...

    def _bulk(self, state: Any) -> tuple[AnyArray, AnyArray, AnyArray]:
        """A typical value, a typical spread, and how far from that value a quantile may lie."""
        raise NotImplementedError

    @property
    def discrete(self) -> bool:
        """Whether the values are whole numbers."""
        return False

    def _quantile(self, state: Any, p: Array, upper: Array) -> Answer:
        upper, p = upper ^ (p > 0.5), jnp.minimum(p, 1 - p)
        sign = jnp.where(upper, -1, 1)
        fixed, kept = frozen((replace(self, differentiable=False), state))
        centre, spread, reach = fixed._bulk(kept)
        # The tail is also moved each way by more than its error, which brackets the true quantile.
        shifts = padded(np.array([0, -2, 2]), 1 + p.ndim)

        def residual(x: Array) -> tuple[Array, Array, Array]:
            tail, error, _ = fixed._tail(kept, x, upper)
            tail = jnp.maximum(tail + shifts * jnp.minimum(error, 1), 0)
            excess = sign * (jnp.log(tail) - jnp.log(p))
            if self.discrete:
                return excess, jnp.full_like(x, jnp.nan), jnp.full_like(x, -1)
            enough = jnp.minimum(np.maximum(0.1, abs(shifts) / 2) * error / tail, tolerances()[1])
            return excess, fixed._density(kept, x).value / tail, enough

        start = jnp.broadcast_to(centre + 0 * jnp.log(p), (3, *p.shape))
        roots = search(residual, centre - reach, start, centre + reach)
        root, error = roots[0], abs(roots[1:] - roots[0]).max(0)
        error += 0 if self.discrete else 64 * jnp.finfo(root.dtype).eps * abs(root)
        if self.differentiable and not self.discrete:
            # Two steps of no length carry the first and second derivatives.
            slope = fixed._density(kept, root).value

            def chord(x: Array, _: None) -> tuple[Array, None]:
                step = sign * (self._tail(state, x, upper).value - p) / slope
                return x - (step - jax.lax.stop_gradient(step)), None

            root = differentiated_as(root, jax.lax.scan(chord, root, length=2)[0])
        return Answer.within(root, error, 100 * (spread + abs(frozen(root) - centre)))


class WithMoments(Approximate):
    """An approximate law whose moments are estimates too."""

    @property
    def mean(self) -> Estimate:
        return self._averaged("mean", 1, as_float(0))

    @property
    def variance(self) -> Estimate:
        return self._averaged("variance", 2, _call(self, "_power", as_float(1), as_float(0)).value)

    def moment(self, order: int) -> Estimate:
        """E X^order."""
        return self._averaged("moment", whole_number("order", order, 1), as_float(0))

    @abc.abstractmethod
    def _power(self, order: Array, centre: Array) -> Answer:
        """E (X - centre)^order."""

    def _averaged(self, name: str, order: int, centre: AnyArray) -> Estimate:
        return estimate(
            name, _call(self, "_power", as_float(order), centre), self.note, self.advice
        )


def _call(law: Approximate, hook: str, *arguments: Any) -> Any:
    return _compiled(replace(law, differentiable=is_traced((law, arguments))), hook, *arguments)


@eqx.filter_jit
@broadcasting
def _compiled(law: Approximate, hook: str, *arguments: Any) -> Any:
    return getattr(law, hook)(*arguments)


def _probability(probability: ArrayLike) -> AnyArray:
    p = as_float(probability)
    if not is_traced(p):
        host = np.asarray(p)
        if (wrong := host[(host <= 0) | (host >= 1)]).size:
            raise ValueError(f"A probability must be between 0 and 1, exclusive, not {wrong[0]}.")
    return p
