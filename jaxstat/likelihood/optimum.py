"""The pure core of a fit, and the arrays that it leaves."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxstat.likelihood.information import Simulation
from jaxstat.likelihood.problem import Goal, Problem, Programs, pose
from jaxstat.model import FlatModel
from jaxstat.optimize import Minimizer
from jaxstat.optimize.minimum import Stop, differentiable, known
from jaxstat.optimize.objective import Box, Mask, Objective, Scalar, Square, Start, Vector
from jaxstat.runtime.arrays import AnyArray, Packed, Static, replace
from jaxstat.runtime.calls import run
from jaxstat.runtime.layout import Layout
from jaxstat.runtime.linalg import definite_inverse, diagonal, product, restricted
from jaxstat.runtime.precision import matmul
from jaxstat.runtime.spread import Spread, least_eigenvalue
from jaxstat.runtime.status import Result, Status, flag

# A fit with more parameters than this has no covariance.
MOST_ERRORS = 2048
_WALLED_STARTS = 64


class Solution(NamedTuple):
    """What the core gives. Its vectors and matrices are in box coordinates, but for ``natural``.

    Attributes:
        measured: the coordinates that the covariance is for.
        misplaced: those whose start or fixed value was outside the box.
        observations: their number; 0 if the likelihood gives only a sum.
        jacobian: of the natural parameters; None if they are the coordinates.
    """

    stop: Stop
    box: Box
    measured: Mask
    misplaced: Mask | None
    natural: Vector
    log_likelihood: Scalar
    observations: Array
    jacobian: Square | None
    periods: Vector | None


class Settings(NamedTuple):
    """The choices that a fit was made with.

    Attributes:
        fixed: the box coordinates that were fixed.
        direct: for each leaf, whether its box coordinates are its own entries.
        ignored: the parameters whose priors gave only their supports.
    """

    goal: Goal
    method: Minimizer | None
    covariance: str
    fixed: tuple[int, ...]
    direct: tuple[bool, ...]
    ignored: tuple[str, ...]
    starts: int = 1


class Optimum(Result):
    """A fit without its questions: what intervals, tests and limits work from.

    Attributes:
        errors: the covariance, if it is not the inverse of the observed information.
        source: the model, its data and its programs. A traced fit keeps the arrays that are not
            traced out of its leaves, or ``vmap`` would copy them for each member.
    """

    solution: Solution
    errors: Spread | None
    source: Any
    settings: Settings = eqx.field(static=True)
    layout: Layout = eqx.field(static=True)
    free: Layout = eqx.field(static=True)

    @property
    def flat(self) -> FlatModel:
        return self._source()[0]

    @property
    def problem(self) -> Problem:
        flat, packed = self._source()
        return Problem(packed, flat.model.arrays + flat.data.arrays)

    @property
    def spread(self) -> Spread:
        """The covariance of the box coordinates."""
        spread = self.errors or self.solution.stop.spread
        if spread is None:
            raise ValueError(
                f"A fit has a covariance for at most {MOST_ERRORS} parameters, but this has "
                f"{self.free.size}. Profile intervals and likelihood-ratio tests need none."
            )
        return spread

    def cost(self, z: Vector) -> Scalar:
        """As a function that JAX can differentiate, in the data too."""
        return self.settings.goal._replace(constant=frozenset()).cost(self.flat, z)

    def again(self, flat: FlatModel, start: Vector, box: Box | None = None) -> "Optimum":
        """The same fit of other data, or in another box. It has no derivatives."""
        problem = pose(flat, self.settings.goal, self.settings.method)
        return self.of(flat, problem, run(resume, problem, box or self.solution.box, start))

    def of(self, flat: FlatModel, problem: Problem, solution: Solution) -> "Optimum":
        source = flat, problem.packed
        return replace(self, code=solution.stop.code, solution=solution, errors=None, source=source)

    def _source(self) -> tuple[FlatModel, Packed]:
        if self.source is None:
            raise ValueError("This needs the model, which an unpickled fit lacks.")
        if np.ndim(self.code):
            raise ValueError("This is a batch of fits. Use jax.vmap, or pick one out of it.")
        return self.source.unpack() if isinstance(self.source, Packed) else self.source


def solve(problem: Problem, pinned: Static, request: Vector) -> Solution:
    """``request`` is an offset in the prior's bulk, and then given values or NaN; see `Prior`."""
    programs = problem.programs()
    objective = programs.cost.objective()
    size = programs.frame.graph.shape(programs.frame.graph.inputs[-2]).size
    offset, given = request[:size], request[size:]

    def near(count: AnyArray) -> Vector:
        # The centre of a prior is often a special point, where a likelihood divides by zero.
        jitter = jnp.sin((count + 1) * (1 + 2.4 * jnp.arange(size)))
        return programs.frame.evaluate(["start"], offset + 0.6 * jitter, given)[0]

    start, *ends = programs.frame.evaluate(["start", "low", "high"], offset, given)
    box, fallback = Box(*ends), near(0)
    misplaced = ~(start == box.clip(start))
    fixed = np.isin(np.arange(size), pinned.value) if pinned.value else False
    box = box.pinned(fixed, start)
    if programs.walled:
        starts = jax.vmap(near)(jnp.arange(_WALLED_STARTS))
        values = jax.lax.map(lambda z: objective.value(box.clip(z)), starts)
        fallback = starts[jnp.argmin(jnp.nan_to_num(values, nan=np.inf))]
    solution = _finish(programs, objective, box, Start(start, fallback))
    code = solution.stop.code | flag((misplaced & fixed).any(), Status.NOT_FINITE)
    return solution._replace(stop=solution.stop._replace(code=code), misplaced=misplaced)


def resume(problem: Problem, box: Box, start: Vector) -> Solution:
    programs = problem.programs()
    return _finish(programs, programs.cost.objective(), box, Start(start, start))


def dense_hessian(objective: Objective, z: Vector) -> Square:
    if objective.hessian is not None:
        return objective.hessian(z)[2]
    identity = jnp.eye(len(z), dtype=z.dtype)
    return jax.lax.map(lambda v: objective.product(z, v), identity, batch_size=32)


def _finish(programs: Programs, objective: Objective, box: Box, start: Start) -> Solution:
    stop = programs.method.solve(objective, box, start)
    names, z = programs.report.names, stop.position
    report = dict(zip(names, programs.report.evaluate(names, z), strict=True))
    measured, jacobian = ~stop.held, report.get("jacobian")
    if stop.spread is None and len(z) <= MOST_ERRORS:
        hessian = dense_hessian(objective, z)
        spread = Spread.among(hessian, measured).without(stop.escaping != 0)
        stop = stop._replace(hessian=hessian, spread=spread)
    if stop.spread is not None:
        stop, measured = _judge(stop, box, jacobian)
    if "periods" in report and jacobian is None:
        stop = stop._replace(position=report["natural"])
    return Solution(
        stop,
        box,
        measured,
        None,
        report["natural"],
        report["penalty"] - stop.value,
        report["observations"],
        jacobian,
        report.get("periods"),
    )


def _judge(stop: Stop, box: Box, jacobian: Square | None) -> tuple[Stop, Mask]:
    """Check the precision, and give errors to what is on a bound if the curvature has any."""
    assert stop.spread is not None and stop.hessian is not None
    spread, hessian, code, z = stop.spread, stop.hessian, stop.code, stop.position
    if jacobian is not None:
        # Once a stick is used up, how the rest of it is broken changes no parameter.
        idle = spread.unconstrained.any() & ~spread.through(jacobian).unconstrained.any()
        code &= ~flag(idle, Status.UNCONSTRAINED)
    epsilon, variances = float(np.finfo(z.dtype).eps), diagonal(spread.finite)
    coarse = (epsilon * z) ** 2 > 0.01 * variances
    coarse |= epsilon * variances * diagonal(hessian) > 1e-3
    code |= flag(
        (code == 0) & (coarse & ~stop.held & ~spread.unconstrained).any(), Status.LOW_PRECISION
    )

    def unbound() -> tuple[Spread, Mask]:
        inverse = definite_inverse(restricted(hessian, ~box.fixed))
        inflation = diagonal(inverse) * diagonal(hessian)
        positive = ((inflation < 1 / least_eigenvalue(z.dtype)) | box.fixed).all() & (code == 0)
        finite = jnp.where(positive, restricted(inverse, ~box.fixed, 0), spread.finite)
        measured = jnp.where(positive, ~box.fixed, ~stop.held)
        return spread._replace(finite=finite).without(~measured & ~box.fixed), measured

    bounded = (stop.held & ~box.fixed).any()
    errors, measured = jax.lax.cond(bounded, unbound, lambda: (spread, ~stop.held))
    return stop._replace(code=code, spread=errors), measured


def with_derivatives(solution: Solution, flat: FlatModel, settings: Settings, given: Vector) -> Any:
    """The same, differentiable in the data, in the prior, and in the fixed values."""
    prior, stop = flat.model.prior, solution.stop
    goal = settings.goal._replace(constant=frozenset())
    box = Box(*prior.from_box(stop.position)[1:])
    if settings.fixed:
        start = prior.start(jnp.zeros_like(stop.position), flat.layout.split(given))
        box = box.pinned(solution.box.fixed, start)
    stop = differentiable(stop, lambda z: goal.cost(flat, z), box, solution.measured)

    def natural(z: Vector) -> Vector:
        return flat.layout.join(prior.from_box(z)[0])

    def again() -> Any:
        jacobian = None if solution.jacobian is None else jax.jacfwd(natural)(stop.position)
        return natural(stop.position), goal.penalty(flat, stop.position) - stop.value, jacobian

    x, height, jacobian = known(
        (solution.natural, solution.log_likelihood, solution.jacobian), again
    )
    ends = known(solution.box, lambda: Box(*(jnp.where(jnp.isfinite(end), end, 0) for end in box)))
    return solution._replace(
        stop=stop, box=ends, natural=x, log_likelihood=height, jacobian=jacobian
    )


def other_errors(optimum: Optimum, simulation: Simulation) -> Spread | None:
    """The covariance from the expected information, or the sandwich, if one was asked for."""
    kind, solution = optimum.settings.covariance, optimum.solution
    if kind == "observed":
        return None
    flat, z, observed = optimum.flat, solution.stop.position, optimum.spread
    if kind == "expected":
        matrix = flat.staged(expected, Static(optimum.settings.goal), z, simulation)
        unknown = (~solution.measured & ~solution.box.fixed) | (solution.stop.escaping != 0)
        return Spread.among(matrix, solution.measured).without(unknown)
    scatter = restricted(
        flat.staged(_scatter, Static(optimum.settings.goal), z), solution.measured, 0
    )
    return observed._replace(finite=product(product(observed.finite, scatter), observed.finite))


def expected(flat: FlatModel, goal: Static, z: Vector, simulation: Simulation | None) -> Square:
    return goal.value.expected(flat, z, simulation)


def _scatter(flat: FlatModel, goal: Static, z: Vector) -> Square:
    """The sum of the outer products of the observations' scores."""

    def terms(z: Vector) -> Array:
        found = flat.model.log_terms(goal.value.leaves(flat, z), flat.data.unpack())
        return jnp.concatenate([term.ravel() for term in found.values()])

    count = jax.eval_shape(terms, z).size
    if count <= len(z):
        raise ValueError(
            f"A sandwich needs more independent terms than parameters, but the likelihood gives "
            f"{count} for {len(z)}. Return one for each observation, or for each cluster of them."
        )
    try:
        scores = jax.jacfwd(terms)(z)
    except TypeError:
        # A custom_vjp has no forward mode.
        scores = jax.jacrev(terms)(z)
    return matmul(scores.T, scores)
