"""`js.sample` through each way of calling it."""

import gc
import tracemalloc

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxstat as js
from jaxstat import dist, mcmc
from jaxstat.runtime import driver, folding

Y = np.array([0.3, 1.2, 0.8, 2.1, -0.4])
MEAN, SD = Y.sum() / (len(Y) + 1), (len(Y) + 1) ** -0.5


def location():
    return js.Model(lambda p, d: {"y": dist.Normal(p["mu"], 1)}, {"mu": dist.Normal(0, 1)})


def standard(x):
    return -0.5 * jnp.sum(x**2)


def correlated(size, seed=0):
    random = np.random.default_rng(seed)
    loadings = 5 * random.normal(size=(size, 3))
    covariance = (np.eye(size) + loadings @ loadings.T) * np.outer(
        *2 * [random.lognormal(size=size)]
    )
    precision = np.linalg.inv(covariance)
    return lambda x: -0.5 * x @ precision @ x, np.sqrt(np.diag(covariance))


@pytest.mark.parametrize("metric", ["diagonal", "low_rank", "dense"])
@pytest.mark.parametrize("kernel", [mcmc.HMC, mcmc.NUTS, mcmc.RandomWalk])
def test_each_kernel_with_each_metric(kernel, metric, agrees):
    covariance = np.array([[4, 0.16, 0], [0.16, 0.01, 0], [0, 0, 1e4]])
    prior = dist.MultivariateNormal([1, 2, 3], covariance)
    posterior = js.sample(js.Model(lambda p: 0.0, prior), key=0, method=kernel(metric=metric))
    assert type(posterior.kernel.metric).__name__.lower() == metric.replace("_", "")
    agrees(posterior.summary()["x"], [1, 2, 3], [2, 0.1, 100])


@pytest.mark.parametrize("size", [40, 120, 400])
def test_the_default_metric_learns_strong_correlations(size, agrees):
    log_density, sd = correlated(size)
    posterior = js.sample(log_density, init=np.ones(size), key=0)
    agrees(posterior.summary()["x"], 0, sd)
    # Under the best diagonal metric, crossing the widest direction takes over 30 steps.
    assert posterior.stats["n_steps"].mean() / posterior.thin < 12


def test_an_ensemble(agrees):
    log_density, sd = correlated(5)
    posterior = js.sample(log_density, init=np.ones(5), key=0, method=mcmc.Ensemble())
    assert posterior.draws.shape == (20, 1000, 5)
    agrees(posterior.summary()["x"], 0, sd)


@pytest.mark.parametrize(("chains", "kernel"), [(None, mcmc.Ensemble), (3, mcmc.RandomWalk)])
def test_the_default_needs_no_gradient(chains, kernel, agrees):
    def log_density(x):
        # JAX cannot differentiate a while loop in reverse.
        return jax.lax.while_loop(
            lambda s: s[0] < 2, lambda s: (s[0] + 1, s[1] / 2), (0, -2 * x**2)
        )[1]

    posterior = js.sample(log_density, init=0.0, key=0, chains=chains)
    assert isinstance(posterior.kernel, kernel)
    agrees(posterior.summary()["x"], 0, 1)


def test_the_default_needs_no_second_derivative(agrees):
    @jax.custom_vjp
    def log_density(x):
        return standard(x)

    def backward(x, cotangent):
        return (jax.lax.stop_gradient(-x * cotangent),)

    log_density.defvjp(lambda x: (standard(x), x), backward)
    agrees(js.sample(log_density, init=np.ones(2), key=0).summary()["x"], 0, 1)


@pytest.mark.parametrize("bare", [False, True])
def test_an_asymmetric_proposal(bare, agrees):
    gamma = dist.Gamma(3, 2)
    target = (
        {"model": gamma.log_prob, "init": 1.0}
        if bare
        else {"model": js.Model(lambda x: 0.0, gamma)}
    )
    method = mcmc.MetropolisHastings(lambda x: dist.LogNormal(jnp.log(x), 0.8))
    agrees(js.sample(**target, key=0, method=method).summary()["x"], 1.5, 3**0.5 / 2)


def test_a_proposal_that_leaves_the_support_is_rejected(agrees):
    model = js.Model(lambda p: 0.0, {"rate": dist.Exponential(1), "share": dist.Beta(2, 1)})
    method = mcmc.MetropolisHastings(lambda p: jax.tree.map(lambda x: dist.Normal(x, 0.7), p))
    summary = js.sample(model, key=0, method=method).summary()
    agrees(summary["rate"], 1, 1)
    agrees(summary["share"], 2 / 3, 18**-0.5)


@pytest.mark.slow
def test_a_proposal_must_stay_on_the_simplex(agrees):
    model = js.Model(lambda p: 0.0, dist.Dirichlet([2, 3, 5]))
    method = mcmc.MetropolisHastings(lambda x: dist.Dirichlet(1 + 10 * x))
    agrees(js.sample(model, key=0, method=method).summary()["x"], [0.2, 0.3, 0.5])
    method = mcmc.MetropolisHastings(lambda x: dist.LogNormal(jnp.log(x), 0.5))
    with pytest.raises((js.InferenceError, js.InferenceWarning)):
        js.sample(model, key=0, method=method)


def test_a_kernel_alone_needs_a_flat_vector():
    for position in 1.0, {"a": np.zeros(2)}:
        with pytest.raises(ValueError, match="ravel_pytree"):
            mcmc.HMC().init(standard, position)


def test_nuts_has_no_spikes_in_tree_depth():
    keys = jax.random.split(jax.random.key(0), 40)

    @jax.jit
    def deepest(step_size):
        kernel = mcmc.NUTS(step_size=step_size)
        state = kernel.init(standard, jax.random.normal(keys[0], (200,)))
        infos = jax.lax.scan(lambda state, key: kernel.step(standard, state, key), state, keys)[1]
        return infos.tree_depth.max()

    for step_size in np.linspace(0.05, 0.45, 60):
        # A trajectory turns after a time of pi, and the doubling that passes it is the last.
        assert deepest(step_size) <= np.ceil(np.log2(np.pi / step_size + 1)) + 1


def test_given_tuning_values_are_kept():
    metric = mcmc.Diagonal([1.0, 2.0])
    method = mcmc.HMC(step_size=0.2, metric=metric, trajectory_length=2.0)
    kernel = js.sample(standard, init=np.zeros(2), key=0, method=method).kernel
    assert (kernel.step_size, kernel.trajectory_length) == (0.2, 2.0)
    np.testing.assert_array_equal(kernel.metric.scale, metric.scale)


@pytest.mark.parametrize(
    "arguments",
    [
        {"chains": 1},
        {"chains": 5},
        {"chains": 33, "draws": 100},
        {"warmup": 0},
        {"warmup": 7},
        {"warmup": 300, "thin": 3},
    ],
    ids=str,
)
def test_sizes(arguments, agrees):
    posterior = js.sample(location(), {"y": Y}, key=0, **arguments)
    shape = arguments.get("chains", 4), arguments.get("draws", 1000)
    assert posterior.draws["mu"].shape == posterior.stats["lp"].shape == shape
    assert len(np.unique(posterior.draws["mu"].sum(axis=1))) == shape[0]
    agrees(posterior.summary()["mu"], MEAN, SD)


def test_the_same_key_gives_the_same_draws_however_the_run_is_cut(monkeypatch):
    model, data = location(), {"y": Y}
    first = js.sample(model, data, key=7, draws=50).draws["mu"]
    assert not np.any(first == js.sample(model, data, key=8, draws=50).draws["mu"])
    monkeypatch.setattr(driver, "_CHUNK_SECONDS", 1e-4)
    monkeypatch.setattr(folding, "_HANDOVER_SECONDS", 0)
    for key in 7, jax.random.key(7), jax.random.PRNGKey(7):
        np.testing.assert_array_equal(js.sample(model, data, key=key, draws=50).draws["mu"], first)


def test_data_as_people_have_them():
    model = location()
    expected = js.sample(model, {"y": Y}, key=0).draws["mu"]
    frame = pd.DataFrame({"y": Y, "label": list("abcde")}, index=[9, 7, 5, 3, 1])
    for data in frame, {"y": frame["y"]}, {"y": list(Y)}, {"y": jnp.asarray(Y)}:
        np.testing.assert_array_equal(js.sample(model, data, key=0).draws["mu"], expected)


def test_missing_observations(agrees):
    def likelihood(p, y):
        return dist.Normal(p["mu"], 1).mask(~jnp.isnan(y))

    model = js.Model(likelihood, {"mu": dist.Normal(0, 1)})
    agrees(js.sample(model, np.r_[np.nan, Y, np.nan], key=0).summary()["mu"], MEAN, SD)


def test_each_kind_of_prior(agrees):
    cube = js.CubePrior(lambda u: {"mu": dist.Normal(0, 1).icdf(u[0])}, size=1)
    joint = js.JointPrior(lambda p: -0.5 * p["mu"] ** 2, {"mu": dist.Flat()})
    for prior in cube, joint:
        posterior = js.sample(js.Model(location().likelihood, prior), {"y": Y}, key=0)
        agrees(posterior.summary()["mu"], MEAN, SD)


def test_an_ordered_vector_and_a_support_that_depends_on_it(agrees):
    prior = {
        "cuts": dist.Ordered(dist.Uniform(0, 1).expand(3)),
        "below": dist.Conditional(lambda p: dist.Uniform(0, p["cuts"][0])),
    }
    summary = js.sample(js.Model(lambda p: 0.0, prior), key=0).summary()
    order_statistics = stats.beta([1, 2, 3], [3, 2, 1])
    agrees(summary["cuts"], order_statistics.mean(), order_statistics.std())
    agrees(summary["below"], 1 / 8)


def test_an_equinox_module(agrees):
    network = eqx.nn.MLP(2, 1, 2, 1, key=jax.random.key(0))
    model = js.Model(lambda net: 0 * net(jnp.ones(2)), js.prior_like(network, dist.Normal(1, 2)))
    posterior = js.sample(model, key=0, init=network)
    assert posterior.draws.layers[0].weight.shape == (4, 1000, 2, 2)
    agrees(posterior.summary()["layers[0].weight"], 1, 2)


def test_a_bare_density_of_any_pytree(agrees):
    def log_density(p, data):
        return standard(p["a"][0] - data["shift"]) + standard(p["a"][1]) + standard(p["b"])

    posterior = js.sample(log_density, {"shift": 3.0}, init={"a": (0, [1, 2]), "b": 0.5}, key=0)
    assert jax.tree.map(jnp.shape, posterior.draws) == {
        "a": ((4, 1000), (4, 1000, 2)),
        "b": (4, 1000),
    }
    agrees(posterior.summary()["a[0]"], 3, 1)


CENTRE = None


def near_the_centre(x):
    return standard(x - CENTRE)


def test_a_changed_global_gives_the_new_answer(agrees, compilations):
    global CENTRE
    CENTRE = np.array([1.0, 2.0])
    agrees(js.sample(near_the_centre, init=np.zeros(2), key=0).summary()["x"], [1, 2], 1)
    compilations.clear()
    CENTRE[:] = 30, 40
    agrees(js.sample(near_the_centre, init=np.zeros(2), key=0).summary()["x"], [30, 40], 1)
    assert not compilations
    for CENTRE in 5.0, -5.0:
        agrees(js.sample(near_the_centre, init=np.zeros(2), key=0).summary()["x"], CENTRE, 1)


def test_new_data_and_new_prior_constants_compile_nothing(compilations):
    model, random = location(), np.random.default_rng(0)
    js.sample(model, {"y": Y}, key=0)
    compilations.clear()
    sizes = []
    tracemalloc.start()
    for key in range(100):
        y = random.normal(key, size=5)
        posterior = js.sample(model, {"y": y}, key=key, draws=200)
        assert abs(posterior.mean["mu"] - y.sum() / 6) < 4.5 * SD / 400**0.5
        if key in (19, 99):
            gc.collect()
            sizes.append((tracemalloc.get_traced_memory()[0], len(jax.live_arrays())))
    tracemalloc.stop()
    other = js.sample(js.Model(model.likelihood, {"mu": dist.Normal(9, 0.001)}), {"y": Y}, key=0)
    assert abs(other.mean["mu"] - 9) < 0.001
    assert not compilations
    # One run's draws and statistics alone take 50 kB.
    assert sizes[1][0] - sizes[0][0] < 80 * 2000
    assert sizes[1][1] == sizes[0][1]


@pytest.mark.slow
def test_memory_does_not_grow_with_warm_up(quietly):
    size, peaks = 100_000, []
    for warmup in 500, 2000:
        tracemalloc.start()
        method = mcmc.HMC(step_size=0.2, trajectory_length=0.3)
        quietly(
            standard,
            init=np.ones(size),
            key=0,
            chains=2,
            draws=8,
            thin=1,
            warmup=warmup,
            method=method,
        )
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    # A d x d matrix would take 80 GB, and the longer warm-up's draws 3 GB.
    assert peaks[1] < 1.1 * peaks[0] < 500e6


def test_under_jit_with_captured_inputs(agrees):
    model = location()
    posterior = jax.jit(lambda: js.sample(model, {"y": Y}, key=0))()
    assert posterior.ok
    agrees(posterior.summary()["mu"], MEAN, SD)


@pytest.mark.slow
def test_under_vmap_one_bad_member_costs_only_itself():
    model, batch = location(), np.stack([Y, Y + np.nan, Y + 6])
    posterior = jax.vmap(lambda y, key: js.sample(model, {"y": y}, key=key))(batch, jnp.arange(3))
    np.testing.assert_array_equal(posterior.ok, [True, False, True])
    means = posterior.draws["mu"].mean(axis=(1, 2))[::2]
    np.testing.assert_allclose(means, [MEAN, MEAN + 5], atol=4.5 * SD / 1000**0.5)
    estimate = jax.vmap(lambda one: one.expectation(lambda p: p["mu"]))(posterior)
    np.testing.assert_allclose(estimate.value[::2], means)
    np.testing.assert_allclose(estimate.stderr[::2], SD / 4000**0.5, rtol=0.5)
    with pytest.raises(ValueError, match="batch"):
        posterior.derive(lambda p: p["mu"])


def test_in_float32_a_result_is_right_or_refused(agrees):
    with jax.enable_x64(False):
        posterior = js.sample(location(), {"y": Y}, key=0)
        assert posterior.draws["mu"].dtype == np.float32
        agrees(posterior.summary()["mu"], MEAN, SD)
        narrow = js.sample(lambda x: standard((x - 1000.25) / 0.01), init=[1000.0] * 2, key=0)
        agrees(narrow.summary()["x"], 1000.25, 0.01)
        np.testing.assert_allclose(
            narrow.sd, np.diag(narrow.covariance.to_array()) ** 0.5, rtol=1e-4
        )
        with pytest.warns(js.InferenceWarning, match="precision"):
            js.sample(lambda x: standard(x) - 1e7, init=np.zeros(2), key=0)


def test_ctrl_c_keeps_the_draws_and_the_run_can_go_on(monkeypatch):
    model, data = location(), {"y": Y}
    whole = js.sample(model, data, key=0, draws=2000)
    run = driver.Driver.run

    def interrupted(self, label, advance, *arguments):
        chunks = iter(range(1))

        def until_interrupted(state, count):
            if label == "sampling" and next(chunks, None) is None:
                raise KeyboardInterrupt
            return advance(state, count)

        return run(self, label, until_interrupted, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(driver.Driver, "run", interrupted)
        with pytest.warns(js.InferenceWarning, match="interrupted"):
            part = js.sample(model, data, key=0, draws=2000)
    done = part.draws["mu"].shape[1]
    assert 0 < done < 2000
    assert js.Status.INTERRUPTED in part.status
    resumed = part.extend(2000 - done)
    assert resumed.ok
    np.testing.assert_array_equal(resumed.draws["mu"], whole.draws["mu"])
