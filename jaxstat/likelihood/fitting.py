"""`js.fit`: reading its arguments, trying other starts, and saying what is wrong."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from jaxstat.likelihood.information import Simulation
from jaxstat.likelihood.optimum import Settings, Solution, other_errors, solve, with_derivatives
from jaxstat.likelihood.problem import Goal, pose
from jaxstat.likelihood.quantity import coordinates
from jaxstat.likelihood.result import Fit
from jaxstat.model import FlatModel, Model
from jaxstat.model.flat import as_parameters
from jaxstat.model.simulation import Simulator
from jaxstat.optimize import Minimizer, Optax
from jaxstat.optimize.minimum import VALUE_KNOWN
from jaxstat.runtime.arrays import (
    AnyArray,
    Packed,
    Static,
    as_float,
    assemble,
    is_eager,
    is_traced,
    namespace,
    replace,
    whole_number,
)
from jaxstat.runtime.calls import run
from jaxstat.runtime.keys import as_seed, uniform
from jaxstat.runtime.precision import float_dtype
from jaxstat.runtime.status import Status, announce, flag
from jaxstat.runtime.table import listed

_COVARIANCES = "observed", "expected", "sandwich"
# Other starts that a failed fit tries. One that is not finite costs almost nothing.
_REPAIRS, _SETTLED_REPAIRS, _MOST_STARTS = 16, 4, 256
# How far they are from the centre of the prior, or from the user's start.
_RADII = np.array([1, 0.3, 1, 0.1, 2, 0.5, 4, 1])
_SIMULATIONS = 4000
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
        others = _scattered(flat, settings, request, key)
        requests += [next(others) for _ in range(whole_number("starts", starts, 1) - 1)]
    if eager := is_eager():
        solutions = [_checked(flat, attempt(request)) for request in requests[: len(points or [0])]]
        solutions += map(attempt, requests[len(solutions) :])
        solution = solutions[0] if len(solutions) == 1 else _best(solutions)
        if solution.stop.code:
            others = _scattered(flat, settings, request, np.array([1, 0], np.uint32) ^ as_seed(key))
            solution = _repaired(solutions, map(attempt, others), method is None)
    else:
        several = len(requests) > 1
        solution = _best(jax.vmap(attempt)(jnp.stack(requests))) if several else attempt(request)
        solution = _with_derivatives(solution, flat, settings, request[flat.free.size :])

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
        errors = other_errors(result, Simulation.of(simulate, key, _SIMULATIONS))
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


def _scattered(
    flat: FlatModel, settings: Settings, request: AnyArray, key: Any
) -> Iterator[AnyArray]:
    """Other starts: by turns round the user's own values, and anywhere in the prior's bulk."""
    size, seed = flat.free.size, as_seed(key)
    own = coordinates(flat.layout, flat.free, settings.direct)
    whole = np.zeros(flat.layout.size, bool)
    for i in settings.goal.constant:
        whole[flat.layout.slices[i]] = True
    loose, given = ~whole & ~np.isin(own, settings.fixed), request[size:]
    for i in range(2**31):
        noise = (2 * uniform(seed, i, request.shape) - 1) * _RADII[i // 2 % len(_RADII)]
        xp = namespace(noise, given)
        moved = xp.where(own >= 0, given * xp.exp(noise[size:]), np.nan)
        values = xp.where(loose, np.nan if i % 2 else moved, given)
        yield as_float(xp.concatenate([noise[:size], values]))


def _checked(flat: FlatModel, solution: Solution) -> Solution:
    if solution.misplaced is not None and solution.misplaced.any():
        names = [flat.free.labels[i] for i in np.flatnonzero(solution.misplaced)]
        raise ValueError(f"The start or fixed value of {listed(names)} is outside its support.")
    return solution


def _repaired(solutions: list[Solution], others: Iterator[Solution], retry: bool) -> Solution:
    """A method that the user chose gets another start only until one is finite."""
    finite = sum(not one.stop.code & Status.NOT_FINITE.value for one in solutions)
    for _ in range(_MOST_STARTS):
        best = _best(solutions)
        status = Status(int(best.stop.code))
        if not status & ~Status.LOW_PRECISION:
            break
        if finite > (0 if not retry else _REPAIRS if status & ~VALUE_KNOWN else _SETTLED_REPAIRS):
            break
        if not (other := next(others)).stop.code & Status.NOT_FINITE.value:
            solutions.append(other)
            finite += 1
    return _best(solutions)


def _best(solutions: list[Solution] | Solution) -> Solution:
    """The highest proper optimum; or the highest point, if there is none or it is surely higher."""
    if isinstance(solutions, list):
        solutions = jax.tree.map(lambda *each: np.stack(each), *solutions)
    assert isinstance(solutions, Solution)
    xp, code = namespace(solutions.stop.code), solutions.stop.code
    values = xp.nan_to_num(solutions.stop.value, nan=np.inf)
    with np.errstate(all="ignore"):
        # An earlier start wins a tie.
        margin = 1e-6 + 100 * np.finfo(values.dtype).eps * abs(values.min())
        settled = xp.where(code & ~np.int32(VALUE_KNOWN), np.inf, values + margin * (code != 0))
        proper = xp.argmax(settled <= settled.min() + 0.5 * margin)
        chosen = xp.where(code[proper] == 0, proper, xp.argmax(values <= values.min() + margin))
        beaten = flag(values[chosen] > values.min() + 1e3 * margin, Status.NOT_A_MINIMUM)
    best = jax.tree.map(lambda x: x[chosen], solutions)
    return best._replace(stop=best.stop._replace(code=best.stop.code | beaten))
