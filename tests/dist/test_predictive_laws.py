"""BetaBinomial, BetaGeometric and Lomax, against exact sums in mpmath and against SciPy."""

import itertools

import jax
import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from jaxstat import dist
from jaxstat.dist.discrete.beta_mixtures import log_beta_moment

DRAWS, LEVEL = 4000, 1e-4


@pytest.fixture(autouse=True)
def _digits():
    with mp.workdps(100):
        yield


def moments(law):
    return [law.mean, law.variance, law.skewness, law.kurtosis]


def test_beta_moments_keep_relative_precision(run):
    cases = np.array(list(itertools.product([1e-9, 0.3, 7, 1e4, 1e15], repeat=3)))
    expected = [mp.log(mp.beta(mp.mpf(a) + m, b) / mp.beta(a, b)) for a, b, m in cases]
    assert_allclose(run(log_beta_moment, *cases.T), np.array(expected, float), 1e-13)


def exact_beta_binomial(a, b, n):
    """The masses, by their recurrence, and both tails."""
    a, b = mp.mpf(a), mp.mpf(b)
    masses = [mp.beta(a, b + n) / mp.beta(a, b)]
    for k in range(n):
        masses.append(masses[-1] * (n - k) * (a + k) / ((k + 1) * (b + n - k - 1)))
    above = list(itertools.accumulate(masses[:0:-1]))[::-1]
    return masses, list(itertools.accumulate(masses)), above


@pytest.mark.slow
def test_beta_binomial_tails(run):
    cases = [(2.5, 4, 9), (1e-8, 1e-3, 700), (0.5, 400, 2000), (900, 1200, 3000), (1e12, 3e12, 700)]
    a, b, n = np.array([*cases, (2, 1, 1e12)]).T
    k = np.floor(np.linspace(0, 1, 14)[:, None] * (n - 1))
    law = dist.BetaBinomial(a, b, n)
    found = np.array(run(lambda law, k: [law.log_prob(k), *law._log_tails(k)], law, k))
    for i, case in enumerate(cases):
        exact = exact_beta_binomial(*case)
        expected = np.array([[mp.log(part[int(j)]) for j in k[:, i]] for part in exact], float)
        assert_allclose(found[..., i], expected, 1e-13, 1e-10)
    assert found[1:].min() < np.log(1e-300)
    # With a = 2 and b = 1 the mass rises in a straight line.
    k, whole = k[:, -1], (n[-1] + 1) * (n[-1] + 2)
    assert_allclose(np.exp(found[:2, :, -1]) * whole, [2 * (k + 1), (k + 1) * (k + 2)], 1e-12)


def test_beta_geometric_tails(run):
    a, b = np.array([[0.2, 3], [1e-9, 1e6], [80, 2], [1e12, 1e13]]).T
    k = np.array([0, 1, 30, 7000, 1e15])[:, None]
    law = dist.BetaGeometric(a, b, start=1)
    found = np.array(run(lambda law: [f(k + 1) for f in (law.log_prob, law.cdf, law.log_sf)], law))
    for j, i in np.ndindex(found.shape[1:]):
        shape, rest = mp.mpf(a[i]), mp.mpf(b[i]) + k[j, 0]
        mass, above = (
            mp.beta(*x) / mp.beta(a[i], b[i]) for x in [(shape + 1, rest), (shape, rest + 1)]
        )
        expected = [mp.log(mass), 1 - above, mp.log(above)]
        assert_allclose(found[:, j, i], np.array(expected, float), 1e-12)


@pytest.mark.parametrize(
    ("law", "peer"),
    [
        (dist.BetaBinomial(2.5, 4, 9), stats.betabinom(9, 2.5, 4)),
        (dist.BetaGeometric(5.5, 9, start=1), stats.betanbinom(1, 5.5, 9, loc=1)),
    ],
)
def test_moments_and_draws_of_counts(law, peer, run):
    found, draws = run(lambda law: ([*moments(law), law.moment(4)], law.sample(0, DRAWS)), law)
    assert_allclose(found, [*peer.stats("mvsk"), peer.moment(4)], 1e-12)
    chances = np.diff([*peer.cdf(np.arange(9)), 1], prepend=0)
    counts = np.bincount(np.minimum(draws, 9))[chances > 0]
    assert stats.chisquare(counts, DRAWS * chances[chances > 0]).pvalue > LEVEL


def test_lomax(run):
    law, peer = dist.Lomax(2.0, 4.5), stats.lomax(4.5, scale=2)
    p = np.array([1e-300, 1e-20, 0.3, 0.9])
    x = np.concatenate([peer.ppf(p), peer.isf(p)])

    def everything(law):
        score = jax.vmap(jax.grad(lambda law, x: law.log_prob(x)), (None, 0))(law, nodes)
        summaries = [*moments(law), law.moment(3), law.entropy()]
        values = [law.log_prob(x), law.cdf(x), law.sf(x)], [law.icdf(p), law.isf(p)], summaries
        return *values, score, law.fisher_information().to_array(), law.sample(0, DRAWS)

    roots, weights = np.polynomial.laguerre.laggauss(60)
    nodes = peer.isf(np.exp(-roots))
    values, quantiles, summaries, score, information, draws = run(everything, law)
    assert_allclose(values, [peer.logpdf(x), peer.cdf(x), peer.sf(x)], 1e-12)
    assert_allclose(np.ravel(quantiles), x, 1e-12)
    assert_allclose(summaries, [*peer.stats("mvsk"), peer.moment(3), peer.entropy()], 1e-9)
    score = np.array([score.scale, score.concentration])
    assert_allclose(information, (weights * score) @ score.T, 1e-10)
    assert stats.kstest(draws, peer.cdf).pvalue > LEVEL


def test_moments_that_do_not_exist(run):
    a, inf, nan = np.array([1, 2, 3, 4]), np.inf, np.nan
    laws = dist.Lomax(6, a), dist.BetaGeometric(a, 6, start=0)
    for found in run(lambda: [moments(law) for law in laws]):
        expected = [[inf, 1, 1, 1], [inf, inf, 1, 1], [nan, nan, inf, 1], [nan, nan, inf, inf]]
        assert_allclose(np.where(np.isfinite(found), 1, found), expected)
