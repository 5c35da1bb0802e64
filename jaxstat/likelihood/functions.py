"""The derivatives of a log-likelihood, as functions of the parameters themselves."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
from jaxtyping import Array, PyTree

from jaxstat.likelihood.information import SIMULATIONS, Simulation, information
from jaxstat.model import FlatModel, Model
from jaxstat.model.flat import Natural, as_parameters
from jaxstat.model.simulation import Simulator
from jaxstat.optimize.objective import derivatives, value_and_gradient
from jaxstat.runtime.arrays import AnyArray, is_eager, namespace
from jaxstat.runtime.layout import Layout
from jaxstat.runtime.linalg import times
from jaxstat.runtime.matrix import Matrix

Target = Model | Callable[..., Any]


class Quadratic(eqx.Module):
    """A log-likelihood's Taylor series to second order. Call it on parameters."""

    centre: AnyArray
    value: AnyArray
    gradient: AnyArray
    hessian: Matrix

    @property
    def score(self) -> PyTree:
        return self.hessian.layout.unravel(self.gradient)

    def __call__(self, params: PyTree) -> AnyArray:
        layout: Layout = self.hessian.layout
        leaves = layout.structure.flatten_up_to(as_parameters(params))
        offset = layout.join(leaves)
        offset = offset - self.centre.reshape((1,) * (offset.ndim - 1) + (-1,))
        shape = (1,) * (offset.ndim - 1)
        matrix = self.hessian.values.reshape(shape + self.hessian.values.shape)
        slope = self.gradient.reshape(*shape, -1) + 0.5 * times(matrix, offset)
        return self.value + (offset * slope).sum(-1)


class Information(Matrix):
    """An expected information. ``stderr`` is its Monte Carlo error, which is 0 if it is exact."""

    errors: AnyArray

    @property
    def stderr(self) -> Matrix:
        return Matrix(self.errors, self.layout)


def score(model: Target, data: Any = None, *, at: PyTree) -> PyTree:
    """The gradient of the log-likelihood, shaped like the parameters.

    Example:
        >>> model = js.Model(lambda p, y: dist.Poisson(p["rate"]), {"rate": dist.Flat(low=0)})
        >>> float(js.likelihood.score(model, [3, 5], at={"rate": 2.0})["rate"])
        2.0
    """
    flat, x = FlatModel.at(model, data, at)
    value, gradient = flat.staged(_first, x)
    _check(flat, x, value)
    return flat.layout.unravel(gradient)


def quadratic_approximation(model: Target, data: Any = None, *, at: PyTree) -> Quadratic:
    """log L + s'd + d'Hd / 2, for the score s, the Hessian H and the distance d from ``at``."""
    flat, x = FlatModel.at(model, data, at)
    found = flat.staged(_second, x)
    _check(flat, x, found["value"])
    return Quadratic(x, found["value"], found["gradient"], Matrix(found["hessian"], flat.layout))


def hessian(model: Target, data: Any = None, *, at: PyTree) -> Matrix:
    """The second derivatives of the log-likelihood."""
    return quadratic_approximation(model, data, at=at).hessian


def observed_information(model: Target, data: Any = None, *, at: PyTree) -> Matrix:
    """Minus the `hessian`."""
    found = hessian(model, data, at=at)
    return Matrix(-found.values, found.layout)


def expected_information(
    model: Target,
    data: Any = None,
    *,
    at: PyTree,
    simulate: Simulator | None = None,
    simulations: int = SIMULATIONS,
    key: Any = 0,
) -> Information:
    """Fisher's information: the variance of the score, over the data that ``at`` would give.

    It is exact where the likelihood's laws know their own, and is otherwise simulated. The data
    need no observations, unless those set the number of them.

    Example:
        >>> model = js.Model(lambda p, y: dist.Poisson(p["rate"]), {"rate": dist.Flat(low=0)})
        >>> found = js.likelihood.expected_information(model, [3, 5], at={"rate": 4.0})
        >>> float(found["rate", "rate"])
        0.5
    """
    flat, x = FlatModel.at(model, data, at)
    matrix, errors = flat.staged(_expected, x, Simulation.of(simulate, key, simulations))
    return Information(matrix, flat.layout, errors)


def _check(flat: FlatModel, x: Natural, value: AnyArray) -> None:
    if is_eager() and not namespace(value).isfinite(value):
        flat.check_data(x)


def _total(flat: FlatModel) -> Callable[[Natural], Array]:
    return lambda x: flat.model.total(flat.layout.split(x), flat.data.unpack())


def _first(flat: FlatModel, x: Natural) -> tuple[Array, Array]:
    return value_and_gradient(_total(flat), x)(x)


def _second(flat: FlatModel, x: Natural) -> dict[str, Array]:
    return derivatives(_total(flat), x, dense=True)


def _expected(flat: FlatModel, x: Natural, simulation: Simulation) -> tuple[Array, Array]:
    simulation.check(flat)
    return information(flat, flat.layout.split, x, simulation)
