"""A square matrix whose rows and columns are parameters."""

from collections.abc import Sequence

import equinox as eqx
import numpy as np

from jaxstat.runtime.arrays import AnyArray
from jaxstat.runtime.layout import Layout
from jaxstat.runtime.table import Table, Tabulated

_MOST_COLUMNS = 8


class Matrix(Tabulated, eqx.Module):
    """A matrix indexed by parameter names.

    ``matrix["a", "b"]`` has the shape of ``a`` followed by that of ``b``. Single entries of an
    array parameter are named as in ``"beta[0]"``.
    """

    values: AnyArray
    layout: Layout = eqx.field(static=True)

    @property
    def names(self) -> list[str]:
        """The rows of ``to_array()``."""
        return [self.layout.labels[i] for i in self.layout.printed()]

    def __getitem__(self, names: tuple[str, str]) -> AnyArray:
        rows, columns = (np.asarray(self.layout.entries(name)) for name in names)
        return self.values[..., rows.reshape(rows.shape + (1,) * columns.ndim), columns]

    def to_array(self, names: Sequence[str] | None = None) -> AnyArray:
        """The plain matrix of these parameters, in this order; by default, of them all."""
        if names is None:
            entries = self.layout.printed()
        else:
            entries = np.concatenate([np.ravel(self.layout.entries(name)) for name in names])
        return self.values[..., entries[:, None], entries]

    def table(self) -> Table:
        names = self.names[:_MOST_COLUMNS]
        cells = np.asarray(self.to_array(names))
        rows = [[name, *(f"{x:.4g}" for x in row)] for name, row in zip(names, cells, strict=True)]
        size = self.layout.size
        notes = ["The rest is in .to_array()."] if size > len(names) else []
        return Table(f"Matrix, {size} x {size}", ["", *names], rows, notes)
