"""What all distributions share: shapes, masks, invalid parameters, and subclassing."""

import subprocess
import sys
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from jaxstat import dist

COLUMN, ROW = np.array([[1.0], [2.0]]), np.array([3.0, 4.0, 5.0])
HALVES = dist.Categorical([0.5, 0.5])


@pytest.mark.parametrize(
    ("law", "batch", "event"),
    [
        (dist.Normal(COLUMN, ROW), (2, 3), ()),
        (dist.StudentT(ROW, COLUMN), (2, 3), ()),
        (dist.HalfStudentT(ROW, COLUMN), (2, 3), ()),
        (dist.LogNormal(COLUMN, ROW), (2, 3), ()),
        (dist.Gamma(COLUMN, ROW), (2, 3), ()),
        (dist.Beta(COLUMN, ROW), (2, 3), ()),
        (dist.Uniform(COLUMN, ROW), (2, 3), ()),
        (dist.TruncatedNormal(COLUMN, low=ROW), (2, 3), ()),
        (dist.Weibull(COLUMN, ROW), (2, 3), ()),
        (dist.InverseGamma(COLUMN, ROW), (2, 3), ()),
        (dist.VonMises(COLUMN, ROW), (2, 3), ()),
        (dist.PowerLaw(COLUMN, 1, ROW), (2, 3), ()),
        (dist.Binomial(ROW, logits=COLUMN), (2, 3), ()),
        (dist.NegativeBinomial(ROW, logits=COLUMN), (2, 3), ()),
        (dist.Categorical(logits=COLUMN * ROW).expand((3, 2)), (3, 2), ()),
        (dist.TruncatedDistribution(dist.Poisson(COLUMN), high=ROW), (2, 3), ()),
        (dist.MixtureSameFamily(HALVES, dist.Normal(COLUMN.T, ROW[:, None])), (3,), ()),
        (dist.Poisson(ROW).expand((2, 3)), (2, 3), ()),
        (dist.Bernoulli(logits=COLUMN).mask(ROW > 3), (2, 3), ()),
        (dist.Dirichlet(ROW).expand(2), (2,), (3,)),
        (dist.MultivariateNormal(COLUMN * ROW, np.eye(3)), (2,), (3,)),
    ],
)
def test_shapes(law, batch, event):
    def shapes():
        draws = law.sample(0, 4)
        quantile = law.mean if event else law.icdf(law.cdf(0.5))
        return draws, law.log_prob(draws), law.log_prob(jnp.ones(event)), law.variance, quantile

    assert (law.batch_shape, law.event_shape) == (batch, event)
    expected = [(4, *batch, *event), (4, *batch), batch, batch + event, batch + event]
    assert [array.shape for array in jax.eval_shape(shapes)] == expected


def test_broadcasting_and_vmap_agree(run):
    def both(x):
        mapped = jax.vmap(lambda loc: dist.Normal(loc, ROW).log_prob(x))(COLUMN[:, 0])
        return mapped, dist.Normal(COLUMN, ROW).log_prob(x)

    for found in run(both, 0.3):
        assert_allclose(found, stats.norm(COLUMN, ROW).logpdf(0.3), 1e-12)


def test_expanded_copies_are_independent(run):
    draws = run(lambda: dist.Normal(0, 1).expand(2).sample(0, 4000))
    assert abs(np.corrcoef(draws.T)[0, 1]) < 4 / np.sqrt(4000)


@pytest.mark.parametrize(
    ("make", "y", "peer", "slope"),
    [
        (lambda a: dist.Normal(a, 1), 3.0, stats.norm(2).logpdf, 1.0),
        (dist.Poisson, 3.0, stats.poisson(2).logpmf, 0.5),
        (lambda a: dist.Uniform(0, a), 1.0, stats.uniform(0, 2).logpdf, -0.5),
        (lambda a: dist.Bernoulli(a / 2), 1.0, stats.bernoulli(1).logpmf, 0.5),
    ],
)
def test_masked_values_reach_neither_value_nor_gradient(make, y, peer, slope, run):
    def total(a):
        return make(a).mask([True, False, False]).log_prob([y, np.nan, -7.5]).sum()

    assert_allclose(run(jax.value_and_grad(total), 2.0), [peer(y), slope], 1e-12, 1e-15)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda a: dist.Normal(0, a), "^Normal's scale .* -1"),
        (lambda a: dist.StudentT(a), "^StudentT's df"),
        (dist.HalfNormal, "^HalfNormal's scale"),
        (lambda a: dist.LogNormal(0, a), "^LogNormal's scale"),
        (lambda a: dist.TruncatedNormal(0, a, low=0), "^TruncatedNormal's scale"),
        (lambda a: dist.TruncatedNormal(low=0, high=a), "low must be below high"),
        (lambda a: dist.Uniform(0, a), "low must be below high"),
        (lambda a: dist.Gamma(a / 2), "concentration"),
        (dist.Exponential, "rate"),
        (lambda a: dist.Beta(2, a / 2), "concentration0"),
        (dist.Poisson, "rate"),
        (dist.Bernoulli, "probs"),
        (dist.Chi2, "^Chi2's df"),
        (lambda a: dist.InverseGamma(a / 2), "concentration"),
        (lambda a: dist.Laplace(0, a), "scale"),
        (lambda a: dist.Weibull(1, a), "concentration"),
        (lambda a: dist.VonMises(0, a), "concentration"),
        (lambda a: dist.LogUniform(a, 2), "ends above 0"),
        (lambda a: dist.PowerLaw(a, 0, 2), "alpha > -1"),
        (lambda a: dist.Binomial(a, 0.5), "total_count"),
        (lambda a: dist.Geometric(a + 1, start=0), r"probs must be in \(0, 1\]"),
        (lambda a: dist.NegativeBinomial(2, -a), r"probs must be in \[0, 1\)"),
        (lambda a: dist.Categorical([a, 1 - a]), "probs"),
        (lambda a: dist.TruncatedDistribution(dist.Gamma(a), 0, 2), "concentration"),
        (lambda a: dist.Censored(dist.Normal(), 0, a), "low must be below high"),
        (lambda a: dist.MixtureSameFamily(HALVES, dist.Exponential([1, a])), "rate"),
    ],
)
def test_an_invalid_parameter_raises_or_when_traced_gives_nan(make, message, run):
    with pytest.raises(ValueError, match=message):
        make(-1.0)

    def answers(a):
        law = make(a)
        return law.log_prob(0.0), law.log_prob(1.0), law.cdf(0.5)

    assert np.isnan(run(answers, -1.0)).all()


def test_an_invalid_traced_scale_spoils_draws_tails_and_quantiles(run):
    def answers(scale):
        law = dist.Normal(0, scale)
        return law.sample(0), law.cdf(1.0), law.icdf(0.3), law.mean, law.pull_back(jnp.ones(()))[1]

    assert np.isnan(run(answers, -1.0)).all()


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda: dist.Normal(np.nan), ValueError, "loc"),
        (lambda: dist.Normal([1, 2], ROW), ValueError, r"loc has shape \(2,\), scale .* \(3,\)"),
        (lambda: dist.Normal(ROW).expand(2), ValueError, "cannot expand"),
        (lambda: dist.Normal(ROW).mask([True, False]), ValueError, r"mask of shape \(2,\)"),
        (lambda: dist.Normal().mask(True).pull_back(0.0), TypeError, "part of a prior"),
        (lambda: dist.Uniform(0, np.inf), ValueError, "dist.Flat"),
        (lambda: dist.Flat([0, -np.inf]), ValueError, "all finite or all infinite"),
        (lambda: dist.Flat().sample(0), TypeError, "improper"),
        (lambda: dist.Flat().mean, NotImplementedError, "Flat has no"),
        (lambda: dist.Uniform().fisher_information(), NotImplementedError, "only its support"),
        (lambda: dist.Geometric(0.5), TypeError, "start=1 to count the trials"),
        (lambda: dist.Binomial(2.5, 0.5), ValueError, "total_count must be in the whole"),
        (lambda: dist.Categorical([0.5, 0.6]), ValueError, "sum to 1"),
        (lambda: dist.Dirichlet([1, 2]).cdf([0.5, 0.5]), NotImplementedError, "no cdf"),
        (dist.Bernoulli, TypeError, "either probs or logits"),
    ],
)
def test_refusals(action, error, message):
    with pytest.raises(error, match=message):
        action()


class Rayleigh(dist.Distribution):
    parameters: ClassVar = {"scale": dist.support.Positive()}
    support: ClassVar = dist.support.Positive()
    scale: float

    def _log_prob(self, x):
        return jnp.log(x / self.scale**2) - 0.5 * (x / self.scale) ** 2

    def _log_tails(self, x):
        hazard = 0.5 * (x / self.scale) ** 2
        return jax.nn.log1mexp(hazard), -hazard


def test_a_users_subclass_gains_the_whole_protocol(run):
    peer, x = stats.rayleigh(scale=2), np.array([-1, 0.5, 3])
    found = run(lambda law: (law.expand(3).log_prob(x), law.cdf(x), law.isf(0.2)), Rayleigh(2.0))
    assert_allclose(np.hstack(found), np.hstack([peer.logpdf(x), peer.cdf(x), peer.isf(0.2)]), 1e-9)
    mean, entropy, draws = run(
        lambda law: (law.mean, law.entropy(), law.sample(0, 999)), Rayleigh(2.0)
    )
    assert_allclose([mean, entropy], [peer.mean(), peer.entropy()], 1e-9)
    assert stats.kstest(draws, peer.cdf).pvalue > 1e-4
    assert np.isnan(run(lambda scale: Rayleigh(scale).log_prob(1.0), -2.0))
    with pytest.raises(ValueError, match="Rayleigh's scale"):
        Rayleigh(-2.0)


def test_a_users_class_sees_a_changed_global():
    stretch = [1.0]

    class Stretched(dist.Exponential):
        def _log_prob(self, x):
            return super()._log_prob(x / stretch[0]) - np.log(stretch[0])

    law = Stretched().expand(1)
    assert_allclose(law.log_prob(1.0), -1)
    stretch[0] = 2.0
    assert_allclose(law.log_prob(1.0), stats.expon(scale=2).logpdf(1))


def test_input_as_people_have_it():
    law, peer = dist.Gamma(pd.Series([1, 2]), np.float32(1)), stats.gamma([1, 2])
    for x in [1, 2], (1, 2), pd.Series([1, 2]), np.array([1, 2], np.float32), jnp.array([1, 2]):
        assert_allclose(law.log_prob(value=x), peer.logpdf([1, 2]), 1e-13)


def test_importing_makes_no_array_and_constructing_compiles_nothing(pytestconfig):
    script = """
import jax, numpy as np, jaxstat as js
from jaxstat import dist
assert not jax.live_arrays()
events = []
jax.monitoring.register_event_duration_secs_listener(lambda name, *_, **__: events.append(name))
js.Model(lambda p: 0.0, [
    dist.HalfStudentT(3, 1), dist.Beta(1, 2), dist.Periodic(), dist.TruncatedNormal(low=0),
    dist.Dirichlet([1, 2]), dist.MultivariateNormal(0, np.eye(2)), dist.Exponential(),
    dist.Ordered(dist.LogNormal([0, 0])), dist.Conditional(lambda p: dist.Uniform(0, p[0])),
])
dist.Poisson([1, 2]).mask([1, 0])
assert not any("backend_compile" in name for name in events)
jax.numpy.ones(3) + 1
assert any("backend_compile" in name for name in events)
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=pytestconfig.rootpath)


def test_work_follows_the_precision_flag(run):
    def answers():
        law = dist.Beta(2.5, 1)
        return jnp.stack([law.log_prob(0.5), law.icdf(0.3), dist.Poisson(3).log_prob(2)])

    with jax.enable_x64(False):
        found = run(answers)
    peer = stats.beta(2.5, 1)
    assert found.dtype == np.float32
    expected = [peer.logpdf(0.5), peer.ppf(0.3), stats.poisson(3).logpmf(2)]
    assert_allclose(found, expected, rtol=0, atol=32 * np.finfo(np.float32).eps)
