"""The peak resident memory of `js.sample`, beyond that of a tiny run, beside the draws it keeps."""

import multiprocessing
import resource
import sys
from concurrent.futures import ProcessPoolExecutor

from tabulate import tabulate

# Parameters, chains and draws. Two lengths of each separate the constant from the slope.
CASES = [(10_000, 4, 1000), (10_000, 4, 2000), (40, 1024, 1000), (40, 1024, 2000)]


def _peak_megabytes(size: int, chains: int, draws: int) -> float:
    import jax.numpy as jnp
    import numpy as np

    import jaxstat as js

    scales = np.linspace(1, 10, size)
    prior = {"location": js.dist.Normal(0, 1), "scales": js.dist.Gamma(20, 20 / scales[1:])}
    model = js.Model(
        lambda p: -0.5 * (jnp.mean(p["scales"] / scales[1:]) - p["location"]) ** 2, prior
    )
    assert js.sample(model, key=0, chains=chains, draws=draws).ok
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def _alone(*case: int) -> float:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_peak_megabytes, *case).result()


def main() -> None:
    baseline = _alone(2, 4, 1000)
    rows = []
    for size, chains, draws in CASES:
        stored, extra = 8 * size * chains * draws / 1e6, _alone(size, chains, draws) - baseline
        rows.append([size, chains, draws, stored, extra, extra / stored])
    headers = ["parameters", "chains", "draws", "draws, MB", "peak beyond a tiny run, MB", "ratio"]
    print(tabulate(rows, headers, "github", floatfmt=("", "", "", ".0f", ".0f", ".2f")))
    print(f"\nA run with two parameters peaks at {baseline:.0f} MB.")


if __name__ == "__main__":
    main()
