"""Drawing new observations from a likelihood that returns distributions."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray, PyTree

from jaxstat.dist import Distribution
from jaxstat.dist.density import fits
from jaxstat.model.flat import FlatModel, Natural
from jaxstat.model.observations import entry_at, has_laws, is_law, unwrapped
from jaxstat.model.tracing import MissingEntry, entries_read
from jaxstat.runtime.layout import path_name
from jaxstat.runtime.precision import float_dtype

Simulator = Callable[[Any, Any, PRNGKeyArray], PyTree]

_INSTEAD = "Pass simulate=, a function of (params, data, key) that returns new observations."


def simulate(flat: FlatModel, x: Natural, key: PRNGKeyArray, custom: Simulator | None) -> PyTree:
    """One new set of observations. An entry that the data already have keeps its shape."""
    leaves, data = flat.layout.split(x), flat.data.unpack()
    if custom is not None:
        return custom(flat.model.prior.assemble(leaves), data, key)
    pairs, structure = jax.tree.flatten_with_path(flat.model.output(leaves, data), is_leaf=is_law)
    drawn = []
    for i, (path, law) in enumerate(pairs):
        shape = np.shape(entry_at(data, path))
        if fits(law.shape, shape):
            law = law.expand(shape[: len(shape) - len(law.event_shape)])
        drawn.append(law.sample(jax.random.fold_in(key, i)))
    return jax.tree.unflatten(structure, drawn)


def replicate(flat: FlatModel, x: Natural, key: PRNGKeyArray, custom: Simulator | None) -> PyTree:
    """As `simulate`, but what is masked stays as it was: the missing values of the real data."""
    drawn, data = simulate(flat, x, key, custom), flat.data.unpack()
    if custom is not None:
        return jax.tree.map(jnp.asarray, drawn)

    def keep(path: Any, law: Distribution, new: Array) -> Array:
        old, observed = entry_at(data, path), unwrapped(law)[1]
        if old is None or not np.ndim(observed):
            return new
        observed = observed.reshape(observed.shape + (1,) * len(law.event_shape))
        return jnp.where(jnp.broadcast_to(observed, new.shape), new, old)

    laws = flat.model.output(flat.layout.split(x), data)
    return jax.tree.map_with_path(keep, laws, drawn, is_leaf=is_law)


def merged(data: PyTree, drawn: PyTree) -> PyTree:
    """The data with these observations in place of their own. Floats stay floats."""
    if isinstance(data, dict) and isinstance(drawn, dict):
        return data | {name: merged(data.get(name), new) for name, new in drawn.items()}
    is_float = eqx.is_inexact_array(data) and eqx.is_array(drawn) and drawn.dtype.kind in "biu"
    return drawn.astype(data.dtype) if is_float else drawn


def redrawn(flat: FlatModel, x: Natural, key: PRNGKeyArray, custom: Simulator | None) -> FlatModel:
    """The model with new observations."""
    return flat.with_data(merged(flat.data.unpack(), replicate(flat, x, key, custom)))


def check_simulable(flat: FlatModel, fitted: FlatModel) -> None:
    """Raise unless the likelihood gives distributions that do not read what they describe.

    ``fitted`` is the same model with data that include the observations.
    """
    x = np.zeros(flat.layout.size, float_dtype())
    observed: list[str] = []

    def note_observed(flat: FlatModel, x: Natural) -> None:
        output = flat.model.output(flat.layout.split(x), flat.data.unpack())
        if not has_laws(output):
            raise TypeError(f"The likelihood gives terms, not distributions. {_INSTEAD}")
        pairs = jax.tree.leaves_with_path(output, is_leaf=is_law)
        observed.extend(path_name(path, "data") for path, _ in pairs)

    def drawn(data: PyTree, x: Natural) -> Array:
        leaves = jax.tree.leaves(simulate(FlatModel(flat.model, data), x, jax.random.key(0), None))
        return jnp.stack([leaf.sum() for leaf in leaves])

    jax.eval_shape(note_observed, fitted, x)
    try:
        read = entries_read(drawn, flat.data.unpack(), x).intersection(observed)
    except MissingEntry as error:
        if error.key not in observed:
            raise
        read = {error.key}
    if read:
        raise ValueError(
            f"The likelihood reads {min(read)!r}, the entry that it predicts, so its distribution "
            f"cannot simulate it. {_INSTEAD}"
        )
