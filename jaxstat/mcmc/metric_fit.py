"""Fitting a metric to draws x and their gradients g.

The covariance S that solves S Cov(g) S = Cov(x) minimises the Fisher divergence from a standard
normal. For a Gaussian it is exact, even from a few draws that have not yet mixed. Along one
direction it is sqrt(Var x / Var g). Without gradients, S is Cov(x).
"""

import contextlib
import math
from typing import NamedTuple

import numpy as np

from jaxstat.mcmc.metric import Dense, Diagonal, LowRank, Metric
from jaxstat.runtime.arrays import AnyArray, namespace
from jaxstat.runtime.devices import one_blas_thread

METRICS = ("diagonal", "low_rank", "dense")
MOST_DENSE = 50
_MOST_FULL_RANK = 256
_MOST_LOW_RANK = 20_000
_RANK = 32
# BLAS starts threads only for arrays larger than this, so below it there are none to hold back.
_THREADED_SIZE = 8192
_MOST_TRAINING_DRAWS = 256
# Stretches within these factors of 1 are taken for noise. A low-rank direction has a price.
_DENSE_NOISE, _LOW_RANK_NOISE = 1.1, 1.3


class Draws(NamedTuple):
    """Centred positions and gradients, each shaped ``(draws, d)``, the earliest first."""

    x: AnyArray
    g: AnyArray | None

    def scaled(self, scale: AnyArray) -> "Draws":
        return Draws(self.x / scale, None if self.g is None else self.g * scale)

    def stretched(self, rows: AnyArray, stretch: AnyArray) -> "Draws":
        """`scaled`, along orthonormal directions."""
        x = self.x + (self.x @ rows.T * (1 / stretch - 1)) @ rows
        return Draws(
            x, None if self.g is None else self.g + (self.g @ rows.T * (stretch - 1)) @ rows
        )

    def along(self, columns: AnyArray) -> "Draws":
        return Draws(self.x @ columns, None if self.g is None else self.g @ columns)

    def rows(self, part: slice) -> "Draws":
        return Draws(self.x[part], None if self.g is None else self.g[part])


def diagonal_metric(kind: str | None, scale: AnyArray) -> Metric:
    """A metric of this kind, or of the kind that suits the dimension, with these scales."""
    size = len(scale)
    if kind == "dense" or (kind is None and size <= MOST_DENSE):
        return Dense(namespace(scale).diag(scale))
    if kind == "low_rank" or (kind is None and size <= _MOST_LOW_RANK):
        rank = size if size <= _MOST_FULL_RANK else _RANK
        return LowRank(scale, np.zeros((rank, size)), np.ones(rank))
    return Diagonal(scale)


def refit(metric: Metric, draws: Draws, slack: AnyArray, directions: bool) -> Metric:
    """A metric of the same kind and shapes, fitted to these draws.

    Args:
        metric: the current one. It is kept wherever the draws say nothing.
        draws: what to fit.
        slack: how many times the draws' own variance a fitted variance may be.
        directions: whether a low-rank metric should look for directions, or stay diagonal.
    """
    with one_blas_thread() if draws.x.size > _THREADED_SIZE else contextlib.nullcontext():
        return _refit(metric, draws, slack, directions)


def _refit(metric: Metric, draws: Draws, slack: AnyArray, directions: bool) -> Metric:
    xp = namespace(draws.x)
    if isinstance(metric, Dense):
        # Correct the current factor, so that what it knows beyond these draws is kept.
        factor = metric.factor
        round_ = Draws(_solve(factor, draws.x), None if draws.g is None else draws.g @ factor)
        scale = fit_scale(round_, slack, 1.0)
        rows, stretch = _fit_directions(round_.scaled(scale), len(scale), slack, _DENSE_NOISE)
        return Dense((factor * scale) @ (xp.eye(len(scale)) + (rows.T * (stretch - 1)) @ rows))
    if isinstance(metric, Diagonal):
        return Diagonal(fit_scale(draws, slack, metric.scale))
    assert isinstance(metric, LowRank)
    rank = len(metric.stretch)
    if not directions:
        return LowRank(fit_scale(draws, slack, metric.scale), metric.directions, np.ones(rank))
    # The diagonal is for what the directions leave, so take the known ones out before fitting it.
    rest = draws.scaled(metric.scale).stretched(metric.directions, metric.stretch)
    scale = metric.scale * fit_scale(rest, slack, 1.0)
    rows, stretch = _fit_directions(draws.scaled(scale), rank, slack, _LOW_RANK_NOISE)
    order, spare = xp.argsort(-xp.abs(xp.log(stretch))), rank - len(stretch)
    rows = xp.pad(rows[order], ((0, spare), (0, 0)))
    return LowRank(scale, rows, xp.pad(stretch[order], (0, spare), constant_values=1))


def fit_scale(draws: Draws, slack: AnyArray, otherwise: AnyArray) -> AnyArray:
    """The scale of each column, or ``otherwise`` where the draws do not move."""
    xp = namespace(draws.x)
    variance = (draws.x**2).mean(axis=0)
    if draws.g is not None:
        # Where the density is flat or linear, as between walls, gradients say nothing of its width.
        product = variance * (draws.g**2).mean(axis=0)
        variance = variance / xp.where(product > 0, xp.maximum(xp.sqrt(product), 1 / slack), 1)
    return xp.where((variance > 0) & (variance < np.inf), xp.sqrt(variance), otherwise)


def _solve(factor: AnyArray, x: AnyArray) -> AnyArray:
    """The rows of x in round coordinates. Scaling the factor's rows first removes their units."""
    xp = namespace(factor, x)
    norms = xp.sqrt((factor**2).sum(axis=1))
    try:
        return (x / norms) @ xp.linalg.inv(factor / norms[:, None]).T
    except np.linalg.LinAlgError:
        return xp.zeros_like(x)


def _fit_directions(
    draws: Draws, rank: int, slack: AnyArray, noise: float
) -> tuple[AnyArray, AnyArray]:
    """Up to ``rank`` orthonormal rows, and the scale along each.

    Unless draws are plentiful, the directions come from the earlier ones and the scales from the
    later ones. A direction that was only noise then gets a scale near 1, however few the draws.
    """
    xp, (count, size) = namespace(draws.x), draws.x.shape
    training = testing = draws
    if count < 10 * size:
        cut = math.ceil(0.65 * count)
        training, testing = draws.rows(slice(cut)), draws.rows(slice(cut, None))
    step = math.ceil(len(training.x) / _MOST_TRAINING_DRAWS)
    if rank >= size and len(training.x) > size:
        columns = _eigenvectors(training)
    else:
        # Where the metric fits, g = -x. So x + g lies along the directions that need correcting,
        # free of the noise that the many others would add to the principal components of x or g.
        misfit = (training.x if training.g is None else training.x + training.g)[::step]
        leading = misfit.T @ _eigh(misfit @ misfit.T)[1][:, -min(rank, size) :]
        basis = xp.linalg.qr(xp.where(xp.isfinite(leading), leading, 0))[0]
        columns = basis @ _eigenvectors(training.along(basis))
    stretch = fit_scale(testing.along(columns), slack, 1.0)
    return columns.T, xp.where((stretch > noise) | (stretch < 1 / noise), stretch, 1.0)


def _eigenvectors(draws: Draws) -> AnyArray:
    """Those of S, as columns."""
    covariance = draws.x.T @ draws.x
    if draws.g is None:
        return _eigh(covariance)[1]
    values, vectors = _eigh(draws.g.T @ draws.g)
    root, inverse_root = vectors * values**0.5, vectors * values**-0.5
    ridge = _ridge(covariance) * values
    values, vectors = _eigh(root.T @ covariance @ root + namespace(ridge).diag(ridge), ridge=False)
    half = inverse_root @ (vectors * values**0.25)
    return _eigh(half @ half.T)[1]


def _ridge(matrix: AnyArray) -> AnyArray:
    precision = np.finfo(matrix.dtype)
    return precision.eps**0.4 * matrix.trace() / len(matrix) + precision.tiny**0.25


def _eigh(matrix: AnyArray, ridge: bool = True) -> tuple[AnyArray, AnyArray]:
    """Eigenvalues, kept positive, and eigenvectors."""
    xp = namespace(matrix)
    matrix = xp.where(xp.isfinite(matrix), matrix, 0)
    values, vectors = xp.linalg.eigh(matrix)
    return xp.abs(values) + (_ridge(matrix) if ridge else 0), vectors
