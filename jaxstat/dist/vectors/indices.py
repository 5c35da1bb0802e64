"""Choosing entries of a random vector."""

import operator
from collections.abc import Sequence

import numpy as np

Indices = int | Sequence[int] | np.ndarray


def partition(indices: Indices, size: int) -> tuple[list[int], list[int]]:
    """The entries that are named, and the others."""
    named = np.atleast_1d(indices)
    if named.dtype.kind not in "iu" or named.ndim > 1 or not named.size:
        raise TypeError(f"indices must be one or more integers, but they are {indices!r}.")
    chosen = [operator.index(i) % size for i in named]
    if len(set(chosen)) < len(chosen) or named.max() >= size or named.min() < -size:
        raise ValueError(
            f"indices must be different entries of a vector of {size}, but they are {indices}."
        )
    return chosen, [i for i in range(size) if i not in chosen]
