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


class Stage(NamedTuple):
    """The settings of one window.

    Attributes:
        length: in strides of the kernel.
        most_steps: the most gradients that one transition may take.
        gain: how hard step sizes are steered.
        early: whether the chains may still be far from the posterior.
    """

    length: int
    most_steps: AnyArray
    gain: AnyArray
    early: AnyArray = False


_EARLY = (Stage(10, 8, 0.25, True), Stage(10, 16, 0.25, True), Stage(15, 16, 0.25, True))
_MAIN = (
    Stage(15, 32, 0.15),
    Stage(35, 64, 0.08),
    Stage(60, 128, 0.08),
    Stage(100, 256, 0.05),
    Stage(150, 512, 0.05),
    *3 * [Stage(200, 1024, 0.05)],
)
_LAST = Stage(40, 1024, 0.04)
_TRACED_LENGTH = 50
_FREE_SECONDS, _SECONDS_PER_COORDINATE = 2e-3, 5e-9
# A window keeps about this many numbers, however long it is.
_WINDOW_NUMBERS = 2**19
# Directions are worth their cost to a low-rank metric only if transitions take more steps.
_STEPS_FOR_DIRECTIONS = 4.5


class Tuned(NamedTuple):
    """Where warm-up ended.

    Attributes:
        persistence: the slowest correlation from one transition to the next.
        steps: evaluations of the density in one transition.
        walled: the share of moves that met a zero or undefined density.
        window: its last draws.
    """

    plan: Plan
    state: State
    persistence: AnyArray = 0.0
    steps: AnyArray = 1.0
    walled: AnyArray = 0.0
    window: Window | None = None


def first_plan(plan: Plan, start: Start, free: Free) -> Plan:
    """The plan, with the metric that the search for starts found."""
    kernel = plan.kernel
    if not (free.metric and isinstance(kernel, ScaledKernel)):
        return plan
    kinds: dict[type, str] = {Dense: "dense", LowRank: "low_rank"}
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
        # Fewer chains need longer windows to learn as much.
        self.unit = stride * max(1, 4 // self.chains)
        self.directions = runner.driver is None or stride > 1
        self.steps = 1.0
        self._spreads: list[np.ndarray] = []

    @property
    def growth(self) -> np.ndarray:
        """Each coordinate's latest spread, over its first one after the early windows (or 1)."""
        return (
            self._spreads[-1] / np.maximum(self._spreads[0], 1)
            if self._spreads
            else np.ones(self.size)
        )

    def run(self, plan: Plan, start: Start) -> Tuned:
        if self.length == 0:
            return Tuned(plan, start.state)
        if self.runner.driver is None:
            return self._traced(plan, start.state)
        stages = [*_EARLY, *_MAIN, _LAST]
        if start.factor is not None:
            # Chains that climbed are near the posterior already.
            stages = [
                _MAIN[0] if start.trusted else _MAIN[0]._replace(early=True),
                *_MAIN[1:],
                _LAST,
            ]
        stages = [stage._replace(length=self.unit * stage.length) for stage in stages]
        *stages, last = stages if self.length is None else _shortened(stages, self.length)

        state, earliest = start.state, 1 if start.factor is not None else len(_EARLY) + 2
        for i, stage in enumerate(stages):
            previous = self.steps
            plan, state, settled = self._stage(plan, state, self._lengthened(stage))
            improving = 8 < self.steps < 0.6 * previous
            if self.length is None and i >= earliest and settled and not improving:
                break
        return self._finish(plan, state, self._lengthened(last))

    def resume(self, plan: Plan, state: State, length: int) -> Tuned:
        """Two more windows of this many strides, for a run that turned out to need them."""
        self.directions = True
        for _ in range(2):
            plan, state, _ = self._stage(plan, state, _MAIN[-1]._replace(length=self.unit * length))
        return self._finish(
            plan, state, _LAST._replace(length=self.unit * max(length // 2, _LAST.length))
        )

    def _lengthened(self, stage: Stage) -> Stage:
        """A window has a fixed cost, so where transitions are cheap a longer one costs no more."""
        seconds = self.runner.density.split.seconds + _SECONDS_PER_COORDINATE * self.size
        affordable = int(_FREE_SECONDS / (self.chains * self.steps * seconds))
        if self.length is not None:
            return stage
        return stage._replace(length=min(max(affordable, stage.length), 4 * stage.length))

    def _traced(self, plan: Plan, state: State) -> Tuned:
        """Under a user's ``jit``: equal windows, so that one copy of the kernel serves them all."""
        stages = [*_EARLY, *_MAIN[:-1]]
        length = self.unit * _TRACED_LENGTH
        if self.length is not None:
            length = max(2, self.length // (len(stages) + 1))

        def advance(loop: tuple[Plan, State], stage: list[AnyArray]) -> tuple:
            return self._stage(*loop, Stage(length, *stage))[:2], None

        columns = [np.array(column) for column in zip(*stages, strict=True)]
        (plan, state), _ = jax.lax.scan(advance, (plan, state), columns[1:])
        return self._finish(plan, state, _LAST._replace(length=length))

    def _stage(self, plan: Plan, state: State, stage: Stage) -> tuple[Plan, State, bool]:
        """One window, the retuning after it, and whether that found little to change."""
        plan, window = self._window(plan, state, stage)
        lagging, best = adaptation.stragglers(window)
        # An early chain may be low only because it is still on its way to a mode of its own.
        lagging = lagging & namespace(lagging, stage.early).logical_not(stage.early)
        if self.runner.driver is None or lagging.any():
            window = adaptation.regroup(window, lagging, best)
        change = 0.0
        if isinstance(plan.kernel, ScaledKernel):
            if not self.directions:
                self.directions = not stage.early and self.steps > _STEPS_FOR_DIRECTIONS
            kernel, change = adaptation.retune(
                plan.kernel, window, self.free, stage.early, self.directions
            )
            plan = plan._replace(kernel=kernel)
        judged = self.runner.driver is not None and not (stage.early or lagging.any())
        return plan, window.state, judged and adaptation.settled(window, change, self.stride)

    def _finish(self, plan: Plan, state: State, stage: Stage) -> Tuned:
        """Settle the step size under the final metric, and measure how well the kernel mixes."""
        plan, window = self._window(plan, state, stage)
        if self.free.step_size:
            step_size = as_float(adaptation.pooled_step(window))
            plan = plan._replace(kernel=replace(plan.kernel, step_size=step_size))
        return Tuned(
            plan,
            window.state,
            persistence=adaptation.persistence(window) ** (1 / plan.thin),
            steps=window.rate("n_steps", otherwise=1.0),
            walled=window.rate("outside") + window.rate("undefined"),
            window=window,
        )

    def _window(self, plan: Plan, state: State, stage: Stage) -> tuple[Plan, Window]:
        room = max(_WINDOW_NUMBERS // (self.chains * self.size), 64 // self.chains, 8)
        thin = max(math.ceil(stage.length / room), min(self.stride, stage.length // 8), 1)
        plan = plan.following(thin, stage.gain * self.free.step_size)
        most_steps = namespace(stage.most_steps).asarray(stage.most_steps, np.int32)
        cautious = plan._replace(kernel=plan.kernel.cautious(most_steps, stage.early))
        draws = max(stage.length // thin, 2)
        phase = self.runner.run("warm-up", cautious, plan.start(state), draws, _keep, self.steps)
        if phase.interrupted:
            raise KeyboardInterrupt
        window = Window.of(plan, phase.state.state, phase.records)
        if self.runner.driver is not None:
            self.steps = float(window.rate("n_steps", otherwise=1.0))
            if not stage.early:
                self._spreads[1:] = [np.ptp(window.position[:, ::4], axis=(0, 1))]
        return adaptation.recentre(plan, window)


def _keep(record: Record) -> Record:
    return record._replace(natural=None)


def _shortened(stages: list[Stage], total: int) -> list[Stage]:
    """The first stages and the last, in their usual proportions and ``total`` long in all."""
    while len(stages) > 4 and sum(stage.length for stage in stages) > total:
        del stages[-2]
    whole = sum(stage.length for stage in stages)
    lengths = [stage.length * total // whole for stage in stages]
    lengths[-2] += total - sum(lengths)
    return [stage._replace(length=length) for stage, length in zip(stages, lengths, strict=True)]
