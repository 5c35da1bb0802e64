"""Fits beside iminuit and statsmodels: one with errors, a profile interval, and 10,000 at once.

``python -m benchmarks.fits``, or with parts of some problems' names. Each contender has a process
of its own, and the same data. A peer's answer counts only if it agrees with ours.
"""

import resource
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import NamedTuple

import jax
import numpy as np
from iminuit import Minuit
from tabulate import tabulate

import jaxstat as js
from benchmarks.fit_problems import PROBLEMS, SMALL, Problem

SEEDS, BATCH, LOOPED = 5, 10_000, 300
LEAST_SECONDS = 0.15  # a warm call is repeated for this long
ONE_SIGMA = 0.6826894921370859
# How far a peer may be from us: estimates and ends in standard errors, and errors relatively.
AGREEMENT = 0.05


class Contender(NamedTuple):
    """``fit(y)`` gives a state, estimates and errors; ``interval(state)``, the first's ends."""

    fit: Callable
    interval: Callable | None = None


def ours(problem: Problem) -> Contender:
    layout = problem.model.layout
    name, init = layout.labels[0], layout.unravel(problem.start)
    # Where the peers' start is the default one, no user would pass it.
    default = np.isin(np.arange(layout.size), problem.positive)
    init = None if np.array_equal(problem.start, default) else init

    def fit(y):
        found = js.fit(problem.model, problem.design | {"y": y}, init=init)
        return found, found.params, found.stderr

    return Contender(fit, lambda found: found.interval(name, ONE_SIGMA))


def minuit(problem: Problem, strategy: int) -> Contender:
    def fit(y):
        value, gradient = problem.cost(y)
        found = Minuit(value, problem.start, grad=gradient)
        found.errordef, found.strategy = Minuit.LIKELIHOOD, strategy
        for i in problem.positive:
            found.limits[i] = 0, None
        found.migrad()
        if not strategy:  # at higher strategies, migrad ends with the errors
            found.hesse()
        return found, found.values, found.errors

    def interval(found):
        errors = found.minos("x0").merrors["x0"]
        return found.values[0] + errors.lower, found.values[0] + errors.upper

    return Contender(fit, interval)


def contenders(problem: Problem) -> dict[str, Contender]:
    def statsmodels(way: Callable) -> Contender:
        return Contender(lambda y: (found := way(y), found.params, found.bse))

    return {
        "jaxstat": ours(problem),
        **{f"iminuit, strategy {i}": minuit(problem, i) for i in (0, 1)},
        **{f"statsmodels, {name}": statsmodels(way) for name, way in problem.statsmodels.items()},
    }


def timed(function: Callable, *arguments) -> tuple[float, object]:
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, result


def warm(function: Callable, *arguments) -> float:
    seconds = []
    while sum(seconds) < LEAST_SECONDS:
        seconds.append(timed(function, *arguments)[0])
    return statistics.median(seconds)


def flat(values) -> np.ndarray:
    return np.hstack(list(values.values())) if isinstance(values, dict) else np.array(values)


def measure(name: str, who: str) -> dict:
    warnings.simplefilter("ignore", RuntimeWarning)
    problem = PROBLEMS[name]()
    fit, interval = contenders(problem)[who]
    sets = [problem.draw(np.random.default_rng(seed)) for seed in range(SEEDS + 1)]
    cold, (state, *_) = timed(fit, sets.pop())
    found = {"cold fit": cold, "cold interval": interval and timed(interval, state)[0]}
    answers = [fit(y) for y in sets]
    found["answers"] = np.array([[flat(values), flat(errors)] for _, values, errors in answers])
    found["fit"] = statistics.median(warm(fit, y) for y in sets)
    if interval:
        found["ends"] = np.array([interval(state) for state, *_ in answers])
        found["interval"] = statistics.median(warm(interval, state) for state, *_ in answers)
    if name not in SMALL:
        return found

    def batch(seed: int, count: int) -> np.ndarray:
        rng = np.random.default_rng(seed)
        return np.stack([problem.draw(rng) for _ in range(count)])

    if who != "jaxstat":
        loops = (
            timed(lambda ys: [fit(y) for y in ys], batch(seed, LOOPED)) for seed in range(SEEDS)
        )
        return found | {"batch": statistics.median(x for x, _ in loops) * BATCH / LOOPED}
    many = jax.vmap(lambda y: ((both := fit(y))[0].ok, *both[1:]))
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    runs = [
        timed(lambda ys: jax.device_get(many(ys)), batch(seed, BATCH)) for seed in range(SEEDS + 1)
    ]
    return found | {
        "cold batch": runs[0][0],
        "batch": statistics.median(seconds for seconds, _ in runs[1:]),
        "failures": sum(np.sum(~ok) for _, (ok, *_) in runs),
        "megabytes": (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024,
    }


def agrees(peer: dict, own: dict, task: str) -> bool:
    size = peer["answers"].shape[-1]
    errors = own["answers"][:, 1, :size]
    if task == "interval":
        return task in peer and abs((peer["ends"] - own["ends"]) / errors[:, :1]).max() < AGREEMENT
    return abs((peer["answers"] - own["answers"][..., :size]) / errors[:, None]).max() < AGREEMENT


def main() -> None:
    names = [name for name in PROBLEMS if any(part in name for part in sys.argv[1:] or [""])]
    tables = {"fit": [], "interval": [], "batch": []}
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for name in names:
            runs = {
                who: pool.submit(measure, name, who).result()
                for who in contenders(PROBLEMS[name]())
            }
            own = runs.pop("jaxstat")
            for task in (task for task in tables if task in own):
                right = {who: run[task] for who, run in runs.items() if agrees(run, own, task)}
                if wrong := [who for who in runs if task in runs[who] and who not in right]:
                    print(f"{name}, {task}: the answer of {wrong} differs.", file=sys.stderr)
                best = min(right, key=right.get)
                row = [name, 1e3 * own[task], best, 1e3 * right[best], right[best] / own[task]]
                extra = [own["failures"], own["megabytes"]] if task == "batch" else []
                tables[task].append([*row, own[f"cold {task}"], *extra])
    for task, rows in tables.items():
        headers = [task, "jaxstat, ms", "best peer", "its ms", "ratio", "our first call, s"]
        headers += ["not ok", "extra MB"] * (task == "batch")
        print(tabulate(rows, headers, "github", floatfmt=".3g"), end="\n\n")


if __name__ == "__main__":
    main()
