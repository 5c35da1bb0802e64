"""Exact posteriors, against the textbook formulas, SciPy's densities and published evidences."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

from jaxstat import InferenceWarning, Status, dist
from jaxstat.regression import linear

LOC = np.array([0.5, 0, -1])
SPREAD = np.array([[4, 1, 0], [1, 2, 0.5], [0, 0.5, 1]])
NORMAL = dist.MultivariateNormal(LOC, SPREAD)
UNKNOWN = dist.NormalInverseGamma(LOC, None, 3, 2, covariance_matrix=SPREAD)


def textbook(X, y, noise):
    covariance = np.linalg.inv(np.linalg.inv(SPREAD) + X.T @ np.linalg.solve(noise, X))
    mean = covariance @ (np.linalg.solve(SPREAD, LOC) + X.T @ np.linalg.solve(noise, y))
    return mean, covariance


def log_evidence(X, y, scale=1.0, noise=1.0, unknown=False):
    marginal = scale**2 * X @ SPREAD @ X.T + noise**2 * np.eye(len(y))
    if unknown:
        return stats.multivariate_t(X @ LOC, marginal * 2 / 3, 6).logpdf(y)
    return stats.multivariate_normal(X @ LOC, marginal).logpdf(y)


def test_one_row_and_a_unit_prior():
    fit = linear([[1, 0]], [3], prior=dist.Normal(0, 1), sigma=1)
    assert_allclose(fit.posterior.covariance_matrix, np.diag([0.5, 1]), atol=1e-15)
    assert_allclose(fit.coefficients, [1.5, 0], atol=1e-15)


def test_known_noise(data, correlated):
    X, y = data
    fit = linear(X, y, prior=NORMAL, covariance=correlated)
    mean, covariance = textbook(X, y, correlated)
    assert_allclose([fit.coefficients, fit.posterior.loc], [mean] * 2, 1e-11)
    assert_allclose([fit.covariance.to_array(), fit.posterior.covariance_matrix], [covariance] * 2)
    marginal = stats.multivariate_normal(X @ LOC, X @ SPREAD @ X.T + correlated)
    assert_allclose(fit.log_z, marginal.logpdf(y), 1e-11)
    joint = fit.predictive(X[:2], covariance=correlated[:2, :2], joint=True)
    assert_allclose(joint.covariance_matrix, X[:2] @ covariance @ X[:2].T + correlated[:2, :2])


def test_unknown_noise(data):
    X, y = data
    fit = linear(X, y, prior=UNKNOWN)
    mean, unit = textbook(X, y, np.eye(30))
    rate = 2 + (y @ y + LOC @ np.linalg.solve(SPREAD, LOC) - mean @ np.linalg.solve(unit, mean)) / 2
    assert_allclose([fit.posterior.concentration, fit.posterior.rate], [18, rate], 1e-11)
    assert_allclose(fit.covariance.to_array(), unit * rate / 17, 1e-10)
    assert_allclose(fit.posterior.mean_marginal().covariance_matrix, unit * rate / 17, 1e-10)
    slope = stats.t(36, mean[1], np.sqrt(unit[1, 1] * rate / 18))
    assert_allclose([*fit.interval("x1"), fit.stderr[1]], [*slope.interval(0.95), slope.std()])
    assert_allclose(fit.log_z, log_evidence(X, y, unknown=True), 1e-11)
    assert "inferred with 36 df" in repr(fit)


@pytest.mark.parametrize("options", [{"prior": NORMAL, "sigma": 0.7}, {"prior": UNKNOWN}])
def test_updates_and_predictive_laws_follow_the_chain_rule(options, data, run):
    X, y = data
    whole, first = linear(X, y, **options), linear(X[:2], y[:2], **options)
    updated = first.update(X[2:], y[2:])
    chained = linear(X[2:], y[2:], **options | {"prior": first.posterior})
    for fit in updated, chained:
        assert_allclose([fit.coefficients, fit.stderr], [whole.coefficients, whole.stderr], 1e-12)
    joint, single = first.predictive(X[2:], joint=True), first.predictive(X[2:3])
    found = run(lambda: (joint.log_prob(y[2:]), single.log_prob(y[2:3])[0]))
    assert_allclose(first.log_z + np.array([found[0], chained.log_z]), [whole.log_z] * 2, 1e-12)
    assert_allclose(updated.log_z, whole.log_z, 1e-12)
    assert_allclose(first.log_z + found[1], linear(X[:3], y[:3], **options).log_z, 1e-12)


def test_flat_priors_give_the_intervals_of_least_squares(data):
    for noise in {}, {"sigma": 2}:
        fit = linear(*data, prior=dist.Flat(), **noise)
        assert_allclose(fit.interval(), linear(*data, **noise).interval(), 1e-12)
        with pytest.raises(ValueError, match="improper"):
            _ = fit.log_z
    assert linear(*data, prior=dist.Flat().expand(3)).posterior.concentration == 13.5


def test_identical_columns_need_a_prior(data):
    x, y = data[0][:, 1], data[1]
    with pytest.raises(ValueError, match=r"columns 'a', 'b' of X are collinear"):
        linear({"a": x, "c": x**2, "b": x}, y, prior=dist.Flat(), sigma=1)
    split = linear({"a": x, "b": x, "c": 0 * x}, y, prior=dist.Normal(0, 1e6).expand(3), sigma=1)
    single = linear(x, y, prior=dist.Normal(0, 2**0.5 * 1e6), sigma=1)
    assert_allclose([split.log_z, sum(split.coefficients)], [single.log_z, *single.coefficients])


@pytest.mark.parametrize(("column", "expected"), [("x", -310.1282855), ("z", -301.7046021)])
def test_radiata_pine(column, expected, reference):
    pine = json.loads((reference / "radiata_pine.json").read_text())
    prior = dist.NormalInverseGamma([3000, 185], [0.06, 6], concentration=3, rate=180000)
    fit = linear(pine[column] - np.mean(pine[column]), pine["y"], intercept=True, prior=prior)
    assert abs(fit.log_z - expected) < 1e-6


@pytest.mark.parametrize(
    ("options", "free"),
    [
        ({"prior": NORMAL, "sigma": 1}, ["scale"]),
        ({"prior": NORMAL}, ["noise"]),
        ({"prior": NORMAL}, ["scale", "noise"]),
        ({"prior": UNKNOWN}, ["scale"]),
    ],
)
def test_maximum_evidence(options, free, data):
    X, y = data

    def loss(logs):
        chosen = dict(zip(free, np.exp(logs), strict=True))
        return -log_evidence(X, y, **chosen, unknown=options["prior"] is UNKNOWN)

    best = optimize.minimize(loss, np.zeros(len(free)), method="Nelder-Mead", tol=1e-7)
    whole = linear(X, y, maximize=free, **options)
    for fit in whole, linear(X[:12], y[:12], maximize=free, **options).update(X[12:], y[12:]):
        found = {"scale": fit.prior_scale, "noise": fit.sigma}
        assert_allclose([found[name] for name in free], np.exp(best.x), 1e-5)
        assert_allclose(fit.log_z, -best.fun, 1e-11)
    assert "by maximum evidence" in repr(whole)


@pytest.mark.parametrize("unit", [1e-30, 1, 1e30])
def test_maximum_evidence_for_a_long_mean_in_any_units(unit):
    y = unit * np.random.default_rng(0).normal(2, 1, 30_000)
    fit = linear(np.ones_like(y), y, prior=dist.Normal(), maximize=("scale", "noise"))
    variance = y.var(ddof=1)
    expected = [variance, y.mean() ** 2 - variance / len(y)]
    assert_allclose([fit.sigma**2, fit.prior_scale**2], expected, 1e-10)


def test_the_greater_of_two_maxima_is_found():
    # Each coefficient is seen once, and the two ask for very different scales.
    X, scales = np.diag([1e4, 1]), np.geomspace(1e-6, 1e3, 20_001)
    for y in [8, 3], [8, 7]:
        curve = stats.norm(0, np.hypot(1, np.outer(scales, [1e4, 1]))).logpdf(y).sum(1)
        fit = linear(X, y, prior=dist.Normal(), sigma=1, maximize="scale")
        assert_allclose(fit.prior_scale, scales[curve.argmax()], 1e-3)


def test_an_evidence_without_a_maximum_is_reported():
    with pytest.warns(InferenceWarning, match="no maximum"):
        fit = linear([1, 1], [0.1, 0.2], prior=dist.Normal(), sigma=1, maximize="scale")
    assert fit.status == Status.NOT_CONVERGED
    assert_allclose(fit.log_z, stats.norm.logpdf([0.1, 0.2]).sum(), 1e-6)
    with pytest.warns(InferenceWarning, match="no maximum"):
        linear([1, 2, 3], [0.1, 0.2, 0.3], prior=dist.Normal(), maximize=["scale", "noise"])
