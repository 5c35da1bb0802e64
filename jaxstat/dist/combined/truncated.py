"""A law cut to an interval."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, PRNGKeyArray

from jaxstat.dist import variates
from jaxstat.dist.density import Shape
from jaxstat.dist.distribution import Distribution
from jaxstat.dist.support import Interval
from jaxstat.dist.wrappers import Derived
from jaxstat.runtime.arrays import AnyArray
from jaxstat.special.elementary import Pair, log1mexp, smaller_complemented
from jaxstat.special.gauss import legendre_rule

# Two tails whose logs differ by less than this are not subtracted, if the density is as flat.
_NARROW = 0.02


def log_between(law: Distribution, low: AnyArray | None, high: AnyArray | None) -> AnyArray:
    """log P(low < X <= high), where None is no end. It keeps its digits however narrow or far."""
    log, factor = _between(law, _end(law, low), _end(law, high))
    return log if low is None or high is None else log + jnp.log(factor)


def _end(law: Distribution, x: AnyArray | None) -> tuple[AnyArray, Pair] | None:
    """A point with its log tails."""
    if x is None:
        return None
    return jnp.floor(x) if law.support.discrete else x, law._whole_log_tails(x)


def _between(law: Distribution, first: Any, second: Any) -> Any:
    """The mass between two `_end`s as a log and a factor, which is the width if that is narrow."""
    if first is None:
        return 0.0 if second is None else second[1][0], 1.0
    if second is None:
        return first[1][1], 1.0
    (low, (below_low, above_low)), (high, (below_high, above_high)) = first, second
    # The difference is taken in whichever tail is the smaller.
    upper = above_low < below_high
    outer, inner = jnp.where(upper, above_low, below_high), jnp.where(upper, above_high, below_low)
    fall = jnp.where(outer == -jnp.inf, -jnp.inf, inner - outer)
    if law.support.discrete:
        return jnp.where(high - low == 1, law.log_prob(high), outer + log1mexp(fall)), 1.0

    close = fall > -_NARROW
    start = jnp.where(close, low, jax.lax.stop_gradient(law._possible()))
    width = jnp.where(close, high - low, 0)
    nodes, weights = legendre_rule(3).T.tolist()
    points = [start + width * node for node in nodes]
    first, middle, last = map(law.log_prob, points)
    narrow = close & (jnp.abs(first - middle) + jnp.abs(last - middle) < _NARROW)
    first, middle, last = (jnp.where(narrow, log, 0) for log in (first, middle, last))
    mean = weights[1] + weights[0] * (jnp.exp(first - middle) + jnp.exp(last - middle))
    # Far from 0 the nodes are rounded, which the slope between the outer two makes up for.
    shift = 0.5 * width - sum(w * (x - start) for w, x in zip(weights, points, strict=True))
    span = points[2] - points[0]
    rounding = jax.lax.stop_gradient(jnp.where(span > 0, (last - first) * shift / span, 0))
    direct = middle + rounding + jnp.log(mean)
    log = jnp.where(narrow, direct, outer + log1mexp(jnp.where(narrow, -1, fall)))
    return log, jnp.where(narrow, width, 1)


def check_on_line(kind: str, base: Distribution, atoms: bool = False) -> None:
    if not isinstance(base, Distribution) or base.event_shape or not base.normalized:
        raise TypeError(f"{kind} needs a proper jaxstat law on the line, but it got {base!r}.")
    base._check_as_part(kind, atoms)


class TruncatedDistribution(Derived):
    """Any law on the line, cut to the values from ``low`` to ``high`` and renormalised.

    Example:
        >>> round(float(dist.TruncatedDistribution(dist.Exponential(), high=2).cdf(1)), 6)
        0.731059
    """

    support: Interval

    def __init__(
        self, base: Distribution, low: ArrayLike | None = None, high: ArrayLike | None = None
    ):
        check_on_line(type(self).__name__, base)
        self.base, self.support = base, base.support.cut(low, high)

    def typical(self, offset: Array) -> Array:
        return self._typical_by_quantiles(offset)

    @property
    def _ends(self) -> tuple[AnyArray | None, AnyArray | None]:
        """What is kept is above the first and at most the second."""
        low, high = self.support.low, self.support.high
        return low - 1 if self.support.discrete and low is not None else low, high

    def _log_kept(self) -> AnyArray:
        return log_between(self.base, *self._ends)

    def _invalid(self) -> AnyArray:
        return self.base._invalid() + self.support.invalid()

    def _checked(self, log_density: Array) -> Array:
        return self.base._checked(log_density) + self.support.invalid()

    def _log_prob(self, x: Array) -> Array:
        # An end that the base's support leaves out is part of this one.
        return self.base.log_prob(x) - self._log_kept()

    def _log_tails(self, x: Array) -> Pair:
        low, here, high = (_end(self.base, end) for end in (self._ends[0], x, self._ends[1]))
        log, factor = _between(self.base, low, high)
        sides = _between(self.base, low, here), _between(self.base, here, high)
        return smaller_complemented(*sides, log + jnp.log(factor))

    def _uncut(self, below: Array, above: Array) -> Pair:
        """The base's probabilities either side of the quantile that has these."""
        (low, high), kept = self._ends, jnp.exp(self._log_kept())
        below = below * kept + (0 if low is None else self.base.cdf(low))
        return below, above * kept + (0 if high is None else self.base.sf(high))

    def _guess(self, below: Array, above: Array) -> AnyArray:
        tiny = jnp.finfo(below.dtype).tiny
        x = self.base._inverse(*(jnp.maximum(p, tiny) for p in self._uncut(below, above)))
        low, high = self.support.bounds()
        usable = self.support.discrete | ((low < x) & (x < high))
        return jnp.where(usable, x, self.support.interior(x.shape))

    def _sample(self, key: PRNGKeyArray, shape: Shape) -> Array:
        u = variates.uniform(key, shape)
        # The base's own quantiles serve, unless the kept mass is lost beside its neighbours.
        edge = jnp.minimum(*self._uncut(jnp.ones(()), jnp.ones(())))
        kept = jnp.exp(self._log_kept())
        return jax.lax.cond(
            jnp.all((kept > 1e-3 * edge) & (kept > np.sqrt(jnp.finfo(u.dtype).tiny))),
            lambda: jnp.clip(self.base._inverse(*self._uncut(u, 1 - u)), *self.support.bounds()),
            lambda: self._inverse(u, 1 - u),
        )
