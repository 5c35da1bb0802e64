"""`js.forecast`: from a model and a design to the errors that it would give."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from jaxstat.forecasting.algebra import part
from jaxstat.forecasting.fisher import Forecast
from jaxstat.likelihood.information import SIMULATIONS, Simulation, information
from jaxstat.model import FlatModel, Model
from jaxstat.model.flat import Natural
from jaxstat.model.observations import check_inputs
from jaxstat.model.simulation import Simulator
from jaxstat.model.tracing import entries_read
from jaxstat.runtime.arrays import as_float, is_eager, is_traced
from jaxstat.runtime.devices import map_many
from jaxstat.runtime.precision import matmul
from jaxstat.runtime.status import announce

_NOT_FINITE = (
    "The Fisher matrix is not finite here. A parameter may be on a bound where the information is "
    "infinite, as a Poisson rate of 0 is; or it moves the end of a support; or a derivative of "
    "the likelihood is NaN."
)


def forecast(
    model: Model | Callable[..., Any],
    data: Any = None,
    *,
    at: PyTree,
    n: float = 1,
    priors: dict[str, Any] | None = None,
    fixed: Sequence[str] = (),
    simulate: Simulator | None = None,
    simulations: int = SIMULATIONS,
    key: Any = 0,
) -> Forecast:
    """The errors that a fit would have if ``at`` were true, from the expected Fisher information.

    It is differentiable in the data and in ``at``, so a design can be optimised.

    Args:
        data: the design. It needs no observations, unless those set the number of them.
        at: the parameters; or a population of them, along a leading axis.
        n: how many times the whole of the design is observed.
        priors: Gaussian priors by name, each a standard deviation or a normal law. The model's own
            prior is not used.
        fixed: the parameters to take as known.
        simulate, simulations, key: as in `js.likelihood.expected_information`.

    Example:
        >>> prior = {"a": dist.Flat(), "b": dist.Flat()}
        >>> line = js.Model(lambda p, d: {"y": dist.Normal(p["a"] + p["b"] * d["x"], 1)}, prior)
        >>> forecast = js.forecast(line, {"x": [-1.0, 1.0]}, at={"a": 0, "b": 0.1}, n=50)
        >>> round(float(forecast.stderr["b"]), 6), round(float(forecast.observations_needed("b")))
        (0.1, 1250)
    """
    n = as_float(n)
    if n.shape or not (is_traced(n) or 0 < n < np.inf):
        raise ValueError(f"n must be a positive number, but it is {n}.")
    flat, x = FlatModel.at(model, data, at, population=True)
    growth, errors = flat.staged(_fisher, x, Simulation.of(simulate, key, simulations))
    layout, kept = part(flat.layout, _independent(flat))
    order = np.searchsorted(np.sort(kept), kept)
    growth, errors = (matrix[..., order[:, None], order] for matrix in (growth, errors))
    found = Forecast.of(x[..., kept], n * growth, growth, n, n * errors, layout)
    found = found.with_priors(priors) if priors else found
    found = found.fix(*([fixed] if isinstance(fixed, str) else fixed)) if len(fixed) else found
    if is_eager() and not np.ndim(found.code) and found.code:
        data = flat.data.unpack()
        check_inputs(
            data, entries_read(lambda data: _fisher(flat.with_data(data), x, None)[0], data)
        )
        announce(found.code, [_NOT_FINITE], found)
    return found


def _independent(flat: FlatModel) -> np.ndarray:
    """The entries that the others follow from: a simplex's last, say, is not one."""
    if flat.model.memory["cube"]:
        return np.ones(flat.layout.size, bool)
    masks = []
    for shape, free in zip(flat.layout.shapes, flat.free.shapes, strict=True):
        if len(shape) > len(free):
            masks.append(np.broadcast_to(np.tri(shape[-1], k=-1, dtype=bool), shape))
        else:
            masks.append(np.broadcast_to(shape == free or np.arange(shape[-1]) < free[-1], shape))
    return flat.layout.join(masks)


def _fisher(flat: FlatModel, x: Natural, simulation: Simulation | None) -> tuple[Array, Array]:
    if x.ndim > 1:
        return map_many(lambda x: _fisher(flat, x, simulation), x)
    if simulation is not None:
        simulation.check(flat)
    matrix, errors = _information(flat, x, simulation)
    if flat.model.memory["cube"]:
        return matrix, errors
    inside = jnp.stack(flat.model.prior.contains(flat.layout.split(x))).all()
    return jnp.where(inside, matrix, np.nan), errors


def _information(flat: FlatModel, x: Natural, simulation: Simulation | None) -> tuple[Array, Array]:
    kept = _independent(flat)
    if kept.all():
        return information(flat, flat.layout.split, x, simulation)
    slopes = jax.jacfwd(flat.constrain)(flat.unconstrain(x))
    along = jnp.linalg.solve(slopes[kept].T, slopes.T).T
    start = jnp.zeros(along.shape[1], x.dtype)
    return information(flat, lambda t: flat.layout.split(x + matmul(along, t)), start, simulation)
