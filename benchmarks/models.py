"""Each problem as a user would write it for jaxstat."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array

import jaxstat as js
from benchmarks import maths
from benchmarks.hierarchical import COEFFICIENT_SCALE, GROUPS, SPREAD_SCALE
from benchmarks.maths import Parameters
from benchmarks.problems import Data, load_data
from jaxstat import dist


def build(problem: str) -> tuple[js.Model, Data]:
    """A new model of the problem, and its data."""
    data = load_data(problem)
    return _MODELS[problem](data), data


def _regression(p: Parameters, data: Data) -> dict:
    return {"y": dist.Normal(data["X"] @ p["beta"], p["sigma"])}


def _eight_schools(data: Data) -> js.Model:
    def likelihood(p: Parameters, data: Data) -> dict:
        return {"y": dist.Normal(p["mu"] + p["tau"] * p["z"], data["sigma"])}

    prior = {
        "mu": dist.Normal(0.0, 5.0),
        "tau": dist.HalfCauchy(5.0),
        "z": dist.Normal(0.0, 1.0).expand(len(data["y"])),
    }
    return js.Model(likelihood, prior=prior)


def _kilpisjarvi(data: Data) -> js.Model:
    def likelihood(p: Parameters, data: Data) -> dict:
        return {"y": dist.Normal(p["alpha"] + p["beta"] * data["x"], p["sigma"])}

    prior = {
        "alpha": dist.Normal(data["pmualpha"], data["psalpha"]),
        "beta": dist.Normal(data["pmubeta"], data["psbeta"]),
        "sigma": dist.Flat(low=0.0),
    }
    return js.Model(likelihood, prior=prior)


def _autoregression(data: Data) -> js.Model:
    def likelihood(p: Parameters, data: Data) -> dict:
        return {"y": dist.Normal(p["alpha"] + data["X"] @ p["beta"], p["sigma"])}

    prior = {
        "alpha": dist.Normal(0.0, 10.0),
        "beta": dist.Normal(0.0, 10.0).expand(data["X"].shape[1]),
        "sigma": dist.HalfCauchy(2.5),
    }
    return js.Model(likelihood, prior=prior)


def _diamonds(data: Data) -> js.Model:
    def likelihood(p: Parameters, data: Data) -> dict:
        return {"y": dist.Normal(p["Intercept"] + data["X"] @ p["b"], p["sigma"])}

    prior = {
        "b": dist.Normal(0.0, 1.0).expand(data["X"].shape[1]),
        "Intercept": dist.StudentT(3.0, 8.0, 10.0),
        "sigma": dist.HalfStudentT(3.0, 10.0),
    }
    return js.Model(likelihood, prior=prior)


def _flat_regression(data: Data) -> js.Model:
    prior = {"beta": dist.Flat().expand(data["X"].shape[1]), "sigma": dist.Flat(low=0.0)}
    return js.Model(_regression, prior=prior)


def _sblrc(data: Data) -> js.Model:
    prior = {
        "beta": dist.Normal(0.0, 10.0).expand(data["X"].shape[1]),
        "sigma": dist.HalfNormal(10.0),
    }
    return js.Model(_regression, prior=prior)


def _garch(data: Data) -> js.Model:
    def likelihood(p: Parameters, data: Data) -> Array:
        scales = maths.garch_scales(p, data["y"], data["sigma1"])
        return dist.Normal(p["mu"], scales).log_prob(data["y"])

    prior = {
        "mu": dist.Flat(),
        "alpha0": dist.Flat(low=0.0),
        # Together these two are flat on the triangle alpha1 + beta1 < 1.
        "alpha1": dist.Beta(1.0, 2.0),
        "beta1": dist.Conditional(lambda p: dist.Uniform(0.0, 1 - p["alpha1"])),
    }
    return js.Model(likelihood, prior=prior)


def _gauss_mix(data: Data) -> js.Model:
    prior = {
        "mu": dist.Ordered(dist.Normal(0.0, 2.0).expand(2)),
        "sigma": dist.HalfNormal(2.0).expand(2),
        "theta": dist.Beta(5.0, 5.0),
    }
    return js.Model(lambda p, data: maths.mixture_terms(p, data["y"]), prior=prior)


def _gp_pois_regr(data: Data) -> js.Model:
    def likelihood(p: Parameters, data: Data) -> dict:
        return {"y": dist.Poisson(jnp.exp(maths.latent_process(p, data["x"])))}

    prior = {
        "rho": dist.Gamma(25.0, 4.0),
        "alpha": dist.HalfNormal(2.0),
        "z": dist.Normal(0.0, 1.0).expand(len(data["x"])),
    }
    return js.Model(likelihood, prior=prior)


def _hmm(data: Data) -> js.Model:
    prior = {
        "theta1": dist.Dirichlet(np.ones(2)),
        "theta2": dist.Dirichlet(np.ones(2)),
        "mu": dist.Ordered(dist.TruncatedNormal(np.array([3.0, 10.0]), 1.0, low=0.0)),
    }
    return js.Model(lambda p, data: maths.hmm_terms(p, data["y"]), prior=prior)


def _lotka_volterra(data: Data) -> js.Model:
    years = len(data["y"]) - 1

    def likelihood(p: Parameters, data: Data) -> dict:
        return {"y": dist.LogNormal(jnp.log(maths.populations(p, years)), p["sigma"][None, :])}

    centres, widths = np.array([1.0, 0.05, 1.0, 0.05]), np.array([0.5, 0.05, 0.5, 0.05])
    prior = {
        "theta": dist.TruncatedNormal(centres, widths, low=0.0),
        "z_init": dist.LogNormal(np.log(10.0), 1.0).expand(2),
        "sigma": dist.LogNormal(-1.0, 1.0).expand(2),
    }
    return js.Model(likelihood, prior=prior)


def _hierarchical(data: Data) -> js.Model:
    def likelihood(p: Parameters, data: Data) -> dict:
        return {"y": dist.Normal(maths.group_regression(p, data["x"], data["group"]), p["sigma"])}

    prior = {
        "intercept": dist.Normal(0.0, COEFFICIENT_SCALE),
        "slope": dist.Normal(0.0, COEFFICIENT_SCALE),
        "sigma": dist.HalfNormal(SPREAD_SCALE),
        "tau": dist.HalfNormal(SPREAD_SCALE),
        "z": dist.Normal(0.0, 1.0).expand(GROUPS),
    }
    return js.Model(likelihood, prior=prior)


_MODELS: dict[str, Callable[[Data], js.Model]] = {
    "eight_schools": _eight_schools,
    "kilpisjarvi": _kilpisjarvi,
    "arK": _autoregression,
    "diamonds": _diamonds,
    "earnings": _flat_regression,
    "mesquite": _flat_regression,
    "sblrc": _sblrc,
    "garch": _garch,
    "gauss_mix": _gauss_mix,
    "gp_pois_regr": _gp_pois_regr,
    "hmm": _hmm,
    "lotka_volterra": _lotka_volterra,
    "hierarchical": _hierarchical,
}
