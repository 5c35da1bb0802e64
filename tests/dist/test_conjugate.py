"""Conjugate updates, against integrals of SciPy's densities and closed forms in mpmath."""

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

from jaxstat import dist
from jaxstat.dist import conjugate_update as update

BETA, GAMMA, NORMAL = dist.Beta(2.5, 1.5), dist.Gamma(3, 2), dist.Normal(1, 2)
BOTH = dist.NormalInverseGamma(1, 0.5, 3, 2)
COUNTS, TIMES = np.array([3, 1, 4, 2]), np.array([0.5, 1.2, 3.0, 0.8])


@pytest.fixture(autouse=True, scope="module")
def _unoptimised():
    """These functions compile themselves, so `run` cannot make that quick."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


def integrated(prior, log_likelihood):
    density = lambda t: np.exp(prior.logpdf(t) + log_likelihood(t).sum())  # noqa: E731
    return np.log(integrate.quad(density, *prior.support(), epsabs=0, epsrel=1e-11)[0])


def beta(log_likelihood):
    return lambda: integrated(stats.beta(2.5, 1.5), log_likelihood)


def gamma(log_likelihood):
    return lambda: integrated(stats.gamma(3, scale=0.5), log_likelihood)


CASES = {
    "bernoulli": (
        BETA, dist.Bernoulli, COUNTS % 2, {}, beta(lambda p: stats.bernoulli.logpmf(COUNTS % 2, p))
    ),
    "binomial": (
        BETA, dist.Binomial, COUNTS, {"total_count": 2 * COUNTS + 1},
        beta(lambda p: stats.binom.logpmf(COUNTS, 2 * COUNTS + 1, p)),
    ),
    "trials": (
        BETA, dist.Geometric, COUNTS, {"start": 1}, beta(lambda p: stats.geom.logpmf(COUNTS, p))
    ),
    "failures": (
        BETA, dist.Geometric, COUNTS, {"start": 0}, beta(lambda p: stats.geom.logpmf(COUNTS + 1, p))
    ),
    "poisson": (
        GAMMA, dist.Poisson, COUNTS, {"exposure": TIMES},
        gamma(lambda rate: stats.poisson.logpmf(COUNTS, rate * TIMES)),
    ),
    "exponential": (
        GAMMA, dist.Exponential, TIMES, {},
        gamma(lambda rate: stats.expon.logpdf(TIMES, 0, 1 / rate))
    ),
    "categorical": (
        dist.Dirichlet([1, 2, 3]), dist.Categorical, np.array([2, 0, 2, 1]), {},
        lambda: np.log(3 / 6 * 1 / 7 * 4 / 8 * 2 / 9),
    ),
    "normal": (
        NORMAL, dist.Normal, COUNTS, {"scale": TIMES},
        lambda: stats.multivariate_normal([1] * 4, np.diag(TIMES**2) + 4).logpdf(COUNTS),
    ),
    "normal and variance": (
        BOTH, dist.Normal, COUNTS, {"scale": TIMES},
        lambda: stats.multivariate_t([1] * 4, (np.diag(TIMES**2) + 2) * 2 / 3, 6).logpdf(COUNTS),
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_evidence_batches_and_predictive(name):
    prior, likelihood, data, known, log_z = CASES[name]

    def seen(prior, repeats):
        """Leaving rows out through ``repeats`` keeps the shapes, and so compiles once."""
        x = np.where(repeats, data, np.nan)
        return update(prior, likelihood, x, repeats=repeats, **known)

    whole, first, nothing = (seen(prior, x) for x in ([1, 1, 1, 1], [1, 1, 1, 0], [0, 0, 0, 0]))
    second = seen(first.posterior, [0, 0, 0, 1])
    assert whole.ok
    assert_allclose([whole.log_z, float(first.log_z) + float(second.log_z)], log_z(), 1e-10)
    for left, right in (second.posterior, whole.posterior), (nothing.posterior, prior):
        assert type(left) is type(right)
        jax.tree.map(lambda a, b: assert_allclose(a, b, 1e-14), left, right)
    assert nothing.log_z == 0
    predictive = first.predictive(**{key: x[-1] for key, x in known.items() if key != "start"})
    assert_allclose(predictive.log_prob(data[-1]), second.log_z, 1e-12)


def test_empty_data_give_the_prior():
    for prior, likelihood in (GAMMA, dist.Poisson), (BOTH, dist.Normal):
        result = update(prior, likelihood, [])
        assert result.ok and result.log_z == 0
        jax.tree.map(lambda a, b: assert_allclose(a, b, 1e-15), result.posterior, prior)


def test_huge_counts_keep_their_digits():
    ones, lgamma = np.ones(4), mp.loggamma
    k, n = 3e14 + np.array([0, 2e7, -1e7, 5e6]), 1e15 * ones
    y = 1e9 + TIMES
    found = [
        update(BETA, dist.Binomial, k, repeats=ones, total_count=n).log_z,
        update(GAMMA, dist.Poisson, k, repeats=ones, exposure=n).log_z,
        update(dist.Beta(1e12, 1), dist.Bernoulli, ones, repeats=ones).log_z,
        update(dist.Normal(0, 1e10), dist.Normal, y, repeats=ones, scale=ones).log_z,
    ]
    with mp.workdps(60):
        k, n, y = list(map(mp.mpf, k)), mp.mpf(n[0]), list(map(mp.mpf, y))
        s = sum(k)
        ways = sum(mp.log(mp.binomial(n, each)) for each in k)
        counts = s * mp.log(n) - sum(lgamma(each + 1) for each in k)
        misfit = sum(each**2 for each in y) - sum(y) ** 2 / (4 + mp.mpf(10) ** -20)
        expected = [
            ways + mp.log(mp.beta(s + 2.5, 4 * n - s + 1.5) / mp.beta(2.5, 1.5)),
            counts + lgamma(s + 3) - lgamma(3) + 3 * mp.log(2) - (s + 3) * mp.log(4 * n + 2),
            -mp.log1p(mp.mpf(4) / 10**12),
            -misfit / 2 - 2 * mp.log(2 * mp.pi) - mp.log(1 + 4 * mp.mpf(10) ** 20) / 2,
        ]
    assert_allclose(found, np.array(expected, float), 1e-10)


def test_transformations(run):
    """The slope of log Z in the prior's rate is the prior's mean less the posterior's."""

    def log_z(rate, counts):
        result = update(dist.Gamma(3, rate), dist.Poisson, counts)
        return result.log_z, (result.ok, result.posterior.mean)

    rows = np.array([COUNTS, -COUNTS, 2 * COUNTS])
    slopes, (ok, means) = run(jax.vmap(jax.grad(log_z, has_aux=True), (None, 0)), 2.0, rows)
    assert ok.tolist() == [True, False, True]
    assert_allclose(means, [13 / 6, np.nan, 23 / 6], 1e-14)
    assert_allclose(slopes, 1.5 - means, 1e-12)


def test_columns_are_separate_problems_and_print():
    frame = pd.DataFrame({"a": [3, 5], "b": pd.array([10, 12], "Int64")})
    result = update(NORMAL.expand(2), dist.Normal, frame, scale=2)
    assert_allclose([result.posterior.loc, result.posterior.scale**2], [[3, 23 / 3], [4 / 3] * 2])
    assert_allclose(result.predictive().scale ** 2, 4 + 4 / 3)
    lines = repr(result).splitlines()
    assert lines[0] == "Normal posterior from Normal data: ok"
    assert lines[3].split() == ["loc[0]", "3.00", "1.15", "1.10", "3.00", "4.90"]


@pytest.mark.parametrize(
    ("arguments", "known", "error", "message"),
    [
        ((BETA, dist.Bernoulli, [0, 1, 2, 0]), {}, ValueError, r"data\[2\] \(row 2\) is 2"),
        ((BETA, dist.Bernoulli, pd.array([0, None, 1, 1])), {}, ValueError, r"\(row 1\) is nan"),
        ((BETA, dist.Binomial, COUNTS), {"total_count": [3] * 4}, ValueError, "row 2.*total_count"),
        ((GAMMA, dist.Poisson, TIMES), {"exposure": TIMES}, ValueError, r"\(row 0\) is 0.5"),
        ((GAMMA, dist.Poisson, COUNTS), {"exposure": [1, 0, 1, 1]}, ValueError, "row 1.*exposure"),
        ((NORMAL, dist.Normal, TIMES), {"scale": [1, 1, 1, 0]}, ValueError, r"scale\[3\]"),
        ((NORMAL, dist.Normal, TIMES), {"scale": [1, 1]}, ValueError, r"shape is \(2,\)"),
        ((dist.Beta([1, 2], 1), dist.Bernoulli, [0, 1]), {}, ValueError, "axis of rows"),
        ((BETA, dist.Bernoulli, ["a"]), {}, TypeError, "must be numbers"),
        ((BETA, dist.Binomial, COUNTS), {}, TypeError, "needs total_count="),
        ((BETA, dist.Geometric, COUNTS), {}, TypeError, "start=0"),
        ((GAMMA, dist.Poisson, COUNTS), {"scale": 1}, TypeError, "only exposure="),
        ((BETA, dist.Poisson, COUNTS), {}, TypeError, "got Beta with Poisson"),
        (
            (NORMAL, dist.Normal, pd.Series(TIMES)),
            {"scale": pd.Series(TIMES)[::-1]},
            ValueError,
            "different orders",
        ),
    ],
)
def test_refusals(arguments, known, error, message):
    with pytest.raises(error, match=message):
        update(*arguments, repeats=np.ones(np.shape(arguments[2])), **known)


def test_captured_data_are_checked_under_jit():
    with pytest.raises(ValueError, match="row 1"):
        jax.eval_shape(lambda a: update(dist.Beta(a, 1), dist.Bernoulli, [0, 3]), jnp.ones(()))
