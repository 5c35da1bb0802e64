"""The law of a function of one variable: any differentiable map, and a shift and scale."""

from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, PRNGKeyArray

from jaxstat.dist.density import Shape
from jaxstat.dist.distribution import Distribution
from jaxstat.dist.eager import broadcasting, compiled
from jaxstat.dist.maps.image import Image, Range, VectorImage
from jaxstat.dist.maps.preimages import with_slope
from jaxstat.dist.maps.scalar_map import ScalarMap
from jaxstat.dist.maps.uniformity import has_atoms
from jaxstat.dist.maps.vector_map import Joined, VectorMap
from jaxstat.dist.support import Circle, Support
from jaxstat.dist.wrappers import Derived
from jaxstat.runtime.arrays import AnyArray, as_float, is_traced, to_host
from jaxstat.special.elementary import Pair

Map = Callable[[Array], Array]


class TransformedDistribution(Derived):
    """The law of Y = forward(X), for a continuous X and a differentiable map.

    Its density is the sum of p(x) / |det forward'(x)| over the x that map to y. The Jacobian comes
    from autodiff. The map is traced once, here, and may capture parameters.

    Args:
        base: the law of X.
        forward: acts on each number separately or, for a law of vectors, on one vector.
        inverse: found numerically if it is left out. For a map that is many-to-one, a list with
            the inverse of each branch.
        breaks: for a map of numbers, the x at which it turns or has a pole.
        vector: whether to take the last axis of a batch of independent numbers as one vector.

    Example:
        >>> square = dist.TransformedDistribution(dist.Normal(), jnp.square, breaks=[0])
        >>> round(float(square.cdf(1.96**2)), 3)
        0.95
    """

    map: Any
    # Whether the support is known to have no lower end, and no upper one.
    endless: tuple[bool, bool] = eqx.field(static=True)

    def __init__(
        self,
        base: Distribution,
        forward: Map,
        inverse: Map | Sequence[Map] | None = None,
        *,
        breaks: ArrayLike | Sequence[float] = (),
        vector: bool = False,
    ):
        require_density(type(self).__name__, base)
        inverses: Any = (
            [] if inverse is None else inverse if isinstance(inverse, list | tuple) else [inverse]
        )
        if not all(map(callable, [forward, *inverses])):
            raise TypeError(
                f"The map and its inverse must be functions, but got {forward!r} and {inverse!r}."
            )
        if vector and not base.event_shape:
            if not base.batch_shape:
                raise ValueError(
                    "vector=True needs a batch of numbers, such as base.expand(2), but got one."
                )
            base = Joined(base)
        if base.event_shape and as_float(breaks).size:
            raise ValueError(
                "breaks are for maps of numbers. For vectors, list each branch's inverse."
            )
        self.base, self.endless = base, (False, False)
        self.map = (
            VectorMap(base, forward, inverses)
            if base.event_shape
            else ScalarMap(base, forward, inverses, as_float(breaks))
        )
        if is_traced((base, self.map)):
            return
        # Constants are checked even inside a user's jit.
        with jax.core.eval_context():
            facts = to_host(self.map.examine(base))
        self.map.check(facts)
        if not base.event_shape:
            low, high = _extremes(np, facts["survey"])
            self.endless = bool(np.all(low == -np.inf)), bool(np.all(high == np.inf))

    @property
    def support(self) -> Support:
        if self.event_shape:
            return VectorImage(self.base, self.map)
        ends = _extremes(jnp, self.map.survey(self.base))
        low, high = (
            None if endless else end for endless, end in zip(self.endless, ends, strict=True)
        )
        return (
            Image(low, high, self.base, self.map) if self._shares_coordinates else Range(low, high)
        )

    @property
    def batch_shape(self) -> Shape:
        return self.base.batch_shape if self.event_shape else self.map.forward.batch

    @property
    def event_shape(self) -> Shape:
        return self.map.event_shape if self.base.event_shape else ()

    @property
    def normalized(self) -> bool:
        return self.base.normalized

    @property
    def _shares_coordinates(self) -> bool:
        """Whether a sampler can move in the base law's coordinates, and so needs no inverse."""
        return bool(self.event_shape) or (
            self.map.one_to_one and not isinstance(self.base.support, Circle)
        )

    @property
    def _sign(self) -> AnyArray:
        return 1.0 if self.event_shape else self.map.survey(self.base).sign[0]

    @compiled
    def log_prob(self, value: ArrayLike) -> Array:
        """The log density: minus infinity outside the support, and NaN at NaN."""
        # The search for preimages is also the test of the support, so it is made only once.
        y = jnp.asarray(as_float(value))
        self._check_event(y)
        unknown = jnp.isnan(y).any(axis=tuple(range(-len(self.event_shape), 0)))
        return self._checked(self._log_prob(y)) + jnp.where(unknown, jnp.nan, 0)

    def typical(self, offset: Array) -> Array:
        if self._shares_coordinates:
            return self._sign * self.base.typical(offset)
        # Off centre, as the base law's centre is often where the map turns.
        x = self.base.support.constrain(self.base.typical(0.9 * offset + 0.0173))[0]
        return self.support.unconstrain(self.map(x))

    @broadcasting
    def expect(self, function: Callable[[Array], Array]) -> Array:
        """E function(forward(X)), by quadrature over X."""
        if self.event_shape:
            raise self._lacks("quadrature for its expectations")
        return self.base._expect_over(lambda x: function(self.map(x)), self.batch_shape)

    def _invalid(self) -> AnyArray:
        if self.event_shape:
            return self.base._invalid()
        return self.base._invalid() + 0 * self.map.survey(self.base).sign.sum(0)

    def _checked(self, log_density: Array) -> Array:
        return log_density + self._invalid()

    def _possible(self) -> AnyArray:
        shape = self.support.free_shape(self.shape)
        return self.support.constrain(self.typical(jnp.zeros(shape)))[0]

    def _log_prob(self, x: Array) -> Array:
        return self.map.log_density(self.base, x)

    def _sample(self, key: PRNGKeyArray, shape: Shape) -> Array:
        return self.map(self.base._sample(key, shape))

    def _pull_back(self, u: Array) -> tuple[Array, Array]:
        if not self._shares_coordinates:
            return super()._pull_back(u)
        x, log_density = self.base._pull_back(self._sign * u)
        return self.map(x), log_density

    def _log_tails(self, x: Array) -> Pair:
        return self.map.log_tails(self.base, x)

    def _inverse(self, below: Array, above: Array) -> Array:
        if not self._shares_coordinates:
            return super()._inverse(below, above)
        rising = self._sign > 0
        return self.map(
            self.base._inverse(jnp.where(rising, below, above), jnp.where(rising, above, below))
        )

    def _guess(self, below: Array, above: Array) -> AnyArray:
        return self._possible()

    def _entropy(self) -> AnyArray:
        if self.event_shape or not self.map.one_to_one:
            return super()._entropy()

        def log_slope(x: Array) -> Array:
            return jnp.log(abs(with_slope(self.map.forward, x)[1]))

        return self.base._entropy() + self.base._expect_over(log_slope, self.batch_shape)

    def _information(self) -> Array:
        # A one-to-one map loses no information.
        return self.base._information() if self.map.one_to_one else super()._information()

    def _generating_range(self) -> tuple[AnyArray, AnyArray]:
        return -np.inf, np.inf


def _extremes(xp: Any, survey: Any) -> tuple[AnyArray, AnyArray]:
    """The least and the greatest value on any branch."""
    some = (survey.sign != 0)[:, None]
    return xp.where(some, survey.limits, np.inf).min((0, 1)), xp.where(
        some, survey.limits, -np.inf
    ).max((0, 1))


def require_density(kind: str, base: Any) -> None:
    if not isinstance(base, Distribution):
        raise TypeError(f"{kind} needs a jaxstat distribution as its base, but it got {base!r}.")
    base._check_as_part(kind, atoms=True)
    if has_atoms(base):
        raise TypeError(
            f"{kind} needs a law with a density, but {type(base).__name__} puts mass on single "
            "values. Use its expect method, dist.Sum, or dist.propagate."
        )
