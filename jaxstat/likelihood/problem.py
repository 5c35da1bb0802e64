"""A model's likelihood or posterior as a cost to minimise, in box coordinates."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxstat.likelihood.information import Simulation, information, laws
from jaxstat.model import FlatModel
from jaxstat.model.observations import has_laws, observations, unwrapped
from jaxstat.optimize import LevenbergMarquardt, Minimizer, Newton
from jaxstat.optimize.objective import MOST_DENSE, Scalar, Square, TracedCost, Vector, derivatives
from jaxstat.runtime.arrays import AnyArray, Packed, replace
from jaxstat.runtime.layout import path_name
from jaxstat.runtime.module import Module
from jaxstat.runtime.precision import float_dtype
from jaxstat.runtime.program import Program


class Goal(NamedTuple):
    """What is minimised: minus the log-likelihood, or minus the log posterior.

    Attributes:
        constant: the leaves that are wholly fixed, and need no derivatives.
    """

    posterior: bool
    constant: frozenset[int]

    def leaves(self, flat: FlatModel, z: Vector) -> list[Array]:
        leaves = flat.model.prior.from_box(z)[0]
        return [jax.lax.stop_gradient(x) if i in self.constant else x for i, x in enumerate(leaves)]

    def penalty(self, flat: FlatModel, z: Vector) -> Scalar:
        return -flat.model.prior.log_prob(self.leaves(flat, z)) if self.posterior else jnp.zeros(())

    def cost(self, flat: FlatModel, z: Vector) -> Scalar:
        leaves = self.leaves(flat, z)
        height = flat.model.total(leaves, flat.data.unpack()) - self.penalty(flat, z)
        return -flat.model.cut(leaves, height)

    def expected(self, flat: FlatModel, z: Vector, simulation: Simulation | None = None) -> Square:
        """The cost's Hessian, averaged over the data that ``z`` would give."""
        matrix = information(flat, lambda z: self.leaves(flat, z), z, simulation)[0]
        if not self.posterior:
            return matrix
        return matrix + derivatives(lambda z: self.penalty(flat, z), z, dense=True)["hessian"]


class Programs(Module):
    """All that a fit's cores need of a model, traced. Their context is the `FlatModel`'s arrays.

    Attributes:
        frame: from an offset and given values to a ``start``, with its box ``low`` and ``high``.
        report: from a point to the ``natural`` parameters, and what else a result shows.
    """

    method: Minimizer
    cost: TracedCost
    frame: Program
    report: Program
    walled: bool = eqx.field(static=True)


class Problem(NamedTuple):
    """The argument of a fit's cores, which compile once for each computation."""

    packed: Packed
    context: list[AnyArray]

    def programs(self) -> Programs:
        return jax.tree.map(
            lambda x: replace(x, context=self.context) if isinstance(x, Program) else x,
            self.packed.unpack(),
            is_leaf=lambda x: isinstance(x, Program),
        )


def pose(flat: FlatModel, goal: Goal, method: Minimizer | None) -> Problem:
    """Traced once for each model, goal, method and shape of data."""
    return Problem(*flat.remembered((goal, method), lambda: Packed(_trace(flat, goal, method))))


def _trace(flat: FlatModel, goal: Goal, method: Minimizer | None) -> Programs:
    flat.check_unchanged()
    size, dtype = flat.free.size, float_dtype()
    resting: frozenset[int] = frozenset()
    if method is None or method.scores:
        found = laws(flat)
        # Least squares are far safer from a poor start than Newton's steps on their likelihood.
        resting = found.scales
        steered = set(range(len(flat.layout.names))) - resting - goal.constant
        squares = found.normal and bool(steered) and not any(flat.model.prior.moving)
        if method is None:
            suits = squares and not goal.posterior and size <= MOST_DENSE
            method = LevenbergMarquardt() if suits else Newton()
        elif not found.exact:
            raise TypeError(
                f"{type(method).__name__} needs a likelihood that returns distributions, whose "
                "information it steps by. For residuals r, return dist.Normal(prediction, sigma)."
            )
        resting = resting if squares else frozenset()

    def program(function: Any, *examples: AnyArray) -> Program:
        return Program(function, flat, *examples).with_context(())

    rows, entries = _rows(flat) if method.rows_at_once else (0, set())

    def part(flat: FlatModel, z: Vector, chosen: Array) -> Scalar:
        return _minibatch_cost(flat, goal, z, chosen, rows, entries)

    scoring = goal._replace(constant=goal.constant | resting).expected
    cost = method.traced(program, goal.cost, size, scoring, part, rows)
    if method.scores:
        coordinates = (np.arange(size)[flat.free.slices[i]].tolist() for i in sorted(resting))
        cost = replace(cost, resting=tuple(i for part in coordinates for i in part))
    z, x = np.zeros(size, dtype), np.zeros(flat.layout.size, dtype)
    report = program(lambda flat, z: _report(flat, goal, z), z)
    return Programs(method, cost, program(_frame, z, x), report, flat.model.constraint is not None)


def _frame(flat: FlatModel, offset: Vector, given: Vector) -> dict[str, Array]:
    start = flat.model.prior.start(offset, flat.layout.split(given))
    _, low, high = flat.model.prior.from_box(start)
    return {"start": start, "low": low, "high": high}


def _report(flat: FlatModel, goal: Goal, z: Vector) -> dict[str, Array]:
    prior, data = flat.model.prior, flat.data.unpack()
    leaves = prior.from_box(z)[0]
    output = flat.model.output(leaves, data)
    if has_laws(output):
        counts = [
            jnp.broadcast_to(unwrapped(one.law)[1], one.events).sum()
            # One long vector is as many observations as it has entries.
            * (np.size(one.value) if not one.events else 1)
            for one in observations(output, data)
        ]
    else:
        size = sum(np.size(term) for term in jax.tree.leaves(output))
        counts = [jnp.asarray(size if size > 1 else 0)]
    outputs = {
        "natural": flat.layout.join(leaves),
        "penalty": goal.penalty(flat, z),
        "observations": jnp.stack(counts).sum().astype(np.int32),
    }
    if not all(prior.direct):
        outputs["jacobian"] = jax.jacfwd(lambda z: flat.layout.join(prior.from_box(z)[0]))(z)
    if prior.periodic:
        outputs["periods"] = prior.periods(leaves)[1]
    return outputs


def _rows(flat: FlatModel) -> tuple[int, set[str]]:
    """How many rows the data have, and which log-likelihood terms have one for each."""
    leaves, data = flat.layout.split(np.zeros(flat.layout.size, float_dtype())), flat.data.unpack()
    terms = jax.eval_shape(lambda leaves: flat.model.log_terms(leaves, data), leaves)
    rows = max((term.shape[0] for term in terms.values() if term.shape), default=0)
    if not any(array.shape[:1] == (rows,) for array in flat.data.arrays):
        raise ValueError(
            "Minibatches need data with one row for each observation, and a likelihood that "
            "returns a distribution or a term for each row, not their sum."
        )
    return rows, {name for name, term in terms.items() if term.shape[:1] == (rows,)}


def _minibatch_cost(
    flat: FlatModel, goal: Goal, z: Vector, chosen: Array, rows: int, entries: set[str]
) -> Scalar:
    def some(leaf: Any) -> Any:
        return (
            jnp.asarray(leaf)[chosen] if eqx.is_array(leaf) and leaf.shape[:1] == (rows,) else leaf
        )

    try:
        terms = flat.model.log_terms(goal.leaves(flat, z), jax.tree.map(some, flat.data.unpack()))
    except (TypeError, ValueError) as error:
        names = [
            path_name(path, "data") for path, _ in jax.tree.leaves_with_path(flat.data.unpack())
        ]
        raise ValueError(
            f"The likelihood fails on {len(chosen)} of the data's {rows} rows. For minibatches, "
            f"every array with a row for each observation must be in the data, which have {names}."
        ) from error
    shares = (
        term.sum() * (rows / len(chosen) if name in entries else 1) for name, term in terms.items()
    )
    return goal.penalty(flat, z) - sum(shares)
