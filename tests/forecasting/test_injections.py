import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import jaxstat as js
from jaxstat import Status, dist
from jaxstat.forecasting import cramer_rao, sampling_distribution
from jaxstat.model import FlatModel
from jaxstat.model.noise_free import noise_free
from jaxstat.runtime.keys import as_key

slow = pytest.mark.slow
NORMAL = js.Model(
    lambda p, y: dist.Normal(p["mu"], p["sigma"]), {"mu": dist.Flat(), "sigma": dist.Flat(low=0)}
)
AT = {"mu": 1.0, "sigma": 2.0}


def within(estimate, exact):
    return np.all(abs(estimate.value - np.asarray(exact)) < 4 * estimate.stderr)


def test_simulate_keeps_the_design_and_what_is_missing():
    model = js.Model(lambda p, d: {"y": dist.Normal(p * d["x"], 1).mask(d["seen"])}, dist.Flat())
    x = np.linspace(0, 1, 2000)
    data = js.simulate(model, {"x": x, "seen": x > 0, "y": np.full(2000, np.nan)}, at=3, key=0)
    assert np.isnan(data["y"][0])
    assert stats.kstest((data["y"] - 3 * data["x"])[1:], "norm").pvalue > 1e-3
    with pytest.raises(ValueError, match="invalid at these parameters"):
        js.simulate(js.Model(lambda p, y: dist.Poisson(p), dist.Flat()), at=-1, key=0)


@slow
def test_without_noise_an_unknown_scale_has_a_proper_posterior():
    found = js.recover(NORMAL, np.zeros(20), at=AT, key=0, noise=False)
    # The precision is Gamma(9, 40), as for a sample with just the true mean and variance.
    assert within(found.expectation(lambda p: jnp.stack([p["mu"], p["sigma"] ** -2])), [1, 9 / 40])
    assert found.departures == ("sigma",)
    assert "part in sigma" in repr(found)


@slow
def test_without_noise_a_count_need_not_be_whole():
    model = js.Model(lambda p, y: dist.Poisson(p), dist.Flat(low=0))
    few, many = (js.recover(model, [0], at=at, key=0, noise=False) for at in (0.4, 900.5))
    assert within(few.expectation(jnp.log), special.digamma(1.4))
    assert (few.departures, many.departures) == (("x",), ())
    assert_allclose(many.width_ratio, 1, atol=0.05)


@slow
def test_with_noise_it_is_the_posterior_of_the_simulated_data():
    found = js.recover(NORMAL, np.zeros(20), at=AT, key=0)
    assert within(found.expectation(lambda p: p["mu"]), found.data.mean())
    assert_allclose(found.pull["mu"], (found.mean["mu"] - 1) / found.sd["mu"])


@slow
@pytest.mark.parametrize(
    "law",
    [
        lambda p: dist.Gamma(p[0], p[1]),
        lambda p: dist.NegativeBinomial(p[0], logits=p[1]),
        lambda p: dist.MultivariateNormal(p, p[0] * np.eye(2) + p[1]),
    ],
    ids=["continuous", "discrete", "vector"],
)
def test_a_noise_free_likelihood_peaks_at_the_truth_with_fishers_curvature(law):
    model, at = js.Model(lambda p, y: law(p), dist.Flat(low=0).expand(2)), np.array([3.0, 0.5])
    mean = noise_free(*FlatModel.at(model, None, at), as_key(0), None)
    found = js.likelihood.quadratic_approximation(mean.model, mean.data.unpack(), at=at)
    assert_allclose(found.gradient, 0, atol=1e-6)
    assert_allclose(-found.hessian.values, js.forecast(model, at=at).total, rtol=1e-5)


@slow
def test_the_bias_of_the_fitted_scale():
    found = sampling_distribution(NORMAL, np.zeros(10), at=AT, key=0, simulations=4000)
    shrinkage = stats.chi(9).mean() / 10**0.5
    assert found.ok
    assert abs(found.bias["sigma"] - 2 * (shrinkage - 1)) < 4 * found.bias_stderr["sigma"]
    assert_allclose(found.covariance["mu", "mu"], 0.4, rtol=4 * (2 / 4000) ** 0.5)


def test_a_biased_estimator_can_beat_the_unbiased_bound_but_not_its_own():
    def shrunk(y):
        return {"mu": 0.5 * y.mean()}

    found = sampling_distribution(NORMAL, np.zeros(10), at=AT, key=0, estimator=shrunk)
    bound = cramer_rao(NORMAL, np.zeros(10), at=AT, mean=lambda p: {"mu": 0.5 * p["mu"]})
    assert_allclose([found.cramer_rao["mu", "mu"], bound.covariance["mu", "mu"]], 0.1)
    assert abs(found.bias["mu"] + 0.5) < 4 * found.bias_stderr["mu"]
    assert_allclose(cramer_rao(NORMAL, np.zeros(10), at=AT).stderr["sigma"], 0.2**0.5)


@slow
def test_calibration_passes_a_right_model_and_catches_a_wrong_one():
    def model(scale):
        return js.Model(lambda p, d: {"y": dist.Normal(p, scale).expand(5)}, dist.Normal(0, 1))

    right = js.calibrate(model(np.ones(1)), key=0)
    assert right.ok
    assert abs(right.coverage(0.9) - 0.9) < 4 * (0.09 / 200) ** 0.5
    assert 0 <= right.ranks.min() < right.ranks.max() <= right.draws
    with pytest.warns(js.InferenceWarning, match="not uniform"):
        wrong = js.calibrate(model(np.ones(1)), key=0, truth=model(np.full(1, 1.5)))
    assert wrong.status == Status.MISCALIBRATED
