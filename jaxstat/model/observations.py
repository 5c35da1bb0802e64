"""Matching what a likelihood returns to the data that it describes."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from jaxstat.dist import Distribution
from jaxstat.dist.density import fits
from jaxstat.dist.wrappers import Expanded, Masked
from jaxstat.runtime.arrays import AnyArray
from jaxstat.runtime.layout import entry_name, path_name


class Observation(NamedTuple):
    name: str
    law: Distribution
    value: AnyArray

    @property
    def events(self) -> tuple[int, ...]:
        """The shape of the array of events."""
        shape = np.shape(self.value)
        return shape[: len(shape) - len(self.law.event_shape)]


def is_law(leaf: Any) -> bool:
    return isinstance(leaf, Distribution)


def is_foreign_law(node: Any) -> bool:
    """Whether this is another library's distribution, which may be a pytree of arrays."""
    has_density = any(hasattr(node, name) for name in ("log_prob", "logpdf", "logpmf"))
    return has_density and not has_laws(node)


def has_laws(output: PyTree) -> bool:
    return any(map(is_law, jax.tree.leaves(output, is_leaf=is_law)))


def entry_at(data: PyTree, path: Any) -> Any:
    """The data entry that the distribution at ``path`` describes, or None if there is none."""
    for key in path:
        if not (isinstance(data, dict) and isinstance(key, jax.tree_util.DictKey)):
            return None
        data = data.get(key.key)
    return None if isinstance(data, dict) else data


def observations(output: PyTree, data: PyTree) -> list[Observation]:
    """Each distribution that the likelihood returned, with its entry of the data."""
    found = []
    for path, law in jax.tree.leaves_with_path(output, is_leaf=is_law):
        name, value = path_name(path, "data"), entry_at(data, path)
        if not is_law(law):
            raise TypeError(
                f"The likelihood returns both distributions and, for {name!r}, an array. It must "
                "return either log-likelihood terms or a distribution for each observed entry."
            )
        if value is None:
            raise ValueError(_missing(name, path, data))
        value = jnp.asarray(value) if isinstance(value, tuple) else value
        shape, events = np.shape(value), len(law.event_shape)
        if not fits(law.shape, shape) or shape[len(shape) - events :] != law.event_shape:
            raise ValueError(
                f"The distribution for {name!r} has shape {law.shape}, but the observations have "
                f"shape {shape}. Reshape one of them: a column of shape (n, 1) needs .ravel()."
            )
        found.append(Observation(name, law, value))
    return found


def unwrapped(law: Any) -> tuple[Distribution, AnyArray]:
    """The law inside any masks and expansions, and which of its events are observed."""
    observed = np.True_
    while isinstance(law, Masked | Expanded):
        if isinstance(law, Masked):
            with jax.numpy_rank_promotion("allow"):
                observed = observed & law.observed
        law = law.base
    return law, observed


def described(output: PyTree, data: PyTree) -> list[Observation]:
    """As `observations`, with zeros for the entries that the data lack, as a forecast's do."""
    pairs = jax.tree.leaves_with_path(output, is_leaf=is_law)
    lacking = [entry_at(data, path) is None and is_law(law) for path, law in pairs]
    stand_ins = [
        np.broadcast_to(0.0, law.shape) if lacks else entry_at(data, path)
        for (path, law), lacks in zip(pairs, lacking, strict=True)
    ]
    return observations(
        output, jax.tree.unflatten(jax.tree.structure(output, is_leaf=is_law), stand_ins)
    )


def _missing(name: str, path: Any, data: PyTree) -> str:
    if data is None:
        return "The likelihood returns distributions, but no data were given."
    if not isinstance(data, dict):
        return f"The likelihood has a distribution for {name!r}, but the data are not a dict."
    entries = ", ".join(map(repr, data))
    if not path:
        return (
            f"The likelihood returns one distribution, but the data have the entries {entries}. "
            "Return a dict that names the observed one."
        )
    return f"The likelihood has a distribution for {name!r}, but the data have only {entries}."


def log_terms(output: PyTree, data: PyTree) -> dict[str, Array]:
    """The log-likelihood terms, by observed entry, from whichever form the likelihood returned."""
    for node in jax.tree.leaves(output, is_leaf=is_foreign_law):
        if is_foreign_law(node):
            raise TypeError(
                f"The likelihood returns a {type(node).__name__} of another library. Return a "
                "jaxstat distribution, or the log density of the observations."
            )
    if has_laws(output):
        return {name: law.log_prob(value) for name, law, value in observations(output, data)}
    if not all(map(eqx.is_array_like, jax.tree.leaves(output) or [None])):
        raise TypeError(
            "The likelihood must return log-likelihood terms or jaxstat distributions, but it "
            f"returns {output!r}."
        )
    terms = {path_name(p, "terms"): jnp.asarray(x) for p, x in jax.tree.leaves_with_path(output)}
    for term in terms.values():
        if term.dtype.kind not in "iuf":
            raise TypeError(f"Log-likelihood terms must be real numbers, not {term.dtype}.")
        _refuse_outer_product(term.shape, data)
    return terms


def _refuse_outer_product(shape: tuple[int, ...], data: PyTree) -> None:
    """n x n terms from n observations mean that a column was broadcast against a row."""
    if len(shape) != 2 or not 1 < shape[0] == shape[1]:
        return
    n, shapes = shape[0], {np.shape(leaf) for leaf in jax.tree.leaves(data)}
    if shapes & {(n,), (n, 1)} and not any(s[:2] == shape for s in shapes):
        raise ValueError(
            f"The likelihood returns {n} x {n} terms for {n} observations, which happens when an "
            f"array of shape {(n, 1)} meets one of shape {(n,)}. Use .ravel() on the column; or, "
            "if the terms really are pairwise, return their sum."
        )


def check_observations(observed: list[Observation]) -> None:
    """Raise, naming the entry and row, if an observation is neither masked nor in its support."""
    for name, law, value in observed:
        values = np.asarray(value)
        with jax.numpy_rank_promotion("allow"):
            bad = ~np.asarray(law.support.contains(values) | jnp.isfinite(law.log_prob(values)))
        if bad.any():
            raise ValueError(
                f"The observation {_first(name, values, bad)}, which is outside the support of its "
                f"distribution, {law.support}. Correct it or, if it is missing, say so with "
                "distribution.mask(observed)."
            )


def check_inputs(data: PyTree, names: set[str]) -> None:
    """Raise, naming the entry and row, if one of the named arrays is not finite."""
    for path, leaf in jax.tree.leaves_with_path(data):
        name = path_name(path, "data")
        if name in names and np.issubdtype(leaf.dtype, np.inexact):
            values = np.asarray(leaf)
            if (bad := ~np.isfinite(values)).any():
                raise ValueError(
                    f"The data entry {_first(name, values, bad)}. Drop that row; or fill it with "
                    "any number, and leave its observation out with distribution.mask(observed)."
                )


def _first(name: str, values: np.ndarray, bad: np.ndarray) -> str:
    index = tuple(map(int, np.unravel_index(bad.argmax(), bad.shape)))
    return f"{entry_name(name, index)} (row {index[0] if index else 0}) is {values[index]}"
