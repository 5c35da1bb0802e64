"""Chi-square goodness of fit, and Student's and Welch's t-tests."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array

from jaxstat import dist
from jaxstat.dist import reference
from jaxstat.dist.eager import broadcasting
from jaxstat.likelihood.hypotheses import TIE, repeated
from jaxstat.likelihood.information import Simulation, laws
from jaxstat.likelihood.nesting import count
from jaxstat.likelihood.optimum import Optimum
from jaxstat.likelihood.outcome import Test, side_of
from jaxstat.likelihood.restriction import doubts
from jaxstat.model import FlatModel
from jaxstat.model.data import as_data
from jaxstat.model.observations import observations, unwrapped
from jaxstat.model.simulation import redrawn
from jaxstat.runtime.arrays import AnyArray, as_float, is_traced, namespace, whole_number
from jaxstat.runtime.status import Status, announce, flag

_NAME = "Chi-square test"
_COUNTS = dist.Poisson, dist.Binomial, dist.Bernoulli


def _sample(name: str, values: Any, least: int) -> AnyArray:
    array = as_float(as_data(values if hasattr(values, "shape") else list(values)))
    if array.ndim != 1 or len(array) < least:
        raise ValueError(
            f"{name} must be a vector of {least} or more, but has shape {array.shape}."
        )
    if is_traced(array):
        return array
    if (bad := ~np.isfinite(array := np.asarray(array))).any():
        raise ValueError(f"{name}[{bad.argmax()}] is {array[bad.argmax()]}. Drop missing values.")
    return array


def _sparse(expected: AnyArray, cells: AnyArray) -> AnyArray:
    """Cochran's rule: the law is poor if a cell expects under 1, or a fifth of them under 5."""
    return ((expected < 1).sum() > 0) | ((expected < 5).sum() > 0.2 * cells)


def chi_square_test(
    observed: ArrayLike, expected: ArrayLike | None = None, fitted: int = 0
) -> Test:
    """Pearson's test that a fixed number of counts fell into cells as expected.

    The statistic is the sum of (observed - expected)^2 / expected, with ``cells - 1 - fitted``
    degrees of freedom.

    Args:
        expected: counts or probabilities. By default all cells are equally likely.
        fitted: how many parameters of ``expected`` were fitted to these counts.

    Example:
        >>> peas = [315, 108, 101, 32]
        >>> test = js.likelihood.chi_square_test(peas, np.array([9, 3, 3, 1]) / 16)
        >>> round(float(test.statistic), 3), int(test.df)
        (0.47, 3)
    """
    counts = _sample("observed", observed, 2 + whole_number("fitted", fitted, 0))
    shares = (
        np.ones(len(counts)) / len(counts) if expected is None else _sample("expected", expected, 2)
    )
    if shares.shape != counts.shape:
        raise ValueError(f"There are {len(counts)} observed counts, but {len(shares)} expected.")
    if not is_traced((counts, shares)):
        if (counts < 0).any() or (counts % 1).any() or (shares <= 0).any():
            raise ValueError("observed must be whole counts, and expected must be positive.")
        if not np.isclose(shares.sum(), [1, counts.sum()], rtol=0.01).any():
            raise ValueError(
                f"expected must add up to 1 or to the {counts.sum():g} observed, but adds up to "
                f"{shares.sum():g}. If the total was free to vary, fit a model with dist.Poisson "
                "and use its goodness_of_fit()."
            )
    means, df = shares * (counts.sum() / shares.sum()), np.int32(len(counts) - 1 - fitted)
    statistic = ((counts - means) ** 2 / means).sum()
    p = reference.chi_square_above(df, statistic)[()]
    code = flag(_sparse(means, len(counts)), Status.NOT_ASYMPTOTIC)
    if not is_traced(code) and code:
        announce(code, ["Some cells expect too few counts for the chi-square law: merge them."])
    return Test(code, statistic, df, p, 0 * p, _NAME)


def t_test(
    first: ArrayLike,
    second: ArrayLike | None = None,
    *,
    mean: float = 0.0,
    paired: bool = False,
    equal_variances: bool = False,
    alternative: str = "two-sided",
) -> Test:
    """Test that a sample's mean, or the difference of two samples' means, is ``mean``.

    Two samples get Welch's test, unless they are ``paired`` or said to have ``equal_variances``.

    Example:
        >>> test = js.likelihood.t_test([5.1, 4.9, 5.6, 5.8], [4.2, 4.8, 4.4])
        >>> round(float(test.statistic), 3), round(float(test.df), 3), round(float(test.p_value), 4)
        (3.22, 4.996, 0.0235)
    """
    side, name = side_of(alternative), "t-test"
    samples = [_sample("first", first, 2)] + (
        [] if second is None else [_sample("second", second, 2)]
    )
    if paired:
        if len(samples) != 2 or len(samples[0]) != len(samples[1]):
            raise ValueError("A paired test needs two samples of one length.")
        as_data({"first": first, "second": second})
        samples = [samples[0] - samples[1]]
    xp, sizes = namespace(*samples), np.array([len(x) for x in samples])
    variances = xp.stack([x.var(ddof=1) for x in samples])
    if xp is np and not variances.any():
        raise ValueError("A t-test needs values that vary, but these are all the same.")
    df = as_float((sizes - 1).sum())
    if equal_variances:
        variances = (variances * (sizes - 1)).sum(keepdims=True) / df
    squares = variances / sizes
    if len(samples) == 2 and not equal_variances:
        name, df = "Welch's t-test", 1 / ((squares / squares.sum()) ** 2 / (sizes - 1)).sum()
    difference = samples[0].mean() - (samples[1].mean() if len(samples) == 2 else 0)
    statistic = (difference - mean) / xp.sqrt(squares.sum())
    p = reference.above(df, side * statistic) if side else reference.two_sided(df, statistic)
    code = flag(~xp.isfinite(statistic), Status.NOT_FINITE)
    return Test(code, statistic, df[()], p, 0 * p, name)


def goodness_of_fit(optimum: Optimum, simulation: Simulation, simulated: bool) -> Test:
    flat, found = optimum.flat, laws(optimum.flat)
    flat.check_unchanged()
    if not found.present:
        raise TypeError("Goodness of fit needs a likelihood that returns distributions, not terms.")
    if not found.scales <= optimum.settings.goal.constant and not simulated:
        raise ValueError(
            "The fit chose the size of the errors, so their chi-square says nothing about it. "
            "Give known errors, or compare it with a larger model by test()."
        )
    statistic, cells, sparse = flat.staged(_pearson, optimum.solution.natural)
    xp, df = namespace(statistic), cells - count(optimum)
    if xp is np and df < 1:
        raise ValueError(f"{cells} observations cannot test a fit of {count(optimum)} parameters.")
    p = reference.chi_square_above(df, statistic)[()]
    code = doubts(optimum.code, 0 * statistic) | flag(sparse, Status.NOT_ASYMPTOTIC)
    result = Test(code, statistic, df, p, 0 * p, _NAME)
    if not simulated:
        return result

    def toy(key: Array, optimum: Optimum) -> Array:
        flat = redrawn(optimum.flat, optimum.solution.natural, key, simulation.custom)
        other = optimum.again(flat, optimum.solution.stop.position)
        statistic = _pearson(flat, other.solution.natural)[0]
        return jnp.where(doubts(other.code, 0 * statistic) == 0, statistic, np.nan)

    statistics = repeated(toy, simulation, optimum)
    return result.calibrated(statistics, statistics >= statistic - TIE * (1 + statistic))


@broadcasting
def _pearson(flat: FlatModel, x: Array) -> tuple[Array, Array, Array]:
    """The sum of squared standardised residuals, their number, and whether it is no chi-square."""
    data = flat.data.unpack()
    parts: list[Any] = []
    for one in observations(flat.model.output(flat.layout.split(x), data), data):
        (law, observed), width, sparse = unwrapped(one.law), 1, jnp.bool(False)
        observed = jnp.broadcast_to(observed, one.events)
        if type(law) is dist.MultivariateNormal:
            squares, width = law.root.squared_distance(one.value - law.loc), law.root.size
        elif law.event_shape:
            raise TypeError(f"A {type(law).__name__} has no chi-square goodness of fit.")
        else:
            residuals = one.value - law.mean
            squares = jnp.where(residuals == 0, 0, residuals**2 / law.variance)
            if type(law) in _COUNTS:
                expected = jnp.minimum(law.mean, law.support.bounds()[1] - law.mean)
                sparse = _sparse(jnp.where(observed, expected, np.inf), observed.sum())
            else:
                sparse = jnp.bool(type(law) is not dist.Normal)
        parts.append((jnp.where(observed, squares, 0).sum(), width * observed.sum(), sparse))
    statistic, cells, sparse = jax.tree.map(lambda *each: jnp.stack(each).sum(), *parts)
    return statistic, cells.astype(np.int32), sparse > 0
