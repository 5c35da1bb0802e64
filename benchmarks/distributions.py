"""Each law's speed against SciPy and NumPyro: `python -m benchmarks.distributions [laws]`."""

import argparse
import contextlib
import random
import sys
from collections.abc import Callable
from functools import partial
from statistics import geometric_mean, median
from time import perf_counter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro

from benchmarks.frozen import SCIPY
from benchmarks.report import machine, markdown
from benchmarks.settings import SETTINGS
from jaxstat import dist

METHODS = ("log_prob", "cdf", "icdf", "sample")
MANY = 1_000_000
OURS, JITTED, PEERS = "jaxstat", "jaxstat under jit", ("SciPy", "NumPyro")
NUMPYRO_NAMES = {"PowerLaw": "DoublyTruncatedPowerLaw", "NegativeBinomial": "NegativeBinomialProbs"}

MOST_REPEATS = {1: 101, MANY: 41}
CONTENDER_SECONDS = 0.15  # a contender leaves the rotation after this long, and `LEAST_REPEATS`
LEAST_REPEATS = 3
LONG_SECONDS = 0.5  # or after this long, however few its repeats
SCIPY_SECONDS = 0.1  # a SciPy call that would take longer gets fewer points
NUMPYRO_SECONDS, FEWER = 0.4, 50_000  # and a NumPyro call gets this many

METHOD = f"""\
Medians of interleaved calls in one process, in float64: up to {MOST_REPEATS[MANY]} at size 1e6 and
{MOST_REPEATS[1]} at size 1, and fewer for slow calls. jaxstat is called eagerly on JAX arrays, or
under jit with the law as an argument; NumPyro under jit with the parameters as arguments and no
validation; SciPy frozen, on NumPy arrays. Vectors have 3 entries and matrices 3 rows. A ratio is
the peer's time over ours. * marks a call that would take over {SCIPY_SECONDS} s in SciPy or
{NUMPYRO_SECONDS} s in NumPyro, and so was timed on fewer points and scaled. Compile time is that of
a first call at size 1."""


class Cell(NamedTuple):
    """One method of one law at one size, for each contender that has it."""

    seconds: dict[str, float]
    first_seconds: dict[str, float]
    scaled: list[str]  # the peers that were timed on fewer points
    disagree: list[str]  # the peers whose answers are not ours


class Started(NamedTuple):
    """A contender that has made its first call."""

    call: Callable
    points: int
    answer: Any
    first_seconds: float


Cells = dict[tuple[str, str, int], Cell]


def time_law(name: str) -> Cells:
    kind, parameters = name.split()[0], SETTINGS[name]
    law = getattr(dist, kind)(**parameters)
    cells, key = {}, jax.random.key(0)
    for size in (1, MANY):
        # Before any inputs are drawn, so that the sampler's first call is the one that is timed.
        cells[name, "sample", size] = _time_cell(law, kind, parameters, "sample", size, key)
        draws = law.sample(key, (size,))
        arguments = {"log_prob": draws.astype(int) if law.support.discrete else draws}
        if not law.event_shape:
            probabilities = jnp.asarray(np.random.default_rng(0).uniform(size=size))
            arguments |= {"cdf": arguments["log_prob"], "icdf": probabilities}
        for method, argument in arguments.items():
            cells[name, method, size] = _time_cell(law, kind, parameters, method, size, argument)
    return {where: cell for where, cell in cells.items() if cell}


def _time_cell(
    law: Any, kind: str, parameters: dict[str, Any], method: str, size: int, argument: jax.Array
) -> Cell | None:
    apply = partial(_apply, method, size)
    try:
        started = {OURS: _start(partial(apply, law, argument), size)}
    except NotImplementedError:
        return None
    started[JITTED] = _start(partial(jax.jit(apply), jax.device_put(law), argument), size)
    if kind in SCIPY:
        on_points = partial(_scipy_call, SCIPY[kind](**parameters), kind, method, argument)
        points = _affordable(on_points, size)
        started["SciPy"] = _start(on_points(min(points, 1000)), points)._replace(
            call=on_points(points)
        )
    if peer := getattr(numpyro.distributions, NUMPYRO_NAMES.get(kind, kind), None):
        on_points = partial(_numpyro_call, peer, parameters, method, argument)
        with contextlib.suppress(NotImplementedError, ImportError):  # some need TensorFlow
            few = started["NumPyro"] = _start(on_points(min(size, FEWER)), min(size, FEWER))
            if size > FEWER and _seconds(few.call) * size / FEWER < NUMPYRO_SECONDS:
                started["NumPyro"] = _start(on_points(size), size)

    seconds = _interleaved({who: made.call for who, made in started.items()}, MOST_REPEATS[size])
    checked = [peer for peer in PEERS if peer in started and method != "sample"]
    return Cell(
        {who: seconds[who] * size / made.points for who, made in started.items()},
        {who: made.first_seconds for who, made in started.items() if who != "SciPy"},
        [who for who, made in started.items() if made.points < size],
        [peer for peer in checked if not _agree(started[OURS].answer, started[peer].answer)],
    )


def _apply(method: str, size: int, law: Any, argument: jax.Array) -> jax.Array:
    return law.sample(argument, (size,)) if method == "sample" else getattr(law, method)(argument)


def _start(call: Callable, points: int) -> Started:
    start = perf_counter()
    answer = jax.block_until_ready(call())
    return Started(call, points, answer, perf_counter() - start)


def _numpyro_call(
    peer: Callable, parameters: dict[str, Any], method: str, argument: jax.Array, points: int
) -> Callable:
    static = {name: value for name, value in parameters.items() if name == "dimension"}
    names = parameters.keys() - {"dimension", "start"}  # its Geometric starts at 0

    @jax.jit
    def call(traced: dict[str, jax.Array], argument: jax.Array) -> jax.Array:
        return _apply(method, points, peer(**static, **traced), argument)

    traced = {name: jnp.asarray(parameters[name]) for name in names}
    return partial(call, traced, argument if method == "sample" else argument[:points])


def _scipy_call(frozen: Any, kind: str, method: str, argument: jax.Array, points: int) -> Callable:
    if method == "sample":
        return partial(frozen.rvs, size=points, random_state=np.random.default_rng(0))
    values = np.asarray(argument)[:points]
    density = "logpmf" if values.dtype == int else "logpdf"
    function = getattr(frozen, {"log_prob": density, "cdf": "cdf", "icdf": "ppf"}[method])
    return partial(function, values.T.copy() if kind == "Dirichlet" else values)


def _affordable(on_points: Callable[[int], Callable], size: int) -> int:
    """All the points, or about as many as take `SCIPY_SECONDS`."""
    points = 10
    while points < size:
        seconds = _seconds(on_points(points))
        # Only a call this long says much of the cost of a point, and not of SciPy's checks.
        if seconds > SCIPY_SECONDS / 10:
            return min(size, int(points * max(1, SCIPY_SECONDS / seconds)))
        points *= 10
    return size


def _interleaved(calls: dict[str, Callable], repeats: int) -> dict[str, float]:
    """Median seconds. The order is shuffled, as a call leaves its mark on the next one's cache."""
    times: dict[str, list[float]] = {contender: [] for contender in calls}
    shuffler = random.Random(0)
    for repeat in range(repeats):
        limit = LONG_SECONDS if repeat < LEAST_REPEATS else CONTENDER_SECONDS
        for contender in shuffler.sample(list(calls), len(calls)):
            if sum(times[contender]) < limit:
                times[contender].append(_seconds(calls[contender]))
    return {contender: median(taken) for contender, taken in times.items()}


def _seconds(call: Callable) -> float:
    start = perf_counter()
    if isinstance(answer := call(), jax.Array):
        answer.block_until_ready()
    return perf_counter() - start


def _agree(ours: jax.Array, theirs: Any) -> bool:
    theirs = np.ravel(theirs)
    return np.allclose(np.ravel(ours)[: theirs.size], theirs, rtol=1e-6, atol=1e-6)


def report(cells: Cells) -> str:
    names = dict.fromkeys(name for name, _, _ in cells)
    rows = [[name, *(_entry(cells.get((name, m, MANY))) for m in METHODS)] for name in names]
    paragraphs = [
        METHOD,
        "Size 1e6: our milliseconds (the ratio to SciPy, to NumPyro).",
        markdown(["law", *METHODS], rows),
    ]
    for title, size, field, unit, contenders in (
        ("Size 1e6, in milliseconds", MANY, "seconds", 1e3, (OURS, JITTED)),
        ("Size 1, in microseconds", 1, "seconds", 1e6, (OURS, JITTED)),
        ("Compile time, in milliseconds", 1, "first_seconds", 1e3, (OURS,)),
    ):
        times = {
            (name, method): getattr(cell, field)
            for (name, method, at), cell in cells.items()
            # A law's second setting reuses the programs of its first.
            if at == size and (field == "seconds" or " " not in name)
        }
        paragraphs.append(f"{title}: geometric means (and the least ratio).")
        paragraphs.append(_summary(times, unit, contenders))

    paragraphs += [
        *_slower(cells, MANY, "milliseconds", 1e3),
        *_slower(cells, 1, "microseconds", 1e6),
    ]
    disagree = dict.fromkeys(
        f"{peer}'s {name} {method}" for (name, method, _), c in cells.items() for peer in c.disagree
    )
    if disagree:
        paragraphs.append(f"Answers that differ from ours by over 1e-6: {', '.join(disagree)}.")
    return "\n\n".join(filter(None, [*paragraphs, machine()]))


def _slower(cells: Cells, size: int, unit_name: str, unit: float) -> list[str]:
    """Every cell in which the eager call loses to the faster peer, the worst first."""
    losses = []
    for (name, method, at), cell in cells.items():
        seconds = cell.seconds
        peer = min(set(PEERS).intersection(seconds), key=seconds.__getitem__, default=OURS)
        if at == size and (ratio := seconds[peer] / seconds[OURS]) < 1:
            ours, jitted, theirs = (_figure(unit * seconds[c]) for c in (OURS, JITTED, peer))
            losses.append((ratio, f"{name} {method} {ours} ({jitted}) to {peer}'s {theirs}"))
    title = f"Slower than the faster peer at size {size:,}, in {unit_name} (and under jit)"
    return [
        f"{title}: {len(losses)} cell(s).",
        "\n".join(f"- {text}" for _, text in sorted(losses)),
    ]


def _entry(cell: Cell | None) -> str:
    if cell is None:
        return ""
    ours = cell.seconds[OURS]
    ratios = (
        _figure(cell.seconds[peer] / ours) + "*" * (peer in cell.scaled)
        if peer in cell.seconds
        else "-"
        for peer in PEERS
    )
    return f"{_figure(1e3 * ours)} ({', '.join(ratios)})"


def _summary(
    times: dict[tuple[str, str], dict[str, float]], unit: float, contenders: tuple[str, ...]
) -> str:
    peers = [peer for peer in PEERS if any(peer in seconds for seconds in times.values())]
    rows = []
    for method in (*METHODS, "all"):
        chosen = {key: seconds for key, seconds in times.items() if method in (key[1], "all")}
        if not chosen:
            continue
        rows.append([method])
        for ours in contenders:
            rows[-1].append(_figure(unit * geometric_mean(s[ours] for s in chosen.values())))
            for peer in peers:
                ratios = [(s[peer] / s[ours], key[0]) for key, s in chosen.items() if peer in s]
                if ratios:
                    mean, (least, name) = geometric_mean(r for r, _ in ratios), min(ratios)
                rows[-1].append(f"{_figure(mean)} ({_figure(least)}, {name})" if ratios else "")
    columns = [[ours, *(f"ratio to {peer}" for peer in peers)] for ours in contenders]
    return markdown(["method", *(column for group in columns for column in group)], rows)


def _figure(number: float) -> str:
    return f"{number:,.0f}" if number >= 10 else f"{number:.1f}" if number >= 2 else f"{number:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    kinds = dict.fromkeys(name.split()[0] for name in SETTINGS)
    parser.add_argument("laws", nargs="*", help=f"among {', '.join(kinds)}; all by default")
    laws = parser.parse_args().laws or kinds
    if unknown := set(laws).difference(kinds):
        parser.error(f"no law is named {', '.join(unknown)}; choose among {', '.join(kinds)}")
    numpyro.enable_validation(False)
    jax.jit(jnp.exp)(1.0)  # starting the compiler is no law's cost

    cells: Cells = {}
    for name in SETTINGS:
        if name.split()[0] in laws:
            start = perf_counter()
            cells |= time_law(name)
            print(f"{name}: {perf_counter() - start:.0f} s", file=sys.stderr)
    print(report(cells))


if __name__ == "__main__":
    main()
