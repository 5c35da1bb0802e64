"""Hamiltonian Monte Carlo with a learned trajectory length, and steps refined where needed."""

import math
from typing import ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from jaxstat.mcmc.kernel import Evaluate, Info, Kernel, Scalar, ScaledKernel, State, positive
from jaxstat.mcmc.metric import Metric, Vector
from jaxstat.runtime.arrays import AnyArray, namespace, replace, select
from jaxstat.runtime.keys import Noise

DIVERGENCE = 1000.0
QUARTER_TURN = math.pi / 2

# A pair of steps kicks by 2b, 2 - 4b and 2b steps' worth. Leapfrog is b = 1/4. This b makes the
# energy error several times smaller for the same gradients (Blanes, Casas and Sanz-Serna 2014).
_B = 0.2
# An energy error beyond this means that the step was too coarse for this part of the posterior.
_TOLERANCE = 2.0
# The error that a vetoed move is given: never accepted, and not a divergence.
_VETO = DIVERGENCE
_REFINEMENTS, _NAN_REFINEMENTS = 8, 2
_MOST_STEPS, _MOST_REFINED_STEPS = 1024, 4096
_LEAST_JITTER = 0.25


class _Point(NamedTuple):
    state: State
    momentum: Vector
    steps: Int[AnyArray, ""]


class _Search(NamedTuple):
    """The search for a step that is fine enough, and then the check that it is reversible."""

    origin: _Point
    level: Int[AnyArray, ""]
    checking: Bool[AnyArray, ""]
    going: Bool[AnyArray, ""]
    error: Scalar
    first_error: Scalar
    steps: Int[AnyArray, ""]


class HMC(ScaledKernel):
    """Follow Hamilton's equations for a random time, and accept by the error in the energy.

    A Gaussian of width w forgets its start, in position and in distance from the centre, after a
    time of w pi / 2. Warm-up measures the widths that the metric leaves, sets the mean time by the
    widest, and spreads the times so that the narrower ones cannot resonate.

    Where the energy error is large, the trajectory is repeated with half the step, up to eight
    times. To keep detailed balance, the move is then accepted only if the way back would have
    needed the same halvings.

    Args:
        step_size: the time between gradients, at most.
        metric: ``"diagonal"``, ``"low_rank"``, ``"dense"`` or a `Metric`.
        target_acceptance: what warm-up aims for, before any halving.
        trajectory_length: the mean time.
    """

    uses_gradient: ClassVar[bool] = True
    reports: ClassVar[tuple[str, ...]] = (
        *Kernel.reports,
        *("step_size", "n_steps", "diverging", "energy"),
    )

    trajectory_length: AnyArray
    jitter: AnyArray
    most_steps: AnyArray
    refinements: AnyArray

    def __init__(
        self,
        step_size: float | None = None,
        metric: Metric | str | None = None,
        target_acceptance: float | None = None,
        trajectory_length: float | None = None,
    ):
        super().__init__(step_size, metric, target_acceptance)
        self.trajectory_length = positive("trajectory_length", trajectory_length)
        self.jitter = None
        self.most_steps, self.refinements = np.int32(_MOST_STEPS), np.int32(_REFINEMENTS)

    def defaults(self, size: int) -> dict[str, float]:
        return {
            "step_size": min(0.8, 1.2 / size**0.15),
            "target_acceptance": 0.88,
            "trajectory_length": QUARTER_TURN,
            "jitter": _LEAST_JITTER,
        }

    def largest_step(self) -> AnyArray:
        return 0.5 * self.trajectory_length * (1 + self.jitter)

    def cautious(self, most_steps: AnyArray, early: AnyArray) -> Self:
        # Far from the posterior energy errors are large at any step, so halving is wasted there.
        refinements = namespace(early).where(early, np.int32(0), self.refinements)
        return replace(self, most_steps=most_steps, refinements=refinements)

    def with_widths(self, typical: AnyArray, widest: AnyArray) -> Self:
        """This kernel, with times that suit a posterior of these widths in round coordinates."""
        # A coordinate's width is an average over modes, so the slowest of them is wider still.
        widest = widest * namespace(widest).clip(widest / (1.25 * typical), 1, 1.5)
        jitter = 1 - (1 - _LEAST_JITTER) * typical / widest
        return replace(self, trajectory_length=QUARTER_TURN * widest, jitter=jitter)

    def transition(self, evaluate: Evaluate, state: State, noise: Noise) -> tuple[State, Info]:
        for_momentum, for_time, for_accept = noise.split(3)
        momentum = for_momentum.normal(state.position.shape)
        lottery, spread = for_accept.uniform(), for_time.uniform()
        time = self.trajectory_length * (1 + self.jitter * (2 * spread - 1))
        pairs = jnp.ceil(time / (2 * self.step_size))
        step = time / (2 * pairs)
        steps = jnp.minimum(2 * pairs, self.most_steps).astype(np.int32)
        log_lottery = jnp.log(lottery)

        def attempt(search: _Search) -> _Search:
            origin, level = search.origin, search.level
            parts = np.int32(1) << level
            end = self._integrate(evaluate, origin, step / parts, steps * parts)
            error = _energy(end) - _energy(origin)
            finite = jnp.isfinite(end.state.log_density)
            # An unstable step often ends in NaN. If finer ones do too, the density is to blame.
            unstable = jnp.isnan(end.state.log_density) & (level < _NAN_REFINEMENTS)
            coarse = unstable | (finite & (jnp.abs(error) > _TOLERANCE))

            finest = (level == self.refinements) | (steps * parts > _MOST_REFINED_STEPS)
            found = ~search.checking & (~coarse | finest)
            checking = search.checking | found
            # If the way back would have made do with a coarser step, the move cannot be undone.
            vetoed = search.checking & ~coarse
            kept = jnp.where(found, error, jnp.where(vetoed, _VETO, search.error))
            passing = (kept + log_lottery < 0) & (finite | search.checking)
            return _Search(
                origin=select(found, end._replace(momentum=-end.momentum), origin),
                level=jnp.where(checking, level - 1, level + 1),
                checking=checking,
                going=~checking | (passing & (level > 0)),
                error=kept,
                first_error=jnp.where(search.steps == 0, error, search.first_error),
                steps=search.steps + end.steps,
            )

        start, zero = _Point(state, momentum, np.int32(0)), jnp.zeros_like(state.log_density)
        search = _Search(start, np.int32(0), np.False_, np.True_, zero, zero, np.int32(0))
        search = jax.lax.while_loop(lambda search: search.going, attempt, search)

        end, error = search.origin, search.error
        outside = end.state.log_density == -jnp.inf
        defined = jnp.isfinite(end.state.log_density) & ~jnp.isnan(error)
        # A wall met after the first step is no fault of the step size.
        blameless = ~jnp.isfinite(search.first_error) & ~defined & (end.steps > 1)
        info = Info(
            acceptance_rate=jnp.where(defined, _probability(error), 0),
            step_quality=jnp.where(blameless, jnp.nan, _probability(search.first_error)),
            undefined=~defined & ~outside,
            outside=outside,
            n_steps=search.steps,
            diverging=defined & (error > DIVERGENCE),
            energy=_energy(start),
        )
        return select(defined & (error + log_lottery < 0), end.state, state), info

    def _integrate(self, evaluate: Evaluate, start: _Point, step: Scalar, steps: Array) -> _Point:
        """An even number of steps, or fewer if the density fails or runs away."""
        metric = self.metric
        assert isinstance(metric, Metric)
        # No momentum that a normal gives can pay for a fall like this.
        lowest = start.state.log_density - (2 * DIVERGENCE + start.momentum.size)

        def kicked(point: _Point, weight: AnyArray) -> Vector:
            return point.momentum + (weight * step) * metric.force(point.state.gradient)

        def advance(point: _Point) -> _Point:
            even = jnp.where(point.steps == 0, 2 * _B, 4 * _B)
            momentum = kicked(point, jnp.where(point.steps & 1, 2 - 4 * _B, even))
            state = evaluate(point.state.position + step * metric.move(momentum))
            return _Point(state, momentum, point.steps + 1)

        end = jax.lax.while_loop(
            lambda point: (point.steps < steps) & (point.state.log_density > lowest),
            advance,
            start._replace(steps=np.int32(0)),
        )
        return end._replace(momentum=kicked(end, 2 * _B))


def _energy(point: _Point) -> Scalar:
    return 0.5 * jnp.sum(jnp.square(point.momentum)) - point.state.log_density


def _probability(error: Scalar) -> Scalar:
    return jnp.where(jnp.isfinite(error), jnp.exp(-jnp.maximum(error, 0)), 0)
