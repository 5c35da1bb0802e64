"""Hard designs: NIST's, long ill-conditioned ones, extreme scales and float32."""

from fractions import Fraction

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from benchmarks.regression import NIST, digits, eager, nist, statsmodels
from jaxstat import InferenceWarning, Status
from jaxstat.regression import linear


@pytest.mark.parametrize("name", NIST)
def test_nist(name, reference):
    X, y, *certified, r_squared = nist(name)
    ours, peer = (list(map(digits, fit(X, y), certified)) for fit in (eager, statsmodels("qr")))
    assert np.all(np.array(ours) >= (7 if name == "Filip" else np.array(peer) - 0.5))
    assert_allclose(linear(X, y).r_squared, r_squared, 1e-9)


def test_filip_when_traced_and_when_updated(reference, run):
    X, y, *certified, _ = nist("Filip")
    assert min(map(digits, run(eager, X, y), certified)) >= 7
    fit = linear(X[::2], y[::2]).update(X[1::2], y[1::2])
    # Each update rounds the triangle that it starts from, as QR would.
    bound = np.linalg.cond(X / np.linalg.norm(X, axis=0)) * np.finfo(float).eps
    assert_allclose([fit.coefficients, fit.stderr], certified, bound)


def exact_line(x, y):
    """The intercept, the slope and its error, in rational arithmetic on integers."""
    x, y, n = x.astype(int).astype(object), y.astype(int).astype(object), len(x)
    xx, xy, yy = (n * (a @ b) - a.sum() * b.sum() for a, b in ((x, x), (x, y), (y, y)))
    slope = Fraction(xy, xx)
    variance = (yy - slope * xy) / xx / (n - 2)
    return float((y.sum() - slope * x.sum()) / n), float(slope), float(variance) ** 0.5


# The offsets call for one pass over the rows, a second, extra precision, and a third.
@pytest.mark.parametrize("traced", [False, True])
def test_long_designs_keep_their_digits(traced, run):
    rng, offsets = np.random.default_rng(0), [0, 1e5, 1e9, 1e14]
    steps = rng.integers(-500, 500, 40_000).astype(float)
    y = 1000 + 3 * steps + rng.integers(-500, 500, len(steps))
    designs = np.array([np.c_[np.ones_like(y), offset + steps] for offset in offsets])
    if traced:
        found = zip(*run(lambda X: jax.lax.map(lambda X: eager(X, y), X), designs), strict=True)
    else:
        found = [eager(X, y) for X in designs]
    for X, (coefficients, stderr) in zip(designs, found, strict=True):
        assert_allclose([*coefficients, stderr[1]], exact_line(X[:, 1], y), 1e-11)


@pytest.mark.parametrize("unit", [1e-250, 1e250])
def test_any_units(unit, data):
    X, y = data
    plain, scaled = linear(X, y), linear(X * [1, unit, 1], y * unit)
    assert_allclose(scaled.stderr, plain.stderr * [unit, 1, unit], 1e-13)
    assert_allclose([*scaled.t_values, scaled.r_squared], [*plain.t_values, plain.r_squared], 1e-12)


def test_a_huge_weight_acts_as_a_constraint(data):
    X, y = data
    fit = linear(X, y, weights=[1e20] + [1] * 29)
    constrained = np.linalg.lstsq(X[1:, 1:] - X[0, 1:], y[1:] - y[0])[0]
    assert_allclose(fit.coefficients[1:], constrained, 1e-5)


def test_float32_is_right_or_refused(data, run):
    X, y = data
    shifts = [(0, 0, 1), (0, 0, 1e-22), (100, 0, 1), (1e5, 0, 1), (1e8, 0, 1), (0, 1e7, 1)]
    designs = np.array([X + np.array([0, shift, 0]) for shift, _, _ in shifts])
    responses = np.array([(y + shift) * unit for _, shift, unit in shifts])
    exact = [linear(*pair) for pair in zip(designs, responses, strict=True)]
    with jax.enable_x64(False):
        fits = run(jax.vmap(linear), designs, responses)
        on_host = linear(designs[4], responses[4])
    assert fits.coefficients.dtype == np.float32
    assert fits.ok.tolist() == [True] * 3 + [False] * 3
    assert fits.code[3] == fits.code[5] == Status.LOW_PRECISION
    for i in range(3):
        assert_allclose(fits.coefficients[i], exact[i].coefficients, 1e-4)
        assert_allclose(fits.stderr[i], exact[i].stderr, 1e-4)
        assert_allclose(fits.r_squared[i], exact[i].r_squared, 1e-4)
    assert_allclose(on_host.coefficients, exact[4].coefficients, 1e-14)


def test_a_covariance_close_to_singular_is_doubted():
    covariance = np.ones((3, 3)) + 1e-14 * np.eye(3)
    with pytest.warns(InferenceWarning, match="close to singular"):
        fit = linear([1, 2, 3], [2, 4, 7], covariance=covariance)
    assert not fit.ok and "NOT OK (low precision)" in repr(fit)
