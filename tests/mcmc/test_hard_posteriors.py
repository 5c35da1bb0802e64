"""Posteriors that defeat samplers: the answer is right, or it says that it is not."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, special, stats

import jaxstat as js
from benchmarks import hard
from jaxstat import dist, mcmc


@pytest.mark.parametrize("name", hard.HARD)
@pytest.mark.slow
def test_hard_geometry_is_right_or_not_ok(name, quietly, agrees):
    case = hard.HARD[name]()
    for key in range(3):
        posterior = quietly(**case.arguments, key=key)
        if posterior.ok:
            agrees(posterior.derive(case.quantity).summary()["value"], case.mean, case.sd)
        else:
            assert "NOT OK" in repr(posterior)


def test_a_climb_down_a_funnel_does_not_strand_the_chains(quietly):
    case = hard.centred_schools()
    for key in range(5):
        draws = quietly(**case.arguments, key=key, thin=1, warmup=200).draws
        assert abs(np.median(case.quantity(draws)) - case.mean) < case.sd


def two_modes(x):
    return jnp.logaddexp(-0.5 * (x - 20) ** 2, -0.5 * (x + 20) ** 2)


@pytest.mark.parametrize(
    "arguments",
    [
        {"model": two_modes, "starts": [-20.0, 20.0, -20.0, 20.0]},
        {"model": js.Model(two_modes, dist.Flat()), "init": [-20.0, 20.0]},
        {"model": two_modes, "init": 0.0},
        {"model": js.Model(two_modes, dist.Uniform(-50, 50))},
    ],
    ids=["starts in both", "init in both", "init between", "from the prior"],
)
def test_two_far_modes_are_not_ok(arguments):
    with pytest.warns(js.InferenceWarning, match=r"js\.evidence") as caught:
        posterior = js.sample(**arguments, key=0)
    assert len(caught) == 1
    assert caught[0].filename == __file__
    assert js.Status.SEPARATE_MODES in posterior.status
    assert "js.evidence" in repr(posterior)


@pytest.mark.slow
def test_modes_that_the_climbs_found_are_never_dropped(quietly):
    times = np.linspace(0, 10, 50)
    y = 3 * np.sin(times + 1) + np.random.default_rng(0).normal(size=50)
    prior = {"height": dist.Normal(0, 5), "phase": dist.Periodic(0, 2 * np.pi)}
    model = js.Model(lambda p, y: dist.Normal(p["height"] * jnp.sin(times + p["phase"]), 1), prior)
    for key in range(30):
        assert js.Status.SEPARATE_MODES in quietly(model, y, key=key).status


@pytest.mark.parametrize(
    ("other", "size"),
    [
        (lambda x: dist.MultivariateNormal(40, 0.01 * np.eye(20) + 0.99).log_prob(x), 20),
        (lambda x: -jnp.sum(((x - 40) / 2) ** 8 + np.log(4 * special.gamma(9 / 8))), 3),
    ],
    ids=["correlated", "flat-topped"],
)
def test_a_mode_of_equal_mass_is_not_given_up_for_one_that_looks_larger(other, size):
    def log_density(x):
        return jnp.logaddexp(dist.Normal(-40, 1).log_prob(x).sum(), other(x))

    with pytest.warns(js.InferenceWarning, match=r"js\.evidence"):
        js.sample(log_density, starts=np.outer([-40, -40, 40.1, 40.1], np.ones(size)), key=0)


def test_many_slow_chains_are_not_taken_for_separate_modes(quietly):
    arguments = {"chains": 256, "draws": 200, "thin": 1, "method": mcmc.RandomWalk()}
    posterior = quietly(lambda x: -0.5 * x @ x, init=np.zeros(10), key=0, **arguments)
    assert js.Status.SEPARATE_MODES not in posterior.status


def test_a_low_wide_mode_is_not_given_up_for_a_high_narrow_one():
    def log_density(x):
        narrow = dist.Normal(-20, 0.01).log_prob(x).sum()
        return jnp.logaddexp(narrow, dist.Normal(20, 1).log_prob(x).sum())

    with pytest.warns(js.InferenceWarning, match="separate modes"):
        js.sample(log_density, starts=np.outer([-20, 20, -20, 20], np.ones(8)), key=0)


@pytest.mark.parametrize("size", [2, 60], ids=["with climbs", "without"])
def test_a_chain_in_a_mode_without_mass_is_moved(size, agrees):
    def log_density(x):
        return jnp.logaddexp(-0.5 * jnp.sum(x**2), -0.5 * jnp.sum((x - 30) ** 2) - 100)

    posterior = js.sample(log_density, starts=np.outer([0.1, 30, 29, 31], np.ones(size)), key=0)
    agrees(posterior.summary()["x"], 0, 1)


def test_a_regression_on_raw_columns(agrees):
    random = np.random.default_rng(0)
    columns = np.c_[np.ones(200), random.normal(2000, 10, 200), random.normal(0.01, 0.002, 200)]
    y = columns @ [-1e5, 100, 3e5] + random.normal(0, 2e3, 200)
    model = js.Model(
        lambda p, d: {"y": dist.Normal(d["X"] @ p["beta"], p["sigma"])},
        {"beta": dist.Flat().expand(3), "sigma": dist.Flat(low=0)},
    )
    best, (residual,), *_ = np.linalg.lstsq(columns, y)
    # Under these priors the coefficients follow Student's t with n - 4 degrees of freedom.
    sd = np.sqrt(np.diag(np.linalg.inv(columns.T @ columns)) * residual / (200 - 6))
    for key in range(5):
        agrees(js.sample(model, {"X": columns, "y": y}, key=key).summary()["beta"], best, sd)


@pytest.mark.parametrize("size", [3, 80])
def test_scales_from_tiny_to_huge(size, agrees):
    scales = np.logspace(-12, 12, size)
    posterior = js.sample(lambda x: -0.5 * jnp.sum((x / scales - 3) ** 2), init=scales, key=0)
    agrees(posterior.summary()["x"], 3 * scales, scales)


@pytest.mark.parametrize("method", [None, mcmc.NUTS(), mcmc.RandomWalk()])
def test_moves_into_nan_are_rejected_and_counted(method, agrees):
    with pytest.warns(js.InferenceWarning, match="NaN"):
        posterior = js.sample(
            lambda x: -0.5 * x**2 + 0 * jnp.log(x), init=1.0, key=0, method=method
        )
    assert posterior.status == js.Status.UNDEFINED_DENSITY
    assert posterior.stats["undefined"].sum() > 0
    assert 1e-3 < posterior.kernel.step_size < 100
    agrees(posterior.summary()["x"], stats.halfnorm.mean(), stats.halfnorm.std())


def test_a_nan_gradient_that_the_starts_miss_still_names_its_parameter():
    def log_density(p):
        root = jnp.where(p["b"] > 0, jnp.sqrt(p["b"]), 0)
        return -0.5 * (p["a"] ** 2 + (p["b"] - 1) ** 2) + root

    with pytest.raises(ValueError, match="respect to b is not finite"):
        js.sample(log_density, starts={"a": np.zeros(4), "b": np.arange(1.0, 5)}, key=0)


def test_many_walls_are_left_to_nuts(agrees):
    def log_density(x):
        return jnp.where(jnp.all(x > 0), -0.5 * jnp.sum(x**2), -jnp.inf)

    posterior = js.sample(log_density, init=np.ones(5), key=0)
    assert isinstance(posterior.kernel, mcmc.NUTS)
    agrees(posterior.summary()["x"], stats.halfnorm.mean(), stats.halfnorm.std())


def test_a_density_that_is_flat_between_walls(agrees):
    posterior = js.sample(lambda x: jnp.where(abs(x - 5) < 1e-3, 0, -jnp.inf), init=5.0, key=0)
    agrees(posterior.summary()["x"], 5, 2e-3 / 12**0.5)


def test_a_banana(agrees):
    posterior = js.sample(
        lambda x: -0.5 * x[0] ** 2 - 2 * (x[1] - x[0] ** 2) ** 2, init=np.zeros(2), key=0
    )
    agrees(posterior.summary()["x"], [0, 1], [1, 1.5])


@pytest.mark.parametrize(
    "likelihood",
    [
        lambda p: -0.5 * (p["a"] + p["b"]) ** 2,
        lambda p: -0.5 * p["b"] ** 2 - jax.nn.softplus(p["a"]),
    ],
    ids=["only the sum is known", "bounded on one side"],
)
def test_an_improper_posterior_is_reported_by_name(likelihood):
    with pytest.raises(
        (js.InferenceError, ValueError), match=r"(?=.*improper)(?=.*\ba\b[, ](?!p))"
    ):
        js.sample(js.Model(likelihood, {"a": dist.Flat(), "b": dist.Flat()}), key=0)


def test_a_parameter_that_floats_cannot_resolve_is_not_ok():
    with pytest.warns(js.InferenceWarning, match=r"precision.*x\[0\]"):
        js.sample(lambda x: -0.5 * (((x[0] - 1e9) / 2e-7) ** 2 + x[1] ** 2), init=[1e9, 0.0], key=0)


def test_a_skewed_posterior_in_a_simplex_and_an_interval(agrees):
    prior = {"share": dist.Beta(0.2, 0.3), "weights": dist.Dirichlet([0.3, 1, 5])}
    summary = js.sample(js.Model(lambda p: 0.0, prior), key=0).summary()
    agrees(summary["share"], stats.beta(0.2, 0.3).mean(), stats.beta(0.2, 0.3).std())
    weights = stats.dirichlet([0.3, 1, 5])
    agrees(summary["weights"], weights.mean(), weights.var() ** 0.5)


@pytest.mark.parametrize("method", [None, mcmc.RandomWalk(), mcmc.Ensemble()])
def test_a_phase_peaked_at_the_cut_is_one_mode(method):
    model = js.Model(lambda p: 8 * jnp.cos(p["phase"]), {"phase": dist.Periodic(0, 2 * np.pi)})
    posterior = js.sample(model, key=0, method=method)
    row, draws = posterior.summary()["phase"], posterior.draws["phase"]
    assert 0 <= draws.min() < 0.01
    assert 2 * np.pi - 0.01 < draws.max() <= 2 * np.pi
    assert abs((row["mean"] + np.pi) % (2 * np.pi) - np.pi) < 4.5 * row["mcse_mean"]
    variance = integrate.quad(lambda x: x**2 * stats.vonmises(8).pdf(x), -np.pi, np.pi)[0]
    assert abs(row["sd"] - variance**0.5) < 4.5 * row["mcse_sd"]


@pytest.mark.parametrize("method", [None, mcmc.Ensemble()])
def test_a_phase_that_the_data_say_nothing_about(method):
    prior = {"phase": dist.Periodic(-1, 1), "a": dist.Normal(0, 1)}
    posterior = js.sample(js.Model(lambda p: 0.0, prior), key=0, method=method)
    square = posterior.expectation(lambda p: p["phase"] ** 2)
    assert abs(square.value - 1 / 3) < 4.5 * square.stderr


def test_a_joint_constraint(agrees):
    prior = {"m1": dist.Uniform(10, 80), "m2": dist.Uniform(10, 80)}
    model = js.Model(lambda p: 0.0, prior, constraint=lambda p: p["m1"] > p["m2"])
    summary = js.sample(model, key=0).summary()
    agrees(summary["m1"], 56.667, 70 / 18**0.5)
    agrees(summary["m2"], 33.333, 70 / 18**0.5)
