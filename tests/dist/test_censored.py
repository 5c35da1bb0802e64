"""Censoring, and the standard errors that it needs second derivatives for."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxstat as js
from jaxstat import dist


def test_limits_hold_the_mass_beyond_them(run):
    def answers(law):
        x = jnp.array([-1.5, -1, 0.3, 2])
        return (
            law.log_prob(x),
            law.cdf(x),
            law.icdf(jnp.array([0.1, 0.5, 0.99])),
            law.sample(0, 4000),
        )

    log_prob, cdf, quantiles, draws = run(answers, dist.Censored(dist.Normal(), -1, 2))
    peer = stats.norm()
    assert_allclose(log_prob, [-np.inf, peer.logcdf(-1), peer.logpdf(0.3), peer.logsf(2)], 1e-12)
    assert_allclose(cdf, [0, peer.cdf(-1), peer.cdf(0.3), 1], 1e-12)
    assert_allclose(quantiles, [-1, 0, 2], atol=1e-15)
    assert stats.binomtest(np.sum(draws == -1), 4000, peer.cdf(-1)).pvalue > 1e-4


@pytest.mark.slow
def test_the_tobit_mean_and_information(run):
    def answers(law):
        return law.mean, law.fisher_information()["loc", "loc"]

    loc = np.array([-0.5, 1.0])
    density, kept = stats.norm.pdf(loc), stats.norm.cdf(loc)
    information = kept - loc * density + density**2 / (1 - kept)
    found = run(answers, dist.Censored(dist.Normal(loc), low=0))
    assert_allclose(found, [loc * kept + density, information], 1e-9)


def test_a_censored_count_includes_its_limit(run):
    found = run(lambda law: law.log_prob(jnp.arange(5)), dist.Censored(dist.Poisson(2), high=3))
    peer = stats.poisson(2)
    assert_allclose(found, [*peer.logpmf([0, 1, 2]), peer.logsf(2), -np.inf], 1e-12)


def test_flags_and_intervals(run):
    def answers(law):
        x, flags = jnp.array([0.5, 2, 900]), [True, False, True]
        pairs = [[0.5, 2], [2, 2], [-np.inf, 1], [900, np.inf], [1, 1 + 2**-40], [3, 2]]
        return (
            dist.LeftCensoredDistribution(law, flags).log_prob(x),
            dist.RightCensoredDistribution(law, flags).log_prob(x),
            dist.IntervalCensoredDistribution(law).log_prob(pairs),
        )

    left, right, interval = run(answers, dist.Gamma(2, 1))
    peer, far = stats.gamma(2), np.log(901) - 900
    assert_allclose(left, [peer.logcdf(0.5), peer.logpdf(2), 0], 1e-12)
    assert_allclose(right, [peer.logsf(0.5), peer.logpdf(2), far], 1e-12)
    between, narrow = np.log(peer.cdf(2) - peer.cdf(0.5)), peer.logpdf(1) - 40 * np.log(2)
    assert_allclose(
        interval, [between, peer.logpdf(2), peer.logcdf(1), far, narrow, -np.inf], 1e-12
    )


@pytest.mark.slow
def test_a_censored_likelihood_has_the_hessian_of_its_finite_differences(run):
    times = np.random.default_rng(0).gamma(3, 0.5, 40)
    data = {"t": np.minimum(times, 2), "alive": times > 2}
    model = js.Model(
        lambda p, data: {"t": dist.RightCensoredDistribution(dist.Gamma(*p), data["alive"])},
        prior=dist.Flat(0).expand(2),
    )

    def peer(p):
        law = stats.gamma(p[0], scale=1 / p[1])
        return np.where(data["alive"], law.logsf(data["t"]), law.logpdf(data["t"])).sum()

    at, steps = np.array([3.0, 2.0]), 1e-4 * np.eye(2)
    corners = [(i, j) for i in (1, -1) for j in (1, -1)]
    expected = [
        [sum(i * j * peer(at + i * u + j * v) for i, j in corners) / 4e-8 for u in steps]
        for v in steps
    ]
    assert_allclose(run(jax.hessian(lambda p: model.log_likelihood(p, data)), at), expected, 1e-6)


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda: dist.Censored(dist.Normal(), 0).pull_back(0.0), TypeError, "cannot be a prior"),
        (
            lambda: dist.RightCensoredDistribution(dist.Normal()).sample(0),
            TypeError,
            "dist.Censored",
        ),
        (lambda: dist.RightCensoredDistribution(dist.Normal(), [np.nan]), ValueError, "NaN"),
        (lambda: dist.Censored(dist.Dirichlet([1, 1]), 0), TypeError, "on the line"),
        (lambda: dist.TruncatedDistribution(dist.Flat(), 0), TypeError, "proper"),
        (lambda: dist.TruncatedDistribution(dist.Beta(1, 1), 2), ValueError, "below high"),
    ],
)
def test_refusals(action, error, message):
    with pytest.raises(error, match=message):
        action()


def test_data_stored_as_float32_keep_their_censoring(run):
    limits = np.array([0.1, 0.7])
    found = run(dist.Censored(dist.Normal(), low=limits).log_prob, limits.astype(np.float32))
    assert_allclose(found, stats.norm.logcdf(limits), 1e-12)


def test_an_atom_survives_wrappers(run):
    law = dist.Censored(dist.Normal(), low=0)
    wrapped = law.expand(1), law.mask([True]), dist.MixtureGeneral(dist.Categorical([[1]]), [law])
    assert_allclose(run(lambda: [each.cdf(0.0) for each in wrapped]), 0.5)


def test_ends_between_counts_and_ends_that_the_base_leaves_out(run):
    def answers():
        between = dist.IntervalCensoredDistribution(dist.Poisson(2)).log_prob([0.5, 1.5])
        return between, dist.TruncatedDistribution(dist.LogNormal(), high=5).log_prob(0)

    assert_allclose(run(answers), [stats.poisson(2).logpmf(1), -np.inf])


@pytest.mark.parametrize(
    "outer",
    [dist.TruncatedDistribution, dist.Censored, lambda law: dist.TransformedDistribution(law, abs)],
)
def test_masks_and_censoring_come_last(outer):
    for inner in dist.Normal().mask([True, False]), dist.Censored(dist.Normal(), 0).expand(2):
        with pytest.raises(TypeError, match=r"its result instead|mass on single"):
            outer(inner)
