"""One run from start to finish: choosing the kernel and the thinning, and repairing a poor run."""

import math
from typing import NamedTuple

import numpy as np

from jaxstat.mcmc import faults, target
from jaxstat.mcmc.adaptation import Free
from jaxstat.mcmc.chains import Plan, Runner
from jaxstat.mcmc.convergence import Diagnosis, diagnose
from jaxstat.mcmc.hmc import HMC
from jaxstat.mcmc.init import Init
from jaxstat.mcmc.kernel import Kernel, ScaledKernel, State
from jaxstat.mcmc.metric_fit import diagonal_metric
from jaxstat.mcmc.nuts import NUTS
from jaxstat.mcmc.recording import Recording, record
from jaxstat.mcmc.starts import Search
from jaxstat.mcmc.warmup import Tuned, Warmup, first_plan
from jaxstat.model import FlatModel
from jaxstat.runtime.arrays import AnyArray, as_float, namespace, replace
from jaxstat.runtime.circles import Circles
from jaxstat.runtime.driver import Driver
from jaxstat.runtime.folding import Folded
from jaxstat.runtime.program import Program
from jaxstat.runtime.status import Status, flag

# Thinning aims for this correlation between draws, within a budget of evaluations for each draw.
_PERSISTENCE, _BUDGET, _REPAIR_BUDGET = 0.3, 64, 512
# It goes further while all of sampling is priced below this, which is small beside compilation.
_CHEAP_PERSISTENCE, _CHEAP_SECONDS = 0.05, 0.25
# Rejections and jitter leave about this much correlation, which a short window cannot measure.
_LEAST_PERSISTENCE = 0.15
_REPAIRS = 2
_REPAIRABLE = Status.NOT_CONVERGED | Status.FEW_EFFECTIVE_DRAWS | Status.DIVERGED
_HOPELESS = Status.SEPARATE_MODES | Status.IMPROPER | Status.LOW_PRECISION
# NUTS keeps the part of a trajectory before a wall, where HMC loses all of it.
_WALLED = 0.6
# An unconstrained coordinate whose spread has grown this much since it settled is running away.
_RUNAWAY = 1e6


class Settings(NamedTuple):
    draws: int
    chains: int
    warmup: int | None
    thin: int | None
    may_switch: bool


class Outcome(NamedTuple):
    recording: Recording
    diagnosis: Diagnosis
    circles: Circles | None


class Run:
    """Without a driver this is the pure core, which never looks at a value."""

    def __init__(
        self,
        flat: FlatModel,
        program: Program,
        kernel: Kernel,
        seed: AnyArray,
        settings: Settings,
        driver: Driver | None,
    ):
        self.flat, self.program, self.settings, self.driver = flat, program, settings, driver
        self.size, self.free = flat.free.size, Free.of(kernel)
        zeros = as_float(np.zeros(self.size))
        circles = Circles(zeros, zeros) if "periods" in program.names else None
        kernel = self._filled(kernel)
        self.plan = Plan(kernel, seed, np.uint32(0), np.int32(1), as_float(0), circles)

    def __call__(self, init: Init | None) -> Outcome:
        # The largest program starts compiling first, and the search runs while it does.
        flat, program, traced = self.flat, self.program, self.driver is None
        self._prepare(target.split(program).fold(program), self.plan)
        search = Search(flat, program, init, self.settings.chains, self.plan.seed, traced)
        self.runner.density, self.circles = search.density, search.survey.natural_circles
        start, circles = search.run(), search.survey.circles
        if circles is not None:
            circles = circles.round(start.state.position[None])
        plan = first_plan(self.plan._replace(circles=circles), start, self.free)
        tuned = self.warmup.run(plan, start)
        if self.driver is None:
            return self._sample(tuned, self._thinning(tuned))
        if tuned.window is not None and tuned.window.rate("undefined") > 0:
            highest = tuned.window.statistics["lp"].max()
            faults.check_gradient_near(flat, search.probe, tuned.window.position, highest)
        if tuned.walled > _WALLED:
            tuned = self._switch(tuned)
        outcome = self._sample(tuned, self._thinning(tuned))
        for attempt in range(_REPAIRS):
            status = Status(int(outcome.diagnosis.code))
            if outcome.recording.interrupted or status & _HOPELESS or not status & _REPAIRABLE:
                break
            try:
                repair = self._repair(outcome, attempt)
            except KeyboardInterrupt:
                break
            if repair is None:
                break
            # Two sets of draws are never held at once.
            del outcome
            outcome = self._sample(*repair)
        return outcome

    def _filled(self, kernel: Kernel) -> Kernel:
        if isinstance(kernel, ScaledKernel):
            metric = kernel.metric
            if metric is None or isinstance(metric, str):
                kernel = replace(kernel, metric=diagonal_metric(metric, np.ones(self.size)))
            elif np.shape(metric.variances()) != (self.size,):
                raise ValueError(f"The metric must be for {self.size} unconstrained coordinates.")
        return kernel.with_defaults(self.size)

    def _prepare(self, density: Folded, plan: Plan) -> None:
        chains, kernel = self.settings.chains, plan.kernel
        positions = np.broadcast_to(as_float(0), (chains, self.size))
        state = State(positions, positions[:, 0], positions if kernel.uses_gradient else None)
        self.runner = Runner(density, plan, plan.start(state), self.driver)
        stride = kernel.stride(self.size)
        self.warmup = Warmup(self.runner, self.free, self.size, stride, self.settings.warmup)

    def _switch(self, tuned: Tuned) -> Tuned:
        """Go on with NUTS, under the metric learned so far, if the choice is ours."""
        kernel = tuned.plan.kernel
        if not (self.settings.may_switch and isinstance(kernel, HMC)):
            return tuned
        plan = tuned.plan._replace(
            kernel=NUTS(kernel.step_size, kernel.metric).with_defaults(self.size)
        )
        self.free = self.free._replace(trajectory=False)
        self._prepare(self.runner.density, plan)
        return self.warmup.resume(plan, tuned.state, 60)

    def _thinning(self, tuned: Tuned) -> AnyArray:
        """Enough transitions for each draw to be nearly independent of the last, if affordable."""
        if self.settings.thin is not None:
            return self.settings.thin
        xp, stride = namespace(tuned.persistence), tuned.plan.kernel.stride(self.size)
        decay = -xp.log(xp.fmax(tuned.persistence, _LEAST_PERSISTENCE ** (1 / stride)))
        affordable = _BUDGET * max(1, stride / 16) / tuned.steps
        needed = xp.minimum(xp.ceil(-math.log(_PERSISTENCE) / decay), affordable)
        transitions = self.settings.chains * self.settings.draws
        price = transitions * tuned.steps * (self.runner.density.split.seconds + 1e-7)
        extra = xp.minimum(xp.ceil(-math.log(_CHEAP_PERSISTENCE) / decay), _CHEAP_SECONDS / price)
        return xp.maximum(xp.maximum(needed, extra), 1)

    def _sample(self, tuned: Tuned, thin: AnyArray) -> Outcome:
        plan = tuned.plan.following(thin)
        work = float(tuned.steps) if self.driver else 1.0
        recording = record(
            self.runner, self.flat.layout, plan, plan.start(tuned.state), self.settings.draws, work
        )
        return judge(recording, self.circles)

    def _repair(self, outcome: Outcome, attempt: int) -> tuple[Tuned, int] | None:
        """A retuned kernel and a thinning that should do better, or None if nothing would."""
        recording, diagnosis, _ = outcome
        plan, state = recording.continuation.plan, recording.continuation.chains.state
        kernel, old_thin = plan.kernel, int(plan.thin)
        retune = self.settings.warmup is None
        if not retune and self.settings.thin is not None:
            return None
        if diagnosis.code & Status.DIVERGED and self.free.step_size:
            assert isinstance(kernel, ScaledKernel) and kernel.target_acceptance is not None
            target = as_float(1 - (1 - kernel.target_acceptance) / 3)
            plan = plan._replace(kernel=replace(kernel, target_acceptance=target))
        steps = np.mean(recording.stats.get("n_steps", old_thin)) / old_thin
        tuned = Tuned(plan, state, steps=steps)
        if retune:
            tuned = self.warmup.resume(
                plan, state, 150 * math.ceil(old_thin / kernel.stride(self.size))
            )
        if self.settings.thin is not None:
            return tuned, self.settings.thin
        # Aim well past the bar, so that the next run does not pass it by luck.
        shortfall = 3 * diagnosis.wanted_ess / max(np.nan_to_num(diagnosis.mixing.ess).min(), 1)
        least = 2 if diagnosis.code & (_REPAIRABLE & ~Status.DIVERGED) else 1
        wanted = old_thin * np.clip(shortfall, least, 8)
        affordable = max(_REPAIR_BUDGET / tuned.steps, 32 * (kernel.stride(self.size) - 1), 1)
        return tuned, math.ceil(min(wanted, affordable))


def judge(recording: Recording, circles: Circles | None) -> Outcome:
    diagnosis = diagnose(recording.leaves, circles, recording.stats)
    code = diagnosis.code | flag(recording.interrupted, Status.INTERRUPTED)
    return Outcome(recording, diagnosis._replace(code=code), circles)
