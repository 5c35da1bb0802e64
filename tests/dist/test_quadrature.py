"""Expectations and characteristic functions by quadrature, against closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import erfcx

from jaxstat import dist
from jaxstat.dist.integrals.fourier import characteristic
from jaxstat.dist.integrals.quadrature import expect

INF = np.inf


def table(*entries):
    return jnp.stack(entries, axis=-1)


def test_power_tails_converge_or_say_that_they_do_not(run):
    # Lomax(1, a) has the tail (1 + x)^-a.
    a = np.array([0.5, 1.0, 1.02, 2.0, 3.5])

    def function(x):
        rough = x > 0.3, jnp.maximum(0.7 - x, 0)
        return table(1 + x, -((1 + x) ** 2), jnp.exp(x / 9), jnp.log(3 - x), 1 / (x - 2), *rough)

    found = run(lambda: expect(dist.Lomax(1, a), function)).T
    assert_allclose(found[0], [INF, INF, 51, 2, 1.4], rtol=1e-10)
    assert_allclose(found[1], [-INF, -INF, -INF, -INF, -3.5 / 1.5], rtol=1e-10)
    assert_allclose(found[2], INF)
    assert np.isnan(found[3:5]).all()
    assert_allclose(found[5], 1.3**-a, rtol=1e-9)
    assert_allclose(found[6, 3], 0.7 - (1 - 1 / 1.7), rtol=1e-9)


@pytest.mark.slow
def test_no_narrow_or_distant_component_is_missed(run):
    weights = np.array([0.3, 0.699, 0.001])
    loc = np.array([[1, 1e3, 1e6], [0, 5, -1e4], [1, 1, 1]])
    scale = np.array([[1, 1e-3, 1], [1, 1, 1e-4], [1e-6, 1, 1e3]])
    law = dist.MixtureSameFamily(dist.Categorical(weights), dist.Laplace(loc, scale))
    found = run(lambda: expect(law, lambda x: table(x, x**2)))
    assert_allclose(found.T, [loc @ weights, (loc**2 + 2 * scale**2) @ weights], rtol=1e-9)


def test_wide_discrete_laws_are_summed(run):
    p = np.array([0.5, 0.02, 1e-6, 1e-12])
    law = dist.Geometric(p, start=0)
    found = run(lambda: expect(law, lambda k: table(k, (k - law.mean) ** 2, 1 / k, k == 40))).T
    assert_allclose(found[:2], [(1 - p) / p, (1 - p) / p**2], rtol=1e-11)
    assert_allclose(found[2], INF)
    assert_allclose(found[3, :2], (p * (1 - p) ** 40)[:2], rtol=1e-11)


@pytest.mark.slow
def test_derivatives_follow_a_moving_support_and_a_jump(run):
    def moments(high):
        return expect(dist.Uniform(0, high), lambda x: table(x**2, x > 1))

    found = run(lambda high: jax.jvp(moments, (high,), (1.0,)), 3.0)
    assert_allclose(found, [[3, 2 / 3], [2, 1 / 9]], rtol=1e-8)


def test_characteristic_functions_are_accurate_at_every_frequency(run):
    t = np.array([0, 1e-6, -0.3, 1, 40, 1e8])[:, None]
    # These Weibull laws are an exponential one, and the square of that, whose density has a pole.
    found = run(lambda: characteristic(dist.Weibull(1, np.array([1, 0.5])), t))
    assert_allclose(found[:, 0], 1 / (1 - 1j * t[:, 0]), atol=1e-12)
    root = np.sqrt(-1j * t[1:, 0])
    assert_allclose(found[1:, 1], np.sqrt(np.pi) / (2 * root) * erfcx(0.5 / root), atol=1e-10)


@pytest.mark.slow
def test_characteristic_functions_of_wide_discrete_laws(run):
    p, t = np.array([0.5, 0.02, 1e-6]), np.array([0, 1e-6, -0.3, 3.1, 40])[:, None]
    found = run(lambda: characteristic(dist.Geometric(p, start=0), t))
    assert_allclose(found, p / (p - (1 - p) * np.expm1(1j * t)), atol=1e-10)


def test_a_function_that_mixes_values_is_refused():
    with pytest.raises(ValueError, match="each value separately"):
        jax.eval_shape(lambda s: expect(dist.Normal(0, s), lambda x: x[:3]), 1.0)
