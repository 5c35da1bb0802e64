"""A built-in example: the half-life of a decaying source, from counts over a background."""

import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxstat as js
from jaxstat import dist

TRUTH = {"initial_rate": 120.0, "half_life": 14.0, "background": 6.0}


def likelihood(p: dict[str, Any], data: dict[str, Any]) -> dict[str, dist.Distribution]:
    rate = p["initial_rate"] * jnp.exp2(-data["time"] / p["half_life"]) + p["background"]
    return {"counts": dist.Poisson(rate)}


def main() -> None:
    device = jax.devices()[0]
    print(f"Device: {device.device_kind} ({device.platform}), JAX {jax.__version__}")

    times = np.arange(100.0)
    expected = likelihood(TRUTH, {"time": times})["counts"].mean
    data = {"time": times, "counts": np.random.default_rng(0).poisson(expected)}
    print("Simulated", len(times), "counts with", ", ".join(f"{k} = {v}" for k, v in TRUTH.items()))

    prior = {
        "initial_rate": dist.LogNormal(np.log(100), 2),
        "half_life": dist.LogNormal(np.log(10), 2),
        "background": dist.HalfNormal(20),
    }
    began = time.perf_counter()
    posterior = js.sample(js.Model(likelihood, prior), data, key=0)
    print(f"Sampled in {time.perf_counter() - began:.1f} s, compilation included.\n")
    print(posterior)


if __name__ == "__main__":
    main()
