"""Each scalar law's density and tails in mpmath, sharing nothing with jaxstat.

Every function takes mpmath numbers, under the names that jaxstat's law gives its parameters.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from mpmath import mpf

from benchmarks.incomplete import (
    NEGLIGIBLE,
    Tails,
    beta_tails,
    decay,
    gamma_tails,
    integral,
    log_beta,
    mp,
)

# As the end of a support, this float64 number stands for pi.
PI = mp.mpf(math.pi)
HALF = mp.mpf(0.5)
# Two tails that are closer than this, relatively, are not subtracted.
CLOSE = 1e-9


class Exact(NamedTuple):
    """A law. Its two functions see only values inside the support."""

    log_density: Callable[[mpf], mpf]
    inner_tails: Callable[[mpf], Tails]
    low: mpf = -mp.inf
    high: mpf = mp.inf
    discrete: bool = False

    def tails(self, x: float | mpf) -> Tails:
        """P(X <= x) and P(X > x), each to full relative precision."""
        x = mp.floor(x) if self.discrete else mp.mpf(x)
        if x < self.low or (x == self.low and not self.discrete):
            return mp.zero, mp.one
        return (mp.one, mp.zero) if x >= self.high else self.inner_tails(x)

    def values(self, x: float | mpf) -> dict[str, mpf]:
        """What each of jaxstat's methods should give at x."""
        below, above = self.tails(x)
        return {
            "log_prob": self.log_density(mp.mpf(x)),
            "log_cdf": _log_chance(below, above),
            "log_sf": _log_chance(above, below),
            "cdf": below,
            "sf": above,
        }


def uniform(low: mpf, high: mpf) -> Exact:
    width = high - low
    return Exact(
        lambda x: -mp.log(width), lambda x: ((x - low) / width, (high - x) / width), low, high
    )


def log_uniform(low: mpf, high: mpf) -> Exact:
    return power_law(-mp.one, low, high)


def power_law(alpha: mpf, low: mpf, high: mpf) -> Exact:
    power = alpha + 1

    def mass(start: mpf, stop: mpf) -> mpf:
        span = mp.log(stop) - mp.log(start)
        return -(stop**power) * mp.expm1(-power * span) / power if power else span

    total = mass(low, high)
    return Exact(
        lambda x: alpha * mp.log(x) - mp.log(total),
        lambda x: (mass(low, x) / total, mass(x, high) / total),
        low,
        high,
    )


def sine() -> Exact:
    return _arch(mp.zero, PI)


def cosine() -> Exact:
    return _arch(-PI / 2, PI / 2)


def normal(loc: mpf, scale: mpf) -> Exact:
    return _mirrored(half_normal(scale), loc)


def half_normal(scale: mpf) -> Exact:
    return Exact(
        lambda x: -((x / scale) ** 2) / 2 - mp.log(scale * mp.sqrt(mp.pi / 2)),
        lambda x: gamma_tails(HALF, (x / scale) ** 2 / 2),
        mp.zero,
    )


def log_normal(loc: mpf, scale: mpf) -> Exact:
    base = normal(loc, scale)
    return Exact(
        lambda x: base.log_density(mp.log(x)) - mp.log(x), lambda x: base.tails(mp.log(x)), mp.zero
    )


def gamma(concentration: mpf, rate: mpf) -> Exact:
    a = concentration
    return Exact(
        lambda x: a * mp.log(rate * x) - rate * x - mp.log(x) - mp.loggamma(a),
        lambda x: gamma_tails(a, rate * x),
        mp.zero,
    )


def chi2(df: mpf) -> Exact:
    return gamma(df / 2, HALF)


def inverse_gamma(concentration: mpf, rate: mpf) -> Exact:
    base = gamma(concentration, rate)
    return Exact(
        lambda x: base.log_density(1 / x) - 2 * mp.log(x),
        lambda x: base.tails(1 / x)[::-1],
        mp.zero,
    )


def exponential(rate: mpf) -> Exact:
    return Exact(lambda x: mp.log(rate) - rate * x, lambda x: _from_hazard(rate * x), mp.zero)


def laplace(loc: mpf, scale: mpf) -> Exact:
    return _mirrored(exponential(1 / scale), loc)


def weibull(scale: mpf, concentration: mpf) -> Exact:
    def log_density(x: mpf) -> mpf:
        log_hazard = concentration * mp.log(x / scale)
        return mp.log(concentration / x) + log_hazard - mp.exp(log_hazard)

    return Exact(log_density, lambda x: _from_hazard((x / scale) ** concentration), mp.zero)


def student_t(df: mpf, loc: mpf, scale: mpf) -> Exact:
    return _mirrored(half_student_t(df, scale), loc)


def half_student_t(df: mpf, scale: mpf) -> Exact:
    def log_density(x: mpf) -> mpf:
        constant = mp.log(scale * mp.sqrt(df) / 2) + log_beta(HALF, df / 2)
        return -(df + 1) / 2 * mp.log1p((x / scale) ** 2 / df) - constant

    def tails(x: mpf) -> Tails:
        square = (x / scale) ** 2
        return beta_tails(HALF, df / 2, square / (df + square), df / (df + square))

    return Exact(log_density, tails, mp.zero)


def cauchy(loc: mpf, scale: mpf) -> Exact:
    return _mirrored(half_cauchy(scale), loc)


def half_cauchy(scale: mpf) -> Exact:
    return Exact(
        lambda x: mp.log(2 / mp.pi * scale / (scale**2 + x**2)),
        lambda x: (2 / mp.pi * mp.atan(x / scale), 2 / mp.pi * mp.atan(scale / x)),
        mp.zero,
    )


def beta(concentration1: mpf, concentration0: mpf) -> Exact:
    a, b = concentration1, concentration0
    return Exact(
        lambda x: (a - 1) * mp.log(x) + (b - 1) * mp.log1p(-x) - log_beta(a, b),
        lambda x: beta_tails(a, b, x, 1 - x),
        mp.zero,
        mp.one,
    )


def von_mises(loc: mpf, concentration: mpf) -> Exact:
    total = 2 * mp.pi * mp.besseli(0, concentration)

    def height(angle: mpf) -> mpf:
        return mp.exp(concentration * mp.cos(angle))

    # The float64 ends stand for the exact ones, and move with loc.
    low, high = (mp.mpf(float(loc) + end) + (loc - float(loc)) for end in (-float(PI), float(PI)))

    def tails(x: mpf) -> tuple[mpf, mpf]:
        rest = min(x - low, high - x)
        angle = mp.pi - rest if rest < 1 else abs(x - loc)
        floor = mp.cos(angle) - NEGLIGIBLE / concentration
        width = mp.acos(floor) - angle if floor > -1 else rest if rest < 1 else mp.pi - angle
        tail = integral(height, angle, width) / total
        return (tail, 1 - tail) if x < loc else (1 - tail, tail)

    return Exact(lambda x: concentration * mp.cos(x - loc) - mp.log(total), tails, low, high)


def bernoulli(**chance: mpf) -> Exact:
    p, q = _chances(**chance)
    return Exact(lambda k: mp.log(p if k else q), lambda k: (q, p), mp.zero, mp.one, True)


def binomial(total_count: mpf, **chance: mpf) -> Exact:
    n, (p, q) = total_count, _chances(**chance)

    def log_mass(k: mpf) -> mpf:
        log_ways = -mp.log(n + 1) - log_beta(k + 1, n - k + 1) if 0 < k < n else 0
        return log_ways + k * _log_chance(p, q) + (n - k) * _log_chance(q, p)

    return Exact(log_mass, lambda k: beta_tails(n - k, k + 1, q, p), mp.zero, n, True)


def poisson(rate: mpf) -> Exact:
    return Exact(
        lambda k: k * mp.log(rate) - rate - mp.loggamma(k + 1),
        lambda k: gamma_tails(k + 1, rate)[::-1],
        mp.zero,
        discrete=True,
    )


def geometric(*, start: int, **chance: mpf) -> Exact:
    p, q = _chances(**chance)
    return Exact(
        lambda k: _log_chance(p, q) + (k - start) * _log_chance(q, p),
        lambda k: _from_hazard(-(k - start + 1) * _log_chance(q, p)),
        mp.mpf(start),
        discrete=True,
    )


def negative_binomial(total_count: mpf, **chance: mpf) -> Exact:
    r, (p, q) = total_count, _chances(**chance)
    return Exact(
        lambda k: k * mp.log(p) + r * mp.log(q) - mp.log(k + r) - log_beta(k + 1, r),
        lambda k: beta_tails(r, k + 1, q, p),
        mp.zero,
        discrete=True,
    )


def truncated(base: Exact, low: mpf = -mp.inf, high: mpf = mp.inf) -> Exact:
    """The base law, given that it is from low to high, both included."""
    low, high = max(low, base.low), min(high, base.high)
    start = low - 1 if base.discrete else low

    def mass(left: mpf, right: mpf) -> mpf:
        (below_left, above_left), (below_right, above_right) = base.tails(left), base.tails(right)
        whole, part = min((below_right, below_left), (above_left, above_right))
        if base.discrete or whole - part >= CLOSE * whole:
            return whole - part
        return integral(lambda x: mp.exp(base.log_density(x)), left, right - left)

    total = mass(start, high)
    return Exact(
        lambda x: base.log_density(x) - mp.log(total),
        lambda x: (mass(start, x) / total, mass(x, high) / total),
        low,
        high,
        base.discrete,
    )


def _arch(low: mpf, high: mpf) -> Exact:
    """Half a sine wave, measured from the nearer end."""

    def tails(x: mpf) -> Tails:
        nearer = mp.sin(min(x - low, high - x) / 2) ** 2
        return (nearer, 1 - nearer) if x - low < high - x else (1 - nearer, nearer)

    return Exact(lambda x: mp.log(mp.sin(min(x - low, high - x)) / 2), tails, low, high)


def _mirrored(half: Exact, loc: mpf) -> Exact:
    def tails(x: mpf) -> Tails:
        beyond = half.tails(abs(x - loc))[1] / 2
        return (beyond, 1 - beyond) if x < loc else (1 - beyond, beyond)

    return Exact(lambda x: half.log_density(abs(x - loc)) - mp.ln2, tails)


def _from_hazard(hazard: mpf) -> Tails:
    above = decay(hazard)
    return -mp.expm1(-hazard) if hazard < 1 else 1 - above, above


def _chances(probs: mpf | None = None, logits: mpf | None = None) -> Tails:
    if logits is None:
        return probs, 1 - probs
    return 1 / (1 + mp.exp(-logits)), 1 / (1 + mp.exp(logits))


def _log_chance(chance: mpf, complement: mpf) -> mpf:
    return mp.log(chance) if chance < 0.5 else mp.log1p(-complement)
