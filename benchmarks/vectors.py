"""The multivariate normal and t at a million vectors: ``python -m benchmarks.vectors [sizes]``."""

import statistics
import sys
import time
from functools import partial

import jax
import numpy as np
import numpyro.distributions
from scipy import stats
from tabulate import tabulate

from jaxstat import dist

COUNT, DF, REPEATS = 10**6, 5.0, 5


def milliseconds(call) -> float:
    """The median of the calls after the first, which compiles."""
    seconds = []
    for _ in range(1 + REPEATS):
        start = time.perf_counter()
        jax.block_until_ready(call())
        seconds.append(time.perf_counter() - start)
    return 1e3 * statistics.median(seconds[1:])


def rows(size: int):
    rng, key = np.random.default_rng(0), jax.random.key(0)
    half, loc = rng.normal(size=(size, 2 * size)), rng.normal(size=size)
    covariance, x = half @ half.T, rng.normal(size=(COUNT, size))
    factor, on_device = np.linalg.cholesky(covariance), jax.device_put(x)
    laws = {
        "MultivariateNormal": ((), stats.multivariate_normal(loc, covariance)),
        "MultivariateStudentT": ((DF,), stats.multivariate_t(loc, covariance, DF)),
    }
    log_prob = jax.jit(lambda law, x: law.log_prob(x))
    sample = jax.jit(lambda law, key: law.sample(key, (COUNT,)))
    for name, (df, frozen) in laws.items():
        ours, theirs = (
            getattr(library, name)(*df, loc, scale_tril=factor)
            for library in (dist, numpyro.distributions)
        )
        calls = {
            "log_prob": [
                partial(ours.log_prob, on_device),
                partial(frozen.logpdf, x),
                partial(log_prob, theirs, on_device),
            ],
            "sample": [
                partial(ours.sample, key, COUNT),
                partial(frozen.rvs, COUNT, rng),
                partial(sample, theirs, key),
            ],
        }
        for method, contenders in calls.items():
            own, *peers = map(milliseconds, contenders)
            yield [f"{name}.{method}", size, own, *peers, min(peers) / own]


def main() -> None:
    table = [row for size in sys.argv[1:] or (2, 3, 5, 10) for row in rows(int(size))]
    headers = ["ms", "entries", "jaxstat", "SciPy", "NumPyro, jitted", "speed-up"]
    print(tabulate(table, headers, "github", floatfmt=".1f"))


if __name__ == "__main__":
    main()
