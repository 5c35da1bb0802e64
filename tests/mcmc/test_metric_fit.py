import jax
import numpy as np
import pytest

from jaxstat.mcmc.metric_fit import Draws, diagonal_metric, refit


def covariance_of(metric, size):
    columns = np.asarray(jax.vmap(metric.move)(np.eye(size)))
    np.testing.assert_allclose(jax.vmap(metric.force)(np.eye(size)), columns.T, atol=1e-12)
    np.testing.assert_allclose(metric.variances(), np.diag(columns.T @ columns))
    return columns.T @ columns


def fitted(kind, covariance, count):
    size = len(covariance)
    x = np.random.default_rng(0).multivariate_normal(np.zeros(size), covariance, count)
    draws = Draws(x, -x @ np.linalg.inv(covariance))
    return covariance_of(refit(diagonal_metric(kind, np.ones(size)), draws, 100.0, True), size)


def condition(estimate, covariance):
    ratios = np.linalg.eigvals(np.linalg.solve(estimate, covariance)).real
    return ratios.max() / ratios.min()


def test_a_diagonal_is_exact_from_a_few_draws():
    covariance = np.diag([1e-8, 1, 1e8])
    np.testing.assert_allclose(fitted("diagonal", covariance, 8), covariance)


def test_a_dense_fit_is_exact_for_a_gaussian():
    covariance = np.array([[1, 0.99], [0.99, 1]]) * np.outer([1e-3, 1e3], [1e-3, 1e3])
    np.testing.assert_allclose(fitted("dense", covariance, 30), covariance, rtol=1e-3)


def test_a_low_rank_fit_finds_a_wide_direction_from_fewer_draws_than_dimensions():
    covariance = np.eye(400) + 0.25
    assert condition(np.eye(400), covariance) == pytest.approx(101)
    assert condition(fitted("low_rank", covariance, 200), covariance) < 4
