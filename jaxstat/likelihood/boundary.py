"""Nulls on the edge of the parameter space, whose statistics are mixtures of chi-squares.

The weights are those of Shapiro (1985), and the conditions those of Self and Liang (1987).
"""

import itertools
from typing import Any

import numpy as np
import scipy
from jaxtyping import Bool, Float

from jaxstat.dist import reference
from jaxstat.runtime.arrays import AnyArray, is_traced, namespace, while_loop
from jaxstat.runtime.linalg import diagonal, restricted, times
from jaxstat.runtime.spread import Spread

Square = Float[AnyArray, "k k"]
Mask = Bool[AnyArray, " k"]

# Orthant probabilities have closed forms up to the first size, and are integrated up to the second.
_CLOSED, _MOST_EDGES = 3, 8


def p_value(
    statistic: AnyArray, df: AnyArray, covariance: Square, sides: AnyArray
) -> tuple[Any, Any]:
    """The chance of so large a statistic, and whether that is only an upper bound.

    ``sides`` is 1 or -1 for a quantity that can lie only above or below its null, and otherwise 0.
    """
    xp = namespace(statistic, covariance, sides)
    edge = sides != 0
    count, inward = edge.sum(), restricted(covariance * sides[:, None] * sides[None], edge)
    if not is_traced((count, inward)) and _CLOSED < count <= _MOST_EDGES:
        weights, bound = _integrated(np.asarray(inward)[np.ix_(edge, edge)]), False
    else:
        none, every = _orthant(xp.linalg.inv(inward), count), _orthant(inward, count)
        # By how many of the estimates are on their bound. The last row bounds any other case.
        weights = xp.stack(
            [
                xp.array([1, 0, 0, 0]),
                xp.array([0.5, 0.5, 0, 0]),
                xp.array([every, 0.5, none, 0]),
                xp.array([every, 0.5 - none, 0.5 - every, none]),
                xp.array([0.5, 0.5, 0, 0]),
            ]
        )[xp.minimum(count, _CLOSED + 1)]
        bound = count > _CLOSED
    tails = reference.chi_square_above(xp.maximum(df - np.arange(len(weights)), 0), statistic)
    return (weights * tails).sum(), bound


def _orthant(covariance: Square, count: AnyArray) -> AnyArray:
    """The chance that up to three normal variables are all positive. Others must be independent."""
    xp, scale = namespace(covariance), diagonal(covariance) ** -0.5
    angles = xp.arcsin(xp.clip(xp.triu(covariance * scale[:, None] * scale[None], 1), -1, 1))
    return 0.5**count * (1 + 2 * angles.sum() / np.pi)


def _integrated(covariance: np.ndarray) -> np.ndarray:
    size, precision = len(covariance), np.linalg.inv(covariance)

    def positive(inverse: np.ndarray, among: np.ndarray) -> float:
        own, count = np.linalg.inv(inverse[np.ix_(among, among)]), among.sum()
        if count <= _CLOSED:
            return _orthant(own, count)
        own = own / np.sqrt(np.outer(own.diagonal(), own.diagonal()))
        return scipy.stats.multivariate_normal(cov=own, seed=0).cdf(np.zeros(count))

    weights = np.zeros(size + 1)
    for bound in map(np.array, itertools.product([False, True], repeat=size)):
        weights[bound.sum()] += positive(precision, ~bound) * positive(covariance, bound)
    return weights / weights.sum()


def cone_step(gradient: AnyArray, matrix: Square, fixed: Mask, sides: AnyArray) -> tuple[Any, Any]:
    """The least point of g'p + p'Mp / 2 where each ``sides * p >= 0``, and the inverse used.

    Coordinates change sides one at a time, the first at fault first (Murty 1974).
    """
    xp = namespace(gradient, matrix, sides)

    def solved(held: Mask) -> tuple[Any, ...]:
        spread = Spread.among(matrix, ~held)
        step = -times(spread.finite, xp.where(held, 0, gradient))
        wrong = sides * xp.where(held, gradient + times(matrix, step), step) < 0
        return held, step, wrong & ~fixed, spread

    def pivot(state: tuple[Any, ...]) -> tuple[Any, ...]:
        count, held, _, wrong, _ = state
        return count + 1, *solved(held ^ (wrong & (xp.cumsum(wrong) == 1)))

    start = xp.int32(0), *solved(fixed | (sides * gradient > 0))
    _, _, step, _, spread = while_loop(lambda s: s[3].any() & (s[0] < 4 * len(fixed)), pivot, start)
    return step, spread
