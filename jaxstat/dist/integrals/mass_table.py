"""The tails, quantiles and moments of one scalar law, from a table of its mass in panels."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import stop_gradient
from jaxtyping import Array

from jaxstat.dist.integrals.mass_rules import FIRST_PANELS, NOTHING, Axis, log_sum
from jaxstat.runtime.arrays import as_float
from jaxstat.special.roots import implicit

_CAPACITY, _SPLITS = 1024, 16
# No panel may hold more than this, so that the smaller tail is never found by subtraction.
_LARGEST_SHARE = 1 / 16
# A tail beyond the table's depth is integrated until its density has fallen by this, in logs.
_FALL = 28.0
_NEWTON_STEPS, _MOST_STEPS = 8, 128


class _Panels(NamedTuple):
    """In no order. ``error`` is relative, and ``noise`` is the part that rounding explains."""

    start: Array
    stop: Array
    log_mass: Array
    error: Array
    noise: Array
    rough: Array
    peaked: Array


def _outward() -> Array:
    return as_float([-1, 1])


def _examine(axis: Axis, start: Array, stop: Array) -> _Panels:
    log_mass, check, slopes, noise, rough = axis.probe(start, stop)
    peaked = jnp.any((slopes[:, :-1] > 0) & (slopes[:, 1:] <= 0), axis=-1)
    error = jnp.minimum(jnp.abs(check - log_mass), 1)
    return _Panels(start, stop, jnp.maximum(log_mass, check), error, noise, rough, peaked)


def _refine(axis: Axis, depth: float) -> tuple[_Panels, Array]:
    """Halve panels until two rules agree on each. Also gives the worst error left over."""
    eps = float(axis.limits.eps)

    def pending(panels: _Panels) -> Array:
        width, heaviest = panels.stop - panels.start, panels.log_mass.argmax()
        share = panels.log_mass - jax.nn.logsumexp(panels.log_mass)
        doubtful = panels.rough | (panels.error > 8 * (eps**0.88 + panels.noise))
        # A peak between two nodes may be far higher than either, however low they are.
        hidden = panels.peaked & (panels.error > 0.01) & (panels.log_mass > NOTHING)
        wanted = (doubtful & ((share > -depth) | hidden)) | (share > math.log(_LARGEST_SHARE))
        middle = axis.halfway(panels.start, panels.stop)
        divisible = (panels.start < middle) & (middle < panels.stop)
        return wanted & divisible & (width > eps**2 * width[heaviest])

    def advance(state: tuple[_Panels, Array, Array]) -> tuple[_Panels, Array, Array]:
        panels, waiting, count = state
        # The first panels are examined here too, so that the rules are compiled only once.
        opening = count < FIRST_PANELS
        chosen = jnp.nonzero(waiting, size=_SPLITS, fill_value=_CAPACITY)[0].astype(count.dtype)
        chosen = jnp.where(opening, count + index, chosen)
        fresh = jnp.where(opening | (chosen < _CAPACITY), count + index + opening * _SPLITS, chosen)
        slots = jnp.concatenate([chosen, fresh])
        start, stop = panels.start[slots], panels.stop[slots]
        middle = axis.halfway(start[:_SPLITS], stop[:_SPLITS])
        start = jnp.where(opening, start, jnp.concatenate([start[:_SPLITS], middle]))
        stop = jnp.where(opening, stop, jnp.concatenate([middle, stop[:_SPLITS]]))
        panels = jax.tree.map(
            lambda old, new: old.at[slots].set(new, mode="drop"),
            panels,
            _examine(axis, start, stop),
        )
        added = jnp.where(opening, 2 * _SPLITS, jnp.sum(chosen < _CAPACITY))
        return panels, pending(panels), count + added.astype(count.dtype)

    def going(state: tuple[_Panels, Array, Array]) -> Array:
        _, waiting, count = state
        return (count < FIRST_PANELS) | (waiting.any() & (count + _SPLITS <= _CAPACITY))

    index = np.arange(_SPLITS, dtype=np.int32)
    edges = jnp.pad(axis.first_edges(), (0, _CAPACITY - FIRST_PANELS), mode="edge")
    zeros, no = jnp.zeros(_CAPACITY), jnp.zeros(_CAPACITY, bool)
    empty = _Panels(edges[:-1], edges[1:], zeros + NOTHING, zeros, zeros, no, no)
    panels, waiting, _ = jax.lax.while_loop(going, advance, (empty, no, jnp.int32(0)))
    return panels, jnp.max(jnp.where(waiting, jnp.maximum(panels.error, panels.rough), 0))


class MassTable:
    """The log mass below and above each edge of adaptive panels.

    Past the first and last edges, where floats run out, the density goes on as a power of x.
    Only the edges are found in a loop, so everything here can be differentiated.

    Args:
        axis: the density.
        frozen: the same density, without derivatives.
        deep: whether tails must be right down to the smallest float, or only as far as draws go.

    Attributes:
        log_total: the log of the whole mass. The tails are divided by it.
        error: the relative error of that, or of any panel that there was no room to refine.
        diverges: whether the density fails to fall off at an end.
    """

    def __init__(self, axis: Axis, frozen: Axis, deep: bool):
        self.axis, self.frozen, limits = axis, frozen, axis.limits
        self.depth = 60 - math.log(limits.tiny) if deep else 12 - math.log(limits.eps)
        panels, unresolved = _refine(frozen, self.depth)
        self.edges = jnp.append(jnp.sort(panels.start), axis.last)
        heaviest, rough_total = panels.log_mass.argmax(), jax.nn.logsumexp(panels.log_mass)
        self.safe = axis.halfway(panels.start[heaviest], panels.stop[heaviest])

        nodes, self.weights = axis.nodes(self.edges[:-1], self.edges[1:])
        ends = self.edges[np.array([0, -1])]
        ends = jnp.stack([ends, ends / 2 if axis.discrete else ends - _outward()])
        # Negligible nodes are left out, as their derivatives may overflow.
        v = jnp.append(nodes, ends)
        least = jnp.append(jnp.full(nodes.size, rough_total - self.depth - 60), jnp.full(4, -1e12))
        kept = frozen.log_density(v) > least
        v = jnp.where(kept, v, self.safe)
        logs = jnp.where(kept, axis.log_density(v), NOTHING)
        self.nodes, self.logs = (x[:-4].reshape(nodes.shape) for x in (v, logs))
        self.ends, self.falls, remainders, level = self._remainders(
            ends, logs[-4:].reshape(2, 2), rough_total
        )
        masses = jnp.concatenate([remainders[:1], log_sum(self.logs, self.weights), remainders[1:]])

        def add(total: Array, term: Array) -> tuple[Array, Array]:
            return (jnp.logaddexp(total, term),) * 2

        both = jnp.stack([masses, masses[::-1]], axis=-1)
        sums = jax.lax.scan(add, jnp.full(2, NOTHING, masses.dtype), both)[1]
        self.log_total = sums[-1, 0]
        self.below, self.above = sums[:-1, 0] - self.log_total, sums[-2::-1, 1] - self.log_total
        self.diverges = level.any() | (rough_total > 1e6)
        error = jnp.sum(jnp.exp(panels.log_mass - rough_total) * panels.error)
        self.error = jnp.where(rough_total > NOTHING / 2, error + unresolved, np.inf)

    def _remainders(self, v: Array, logs: Array, log_total: Array) -> tuple[Array, ...]:
        """For each end: where it is, the rate of decay, the log mass beyond, and if it is level.

        ``v`` holds the two ends, and then a point inside each.
        """
        axis, outward = self.axis, _outward()
        w, log_step = stop_gradient(self.frozen.stretched(v))
        # The whole numbers have nothing beyond a bound.
        is_open = np.array([not axis.discrete or bound is None for bound in (axis.low, axis.high)])
        present = is_open & (logs > NOTHING).all(axis=0)
        logs = jnp.where(present, logs + log_step, 0)
        falls = (logs[1] - logs[0]) / jnp.where(present, outward * (w[0] - w[1]), 1)
        falling = falls > axis.limits.eps**0.6
        level = present & ~falling & (logs[0] > log_total - self.depth)
        falls = jnp.where(falling, falls, 1)
        edge = self._stretched_cut(v[0])
        remainders = logs[0] - jnp.log(falls) - falls * outward * (edge - w[0])
        return edge, falls, jnp.where(falling, remainders, NOTHING), level

    def _stretched_cut(self, v: Array) -> Array:
        return self.axis.stretched(v)[0] if self.axis.discrete else v

    def _panel_tail(self, v: Array, panel: Array, lower: Array) -> Array:
        """The log of the chosen tail at a point of a panel."""
        start = jnp.where(lower, self.edges[panel], v)
        stop = jnp.where(lower, v, self.edges[panel + 1])
        outer = jnp.where(lower, self.below[panel], self.above[panel + 1])
        return self._with_part(outer, start, stop)

    def _with_part(self, outer: Array, start: Array, stop: Array) -> Array:
        """log(exp(outer) + the mass from start to stop), smooth even where that part is empty."""
        nodes, weights = self.axis.nodes(start, stop)
        logs = self.axis.log_density(nodes) - self.log_total
        if self.axis.discrete:
            logs = jnp.where(weights == 0, NOTHING, logs)
        top = stop_gradient(jnp.maximum(logs.max(-1), outer))
        total = jnp.exp(outer - top) + jnp.sum(weights * jnp.exp(logs - top[..., None]), axis=-1)
        return jnp.where(total > 0, top + jnp.log(jnp.where(total > 0, total, 1)), NOTHING)

    def log_tails(self, x: Array) -> tuple[Array, Array]:
        """log P(X <= x) and log P(X > x)."""
        axis, cut = self.axis, self.axis.cut(x)
        under, over = cut < axis.first, cut > axis.last
        v = jnp.where(under | over, self.safe, cut)
        panel = jnp.minimum(jnp.searchsorted(self.edges, v, side="right") - 1, _CAPACITY - 1)
        lower = self.below[panel] < self.above[panel]
        near = jnp.where(lower, self.edges[panel], self.edges[panel + 1])
        outer = jnp.where(lower, self.below[panel], self.above[panel + 1])

        # Below the table's depth panels are coarse, so the tail is integrated afresh from x.
        deep = jnp.where(lower, self.below[panel + 1], self.above[panel]) < 30 - self.depth
        far = self._fallen(stop_gradient(v), lower)
        near = jnp.where(deep, far, near)
        past = jnp.where(lower, self.below[0], self.above[-1])
        outer = jnp.where(
            deep, jnp.where((far == axis.first) | (far == axis.last), past, NOTHING), outer
        )
        tail = self._with_part(outer, jnp.where(lower, near, v), jnp.where(lower, v, near))

        w = self._stretched_cut(cut)
        tail = jnp.where(under, self.below[0] - self.falls[0] * (self.ends[0] - w), tail)
        tail = jnp.where(over, self.above[-1] - self.falls[1] * (w - self.ends[1]), tail)
        lower = under | (lower & ~over)
        tail, other = jnp.where(tail > NOTHING / 2, tail, -np.inf), jnp.log1p(-jnp.exp(tail))
        return jnp.where(lower, tail, other), jnp.where(lower, other, tail)

    def _fallen(self, v: Array, lower: Array) -> Array:
        """The point, outward from ``v``, where the density has become negligible beside it."""
        axis = self.frozen
        if axis.discrete:
            slope = jnp.subtract(*axis.log_density(jnp.stack([v, v - 1])))
        else:
            slope = jax.jvp(axis.log_density, (v,), (jnp.ones_like(v),))[1]
        length = _FALL / jnp.fmax(jnp.abs(slope), axis.limits.tiny)
        length = jnp.maximum(jnp.ceil(length), 32) if axis.discrete else length
        return jnp.clip(jnp.where(lower, v - length, v + length), axis.first, axis.last)

    def inverse(self, below: Array, above: Array) -> Array:
        """The least value with these probabilities up to it and above it."""
        axis, lower = self.axis, below < above
        target, sign = jnp.log(jnp.where(lower, below, above)), jnp.where(lower, 1, -1)
        if axis.discrete:
            # Rounding must not carry the quantile of cdf(k) on to k + 1.
            target = stop_gradient(target - sign * 64 * axis.limits.eps * (1 - target))
        # One search serves both tails: the lower one's logs, then the upper one's, turned round.
        ranks = jnp.where(self.below < self.above, self.below, -self.above)
        panel = jnp.searchsorted(stop_gradient(ranks), stop_gradient(sign * target)) - 1
        under, over = panel < 0, panel >= _CAPACITY
        beyond = jnp.where(
            under,
            self.ends[0] - (self.below[0] - target) / self.falls[0],
            self.ends[1] + (self.above[-1] - target) / self.falls[1],
        )
        panel = jnp.clip(panel, 0, _CAPACITY - 1)
        start, stop = self.edges[panel], self.edges[panel + 1]
        left = jnp.where(lower, self.below[panel], self.above[panel])
        right = jnp.where(lower, self.below[panel + 1], self.above[panel + 1])
        fraction = jnp.clip(jnp.nan_to_num((target - left) / (right - left)), 0, 1)
        guess = stop_gradient(start + fraction * (stop - start))

        def excess(v: Array) -> Array:
            return sign * (self._panel_tail(v, panel, lower) - target)

        def solve(excess: Callable[[Array], Array], guess: Array) -> Array:
            return self._search(excess, guess, start, stop, sign, stop_gradient(target))

        if axis.discrete:
            root = stop_gradient(solve(lambda v: stop_gradient(excess(v)), guess))
            return jnp.where(under | over, axis.unstretched(stop_gradient(beyond)), root) - 1
        root = implicit(excess, lambda: solve(excess, guess), guess)
        return axis.value(jnp.where(under | over, beyond, root))

    def _search(
        self,
        excess: Callable[[Array], Array],
        guess: Array,
        start: Array,
        stop: Array,
        sign: Array,
        target: Array,
    ) -> Array:
        """Newton's method inside a bracket, which falls back on halving."""
        axis, log_total = self.frozen, stop_gradient(self.log_total)

        def advance(state: tuple[Array, ...]) -> tuple[Array, ...]:
            v, low, high, done, steps = state
            gap = excess(v)
            low, high = jnp.where(gap < 0, v, low), jnp.where(gap < 0, high, v)
            newton = v - gap * jnp.exp(target + sign * gap + log_total - axis.log_density(v))
            if axis.discrete:
                newton = jnp.clip(jnp.ceil(newton), low + 1, high - 1)
                finished, answer = high - low <= 1, high
            else:
                # The error after this step is about the square of the gap.
                finished = jnp.abs(gap) < axis.limits.eps**0.55
                finished |= high - low <= 4 * axis.limits.eps * jnp.abs(v)
                answer = jnp.clip(jnp.where(jnp.isnan(newton), v, newton), low, high)
            trusted = (low < newton) & (newton < high) & (steps < _NEWTON_STEPS)
            following = jnp.where(trusted, newton, axis.halfway(low, high))
            following = jnp.where(done, v, jnp.where(finished, answer, following))
            return following, low, high, done | finished | jnp.isnan(gap), steps + 1

        guess = jnp.maximum(jnp.ceil(guess), start + 1) if axis.discrete else guess
        state: tuple[Array, ...] = guess, start, stop, jnp.zeros(guess.shape, bool), jnp.int32(0)
        return jax.lax.while_loop(lambda s: ~s[3].all() & (s[4] < _MOST_STEPS), advance, state)[0]

    def expect(self, function: Callable[[Array], Array]) -> Array:
        """The mean of a smooth function: infinite if it diverges, and NaN if it nearly does."""
        axis, live = self.axis, (self.logs > self.log_total - self.depth) & (self.weights != 0)
        x = axis.value(self.nodes)
        live &= jnp.isfinite(function(stop_gradient(x)))
        values = function(jnp.where(live, x, axis.value(self.safe)))
        # In two halves, as far out the density underflows before its product with a power does.
        root = jnp.exp(0.5 * jnp.where(live, self.logs - self.log_total, NOTHING))
        terms = values * root * root
        total = jnp.sum(self.weights * terms)
        bounded = np.array([axis.low is not None, axis.high is not None])
        if not axis.discrete:
            beyond = jnp.exp(jnp.stack([self.below[0], self.above[-1]]))
            ends = jnp.where(bounded & (beyond > 0), self.edges[np.array([0, -1])], self.safe)
            total += jnp.sum(bounded * beyond * function(axis.value(ends)))

        sizes = stop_gradient(terms * jnp.exp(axis.stretched(self.nodes)[1])).ravel()
        places = self.nodes.ravel()
        extremes = jnp.where(live.ravel(), jnp.stack([-places, places]), -np.inf).argmax(axis=-1)
        outermost = sizes[extremes] * (~bounded if axis.discrete else 1)
        largest = jnp.abs(sizes).max()
        growing = jnp.abs(outermost) > 0.5 * largest
        slow = ~bounded & (jnp.abs(outermost) > axis.limits.eps**0.5 * largest)
        return total + jnp.where(growing, outermost * np.inf, jnp.where(slow, np.nan, 0)).sum()
