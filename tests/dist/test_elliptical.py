"""The multivariate normal and t, against SciPy, mpmath and closed forms."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from jaxstat import dist

MEAN, COVARIANCE = np.array([1.0, -2.0]), np.array([[2.0, 0.9], [0.9, 1.0]])
DRAWS, LEVEL = 4000, 1e-4


def problem(size):
    rng = np.random.default_rng(size)
    half = rng.normal(size=(size, size + 3))
    return rng.normal(size=size), half @ half.T


def laws_of(loc, covariance, xp=np):
    factor = xp.linalg.cholesky(covariance)
    return [
        dist.MultivariateNormal(loc, covariance),
        dist.MultivariateNormal(loc, precision_matrix=xp.linalg.inv(covariance)),
        dist.MultivariateNormal(loc, scale_tril=factor),
        dist.MultivariateStudentT(5.5, loc, factor),
    ]


def peers_of(loc, covariance):
    normal = stats.multivariate_normal(loc, covariance)
    return [normal] * 3 + [stats.multivariate_t(loc, covariance, 5.5)]


# Small vectors and large ones take different routes.
@pytest.mark.parametrize("size", [2, 8])
def test_densities_from_host_traced_and_batched_matrices(size, run):
    loc, covariance = problem(size)
    x = 3 * np.random.default_rng(0).normal(size=(2, size))

    def log_probs(traced):
        batched = laws_of(loc, jax.numpy.stack([traced] * 2), jax.numpy)
        return [law.log_prob(x) for law in laws_of(loc, covariance) + batched]

    expected = [peer.logpdf(x) for peer in peers_of(loc, covariance)]
    assert_allclose(run(log_probs, covariance), expected * 2, 1e-11)


@pytest.mark.parametrize("size", [2, 8])
def test_draws(size, run):
    loc, covariance = problem(size)
    draws = run(lambda laws: [law.sample(0, DRAWS) for law in laws], laws_of(loc, covariance)[1:])
    peers = [stats.chi2(size), stats.chi2(size), stats.f(size, 5.5, scale=size)]
    for found, peer in zip(draws, peers, strict=True):
        distances = np.sum((found - loc) @ np.linalg.inv(covariance) * (found - loc), axis=1)
        assert stats.kstest(distances, peer.cdf).pvalue > LEVEL


def test_matrices():
    for law, factor in zip(laws_of(MEAN, COVARIANCE), [1, 1, 1, 5.5 / 3.5], strict=True):
        assert_allclose(law.scale_tril, np.linalg.cholesky(COVARIANCE), 1e-13)
        assert_allclose(law.covariance_matrix, factor * COVARIANCE, 1e-13)
        assert_allclose(law.precision_matrix, np.linalg.inv(factor * COVARIANCE), 1e-13)
    heavy = dist.MultivariateStudentT([1, 2], MEAN, np.eye(2))
    assert_allclose(heavy.covariance_matrix[:, 0], [[np.nan, np.nan], [np.inf, np.nan]])


def test_the_joint_density_is_the_marginal_times_the_conditional(run):
    loc, covariance = problem(4)
    x, given, rest = np.array([0.3, -2.0, 1.0, 4.0]), [3, 0], [1, 2]

    def parts(laws):
        return [
            [
                law.marginal(given).log_prob(x[given]),
                law.conditional(given, x[given]).log_prob(x[rest]),
                law.marginal(-1).log_prob(x[3]),
                law.conditional(3, x[3]).log_prob(x[:3]),
            ]
            for law in laws
        ]

    laws = laws_of(loc, covariance)[1:]
    joint = np.array([peer.logpdf(x) for peer in peers_of(loc, covariance)[1:]])
    pair = [p.logpdf(x[given]) for p in peers_of(loc[given], covariance[given][:, given])[1:]]
    last = [p.logpdf(x[3]) for p in peers_of(loc[3:], covariance[3:, 3:])[1:]]
    expected = np.transpose([pair, joint - pair, last, joint - last])
    assert_allclose(run(lambda traced: parts(laws + traced), laws), [*expected] * 2, 1e-11)


def test_values_outside_and_invalid_traced_parameters(run):
    def answers(indefinite, full, df):
        laws = [
            dist.MultivariateNormal(MEAN, indefinite),
            dist.MultivariateNormal(MEAN, precision_matrix=indefinite),
            dist.MultivariateNormal(MEAN, jax.numpy.tril(full)),
            dist.MultivariateNormal(MEAN, scale_tril=full),
            dist.MultivariateStudentT(df, MEAN, np.eye(2)),
        ]
        outside = dist.MultivariateNormal(MEAN, COVARIANCE).log_prob([[np.inf, 0], [np.nan, 0]])
        return [(law.log_prob(MEAN), law.mean[0], law.variance[0]) for law in laws], outside

    spoiled, outside = run(answers, np.array([[1.0, 2], [2, 1]]), COVARIANCE, -1.0)
    assert np.isnan(spoiled).all()
    assert_allclose(outside, [-np.inf, np.nan])


LAW = dist.MultivariateNormal(MEAN, COVARIANCE)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: dist.MultivariateNormal(MEAN), "exactly one of"),
        (lambda: dist.MultivariateNormal(MEAN, [1, 2]), "square matrix"),
        (lambda: dist.MultivariateNormal(MEAN, np.eye(3)), r"\(2,\) and \(3, 3\)"),
        (lambda: dist.MultivariateNormal(np.ones((3, 2)), [np.eye(2)] * 2), "do not broadcast"),
        (lambda: dist.MultivariateNormal(MEAN, [[1, 2], [2, 1]]), "positive definite"),
        (lambda: dist.MultivariateNormal(0, None, [[1, 2], [2, 1]]), "precision_matrix must be"),
        (lambda: dist.MultivariateNormal(MEAN, [[1, 0], [0.5, 1]]), "symmetric"),
        (lambda: dist.MultivariateNormal(MEAN, [[np.inf, 0], [0, 1]]), "finite"),
        (lambda: dist.MultivariateNormal([np.nan, 0], COVARIANCE), "loc must be finite"),
        (lambda: dist.MultivariateNormal(MEAN, scale_tril=COVARIANCE), "lower triangular"),
        (lambda: dist.MultivariateStudentT(0, MEAN, np.eye(2)), "df must be in"),
        (lambda: LAW.log_prob([[1], [2]]), r"ends in \(2,\)"),
        (lambda: LAW.marginal(2), "entries of a vector of 2"),
        (lambda: LAW.marginal([0, -2]), "different entries"),
        (lambda: LAW.marginal([True, False]), "integers"),
        (lambda: LAW.conditional([0, 1], MEAN), "at least one entry free"),
        (lambda: LAW.conditional([0], MEAN), "one value for each"),
        (lambda: LAW.conditional(0, np.nan), "must be finite"),
    ],
)
def test_refusals(action, message):
    with pytest.raises((ValueError, TypeError), match=message):
        action()
