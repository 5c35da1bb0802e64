"""The No-U-Turn sampler."""

from typing import ClassVar, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxstat.mcmc.hmc import DIVERGENCE, HMC
from jaxstat.mcmc.kernel import Evaluate, Info, Scalar, ScaledKernel, State
from jaxstat.mcmc.metric import Metric, Vector
from jaxstat.runtime.arrays import AnyArray, namespace, replace, select
from jaxstat.runtime.keys import Noise

# The momenta of a run of consecutive points: its first, its last, and their sum.
Span = Float[Array, "3 d"]


class _Edge(NamedTuple):
    """An end of the trajectory."""

    position: Vector
    momentum: Vector
    force: Vector


class _Tally(NamedTuple):
    """What the steps so far have met."""

    steps: Int[AnyArray, ""]
    acceptance: Scalar
    error: Scalar
    log_density: Scalar


class _Subtree(NamedTuple):
    edge: _Edge
    sample: State
    log_weight: Scalar
    leaves: Int[AnyArray, ""]
    # As in a binary counter, row k holds the finished span of 2^k leaves that awaits its twin.
    spans: Float[Array, "depth 3 d"]
    failed: Bool[AnyArray, ""]
    tally: _Tally


class _Tree(NamedTuple):
    back: _Edge
    front: _Edge
    momentum_sum: Vector
    sample: State
    log_weight: Scalar
    depth: Int[AnyArray, ""]
    stopped: Bool[AnyArray, ""]
    tally: _Tally


class NUTS(ScaledKernel):
    """Double a leapfrog trajectory until it turns back on itself, and draw a point from it.

    Points are drawn by their weights, favouring the newer half (Hoffman and Gelman 2014;
    Betancourt 2017). Turns are also tested across each pair of subtrees, without which a
    trajectory can miss its turn and go round again.

    Args:
        step_size: the leapfrog step.
        metric: ``"diagonal"``, ``"low_rank"``, ``"dense"`` or a `Metric`.
        target_acceptance: what warm-up aims for.
        max_depth: the most doublings.
    """

    uses_gradient: ClassVar[bool] = True
    reports: ClassVar[tuple[str, ...]] = (*HMC.reports, "tree_depth", "reached_max_treedepth")

    max_depth: int = eqx.field(static=True)
    most_steps: AnyArray

    def __init__(
        self,
        step_size: float | None = None,
        metric: Metric | str | None = None,
        target_acceptance: float | None = None,
        max_depth: int = 10,
    ):
        super().__init__(step_size, metric, target_acceptance)
        if not (isinstance(max_depth, int) and 1 <= max_depth <= 30):
            raise ValueError(f"max_depth must be an integer from 1 to 30, but it is {max_depth}.")
        self.max_depth, self.most_steps = max_depth, np.int32(2**max_depth)

    def defaults(self, size: int) -> dict[str, float]:
        return {"step_size": 1.2 / size**0.25, "target_acceptance": 0.85}

    def cautious(self, most_steps: AnyArray, early: AnyArray) -> Self:
        return replace(self, most_steps=namespace(most_steps).minimum(most_steps, self.most_steps))

    def transition(self, evaluate: Evaluate, state: State, noise: Noise) -> tuple[State, Info]:
        assert isinstance(self.metric, Metric)
        for_momentum, for_doublings, for_leaves = noise.split(3)
        momentum = for_momentum.normal(state.position.shape)
        lotteries = for_doublings.uniform((self.max_depth, 2))
        energy = 0.5 * jnp.sum(momentum**2) - state.log_density

        def double(tree: _Tree) -> _Tree:
            coin, lottery = lotteries[tree.depth]
            forward = coin < 0.5
            near, far = select(forward, (tree.front, tree.back), (tree.back, tree.front))
            step = jnp.where(forward, 1, -1) * self.step_size
            new = self._grow(evaluate, tree, near, step, energy, for_leaves)
            taken = ~new.failed & (jnp.log(lottery) < new.log_weight - tree.log_weight)
            old = jnp.stack([far.momentum, near.momentum, tree.momentum_sum])
            joined, turned = _join(old, new.spans[tree.depth])
            front, back = select(forward, (new.edge, far), (far, new.edge))
            return _Tree(
                back=back,
                front=front,
                momentum_sum=joined[2],
                sample=select(taken, new.sample, tree.sample),
                log_weight=jnp.logaddexp(tree.log_weight, new.log_weight),
                depth=tree.depth + 1,
                stopped=new.failed | turned,
                tally=new.tally,
            )

        zero = jnp.zeros_like(energy)
        edge = _Edge(state.position, momentum, self.metric.force(state.gradient))
        tally = _Tally(np.int32(0), zero, zero, state.log_density)
        tree = jax.lax.while_loop(
            lambda tree: ~tree.stopped & (np.int32(1) << tree.depth < self.most_steps),
            double,
            _Tree(edge, edge, momentum, state, zero, np.int32(0), np.False_, tally),
        )

        tally = tree.tally
        outside = tally.log_density == -jnp.inf
        defined = jnp.isfinite(tally.log_density) & ~jnp.isnan(tally.error)
        return tree.sample, Info(
            acceptance_rate=tally.acceptance / tally.steps,
            # A wall met after the first step is no fault of the step size.
            step_quality=tally.acceptance / jnp.maximum(tally.steps - ~defined, 1),
            undefined=~defined & ~outside,
            outside=outside,
            n_steps=tally.steps,
            diverging=defined & (tally.error > DIVERGENCE),
            energy=energy,
            tree_depth=tree.depth,
            reached_max_treedepth=~tree.stopped,
        )

    def _grow(
        self,
        evaluate: Evaluate,
        tree: _Tree,
        edge: _Edge,
        step: Scalar,
        energy: Scalar,
        noise: Noise,
    ) -> _Subtree:
        """As many points again as the tree has, from one of its edges."""
        metric = self.metric
        assert isinstance(metric, Metric)

        def add_leaf(subtree: _Subtree) -> _Subtree:
            edge, tally = subtree.edge, subtree.tally
            momentum = edge.momentum + 0.5 * step * edge.force
            state = evaluate(edge.position + step * metric.move(momentum))
            force = metric.force(state.gradient)
            momentum = momentum + 0.5 * step * force

            error = 0.5 * jnp.sum(momentum**2) - state.log_density - energy
            sound = jnp.isfinite(error) & (error <= DIVERGENCE)
            log_weight = jnp.logaddexp(subtree.log_weight, -error)
            lottery = noise.fold_in(tally.steps).uniform()
            spans, turned = _count(subtree.spans, subtree.leaves, momentum)
            acceptance = jnp.where(sound, jnp.exp(-jnp.maximum(error, 0)), 0)
            return _Subtree(
                edge=_Edge(state.position, momentum, force),
                sample=select(lottery < jnp.exp(-error - log_weight), state, subtree.sample),
                log_weight=log_weight,
                leaves=subtree.leaves + 1,
                spans=spans,
                failed=turned | ~sound,
                tally=_Tally(
                    tally.steps + 1, tally.acceptance + acceptance, error, state.log_density
                ),
            )

        spans = jnp.zeros((self.max_depth, 3, *edge.position.shape))
        empty = jnp.full_like(energy, -jnp.inf)
        return jax.lax.while_loop(
            lambda subtree: ~subtree.failed & (subtree.leaves < np.int32(1) << tree.depth),
            add_leaf,
            _Subtree(edge, tree.sample, empty, np.int32(0), spans, np.False_, tree.tally),
        )


def _count(spans: Array, leaves: Array, momentum: Vector) -> tuple[Array, AnyArray]:
    """Add one leaf: join it to each span that it completes, and say whether any of those turns."""

    def carry(loop: tuple[AnyArray, Span, AnyArray]) -> tuple[AnyArray, Span, AnyArray]:
        level, span, _ = loop
        return level + 1, *_join(spans[level], span)

    level, span, turned = jax.lax.while_loop(
        lambda loop: ((leaves >> loop[0]) & 1 == 1) & ~loop[2],
        carry,
        (np.int32(0), jnp.stack([momentum] * 3), np.False_),
    )
    return jax.lax.dynamic_update_index_in_dim(spans, span, level, 0), turned


def _join(earlier: Span, later: Span) -> tuple[Span, Bool[Array, ""]]:
    """Two spans as one, and whether it turns, or either does with a point of the other."""
    (first, inner_first, earlier_sum), (inner_last, last, later_sum) = earlier, later
    whole = earlier_sum + later_sum
    to_later, from_earlier = earlier_sum + inner_last, inner_first + later_sum
    sums = jnp.stack([whole, whole, to_later, to_later, from_earlier, from_earlier])
    ends = jnp.stack([first, last, first, inner_last, inner_first, last])
    return jnp.stack([first, last, whole]), jnp.min(jnp.sum(sums * ends, axis=1)) <= 0
