"""Changes of variable, mapped volumes and the probability integral transform."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxstat as js
from jaxstat import dist
from jaxstat.dist import TransformedDistribution as Transformed


def polar(v):
    return v[0] * jnp.array([jnp.cos(v[1]), jnp.sin(v[1])])


def test_rising_and_falling_maps_by_a_numerical_inverse(run):
    # x^(1 / c) of an exponential is Weibull's law for c > 0, and Frechet's for c < 0.
    y, p = np.array([-1, 1e-3, 0.5, 3, 1e4])[:, None], np.array([1e-30, 0.3, 0.9])[:, None]

    def ask(c):
        law = Transformed(dist.Exponential(1), lambda x: x ** (1 / c))
        answers = law.log_prob(y), law.log_cdf(y), law.log_sf(y), law.icdf(p), law.isf(p)
        return answers, law.support.bounds()

    answers, bounds = run(ask, np.array([2.0, -3.0]))
    for column, peer in enumerate([stats.weibull_min(2), stats.invweibull(3)]):
        with np.errstate(divide="ignore"):
            expected = peer.logpdf(y), peer.logcdf(y), peer.logsf(y), peer.ppf(p), peer.isf(p)
        if column:
            # SciPy takes the log of a cdf that underflows.
            expected[0][1], expected[1][1] = np.log(3e12) - 1e9, -1e9
        for found, wanted in zip(answers, expected, strict=True):
            assert_allclose(found[:, column], wanted[:, 0], rtol=1e-11, atol=1e-15)
    assert_allclose(bounds, [[0, 0], [np.inf, np.inf]])


@pytest.mark.slow
def test_the_numerical_inverse_has_second_derivatives(run):
    def curvature(make):
        return jax.grad(jax.grad(make))(0.2)

    found, expected = run(
        lambda: (
            curvature(lambda s: Transformed(dist.Normal(), lambda x: s + jnp.exp(x)).log_prob(3.0)),
            curvature(lambda s: dist.LogNormal().log_prob(3.0 - s)),
        )
    )
    assert_allclose(found, expected, rtol=1e-11)


@pytest.mark.slow
def test_the_square_of_a_normal_is_chi_square(run):
    y = np.array([-1, 1e-100, 0.01, 3, 1000])

    def ask(scale):
        roots = [lambda y: -jnp.sqrt(y), jnp.sqrt]
        law = Transformed(dist.Normal(0, scale), jnp.square, roots, breaks=[0])
        unbroken = Transformed(dist.Normal(0, scale), jnp.square, jnp.sqrt)
        return law.log_prob(y), law.log_cdf(y), law.log_sf(y), unbroken.log_prob(y)

    *found, unbroken = run(ask, 1.0)
    peer = stats.chi2(1)
    assert_allclose(found, [peer.logpdf(y), peer.logcdf(y), peer.logsf(y)], rtol=1e-11)
    assert np.isnan(unbroken).all()


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x**3 - x, r"turns near -0\.5"),
        (jnp.log, "NaN at"),
        (lambda x: jnp.maximum(x, 0), "flat near"),
    ],
)
def test_a_map_that_is_not_one_to_one_is_refused(function, message):
    with pytest.raises(ValueError, match=message):
        Transformed(dist.Normal(), function)


def test_wrong_bases_and_shapes_are_refused():
    for base in dist.Poisson(1), dist.Censored(dist.Normal(), low=0):
        with pytest.raises(TypeError, match="mass on single values"):
            Transformed(base, jnp.exp)
    with pytest.raises(ValueError, match="vector=True"):
        Transformed(dist.Normal().expand(3), jnp.sum)
    with pytest.raises(ValueError, match="number of free values"):
        Transformed(dist.Normal().expand(3), lambda x: x[:2], vector=True)
    with pytest.raises(ValueError, match="one inverse for each stretch"):
        Transformed(dist.Normal(), jnp.square, jnp.sqrt, breaks=[0])


@pytest.mark.slow
def test_polar_coordinates():
    volume = dist.mapped_volume(polar, [0, 0], [2, 2 * np.pi])
    assert volume.ok
    assert abs(volume.value - 4 * np.pi) <= volume.stderr < 1e-10
    with pytest.raises(ValueError, match="one-to-one"):
        dist.mapped_volume(polar, [0, 0], [1, 4 * np.pi])
    with pytest.raises(ValueError, match="changes sign"):
        dist.mapped_volume(polar, [-1, 0], [1, np.pi])


def test_a_vector_map_has_the_jacobian_and_the_right_support(run):
    y = np.random.default_rng(0).uniform(-1.2, 1.2, (300, 2))
    radius = np.hypot(*y.T)
    found = run(
        lambda high: Transformed(dist.Uniform(0, high), polar, vector=True).log_prob(y),
        np.array([1, 2 * np.pi]),
    )
    assert_allclose(found, np.where(radius < 1, -np.log(2 * np.pi * radius), -np.inf), atol=1e-12)


@pytest.mark.slow
def test_it_serves_as_a_prior_and_a_likelihood(run):
    prior = Transformed(dist.Exponential(1), lambda x: 1 / x, lambda y: 1 / y)
    model = js.Model(
        lambda p: Transformed(dist.Normal(), lambda z: p["s"] * jnp.sinh(z)).log_prob(2.0),
        prior={"s": prior},
    )

    def ask(u):
        value, log_density = prior.pull_back(u)
        same, log_jacobian = prior.support.constrain(u)
        return value, same, log_density - log_jacobian, model.log_posterior({"s": value})

    value, same, log_prior, log_posterior = run(ask, 0.4)
    assert_allclose([value, same], np.exp(0.4))
    assert_allclose(log_prior, stats.invgamma(1).logpdf(value))
    assert_allclose(log_posterior - log_prior, stats.johnsonsu(0, 1, scale=value).logpdf(2))


def test_the_probability_integral_transform_is_uniform_and_goes_back(run):
    counts, rng = dist.Geometric(0.4, start=1), np.random.default_rng(0)
    k, x = rng.geometric(0.4, 4000), np.clip(rng.laplace(size=4000), 0, 1)
    censored = dist.Censored(dist.Laplace(), 0, 1)

    def ask():
        u = dist.probability_integral_transform(counts, k, key=0)
        return u, dist.probability_integral_transform(censored, x, key=1), counts.icdf(u)

    *uniforms, back = run(ask)
    assert min(stats.kstest(u, "uniform").pvalue for u in uniforms) > 1e-3
    assert_allclose(back, k)
    with pytest.raises(TypeError, match="key"):
        dist.probability_integral_transform(censored, x)
