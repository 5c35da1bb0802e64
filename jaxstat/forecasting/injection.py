"""Simulated data with known parameters, and the posterior that they give."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from jaxstat.forecasting.fisher import Forecast
from jaxstat.forecasting.planning import forecast
from jaxstat.likelihood.information import laws
from jaxstat.mcmc import Posterior, sample
from jaxstat.model import FlatModel, Model
from jaxstat.model.flat import Natural
from jaxstat.model.noise_free import noise_free
from jaxstat.model.simulation import Simulator, check_simulable, merged, replicate
from jaxstat.runtime.arrays import AnyArray, Packed, is_eager, namespace
from jaxstat.runtime.keys import Seed, as_key, as_seed
from jaxstat.runtime.layout import path_name
from jaxstat.runtime.status import InferenceError
from jaxstat.runtime.table import MOST_ROWS, Table, listed, rounded

# A Gaussian's median, and its quantiles two sigmas each way, are compared with the posterior's.
_QUANTILES = np.array([0.02275, 0.5, 0.97725])
# The forecast is taken to hold while neither side is wider or narrower by more than this factor.
_AGREEMENT = 1.25


def simulate(
    model: Model | Callable[..., Any],
    data: Any = None,
    *,
    at: PyTree,
    key: Any,
    simulate: Simulator | None = None,
) -> PyTree:
    """The data, with observations drawn at these parameters.

    An observed entry that the data already have gives its shape, and keeps what is masked.

    Args:
        simulate: a function of ``(params, data, key)`` that returns the observations, for a
            likelihood that gives only terms, or that reads the entry which it predicts.

    Example:
        >>> model = js.Model(lambda p, d: {"y": dist.Poisson(p * d["time"])}, dist.Flat(low=0))
        >>> data = js.simulate(model, {"time": [1.0, 2.0, 4.0]}, at=3.0, key=0)
        >>> sorted(data), data["y"].shape
        (['time', 'y'], (3,))
    """
    return _injected(*FlatModel.at(model, data, at), as_seed(key), simulate)


def _injected(flat: FlatModel, x: Natural, seed: Seed, custom: Simulator | None) -> PyTree:
    drawn = flat.staged(_draw, x, seed, custom)
    if is_eager():
        for path, leaf in jax.tree.leaves_with_path(drawn):
            if (leaf.dtype.kind == "i" and (leaf == np.iinfo(leaf.dtype).min).any()) or (
                leaf.dtype.kind == "f" and np.isnan(leaf).all() and leaf.size
            ):
                raise ValueError(
                    f"The distribution of {path_name(path, 'data')!r} is invalid at these "
                    "parameters: a scale or a rate may be negative, or an input NaN."
                )
    return merged(flat.data.unpack(), drawn)


def _draw(flat: FlatModel, x: Natural, seed: Seed, custom: Simulator | None) -> PyTree:
    if custom is None:
        check_simulable(flat, flat)
    return replicate(flat, x, as_key(seed), custom)


class Recovery(Posterior):
    """The posterior of an injection, beside its truth and its Fisher forecast.

    Attributes:
        forecast: None if the model has no Fisher information there.
    """

    injected: AnyArray = None
    simulated: Packed | None = None
    forecast: Forecast | None = None

    @property
    def truth(self) -> PyTree:
        return self.layout.unravel(self.injected)

    @property
    def data(self) -> PyTree:
        """The simulated data; None without noise."""
        return None if self.simulated is None else self.simulated.unpack()

    @property
    def pull(self) -> PyTree:
        """How many of the posterior's standard deviations its mean is above the truth."""
        return self.layout.unravel(self._offset(self._mean()) / self.layout.ravel(self.sd))

    @property
    def width_ratio(self) -> PyTree:
        """The posterior's standard deviation over the forecast's."""
        return self.layout.unravel(self.layout.ravel(self.sd) / self._forecast_errors())

    @property
    def departures(self) -> tuple[str, ...]:
        """The parameters whose posterior is not the forecast's Gaussian.

        On one side or the other, the distance from the median to the two-sigma quantile is out by
        over a quarter. Without noise, a median half a sigma from the truth counts too.
        """
        with np.errstate(all="ignore"):
            low, median, high = self._each(lambda x: np.quantile(x, _QUANTILES, axis=(1, 2)).T).T
            errors = self._forecast_errors()
            sides = np.stack([median - low, high - median]) / (2 * errors)
            parted = ~(abs(np.log(sides)).max(axis=0) < np.log(_AGREEMENT))
            if self.simulated is None:
                parted |= abs(self._offset(median)) > 0.5 * errors
        parted &= ~np.isnan(errors) & (high > low)
        return tuple(self.layout.labels[i] for i in self.layout.printed() if parted[i])

    def table(self) -> Table:
        if not self.single:
            return super().table()
        sd, errors = np.asarray(self.layout.ravel(self.sd)), self._forecast_errors()
        columns = self.injected, self._mean(), sd, errors
        rows = [
            [self.layout.labels[i], *(rounded(x[i], sd[i]) for x in columns)]
            for i in self.layout.printed()[:MOST_ROWS]
        ]
        if self.forecast is None:
            note = "The model has no Fisher forecast here."
        elif names := self.departures:
            note = f"The Fisher forecast and the posterior part in {listed(names)}."
        else:
            note = "The Fisher forecast describes the posterior."
        kind = "without noise" if self.simulated is None else "with noise"
        headers = ["", "truth", "mean", "sd", "forecast"]
        return Table(f"Injection {kind}: {self.verdict}", headers, rows, [note, *self.notes])

    def __reduce__(self) -> tuple[Any, ...]:
        own = None, None, self.injected, self.simulated, self.forecast
        return Recovery, super().__reduce__()[1] + own

    def _offset(self, x: AnyArray) -> AnyArray:
        return x - self.injected if self.circles is None else self.circles.wrap(x - self.injected)

    def _forecast_errors(self) -> AnyArray:
        """NaN for an entry that the forecast does not have."""
        if self.forecast is None:
            return np.full(self.layout.size, np.nan)
        own = self.forecast.layout
        errors, place = own.ravel(self.forecast.stderr), {x: i for i, x in enumerate(own.labels)}
        entries = np.array([place.get(label, -1) for label in self.layout.labels])
        return namespace(errors).append(errors, np.nan)[entries]


def recover(
    model: Model | Callable[..., Any],
    data: Any = None,
    *,
    at: PyTree,
    key: Any,
    noise: bool = True,
    simulate: Simulator | None = None,
    **options: Any,
) -> Recovery:
    """Inject known parameters, sample their posterior, and compare it with the Fisher forecast.

    Args:
        noise: whether to draw one data set. If not, the log-likelihood is its mean over all that
            could be drawn, so it peaks at the truth, and has the forecast's curvature there.
        options: for `js.sample`.

    Example:
        >>> model = js.Model(lambda p, y: dist.Poisson(p["rate"]), {"rate": dist.Flat(low=0)})
        >>> js.recover(model, [0], at={"rate": 1.5}, key=0, noise=False).departures
        ('rate',)
    """
    flat, x = FlatModel.at(model, data, at)
    for_data, for_chains = jax.random.split(as_key(key))
    drawn: Any = None
    if noise:
        drawn = _injected(flat, x, as_seed(for_data), simulate)
        target = flat.with_data(drawn)
    else:
        target = noise_free(flat, x, for_data, simulate)
    expected = None
    if not laws(flat).irregular:
        try:
            expected = forecast(
                flat.model, flat.data.unpack(), at=at, simulate=simulate, key=for_data
            )
        except InferenceError:
            expected = None
    if flat.bare and "starts" not in options:
        options.setdefault("init", at)
    posterior = sample(target.model, target.data.unpack(), key=for_chains, **options)
    simulated = Packed(drawn) if noise else None
    return Recovery(**vars(posterior), injected=x, simulated=simulated, forecast=expected)
