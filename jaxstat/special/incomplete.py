"""Both tails of the beta and gamma laws, as logs, with derivatives of every order.

The gamma law is the beta law whose second shape is vast, so one method serves both. It finds the
smaller tail, or one that is known to full precision even near 1, in one of three ways:

- close to an end of the interval, by the power series;
- elsewhere, by the continued fraction of DiDonato and Morris (1992);
- in the bulk of a law whose shapes are both large, by that fraction and quadrature of the density.

Each takes a fixed number of terms, so the time does not grow with the shapes.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxstat.runtime.arrays import AnyArray, as_float
from jaxstat.special.blocks import blockwise
from jaxstat.special.derivatives import elementwise
from jaxstat.special.elementary import Chance, Pair, complemented, quiet_log
from jaxstat.special.gauss import TERMS_PER_PASS, unit_integral
from jaxstat.special.saddle_point import binomial_log_mass, poisson_log_mass
from jaxstat.special.stirling import log_gamma_ratio

_VAST = 1e36
_TERMS = 28
_NODES = 12
# Under this shape a tail is near 1, and the series' first term must be known to full precision.
_TINY = 0.3
# The series serves x and b x up to these.
_SERIES_X, _SERIES_BX = 0.3, 3.0
# Quadrature serves shapes above the first of these, within the second's standard deviations.
_LARGE, _BULK = 25.0, 3.6


def gamma_log_tails(a: AnyArray, x: AnyArray, rate: AnyArray = 1.0) -> Pair:
    """The logs of the regularised incomplete gamma functions P and Q of (a, rate x)."""
    return _scaled_gamma(a, x, rate)


@elementwise
@blockwise
def _scaled_gamma(a: Array, x: Array, rate: Array) -> Pair:
    return gamma_point(a, rate * x, quiet_log(x) + quiet_log(rate))[0]


@elementwise
@blockwise
def beta_log_tails(a: Array, b: Array, x: Array) -> Pair:
    """The logs of the regularised incomplete beta function I_x(a, b), and of its complement."""
    return beta_point(a, b, Chance.of(x))[0]


@elementwise
@blockwise
def beta_log_tails_at_logit(a: Array, b: Array, logit: Array) -> Pair:
    """`beta_log_tails` at the x with these log-odds, which may be too near 0 or 1 to be held."""
    return beta_point(a, b, Chance.of_logit(logit))[0]


def gamma_point(a: Array, x: Array, log_x: Array) -> tuple[Pair, Array]:
    """The log tails at x, and the log density of log x."""
    x = jnp.minimum(x, jnp.finfo(x.dtype).max / 4)
    log_mass = poisson_log_mass(a, x, log_x)
    leading = _if_any(a < _TINY, lambda: a * log_x - log_gamma_ratio(1, a), log_mass + x)
    log_density = log_mass + jnp.log(a)
    return _log_tails(a, _VAST, 0.0, x, a - x, log_density, leading), log_density


def beta_point(a: Array, b: Array, chance: Chance) -> tuple[Pair, Array]:
    """The log tails at x = ``chance.p``, and the log density of its log-odds."""
    log_density = binomial_log_mass(a, b, chance) + jnp.log(a * (b / (a + b)))
    swap = chance.p > 0.5
    x, y, log_x, log_y = chance.swapped(swap)
    a, b = jnp.where(swap, b, a), jnp.where(swap, a, b)

    def exact_leading() -> Array:
        ratios = log_gamma_ratio(jnp.stack([b, jnp.ones_like(b)]), a[None])
        return a * log_x + (ratios[0] - ratios[1])

    leading = _if_any(a < _TINY, exact_leading, log_density - jnp.log(a) - b * log_y)
    near, far = _log_tails(a, b, x, b * x, a * y - b * x, log_density, leading)
    return (jnp.where(swap, far, near), jnp.where(swap, near, far)), log_density


def _if_any(wanted: Array, costly: Callable[[], Array], usual: Array) -> Array:
    """``where(wanted, costly(), usual)``, which skips the cost if it is wanted nowhere."""
    return jax.lax.cond(jnp.any(wanted), lambda: jnp.where(wanted, costly(), usual), lambda: usual)


def _log_tails(
    a: Array, b: AnyArray, x: AnyArray, bx: Array, excess: Array, log_density: Array, leading: Array
) -> Pair:
    """Both log tails at an x of at most 1/2.

    ``excess`` is a - (a + b) x, and ``leading`` the log of the series' first term.
    """
    in_series = (x <= _SERIES_X) & (bx <= _SERIES_BX)
    # The continued fraction finds the lower tail of the law, or of its mirror image.
    lower = excess >= 0
    first, second = jnp.where(lower, a, b), jnp.where(lower, b, a)
    start, total = jnp.where(lower, excess, -excess), a + b
    # It is slow in the bulk, so there it starts further out, and quadrature adds the rest.
    edge = jnp.where(jnp.minimum(a, b) > _LARGE, _BULK * jnp.sqrt(a * (b / total)), 0)
    gap = jnp.where(start < edge, edge - start, 0)
    moved_x = jnp.where(lower, x, 1 - x) - gap * (1 / total)
    moved_bx = jnp.where(lower, bx, a * (1 - x)) - gap * (second * (1 / total))
    unit = 1 / (first + 1)
    mirrored = unit, first * unit, moved_x, moved_bx, start + gap

    def add_terms(sums: Pair, row: Array) -> tuple[Pair, None]:
        n, inverse = row
        series = (n * x - bx) * inverse * (1 / (a + n) + sums[0])
        return (series, _fraction_term(n, sums[1], *mirrored)), None

    zeros, rows = jnp.zeros_like(log_density), as_float([(n, 1 / n) for n in range(_TERMS, 0, -1)])
    series, fraction = jax.lax.scan(add_terms, (zeros, zeros), rows, unroll=TERMS_PER_PASS)[0]
    # The tail over the density of the log-odds.
    ratio = 1 / ((start + gap + 1) * (first * unit) + fraction)
    ratio = _if_any(gap > 0, lambda: _bridged(first, second, start, gap, ratio), ratio)

    log_rest = jnp.log1p(a * series)
    log_tail = jnp.where(in_series, leading + log_rest, log_density + jnp.log(ratio))
    below, above = complemented(log_tail, in_series | lower)
    # At x = 0 the logs have no slope, but the upper tail has: these are its first two.
    slopes = jnp.where(a == 1, bx + 0.5 * bx * x, jnp.where(a == 2, 0.5 * bx * (bx + x), 0))
    return below, jnp.where(leading == -jnp.inf, -slopes, above)


def _fraction_term(
    n: Array, rest: Array, unit: Array, a: Array, x: Array, bx: Array, excess: Array
) -> Array:
    """The continued fraction from its n-th term on, given the ``rest`` after that term.

    It is multiplied out to one division. ``a`` is in a ``unit`` that keeps the products in range.
    """
    rising, before, after = (a + k * unit for k in (n - 1, 2 * n - 1, 2 * n + 1))
    common = n * (bx - n * x) * after
    steady = after * (n + rest) + (a + n * unit) * (excess + (1 + n * (2 - x)))
    return common * rising * (rising * x + bx * unit) / (before * (before * steady + common * unit))


def _bridged(a: Array, b: Array, start: Array, gap: Array, far_ratio: Array) -> Array:
    """The ratio where the excess is ``start``, from that where it is greater by the ``gap``."""
    over_a, over_b = 1 / a, 1 / b

    def log_height(excess: Array, power: int) -> Array:
        # The terms in r and s add up to 0, but they also take out the rounding of r and s.
        # The maximum stops XLA from simplifying r - 1 to a value without that rounding.
        r, s = jnp.maximum(1 - excess * over_a, 0), jnp.maximum(1 + excess * over_b, 0)
        return ((a - power) * jnp.log(r) - a * (r - 1)) + ((b - power) * jnp.log(s) - b * (s - 1))

    between = unit_integral(lambda t: jnp.exp(log_height(start + gap * t, 1)), start, _NODES)
    tail = (over_a + over_b) * gap * between + far_ratio * jnp.exp(log_height(start + gap, 0))
    return tail * jnp.exp(-log_height(start, 0))
