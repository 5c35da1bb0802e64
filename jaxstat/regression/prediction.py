"""Predictions at new rows, with their errors."""

import numpy as np
from jaxtyping import Float

from jaxstat.dist import reference
from jaxstat.runtime.arrays import AnyArray, namespace, to_host
from jaxstat.runtime.module import Module
from jaxstat.runtime.table import MOST_ROWS, Table, Tabulated, rounded

Vector = Float[AnyArray, "... rows"]


class Prediction(Tabulated, Module):
    """The regression's mean at some rows.

    Attributes:
        stderr: the error of ``mean``; under a prior, its posterior standard deviation.
        scale: the scale of the normal or t law of that error.
        noise: the size of a new observation's noise, or None if it was not given.
        df: the t law's degrees of freedom, or None if the noise is known.
    """

    mean: Vector
    stderr: Vector
    scale: Vector
    noise: Vector | None
    df: AnyArray | None

    @property
    def observation_scale(self) -> Vector:
        """The scale of the law of a new observation."""
        if self.noise is None:
            raise ValueError(
                "The fitted rows differ in their noise, so that of new observations is unknown. "
                "Give it too, as in predict(X, sigma=...) or predict(X, weights=...)."
            )
        return namespace(self.scale, self.noise).hypot(self.scale, self.noise)

    def mean_interval(self, level: float = 0.95) -> tuple[Vector, Vector]:
        """The interval for the mean at each row, as (low, high)."""
        return central_interval(self.mean, self.scale, self.df, level)

    def observation_interval(self, level: float = 0.95) -> tuple[Vector, Vector]:
        """The interval for a new observation at each row, as (low, high)."""
        return central_interval(self.mean, self.observation_scale, self.df, level)

    def table(self) -> Table:
        host = to_host(self)
        if host.mean.ndim > 1:
            return Table(f"A batch of predictions, of shape {host.mean.shape}", [], [])
        headers = ["", "mean", "std err", "mean [0.025", "0.975]"]
        columns = [host.mean, host.stderr, *host.mean_interval()]
        if host.noise is not None:
            headers += ["observation [0.025", "0.975]"]
            columns += host.observation_interval()
        rows = [
            [str(i), *(rounded(cell, host.scale[i]) for cell in cells)]
            for i, cells in enumerate(np.transpose(columns)[:MOST_ROWS])
        ]
        notes = [f"The first {len(rows)} are shown."] if len(host.mean) > len(rows) else []
        return Table(f"Predictions at {len(host.mean)} rows", headers, rows, notes)


def central_interval(
    centre: Vector, scale: Vector, df: AnyArray | None, level: float
) -> tuple[Vector, Vector]:
    reach = reference.half_width(df, level)
    reach = scale * (reach[..., None] if reach.ndim else reach)
    return centre - reach, centre + reach
