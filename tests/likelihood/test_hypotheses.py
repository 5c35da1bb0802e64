import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import jaxstat as js
from jaxstat import Status, dist
from jaxstat.likelihood import boundary, chi_square_test, t_test

slow = pytest.mark.slow
METHODS = "likelihood_ratio", "wald", "score"


def test_the_three_tests_of_a_point(fit):
    for method, statistic in zip(METHODS, [3.44251, 6.53890, 2.09322], strict=True):
        test = fit.test({"mu": 0, "sigma": 1}, method=method)
        assert_allclose([test.statistic, test.df], [statistic, 2], atol=1e-5)
        assert_allclose(test.p_value, np.exp(-statistic / 2), rtol=1e-5)
    with pytest.raises(ValueError, match="outside the parameters' supports"):
        fit.test({"mu": 0, "sigma": -1})


@slow
@pytest.mark.parametrize("null", [{"mu": 0}, lambda p: p["mu"]], ids=["point", "function"])
def test_with_a_nuisance_parameter_and_one_side(fit, sample, null):
    ratio = sample.mean() ** 2 / sample.var()
    closed = 10 * np.log1p(ratio), 10 * ratio, 10 * ratio / (1 + ratio)
    for method, statistic in zip(METHODS, closed, strict=True):
        greater, less = (fit.test(null, method, alternative=side) for side in ("greater", "less"))
        assert_allclose(greater.statistic, statistic, rtol=1e-6)
        assert_allclose([greater.significance, -less.significance], statistic**0.5, rtol=1e-6)


@slow
def test_a_curved_constraint(fit, sample):
    best = optimize.minimize_scalar(
        lambda s: -stats.norm(s**2, s).logpdf(sample).sum(), bounds=(0.1, 2)
    )
    test = fit.test(lambda p: p["mu"] / p["sigma"] ** 2 - 1)
    assert_allclose(test.statistic, 2 * (fit.log_likelihood + best.fun), rtol=1e-7)


def test_a_null_on_the_boundary(positive):
    for method in METHODS:
        test = js.fit(positive, [1.645]).test({"mu": 0}, method)
        assert_allclose([test.statistic, test.p_value], [1.645**2, stats.norm.sf(1.645)])
        assert js.fit(positive, [-1.0]).test({"mu": 0}, method).p_value == 1


@pytest.mark.parametrize("size", [2, 3, 4])
def test_the_mixture_for_several_bounds_matches_projections_of_gaussians(size):
    random, count = np.random.default_rng(0), 5000
    root = random.normal(size=(size, size)) + 1
    covariance, whiten = root @ root.T, np.linalg.inv(root)
    draws = random.normal(size=(count, size))
    statistics = np.array([z @ z - optimize.nnls(whiten, z)[1] ** 2 for z in draws])
    for value in 0.5, 2, 5:
        p, bound = boundary.p_value(np.float64(value), size, covariance, np.ones(size))
        assert not bound
        assert abs(np.mean(statistics > value) - p) < 4 * (p * (1 - p) / count) ** 0.5
    for z, statistic in zip(draws[:20], statistics, strict=False):
        gradient, none = -whiten.T @ z, np.zeros(size, bool)
        step = boundary.cone_step(gradient, whiten.T @ whiten, none, np.ones(size))[0]
        assert_allclose(-step @ gradient, statistic, atol=1e-8)


@slow
def test_nested_fits(normal, fit, sample, positive):
    statistic = 10 * np.log1p(sample.mean() ** 2 / sample.var())
    renamed = js.Model(lambda p, y: dist.Normal(0, p["spread"]), {"spread": dist.Flat(low=0)})
    for reduced in js.fit(normal, sample, fixed={"mu": 0}), js.fit(renamed, sample):
        assert_allclose([fit.test(reduced).statistic, fit.test(reduced).df], [statistic, 1])
    simulated = fit.test(reduced, simulations=4000)
    assert (
        abs(simulated.p_value - stats.ttest_1samp(sample, 0).pvalue) < 4 * simulated.p_value_stderr
    )
    with pytest.raises(ValueError, match="fewer free parameters"):
        reduced.test(fit)
    with pytest.raises(ValueError, match="same observations"):
        fit.test(js.fit(renamed, sample + 1))
    larger = js.fit(
        js.Model(normal.likelihood, dict.fromkeys(["mu", "sigma"], dist.Flat(0))), sample
    )
    smaller = js.Model(lambda p, y: dist.Normal(0, p["sigma"]), {"sigma": dist.Flat(low=0)})
    assert_allclose(larger.test(js.fit(smaller, sample)).p_value, stats.chi2.sf(statistic, 1) / 2)


@slow
@pytest.mark.parametrize("method", METHODS)
def test_simulation_gives_students_law(fit, sample, method):
    test = fit.test({"mu": 0}, method, alternative="greater", simulations=8000)
    exact = stats.ttest_1samp(sample, 0, alternative="greater").pvalue
    assert abs(test.p_value - exact) < 4 * test.p_value_stderr


@slow
def test_simulation_counts_ties(counting):
    test = counting(6, 3).test({"s": 0}, simulations=5000)
    assert abs(test.p_value - stats.poisson.sf(5, 3)) < 4 * test.p_value_stderr


@slow
def test_a_null_that_loses_a_parameter_is_doubted():
    x = np.linspace(-3, 3, 20)
    prior = {"height": dist.Flat(low=0), "place": dist.Uniform(-3, 3)}
    model = js.Model(
        lambda p, y: dist.Normal(p["height"] * jnp.exp(-((x - p["place"]) ** 2)), 1), prior
    )
    with pytest.warns(js.InferenceWarning, match="simulations="):
        assert (
            js.fit(model, 2 * np.exp(-(x**2))).test({"height": 0}).status == Status.NOT_ASYMPTOTIC
        )


@slow
def test_twice_the_ratio_tends_to_chi_square():
    model = js.Model(lambda p, y: dist.Gamma(p[0], p[1]), dist.Flat(low=0).expand(2))
    ys = np.random.default_rng(0).gamma(2, 1 / 3, (3000, 300))
    tests = jax.vmap(lambda y: js.fit(model, y).test([2.0, 3.0]))(ys)
    assert tests.ok.all()
    assert stats.kstest(tests.statistic, stats.chi2(2).cdf).pvalue > 1e-3


@slow
def test_goodness_of_fit(fit):
    counts = np.array([18, 25, 31, 22, 29, 15])
    flat = js.fit(js.Model(lambda p, y: dist.Poisson(p), dist.Flat(low=0)), counts)
    test, simulated = flat.goodness_of_fit(), flat.goodness_of_fit(simulations=4000)
    assert_allclose([test.statistic, test.p_value], stats.chisquare(counts))
    assert abs(simulated.p_value - test.p_value) < 4 * simulated.p_value_stderr
    with pytest.raises(ValueError, match="chose the size of the errors"):
        fit.goodness_of_fit()


def test_pearsons_test():
    test, peer = chi_square_test([30, 14, 34, 45], [0.2, 0.2, 0.3, 0.3], fitted=1), stats.chisquare
    assert_allclose(
        [test.statistic, test.p_value], peer([30, 14, 34, 45], [24.6, 24.6, 36.9, 36.9], 1)
    )
    with pytest.raises(ValueError, match="must add up to 1 or to the 30"):
        chi_square_test([10, 20], [10, 10])
    with pytest.warns(js.InferenceWarning, match="too few counts"):
        chi_square_test([1, 0, 3])


@pytest.mark.parametrize("alternative", ["two-sided", "greater", "less"])
def test_t_tests_agree_with_scipy(sample, alternative):
    other, side = 3 * sample[::-1] ** 2, {"alternative": alternative}
    for ours, peer in [
        (t_test(list(sample), mean=0.1, **side), stats.ttest_1samp(sample, 0.1, **side)),
        (
            t_test(sample, other[:7], **side),
            stats.ttest_ind(sample, other[:7], equal_var=False, **side),
        ),
        (
            t_test(sample, other[:7], equal_variances=True, **side),
            stats.ttest_ind(sample, other[:7], **side),
        ),
        (
            t_test(pd.Series(sample), other, paired=True, **side),
            stats.ttest_rel(sample, other, **side),
        ),
    ]:
        assert_allclose([ours.statistic, ours.p_value, ours.df], [*peer, peer.df])
    with pytest.raises(ValueError, match=r"first\[1\] is nan"):
        t_test([1, None, 2])


@slow
def test_a_null_at_which_only_the_derivatives_fail():
    errors = np.linspace(0.5, 2, 12)
    y = np.random.default_rng(0).normal(1, np.hypot(2, errors))
    prior = {"mean": dist.Flat(), "v": dist.Flat(low=0)}
    model = js.Model(
        lambda p, y: dist.Normal(p["mean"], jnp.hypot(jnp.exp(jnp.log(p["v"]) / 2), errors)), prior
    )
    fit, null = js.fit(model, y), stats.norm(np.average(y, weights=errors**-2), errors)
    assert_allclose(
        fit.test({"v": 0}).statistic, 2 * (fit.log_likelihood - null.logpdf(y).sum()), 1e-6
    )


@slow
def test_a_null_that_cannot_be_started_at_is_walked_to():
    y = stats.genextreme(-0.1).rvs(80, random_state=0)

    def terms(p, y):
        t = jnp.log1p(p["xi"] * (y - p["mu"]) / p["sigma"])
        return -jnp.log(p["sigma"]) - (1 + 1 / p["xi"]) * t - jnp.exp(-t / p["xi"])

    model = js.Model(terms, {"xi": dist.Flat(), "mu": dist.Flat(), "sigma": dist.Flat(low=0)})
    fit, null = js.fit(model, y, init={"xi": 0.1}), stats.genextreme.fit(y, f0=0.4, scale=4)
    statistic = 2 * (fit.log_likelihood - stats.genextreme(*null).logpdf(y).sum())
    assert_allclose(fit.test({"xi": -0.4}).statistic, statistic, rtol=1e-5)


@slow
def test_simulations_look_elsewhere():
    x, places = np.linspace(0, 1, 60), np.linspace(0, 1, 1001)
    prior = {"height": dist.Flat(low=0), "place": dist.Uniform(0, 1)}

    def peak(place, xp=jnp):
        return xp.exp(-0.5 * ((x - place) / 0.03) ** 2)

    model = js.Model(lambda p, y: dist.Normal(p["height"] * peak(p["place"]), 1), prior)
    test = js.fit(model, 1.6 * peak(0.4, np), init={"place": 0.41}).test(
        {"height": 0}, simulations=1500
    )
    shapes = peak(places[:, None], np)
    shapes /= np.linalg.norm(shapes, axis=1, keepdims=True)
    highest = (np.random.default_rng(0).normal(size=(20_000, 60)) @ shapes.T).max(axis=1)
    assert abs(test.p_value - np.mean(highest**2 > test.statistic)) < 4 * test.p_value_stderr


@slow
def test_a_negative_binomial_has_a_poisson_law_at_its_end():
    prior = {"mean": dist.Flat(low=0), "k": dist.Flat(low=0)}
    model = js.Model(
        lambda p, y: dist.NegativeBinomial(p["k"], logits=jnp.log(p["mean"] / p["k"])), prior
    )
    narrow = np.random.default_rng(0).binomial(20, 0.3, (30, 150))
    fits = jax.vmap(lambda y: js.fit(model, y))(narrow)
    assert (fits.code[narrow.var(axis=1) < narrow.mean(axis=1)] == Status.UNBOUNDED).all()
    wide = np.random.default_rng(0).negative_binomial(8, 0.6, 150)
    poisson = js.Model(lambda p, y: dist.Poisson(p["mean"]), {"mean": dist.Flat(low=0)})
    test = js.fit(model, wide).test(js.fit(poisson, wide))
    assert_allclose(test.p_value, stats.chi2.sf(test.statistic, 1) / 2)


@slow
def test_comparisons_that_would_mean_nothing_are_refused(sample):
    terms = js.Model(
        lambda p, y: -((y - p["a"]) ** 2) - p["b"] ** 2, dict.fromkeys("ab", dist.Flat())
    )
    with pytest.raises(ValueError, match="same observations"):
        js.fit(terms, sample).test(js.fit(terms, sample + 1, fixed={"a": 0}))

    def mixed(p, data):
        return {"y": dist.Normal(0, p["s"]), "n": dist.Poisson(20.0)}

    fit = js.fit(js.Model(mixed, {"s": dist.Flat(low=0)}), {"y": sample, "n": 22})
    with pytest.raises(ValueError, match="chose the size of the errors"):
        fit.goodness_of_fit()
