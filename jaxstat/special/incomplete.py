"""Both tails of the beta and gamma laws, as logs, with derivatives of every order.

The gamma law is the beta law whose second shape is vast, so one method serves both. It finds the
smaller tail, or one that is known to full precision even near 1, in one of three ways:

- close to an end of the interval, by the power series;
- in the bulk of a law whose shapes are both large, by quadrature of the density;
- elsewhere, by the continued fraction of DiDonato and Morris (1992).

Each takes a fixed number of terms, so the time does not grow with the shapes.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxstat.runtime.arrays import AnyArray, as_float
from jaxstat.special.blocks import blockwise
from jaxstat.special.derivatives import elementwise
from jaxstat.special.elementary import Chance, Pair, complemented, quiet_log
from jaxstat.special.gauss import TERMS_PER_PASS, unit_integral
from jaxstat.special.saddle_point import binomial_log_mass, deviance, poisson_log_mass
from jaxstat.special.stirling import log_gamma_ratio

_VAST = 1e36
_TERMS = 28
_NODES = 24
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
    log_density = poisson_log_mass(a, x, log_x) + jnp.log(a)
    leading = a * log_x - log_gamma_ratio(1, a)
    return _log_tails(a, _VAST, 0.0, x, a - x, log_density, leading), log_density


def beta_point(a: Array, b: Array, chance: Chance) -> tuple[Pair, Array]:
    """The log tails at x = ``chance.p``, and the log density of its log-odds."""
    log_density = binomial_log_mass(a, b, chance) + jnp.log(a * (b / (a + b)))
    a, b = jnp.broadcast_arrays(a, b)
    # 1 / (a B(a, b)) and 1 / (b B(a, b)), whose logs must keep their digits at tiny shapes.
    ratios = log_gamma_ratio(jnp.stack([b, a]), jnp.stack([a, b]))
    ratios -= log_gamma_ratio(1, jnp.stack([a, b]))
    swap = chance.p > 0.5
    x, y, log_x, _ = chance.swapped(swap)
    a, b = jnp.where(swap, b, a), jnp.where(swap, a, b)
    leading = a * log_x + jnp.where(swap, ratios[1], ratios[0])
    near, far = _log_tails(a, b, x, b * x, a * y - b * x, log_density, leading)
    return (jnp.where(swap, far, near), jnp.where(swap, near, far)), log_density


def _log_tails(
    a: Array, b: AnyArray, x: AnyArray, bx: Array, excess: Array, log_density: Array, leading: Array
) -> Pair:
    """Both log tails at an x of at most 1/2.

    ``excess`` is a - (a + b) x, and ``leading`` the log of the series' first term.
    """
    in_series = (x <= _SERIES_X) & (bx <= _SERIES_BX)
    # The other two ways find the lower tail of the law, or of its mirror image.
    lower = excess >= 0
    first, second = jnp.where(lower, a, b), jnp.where(lower, b, a)
    distance = jnp.where(lower, excess, -excess)
    mirrored = first, jnp.where(lower, x, 1 - x), jnp.where(lower, bx, a * (1 - x)), distance

    def add_terms(sums: Pair, row: Array) -> tuple[Pair, None]:
        n, inverse = row
        series = (n * x - bx) * inverse * (1 / (a + n) + sums[0])
        return (series, _fraction_term(n, sums[1], *mirrored)), None

    zeros, rows = jnp.zeros_like(log_density), as_float([(n, 1 / n) for n in range(_TERMS, 0, -1)])
    series, fraction = jax.lax.scan(add_terms, (zeros, zeros), rows, unroll=TERMS_PER_PASS)[0]
    log_ratio = -jnp.log((distance + 1) * (first / (first + 1)) + fraction)

    in_bulk = (jnp.minimum(a, b) > _LARGE) & (distance**2 < _BULK**2 * a * (b / (a + b)))
    log_ratio = jax.lax.cond(
        jnp.any(in_bulk),
        lambda: jnp.where(in_bulk, _log_ratio_by_quadrature(first, second, distance), log_ratio),
        lambda: log_ratio,
    )
    log_tail = jnp.where(in_series, leading + jnp.log1p(a * series), log_density + log_ratio)
    below, above = complemented(log_tail, in_series | lower)
    # At x = 0 the logs have no slope, but the upper tail has: these are its first two.
    edge = jnp.where(a == 1, bx + 0.5 * bx * x, jnp.where(a == 2, 0.5 * bx * (bx + x), 0))
    return below, jnp.where(leading == -jnp.inf, -edge, above)


def _fraction_term(n: Array, rest: Array, a: Array, x: Array, bx: Array, excess: Array) -> Array:
    """The continued fraction from its n-th term on, given the ``rest`` after that term."""
    before, after = 1 / (a + (2 * n - 1)), 1 / (a + (2 * n + 1))
    common, rising = n * (bx - n * x), a + (n - 1)
    numerator = common * (rising * before) * ((rising * x + bx) * before)
    denominator = n + common * before + (a + n) * after * (excess + (1 + n * (2 - x)))
    return numerator / (denominator + rest)


def _log_ratio_by_quadrature(a: Array, b: Array, start: Array) -> Array:
    """The log of the lower tail over the density of the log-odds, where the excess is ``start``."""
    share = a / (a + b)
    # Far enough for the density to fall by 1e-16, which is further on the skewed side.
    length = jnp.minimum(a - start, 8.5 * jnp.sqrt(share * b) + 24 * share)

    def misfit(excess: Array) -> Array:
        return deviance(a, a - excess, excess) + deviance(b, b + excess, -excess)

    def density(fraction: Array) -> Array:
        excess = start + length * fraction
        return jnp.exp(-misfit(excess)) * (1 / (a - excess) + 1 / (b + excess))

    return misfit(start) + jnp.log(length * unit_integral(density, start, _NODES))
