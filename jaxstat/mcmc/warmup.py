"""Warm-up: windows of draws, each of which retunes the kernel for the next."""

import math
from typing import NamedTuple

import jax
import numpy as np

from jaxstat.mcmc import adaptation
from jaxstat.mcmc.adaptation import Free, Window
from jaxstat.mcmc.chains import Plan, Record, Runner
from jaxstat.mcmc.kernel import ScaledKernel, State
from jaxstat.mcmc.metric import Dense, LowRank
from jaxstat.mcmc.metric_fit import diagonal_metric
from jaxstat.mcmc.starts import Start
from jaxstat.runtime.arrays import AnyArray, as_float, namespace, replace

# Each window's length in strides, and the most gradients that one of its transitions may take.
_LENGTHS = (10, 15, 25, 40, 60, 90, 130, 200, 200, 200)
_MOST_STEPS = (16, 16, 32, 64, 128, 256, 512, 1024, 1024, 1024)
_EARLY = 3
_LAST_LENGTH = 40
_TRACED_WINDOWS, _TRACED_LENGTH = 10, 40
_EARLY_GAIN, _GAIN, _LAST_GAIN = 0.25, 0.08, 0.04
# A window keeps about this many numbers, however long it is.
_WINDOW_NUMBERS = 2**20
# Directions are worth their cost to a low-rank metric only if transitions take more steps.
_STEPS_FOR_DIRECTIONS = 9


class Tuned(NamedTuple):
    """Where warm-up ended.

    Attributes:
        persistence: the slowest correlation from one draw to the next, at the plan's thinning.
        steps: evaluations of the density in one transition.
        walled: the share of moves that met a zero or undefined density.
    """

    plan: Plan
    state: State
    persistence: AnyArray
    steps: AnyArray
    walled: AnyArray
    window: Window | None = None


def first_plan(plan: Plan, start: Start, free: Free) -> Plan:
    """The plan, with the metric that the search for starts found."""
    kernel = plan.kernel
    if not (free.metric and isinstance(kernel, ScaledKernel)):
        return plan
    kinds = {Dense: "dense", LowRank: "low_rank"}
    metric = diagonal_metric(kinds.get(type(kernel.metric), "diagonal"), start.scale)
    if isinstance(metric, Dense) and start.factor is not None:
        # A Hessian away from a maximum may be nearly singular, so then only its diagonal is used.
        metric = Dense(namespace(start.factor).where(start.trusted, start.factor, metric.factor))
    return plan._replace(kernel=replace(kernel, metric=metric))


class Warmup:
    """Warm-up for one run. ``length`` fixes the number of transitions; None lets it judge."""

    def __init__(self, runner: Runner, free: Free, size: int, stride: int, length: int | None):
        self.runner, self.free, self.size, self.stride = runner, free, size, stride
        self.length, self.chains = length, runner.count
        self.directions = False
        self.work = 1.0

    def run(self, plan: Plan, state: State, trusted: AnyArray) -> Tuned:
        if self.length == 0:
            return Tuned(plan._replace(thin=np.int32(self.stride)), state, 0.0, 1.0, 0.0)
        if self.runner.driver is None:
            return self._traced(plan, state)
        # Fewer chains need longer windows to learn as much.
        scale = self.stride * max(1, 4 // self.chains)
        lengths = [scale * length for length in (*_LENGTHS, _LAST_LENGTH)]
        if self.length is not None:
            lengths = _shares(self.length, lengths)
        steps = math.inf
        for i, length in enumerate(lengths[:-1]):
            early = i < _EARLY and not trusted
            plan, window = self._window(
                plan, state, length, _MOST_STEPS[i], early, _EARLY_GAIN if early or not i else _GAIN
            )
            steps, previous = self.work, steps
            self.directions |= not early and steps > _STEPS_FOR_DIRECTIONS
            plan, window, change, regrouped = self._learn(plan, window, early)
            state = window.state
            enough = self.length is None and i >= (2 if trusted else 4)
            improving = _STEPS_FOR_DIRECTIONS < steps < 0.6 * previous
            if enough and not (regrouped or improving) and _settled(window, change):
                break
        return self.finish(plan, state, lengths[-1])

    def resume(self, plan: Plan, state: State, length: int) -> Tuned:
        """Two more windows, for a run that turned out to need them."""
        self.directions = True
        for _ in range(2):
            plan, window = self._window(plan, state, length, _MOST_STEPS[-1], False, _GAIN)
            plan, window, _, _ = self._learn(plan, window, False)
            state = window.state
        return self.finish(plan, state, max(length // 2, _LAST_LENGTH))

    def finish(self, plan: Plan, state: State, length: int) -> Tuned:
        """Settle the step size under the final metric, and measure how well the kernel mixes."""
        plan, window = self._window(plan, state, length, _MOST_STEPS[-1], False, _LAST_GAIN)
        if self.free.step_size:
            step_size = as_float(adaptation.pooled_step(window))
            plan = plan._replace(kernel=replace(plan.kernel, step_size=step_size))
        steps, outside, undefined = (
            window.mean(name) / plan.thin for name in ("n_steps", "outside", "undefined")
        )
        steps = steps if "n_steps" in window.statistics else 1.0
        return Tuned(
            plan, window.state, adaptation.persistence(window), steps, outside + undefined, window
        )

    def _traced(self, plan: Plan, state: State) -> Tuned:
        """Under a user's ``jit``: equal windows, so that one copy of the kernel serves them all."""
        length = self.stride * _TRACED_LENGTH * max(1, 4 // self.chains)
        if self.length is not None:
            length = max(2, self.length // (_TRACED_WINDOWS + 1))
        self.directions = True

        def advance(loop: tuple[Plan, State], stage: tuple[AnyArray, AnyArray]) -> tuple:
            plan, window = self._window(
                *loop, length, *stage, jax.numpy.where(stage[1], _EARLY_GAIN, _GAIN)
            )
            plan, window, _, _ = self._learn(plan, window, stage[1])
            return (plan, window.state), None

        stages = np.int32(_MOST_STEPS), np.arange(_TRACED_WINDOWS) < _EARLY
        (plan, state), _ = jax.lax.scan(advance, (plan, state), stages)
        return self.finish(plan, state, length)

    def _window(
        self,
        plan: Plan,
        state: State,
        length: int,
        most_steps: AnyArray,
        early: AnyArray,
        gain: float,
    ) -> tuple[Plan, Window]:
        room = max(_WINDOW_NUMBERS // (self.chains * self.size), 64 // self.chains, 8)
        thin = max(math.ceil(length / room), min(self.stride, math.ceil(length / 8)))
        plan = plan.following(thin, gain * self.free.step_size)
        most_steps = most_steps if isinstance(most_steps, jax.Array) else np.int32(most_steps)
        cautious = plan._replace(kernel=plan.kernel.cautious(most_steps, early))
        draws = max(length // thin, 2)
        phase = self.runner.run("warm-up", cautious, plan.start(state), draws, _keep, self.work)
        if phase.interrupted:
            raise KeyboardInterrupt
        window = Window.of(plan, phase.state.state, phase.records)
        if self.runner.driver is not None and "n_steps" in window.statistics:
            self.work = float(window.mean("n_steps")) / thin
        return adaptation.recentre(plan, window)

    def _learn(
        self, plan: Plan, window: Window, early: AnyArray
    ) -> tuple[Plan, Window, AnyArray, AnyArray]:
        lagging, best = adaptation.stragglers(window)
        # An early chain may be low only because it is still on its way to a mode of its own.
        lagging = lagging & namespace(lagging, early).logical_not(early)
        if self.runner.driver is None or lagging.any():
            window = adaptation.regroup(window, lagging, best)
        change = 0.0
        if isinstance(plan.kernel, ScaledKernel):
            kernel, change = adaptation.retune(
                plan.kernel, window, self.free, early, self.directions
            )
            plan = plan._replace(kernel=kernel)
        return plan, window, change, lagging.any()


def _keep(record: Record) -> Record:
    return record._replace(natural=None)


def _settled(window: Window, change: float) -> bool:
    """Whether the metric is steady, the chains have stopped rising, and they moved enough to tell."""
    chains, length, _ = window.position.shape
    earlier, later = np.array_split(window.statistics["lp"], 2, axis=1)
    rising = later.mean() - earlier.mean() > later.std(axis=1).mean()
    persistence = adaptation.persistence(window)
    independent = chains * length * (1 - persistence) / (1 + persistence)
    return change < 0.5 and not rising and independent > 30


def _shares(total: int, lengths: list[int]) -> list[int]:
    """Window lengths in the usual proportions that add up to ``total``."""
    while len(lengths) > 2 and sum(lengths) > total:
        del lengths[-2]
    shares = [length * total // sum(lengths) for length in lengths]
    shares[-2] += total - sum(shares)
    return shares
