import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import jaxstat as js
from jaxstat import dist

slow = pytest.mark.slow
BANDS = stats.norm.cdf(np.arange(-2, 3))


def gaussian(x):
    return x + stats.norm.isf(0.05 * stats.norm.cdf(x))


def poisson(n, background):
    def excess(s):
        return stats.poisson.cdf(n, s + background) / stats.poisson.cdf(n, background) - 0.05

    return optimize.brentq(excess, 0, 100)


@slow
def test_no_count_on_a_background_of_three(counting):
    limit = counting(0, 3).upper_limit("s")
    assert limit.simulations
    assert_allclose(float(limit), 2.996, atol=5e-4)
    assert_allclose(limit.expected[2], poisson(3, 3), rtol=0.03)


@slow
@pytest.mark.parametrize(("n", "background"), [(0, 0), (2, 0), (1, 3), (7, 3), (12, 20)])
def test_counts_give_the_exact_limits(counting, n, background):
    limit = counting(n, background).upper_limit("s")
    # The grid's interpolation adds a little to the Monte Carlo error.
    assert abs(limit.value - poisson(n, background)) < 4 * limit.stderr + 0.003 * limit.value


@slow
def test_a_gaussian_gives_the_closed_form(positive):
    for x in -2.5, 0.3, 4.0:
        limit = js.fit(positive, [x]).upper_limit("mu")
        assert not limit.simulations
        assert_allclose(limit.value, gaussian(x), rtol=1e-6)
    assert_allclose(limit.expected, gaussian(np.arange(-2, 3)), rtol=1e-6)


@slow
def test_an_auxiliary_measurement_is_redrawn():
    def likelihood(p, data):
        return {"x": dist.Normal(p["s"] + p["b"], 3), "aux": dist.Normal(p["b"], 4)}

    model = js.Model(likelihood, {"s": dist.Flat(), "b": dist.Flat()})
    fit = js.fit(model, {"x": 8.0, "aux": 10.0})
    assert_allclose(fit.upper_limit("s").value, 5 * gaussian(-0.4), rtol=1e-6)
    simulated = fit.upper_limit("s", simulations=10_000)
    assert abs(simulated.value - 5 * gaussian(-0.4)) < 4 * simulated.stderr


@slow
def test_the_large_sample_law_is_doubted_for_few_counts(counting):
    with pytest.warns(js.InferenceWarning, match="counts are few"):
        assert not counting(0, 3).upper_limit("s", simulations=0).ok
