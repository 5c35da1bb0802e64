"""Regression under jit, vmap, scan and grad."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxstat import Status, dist
from jaxstat.regression import linear


def report(fit, X):
    prediction = fit.predict(X[:2], weights=2)
    parts = [fit.coefficients, fit.stderr, fit.p_values, fit.r_squared, fit.f_p_value, fit.bic]
    return [*parts, prediction.stderr, prediction.observation_scale]


def test_a_bad_member_of_a_batch_costs_only_itself(data, run):
    X, y = data
    designs, weights = np.array([X] * 6), np.ones((6, 30))
    designs[[1, 2], 0, 1], designs[3, :, 2] = np.nan, X[:, 1]
    weights[1, 0], weights[4, 0], weights[5, 3:] = 0, -1, 0

    def fitted(design, weights):
        fit = linear(design, y, weights=weights)
        return fit, report(fit, X)

    fits, found = run(jax.vmap(fitted), designs, weights)
    bad = [Status.NOT_FINITE, Status.IMPROPER] * 2
    assert fits.code.tolist() == [Status.OK, Status.OK, *bad]
    assert_allclose(fits.interval()[1][0], linear(X, y).interval()[1], 1e-10)
    assert np.isnan(fits.coefficients[2:]).all() and "2 of 6" in repr(fits)
    for i in 0, 1:
        expected = np.hstack(report(linear(X[i:], y[i:]), X))
        for parts in found, report(fits, X):
            assert_allclose(np.hstack([part[i] for part in parts]), expected, 1e-10)
    assert "'x1', 'x2' of X are collinear" in repr(jax.tree.map(lambda x: x[3], fits))


def test_updates_in_a_scan(data, run):
    X, y = data
    options = {"prior": dist.Normal(0, 2), "sigma": 0.5}
    start = linear(X[:1], y[:1], **options).compact()

    def stream(X, y):
        fit = jax.lax.scan(lambda fit, row: (fit.update(*row), None), start, (X, y))[0]
        return fit, fit.interval(level=0.9)

    (found, interval), whole = run(stream, X[1:], y[1:]), linear(X, y, **options)
    assert_allclose(interval, whole.interval(level=0.9), 1e-11)
    assert_allclose([*found.coefficients, found.log_z], [*whole.coefficients, whole.log_z], 1e-11)


def test_first_and_second_derivatives_of_the_evidence(data, run):
    X, y = data[0][:6].copy(), data[1][:6]
    # Only the prior makes this design's fit unique.
    X[:, 2] = X[:, 1]

    def log_z(X, y, loc, scale, sigma):
        return linear(X, y, prior=dist.Normal(loc, scale), sigma=sigma).log_z

    def derivatives(*point):
        gradients, along = jax.linearize(lambda y: jax.grad(log_z, range(5))(X, y, *point[2:]), y)
        return gradients, along(point[1])[1]

    found, curvature = run(derivatives, X, y, 0.0, 2.0, 0.5)
    precision = np.linalg.inv(4 * X @ X.T + 0.25 * np.eye(6))
    pull = precision @ y
    excess = np.outer(pull, pull) - precision
    expected = 4 * excess @ X, -pull, sum(pull @ X), 2 * np.trace(X.T @ excess @ X)
    for ours, exact in zip(found, [*expected, 0.5 * np.trace(excess)], strict=True):
        assert_allclose(ours, exact, 1e-9)
    assert_allclose(curvature, -pull, 1e-9)


@pytest.mark.parametrize("tuned", [False, True])
def test_gradients_match_differences_of_fits_on_the_host(tuned, data, run):
    X, y = data
    # The constant stays one, or R-squared would change its meaning.
    tilt = np.random.default_rng(1).normal(size=X.shape) * [0, 1, 1]

    def answer(step):
        moved = X + step * tilt, y + step * tilt[:, 1]
        if not tuned:
            fit = linear(*moved, weights=1 + step * tilt[:, 2])
            return fit.coefficients[1] + fit.stderr[2] + fit.r_squared
        prior = dist.NormalInverseGamma(step, 1 + step, 3 + step, 2 - step)
        fit = linear(*moved, prior=prior, maximize="scale")
        return fit.prior_scale + fit.coefficients[1] + fit.log_z

    found = run(lambda step: jax.jvp(answer, (step,), (1.0,)), 0.0)
    assert_allclose(found[0], answer(0.0), 1e-11)
    assert_allclose(found[1], (answer(1e-5) - answer(-1e-5)) / 2e-5, 1e-7)


def test_host_data_compile_nothing(data, caplog):
    X, y = data[0][:17], data[1][:17]
    with jax.log_compiles():
        for options in {}, {"prior": dist.NormalInverseGamma(0, 1), "maximize": "scale"}:
            fit = linear(X, y, **options).update(X, y)
            assert repr(fit) and repr(fit.predict(X)) and repr(fit.covariance)
            assert fit.predictive(X).shape == fit.predictive(X, joint=True).shape
        assert fit.posterior.shape == (4,)
        assert not caplog.records
        jax.jit(lambda x: x + 1)(1.0)
    assert caplog.records
