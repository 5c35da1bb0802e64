"""Laws of vectors, against SciPy and order statistics."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from jaxstat import dist

DRAWS, LEVEL = 4000, 1e-4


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
