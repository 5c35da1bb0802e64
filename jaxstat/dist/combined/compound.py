"""A law whose parameter is itself drawn from a law."""

from collections.abc import Callable
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from jaxstat.dist.combined.truncated import check_on_line
from jaxstat.dist.density import Shape
from jaxstat.dist.distribution import Distribution
from jaxstat.dist.eager import broadcasting
from jaxstat.dist.integrals.marginal import log_expect
from jaxstat.dist.integrals.panels import ladder, tolerances
from jaxstat.dist.integrals.traced import Traced, over
from jaxstat.dist.maps.image import Range
from jaxstat.dist.support import Integers, Support
from jaxstat.runtime.arrays import AnyArray, is_traced, replace
from jaxstat.special.derivatives import frozen
from jaxstat.special.elementary import Pair, complemented


class Compound(Distribution):
    """The law of X, where theta is drawn from ``mixing`` and then X from ``given(theta)``.

    Its density is E p(x | theta), by quadrature over theta, and is NaN where that is unresolved.
    Its mean is E E(X | theta), and its variance is E Var(X | theta) + Var E(X | theta). Each member
    of a batch has a theta of its own.

    Args:
        mixing: a law on the line, continuous or discrete.
        given: takes theta to a law on the line. It is traced once, and may capture parameters.

    Example:
        >>> counts = dist.Compound(dist.Gamma(3, 0.5), dist.Poisson)
        >>> counts.support.discrete
        True
    """

    mixing: Distribution
    given: Traced
    own_batch: Shape = eqx.field(static=True)
    discrete: bool = eqx.field(static=True)
    # Whether each end of the support is traced, and so may move with theta.
    moving: tuple[bool, bool] = eqx.field(static=True)

    def __init__(self, mixing: Distribution, given: Callable[[Array], Distribution]):
        check_on_line("Compound's mixing law", mixing)
        if not callable(given):
            raise TypeError(
                "given must take theta to a law, as in lambda s: dist.Normal(0, s), "
                f"but it is {given!r}."
            )
        facts: list[Any] = []

        def noted(theta: Array) -> Distribution:
            check_on_line("Compound's function", law := given(theta), atoms=True)
            support = law.support
            facts[:] = law.batch_shape, support.discrete, tuple(map(is_traced, support.bounds()))
            return law

        self.mixing, self.given = mixing, Traced(noted, mixing.batch_shape)
        self.own_batch = np.broadcast_shapes(mixing.batch_shape, facts[0])
        if self.own_batch != mixing.batch_shape:
            self.given = Traced(noted, self.own_batch)
        self.discrete, self.moving = facts[1:]

    @property
    def batch_shape(self) -> Shape:
        return self.own_batch

    @property
    def support(self) -> Support:
        return _support(self)

    def free_parameters(self) -> dict[str, AnyArray]:
        return self._over_batch(self.mixing.free_parameters(), self.mixing.batch_shape)

    def with_parameters(self, values: dict[str, AnyArray]) -> Self:
        return replace(self, mixing=self.mixing.with_parameters(values))

    def typical(self, offset: Array) -> Array:
        return self.support.unconstrain(self._middle().icdf(0.5 + 0.4 * offset))

    def _middle(self) -> Distribution:
        return self.given(jnp.broadcast_to(self.mixing.icdf(0.5), self.batch_shape))

    def _each(self, ask: Callable[..., Any], theta: Array, *others: AnyArray) -> Any:
        """What ``ask`` makes of the law at each theta, and of the arrays that go with it."""
        return over(
            self.batch_shape, lambda theta, *rest: ask(self.given(theta), *rest), theta, *others
        )

    def _average(self, ask: Callable[..., Array], *others: AnyArray) -> Array:
        shape = np.broadcast_shapes(self.batch_shape, *map(np.shape, others))
        return self.mixing._expect_over(lambda theta: self._each(ask, theta, *others), shape)

    def log_average(
        self, ask: Callable[..., Array], x: Array, *others: AnyArray, differentiable: bool = True
    ) -> Pair:
        """log E exp(ask(given(theta), x, *others)), and the error of that."""
        shape = np.broadcast_shapes(self.batch_shape, x.shape, *map(np.shape, others))

        def guide(theta: Array) -> Array:
            return self._each(lambda law, x: law.cdf(x), theta, x)

        def margin(theta: Array) -> Array:
            return self._each(_margin, theta, x)

        return log_expect(
            self.mixing,
            lambda theta: self._each(ask, theta, x, *others),
            shape,
            guide if any(self.moving) else None,
            margin if any(self.moving) and not self.discrete else None,
            differentiable,
        )

    def _resolved(self, ask: Callable[..., Array], x: Array) -> Array:
        value, error = self.log_average(ask, x)
        return value * jnp.where(error <= tolerances()[1], 1, jnp.nan)

    def _invalid(self) -> AnyArray:
        return self.mixing._invalid()

    def _possible(self) -> AnyArray:
        return self._middle()._possible()

    def _log_prob(self, x: Array) -> Array:
        return self._resolved(lambda law, x: law.log_prob(x), x)

    def _log_tails(self, x: Array) -> Pair:
        x = jnp.broadcast_to(x, np.broadcast_shapes(x.shape, self.batch_shape))
        upper = jnp.stack([jnp.zeros_like(x), jnp.ones_like(x)])
        value, error = self.log_average(log_tail, x, upper)
        lower = (value[0] < value[1]) | jnp.isnan(value[1])
        good = jnp.where(lower, error[0], error[1]) <= tolerances()[1]
        return complemented(
            jnp.where(lower, value[0], value[1]) * jnp.where(good, 1, jnp.nan), lower
        )

    def _guess(self, below: Array, above: Array) -> AnyArray:
        return self._middle()._inverse(below, above)

    def _sample(self, key: PRNGKeyArray, shape: Shape) -> Array:
        for_theta, for_value = jax.random.split(key)
        theta = self.mixing._sample(for_theta, shape).astype(float).reshape(-1, *self.batch_shape)

        def one(key: PRNGKeyArray, theta: Array) -> Array:
            law = self.given(theta)
            return law._spoiled(law._sample(key, self.batch_shape))

        return jax.vmap(one)(jax.random.split(for_value, len(theta)), theta).reshape(shape)

    def _mean(self) -> AnyArray:
        return self._average(lambda law: law.mean + jnp.zeros(self.batch_shape))

    def _central(self, order: int, mean: AnyArray) -> Array:
        def moment(law: Distribution, mean: Array) -> Array:
            shift, variance = law.mean - mean, law.variance
            if order == 2:
                return variance + shift**2
            third = jnp.where(variance == 0, 0, law.skewness * variance**1.5)
            if order == 3:
                return third + 3 * variance * shift + shift**3
            fourth = jnp.where(variance == 0, 0, (law.kurtosis + 3) * variance**2)
            return fourth + 4 * third * shift + 6 * variance * shift**2 + shift**4

        return self._average(moment, mean)

    def _moment(self, order: int) -> AnyArray:
        return self._average(lambda law: law.moment(order) + jnp.zeros(self.batch_shape))

    @broadcasting
    def expect(self, function: Callable[[Array], Array]) -> Array:
        """E E(function(X) | theta)."""
        return self._average(lambda law: law._expect_over(function, self.batch_shape))

    def _characteristic(self, t: Array) -> Array:
        return self._average(lambda law, t: law.characteristic_function(t), t)

    def _generating(self, t: Array) -> Array:
        return self._average(lambda law, t: law.moment_generating_function(t), t)


def _margin(law: Distribution, x: Array) -> Array:
    """How far x is inside the support."""
    low, high = law.support.bounds()
    return jnp.minimum(x - low, high - x)


def log_tail(law: Distribution, x: Array, upper: Array) -> Array:
    below, above = law._whole_log_tails(x)
    return jnp.where(upper > 0, above, below) + law._invalid()


@eqx.filter_jit
@broadcasting
def _support(law: Compound) -> Support:
    """The hull of the supports. An end that does not move steadily with theta is taken as open."""
    rungs = ladder(frozen(law.mixing), len(law.batch_shape))
    ends = [jnp.broadcast_to(end, law.batch_shape) for end in law.mixing.support.bounds()]
    theta = jnp.concatenate([ends[0][None], rungs + jnp.zeros(law.batch_shape), ends[1][None]])
    own: Any = law.given(theta[len(theta) // 2]).support
    if not any(law.moving):
        return own
    bounds = law._each(
        lambda law_: [end + jnp.zeros(law.batch_shape) for end in law_.support.bounds()], theta
    )
    hull = []
    for sign, values, moving, end in zip(
        (-1, 1), bounds, law.moving, (own.low, own.high), strict=True
    ):
        steps = jnp.diff(values, axis=0)
        steady = ~((steps > 0).any(0) & (steps < 0).any(0))
        extreme = sign * jnp.maximum(sign * values[0], sign * values[-1])
        hull.append(
            jnp.where(steady & ~jnp.isnan(extreme), extreme, sign * jnp.inf) if moving else end
        )
    return (Integers if law.discrete else Range)(*hull)
