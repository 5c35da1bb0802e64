"""A scalar law cut into panels, which quadrature refines until each holds a polynomial.

A panel's mass comes from the cdf, and only its spread within the panel from the density. The two
must agree, so no narrow peak of the law can hide between the nodes. Arrays have the panels on
their first axis and the law's batch after it. Unused panels are empty, and come last.
"""

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.polynomial import legendre

from jaxstat.runtime.precision import float_dtype

if TYPE_CHECKING:
    from jaxstat.dist.distribution import Distribution

T = TypeVar("T")
Edges = Float[Array, "edges *batch"]

NODES = 24
RUNGS = 10
CAPACITY = 256
_ROUNDS = 80


def tolerances() -> tuple[float, float]:
    """The estimated error at which refinement stops, and that past which a result is NaN."""
    return (1e-10, 1e-7) if float_dtype() == np.float64 else (2e-5, 1e-3)


class Rule(NamedTuple):
    """Gauss-Lobatto on (0, 1). It has nodes at the ends, so no jump hides beside an edge."""

    nodes: np.ndarray
    weights: np.ndarray
    # Takes values at the nodes to Legendre coefficients.
    analysis: np.ndarray


@functools.cache
def lobatto() -> Rule:
    inner = legendre.Legendre.basis(NODES - 1).deriv().roots().real
    # Just inside the ends, as functions are often undefined at a median such as 0.
    nodes = np.concatenate([[-1 + 1e-13], inner, [1 - 1e-13]])
    analysis = np.linalg.inv(legendre.legvander(nodes, NODES - 1))
    return Rule((nodes + 1) / 2, analysis[0], analysis)


def padded(array: Any, ndim: int) -> Any:
    """The array with axes of length 1 added at its end."""
    return array.reshape(array.shape + (1,) * (ndim - array.ndim))


def frozen(tree: T) -> T:
    """A law, or any pytree, that passes on no derivative."""
    return jax.tree.map(lambda x: jax.lax.stop_gradient(x) if eqx.is_array(x) else x, tree)


@jax.custom_jvp
def differentiated_as(value: Array, twin: Array) -> Array:
    """``value``, with the derivatives of an equal ``twin``, which is compiled only for those."""
    return value


differentiated_as.defjvp(lambda primals, tangents: (primals[1], tangents[1]))


def ladder(law: "Distribution") -> Edges:
    """The median, and quantiles on each side whose tail probabilities square at each rung."""
    limits = jnp.finfo(float_dtype())
    least = float(limits.tiny / limits.eps) * 1e-5
    tails = np.append(least ** (0.5 ** np.arange(RUNGS)), 0.5).clip(max=0.5)
    tails = padded(tails, 1 + len(law.batch_shape))
    # Both calls have one shape, so that they can share what is compiled.
    below, above = law.icdf(tails), law.isf(tails)[-2::-1]
    median = below[-1]
    low, high = law.support.bounds()
    reach = jnp.clip(abs(median) / limits.eps, math.sqrt(limits.max) / 1e4, limits.max / 4)
    if not law.support.discrete:
        low = jnp.where(jnp.isfinite(low), low + jnp.maximum(limits.eps * abs(low), least), low)
        high = jnp.where(
            jnp.isfinite(high), high - jnp.maximum(limits.eps * abs(high), least), high
        )
    rungs = jnp.concatenate([below, above])
    rungs = jnp.where(jnp.isnan(rungs), median, rungs)
    rungs = jnp.clip(rungs, jnp.maximum(low, -reach), jnp.minimum(high, reach))
    return jnp.sort(rungs, axis=0) + jnp.where(jnp.isfinite(median), 0, jnp.nan)


def between(
    law: "Distribution", median: Array, edges: Edges, fractions: Any
) -> tuple[Array, Array]:
    """Points part of the way across each panel, and the log of their slope in the fraction.

    They are evenly spaced in the log of the distance to the nearest of the support's ends and the
    median, in which a power law is a plain exponential. The fractions' axis comes first.
    """
    start, end = edges[:-1], edges[1:]
    low, high = law.support.bounds()
    behind = start - jnp.where(median < start, median, low)
    ahead = jnp.where(median > end, median, high) - end
    behind, ahead = (jnp.where(gap > 0, gap, jnp.inf) for gap in (behind, ahead))
    forward, width = behind <= ahead, jnp.where(end > start, end - start, 1)
    gap = jnp.minimum(behind, ahead)
    linear = ~(width > 1e-3 * gap)
    gap = jnp.where(linear, 1, gap)
    span = jnp.log(gap + width) - jnp.log(gap)
    fractions = padded(np.asarray(fractions), 1 + edges.ndim)
    along = jnp.where(forward, fractions, 1 - fractions)
    log_slope = jnp.log(gap) + along * span
    offset = jnp.where(span < 30, gap * jnp.expm1(along * span), jnp.exp(log_slope) - gap)
    offset = jnp.where(linear, along * width, offset)
    points = jnp.clip(jnp.where(forward, start + offset, end - offset), start, end)
    return points, jnp.where(linear, jnp.log(width), log_slope + jnp.log(span))


def masses(below: Array, above: Array) -> Array:
    """The mass of each panel, from whichever tail at its edges is the smaller."""
    return jnp.where(below[1:] < above[:-1], below[1:] - below[:-1], above[:-1] - above[1:])


def shares(log_density: Array, weights: Array) -> tuple[Array, Array]:
    """The density at the nodes scaled to a mass of 1 in each panel, and the mass that it had."""
    seen = jnp.isfinite(log_density) & (weights != 0)
    top = jax.lax.stop_gradient(jnp.max(jnp.where(seen, log_density, -jnp.inf), axis=0))
    empty = top == -jnp.inf
    scaled = jnp.exp(jnp.where(seen, log_density - jnp.where(empty, 0, top), 0))
    scaled = jnp.where(seen | empty, scaled, 0)
    total = jnp.sum(weights * scaled, axis=0)
    return scaled / jnp.where(total == 0, 1, total), total * jnp.exp(top)


def carried(law: "Distribution", points: Array) -> Array:
    """The same points, made to move with the support's ends when those are differentiated."""
    if law.support.discrete:
        return points
    ends = [jnp.asarray(end, float_dtype()) for end in law.support.bounds()]
    low, high = frozen(ends)
    finite = [jnp.isfinite(low), jnp.isfinite(high)]
    moves = [jnp.where(known, end, 0) for known, end in zip(finite, ends, strict=True)]
    moves = [move - jax.lax.stop_gradient(move) for move in moves]
    share = jnp.where(finite[0] & finite[1], (points - low) / (high - low), finite[1])
    return points + (1 - share) * moves[0] + share * moves[1]


def refine(
    assess: Callable[[Edges], tuple[Array, T]], halve: Callable[[Edges], Array], edges: Edges
) -> tuple[Edges, T]:
    """Halve the worst panels until their errors sum to the tolerance, or there is no more room.

    Args:
        assess: gives the panels' errors, with a last axis for the integrals, and anything else.
        halve: gives a point inside each panel.
        edges: where to start.

    Returns:
        The last edges, and what ``assess`` made of them. Neither has a derivative.
    """
    target = tolerances()[0]

    def packed(points: Array, last: Array) -> Edges:
        return jnp.minimum(jnp.sort(points, axis=0)[: CAPACITY + 1], last)

    def advance(state: tuple[Any, ...]) -> tuple[Any, ...]:
        count, _, edges, _ = state
        errors, found = frozen(assess(edges))
        middles = halve(edges)
        errors = jnp.where(((middles > edges[:-1]) & (middles < edges[1:]))[..., None], errors, 0)
        # Only panels near the worst are split, so that room is not spent on rounding noise.
        worst = errors > jnp.maximum(target / 64, 0.01 * errors.max(0))
        split = jnp.any(worst & (errors.sum(0) > target), axis=-1)
        room = jnp.sum(edges[1:] == edges[:-1], axis=0)
        split &= (jnp.cumsum(split, axis=0) <= room) & (count < _ROUNDS)
        edges = packed(jnp.concatenate([edges, jnp.where(split, middles, jnp.inf)]), edges[-1])
        return count + 1, split.any(), frozen(edges), found

    distinct = jnp.where(edges[1:] > edges[:-1], edges[1:], jnp.inf)
    spare = jnp.full((CAPACITY, *edges.shape[1:]), jnp.inf)
    edges = frozen(packed(jnp.concatenate([edges[:1], distinct, spare]), edges[-1]))
    # Jitted so that it is traced once, for its shapes and for the loop.
    assess = jax.jit(assess)
    blank = jax.tree.map(jnp.zeros_like, assess.eval_shape(edges)[1])
    return jax.lax.while_loop(lambda state: state[1], advance, (0, True, edges, blank))[2:]
