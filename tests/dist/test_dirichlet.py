"""The Dirichlet law, against SciPy and mpmath."""

import jax
import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from jaxstat import dist

A = np.array([1.0, 0.5, 4.0])
DRAWS, LEVEL = 4000, 1e-4


def test_against_scipy(run):
    law, peer, entries = dist.Dirichlet(A), stats.dirichlet(A), stats.beta(A, A.sum() - A)
    x = np.array([[0.2, 0.3, 0.5], [0, 0.5, 0.5], [0.2, 0.3, 0.6], [-0.1, 0.5, 0.6]])
    log_prob, slope, moments, covariance, information = run(
        lambda: (
            law.log_prob(x),
            jax.grad(law.log_prob)(x[0]),
            [law.mean, law.variance, law.skewness, law.kurtosis, law.moment(3)],
            law.covariance_matrix,
            law.fisher_information().to_array(),
        )
    )
    assert_allclose(log_prob, [*peer.logpdf(x[:2].T), -np.inf, -np.inf], 1e-12)
    assert_allclose(slope, (A - 1) / x[0], 1e-12)
    assert_allclose(moments, [*entries.stats("mvsk"), entries.moment(3)], 1e-12)
    assert_allclose(covariance, peer.cov(), 1e-12)
    trigamma = special.polygamma(1, [*A, A.sum()])
    assert_allclose(information, np.diag(trigamma[:-1]) - trigamma[-1], 1e-12)


def test_extreme_concentrations_keep_their_digits(run):
    rng = np.random.default_rng(0)
    a = 10 ** np.concatenate([rng.uniform(*ends, (8, 3)) for ends in [(6, 10), (-1, 9), (-2, 1)]])
    x = np.array([rng.dirichlet(row + 0.1) for row in a])
    log_prob, entropy = run(lambda law: (law.log_prob(x), law.entropy()), dist.Dirichlet(a))
    with mp.workdps(50):
        for i in range(len(a)):
            shapes, total = list(map(mp.mpf, a[i])), mp.fsum(a[i])
            normalizer = sum(map(mp.loggamma, shapes)) - mp.loggamma(total)
            logs = [mp.log(each / mp.fsum(x[i])) for each in x[i]]
            mean_logs = [mp.digamma(each) - mp.digamma(total) for each in shapes]
            for found, values in (log_prob, logs), (-entropy, mean_logs):
                expected = mp.fdot([each - 1 for each in shapes], values) - normalizer
                assert_allclose(found[i], float(expected), 1e-10, 1e-10)


def test_draws(run):
    scales = np.array([1, 1e-4, 1e-200])
    draws = run(lambda law: law.sample(0, DRAWS), dist.Dirichlet(scales[:, None] * A))
    assert_allclose(draws.sum(-1), 1, 1e-14)
    assert (draws > 0).all()
    for column, own in zip(draws[:, 0].T, A, strict=True):
        assert stats.kstest(column, stats.beta(own, A.sum() - own).cdf).pvalue > LEVEL
    # With tiny concentrations a draw is a corner, and each corner has the chance of its mean.
    for corners in draws[:, 1:].argmax(-1).T:
        assert stats.chisquare(np.bincount(corners), DRAWS * A / A.sum()).pvalue > LEVEL


def test_marginals():
    law = dist.Dirichlet([[1, 2, 3, 1e20], [5, 6, 7, 8]])
    last = law.marginal(-1)
    assert_allclose([last.concentration1, last.concentration0], [[1e20, 8], [6, 18]])
    assert_allclose(law.marginal([2, 0]).concentration[1], [7, 5, 14])
    assert_allclose(law.marginal([3, 2, 1, 0]).concentration[1], [8, 7, 6, 5])


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: dist.Dirichlet([1, 0]), r"concentration must be in vectors in \(0, inf\)"),
        (lambda: dist.Dirichlet(1), "two or more"),
        (lambda: dist.Dirichlet(A).marginal([0, 0]), "different entries"),
        (lambda: dist.Dirichlet(A).marginal(3), "different entries"),
    ],
)
def test_refusals(action, message):
    with pytest.raises(ValueError, match=message):
        action()
