"""Testing a fit against a fit of a smaller model."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxstat.likelihood import boundary
from jaxstat.likelihood.hypotheses import NAMES, TIE, repeated
from jaxstat.likelihood.information import Simulation
from jaxstat.likelihood.optimum import Optimum
from jaxstat.likelihood.outcome import Test
from jaxstat.likelihood.quantity import coordinates
from jaxstat.likelihood.restriction import doubts
from jaxstat.likelihood.starts import searched
from jaxstat.model import FlatModel
from jaxstat.model.observations import described, has_laws
from jaxstat.model.simulation import merged, replicate
from jaxstat.runtime.arrays import is_traced, namespace
from jaxstat.runtime.layout import path_name
from jaxstat.runtime.status import Status, flag

_ENDLESS = 1e14


def count(optimum: Optimum) -> int:
    """How many parameters were fitted."""
    return optimum.free.size - len(optimum.settings.fixed)


def check_nested(full: Optimum, reduced: Optimum) -> None:
    if count(reduced) >= count(full):
        raise ValueError(
            f"The null's fit must have fewer free parameters, but it has {count(reduced)} to this "
            f"one's {count(full)}. Call full.test(reduced)."
        )
    if full.settings.goal.posterior or reduced.settings.goal.posterior:
        raise ValueError("Nested fits are compared by their likelihoods: fit both without priors.")
    if is_traced((full, reduced)):
        return
    first, second = _observations(full.flat), _observations(reduced.flat)
    different = [
        name
        for name in first.keys() & second.keys()
        if first[name].shape == second[name].shape
        and not np.array_equal(first[name], second[name], equal_nan=True)
    ]
    if different or full.solution.observations != reduced.solution.observations:
        raise ValueError(
            "Nested fits must be of the same observations, but these differ in "
            + (repr(min(different)) if different else "their number")
            + "."
        )


def _observations(flat: FlatModel) -> dict[str, Any]:
    data, names = flat.data.unpack(), set[str]()

    def note(x: Array) -> None:
        if has_laws(output := flat.model.output(flat.layout.split(x), data)):
            names.update(one.name for one in described(output, data))

    jax.eval_shape(note, jnp.zeros(flat.layout.size))
    named = {path_name(path, "data"): leaf for path, leaf in jax.tree.leaves_with_path(data)}
    # Terms do not say which entries are observed.
    arrays = {name: leaf for name, leaf in named.items() if eqx.is_array(leaf)}
    return {name: leaf for name, leaf in arrays.items() if name in names or not names}


def as_point(full: Optimum, reduced: Optimum) -> dict[str, Any] | None:
    """The values of the full model's other parameters that make it the reduced one, if plain.

    They are those that the reduced fit fixed; or 0, a bound or 1 for those that it lacks.
    """
    labels = full.layout.labels
    place, small = ({label: i for i, label in enumerate(x.layout.labels)} for x in (full, reduced))
    if not small.keys() <= place.keys():
        return None
    own, theirs = (coordinates(x.layout, x.free, x.settings.direct) for x in (full, reduced))
    lacking = [i for i, label in enumerate(labels) if label not in small]
    lacking = [i for i in lacking if own[i] not in full.settings.fixed]
    fixed = [place[label] for label, i in small.items() if theirs[i] in reduced.settings.fixed]
    tested = [i for i in fixed if own[i] not in full.settings.fixed] + lacking
    if len(tested) != count(full) - count(reduced) or (own[tested] < 0).any():
        return None
    if is_traced((full, reduced)):
        same = not lacking and full.flat.model.memory is reduced.flat.model.memory
        return {labels[i]: reduced.solution.natural[i] for i in tested} if same else None
    x = np.array(full.solution.natural)
    x[[place[label] for label in small]] = reduced.solution.natural
    low, high = (end[own[lacking]] for end in full.solution.box)
    full.flat.check_unchanged()

    def matches(x: np.ndarray) -> bool:
        height = full.flat.staged(_log_likelihood, x)
        return bool(np.isclose(height, reduced.solution.log_likelihood, rtol=1e-12, atol=1e-7))

    for values in np.clip(0, low, high), low, high, np.clip(1, low, high):
        x[lacking] = np.clip(values, -_ENDLESS, _ENDLESS)
        if matches(x):
            # A parameter that then has no effect, as a peak's position, is no part of the null.
            for i in lacking:
                if matches(moved := np.where(np.arange(len(x)) == i, full.solution.natural, x)):
                    x, tested = moved, [j for j in tested if j != i]
            return {labels[i]: x[i] for i in tested} or None
    return None


def is_endless(point: dict[str, Any]) -> bool:
    """Whether the null is a limit, as a Poisson law is of the negative binomial."""
    return not is_traced(point) and any(abs(value) >= _ENDLESS for value in point.values())


def _log_likelihood(flat: FlatModel, x: Array) -> Array:
    return flat.log_terms(x).sum()


def test_nested(
    full: Optimum, reduced: Optimum, endless: bool, simulation: Simulation, simulated: bool
) -> Test:
    """By their log-likelihoods alone. An ``endless`` null is on a boundary at infinity."""
    statistic, code = _ratio(full, reduced)
    df = np.int32(count(full) - count(reduced))
    box, stop = full.solution.box, full.solution.stop
    code |= flag((stop.held & ~box.fixed).any(), Status.NOT_ASYMPTOTIC)
    p = boundary.p_value(statistic, df, np.eye(1), np.array([float(endless)]))[0]
    found = Test(code, statistic, df, p, 0 * p, NAMES["likelihood_ratio"], np.bool(endless))
    if not simulated:
        return found

    def toy(key: Array, reduced: Optimum, full: Optimum) -> Array:
        drawn = replicate(reduced.flat, reduced.solution.natural, key, simulation.custom)
        fits = (
            searched(
                x,
                x.flat.with_data(merged(x.flat.data.unpack(), drawn)),
                x.solution.stop.position,
                x.settings.starts,
            )
            for x in (full, reduced)
        )
        statistic, code = _ratio(*fits)
        return jnp.where((code & ~np.int32(Status.NOT_A_MINIMUM)) == 0, statistic, np.nan)

    statistics = repeated(toy, simulation, reduced, full)
    return found.calibrated(statistics, statistics >= statistic - TIE * (1 + statistic))


def _ratio(full: Optimum, reduced: Optimum) -> tuple[Any, Any]:
    top = full.solution.log_likelihood
    rise = top - reduced.solution.log_likelihood
    code = doubts(full.code | reduced.code, top) | flag(rise < -1e-4, Status.NOT_A_MINIMUM)
    # A fit that ran off towards the null stops a little short of it.
    return 2 * namespace(rise).where(rise > 1e-9, rise, 0)[()], code
