"""How well an estimator does, by simulation; and how well any could."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from jaxstat.forecasting.planning import forecast
from jaxstat.likelihood import Derived, fit
from jaxstat.likelihood.errors import flattened
from jaxstat.likelihood.information import Simulation, information, laws
from jaxstat.model import FlatModel, Model
from jaxstat.model.flat import Natural
from jaxstat.model.simulation import Simulator, redrawn
from jaxstat.model.tracing import call
from jaxstat.optimize.objective import value_and_gradient
from jaxstat.runtime.arrays import AnyArray, is_eager, namespace
from jaxstat.runtime.calls import staged
from jaxstat.runtime.devices import map_many
from jaxstat.runtime.layout import Layout
from jaxstat.runtime.linalg import diagonal
from jaxstat.runtime.matrix import Matrix
from jaxstat.runtime.precision import matmul
from jaxstat.runtime.spread import Spread
from jaxstat.runtime.status import Result, Status, announce, flag
from jaxstat.runtime.table import MOST_ROWS, Table, Tabulated, rounded

_FAILED = (
    "{failures} of the estimates were not finite, or their fits failed. They are left out, so the "
    "bias and spread are those of the rest."
)


class SamplingDistribution(Tabulated, Result):
    """An estimator's values over many data sets. Its properties are shaped like one estimate."""

    values: AnyArray
    truth: AnyArray
    means: AnyArray
    scatter: AnyArray
    least: AnyArray
    failures: AnyArray
    layout: Layout = eqx.field(static=True)

    @property
    def estimates(self) -> PyTree:
        """With a leading axis of simulations; NaN where one failed."""
        return self.layout.unravel(self.values)

    @property
    def mean(self) -> PyTree:
        return self.layout.unravel(self.means)

    @property
    def bias(self) -> PyTree:
        """The mean less the truth. It is NaN for what is no parameter, unless given a target."""
        return self.layout.unravel(self.means - self.truth)

    @property
    def bias_stderr(self) -> PyTree:
        return self.layout.unravel(self._bias_errors())

    @property
    def sd(self) -> PyTree:
        return self.layout.unravel(diagonal(self.scatter) ** 0.5)

    @property
    def covariance(self) -> Matrix:
        return Matrix(self.scatter, self.layout)

    @property
    def cramer_rao(self) -> Matrix:
        """J F^-1 J', the least covariance of any estimator whose mean has this one's Jacobian J.

        J is the covariance of the estimates with the score, so this has Monte Carlo error too.
        """
        return Matrix(self.least, self.layout)

    @property
    def notes(self) -> tuple[str, ...]:
        return (_FAILED.format(failures=self.failures),) if self.single and self.code else ()

    def table(self) -> Table:
        if not self.single:
            return Table("Sampling distributions, traced or in a batch", [], [])
        errors, spreads = (
            self._bias_errors(),
            (diagonal(x) ** 0.5 for x in (self.scatter, self.least)),
        )
        columns = self.means, self.means - self.truth, errors, *spreads
        rows = [
            [self.layout.labels[i], *(rounded(x[i], 10 * errors[i]) for x in columns)]
            for i in self.layout.printed()[:MOST_ROWS]
        ]
        title = f"An estimator over {len(self.values)} simulations: {self.verdict}"
        return Table(title, ["", "mean", "bias", "its error", "sd", "least sd"], rows, self.notes)

    def _bias_errors(self) -> AnyArray:
        count = self.values.shape[-2] - self.failures
        return namespace(count).sqrt(diagonal(self.scatter) / count[..., None])


def sampling_distribution(
    model: Model | Callable[..., Any],
    data: Any = None,
    *,
    at: PyTree,
    key: Any,
    estimator: Callable[[PyTree], PyTree] | None = None,
    target: Callable[[PyTree], PyTree] | None = None,
    simulations: int = 1000,
    simulate: Simulator | None = None,
) -> SamplingDistribution:
    """An estimator's bias and covariance, over data sets simulated in one batch.

    Args:
        estimator: a JAX function of the data, which may call `js.fit`. The default is the maximum
            of the likelihood.
        target: the function of the parameters that it estimates. By default each of its entries
            estimates the parameter of the same name.

    Example:
        >>> model = js.Model(lambda p, y: dist.Normal(0, p["v"] ** 0.5), {"v": dist.Flat(low=0)})
        >>> found = js.forecasting.sampling_distribution(
        ...     model, np.zeros(5), at={"v": 1}, key=0, estimator=lambda y: {"v": y.var()}
        ... )
        >>> bool(abs(found.bias["v"] + 1 / 5) < 4 * found.bias_stderr["v"])
        True
    """
    flat, x = FlatModel.at(model, data, at)
    simulation = Simulation.of(simulate, key, simulations)
    simulation.check(flat)
    found = staged(lambda *all_: _study(estimator, target, *all_), flat, x, simulation)
    if is_eager():
        announce(found.code, found.notes, found)
    return found


def _study(
    estimator: Any, target: Any, flat: FlatModel, x: Natural, simulation: Simulation
) -> SamplingDistribution:
    layouts: list[Layout] = []
    params = flat.model.prior.assemble(flat.layout.split(x))

    def one(key: Array) -> tuple[Array, Array]:
        data = redrawn(flat, x, key, simulation.custom).data.unpack()
        if estimator is None:
            best = fit(flat.model, data, init=None if flat.model.memory["cube"] else params)
            layouts.append(flat.layout)
            values = jnp.where(best.ok, best.solution.natural, np.nan)
        else:
            values = flattened(call("estimator", estimator, data), layouts)
        return values, value_and_gradient(
            lambda x: flat.model.total(flat.layout.split(x), data), x
        )(x)[1]

    values, scores = map_many(one, simulation.keys())
    layout, good = layouts[0], jnp.isfinite(values).all(axis=1, keepdims=True)
    if target is not None:
        truth = flattened(call("target", target, params), layouts)
        if layouts[-1].shapes != layout.shapes:
            raise ValueError("The target must be shaped like the estimator's values.")
    elif layout.names == ("value",) and layout.shapes == flat.layout.shapes:
        truth = x
    else:
        place = {label: i for i, label in enumerate(flat.layout.labels)}
        truth = jnp.append(x, np.nan)[np.array([place.get(label, -1) for label in layout.labels])]

    count = good.sum()
    means = jnp.where(good, values, 0).sum(axis=0) / count
    centred = jnp.where(good, values - means[None], 0)
    scatter = matmul(centred.T, centred) / (count - 1)
    least = jnp.full_like(scatter, np.nan)
    if not laws(flat).irregular:
        # Regressing on the score has less noise than its covariance with the estimates has.
        scores = jnp.where(
            good, scores - jnp.where(good, scores, 0).sum(0, keepdims=True) / count, 0
        )
        own = matmul(scores.T, scores) / (count - 1)
        slopes = matmul(matmul(centred.T, scores) / (count - 1), Spread.of(own).finite)
        exact = laws(flat).exact and simulation.custom is None
        fisher = information(flat, flat.layout.split, x)[0] if exact else own
        least = matmul(matmul(slopes, fisher), slopes.T)
    failures = (simulation.size - count).astype(np.int32)
    code = flag(count < 2, Status.NOT_FINITE) | flag(failures > 0, Status.NOT_CONVERGED)
    return SamplingDistribution(code, values, truth, means, scatter, least, failures, layout)


def cramer_rao(
    model: Model | Callable[..., Any],
    data: Any = None,
    *,
    at: PyTree,
    mean: Callable[[PyTree], PyTree] = lambda params: params,
    **options: Any,
) -> Derived:
    """J F^-1 J': the least ``covariance`` of any estimator whose expectation is ``mean(params)``.

    J is the Jacobian of that function. The default is an unbiased estimator of the parameters.
    Other options are those of `js.forecast`.

    Example:
        >>> model = js.Model(lambda p, y: dist.Normal(p, 1), dist.Flat())
        >>> shrunk = js.forecasting.cramer_rao(model, np.zeros(4), at=1.0, mean=lambda p: 0.8 * p)
        >>> round(float(shrunk.stderr), 6)
        0.4
    """
    return forecast(model, data, at=at, **options).derive(mean)
