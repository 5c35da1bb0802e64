"""Posteriors that defeat samplers, with the exact mean and sd of their hardest quantity."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from scipy import stats

import jaxstat as js
from jaxstat import dist

# Rubin's eight schools.
EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


class Hard(NamedTuple):
    """The arguments of `js.sample`, and a quantity with its true mean and sd."""

    arguments: dict[str, Any]
    quantity: Callable[[Any], Any]
    mean: float
    sd: float


def funnel(start: float, size: int = 10, width: float = 3.0) -> Hard:
    """Neal's funnel, from ``start`` along its axis."""

    def log_density(x: Any) -> Any:
        spread = -0.5 * jnp.sum(x[1:] ** 2) * jnp.exp(-x[0]) - 0.5 * (size - 1) * x[0]
        return spread - 0.5 * (x[0] / width) ** 2

    arguments = {"model": log_density, "init": np.r_[start, np.zeros(size - 1)]}
    return Hard(arguments, lambda x: x[0], 0.0, width)


def centred_schools() -> Hard:
    """The marginal of log tau follows by quadrature, as the rest is Gaussian given it."""

    def density(tau: float) -> float:
        marginal = stats.multivariate_normal(np.zeros(8), np.diag(ERRORS**2 + tau**2) + 25)
        return marginal.pdf(EFFECTS) * stats.halfcauchy(0, 5).pdf(tau) * tau

    grid = np.linspace(-15, 6, 400)
    weights = [density(tau) for tau in np.exp(grid)]
    mean = np.average(grid, weights=weights)
    sd = np.average((grid - mean) ** 2, weights=weights) ** 0.5

    theta = dist.Conditional(lambda p: dist.Normal(p["mu"], p["tau"]).expand(8))
    prior = {"mu": dist.Normal(0, 5), "tau": dist.HalfCauchy(5), "theta": theta}
    model = js.Model(lambda p, y: dist.Normal(p["theta"], ERRORS), prior)
    return Hard({"model": model, "data": EFFECTS}, lambda p: jnp.log(p["tau"]), mean, sd)


def cauchy() -> Hard:
    """The log of a Cauchy variable's magnitude has sd pi / 2."""
    model = js.Model(lambda p: 0.0, dist.Cauchy().expand(5))
    return Hard({"model": model}, lambda x: jnp.log(abs(x[0])), 0.0, np.pi / 2)


def banana() -> Hard:
    model = js.Model(
        lambda x: -0.5 * x[0] ** 2 - 2 * (x[1] - x[0] ** 2) ** 2, dist.Flat().expand(2)
    )
    return Hard({"model": model}, lambda x: x[1], 1.0, 1.5)


HARD: dict[str, Callable[[], Hard]] = {
    "funnel": lambda: funnel(0.0),
    "funnel from its mode": lambda: funnel(-40.5),
    "funnel in 2 dimensions": lambda: funnel(0.0, size=2),
    "centred eight schools": centred_schools,
    "Cauchy": cauchy,
    "banana": banana,
}
