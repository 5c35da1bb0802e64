"""The incomplete gamma and beta integrals, to 25 digits or more, in milliseconds at any shape.

mpmath's own stall at large shapes. Each function here returns both tails. mpmath's exponents are
unbounded, so neither underflows.
"""

import functools
import itertools
from collections.abc import Callable, Iterator

import mpmath
from mpmath import mpf

Tails = tuple[mpf, mpf]

DIGITS = 100  # counts of 1e30 cost 32 of them, and second differences 42
mp = mpmath.mp.clone()
mp.dps = DIGITS

CONVERGED = mp.mpf(1e-62)
MOST_TERMS = 10_000
# Above this shape a fraction needs too many terms near the mean, but the density is nearly normal.
# Quadrature has too few digits for a numerical derivative to straddle a change of method, so no
# such change is at a whole number or a half.
LARGE_SHAPE = 200.1
# The lower tail converges the faster, so it is used this far past the mean, at a cost of 6 digits.
OVERREACH = 12
NODES = 48
NEGLIGIBLE = 65  # a fall in log density after which the rest of a tail is dropped


def decay(exponent: mpf) -> mpf:
    """exp(-exponent), or 0 where even its log is no float64: mpmath would take ages over that."""
    return mp.exp(-exponent) if exponent < mp.ldexp(1, 1024) else mp.zero


def integral(function: Callable[[mpf], mpf], start: mpf, width: mpf) -> mpf:
    """Gauss-Legendre quadrature, for a function that falls by not much more than `NEGLIGIBLE`."""
    return abs(width) * mp.fdot((weight, function(start + width * t)) for t, weight in _rule())


def log_beta(a: mpf, b: mpf) -> mpf:
    return mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b)


@functools.lru_cache(1024)
def gamma_tails(a: mpf, x: mpf) -> Tails:
    """The chances that a Gamma(a, 1) variable is below and above x."""
    density = decay(x - a * mp.log(x) + mp.loggamma(a))  # of log x
    if a > LARGE_SHAPE and x < 2.1 * a:
        return _by_quadrature(density, lambda t: a * t - x * (mp.exp(t) - 1), a - x, x)
    if x < a + OVERREACH:
        term = total = 1 / a
        while term > CONVERGED * total:
            a += 1
            term *= x / a
            total += term
        return density * total, 1 - density * total
    terms = ((n * (a - n), x - a + (2 * n + 1)) for n in itertools.count(1))
    above = density / _continued_fraction(x - a + 1, terms)
    return 1 - above, above


@functools.lru_cache(1024)
def beta_tails(a: mpf, b: mpf, x: mpf, y: mpf) -> Tails:
    """The chances that a Beta(a, b) variable is below and above x. y is 1 - x, without rounding."""
    if a > b + 0.1:
        return beta_tails(b, a, y, x)[::-1]
    if x == 0 or y == 0:
        return x, y
    density = mp.exp(a * mp.log(x) + b * mp.log(y) - log_beta(a, b))  # of log(x / y)
    if a > LARGE_SHAPE:

        def change(t: mpf) -> mpf:
            return a * t - (a + b) * mp.log(y + x * mp.exp(t))

        return _by_quadrature(density, change, a * y - b * x, (a + b) * x * y)
    if x < 0.5 and (a + b) * x < a + OVERREACH:
        below = density / _beta_fraction(a, b, x)
        return below, 1 - below
    above = density / _beta_fraction(b, a, y)
    return 1 - above, above


def _beta_fraction(a: mpf, b: mpf, x: mpf) -> mpf:
    """DLMF 8.17.22, with its terms scaled so that they need no division."""

    def terms() -> Iterator[tuple[mpf, mpf]]:
        for m in itertools.count():
            yield -(a + m) * (a + b + m) * x, a + (2 * m + 1)
            yield (m + 1) * (b - (m + 1)) * x, a + (2 * m + 2)

    return _continued_fraction(a, terms())


def _continued_fraction(first: mpf, terms: Iterator[tuple[mpf, mpf]]) -> mpf:
    """first + a1 / (b1 + a2 / (b2 + ...)), by the recurrence for its convergents."""
    top, bottom, last_top, last_bottom, value = first, mp.one, mp.one, mp.zero, first
    for index, (a, b) in zip(range(1, MOST_TERMS), terms, strict=False):
        top, last_top = b * top + a * last_top, top
        bottom, last_bottom = b * bottom + a * last_bottom, bottom
        if index % 4 == 0:
            value, last = top / bottom, value
            if abs(value - last) < CONVERGED * abs(value):
                return value
    raise ArithmeticError(f"A continued fraction did not converge in {MOST_TERMS} terms.")


def _by_quadrature(density: mpf, change: Callable[[mpf], mpf], slope: mpf, curve: mpf) -> Tails:
    """The tails of a log-concave law, from the change in its log density at a distance t.

    The tail that leads away from the mode is integrated. The change starts as
    slope t - curve t^2 / 2.
    """
    side = -1 if slope > 0.1 else 1
    reach = 2 * NEGLIGIBLE / (side * mp.sqrt(slope**2 + 2 * NEGLIGIBLE * curve) - slope)
    while change(reach) > -NEGLIGIBLE:
        reach *= 1.1
    tail = density * integral(lambda t: mp.exp(change(t)), mp.zero, reach)
    return (tail, 1 - tail) if side < 0 else (1 - tail, tail)


@functools.cache
def _rule() -> list[tuple[mpf, mpf]]:
    return list(zip(*mp.gauss_quadrature(NODES, "legendre01"), strict=True))
