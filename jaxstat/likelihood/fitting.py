"""`js.fit`: reading its arguments, trying other starts, and saying what is wrong."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from jaxstat.likelihood.information import SIMULATIONS, Simulation
from jaxstat.likelihood.optimum import Settings, Solution, other_errors, solve, with_derivatives
from jaxstat.likelihood.problem import Goal, pose
from jaxstat.likelihood.quantity import coordinates
from jaxstat.likelihood.result import Fit
from jaxstat.likelihood.starts import best, explored, repaired, scattered
from jaxstat.model import FlatModel, Model
from jaxstat.model.flat import as_parameters
from jaxstat.model.simulation import Simulator
from jaxstat.optimize import Minimizer, Optax
from jaxstat.runtime.arrays import (
    AnyArray,
    Packed,
    Static,
    assemble,
    is_eager,
    is_traced,
    namespace,
    replace,
    whole_number,
)
from jaxstat.runtime.calls import run
from jaxstat.runtime.keys import as_seed
from jaxstat.runtime.precision import float_dtype
from jaxstat.runtime.status import Status, announce, flag
from jaxstat.runtime.table import listed

_COVARIANCES = "observed", "expected", "sandwich"
_with_derivatives = jax.jit(with_derivatives, static_argnums=2)


def fit(
    model: Model | Callable[..., Any],
    data: Any = None,
    *,
    objective: str = "likelihood",
    fixed: dict[str, Any] | None = None,
    init: PyTree = None,
    starts: int | PyTree = None,
    method: Any = None,
    covariance: str = "observed",
    key: Any = 0,
    simulate: Simulator | None = None,
) -> Fit:
    """Maximise a likelihood, or a posterior, within the prior's supports.

    A default fit that fails is tried from other starts. What is still doubtful warns and has ``ok``
    false. Under ``jit`` or ``vmap`` nothing is retried or raised: read ``ok``. The result is
    differentiable in the data, by the implicit function theorem.

    Args:
        model: a `Model`, or a log-density function of the parameters (and the data, if given).
        objective: ``"likelihood"``, or ``"posterior"``, which adds the log prior.
        fixed: values to hold parameters at, by name, as in ``{"sigma": 1, "beta[0]": 0}``.
        init: where to start some or all of the parameters; by default, in the middle of the prior.
            A bare log-density needs it, for the parameters' shapes.
        starts: how many starts to spread round that one; or the points themselves, along a leading
            axis. The best optimum is kept.
        method: a minimiser from `js.optimize`, or any Optax transformation. The default is
            `LevenbergMarquardt` for normal observations, and otherwise `Newton`.
        covariance: from the ``"observed"`` or ``"expected"`` information; or the ``"sandwich"``,
            which holds when the model is wrong but its terms are independent.
        key: an integer or a JAX key, for the starts and for simulated information.
        simulate: a function of ``(params, data, key)``, for the expected information of a
            likelihood that gives only terms.

    Raises:
        ValueError, TypeError: the model, data or arguments are wrong.
        InferenceError: no start had a finite objective.

    Example:
        >>> prior = {"mu": dist.Flat(), "sigma": dist.Flat(low=0)}
        >>> model = js.Model(lambda p, y: dist.Normal(p["mu"], p["sigma"]), prior)
        >>> fit = js.fit(model, [0.3, 1.2, 0.8, 1.7])
        >>> round(float(fit.params["mu"]), 4), round(float(fit.stderr["mu"]), 4), fit.ok
        (1.0, 0.2574, True)
    """
    if objective not in ("likelihood", "posterior"):
        raise ValueError(f"objective must be 'likelihood' or 'posterior', not {objective!r}.")
    if covariance not in _COVARIANCES:
        raise ValueError(f"covariance must be one of {list(_COVARIANCES)}, not {covariance!r}.")
    points = None if starts is None or isinstance(starts, int | np.integer) else _points(starts)
    flat = FlatModel.of(model, data, points[0] if points and init is None else init)
    held = () if fixed is None else flat.layout.given(fixed, "fixed")
    settings = _settings(flat, objective == "posterior", _minimizer(method), covariance, held)
    problem, pinned = pose(flat, settings.goal, settings.method), Static(settings.fixed)
    request = _request(flat, init, held)

    def attempt(request: AnyArray) -> Solution:
        return run(solve, problem, pinned, request)

    requests = [request] if points is None else [_request(flat, x, held) for x in points]
    if starts is not None and points is None:
        others = scattered(flat, settings, request, key)
        requests += [next(others) for _ in range(whole_number("starts", starts, 1) - 1)]
    if eager := is_eager():
        solutions = [_checked(flat, attempt(request)) for request in requests[: len(points or [0])]]
        solutions += map(attempt, requests[len(solutions) :])
        solution = solutions[0] if len(solutions) == 1 else best(solutions)
        guessed = solution.stop.ridged and starts is None and method is None
        if solution.stop.code or guessed:
            seed = np.array([1, 0], np.uint32) ^ as_seed(key)
            more = map(attempt, scattered(flat, settings, request, seed))
            solution = repaired(
                explored(solution, more) if guessed else solutions, more, not method
            )
    else:
        several = len(requests) > 1
        solution = best(jax.vmap(attempt)(jnp.stack(requests))) if several else attempt(request)
        solution = _with_derivatives(solution, flat, settings, request[flat.free.size :])

    if len(requests) > 1:
        settings = settings._replace(starts=len(requests))
    source = flat, problem.packed
    result = assemble(
        Fit,
        code=solution.stop.code,
        solution=solution,
        errors=None,
        source=source if eager else Packed(source, moving=is_traced),
        settings=settings,
        layout=flat.layout,
        free=flat.free,
    )
    if eager and result.code & Status.NOT_FINITE.value:
        flat.check_data(solution.natural)
    elif covariance != "observed":
        errors = other_errors(result, Simulation.of(simulate, key, SIMULATIONS))
        assert errors is not None
        undefined = namespace(errors.finite).isnan(errors.finite).any() & (result.code == 0)
        result = replace(
            result, errors=errors, code=result.code | flag(undefined, Status.NOT_FINITE)
        )
    if eager and result.code:
        announce(result.code, result.notes, result)
    return result


def _minimizer(method: Any) -> Minimizer | None:
    if method is None or isinstance(method, Minimizer):
        return method
    if not (hasattr(method, "init") and hasattr(method, "update")):
        raise TypeError(
            "method must be a minimiser such as js.optimize.Newton(), or an Optax transformation, "
            f"but it is {method!r}."
        )
    return Optax(method)


def _points(starts: PyTree) -> list[PyTree]:
    if isinstance(starts, list) and starts and isinstance(starts[0], dict):
        return starts
    leaves, structure = jax.tree.flatten(as_parameters(starts))
    lengths = {np.shape(leaf)[:1] for leaf in leaves}
    if len(lengths) != 1 or lengths & {(), (0,)}:
        raise ValueError(
            "Every array in starts needs a leading axis, with an entry for each start."
        )
    return [
        jax.tree.unflatten(structure, [leaf[i] for leaf in leaves]) for i in range(len(leaves[0]))
    ]


def _settings(
    flat: FlatModel, posterior: bool, method: Minimizer | None, covariance: str, held: Any
) -> Settings:
    entries = tuple(int(i) for part, _ in held for i in part)
    memory, key = flat.model.memory.setdefault("settings", {}), (posterior, covariance, entries)
    if key not in memory:
        prior, layout, free = flat.model.prior, flat.layout, flat.free
        own = coordinates(layout, free, prior.direct)
        chosen = np.isin(np.arange(layout.size), entries)
        constant = {i for i, part in enumerate(layout.slices) if chosen[part].all()}
        pinned = set(own[chosen & (own >= 0)].tolist())
        for i, part in enumerate(layout.slices):
            if not prior.direct[i] and chosen[part].any():
                if i not in constant or prior.moving[i]:
                    raise ValueError(
                        f"{layout.names[i]!r} can be fixed only as a whole, and only if no other "
                        "parameter moves its support. Use the fit's test() or profile() instead."
                    )
                pinned.update(range(free.size)[free.slices[i]])
        ignored = () if posterior else prior.informative
        goal = Goal(posterior, frozenset(constant))
        memory[key] = Settings(goal, None, covariance, tuple(sorted(pinned)), prior.direct, ignored)
    return memory[key] if method is None else memory[key]._replace(method=method)


def _request(flat: FlatModel, init: PyTree, held: Any) -> AnyArray:
    """No offset from the middle of the prior; and the given values, or NaN."""
    size = flat.free.size
    request: AnyArray = np.zeros(size + flat.layout.size, float_dtype())
    request[size:] = np.nan
    if init is not None and flat.model.memory["cube"]:
        raise TypeError(
            "A CubePrior has no inverse, so a fit cannot take init=. Use starts=20, say."
        )
    given = [] if init is None else flat.layout.given(init, "init")
    for entries, values in (*given, *held):
        if isinstance(request, np.ndarray) and isinstance(values, np.ndarray):
            request[size + entries] = values
        else:
            request = jnp.asarray(request).at[size + entries].set(values)
    return request


def _checked(flat: FlatModel, solution: Solution) -> Solution:
    if solution.misplaced is not None and solution.misplaced.any():
        names = [flat.free.labels[i] for i in np.flatnonzero(solution.misplaced)]
        raise ValueError(f"The start or fixed value of {listed(names)} is outside its support.")
    return solution
