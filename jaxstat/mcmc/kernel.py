"""What all Markov kernels share: their state, their report, and pure ``init`` and ``step``."""

import abc
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxstat.mcmc.metric import Diagonal, Metric, Vector
from jaxstat.mcmc.metric_fit import METRICS
from jaxstat.model import FlatModel
from jaxstat.runtime.arrays import AnyArray, as_float, is_traced, replace
from jaxstat.runtime.devices import map_lanes
from jaxstat.runtime.keys import Noise
from jaxstat.runtime.module import Module

Scalar = Float[Array, ""]
LogDensity = Callable[[Vector], Scalar]


class State(NamedTuple):
    """A position, with what has been computed there. Only gradient kernels keep a gradient."""

    position: AnyArray
    log_density: AnyArray
    gradient: AnyArray = None


Evaluate = Callable[[Vector], State]


class Info(NamedTuple):
    """What happened in one transition.

    Attributes:
        acceptance_rate: the probability with which the move was accepted.
        step_quality: that probability as far as the step size is to blame for it, or NaN where
            the move says nothing about the step size. Warm-up steers by this.
        undefined: whether the move was rejected for meeting a NaN or an infinite density.
        outside: whether it was rejected for meeting a density of zero.
        n_steps: how many times the density was evaluated.
        diverging: whether the integrator lost track of the energy.
    """

    acceptance_rate: AnyArray
    step_quality: AnyArray
    undefined: AnyArray
    outside: AnyArray
    n_steps: AnyArray = 1
    diverging: AnyArray = False
    energy: AnyArray = 0.0
    tree_depth: AnyArray = 0
    reached_max_treedepth: AnyArray = False


class Kernel(Module):
    """A Markov transition on flat vectors that leaves a density invariant.

    Given to `js.sample`, a kernel's tuning values that are None are learned in warm-up, and the
    others are kept. Used alone, they take plain defaults.

    Example:
        >>> kernel, log_density = js.mcmc.NUTS(step_size=0.5), lambda x: -0.5 * jnp.sum(x**2)
        >>> def advance(state, key):
        ...     state, info = kernel.step(log_density, state, key)
        ...     return state, state.position
        >>> state = kernel.init(log_density, jnp.zeros(3))
        >>> jax.lax.scan(advance, state, jax.random.split(jax.random.key(0), 100))[1].shape
        (100, 3)
    """

    uses_gradient: ClassVar[bool] = False
    # Whether the chains move together, so that a state holds all of them along a leading axis.
    coupled: ClassVar[bool] = False
    reports: ClassVar[tuple[str, ...]] = ("lp", "acceptance_rate", "undefined", "outside")

    def init(self, log_density: LogDensity, position: Vector) -> State:
        """The state at a position."""
        if isinstance(position, dict) or np.ndim(position) != 1 + self.coupled:
            shape = "(walkers, d)" if self.coupled else "(d,)"
            raise ValueError(
                f"Used alone, {type(self).__name__} needs an array of shape {shape}, but got "
                f"{position!r}. jax.flatten_util.ravel_pytree makes one from a pytree."
            )
        evaluate, position = self._evaluator(log_density), jnp.asarray(as_float(position))
        return map_lanes(evaluate, position) if self.coupled else evaluate(position)

    def step(self, log_density: LogDensity, state: State, key: Any) -> tuple[State, Info]:
        """One transition."""
        kernel = self.with_defaults(state.position.shape[-1])
        return kernel.transition(self._evaluator(log_density), state, Noise.of(key))

    @abc.abstractmethod
    def transition(self, evaluate: Evaluate, state: State, noise: Noise) -> tuple[State, Info]:
        """One transition, by a kernel whose tuning values are all set."""

    def with_defaults(self, size: int) -> Self:
        """This kernel, with every tuning value set."""
        return self

    def for_model(self, flat: FlatModel) -> Self:
        """This kernel, acting on the model's unconstrained coordinates."""
        return self

    def chains(self, size: int, asked: int | None) -> int:
        """How many chains to run."""
        return 4 if asked is None else asked

    def stride(self, size: int) -> int:
        """About how many transitions it takes to do what one of HMC's does."""
        return 1 if self.uses_gradient else 2 * size + 2

    def cautious(self, most_steps: AnyArray, early: AnyArray) -> Self:
        """This kernel with a limit on its work, for a stage of warm-up whose metric is poor."""
        return self

    def _evaluator(self, log_density: LogDensity) -> Evaluate:
        def value(x: Vector) -> Scalar:
            return as_float(jnp.asarray(log_density(x)))

        if self.uses_gradient:
            return lambda x: State(x, *jax.value_and_grad(value)(x))
        return lambda x: State(x, value(x))


class ScaledKernel(Kernel):
    """A kernel whose moves are shaped by a metric and sized by a step."""

    step_size: AnyArray
    metric: Metric | str | None
    target_acceptance: AnyArray

    def __init__(
        self,
        step_size: float | None = None,
        metric: Metric | str | None = None,
        target_acceptance: float | None = None,
    ):
        if not (metric is None or isinstance(metric, Metric) or str(metric) in METRICS):
            raise ValueError(f"metric must be a Metric or one of {METRICS}, but it is {metric!r}.")
        self.step_size = positive("step_size", step_size)
        self.metric = metric
        self.target_acceptance = positive("target_acceptance", target_acceptance, below=1)

    @abc.abstractmethod
    def defaults(self, size: int) -> dict[str, float]:
        """The tuning values that suit a standard normal of this dimension."""

    def with_defaults(self, size: int) -> Self:
        defaults = self.defaults(size).items()
        unset = {name: as_float(value) for name, value in defaults if getattr(self, name) is None}
        if not isinstance(self.metric, Metric):
            unset["metric"] = Diagonal(np.ones(size))
        return replace(self, **unset)

    def largest_step(self) -> AnyArray:
        """Where warm-up stops raising the step size, although every move is accepted."""
        return as_float(100)


def positive(name: str, value: Any, below: float = np.inf) -> AnyArray | None:
    """A tuning value as an array, checked if it can be."""
    if value is None:
        return None
    if not is_traced(value) and not (np.ndim(value) == 0 and 0 < value < below):
        raise ValueError(f"{name} must be a number above 0 and below {below}, but it is {value}.")
    return as_float(value)


def metropolis(
    state: State, proposal: State, log_correction: AnyArray, noise: Noise
) -> tuple[State, Info]:
    """Accept when u < p(new) q(old | new) / (p(old) q(new | old)). The q's are the correction."""
    log_ratio = proposal.log_density - state.log_density + log_correction
    usable = jnp.isfinite(proposal.log_density) & ~jnp.isnan(log_ratio)
    probability = jnp.where(usable, jnp.exp(jnp.minimum(log_ratio, 0)), 0)
    accepted = noise.uniform(probability.shape) < probability
    position = jnp.where(accepted[..., None], proposal.position, state.position)
    log_density = jnp.where(accepted, proposal.log_density, state.log_density)
    outside = (proposal.log_density == -jnp.inf) | (log_correction == -jnp.inf)
    return State(position, log_density), Info(probability, probability, ~usable & ~outside, outside)
