import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxstat as js
from jaxstat import Forecast, dist

LINE = js.Model(
    lambda p, d: {"y": dist.Normal(p["a"] + p["b"] * d["x"], p["sigma"])},
    {"a": dist.Flat(), "b": dist.Flat(), "sigma": dist.Flat(low=0)},
)
X, AT = np.array([0.0, 1, 3, 4]), {"a": 1, "b": 0.1, "sigma": 2}
FISHER = np.array([[4, 8, 0], [8, 26, 0], [0, 0, 8]]) / 4


def line(**options):
    return js.forecast(LINE, {"x": X}, at=AT, **options)


def test_a_line():
    forecast = line(n=3, priors={"a": 0.5, "b": dist.Normal(0, 2)})
    fisher = 3 * FISHER + np.diag([4, 0.25, 0])
    covariance = np.linalg.inv(fisher)
    assert_allclose(forecast.fisher.to_array(), fisher)
    assert_allclose(forecast.covariance.to_array(), covariance, atol=1e-15)
    assert_allclose(
        forecast.correlation["a", "b"], -fisher[0, 1] / (fisher[0, 0] * fisher[1, 1]) ** 0.5
    )
    offsets = forecast.ellipse("a", "b", 0.95).boundary() - [1, 0.1]
    assert_allclose((offsets @ fisher[:2, :2] * offsets).sum(axis=1), 2 * 2.995732, rtol=1e-6)


def test_fixing_marginalising_and_changing_variables():
    assert_allclose(line(fixed=["a"]).stderr["b"], FISHER[1, 1] ** -0.5)
    assert_allclose(line().marginalize("a", "sigma").fisher.to_array(), [[2.5]])
    moved = line().transform(lambda p: {"middle": p["a"] + 2 * p["b"], "log_b": jnp.log(p["b"])})
    assert_allclose(moved.fisher.to_array(), np.diag([1, 2.5 * 0.1**2]), atol=1e-14)
    assert_allclose(moved.at["middle"], 1.2)
    with pytest.raises(ValueError, match="must be independent"):
        line().transform(lambda p: [p["a"], 2 * p["a"]])


def test_experiments_add_by_name():
    other = Forecast.from_fisher([[2, 1], [1, 3]], ["c", "b"])
    both = sum([line(), other])
    assert_allclose(both.fisher.to_array(["a", "b", "c"]), [[1, 2, 0], [2, 9.5, 1], [0, 1, 2]])
    assert both.at["b"] == 0.1
    with pytest.raises(ValueError, match="different values of b"):
        line() + js.forecast(LINE, {"x": X}, at=AT | {"b": 1})


def test_the_observations_that_a_detection_needs():
    assert_allclose(line(n=7).observations_needed("b", 5), 25 / 0.1**2 / 2.5)
    priors = {"a": 0.1, "b": 1.0}
    needed = line(priors=priors).observations_needed("b", 3)
    assert_allclose(line(priors=priors, n=needed).stderr["b"], 0.1 / 3)
    assert line(priors={"b": 0.01}).observations_needed("b") == 0
    blind = js.forecast(LINE, {"x": np.ones(4)}, at=AT)
    assert (
        blind.observations_needed("b")
        == blind.with_priors({"a": 1}).observations_needed("b")
        == np.inf
    )
    assert_allclose(
        blind.with_priors({"a": 0.01}).observations_needed("b"), 1 / (0.02**2 - 0.01**2)
    )


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["eager", "traced"])
def test_singular_matrices_and_odd_units(transform):
    def errors(matrices):
        forecast = Forecast.from_fisher(matrices, ["a", "b"], at=[1, 1])
        total = forecast.derive(lambda p: p["a"] + p["b"]).stderr
        return jnp.stack([*forecast.stderr.values(), total], -1), forecast.ok

    cases = np.array([np.diag([4, 0]), np.ones((2, 2)), [[1e20, 0.5], [0.5, 1e-20]], -np.eye(2)])
    found, ok = transform(errors)(cases)
    assert ok.tolist() == [True, True, True, False]
    expected = [[0.5, np.inf, np.inf], [np.inf, np.inf, 1], [1.1547e-10, 1.1547e10, 1.1547e10]]
    assert_allclose(found[:3], expected, rtol=1e-5)


def test_blind_directions_are_named_and_stay_blind():
    forecast = js.forecast(LINE, {"x": np.full(4, 0.3)}, at=AT)
    assert forecast.unconstrained == ("a", "b")
    assert forecast.directions == [{"a": 1, "b": pytest.approx(-1 / 0.3)}]
    assert "Nothing constrains the direction (a +1, b -3.33)" in repr(forecast)
    assert forecast.marginalize("a").stderr["b"] == np.inf
    moved = forecast.transform(lambda p: {"seen": p["a"] + 0.3 * p["b"], "b": p["b"]})
    assert_allclose([moved.stderr["seen"], moved.stderr["b"]], [1, np.inf])


def test_a_population():
    sigmas = np.array([1.0, 2, 4])
    together = js.forecast(LINE, {"x": X}, at=AT | {"sigma": sigmas})
    mapped = jax.vmap(lambda s: js.forecast(LINE, {"x": X}, at=AT | {"sigma": s}).stderr["b"])
    assert_allclose([together.stderr["b"], jax.jit(mapped)(sigmas)], [sigmas / 10**0.5] * 2)
    assert_allclose(together.observations_needed("b"), 250 * sigmas**2)


@pytest.mark.slow
def test_it_is_differentiable_in_the_design():
    def ours(x):
        forecast = js.forecast(LINE, {"x": x}, at=AT)
        return jnp.stack([forecast.stderr["b"], forecast.observations_needed("b")])

    def closed(x):
        variance = 4 / (4 * x.var())
        return jnp.stack([variance**0.5, 2500 * variance])

    assert_allclose(jax.jit(jax.jacrev(ours))(X), jax.jacrev(closed)(X))


def test_a_simplex_is_forecast_by_its_free_entries():
    model = js.Model(lambda p, y: dist.Categorical(p["w"]), {"w": dist.Dirichlet(np.ones(3))})
    w = np.array([0.2, 0.3, 0.5])
    forecast = js.forecast(model, at={"w": w}, n=10)
    assert_allclose(forecast.covariance.to_array(), (np.diag(w) - np.outer(w, w))[:2, :2] / 10)


def test_wrong_input_is_named():
    with pytest.raises(ValueError, match="sigma is outside"):
        js.forecast(LINE, {"x": X}, at=AT | {"sigma": -1})
    with pytest.raises(ValueError, match=r"x\[2\] \(row 2\) is nan"):
        js.forecast(LINE, {"x": [0, 1, np.nan, 2]}, at=AT)
    lagged = js.Model(lambda p, d: {"y": dist.Normal(p * jnp.roll(d["y"], 1), 1)}, dist.Flat())
    with pytest.raises(ValueError, match="the entry that it predicts"):
        js.forecast(lagged, {"y": X}, at=0.5)
    with pytest.raises(ValueError, match="symmetric"):
        Forecast.from_fisher([[1, 0.5], [0, 1]], ["a", "b"])


def test_nested_priors_and_a_population_with_an_impossible_member():
    prior = {"g": {"m": dist.Flat(), "s": dist.Flat(low=0)}}
    model = js.Model(lambda p, y: dist.Normal(p["g"]["m"], p["g"]["s"]), prior)
    forecast = js.forecast(model, at={"g": {"m": 0, "s": [1.0, -2.0]}}, priors={"g": {"m": 1.0}})
    assert forecast.ok.tolist() == [True, False]
    assert_allclose(forecast.stderr["g"]["m"][0], 0.5**0.5)
