"""Every law on the line or the whole numbers against SciPy: at its edges, and its summaries."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

from jaxstat import dist

PROBABILITIES = np.array([1e-5, 0.013, 0.21, 0.5, 0.77, 0.999])
TAILS = {"cdf": "cdf", "sf": "sf", "log_cdf": "logcdf", "log_sf": "logsf"}
FREQUENCIES = np.array([0.0, -0.7, 2.5])
EXPONENTS = np.array([0.0, -0.2, 0.1])


class HalfT(stats.rv_continuous):
    def _pdf(self, x, df):
        return 2 * stats.t.pdf(x, df)

    def _cdf(self, x, df):
        return special.fdtr(1, df, x**2)

    def _sf(self, x, df):
        return 2 * stats.t.sf(x, df)

    def _ppf(self, p, df):
        return np.sqrt(special.fdtri(1, df, p))


class Sine(stats.rv_continuous):
    def _pdf(self, x):
        return np.sin(np.minimum(x, np.pi - x)) / 2

    def _cdf(self, x):
        return np.sin(x / 2) ** 2

    def _ppf(self, p):
        return 2 * np.arcsin(np.sqrt(p))


def categorical(*weights):
    return stats.rv_discrete(values=(range(len(weights)), np.array(weights) / sum(weights)))


# Each law, and SciPy's as a function of its free parameters.
CASES = {
    "normal": (dist.Normal(1, 2), stats.norm),
    "laplace": (dist.Laplace(1, 2), stats.laplace),
    "cauchy": (dist.Cauchy(1, 2), stats.cauchy),
    "student": (dist.StudentT(9.5, 1, 2), stats.t),
    "half normal": (dist.HalfNormal(2), lambda scale: stats.halfnorm(0, scale)),
    "half cauchy": (dist.HalfCauchy(2), lambda scale: stats.halfcauchy(0, scale)),
    "half student": (dist.HalfStudentT(9, 2), lambda df, scale: HalfT(a=0)(df, scale=scale)),
    "log normal": (dist.LogNormal(0.5, 0.4), lambda m, s: stats.lognorm(s, scale=np.exp(m))),
    "weibull": (dist.Weibull(2, 1.5), lambda scale, k: stats.weibull_min(k, scale=scale)),
    "gamma": (dist.Gamma(1.6, 3), lambda a, rate: stats.gamma(a, scale=1 / rate)),
    "chi2": (dist.Chi2(5), stats.chi2),
    "inverse gamma": (dist.InverseGamma(9, 3), lambda a, b: stats.invgamma(a, scale=b)),
    "exponential": (dist.Exponential(3), lambda rate: stats.expon(scale=1 / rate)),
    "beta": (dist.Beta(2.5, 4), stats.beta),
    "uniform": (dist.Uniform(-1, 3), lambda: stats.uniform(-1, 4)),
    "log uniform": (dist.LogUniform(0.5, 8), lambda: stats.loguniform(0.5, 8)),
    "power law": (dist.PowerLaw(1.5, 0, 3), lambda alpha: stats.powerlaw(alpha + 1, scale=3)),
    "pareto": (dist.PowerLaw(-9, 2), lambda alpha: stats.pareto(-alpha - 1, scale=2)),
    "sine": (dist.Sine(), lambda: Sine(a=0, b=np.pi)),
    "cosine": (dist.Cosine(), lambda: Sine(a=0, b=np.pi)(loc=-np.pi / 2)),
    "cut normal": (
        dist.TruncatedNormal(1, 2, low=2, high=6),
        lambda m, s: stats.truncnorm((2 - m) / s, (6 - m) / s, m, s),
    ),
    "poisson": (dist.Poisson(14.5), stats.poisson),
    "bernoulli": (dist.Bernoulli(0.3), stats.bernoulli),
    "logits": (dist.Bernoulli(logits=-0.8), lambda logit: stats.bernoulli(special.expit(logit))),
    "binomial": (dist.Binomial(12, 0.7), lambda p: stats.binom(12, p)),
    "trials": (dist.Geometric(0.3, start=1), stats.geom),
    "failures": (dist.Geometric(logits=0.4, start=0), lambda u: stats.geom(special.expit(u), -1)),
    "negative binomial": (dist.NegativeBinomial(3.5, 0.4), lambda n, p: stats.nbinom(n, 1 - p)),
    "categorical": (dist.Categorical([0.15, 0.45, 0.4]), categorical),
    "softmax": (dist.Categorical(logits=np.sin(np.arange(20))), lambda *u: categorical(*np.exp(u))),
}


def cases(*slow):
    """Some are slow to compile, as what is asked of them comes by quadrature."""
    marked = [pytest.param(name, marks=[pytest.mark.slow] * (name in slow)) for name in CASES]
    return pytest.mark.parametrize("case", marked, indirect=True)


@pytest.fixture
def case(request):
    law, family = CASES[request.param]
    free = np.hstack([[], *law.free_parameters().values()])
    return SimpleNamespace(law=law, family=family, free=free, peer=family(*free))


def log_density(peer, x):
    with np.errstate(all="ignore"):
        return peer.logpmf(x) if hasattr(peer, "pmf") else peer.logpdf(x)


def nodes(peer):
    """Points and weights for expectations: SciPy's density on Gauss-Legendre panels."""
    if hasattr(peer, "pmf"):
        x = np.arange(peer.support()[0], min(peer.support()[1], 300) + 1)
        return x, peer.pmf(x)
    tails = np.geomspace(1e-30, 0.5, 120)
    with np.errstate(all="ignore"):
        edges = np.unique([*peer.ppf(tails), *peer.isf(np.maximum(tails, 1e-15))])
    if peer.support()[1] == np.inf:
        edges = np.append(edges, edges[-1] * np.geomspace(1.1, 1e4, 40))
    x, weights = np.polynomial.legendre.leggauss(20)
    half = np.diff(edges)[:, None] / 2
    x = (edges[:-1, None] + half * (1 + x)).ravel()
    with np.errstate(all="ignore"):
        weights = (half * weights).ravel() * peer.pdf(x)
    return x[weights > 0], weights[weights > 0]


@cases("cut normal", "half student", "chi2", "inverse gamma", "negative binomial")
def test_density_tails_and_quantiles_inside_and_outside_the_support(case, run):
    peer = case.peer
    inside, (low, high) = peer.ppf(PROBABILITIES), peer.support()
    x = np.array([*inside, inside[3] + 0.25, low, high, low - 1, high + 1, np.inf, -np.inf, np.nan])
    p = np.array([*PROBABILITIES, 0, 1, -0.1, 1.1, np.nan])

    def everything(law, x, p):
        answers = {name: getattr(law, name)(x) for name in ("log_prob", *TAILS)}
        return answers | {"icdf": law.icdf(p), "isf": law.isf(p)}

    found = run(everything, case.law, x, p)
    expected = np.where(np.isinf(x), -np.inf, log_density(peer, x))
    assert_allclose(found["log_prob"], expected, 1e-9, 1e-14)
    for ours, theirs in TAILS.items():
        with np.errstate(all="ignore"):
            assert_allclose(found[ours], getattr(peer, theirs)(x), 1e-9, 1e-14, err_msg=ours)
    # SciPy puts a discrete law's lowest quantile one below its support.
    assert_allclose(found["icdf"], np.maximum(peer.ppf(p), low), 1e-9, 1e-14)
    assert_allclose(found["isf"], np.maximum(peer.isf(p), low), 1e-9, 1e-14)


@cases(
    "weibull",
    "log uniform",
    "power law",
    "pareto",
    "sine",
    "cosine",
    "cut normal",
    "binomial",
    "negative binomial",
)
def test_moments_entropy_and_information(case, run):
    def everything(law):
        moments = [law.mean, law.variance, law.skewness, law.kurtosis, law.moment(3)]
        return moments, law.entropy(), law.fisher_information().values if case.free.size else None

    moments, entropy, information = run(everything, case.law)
    x, weights = nodes(case.peer)
    if isinstance(case.law, dist.Cauchy | dist.HalfCauchy):
        assert not np.isfinite(moments).any()
    else:
        mean = weights @ x
        variance, third, fourth = (weights @ (x - mean) ** order for order in (2, 3, 4))
        shapes = third / variance**1.5, fourth / variance**2 - 3
        assert_allclose(moments, [mean, variance, *shapes, weights @ x**3], 1e-8, 1e-10)
    assert_allclose(entropy, -weights @ log_density(case.peer, x), 1e-9)
    if case.free.size:
        steps = 1e-5 * np.eye(case.free.size)
        ahead, behind = (
            np.array([log_density(case.family(*case.free + step), x) for step in sign * steps])
            for sign in (1, -1)
        )
        scores = (ahead - behind) / 2e-5
        assert_allclose(information, (weights * scores) @ scores.T, 1e-6, 1e-9)


@cases(
    "student",
    "half normal",
    "half cauchy",
    "half student",
    "weibull",
    "inverse gamma",
    "beta",
    "log uniform",
    "power law",
    "pareto",
    "cut normal",
)
def test_characteristic_and_moment_generating_functions(case, run):
    def both(law):
        return law.characteristic_function(FREQUENCIES), law.moment_generating_function(EXPONENTS)

    characteristic, generating = run(both, case.law)
    x, weights = nodes(case.peer)
    expected = np.exp(1j * np.outer(FREQUENCIES, x)) @ weights
    if isinstance(case.law, dist.Cauchy | dist.HalfCauchy):
        # These decay too slowly for panels, so QUADPACK's Fourier rule takes each half line.
        for i, t in enumerate(FREQUENCIES[1:], 1):
            expected[i] = sum(
                unit * integrate.quad(pdf, 0, np.inf, weight=weight, wvar=sign * t)[0]
                for sign, pdf in [(1, case.peer.pdf), (-1, lambda x: case.peer.pdf(-x - 1e-300))]
                for unit, weight in [(1, "cos"), (1j, "sin")]
            )
    assert_allclose(characteristic, expected, 0, 1e-8)

    two_heavy_tails = dist.Cauchy | dist.StudentT
    heavy = dist.HalfCauchy | dist.HalfStudentT | dist.LogNormal | dist.InverseGamma
    heavy_above = isinstance(case.law, heavy) or case.law is CASES["pareto"][0]
    diverges = (EXPONENTS != 0) & (
        isinstance(case.law, two_heavy_tails) | heavy_above * (EXPONENTS > 0)
    )
    with np.errstate(over="ignore"):
        expected = np.exp(np.outer(EXPONENTS, x) + np.log(weights)).sum(1)
    assert_allclose(generating, np.where(diverges, np.inf, expected), 1e-8)
