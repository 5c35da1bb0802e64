"""Fixed-size rules for the mass of one panel: of the line, or of the whole numbers."""

import abc
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpy.polynomial import legendre

from jaxstat.dist.support import Interval
from jaxstat.runtime.arrays import AnyArray, as_float
from jaxstat.runtime.precision import float_dtype
from jaxstat.special.gauss import legendre_rule

FIRST_PANELS = 96
# Stands for the log of zero, whose derivatives would be NaN.
NOTHING = -1e30

Rule = tuple[np.ndarray, np.ndarray]


def _lobatto(size: int) -> Rule:
    last = legendre.Legendre.basis(size - 1)
    inner = last.deriv().roots().real
    nodes = np.concatenate([[-1], inner, [1]])
    return (nodes + 1) / 2, 1 / (size * (size - 1) * last(nodes) ** 2)


_GAUSS, _WIDE_GAUSS = (tuple(legendre_rule(size).T) for size in (16, 20))
_LOBATTO, _WIDE_LOBATTO = _lobatto(17), _lobatto(20)
# A sum less its integral is, at each end, -d/24 + 17 d^3/5760 - 367 d^5/967680 in the central
# differences d of the six terms round that end (Gauss's form of the Euler-Maclaurin formula).
_STENCIL = np.arange(-3.0, 3.0)
_CORRECTION = (
    -np.array([0, 0, -1, 1, 0, 0]) / 24
    + np.array([0, -1, 3, -3, 1, 0]) * 17 / 5760
    - np.array([-1, 5, -10, 10, -5, 1]) * 367 / 967680
)
_TERMS = 32
# Where the log of a term changes by less than this, that formula is right to 3e-12.
_GENTLE = 0.12


def log_sum(logs: Array, weights: Array) -> Array:
    """log(sum(weights exp(logs))) over the last axis, or `NOTHING` if that is not positive."""
    top = jax.lax.stop_gradient(logs.max(-1))
    total = jnp.sum(weights * jnp.exp(logs - top[..., None]), axis=-1)
    return jnp.where(total > 0, top + jnp.log(jnp.where(total > 0, total, 1)), NOTHING)


class Probe(NamedTuple):
    """Two opinions on each panel.

    Attributes:
        check: the log mass by another rule, which sees the panel's ends.
        slopes: of the log density, at rising points.
        noise: the relative error that rounding alone would cause.
        rough: whether the rule cannot be trusted, even if the two agree.
    """

    log_mass: Array
    check: Array
    slopes: Array
    noise: Array
    rough: Array


class Axis(abc.ABC):
    """A log density over a coordinate v, which runs from ``first`` to ``last``.

    Args:
        log_prob: of the values x, elementwise.
        rounding: the size of the terms that are added to give it.
    """

    discrete: bool
    first: AnyArray
    last: AnyArray

    def __init__(
        self,
        log_prob: Callable[[Array], Array],
        rounding: Callable[[Array], Array],
        support: Interval,
    ):
        self.log_prob, self.rounding = log_prob, rounding
        self.low, self.high = support.low, support.high
        self.limits = np.finfo(float_dtype())

    @abc.abstractmethod
    def value(self, v: Array) -> Array:
        """The value at a coordinate."""

    @abc.abstractmethod
    def cut(self, x: Array) -> Array:
        """The coordinate that parts the values up to ``x`` from those above it."""

    @abc.abstractmethod
    def first_edges(self) -> Array:
        """Edges that cover every order of magnitude."""

    @abc.abstractmethod
    def nodes(self, start: Array, stop: Array) -> tuple[Array, Array]:
        """The nodes and weights of each panel, along a new last axis."""

    @abc.abstractmethod
    def probe(self, start: Array, stop: Array) -> Probe: ...

    @abc.abstractmethod
    def halfway(self, start: Array, stop: Array) -> Array: ...

    @abc.abstractmethod
    def _log_density(self, v: Array) -> Array: ...

    def log_density(self, v: Array) -> Array:
        """Far out, a formula that overflows is taken for a density of zero."""
        logs = self._log_density(v)
        return jnp.where((logs > NOTHING) & (logs < np.inf), logs, NOTHING)

    def stretched(self, v: Array) -> tuple[Array, AnyArray]:
        """A coordinate in which a power of x is an exponential, and the log of dv over its step."""
        return self.cut(self.value(v)), 0.0

    def unstretched(self, w: Array) -> Array:
        return w

    def _noise(self, x: Array, logs: Array, sensitivity: Array) -> Array:
        """At the highest node: from the log density's terms, and from the rounding of x."""
        sizes = self.rounding(x) + jnp.abs(sensitivity)
        highest = (logs == logs.max(-1, keepdims=True)) & (sizes < np.inf)
        return self.limits.eps * jnp.where(highest, sizes, 0).max(-1)


class Line(Axis):
    """A continuous law. v is asinh(x), the log of the distance from a bound, or the log odds."""

    discrete = False

    def __init__(self, *arguments: AnyArray):
        super().__init__(*arguments)
        far = math.log(self.limits.max) - 5
        both = self.low is not None and self.high is not None
        log_width = jnp.log(self.high - self.low) if both else 0.0

        def reach(bound: AnyArray) -> AnyArray:
            if bound is None:
                return far
            # Nearer to a bound than this, too few floats are left to integrate over.
            nearest = jnp.maximum(jnp.abs(bound) * self.limits.eps**0.75, math.exp(-far))
            return jnp.clip(log_width - jnp.log(nearest), 2 if both else -far, far)

        self.first, self.last = jax.lax.stop_gradient((-reach(self.low), reach(self.high)))

    def value(self, v: Array) -> Array:
        if self.low is None:
            return jnp.sinh(v) if self.high is None else self.high - jnp.exp(-v)
        if self.high is None:
            return self.low + jnp.exp(v)
        odds = jnp.exp(jnp.where(v < 0, v, -v))
        gap = (self.high - self.low) * odds / (1 + odds)
        return jnp.where(v < 0, self.low + gap, self.high - gap)

    def cut(self, x: Array) -> Array:
        if self.low is None and self.high is None:
            return jnp.arcsinh(x)
        above: AnyArray = 0.0 if self.low is None else jnp.log(x - self.low)
        return above - (0.0 if self.high is None else jnp.log(self.high - x))

    def _log_density(self, v: Array) -> Array:
        x = self.value(v)
        if self.low is None and self.high is None:
            size = jnp.where(v < 0, -v, v)
            return self.log_prob(x) + size + jnp.log(0.5 + 0.5 * jnp.exp(-2 * size))
        # From x and not from v, so that near a bound it matches the x that was rounded.
        if self.low is None or self.high is None:
            slope = self.high - x if self.low is None else x - self.low
        else:
            slope = (x - self.low) * ((self.high - x) / (self.high - self.low))
        return self.log_prob(x) + jnp.log(slope)

    def first_edges(self) -> Array:
        reach = math.asinh(math.log(self.limits.max))
        edges = np.sinh(reach * np.arange(-1, 1.001, 2 / FIRST_PANELS).round(12))
        return jnp.clip(as_float(edges), self.first, self.last)

    def nodes(self, start: Array, stop: Array, rule: Rule = _GAUSS) -> tuple[Array, Array]:
        width = (stop - start)[..., None]
        return start[..., None] + width * as_float(rule[0]), width * as_float(rule[1])

    def halfway(self, start: Array, stop: Array) -> Array:
        return 0.5 * (start + stop)

    def probe(self, start: Array, stop: Array) -> Probe:
        (v, weights), (more, checking) = self.nodes(start, stop), self.nodes(start, stop, _LOBATTO)
        size, v = v.shape[-1], jnp.concatenate([v, more], axis=-1)
        (logs, x), (slopes, speed) = jax.jvp(
            lambda v: (self.log_density(v), self.value(v)), (v,), (jnp.ones_like(v),)
        )
        noise = self._noise(x, logs, slopes * (jnp.abs(v) + jnp.abs(x) / speed))
        masses = log_sum(logs[..., :size], weights), log_sum(logs[..., size:], checking)
        return Probe(*masses, slopes[..., size:], noise, jnp.zeros(start.shape, bool))


class Lattice(Axis):
    """A law on the whole numbers. A panel holds those from its start up to, but not, its stop.

    A short panel is summed term by term, and a long one by the Euler-Maclaurin formula.
    """

    discrete = True

    def __init__(self, *arguments: AnyArray):
        super().__init__(*arguments)
        self.far = 0.25 / float(self.limits.eps)
        self.first = -self.far if self.low is None else jax.lax.stop_gradient(self.low)
        self.last = self.far if self.high is None else jax.lax.stop_gradient(self.high) + 1

    def value(self, v: Array) -> Array:
        return v

    def cut(self, x: Array) -> Array:
        return jax.lax.stop_gradient(x) + 1

    def _log_density(self, v: Array) -> Array:
        return self.log_prob(jnp.clip(v, self.first, jnp.maximum(self.last - 1, self.first)))

    def stretched(self, v: Array) -> tuple[Array, AnyArray]:
        return jnp.arcsinh(v), jnp.log(jnp.hypot(1, v))

    def unstretched(self, w: Array) -> Array:
        return jnp.ceil(jnp.sinh(w))

    def first_edges(self) -> Array:
        steps = np.sinh(math.asinh(self.far) * np.linspace(-1, 1, FIRST_PANELS - 1)).round()
        centre = jnp.clip(0.0, self.first, self.last)
        return jnp.clip(centre + as_float([-np.inf, *steps, np.inf]), self.first, self.last)

    def nodes(self, start: Array, stop: Array, rule: Rule = _WIDE_GAUSS) -> tuple[Array, Array]:
        start, stop = start[..., None], stop[..., None]
        count, index = stop - start, as_float(np.arange(_TERMS))
        fractions = as_float(np.concatenate([rule[0], np.zeros(6), np.ones(6)]))
        offsets = as_float(np.concatenate([np.full(20, -0.5), _STENCIL, _STENCIL]))
        shares = as_float(np.pad(rule[1], (0, 12)))
        ends = as_float(np.concatenate([np.zeros(20), -_CORRECTION, _CORRECTION]))
        short, term = count <= _TERMS, jnp.maximum(jnp.minimum(index, count - 1), 0)
        return (
            start + jnp.where(short, term, count * fractions + offsets),
            jnp.where(short, index < count, count * shares + ends),
        )

    def halfway(self, start: Array, stop: Array) -> Array:
        return start + jnp.floor(0.5 * (stop - start))

    def probe(self, start: Array, stop: Array) -> Probe:
        v, weights = self.nodes(start, stop)
        more, checking = self.nodes(start, stop, _WIDE_LOBATTO)
        k = jnp.floor(more[..., :20:3] + 0.25)
        k = jnp.concatenate([k, stop[..., None] - 2], axis=-1)
        logs = self.log_density(jnp.concatenate([v, more, k, k + 0.5, k + 1], axis=-1))
        first, second, rest = jnp.split(logs, [_TERMS, 2 * _TERMS], axis=-1)
        here, between, following = jnp.split(rest, 3, axis=-1)
        slopes = following - here
        # The formula also needs the terms to join up smoothly between the whole numbers.
        bent = jnp.abs(between - 0.5 * (here + following)) > _GENTLE**2 / 8
        near_end = (start - self.first < _TERMS) | (self.last - stop < _TERMS)
        steep = jnp.any(bent | (jnp.abs(slopes) > _GENTLE), axis=-1)
        noise = self._noise(k, here, k * slopes)
        rough = (stop - start > _TERMS) & (near_end | (steep & (noise < _GENTLE**2 / 64)))
        # On a steep panel the formula may even be negative, so the largest term speaks for it.
        check = jnp.where(rough, logs.max(-1), log_sum(second, checking))
        return Probe(log_sum(first, weights), check, slopes, noise, rough)
