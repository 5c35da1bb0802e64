"""The costly parts of the likelihoods, written once so that every contender pays the same."""

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

Parameters = dict[str, Array]

RUNGE_KUTTA_STEPS_PER_YEAR = 4


def garch_scales(p: Parameters, y: ArrayLike, first_scale: ArrayLike) -> Array:
    """The GARCH(1, 1) standard deviation of each observation, given those before it."""

    def advance(variance: Array, shock: Array) -> tuple[Array, Array]:
        return shock + p["beta1"] * variance, variance

    shocks = p["alpha0"] + p["alpha1"] * (y - p["mu"]) ** 2
    _, variances = lax.scan(advance, jnp.asarray(first_scale, shocks.dtype) ** 2, shocks)
    return jnp.sqrt(variances)


def mixture_terms(p: Parameters, y: ArrayLike) -> Array:
    """Each observation's log-likelihood under two Gaussians, up to a constant."""

    def component(index: int, weight: Array) -> Array:
        scale = p["sigma"][index]
        return jnp.log(weight / scale) - 0.5 * ((y - p["mu"][index]) / scale) ** 2

    return jnp.logaddexp(component(0, p["theta"]), component(1, 1 - p["theta"]))


def hmm_terms(p: Parameters, y: ArrayLike) -> Array:
    """Each observation's log-likelihood given those before it, up to a constant.

    The forward recursion of two states carries one number, the chance of the first state. It
    works with rescaled probabilities, which keeps logarithms out of the loop.
    """

    def advance(predicted: Array, emission: tuple[Array, Array]) -> tuple[Array, Array]:
        first, second = predicted * emission[0], (1 - predicted) * emission[1]
        total = first + second
        return (first * p["theta1"][0] + second * p["theta2"][0]) / total, total

    log_first, log_second = (-0.5 * (y - mean) ** 2 for mean in (p["mu"][0], p["mu"][1]))
    shift = lax.stop_gradient(jnp.maximum(log_first, log_second))
    emissions = jnp.exp(log_first - shift), jnp.exp(log_second - shift)
    _, totals = lax.scan(advance, jnp.asarray(0.5, shift.dtype), emissions)
    return jnp.log(totals) + shift


def populations(p: Parameters, years: int) -> Array:
    """Lotka-Volterra prey and predators at times 0 to `years`, by fourth-order Runge-Kutta."""
    step = 1 / RUNGE_KUTTA_STEPS_PER_YEAR
    growth = jnp.stack([p["theta"][0], -p["theta"][2]])
    coupling = jnp.stack([-p["theta"][1], p["theta"][3]])

    def slope(state: Array) -> Array:
        return (growth + coupling * state[::-1]) * state

    def advance(state: Array, _: None) -> tuple[Array, Array]:
        k1 = slope(state)
        k2 = slope(state + step / 2 * k1)
        k3 = slope(state + step / 2 * k2)
        k4 = slope(state + step * k3)
        return state + step / 6 * (k1 + 2 * k2 + 2 * k3 + k4), state

    _, path = lax.scan(advance, p["z_init"], length=years * RUNGE_KUTTA_STEPS_PER_YEAR + 1)
    return path[::RUNGE_KUTTA_STEPS_PER_YEAR]


def latent_process(p: Parameters, x: ArrayLike) -> Array:
    """A squared-exponential Gaussian process at `x`, from its whitened values `z`."""
    squared_distance = (x[:, None] - x[None, :]) ** 2
    covariance = p["alpha"] ** 2 * jnp.exp(-0.5 * squared_distance / p["rho"] ** 2)
    return jnp.linalg.cholesky(covariance + 1e-10 * jnp.eye(len(x))) @ p["z"]


def group_regression(p: Parameters, x: ArrayLike, group: ArrayLike) -> Array:
    """The varying-intercept model's mean for each observation."""
    return (p["intercept"] + p["tau"] * p["z"])[group] + p["slope"] * x
