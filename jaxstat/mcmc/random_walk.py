"""Random-walk Metropolis, with a proposal shaped like the posterior."""

from typing import ClassVar

from jaxstat.mcmc.kernel import Evaluate, Info, Kernel, ScaledKernel, State, metropolis
from jaxstat.mcmc.metric import Metric
from jaxstat.runtime.keys import Noise


class RandomWalk(ScaledKernel):
    """Propose x + step_size A z for standard normal z, and accept by Metropolis's rule.

    Warm-up fits A A' to the draws' covariance, and the step to an acceptance rate that falls from
    0.44 in one dimension to 0.234 in many (Roberts and Rosenthal 2001). It needs no gradient.

    Args:
        step_size: the proposal's size, in units of the metric.
        metric: ``"diagonal"``, ``"low_rank"``, ``"dense"`` or a `Metric`.
        target_acceptance: what warm-up aims for.
    """

    reports: ClassVar[tuple[str, ...]] = (*Kernel.reports, "step_size")

    __init__ = ScaledKernel.__init__

    def defaults(self, size: int) -> dict[str, float]:
        return {"step_size": 2.38 / size**0.5, "target_acceptance": 0.234 + 0.206 / size}

    def transition(self, evaluate: Evaluate, state: State, noise: Noise) -> tuple[State, Info]:
        assert isinstance(self.metric, Metric)
        for_move, for_accept = noise.split(2)
        move = self.metric.move(for_move.normal(state.position.shape))
        return metropolis(state, evaluate(state.position + self.step_size * move), 0.0, for_accept)
