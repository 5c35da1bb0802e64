"""Least squares by Cholesky QR, repeated until the columns are orthogonal.

The normal equations lose digits as the square of the condition number, but they are exact in a
basis where the columns are orthonormal. So each pass over the rows forms the Gram matrix of
[X W, Y - X B], and its Cholesky factor improves W and B for the next. A shift lets the first
factors exist however ill-conditioned X is (Fukaya and others, "Shifted Cholesky QR", 2020). The
change of basis is made in extra precision, so the answer is closer than Householder QR's.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxstat.regression.gram import Rows, Square, gram, power_of_two, precise_product
from jaxstat.runtime.arrays import AnyArray, namespace, while_loop
from jaxstat.runtime.linalg import inverse_root, product, solve_triangular, square_root

_MOST_PASSES = 10
# A pass is the last if it magnifies rounding by less than this. A long design's passes are dear,
# and its sums are less exact in any case.
_HARMLESS, _HARMLESS_IF_LONG = 30.0, 300.0
# A change of basis magnifies rounding by only the square root of what a Gram matrix does, as QR
# would. Below these losses it is made without extra precision.
_PLAIN, _PLAIN_IF_LONG = 900.0, 1e8
# Squares in this range leave room for a change of basis.
_SAFE_SQUARES = 1e-150, 1e150


class Solution(NamedTuple):
    """The least-squares fit of each of m responses.

    Attributes:
        root: the upper triangular W for which W W' is the inverse of X'X.
        misfits: the lengths of the residuals.
        lengths: of the columns of X, and then of the responses. They have no derivative.
        inflation: a column's length over its distance from the span of the others.
    """

    coefficients: Float[AnyArray, "k m"]
    root: Float[AnyArray, "k k"]
    misfits: Float[AnyArray, " m"]
    lengths: Float[AnyArray, " k+m"]
    inflation: Float[AnyArray, " k"]

    def projections(self) -> Float[AnyArray, "... k m"]:
        """The fitted responses, in an orthonormal basis."""
        return solve_triangular(self.root, self.coefficients)

    def rows(self) -> Float[AnyArray, "k+1 k+m"]:
        """A few rows that can stand for all those fitted, in any later fit."""
        xp, size = namespace(self.root), len(self.root)
        upper = solve_triangular(self.root.T, xp.eye(size, dtype=self.root.dtype), lower=True).T
        last = xp.concatenate([xp.zeros(size, upper.dtype), self.misfits])
        return xp.vstack([xp.hstack([upper, product(upper, self.coefficients)]), last])


class _Step(NamedTuple):
    """What a Gram matrix says.

    Attributes:
        basis: [[W, -B], [0, I]], in which the columns are closer to orthonormal.
        unexplained: the squared lengths of the responses' residuals in that basis.
        loss: the greatest inflation in the Gram matrix, squared. It magnifies rounding so much.
    """

    basis: Square
    unexplained: Float[AnyArray, " m"]
    loss: AnyArray


class _Pass(NamedTuple):
    basis: Square
    gram: Square
    step: _Step
    count: AnyArray
    again: AnyArray


@functools.cache
def resolution(dtype: np.dtype | str) -> float:
    """The relative size below which a difference may be accumulated rounding: 9e-14 in float64."""
    return float(np.finfo(dtype).eps) ** (5 / 6)


def solve(rows: Rows) -> Solution:
    """The fit of the responses. Collinear columns have an inflation above 1 / `resolution`."""
    xp, size = namespace(rows.design), rows.design.shape[1]
    if xp is np:
        units, squares, (_, final, step, *_) = _passes(rows)
        reached = step.basis
    else:
        units, squares, basis, final, reached = _traced_passes(rows)
        step = _improve(basis, final, size)
    lengths, top = xp.sqrt(squares), step.basis[:size]
    inflation = xp.sqrt(squares[:size] * _row_squares(reached[:size, :size]))
    rounding = final.diagonal()[size:] * (step.loss * resolution(squares.dtype))
    misfits = square_root(step.unexplained * (step.unexplained > rounding))
    if units is None:
        return Solution(0 - top[:, size:], top[:, :size], misfits, lengths, inflation)
    coefficients = 0 - top[:, size:] * (units[None, size:] / units[:size, None])
    root = top[:, :size] / units[:size, None]
    return Solution(coefficients, root, misfits * units[size:], lengths * units, inflation)


def _row_squares(matrix: Float[AnyArray, "rows columns"]) -> Float[AnyArray, " rows"]:
    if isinstance(matrix, np.ndarray):
        return np.vecdot(matrix, matrix)
    return (matrix * matrix).sum(axis=1)


def _improve(basis: Square, gram: Square, size: int, shift: float = 0.0) -> _Step:
    xp, squares, own = namespace(gram), gram.diagonal(), gram[:size, :size]
    inverse = inverse_root(own + xp.diag(shift * squares[:size]) if shift else own)
    projections = product(inverse.T, gram[:size, size:])
    left = product(basis[:, :size], inverse)
    improved = xp.concatenate([left, basis[:, size:] - product(left, projections)], axis=1)
    unexplained = squares[size:] - _row_squares(projections.T)
    return _Step(improved, unexplained, (squares[:size] * _row_squares(inverse)).max())


def _safe_step(basis: Square, gram: Square, size: int) -> _Step:
    """A shifted step; or on the host, which can look, an exact one if no shift is needed."""
    shift = size * resolution(gram.dtype)
    if namespace(gram) is np and (step := _improve(basis, gram, size)).loss * shift < 1:
        return step
    return _improve(basis, gram, size, shift)


def _gram_in(rows: Rows, units: AnyArray | None, basis: Square, precise: bool = True) -> Square:
    multiply = precise_product if precise else product
    unscaled = basis if units is None else basis / units[:, None]
    return rows.reduce(lambda block: gram(multiply(block, unscaled)))


def _first_pass(rows: Rows) -> tuple[Float[AnyArray, " width"] | None, Square]:
    """Units for the columns, unless their squares are safely in range, and the Gram matrix."""
    if namespace(rows.design) is np:
        plain = rows.reduce(gram)
        if _SAFE_SQUARES[0] < plain.diagonal().min() and plain.max() < _SAFE_SQUARES[1]:
            return None, plain
    units = power_of_two(rows.reduce(lambda block: abs(block).max(axis=0), "max"))
    return units, rows.reduce(lambda block: gram(block * (1 / units[None])))


def _passes(rows: Rows) -> tuple[AnyArray | None, Float[AnyArray, " width"], _Pass]:
    """The columns' units and squared lengths, and the last pass."""
    xp, size, dtype = namespace(rows.design), rows.design.shape[1], rows.design.dtype
    units, first = _first_pass(rows)
    squares, identity = first.diagonal(), xp.eye(len(first), dtype=dtype)
    step = _safe_step(identity, first, size)
    harmless, plain = (_HARMLESS_IF_LONG, _PLAIN_IF_LONG) if rows.is_long else (_HARMLESS, _PLAIN)
    # Only in the first pass is the response so much longer than its residual as to matter.
    loss = xp.maximum(step.loss, squares[size] / abs(step.unexplained[0]))
    start = _Pass(identity, first, step, 1, ~(loss < (harmless if dtype == np.float64 else 0)))
    if xp is np and not start.again:
        return units, squares, start
    precise = xp is not np or not loss < plain

    def advance(state: _Pass) -> _Pass:
        basis, count = state.step.basis, state.count + 1
        squared = _gram_in(rows, units, basis, precise)
        step = _safe_step(basis, squared, size)
        again = step.loss > _HARMLESS
        if xp is not np or again:
            # This bounds the inflations from below. NaN ends the passes too.
            reached = (squares[:size] * _row_squares(step.basis[:size, :size])).max()
            again &= (reached * resolution(dtype) ** 2 < 1) & (count < _MOST_PASSES)
        return _Pass(basis, squared, step, count, again)

    return units, squares, while_loop(lambda state: state.again, advance, start)


@jax.custom_jvp
def _traced_passes(rows: Rows) -> tuple[AnyArray, AnyArray, Square, Square, Square]:
    """The units, the squared lengths, and the last pass's basis, Gram matrix and next basis."""
    units, squares, last = _passes(rows)
    return units, squares, last.basis, last.gram, last.step.basis


@_traced_passes.defjvp
def _passes_jvp(primals: tuple[Rows], tangents: tuple[Rows]) -> tuple[tuple, tuple]:
    # The fit is the same in every basis, so the search for one is not differentiated.
    found = units, _, basis, _, _ = _traced_passes(*primals)
    changes = list(map(jnp.zeros_like, found))
    changes[3] = jax.jvp(lambda rows: _gram_in(rows, units, basis), primals, tangents)[1]
    return found, tuple(changes)
