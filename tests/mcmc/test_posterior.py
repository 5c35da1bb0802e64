import copy
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import stats

import jaxstat as js
from jaxstat import dist

X = np.linspace(-1, 3, 12)
DATA = {"x": X, "y": 1 + 2 * X + np.sin(7 * X)}
DESIGN = np.c_[np.ones(12), X, X**2]
COVARIANCE = np.linalg.inv(DESIGN.T @ DESIGN + np.eye(3) / 100)
MEAN = COVARIANCE @ DESIGN.T @ DATA["y"]
PRIOR = {"offset": dist.Normal(0, 10), "beta": dist.Normal(0, 10).expand(2)}


def curve(p, x):
    return p["offset"] + p["beta"][0] * x + p["beta"][1] * x**2


@pytest.fixture(scope="module")
def posterior():
    model = js.Model(lambda p, d: {"y": dist.Normal(curve(p, d["x"]), 1)}, PRIOR)
    return js.sample(model, DATA, key=0)


def test_the_summary_matches_the_closed_form(posterior, agrees):
    summary, sd = posterior.summary(quantiles=[0.025, 0.5]), np.diag(COVARIANCE) ** 0.5
    agrees(summary["offset"], MEAN[0], sd[0])
    agrees(summary["beta"], MEAN[1:], sd[1:])
    row = summary["beta[1]"]
    error = np.sqrt(0.025 * 0.975 / row["ess_tail"]) / stats.norm.pdf(1.96) * sd[2]
    assert abs(row["2.5%"] - (MEAN[2] - 1.96 * sd[2])) < 4.5 * error
    np.testing.assert_allclose(posterior.mean["beta"], summary["beta"]["mean"])
    np.testing.assert_allclose(posterior.sd["beta"], summary["beta"]["sd"])


def test_the_diagnostics_are_those_of_arviz(posterior):
    row, draws = posterior.summary()["offset"], np.asarray(posterior.draws["offset"])
    assert row["ess_bulk"] == pytest.approx(array_stats.ess(draws))
    # The two draws beside the median tie in their distance from it, and rounding breaks the tie.
    assert row["r_hat"] == pytest.approx(array_stats.rhat(draws), abs=1e-4)
    assert row["mcse_mean"] == pytest.approx(array_stats.mcse(draws))


def test_the_diagnostics_do_not_depend_on_units(posterior):
    tiny = posterior.derive(lambda p: 1e-22 * p["offset"]).summary()["value"]
    assert tiny["ess_bulk"] == pytest.approx(posterior.summary()["offset"]["ess_bulk"])
    assert tiny["mcse_mean"] == pytest.approx(1e-22 * posterior.summary()["offset"]["mcse_mean"])


def test_the_covariance_is_labelled(posterior):
    covariance, sd = posterior.covariance, np.diag(COVARIANCE) ** 0.5
    assert covariance.names == ["offset", "beta[0]", "beta[1]"]
    error = np.sqrt((np.outer(sd, sd) ** 2 + COVARIANCE**2) / 2000)
    assert np.all(np.abs(covariance.to_array() - COVARIANCE) < 4.5 * error)
    whole = covariance.to_array()
    np.testing.assert_array_equal(covariance["offset", "beta"], whole[0, 1:])
    np.testing.assert_array_equal(covariance["beta", "beta"], whole[1:, 1:])
    np.testing.assert_array_equal(covariance.to_array(["beta[1]", "offset"]), whole[::-2, ::-2])
    with pytest.raises(KeyError, match="offset"):
        covariance["gamma", "beta"]


def test_an_expectation_has_its_error(posterior):
    estimate = posterior.expectation(lambda p: {"above": p["offset"] > 1, "square": p["beta"] ** 2})
    above = stats.norm(MEAN[0], COVARIANCE[0, 0] ** 0.5).sf(1)
    assert abs(estimate.value["above"] - above) < 4.5 * estimate.stderr["above"]
    assert estimate.stderr["above"] == pytest.approx(np.sqrt(above * (1 - above) / 4000), rel=0.3)
    square = MEAN[1:] ** 2 + np.diag(COVARIANCE)[1:]
    assert np.all(np.abs(estimate.value["square"] - square) < 4.5 * estimate.stderr["square"])
    assert "square[1]" in repr(estimate)


def test_derived_quantities(posterior, agrees):
    derived = posterior.derive(lambda p: {"at_two": curve(p, 2.0)})
    weights = np.array([1, 2, 4])
    agrees(derived.summary()["at_two"], weights @ MEAN, (weights @ COVARIANCE @ weights) ** 0.5)
    assert not posterior.derive(lambda p: jnp.log(p["beta"][1])).ok
    with pytest.raises(ValueError, match="derived"):
        derived.extend(10)


def test_predictive_draws(posterior):
    new = np.array([0.0, 5.0])
    predicted = np.asarray(posterior.predict({"x": list(new)}, key=1)["y"])
    assert predicted.shape == (4, 1000, 2)
    design = np.c_[np.ones(2), new, new**2]
    sd = np.sqrt(1 + np.diag(design @ COVARIANCE @ design.T))
    assert np.all(np.abs(predicted.mean(axis=(0, 1)) - design @ MEAN) < 4.5 * sd / 2000**0.5)
    assert np.all(np.abs(predicted.std(axis=(0, 1)) - sd) < 4.5 * sd / 4000**0.5)
    assert posterior.predict(key=1)["y"].shape == (4, 1000, 12)


def test_predicting_again_compiles_nothing(posterior, compilations):
    first = posterior.predict({"x": [0.0, 1.0]}, key=0)["y"]
    compilations.clear()
    second = posterior.predict({"x": [0.0, 2.0]}, key=1)["y"]
    assert not compilations
    assert not np.any(np.asarray(first) == np.asarray(second))


def test_prediction_from_terms_needs_a_simulator():
    model = js.Model(lambda p, d: -0.5 * (d["y"] - curve(p, d["x"])) ** 2, PRIOR)
    posterior = js.sample(model, DATA, key=0)
    with pytest.raises(TypeError, match="simulate="):
        posterior.predict(key=0)
    predicted = posterior.predict({"x": [0.0]}, key=0, simulate=lambda p, d, key: curve(p, d["x"]))
    np.testing.assert_allclose(predicted[..., 0], posterior.draws["offset"])


def test_extending_a_run_is_the_same_as_a_longer_run(posterior):
    longer = posterior.extend(700)
    at_once = posterior.extend(1).extend(699)
    assert longer.draws["beta"].shape == (4, 1700, 2)
    np.testing.assert_array_equal(longer.draws["beta"][:, :1000], posterior.draws["beta"])
    jax.tree.map(
        np.testing.assert_array_equal, (longer.draws, longer.stats), (at_once.draws, at_once.stats)
    )


def test_the_statistics_have_the_names_that_arviz_reads(posterior):
    assert {"lp", "diverging", "energy", "acceptance_rate", "step_size", "n_steps"} <= set(
        posterior.stats
    )
    last = jax.tree.map(lambda x: x[0, -1], posterior.draws)
    assert posterior.stats["lp"][0, -1] == pytest.approx(posterior.model.log_posterior(last, DATA))


def test_a_pickle_keeps_the_draws_and_a_copy_keeps_everything(posterior):
    restored = pickle.loads(pickle.dumps(posterior))
    assert repr(restored).splitlines()[1:] == repr(posterior).splitlines()[1:]
    with pytest.raises(ValueError, match="unpickled"):
        restored.predict(key=0)
    assert copy.deepcopy(posterior).model is posterior.model


def test_it_prints_in_the_order_of_the_prior(posterior):
    title, _, _, *rows = repr(posterior).splitlines()
    assert title.endswith("4 x 1000 draws: ok")
    assert [row.split()[0] for row in rows] == ["offset", "beta[0]", "beta[1]"]


def test_a_large_posterior_prints_a_short_table_with_names_escaped(posterior):
    wide = posterior.derive(lambda p: {"<b>": p["offset"] * jnp.ones(500)})
    assert len(repr(wide).splitlines()) < 40
    assert "<b>" not in wide._repr_html_()
    assert "&lt;b&gt;[0]" in wide._repr_html_()
