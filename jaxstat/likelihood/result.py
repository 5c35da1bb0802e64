"""The result of `js.fit`, and the questions that it answers."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import PyTree

from jaxstat.dist import reference
from jaxstat.likelihood import advice, classical, hypotheses, intervals, limits, nesting, scans
from jaxstat.likelihood.errors import Errors, Interval
from jaxstat.likelihood.information import SIMULATIONS, Simulation
from jaxstat.likelihood.optimum import Optimum
from jaxstat.likelihood.outcome import Test, side_of
from jaxstat.likelihood.quantity import Named, coordinates, of_entries, subject
from jaxstat.model import Model
from jaxstat.model.simulation import Simulator
from jaxstat.optimize.minimum import refuse_derivatives
from jaxstat.runtime.arrays import AnyArray, as_float, assemble, namespace, whole_number
from jaxstat.runtime.spread import Spread
from jaxstat.runtime.table import Table, Tabulated, listed


class Fit(Errors, Tabulated, Optimum):
    """The best parameters, their errors, and the checks that they passed or failed.

    In a fit of the posterior, intervals, tests and scans add the log prior to the log-likelihood.
    """

    @property
    def params(self) -> PyTree:
        return self.layout.unravel(self.solution.natural)

    @property
    def model(self) -> Model:
        return self.flat.model

    @property
    def log_likelihood(self) -> AnyArray:
        return self.solution.log_likelihood

    @property
    def steps(self) -> AnyArray:
        return self.solution.stop.steps

    @property
    def at_bound(self) -> PyTree:
        """Shaped like the parameters: whether each is on the edge of its support."""
        return self.layout.unravel(self._at_bound())

    @property
    def unbounded(self) -> PyTree:
        """Shaped like the parameters: whether the objective rises for ever along each."""
        return self.layout.unravel(self._natural(self.solution.stop.escaping != 0))

    @property
    def aic(self) -> AnyArray:
        """2 k - 2 log L, for k free parameters."""
        return 2 * nesting.count(self) - 2 * self.log_likelihood

    @property
    def bic(self) -> AnyArray:
        """k log n - 2 log L, for n observations. It is NaN if the likelihood gave only a sum."""
        n = self.solution.observations
        xp = namespace(n)
        return nesting.count(self) * xp.log(xp.where(n > 0, n, np.nan)) - 2 * self.log_likelihood

    @property
    def notes(self) -> tuple[str, ...]:
        """What is doubtful, and what to do about it."""
        if not self.single or not self.code:
            return ()
        labels, escaping = self.layout.labels, self._natural(self.solution.stop.escaping != 0)
        known = self.solution.stop.spread is not None
        return advice.explain(
            self.code,
            advice.FIT,
            unbounded=listed([labels[i] for i in np.flatnonzero(escaping)]),
            unconstrained=listed(self.unconstrained) if known else "some directions",
        )

    def interval(self, quantity: Named, level: float = 0.95, method: str | None = None) -> Interval:
        """The (low, high) ends for a parameter, or for a function of the parameters.

        An end is a bound of the support, or infinite, if the data do not exclude that.

        Args:
            method: ``"profile"``, where the log-likelihood has fallen by z^2 / 2; or ``"wald"``, z
                standard errors away. The default is the first, but for a sandwich's fit.
        """
        if self._chosen(method, "profile", "wald") == "profile":
            return intervals.profile_interval(self, quantity, level)
        reach = reference.half_width(None, level)
        if not isinstance(quantity, str):
            derived = self.derive(quantity)
            ends = (derived.values + way * reach * derived.spread.stderr for way in (-1, 1))
            return Interval(*map(derived.layout.unravel, ends))
        entries = np.asarray(self.layout.entries(quantity))
        centre, errors = self._centre[..., entries], self._spread.stderr[..., entries]
        xp, own = namespace(centre), self._coordinates()[entries]
        low, high = (
            end[..., own] if np.all(own >= 0) else way * np.inf
            for end, way in zip(self.solution.box, (-1, 1), strict=True)
        )
        return Interval(
            xp.maximum(centre - reach * errors, low), xp.minimum(centre + reach * errors, high)
        )

    def region(
        self, first: Named, second: Named, level: float = 0.95, points: int = 64
    ) -> intervals.Region:
        """The joint profile region of two quantities. `ellipse` is its Gaussian approximation."""
        return intervals.region(self, first, second, level, points)

    def profile(self, quantity: Named, values: Any = None, points: int = 41) -> scans.Scan:
        """The log-likelihood at each value, with the other parameters fitted again."""
        return scans.scan(self, (quantity,), (values,), points, profiled=True)

    def slice(self, name: str, values: Any = None, points: int = 41) -> scans.Scan:
        """The log-likelihood at each value, with the other parameters held at the fit."""
        return scans.scan(self, (name,), (values,), points, profiled=False)

    def surface(
        self,
        first: Named,
        second: Named,
        values: tuple[Any, Any] = (None, None),
        points: int = 31,
        profile: bool = True,
    ) -> scans.Scan:
        """The log-likelihood on a grid of two quantities: profiled, or else sliced."""
        return scans.scan(self, (first, second), tuple(values), points, profile)

    def test(
        self,
        null: "dict[str, Any] | Callable[[PyTree], PyTree] | Fit",
        method: str | None = None,
        *,
        alternative: str = "two-sided",
        information: str | None = None,
        simulations: int = 0,
        key: Any = 0,
        simulate: Simulator | None = None,
    ) -> Test:
        """Test a null hypothesis. The parameters that it leaves free are fitted again.

        Args:
            null: values for some parameters; a function of them that is 0 under the null; or the
                fit of a smaller model.
            method: ``"likelihood_ratio"``, ``"wald"`` or ``"score"``. The default is the first,
                but for a sandwich's fit.
            alternative: or ``"greater"`` or ``"less"``, for one quantity.
            information: for the score test, ``"expected"`` or ``"observed"``. The default is the
                first, where that is exact.
            simulations: take the p-value from this many data sets, drawn from the null's fit.
            key: an integer or a JAX key, for those.
            simulate: a function of ``(params, data, key)``, if the likelihood's laws cannot.
        """
        method = self._chosen(method, "likelihood_ratio", "wald", "score")
        if information not in (None, "expected", "observed"):
            raise ValueError(f"information must be 'expected' or 'observed', not {information!r}.")
        question = hypotheses.Question(method, side_of(alternative), information)
        simulation = _simulation(simulate, key, simulations)
        fit, null = refuse_derivatives((self, null), "A test")
        if isinstance(null, Fit):
            nesting.check_nested(fit, null)
            point = nesting.as_point(fit, null)
            if point is None or nesting.is_endless(point):
                if method != "likelihood_ratio" or question.side:
                    raise ValueError(
                        "These fits can be compared only by a two-sided likelihood ratio. For "
                        "another test, give the null as values or as a function."
                    )
                endless = point is not None
                return _reported(
                    nesting.test_nested(fit, null, endless, simulation, simulations > 0)
                )
            null = point
        if callable(null):
            found = subject(fit, null)
            target = as_float(np.zeros(len(found.labels)))
        else:
            if not (given := self.layout.given(null, "the null")):
                raise ValueError("The null must give a value for at least one parameter.")
            entries, values = zip(*given, strict=True)
            found = of_entries(fit, np.concatenate(entries))
            target = namespace(*values).concatenate(values)
            own = self._coordinates()[np.concatenate(entries)]
            if fixed := [
                x for x, i in zip(found.labels, own, strict=True) if i in self.settings.fixed
            ]:
                raise ValueError(f"{listed(fixed)} was fixed in this fit, so it cannot be tested.")
        return _reported(
            hypotheses.test(fit, found.quantity, target, question, simulation, simulations > 0)
        )

    def goodness_of_fit(
        self, *, simulations: int = 0, key: Any = 0, simulate: Simulator | None = None
    ) -> Test:
        """Pearson's chi-square, for normal observations with known errors, and for counts."""
        fit, simulation = (
            refuse_derivatives(self, "A test"),
            _simulation(simulate, key, simulations),
        )
        return _reported(classical.goodness_of_fit(fit, simulation, simulations > 0))

    def upper_limit(
        self,
        name: str,
        level: float = 0.95,
        *,
        background: float | None = None,
        simulations: int | None = None,
        key: Any = 0,
        simulate: Simulator | None = None,
    ) -> limits.UpperLimit:
        """The CLs upper limit on a signal, with the bands that background alone would give.

        Args:
            background: the parameter's value without a signal: 0, or else its lower bound.
            simulations: how many data sets to draw, or 0 for the large-sample law. By default that
                law is used while the likelihood is close to a Gaussian.
        """
        simulation = _simulation(simulate, key, simulations or 0)
        return limits.upper_limit(self, name, level, background, simulation, simulations)

    def table(self) -> Table:
        if not self.single:
            return Table(f"Fits, traced or in a batch of shape {np.shape(self.code)}", [], [])
        box, escaping = self.solution.box, self.solution.stop.escaping != 0
        marks = {
            "fixed": ~self._natural(~box.fixed),
            "at bound": self._at_bound(),
            "unbounded": self._natural(escaping),
        }
        rows, notes = self._rows(lambda i: next((x for x, where in marks.items() if where[i]), ""))
        figures = f"log-likelihood {self.log_likelihood:.6g}, AIC {self.aic:.6g}"
        notes.append(figures + ("" if math.isnan(self.bic) else f", BIC {self.bic:.6g}"))
        if self.settings.covariance != "observed":
            source = {"expected": "expected information"}.get(self.settings.covariance, "sandwich")
            notes.append(f"The errors are from the {source}.")
        if self.settings.ignored:
            notes.append(f"The priors of {listed(self.settings.ignored)} gave only their supports.")
        kind = "posterior" if self.settings.goal.posterior else "likelihood"
        title = f"Maximum {kind}: {self.verdict}"
        return Table(title, ["", "estimate", "stderr", ""], rows, [*notes, *self.notes])

    def __reduce__(self) -> tuple[Any, ...]:
        # Functions and traced programs cannot be pickled, so the model stays behind.
        return _restored, (
            vars(self) | {"source": None, "settings": self.settings._replace(method=None)},
        )

    def __deepcopy__(self, memo: Any = None) -> "Fit":
        return self

    __copy__ = __deepcopy__

    @property
    def _centre(self) -> AnyArray:
        return self.solution.natural

    @property
    def _spread(self) -> Spread:
        jacobian = self.solution.jacobian
        return self.spread if jacobian is None else self.spread.through(jacobian)

    def _shown_errors(self) -> AnyArray:
        known = self.solution.stop.spread is not None
        return self._spread.stderr if known else np.full(self.layout.size, np.nan)

    def _params(self, x: AnyArray) -> PyTree:
        if self.source is None or np.ndim(self.code):
            return self.layout.unravel(x)
        return self.model.prior.assemble(self.layout.split(x))

    def _coordinates(self) -> np.ndarray:
        return coordinates(self.layout, self.free, self.settings.direct)

    def _natural(self, marked: AnyArray) -> AnyArray:
        """The natural entries that any of these box coordinates moves."""
        jacobian = self.solution.jacobian
        return marked if jacobian is None else ((jacobian != 0) & marked[..., None, :]).any(-1)

    def _at_bound(self) -> AnyArray:
        stop, box = self.solution.stop, self.solution.box
        edge = (stop.held | (stop.position <= box.low) | (stop.position >= box.high)) & ~box.fixed
        if self.solution.jacobian is None or self.free.shapes == self.layout.shapes:
            return edge
        xp = namespace(edge)
        if len(self.free.shapes) != len(self.layout.shapes):
            return self._natural(edge)
        # A simplex's entry is on its edge when it is 0.
        parts = self.free.split(edge), self.layout.split(self._natural(edge) & (self._centre == 0))
        pairs = zip(*parts, strict=True)
        return self.layout.join(
            [xp.asarray(own if own.shape == zero.shape else zero) for own, zero in pairs]
        )

    def _chosen(self, method: str | None, *methods: str) -> str:
        if method is None:
            # A likelihood ratio is not robust as the sandwich is.
            return "wald" if self.settings.covariance == "sandwich" else methods[0]
        if method not in methods:
            raise ValueError(f"method must be one of {list(methods)}, but it is {method!r}.")
        return method


def _restored(fields: dict[str, Any]) -> Fit:
    return assemble(Fit, **fields)


def _simulation(simulate: Simulator | None, key: Any, simulations: int) -> Simulation:
    return Simulation.of(simulate, key, whole_number("simulations", simulations, 0) or SIMULATIONS)


def _reported(test: Test) -> Test:
    advice.report(test.code, "The test", test)
    return test
