"""The user's own starting points: checked, and put in unconstrained coordinates."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from jaxstat.model import FlatModel, Model
from jaxstat.model.flat import as_parameters
from jaxstat.runtime.arrays import AnyArray, is_traced, namespace, to_host
from jaxstat.runtime.table import listed


class Init(NamedTuple):
    """One point to start near, or one for each chain. Either way it is shaped ``(points, d)``."""

    position: AnyArray
    per_chain: bool


def has_chain_axis(model: Model, init: PyTree) -> bool:
    """Whether each array has one more axis than its parameter."""
    given = [leaf.shape for leaf in jax.tree.leaves(as_parameters(init)) if hasattr(leaf, "shape")]
    return all(given) and tuple(shape[1:] for shape in given) == model.layout.shapes


def first_of(starts: PyTree, chains: int | None) -> tuple[PyTree, int]:
    """The first chain's start, and the number of chains."""
    starts = as_parameters(starts)
    lengths = {leaf.shape[:1] for leaf in jax.tree.leaves(starts) if hasattr(leaf, "shape")}
    if len(lengths) != 1 or () in lengths or (chains is not None and lengths != {(chains,)}):
        raise ValueError(
            "Every array in starts needs a leading axis, with an entry for each chain."
        )
    first = jax.tree.map(lambda leaf: leaf[0] if hasattr(leaf, "shape") else leaf, starts)
    return first, lengths.pop()[0]


def read_init(flat: FlatModel, init: PyTree, starts: PyTree, chains: int) -> Init | None:
    if init is None and starts is None:
        return None
    per_chain = starts is not None
    given = as_parameters(starts if per_chain else init)
    leaves = flat.model.leaves(given, (chains,) if per_chain else ())
    x = flat.layout.join(leaves if is_traced(leaves) else to_host(leaves))
    x = x.reshape(-1, flat.layout.size)
    u, inside = (x, namespace(x).isfinite(x)) if flat.bare else _unconstrain(flat, x)
    if is_traced(inside):
        return Init(u, per_chain)
    if outside := [flat.layout.labels[i] for i in np.flatnonzero(~np.asarray(inside).all(axis=0))]:
        raise ValueError(f"The start of {listed(outside)} must be strictly inside its support.")
    return Init(np.asarray(u), per_chain)


@jax.jit
def _unconstrain(flat: FlatModel, points: AnyArray) -> tuple[AnyArray, AnyArray]:
    def one(x: AnyArray) -> tuple[AnyArray, AnyArray]:
        u = flat.unconstrain(x)
        inside = flat.model.prior.contains(flat.layout.split(x))
        pairs = zip(inside, flat.free.split(u), flat.layout.shapes, strict=True)
        usable = [jnp.full(shape, ok & jnp.isfinite(part).all()) for ok, part, shape in pairs]
        return u, flat.layout.join(usable)

    return jax.vmap(one)(points)
