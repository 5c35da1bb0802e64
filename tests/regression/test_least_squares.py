"""Least squares, against statsmodels and closed forms."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import linalg, stats

from jaxstat.regression import linear

WEIGHTS = np.linspace(0.2, 3, 30)
PEER_NAMES = {
    "coefficients": "params", "stderr": "bse", "t_values": "tvalues", "p_values": "pvalues",
    "r_squared": "rsquared", "adjusted_r_squared": "rsquared_adj", "f_statistic": "fvalue",
    "f_p_value": "f_pvalue", "log_likelihood": "llf", "aic": "aic", "bic": "bic",
    "df_model": "df_model", "df_residual": "df_resid", "residual_sum_of_squares": "ssr",
    "observations": "nobs",
}  # fmt: skip


def assert_same(fit, peer):
    for ours, theirs in PEER_NAMES.items():
        assert_allclose(getattr(fit, ours), getattr(peer, theirs), 1e-10, err_msg=ours)
    assert_allclose(fit.covariance.to_array(), peer.cov_params(), 1e-10, 1e-15)
    assert_allclose(np.transpose(fit.interval(level=0.9)), peer.conf_int(0.1), 1e-10)
    assert_allclose(fit.sigma**2, peer.scale, 1e-10)


@pytest.mark.parametrize("constant", ["explicit", "dummies", "none"])
@pytest.mark.parametrize("method", ["OLS", "WLS", "GLS"])
def test_a_fit_and_its_updates_match_statsmodels(method, constant, data, correlated):
    X, y = data
    odd = np.arange(30) % 2
    X = {"explicit": X, "dummies": np.c_[odd, 1 - odd, X[:, 1]], "none": X[:, 1:]}[constant]
    blocks = linalg.block_diag(correlated[:10, :10], correlated[10:, 10:])
    peer = {"OLS": sm.OLS(y, X), "WLS": sm.WLS(y, X, WEIGHTS), "GLS": sm.GLS(y, X, blocks)}[method]

    def noise(rows):
        by_method = {"WLS": {"weights": WEIGHTS[rows]}, "OLS": {}}
        return by_method.get(method, {"relative_covariance": blocks[rows, rows]})

    fit, peer = linear(X, y, **noise(slice(None))), peer.fit()
    assert_same(fit, peer)
    assert_allclose([fit.fitted, fit.residuals], [peer.fittedvalues, peer.resid], 1e-9)
    first = linear(X[:10], y[:10], **noise(slice(10)))
    assert_same(first.update(X[10:], y[10:], **noise(slice(10, None))), peer)


def test_updates_of_one_row_or_none(data):
    X, y = data
    fit = linear(X[:4, 1:], y[:4], intercept=True).update(X[:0, 1:], y[:0])
    for row, value in zip(X[4:, 1:], y[4:], strict=True):
        fit = fit.update(row, value)
    assert_same(fit, sm.OLS(y, X).fit())
    with pytest.raises(ValueError, match="keeps no rows"):
        _ = fit.residuals


@pytest.mark.parametrize("kind", ["shared", "sigma", "covariance"])
def test_known_noise_is_not_rescaled(kind, data, correlated):
    X, y = data
    noise, covariance = {
        "shared": ({"sigma": 3}, 9 * np.eye(30)),
        "sigma": ({"sigma": WEIGHTS}, np.diag(WEIGHTS**2)),
        "covariance": ({"covariance": correlated}, correlated),
    }[kind]
    fit, peer = linear(X, y, **noise), sm.GLS(y, X, covariance).fit(cov_type="fixed scale")
    assert_allclose([fit.coefficients, fit.stderr], [peer.params, peer.bse], 1e-11)
    assert_allclose(fit.p_values, 2 * stats.norm.sf(abs(peer.tvalues)), 1e-10)
    assert_allclose(fit.interval("x1"), stats.norm(peer.params[1], peer.bse[1]).interval(0.95))
    density = stats.multivariate_normal(peer.fittedvalues, covariance).logpdf(y)
    assert_allclose(fit.log_likelihood, density, 1e-11)


def test_a_shared_sigma_serves_new_rows(data):
    X, y = data
    first = linear(X[:3], y[:3], sigma=2)
    assert_allclose(first.update(X[3:], y[3:]).stderr, linear(X, y, sigma=2).stderr)
    mixed = first.update(X[3:], y[3:], sigma=5)
    assert_allclose(mixed.stderr, linear(X, y, sigma=[2] * 3 + [5] * 27).stderr)
    with pytest.raises(ValueError, match="new ones need it"):
        mixed.update(X, y)


def test_predictions(data):
    X, y = data
    fit, new, weights = linear(X, y, weights=WEIGHTS), 2 * X[:4], np.array([1, 2, 3, 4])
    found = fit.predict(new, weights=weights)
    peer = sm.WLS(y, X, WEIGHTS).fit().get_prediction(new, weights=weights)
    assert_allclose([found.mean, found.stderr], [peer.predicted_mean, peer.se_mean], 1e-11)
    assert_allclose(np.transpose(found.mean_interval(0.9)), peer.conf_int(alpha=0.1), 1e-10)
    assert_allclose(np.transpose(found.observation_interval()), peer.conf_int(obs=True), 1e-10)
    with pytest.raises(ValueError, match="differ in their noise"):
        fit.predict(new).observation_interval()


def test_rows_of_weight_zero_are_absent(data):
    X, y = data
    peer = sm.WLS(y[2:], X[2:], WEIGHTS[2:]).fit()
    X[0, 1], y[1] = np.inf, np.nan
    assert_same(linear(X, y, weights=WEIGHTS * (np.arange(30) > 1)), peer)


def test_degenerate_fits_print_and_do_not_warn():
    exact, level = linear([1, 2, 3], [2, 4, 6]), linear([1, 2, 4], [0.1] * 3, intercept=True)
    assert_allclose([*exact.coefficients, *exact.stderr, exact.r_squared], [2, 0, 1], atol=1e-15)
    mean = linear(np.ones(3), [1, 2, 6])
    assert np.isnan([level.r_squared, mean.f_statistic]).all()
    assert all("regression of y: ok" in repr(fit) for fit in (exact, level, mean))
