"""The verb `linear`."""

from collections.abc import Sequence
from typing import Any, overload

import numpy as np

from jaxstat.dist import Distribution
from jaxstat.regression.bayesian import BayesianRegression
from jaxstat.regression.core import Plan, absorb
from jaxstat.regression.inputs import is_pandas, numbers, read_design
from jaxstat.regression.least_squares import LeastSquares
from jaxstat.regression.noise import KNOWN, Observations, noise_argument
from jaxstat.regression.priors import read_prior
from jaxstat.regression.supervisor import supervise
from jaxstat.regression.tuning import read_maximize
from jaxstat.runtime.arrays import replace
from jaxstat.runtime.linalg import product


@overload
def linear(X: Any, y: Any, *, prior: None = None, **options: Any) -> LeastSquares: ...
@overload
def linear(X: Any, y: Any, *, prior: Distribution, **options: Any) -> BayesianRegression: ...
def linear(  # type: ignore[misc]
    X: Any,
    y: Any,
    *,
    prior: Distribution | None = None,
    intercept: bool = False,
    weights: Any = None,
    relative_covariance: Any = None,
    sigma: Any = None,
    covariance: Any = None,
    maximize: str | Sequence[str] | None = None,
    names: Sequence[str] | None = None,
) -> LeastSquares | BayesianRegression:
    """Fit y = X b + noise: by least squares, or exactly under a prior.

    Args:
        X: the design, n x k: an array, a DataFrame or a dict of columns. A vector is one column.
        y: the n responses.
        prior: `dist.Normal` or `dist.MultivariateNormal` for known noise, `dist.NormalInverseGamma`
            for noise of unknown size, or `dist.Flat` for either.
        intercept: whether to put a column of ones, named "const", before those of X.
        weights: inverse variances up to a common factor, which is estimated. A row of weight 0 is
            left out.
        relative_covariance: the noise's n x n covariance up to a factor, which is estimated.
        sigma: the noise's known standard deviation: one number, or one for each row.
        covariance: the noise's known n x n covariance.
        maximize: "scale", "noise" or both. These are chosen by maximum evidence: a factor on the
            prior's standard deviations, and the size of the noise.
        names: the names of the columns, if X has none.

    Raises:
        ValueError: for NaN, mismatched rows or collinear columns. Under ``jit`` and ``vmap`` the
            result has a status instead, and holds NaN.

    Example:
        >>> fit = js.regression.linear([0, 1, 2, 3], [1, 2, 4, 5], intercept=True)
        >>> fit.coefficients.round(3), fit.stderr.round(3)
        (array([0.9, 1.4]), array([0.265, 0.141]))
    """
    design, columns = read_design(X, names, bool(intercept))
    if is_pandas(y) and (label := y.name if y.ndim == 1 else y.columns[0]) is not None:
        columns = columns._replace(response=str(label))
    kind, value = noise_argument(
        weights=weights, relative_covariance=relative_covariance, sigma=sigma, covariance=covariance
    )
    observations = Observations.read(X, design, y, columns, kind, value)
    belief = None if prior is None else read_prior(prior, design.shape[1])
    plan = Plan(kind in KNOWN, read_maximize(maximize, belief, kind in KNOWN), columns.dtype)
    state = absorb(observations, belief, None, plan)
    supervise(state, columns, plan)
    with np.errstate(invalid="ignore"):  # a row of weight 0 may hold anything
        fitted = product(design, state.solution.coefficients[:, 0])
        per_row = fitted, observations.response - fitted
    shared = numbers(kind, value) if kind == "sigma" else None
    shared = None if shared is None or shared.ndim else shared.copy()
    result: Any = LeastSquares if prior is None else BayesianRegression
    # Equinox's constructor would take a third of a small fit's time.
    return replace(
        object.__new__(result),
        code=state.code,
        state=state,
        belief=belief,
        shared_sigma=shared,
        per_row=per_row,
        columns=columns,
        plan=plan,
        described_by=kind if shared is None else None,
    )
