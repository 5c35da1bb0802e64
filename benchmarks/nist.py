"""NIST's 27 nonlinear regressions, from both starts: ``python -m benchmarks.nist``."""

import json
import sys
import warnings
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from tabulate import tabulate

import jaxstat as js
from benchmarks.problems import data_directory
from benchmarks.regression import digits
from jaxstat import dist

FUNCTIONS = {name: getattr(jnp, name) for name in ("exp", "sin", "cos", "arctan", "pi")}


class Problem(NamedTuple):
    curve: Callable
    y: np.ndarray
    starts: np.ndarray
    parameters: np.ndarray
    deviations: np.ndarray


def load(name: str) -> Problem:
    data = json.loads((data_directory() / "nist" / "nonlinear" / f"{name}.json").read_text())
    x, y = np.array(data["x"]), np.array(data["y"])
    columns = {"x": x} if x.ndim == 1 else {"x1": x[:, 0], "x2": x[:, 1]}

    def curve(b):
        names = (
            FUNCTIONS | columns | {label: b[i] for i, label in enumerate(data["parameter_names"])}
        )
        return eval(data["expression"], {"__builtins__": {}}, names)

    return Problem(
        curve,
        y if data["response"] == "y" else np.log(y),
        np.array([data["start1"], data["start2"]]),
        np.array(data["certified_parameters"]),
        np.array(data["certified_sd"]),
    )


def least_squares(problem: Problem, start: np.ndarray):
    found = js.optimize.LevenbergMarquardt().minimize(lambda b: problem.curve(b) - problem.y, start)
    return found.position, found.stderr, found.ok


def default_fit(problem: Problem, start: np.ndarray):
    """Maximum likelihood with the noise unknown. NIST's variance divides by n - p, not by n."""
    prior = {"b": dist.Flat().expand(len(start)), "sigma": dist.Flat(low=0)}
    model = js.Model(lambda p, y: dist.Normal(problem.curve(p["b"]), p["sigma"]), prior)
    with warnings.catch_warnings(action="ignore", category=js.InferenceWarning):
        fit = js.fit(model, problem.y, init={"b": start}, covariance="expected")
    n = len(problem.y)
    return fit.params["b"], fit.stderr["b"] * np.sqrt(n / (n - len(start))), fit.ok


METHODS = {"Levenberg-Marquardt": least_squares, "js.fit": default_fit}


def main() -> None:
    rows = []
    names = sorted(path.stem for path in (data_directory() / "nist" / "nonlinear").iterdir())
    for name in sys.argv[1:] or names:
        problem, cells = load(name), []
        for method in METHODS.values():
            for start in problem.starts:
                found, errors, ok = method(problem, start)
                both = digits(found, problem.parameters), digits(errors, problem.deviations)
                cells.append("{:.1f} / {:.1f}".format(*both) + ("" if ok else ", not ok"))
        rows.append([name, *cells])
    headers = [f"{method}, start {i}" for method in METHODS for i in (1, 2)]
    print(tabulate(rows, ["digits of parameters / deviations", *headers], "github"))


if __name__ == "__main__":
    main()
