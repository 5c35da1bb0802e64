"""Every kind of prior, against closed forms."""

from collections import namedtuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxstat as js
from jaxstat import dist
from jaxstat.model import FlatModel

Pair = namedtuple("Pair", ["a", "b"])


def nothing(p):
    return 0.0


def draws(run, model, count=4000):
    return run(lambda: jax.vmap(FlatModel(model).draw)(jax.random.split(jax.random.key(0), count)))


def test_a_nested_prior():
    prior = {"w": dist.Dirichlet([1, 1, 1]), "pair": [dist.Uniform(0, 4), dist.Exponential(1)]}
    model = js.Model(nothing, prior)
    assert model.layout.names == ("pair[0]", "pair[1]", "w")
    assert (model.layout.size, FlatModel(model).free.size) == (5, 4)
    assert_allclose(model.log_prior({"w": [0.2, 0.3, 0.5], "pair": [1, 3]}), np.log(2 / 4) - 3)


def test_prior_like_a_network():
    network, x = eqx.nn.MLP(2, "scalar", 3, 1, key=jax.random.key(0)), np.array([0.5, -1.0])
    model = js.Model(lambda network, x: network(x), js.prior_like(network, dist.Normal(0, 2)))
    arrays = eqx.filter(network, eqx.is_array)
    weights = np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(arrays)])
    w1, b1, w2, b2 = map(np.asarray, jax.tree.leaves(arrays))
    assert model.layout.size == 13
    for params in network, arrays:
        assert_allclose(model.log_prior(params), stats.norm(0, 2).logpdf(weights).sum(), 1e-12)
        assert_allclose(model.log_likelihood(params, x), w2 @ np.maximum(w1 @ x + b1, 0) + b2)


def test_prior_like_a_module_that_has_its_own_log_prob():
    class Flow(eqx.Module):
        shift: np.ndarray

        def log_prob(self, y):
            return -((y - self.shift) ** 2)

    model = js.Model(Flow.log_prob, js.prior_like(Flow(np.zeros(2)), dist.Normal()))
    assert model.log_likelihood(Flow(np.ones(2)), [2.0, 3.0]) == -5


def test_conditionals_in_any_order_with_moving_supports(run):
    prior = {
        "a": dist.Conditional(lambda p: dist.Uniform(0, p["b"])),
        "b": dist.Conditional(lambda p: dist.Uniform(0, p["c"])),
        "c": dist.Uniform(0, 8),
    }
    model = js.Model(nothing, prior)
    flat = FlatModel(model)
    assert_allclose(model.log_prior({"a": 1, "b": 2, "c": 4}), -np.log(2 * 4 * 8))
    assert model.log_prior({"a": 3, "b": 2, "c": 4}) == -np.inf
    assert model.log_prior({"a": 1, "b": 2, "c": -4}) == -np.inf
    (density, x), (_, high) = run(
        lambda u: (flat.log_density(u), flat.bounds(flat.constrain(u))), np.zeros(3)
    )
    assert_allclose([x, high], [[1, 2, 4], [2, 4, 8]])
    assert_allclose(density, 3 * np.log(0.25))
    # -log(a / 8) is the sum of three unit exponentials.
    assert stats.kstest(-np.log(draws(run, model)[:, 0] / 8), stats.gamma(3).cdf).pvalue > 1e-4


def test_a_constraint_renormalises_the_prior(run):
    prior = {"m1": dist.Uniform(10, 80), "m2": dist.Uniform(10, 80)}
    model = js.Model(nothing, prior, constraint=lambda p: p["m1"] > p["m2"])
    # Gauss-Legendre on the triangle, exact for a constant density.
    nodes, weights = np.polynomial.legendre.leggauss(4)
    s, t = (axis.ravel() for axis in np.meshgrid((nodes + 1) / 2, (nodes + 1) / 2))
    m1, m2 = 10 + 70 * s, 10 + 70 * s * t
    density = np.exp(run(jax.vmap(model.log_posterior), {"m1": m1, "m2": m2}))
    mass = density * np.outer(weights, weights).ravel() / 4 * 70**2 * s
    # The kept half is measured with 2^20 draws, so its relative standard error is 2^-10.
    assert abs(mass.sum() - 1) < 4 * 2**-10
    assert_allclose(mass @ m1 / mass.sum(), 170 / 3, 1e-12)
    assert model.log_posterior({"m1": 20, "m2": 30}) == -np.inf


def test_an_improper_prior_is_cut_but_not_rescaled():
    model = js.Model(nothing, dist.Flat(), constraint=lambda x: x > 1)
    assert [model.log_prior(2), model.log_prior(0)] == [0, -np.inf]


def test_a_joint_prior(run):
    support = {"mu": dist.Flat(), "sigma": dist.Flat(low=0)}
    model = js.Model(nothing, js.JointPrior(lambda p: -jnp.log(p["sigma"]), support))
    assert_allclose(model.log_prior({"mu": 1, "sigma": 4}), -np.log(4))
    assert model.log_prior({"mu": 1, "sigma": -4}) == -np.inf
    # The prior 1 / sigma is flat in log sigma.
    assert_allclose(
        run(FlatModel.log_density, FlatModel(model), np.array([1.0, 2.0]))[0], 0, atol=1e-14
    )
    with pytest.raises(TypeError, match=r"mu.*sigma.*cannot be drawn"):
        draws(run, model)


def test_a_cube_prior(run):
    model = js.Model(lambda p: -p["x"], js.CubePrior(lambda u: {"x": 8 * u[0] ** 2}, size=1))
    density, x = run(FlatModel.log_density, FlatModel(model), np.zeros(1))
    assert_allclose([density, *x], [np.log(0.25) - 2, 2])
    assert stats.kstest(draws(run, model)[:, 0], stats.beta(0.5, 1, scale=8).cdf).pvalue > 1e-4
    with pytest.raises(TypeError, match=r"a density .* CubePrior"):
        model.log_prior({"x": 1})


@pytest.mark.parametrize(
    ("prior", "error", "message"),
    [
        ({"k": dist.Poisson(3)}, TypeError, "k.* is discrete"),
        ({"k": dist.Conditional(lambda p: dist.Bernoulli(0.5))}, TypeError, "k.* is discrete"),
        ({"a": stats.norm()}, TypeError, "'a' must be a jaxstat distribution"),
        (Pair(dist.Normal(), stats.norm()), TypeError, "'b' must be a jaxstat distribution"),
        ({"a": dist.Normal}, TypeError, "'a' must be a jaxstat distribution"),
        ({"a": dist.Normal(), "b": 3.0}, TypeError, "'b' .* Constants belong in the data"),
        ({}, TypeError, "at least one"),
        (dist.Normal().expand(0), ValueError, "no parameters"),
        ({"a": dist.Conditional(lambda p: 1.0)}, TypeError, "'a' must return a distribution"),
        ({"a": dist.Conditional(lambda p: p["z"])}, ValueError, "prior of 'a' reads the entry 'z'"),
        (
            {
                "a": dist.Conditional(lambda p: dist.Normal(jnp.exp(p["b"]))),
                "b": dist.Conditional(lambda p: dist.Normal(p["a"][0])),
            },
            ValueError,
            "a.*b.* in a cycle",
        ),
    ],
)
def test_refused_priors(prior, error, message):
    with pytest.raises(error, match=message):
        js.Model(nothing, prior)


@pytest.mark.parametrize(
    ("constraint", "error", "message"),
    [(lambda x: x, TypeError, "true or false"), (lambda x: x > 2, ValueError, "keeps too little")],
)
def test_refused_constraints(constraint, error, message):
    with pytest.raises(error, match=message):
        js.Model(nothing, dist.Uniform(), constraint).log_prior(0.5)
