"""Expectations under a scalar law, by adaptive quadrature or summation over its panels."""

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpy.polynomial import legendre

from jaxstat.dist import panels
from jaxstat.dist.panels import NODES, RUNGS, Edges, frozen, padded
from jaxstat.dist.remainder import PROBES, extrapolate, remainder
from jaxstat.runtime.arrays import is_traced
from jaxstat.runtime.precision import float_dtype, matmul

if TYPE_CHECKING:
    from jaxstat.dist.distribution import Distribution

Function = Callable[[Array], Any]

# A discrete law whose bulk has at most this many values is summed term by term.
_FEW = 2048
# The Legendre coefficients that measure what the nodes fail to resolve.
_LAST = 3


def expect(law: "Distribution", function: Function) -> Array:
    """E function(X): infinite where it diverges, and NaN where it is undefined or unresolved.

    Args:
        law: a scalar law, with any batch shape.
        function: takes values shaped (nodes, *batch_shape). It may add axes at the end.
    """
    value, error, size = integrate(law, function)
    # A factor, so that the derivatives of an unresolved integral are NaN too.
    return value * jnp.where(
        (error <= panels.tolerances()[1] * size) | jnp.isinf(value), 1, jnp.nan
    )


def integrate(law: "Distribution", function: Function) -> tuple[Array, Array, Array]:
    """E function(X), its estimated error, and E |function(X)|."""
    if law.event_shape:
        raise TypeError(
            f"Quadrature needs a law of single numbers, but {type(law).__name__}'s values have "
            f"shape {law.event_shape}. Average over draws instead."
        )
    with jax.numpy_rank_promotion("allow"):
        function = functools.partial(_evaluate, function, law.batch_shape)
        low, high = bounds = law.support.bounds()
        if law.support.discrete and not is_traced(bounds) and np.max(high) - np.min(low) < _FEW:
            return _term_by_term(law, function, np.arange(np.min(low), np.max(high) + 1))
        return _adaptive(law, function)


def _evaluate(function: Function, batch: tuple[int, ...], points: Array) -> Array:
    """The function at points with any leading axes, as floats or complex numbers."""
    leading = points.shape[: points.ndim - len(batch)]
    flat = points.reshape(math.prod(leading), *batch)
    values = jnp.asarray(function(flat))
    values = jnp.broadcast_to(values, flat.shape) if values.ndim == 0 else values
    if values.shape[: flat.ndim] != flat.shape:
        raise ValueError(
            f"The function must act on each value separately, and add any axes at the end, but "
            f"it took shape {flat.shape} to {values.shape}."
        )
    values = values.astype(jnp.promote_types(values.dtype, float_dtype()))
    return values.reshape(*leading, *values.shape[1:])


def _term_by_term(
    law: "Distribution", function: Function, counts: np.ndarray
) -> tuple[Array, Array, Array]:
    shape = (len(counts), *law.batch_shape)
    points = jnp.broadcast_to(padded(counts.astype(float_dtype()), len(shape)), shape)
    values = function(points)
    mass = padded(jnp.exp(law.log_prob(points)), values.ndim)
    terms = mass * jnp.where((mass == 0) & ~jnp.isfinite(values), 0, values)
    return terms.sum(0), jnp.zeros(terms.shape[1:]), abs(terms).sum(0)


class _Nodes(NamedTuple):
    """Each panel's rule. ``roughness`` takes values at the nodes to their last coefficients."""

    points: Array
    log_slope: Array
    weights: Array
    roughness: Callable[[Array], Array]


def _continuous_nodes(law: "Distribution", median: Array, edges: Edges) -> _Nodes:
    rule = panels.lobatto()
    points, log_slope = panels.between(law, median, edges, rule.nodes)

    def roughness(values: Array) -> Array:
        last = matmul(rule.analysis[-_LAST:], values.reshape(NODES, -1))
        return abs(last).sum(0).reshape(values.shape[1:])

    return _Nodes(points, log_slope, jnp.asarray(padded(rule.weights, points.ndim)), roughness)


@functools.cache
def _grid_means() -> np.ndarray:
    """Row j takes powers of 1 / n^2 to the mean of Legendre's P_j at the middles of n cells.

    This is Euler and Maclaurin's series, (h D) / sinh(h D) for the half width h of a cell.
    """
    orders = np.arange(NODES // 2)
    sinh = np.array([1 / math.factorial(2 * k + 1) for k in orders])
    series = np.linalg.inv(np.tril(sinh[abs(orders[:, None] - orders)]))[:, 0]
    means = [legendre.legder(np.eye(NODES), 2 * k)[0] for k in orders]
    return np.stack(means, axis=1) * series


def _whole_nodes(edges: Edges) -> _Nodes:
    """Whole numbers in each panel (start, end], weighted to sum a polynomial over all of them."""
    start, count = edges[:-1], edges[1:] - edges[:-1]
    index = padded(np.arange(NODES), 1 + edges.ndim)
    exact, cells = count <= NODES, jnp.maximum(count, NODES)
    offsets = index + jnp.round((cells - NODES) * padded(panels.lobatto().nodes, index.ndim))
    place = jnp.moveaxis((2 * offsets + 1) / cells - 1, 0, -1)
    # P_j(cos a) is a sum of cosines, which makes a far smaller program than the recurrence.
    chebyshev = jnp.cos(jnp.arccos(place)[..., None, :] * np.arange(NODES)[:, None])
    powers = cells[..., None] ** -(2.0 * np.arange(NODES // 2))
    means = matmul(powers, (_chebyshev_in_legendre() @ _grid_means()).T)
    last = np.broadcast_to(np.eye(NODES)[:, -_LAST:], (*means.shape, _LAST))
    rows = jnp.linalg.solve(chebyshev, jnp.concatenate([means[..., None], last], axis=-1))
    rows = jnp.moveaxis(rows, (-1, -2), (0, 1))

    def roughness(values: Array) -> Array:
        last = jnp.sum(padded(jnp.where(exact, 0, rows[1:]), values.ndim + 1) * values, axis=1)
        return abs(last).sum(0)

    weights = jnp.where(exact, (index < count) / NODES, rows[0])
    return _Nodes(jnp.minimum(start + 1 + offsets, edges[1:]), jnp.log(cells), weights, roughness)


@functools.cache
def _chebyshev_in_legendre() -> np.ndarray:
    nodes = 2 * panels.lobatto().nodes - 1
    return (panels.lobatto().analysis @ np.polynomial.chebyshev.chebvander(nodes, NODES - 1)).T


def _adaptive(law: "Distribution", function: Function) -> tuple[Array, Array, Array]:
    fixed, discrete = frozen(law), law.support.discrete
    rungs = frozen(panels.ladder(fixed))
    median = rungs[RUNGS]
    probes, sides = _probe(fixed, function, rungs)
    start, stop = sides[0].limit - discrete, sides[1].limit
    ends = sides[0].value + sides[1].value
    narrow = rungs[-5] - rungs[4] < _FEW
    negligible = jnp.finfo(float_dtype()).eps / 100

    def nodes(edges: Edges) -> _Nodes:
        return _whole_nodes(edges) if discrete else _continuous_nodes(fixed, median, edges)

    def halve(edges: Edges) -> Array:
        middles = panels.between(fixed, median, edges, [0.5])[0][0]
        return jnp.maximum(jnp.floor(middles), edges[:-1] + 1) if discrete else middles

    def kept(edges: Edges, values: Array, weights: Array) -> Array:
        edges = padded(edges, values.ndim - 1)
        inside = (edges[:-1] >= start) & (edges[1:] <= stop) & (edges[1:] > edges[:-1])
        return jnp.where(inside & (padded(weights, values.ndim) != 0), values, 0)

    def assess(edges: Edges) -> tuple[Array, tuple[Array, ...]]:
        rule = nodes(edges)
        mass = panels.masses(fixed.cdf(edges), fixed.sf(edges))
        density, seen = panels.shares(fixed.log_prob(rule.points) + rule.log_slope, rule.weights)
        values = kept(edges, function(rule.points), rule.weights * ((mass > 0) | (seen > 0)))
        values = jnp.where(padded(density == 0, values.ndim) & ~jnp.isfinite(values), 0, values)
        weights, density = (padded(each, values.ndim) for each in (rule.weights, density))
        mass, seen = (padded(each, values.ndim - 1) for each in (mass, seen))
        means = jnp.sum(weights * density * values, axis=0)
        sizes = abs(mass) * jnp.sum(abs(weights * density * values), axis=0)
        centred = jnp.where(weights != 0, values - means, 0)
        spread, missed = abs(centred).max(0), jnp.minimum(abs(mass - seen), abs(mass))
        errors = abs(mass) * rule.roughness(density * centred) + missed * spread
        size = sizes.sum(0) + abs(sides[0].value) + abs(sides[1].value)
        hopeful = jnp.isfinite(size + sides[0].error + sides[1].error) & (size > 0)
        weighed = jnp.where(hopeful, jnp.stack([errors, sizes]) / size, 0)
        worst, largest = weighed.reshape(2, *edges[1:].shape, -1)
        mass = mass.reshape(worst.shape[:-1])
        matters = (mass > negligible) | (largest > negligible).any(-1)
        if discrete:
            coarse = narrow & (mass > negligible) & (jnp.diff(edges, axis=0) > NODES)
            worst = jnp.where(coarse[..., None], 1, worst)
        total = jnp.sum(padded(mass, means.ndim) * means, axis=0)
        return worst, (total, errors.sum(0), size, matters)

    first = rungs.at[0].add(-1) if discrete else rungs
    edges, (total, error, size, matters) = panels.refine(assess, halve, first)

    # The same sum once more, for its derivatives. Points that add nothing move to the median, as
    # the derivatives out there may overflow.
    def moved(points: Array, wanted: Array) -> Array:
        return panels.carried(law, jnp.where(wanted, points, safe))

    rule = nodes(edges)
    safe = jnp.take_along_axis(rule.points[NODES // 2], jnp.argmax(matters, 0)[None], axis=0)[0]
    safe = median if discrete else safe
    needed = jnp.pad(matters, [(1, 1)] + [(0, 0)] * median.ndim)
    at_edges, points = moved(edges, needed[1:] | needed[:-1]), moved(rule.points, matters)
    mass = jnp.where(matters, panels.masses(law.cdf(at_edges), law.sf(at_edges)), 0)
    density = panels.shares(law.log_prob(points) + rule.log_slope, rule.weights)[0]
    weights = mass * rule.weights * density
    values = kept(edges, function(points), weights)
    twin = jnp.sum(padded(weights, values.ndim) * values, axis=(0, 1))
    for side, outermost, log_tail in zip(sides, probes, (law.log_cdf, law.log_sf), strict=True):
        counts = jnp.isfinite(side.value) & (abs(side.value) > negligible * size)
        if not discrete:
            points = moved(outermost, counts.reshape(*median.shape, -1).any(-1))
            values = jnp.where(counts, function(points), 1)
            twin += jnp.where(
                counts, extrapolate(padded(log_tail(points), values.ndim), values)[0], 0
            )
    total = jnp.where(jnp.isinf(ends) & ~jnp.isnan(total), ends, total + ends)
    twin = jnp.where(jnp.isfinite(total), twin, total) * jnp.where(
        jnp.isfinite(total), 1, abs(total)
    )
    return panels.differentiated_as(total, twin), error + sides[0].error + sides[1].error, size


def _probe(law: "Distribution", function: Function, rungs: Edges) -> tuple[list[Array], list[Any]]:
    """For each side, the outermost probes and the remainder beyond them."""
    fractions = [*(1 - np.array(PROBES)), *PROBES]
    points = panels.between(law, rungs[RUNGS], rungs, fractions)[0]
    points = points.at[2].set(rungs[:-1]).at[5].set(rungs[1:])
    points = jnp.round(points) if law.support.discrete else points
    # Each side runs across the whole ladder, as half of a law may be piled against one end.
    points = jnp.stack([points[:3, ::-1], points[3:]])
    is_open = jnp.stack([jnp.diff(rungs, axis=0)[::-1] > 0, jnp.diff(rungs, axis=0) > 0])
    shifted = points.at[0].add(-1) if law.support.discrete else points
    log_tails = jnp.stack([law.log_cdf(shifted)[0], law.log_sf(shifted)[1]])
    values = frozen(function(points))
    sides = [remainder(points[i], log_tails[i], values[i], is_open[i]) for i in range(2)]
    index = padded(jnp.arange(2 * RUNGS), rungs.ndim)
    last = jnp.max(jnp.where(is_open, index, 0), axis=1)
    outermost = [jnp.sum(jnp.where(index == last[i], points[i], 0), axis=1) for i in range(2)]
    return outermost, frozen(sides)
