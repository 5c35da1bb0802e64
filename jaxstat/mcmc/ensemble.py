"""An affine-invariant ensemble sampler, by differential evolution."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxstat.mcmc.kernel import Evaluate, Info, Kernel, State, metropolis
from jaxstat.runtime.devices import map_lanes
from jaxstat.runtime.keys import Noise

_JUMP_RATE = 0.1
_FEWEST_BY_DEFAULT = 16


class Ensemble(Kernel):
    """Move each walker by gamma (a - b), for two walkers a and b of the ensemble's other half.

    It needs no gradient and no tuning, whatever the posterior's scales and correlations. gamma is
    log-normal about 2.38 / sqrt(2 d), and is 1 in a tenth of the moves, which lets walkers jump
    between modes (ter Braak 2006).

    The walkers are the chains. There must be an even number of them, at least 2 d + 2; the
    default is 4 d, and at least 16. Used alone, its positions are shaped ``(walkers, d)``.
    """

    coupled: ClassVar[bool] = True

    def chains(self, size: int, asked: int | None) -> int:
        if asked is None:
            return max(_FEWEST_BY_DEFAULT, 4 * size)
        if asked % 2 or asked < 2 * size + 2:
            raise ValueError(
                f"An ensemble in {size} dimensions needs an even number of chains, at least "
                f"{2 * size + 2}, but got {asked}. js.mcmc.RandomWalk() works with any number."
            )
        return asked

    def transition(self, evaluate: Evaluate, state: State, noise: Noise) -> tuple[State, Info]:
        walkers, size = state.position.shape
        half = self.chains(size, walkers) // 2

        def update(halves: State, turn: Array) -> tuple[State, Info]:
            moving, others = (jax.tree.map(lambda x, i=i: x[i], halves) for i in (0, 1))
            for_choice, for_size, for_accept = noise.fold_in(turn).split(3)
            first, offset, jump = for_choice.uniform((3, half))
            a = (first * half).astype(int)
            b = (a + 1 + (offset * (half - 1)).astype(int)) % half
            gamma = 2.38 / (2 * size) ** 0.5 * jnp.exp(0.5 * for_size.normal((half,)))
            gamma = jnp.where(jump < _JUMP_RATE, 1, gamma)
            proposed = moving.position + gamma[:, None] * (others.position[a] - others.position[b])
            moved, info = metropolis(moving, map_lanes(evaluate, proposed), 0.0, for_accept)
            info = jax.tree.map(lambda x: jnp.broadcast_to(x, (half,)), info)
            # The halves trade places, so two passes update both and restore their order.
            return jax.tree.map(lambda *both: jnp.stack(both), others, moved), info

        halves = jax.tree.map(lambda x: x.reshape(2, half, *x.shape[1:]), state)
        result = jax.lax.scan(update, halves, jnp.arange(2))
        return jax.tree.map(lambda x: x.reshape(walkers, *x.shape[2:]), result)
