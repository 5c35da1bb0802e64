"""A Monte Carlo estimate with its error."""

import equinox as eqx
from jaxtyping import PyTree

from jaxstat.runtime.arrays import AnyArray
from jaxstat.runtime.layout import Layout
from jaxstat.runtime.status import Result
from jaxstat.runtime.table import MOST_ROWS, Table, Tabulated, rounded


class Estimate(Tabulated, Result):
    """``value`` and ``stderr``, each shaped like what was averaged."""

    values: AnyArray
    errors: AnyArray
    layout: Layout = eqx.field(static=True)
    notes: tuple[str, ...] = eqx.field(static=True)

    @property
    def value(self) -> PyTree:
        return self.layout.unravel(self.values)

    @property
    def stderr(self) -> PyTree:
        return self.layout.unravel(self.errors)

    def table(self) -> Table:
        rows = [
            [self.layout.labels[i], *(rounded(x[i], 10 * self.errors[i]) for x in self._columns)]
            for i in self.layout.printed()[:MOST_ROWS]
        ]
        return Table(f"Estimate: {self.verdict}", ["", "value", "stderr"], rows, self.notes)

    @property
    def _columns(self) -> tuple[AnyArray, AnyArray]:
        return self.values, self.errors
