"""The table of a posterior: means, spreads, quantiles, and how well the draws know them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jaxstat.runtime.layout import Layout
from jaxstat.runtime.table import Table, Tabulated, rounded

QUANTILES = (0.05, 0.5, 0.95)


@dataclass(frozen=True, repr=False)
class Summary(Tabulated):
    """Statistics of each parameter. ``summary["b"]["mean"]`` is shaped like ``b``.

    The columns are ``mean``, ``sd``, the quantiles (``"5%"``), the Monte Carlo standard errors
    ``mcse_mean`` and ``mcse_sd``, ``ess_bulk``, ``ess_tail`` and the rank-normalised ``r_hat``.
    """

    layout: Layout
    columns: dict[str, np.ndarray]
    title: str
    notes: tuple[str, ...]

    def __getitem__(self, name: str) -> dict[str, np.ndarray]:
        entries = self.layout.entries(name)
        return {statistic: column[entries] for statistic, column in self.columns.items()}

    def table(self) -> Table:
        order = self.layout.printed()
        columns = {name: column[order] for name, column in self.columns.items()}
        return as_table(self.title, [self.layout.labels[i] for i in order], columns, self.notes)


def statistics(x: np.ndarray, quantiles: Sequence[float]) -> dict[str, np.ndarray]:
    """The columns of a `Summary`, for draws shaped ``(parameters, chains, draws)``."""
    from arviz_stats.base import array_stats

    with np.errstate(all="ignore"):
        points = np.quantile(x, quantiles, axis=(1, 2))
        mean, sd, x = _standardized(x)
        # R-hat needs two chains, which the halves of a single one stand in for.
        half = x.shape[2] // 2
        chains = x if x.shape[1] > 1 else x[..., : 2 * half].reshape(len(x), 2, half)
        return {
            "mean": mean,
            "sd": sd,
            **{f"{100 * q:g}%": point for q, point in zip(quantiles, points, strict=True)},
            "mcse_mean": sd * array_stats.mcse(x, method="mean"),
            "mcse_sd": np.where(sd == 0, 0, sd * array_stats.mcse(x, method="sd")),
            "ess_bulk": array_stats.ess(x, method="bulk"),
            "ess_tail": array_stats.ess(x, method="tail", prob=(0.05, 0.95)),
            "r_hat": array_stats.rhat(chains),
        }


def mean_error(x: np.ndarray) -> np.ndarray:
    """The Monte Carlo standard error of the mean alone."""
    from arviz_stats.base import array_stats

    with np.errstate(all="ignore"):
        _, sd, x = _standardized(x)
        return sd * array_stats.mcse(x, method="mean")


def _standardized(x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """arviz-stats takes draws within 1e-15 of each other for constant, whatever their units."""
    x = np.array(x, np.float64, order="C")
    mean, sd = x.mean(axis=(1, 2)), x.std(axis=(1, 2), ddof=1)
    return mean, sd, (x - mean[:, None, None]) / np.where(sd > 0, sd, 1)[:, None, None]


def as_table(
    title: str, labels: Sequence[str], columns: dict[str, np.ndarray], notes: Sequence[str]
) -> Table:
    def cell(statistic: str, row: int) -> str:
        value = columns[statistic][row]
        if statistic.startswith("ess"):
            return f"{value:.0f}"
        return f"{value:.3f}" if statistic == "r_hat" else rounded(value, columns["sd"][row])

    shown = [statistic for statistic in columns if statistic != "mcse_sd"]
    rows = [[label, *(cell(name, i) for name in shown)] for i, label in enumerate(labels)]
    return Table(title, ["", *shown], rows, notes)
