"""The exact posterior of a linear model under a conjugate or a flat prior."""

import numpy as np

from jaxstat import dist
from jaxstat.regression.fit import Regression
from jaxstat.runtime.arrays import AnyArray, namespace
from jaxstat.runtime.linalg import upper_factor
from jaxstat.runtime.table import Table, rounded


class BayesianRegression(Regression):
    """The posterior for a prior of mean m and precision P, and whitened rows.

    Its precision is P + X'X, and its mean is that matrix's inverse times P m + X'y. Where the
    noise is inferred, both precisions are in units of the noise's variance.

    Example:
        >>> fit = js.regression.linear([[1, 0]], [2], prior=dist.Normal(0, 1), sigma=1)
        >>> fit.covariance.to_array().round(9).tolist()
        [[0.5, 0.0], [0.0, 1.0]]
        >>> round(float(fit.log_z), 4)
        -2.2655
    """

    @property
    def df(self) -> AnyArray | None:
        if self.plan.known or "noise" in self.plan.maximize:
            return None
        if self.belief is None:
            return self.state.count - len(self.names)
        return 2 * self.belief.concentration + self.state.count

    @property
    def posterior(self) -> dist.MultivariateNormal | dist.NormalInverseGamma:
        """The law of the coefficients; jointly with the noise's variance, if that is inferred.

        It may be the prior of a later fit.
        """
        if self.df is None:
            return dist.MultivariateNormal(
                self._estimates, scale_tril=upper_factor(self._root.mT).mT
            )
        factor, half = upper_factor(self.state.solution.root.mT).mT, self.df / 2
        rate = half * self.state.level**2
        return dist.NormalInverseGamma(self._estimates, None, half, rate, scale_tril=factor)

    @property
    def log_z(self) -> AnyArray:
        """The log of the evidence: the density of all the responses, under the prior."""
        if self.state.log_z is None:
            raise ValueError("A flat prior is improper, so it has no evidence. Give a proper one.")
        return self.state.log_z

    @property
    def prior_scale(self) -> AnyArray:
        """The factor on the prior's standard deviations: 1, unless it was maximized."""
        xp, level = namespace(self.code), self.state.level
        if "scale" not in self.plan.maximize:
            return xp.ones_like(level)
        return xp.exp(self.state.log_ratio) * (level if self.df is None else 1)

    @np.errstate(invalid="ignore")
    def _errors(self, scales: AnyArray, axes: int = 1) -> AnyArray:
        if (df := self.df) is None:
            return scales
        xp, df = namespace(df), df.reshape(df.shape + (1,) * axes)
        finite = xp.sqrt(df / xp.where(df > 2, df - 2, 1))
        return scales * xp.where(df > 2, finite, xp.where(df > 1, np.inf, np.nan))

    def _summary(self) -> Table:
        values = np.transpose([self.coefficients, self.stderr, *self.interval()])
        rows = [
            [name, *(rounded(value, scale) for value in row)]
            for name, row, scale in zip(self.names, values, self._scales, strict=True)
        ]
        evidence = "Flat prior" if self.belief is None else f"Log evidence: {self.log_z:.3f}"
        notes = [f"No. observations: {self.observations}   {evidence}"]
        if self.df is not None:
            notes.append(f"Noise: {self.state.level:.4g}, inferred with {self.df:.6g} df")
        if "noise" in self.plan.maximize:
            notes.append(f"Noise: {self.state.level:.4g}, by maximum evidence")
        if "scale" in self.plan.maximize:
            notes.append(
                f"Factor on the prior's scale: {self.prior_scale:.4g}, by maximum evidence"
            )
        return Table("Bayesian regression", ["", "mean", "sd", "[0.025", "0.975]"], rows, notes)
