"""The density that chains run on: a model traced once, in unconstrained coordinates."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxstat.mcmc.kernel import State
from jaxstat.mcmc.metric import Vector
from jaxstat.mcmc.tails import Stretch
from jaxstat.model import FlatModel
from jaxstat.runtime import folding
from jaxstat.runtime.arrays import AnyArray, as_float
from jaxstat.runtime.circles import Circles
from jaxstat.runtime.devices import compiled, map_lanes, on_cpu
from jaxstat.runtime.folding import Folded, Split
from jaxstat.runtime.precision import float_dtype
from jaxstat.runtime.program import Program

_BATCH_NUMBERS = 2**13


class NoGradient(TypeError):
    """The density can be evaluated, but JAX cannot differentiate it."""


def trace(flat: FlatModel, gradient: bool) -> Program:
    """The model's log density, and the other things that a run needs from the model."""
    try:
        return flat.program(_with_gradient if gradient else _without_gradient)
    except Exception as error:
        if not gradient:
            raise
        failure = error
    # If the density fails by itself, that is the error to report.
    flat.program(_without_gradient)
    raise NoGradient(
        f"This method needs the density's gradient, which JAX cannot take: {failure} Use "
        "method=js.mcmc.Ensemble() or js.mcmc.RandomWalk(), which need none."
    ) from failure


def _without_gradient(flat: FlatModel, u: Vector) -> dict[str, Array]:
    return _outputs(flat, u, *flat.log_density(u))


def _with_gradient(flat: FlatModel, u: Vector) -> dict[str, Array]:
    (value, natural), gradient = jax.value_and_grad(flat.log_density, has_aux=True)(u)
    return _outputs(flat, u, value, natural) | {"gradient": gradient}


def _outputs(flat: FlatModel, u: Vector, value: Array, natural: Array) -> dict[str, Array]:
    prior = flat.model.prior
    # "typical" reads its argument as offsets, not as a position.
    outputs = {"value": value, "natural": natural, "typical": prior.typical(u)}
    if prior.periodic:
        leaves = flat.layout.split(natural)
        outputs["natural_periods"], outputs["periods"] = prior.periods(leaves)
        outputs["middle"] = jnp.nan_to_num(0.5 * jnp.add(*prior.bounds(leaves)), posinf=0, neginf=0)
    return outputs


def split(program: Program) -> Split:
    """The division of the program's work that `evaluate` and `natural` use."""
    return folding.split(
        program, [n for n in ("value", "gradient", "natural") if n in program.names]
    )


def evaluate(density: Folded, u: Vector, stretch: Stretch | None = None) -> State:
    if stretch is not None:
        return stretch.pull_back(evaluate(density, stretch.position(u)), u)
    names = [name for name in density.split.outputs if name != "natural"]
    return State(u, *density.evaluate(names, u))


def natural(density: Folded, u: Vector, stretch: Stretch | None) -> Vector:
    u = u if stretch is None else stretch.position(u)
    return density.evaluate(["natural"], u, effects=False)[0]


class Survey(NamedTuple):
    """What a run needs of a model before any chain moves.

    Attributes:
        computed: the results of the work that is done once.
        typical: the points in the prior's bulk that were asked for.
    """

    computed: list[AnyArray]
    typical: AnyArray
    natural_circles: Circles | None
    circles: Circles | None


def survey(program: Program, offsets: Array) -> Survey:
    computed = split(program).compute(program)
    flat = offsets.reshape(-1, offsets.shape[-1])
    typical = jax.vmap(lambda u: program.evaluate(["typical"], u)[0])(flat).reshape(offsets.shape)
    if "periods" not in program.names:
        return Survey(computed, typical, None, None)
    *both, periods = program.evaluate(
        ["natural_periods", "middle", "periods"], jnp.zeros(flat.shape[1])
    )
    return Survey(computed, typical, Circles(*both), Circles(periods, 0 * periods))


class Probe:
    """The density at any array of points. Construction begins the compilation."""

    def __init__(self, density: Folded, size: int, traced: bool):
        self.density, self.size = density, size
        self.capacity = int(np.clip(_BATCH_NUMBERS // size, 1, 256))
        batch = jax.ShapeDtypeStruct((self.capacity, size), float_dtype()), np.int32(0)
        self.compiled = (
            None if traced else compiled(_evaluate_some, density, batch, density.split.largest)
        )

    def __call__(self, positions: AnyArray) -> State:
        shape, points = positions.shape[:-1], as_float(positions).reshape(-1, self.size)
        if self.compiled is None:
            rows = map_lanes(lambda u: _row(evaluate(self.density, u)), points)
        else:
            count, threads = len(points), self.density.split.threads(len(points))
            width = min(self.capacity, math.ceil(count / threads))
            batches = [self._batch(points[i : i + width]) for i in range(0, count, width)]
            results = self.compiled.each(self.density, batches, threads)
            rows = np.concatenate([x[:n] for x, (_, n) in zip(results, batches, strict=True)])
        gradient = rows[:, 1:].reshape(positions.shape) if rows.shape[1] > 1 else None
        return State(points.reshape(positions.shape), rows[:, 0].reshape(shape), gradient)

    def _batch(self, points: np.ndarray) -> tuple[np.ndarray, np.int32]:
        batch = np.zeros((self.capacity, self.size), points.dtype)
        batch[: len(points)] = points
        return batch, np.int32(len(points))


def _row(state: State) -> Array:
    value = state.log_density[None]
    return value if state.gradient is None else jax.lax.concatenate([value, state.gradient], 0)


def _evaluate_some(density: Folded, batch: tuple[Array, Array]) -> Array:
    """The value and gradient, as one row, at each of the batch's first points."""
    points, count = batch
    if not on_cpu():
        return map_lanes(lambda u: _row(evaluate(density, u)), points)

    def fill(i: Array, rows: Array) -> Array:
        u = jax.lax.dynamic_index_in_dim(points, i, keepdims=False, allow_negative_indices=False)
        row = _row(evaluate(density, u))
        return jax.lax.dynamic_update_index_in_dim(rows, row, i, 0, allow_negative_indices=False)

    width = 1 + points.shape[1] * ("gradient" in density.split.outputs)
    return jax.lax.fori_loop(np.int32(0), count, fill, jax.lax.full((len(points), width), 0.0))
