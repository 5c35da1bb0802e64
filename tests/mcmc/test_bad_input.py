"""Mistakes get an error that names their cause, before any chain moves."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxstat as js
from jaxstat import dist, mcmc
from jaxstat.mcmc.chains import Runner

X = np.linspace(0, 1, 6)
PRIOR = {"a": dist.Normal(0, 1), "sigma": dist.HalfNormal(1)}


def line(p, data):
    return {"y": dist.Normal(p["a"] * data["x"], p["sigma"])}


def standard(x):
    return -0.5 * jnp.sum(x**2)


@pytest.fixture
def before_the_run(monkeypatch):
    monkeypatch.setattr(Runner, "run", lambda *_: pytest.fail("The chains were started."))


pytestmark = pytest.mark.usefixtures("before_the_run")


def test_a_column_of_means_against_a_row_of_observations():
    with pytest.raises(ValueError, match=r"\(6, 1\).*\(6,\)"):
        js.sample(js.Model(line, PRIOR), {"x": X[:, None], "y": X}, key=0)


def test_the_same_mistake_in_terms():
    model = js.Model(lambda p, d: -((d["y"][None] - p["a"] * d["x"]) ** 2), PRIOR)
    with pytest.raises(ValueError, match=r"\(6, 1\).*\(6,\)"):
        js.sample(model, {"x": X[:, None], "y": X}, key=0)


@pytest.mark.parametrize("entry", ["x", "y"])
def test_nan_in_the_data(entry):
    data = {"x": X, "y": X} | {entry: np.where(np.arange(6) >= 3, np.nan, X)}
    with pytest.raises(ValueError, match=rf"{entry}\[3\].*row 3.*mask"):
        js.sample(js.Model(line, PRIOR), data, key=0)


@pytest.mark.parametrize("count", [-1, 2.5])
def test_an_observation_outside_its_support(count):
    model = js.Model(lambda p, d: {"n": dist.Poisson(p["rate"])}, {"rate": dist.Gamma(2, 1)})
    with pytest.raises(ValueError, match=r"n\[2\].*row 2.*mask"):
        js.sample(model, {"n": [1, 0, count, count]}, key=0)


@pytest.mark.parametrize("absent", ["x", "y"])
def test_an_entry_that_the_data_lack(absent):
    with pytest.raises(ValueError, match=f"'{absent}'"):
        js.sample(js.Model(line, PRIOR), {"z": X, {"x": "y", "y": "x"}[absent]: X}, key=0)


def test_a_negative_scale_in_the_prior():
    with pytest.raises(ValueError, match=r"scale.*-1"):
        js.sample(js.Model(line, PRIOR | {"a": dist.Normal(0, -1)}), {"x": X, "y": X}, key=0)


def test_a_likelihood_written_with_numpy():
    with pytest.raises(TypeError, match=r"jax\.numpy"):
        js.sample(lambda x: -np.sum(np.exp(x)), init=np.zeros(2), key=0)


def test_a_likelihood_that_branches_on_a_parameter():
    with pytest.raises(TypeError, match=r"jnp\.where"):
        js.sample(lambda x: -x if x > 0 else x, init=1.0, key=0)


@pytest.mark.parametrize("start", [-1.0, 0.0])
def test_a_nan_gradient_names_its_parameter(start):
    def log_density(p):
        return standard(p["a"]) + standard(p["b"]) + jnp.where(p["b"] > 0, jnp.sqrt(p["b"]), 0)

    with pytest.raises(ValueError, match="respect to b is not finite"):
        js.sample(log_density, init={"a": 0.0, "b": start}, key=0)


@pytest.mark.parametrize("method", [None, mcmc.RandomWalk()])
@pytest.mark.parametrize("flat", [dist.Flat(), dist.Flat(low=0), dist.Flat(high=1).expand(2)])
def test_a_flat_prior_that_the_likelihood_ignores(flat, method):
    with pytest.raises(ValueError, match=r"improper.*unused"):
        js.sample(js.Model(line, PRIOR | {"unused": flat}), {"x": X, "y": X}, key=0, method=method)


def test_a_density_that_is_nowhere_finite():
    with pytest.raises(ValueError, match="No start with a finite density"):
        js.sample(lambda x: jnp.log(-1 - x @ x), init=np.zeros(2), key=0)


def test_a_constraint_that_never_holds():
    model = js.Model(lambda p: 0.0, PRIOR, constraint=lambda p: p["sigma"] < 0)
    with pytest.raises(ValueError, match="constraint is false"):
        js.sample(model, key=0)


def test_a_gradient_kernel_without_a_gradient():
    def log_density(x):
        return jax.pure_callback(lambda x: -x * x, jax.typeof(x), x)

    with pytest.raises(TypeError, match="Ensemble"):
        js.sample(log_density, init=0.0, key=0, method=mcmc.NUTS())


@pytest.mark.parametrize(
    ("init", "message"),
    [
        ({"a": 0.0, "sigma": -1.0}, "sigma must be strictly inside"),
        ({"a": np.nan, "sigma": 1.0}, "a must be strictly inside"),
        ({"a": 0.0}, "shaped like the prior"),
        ({"a": [0.0, 1.0], "sigma": 1.0}, r"'a' must have shape \(\)"),
    ],
)
def test_a_bad_init(init, message):
    with pytest.raises(ValueError, match=message):
        js.sample(js.Model(line, PRIOR), {"x": X, "y": X}, key=0, init=init)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"init": None}, TypeError, "init="),
        ({"key": 0.5}, TypeError, "key"),
        ({"key": None}, TypeError, "key"),
        ({"draws": 1e3}, TypeError, "draws"),
        ({"draws": 0}, ValueError, "draws"),
        ({"chains": 0}, ValueError, "chains"),
        ({"warmup": -1}, ValueError, "warmup"),
        ({"method": "nuts"}, TypeError, "method"),
        ({"method": mcmc.NUTS}, TypeError, "method"),
        ({"method": mcmc.Ensemble(), "chains": 4}, ValueError, "at least 6"),
        ({"method": mcmc.NUTS(metric=mcmc.Diagonal([1, 2, 3]))}, ValueError, "metric"),
        ({"starts": np.zeros((4, 2))}, TypeError, "not both"),
        ({"init": None, "starts": np.zeros((3, 2)), "chains": 4}, ValueError, "leading axis"),
    ],
)
def test_a_bad_argument(arguments, error, message):
    with pytest.raises(error, match=message):
        js.sample(standard, **({"init": np.zeros(2), "key": 0} | arguments))


@pytest.mark.parametrize(
    "arguments", [{"step_size": -1}, {"target_acceptance": 1}, {"metric": "full"}, {"max_depth": 0}]
)
def test_a_bad_tuning_value(arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        mcmc.NUTS(**arguments)
