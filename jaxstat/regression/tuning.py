"""The prior's scale and the noise's size at which the evidence is greatest.

Both come down to one number: t, the log of the prior's scale over the noise's. With the singular
values d of the design in the prior's units, and the response's components c along them,

    -2 log Z = sum log(1 + d^2 e^2t) + penalty(Q),    Q = rest + sum c^2 / (1 + d^2 e^2t).

That can have several minima, so a grid finds the lowest before its slope is brought to zero.
"""

from collections.abc import Callable, Collection
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxstat.regression.priors import Belief
from jaxstat.runtime.arrays import AnyArray, namespace, while_loop
from jaxstat.runtime.linalg import length, product, solve_triangular

_GRID, _ZOOM, _ZOOMS = 400, 64, 8
# The search starts where the data would shrink the prior by a part in e^20.
_NEGLIGIBLE = 10.0
# A maximum must stand this far above the log evidence at 3 on either side of it, in t.
_LEAST_RISE = 1e-6


def read_maximize(maximize: Any, belief: Belief | None, known: bool) -> tuple[str, ...]:
    """What is to be chosen, checked against what the prior and the noise leave open."""
    several = isinstance(maximize, Collection) and not isinstance(maximize, str)
    chosen = () if maximize is None else tuple(maximize) if several else (maximize,)
    if not set(chosen) <= {"scale", "noise"}:
        raise ValueError(f"maximize must be 'scale', 'noise' or both, but it is {maximize!r}.")
    if belief is None:
        if chosen:
            raise ValueError(
                "maximize needs an evidence, so give a proper prior: dist.Normal, say."
            )
    elif belief.rate is not None:
        if known or "noise" in chosen:
            raise ValueError(
                "A NormalInverseGamma prior infers the size of the noise, which cannot also be "
                "given or maximized. Use weights or relative_covariance, or else a normal prior."
            )
    elif known == ("noise" in chosen):
        raise ValueError(
            "A normal prior needs the size of the noise in exactly one way: sigma=, covariance= or "
            "maximize='noise'. To infer it instead, use a dist.NormalInverseGamma prior."
        )
    return tuple(sorted(set(chosen)))


def best_log_ratio(
    rows: Float[AnyArray, "rows k+2"], belief: Belief, count: AnyArray, maximize: tuple[str, ...]
) -> tuple[AnyArray, AnyArray]:
    """The best t for these few rows, and whether it is a maximum and not a limit."""
    xp, size, eps = namespace(rows), len(belief.loc), float(np.finfo(rows.dtype).eps)
    design, offset = rows[:, :size], rows[:, size] - product(rows[:, :size], belief.loc)
    scaled = solve_triangular(belief.whitener.T, design.T).T
    directions, singular, _ = xp.linalg.svd(scaled, full_matrices=False)
    seen = singular > size * eps * singular[0]
    along = product(offset, directions) * seen
    rest = ((offset - product(directions, along)) ** 2).sum()
    # In an exact fit, rounding must not pass for noise.
    rest *= rest > (16 * eps * length(offset)) ** 2
    penalty = _penalty(belief, count, maximize)

    def value_and_slope(t: Float[AnyArray, " points"]) -> tuple[AnyArray, AnyArray]:
        gain = (xp.exp(t)[:, None] * (singular * seen)[None]) ** 2
        parts, fitted = along[None] ** 2 / (1 + gain), 1 / (1 + 1 / gain)
        value, slope = penalty(t, rest + parts.sum(1), -2 * (parts * fitted).sum(1))
        return xp.log1p(gain).sum(1) + value, 2 * fitted.sum(1) + slope

    def zoom(state: tuple[AnyArray, AnyArray, AnyArray]) -> tuple[AnyArray, AnyArray, AnyArray]:
        start, width, done = state
        t = start + width * xp.arange(_ZOOM, dtype=rows.dtype) / _ZOOM
        return t[(value_and_slope(t[1:])[1] < 0).sum()], width / _ZOOM, done + 1

    with np.errstate(all="ignore"):
        largest = xp.where(seen[0], singular[0], 1)
        low = -xp.log(largest) - _NEGLIGIBLE
        high = -xp.log(eps * xp.where(seen, singular, largest).min())
        # A known noise has unit size here, and the response may be any multiple of that.
        high += xp.log1p(length(offset))
        if maximize == ("noise",):
            low = xp.minimum(low, -xp.log(length(offset) + eps * largest) - _NEGLIGIBLE)
        grid = xp.linspace(low, high, _GRID)
        values = value_and_slope(grid)[0]
        values = xp.where(xp.isfinite(values), values, np.inf)
        slack = _LEAST_RISE + 4 * eps * abs(values.min())
        step, best = grid[1] - grid[0], grid[xp.argmax(values <= values.min() + slack)]
        t = while_loop(lambda state: state[2] < _ZOOMS, zoom, (best - step, 2 * step, 0))[0]
        around = value_and_slope(xp.stack([t, t - 3, t + 3]))[0]
        return t, around[1:].min() - around[0] > slack


def _penalty(belief: Belief, count: AnyArray, maximize: tuple[str, ...]) -> Callable[..., Any]:
    """The part of -2 log Z that depends on Q, and its slope, from t, Q and Q's slope."""
    xp = namespace(belief.loc)

    def penalty(t: AnyArray, squares: AnyArray, slope: AnyArray) -> tuple[AnyArray, AnyArray]:
        if belief.rate is not None:
            power, base = 2 * belief.concentration + count, 2 * belief.rate
            return power * xp.log1p(squares / base), power * slope / (base + squares)
        if maximize == ("scale",):
            return squares, slope
        if maximize == ("noise",):
            precision = xp.exp(2 * t)
            return precision * squares - 2 * count * t, precision * (
                slope + 2 * squares
            ) - 2 * count
        return count * xp.log(squares), count * slope / squares

    return penalty
