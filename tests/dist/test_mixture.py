"""Mixtures, against sums of SciPy's laws."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

from jaxstat import dist

WEIGHTS = np.array([0.3, 0.7])
MIXING = dist.Categorical(WEIGHTS)
CASES = {
    "far apart": (
        dist.MixtureSameFamily(MIXING, dist.Normal([-50, 2], [1, 0.5])),
        [stats.norm(-50, 1), stats.norm(2, 0.5)],
    ),
    "two supports": (
        dist.MixtureGeneral(MIXING, [dist.Exponential(2), dist.Laplace(3, 1)]),
        [stats.expon(scale=0.5), stats.laplace(3, 1)],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_mixture_is_the_weighted_sum_of_its_parts(name, run):
    law, peers = CASES[name]
    x, p = np.array([-120, -49, 0.5, 2, 60]), np.array([1e-300, 1e-5, 0.2, 0.31, 0.9])

    def everything(law):
        tails = law.log_prob(x), law.log_cdf(x), law.log_sf(x)
        return tails, law.icdf(p), law.isf(p), (law.mean, law.variance), law.sample(0, 4000)

    def mixed(method, x):
        logs = [getattr(peer, method)(x) for peer in peers]
        return special.logsumexp(logs, axis=0, b=WEIGHTS[:, None])

    tails, lower, upper, moments, draws = run(everything, law)
    expected = [mixed(method, x) for method in ("logpdf", "logcdf", "logsf")]
    assert_allclose(tails, expected, 1e-11, 1e-15)
    assert_allclose([mixed("logcdf", lower), mixed("logsf", upper)], [np.log(p)] * 2, 1e-11)
    mean, square = (WEIGHTS @ [peer.moment(order) for peer in peers] for order in (1, 2))
    assert_allclose(moments, [mean, square - mean**2], 1e-12)
    assert stats.kstest(draws, lambda x: np.exp(mixed("logcdf", x))).pvalue > 1e-4


@pytest.mark.slow
def test_components_that_never_overlap_add_their_entropy_and_information(run):
    law, peers = CASES["far apart"]
    entropy, fisher = run(lambda law: (law.entropy(), law.fisher_information()), law)
    assert_allclose(entropy, stats.entropy(WEIGHTS) + WEIGHTS @ [p.entropy() for p in peers], 1e-9)
    assert_allclose(fisher["loc", "loc"], np.diag(WEIGHTS / [1, 0.25]), 1e-9, 1e-12)


@pytest.mark.slow
def test_batches_broadcast_against_the_weights(run):
    mixing = dist.Categorical(logits=[[0, 1], [2, -np.inf], [1, 1]])
    law = dist.MixtureGeneral(mixing, [dist.Uniform(0, 2), dist.Exponential([1, 2, 3])])
    first = special.softmax(mixing.logits, axis=-1)[:, 0]
    expected = first * integrate.quad(np.cos, 0, 2)[0] / 2 + (1 - first) * [1 / 2, 4 / 5, 9 / 10]
    found = run(lambda law: (law.expect(jnp.cos), law.characteristic_function(1.0).real), law)
    assert_allclose(found, [expected] * 2, 1e-9)


def test_a_zero_inflated_count(run):
    law = dist.MixtureSameFamily(MIXING, dist.Poisson([0, 4]))
    k = np.arange(12.0)
    expected = 0.3 * (k == 0) + 0.7 * stats.poisson(4).pmf(k)
    found = run(lambda law: (jnp.exp(law.log_prob(k)), law.icdf(law.cdf(k))), law)
    assert_allclose(found, [expected, k], 1e-12)


def test_a_mixture_of_vectors(run):
    means, x = np.array([[0, 0, 0], [1, 2, 3.0]]), np.array([0.5, 1, 1])
    law = dist.MixtureSameFamily(MIXING, dist.MultivariateNormal(means, np.eye(3)))
    joint = WEIGHTS * [stats.multivariate_normal(mean).pdf(x) for mean in means]
    log_prob, shares, mean, draws = run(
        lambda law: (law.log_prob(x), law.responsibilities(x), law.mean, law.sample(0, 5)), law
    )
    assert_allclose([log_prob, *shares], [np.log(joint.sum()), *joint / joint.sum()], 1e-12)
    assert_allclose(mean, WEIGHTS @ means)
    assert draws.shape == (5, 3)


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (
            lambda: dist.MixtureSameFamily(MIXING, dist.Normal([0, 1, 2])),
            ValueError,
            "2 weights but 3",
        ),
        (lambda: dist.MixtureSameFamily(WEIGHTS, dist.Normal([0, 1])), TypeError, "Categorical"),
        (
            lambda: dist.MixtureGeneral(MIXING, [dist.Normal(), dist.Poisson(1)]),
            ValueError,
            "discrete",
        ),
    ],
)
def test_refusals(action, error, message):
    with pytest.raises(error, match=message):
        action()


@pytest.mark.slow
def test_a_mixture_on_a_circle_has_one_turn(run):
    law = dist.MixtureSameFamily(MIXING, dist.VonMises([0, 3], 2))

    def density(x):
        return WEIGHTS @ stats.vonmises(2, [0, 3]).pdf(x)

    x = np.array([-2.5, 0, 3])
    cdf, draws = run(lambda law: (law.cdf(x), law.sample(0, 4000)), law)
    expected = np.array([integrate.quad(density, -np.pi, end)[0] for end in x])
    assert_allclose(law.support.bounds(), [-np.pi, np.pi])
    assert_allclose(cdf, expected, 1e-9)
    assert_allclose((draws[:, None] <= x).mean(0), expected, atol=4 * 0.5 / np.sqrt(4000))


def test_a_component_with_no_density_at_a_point_adds_no_slope(run):
    def log_prob(a):
        return dist.MixtureGeneral(MIXING, [dist.Beta(2, a), dist.Uniform()]).log_prob(1.0)

    assert_allclose(run(jax.value_and_grad(log_prob), 3.0), [np.log(0.7), 0])


def test_draws_follow_the_weights(run):
    def draws(w):
        law = dist.MixtureSameFamily(dist.Categorical([1 - w, w]), dist.Normal([0, 2]))
        return law.sample(0, 10_000)

    slopes = run(jax.jacfwd(draws), 0.4)
    assert abs(slopes.mean() - 2) < 4 * slopes.std() / 100
