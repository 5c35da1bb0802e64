"""A model's three log densities, and its flat form."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxstat as js
from jaxstat import dist
from jaxstat.model import FlatModel

X, Y = np.array([0.0, 1.0, 2.0]), np.array([0.5, 1.0, 3.5])
DATA, PARAMS = {"x": X, "y": Y}, {"b": 1.5, "sigma": 2.0}
PRIOR = {"b": dist.Normal(0, 10), "sigma": dist.HalfNormal(3)}
TERMS = stats.norm(1.5 * X, 2).logpdf(Y)
LOG_PRIOR = stats.norm(0, 10).logpdf(1.5) + stats.halfnorm(0, 3).logpdf(2)


def line(p, data):
    return {"y": dist.Normal(p["b"] * data["x"], p["sigma"])}


MODEL = js.Model(line, PRIOR)


@pytest.mark.parametrize(
    ("likelihood", "data"),
    [
        (line, DATA),
        (lambda p, data: line(p, data)["y"].log_prob(data["y"]), DATA),
        (lambda p, y: dist.Normal(p["b"] * X, p["sigma"]), Y),
        (lambda p: dist.Normal(p["b"] * X, p["sigma"]).log_prob(Y).sum(), None),
    ],
    ids=["distributions", "terms", "one array", "no data"],
)
def test_every_form_of_likelihood(likelihood, data):
    assert_allclose(js.Model(likelihood, PRIOR).log_likelihood(PARAMS, data), TERMS.sum(), 1e-12)


def test_densities_under_jit_vmap_and_grad(run):
    def densities(b, model, data):
        p = {"b": b, "sigma": 2.0}
        parts = model.log_likelihood(p, data), model.log_prior(p), model.log_posterior(p, data)
        return jnp.stack(parts)

    def both(b, model, data):
        return densities(b, model, data), jax.jacrev(densities)(b, model, data)

    b = np.array([1.5, -0.5])
    values, slopes = run(jax.vmap(both, (0, None, None)), b, MODEL, DATA)
    likelihood, prior = (X @ Y - b * (X @ X)) / 4, -b / 100
    assert_allclose(values[0], [TERMS.sum(), LOG_PRIOR, TERMS.sum() + LOG_PRIOR], 1e-12)
    assert_allclose(slopes.T, [likelihood, prior, likelihood + prior], 1e-12)


def test_the_posterior_is_zero_outside_the_prior(run):
    outside = {"b": 0.0, "sigma": -1.0}
    assert MODEL.log_posterior(outside, DATA) == -np.inf
    assert run(MODEL.log_posterior, outside, DATA) == -np.inf


def test_missing_observations():
    def likelihood(p, data):
        return {"y": line(p, data)["y"].mask(~jnp.isnan(data["y"]))}

    model, data = js.Model(likelihood, PRIOR), {"x": X, "y": [0.5, None, 3.5]}
    value, slope = jax.value_and_grad(model.log_likelihood)(PARAMS, data)
    assert_allclose([value, slope["b"]], [TERMS[0] + TERMS[2], 2 * 0.5 / 4], 1e-12)
    # It is the scale that is wrong here, so the masked value must not be blamed.
    assert np.isnan(model.log_likelihood({"b": 0.0, "sigma": -1.0}, data))


def test_a_factorised_covariance_in_the_data():
    covariance = np.eye(3) + 0.5
    model = js.Model(lambda b, data: data["noise"].log_prob(data["y"] - b * X), dist.Flat())
    data = {"y": Y, "noise": dist.MultivariateNormal(0, covariance)}
    expected = stats.multivariate_normal(1.5 * X, covariance).logpdf(Y)
    assert_allclose(model.log_likelihood(1.5, data), expected, 1e-12)
    assert "cholesky" not in str(jax.make_jaxpr(model.log_likelihood)(1.5, data))


def test_a_used_model_is_frozen_and_a_new_one_is_not():
    centre = np.array([1.0, 2.0])

    def likelihood(x):
        return -((x - centre) ** 2)

    used = js.Model(likelihood, dist.Flat())
    assert used.log_likelihood(0.0) == -5
    centre = np.array([3.0, 4.0])
    assert used.log_likelihood(0.0) == -5
    assert js.Model(likelihood, dist.Flat()).log_likelihood(0.0) == -25


def test_new_data_of_one_shape_are_traced_once():
    traces = []
    model = js.Model(lambda x, y: traces.append(x) or x * y, dist.Flat())
    assert [model.log_likelihood(2, [y, 1.0]) for y in (1.0, 2.0)] == [4, 6]
    assert len(traces) == 1


def test_the_flat_form(run):
    def parts(flat, x):
        u = flat.unconstrain(x)
        scalars = flat.log_prior(x), flat.log_jacobian(u), flat.log_density(u)[0]
        return scalars, flat.log_terms(x), (u, flat.constrain(u), *flat.bounds(x))

    scalars, terms, vectors = run(parts, FlatModel(MODEL, DATA), np.array([1.5, 2.0]))
    assert_allclose(scalars, [LOG_PRIOR, np.log(2), LOG_PRIOR + np.log(2) + TERMS.sum()], 1e-12)
    assert_allclose(terms, TERMS, 1e-12)
    assert_allclose(vectors, [[1.5, np.log(2)], [1.5, 2], [-np.inf, 0], [np.inf, np.inf]], 1e-12)
