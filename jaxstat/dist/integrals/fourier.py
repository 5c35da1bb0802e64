"""Characteristic functions of scalar laws, by Filon's method on Legendre panels.

The density is a polynomial on each panel, whose Fourier transform is exact at any frequency:
the mean of P_k(s) exp(i w s) over -1 < s < 1 is i^k j_k(w), for the spherical Bessel function j_k.
"""

import functools
import math
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Complex
from numpy.polynomial import legendre

from jaxstat.dist.integrals import nodes, panels
from jaxstat.dist.integrals.panels import NODES, RUNGS, Panels, lobatto, padded
from jaxstat.dist.integrals.quadrature import (
    Function,
    first_edges,
    heaviest,
    require_scalar,
    retreated,
)
from jaxstat.dist.integrals.remainder import log_tails
from jaxstat.runtime.arrays import as_float
from jaxstat.runtime.precision import matmul
from jaxstat.special.derivatives import differentiated_as, frozen

if TYPE_CHECKING:
    from jaxstat.dist.distribution import Distribution

# Below this frequency the recurrence for j_k is unstable, and Gauss's rule of this size is exact.
_SLOW, _GAUSS = 20.0, 36
_CAPACITY = 480
# How many terms of Euler and Maclaurin's series are kept.
_TERMS = 6


def characteristic(law: "Distribution", t: ArrayLike) -> Array:
    """E exp(i t X), for ``t`` broadcast against the law's batch; NaN where it is unresolved."""
    require_scalar(law)
    t = jnp.asarray(as_float(t))
    shape = np.broadcast_shapes(t.shape, law.batch_shape)
    with jax.numpy_rank_promotion("allow"):
        return (_of_counts if law.support.discrete else _of_density)(
            law, jnp.broadcast_to(t, shape)
        )


def turn(angle: Array) -> Complex[Array, "..."]:
    """exp(i angle), which vectorises where the complex exponential does not."""
    return jax.lax.complex(jnp.cos(angle), jnp.sin(angle))


def evenly(block: Panels) -> Array:
    """Lobatto's nodes on each panel."""
    return block.start + (block.end - block.start) * padded(lobatto().nodes, 1 + block.end.ndim)


def _of_counts(law: "Distribution", t: Array) -> Array:
    """Panels of few numbers are summed. Over the rest, Euler and Maclaurin's series makes the sum
    of P(k) exp(i t k) the integral of exp(i t x) h(i t + D) P(x), for h(z) = z / (2 sinh(z / 2)).
    """
    fixed = frozen(law)
    rungs = _significant(panels.ladder(fixed, len(law.batch_shape)))
    median = rungs[len(rungs) // 2]
    t -= 2 * np.pi * jnp.round(t / (2 * np.pi))
    unit = np.eye(NODES)
    slopes = [np.pad(legendre.legder(unit, m), [(0, m), (0, 0)]) for m in range(_TERMS + 1)]

    def expansion(law: "Distribution", block: Panels) -> tuple[Array, Array, Array]:
        rule, count = nodes.rule_for(law, median, block), block.end - block.start
        density, mass, missed = nodes.measure(law, block, rule, panels.unmoved)
        exact = count <= NODES
        series = jnp.where(exact[..., None], 0, rule.series(density * mass))
        series = matmul(series, np.concatenate(slopes).T).reshape(*count.shape, -1, NODES)
        series *= ((2 / jnp.maximum(count, NODES)[..., None]) ** np.arange(_TERMS + 1))[..., None]
        left_out = 2 * abs(series[..., -1, :]).sum(-1) / np.pi**_TERMS
        error = abs(mass) * rule.roughness(density) + missed + left_out
        masses = jnp.where(exact, rule.weights * density * mass, 0)
        return series[..., :-1, :], jnp.moveaxis(masses, 0, -1), error

    found, (series, masses, error) = panels.refine(
        functools.partial(expansion, fixed),
        lambda facts: facts[2][..., None],
        functools.partial(panels.halfway, fixed, median),
        first_edges(law, rungs),
        _CAPACITY,
    )
    series, masses = differentiated_as((series, masses), expansion(law, found)[:2])

    def term_by_term(_: Array, start: Array, masses: Array) -> Array:
        counts = start[0][..., None] + np.arange(1, NODES + 1)
        return jnp.sum(masses[0] * turn(t[..., None] * counts), axis=-1)

    count = found.end - found.start
    value = panels.total(term_by_term, (count > 0) & (count <= NODES), found.start, masses, block=1)
    cells = Panels(
        found.start[..., None], jnp.where(count > NODES, found.end, found.start)[..., None]
    )
    value += turn(t / 2) * jnp.sum(_h_series(t) * transform(cells, series, t[..., None]), axis=-1)
    lost = jnp.exp(log_tails(fixed, rungs[np.array([[0, -1]])])).sum((0, 1))
    return value * jnp.where(error.sum(0) + lost <= panels.tolerances()[1], 1, jnp.nan)


def _h_series(t: Array) -> Array:
    """Taylor's coefficients of h at i t, from those of 1 / h(z), the mean of exp(z u) on a cell."""
    points, weights = legendre.leggauss(16)
    powers = [weights / 2 * (points / 2) ** m / math.factorial(m) for m in range(_TERMS)]
    inverse = jnp.unstack(matmul(turn(t[..., None] * points / 2), np.transpose(powers)), axis=-1)
    terms = [1 / inverse[0]]
    for m in range(1, _TERMS):
        terms.append(-terms[0] * sum(inverse[j] * terms[m - j] for j in range(1, m + 1)))
    return jnp.stack(terms, axis=-1)


def _significant(rungs: Array) -> Array:
    """The rungs past which the mass is below rounding."""
    skipped = 4 if rungs.dtype == np.float64 else 1
    return rungs[skipped:-skipped]


def _of_density(law: "Distribution", t: Array) -> Array:
    fixed = frozen(law)
    rungs = panels.ladder(fixed, len(law.batch_shape))
    median, spread = rungs[RUNGS], rungs[RUNGS + 2] - rungs[RUNGS - 2]
    rungs = _significant(rungs)
    fastest = jnp.max(abs(frozen(t)), initial=0, where=jnp.isfinite(t))
    fastest = jnp.maximum(fastest, 1 / jnp.where(spread > 0, spread, 1))

    carry = panels.carrier(law, jnp.stack([median, median]))

    def expansion(law: "Distribution", carry: Function, block: Panels) -> tuple[Array, ...]:
        rule = nodes.continuous_rule(evenly(block), jnp.log(block.end - block.start))
        density, mass, missed = nodes.measure(law, block, rule, carry)
        error = abs(mass) * rule.roughness(density) / 4 + missed
        return rule.series(density * mass), error, block.end - block.start

    def felt(error: Array, width: Array, frequency: Array) -> Array:
        # Where a panel is narrow beside the wave, only its mass matters.
        return error * jnp.minimum(1, abs(frequency) * width)

    found, (series, error, width) = panels.refine(
        functools.partial(expansion, fixed, panels.unmoved),
        lambda facts: felt(facts[1], facts[2], fastest)[..., None],
        functools.partial(panels.halfway, fixed, median),
        rungs,
        _CAPACITY,
    )
    twin = expansion(law, carry, retreated(found, width > 0, heaviest(found, series[..., 0])))[0]
    series = differentiated_as(series, jnp.where(width[..., None] > 0, twin, 0))
    inside = transform(Panels(*map(carry, found)), series, t)

    ends = carry(rungs[np.array([0, -1])])
    outside = jnp.exp(log_tails(law, ends[None])[0])
    low, high = fixed.support.bounds()
    lost = felt(outside[0], ends[0] - low, t) + felt(outside[1], high - ends[1], t)
    error = jnp.minimum(felt(error, width, fastest).sum(0), abs(t) * (error * width).sum(0))
    resolved = (error + lost <= panels.tolerances()[1]) | (t == 0)
    value = inside + outside[0] * turn(t * ends[0]) + outside[1] * turn(t * ends[1])
    return value * jnp.where(resolved, 1, jnp.nan)


@functools.cache
def _gauss() -> tuple[np.ndarray, np.ndarray]:
    """Gauss's positive nodes, and the matrix from Legendre coefficients to weighted values."""
    points, weights = (each[_GAUSS // 2 :] for each in legendre.leggauss(_GAUSS))
    return points, weights * legendre.legvander(points, NODES - 1).T


def transform(found: Panels, series: Array, t: Array, carriers: Array | None = None) -> Array:
    """The integral over the panels of f(x) exp(i t x).

    Args:
        series: f times the panel's width, as Legendre coefficients shaped (panels, ..., NODES).
        t: broadcasts against the series' middle axes.
        carriers: each panel's c, where f is the series times exp(i c (x - middle)).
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
