"""The maps from unconstrained coordinates, against automatic differentiation."""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from jaxstat import dist


class ExponentialPair(dist.Distribution):
    support: ClassVar = dist.support.Vectors(dist.support.Positive())
    event_shape: ClassVar = (2,)

    def _log_prob(self, x):
        return -x.sum(-1)

    def _sample(self, key, shape):
        return jax.random.exponential(key, (*shape, 2))


LAWS = {
    "line": dist.StudentT(3, 1, 2).expand(2),
    "half": dist.HalfCauchy([1, 2]),
    "log normal": dist.LogNormal(1, 2),
    "gamma": dist.Gamma([0.5, 3], 2),
    "exponential": dist.Exponential(2),
    "beta": dist.Beta(2, 0.5).expand(2),
    "interval": dist.Uniform([-1, 0], 3),
    "below": dist.TruncatedNormal(high=-1),
    "above": dist.Flat(low=2),
    "circle": dist.Periodic(-3, 3),
    "normal vector": dist.MultivariateNormal([1, 2], [[2, 1], [1, 3]]),
    "positive vector": ExponentialPair().expand(3),
    "simplex": dist.Dirichlet([0.5, 2, 3]).expand(2),
    "ordered": dist.Ordered(dist.Normal().expand(3)),
    "ordered below": dist.Ordered(dist.TruncatedNormal(high=1).expand(3)),
    "ordered interval": dist.Ordered(dist.Beta(2, 3).expand((2, 3))),
}


@pytest.mark.parametrize("law", LAWS.values(), ids=LAWS)
def test_unconstrained_coordinates(law, run):
    support = law.support
    u = np.random.default_rng(0).uniform(-1, 1, support.free_shape(law.shape))

    def free_entries(u):
        x = support.constrain(u)[0]
        return x if x.shape == u.shape else x[..., :-1]

    def everything(u):
        x, log_jacobian = support.constrain(u)
        with jax.numpy_rank_promotion("allow"):
            typical = jnp.stack([law.typical(0 * u + offset) for offset in (-1, 0, 1)])
        found = support.unconstrain(x), log_jacobian.sum(), law.pull_back(u), typical
        return found, x, law.log_prob(x).sum(), jax.jacfwd(free_entries)(u)

    with jax.numpy_rank_promotion("allow"):
        (back, log_jacobian, pulled, typical), x, log_prob, jacobian = run(everything, u)
    expected = np.linalg.slogdet(jacobian.reshape(u.size, u.size))[1]
    assert support.contains(x).all()
    assert_allclose(back, u, 1e-9)
    assert_allclose(log_jacobian, expected, 1e-9, 1e-14)
    assert_allclose(pulled[0], x, 1e-12)
    assert_allclose(pulled[1], log_prob + expected, 1e-9)
    assert typical.shape == (3, *u.shape) and np.isfinite(typical).all()


@pytest.mark.parametrize(
    ("law", "peer"),
    [
        (dist.Normal(1e5, 0.01), stats.norm(1e5, 0.01)),
        (dist.HalfNormal(1e-4), stats.halfnorm(0, 1e-4)),
        (dist.LogNormal(8, 0.1), stats.lognorm(0.1, scale=np.exp(8))),
        (dist.Gamma(400, 2), stats.gamma(400, scale=0.5)),
        (dist.Beta(300, 20), stats.beta(300, 20)),
        (dist.Uniform(10, 80), stats.uniform(10, 70)),
        (dist.TruncatedNormal(500, 2, low=0), stats.truncnorm(-250, np.inf, 500, 2)),
        (dist.TruncatedNormal(0, 50, low=0, high=1), stats.truncnorm(0, 0.02, 0, 50)),
    ],
)
def test_typical_values_span_the_bulk(law, peer, run):
    x = run(lambda offset: law.support.constrain(law.typical(offset))[0], np.array([-1.0, 1.0]))
    low, high = peer.cdf(x)
    assert 0.01 < low < 0.5 < high < 0.99


def test_a_circle_wraps(run):
    x, _ = run(dist.Periodic(1, 3).pull_back, np.array([0.5, 7.25]))
    assert_allclose(x, [2.5, 1.25])


def test_pull_back_outlasts_rounding_in_the_value(run):
    # The value rounds to 1; the density of the logit is sigmoid(u)^2 sigmoid(-u)^2 / B(2, 2).
    assert_allclose(run(dist.Beta(2, 2).pull_back, 50.0)[1], np.log(6) - 100, 1e-12)
