"""The runs so far, kept as JSON lines, and the rates that follow from them."""

import json
from collections.abc import Callable, Iterable
from pathlib import Path
from statistics import median
from typing import Any

PHASES = ("warm", "cold")

# A call has an "outcome": "right" or "wrong" (with its seconds and scores), "stopped" or "failed".
Call = dict[str, Any]
# A run is one process: "problem", "contender", "seed", and a call for each phase that it ran.
Run = dict[str, Any]


def rate(call: Call) -> float:
    """Effective draws per second; zero for anything but a right answer."""
    return call["effective_draws"] / call["seconds"] if call["outcome"] == "right" else 0.0


class Records:
    """Runs by problem, contender and seed. A later run replaces an earlier one."""

    def __init__(self, path: Path, keep: Callable[[Run], bool]) -> None:
        """Take over the file, with those of its runs that `keep` accepts."""
        lines = path.read_text().splitlines() if path.exists() else []
        lines = [line for line in lines if keep(json.loads(line))]
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(f"{line}\n" for line in lines))
        self._path = path
        self._runs = {_key(run): run for run in map(json.loads, lines)}

    def add(self, run: Run) -> None:
        """Record a run, on disk at once."""
        self._runs[_key(run)] = run
        with self._path.open("a") as file:
            print(json.dumps(run), file=file)

    def calls(self, problem: str, contender: str, phase: str, seeds: Iterable[int]) -> list[Call]:
        """The calls that have been made for these seeds."""
        runs = (self._runs.get((problem, contender, seed), {}) for seed in seeds)
        return [run[phase] for run in runs if phase in run]


def median_rate(calls: list[Call]) -> float:
    """The median of the calls' rates, or zero if there are none."""
    return median(map(rate, calls)) if calls else 0.0


def _key(run: Run) -> tuple[str, str, int]:
    return run["problem"], run["contender"], run["seed"]
