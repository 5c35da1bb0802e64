"""The multivariate normal and t, against SciPy, mpmath and closed forms."""

import jax
import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxstat as js
from jaxstat import dist

MEAN, COVARIANCE = np.array([1.0, -2.0]), np.array([[2.0, 0.9], [0.9, 1.0]])
DRAWS, LEVEL = 4000, 1e-4


def problem(size):
    rng = np.random.default_rng(size)
    half = rng.normal(size=(size, size + 3))
    return rng.normal(size=size), half @ half.T


def laws_of(loc, covariance, xp=np):
    factor = xp.linalg.cholesky(covariance)
    return [
        dist.MultivariateNormal(loc, covariance),
        dist.MultivariateNormal(loc, precision_matrix=xp.linalg.inv(covariance)),
        dist.MultivariateNormal(loc, scale_tril=factor),
        dist.MultivariateStudentT(5.5, loc, factor),
    ]


def peers_of(loc, covariance):
    normal = stats.multivariate_normal(loc, covariance)
    return [normal] * 3 + [stats.multivariate_t(loc, covariance, 5.5)]


# Small vectors and large ones take different routes.
@pytest.mark.parametrize("size", [2, 8])
def test_densities_from_host_traced_and_batched_matrices(size, run):
    loc, covariance = problem(size)
    x = 3 * np.random.default_rng(0).normal(size=(2, size))

    def log_probs(traced):
        batched = laws_of(loc, jax.numpy.stack([traced] * 2), jax.numpy)
        return [law.log_prob(x) for law in laws_of(loc, covariance) + batched]

    expected = [peer.logpdf(x) for peer in peers_of(loc, covariance)]
    assert_allclose(run(log_probs, covariance), expected * 2, 1e-11)


@pytest.mark.parametrize("size", [4, 14])
def test_draws_and_the_densities_of_many(size, run):
    loc, covariance = problem(size)

    def both(law):
        return (draws := law.sample(0, DRAWS)), law.log_prob(draws)

    answers = run(lambda laws: list(map(both, laws)), laws_of(loc, covariance)[1::2])
    radial = stats.chi2(size), stats.f(size, 5.5, scale=size)
    for (found, log_prob), whole, peer in zip(
        answers, peers_of(loc, covariance)[2:], radial, strict=True
    ):
        assert_allclose(log_prob, whole.logpdf(found), 1e-11)
        distances = np.sum((found - loc) @ np.linalg.inv(covariance) * (found - loc), axis=1)
        assert stats.kstest(distances, peer.cdf).pvalue > LEVEL


def test_matrices():
    for law, factor in zip(laws_of(MEAN, COVARIANCE), [1, 1, 1, 5.5 / 3.5], strict=True):
        assert_allclose(law.scale_tril, np.linalg.cholesky(COVARIANCE), 1e-13)
        assert_allclose(law.covariance_matrix, factor * COVARIANCE, 1e-13)
        assert_allclose(law.precision_matrix, np.linalg.inv(factor * COVARIANCE), 1e-13)
    heavy = dist.MultivariateStudentT([1, 2], MEAN, np.eye(2))
    assert_allclose(heavy.covariance_matrix[:, 0], [[np.nan, np.nan], [np.inf, np.nan]])


def test_the_joint_density_is_the_marginal_times_the_conditional(run):
    loc, covariance = problem(4)
    x, given, rest = np.array([0.3, -2.0, 1.0, 4.0]), [3, 0], [1, 2]

    def parts(laws):
        return [
            [
                law.marginal(given).log_prob(x[given]),
                law.conditional(given, x[given]).log_prob(x[rest]),
                law.marginal(-1).log_prob(x[3]),
                law.conditional(3, x[3]).log_prob(x[:3]),
            ]
            for law in laws
        ]

    laws = laws_of(loc, covariance)[1:]
    joint = np.array([peer.logpdf(x) for peer in peers_of(loc, covariance)[1:]])
    pair = [p.logpdf(x[given]) for p in peers_of(loc[given], covariance[given][:, given])[1:]]
    last = [p.logpdf(x[3]) for p in peers_of(loc[3:], covariance[3:, 3:])[1:]]
    expected = np.transpose([pair, joint - pair, last, joint - last])
    assert_allclose(run(parts, laws), expected, 1e-11)
    slope = np.linalg.solve(covariance[given][:, given], covariance[given][:, rest])
    for on_host in laws:
        found = on_host.conditional(given, x[given]).loc
        assert_allclose(found, loc[rest] + (x - loc)[given] @ slope, 1e-11)


def test_values_outside_and_invalid_traced_parameters(run):
    def answers(indefinite, full, df):
        laws = [
            dist.MultivariateNormal(MEAN, indefinite),
            dist.MultivariateNormal(MEAN, precision_matrix=indefinite),
            dist.MultivariateNormal(MEAN, jax.numpy.tril(full)),
            dist.MultivariateNormal(MEAN, scale_tril=full),
            dist.MultivariateStudentT(df, MEAN, np.eye(2)),
        ]
        outside = dist.MultivariateNormal(MEAN, COVARIANCE).log_prob([[np.inf, 0], [np.nan, 0]])
        return [(law.log_prob(MEAN), law.mean[0], law.variance[0]) for law in laws], outside

    spoiled, outside = run(answers, np.array([[1.0, 2], [2, 1]]), COVARIANCE, -1.0)
    assert np.isnan(spoiled).all()
    assert_allclose(outside, [-np.inf, np.nan])


def test_the_t_density_at_extremes(run):
    dfs = np.array([1e-3, 0.7, 29, 31, 1e4, 1e9, 1e15, 1e300])
    x, factor = np.array([[1, -2], [0.3, 4], [1e5, 0], [1e200, -3e250]]), np.array([[2, 0], [1, 3]])

    @mpmath.workdps(400)
    def exact(df, point):
        df, first = mpmath.mpf(df), (mpmath.mpf(point[0]) - 1) / 2
        distance = first**2 + ((mpmath.mpf(point[1]) + 2 - first) / 3) ** 2
        return float(-mpmath.log(12 * mpmath.pi) - (df / 2 + 1) * mpmath.log1p(distance / df))

    law = dist.MultivariateStudentT(dfs[:, None], MEAN, factor)
    found = run(lambda law: law.log_prob(x), law)
    assert_allclose(found, [[exact(df, point) for point in x] for df in dfs], 1e-12)


def test_the_t_entropy_and_information_about_df_at_any_df(run):
    dfs = np.array([0.3, 5, 29, 31, 1e3, 1e8])

    @mpmath.workdps(80)
    def exact(df):
        a, b = mpmath.mpf(df) / 2, mpmath.mpf(df) / 2 + 1.5
        peak = mpmath.loggamma(b) - mpmath.loggamma(a) - 1.5 * mpmath.log(2 * mpmath.pi * a)
        information = mpmath.psi(1, a) - mpmath.psi(1, b) - 1.5 * (b + 2) / (a * b * (b + 1))
        return float(b * (mpmath.psi(0, b) - mpmath.psi(0, a)) - peak), float(information / 4)

    law = dist.MultivariateStudentT(dfs, 0, np.eye(3))
    found = run(lambda law: (law.entropy(), law.fisher_information()["df", "df"]), law)
    assert_allclose(np.transpose(found), list(map(exact, dfs)), 1e-10)


def test_moments_entropies_and_transforms(run, monkeypatch):
    def of_five_df(law, t):
        r = 5**0.5 * t
        return jax.numpy.exp(-r) * (1 + r + r**2 / 3)

    # The scalar law's Fourier integral has its own tests, and takes seconds to compile.
    monkeypatch.setattr(dist.StudentT, "_characteristic", of_five_df)
    t, normal = np.array([[0.3, -0.5], [0, 0]]), laws_of(MEAN, COVARIANCE)[1]
    student = dist.MultivariateStudentT(5, MEAN, np.linalg.cholesky(COVARIANCE))

    def answers(law):
        moments = law.mean, law.variance, law.skewness, law.kurtosis, law.moment(2)
        return (
            moments,
            law.entropy(),
            law.characteristic_function(t),
            law.moment_generating_function(t),
        )

    found = run(lambda *laws: list(map(answers, laws)), normal, student)
    shift, size, scales = t @ MEAN, np.sum(t @ COVARIANCE * t, 1) ** 0.5, np.diag(COVARIANCE) ** 0.5
    entries = stats.norm(MEAN, scales), stats.t(5, MEAN, scales)
    wholes = stats.multivariate_normal(MEAN, COVARIANCE), stats.multivariate_t(MEAN, COVARIANCE, 5)
    # With 5 degrees of freedom, the t's Bessel function is elementary.
    r = 5**0.5 * size
    decays = np.exp(-(size**2) / 2), np.exp(-r) * (1 + r + r**2 / 3)
    generating = np.exp(shift + size**2 / 2), [np.inf, 1]
    for i, (moments, entropy, characteristic, growth) in enumerate(found):
        assert_allclose(moments, [*entries[i].stats("mvsk"), entries[i].moment(2)], 1e-12)
        assert_allclose([entropy, *growth], [wholes[i].entropy(), *generating[i]], 1e-12)
        assert_allclose(characteristic, np.exp(1j * shift) * decays[i], 1e-10)


JOINT = dist.NormalInverseGamma(MEAN, None, 6, 4, covariance_matrix=COVARIANCE)


def test_the_information_is_the_covariance_of_the_score(run):
    rng, count = np.random.default_rng(0), 40_000
    white = rng.multivariate_normal([0, 0], COVARIANCE, count)
    variances = 4 / rng.gamma(6, size=(count, 1))
    draws = [MEAN + white] * 3 + [MEAN + white * (5.5 / rng.chisquare(5.5, (count, 1))) ** 0.5]
    draws.append(np.hstack([MEAN + white * variances**0.5, variances]))

    def both(law, x):
        free = law.free_parameters()
        scores = jax.jacfwd(lambda values: law.with_parameters(values).log_prob(x))(free)
        return law.fisher_information().to_array(), [scores[name] for name in free]

    laws = [*laws_of(MEAN, COVARIANCE), JOINT]
    for information, scores in run(lambda *pairs: list(map(both, *pairs)), laws, draws):
        score = np.column_stack(scores)
        products = score[:, :, None] * score[:, None, :]
        assert np.all(abs(products.mean(0) - information) < 4.5 * products.std(0) / count**0.5)


def test_normal_inverse_gamma(run):
    scalar, peer = dist.NormalInverseGamma(1, 2, 6, 4), stats.normal_inverse_gamma(1, 2, 6, 4)
    x = np.array([[0.5, -1, 2], [0.5, -1, 0]])

    def answers(scalar, joint):
        means = scalar.mean_marginal(), scalar.mean_given(2), joint.mean_given(2)
        densities = scalar.log_prob(x[:, 1:]), joint.log_prob(x)
        information = scalar.fisher_information()["precision", "precision"]
        return densities, (scalar.mean, scalar.variance), joint.entropy(), information, means

    densities, moments, entropy, information, means = run(answers, scalar, JOINT)
    variance, given = stats.invgamma(6, scale=4), stats.multivariate_normal(MEAN, 2 * COVARIANCE)
    expected = peer.logpdf(-1, 2), given.logpdf(x[0, :2]) + variance.logpdf(2)
    assert_allclose(densities, [[value, -np.inf] for value in expected], 1e-12)
    assert_allclose([*moments, [information] * 2], [peer.mean(), peer.var(), [1 / 8] * 2], 1e-12)
    assert_allclose([means[0].df, means[0].scale, means[1].scale], [12, 3**-0.5, 1])
    assert_allclose(means[2].covariance_matrix, given.cov)
    mean_log = variance.expect(lambda v: np.log(v / 2))
    assert_allclose(entropy, variance.entropy() + given.entropy() + mean_log, 1e-9)


def test_normal_inverse_gamma_draws_and_serves_as_a_prior(run):
    u = np.array([0.3, -1, 0.5])
    draws, (x, pulled) = run(lambda law: (law.sample(0, DRAWS), law.pull_back(u)), JOINT)
    offsets, variances = draws[:, :2] - MEAN, draws[:, 2]
    distances = np.sum(offsets @ np.linalg.inv(COVARIANCE) * offsets, axis=1) / variances
    assert stats.kstest(variances, stats.invgamma(6, scale=4).cdf).pvalue > LEVEL
    assert stats.kstest(distances, stats.chi2(2).cdf).pvalue > LEVEL
    model = js.Model(lambda p: 0.0, JOINT)
    assert_allclose(run(model.log_prior, x) + u[-1], pulled, 1e-12)


LAW = dist.MultivariateNormal(MEAN, COVARIANCE)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: dist.MultivariateNormal(MEAN), "exactly one of"),
        (lambda: dist.MultivariateNormal(MEAN, [1, 2]), "square matrix"),
        (lambda: dist.MultivariateNormal(MEAN, np.eye(3)), r"\(2,\) and \(3, 3\)"),
        (lambda: dist.MultivariateNormal(np.ones((3, 2)), [np.eye(2)] * 2), "do not broadcast"),
        (lambda: dist.MultivariateNormal(MEAN, [[1, 2], [2, 1]]), "positive definite"),
        (lambda: dist.MultivariateNormal(0, None, [[1, 2], [2, 1]]), "precision_matrix must be"),
        (lambda: dist.MultivariateNormal(MEAN, [[1, 0], [0.5, 1]]), "symmetric"),
        (lambda: dist.MultivariateNormal(MEAN, [[np.inf, 0], [0, 1]]), "finite"),
        (lambda: dist.MultivariateNormal([np.nan, 0], COVARIANCE), "loc must be finite"),
        (lambda: dist.MultivariateNormal(MEAN, scale_tril=COVARIANCE), "lower triangular"),
        (lambda: dist.MultivariateStudentT(0, MEAN, np.eye(2)), "df must be in"),
        (lambda: dist.NormalInverseGamma(0, np.eye(2)), "as precision_matrix="),
        (lambda: dist.NormalInverseGamma(0, 1, -1), "concentration must be in"),
        (lambda: dist.NormalInverseGamma(0), "takes precision"),
        (lambda: JOINT.mean_given(0), "variance must be in"),
        (lambda: LAW.log_prob([[1], [2]]), r"ends in \(2,\)"),
        (lambda: LAW.marginal(2), "entries of a vector of 2"),
        (lambda: LAW.marginal([0, -2]), "different entries"),
        (lambda: LAW.marginal([True, False]), "integers"),
        (lambda: LAW.conditional([0, 1], MEAN), "at least one entry free"),
        (lambda: LAW.conditional([0], MEAN), "one value for each"),
        (lambda: LAW.conditional(0, np.nan), "must be finite"),
    ],
)
def test_refusals(action, message):
    with pytest.raises((ValueError, TypeError), match=message):
        action()
