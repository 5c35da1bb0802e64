"""How a pytree of arrays lies in a flat vector, and what its entries are called."""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from jaxstat.runtime.arrays import AnyArray, as_float, is_traced, namespace


def path_name(path: Sequence[Any], root: str = "x") -> str:
    """A leaf's name: ``b``, ``layers[0].weight``, or the root's for a bare array or a sequence."""
    name = ""
    for key in path:
        if isinstance(key, jax.tree_util.SequenceKey):
            name = f"{name or root}[{key.idx}]"
        else:
            part = jax.tree_util.keystr((key,), simple=True)
            name = f"{name}.{part}" if name else part
    return name or root


def entry_name(name: str, index: Sequence[int]) -> str:
    return f"{name}[{', '.join(map(str, index))}]" if len(index) else name


def _numbers(values: list[Any]) -> bool:
    return all(_numbers(x) if isinstance(x, list) else np.isscalar(x) for x in values)


@dataclass(frozen=True)
class Layout:
    """The structure, names and shapes of a pytree's leaves, in JAX's order.

    Attributes:
        order: the leaves in the order that the user wrote them, for printing.
    """

    structure: Any
    names: tuple[str, ...]
    shapes: tuple[tuple[int, ...], ...]
    order: tuple[int, ...]

    @classmethod
    def of(cls, tree: PyTree, written: Any = None, root: str = "x") -> "Layout":
        """The layout of ``tree``. ``written`` is a dict whose keys are in the user's order."""
        pairs, structure = jax.tree.flatten_with_path(tree)
        order = list(range(len(pairs)))
        written = tree if written is None else written
        if isinstance(written, dict):
            rank = {jax.tree_util.DictKey(key): i for i, key in enumerate(written)}
            order.sort(key=lambda i: rank[pairs[i][0][0]])
        names = tuple(path_name(path, root) for path, _ in pairs)
        return cls(structure, names, tuple(np.shape(leaf) for _, leaf in pairs), tuple(order))

    @functools.cached_property
    def slices(self) -> list[slice]:
        edges = [0, *itertools.accumulate(map(math.prod, self.shapes))]
        return [slice(*pair) for pair in itertools.pairwise(edges)]

    @property
    def size(self) -> int:
        return self.slices[-1].stop

    @functools.cached_property
    def labels(self) -> list[str]:
        """A name for each entry of the flat vector."""
        pairs = zip(self.names, self.shapes, strict=True)
        return [entry_name(name, index) for name, shape in pairs for index in np.ndindex(shape)]

    def printed(self) -> np.ndarray:
        """The flat vector's entries in the user's order."""
        return np.concatenate([np.arange(self.size)[self.slices[i]] for i in self.order])

    def entries(self, name: str) -> int | np.ndarray:
        """Where a leaf (``beta``) or one entry (``beta[0]``) lies, shaped like it."""
        if name in self.names:
            i = self.names.index(name)
            return np.arange(self.size)[self.slices[i]].reshape(self.shapes[i])
        if name in self.labels:
            return self.labels.index(name)
        raise KeyError(f"There is no parameter {name!r}. There are: {', '.join(self.names)}.")

    def given(self, values: PyTree, role: str) -> list[tuple[np.ndarray, AnyArray]]:
        """Where some parameters lie, with their values: from a dict of names, or from a pytree."""
        pairs = jax.tree.leaves_with_path(
            values, is_leaf=lambda x: isinstance(x, list) and _numbers(x)
        )
        named = {path_name(path): value for path, value in pairs if not callable(value)}
        if isinstance(values, list) and len(self.names) > 1:
            named = dict(zip(self.names, values, strict=False))
        found = []
        for name, value in named.items():
            try:
                entries, value = np.asarray(self.entries(name)), as_float(value)
            except KeyError as error:
                raise ValueError(f"In {role}: {error.args[0]}") from None
            if value.shape not in ((), entries.shape):
                raise ValueError(
                    f"In {role}, {name!r} must have shape {entries.shape}, not {value.shape}."
                )
            if not is_traced(value) and not np.isfinite(value := np.asarray(value)).all():
                raise ValueError(f"In {role}, {name!r} must be finite, but it is {value}.")
            value = value if value.shape == entries.shape else value + np.zeros(entries.shape)
            found.append((entries.ravel(), as_float(value.ravel())))
        return found

    def split(self, flat: AnyArray) -> list[AnyArray]:
        """The leaves of flat vectors, which may have leading axes."""
        pairs, leading = zip(self.slices, self.shapes, strict=True), flat.shape[:-1]
        return [flat[..., part].reshape(leading + shape) for part, shape in pairs]

    def join(self, leaves: Sequence[AnyArray]) -> AnyArray:
        """The inverse of `split`."""
        leading = leaves[0].shape[: leaves[0].ndim - len(self.shapes[0])]
        pairs = zip(leaves, self.shapes, strict=True)
        flat = [leaf.reshape((*leading, math.prod(shape))) for leaf, shape in pairs]
        return namespace(*leaves).concatenate(flat, axis=-1)

    def column(self, leaves: Sequence[AnyArray], entry: int) -> AnyArray:
        """One entry of `join`, without joining the rest."""
        i = next(i for i, part in enumerate(self.slices) if entry < part.stop)
        return leaves[i][(..., *np.unravel_index(entry - self.slices[i].start, self.shapes[i]))]

    def unravel(self, flat: AnyArray) -> PyTree:
        return jax.tree.unflatten(self.structure, self.split(flat))

    def ravel(self, tree: PyTree) -> AnyArray:
        return self.join(self.structure.flatten_up_to(tree))
