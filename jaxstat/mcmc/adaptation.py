"""What warm-up learns from one window of draws. All of it is pure, and pools the chains."""

import math
from typing import NamedTuple

import jax
import numpy as np

from jaxstat.mcmc.chains import Plan, Record
from jaxstat.mcmc.hmc import HMC
from jaxstat.mcmc.kernel import Kernel, ScaledKernel, State
from jaxstat.mcmc.metric import Metric
from jaxstat.mcmc.metric_fit import Draws, refit
from jaxstat.runtime.arrays import AnyArray, as_float, namespace, replace

# Without gradients, conditional widths are taken to be at least this share of marginal ones.
_CONDITIONAL = 0.1


class Free(NamedTuple):
    """Which tuning values the user left to warm-up."""

    step_size: bool
    metric: bool
    trajectory: bool

    @classmethod
    def of(cls, kernel: Kernel) -> "Free":
        if not isinstance(kernel, ScaledKernel):
            return cls(False, False, False)
        trajectory = isinstance(kernel, HMC) and kernel.trajectory_length is None
        return cls(kernel.step_size is None, not isinstance(kernel.metric, Metric), trajectory)


class Window(NamedTuple):
    """Consecutive draws, shaped ``(chains, draws, ...)``, and the state after them."""

    state: State
    position: AnyArray
    gradient: AnyArray | None
    statistics: dict[str, AnyArray]
    thin: AnyArray

    @classmethod
    def of(cls, plan: Plan, state: State, record: Record) -> "Window":
        columns = {name: record.statistics[..., i] for i, name in enumerate(plan.kernel.reports)}
        return cls(state, record.position, record.gradient, columns, plan.thin)

    def rate(self, name: str, otherwise: float = 0.0) -> AnyArray:
        """The mean of a summed statistic, for one transition."""
        return self.statistics[name].mean() / self.thin if name in self.statistics else otherwise


def recentre(plan: Plan, window: Window) -> tuple[Plan, Window]:
    """Move the cut in each periodic coordinate to the side opposite the draws."""
    if plan.circles is None:
        return plan, window
    circles = plan.circles.round(window.position)
    return plan._replace(circles=circles), window._replace(position=circles.wrap(window.position))


def stragglers(window: Window) -> tuple[AnyArray, AnyArray]:
    """Which chains are far below the best, and which is the best.

    A chain in a wide mode may be low and yet hold much mass, so height alone does not count.
    """
    xp, (_, length, size) = namespace(window.position), window.position.shape
    heights = window.statistics["lp"][:, length // 2 :].mean(axis=1)
    margin = 10 + 3 * math.sqrt(size)
    if xp is np and np.ptp(heights) < margin:
        return np.zeros(len(heights), bool), 0
    late = slice(length // 2, None)
    # A mode's log volume is at most the sum of its marginal log widths, and at least that of its
    # conditional ones, which its gradients give. A chain is moved only if those bounds are apart.
    marginal = window.position[:, late].std(axis=1)
    conditional = _CONDITIONAL * marginal
    if window.gradient is not None:
        conditional = (window.gradient[:, late] ** 2).mean(axis=1) ** -0.5
        conditional = xp.where(conditional < np.inf, conditional, marginal)
    at_most = heights + xp.log(xp.maximum(marginal, conditional)).sum(axis=1)
    at_least = heights + xp.log(xp.minimum(marginal, conditional)).sum(axis=1)
    best = xp.argmax(at_least)
    return (at_most < at_least[best] - margin) & (heights < heights[best] - margin), best


def regroup(window: Window, lagging: AnyArray, best: AnyArray) -> Window:
    """The window as if each lagging chain had been the best one."""
    source = namespace(lagging).where(lagging, best, np.arange(len(lagging)))
    return jax.tree.map(lambda x: x[source], window._replace(thin=None))._replace(thin=window.thin)


def pooled_step(window: Window) -> AnyArray:
    """The step size that the chains' steering has settled on."""
    steps = window.statistics["step_size"]
    xp, late = namespace(steps), steps[:, steps.shape[1] // 3 :]
    return xp.exp(xp.log(late).mean())


def retune(
    kernel: ScaledKernel, window: Window, free: Free, early: AnyArray, directions: bool
) -> tuple[ScaledKernel, AnyArray]:
    """The kernel fitted to the window, and the largest change in the log of any metric scale."""
    xp, (chains, length, size) = namespace(window.position), window.position.shape
    assert isinstance(kernel.metric, Metric)
    draws = Draws(_deviations(window.position), _deviations(window.gradient))
    metric, change, variances = kernel.metric, 0.0, kernel.metric.variances()
    if free.metric:
        # Early chains have covered a sliver of the posterior, and the gradients see beyond it.
        metric = refit(metric, draws, xp.where(early, 1e4, 2.0), directions)
        before, variances = variances, metric.variances()
        change = 0.5 * xp.abs(xp.log(variances / before)).max()
    kernel = replace(kernel, metric=metric)
    if free.step_size:
        # A step that was learned under a very different metric says little about this one.
        usual = kernel.defaults(size)["step_size"]
        step_size = xp.where(change > 1, usual, pooled_step(window))
        kernel = replace(kernel, step_size=as_float(step_size))
    if free.trajectory:
        assert isinstance(kernel, HMC)
        within = (draws.x**2).mean(axis=0)
        between = window.position.mean(axis=1).var(axis=0)
        # Chains in separate modes must not ask for trajectories that could join them.
        ratios = (within + xp.minimum(between, 3 * within)) / variances
        chance = 1 + math.sqrt(4 * math.log(size + 1) / (chains * length))
        typical = xp.fmax(xp.sort(ratios)[(size - 1) // 2], 1)
        widest = xp.fmax(ratios.max() / chance, typical)
        kernel = kernel.with_widths(as_float(typical**0.5), as_float(widest**0.5))
    return kernel, change


def persistence(window: Window) -> AnyArray:
    """The largest correlation from one draw to the next, of a coordinate or of its magnitude."""
    xp, (chains, length, size) = namespace(window.position), window.position.shape
    x = window.position - window.position.mean(axis=(0, 1), keepdims=True)
    forgotten = xp.concatenate([_forgotten(x), _forgotten(xp.abs(x))])
    least = forgotten.min()
    # The least of many noisy estimates is too small, unless it stands well apart from the rest.
    chance = math.sqrt(2 * math.log(2 * size) / (chains * length))
    return xp.clip(1 - least * xp.exp(1.3 * chance * least / forgotten.mean()), 0, 0.999)


def _forgotten(x: AnyArray) -> AnyArray:
    """One minus each coordinate's correlation from one draw to the next."""
    xp, variances = namespace(x), x.var(axis=(0, 1))
    jumps = (xp.diff(x, axis=1) ** 2).mean(axis=(0, 1))
    return xp.where(variances > 0, jumps / (2 * variances), 1)


def settled(window: Window, change: float, stride: int) -> bool:
    """Whether the metric is steady and the chains have stopped rising, and moved enough to tell."""
    (chains, length, _), heights = window.position.shape, window.statistics["lp"]
    transitions = length * window.thin / stride
    earlier, later = heights[:, : length // 2], heights[:, length // 2 :]
    # What a long window still changes is mostly noise, from heavy tails.
    steady = change < max(0.5, transitions / 150)
    if not steady or later.mean() - earlier.mean() > later.std(axis=1).mean():
        return False
    slowest = persistence(window)
    return bool(chains * length * (1 - slowest) / (1 + slowest) > 30)


def _deviations(draws: AnyArray) -> AnyArray:
    """From each chain's own mean, as rows with the earliest first."""
    if draws is None:
        return None
    return (draws - draws.mean(axis=1, keepdims=True)).swapaxes(0, 1).reshape(-1, draws.shape[-1])
