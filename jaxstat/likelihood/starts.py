"""Several starts: where they go, and which of their optima is kept."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxstat.likelihood.optimum import Optimum, Settings, Solution, resume
from jaxstat.likelihood.problem import Problem, pose
from jaxstat.likelihood.quantity import coordinates
from jaxstat.model import FlatModel
from jaxstat.optimize.minimum import VALUE_KNOWN
from jaxstat.optimize.objective import Box, Vector
from jaxstat.runtime.arrays import AnyArray, as_float, namespace
from jaxstat.runtime.calls import run
from jaxstat.runtime.keys import as_seed, uniform
from jaxstat.runtime.status import Status, flag

# Other starts that a failed fit tries. One that is not finite costs almost nothing.
_REPAIRS, _SETTLED_REPAIRS, _MOST_STARTS = 16, 4, 256
# How far they are from the user's start, in its logarithm.
_RADII = np.array([1, 0.3, 2, 0.1, 4, 0.5])


def _offsets(shares: AnyArray) -> AnyArray:
    """Offsets in a prior's bulk that cover a bounded support evenly."""
    return 0.5 * namespace(shares).log(shares / (1 - shares))


def scattered(
    flat: FlatModel, settings: Settings, request: AnyArray, key: Any
) -> Iterator[AnyArray]:
    """Other requests: by turns round the user's own values, and anywhere in the prior's bulk."""
    size, seed = flat.free.size, as_seed(key)
    own = coordinates(flat.layout, flat.free, settings.direct)
    whole = np.zeros(flat.layout.size, bool)
    for i in settings.goal.constant:
        whole[flat.layout.slices[i]] = True
    loose, given = ~whole & ~np.isin(own, settings.fixed), request[size:]
    for i in range(2**31):
        shares = uniform(seed, i, request.shape)
        xp, radius = namespace(shares, given), _RADII[i // 2 % len(_RADII)]
        moved = xp.where(own >= 0, given * xp.exp(radius * (2 * shares[size:] - 1)), np.nan)
        values = xp.where(loose, np.nan if i % 2 else moved, given)
        yield as_float(xp.concatenate([_offsets(shares[:size]), values]))


def repaired(solutions: list[Solution], others: Iterator[Solution], retry: bool) -> Solution:
    """A method that the user chose gets another start only until one is finite."""
    finite = sum(not one.stop.code & Status.NOT_FINITE.value for one in solutions)
    for _ in range(_MOST_STARTS):
        status = Status(int(best(solutions).stop.code))
        if not status & ~Status.LOW_PRECISION:
            break
        if finite > (0 if not retry else _REPAIRS if status & ~VALUE_KNOWN else _SETTLED_REPAIRS):
            break
        if not (other := next(others)).stop.code & Status.NOT_FINITE.value:
            solutions.append(other)
            finite += 1
    return best(solutions)


def explored(first: Solution, others: Iterator[Solution]) -> list[Solution]:
    """After a start on a ridge, as a mixture's is, which way to go down was a guess."""
    more = (next(others) for _ in range(_REPAIRS))
    return [first, *(one for one in more if not one.stop.code)]


def best(solutions: list[Solution] | Solution) -> Solution:
    """The highest proper optimum; or the highest point, if there is none or it is surely higher."""
    if isinstance(solutions, list):
        solutions = jax.tree.map(lambda *each: np.stack(each), *solutions)
    assert isinstance(solutions, Solution)
    xp, code = namespace(solutions.stop.code), solutions.stop.code
    values = xp.nan_to_num(solutions.stop.value, nan=np.inf)
    with np.errstate(all="ignore"):
        # An earlier start wins a tie.
        margin = 1e-6 + 100 * np.finfo(values.dtype).eps * abs(values.min())
        settled = xp.where(code & ~np.int32(VALUE_KNOWN), np.inf, values + margin * (code != 0))
        proper = xp.argmax(settled <= settled.min() + 0.5 * margin)
        chosen = xp.where(code[proper] == 0, proper, xp.argmax(values <= values.min() + margin))
        beaten = flag(values[chosen] > values.min() + 1e3 * margin, Status.NOT_A_MINIMUM)
    found = jax.tree.map(lambda x: x[chosen], solutions)
    return found._replace(stop=found.stop._replace(code=found.stop.code | beaten))


def searched(optimum: Optimum, flat: FlatModel, start: Vector, count: int) -> Optimum:
    """The same fit of other data, from this start and ``count - 1`` more."""
    if count == 1:
        return optimum.again(flat, start)
    problem, box = pose(flat, optimum.settings.goal, optimum.settings.method), optimum.solution.box
    # Each coordinate's values are evenly spaced, in an order of their own.
    evenly = np.tile((np.arange(count - 1) + 0.5) / (count - 1), (len(start), 1))
    offsets = as_float(_offsets(np.random.default_rng(0).permuted(evenly, axis=1).T))
    return optimum.of(flat, problem, run(_search, problem, box, start, offsets))


def _search(problem: Problem, box: Box, start: Vector, offsets: AnyArray) -> Solution:
    frame = problem.programs().frame
    unknown = jnp.full_like(frame.graph.shape(frame.graph.inputs[-1]), np.nan)
    spread = jax.vmap(lambda offset: frame.evaluate(["start"], offset, unknown)[0])(offsets)
    # Two in three move only what is bounded both ways, as a peak's position is.
    moves = jnp.isfinite(box.high - box.low)[None] | (jnp.arange(len(offsets)) % 3 == 0)[:, None]
    starts = jnp.concatenate([start[None], jnp.where(moves, spread, start[None])])
    return best(jax.lax.map(lambda z: resume(problem, box, z), starts))
