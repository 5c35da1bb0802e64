"""A line cut into panels, which are halved until each holds a polynomial.

Arrays have the panels on their first axis, and a batch of separate integrals after it.
"""

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.polynomial import legendre

from jaxstat.runtime.precision import float_dtype
from jaxstat.special.derivatives import frozen

if TYPE_CHECKING:
    from jaxstat.dist.distribution import Distribution

T = TypeVar("T")

NODES = 24
RUNGS = 10
# How many panels are worked on at once, and how many there may be.
BLOCK, CAPACITY = 24, 288
_ROUNDS = 90


class Panels(NamedTuple):
    """Intervals, in no order. Unused ones have no width."""

    start: Float[Array, "panels *batch"]
    end: Float[Array, "panels *batch"]


def tolerances() -> tuple[float, float]:
    """The estimated error at which refinement stops, and that past which a result is NaN."""
    return (1e-10, 1e-7) if float_dtype() == np.float64 else (2e-5, 1e-3)


class Lobatto(NamedTuple):
    """Gauss-Lobatto on (0, 1). It has nodes at the ends, so no jump hides beside an edge."""

    nodes: np.ndarray
    weights: np.ndarray
    # Takes values at the nodes to Legendre coefficients.
    analysis: np.ndarray


@functools.cache
def lobatto() -> Lobatto:
    inner = legendre.Legendre.basis(NODES - 1).deriv().roots().real
    # Just inside the ends, as functions are often undefined at a median such as 0.
    nodes = np.concatenate([[-1 + 1e-13], inner, [1 - 1e-13]])
    analysis = np.linalg.inv(legendre.legvander(nodes, NODES - 1))
    return Lobatto((nodes + 1) / 2, analysis[0], analysis)


def padded(array: Any, ndim: int) -> Any:
    """The array with axes of length 1 added at its end."""
    return array.reshape(array.shape + (1,) * (ndim - array.ndim))


def ladder(law: "Distribution", ndim: int) -> Float[Array, "rungs *batch"]:
    """The median, and quantiles on each side whose tail probabilities square at each rung.

    Args:
        ndim: how many axes to give the batch.
    """
    limits = jnp.finfo(float_dtype())
    least = float(limits.tiny / limits.eps) * 1e-5
    tails = np.minimum(least ** (0.5 ** np.arange(RUNGS)), 0.4)
    below = padded(np.concatenate([tails, [0.5], 1 - tails[::-1]]).astype(limits.dtype), 1 + ndim)
    below = jnp.broadcast_to(below, np.broadcast_shapes(below.shape, law.batch_shape))
    # Both tails in one search, which is half as much to compile.
    rungs = law._inverse(below, below[::-1]) + law._invalid()
    median = rungs[RUNGS]
    low, high = law.support.bounds()
    # Squares of the rungs must not overflow.
    reach = jnp.clip(abs(median) / limits.eps, math.sqrt(limits.max) / 1e4, limits.max / 4)
    if not law.support.discrete:
        low += jnp.clip(limits.eps * abs(low), least, limits.max)
        high -= jnp.clip(limits.eps * abs(high), least, limits.max)
    rungs = jnp.where(jnp.isnan(rungs), median, rungs)
    rungs = jnp.clip(rungs, jnp.maximum(low, -reach), jnp.minimum(high, reach))
    return frozen(jnp.sort(rungs, axis=0) + 0 * median)


def between(
    law: "Distribution", median: Array, panels: Panels, fractions: Any
) -> tuple[Array, Array]:
    """Points part of the way across each panel, and the log of their slope in the fraction.

    They are evenly spaced in the log of the distance to the nearest of the support's ends and the
    median, in which a power law is a plain exponential. The fractions' axis comes first.
    """
    start, end = panels
    low, high = law.support.bounds()
    behind = start - jnp.where(median < start, median, low)
    ahead = jnp.where(median > end, median, high) - end
    behind, ahead = (jnp.where(gap > 0, gap, jnp.inf) for gap in (behind, ahead))
    forward, width = behind <= ahead, jnp.where(end > start, end - start, 1)
    gap = jnp.minimum(behind, ahead)
    linear = ~(width > 0.1 * gap)
    gap = jnp.where(linear, 1, gap)
    span = jnp.log(gap + width) - jnp.log(gap)
    fractions = padded(np.asarray(fractions, start.dtype), 1 + start.ndim)
    along = jnp.where(forward, fractions, 1 - fractions)
    log_slope = jnp.log(gap) + along * span
    offset = jnp.where(span < 30, gap * jnp.expm1(along * span), jnp.exp(log_slope) - gap)
    offset = jnp.where(linear, along * width, offset)
    points = jnp.clip(jnp.where(forward, start + offset, end - offset), start, end)
    return points, jnp.where(linear, jnp.log(width), log_slope + jnp.log(span))


def halfway(law: "Distribution", median: Array, panels: Panels) -> Array:
    """Where to cut each panel of a law."""
    middles = between(law, median, panels, [0.5])[0][0]
    return jnp.maximum(jnp.floor(middles), panels.start + 1) if law.support.discrete else middles


def carrier(law: "Distribution", knots: Float[Array, "2 *batch"]) -> Callable[[Array], Array]:
    """The identity, with derivatives that make points move with the support's ends and two knots.

    An integral over the moving points then has the right derivatives, if every jump and pole of
    its integrand is at an end, at a knot, or in a stretch between them that does not move.
    """
    if law.support.discrete:
        return unmoved
    low, high = (jnp.asarray(end, float_dtype()) for end in law.support.bounds())
    posts = [low, knots[0], knots[1], high]
    moves = [jnp.where(jnp.isfinite(post), post, 0) for post in posts]
    posts, moves = frozen(posts), [move - jax.lax.stop_gradient(move) for move in moves]

    def carry(points: Array) -> Array:
        def along(i: int) -> Array:
            width = posts[i + 1] - posts[i]
            share = jnp.where(width < jnp.inf, (points - posts[i]) / width, posts[i] == -jnp.inf)
            share = jnp.clip(jnp.nan_to_num(share), 0, 1)
            return (1 - share) * moves[i] + share * moves[i + 1]

        inner = jnp.where(points < posts[2], along(1), along(2))
        return points + jnp.where(points < posts[1], along(0), inner)

    return carry


def unmoved(points: Array) -> Array:
    return points


def spanning(found: Panels, marked: Array, median: Array) -> Float[Array, "2 *batch"]:
    """The ends of the least interval that holds the marked panels and the median."""
    start, end = (jnp.where(marked, each, median) for each in found)
    return jnp.stack([jnp.minimum(start.min(0), median), jnp.maximum(end.max(0), median)])


def refine(
    assess: Callable[[Panels], T],
    weigh: Callable[[T], Float[Array, "panels *batch integrals"]],
    halve: Callable[[Panels], Array],
    edges: Float[Array, "edges *batch"],
    capacity: int = CAPACITY,
) -> tuple[Panels, T]:
    """Halve the worst panels until their errors sum to the tolerance, or there is no more room.

    Args:
        assess: gives any facts about some panels. Those of an unused panel are zeros.
        weigh: takes the facts about all the panels to their relative errors.
        halve: gives a point inside each panel.
        edges: the first panels' edges, in order.

    Returns:
        The panels and the facts about them. Neither has a derivative.
    """
    target, batch, first = tolerances()[0], edges.shape[1:], len(edges) - 1
    block = max(BLOCK, first + first % 2)
    members = np.indices(batch, sparse=True)
    # Jitted so that it is traced once, for its shapes and for the loop.
    traced = jax.jit(lambda panels: frozen(assess(panels)))

    def advance(state: tuple[Any, ...]) -> tuple[Any, ...]:
        count, used, slots, pending, table = state
        panels, facts = table = jax.tree.map(
            lambda old, new: old.at[slots, *members].set(new, mode="drop"),
            table,
            (pending, traced(pending)),
        )
        errors = frozen(weigh(facts))
        # Only panels near the worst are split, so that room is not spent on rounding noise.
        worst = (errors > jnp.maximum(target / 64, 0.01 * errors.max(0))) & (errors.sum(0) > target)
        urgency = jnp.moveaxis(jnp.where(worst, errors, 0).max(-1, initial=0), 0, -1)
        urgency, chosen = jax.lax.top_k(urgency.astype(np.float32), block // 2)
        urgency, chosen = jnp.moveaxis(urgency, -1, 0), jnp.moveaxis(chosen, -1, 0)
        start, end = panels.start[chosen, *members], panels.end[chosen, *members]
        middle = frozen(halve(Panels(start, end)))
        split = (urgency > 0) & (middle > start) & (middle < end) & (count < _ROUNDS)
        fresh = used + jnp.cumsum(split, axis=0, dtype=np.int32) - 1
        split &= fresh < capacity
        slots = jnp.where(split, jnp.stack([chosen, fresh]), capacity).reshape(block, *batch)
        pending = Panels(jnp.concatenate([start, middle]), jnp.concatenate([middle, end]))
        return count + 1, used + split.sum(0, dtype=np.int32), slots, pending, table

    edges, index = frozen(edges), np.arange(block, dtype=np.int32)
    pending = Panels(edges[index.clip(max=first - 1)], edges[index.clip(max=first - 1) + 1])
    slots = padded(np.where(index < first, index, np.int32(capacity)), edges.ndim)
    blank = jax.tree.map(
        lambda fact: jnp.zeros((capacity, *fact.shape[1:]), fact.dtype), traced.eval_shape(pending)
    )
    unused = jnp.broadcast_to(edges[first // 2], (capacity, *batch))
    used, slots = jnp.full(batch, first, np.int32), jnp.broadcast_to(slots, (block, *batch))
    state = 0, used, slots, pending, (Panels(unused, unused), blank)
    return jax.lax.while_loop(lambda state: jnp.any(state[2] < capacity), advance, state)[-1]


def total(term: Callable[..., Array], wanted: Array, *arrays: Any, block: int = BLOCK) -> Array:
    """The sum of ``term(wanted, *arrays)`` over blocks of panels, less those with none wanted."""
    blocks = jax.tree.map(lambda x: x.reshape(-1, block, *x.shape[1:]), (wanted, *arrays))
    # Recomputed for a gradient, as all the blocks' nodes at once may not fit in memory.
    traced = jax.jit(jax.checkpoint(term))
    one = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), blocks)

    def add(so_far: Array, row: tuple[Any, ...]) -> tuple[Array, None]:
        return jax.lax.cond(row[0].any(), lambda: so_far + traced(*row), lambda: so_far), None

    return jax.lax.scan(add, jnp.zeros_like(traced.eval_shape(*one)), blocks)[0]
