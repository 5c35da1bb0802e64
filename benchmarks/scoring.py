"""Whether a run's draws are right, and how many effective draws they are worth."""

from typing import Any

import jax
import numpy as np
from arviz_stats.base import array_stats

from benchmarks import maths
from benchmarks.problems import load_data, load_reference, named_scalars

# Among the 2,000 moments of the largest problem, a right run exceeds this once in a thousand.
Z_LIMIT = 5.0
RHAT_LIMIT = 1.05

Draws = dict[str, Any]  # each of shape (chains, draws, ...)


def reference_scalars(problem: str, draws: Draws) -> dict[str, np.ndarray]:
    """The scalars that the reference summarises, derived ones too, each (chains, draws)."""
    values = {name: np.asarray(value) for name, value in draws.items()}
    if problem == "eight_schools":
        values["theta"] = values["mu"][..., None] + values["tau"][..., None] * values["z"]
    elif problem == "gp_pois_regr":
        x = load_data(problem)["x"]
        values["f"] = jax.jit(jax.vmap(jax.vmap(lambda p: maths.latent_process(p, x))))(values)
    scalars = named_scalars(values, batch_axes=2)
    return {name: scalars[name] for name in load_reference(problem).names}


def z_scores(problem: str, draws: Draws) -> dict[str, float]:
    """Errors of means and sds, in Monte Carlo errors of the run and the reference together.

    The keys read `"mean mu"` and `"sd theta[1]"`.
    """
    reference = load_reference(problem)
    values = np.stack([*reference_scalars(problem, draws).values()])
    mean, sd = values.mean(axis=(1, 2)), values.std(axis=(1, 2), ddof=1)
    # The reference's draws are thinned to independence. The error of its sd depends on the
    # kurtosis, which it does not record, so that comes from the run.
    squares = (values - mean[:, None, None]) ** 2
    moments = {
        "mean": (mean - reference.mean, reference.sd),
        "sd": (sd - reference.sd, reference.sd * squares.std(axis=(1, 2)) / (2 * sd**2)),
    }
    scores = {}
    for moment, (difference, error_of_one_draw) in moments.items():
        run_error = array_stats.mcse(values, method=moment)
        z = difference / np.hypot(run_error, error_of_one_draw / np.sqrt(reference.draws))
        scores |= {f"{moment} {n}": float(v) for n, v in zip(reference.names, z, strict=True)}
    return scores


def effective_draws(draws: Draws) -> float:
    """The least bulk ESS of any sampled parameter, or of its distance from its median.

    The second keeps a sampler that only flips signs from scoring well.
    """
    values = _stack(draws)
    distances = np.abs(values - np.median(values, axis=(1, 2), keepdims=True))
    return float(np.min([array_stats.ess(part, method="bulk") for part in (values, distances)]))


def score(problem: str, draws: Draws) -> dict[str, Any]:
    """A run's effective draws, its worst R-hat and z-score, and the verdict on it."""
    with np.errstate(all="ignore"):  # a stuck chain has no variance, and NaN counts as wrong
        rhat = float(np.max(array_stats.rhat(_stack(draws))))
        worst_z = float(np.max(np.abs([*z_scores(problem, draws).values()])))
        effective = effective_draws(draws)
    right = rhat <= RHAT_LIMIT and worst_z <= Z_LIMIT and effective > 0
    outcome = "right" if right else "wrong"
    return {"outcome": outcome, "effective_draws": effective, "rhat": rhat, "worst_z": worst_z}


def _stack(draws: Draws) -> np.ndarray:
    return np.stack([*named_scalars(draws, batch_axes=2).values()])
