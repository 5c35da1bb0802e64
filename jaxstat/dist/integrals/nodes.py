"""How a law's mass lies on the nodes of its panels.

A panel's mass comes from the cdf, and only its spread within the panel from the density. The two
must agree, so no narrow peak of the law can hide between the nodes.
"""

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.polynomial import chebyshev, legendre

from jaxstat.dist.integrals.panels import NODES, Panels, between, lobatto, padded
from jaxstat.runtime.precision import matmul
from jaxstat.special.derivatives import frozen

if TYPE_CHECKING:
    from jaxstat.dist.distribution import Distribution

AtNodes = Float[Array, "nodes panels *batch"]

# How many Legendre coefficients measure what the nodes fail to resolve.
_LAST = 3


class Rule(NamedTuple):
    """A rule for the mean over each panel, in a coordinate in which x has this slope."""

    points: AtNodes
    log_slope: AtNodes
    weights: AtNodes
    # Takes values at the nodes to the size of their last coefficients.
    roughness: Callable[[Array], Array]
    # Takes values at the nodes to Legendre coefficients, on a last axis.
    series: Callable[[Array], Array]


class Measure(NamedTuple):
    """A law on a rule's nodes. ``missed`` is the mass that the density there does not explain."""

    density: AtNodes
    mass: Array
    missed: Array


def series_of(values: Array) -> Array:
    """The Legendre coefficients, on the last axis, of values at Lobatto's nodes."""
    return matmul(jnp.moveaxis(values, 0, -1), lobatto().analysis.T)


def continuous_rule(points: AtNodes, log_slope: AtNodes) -> Rule:
    """The rule for points that lie at Lobatto's nodes in some coordinate."""

    def roughness(values: Array) -> Array:
        last = matmul(lobatto().analysis[-_LAST:], values.reshape(NODES, -1))
        return abs(last).sum(0).reshape(values.shape[1:])

    weights = jnp.asarray(padded(lobatto().weights, points.ndim))
    return Rule(points, log_slope, weights, roughness, series_of)


def rule_for(law: "Distribution", median: Array, panels: Panels) -> Rule:
    if law.support.discrete:
        return _whole_rule(panels)
    return continuous_rule(*between(frozen(law), median, panels, lobatto().nodes))


def measure(
    law: "Distribution", panels: Panels, rule: Rule, carry: Callable[[Array], Array]
) -> Measure:
    """The density at the nodes, scaled to a mean of 1 in each panel, and the panels' masses."""
    edges = carry(jnp.stack(panels))
    below, above = law._everywhere(law._tails, edges, 0.0, 1.0)
    mass = jnp.where(below[1] < above[0], below[1] - below[0], above[0] - above[1])
    log_density = law.log_prob(carry(rule.points)) + rule.log_slope
    known = jnp.isfinite(log_density) & (rule.weights != 0)
    top = frozen(jnp.max(jnp.where(known, log_density, -jnp.inf), axis=0))
    empty = top == -jnp.inf
    density = jnp.exp(jnp.where(known, log_density - jnp.where(empty, 0, top), 0))
    density = jnp.where(known | empty, density, 0)
    mean = jnp.sum(rule.weights * density, axis=0)
    seen = jnp.where(panels.end > panels.start, mean * jnp.exp(top), 0)
    # In a valley between two peaks, the cdf's difference is only rounding.
    rounding = 2000 * jnp.finfo(mass.dtype).eps ** 1.05 * jnp.minimum(below[1], above[0])
    agree = abs(mass - seen) <= rounding
    mass += jax.lax.stop_gradient(jnp.where(agree, seen - mass, 0))
    missed = jnp.where(agree, 0, jnp.minimum(abs(mass - seen), abs(mass)))
    return Measure(density / jnp.where(mean == 0, 1, mean), mass, missed)


def means(rule: Rule, law: Measure, values: Array) -> tuple[Array, Array, Array]:
    """Each panel's share of E f, of that share's error, and of E |f|."""
    weights, density = (padded(each, values.ndim) for each in (rule.weights, law.density))
    mass, missed = (padded(each, values.ndim - 1) for each in (law.mass, law.missed))
    mean = jnp.sum(weights * density * values, axis=0)
    size = jnp.sum(abs(weights * density * values), axis=0)
    # Centred, because a function that is constant on a panel needs only the panel's mass.
    centred = jnp.where(weights != 0, values - mean, 0)
    error = abs(mass) * rule.roughness(density * centred) + missed * abs(centred).max(0)
    return mass * mean, error, abs(mass) * size


def broken(rule: Rule, values: Array, batch_ndim: int) -> Array:
    """The panels in which some entry of a function has a jump or a kink."""
    spread = abs(values - values[0]).max(0)
    rough = (rule.roughness(values) > 1e-4 * spread) & (spread > 1e-9 * abs(values[0]))
    return rough.any(tuple(range(1 + batch_ndim, rough.ndim)))


@functools.cache
def _grid_means() -> np.ndarray:
    """Column j takes powers of 1 / n^2 to the mean of Chebyshev's T_j at the middles of n cells.

    This is Euler and Maclaurin's series, (h D) / sinh(h D) for the half width h of a cell.
    """
    orders = np.arange(NODES // 2)
    sinh = np.array([1 / math.factorial(2 * k + 1) for k in orders])
    series = np.linalg.inv(np.tril(sinh[abs(orders[:, None] - orders)]))[:, 0]
    nodes, weights = legendre.leggauss(NODES)
    slopes = [chebyshev.chebval(nodes, chebyshev.chebder(np.eye(NODES), 2 * k)) for k in orders]
    return series[:, None] * (np.stack(slopes) @ weights) / 2


def _whole_rule(panels: Panels) -> Rule:
    """Whole numbers in each panel (start, end], weighted to sum a polynomial over all of them."""
    count = panels.end - panels.start
    index = padded(np.arange(NODES), 1 + count.ndim)
    exact, cells = count <= NODES, jnp.maximum(count, NODES)
    offsets = index + jnp.round((cells - NODES) * padded(lobatto().nodes, index.ndim))
    place = jnp.moveaxis((2 * offsets + 1) / cells - 1, 0, -1)
    basis = jnp.cos(jnp.arccos(place)[..., None, :] * np.arange(NODES)[:, None])
    grid = matmul(cells[..., None] ** -(2.0 * np.arange(NODES // 2)), _grid_means())
    last = np.broadcast_to(np.eye(NODES)[:, -_LAST:], (*grid.shape, _LAST))
    rows = jnp.linalg.solve(basis, jnp.concatenate([grid[..., None], last], axis=-1))
    rows = jnp.moveaxis(rows, (-1, -2), (0, 1))

    def roughness(values: Array) -> Array:
        last = jnp.sum(padded(jnp.where(exact, 0, rows[1:]), values.ndim + 1) * values, axis=1)
        return abs(last).sum(0)

    def series(values: Array) -> Array:
        own = jnp.linalg.solve(basis.mT, jnp.moveaxis(values, 0, -1)[..., None])[..., 0]
        to_legendre = lobatto().analysis @ chebyshev.chebvander(2 * lobatto().nodes - 1, NODES - 1)
        return matmul(own, to_legendre.T)

    weights = jnp.where(exact, (index < count) / NODES, rows[0])
    return Rule(
        jnp.minimum(panels.start + 1 + offsets, panels.end),
        jnp.log(cells),
        weights,
        roughness,
        series,
    )
