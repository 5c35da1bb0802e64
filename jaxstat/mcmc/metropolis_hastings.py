"""Metropolis-Hastings with the user's own proposal."""

from collections.abc import Callable
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray, PyTree

from jaxstat.mcmc.kernel import Evaluate, Info, Kernel, Scalar, State, metropolis
from jaxstat.mcmc.metric import Vector
from jaxstat.model import FlatModel
from jaxstat.model.observations import is_law
from jaxstat.model.tracing import call
from jaxstat.runtime.arrays import replace
from jaxstat.runtime.keys import Noise, as_key, as_seed
from jaxstat.runtime.module import Module
from jaxstat.runtime.precision import float_dtype
from jaxstat.runtime.program import Program

Move = Callable[[Any, PRNGKeyArray], tuple[Any, Any]]


class MetropolisHastings(Kernel):
    """Propose from q, and accept when u < p(new) q(old | new) / (p(old) q(new | old)).

    In `js.sample`, proposals are made on the parameters as the likelihood sees them, and one that
    leaves the prior's support is rejected. Nothing is tuned (Hastings 1970).

    Args:
        proposal: takes the parameters, and returns distributions shaped like them. Their
            densities give the correction, so the proposal need not be symmetric.
        move: for any other proposal, a function of ``(params, key)`` that returns the new
            parameters and log q(old | new) - log q(new | old), which is 0 if it is symmetric.

    Example:
        >>> kernel = js.mcmc.MetropolisHastings(lambda x: dist.LogNormal(jnp.log(x), 0.5))
    """

    move: Move

    def __init__(self, proposal: Callable[[Any], PyTree] | None = None, move: Move | None = None):
        if (proposal is None) == (move is None):
            raise TypeError("MetropolisHastings takes either proposal or move, and not both.")
        self.move = move or eqx.Partial(_draw_and_correct, proposal)

    def transition(self, evaluate: Evaluate, state: State, noise: Noise) -> tuple[State, Info]:
        for_move, for_accept = noise.split(2)
        position, log_correction = self.move(state.position, as_key(for_move.seed()))
        return metropolis(state, evaluate(position), log_correction, for_accept)

    def for_model(self, flat: FlatModel) -> Self:
        if isinstance(self.move, _FreeMove):
            raise ValueError("This kernel belongs to an earlier run. Make a new one, or extend it.")

        def free_move(flat: FlatModel, u: Vector, seed: Array) -> dict[str, Array]:
            model = flat.model
            params = model.prior.assemble(flat.layout.split(flat.constrain(u)))
            moved, log_correction = call("proposal", self.move, params, as_key(seed))
            leaves = model.leaves(moved)
            new = flat.unconstrain(flat.layout.join(leaves))
            if model.prior.periodic:
                wraps = model.prior.periods(leaves)[0] > 0
                leaves = flat.layout.split(
                    jnp.where(wraps, flat.constrain(new), flat.layout.join(leaves))
                )
            # The density of u has a Jacobian that the density of the parameters does not.
            log_correction += flat.log_jacobian(u) - flat.log_jacobian(new)
            inside = jnp.all(jnp.isfinite(new)) & jnp.all(jnp.stack(model.prior.contains(leaves)))
            return {
                "position": jnp.where(inside, new, u),
                "correction": jnp.where(inside, log_correction, -jnp.inf),
            }

        examples = np.zeros(flat.free.size, float_dtype()), np.zeros(2, np.uint32)
        return replace(self, move=_FreeMove(Program(free_move, flat, *examples)))


class _FreeMove(Module):
    program: Program

    def __call__(self, u: Vector, key: PRNGKeyArray) -> tuple[Vector, Scalar]:
        position, correction = self.program.evaluate(["position", "correction"], u, as_seed(key))
        return position, correction


def _draw_and_correct(proposal: Callable[[Any], PyTree], old: Any, key: PRNGKeyArray) -> Any:
    structure: Any
    values, structure = jax.tree.flatten(old)

    def laws(params: Any) -> list[Any]:
        found, found_structure = jax.tree.flatten(proposal(params), is_leaf=is_law)
        if structure != found_structure or not all(map(is_law, found)):
            raise TypeError("The proposal must return one distribution for each parameter.")
        pairs = zip(found, values, strict=True)
        return [law.expand(x.shape[: x.ndim - len(law.event_shape)]) for law, x in pairs]

    def log_prob(given: list[Any], points: list[Array]) -> Any:
        return sum(jnp.sum(law.log_prob(x)) for law, x in zip(given, points, strict=True))

    forward = laws(old)
    drawn = [law.sample(jax.random.fold_in(key, i)) for i, law in enumerate(forward)]
    new = jax.tree.unflatten(structure, drawn)
    return new, log_prob(laws(new), values) - log_prob(forward, drawn)
