"""Every scalar law over wide ranges: its functions against mpmath, and its draws against SciPy.

`python -m benchmarks.tails` runs the same comparison on more cases, and on extreme shapes.
"""

import functools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from benchmarks import errors, exact, incomplete
from benchmarks.draws import MODERATE, ORDINARY, Draws
from benchmarks.frozen import SCIPY
from benchmarks.incomplete import mp
from benchmarks.laws import ENDS, LAWS
from benchmarks.trial import Trial

CASES = 18
DERIVATIVE_POINTS = 4
PARAMETER_SETS = 10
DRAWS = 2000
# The chance that a right sampler fails its test.
LEVEL = 1e-4
# SciPy squares its argument, so draws beyond this size, or under its reciprocal, are pooled.
FAR = 1e100

# These take the longest to compile, and share their special functions with laws that stay.
LONG = ("Truncated", "Half", "Chi2", "InverseGamma", "Binomial-logits", "NegativeBinomial")
LONG_DERIVATIVES = ("Beta", "StudentT", "VonMises", "PowerLaw", "Binomial", "Poisson")


def cases(*left_out, also=()):
    return [
        pytest.param(name, marks=[pytest.mark.slow] * name.startswith(LONG + also))
        for name in LAWS
        if name not in left_out
    ]


def scipy_tails(law, parameters, x):
    """P(X <= x) and P(X > x), with what SciPy lacks put together from what it has."""
    if law.truncated:
        base = {name: value for name, value in parameters.items() if name not in ENDS}
        frozen = SCIPY[law.kind](**base)
        low = parameters.get("low", -np.inf) - (law.kind == "Poisson")
        high = parameters.get("high", np.inf)
        rising = frozen.cdf(high) < frozen.sf(low)
        ends = (low, np.clip(x, low, high), high)
        start, here, stop = (np.where(rising, frozen.cdf(end), -frozen.sf(end)) for end in ends)
        return (here - start) / (stop - start), (stop - here) / (stop - start)
    if law.kind == "PowerLaw":  # SciPy's overflows, and starts above zero
        power, low, high = parameters["alpha"] + 1, parameters["low"], parameters["high"]
        x, peak = np.clip(x, low, high), np.where(power > 0, high, low)
        with np.errstate(divide="ignore"):
            start, here, stop = (special.boxcox(end / peak, power) for end in (low, x, high))
        below = (here - start) / (stop - start)
    elif law.kind == "HalfStudentT":
        below = 2 * stats.t(**parameters).cdf(np.maximum(x, 0)) - 1
    else:
        frozen = SCIPY[law.kind](**parameters, **law.options)
        return frozen.cdf(x), frozen.sf(x)
    return below, 1 - below


def fit_p_values(law, parameters, draws, discrete):
    """Of each column. A draw stands for all that round to it, and is spread evenly over those."""
    size, sign = abs(draws), np.where(draws < 0, -1, 1)
    step = np.spacing(np.minimum(size, FAR))
    left, right = draws - (np.maximum(step, 1) if discrete else step), draws + step * (not discrete)
    if not discrete:
        left, right = np.where(size < 1 / FAR, [[[-1 / FAR]], [[1 / FAR]]], [left, right])
    pooled = np.sort([sign * FAR, sign * np.inf], axis=0)
    with np.errstate(all="ignore"):
        start, stop = scipy_tails(law, parameters, np.where(size > FAR, pooled, [left, right]))[0]
    uniform = start + (stop - start) * np.random.default_rng(0).uniform(size=draws.shape)
    return stats.ks_1samp(uniform, stats.uniform.cdf, axis=0, method="asymp").pvalue


def parameter_sets(law):
    return law.draw(Draws(ORDINARY, PARAMETER_SETS, seed=1))


def assert_within(worst, tolerance):
    misses = [f"{k} {m.error:.0e} {m.case}" for k, m in worst.items() if not m.error <= tolerance]
    assert not misses, "\n".join(misses)


@pytest.fixture(scope="module")
def trial(run):
    counts = {ORDINARY: CASES, MODERATE: DERIVATIVE_POINTS}
    return functools.cache(lambda name: Trial(LAWS[name], counts, seed=1, run=run))


@pytest.mark.parametrize("name", cases())
def test_densities_tails_and_quantiles(name, trial):
    for worst in trial(name).worst_values().values():
        assert_within(worst, 1e-10)


@pytest.mark.parametrize("name", cases("Sine", "Cosine", also=LONG_DERIVATIVES))
def test_first_and_second_derivatives(name, trial):
    worst = trial(name).worst_derivatives()
    assert len(worst) == 6
    assert_within(worst, 1e-7)


@pytest.mark.parametrize("name", cases())
def test_draws_fit(name, run):
    law = LAWS[name]
    parameters = parameter_sets(law)
    shape = (DRAWS,) if parameters else (DRAWS, PARAMETER_SETS)
    draws = run(lambda p, key: law.build(p).sample(key, shape), parameters, jax.random.key(0))
    discrete = law.build(parameters).support.discrete
    p_values = fit_p_values(law, parameters, draws.astype(float), discrete)
    assert p_values.min() > LEVEL / PARAMETER_SETS, (parameters, p_values)


@pytest.mark.parametrize(("name", "factor"), [("Gamma", 1.0), ("Gamma", 1.3), ("Poisson", 1.3)])
def test_the_fit_passes_right_draws_and_fails_wrong_ones(name, factor):
    parameters = parameter_sets(LAWS[name])
    frozen = SCIPY[name](**parameters | {"rate": factor * parameters["rate"]})
    draws = frozen.rvs((DRAWS, PARAMETER_SETS), np.random.default_rng(1)).astype(float)
    p_values = fit_p_values(LAWS[name], parameters, draws, name == "Poisson")
    assert (p_values.min() > LEVEL / PARAMETER_SETS) == (factor == 1)


@pytest.mark.parametrize("name", LAWS)
def test_references_agree_with_scipy(name):
    law = LAWS[name]
    parameters = law.draw(Draws(MODERATE._replace(shapes=(0.5, 30)), 2, seed=2))
    for index in range(2):
        case = {name: values[index] for name, values in parameters.items()}
        reference = law.exact(case)
        low, high = max(reference.low, -3), min(reference.high, max(reference.low, 0) + 4)
        x = float(low + 0.4 * (high - low) if low < high else high - 1)
        x = np.floor(x) if reference.discrete else x
        tails = np.array(reference.tails(x), float)
        assert_allclose(tails, scipy_tails(law, case, x), rtol=1e-9, atol=1e-12)
        # The density is the slope of the smaller tail.
        side, step = int(tails.argmin()), 1 if reference.discrete else mp.mpf(1e-12)
        slope = abs(reference.tails(x)[side] - reference.tails(x - step)[side]) / step
        assert mp.almosteq(mp.log(slope), reference.log_density(mp.mpf(x)), 1e-7)


@pytest.mark.parametrize("a", [1e-8, 0.5, 7, 200, 201, 3000.5])
@pytest.mark.parametrize("ratio", [1e-30, 0.3, 0.97, 1.01, 1.9, 2.1, 40])
def test_incomplete_integrals_agree_with_mpmath(a, ratio):
    a = mp.mpf(a)
    x = ratio * (a + 1)
    wanted = mp.gammainc(a, 0, x, regularized=True), mp.gammainc(a, x, regularized=True)
    found = incomplete.gamma_tails(a, x)
    b = 3 * a
    x, y = x / (x + b), b / (x + b)
    # As the positive series DLMF 8.17.8, since mpmath's betainc cancels.
    front = x**a * y**b / mp.beta(a, b)
    found += (incomplete.beta_tails(a, b, x, y)[x > 0.3],)
    first, point = (b, y) if x > 0.3 else (a, x)
    wanted += (front / first * mp.hyp2f1(a + b, 1, first + 1, point, maxterms=10**5),)
    assert all(abs(got / want - 1) < 1e-22 for got, want in zip(found, wanted, strict=True))


@pytest.mark.parametrize("z", [-37, -0.3, 0.3, 37])
def test_incomplete_integrals_at_huge_shapes(z):
    a = mp.mpf(1e15)
    x = a + z * mp.sqrt(a)
    # Two terms of Temme's expansion, DLMF 8.12.3 and 8.12.8.
    eta = mp.sign(z) * mp.sqrt(2 * (x / a - 1 - mp.log(x / a)))
    rest = mp.npdf(eta * mp.sqrt(a)) / mp.sqrt(a) * (a / (x - a) - 1 / eta)
    wanted = mp.ncdf(eta * mp.sqrt(a)) - rest, mp.ncdf(-eta * mp.sqrt(a)) + rest
    # Student's t is a symmetric beta variable, as well as one with a shape of a half.
    shift = z / mp.sqrt(2 * a + z**2) / 2
    found = incomplete.gamma_tails(a, x) + incomplete.beta_tails(a, a, 0.5 + shift, 0.5 - shift)
    wanted += exact.student_t(2 * a, mp.zero, mp.one).tails(z)
    assert all(abs(got / want - 1) < 1e-20 for got, want in zip(found, wanted, strict=True))


def test_wrong_quantiles_are_caught():
    normal = exact.normal(mp.zero, mp.one)
    x = special.ndtri(1e-200)
    assert errors.quantile_error(normal, x, 1e-200, upper=False) < 1e-15
    assert errors.quantile_error(normal, -x * (1 + 1e-9), 1e-200, True) == pytest.approx(1e-9, 1e-3)
    assert errors.quantile_error(normal, -np.inf, 1e-200, upper=False) >= 1
    assert errors.quantile_error(normal, np.nan, 0.3, upper=False) == np.inf

    poles = exact.beta(mp.mpf(0.01), mp.mpf(0.01))
    assert errors.quantile_error(poles, 0.0, 1e-10, upper=False) == 0  # it is about 1e-970
    assert errors.quantile_error(poles, 0.0, 0.1, upper=False) >= 1
    assert errors.quantile_error(poles, 1 - 1e-16, 0.5, upper=False) >= 0.1

    counts = exact.poisson(mp.mpf(40))
    right = stats.poisson.ppf(0.9, 40)
    found = [errors.quantile_error(counts, right + step, 0.9, upper=False) for step in (-1, 0, 1)]
    assert [error > 1e-10 for error in found] == [True, False, True]
