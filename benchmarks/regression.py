"""Linear regression beside statsmodels: digits on NIST's problems, and seconds.

``python -m benchmarks.regression ``, or with some of "digits" and the keys of ``SIZES``.
"""

import json
import statistics
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import NamedTuple

import jax
import numpy as np
import statsmodels.api as sm
from tabulate import tabulate

import jaxstat as js
from benchmarks.problems import data_directory

NIST = ("Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley")
NIST += tuple(f"Wampler{i}" for i in range(1, 6))
# The shape, and the mean of every column but the constant, which sets the conditioning.
SIZES = {
    "small": ((100, 5), 0),
    "small-uncentred": ((100, 5), 100),
    "large": ((10**6, 50), 0),
    "large-uncentred": ((10**6, 50), 10),
    "ill-conditioned": ((10**6, 50), 1e6),
}
SEEDS = 5
LEAST_SECONDS = 0.2  # a warm call is repeated for this long


class Certified(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    coefficients: np.ndarray
    stderr: np.ndarray
    r_squared: float


def nist(name: str) -> Certified:
    data = json.loads((data_directory() / "nist" / "linear" / f"{name}.json").read_text())
    x, y = np.array(data["x"]), np.array(data["y"])
    if x.ndim == 2:
        X = np.column_stack([np.ones(len(y)), x])
    else:
        X = x[:, None] ** np.array([int(label[1:]) for label in data["parameter_names"]])
    certified = (np.array(data[key]) for key in ("certified_parameters", "certified_sd"))
    return Certified(X, y, *certified, data["r_squared"])


def digits(found: np.ndarray, certified: np.ndarray) -> float:
    """The fewest correct digits, of 15. Errors are relative, or absolute where the value is 0."""
    errors = np.abs(found - certified) / np.where(certified == 0, 1, np.abs(certified))
    return float(-np.log10(np.clip(np.nan_to_num(errors, nan=1).max(), 1e-15, 1))) + 0.0


def eager(X, y):
    fit = js.regression.linear(X, y)
    return fit.coefficients, fit.stderr


def statsmodels(method: str):
    def fit(X, y):
        with warnings.catch_warnings(action="ignore"):  # on Filip its variances are negative
            result = sm.OLS(y, X).fit(method=method)
            return result.params, result.bse

    return fit


CONTENDERS = {
    "jaxstat": eager,
    "jaxstat, jitted": jax.jit(eager),
    "statsmodels, QR": statsmodels("qr"),
    "statsmodels, pinv": statsmodels("pinv"),
}


def digits_table() -> str:
    rows = []
    for name in NIST:
        X, y, *certified, _ = nist(name)
        answers = (contender(X, y) for contender in CONTENDERS.values())
        cells = ("{:.1f} / {:.1f}".format(*map(digits, found, certified)) for found in answers)
        rows.append([name, *cells])
    return tabulate(rows, ["coefficients / errors", *CONTENDERS], "github")


def simulated(size: str, seed: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(seed)
    shape, offset = SIZES[size]
    X = rng.standard_normal(shape)
    X += offset
    X[:, 0] = 1
    return X, X @ rng.standard_normal(X.shape[1]) + rng.standard_normal(len(X))


def cold_and_warm(contender: str, size: str, seed: int) -> tuple[float, float]:
    """Seconds for the first call in this process, and for later ones."""
    data, seconds = simulated(size, seed), []
    if contender.endswith("jitted"):
        data = jax.block_until_ready(jax.device_put(data))
    while sum(seconds[1:]) < LEAST_SECONDS:
        start = time.perf_counter()
        jax.block_until_ready(CONTENDERS[contender](*data))
        seconds.append(time.perf_counter() - start)
    return seconds[0], statistics.median(seconds[1:])


def timing_table(size: str) -> str:
    medians = {}
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for name in CONTENDERS:
            if name.endswith("QR") and not size.startswith("small"):
                continue  # On a million rows it takes over twice as long as pinv.
            runs = [pool.submit(cold_and_warm, name, size, seed).result() for seed in range(SEEDS)]
            medians[name] = np.median(runs, axis=0)
    peer = np.min([times for name, times in medians.items() if "statsmodels" in name], axis=0)
    rows = [[name, *(1e3 * times), *(peer / times)] for name, times in medians.items()]
    title = "{}, {} x {}".format(size, *SIZES[size][0])
    headers = [title, "cold ms", "warm ms", "cold speed-up", "warm speed-up"]
    return tabulate(rows, headers, "github", floatfmt=".4g")


def main() -> None:
    for part in sys.argv[1:] or ["digits", *SIZES]:
        print(digits_table() if part == "digits" else timing_table(part), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
