"""Data as people have them, mistakes, and what is printed."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from jaxstat import dist
from jaxstat.regression import linear

X = np.array([[1, 0], [1, 1], [1, 2], [1, 3], [1, 5]])
Y = np.array([1, 2, 4, 5, 7])
FRAME = pd.DataFrame(X, list("pqrst"), ["one", "dose"])
SERIES = pd.Series(Y, FRAME.index, name="growth")
FIT = linear(FRAME, SERIES)


@pytest.mark.parametrize(
    "design",
    [
        X.tolist(),
        X.astype(np.float32),
        X.astype(np.uint8),
        np.asfortranarray(X),
        FRAME.astype("Int64"),
        FRAME.astype({"one": bool, "dose": object}),
        {"one": 1, "dose": FRAME["dose"]},
        FRAME.to_records(index=False),
        "jax",
    ],
)
def test_forms_of_data_agree(design):
    fit = linear(jnp.asarray(X) if isinstance(design, str) else design, Y[:, None].tolist())
    assert_allclose(fit.coefficients, np.linalg.lstsq(X, Y)[0], 1e-14)


def test_names_label_the_results_and_match_later_columns():
    slope, intercept = np.polyfit(X[:, 1], Y, 1)
    assert_allclose(FIT.coefficients[["dose", "one"]], [slope, intercept])
    assert_allclose(FIT.covariance["dose", "dose"], FIT.stderr["dose"] ** 2)
    shuffled = FRAME[["dose", "one"]].assign(remark="text")
    for new in shuffled, dict(shuffled), X:
        assert_allclose(FIT.predict(new).mean, FIT.fitted)
    assert_allclose(FIT.predict(shuffled.iloc[2]).mean, FIT.fitted[2:3])
    assert_allclose(FIT.update(shuffled.iloc[2], 4).stderr, FIT.update(X[2], 4).stderr)
    assert linear(FRAME["dose"], SERIES, intercept=True).names == ("const", "dose")
    assert_allclose(linear(pd.DataFrame(X), Y).coefficients[1], slope)


def test_a_result_does_not_change_with_the_arrays_that_made_it_or_came_from_it():
    design, response = X.astype(float), Y.astype(float)
    fit = linear(design, response)
    design[:], response[:], fit.coefficients[:] = 0, 0, 0
    assert_allclose([*fit.residuals, *fit.coefficients], [*FIT.residuals, *FIT.coefficients])


def test_the_summary():
    text = repr(FIT)
    assert text.startswith("OLS regression of growth: ok")
    assert text.splitlines()[1].split() == ["coef", "std", "err", "t", "P>|t|", "[0.025", "0.975]"]
    assert all(word in text for word in ("R-squared", "F-statistic", "AIC", "Df residuals: 3"))
    page = linear(X, SERIES.rename("<i>"), names=["<b>", "c"])._repr_html_()
    assert "&lt;b&gt;" in page and "<b>" not in page and "<i>" not in page
    assert "observation [0.025" in repr(FIT.predict(X))


@pytest.mark.parametrize("rows", [12, 50_000])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_collinear_columns_are_named(dtype, rows):
    a, b, free = np.random.default_rng(0).normal(size=(3, rows))
    odd = np.arange(rows) % 2
    cases = {
        "'a', 'b', 'sum' of": {"a": a, "free": free, "b": b, "sum": 0.1 * a + 3.3 * b},
        "'const', 'odd', 'even' of": {"odd": odd, "even": 1 - odd, "free": free},
        "'const', 'tenth' of": {"free": free, "tenth": np.full(rows, 0.1)},
        "'a', 'twin', 'b', 'double' of": {"a": a, "twin": a, "b": b, "double": 2 * b, "c": free},
        "zeros .* 'empty'": {"a": a, "empty": 0 * a},
    }
    for message, columns in cases.items():
        with pytest.raises(ValueError, match=message):
            linear(pd.DataFrame(columns).astype(dtype), a * b, intercept=True)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: linear(FRAME.replace(2, np.nan), Y), r"row 2 \(labelled r\) has nan in .*'dose'"),
        (lambda: linear(FRAME.astype("Int64").replace(3, pd.NA), Y), "row 3"),
        (lambda: linear(X, [1, None, 3, 4, np.inf]), r"y must be finite, but row 1 .*\(2 in all"),
        (lambda: linear(X, np.ma.masked_equal(Y, 5)), "row 3 has nan"),
        (lambda: linear(FRAME, SERIES[::-1]), "row labels of X and y"),
        (lambda: linear(X, SERIES, weights=SERIES.reset_index(drop=True)), "y and weights"),
        (lambda: linear(FRAME.assign(site="north"), Y), "column 'site'"),
        (lambda: linear(FRAME.astype("category"), Y), "get_dummies"),
        (lambda: linear(X + 0j, Y), "real numbers"),
        (lambda: linear(X.T, Y), r"X's 2 rows, but it has shape \(5,\)"),
        (lambda: linear(X[None], Y), "jax.vmap"),
        (lambda: linear(X, X), "several responses"),
        (lambda: linear(X[:2], Y[:2]), "at least 3 rows, but there are 2"),
        (lambda: linear(X, Y, weights=0), "there are 0"),
        (lambda: linear(X, Y, names=["a", "a"]), "'a' comes twice"),
        (lambda: linear(X, Y, names=["a"]), "1 names"),
        (lambda: linear({"a": Y, "b": Y[1:]}, Y), "one length"),
        (lambda: linear(X, Y, weights=[1, 1, -1, 1, 1]), "at least 0, but row 2"),
        (lambda: linear(X, Y, sigma=0), "positive"),
        (lambda: linear(X, Y, sigma=np.eye(5)), "give covariance"),
        (lambda: linear(X, Y, covariance=np.ones((5, 5))), "^covariance must be positive definite"),
        (lambda: linear(X, Y, sigma=1, weights=Y), "in one way"),
        (lambda: linear(X, Y, prior=dist.Normal()), "size of the noise"),
        (lambda: linear(X, Y, prior=dist.Normal(0, Y), sigma=1), "describe 2 coefficients"),
        (lambda: linear(X, Y, prior=dist.Flat(low=0)), "without bounds"),
        (lambda: linear(X, Y, prior=dist.HalfNormal(), sigma=1), "it is a HalfNormal"),
        (lambda: linear(X, Y, prior=dist.NormalInverseGamma(0, 1), sigma=1), "infers the size"),
        (lambda: linear(X, Y, maximize="scale"), "proper prior"),
        (lambda: linear(X, Y, prior=dist.Normal(), maximize=True), "'scale', 'noise' or both"),
        (lambda: FIT.predict(FRAME[["one"]]), "lacks 'dose'"),
        (lambda: FIT.predict(np.ones((2, 3))), "must have 2 columns"),
        (lambda: FIT.predict([[1, np.nan]]), "row 0"),
        (lambda: FIT.update(X, Y, sigma=1), "take weights="),
        (lambda: FIT.interval(level=95), "between 0 and 1"),
    ],
)
def test_refusals(action, message):
    with pytest.raises((ValueError, TypeError), match=message):
        action()
