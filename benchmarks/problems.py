"""The posteriors of the race: their data, prepared once for every contender, and their answers."""

import json
import math
import os
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import hierarchical

POSTERIORDB = {
    "eight_schools": "eight_schools-eight_schools_noncentered",
    "kilpisjarvi": "kilpisjarvi_mod-kilpisjarvi",
    "arK": "arK-arK",
    "diamonds": "diamonds-diamonds",
    "earnings": "earnings-logearn_interaction",
    "mesquite": "mesquite-logmesquite",
    "sblrc": "sblrc-blr",
    "garch": "garch-garch11",
    "gauss_mix": "low_dim_gauss_mix-low_dim_gauss_mix",
    "gp_pois_regr": "gp_pois_regr-gp_pois_regr",
    "hmm": "hmm_example-hmm_example",
    "lotka_volterra": "hudson_lynx_hare-lotka_volterra",
}
PROBLEMS = (*POSTERIORDB, "hierarchical")

Data = dict[str, np.ndarray]


class Reference(NamedTuple):
    """Posterior moments of scalars with 1-based names; `draws` is infinite if they are exact."""

    names: tuple[str, ...]
    mean: np.ndarray
    sd: np.ndarray
    draws: float


def data_directory() -> Path:
    """Where the reference data are expected."""
    beside_repository = Path(__file__).resolve().parents[2] / "shared" / "data"
    return Path(os.environ.get("JAXSTAT_REFERENCE_DATA", beside_repository))


def is_available(problem: str) -> bool:
    """Whether the problem's data are on this machine."""
    return problem == "hierarchical" or _folder(problem).is_dir()


def load_data(problem: str) -> Data:
    """The problem's arrays, in a new dict. The observed entry is always `"y"`."""
    return dict(_prepare(problem))


@cache
def load_reference(problem: str) -> Reference:
    """The problem's known answer."""
    if problem == "hierarchical":
        means, sds = hierarchical.exact_moments(load_data(problem))
        mean, sd = named_scalars(means), named_scalars(sds)
        return Reference(
            tuple(mean), np.array([*mean.values()]), np.array([*sd.values()]), math.inf
        )
    summary = _read(problem, "reference.json")
    moments = summary["parameters"]
    mean, sd = (np.array([entry[key] for entry in moments.values()]) for key in ("mean", "sd"))
    return Reference(tuple(moments), mean, sd, summary["n_draws"])


def named_scalars(values: dict[str, Any], batch_axes: int = 0) -> dict[str, np.ndarray]:
    """Split vectors into entries named as Stan names them, keeping the leading batch axes."""
    scalars = {}
    for name, value in values.items():
        value = np.asarray(value)
        if value.ndim == batch_axes:
            scalars[name] = value
        else:
            scalars |= {f"{name}[{i + 1}]": value[..., i] for i in range(value.shape[-1])}
    return scalars


def _folder(problem: str) -> Path:
    return data_directory() / "posteriordb" / POSTERIORDB[problem]


def _read(problem: str, filename: str) -> dict[str, Any]:
    return json.loads((_folder(problem) / filename).read_text())


def _with_intercept(*columns: np.ndarray) -> np.ndarray:
    return np.column_stack([np.ones_like(columns[0]), *columns])


@cache
def _prepare(problem: str) -> Data:
    if problem == "hierarchical":
        return hierarchical.simulate()
    raw = {key: np.asarray(value, float) for key, value in _read(problem, "data.json").items()}
    match problem:
        case "arK":
            order, series = int(raw["K"]), raw["y"]
            lags = [series[order - lag : -lag] for lag in range(1, order + 1)]
            return {"X": np.column_stack(lags), "y": series[order:]}
        case "diamonds":
            predictors = raw["X"][:, 1:]
            return {"X": predictors - predictors.mean(axis=0), "y": raw["Y"]}
        case "earnings":
            height, male = raw["height"], raw["male"]
            return {"X": _with_intercept(height, male, height * male), "y": np.log(raw["earn"])}
        case "mesquite":
            sizes = ("diam1", "diam2", "canopy_height", "total_height", "density")
            design = _with_intercept(*(np.log(raw[size]) for size in sizes), raw["group"])
            return {"X": design, "y": np.log(raw["weight"])}
        case "gp_pois_regr":
            return {"x": raw["x"], "y": raw["k"].astype(int)}
        case "lotka_volterra":
            # The counts are yearly from time zero, so a row's index is its time.
            return {"y": np.vstack([raw["y_init"], raw["y"]])}
        case _:
            unused = {"D", "J", "K", "N", "T", "xpred"}
            return {key: value for key, value in raw.items() if key not in unused}
