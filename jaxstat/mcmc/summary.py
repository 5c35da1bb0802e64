"""The table of a posterior: means, spreads, quantiles, and how well the draws know them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jaxstat.mcmc.convergence import mixing_of
from jaxstat.runtime.arrays import AnyArray, is_traced, namespace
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
        centre, spread, error, x = mean(x), sd(x), mean_error(x), _standardized(x)
        # R-hat needs two chains, which the halves of a single one stand in for.
        half = x.shape[2] // 2
        chains = x if x.shape[1] > 1 else x[..., : 2 * half].reshape(len(x), 2, half)
        return {
            "mean": centre,
            "sd": spread,
            **{f"{100 * q:g}%": point for q, point in zip(quantiles, points, strict=True)},
            "mcse_mean": error,
            "mcse_sd": np.where(spread == 0, 0, spread * array_stats.mcse(x, method="sd")),
            "ess_bulk": array_stats.ess(x, method="bulk"),
            "ess_tail": array_stats.ess(x, method="tail", prob=(0.05, 0.95)),
            "r_hat": array_stats.rhat(chains),
        }


def mean(x: AnyArray) -> AnyArray:
    """Like the functions below, this takes draws shaped ``(parameters, chains, draws)``."""
    # Sums of differences keep their digits in float32, where sums of the draws would not.
    return x[:, 0, 0] + _from_first(x).mean(axis=(1, 2))


def centred(x: AnyArray) -> AnyArray:
    x = _from_first(x)
    return x - x.mean(axis=(1, 2), keepdims=True)


def sd(x: AnyArray) -> AnyArray:
    return _from_first(x).std(axis=(1, 2), ddof=1)


def mean_error(x: AnyArray) -> AnyArray:
    """The Monte Carlo standard error of the mean; when traced, from the cheap effective size."""
    if is_traced(x):
        return sd(x) / namespace(x).fmax(mixing_of(x).ess, 1) ** 0.5
    from arviz_stats.base import array_stats

    with np.errstate(all="ignore"):
        return sd(x) * array_stats.mcse(_standardized(x), method="mean")


def _from_first(x: AnyArray) -> AnyArray:
    x = x if is_traced(x) else np.array(x, np.float64, order="C")
    return x - x[:, :1, :1]


def _standardized(x: np.ndarray) -> np.ndarray:
    """arviz-stats takes draws within 1e-15 of each other for constant, whatever their units."""
    spread = sd(x)
    return centred(x) / np.where(spread > 0, spread, 1)[:, None, None]


def as_table(
    title: str, labels: Sequence[str], columns: dict[str, np.ndarray], notes: Sequence[str]
) -> Table:
    def cell(statistic: str, row: int) -> str:
        value = columns[statistic][row]
        if columns["sd"][row] == 0 and statistic.startswith(("ess", "r_hat")):
            return "-"
        if statistic.startswith("ess"):
            return f"{value:.0f}"
        return f"{value:.3f}" if statistic == "r_hat" else rounded(value, columns["sd"][row])

    shown = [statistic for statistic in columns if statistic != "mcse_sd"]
    rows = [[label, *(cell(name, i) for name in shown)] for i, label in enumerate(labels)]
    return Table(title, ["", *shown], rows, notes)
