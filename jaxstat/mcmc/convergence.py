"""The cheap check behind a posterior's status. Its summary has the exact ESS and R-hat."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxstat.runtime.arrays import AnyArray, namespace
from jaxstat.runtime.circles import Circles
from jaxstat.runtime.status import Status, flag

# How many moves for each draw may meet an undefined density, as overflow far out can make them.
_TOLERATED = 1e-3
_BATCHES_PER_HALF = 20
# Chains that disagree although each has this many effective draws are in separate modes.
_OWN_ESS = 50
_BLOCK_NUMBERS = 2**17
FEWEST_DRAWS = 8


class Mixing(NamedTuple):
    """For each parameter: the worse of its own figures and those of its distance from the median.

    Attributes:
        own_ess: the effective size that the chains would have if each had its own mean.
        spread: the width of the middle 80% of the draws.
    """

    ess: AnyArray
    own_ess: AnyArray
    rhat: AnyArray
    median: AnyArray
    spread: AnyArray


class Diagnosis(NamedTuple):
    """A status code, and for each flag in it the parameters that raised it."""

    code: AnyArray
    mixing: Mixing
    wanted_ess: float
    culprits: dict[Status, AnyArray]


def blocks(leaves: list[AnyArray], circles: Circles | None) -> Iterator[AnyArray]:
    """The draws in arrays of bounded size, shaped ``(parameters, chains, draws)``.

    Periodic parameters are unwrapped round their circular mean.
    """
    xp, (chains, draws) = namespace(*leaves), leaves[0].shape[:2]
    width = max(_BLOCK_NUMBERS // (chains * draws), 1) if xp is np else math.inf
    columns = [leaf.reshape(chains, draws, -1) for leaf in leaves]
    if sum(column.shape[-1] for column in columns) <= width:
        columns = [xp.concatenate(columns, axis=-1)]
    done = 0
    for column in columns:
        step = int(min(width, max(column.shape[-1], 1)))
        for start in range(0, column.shape[-1], step):
            block = column[..., start : start + step]
            if circles is not None:
                part = slice(done, done + block.shape[-1])
                block = (
                    Circles(circles.periods[part], circles.centre[part]).round(block).wrap(block)
                )
            done += block.shape[-1]
            yield xp.moveaxis(block, -1, 0)


def diagnose(
    leaves: list[AnyArray],
    circles: Circles | None,
    stats: dict[str, AnyArray],
    constant: np.ndarray | None = None,
) -> Diagnosis:
    """Judge draws, shaped ``(chains, draws, ...)``, and their statistics.

    ``constant`` marks the entries that the prior holds fixed, which have nothing to converge to.
    """
    xp, (chains, draws) = namespace(*leaves), leaves[0].shape[:2]
    with np.errstate(all="ignore"):
        parts = [mixing_of(block) for block in blocks(leaves, circles)]
    mixing = Mixing(*(xp.concatenate(field) for field in zip(*parts, strict=True)))
    if constant is not None and constant.any():
        perfect = Mixing(ess=np.inf, own_ess=np.inf, rhat=1, median=0, spread=1)
        mixing = Mixing(*(xp.where(constant, *pair) for pair in zip(perfect, mixing, strict=True)))
    wanted = float(np.clip(chains * draws / 8, 50, 400))
    epsilon, largest = (getattr(np.finfo(leaves[0].dtype), name) for name in ("eps", "max"))

    stuck = xp.all(xp.asarray([(leaf[:, :1] == leaf[:, -1:]).all() for leaf in leaves]))
    runaway = ~(xp.abs(mixing.median) + mixing.spread < largest**0.5)
    grainy = (mixing.spread <= 20 * epsilon * xp.abs(mixing.median)) & ~runaway
    disagreeing = mixing.rhat > _rhat_limit(chains, draws, len(mixing.rhat))
    culprits = {
        Status.IMPROPER: runaway,
        Status.LOW_PRECISION: grainy | (epsilon * xp.abs(stats["lp"]).min() > 0.02),
        Status.SEPARATE_MODES: (mixing.rhat > 1.1)
        & (mixing.own_ess > _OWN_ESS * chains)
        & disagreeing,
        Status.NOT_CONVERGED: disagreeing,
        Status.FEW_EFFECTIVE_DRAWS: ~(mixing.ess >= wanted),
    }
    code = flag(stuck, Status.STUCK)
    for status, found in culprits.items():
        code = code | flag(found.any(), status)
    code = code | flag(xp.any(xp.asarray(stats.get("diverging", False))), Status.DIVERGED)
    undefined = xp.mean(xp.asarray(stats.get("undefined", 0)))
    code = code | flag(undefined > _TOLERATED, Status.UNDEFINED_DENSITY)
    return Diagnosis(code, mixing, wanted, culprits)


def _rhat_limit(chains: int, draws: int, parameters: int) -> float:
    """1.01; or more, where a run that mixes well would pass that by chance once in a thousand."""
    freedom = 2 * chains - 1
    # The Wilson-Hilferty form of a chi-square quantile, over its degrees of freedom.
    z, variance = math.sqrt(2 * math.log(200 * parameters)), 2 / (9 * freedom)
    quantile = (1 - variance + z * math.sqrt(variance)) ** 3
    return max(1.01, math.sqrt(1 + (2 * quantile - 1) / (draws // 2)))


def mixing_of(x: AnyArray) -> Mixing:
    """From batch means of draws whose tails are clipped, which stands in for ranking them."""
    xp, (size, chains, draws) = namespace(x), x.shape
    stride = max(chains * draws // 256, 1) | 1
    few = xp.sort(x[:, :, :: min(stride, draws)].reshape(size, -1), axis=1)
    low, median, high = (few[:, int(q * few.shape[1])] for q in (0.1, 0.5, 0.9))
    spread = high - low

    batch = max(draws // (2 * _BATCHES_PER_HALF), 1)
    batches = draws // (2 * batch)
    x = x[:, :, draws - 2 * batches * batch :] - median[:, None, None]
    x = x * (1 / xp.where(spread > 0, spread, 1))[:, None, None]
    x = xp.clip(x, -1.5, 1.5).reshape(size, 2 * chains, batches, batch)
    both = xp.concatenate([x, xp.abs(x)])

    means = xp.einsum("pcbd->pcb", both) / batch
    flat = x.reshape(size, -1)
    square = xp.tile(xp.einsum("pd,pd->p", flat, flat) / flat.shape[1], 2)
    halves = means.mean(axis=2)
    overall = halves.mean(axis=1)
    variance = square - overall**2
    within = square - (halves**2).mean(axis=1)
    rhat = xp.sqrt(1 - 1 / (batches * batch) + halves.var(axis=1, ddof=1) / within)

    def ess(centre: AnyArray, variance: AnyArray) -> AnyArray:
        deviations = means - centre
        neighbours = (deviations[..., 1:] * deviations[..., :-1]).mean(axis=(1, 2))
        long_run = (deviations**2).mean(axis=(1, 2)) + 2 * xp.maximum(neighbours, 0)
        return (2 * chains * batches * variance / long_run).reshape(2, size).min(axis=0)

    return Mixing(
        ess=ess(overall[:, None, None], variance),
        own_ess=ess(halves[..., None], within),
        rhat=rhat.reshape(2, size).max(axis=0),
        median=median,
        spread=spread,
    )
