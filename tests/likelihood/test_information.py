import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import jaxstat as js
from jaxstat import dist
from jaxstat.likelihood import (
    expected_information,
    hessian,
    observed_information,
    quadratic_approximation,
    score,
)

slow = pytest.mark.slow
X = np.linspace(-1, 2, 4)
AT, PAIR = np.array([0.7, 1.3]), dist.Flat(low=0).expand(2)


def covariance(p):
    return p[0] * jnp.exp(-abs(X[:, None] - X[None]) / p[1]) + 0.1 * np.eye(4)


LAWS = {
    "normal": lambda p: dist.Normal(p[0] * X, jnp.exp(p[1] * X)).mask(X < 1.5),
    "poisson": lambda p: dist.Poisson(p[0] * X**2 * jnp.exp(p[1] * X)),
    "binomial": lambda p: dist.Binomial(5, logits=p[0] + p[1] * X),
    "gamma": lambda p: dist.Gamma(p[0] + 2, p[1]).expand(4),
    "categorical": lambda p: dist.Categorical(logits=jnp.outer(X, jnp.append(p, 0))),
    "covariance": lambda p: dist.MultivariateNormal(p[0] * X, covariance(p)),
    "precision": lambda p: dist.MultivariateNormal(p[0] * X, precision_matrix=covariance(p)),
}


def test_derivatives_of_a_normal_sample(normal, sample):
    at, total, squares = {"mu": 0.0, "sigma": 1.0}, sample.sum(), sample @ sample
    assert_allclose(list(score(normal, sample, at=at).values()), [total, squares - 10])
    observed = np.array([[10, 2 * total], [2 * total, 3 * squares - 10]])
    assert_allclose(observed_information(normal, sample, at=at).to_array(), observed)
    assert_allclose(hessian(normal, sample, at=at)["mu", "sigma"], -2 * total)
    assert_allclose(expected_information(normal, sample, at=at).to_array(), np.diag([10, 20]))
    moved = {"mu": 0.4, "sigma": 1.0}
    assert_allclose(
        quadratic_approximation(normal, sample, at=at)(moved), normal.log_likelihood(moved, sample)
    )


@pytest.mark.parametrize("name", [pytest.param(x, marks=[slow] * (x != "normal")) for x in LAWS])
def test_the_score_has_mean_zero_and_the_information_as_its_variance(name):
    model, count = js.Model(lambda p, y: LAWS[name](p), PAIR), 20_000

    def one(key):
        return score(model, js.simulate(model, at=AT, key=key), at=AT)

    scores = np.asarray(jax.jit(jax.vmap(one))(jax.random.split(jax.random.key(0), count)))
    exact, products = expected_information(model, at=AT), scores[:, None] * scores[..., None]
    assert not exact.errors.any()
    assert (abs(scores.mean(axis=0)) < 4 * scores.std(axis=0) / count**0.5).all()
    assert (abs(products.mean(axis=0) - exact.values) < 4 * products.std(axis=0) / count**0.5).all()


@slow
def test_information_is_simulated_where_it_must_be():
    terms = js.Model(lambda p, y: y * jnp.log(p[0]) - p[0], dist.Flat(low=0).expand(1))
    with pytest.raises(TypeError, match="simulate="):
        expected_information(terms, np.zeros(3), at=[2.0])

    def counts(p, y, key):
        return dist.Poisson(p[0]).sample(key, 3)

    found = expected_information(terms, np.zeros(3), at=[2.0], simulate=counts)
    assert 0 < abs(found.values - 3 / 2) < 4 * found.errors < 0.3
    mapped = js.Model(
        lambda p, y: dist.TransformedDistribution(dist.Normal(0, 1), lambda z: p * z), dist.Flat(0)
    )
    found = expected_information(mapped, at=2.0)
    assert 0 < abs(found.values - 2 / 4) < 4 * found.errors < 0.2


def test_a_moving_support_has_no_information():
    with pytest.raises(ValueError, match="support of 'data' depends on the parameters"):
        expected_information(js.Model(lambda p, y: dist.Uniform(0, p), dist.Flat(0)), at=1.0)


@slow
def test_jeffreys_prior_is_sampled():
    model = js.Model(lambda w, y: dist.Categorical(w), dist.Dirichlet(np.ones(3)))
    y = [0, 0, 0, 1]
    jeffreys = js.Model(model.likelihood, js.JeffreysPrior(model, y))
    first, second = np.array([0.2, 0.3, 0.5]), np.array([0.6, 0.3, 0.1])
    difference = jeffreys.log_prior(first) - jeffreys.log_prior(second)
    assert_allclose(difference, -0.5 * np.log(first / second).sum())
    logs = js.sample(jeffreys, y, key=0).expectation(jnp.log)
    exact = special.digamma([3.5, 1.5, 0.5]) - special.digamma(5.5)
    assert (abs(logs.value - exact) < 4 * logs.stderr).all()


@slow
def test_the_posterior_interval_is_students(normal, sample):
    prior = js.JointPrior(
        lambda p: -jnp.log(p["sigma"]), {"mu": dist.Flat(), "sigma": dist.Flat(0)}
    )
    posterior = js.sample(js.Model(normal.likelihood, prior), sample, key=0, draws=5000)
    below = posterior.expectation(lambda p: p["mu"] < jnp.array([-0.151582, 0.905224]))
    assert (abs(below.value - np.array([0.025, 0.975])) < 4 * below.stderr).all()
