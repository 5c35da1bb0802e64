"""Values and slopes that other libraries get wrong, each of which has a closed form."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from jaxstat import dist


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (lambda: dist.Poisson([1e7, 5e15]).log_prob([1e7, 5e15]), [-8.977986, -18.993046]),
        (lambda: dist.Chi2(2).log_sf(2000), -1000),
        (lambda: dist.TruncatedNormal(low=40).log_prob(40), 3.689503),
        (lambda: jax.grad(lambda a: dist.Beta(a, 1).cdf(0.5))(2.0), -0.173287),
        (lambda: dist.Beta(1e8, 1e8).cdf(0.5), 0.5),
        (lambda: [dist.Geometric(0.2, start=start).mean for start in (0, 1)], [4, 5]),
        (lambda: dist.Bernoulli(logits=800).log_prob(0), -800),
        (lambda: dist.Poisson(0).log_prob([0, 1]), [0, -np.inf]),
        (lambda: dist.Binomial([0, 3, 3], [0.4, 0, 1]).log_prob([0, 0, 3]), [0, 0, 0]),
        (lambda: dist.Gamma([0.5, 1, 2], 3).log_prob(0), [np.inf, np.log(3), -np.inf]),
        (lambda: dist.Beta([1, 2], [2, 1]).log_prob([0, 1]), np.log([2, 2])),
        (
            lambda: dist.VonMises(1, 2).log_prob([0.5, 0.5 + 4 * np.pi]),
            stats.vonmises(2).logpdf(0.5),
        ),
    ],
)
def test_values(answer, expected, run):
    assert_allclose(run(answer), expected, rtol=0, atol=1e-6)


def test_a_large_count_in_float32():
    with jax.enable_x64(False):
        found = dist.Poisson(1e7).log_prob(1e7)
    assert found.dtype == np.float32
    assert_allclose(found, -8.977986, rtol=0, atol=2e-6)


@pytest.mark.parametrize(
    ("function", "at", "first", "second"),
    [
        (lambda rate: dist.Poisson(rate).log_prob(0), 0.0, -1, 0),
        (lambda rate: dist.Poisson(rate).log_cdf(0), 0.0, -1, 0),
        (lambda rate: dist.Poisson(rate).log_cdf(1), 0.0, 0, -1),
        (lambda rate: dist.Poisson(rate).sf(0), 0.0, 1, -1),
        (dist.Gamma(1, 1).log_prob, 0.0, -1, 0),
        (dist.Gamma(1, 1).log_prob, 1e-100, -1, 0),
        (dist.Beta(1, 3).log_prob, 0.0, -2, -2),
        (dist.Weibull(2, 1).log_prob, 0.0, -0.5, 0),
        (lambda p: dist.Binomial(5, p).log_prob(0), 0.0, -5, -5),
        (lambda p: dist.Binomial(5, p).log_prob(5), 1.0, 5, -5),
        (lambda p: dist.Binomial(5, p).log_cdf(0), 0.0, -5, -5),
        (lambda p: dist.Geometric(p, start=1).log_prob(1), 1.0, 1, -1),
        (lambda p: dist.NegativeBinomial(2.5, p).log_prob(0), 0.0, -2.5, -2.5),
        (lambda logit: dist.Bernoulli(logits=logit).log_prob(1), 0.0, 0.5, -0.25),
        (lambda logit: dist.Binomial(4, logits=logit).log_prob(1), 0.0, -1, -1),
        (dist.Normal().log_cdf, 0.0, np.sqrt(2 / np.pi), -2 / np.pi),
        (dist.StudentT(1).log_cdf, 0.0, 2 / np.pi, -4 / np.pi**2),
        (dist.Laplace().cdf, 1.0, 0.5 / np.e, -0.5 / np.e),
        (dist.Normal().log_sf, 1e150, -1e150, -1),
        (dist.Normal().icdf, 0.5, np.sqrt(2 * np.pi), 0),
        (lambda kappa: dist.VonMises(0, kappa).log_prob(0), 0.0, 1, -0.5),
        (lambda alpha: dist.PowerLaw(alpha, 1, np.e).log_prob(1), -1.0, -0.5, -1 / 12),
        (
            lambda w: dist.MixtureSameFamily(
                dist.Categorical([w, 1 - w]), dist.Exponential([3, 1])
            ).log_prob(0),
            0.0,
            2,
            -4,
        ),
    ],
)
def test_slopes_at_edges_and_seams(function, at, first, second, run):
    found = run(lambda x: (jax.grad(function)(x), jax.grad(jax.grad(function))(x)), at)
    assert_allclose(found, [first, second], 1e-12, 1e-12)


def test_moments_that_do_not_exist(run):
    def moments(law):
        return jnp.stack([law.mean, law.variance, law.skewness, law.kurtosis])

    nan, inf = np.nan, np.inf
    expected = [[nan, 0, 0, 0], [nan, inf, 3, 2], [nan, nan, nan, 0], [nan, nan, inf, inf]]
    assert_allclose(run(moments, dist.StudentT([0.5, 1.5, 3, 4])), expected)
    assert_allclose(
        run(moments, dist.InverseGamma([1, 3]))[:3], [[inf, 0.5], [inf, 0.25], [nan, inf]]
    )
    assert_allclose(run(moments, dist.PowerLaw([-2, -3], 1))[:2], [[inf, 2], [inf, inf]])
    cut = dist.TruncatedDistribution(dist.Cauchy(), low=1)
    assert run(lambda law: law.mean, cut) == inf


def test_entropy_and_information_keep_their_digits_near_the_normal_limit(run):
    def answers():
        information = dist.StudentT(1e7).fisher_information()["df", "df"]
        return dist.Gamma(1e14, 1e7).entropy(), dist.Beta(1e14, 1e14).entropy(), 1e28 * information

    normal = stats.norm.entropy()
    assert_allclose(run(answers), [normal, normal - 0.5 * np.log(8e14), 3.5 - 13e-7], 1e-11)


@pytest.mark.parametrize(
    "law",
    [
        dist.Poisson(4.2),
        pytest.param(dist.Binomial(15, 0.6), marks=pytest.mark.slow),
        dist.Geometric(0.37, start=0),
        dist.Categorical(logits=np.cos(np.arange(18))),
    ],
)
def test_discrete_quantiles_invert_the_tails(law):
    counts = np.arange(15.0)
    assert_array_equal(law.icdf(law.cdf(counts)), counts)
    assert_array_equal(law.isf(law.sf(counts)), counts)


@pytest.mark.slow
def test_quantiles_that_are_searched_for_are_differentiable(run):
    def quantile(a):
        return dist.Beta(a, 1).icdf(0.3)

    # It is 0.3^(1 / a).
    value, log = 0.3**0.4, np.log(0.3)
    found = run(lambda a: (jax.grad(quantile)(a), jax.hessian(quantile)(a)), 2.5)
    assert_allclose(found, [-value * log / 2.5**2, value * log * (log + 5) / 2.5**4], 1e-10)


@pytest.mark.parametrize(
    ("statistic", "expected"),
    [
        (lambda a: dist.Gamma(a, 2).sample(0, 20_000), 0.5),
        (
            lambda a: jnp.cos(dist.VonMises(0, a).sample(0, 20_000)),
            1 - (r := special.i1(1.5) / special.i0(1.5)) * (r + 1 / 1.5),
        ),
    ],
)
def test_draws_by_rejection_have_the_slope_of_their_mean(statistic, expected, run):
    slopes = run(jax.jacfwd(statistic), 1.5)
    assert abs(slopes.mean() - expected) < 4 * slopes.std() / np.sqrt(slopes.size)


def test_count_draws_at_every_rate_and_with_any_key(run):
    rates = np.array([0.3, 9.9, 10, 1100, 1e6, 1e12])
    draws = run(lambda: dist.Poisson(rates).sample(jax.random.key(0, impl="rbg"), 50_000))
    assert draws.dtype.kind == "i"
    share = np.random.default_rng(0).random(draws.shape)
    below, upto = (stats.poisson(rates).cdf(draws - step) for step in (1, 0))
    # The randomised probability transform, which is exactly uniform.
    uniform = below + share * (upto - below)
    assert stats.ks_1samp(uniform, stats.uniform.cdf, axis=0).pvalue.min() > 1e-4


@pytest.mark.parametrize("size", [3, 40])
def test_categorical_draws(size, run):
    weights = np.arange(size) / np.arange(size).sum()
    counts = np.bincount(run(lambda: dist.Categorical(weights).sample(0, 50_000)), minlength=size)
    assert counts[0] == 0
    assert stats.chisquare(counts[1:], 50_000 * weights[1:]).pvalue > 1e-4


MANY = 40_000


@pytest.mark.parametrize(
    ("law", "peer"),
    [
        (dist.Poisson(np.array(3000.0)), stats.poisson(3000)),
        pytest.param(dist.Poisson(1e8), stats.poisson(1e8), marks=pytest.mark.slow),
        pytest.param(dist.Binomial(30, 0.9), stats.binom(30, 0.9), marks=pytest.mark.slow),
    ],
)
def test_many_counts_from_one_law_whether_or_not_they_fit_a_table(law, peer, run):
    def answers(law):
        draws = law.sample(0, MANY)
        return draws, law.log_prob(draws), law.cdf(draws)

    draws, log_prob, cdf = run(answers, law)
    # SciPy's own log mass is good to about 1e-15 of the count times its log.
    assert_allclose(log_prob, peer.logpmf(draws), 0, 3e-14 * peer.mean())
    assert_allclose(cdf, peer.cdf(draws), 1e-9)
    uniform = peer.cdf(draws) - np.random.default_rng(0).random(MANY) * peer.pmf(draws)
    assert stats.kstest(uniform, "uniform").pvalue > 1e-4


def test_long_arrays_are_right_in_every_block(run):
    shapes, p = np.geomspace(0.1, 500, MANY), np.random.default_rng(0).random(MANY)
    x, back = run(lambda law: (x := law.icdf(p), law.cdf(x)), dist.Gamma(shapes))
    assert_allclose([x, back], [special.gammaincinv(shapes, p), p], 1e-10)


def test_a_cut_normal_beside_its_cuts_and_between_remote_ones(run):
    p = np.array([1e-300, 1e-9, 1e-3, 0.01, 0.3])
    law = dist.TruncatedNormal([[0.0], [0.0]], 1, low=[[0.0], [-1e10]], high=1e10)
    x, back = run(lambda law: (x := law.icdf(p), law.cdf(x)), law)
    assert_allclose(x, [np.sqrt(2) * special.erfinv(p), special.ndtri(p)], 1e-10)
    assert_allclose(back, [p, p], 1e-10)
