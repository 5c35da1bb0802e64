"""Each problem as a lean log-density of a flat unconstrained vector, for the peers.

Constants are dropped and Jacobians written out. A positive parameter is the exponential of its
coordinate, so its log-Jacobian is that coordinate.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.nn import sigmoid

from benchmarks import maths
from benchmarks.hierarchical import COEFFICIENT_SCALE, GROUPS, SPREAD_SCALE
from benchmarks.maths import Parameters
from benchmarks.problems import Data, load_data


class Density(NamedTuple):
    """A posterior in unconstrained coordinates."""

    log_density: Callable[[Array], Array]
    constrain: Callable[[Array], Parameters]
    centre: np.ndarray  # of the prior, roughly; zero where the prior is flat

    def start(self, seed: int | list[int]) -> np.ndarray:
        """A chain's first point: the prior's centre, jittered as PyMC and nutpie do."""
        return self.centre + np.random.default_rng(seed).uniform(-1, 1, self.centre.size)


def build(problem: str) -> Density:
    """The problem's density, with its data closed over."""
    return _DENSITIES[problem](load_data(problem))


def _normal(standardised: Array) -> Array:
    return -0.5 * jnp.sum(standardised**2)


def _student(standardised: Array, df: float) -> Array:
    return -(df + 1) / 2 * jnp.log1p(standardised**2 / df)


def _residuals(residuals: Array, log_scale: Array) -> Array:
    return _normal(residuals) * jnp.exp(-2 * log_scale) - residuals.size * log_scale


def _eight_schools(data: Data) -> Density:
    def constrain(q: Array) -> Parameters:
        return {"mu": q[0], "tau": jnp.exp(q[1]), "z": q[2:]}

    def log_density(q: Array) -> Array:
        p = constrain(q)
        prior = _normal(p["mu"] / 5) + _student(p["tau"] / 5, 1) + q[1] + _normal(p["z"])
        return prior + _normal((data["y"] - p["mu"] - p["tau"] * p["z"]) / data["sigma"])

    return Density(log_density, constrain, np.r_[0.0, np.log(5), np.zeros(len(data["y"]))])


def _kilpisjarvi(data: Data) -> Density:
    def constrain(q: Array) -> Parameters:
        return {"alpha": q[0], "beta": q[1], "sigma": jnp.exp(q[2])}

    def log_density(q: Array) -> Array:
        prior = _normal((q[0] - data["pmualpha"]) / data["psalpha"])
        prior += _normal((q[1] - data["pmubeta"]) / data["psbeta"]) + q[2]
        return prior + _residuals(data["y"] - q[0] - q[1] * data["x"], q[2])

    return Density(log_density, constrain, np.r_[data["pmualpha"], data["pmubeta"], 0.0])


def _autoregression(data: Data) -> Density:
    def constrain(q: Array) -> Parameters:
        return {"alpha": q[0], "beta": q[1:-1], "sigma": jnp.exp(q[-1])}

    def log_density(q: Array) -> Array:
        p = constrain(q)
        prior = _normal(q[:-1] / 10) + _student(p["sigma"] / 2.5, 1) + q[-1]
        return prior + _residuals(data["y"] - p["alpha"] - data["X"] @ p["beta"], q[-1])

    return Density(log_density, constrain, np.r_[np.zeros(data["X"].shape[1] + 1), np.log(2.5)])


def _diamonds(data: Data) -> Density:
    def constrain(q: Array) -> Parameters:
        return {"b": q[:-2], "Intercept": q[-2], "sigma": jnp.exp(q[-1])}

    def log_density(q: Array) -> Array:
        p = constrain(q)
        prior = _normal(p["b"]) + _student((p["Intercept"] - 8) / 10, 3)
        prior += _student(p["sigma"] / 10, 3) + q[-1]
        return prior + _residuals(data["y"] - p["Intercept"] - data["X"] @ p["b"], q[-1])

    return Density(log_density, constrain, np.r_[np.zeros(data["X"].shape[1]), 8.0, 2.0])


def _flat_regression(data: Data) -> Density:
    def constrain(q: Array) -> Parameters:
        return {"beta": q[:-1], "sigma": jnp.exp(q[-1])}

    def log_density(q: Array) -> Array:
        return q[-1] + _residuals(data["y"] - data["X"] @ q[:-1], q[-1])

    return Density(log_density, constrain, np.zeros(data["X"].shape[1] + 1))


def _sblrc(data: Data) -> Density:
    flat = _flat_regression(data)

    def log_density(q: Array) -> Array:
        p = flat.constrain(q)
        return flat.log_density(q) + _normal(p["beta"] / 10) + _normal(p["sigma"] / 10)

    return Density(log_density, flat.constrain, np.r_[flat.centre[:-1], 2.0])


def _garch(data: Data) -> Density:
    def constrain(q: Array) -> Parameters:
        alpha1 = sigmoid(q[2])
        beta1 = (1 - alpha1) * sigmoid(q[3])
        return {"mu": q[0], "alpha0": jnp.exp(q[1]), "alpha1": alpha1, "beta1": beta1}

    def log_density(q: Array) -> Array:
        p = constrain(q)
        remainder = 1 - p["alpha1"] - p["beta1"]
        jacobian = q[1] + jnp.log(p["alpha1"] * p["beta1"] * remainder)
        scales = maths.garch_scales(p, data["y"], data["sigma1"])
        return jacobian + _normal((data["y"] - p["mu"]) / scales) - jnp.log(scales).sum()

    return Density(log_density, constrain, np.zeros(4))


def _gauss_mix(data: Data) -> Density:
    def constrain(q: Array) -> Parameters:
        mu = jnp.stack([q[0], q[0] + jnp.exp(q[1])])
        return {"mu": mu, "sigma": jnp.exp(q[2:4]), "theta": sigmoid(q[4])}

    def log_density(q: Array) -> Array:
        p = constrain(q)
        prior = _normal(p["mu"] / 2) + _normal(p["sigma"] / 2) + q[1:4].sum()
        prior += 5 * jnp.log(p["theta"] * (1 - p["theta"]))
        return prior + maths.mixture_terms(p, data["y"]).sum()

    return Density(log_density, constrain, np.array([-1.0, np.log(2), 0.0, 0.0, 0.0]))


def _gp_pois_regr(data: Data) -> Density:
    def constrain(q: Array) -> Parameters:
        return {"rho": jnp.exp(q[0]), "alpha": jnp.exp(q[1]), "z": q[2:]}

    def log_density(q: Array) -> Array:
        p = constrain(q)
        prior = 25 * q[0] - 4 * p["rho"] + _normal(p["alpha"] / 2) + q[1] + _normal(p["z"])
        log_rates = maths.latent_process(p, data["x"])
        return prior + jnp.sum(data["y"] * log_rates - jnp.exp(log_rates))

    return Density(log_density, constrain, np.r_[np.log(25 / 4), np.zeros(len(data["x"]) + 1)])


def _hmm(data: Data) -> Density:
    def constrain(q: Array) -> Parameters:
        theta1, theta2 = (jnp.stack([chance, 1 - chance]) for chance in sigmoid(q[:2]))
        low, gap = jnp.exp(q[2:])
        return {"theta1": theta1, "theta2": theta2, "mu": jnp.stack([low, low + gap])}

    def log_density(q: Array) -> Array:
        p = constrain(q)
        jacobian = jnp.log(p["theta1"] * p["theta2"]).sum() + q[2:].sum()
        prior = _normal(p["mu"] - np.array([3.0, 10.0]))
        return jacobian + prior + maths.hmm_terms(p, data["y"]).sum()

    return Density(log_density, constrain, np.log([1.0, 1.0, 3.0, 7.0]))


def _lotka_volterra(data: Data) -> Density:
    centres, widths = np.array([1.0, 0.05, 1.0, 0.05]), np.array([0.5, 0.05, 0.5, 0.05])
    log_medians = np.array([np.log(10), np.log(10), -1.0, -1.0])
    log_counts = np.log(data["y"])

    def constrain(q: Array) -> Parameters:
        positive = jnp.exp(q)
        return {"theta": positive[:4], "z_init": positive[4:6], "sigma": positive[6:]}

    def log_density(q: Array) -> Array:
        p = constrain(q)
        prior = _normal((p["theta"] - centres) / widths) + q[:4].sum()
        prior += _normal(q[4:] - log_medians)
        residuals = log_counts - jnp.log(maths.populations(p, len(log_counts) - 1))
        return prior + _normal(residuals / p["sigma"][None, :]) - len(log_counts) * q[6:].sum()

    return Density(log_density, constrain, np.r_[np.log(centres), log_medians])


def _hierarchical(data: Data) -> Density:
    def constrain(q: Array) -> Parameters:
        sigma, tau = jnp.exp(q[2:4])
        return {"intercept": q[0], "slope": q[1], "sigma": sigma, "tau": tau, "z": q[4:]}

    def log_density(q: Array) -> Array:
        p = constrain(q)
        prior = _normal(q[:2] / COEFFICIENT_SCALE) + _normal(p["z"])
        prior += _normal(jnp.exp(q[2:4]) / SPREAD_SCALE) + q[2:4].sum()
        mean = maths.group_regression(p, data["x"], data["group"])
        return prior + _residuals(data["y"] - mean, q[2])

    return Density(log_density, constrain, np.zeros(GROUPS + 4))


_DENSITIES: dict[str, Callable[[Data], Density]] = {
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
