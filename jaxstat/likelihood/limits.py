"""CLs upper limits, with the limits that background alone would give.

The statistic is the one-sided, bounded likelihood ratio of Cowan, Cranmer, Gross and Vitells
(2011), with their large-sample law. CLs is p(signal and background) / p(background) (Read 2002).
"""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import log_ndtr, logsumexp
from jaxtyping import Array, Float
from scipy.special import ndtr

from jaxstat.dist import reference
from jaxstat.likelihood import advice
from jaxstat.likelihood.crossing import Probe, cross
from jaxstat.likelihood.hypotheses import TIE
from jaxstat.likelihood.information import Simulation
from jaxstat.likelihood.optimum import Optimum
from jaxstat.likelihood.quantity import Quantity, single, subject
from jaxstat.likelihood.restriction import Anchor, doubts
from jaxstat.model.noise_free import noise_free
from jaxstat.model.simulation import redrawn
from jaxstat.optimize.minimum import refuse_derivatives
from jaxstat.optimize.objective import Box, Scalar
from jaxstat.runtime import folding
from jaxstat.runtime.arrays import AnyArray, as_float, is_eager, namespace
from jaxstat.runtime.calls import run, staged
from jaxstat.runtime.devices import map_many
from jaxstat.runtime.keys import as_key
from jaxstat.runtime.status import Result, Status, flag
from jaxstat.runtime.table import Table, Tabulated, rounded

BANDS = np.arange(-2.0, 3.0)
# The large-sample law is trusted while the likelihood departs by less than this from a Gaussian's.
_DEPARTURE = 0.02
_GRID, _SIMULATIONS, _FEWEST_SIMULATIONS, _SECONDS = 24, 10_000, 1000, 30


class UpperLimit(Tabulated, Result):
    """A CLs limit. ``float(limit)`` is its ``value``.

    Attributes:
        expected: the limit that background alone gives at -2, -1, 0, 1 and 2 sigma.
        stderr: the Monte Carlo error of ``value``; 0 for the large-sample law.
        simulations: how many there were; 0 likewise.
    """

    value: AnyArray
    expected: Float[AnyArray, "5"]
    stderr: AnyArray
    level: AnyArray
    name: str = eqx.field(static=True)
    simulations: int = eqx.field(static=True)

    def __float__(self) -> float:
        return float(self.value)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.array(self.value, dtype)

    def table(self) -> Table:
        if not self.single:
            return Table("Upper limits, traced or in a batch", [], [])
        width = self.expected[2] - self.expected[0]
        rows = [["observed", rounded(self.value, width)]]
        for band, value in zip(BANDS, self.expected, strict=True):
            rows.append(
                [f"expected {band:+.0f} sigma" if band else "expected", rounded(value, width)]
            )
        how = f"From {self.simulations} simulations, with an error of {self.stderr:.2g}."
        notes = [how if self.simulations else "From the large-sample law."]
        title = f"{100 * self.level:g}% CLs upper limit: {self.verdict}"
        return Table(
            title, ["", self.name], rows, [*notes, *advice.explain(self.code, advice.PROFILE)]
        )


def upper_limit(
    optimum: Optimum, name: str, level: float, background: Any, simulation: Simulation, asked: Any
) -> UpperLimit:
    """``asked`` is the user's number of simulations: None to choose, and 0 for none."""
    quantity, alpha = single(subject(optimum, name)).quantity, as_float(reference.outside(level))
    if quantity.program is not None or quantity.entries[0] in optimum.settings.fixed:
        raise ValueError(f"A limit needs a parameter that is free to move alone, unlike {name!r}.")
    optimum = refuse_derivatives(optimum, "An upper limit")
    flat, (low, high), entry = optimum.flat, optimum.solution.box, quantity.entries[0]
    xp, here = namespace(low), np.arange(len(low)) == entry
    zero = xp.maximum(low[entry], 0) if background is None else as_float(background)
    if xp is np and not low[entry] <= zero < high[entry]:
        raise ValueError(f"The value of {name!r} without a signal, {zero}, is not in its support.")
    flat.check_unchanged()

    # The signal cannot be less than none.
    start = optimum.solution.stop.position
    optimum = optimum.again(flat, start, Box(xp.where(here, zero, low), high))
    null, natural, code = run(_fit_at, Anchor.of(optimum), quantity, zero[None])
    simulable, typical = _simulable(optimum, simulation), None
    if simulable:
        mean = noise_free(flat, natural, as_key(simulation.seed), simulation.custom)
        typical = Anchor.of(optimum.again(mean, null))
    limits, departure, own = run(_asymptotic, Anchor.of(optimum), typical, quantity, zero, alpha)
    code = doubts(optimum.code | code, optimum.solution.stop.value)
    doubtful = ~(departure < _DEPARTURE)
    if asked is None and is_eager() and simulable and doubtful and xp.isfinite(limits).all():
        asked = min(_SIMULATIONS, int(_SECONDS / _price(optimum)))
        asked = asked if asked >= _FEWEST_SIMULATIONS else 0
    if asked:
        simulation.check(flat)
        span = limits - zero
        grid = zero + xp.geomspace(0.4 * span.min(), 2.5 * span.max(), _GRID)
        grid = xp.concatenate([zero[None], xp.minimum(grid, high[entry])])
        simulation = simulation._replace(size=asked)
        limits, error, own = staged(_simulated, optimum, quantity, grid, alpha, simulation)
    else:
        error, own = 0 * limits[0], own | flag(doubtful, Status.NOT_ASYMPTOTIC)
    code |= own | flag(limits[0] >= high[entry], Status.UNCONSTRAINED)
    advice.report(code, f"The limit on {name}")
    return UpperLimit(code, limits[0], limits[1:], error, 1 - alpha, name, asked or 0)


def _simulable(optimum: Optimum, simulation: Simulation) -> bool:
    try:
        simulation.check(optimum.flat)
    except (TypeError, ValueError):
        return False
    return True


def _price(optimum: Optimum) -> float:
    """About how many seconds a simulation takes, with its fits."""
    main = optimum.problem.programs().cost.main
    return 3 * _GRID * (folding.split(main, main.names).seconds + 2e-6)


def _fit_at(anchor: Anchor, quantity: Quantity, target: Array) -> tuple[Array, ...]:
    profile = anchor.surroundings().profile(quantity)
    found = profile.at(target, profile.top)
    # The data may be impossible without a signal, so that the fit stops just short of it.
    z = jnp.where(quantity.evaluate(found.position, "jacobian")[0][0] > 0, target, found.position)
    natural = anchor.problem.programs().report.evaluate(["natural"], z)[0]
    return z, natural, found.code


def _asymptotic(
    anchor: Anchor, typical: Anchor | None, quantity: Quantity, zero: Scalar, alpha: Scalar
) -> tuple[Array, ...]:
    """The observed limit and the five expected; how far from Gaussian they are; and the flags.

    ``typical`` is the fit of noise-free background. Without it, the data's own curvature is used.
    """
    data = anchor.surroundings().profile(quantity)
    mean = data if typical is None else typical.surroundings().profile(quantity)
    width, best = mean.widths[0], data.centre[0]

    def statistics(signal: Scalar, near: tuple[Any, Any]) -> tuple[Array, Array, Any]:
        """The statistic of the data and of noise-free background, their slopes, and their fits."""
        own = data.at(signal[None], near[0])
        q, slope = 2 * (own.value - data.fit.value), 2 * own.slope[0]
        q, slope = (jnp.where(signal > best, x, 0) for x in (q, slope))
        if typical is None:
            other, pair = own, (((signal - zero) / width) ** 2, 2 * (signal - zero) / width**2)
        else:
            other = mean.at(signal[None], near[1])
            pair = 2 * (other.value - mean.fit.value), 2 * other.slope[0]
        return jnp.stack([q, pair[0]]), jnp.stack([slope, pair[1]]), (own, other)

    def limit(band: Scalar) -> tuple[Array, ...]:
        def excess(both: Array) -> Scalar:
            q, typical = jnp.maximum(both, float(np.finfo(both.dtype).eps) ** 2)
            reach = jnp.sqrt(typical)
            root = jnp.where(q <= typical, jnp.sqrt(q), (q + typical) / (2 * reach))
            root = jnp.where(jnp.isnan(band), root, reach - band)
            return (log_ndtr(-root) - log_ndtr(reach - root)) / jnp.log(alpha) - 1

        def probe(distance: Scalar, last: Probe) -> Probe:
            both, slopes, fits = statistics(zero + distance * width, last.found[:2])
            residual, slope = jax.jvp(excess, (both,), (slopes * width,))
            code = doubts(fits[0].code | fits[1].code, data.fit.value)
            return Probe(distance, residual, slope, 0 * residual, code, (*fits, both))

        guess = 2 + jnp.where(jnp.isnan(band), (best - zero) / width, 0.5 * band)
        room = (data.own(data.fit.box.high, np.inf)[0] - zero) / width
        found = cross(probe, (data.top, mean.top, jnp.zeros(2)), guess, room)
        return zero + found.distance * width, found.code

    limits, codes = map_many(limit, jnp.asarray(np.append(np.nan, BANDS), zero.dtype))
    # A Gaussian's cost is a parabola, whose third differences vanish.
    span = jnp.where(jnp.isfinite(limits[3]), limits[3] - zero, width)
    points = zero + span * jnp.arange(1, 4, dtype=zero.dtype) / 3
    points = jnp.append(zero, points)
    costs = map_many(lambda signal: mean.at(signal[None], mean.top).value, points)
    second = jnp.diff(costs, 2)
    departure = abs(second[1] - second[0]) / abs(second[1] + second[0]) / 2
    return limits, departure, jnp.bitwise_or.reduce(codes)


class _Toy(NamedTuple):
    """A data set's statistic and log-likelihood, at each signal of the grid."""

    statistics: Array
    heights: Array
    good: Array


def _along(optimum: Optimum, quantity: Quantity, grid: Array) -> tuple[Array, ...]:
    """The statistic, the best point and the flags, at each signal."""
    profile = Anchor.of(optimum).surroundings().profile(quantity)

    def step(near: Any, signal: Scalar) -> tuple[Any, tuple[Array, ...]]:
        found = profile.at(signal[None], near, 1e-5)
        q = jnp.where(signal > profile.centre[0], 2 * (found.value - profile.fit.value), 0)
        code = doubts(found.code, profile.fit.value)
        return found, (jnp.maximum(q, 0), found.position, code)

    return jax.lax.scan(step, profile.top, grid)[1]


def _simulated(
    optimum: Optimum, quantity: Quantity, grid: Array, alpha: Scalar, simulation: Simulation
) -> tuple[Array, ...]:
    """Every simulation counts at every signal, by its likelihood ratio (Veach and Guibas 1995).

    So a small chance under a signal is found from the many draws without one, and CLs is smooth.
    """
    observed, positions, codes = _along(optimum, quantity, grid)
    flat, size = optimum.flat, simulation.size
    leaves = jax.vmap(lambda z: flat.model.prior.from_box(z)[0])(positions)
    naturals = flat.layout.join(leaves)
    # A third of the draws have no signal.
    sources = np.where(np.arange(size) % 3 == 0, 0, 1 + np.arange(size) // 3 % _GRID)
    shares = np.bincount(sources, minlength=len(grid))

    def toy(lane: tuple[Array, Array]) -> _Toy:
        drawn = redrawn(flat, naturals[lane[1]], lane[0], simulation.custom)
        other = optimum.again(drawn, positions[jnp.maximum(lane[1], 1)])
        statistics, _, codes = _along(other, quantity, grid)
        heights = jax.vmap(lambda x: drawn.log_terms(x).sum())(naturals)
        return _Toy(statistics, heights, (doubts(other.code, 0 * alpha) == 0) & (codes == 0).all())

    toys = map_many(toy, (simulation.keys(), sources))
    mixture = logsumexp(toys.heights, axis=1, b=as_float(shares)[None], keepdims=True)
    weights = jnp.where(toys.good[:, None], jnp.exp(toys.heights - mixture), 0)

    def ratios(lane: tuple[Array, ...]) -> tuple[Array, Array]:
        """At one signal: log CLs for the data and for each band, and the first's error."""
        statistics, own, seen = lane
        order = jnp.argsort(-statistics)
        rank = jnp.searchsorted(jnp.cumsum(weights[order, 0]), ndtr(BANDS) * weights[:, 0].sum())
        levels = jnp.append(seen, statistics[order][rank])[:, None]
        beyond = statistics[None] >= levels - 100 * TIE * (1 + levels)
        signal, none = (jnp.where(beyond, w[None], 0) for w in (own, weights[:, 0]))
        totals = signal.sum(axis=1), none.sum(axis=1)
        error = jnp.linalg.norm(signal[0] / totals[0][0] - none[0] / totals[1][0])
        return jnp.log(totals[0] / totals[1]), error

    logs, errors = map_many(ratios, (toys.statistics.T, weights.T, observed))
    # The last signal that is not excluded, as counts can make CLs rise again.
    allowed = jnp.where(logs >= jnp.log(alpha), jnp.arange(len(grid))[:, None], 0).max(axis=0)
    i, columns = jnp.minimum(allowed, len(grid) - 2), jnp.arange(logs.shape[1])
    slopes = (logs[i + 1, columns] - logs[i, columns]) / (grid[i + 1] - grid[i])
    limits = grid[i] + (jnp.log(alpha) - logs[i, columns]) / slopes
    ceiling = optimum.solution.box.high[quantity.entries[0]]
    limits = jnp.where(allowed == i, limits, jnp.where(grid[-1] >= ceiling, ceiling, np.nan))
    error = errors[i[0]] / abs(slopes[0])
    poor = (toys.good.mean() < 0.99) | jnp.isnan(limits[0]) | (error > 0.1 * (limits[0] - grid[0]))
    return limits, error, jnp.bitwise_or.reduce(codes) | flag(poor, Status.NOT_CONVERGED)
