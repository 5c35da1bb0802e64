"""The law of a function of several independent variables."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxstat.dist.combined.compound import Compound, log_tail
from jaxstat.dist.distribution import Distribution
from jaxstat.dist.eager import broadcasting
from jaxstat.dist.functions.approximate import Answer, WithMoments
from jaxstat.dist.functions.simulated import Simulated
from jaxstat.dist.functions.sums import single
from jaxstat.dist.integrals.panels import tolerances
from jaxstat.dist.integrals.quadrature import integrate
from jaxstat.dist.integrals.traced import Traced, over
from jaxstat.dist.maps.transformed import TransformedDistribution
from jaxstat.dist.maps.uniformity import has_atoms
from jaxstat.runtime.arrays import AnyArray, is_traced, whole_number
from jaxstat.runtime.keys import as_key, as_seed
from jaxstat.runtime.precision import float_dtype
from jaxstat.special.derivatives import frozen

_SIMULATE = "Pass key=0 to simulate instead."


def propagate(
    function: Callable[..., Array],
    *laws: Distribution,
    key: Any = None,
    draws: int = 100_000,
    breaks: Sequence[float] = (),
) -> WithMoments:
    """The law of the number function(X_1, X_2, ...), for independent variables with these laws.

    The result has ``density``, ``cdf``, ``sf``, ``icdf``, ``isf``, ``mean``, ``variance`` and
    ``moment``, each of which gives a ``value`` and its ``stderr``.

    Args:
        key: simulates, which serves any function of any laws. Without it there must be two
            variables, and P(function(X_1, x) <= y) is averaged over x by quadrature.
        draws: how many to simulate.
        breaks: for quadrature, the function must be monotone in its first continuous variable
            between these values of it.

    Example:
        >>> ratio = dist.propagate(lambda a, b: a / b, dist.Normal(), dist.Normal(), key=0)
        >>> share = ratio.cdf(1.0)
        >>> bool(abs(share.value - 0.75) < 3 * share.stderr)
        True
    """
    if not callable(function) or not laws or not all(isinstance(law, Distribution) for law in laws):
        raise TypeError(
            "propagate takes a function and then the law of each of its arguments, as in "
            "dist.propagate(lambda a, b: a / b, dist.Normal(), dist.Gamma(3, 1))."
        )
    traced = Traced(
        lambda *x: jnp.asarray(function(*x), float_dtype()), *(law.shape for law in laws)
    )
    if shape := traced.result.shape:
        raise ValueError(
            f"The function must give one number, but it gave shape {shape}. Take each in turn."
        )
    if key is not None:
        return Simulated(_simulate(traced, laws, as_seed(key), whole_number("draws", draws, 100)))
    if len(laws) != 2 or all(map(has_atoms, laws)) or any(law.shape for law in laws):
        raise ValueError(
            "Quadrature needs two laws of one number each, one of them continuous, but it got "
            f"{', '.join(type(law).__name__ + str(law.shape or '') for law in laws)}. {_SIMULATE} "
            "Or use dist.Sum for a sum, and dist.TransformedDistribution for one variable."
        )
    return Integrated(traced, *laws, breaks=breaks)


@eqx.filter_jit
@broadcasting
def _simulate(function: Traced, laws: Sequence[Distribution], seed: AnyArray, count: int) -> Array:
    keys = jax.random.split(as_key(seed), len(laws))
    draws = [
        law.sample(key, count).astype(float_dtype()) for law, key in zip(laws, keys, strict=True)
    ]
    return jax.vmap(function)(*draws)


class Integrated(WithMoments):
    """A function of two variables: a change of the inner one, compounded over the outer one."""

    advice: ClassVar[str] = (
        "The integral may diverge or be undefined, or its integrand may be too rough."
    )
    compound: Compound
    inner: Distribution
    function: Traced

    def __init__(self, function: Traced, *laws: Distribution, breaks: Sequence[float]):
        order = -1 if has_atoms(laws[0]) else 1
        inner, outer = (single(law, "Each variable") for law in laws[::order])
        self.inner, self.function = inner, Traced(lambda *x: function(*x[::order]), (), ())

        def given(b: AnyArray) -> Distribution:
            return TransformedDistribution(
                inner, lambda a: over((), self.function, a, b), breaks=breaks
            )

        if not is_traced((function, laws)):
            try:
                with jax.core.eval_context():
                    given(np.asarray(outer.icdf([0.013, 0.21, 0.43, 0.67, 0.97])))
            except ValueError as error:
                raise ValueError(
                    f"Quadrature changes the {'first' if order == 1 else 'second'} variable. "
                    f"{error} Or put another variable first. {_SIMULATE}"
                ) from None
        self.compound = Compound(outer, given)

    def _average(self, ask: Callable[..., Array], *arrays: Array) -> Answer:
        log, error = self.compound.log_average(ask, *arrays, differentiable=self.differentiable)
        value = jnp.exp(log)
        rounding = 100 * jnp.finfo(log.dtype).eps * (1 + jnp.where(value > 0, abs(log), 0))
        # Beside a pole of the integrand, the estimate is about the error itself.
        return Answer.within(value, frozen(value * (5 * error + rounding)), frozen(value))

    def _density(self, state: None, x: Array) -> Answer:
        return self._average(lambda law, x: law.log_prob(x), x)

    def _tail(self, state: None, x: Array, upper: Array) -> Answer:
        return self._average(log_tail, x, upper)

    def _bulk(self, state: None) -> tuple[AnyArray, AnyArray, AnyArray]:
        shares = np.array([0.1, 0.3, 0.45, 0.7, 0.9])
        a, b = self.inner.icdf(shares), self.compound.mixing.icdf(shares)
        values = jnp.sort(over((), self.function, a[:, None], b).ravel())
        return values[12], values[19] - values[5], jnp.finfo(values.dtype).max / 4

    def _power(self, order: Array, centre: Array) -> Answer:
        def inner(b: Array) -> Array:
            value, error, size = integrate(
                self.inner,
                lambda a: (over((), self.function, a, b) - centre) ** order,
                b.shape,
                self.differentiable,
            )
            return jnp.stack([value, jnp.maximum(error, tolerances()[0] * size), size], axis=-1)

        value, error, _ = integrate(self.compound.mixing, inner, (), self.differentiable)
        # The inner values may cancel, so the sizes show whether the whole converges.
        converges = (error[2] < 0.01 * value[2]) | jnp.isinf(value[0])
        total = frozen(error[0] + value[1])
        return Answer.within(value[0] * jnp.where(converges, 1, jnp.nan), total, frozen(value[2]))
