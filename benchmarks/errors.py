"""How far one float64 answer is from the exact one."""

import bisect
import math
import sys

from mpmath import mpf

from benchmarks.exact import Exact
from benchmarks.incomplete import mp

TINY = sys.float_info.min  # XLA flushes anything smaller to zero
HUGE = sys.float_info.max
TWO_ULPS = 2 * sys.float_info.epsilon
LAST_WHOLE = 2.0**53  # above it, not every count is a float64
LINEAR = 1e-3  # the relative change within which one Newton step measures a distance
DISTANCES = [10.0**power for power in range(-15, 1)]


def value_error(got: float, want: mpf, floor: float = 0.0) -> float:
    """Relative to the exact value, or to `floor` if that is larger. Underflow is no error."""
    if got == float(want):
        return 0.0
    if not (math.isfinite(got) and mp.isfinite(want)):
        return math.inf
    return float(max(abs(got - want) - TINY, 0) / max(abs(want), floor, TINY))


def quantile_error(law: Exact, x: float, probability: float, upper: bool) -> float:
    """The relative error of x as the point with this probability below it (above it, if `upper`).

    What two ulps of x, or of the smaller tail, would explain is no error. For a count, the error is
    instead the relative amount by which the smaller tail misses that count's step.
    """
    if not law.low <= x <= law.high or (law.discrete and x != mp.floor(x)):
        return math.inf
    target = mp.mpf(probability)
    if probability > 0.5:
        target, upper = 1 - target, not upper

    def excess(point: float | mpf) -> mpf:
        """Rises through zero at the quantile."""
        ratio = law.tails(point)[upper] / target
        return 1 - ratio if upper else ratio - 1

    if law.discrete and x < LAST_WHOLE:
        # As in SciPy, the count before is the answer if its tail rounds to the probability.
        if probability > 0.5 and 0 < -excess(x) * target <= 2.0**-54:
            return float(max(-excess(x + 1), 0))
        return float(max(excess(x - 1), -excess(x), 0))

    if not law.discrete and law.low < x < law.high and abs(x) > TINY:
        miss = abs(excess(x))
        step = max(miss - TWO_ULPS, 0) * target * mp.exp(min(-law.log_density(mp.mpf(x)), 1e4))
        # Next to a pole of the density the step is short, however far away the quantile is.
        if miss < LINEAR and step < LINEAR * min(x - law.low, law.high - x, abs(x)):
            return float(max(step / abs(x) - TWO_ULPS, 0))

    def within(distance: float) -> bool:
        # The largest float and infinity both stand for all that is beyond them.
        centre = mp.mpf(min(max(x, -HUGE), HUGE))
        reach = distance * abs(centre) + TINY
        left = centre - reach if x > -HUGE else -mp.inf
        right = centre + reach if x < HUGE else mp.inf
        return excess(left) <= TWO_ULPS and excess(right) >= -TWO_ULPS

    if within(TWO_ULPS):
        return 0.0
    return DISTANCES[bisect.bisect_left(DISTANCES, True, hi=len(DISTANCES) - 1, key=within)]
