"""Least squares by damped Gauss-Newton steps."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, PyTree

from jaxstat.optimize.iteration import MEMORY
from jaxstat.optimize.minimizer import Minimizer, arguments
from jaxstat.optimize.minimum import Minimum, Stop
from jaxstat.optimize.newton import Newton
from jaxstat.optimize.objective import Box, Objective, Square, Start, Vector
from jaxstat.runtime.arrays import Packed, select, whole_number
from jaxstat.runtime.calls import staged
from jaxstat.runtime.precision import matmul
from jaxstat.runtime.spread import Spread

_LONG_MEMORY = 0.95


class LeastSquares(Minimum):
    """A `Minimum` of half the sum of squared residuals, with the usual errors.

    Attributes:
        covariance: s^2 (J'J)^-1, where s^2 is the sum of squares over its degrees of freedom.
    """

    covariance: Square
    stderr: Vector


class LevenbergMarquardt(Minimizer):
    """Minimise |r|^2 / 2 by steps of -(J'J + damping)^-1 J'r, within a trust region (More 1978).

    `minimize` takes a function that gives the residuals r. In `js.fit` the expected information
    stands for J'J, so this is Fisher's scoring. Where residuals are large these steps converge only
    linearly, so Newton's finish the run, and the true Hessian gives the verdict.

    Example:
        >>> t, y = np.arange(4.0), np.array([2.0, 1.2, 0.7, 0.45])
        >>> method = js.optimize.LevenbergMarquardt()
        >>> best = method.minimize(lambda x: x[0] * jnp.exp(-x[1] * t) - y, [1.0, 1.0])
        >>> best.position.round(3).tolist(), best.stderr.round(3).tolist()
        ([1.998, 0.511], [0.018, 0.01])
    """

    scores: ClassVar[bool] = True
    tolerance: float = eqx.field(default=1e-10, static=True)
    max_steps: int = eqx.field(default=2000, static=True)

    def __check_init__(self) -> None:
        whole_number("max_steps", self.max_steps, 1)

    def solve(self, objective: Objective, box: Box, start: Start) -> Stop:
        newton = Newton(self.tolerance, self.max_steps)

        def either(x: Vector, scoring: Array) -> list[Array]:
            return jax.lax.cond(scoring, objective.scoring, objective.hessian, x)

        resting = (
            np.isin(np.arange(len(box.low)), objective.resting) if objective.resting else False
        )
        first = Start(*map(box.clip, start))

        def stage(state: tuple[Array, Stop, Stop]) -> tuple[Array, Stop, Stop]:
            """Gauss-Newton, then Newton; and, if they fail, both again with a longer memory."""
            count, last, best = state
            scoring = count % 2 == 0
            begin = select(scoring, first, Start(last.position, first.position))
            stop = newton.solve(
                objective._replace(hessian=lambda x: either(x, scoring)),
                box.pinned(scoring & resting, begin.position),
                begin,
                approach=scoring * jnp.where(count == 0, MEMORY, _LONG_MEMORY),
            )
            stop = stop._replace(steps=stop.steps + last.steps, ridged=stop.ridged | last.ridged)
            better = (count == 1) | (~scoring & (stop.value < best.value))
            return count + 1, stop, select(better, stop, best)

        def going(state: tuple[Array, Stop, Stop]) -> Array:
            return (state[0] < 2) | ((state[0] < 4) & (state[2].code != 0))

        empty = Stop.empty(first.position)
        return jax.lax.while_loop(going, stage, (jnp.int32(0), empty, empty))[2]

    def minimize(
        self,
        cost: Callable[..., Array],
        start: ArrayLike,
        low: ArrayLike = -math.inf,
        high: ArrayLike = math.inf,
        data: PyTree = None,
    ) -> LeastSquares:
        """As `Minimizer.minimize`, but ``cost`` returns the residuals."""

        def residuals(*point: Any) -> Array:
            return jnp.ravel(cost(*point))

        def gram(*point: Any) -> Square:
            jacobian = jax.jacfwd(residuals)(*point)
            return matmul(jacobian.T, jacobian)

        def errors(x: Vector, held: Array, given: Packed) -> tuple[Square, Vector]:
            r, matrix = (function(x, *given.unpack()) for function in (residuals, gram))
            spare, spread = len(r) - jnp.sum(~held), Spread.among(matrix, ~held)
            variance = jnp.where(spare > 0, jnp.sum(r**2) / jnp.maximum(spare, 1), np.nan)
            spread = spread._replace(finite=variance * spread.finite)
            return spread.covariance, spread.stderr

        given = arguments(data)
        stop = self._stop(
            lambda *x: 0.5 * jnp.sum(residuals(*x) ** 2), given, start, low, high, gram
        )
        fields = self._fields(stop) + staged(errors, stop.position, stop.held, given)
        return LeastSquares(*fields)
