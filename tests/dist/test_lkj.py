"""The LKJ laws, against the paper's normaliser, beta marginals and autodiff's Jacobians."""

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxstat as js
from jaxstat import dist

SIZE, DRAWS, LEVEL = 4, 4000, 1e-4
BELOW = np.tril_indices(SIZE, -1)


def log_normalizer(eta):
    """Equation 16 of Lewandowski, Kurowicka and Joe."""
    shapes = [(SIZE - k, eta + mp.mpf(SIZE - k - 1) / 2) for k in range(1, SIZE)]
    return sum(n * ((2 * eta - 2 + n) * mp.log(2) + mp.log(mp.beta(b, b))) for n, b in shapes)


@pytest.fixture(autouse=True)
def _digits():
    with mp.workdps(50):
        yield


def test_density_entropy_and_information(run):
    etas = np.array([0.01, 1.0, 3.5, 1e9])
    pattern = np.array([[0, 3, -2, 1], [3, 0, 4, 0], [-2, 4, 0, -1], [1, 0, -1, 0]]) / 10
    matrices = np.eye(SIZE) + pattern * np.array([1, 1, 1, 1e-4])[:, None, None]
    law = dist.LKJ(SIZE, etas)
    wrong = [np.eye(SIZE) + 4 * pattern, 2 * np.eye(SIZE), np.tril(matrices[0]), np.nan * pattern]
    log_prob, entropy, information, outside = run(
        lambda: (
            law.log_prob(matrices),
            law.entropy(),
            law.fisher_information()["concentration", "concentration"],
            dist.LKJ(SIZE).log_prob(wrong),
        )
    )
    for i, eta in enumerate(map(mp.mpf, etas)):
        value, slope, curvature = mp.diffs(log_normalizer, eta, 2)
        expected = (eta - 1) * mp.log(mp.det(mp.matrix(matrices[i]))) - value
        assert_allclose(log_prob[i], float(expected), 1e-12)
        assert_allclose(entropy[i], float(value - (eta - 1) * slope), 1e-12)
        assert_allclose(information[i], float(curvature), 1e-6 if eta > 1e3 else 1e-12)
    assert_allclose(outside, [-np.inf, -np.inf, -np.inf, np.nan])


@pytest.mark.parametrize("kind", [dist.LKJ, dist.LKJCholesky])
def test_coordinates(kind, run):
    """The density of the coordinates is the law's, times the Jacobian that autodiff finds."""
    law, u = kind(SIZE, 0.7), np.array([0.3, -1.2, 0.0, 2.0, 0.5, -0.4])

    def everything(u):
        (x, log_jacobian), support = law.support.constrain(u), law.support
        jacobian = jax.jacfwd(lambda u: support.constrain(u)[0][BELOW])(u)
        densities = law.pull_back(u)[1], law.log_prob(x) + log_jacobian
        return densities, log_jacobian, jacobian, support.unconstrain(x)

    densities, log_jacobian, jacobian, back = run(everything, u)
    assert_allclose(*densities, 1e-12)
    assert_allclose(log_jacobian, np.linalg.slogdet(jacobian)[1], 1e-12)
    assert_allclose(back, u, atol=1e-12)


def test_draws_and_moments(run):
    eta = 0.8
    law, factors = dist.LKJ(SIZE, eta), dist.LKJCholesky(SIZE, eta)
    draws, log_prob, entropy, moments = run(
        lambda: (
            law.sample(0, DRAWS),
            factors.log_prob(factors.sample(1, DRAWS)),
            factors.entropy(),
            [law.mean, law.variance, law.skewness, law.kurtosis, law.moment(6)],
        )
    )
    shape = eta - 1 + SIZE / 2
    marginal = stats.beta(shape, shape, loc=-1, scale=2)
    for column in draws[:, *BELOW].T:
        assert stats.kstest(column, marginal.cdf).pvalue > LEVEL
    assert (draws == draws.mT).all() and (np.einsum("nii->ni", draws) == 1).all()
    assert_allclose([x[2, 1] for x in moments], [*marginal.stats("mvsk"), marginal.moment(6)])
    assert_allclose([x[1, 1] for x in moments], [1, 0, np.nan, np.nan, 1])
    assert abs(log_prob.mean() + entropy) < 4 * log_prob.std() / DRAWS**0.5


def test_moments_of_the_factor(run):
    etas = np.array([1e-3, 2.0, 1e7])
    law = dist.LKJCholesky(SIZE, etas)
    found = np.array(run(lambda: [law.mean, law.variance, law.skewness, law.kurtosis]))
    for i, eta in enumerate(map(mp.mpf, etas)):
        for row in range(1, SIZE):
            a, b = eta + (SIZE - 1 - row) / 2, mp.mpf(row) / 2
            m1, m2, m3, m4 = (mp.beta(a + n / 2, b) / mp.beta(a, b) for n in range(1, 5))
            variance, third = m2 - m1**2, m3 - 3 * m1 * m2 + 2 * m1**3
            fourth = m4 - 4 * m1 * m3 + 6 * m1**2 * m2 - 3 * m1**4
            expected = [m1, variance, third / variance**1.5, fourth / variance**2 - 3]
            assert_allclose(found[:, i, row, row], np.array(expected, float), 1e-10)
    assert_allclose(found[1, :, 2, 0], 1 / (2 * etas + SIZE - 1))
    assert_allclose(found[:2, :, 0, 2], 0)


def test_sampling_the_prior_gives_its_moments_back():
    prior = {"matrix": dist.LKJ(3, 0.7), "factor": dist.LKJCholesky(3, 2.0)}
    posterior = js.sample(js.Model(lambda p: 0.0, prior), key=0)
    assert posterior.ok
    summary = posterior.summary()
    assert "nan" not in repr(summary)
    for name, law in prior.items():
        found, (mean, variance) = summary[name], jax.jit(lambda x: (x.mean, x.variance))(law)
        assert np.all(abs(found["mean"] - mean) <= 4.5 * np.nan_to_num(found["mcse_mean"]))
        assert np.all(abs(found["sd"] - np.sqrt(variance)) <= 4.5 * found["mcse_sd"])


def test_refusals(run):
    with pytest.raises(ValueError, match="dimension must be at least 2"):
        dist.LKJ(1)
    with pytest.raises(TypeError, match="dimension must be an integer"):
        dist.LKJCholesky(2.5)
    with pytest.raises(ValueError, match="concentration must be in"):
        dist.LKJ(3, 0)
    assert np.isnan(run(lambda eta: dist.LKJ(3, eta).log_prob(jnp.eye(3)), -0.1))
