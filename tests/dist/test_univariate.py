"""Every law on the line or the whole numbers, against SciPy."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from jaxstat import dist

DRAWS = 4000
# The chance that a right sampler fails one goodness-of-fit test.
LEVEL = 1e-4
PROBABILITIES = np.array([1e-5, 0.013, 0.21, 0.5, 0.77, 0.999])
TAILS = {"cdf": "cdf", "sf": "sf", "log_cdf": "logcdf", "log_sf": "logsf"}


class HalfT(stats.rv_continuous):
    """|T|, for 5 degrees of freedom. SciPy finds its moments by quadrature."""

    def _pdf(self, x):
        return 2 * stats.t.pdf(x, 5)

    def _cdf(self, x):
        return stats.f.cdf(x**2, 1, 5)

    def _ppf(self, p):
        return np.sqrt(stats.f.ppf(p, 1, 5))

    def _munp(self, order):
        return 2 * stats.t(5).expect(lambda x: x**order, lb=0, epsabs=1e-12, epsrel=1e-12)


CASES = {
    "normal": (dist.Normal(1, 2), stats.norm(1, 2)),
    "cauchy": (dist.Cauchy(1, 2), stats.cauchy(1, 2)),
    "student": (dist.StudentT(3.5, 1, 2), stats.t(3.5, 1, 2)),
    "half normal": (dist.HalfNormal(2), stats.halfnorm(0, 2)),
    "half cauchy": (dist.HalfCauchy(2), stats.halfcauchy(0, 2)),
    "half student": (dist.HalfStudentT(5, 2), HalfT(a=0)(scale=2)),
    "log normal": (dist.LogNormal(0.5, 0.7), stats.lognorm(0.7, scale=np.exp(0.5))),
    "gamma": (dist.Gamma(0.6, 3), stats.gamma(0.6, scale=1 / 3)),
    "exponential": (dist.Exponential(3), stats.expon(scale=1 / 3)),
    "beta": (dist.Beta(2.5, 1), stats.beta(2.5, 1)),
    "uniform": (dist.Uniform(-1, 3), stats.uniform(-1, 4)),
    "periodic": (dist.Periodic(-1, 3), stats.uniform(-1, 4)),
    "cut twice": (dist.TruncatedNormal(1, 2, low=2, high=6), stats.truncnorm(0.5, 2.5, 1, 2)),
    "cut below": (dist.TruncatedNormal(1, 2, low=0), stats.truncnorm(-0.5, np.inf, 1, 2)),
    "cut above": (dist.TruncatedNormal(1, 2, high=0), stats.truncnorm(-np.inf, -0.5, 1, 2)),
    "poisson": (dist.Poisson(14.5), stats.poisson(14.5)),
    "probs": (dist.Bernoulli(0.3), stats.bernoulli(0.3)),
    "logits": (dist.Bernoulli(logits=np.log(3 / 7)), stats.bernoulli(0.3)),
}


@pytest.fixture(scope="module", params=CASES)
def case(request, run):
    """Everything that the tests ask of one law, from one compilation."""
    law, peer = CASES[request.param]
    inside, (low, high) = peer.ppf(PROBABILITIES), peer.support()
    x = np.array([*inside, inside[3] + 0.25, low, high, low - 1, high + 1, np.inf, -np.inf, np.nan])
    p = np.array([*PROBABILITIES, 0, 1, -0.1, 1.1, np.nan])

    def everything(law, x, p):
        answers = {name: getattr(law, name)(x) for name in ("log_prob", *TAILS)}
        answers |= {"icdf": law.icdf(p), "isf": law.isf(p), "draws": law.sample(0, DRAWS)}
        return answers | {"moments": (law.mean, law.variance)}

    answers = run(everything, law, x, p)
    return SimpleNamespace(discrete=law.support.discrete, peer=peer, x=x, p=p, **answers)


def test_log_prob(case):
    with np.errstate(all="ignore"):
        expected = (case.peer.logpmf if case.discrete else case.peer.logpdf)(case.x)
    assert_allclose(case.log_prob, np.where(np.isinf(case.x), -np.inf, expected), 1e-9, 1e-14)


def test_tails(case):
    for ours, theirs in TAILS.items():
        with np.errstate(all="ignore"):
            expected = getattr(case.peer, theirs)(case.x)
        assert_allclose(getattr(case, ours), expected, 1e-9, 1e-14, err_msg=ours)


def test_quantiles(case):
    # SciPy puts a discrete law's lowest quantile one below its support.
    low = case.peer.support()[0]
    assert_allclose(case.icdf, np.maximum(case.peer.ppf(case.p), low), 1e-9, 1e-14)
    assert_allclose(case.isf, np.maximum(case.peer.isf(case.p), low), 1e-9, 1e-14)


def test_moments(case):
    assert_allclose(case.moments, case.peer.stats("mv"), 1e-9)


def fit_of_counts(draws, peer):
    """The p-value of the randomised probability transform, which is exactly uniform."""
    share = np.random.default_rng(0).random(len(draws))
    return stats.kstest(peer.cdf(draws - 1) + share * peer.pmf(draws), "uniform").pvalue


def test_draws(case):
    assert case.draws.shape == (DRAWS,)
    if case.discrete:
        assert fit_of_counts(case.draws, case.peer) > LEVEL
    else:
        assert stats.kstest(case.draws, case.peer.cdf).pvalue > LEVEL


def test_poisson_draws_at_every_rate_and_with_any_key(run):
    rates = np.array([0.3, 900, 1100, 1e6, 1e9])
    draws = run(lambda: dist.Poisson(rates).sample(jax.random.key(0, impl="rbg"), 20_000))
    for column, rate in zip(draws.T, rates, strict=True):
        assert fit_of_counts(column, stats.poisson(rate)) > LEVEL


def test_discrete_quantiles_invert_the_tails(run):
    law, counts = dist.Poisson(4.2), np.arange(15.0)
    for found in run(lambda k: (law.icdf(law.cdf(k)), law.isf(law.sf(k))), counts):
        assert_array_equal(found, counts)


def test_known_values_and_slopes_at_edges(run):
    def values():
        return [
            dist.TruncatedNormal(low=40).log_prob(40),
            dist.Poisson(1e7).log_prob(1e7),
            jax.grad(lambda rate: dist.Poisson(rate).log_prob(0))(0.0),
            jax.grad(dist.Gamma(1, 1).log_prob)(0.0),
            jax.grad(lambda logit: dist.Bernoulli(logits=logit).log_prob(1))(0.0),
            dist.Bernoulli(logits=800).log_prob(0),
        ]

    assert_allclose(run(values), [3.689503, -8.977986, -1, -1, 0.5, -800], rtol=0, atol=1e-6)


def test_moments_that_do_not_exist(run):
    law = dist.StudentT(np.array([0.5, 1.5, 4]))
    expected = [[np.nan, 0, 0], [np.nan, np.inf, 2]]
    assert_allclose(run(lambda: jnp.stack([law.mean, law.variance])), expected)


def test_a_quantile_found_by_bisection_is_differentiable(run):
    slope = run(jax.grad(lambda rate: dist.Gamma(2.5, rate).icdf(0.3)), 2.0)
    assert_allclose(slope, -stats.gamma(2.5).ppf(0.3) / 2.0**2, 1e-9)
