import pickle

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize, stats

import jaxstat as js
from jaxstat import Status, dist
from jaxstat.model import FlatModel

slow = pytest.mark.slow


def test_a_normal_sample(fit):
    assert fit.ok
    assert_allclose([fit.params["mu"], fit.params["sigma"]], [0.376821, 0.700751], atol=1e-6)
    assert_allclose([fit.stderr["mu"], fit.stderr["sigma"]], [0.221597, 0.156693], atol=1e-6)
    assert_allclose(fit.covariance["mu", "sigma"], 0, atol=1e-8)
    assert_allclose([fit.log_likelihood, fit.aic], [-10.633360, 4 + 21.26672], atol=1e-6)
    assert_allclose(fit.bic, 2 * np.log(10) + 21.26672, atol=1e-6)
    assert "The priors of mu gave only their supports" in repr(fit)


@pytest.mark.parametrize(("shift", "unit"), [(0, 1e-22), (0, 1e30), (1e9, 1e-2), (-1e5, 1)])
def test_units_and_offsets_do_not_matter(normal, sample, shift, unit):
    y = shift + unit * sample
    fit = js.fit(normal, y)
    assert abs(fit.params["mu"] - y.mean()) < 1e-4 * unit
    assert_allclose([fit.params["sigma"], fit.stderr["mu"] * 10**0.5], y.std(), rtol=1e-6)


def test_data_as_people_have_them(normal, sample, fit):
    for y in list(sample), pd.Series(sample), jnp.asarray(sample), sample[::-1]:
        assert_allclose(js.fit(normal, y).params["mu"], fit.params["mu"], rtol=1e-12)


def test_a_derived_quantity(fit, sample):
    derived = fit.derive(lambda p: {"variance": p["sigma"] ** 2, "sum": p["mu"] + p["sigma"]})
    assert_allclose(derived.value["variance"], sample.var())
    assert_allclose(derived.stderr["variance"], sample.var() * 0.2**0.5, rtol=1e-6)
    assert_allclose(derived.covariance["variance", "sum"], sample.std() ** 3 / 10, rtol=1e-6)


@slow
def test_fixed_parameters_and_the_posterior(normal, sample):
    fit = js.fit(normal, sample, objective="posterior", fixed={"sigma": 20})
    precision = 10 / 400 + 1 / 100
    assert_allclose(fit.params["mu"], sample.sum() / 400 / precision)
    assert_allclose([fit.stderr["mu"], fit.stderr["sigma"]], [precision**-0.5, 0])
    assert_allclose(fit.log_likelihood, stats.norm(fit.params["mu"], 20).logpdf(sample).sum())
    assert_allclose(fit.aic, 2 - 2 * fit.log_likelihood)
    assert "fixed" in repr(fit)
    with pytest.raises(ValueError, match="sigma was fixed"):
        fit.test({"sigma": 1})


@slow
def test_the_posterior_has_no_jacobian():
    model = js.Model(lambda rate, y: dist.Poisson(rate), dist.Gamma(3, 2))
    assert_allclose(js.fit(model, [1, 4], objective="posterior").params, (3 + 5 - 1) / (2 + 2))


def test_an_optimum_on_a_bound(positive):
    fit = js.fit(positive, [-1.0])
    assert (fit.params["mu"], fit.at_bound["mu"], fit.ok) == (0, True, True)
    assert "at bound" in repr(fit)
    assert not js.fit(positive, [1.0]).at_bound["mu"]


@slow
def test_an_optimum_just_on_a_bound_with_an_auxiliary_measurement():
    def likelihood(p, data):
        return {"n": dist.Poisson(50 + 7 * p["mu"] - 10 * p["a"]), "aux": dist.Normal(p["a"], 1)}

    model = js.Model(likelihood, {"mu": dist.Flat(low=0), "a": dist.Flat()})
    for start in 0, 0.3, 1, 5, 100:
        fit = js.fit(model, {"n": 50, "aux": 0.0}, init={"mu": start, "a": start / 100})
        assert_allclose([fit.params["mu"], fit.params["a"]], 0, atol=1e-9)
        assert_allclose(fit.stderr["mu"], 150**0.5 / 7, rtol=1e-6)


def test_separation_is_reported_as_unbounded(separated):
    with pytest.warns(js.InferenceWarning, match="b is unbounded") as caught:
        fit = js.fit(*separated)
    assert caught[0].filename == __file__
    assert (fit.status, fit.unbounded) == (Status.UNBOUNDED, {"a": False, "b": True})
    assert_allclose([fit.stderr["a"], fit.stderr["b"]], [1, np.inf], rtol=1e-6)
    assert_allclose(fit.test({"b": 0}).statistic, 3.45218, atol=1e-5)


@slow
def test_jeffreys_prior_tames_separation(separated):
    model, data = separated
    firth = js.Model(model.likelihood, js.JeffreysPrior(model, data))
    assert_allclose(js.fit(firth, data, objective="posterior").params["b"], np.log(9))


@slow
def test_a_redundant_parameter_is_named():
    prior = dict.fromkeys("abc", dist.Flat())
    model = js.Model(lambda p, y: dist.Normal(jnp.stack([p["a"] + p["b"], p["c"]]), 1), prior)
    with pytest.warns(js.InferenceWarning, match="no curvature along a, b,"):
        fit = js.fit(model, [1.0, 2.0])
    assert_allclose(list(fit.stderr.values()), [np.inf, np.inf, 1])
    assert_allclose(fit.derive(lambda p: p["a"] + p["b"]).stderr, 1)


def test_a_bare_function_is_never_stale_and_never_nan():
    centre = np.array([1.0, 2.0])

    def log_density(x):
        return -jnp.sum((x - centre) ** 2)

    first = js.fit(log_density, init=np.zeros(2))
    centre = np.array([3.0, 4.0])
    assert_allclose([first.params, js.fit(log_density, init=[0, 0]).params], [[1, 2], [3, 4]])
    assert np.isnan(first.bic)
    with pytest.raises(ValueError, match="has changed since"):
        first.upper_limit("x[0]")
    centre = np.full(2, np.nan)
    with pytest.raises(js.InferenceError, match="not finite at any start") as caught:
        js.fit(log_density, init=np.zeros(2))
    assert not caught.value.result.ok


@slow
def test_several_starts_find_the_higher_mode():
    model = js.Model(lambda x: 0.5 * x - (x**2 - 4) ** 2, dist.Uniform(-5, 5))
    top = np.roots([-4, 0, 16, 0.5]).max()
    assert js.fit(model, init=-2).params < 0
    assert_allclose(js.fit(model, init=-2, starts=8).params, top)
    assert_allclose(js.fit(model, starts=[-2.0, 3.0]).params, top)


@slow
def test_every_covariance_agrees_with_statsmodels():
    random = np.random.default_rng(0)
    X = np.c_[np.ones(300), random.normal(size=(300, 2))]
    y = 1.0 * (random.standard_t(3, 300) < X @ [0.2, 1, -0.5])
    model = js.Model(
        lambda b, d: {"y": dist.Bernoulli(jax.scipy.special.ndtr(d["X"] @ b))},
        dist.Flat().expand(3),
    )
    probit = sm.GLM(y, X, sm.families.Binomial(sm.families.links.Probit()))
    peers = {
        "observed": sm.Probit(y, X).fit(disp=0),
        "expected": probit.fit(tol=1e-13),
        "sandwich": sm.Probit(y, X).fit(disp=0, cov_type="HC0"),
    }
    for kind, peer in peers.items():
        fit = js.fit(model, {"X": X, "y": y}, covariance=kind)
        assert_allclose(fit.params, peer.params, rtol=1e-7)
        assert_allclose(fit.covariance.to_array(), peer.cov_params(), rtol=1e-5)
    assert_allclose(np.transpose(fit.interval("x")), peer.conf_int(), rtol=1e-5)


@slow
@pytest.mark.parametrize("shape", [(40_003, 3), (20_001, 30)])
def test_many_rows_agree_with_statsmodels(shape):
    random = np.random.default_rng(0)
    X = random.normal(size=shape)
    y = random.poisson(np.exp(0.5 + X @ random.normal(0, 0.1, shape[1])))
    prior = {"a": dist.Flat(), "b": dist.Flat().expand(shape[1])}
    model = js.Model(lambda p, d: {"y": dist.Poisson(jnp.exp(p["a"] + d["X"] @ p["b"]))}, prior)
    fit, peer = js.fit(model, {"X": X, "y": y}), sm.Poisson(y, sm.add_constant(X)).fit(disp=0)
    assert_allclose(np.r_[fit.params["a"], fit.params["b"]], peer.params, atol=1e-9)
    assert_allclose(np.r_[fit.stderr["a"], fit.stderr["b"]], peer.bse, rtol=1e-6)
    assert_allclose(fit.log_likelihood, peer.llf, rtol=1e-12)
    assert_allclose(fit.interval("a"), peer.conf_int()[0], atol=0.02 * peer.bse[0])


@slow
def test_many_parameters():
    counts = np.random.default_rng(0).poisson(20, 600)
    model = js.Model(lambda p, y: dist.Poisson(jnp.exp(p)), dist.Flat().expand(600))
    fit = js.fit(model, counts)
    assert_allclose([fit.params, fit.stderr], [np.log(counts), counts**-0.5], rtol=1e-6)
    low, high = np.exp(fit.interval("x[3]"))
    assert_allclose(
        stats.poisson.logpmf(counts[3], [counts[3], low]) @ [2, -2], 3.841459, rtol=1e-5
    )
    assert high > counts[3]


@slow
def test_supports_that_are_not_boxes():
    prior = {
        "w": dist.Dirichlet(np.ones(4)),
        "cuts": dist.Ordered(dist.Normal(0, 5).expand(3)),
        "phase": dist.Periodic(0, 2 * np.pi),
        "top": dist.Flat(low=0),
        "under": dist.Conditional(lambda p: dist.Uniform(0, p["top"])),
    }

    def likelihood(p, data):
        return {
            "kinds": dist.Categorical(p["w"]),
            "cuts": dist.Normal(p["cuts"], 1),
            "angles": dist.VonMises(p["phase"], 2),
            "pair": dist.Normal(jnp.stack([p["top"], p["under"]]), 1),
        }

    data = {"kinds": [0, 0, 0, 1], "cuts": [0.0, 3, 2], "angles": [-0.3, 0.1], "pair": [1.0, 2]}
    fit = js.fit(js.Model(likelihood, prior), data)
    assert_allclose(fit.params["w"], [0.75, 0.25, 0, 0], atol=1e-9)
    assert_allclose(fit.stderr["w"][0] ** 2, 0.75 * 0.25 / 4, rtol=1e-6)
    assert_allclose(fit.params["cuts"], [0, 2.5, 2.5], atol=1e-9)
    assert_allclose([fit.params[x] for x in ("phase", "top", "under")], [2 * np.pi - 0.1, 1.5, 1.5])
    assert fit.at_bound["w"].tolist() == [False, False, True, True]
    assert fit.at_bound["under"]


@slow
def test_modules_cubes_and_constraints():
    x = np.random.default_rng(0).normal(size=(20, 2))
    layer = eqx.nn.Linear(2, 1, key=jax.random.key(0))
    fit = js.fit(lambda f: -jnp.sum((jax.vmap(f)(x)[:, 0] - x @ [1, 2] - 3) ** 2), init=layer)
    assert_allclose(np.r_[fit.params.weight[0], fit.params.bias], [1, 2, 3])

    def likelihood(p, y):
        return dist.Normal(jnp.stack([p["m1"], p["m2"]]), 2)

    cube = js.CubePrior(lambda u: {"m1": 10 + 70 * u[0], "m2": 10 + 70 * u[1] ** 2}, 2)
    masses = dict.fromkeys(["m1", "m2"], dist.Uniform(10, 80))
    for model in (
        js.Model(likelihood, cube),
        js.Model(likelihood, masses, lambda p: p["m1"] > p["m2"]),
    ):
        fit = js.fit(model, [30.0, 20.0])
        assert_allclose([*fit.params.values(), *fit.stderr.values()], [30, 20, 2, 2], rtol=1e-6)
    with pytest.warns(js.InferenceWarning, match="constraint's edge"):
        js.fit(model, [20.0, 30.0])


def test_in_a_batch_each_fit_has_its_own_status(normal):
    ys = np.random.default_rng(0).normal(size=(501, 10))
    ys[1], ys[2] = np.nan, 1.0
    fits = jax.vmap(lambda y: js.fit(normal, y))(ys)
    assert np.flatnonzero(~fits.ok).tolist() == [1, 2]
    assert_allclose(fits.stderr["mu"][3:], ys[3:].std(axis=1) / 10**0.5, rtol=1e-6)
    assert "batch of shape (501,)" in repr(fits)
    with pytest.raises(ValueError, match="batch of fits"):
        fits.interval("mu")


def test_a_batch_holds_shared_data_once(separated):
    model = separated[0]
    x, ys = np.arange(1000.0), np.zeros((7, 1000))
    shapes = jax.eval_shape(jax.vmap(lambda y: js.fit(model, {"x": x, "y": y})), ys)
    assert sum(leaf.shape == ys.shape for leaf in jax.tree.leaves(shapes)) == 1


@slow
def test_a_fit_is_differentiable_in_the_data(normal, sample):
    def ours(y):
        fit = js.fit(normal, y)
        return jnp.stack([fit.params["sigma"], fit.stderr["mu"], fit.log_likelihood])

    def closed(y):
        return jnp.stack([y.std(), y.std() / 10**0.5, -10 * jnp.log(y.std())])

    assert_allclose(jax.jit(jax.jacrev(ours))(sample), jax.jacrev(closed)(sample), rtol=1e-6)


@slow
def test_derivatives_through_captured_and_fixed_values_and_bounds():
    def estimates(a):
        prior = {"x": dist.Flat(), "y": dist.Flat(low=a), "z": dist.Flat()}
        model = js.Model(lambda p: -((p["x"] - a * p["z"]) ** 2) - p["y"] ** 2, prior)
        return js.fit(model, fixed={"z": a**2}).params

    slopes = jax.jit(jax.jacfwd(estimates))(2.0)
    assert_allclose([slopes[name] for name in "xyz"], [12, 1, 4])


def test_new_data_and_new_models_compile_nothing(normal, fit, sample, caplog):
    with jax.log_compiles():
        js.fit(normal, 2 * sample)
        js.fit(js.Model(normal.likelihood, normal.prior), 3 * sample)
    assert "Compiling" not in caplog.text


def test_a_fit_survives_pickling_without_its_model(fit):
    copy = pickle.loads(pickle.dumps(fit))
    assert repr(copy) == repr(fit)
    with pytest.raises(ValueError, match="needs the model"):
        copy.interval("mu")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"objective": "map"}, "objective must be"),
        ({"covariance": "robust"}, "covariance must be"),
        ({"fixed": {"sd": 1}}, "no parameter 'sd'"),
        ({"init": {"sigma": -1}}, "sigma is outside its support"),
        ({"init": {"mu": [1, 2]}}, r"'mu' must have shape \(\)"),
        ({"init": {"mu": np.nan}}, "'mu' must be finite"),
        ({"method": "newton"}, "method must be a minimiser"),
        ({"data": [1.0] * 9 + [np.nan]}, r"row 9\) is nan"),
    ],
)
def test_wrong_input_is_named(normal, sample, arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        js.fit(normal, **{"data": sample} | arguments)


@slow
def test_float32_is_right_or_refused(sample):
    with jax.enable_x64(False):
        prior = {"mu": dist.Flat(), "sigma": dist.Flat(low=0)}
        model = js.Model(lambda p, y: dist.Normal(p["mu"], p["sigma"]), prior)
        fit = js.fit(model, sample)
        assert fit.params["mu"].dtype == np.float32
        assert_allclose(fit.stderr["mu"], 0.221597, rtol=1e-4)
        assert_allclose(fit.interval("mu"), [-0.102750, 0.856393], atol=1e-4)
        with pytest.warns(js.InferenceWarning, match="precision"):
            js.fit(model, sample + 1e6)


@slow
def test_a_mixture_that_starts_on_a_ridge_finds_its_components():
    prior = {
        "means": dist.Normal(0, 10).expand(3),
        "w": dist.Dirichlet(np.ones(3)),
        "sd": dist.HalfNormal(3).expand(3),
    }
    model = js.Model(
        lambda p, y: dist.MixtureSameFamily(
            dist.Categorical(p["w"]), dist.Normal(p["means"], p["sd"])
        ),
        prior,
    )
    for seed in range(6):
        y = np.random.default_rng(seed).normal([0, 4, 9], 1, (100, 3)).ravel()
        assert_allclose(np.sort(js.fit(model, y).params["means"]), [0, 4, 9], atol=0.5)


@slow
def test_a_power_of_a_dose_of_zero():
    dose = np.repeat([0, 0.3, 1, 3, 10, 30], 3)

    def hill(dose, top, middle, power):
        return top * (1 - 1 / (1 + (dose / middle) ** power))

    y = hill(dose, 10, 2, 0.8) + np.random.default_rng(0).normal(0, 0.3, 18)
    model = js.Model(lambda p, y: dist.Normal(hill(dose, *p), 0.3), dist.Flat(low=0).expand(3))
    assert_allclose(
        js.fit(model, y).params,
        optimize.curve_fit(hill, dose[3:], y[3:], p0=[10, 2, 0.8])[0],
        rtol=1e-5,
    )


def test_a_captured_nan_is_not_taken_for_a_change():
    x = np.array([1.0, np.nan])
    flat = FlatModel(js.Model(lambda p: -jnp.nansum((p - x) ** 2), dist.Flat()))
    flat.check_unchanged()
    flat.check_unchanged()
    x[0] = 2
    with pytest.raises(ValueError, match="has changed since"):
        flat.check_unchanged()
