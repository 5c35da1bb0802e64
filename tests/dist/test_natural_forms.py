"""The built-in laws' natural parameters, against SciPy's densities."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from jaxstat import dist

MEAN, COVARIANCE = np.array([1.0, -2.0]), np.array([[2.0, 0.9], [0.9, 1.0]])
CASES = [
    (dist.Normal(1.5, 2), stats.norm(1.5, 2).logpdf, 0.7),
    (dist.LogNormal(1.5, 2), stats.lognorm(2, scale=np.exp(1.5)).logpdf, 0.7),
    (dist.HalfNormal(2), stats.halfnorm(scale=2).logpdf, 0.7),
    (dist.Gamma(0.3, 2), stats.gamma(0.3, scale=0.5).logpdf, 0.7),
    (dist.Chi2(5), stats.chi2(5).logpdf, 0.7),
    (dist.InverseGamma(3, 2), stats.invgamma(3, scale=2).logpdf, 0.7),
    (dist.Exponential(2), stats.expon(scale=0.5).logpdf, 0.7),
    (dist.Beta(0.2, 30), stats.beta(0.2, 30).logpdf, 0.7),
    (dist.Dirichlet([1, 0.5, 4]), stats.dirichlet([1, 0.5, 4]).logpdf, [0.2, 0.3, 0.5]),
    (dist.VonMises(1, [3, 40]), stats.vonmises([3, 40], loc=1).logpdf, 0.7),
    (
        dist.MultivariateNormal(MEAN, COVARIANCE),
        stats.multivariate_normal(MEAN, COVARIANCE).logpdf,
        [0.3, 0.1],
    ),
    (dist.Bernoulli(0.3), stats.bernoulli(0.3).logpmf, 1),
    (dist.Binomial([5, 9], logits=1.0), stats.binom([5, 9], special.expit(1)).logpmf, 3),
    (dist.Poisson(2.5), stats.poisson(2.5).logpmf, 3),
    (dist.Geometric(0.3, start=1), stats.geom(0.3).logpmf, 3),
    (dist.NegativeBinomial(2.5, 0.3), stats.nbinom(2.5, 0.7).logpmf, 3),
    (dist.Categorical([0.2, 0.3, 0.5]), lambda k: np.log(0.5), 2),
]


@pytest.mark.parametrize(("law", "peer", "x"), CASES, ids=[type(x[0]).__name__ for x in CASES])
def test_the_form_is_the_law(law, peer, x, run):
    family, natural = dist.natural_form(law)

    # Newton's method is slow to compile, so of the laws that need it only one is matched.
    matched = family.definition.guess_is_exact or isinstance(law, dist.InverseGamma)

    def parts(eta):
        terms = family.statistic(x), family.log_base_measure(x), family.log_partition(eta)
        return *terms, family.match(family.mean(eta)) if matched else eta

    statistic, base, log_partition, back = run(parts, natural)
    product = (natural * statistic).sum(-1) if family.definition.shape else natural * statistic
    assert_allclose(product + base - log_partition, peer(x), 1e-12)
    assert_allclose(back, np.broadcast_to(natural, back.shape), 1e-11, 1e-13)
    member = family.definition.member(family._inward("eta", natural), family.known)
    assert type(member) is type(law)
    assert_allclose(dist.natural_form(member)[1], natural, 1e-13)


def test_the_normal_statistic_is_the_square_then_the_value(run):
    family, natural = dist.natural_form(dist.Normal(3, 2))
    mean, covariance, inverse = run(
        lambda eta: (
            family.mean(eta),
            family.covariance(eta),
            jax.jacrev(family.match)(family.mean(eta)),
        ),
        natural,
    )
    assert_allclose(mean, [3**2 + 2**2, 3], 1e-14)
    assert_allclose(covariance, [[2 * 2**4 + 4 * 3**2 * 2**2, 2 * 3 * 2**2], [24, 2**2]], 1e-14)
    assert_allclose(inverse @ covariance, np.eye(2), atol=1e-12)


def test_rare_events_keep_their_cumulants(run):
    laws = dist.Bernoulli(logits=50.0), dist.NegativeBinomial(1, logits=-50.0)
    forms = list(map(dist.natural_form, laws))
    assert_allclose(run(lambda forms: [f.covariance(eta) for f, eta in forms], forms), np.exp(-50))


def test_characteristic_functions(run):
    s = np.array([0.4, -1.0])
    laws = dist.MultivariateNormal(MEAN, COVARIANCE), dist.Gamma(2.5, 2), dist.VonMises(0, 2)
    points = np.array([0, 0, 0, *s]), np.array([1.5, 0]), np.array([[3.0, 0], [-25, 0]])
    found = run(
        lambda forms: [
            family.characteristic_function(eta, t)
            for (family, eta), t in zip(forms, points, strict=True)
        ],
        list(map(dist.natural_form, laws)),
    )
    assert_allclose(found[0], np.exp(1j * s @ MEAN - s @ COVARIANCE @ s / 2), 1e-13)
    assert_allclose(found[1], special.gamma(2.5 + 1.5j) / special.gamma(2.5) / 2**1.5j, 1e-12)
    assert_allclose(found[2], special.iv(0, [2 + 3j, 2 - 25j]) / special.i0(2), 1e-12)


def test_refusals():
    with pytest.raises(TypeError, match="it got a Cauchy"):
        dist.natural_form(dist.Cauchy())
    with pytest.raises(ValueError, match="are infinite"):
        dist.natural_form(dist.Bernoulli(1.0))
    with pytest.raises(ValueError, match="all alike"):
        dist.natural_form(dist.Normal())[0].match([0.1**2, 0.1])
