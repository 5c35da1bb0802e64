"""The result of a hypothesis test."""

from typing import Any

import equinox as eqx
import numpy as np

from jaxstat.dist import reference
from jaxstat.likelihood import advice
from jaxstat.runtime.arrays import AnyArray, namespace
from jaxstat.runtime.status import Result, Status, flag
from jaxstat.runtime.table import Table, Tabulated

SIDES = {"two-sided": 0, "greater": 1, "less": -1}


def side_of(alternative: str) -> int:
    if alternative not in SIDES:
        raise ValueError(f"alternative must be one of {list(SIDES)}, but it is {alternative!r}.")
    return SIDES[alternative]


class Test(Tabulated, Result):
    """A statistic, and the chance of one at least as extreme under the null.

    Attributes:
        p_value_stderr: the Monte Carlo error of a simulated p-value, and otherwise 0.
        simulated: the statistics of the simulations, if there were any; NaN where a fit failed.
        on_boundary: whether the null is on the edge of the parameter space.
    """

    __test__ = False

    statistic: AnyArray
    df: AnyArray
    p_value: AnyArray
    p_value_stderr: AnyArray
    name: str = eqx.field(static=True)
    on_boundary: AnyArray = np.False_
    simulated: AnyArray = None

    @property
    def significance(self) -> AnyArray:
        """The number of sigmas whose one tail has this p-value."""
        return reference.exceeded_with(None, self.p_value)

    def calibrated(self, simulated: AnyArray, extreme: AnyArray) -> "Test":
        """With its p-value from simulations, of which these were at least as extreme."""
        xp = namespace(simulated, extreme)
        count = (~xp.isnan(simulated)).sum()
        # The data count as one more draw, so the p-value is valid, and never 0.
        p = (extreme.sum() + 1) / (count + 1)
        code = self.code & ~np.int32(Status.NOT_ASYMPTOTIC)
        code |= flag(
            len(simulated) - count > 0.1 * xp.minimum(p, 0.2) * count, Status.NOT_CONVERGED
        )
        p = xp.where(xp.isnan(self.statistic), np.nan, p)[()]
        error = xp.sqrt(p * (1 - p) / (count + 1))
        return Test(code, self.statistic, self.df, p, error, self.name, self.on_boundary, simulated)

    def table(self) -> Table:
        if not self.single:
            return Table(f"{self.name}, traced or in a batch", [], [])
        cells: list[Any] = [f"{self.statistic:.6g}", f"{self.df:.4g}", f"{self.p_value:.4g}"]
        notes = list(advice.explain(self.code, advice.PROFILE))
        if self.simulated is not None:
            count, error = len(self.simulated), self.p_value_stderr
            notes.append(f"The p-value is from {count} simulations, with an error of {error:.2g}.")
        elif self.on_boundary:
            notes.append("The null is on a boundary, so the law is a mixture of chi-squares.")
        return Table(f"{self.name}: {self.verdict}", ["statistic", "df", "p-value"], [cells], notes)
