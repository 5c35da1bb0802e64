"""Guarded starts: finite, spread out, and none of them in a mode that holds no mass."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from jaxstat.mcmc import faults
from jaxstat.mcmc.climb import Climb, Request, climber
from jaxstat.mcmc.kernel import State
from jaxstat.mcmc.metric_fit import Draws, fit_scale
from jaxstat.mcmc.target import Target
from jaxstat.model import FlatModel
from jaxstat.model.flat import as_parameters
from jaxstat.runtime.arrays import AnyArray, as_float, is_traced, namespace
from jaxstat.runtime.circles import Circles
from jaxstat.runtime.keys import uniform
from jaxstat.runtime.lanes import Lanes
from jaxstat.runtime.table import listed

_FEWEST = 4
# Each chain's candidates lie this far from the centre: of the prior's bulk, or of the user's init.
_PRIOR_RADII = np.array([1, 1, 0.5, 0.5, 0.25, 0.1, 0.02, 0.002])
_INIT_RADII = np.array([1, 0.3, 0.1, 1e-2, 1e-3, 1e-5, 1e-8, 1e-12])
_WIDER = np.array([1, 1, 1, 2, 2, 5, 20, 100])
_MOST_ROUNDS = 64
_ROUNDS_IF_RUGGED = 4
# A start whose log mass is this far below the best is given up.
_NEGLIGIBLE = 8.0


class Init(NamedTuple):
    """The user's starting point in unconstrained coordinates, or one for each chain."""

    position: AnyArray
    per_chain: bool


class Start(NamedTuple):
    """Each chain's first state, and what the search learned of the posterior's shape."""

    state: State
    scale: AnyArray
    factor: AnyArray | None
    trusted: AnyArray
    natural_circles: Circles | None
    circles: Circles | None


def read_init(flat: FlatModel, init: PyTree, starts: PyTree, chains: int) -> Init | None:
    """Check the user's ``init`` or ``starts``, and unconstrain it."""
    if init is None and starts is None:
        return None
    per_chain = starts is not None
    given = as_parameters(starts if per_chain else init)
    x = flat.layout.join(flat.model.leaves(given, (chains,) if per_chain else ()))
    x = x.reshape(-1, flat.layout.size)
    u, inside = (x, namespace(x).isfinite(x)) if flat.bare else _unconstrain(flat, x)
    if not is_traced(inside) and not np.all(inside):
        names = [flat.layout.labels[i] for i in np.flatnonzero(~np.all(inside, axis=0))]
        raise ValueError(f"The start of {listed(names)} must be strictly inside its support.")
    return Init(u if is_traced(u) else np.asarray(u), per_chain)


@jax.jit
def _unconstrain(flat: FlatModel, x: AnyArray) -> tuple[AnyArray, AnyArray]:
    def one(x: AnyArray) -> tuple[AnyArray, AnyArray]:
        u = flat.unconstrain(x)
        inside = flat.model.prior.contains(flat.layout.split(x))
        pairs = zip(inside, flat.free.split(u), flat.layout.shapes, strict=True)
        usable = [jnp.full(shape, ok & jnp.isfinite(part).all()) for ok, part, shape in pairs]
        return u, flat.layout.join(usable)

    return jax.vmap(one)(x)


class Search:
    """The search for starts. Construction begins its compilation, and `run` waits for it."""

    def __init__(self, target: Target, init: Init | None, chains: int, seed: Any, traced: bool):
        self.init, self.chains, self.seed, self.traced = init, chains, seed, traced
        self.per_chain = init is not None and init.per_chain
        self.count = chains if self.per_chain else max(chains, _FEWEST)
        self.request = Request(target, as_given=init is not None)
        self.first_candidates = self._candidates(0)
        self.lanes = Lanes(climber, self.request, self.first_candidates, traced)

    def run(self, flat: FlatModel) -> Start:
        climbs = self.lanes(self.request, self.first_candidates)
        if not self.traced:
            climbs = self._supervise(flat, climbs)
        return _choose(climbs, self.chains)

    def _supervise(self, flat: FlatModel, climbs: Climb) -> Climb:
        """Look further while starts are scarce or disagree, and raise if the model is at fault."""
        target = self.request.target
        faults.check_gradient(target, climbs.first)
        for round_ in range(1, 1 if self.per_chain else _MOST_ROUNDS):
            usable = _usable(climbs.last)
            scarce = usable.sum() < self.count
            if not (scarce or (round_ < _ROUNDS_IF_RUGGED and _rugged(climbs))):
                break
            more = self.lanes(self.request, self._candidates(round_, wider=scarce and round_ > 1))
            climbs = jax.tree.map(lambda *parts: np.concatenate(parts), climbs, more)
        usable = _usable(climbs.last)
        if not (usable.all() if self.per_chain else usable.any()):
            faults.refuse_start(flat, jax.tree.map(lambda x: x[~usable], climbs.first))
        periods = None if climbs.circles is None else climbs.circles[1].periods[0]
        faults.check_proper(target, jax.tree.map(lambda x: x[usable], climbs.first), periods)
        return climbs

    def _candidates(self, round_: int, wider: bool = False) -> AnyArray:
        """Shaped ``(starts, candidates, d)``. Pairs of chains go opposite ways from the centre."""
        init, size = self.init, self.request.target.free.size
        if init is not None and self.per_chain:
            return init.position[:, None]
        xp = namespace(self.seed)
        shape = (math.ceil(self.count / 2), len(_PRIOR_RADII) + 1, size)
        noise = uniform(self.seed, round_, shape)
        offsets = xp.sign(noise[:, :1] - 0.5) * (0.1 + 0.9 * noise[:, 1:])
        offsets = xp.stack([offsets, -offsets], axis=1).reshape(-1, *offsets.shape[1:])
        radii = _WIDER if wider else _PRIOR_RADII if init is None else _INIT_RADII
        offsets = offsets[: self.count] * radii[None, :, None]
        if init is None:
            return as_float(offsets)
        centre = init.position[None]
        return as_float(centre + offsets * namespace(centre).where(centre == 0, 1, abs(centre)))


def _usable(state: State) -> AnyArray:
    xp = namespace(state.log_density)
    finite = xp.isfinite(state.log_density)
    return finite if state.gradient is None else finite & xp.isfinite(state.gradient).all(axis=-1)


def _rugged(climbs: Climb) -> bool:
    """Whether climbs ended on different maxima, so that a higher one may have been missed."""
    if climbs.factor is None:
        return False
    heights = climbs.last.log_density[climbs.arrived]
    return bool(heights.size) and (np.ptp(heights) > 1 or heights.size < climbs.arrived.size / 2)


def _choose(climbs: Climb, chains: int) -> Start:
    xp, usable = namespace(climbs.last.position), _usable(climbs.last)
    height = climbs.last.log_density if climbs.factor is None else climbs.log_mass
    height = xp.where(usable & xp.isfinite(height), height, -xp.inf)
    ranking = xp.argsort(-height)
    best, own = ranking[0], np.arange(chains)
    viable = usable if climbs.factor is None else usable & (height >= height[best] - _NEGLIGIBLE)
    # Chains cover the viable starts from the best to the worst, so that R-hat sees every mode.
    count = xp.maximum(viable.sum(), 1)
    source = ranking[xp.where(count > chains, own * (count - 1) // max(chains - 1, 1), own % count)]

    first = jax.tree.map(lambda x: x[source], climbs.first)
    spread = Draws(
        *(x if x is None else x - x.mean(axis=0)[None] for x in (first.position, first.gradient))
    )
    scale = fit_scale(spread, slack=1e4, otherwise=1.0)
    natural_circles, circles = jax.tree.map(lambda x: x[best], climbs.circles) or (None, None)
    return Start(
        state=jax.tree.map(lambda x: x[source], climbs.last),
        scale=scale,
        factor=None if climbs.factor is None else climbs.factor[best],
        trusted=climbs.factor is not None and climbs.arrived[best],
        natural_circles=natural_circles,
        circles=circles,
    )
