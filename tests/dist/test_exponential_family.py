"""Exponential families that users define, against SciPy's laws and closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.special import gammaln
from numpy.testing import assert_allclose
from scipy import special, stats

import jaxstat as js
from jaxstat import dist
from jaxstat.dist.eager import broadcasting
from jaxstat.dist.integrals.mass_rules import Lattice, Line
from jaxstat.dist.integrals.mass_table import MassTable
from jaxstat.dist.support import Integers, Interval, Positive, Vectors

DRAWS, LEVEL = 2000, 1e-4
TAILS = np.array([1e-300, 1e-40, 1e-3, 0.4])


@pytest.fixture(autouse=True, scope="module")
def _unoptimised():
    """These functions compile themselves, so `run` cannot make that quick."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


@pytest.fixture(scope="module")
def gamma():
    return dist.ExponentialFamily(
        lambda x: [jnp.log(x), x],
        lambda x: -jnp.log(x),
        lambda eta: gammaln(eta[0]) - eta[0] * jnp.log(-eta[1]),
        Positive(),
        domain=lambda eta: eta[0] > 0,
    )


def test_what_follows_from_the_log_partition(gamma, run):
    a, b = 2.5, 4.0
    t = np.array([[1, 1], [0, 5], [-3, 0], [-4.2, 0]])
    mean, third, generating, information = run(
        lambda eta: (
            gamma.mean(eta),
            gamma.cumulant(eta, 3),
            gamma.moment_generating_function(eta, t),
            gamma(eta).fisher_information().to_array(),
        ),
        np.array([a, -b]),
    )
    assert_allclose(mean, [special.digamma(a) - np.log(b), a / b], 1e-13)
    assert_allclose(information, [[special.polygamma(1, a), 1 / b], [1 / b, a / b**2]], 1e-13)
    assert_allclose(third.ravel()[[0, 1, 3, 7]], [special.polygamma(2, a), 0, b**-2, 2 * a / b**3])
    # Past its poles lgamma is finite again, but the mean of x^-3 is not.
    assert_allclose(generating, [a * b**a / (b - 1) ** (a + 1), np.inf, np.inf, np.inf], 1e-13)


def test_matching_is_maximum_likelihood(gamma):
    rng, expected, means = np.random.default_rng(0), [], []
    for a, scale in (0.05, 1), (3, 1e-12), (1e4, 1e9):
        x = rng.gamma(a, scale, 50)
        shape, _, fitted = stats.gamma.fit(x, floc=0)
        expected.append([shape, -1 / fitted])
        means.append(np.asarray(gamma.sufficient_statistics(x)) / 50)
    assert_allclose(gamma.match(means), expected, 1e-8)
    for impossible in [np.log(3), 3], [2, 1], [0, -1]:
        with pytest.raises(ValueError, match="No member"):
            gamma.match([*means[:2], impossible])
    with pytest.raises(ValueError, match=r"data\[7\] \(row 7\) is -1"):
        gamma.sufficient_statistics(np.where(np.arange(50) == 7, -1, x))


def test_tails_and_their_derivatives(gamma, run):
    shapes = np.array([[0.002], [1.0], [2.5], [300.0]])
    peer = stats.gamma(shapes, scale=0.25)
    x = np.concatenate([peer.ppf(TAILS), peer.isf(TAILS)], axis=1).clip(1e-305)

    def tails(rate):
        return gamma(jnp.stack([shapes, jnp.full((4, 1), -rate)], -1))._log_tails(x)

    (below, above), (_, slope) = run(lambda rate: jax.jvp(tails, (rate,), (1.0,)), 4.0)
    assert_allclose([below, above], [peer.logcdf(x), peer.logsf(x)], 1e-10, 1e-10)
    assert_allclose(slope, -np.exp(peer.logpdf(x) + np.log(x / 4) - peer.logsf(x)), 1e-8, 1e-12)


def test_draws_follow_the_law(gamma, run):
    draws = run(lambda eta: gamma(eta).sample(0, DRAWS), np.array([0.4, -3.0]))
    assert stats.kstest(draws, stats.gamma(0.4, scale=1 / 3).cdf).pvalue > LEVEL


def test_two_narrow_peaks_with_kinks(run):
    """Equal Laplace peaks at -300 and 70, which the first panels are far too coarse to see."""

    @broadcasting
    def measure():
        def log_prob(x):
            return jnp.logaddexp(-abs(x + 300) * 100, -abs(x - 70) * 100) + np.log(25)

        axis = Line(log_prob, lambda x: abs(log_prob(x)), Interval())
        table = MassTable(axis, axis, deep=True)
        p = np.concatenate([TAILS, 1 - TAILS]), np.concatenate([1 - TAILS, TAILS])
        return table.log_total, table.inverse(*p), table.expect(lambda x: x * x)

    log_total, quantiles, square = run(measure)
    offsets = stats.laplace.ppf(2 * TAILS) / 100
    assert abs(log_total) < 1e-10
    assert_allclose(quantiles, [*(offsets - 300), *(70 - offsets)], 1e-12)
    assert_allclose(square, (300**2 + 70**2) / 2 + 2e-4, 1e-10)


def test_a_heavy_tail_of_whole_numbers(run):
    k = np.array([1, 50, 1e6, 1e14, 1e30])

    @broadcasting
    def measure():
        axis = Lattice(lambda k: -2.5 * jnp.log(k), jnp.log, Integers(1, np.inf))
        table = MassTable(axis, axis, deep=True)
        above = table.log_tails(k)[1]
        back = table.inverse(-jnp.expm1(above), jnp.exp(above))
        return above, back, table.expect(jnp.log), table.expect(jnp.square)

    above, back, mean_log, square = run(measure)
    assert_allclose(back, k, 1e-12)
    assert_allclose(above, np.log(special.zeta(2.5, k + 1) / special.zeta(2.5)), 1e-12)
    slope = (special.zeta(2.5 + 1e-5) - special.zeta(2.5 - 1e-5)) / 2e-5
    assert_allclose([mean_log, square], [-slope / special.zeta(2.5), np.inf], 1e-8)


def test_in_a_model(gamma, run):
    x = np.array([0.5, 2.0, 1.1])
    prior = {"a": dist.Exponential(), "b": dist.Exponential()}
    model = js.Model(lambda p, data: gamma([p["a"], -p["b"]]), prior)
    found = run(lambda p: model.log_likelihood(p, x), {"a": 2.0, "b": 3.0})
    assert_allclose(found, stats.gamma(2, scale=1 / 3).logpdf(x).sum(), 1e-13)


def test_a_family_of_vectors(run):
    rates = dist.ExponentialFamily(
        lambda x: x, 0.0, lambda eta: -jnp.log(-eta).sum(), Vectors(Positive()), event_shape=2
    )
    eta, peer = np.array([-2.0, -5.0]), stats.expon(scale=[0.5, 0.2])
    found = run(lambda eta: [rates(eta).log_prob([1, 2]), rates(eta).entropy()], eta)
    assert_allclose(found, [peer.logpdf([1, 2]).sum(), peer.entropy().sum()], 1e-13)


def test_a_wrong_log_partition_is_caught():
    with pytest.raises(ValueError, match=r"does not normalise.* -0.6 it is 0.91.* needs 0.79"):
        dist.ExponentialFamily(
            lambda k: k, 0.0, lambda eta: -1.79 * jnp.log(-eta), Integers(0, None)
        )
    with pytest.raises(ValueError, match=r"no density exists.*domain="):
        dist.ExponentialFamily(
            lambda x: x[0], 0.0, lambda eta: 1 / eta, Vectors(Positive()), event_shape=1
        )
    with pytest.raises(ValueError, match="finite and convex"):
        dist.ExponentialFamily(lambda x: x, 0.0, lambda eta: jnp.log(-eta), Positive())


def test_refusals(gamma):
    for natural in [2.0, 1.0], [-0.5, -1.0]:
        with pytest.raises(ValueError, match="outside the family's domain"):
            gamma(natural)
    with pytest.raises(ValueError, match="must end in 2"):
        gamma([1.0, -1.0, 0.0])
    with pytest.raises(ValueError, match="log_partition must return one number"):
        dist.ExponentialFamily(lambda x: [x, x * x], 0.0, jnp.exp)
    with pytest.raises(TypeError, match=r"must come from dist\.support"):
        dist.ExponentialFamily(jnp.log, 0.0, jnp.exp, (0, 1))
    with pytest.raises(ValueError, match="event_shape"):
        dist.ExponentialFamily(jnp.log, 0.0, jnp.sum, Vectors(Positive()))
