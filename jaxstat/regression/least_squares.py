"""A least-squares fit, with its tests and measures of fit."""

from typing import Any

import numpy as np

from jaxstat.dist import reference
from jaxstat.regression.fit import Regression, Vector
from jaxstat.regression.priors import LOG_TWO_PI
from jaxstat.regression.solver import resolution
from jaxstat.runtime.arrays import AnyArray, namespace
from jaxstat.runtime.linalg import length
from jaxstat.runtime.table import Table, rounded

_METHODS = {None: "OLS", "weights": "WLS", "sigma": "WLS"}


class LeastSquares(Regression):
    """The coefficients that minimise (y - X b)' V^-1 (y - X b), for noise of covariance s^2 V.

    Their covariance is s^2 (X' V^-1 X)^-1. Unless the noise is known, s^2 is the minimum over the
    residual degrees of freedom, and tests and intervals use Student's t.

    Example:
        >>> fit = js.regression.linear([0, 1, 2, 3], [1, 2, 4, 5], intercept=True)
        >>> round(float(fit.r_squared), 3), round(float(fit.f_statistic), 3)
        (0.98, 98.0)
    """

    @property
    def df(self) -> AnyArray | None:
        return None if self.plan.known else self.df_residual

    @property
    def df_residual(self) -> AnyArray:
        return self.state.count - len(self.names)

    @property
    def df_model(self) -> AnyArray:
        """The number of coefficients, less one if the design holds a constant."""
        return len(self.names) - self.has_constant.astype(self.state.count.dtype)

    @property
    def has_constant(self) -> AnyArray:
        """Whether a column is constant, or some add up to a constant as a set of dummies does."""
        solution = self.state.solution
        stored = max(resolution(solution.root.dtype), resolution(self.plan.dtype))
        return solution.misfits[..., 1] <= 10 * stored * solution.lengths[..., -1]

    @property
    def t_values(self) -> Any:
        """Each coefficient over its standard error. With known noise these are normal z values."""
        return self.columns.label(self._statistics())

    @property
    def p_values(self) -> Any:
        """For each coefficient, the two-sided test that it is 0."""
        df = None if self.df is None else self.df[..., None]
        return self.columns.label(reference.two_sided(df, self._statistics()))

    @property
    def residual_sum_of_squares(self) -> AnyArray:
        """Of the whitened residuals. With known noise this is chi-square."""
        return self._misfit**2

    @property
    def r_squared(self) -> AnyArray:
        """The share of y's weighted squares that is explained: about its mean, given a constant."""
        return 1 - self._unexplained()

    @property
    @np.errstate(all="ignore")
    def adjusted_r_squared(self) -> AnyArray:
        return 1 - self._unexplained() * (self.df_residual + self.df_model) / self.df_residual

    @property
    @np.errstate(all="ignore")
    def f_statistic(self) -> AnyArray:
        """The test that the design explains nothing beyond its constant; NaN if that is all."""
        xp, df_model = namespace(self.code), self.df_model
        gain = xp.maximum(1 / self._unexplained() - 1, 0)
        return gain * self.df_residual / xp.where(df_model > 0, df_model, np.nan)

    @property
    def f_p_value(self) -> AnyArray:
        return reference.f_above(self.df_model, self.df_residual, self.f_statistic)

    @property
    @np.errstate(divide="ignore")
    def log_likelihood(self) -> AnyArray:
        """The maximum, over the coefficients and any unknown size of the noise."""
        xp, count = namespace(self.code), self.state.count
        shared = -0.5 * count * LOG_TWO_PI - self.state.log_scale
        if self.plan.known:
            return shared - 0.5 * self._misfit**2
        return shared - count * (0.5 + xp.log(self._misfit / xp.sqrt(count)))

    @property
    def aic(self) -> AnyArray:
        """2 k - 2 log L. As in statsmodels, k counts the coefficients and not the noise."""
        return 2 * len(self.names) - 2 * self.log_likelihood

    @property
    def bic(self) -> AnyArray:
        """k log n - 2 log L."""
        log_count = namespace(self.code).log(self.state.count)
        return len(self.names) * log_count - 2 * self.log_likelihood

    @property
    def _misfit(self) -> AnyArray:
        return self.state.solution.misfits[..., 0]

    @np.errstate(all="ignore")
    def _statistics(self) -> Vector:
        return self._estimates / self._scales

    @np.errstate(all="ignore")
    def _unexplained(self) -> AnyArray:
        xp = namespace(self.code)
        fitted, ones = xp.moveaxis(self.state.solution.projections(), -1, 0)
        # Only where the design holds a constant do the fitted ones stand for the ones.
        centred = self.has_constant[..., None]
        ones = xp.where(centred, ones, 1)
        unit = ones / length(ones)[..., None]
        spread = fitted - centred * unit * (unit * fitted).sum(-1, keepdims=True)
        total = length(xp.concatenate([spread, self._misfit[..., None]], axis=-1))
        # A response that varies only by rounding has no share to explain.
        varies = total > resolution(total.dtype) * self.state.solution.lengths[..., -2]
        return (self._misfit / xp.where(varies, total, np.nan)) ** 2

    def _summary(self) -> Table:
        letter = "z" if self.plan.known else "t"
        headers = ["", "coef", "std err", letter, f"P>|{letter}|", "[0.025", "0.975]"]
        values = self.coefficients, self.stderr, self.t_values, self.p_values, *self.interval()
        rows = []
        for name, (b, error, t, p, *ends) in zip(self.names, np.transpose(values), strict=True):
            b, error, low, high = (rounded(value, error) for value in (b, error, *ends))
            rows.append(
                [name, b, error, f"{t:.3f}" if abs(t) < 1e6 else f"{t:.3g}", f"{p:.3g}", low, high]
            )
        if self.plan.known:
            noise = f"Chi-square: {self.residual_sum_of_squares:.6g}   The noise is taken as given."
        else:
            noise = f"Residual std. error: {self.state.level:.4g}"
        uncentred = "" if self.has_constant else " (uncentred)"
        notes = [
            f"No. observations: {self.observations}   Df residuals: {self.df_residual:.0f}   "
            f"Df model: {self.df_model:.0f}",
            f"R-squared{uncentred}: {self.r_squared:.4f}   "
            f"Adj. R-squared: {self.adjusted_r_squared:.4f}",
            f"F-statistic: {self.f_statistic:.4g}   Prob (F-statistic): {self.f_p_value:.3g}",
            f"Log-likelihood: {self.log_likelihood:.2f}   AIC: {self.aic:.2f}   "
            f"BIC: {self.bic:.2f}",
            noise,
        ]
        return Table(f"{_METHODS.get(self.described_by, 'GLS')} regression", headers, rows, notes)
