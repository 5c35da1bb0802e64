"""A density and a cdf from a characteristic function phi, with their errors.

    f(x) = 1 / pi int Re(phi(t) exp(-i t x)) dt
    F(x) = 1 / 2 - 1 / pi int Im(phi(t) exp(-i t x)) / t dt

over t > 0, by Filon's method, so that one expansion of phi serves every x. A smooth window ends the
integral where phi can no longer be resolved, and narrower windows show what that costs. For a law
on the whole numbers the integrals end at pi.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import erfc
from jaxtyping import Array, Complex, Float

from jaxstat.dist.integrals import fourier, panels
from jaxstat.dist.integrals.nodes import series_of
from jaxstat.dist.integrals.panels import NODES, Panels, padded
from jaxstat.runtime.arrays import AnyArray
from jaxstat.runtime.precision import float_dtype
from jaxstat.special.derivatives import frozen

Characteristic = Callable[[Array], Array]

_CAPACITY = 1000
# Each window is half as wide as the last.
_WINDOWS = 3
# How many of a lattice's returns of |phi| are looked for.
_RETURNS = 16


class Spectrum(NamedTuple):
    """The expansion of phi. Along an axis of ``kinds`` lie the density and the cdf."""

    found: Panels
    series: Complex[Array, "panels kinds windows nodes"]
    carriers: Float[Array, " panels"]
    error: Float[Array, " kinds"]
    mass: Array
    cutoff: AnyArray
    centre: Array
    spread: Array


def _demodulated(phi: Characteristic, block: Panels) -> tuple[Array, Array, Array]:
    """Each panel's nodes, phi there without its steady turning, and the rate of that turning."""
    t, middle = fourier.evenly(block), (block.start + block.end) / 2
    step, some = math.sqrt(np.finfo(t.dtype).eps) * middle, slice(1, None, NODES // 3)
    every = jnp.concatenate([t, t[some] + step])
    values = phi(every.ravel()).reshape(every.shape)
    turned = jnp.sum(values[NODES:] * values[:NODES][some].conj(), axis=0)
    carriers = jnp.nan_to_num(jnp.angle(frozen(turned)) / step)
    return t, values[:NODES] * fourier.turn(-carriers * (t - middle)), carriers


def expand(phi: Characteristic, discrete: bool, periods: Array | None = None) -> Spectrum:
    """Expand phi, which may be that of a part of a law, with a mass below 1.

    Args:
        periods: spacings at which |phi| may return in peaks too narrow to be found otherwise.
    """
    limits, target = np.finfo(float_dtype()), panels.tolerances()[0]
    digits = -math.log(limits.eps, 3)
    reach = int(0.3 * math.log(limits.max, 3))
    scan = np.append(0, 3.0 ** np.arange(-reach, reach)).astype(limits.dtype)
    returns = jnp.zeros((0, 1)) if periods is None else frozen(periods)[:, None]
    past = returns * np.array([_RETURNS + 1, _RETURNS + 1.2])
    values = phi(jnp.concatenate([scan, past.ravel()]))
    mass, sizes = values[0].real, frozen(abs(values))
    fallen = (sizes[: len(scan)] < 0.9 * sizes[0]) & (scan < (math.pi if discrete else np.inf))
    unit = jnp.where(fallen.any(), jnp.asarray(scan)[jnp.argmax(fallen)], 1)

    edges = unit * 3.0 ** np.arange(-int(1.85 * digits), int(0.8 * digits))
    top = math.pi if discrete else edges[-1]
    edges = jnp.concatenate([edges, (returns * np.arange(1, _RETURNS + 1)).ravel()])
    edges = jnp.sort(jnp.minimum(jnp.append(edges, top), top))

    def assess(block: Panels) -> tuple[Array, Array]:
        series = abs(series_of(_demodulated(phi, block)[1]))
        rough, width = series[:, -2:].sum(-1), block.end - block.start
        # Small coefficients that have stopped falling are noise, which no halving cures.
        level = series[:, NODES // 2 : NODES // 2 + 2].sum(-1) < 30 * rough
        noise = rough < series.max(-1) * jnp.where(level, limits.eps**0.4, 100 * limits.eps)
        error = rough * width / unit
        poor = ~noise & (jnp.maximum(error, rough * width / block.end) > target / 30)
        # The room goes to the lowest frequencies first.
        return jnp.where(poor, (unit / block.end) ** 0.05, 0), error

    found, (_, errors) = panels.refine(
        assess,
        lambda facts: facts[0][:, None],
        lambda block: (block.start + block.end) / 2,
        edges,
        _CAPACITY,
    )
    low = found.start < 30 * unit
    poor = ~low & ~(errors <= jnp.maximum(target / 10, 100 * jnp.where(low, errors, 0).max()))
    cutoff = top if discrete else jnp.where(poor, found.start, top).min()

    # More edges, to resolve the windows.
    edges = jnp.concatenate([found.start, cutoff * 2.0 ** -np.linspace(0, 6, 25)])
    edges = jnp.sort(jnp.clip(edges, found.start[0], cutoff))
    found = Panels(edges[:-1], edges[1:])
    t, values, carriers = _demodulated(phi, found)
    windows = erfc(12 * (t[..., None] * 2.0 ** np.arange(_WINDOWS) / cutoff - 0.5)) / 2
    values = values[..., None] * (jnp.ones(1) if discrete else windows)
    kernels = jnp.stack([jnp.ones_like(t), 0.5 / jnp.sin(t / 2) if discrete else 1 / t], axis=-1)
    kernels *= (found.end - found.start)[:, None] / math.pi
    series = series_of(kernels[..., None] * values[:, :, None])

    floor = 10 * limits.eps * abs(values[..., 0]).max(0)
    rough = abs(series_of(values[..., 0])[:, -2:]).sum(-1)
    error = jnp.sum((rough + floor)[:, None] * kernels[0], axis=0)
    # What lies below the first panel, and in any narrow peaks past those that were looked for.
    peak, beside = sizes[len(scan) :].reshape(-1, 2).T
    unseen = jnp.where((beside < 1e-6 * peak) & (past[:, 0] < top), peak, 0).sum()
    error += (10 * abs(values[0, 0, 0] - mass) + 1e3 * unseen) * jnp.stack([unit, 1])
    centre = carriers[jnp.argmax(found.end >= unit / 3)]
    return Spectrum(found, series, carriers, frozen(error), mass, cutoff, centre, 1 / unit)


def invert(spectrum: Spectrum, x: Array, discrete: bool) -> tuple[Array, Array]:
    """The density and the cdf at ``x``, on a last axis, and their errors."""
    at = jnp.where(jnp.isinf(x), 0, x)[..., None, None]
    # The cdf of whole numbers is read halfway between them.
    at = jnp.floor(at) + np.array([[0], [0.5]]) if discrete else at
    sums = fourier.transform(spectrum.found, spectrum.series, -at, spectrum.carriers)
    values = jnp.stack([sums[..., 0, :].real, spectrum.mass / 2 - sums[..., 1, :].imag], axis=-2)
    error = spectrum.error + spectrum.found.start[0] * abs(at[..., 0]) * np.array([0, 1])
    if not discrete:
        steps = frozen(abs(jnp.diff(values, axis=-1)))
        last, before = steps[..., 0], steps[..., 1]
        # The steps shrink geometrically even at a kink. Where they grow, there is a pole or a jump.
        rate = jnp.where(last > error, last / before, 0)
        error += 2 * jnp.maximum(last, before / 4) / jnp.maximum(1 - rate, np.array([0, 0.1]))
        # At an atom the cdf's integral gives the middle of the jump.
        error += padded(last[..., 0], error.ndim) * np.array([0, 4 * math.pi]) / spectrum.cutoff
    density, below = values[..., 0, 0], values[..., 1, 0]
    possible = jnp.isfinite(x) & (x == jnp.floor(x) if discrete else True)
    density = jnp.where(possible | jnp.isnan(x), jnp.maximum(density, 0), 0)
    below = jnp.where(jnp.isinf(x), (x > 0) * spectrum.mass, jnp.clip(below, 0, spectrum.mass))
    return jnp.stack([density, below], axis=-1), jnp.where(
        jnp.isinf(x)[..., None], 0, frozen(error)
    )
