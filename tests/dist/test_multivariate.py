"""Laws of vectors, against SciPy and order statistics."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from jaxstat import dist

MEAN, COVARIANCE = np.array([1.0, -2.0]), np.array([[2.0, 0.9], [0.9, 1.0]])
DRAWS, LEVEL = 4000, 1e-4


def test_multivariate_normal(run):
    law, peer = (
        dist.MultivariateNormal(MEAN, COVARIANCE),
        stats.multivariate_normal(MEAN, COVARIANCE),
    )
    x = np.array([[0.3, 0.1], [2.0, -4.0]])

    def everything(covariance):
        by_factor = dist.MultivariateNormal(MEAN, scale_tril=np.linalg.cholesky(COVARIANCE))
        batched = dist.MultivariateNormal(MEAN, np.stack([COVARIANCE] * 2))
        laws = law, by_factor, batched, dist.MultivariateNormal(MEAN, covariance)
        outside = law.log_prob([[np.inf, 0], [np.nan, 0]])
        return [each.log_prob(x) for each in laws], outside, law.mean, law.variance

    log_probs, outside, mean, variance = run(everything, COVARIANCE)
    assert_allclose(log_probs, [peer.logpdf(x)] * 4, 1e-12)
    assert_allclose([outside, mean, variance], [[-np.inf, np.nan], MEAN, [2, 1]], 1e-12)
    residuals = run(lambda: law.sample(0, DRAWS)) - MEAN
    distances = np.sum(residuals @ np.linalg.inv(COVARIANCE) * residuals, axis=1)
    assert stats.kstest(distances, stats.chi2(2).cdf).pvalue > LEVEL


def test_dirichlet(run):
    a = np.array([1.0, 0.5, 4.0])
    law, peer = dist.Dirichlet(a), stats.dirichlet(a)
    x = np.array([[0.2, 0.3, 0.5], [0, 0.5, 0.5], [0.2, 0.3, 0.6], [-0.1, 0.5, 0.6]])
    log_prob, *moments, draws = run(
        lambda: (law.log_prob(x), law.mean, law.variance, law.sample(0, DRAWS))
    )
    assert_allclose(log_prob, [*peer.logpdf(x[:2].T), -np.inf, -np.inf], 1e-12)
    assert_allclose(moments, [peer.mean(), peer.var()], 1e-12)
    for column, own in zip(draws.T, a, strict=True):
        assert stats.kstest(column, stats.beta(own, a.sum() - own).cdf).pvalue > LEVEL


@pytest.mark.parametrize("base", [dist.Uniform().expand(3), dist.Uniform(np.zeros(3), 1)])
def test_ordered_copies_are_order_statistics(base, run):
    law, x = dist.Ordered(base), [[0.1, 0.5, 0.6], [0.5, 0.1, 0.6]]
    log_prob, draws = run(lambda law: (law.log_prob(x), law.sample(0, DRAWS)), law)
    assert law.normalized
    assert_allclose(log_prob, [np.log(6), -np.inf], 1e-12)
    for rank, column in enumerate(draws.T, 1):
        assert stats.kstest(column, stats.beta(rank, 4 - rank).cdf).pvalue > LEVEL


def test_ordered_different_laws_are_not_normalised(run):
    law = dist.Ordered(dist.Normal([0, 1]))
    assert not law.normalized
    assert_allclose(run(law.log_prob, np.array([0.0, 1.0])), 2 * stats.norm.logpdf(0), 1e-12)
    with pytest.raises(TypeError, match="different laws"):
        jax.eval_shape(lambda: law.sample(0))


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: dist.MultivariateNormal(MEAN, np.eye(3)), r"\(2,\) and \(3, 3\)"),
        (lambda: dist.MultivariateNormal(MEAN, [[1, 2], [2, 1]]), "positive definite"),
        (lambda: dist.MultivariateNormal(MEAN, [[1, 0], [0.5, 1]]), "symmetric"),
        (lambda: dist.MultivariateNormal(MEAN, [[np.inf, 0], [0, 1]]), "finite"),
        (lambda: dist.MultivariateNormal([np.nan, 0], COVARIANCE), "loc must be finite"),
        (lambda: dist.MultivariateNormal(MEAN, scale_tril=COVARIANCE), "lower triangular"),
        (lambda: dist.MultivariateNormal(MEAN, COVARIANCE).log_prob([[1], [2]]), r"ends in \(2,\)"),
        (lambda: dist.Dirichlet([1, 0]), r"concentration must be in vectors in \(0, inf\)"),
        (lambda: dist.Dirichlet(1), "two or more"),
        (lambda: dist.Ordered(dist.Normal()), "vector of laws"),
        (lambda: dist.Ordered(dist.Poisson([1, 1])), "vector of laws"),
        (lambda: dist.Ordered(dist.Uniform([0, 1], 2)), "share one support"),
    ],
)
def test_refusals(action, message):
    with pytest.raises(ValueError, match=message):
        action()
