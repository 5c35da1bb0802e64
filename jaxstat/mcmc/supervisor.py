"""One run from start to finish: choosing the kernel and the thinning, and repairing a poor run."""

import math
from typing import NamedTuple

import jax
import numpy as np

from jaxstat.mcmc import faults, target
from jaxstat.mcmc.adaptation import Free
from jaxstat.mcmc.chains import Plan, Runner
from jaxstat.mcmc.convergence import FEWEST_DRAWS, Diagnosis, diagnose
from jaxstat.mcmc.ensemble import Ensemble
from jaxstat.mcmc.hmc import HMC
from jaxstat.mcmc.init import Init
from jaxstat.mcmc.kernel import Kernel, ScaledKernel, State
from jaxstat.mcmc.metric_fit import diagonal_metric
from jaxstat.mcmc.nuts import NUTS
from jaxstat.mcmc.recording import Recording, record, steps_taken
from jaxstat.mcmc.starts import Search, Start
from jaxstat.mcmc.tails import Stretch, Tails
from jaxstat.mcmc.warmup import Tuned, Warmup, first_plan
from jaxstat.model import FlatModel
from jaxstat.runtime.arrays import AnyArray, as_float, namespace, replace, to_host
from jaxstat.runtime.circles import Circles
from jaxstat.runtime.driver import Driver
from jaxstat.runtime.folding import SMALL, Folded
from jaxstat.runtime.program import Program
from jaxstat.runtime.status import Status, flag

# Thinning aims for this correlation between draws, within a budget of evaluations for each draw.
_PERSISTENCE, _BUDGET, _REPAIR_BUDGET = 0.3, 64, 512
# It goes further while all of sampling is priced below this, which is small beside compilation.
_CHEAP_PERSISTENCE, _CHEAP_SECONDS = 0.05, 0.5
# Rejections and jitter leave about this much correlation, which a short window cannot measure.
_LEAST_PERSISTENCE = 0.15
_REPAIRS, _KEPT_BYTES = 2, 2**26
_REPAIRABLE = Status.NOT_CONVERGED | Status.FEW_EFFECTIVE_DRAWS | Status.DIVERGED
_HOPELESS = Status.IMPROPER | Status.LOW_PRECISION | Status.INTERRUPTED
# NUTS keeps the part of a trajectory before a wall, where HMC loses all of it.
_WALLED = 0.6
# Chains that never agree, after a spread has grown this much through warm-up, are running away.
_RUNAWAY = 1e4
# A run that is repeated for one heavy tail also stretches those with this share of the weight.
_SUSPECT = 0.5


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
        init: Init | None,
        settings: Settings,
        driver: Driver | None,
    ):
        self.flat, self.settings, self.driver = flat, settings, driver
        self.size, self.free = flat.free.size, Free.of(kernel)
        # A proposal or a tuning value that the user gave is meant for the plain coordinates.
        self.may_stretch = isinstance(kernel, Ensemble) or self.free == Free(
            True, True, isinstance(kernel, HMC)
        )
        program = jax.tree.map(lambda x: jax.device_put(x) if x.size > SMALL else x, program)
        # Where the seed is decides where the bookkeeping is done; see `namespace`.
        kernel, seed = to_host((kernel, seed)) if driver else (kernel, jax.device_put(seed))
        zeros = as_float(np.zeros(self.size))
        circles = Circles(zeros, zeros) if "periods" in program.names else None
        self.plan = Plan(
            self._filled(kernel), seed, np.uint32(0), np.int32(1), as_float(0), circles
        )
        # The largest program starts compiling first, and the search runs while it does.
        self._prepare(target.split(program).fold(program), self.plan)
        self.search = Search(flat, program, init, settings.chains, seed, driver is None)

    def __call__(self) -> Outcome:
        start, probe, survey = self.search.run(), self.search.probe, self.search.survey
        self.runner.density, self.circles = probe.density, survey.natural_circles
        circles = survey.circles and survey.circles.round(start.state.position[None])
        plan = first_plan(self.plan._replace(circles=circles), start, self.free)
        tuned = self.warmup.run(plan, start)
        if self.driver is None:
            return self._sample(tuned, self._thinning(tuned))
        if tuned.window is not None and tuned.window.rate("undefined") > 0:
            highest = tuned.window.statistics["lp"].max()
            faults.check_gradient_near(self.flat, probe, tuned.window.position, highest)
        if tuned.walled > _WALLED:
            tuned = self._switch(tuned)

        outcomes = [self._sample(tuned, self._thinning(tuned))]
        try:
            repairs = stretches = 0
            while True:
                if stretches < _REPAIRS and (repair := self._stretch(outcomes[0])):
                    stretches += 1
                elif repairs < _REPAIRS and (repair := self._repair(outcomes[0])):
                    repairs += 1
                else:
                    break
                # The last run is kept in case of Ctrl-C, unless that would double a large memory.
                if sum(leaf.nbytes for leaf in outcomes[0].recording.leaves) > _KEPT_BYTES:
                    outcomes.clear()
                outcomes[:] = [self._sample(*repair)]
        except KeyboardInterrupt:
            if not outcomes:
                raise
        return outcomes[0]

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
        price = transitions * tuned.steps * self.runner.density.split.seconds
        extra = xp.minimum(xp.ceil(-math.log(_CHEAP_PERSISTENCE) / decay), _CHEAP_SECONDS / price)
        return xp.maximum(xp.maximum(needed, extra), 1)

    def _sample(self, tuned: Tuned, thin: AnyArray) -> Outcome:
        plan = tuned.plan.following(thin)
        steps = float(tuned.steps) if self.driver else 1.0
        recording = record(
            self.runner, self.flat.layout, plan, plan.start(tuned.state), self.settings.draws, steps
        )
        if recording.stats["lp"].shape[1] < FEWEST_DRAWS:
            raise KeyboardInterrupt
        outcome = judge(recording, self.circles, self.flat)
        if self.driver and outcome.diagnosis.code & Status.NOT_CONVERGED:
            return _with_runaways(outcome, self.flat, self.warmup.growth > _RUNAWAY)
        return outcome

    def _stretch(self, outcome: Outcome) -> tuple[Tuned, AnyArray] | None:
        """A kernel tuned afresh with heavy tails stretched, or None if that cannot help."""
        status = Status(int(outcome.diagnosis.code))
        if status & _HOPELESS or not status & Status.HEAVY_TAILS or not self.may_stretch:
            return None
        density, plan, chains, trail = outcome.recording.continuation
        tails, zeros = Tails.of(trail, plan.circles), as_float(np.zeros(self.size))
        old = plan.stretch or Stretch(zeros, zeros)
        weight = tails.weight * (old.scale == 0)
        if weight.max() <= 1:
            return None
        fitted = as_float(np.array([tails.median, tails.width / 2]))
        added = Stretch(*np.where(weight > _SUSPECT, fitted, 0))
        plan = plan._replace(stretch=Stretch(*np.where(weight > _SUSPECT, fitted, old)))
        self._prepare(density, plan)
        tuned = self.warmup.run(plan, Start(added.enter(chains.state), tails.width))
        return tuned, self._thinning(tuned)

    def _repair(self, outcome: Outcome) -> tuple[Tuned, int] | None:
        """A retuned kernel and a thinning that should do better, or None if nothing would."""
        (_, stats, continuation, _), diagnosis, _ = outcome
        status, settings = Status(int(diagnosis.code)), self.settings
        if status & _HOPELESS or not status & _REPAIRABLE:
            return None
        if stats["lp"].size < 2 * diagnosis.wanted_ess and not status & Status.DIVERGED:
            return None
        # More warm-up can move a chain out of a mode that holds no mass, but cannot weigh two.
        apart = bool(status & Status.SEPARATE_MODES)
        if apart and np.ptp(stats["lp"].mean(axis=1)) < 10:
            return None
        if settings.warmup is not None and (apart or settings.thin is not None):
            return None

        plan, state = continuation.plan, continuation.chains.state
        kernel, thin, stride = plan.kernel, int(plan.thin), plan.kernel.stride(self.size)
        if status & Status.DIVERGED and self.free.step_size:
            assert isinstance(kernel, ScaledKernel)
            stricter = as_float(1 - (1 - kernel.target_acceptance) / 3)
            plan = plan._replace(kernel=replace(kernel, target_acceptance=stricter))
        tuned = Tuned(plan, state, steps=steps_taken(stats, plan))
        if settings.warmup is None:
            tuned = self.warmup.resume(plan, state, 150 * math.ceil(thin / stride))
        if apart or settings.thin is not None:
            return tuned, thin
        # Aim well past the bar, so that the next run does not pass it by luck.
        shortfall = 3 * diagnosis.wanted_ess / max(np.nan_to_num(diagnosis.mixing.ess).min(), 1)
        least = 2 if status & _REPAIRABLE & ~Status.DIVERGED else 1
        affordable = max(_REPAIR_BUDGET / tuned.steps, 32 * (stride - 1), 1)
        return tuned, math.ceil(min(thin * np.clip(shortfall, least, 8), affordable))


def _with_runaways(outcome: Outcome, flat: FlatModel, runaway: np.ndarray) -> Outcome:
    """Mark the parameters of these unconstrained coordinates as improper, if the prior may be."""
    if not flat.model.prior.unnormalized:
        return outcome
    old, found = outcome.diagnosis, _parameters(flat, runaway)
    culprits = old.culprits | {Status.IMPROPER: old.culprits[Status.IMPROPER] | found}
    code = old.code | flag(found.any(), Status.IMPROPER)
    return outcome._replace(diagnosis=old._replace(code=code, culprits=culprits))


def _parameters(flat: FlatModel, marked: AnyArray) -> AnyArray:
    """Which entries of the parameters go with the marked unconstrained coordinates."""
    xp, pairs = namespace(marked), zip(flat.free.split(marked), flat.layout.shapes, strict=True)
    return flat.layout.join(
        [x if x.shape == shape else xp.full(shape, x.any()) for x, shape in pairs]
    )


def judge(recording: Recording, circles: Circles | None, flat: FlatModel) -> Outcome:
    diagnosis = diagnose(recording.leaves, circles, recording.stats, flat.model.prior.constant())
    code = diagnosis.code | flag(recording.interrupted, Status.INTERRUPTED)
    _, plan, _, trail = recording.continuation
    heavy = Tails.of(trail, plan.circles).weight > 1
    if plan.stretch is not None:
        # A tail that lies along no one coordinate is stretched into a ridge too narrow to follow.
        heavy = heavy | (plan.stretch.scale > 0) & (code & np.int32(Status.DIVERGED) > 0)
    culprits = diagnosis.culprits | {Status.HEAVY_TAILS: _parameters(flat, heavy)}
    code = code | flag(heavy.any(), Status.HEAVY_TAILS)
    return Outcome(recording, diagnosis._replace(code=code, culprits=culprits), circles)
