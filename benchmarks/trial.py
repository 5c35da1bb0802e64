"""One law's seeded cases, put through jaxstat in one batch and judged against mpmath."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from mpmath import mpf

from benchmarks.draws import MODERATE, Draws, Parameters, Range
from benchmarks.errors import quantile_error, value_error
from benchmarks.incomplete import DIGITS, mp
from benchmarks.laws import ENDS, Law

LOGS = ("log_prob", "log_cdf", "log_sf")
VALUES = (*LOGS, "cdf", "sf")
QUANTILES = ("icdf", "isf")
ORDERS = ("first", "second")

# The smaller tails at which derivatives are taken, in turn below and above.
DERIVATIVE_TAILS = (0.3, 1e-3, 1e-100, 0.45, 1e-12)
STEP = 2.0**-70
CLEARANCE = 1e-14  # an end of the support that is this close to the point is not stepped
# A derivative that is zero, or nearly, is judged against this share of the largest beside it.
SHARE_OF_LARGEST = 1e-4


class Miss(NamedTuple):
    error: float
    case: str


def as_called(function: Callable, *arguments: Any) -> Any:
    return jax.device_get(function(*arguments))


class Trial:
    """`counts` says how many cases to draw from each range; `MODERATE`'s serve for derivatives.

    Each case has a probability. Its two quantiles are judged, and are then the points at which the
    other methods are, so those reach as far into the tails as the quantiles are right.
    """

    def __init__(self, law: Law, counts: dict[Range, int], seed: int, run: Callable = as_called):
        self.law, self.run = law, run
        sources = [Draws(span, count, seed) for span, count in counts.items()]
        drawn = [law.draw(source) for source in sources]
        self.parameters = {name: np.concatenate([d[name] for d in drawn]) for name in drawn[0]}
        self.ranges = [span for span, count in counts.items() for _ in range(count)]
        self.probabilities = np.concatenate([_probabilities(source) for source in sources])
        self.references = [law.exact(self._case(index)) for index in range(len(self.ranges))]
        self.quantiles = self._call(QUANTILES, self.probabilities)
        ends = np.array([(exact.low, exact.high) for exact in self.references], float).T
        quantiles = np.array([self.quantiles[method] for method in QUANTILES])
        self.points = _inside(quantiles, *ends, self.references[0].discrete)

    def worst_values(self) -> dict[Range, dict[str, Miss]]:
        values = self._call(VALUES, self.points)
        worst: dict[Range, dict[str, Miss]] = {span: {} for span in self.ranges}
        for index, (span, exact) in enumerate(zip(self.ranges, self.references, strict=True)):
            p = self.probabilities[index]
            for side, inverse in enumerate(QUANTILES):
                x = self.points[side, index]
                for method, want in exact.values(x).items():
                    got = values[method][side, index]
                    error = value_error(got, want, floor=float(method == "log_prob"))
                    self._keep(worst[span], method, error, index, f"at {x}: {got}", want)
                got = self.quantiles[inverse][index]
                error = quantile_error(exact, float(got), p, upper=bool(side))
                self._keep(worst[span], inverse, error, index, f"at {p}: {got}")
        return worst

    def worst_derivatives(self) -> dict[str, Miss]:
        """Of each log function, in all the continuous parameters, forward over reverse."""
        names = [name for name in self.parameters if name not in self.law.whole]
        if not names:
            return {}
        chosen = np.flatnonzero([span == MODERATE for span in self.ranges])
        points = self.points[np.arange(len(chosen)) % 2, chosen]
        parameters = {name: values[chosen] for name, values in self.parameters.items()}
        # Compiled even for the benchmark: operation by operation, this takes many times as long.
        run = self.run if self.run is not as_called else lambda f, *a: as_called(jax.jit(f), *a)
        found = run(jax.vmap(functools.partial(_derivatives, self.law, names)), parameters, points)
        worst: dict[str, Miss] = {}
        for row, (index, x) in enumerate(zip(chosen, points, strict=True)):
            for method, by, want, floor in _exact_derivatives(self.law, self._case(index), x):
                got = found[len(by) - 1][row, LOGS.index(method), *map(names.index, by)]
                where = f"by {' and '.join(by)} at {x}: {got}"
                error = value_error(got, want, floor)
                self._keep(worst, f"{method}, {ORDERS[len(by) - 1]}", error, index, where, want)
        return worst

    def _case(self, index: int) -> dict[str, float]:
        return {name: float(values[index]) for name, values in self.parameters.items()}

    def _call(self, methods: tuple[str, ...], argument: np.ndarray) -> dict[str, np.ndarray]:
        def call(parameters: Parameters, argument: np.ndarray) -> dict[str, jax.Array]:
            law = self.law.build(parameters)
            return {method: getattr(law, method)(argument) for method in methods}

        return self.run(call, self.parameters, argument)

    def _keep(
        self,
        worst: dict[str, Miss],
        key: str,
        error: float,
        index: int,
        where: str,
        want: Any = None,
    ) -> None:
        if key not in worst or error > worst[key].error:
            case = ", ".join(f"{name}={value}" for name, value in self._case(index).items())
            truth = "" if want is None else f", not {float(want)}"
            worst[key] = Miss(error, f"({case}) {where}{truth}")


def _probabilities(source: Draws) -> np.ndarray:
    if source.span == MODERATE:
        return np.resize(DERIVATIVE_TAILS, source.count)
    return source.probability()


def _inside(x: np.ndarray, low: np.ndarray, high: np.ndarray, discrete: bool) -> np.ndarray:
    """The points, with any that has rounded on to an end of the support moved just inside it."""
    x = np.nan_to_num(x, nan=1.0, posinf=1e300, neginf=-1e300)
    if discrete:
        return np.clip(np.floor(x), low, high)
    x = np.where(x <= low, np.nextafter(low, high) + 1e-300, x)
    return np.where(x >= high, np.nextafter(high, low) - 1e-300, x)


def _derivatives(law: Law, names: list[str], parameters: Parameters, x: jax.Array) -> tuple:
    def logs(vector: jax.Array) -> jax.Array:
        built = law.build(parameters | dict(zip(names, vector, strict=True)))
        return jnp.stack([getattr(built, method)(x) for method in LOGS])

    def twice(vector: jax.Array) -> tuple[jax.Array, jax.Array]:
        return (jax.jacrev(logs)(vector),) * 2

    return jax.jacfwd(twice, has_aux=True)(jnp.stack([parameters[name] for name in names]))[::-1]


def _exact_derivatives(
    law: Law, case: dict[str, float], x: float
) -> Iterator[tuple[str, tuple[str, ...], mpf, mpf]]:
    """Each method's derivatives, by which parameters, and the least size to judge them against."""
    fixed = {*law.whole, *(end for end in ENDS if end in case and abs(x - case[end]) < CLEARANCE)}
    # The end of a positive law cannot move both ways from zero.
    if case.get("low") == 0 and law.kind in ("PowerLaw", "Gamma"):
        fixed.add("low")
    names = [name for name in case if name not in fixed]
    centre = [mp.mpf(case[name]) for name in names]

    @functools.cache
    def values(*moved: mpf) -> dict[str, mpf]:
        with mp.workdps(DIGITS):  # mpmath would raise the precision fourfold
            return law.exact(case | dict(zip(names, moved, strict=True))).values(x)

    def derivative(method: str, by: tuple[str, ...]) -> mpf:
        orders = [by.count(name) for name in names]
        return mp.diff(lambda *moved: values(*moved)[method], centre, orders, h=STEP)

    for method in LOGS:
        if mp.isinf(value := values(*centre)[method]):
            continue
        largest = 1e-9 * abs(value)  # where every derivative is zero
        for order in (1, 2):
            choices = itertools.combinations_with_replacement(names, order)
            wanted = {by: derivative(method, by) for by in choices}
            largest = max([largest, *map(abs, wanted.values())])
            for by, want in wanted.items():
                yield method, by, want, SHARE_OF_LARGEST * largest
