"""The compiled part of starting: each chain picks a point, and climbs from it by Newton's method."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxstat.mcmc.kernel import State
from jaxstat.mcmc.metric import Vector
from jaxstat.mcmc.metric_fit import MOST_DENSE
from jaxstat.mcmc.target import Target
from jaxstat.optimize import Newton, NewtonState
from jaxstat.runtime.arrays import AnyArray, replace, select
from jaxstat.runtime.circles import Circles
from jaxstat.runtime.lanes import map_lanes

_NEWTON = Newton(tolerance=0.01, max_steps=100, hessian="differences")
# The top is kept unless a point on the way had this much more log mass round it.
_SPIKE = 3.0


class Climb(eqx.Module):
    """Where one chain began, and where it should start.

    Attributes:
        first: the candidate that it picked.
        last: the point of most mass on its climb.
        factor: a square root of the inverse Hessian there; None where there is no climb.
        log_mass: Laplace's estimate of the mass round that point, up to a constant.
        arrived: whether that point is a proper maximum.
    """

    first: State
    last: State
    factor: AnyArray | None = None
    log_mass: AnyArray = None
    arrived: AnyArray = None
    circles: tuple[Circles, Circles] | None = None


class Request(eqx.Module):
    """What the chains share. Candidates are offsets into the prior's bulk, unless ``as_given``."""

    target: Target
    as_given: bool = eqx.field(static=True)


def climber(request: Request) -> Callable[[Array], Climb]:
    """A function from one chain's candidates, the widest first, to its `Climb`."""
    target = request.target
    value = jax.jit(target.function("value"))
    place = (lambda u: u) if request.as_given else target.function("typical")
    evaluate = target.evaluator()

    def climb(candidates: Array) -> Climb:
        def examine(candidate: Vector) -> tuple[Vector, Array]:
            position = place(candidate)
            return position, value(position)

        positions, values = map_lanes(examine, candidates)
        values = jnp.where(jnp.isfinite(values), values, -jnp.inf)
        # The widest candidate that is not far worse than the best keeps the chains apart.
        decent = values >= jnp.max(values) - (target.free.size + 10)
        ranks = np.arange(len(candidates))
        start = positions[jnp.min(jnp.where(decent, ranks, ranks[-1]))]
        if not target.has_gradient or target.free.size > MOST_DENSE:
            state = evaluate(start)
            return Climb(state, state, circles=target.circles(start))
        return replace(_newton(value, evaluate, start), circles=target.circles(start))

    return climb


def _newton(
    value: Callable[[Vector], Array],
    evaluate: Callable[[Vector], State],
    start: Vector,
) -> Climb:
    """Climb, and keep the point with most mass round it. In a funnel, that is not the highest."""

    def cost_and_gradient(u: Vector) -> tuple[Array, Vector]:
        state = evaluate(u)
        return -state.log_density, -state.gradient  # type: ignore[operator]

    def advance(loop: tuple[NewtonState, Climb]) -> tuple[NewtonState, Climb]:
        newton, best = loop
        newton = _NEWTON.step(lambda u: -value(u), newton, cost_and_gradient)
        here = State(newton.position, -newton.value, -newton.gradient)
        log_mass = newton.curvature.log_volume - newton.value
        arrived, is_first = _NEWTON.code(newton) == 0, newton.steps == 1
        better = is_first | (log_mass + _SPIKE * arrived > best.log_mass)
        better &= is_first | jnp.isfinite(newton.decrement)
        first = select(is_first, here, best.first)
        new = Climb(first, here, newton.curvature.factor, log_mass, arrived)
        return newton, select(better, new, best)

    newton = _NEWTON.init(start)
    blank = State(start, newton.value, newton.gradient)
    best = Climb(blank, blank, newton.curvature.factor, newton.value, np.False_)
    return jax.lax.while_loop(lambda loop: loop[0].running, advance, (newton, best))[1]
