"""Laws of several variables: sums, ratios, compounds and means, with honest errors."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxstat as js
from jaxstat import dist


def assert_covers(estimate, truth, most):
    """The stated error covers the true one, and is small."""
    assert np.all(abs(estimate.value - truth) <= estimate.stderr)
    assert np.all(estimate.stderr <= most)


@pytest.mark.slow
def test_a_weighted_sum_by_inversion(run):
    # The difference of two exponentials is Laplace's law.
    x = np.array([-20, -1, 0.9, 1.1, 8])
    total = dist.Sum(dist.Exponential(1), dist.Exponential(2), weights=[1, -2], offset=1)
    cdf, density, moments = run(
        lambda: (total.cdf(x), total.density(x), (total.mean, total.variance, total.kurtosis))
    )
    assert_covers(cdf, stats.laplace(1).cdf(x), 1e-9)
    assert_covers(density, stats.laplace(1).pdf(x), 1e-9)
    assert_allclose(moments, [1, 2, 3])


@pytest.mark.slow
def test_inversion_owns_up_at_a_jump():
    uniform = dist.FromCharacteristic(lambda t: jnp.sin(t) / t)
    x = np.array([0, 0.9, 0.999, 0.99999, 1.01])
    with pytest.warns(js.InferenceWarning, match="doubtful"):
        density = uniform.density(x)
    assert not density.ok
    assert_covers(density, 0.5 * (x < 1), [1e-9, 1e-9, np.inf, np.inf, 0.01])


@pytest.mark.slow
def test_a_random_sum_of_counts(run):
    # A thinned Poisson count is a Poisson count.
    total, p = dist.RandomSum(dist.Poisson(1e4), dist.Bernoulli(0.25)), np.array([1e-6, 0.5, 0.99])
    quantiles, moments = run(lambda: (total.icdf(p), (total.mean, total.variance)))
    assert_covers(quantiles, stats.poisson(2500).ppf(p), 0)
    assert_allclose(moments, 2500)


@pytest.mark.slow
def test_a_ratio_by_quadrature(run):
    y = np.array([-1, 1e-9, 0.5, 1e6])
    found = run(
        lambda rate: dist.propagate(jnp.divide, dist.Exponential(rate), dist.Exponential(1)).sf(y),
        1.0,
    )
    truth = 1 / (1 + np.maximum(y, 0))
    assert_covers(found, truth, 1e-9 * truth)


@pytest.mark.slow
def test_simulated_errors_are_honest(run):
    y, p = np.array([0.05, 1, 4]), np.array([0.1, 0.5, 0.95])

    def ask(key):
        terms = [dist.Uniform()] * 2
        law = dist.propagate(lambda a, b: -jnp.log(a * b), *terms, key=key, draws=4000)
        heavy = dist.propagate(lambda a, b: a / b, *terms, key=key, draws=4000)
        estimates = law.cdf(y), law.icdf(p), law.variance, law.density(y)
        return [(each.value, each.stderr) for each in estimates], heavy.mean.ok

    pairs, heavy_ok = run(lambda: jax.lax.map(ask, jnp.arange(100)))
    peer = stats.gamma(2)
    truths = peer.cdf(y), peer.ppf(p), 2, peer.pdf(y)
    # The root mean square of 100 standard scores is 1 within 0.07.
    for (value, stderr), truth in zip(pairs, truths, strict=True):
        scores = np.sqrt(np.mean(((value - truth) / stderr) ** 2, axis=0))
        assert np.all((scores > 0.3) & (scores < 1.3))
    assert not heavy_ok.any()


@pytest.mark.slow
def test_a_compound_finds_narrow_peaks_and_far_tails(run):
    scale, y = np.array([[1e-6], [1], [1e3]]), np.array([0, 1, -20])
    law = dist.Compound(dist.Normal(), lambda mean: dist.Normal(mean, scale))
    log_prob, variance, draws = run(lambda: (law.log_prob(y), law.variance, law.sample(0, 2000)))
    total = np.hypot(1, scale)
    assert_allclose(log_prob, stats.norm(0, total).logpdf(y), rtol=1e-10)
    assert_allclose(variance, total**2, rtol=1e-10)
    assert stats.kstest((draws / total).ravel(), "norm").pvalue > 1e-3


@pytest.mark.slow
def test_a_compound_has_gradients(run):
    # The density is log(a s / x) / (a s). Both the support of theta and a jump within it move.
    def log_prob(p):
        a, s, x = p
        return dist.Compound(dist.Uniform(0, a), lambda t: dist.Uniform(0, s * t)).log_prob(x)

    def closed(p):
        return jnp.log(jnp.log(p[0] * p[1] / p[2]) / (p[0] * p[1]))

    pair = run(
        lambda p: [jax.value_and_grad(f)(p) for f in (log_prob, closed)], np.array([2, 3, 0.7])
    )
    assert_allclose(*map(np.hstack, pair), rtol=1e-8)


def test_the_central_limit_and_its_bound(run):
    coin, count = dist.Bernoulli(0.1), 400

    def ask():
        three = dist.Categorical([0.25, 0.5, 0.25])
        vector = dist.central_limit(three, 10**6, lambda k: jnp.array([k, (k - 1) ** 2]))
        return dist.central_limit(coin, count), vector.law.covariance_matrix, vector.bound

    mean, covariance, bound = run(ask)
    k = np.arange(count + 1)
    gap = stats.binom(count, 0.1).cdf(k) - stats.norm(mean.law.loc, mean.law.scale).cdf(k / count)
    assert mean.bound / 2 < abs(gap).max() < mean.bound
    assert_allclose(mean.bound, 0.4748 * (0.1**2 + 0.9**2) / 0.3 / 20)
    assert_allclose(covariance, np.diag([0.5, 0.25]) / 1e6, atol=1e-20)
    assert_allclose(bound, (42 * 2**0.25 + 16) * (3**1.5 + 1) / 2 / 1e3)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: dist.central_limit(dist.Cauchy(), 10), "finite, positive variance"),
        (lambda: dist.propagate(lambda *x: sum(x), *[dist.Normal()] * 3), "key=0"),
        (lambda: dist.Sum(dist.Normal([0, 1])), "one number"),
        (lambda: dist.Sum(dist.Normal(), weights=[1, 2]), "one for each term"),
        (lambda: dist.Sum(dist.Normal()).icdf(1), "between 0 and 1"),
        (lambda: dist.RandomSum(dist.Normal(), dist.Normal()), "count must be"),
        (lambda: dist.Compound(dist.Normal(), lambda x: x), "proper jaxstat law"),
    ],
)
def test_wrong_input_is_refused(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()
