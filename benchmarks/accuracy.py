"""Whether `js.sample`, with its defaults, is right over many seeds, and honest when it is not.

A z-score is an error of a mean or an sd over its Monte Carlo standard error, so for a right
sampler z-scores have a root mean square of about 1.
"""

import argparse
import sys
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from tabulate import tabulate

import jaxstat as js
from benchmarks import models, problems, scoring
from benchmarks.hard import HARD, Hard

HEADERS = ["posterior", "ok", "rms z", "largest z", "largest R-hat", "least bulk ESS"]


def _row(name: str, arguments: dict[str, Any], z_scores: Callable, seeds: int) -> list[Any]:
    """The figures of the runs that were ok."""
    runs = (js.sample(**arguments, key=seed) for seed in range(seeds))
    good = [(z_scores(run), run.summary().columns) for run in runs if run.ok]
    if not good:
        return [name, f"0 of {seeds}", None, None, None, None]
    z = np.array([scores for scores, _ in good])
    rhat = max(columns["r_hat"].max() for _, columns in good)
    ess = min(columns["ess_bulk"].min() for _, columns in good)
    return [name, f"{len(good)} of {seeds}", np.sqrt(np.mean(z**2)), np.abs(z).max(), rhat, ess]


def _reference_row(problem: str, seeds: int) -> list[Any]:
    arguments = dict(zip(("model", "data"), models.build(problem), strict=True))
    return _row(
        problem, arguments, lambda run: [*scoring.z_scores(problem, run.draws).values()], seeds
    )


def _hard_row(name: str, hard: Hard, seeds: int) -> list[Any]:
    def z_scores(run: js.Posterior) -> list[float]:
        row = run.derive(hard.quantity).summary()["value"]
        return [
            (row["mean"] - hard.mean) / row["mcse_mean"],
            (row["sd"] - hard.sd) / row["mcse_sd"],
        ]

    return _row(name, hard.arguments, z_scores, seeds)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accuracy", description=__doc__)
    names = [*problems.PROBLEMS, *HARD]
    parser.add_argument("--problems", nargs="+", choices=names, default=names)
    parser.add_argument("--seeds", type=int, default=10)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", js.InferenceWarning)
    rows = [
        _hard_row(name, HARD[name](), arguments.seeds)
        if name in HARD
        else _reference_row(name, arguments.seeds)
        for name in arguments.problems
    ]
    print(tabulate(rows, HEADERS, "github", floatfmt=("", "", ".2f", ".1f", ".3f", ".0f")))
    sys.exit(any(row[3] is not None and row[3] > scoring.Z_LIMIT for row in rows))


if __name__ == "__main__":
    main()
