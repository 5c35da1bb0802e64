"""First-order methods, all through one driver of Optax transformations."""

import math
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxstat.optimize import conjugate
from jaxstat.optimize.minimizer import Minimizer
from jaxstat.optimize.minimum import Stop
from jaxstat.optimize.newton import Newton
from jaxstat.optimize.objective import Box, Objective, Scalar, Start, Vector, rounding
from jaxstat.runtime.arrays import select, whole_number
from jaxstat.runtime.keys import Noise, as_seed
from jaxstat.runtime.linalg import diagonal
from jaxstat.runtime.status import Status

_FIRST_SWEEPS = 16
_JUDGE = Newton(max_steps=60)


class _Point(NamedTuple):
    position: Vector
    value: Scalar
    gradient: Vector


class _Walk(NamedTuple):
    """The last good point, the next one, and a factor on every update, which failures cut."""

    best: _Point
    position: Vector
    optimizer: Any
    pace: Scalar
    steps: Array


class Descent(Minimizer):
    """The driver. Updates are projected on to the bounds, and one that is undefined is taken back.

    From time to time, Newton's method measures how much lower the cost could go, and whether a
    proper minimum is there. It does not move the answer.

    Args:
        tolerance: how much lower the cost may still be able to go.
        max_steps: the most updates.
        batch_size: estimate each gradient from this many rows of the data, drawn at random.
        variance_reduction: correct each estimate by the same rows' gradient at the start of the
            epoch (Johnson and Zhang 2013), so that a constant learning rate converges.
        block_size: move only this many coordinates at a time, drawn at random.
        key: an integer or a JAX key, for those draws.
    """

    tolerance: float = eqx.field(default=1e-8, static=True, kw_only=True)
    max_steps: int = eqx.field(default=200_000, static=True, kw_only=True)
    batch_size: int | None = eqx.field(default=None, static=True, kw_only=True)
    variance_reduction: bool = eqx.field(default=True, static=True, kw_only=True)
    block_size: int | None = eqx.field(default=None, static=True, kw_only=True)
    key: Any = eqx.field(
        default=0, static=True, kw_only=True, converter=lambda key: tuple(as_seed(key).tolist())
    )

    def __check_init__(self) -> None:
        for name in "max_steps", "batch_size", "block_size":
            if getattr(self, name) is not None:
                whole_number(name, getattr(self, name), 1)

    def optimizer(self) -> Any:
        """The Optax transformation."""
        raise NotImplementedError

    @property
    def rescales(self) -> bool:
        """Whether it is given coordinates in which the Hessian's diagonal is about 1."""
        return False

    @property
    def paces_itself(self) -> bool:
        """Whether updates grow while the cost falls, and are taken back and cut when it rises."""
        return False

    @property
    def rows_at_once(self) -> int | None:
        return self.batch_size

    def solve(self, objective: Objective, box: Box, start: Start) -> Stop:
        import optax

        optimizer = optax.with_extra_args_support(self.optimizer())
        x = box.clip(start.position)
        x = jnp.where(jnp.isfinite(objective.value(x)), x, box.clip(start.fallback))
        updates = math.ceil(objective.rows / self.batch_size) if self.batch_size else 1

        def stage(state: tuple[_Walk, Stop, Array]) -> tuple[_Walk, Stop, Array]:
            walk, stop, sweeps = state
            scale = jnp.ones_like(x)
            if self.rescales:
                scale = _widths(objective, walk.best.position, stop)
                walk = walk._replace(optimizer=optimizer.init(walk.position / scale))
            left = (self.max_steps - walk.steps + updates - 1) // updates
            walk = jax.lax.fori_loop(
                0,
                jnp.minimum(sweeps, left + 1),
                lambda _, walk: self._sweep(objective, box, optimizer, scale, updates, walk),
                walk,
            )
            return walk, self._judge(objective, box, walk), 2 * sweeps + _FIRST_SWEEPS

        def going(state: tuple[_Walk, Stop, Array]) -> Array:
            walk, stop, sweeps = state
            unfinished = (stop.code == Status.NOT_CONVERGED.value) & (walk.steps <= self.max_steps)
            return unfinished | (sweeps == 0)

        zero = jnp.int32(0)
        walk = _Walk(_Point(x, *objective.gradient(x)), x, optimizer.init(x), 1 + 0 * x[0], zero)
        return jax.lax.while_loop(going, stage, (walk, Stop.empty(x), zero))[1]

    def _sweep(
        self, objective: Objective, box: Box, optimizer: Any, scale: Vector, count: int, walk: _Walk
    ) -> _Walk:
        """Check the last updates, and make an epoch's worth more."""
        new = _Point(walk.position, *objective.gradient(walk.position))
        good = jnp.isfinite(new.value + jnp.sum(jnp.where(box.fixed, 0, new.gradient)))
        if self.paces_itself:
            good &= new.value <= walk.best.value + rounding(new.value)
        best = select(good, new, walk.best)
        pace = jnp.minimum(walk.pace * jnp.where(good, 1.2, 0.4), 1e6 if self.paces_itself else 1)

        @jax.custom_jvp
        def cost(scaled: Vector) -> Scalar:
            return jnp.nan_to_num(objective.value(box.clip(scale * scaled)), nan=np.inf)

        @cost.defjvp
        def slope(primals: tuple[Vector], tangents: tuple[Vector]) -> tuple[Scalar, Scalar]:
            x = scale * primals[0]
            value, gradient = objective.gradient(box.clip(x))
            gradient = jnp.where((x != box.clip(x)) | box.holds(x, gradient), 0, scale * gradient)
            return jnp.where(jnp.isnan(value), np.inf, value), jnp.sum(gradient * tangents[0])

        def update(step: Array, state: tuple[Vector, Any]) -> tuple[Vector, Any]:
            x, gradient = state[0], best.gradient
            for_rows, for_block = Noise.of(np.array(self.key, np.uint32)).fold_in(step).split(2)
            if objective.minibatch is not None:
                shape = (min(self.batch_size or 0, objective.rows),)
                rows = (for_rows.uniform(shape) * objective.rows).astype(np.int32)
                gradient = objective.minibatch(x, rows)
                if self.variance_reduction:
                    gradient += best.gradient - objective.minibatch(best.position, rows)
            moving = ~box.holds(x, gradient)
            if self.block_size is not None:
                lots = jnp.where(moving, for_block.uniform(x.shape), -1)
                moving &= lots >= jax.lax.top_k(lots, min(self.block_size, len(x)))[0][-1]
            gradient = jnp.where(moving, scale * gradient, 0)
            change, inner = optimizer.update(
                gradient, state[1], x / scale, value=best.value, grad=gradient, value_fn=cost
            )
            return box.clip(x + jnp.where(moving, pace * scale * change, 0)), inner

        start = best.position, walk.optimizer
        x, inner = jax.lax.fori_loop(walk.steps, walk.steps + count, update, start)
        return _Walk(best, x, inner, pace, walk.steps + count)

    def _judge(self, objective: Objective, box: Box, walk: _Walk) -> Stop:
        x, value, gradient = walk.best
        stop = _JUDGE.solve(objective, box, Start(x, x), reach=self.tolerance)
        far = value - stop.value > self.tolerance + rounding(value)
        code = jnp.where(far, np.int32(Status.NOT_CONVERGED), stop.code)
        steps = jnp.minimum(walk.steps, self.max_steps)
        return stop._replace(code=code, position=x, value=value, gradient=gradient, steps=steps)


def _widths(objective: Objective, x: Vector, stop: Stop) -> Vector:
    guess = jnp.where(x == 0, 1, abs(x))
    if stop.hessian is None:
        return conjugate.widths(lambda v: objective.product(x, v), guess, 6)
    sizes = abs(diagonal(stop.hessian))
    return jnp.where((sizes > 0) & (sizes < np.inf), sizes**-0.5, guess)


class Optax(Descent):
    """Any Optax transformation, on the parameters and the cost in their own units.

    `js.fit` also takes the transformation itself as its ``method``.

    Example:
        >>> import optax
        >>> method = js.optimize.Optax(optax.sgd(0.1, momentum=0.5))
        >>> method.minimize(lambda x: jnp.sum(jnp.cosh(x - 1)), [0.0]).position.round(3).tolist()
        [1.0]
    """

    transformation: Any = eqx.field(static=True)

    def optimizer(self) -> Any:
        return self.transformation


class GradientDescent(Descent):
    """Steps of -learning_rate g.

    Without a learning rate, each coordinate is scaled by the cost's width along it, and the rate is
    found as the run goes. ``learning_rate`` may be an Optax schedule.
    """

    learning_rate: Any = eqx.field(default=None, static=True)

    @property
    def rescales(self) -> bool:
        return self.learning_rate is None

    @property
    def paces_itself(self) -> bool:
        return self.learning_rate is None

    def optimizer(self) -> Any:
        import optax

        return optax.sgd(0.5 if self.learning_rate is None else self.learning_rate)


class StochasticDescent(GradientDescent):
    """`GradientDescent` on minibatches of ``batch_size`` rows."""

    batch_size: int | None = eqx.field(default=64, static=True, kw_only=True)


class BlockCoordinateDescent(GradientDescent):
    """`GradientDescent` on random blocks of ``block_size`` coordinates (Nesterov 2012)."""

    block_size: int | None = eqx.field(default=1, static=True, kw_only=True)


class LBFGS(Descent):
    """Optax's limited-memory BFGS, which keeps ``memory`` steps, on scaled coordinates."""

    memory: int = eqx.field(default=10, static=True)
    max_steps: int = eqx.field(default=20_000, static=True, kw_only=True)

    @property
    def rescales(self) -> bool:
        return True

    def optimizer(self) -> Any:
        import optax

        return optax.lbfgs(memory_size=self.memory)
