"""Polynomial tails are stretched until the answer is right, or else reported."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import jaxstat as js
from jaxstat import dist, mcmc


def log_magnitude(df):
    """The mean and sd of log |t|, where t squared is a ratio of chi-square variables."""
    mean = np.log(df) + special.digamma(0.5) - special.digamma(df / 2)
    return mean / 2, special.polygamma(1, [0.5, df / 2]).sum() ** 0.5 / 2


def one_heavy(p):
    return -jnp.log1p(((p["heavy"] - 1e3) / 0.01) ** 2) - 0.5 * jnp.sum(p["light"] ** 2)


INIT = {"heavy": 1e3, "light": np.zeros(3)}


@pytest.mark.parametrize("df", [1, 2])
def test_far_tails_get_their_share_of_the_draws(df, agrees):
    model = js.Model(lambda x: 0.0, dist.StudentT(df).expand(5))
    posterior = js.sample(model, key=0).extend(4000)
    agrees(posterior.derive(lambda x: jnp.log(abs(x))).summary()["value"], *log_magnitude(df))
    far = posterior.expectation(lambda x: jnp.mean(abs(x) > stats.t(df).isf(5e-4)))
    assert abs(far.value - 1e-3) < 4.5 * far.stderr


@pytest.mark.parametrize("method", [None, mcmc.Ensemble()])
def test_one_heavy_tail_among_light_ones(method, agrees):
    posterior = js.sample(one_heavy, init=INIT, key=0, method=method)
    magnitude = posterior.derive(lambda p: jnp.log(abs(p["heavy"] - 1e3) / 0.01))
    agrees(magnitude.summary()["value"], *log_magnitude(1))
    agrees(posterior.summary()["light"], 0, 1)


def test_tails_that_cannot_be_stretched_are_reported_by_name():
    method = mcmc.HMC(metric=mcmc.Diagonal([0.02, 1, 1, 1]))
    with pytest.warns(js.InferenceWarning, match="tails of heavy are"):
        posterior = js.sample(one_heavy, init=INIT, key=0, method=method)
    with pytest.warns(js.InferenceWarning, match="tails of heavy are"):
        posterior.extend(1)


@pytest.mark.slow
def test_heavy_tails_are_not_ok_under_vmap():
    def sample(df):
        return js.sample(js.Model(lambda x: 0.0, dist.StudentT(df).expand(2)), key=0)

    codes = jax.vmap(sample)(jnp.array([1.0, 2.0, 4.0])).status
    assert np.all(codes[:2] & int(js.Status.HEAVY_TAILS))
    assert codes[2] == 0


def test_lighter_tails_and_skewed_scales_are_left_alone():
    prior = {"t": dist.StudentT(4).expand(5), "a": dist.HalfCauchy(1), "b": dist.LogNormal(0, 3)}
    model = js.Model(lambda p: 0.0, prior)
    for key in range(5):
        assert js.sample(model, key=key).continuation.plan.stretch is None
