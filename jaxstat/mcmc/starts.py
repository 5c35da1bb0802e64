"""Guarded starts: finite, spread out, and none of them in a mode that holds no mass."""

import math
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxstat.mcmc import faults, target
from jaxstat.mcmc.climb import Climb, climb, overstatement
from jaxstat.mcmc.init import Init
from jaxstat.mcmc.kernel import State
from jaxstat.mcmc.metric_fit import MOST_DENSE, Draws, fit_scale
from jaxstat.mcmc.target import Probe, Survey
from jaxstat.model import FlatModel
from jaxstat.runtime.arrays import AnyArray, as_float, namespace, to_host
from jaxstat.runtime.devices import compiled
from jaxstat.runtime.keys import Seed, uniform
from jaxstat.runtime.program import Program

_FEWEST, _CLIMB_BUDGET = 4, 160
# Each chain's candidates lie this far from the centre: of the prior's bulk, or of the user's init.
_PRIOR_RADII = np.array([1, 1, 0.5, 0.5, 0.25, 0.1, 0.02, 0.002])
_INIT_RADII = np.array([1, 0.3, 0.1, 1e-2, 1e-3, 1e-5, 1e-8, 1e-12])
_WIDER = np.array([1, 1, 1, 2, 2, 5, 20, 100])
_MOST_ROUNDS = 64
_ROUNDS_IF_RUGGED = 3
# A start whose log mass is this far below the best is given up.
_NEGLIGIBLE = 8.0


class Start(NamedTuple):
    """Each chain's first state, and what the search learned of the posterior's shape.

    Attributes:
        factor: a square root of the covariance at the best start; None if nothing climbed.
        trusted: whether that start is a proper maximum.
    """

    state: State
    scale: AnyArray
    factor: AnyArray | None = None
    trusted: AnyArray = False


class Search:
    """The search for starts. Construction begins its compilation."""

    def __init__(
        self,
        flat: FlatModel,
        program: Program,
        init: Init | None,
        chains: int,
        seed: Seed,
        traced: bool,
    ):
        self.flat, self.program, self.init, self.seed = flat, program, init, seed
        self.chains, self.traced, self.size = chains, traced, flat.free.size
        self.per_chain = init is not None and init.per_chain
        self.climbs = "gradient" in program.names and self.size <= MOST_DENSE
        # Climbs are cheap in few dimensions, and each one more may find a higher mode.
        fewest = min(max(_CLIMB_BUDGET // (self.size + 8), _FEWEST), 12) if self.climbs else _FEWEST
        self.count = chains if self.per_chain else max(chains, fewest)
        self.rounds = 0

        self.split = target.split(program)
        self.probe = Probe(self.split.fold(program), self.size, traced)
        self.offsets = self._offsets(_PRIOR_RADII)[: self.count if init is None else 0]
        self._survey: Any = target.survey
        if not traced:
            self._survey = compiled(target.survey, program, self.offsets, largest=None)

    def run(self) -> Start:
        survey = self._survey(self.program, self.offsets)
        self.probe.density = self.split.fold(self.program, survey.computed)
        self.survey: Survey = survey if self.traced else to_host(survey._replace(computed=[]))
        first = self._pick(wider=False)
        if not self.traced:
            first = self._guard(first)
        if not self.climbs:
            scale = _scale(first)
            return Start(self._assign(first, first.log_density, _usable(first), scale), scale)
        climbs = climb(self.probe, first)
        if not (self.traced or self.per_chain) and _rugged(climbs):
            more = _join(*(self._pick(wider=False) for _ in range(_ROUNDS_IF_RUGGED)))
            climbs = _join(climbs, climb(self.probe, more))

        xp, usable = namespace(climbs.log_mass), _usable(climbs.state)
        best = xp.argmax(climbs.log_mass)
        least = climbs.log_mass[best] - _NEGLIGIBLE
        if self.traced or climbs.log_mass.min() < least:
            least -= overstatement(self.probe, _take(climbs.state, best), climbs.factor[best])
        viable = usable & (climbs.log_mass >= least)
        state = self._assign(climbs.state, climbs.log_mass, viable, climbs.scale[best])
        return Start(state, climbs.scale[best], climbs.factor[best], climbs.arrived[best])

    def _guard(self, first: State) -> State:
        """Look further while usable starts are scarce, and raise if the model is at fault."""
        faults.check_gradient(self.flat, first)
        while not self.per_chain and self.rounds < _MOST_ROUNDS:
            if _usable(first).sum() >= self.count:
                break
            first = _join(first, self._pick(wider=self.rounds > 1))
        usable = _usable(first)
        if not (usable.all() if self.per_chain else usable.any()):
            faults.refuse_start(self.flat, _take(first, ~usable))
        first = _take(first, np.resize(np.flatnonzero(usable), self.count))
        faults.check_proper(self.flat, self.probe, first, self.survey.circles)
        return first

    def _pick(self, wider: bool) -> State:
        """For each start, the widest of a new set of candidates that is not far below the best."""
        candidates = self.probe(self._candidates(wider))
        self.rounds += 1
        xp = namespace(candidates.log_density)
        heights = xp.where(xp.isfinite(candidates.log_density), candidates.log_density, -np.inf)
        best, margin = heights.max(axis=1, keepdims=True), self.size + 10
        if self.climbs and self.init is None:
            # A climb can make up almost any loss, and starts that are far apart find more modes.
            margin = 100 * (margin + xp.abs(best))
        decent = heights >= best - margin
        return _take(candidates, (np.arange(self.count), decent.argmax(axis=1)))

    def _candidates(self, wider: bool) -> AnyArray:
        """Shaped ``(starts, candidates, d)``, the widest first."""
        if self.init is None:
            if not self.rounds:
                return self.survey.typical
            offsets = self._offsets(_WIDER if wider else _PRIOR_RADII)
            return np.asarray(self._survey(self.program, offsets).typical)
        centre = self.init.position[:, None]
        if self.per_chain:
            return centre
        spread = namespace(centre).where(centre == 0, 1, abs(centre))
        return centre + spread * self._offsets(_WIDER if wider else _INIT_RADII)

    def _offsets(self, radii: np.ndarray) -> AnyArray:
        """Pairs of starts go opposite ways, so that they meet modes on both sides of the centre."""
        xp, pairs = namespace(self.seed), math.ceil(self.count / 2)
        noise = uniform(self.seed, self.rounds, (pairs, len(radii) + 1, self.size))
        offsets = xp.sign(noise[:, :1] - 0.5) * (0.1 + 0.9 * noise[:, 1:]) * radii[None, :, None]
        offsets = xp.stack([offsets, -offsets], axis=1).reshape(2 * pairs, len(radii), self.size)
        return as_float(offsets[: self.count])

    def _assign(self, starts: State, heights: AnyArray, viable: AnyArray, scale: AnyArray) -> State:
        """The viable starts, shared among the chains so that R-hat sees as many modes as it can."""
        xp = namespace(heights)
        ranking = xp.argsort(xp.where(viable, -heights, np.inf))
        if len(heights) == self.chains:
            return _take(starts, ranking[np.arange(self.chains) % xp.maximum(viable.sum(), 1)])
        # With starts to spare, each chain takes the one that is farthest from those already taken.
        chosen, nearest, circles = [ranking[0]], xp.where(viable, np.inf, -1), self.survey.circles
        for _ in range(self.chains - 1):
            apart = starts.position - starts.position[chosen[-1]][None]
            apart = apart if circles is None else circles.wrap(apart)
            nearest = xp.fmin(nearest, ((apart / scale[None]) ** 2).sum(axis=1))
            chosen.append(nearest.argmax())
        return _take(starts, xp.stack(chosen))


def _take(state: State, index: AnyArray) -> State:
    return State(*(None if x is None else x[index] for x in state))


def _join(*parts: AnyArray) -> AnyArray:
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts)


def _usable(state: State) -> AnyArray:
    xp = namespace(state.log_density)
    finite = xp.isfinite(state.log_density)
    return finite if state.gradient is None else finite & xp.isfinite(state.gradient).all(axis=-1)


def _rugged(climbs: Climb) -> bool:
    """Whether the highest mode was reached so seldom that a higher one may have been missed."""
    reached = np.sum(climbs.log_mass > climbs.log_mass.max() - _NEGLIGIBLE)
    return bool(reached <= len(climbs.log_mass) / 4)


def _scale(first: State) -> AnyArray:
    arrays = first.position, first.gradient
    spread = Draws(*(None if x is None else x - x.mean(axis=0, keepdims=True) for x in arrays))
    return fit_scale(spread, slack=1e4, otherwise=1.0)
