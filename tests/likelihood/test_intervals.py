import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxstat as js
from jaxstat import dist

slow = pytest.mark.slow


def log_likelihood(sample, mu, sigma):
    return stats.norm.logpdf(sample, np.expand_dims(mu, -1), np.expand_dims(sigma, -1)).sum(-1)


def test_profile_and_wald_intervals(fit):
    assert_allclose(fit.interval("mu"), [-0.102750, 0.856393], atol=1e-6)
    reach = 1.959964 * 0.221597
    assert_allclose(
        fit.interval("mu", method="wald"), [0.376821 - reach, 0.376821 + reach], atol=2e-6
    )
    assert fit.interval("sigma", 1 - 1e-9, "wald").low == 0
    with pytest.raises(ValueError, match="between 0 and 1"):
        fit.interval("mu", 95)


@slow
def test_a_derived_quantity_has_the_same_profile(fit):
    both = fit.interval(lambda p: {"log": jnp.log(p["sigma"]), "square": p["mu"] ** 2})
    assert_allclose([end["log"] for end in both], np.log(fit.interval("sigma")), rtol=1e-6)
    assert_allclose([end["square"] for end in both], [0, 0.856393**2], atol=1e-5)


@slow
def test_intervals_end_at_bounds(positive, counting, one_sigma):
    assert_allclose(js.fit(positive, [-1.0]).interval("mu", one_sigma), [0, 0.41421], atol=1e-5)
    assert_allclose(counting(0).interval("s", one_sigma), [0, 0.5], atol=1e-7)
    assert_allclose(counting(3).interval("s", one_sigma), [1.58397, 5.08024], atol=1e-5)
    assert_allclose(counting(0, 3).interval("s").high, 1.92073, atol=1e-5)
    assert counting(4, 3).interval("s").low == 0


@slow
def test_an_unbounded_estimate_has_a_one_sided_interval(separated):
    with pytest.warns(js.InferenceWarning, match="unbounded"):
        fit = js.fit(*separated)
    low, high = fit.interval("b")
    assert high == np.inf
    assert_allclose(fit.test({"b": low}).p_value, 0.05, rtol=1e-5)


@slow
def test_a_joint_region(fit, sample):
    region = fit.region("mu", "sigma")
    assert_allclose(log_likelihood(sample, *region.boundary.T), -10.633360 - 2.99573, atol=1e-5)
    assert region.contains([[0, 1], [0, 0.4], [0.4, 0.7]]).tolist() == [True, False, True]
    assert_allclose(
        fit.ellipse("mu", "sigma").area, np.pi * 2 * 2.99573 * 0.221597 * 0.156693, 1e-5
    )


@slow
def test_profiles_slices_and_surfaces(fit, sample):
    mu, (best, spread) = np.linspace(-30, 30, 7), fit.params.values()
    profile, widths = fit.profile("mu", mu), np.hypot(spread, mu - best)
    assert_allclose(profile.params["sigma"], widths)
    assert_allclose(profile.deviance, 20 * np.log(widths / spread))
    assert_allclose(fit.slice("mu", mu).log_likelihood, log_likelihood(sample, mu, spread))
    surface = fit.surface("mu", "sigma", values=(mu, [-1, 0, 0.5, 2]))
    assert (surface.log_likelihood[:, :2] == -np.inf).all()
    assert_allclose(surface.log_likelihood[:, 2:], log_likelihood(sample, mu[:, None], [0.5, 2]))


@slow
def test_intervals_are_batched_and_differentiable(normal, sample):
    def closed(y):
        return y.mean() + y.std() * np.expm1(stats.chi2.isf(0.05, 1) / 10) ** 0.5

    ys = np.stack([sample, 3 * sample**2])
    ours = jax.jit(jax.vmap(jax.value_and_grad(lambda y: js.fit(normal, y).interval("mu").high)))
    jax.tree.map(
        lambda *x: assert_allclose(*x, atol=1e-6),
        ours(ys),
        jax.vmap(jax.value_and_grad(closed))(ys),
    )
    with pytest.raises(TypeError, match="cannot be differentiated"):
        jax.jit(jax.grad(lambda y: js.fit(normal, y).test({"mu": 0}).p_value))(sample)


@slow
def test_a_profile_that_beats_the_fit_says_so():
    fit = js.fit(js.Model(lambda x: 0.2 * x - 0.3 * (x**2 - 1) ** 2, dist.Flat()), init=-1)
    with pytest.warns(js.InferenceWarning, match="only a local optimum"):
        fit.profile("x")


@slow
def test_a_phase_has_an_interval_through_its_ends():
    model = js.Model(lambda p, y: dist.VonMises(p, 4), dist.Periodic(0, 2 * np.pi))
    fit, reach = js.fit(model, [0.1]), np.arccos(1 - 1.920729 / 4)
    assert_allclose(fit.interval("x"), [0.1 - reach, 0.1 + reach], rtol=1e-5)
    assert_allclose(fit.interval("x", 1 - 1e-9), [0.1 - np.pi, 0.1 + np.pi])


@slow
def test_functions_whose_width_changes_on_the_way(separated):
    with pytest.warns(js.InferenceWarning, match="unbounded"):
        fit = js.fit(*separated)
    assert_allclose(fit.test(lambda p: jnp.exp(p["b"]) - 1).statistic, 3.45218, atol=1e-5)
    chance = fit.interval(lambda p: jax.nn.sigmoid(p["a"] + p["b"]))
    assert_allclose(chance, [np.exp(-1.920729 / 4), 1], rtol=1e-5)
    assert_allclose(
        fit.interval(lambda p: jnp.exp(-p["b"])).high, np.exp(-fit.interval("b").low), 1e-5
    )


@slow
def test_a_ratio_has_fiellers_interval():
    model, z = (
        js.Model(lambda p, y: dist.Normal(p, 1), dist.Flat().expand(2)),
        stats.norm.isf(0.025),
    )

    def ratio(p):
        return p[0] / p[1]

    for a, b in (3, 4), (3, -0.5):
        fit, roots = (
            js.fit(model, [a, b]),
            np.sort(np.roots([b * b - z * z, -2 * a * b, a * a - z * z])),
        )
        assert_allclose(fit.interval(ratio), roots if b > z else [-np.inf, roots[0]], rtol=1e-6)
        assert_allclose(fit.test(lambda p: ratio(p) + 10).statistic, (a + 10 * b) ** 2 / 101, 1e-6)
