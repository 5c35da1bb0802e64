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
from jaxtyping import Array, Complex
from numpy.polynomial import legendre

from jaxstat.dist import nodes, panels
from jaxstat.dist.panels import NODES, RUNGS, Panels, frozen, lobatto, padded
from jaxstat.dist.quadrature import heaviest, integrate, require_scalar, retreated
from jaxstat.runtime.arrays import as_float
from jaxstat.runtime.precision import matmul

if TYPE_CHECKING:
    from jaxstat.dist.distribution import Distribution

# Below this frequency the recurrence for j_k is unstable, and Gauss's rule of this size is exact.
_SLOW, _GAUSS = 20.0, 36
_CAPACITY = 480


def characteristic(law: "Distribution", t: ArrayLike) -> Array:
    """E exp(i t X), for ``t`` broadcast against the law's batch; NaN where it is unresolved."""
    require_scalar(law)
    t = jnp.asarray(as_float(t))
    shape = np.broadcast_shapes(t.shape, law.batch_shape)
    with jax.numpy_rank_promotion("allow"):
        if law.support.discrete:
            return integrate(law, lambda x: turn(t * x), shape).resolved()
        return _of_density(law, jnp.broadcast_to(t, shape))


def turn(angle: Array) -> Complex[Array, "..."]:
    """exp(i angle), which vectorises where the complex exponential does not."""
    return jax.lax.complex(jnp.cos(angle), jnp.sin(angle))


def evenly(block: Panels) -> Array:
    """Lobatto's nodes on each panel."""
    return block.start + (block.end - block.start) * padded(lobatto().nodes, 1 + block.end.ndim)


def series_of(values: Array) -> Array:
    """The Legendre coefficients, on the last axis, of values whose first axis is the nodes."""
    return matmul(jnp.moveaxis(values, 0, -1), lobatto().analysis.T)


def _of_density(law: "Distribution", t: Array) -> Array:
    fixed = frozen(law)
    rungs = panels.ladder(fixed, len(law.batch_shape))
    median, spread = rungs[RUNGS], rungs[RUNGS + 2] - rungs[RUNGS - 2]
    # What lies past these rungs is below rounding.
    skipped = 4 if t.dtype == np.float64 else 2
    rungs = rungs[skipped:-skipped]
    fastest = jnp.max(abs(frozen(t)), initial=0, where=jnp.isfinite(t))
    fastest = jnp.maximum(fastest, 1 / jnp.where(spread > 0, spread, 1))

    def expansion(law: "Distribution", block: Panels) -> tuple[Array, Array, Array]:
        rule = nodes.continuous_rule(evenly(block), jnp.log(block.end - block.start))
        density, mass, missed = nodes.measure(law, block, rule)
        error = abs(mass) * rule.roughness(density) / 4 + missed
        return series_of(density * mass), error, block.end - block.start

    def felt(error: Array, width: Array, frequency: Array) -> Array:
        # Where a panel is narrow beside the wave, only its mass matters.
        return error * jnp.minimum(1, abs(frequency) * width)

    found, (series, error, width) = panels.refine(
        functools.partial(expansion, fixed),
        lambda facts: felt(*facts[1:], fastest)[..., None],
        functools.partial(panels.halfway, fixed, median),
        rungs,
        _CAPACITY,
    )
    twin = expansion(law, retreated(found, width > 0, heaviest(found, series[..., 0])))[0]
    series = panels.differentiated_as(series, jnp.where(width[..., None] > 0, twin, 0))
    inside = transform(Panels(*(panels.carried(law, each) for each in found)), series, t)

    ends = panels.carried(law, rungs[np.array([0, -1])])
    outside = law.cdf(ends)[0], law.sf(ends)[1]
    low, high = fixed.support.bounds()
    lost = felt(outside[0], ends[0] - low, t) + felt(outside[1], high - ends[1], t)
    error = jnp.minimum(felt(error, width, fastest).sum(0), abs(t) * (error * width).sum(0))
    resolved = (error + lost <= panels.tolerances()[1]) | (t == 0)
    value = inside + outside[0] * turn(t * ends[0]) + outside[1] * turn(t * ends[1])
    return value * jnp.where(resolved, 1, jnp.nan)


@functools.cache
def _gauss() -> tuple[np.ndarray, np.ndarray]:
    """Gauss's positive nodes, and the matrix from Legendre coefficients to weighted values there."""
    points, weights = (each[_GAUSS // 2 :] for each in legendre.leggauss(_GAUSS))
    return points, weights * legendre.legvander(points, NODES - 1).T


def transform(found: Panels, series: Array, t: Array, carriers: Array | None = None) -> Array:
    """The integral over the panels of f(x) exp(i t x).

    Args:
        series: f times the panel's width, as Legendre coefficients shaped (panels, ..., NODES).
        t: broadcasts against the series' middle axes.
        carriers: for each panel, a frequency c for which f is the series times exp(i c (x - middle)).
    """
    points, synthesis = _gauss()
    even, odd = (matmul(series[..., k::2], synthesis[k::2]) for k in range(2))

    def one(_: Array, panel: Panels, carrier: Array, *parts: Array) -> Array:
        start, end, series, even, odd = (each[0] for each in (*panel, *parts))
        frequency = (t + carrier[0]) * (end - start) / 2
        slow = abs(frequency) < _SLOW
        angles = jnp.where(slow, frequency, 0)[..., None] * points
        direct = jnp.sum(even * jnp.cos(angles), -1) + 1j * jnp.sum(odd * jnp.sin(angles), -1)
        fast = _by_bessel(series, jnp.where(slow, _SLOW, frequency))
        return jnp.where(slow, direct, fast) * turn(t * (start + end) / 2)

    carriers = jnp.zeros(len(series)) if carriers is None else carriers
    return panels.total(one, found.end != found.start, found, carriers, series, even, odd, block=1)


def _by_bessel(series: Array, frequency: Array) -> Array:
    """The sum of series[k] i^k j_k(frequency), by the upward recurrence."""
    inverse = 1 / frequency
    previous, current = jnp.cos(frequency) * inverse, jnp.sin(frequency) * inverse
    parts = [jnp.zeros(())] * 2
    for k, coefficient in enumerate(jnp.unstack(series, axis=-1)):
        parts[k % 2] += (-1) ** (k // 2) * coefficient * current
        previous, current = current, (2 * k + 1) * inverse * current - previous
    return parts[0] + 1j * parts[1]
