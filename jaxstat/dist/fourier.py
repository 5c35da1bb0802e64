"""Characteristic functions of scalar laws, by Filon's method on Legendre panels.

The density is a polynomial on each panel, whose Fourier transform is exact at any frequency:
the mean of P_k(s) exp(i w s) over -1 < s < 1 is i^k j_k(w), for the spherical Bessel function j_k.
"""

import functools
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array
from numpy.polynomial import legendre

from jaxstat.dist import panels
from jaxstat.dist.panels import NODES, RUNGS, Edges, frozen, padded
from jaxstat.dist.quadrature import expect
from jaxstat.runtime.arrays import as_float
from jaxstat.runtime.precision import matmul

if TYPE_CHECKING:
    from jaxstat.dist.distribution import Distribution

# Below this frequency the recurrence for j_k is unstable, and Gauss's rule of this size is exact.
_SLOW, _GAUSS = 20.0, 36


def characteristic(law: "Distribution", t: ArrayLike) -> Array:
    """E exp(i t X), for ``t`` broadcast against the law's batch; NaN where it is unresolved."""
    t = jnp.asarray(as_float(t))
    shape = np.broadcast_shapes(t.shape, law.batch_shape)
    with jax.numpy_rank_promotion("allow"):
        if law.support.discrete:
            return _of_counts(law, jnp.broadcast_to(t, shape))
        return _of_density(law, jnp.broadcast_to(t, shape))


def _of_counts(law: "Distribution", t: Array) -> Array:
    batch = (1,) * (t.ndim - len(law.batch_shape)) + law.batch_shape
    # The axes that t adds to the batch become the function's last axis.
    added = [axis for axis in range(t.ndim) if batch[axis] == 1]
    last = list(range(-len(added), 0))
    moved = jnp.moveaxis(t, added, last)
    frequencies = moved.reshape(*law.batch_shape, -1)
    values = expect(law, lambda x: jnp.exp(1j * x[..., None] * frequencies))
    return jnp.moveaxis(values.reshape(moved.shape), last, added)


def _of_density(law: "Distribution", t: Array) -> Array:
    fixed, rule = frozen(law), panels.lobatto()
    # The rungs out to a tail of 1e-18, in float64.
    rungs = frozen(panels.ladder(fixed))
    median = rungs[RUNGS]
    skipped = 4 if t.dtype == np.float64 else 2
    rungs = rungs[skipped:-skipped]
    fastest = jnp.maximum(
        jnp.max(abs(frozen(t)), initial=0, where=jnp.isfinite(t)), 1 / (rungs[-1] - rungs[0])
    )
    fastest = jnp.maximum(fastest, 1 / (jnp.diff(rungs, axis=0).mean(0)))

    def expansion(law: "Distribution", edges: Edges) -> tuple[Array, Array, Array, Array]:
        width = jnp.diff(edges, axis=0)
        points = edges[:-1] + width * padded(rule.nodes, 1 + edges.ndim)
        below, above = law.cdf(edges), law.sf(edges)
        density, seen = panels.shares(law.log_prob(points), padded(rule.weights, points.ndim))
        series = matmul(rule.analysis, density.reshape(NODES, -1)).reshape(density.shape)
        return series, panels.masses(below, above), seen * width, jnp.stack([below[0], above[-1]])

    def assess(edges: Edges) -> tuple[Array, tuple[Array, ...]]:
        series, mass, seen, outside = expansion(fixed, edges)
        errors = abs(mass) * abs(series[-2:]).sum(0) / 4 + jnp.minimum(abs(mass - seen), abs(mass))
        # Where a panel is narrow beside the shortest wave, only its mass matters.
        errors *= jnp.minimum(1, fastest * jnp.diff(edges, axis=0))
        gaps = abs(jnp.stack([edges[0] - low, high - edges[-1]]))
        lost = jnp.sum(outside * jnp.minimum(1, fastest * gaps), axis=0)
        return errors[..., None], (errors.sum(0) + lost, series * mass, outside)

    def halve(edges: Edges) -> Array:
        return panels.between(fixed, median, edges, [0.5])[0][0]

    low, high = fixed.support.bounds()
    edges, (error, series, outside) = panels.refine(assess, halve, rungs)
    edges = panels.carried(law, edges)
    twin, mass, _, twin_outside = expansion(law, edges)
    series = panels.differentiated_as(series, twin * mass)
    outside = panels.differentiated_as(outside, twin_outside)
    ends = outside[0] * jnp.exp(1j * t * edges[0]) + outside[1] * jnp.exp(1j * t * edges[-1])
    resolved = (error <= panels.tolerances()[1]) | (t == 0)
    return (transform(edges, series, t) + ends) * jnp.where(resolved, 1, jnp.nan)


@functools.cache
def _gauss() -> tuple[np.ndarray, np.ndarray]:
    """Gauss's nodes, and the matrix that takes Legendre coefficients to weighted values there."""
    nodes, weights = legendre.leggauss(_GAUSS)
    return nodes, weights[:, None] / 2 * legendre.legvander(nodes, NODES - 1)


def transform(edges: Edges, series: Array, t: Array) -> Array:
    """The integral of f(x) exp(i t x), for f times each panel's width as a Legendre series.

    Args:
        edges: shaped (panels + 1, *batch).
        series: shaped (NODES, panels, *batch).
        t: broadcasts against the batch.
    """
    nodes, synthesis = _gauss()
    weighted = matmul(synthesis, series.reshape(NODES, -1)).reshape(_GAUSS, *series.shape[1:])
    half = _GAUSS // 2
    even, odd = weighted[half:] + weighted[:half][::-1], weighted[half:] - weighted[:half][::-1]

    @jax.checkpoint
    def one(start: Array, end: Array, series: Array, even: Array, odd: Array) -> Array:
        frequency = t * (end - start) / 2
        slow = abs(frequency) < _SLOW
        angles = jnp.where(slow, frequency, 0)[..., None] * nodes[half:]
        direct = jnp.sum(even * jnp.cos(angles), -1) + 1j * jnp.sum(odd * jnp.sin(angles), -1)
        fast = _by_bessel(series, jnp.where(slow, _SLOW, frequency))
        phase = t * (start + end) / 2
        return jnp.where(slow, direct, fast) * jax.lax.complex(jnp.cos(phase), jnp.sin(phase))

    def add(total: Array, panel: tuple[Array, ...]) -> tuple[Array, None]:
        unused = jnp.all(panel[0] == panel[1])
        return jax.lax.cond(unused, lambda: total, lambda: total + one(*panel)), None

    rows = (edges[:-1], edges[1:], *(jnp.moveaxis(each, 0, -1) for each in (series, even, odd)))
    shape = np.broadcast_shapes(t.shape, edges.shape[1:])
    return jax.lax.scan(add, jnp.zeros(shape, jnp.result_type(t, 1j)), rows)[0]


def _by_bessel(series: Array, frequency: Array) -> Array:
    """The sum of series[k] i^k j_k(frequency), by the upward recurrence."""
    inverse = 1 / frequency
    previous, current = jnp.cos(frequency) * inverse, jnp.sin(frequency) * inverse
    parts = [0.0, 0.0]
    for k in range(NODES):
        parts[k % 2] += (-1) ** (k // 2) * series[..., k] * current
        previous, current = current, (2 * k + 1) * inverse * current - previous
    return parts[0] + 1j * parts[1]
