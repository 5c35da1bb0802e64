"""Working through large arrays in blocks that stay in a CPU's cache."""

import functools
import math
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxstat.runtime.devices import on_cpu

R = TypeVar("R")

# Large enough for XLA to share each operation between threads. It vectorises only a round number.
_BLOCK = 2**15


def in_blocks(function: Callable[..., R], *arrays: Array) -> R:
    """A function that acts on each element of broadcast arrays, and has loops of its own.

    Those loops then pass over the cache and not over memory, and each block stops when it is done.
    """
    shape = np.broadcast_shapes(*(x.shape for x in arrays))
    size = math.prod(shape)
    if size <= _BLOCK or not on_cpu():
        return function(*arrays)
    flat = [x.reshape(()) if x.size == 1 else jnp.broadcast_to(x, shape).ravel() for x in arrays]

    def block(start: Array) -> R:
        return function(
            *(jax.lax.dynamic_slice(x, [start], [_BLOCK]) if x.ndim else x for x in flat)
        )

    def joined(blocks: Array) -> Array:
        # The last block ends where the arrays do, so it may overlap the one before.
        if overlap := -size % _BLOCK:
            blocks = jnp.concatenate([blocks[:-1].ravel(), blocks[-1, overlap:]])
        return blocks.reshape(shape)

    return jax.tree.map(joined, jax.lax.map(block, jnp.arange(0, size, _BLOCK)))


def blockwise(function: Callable[..., R]) -> Callable[..., R]:
    """`in_blocks`, as a decorator."""
    return functools.wraps(function)(lambda *arrays: in_blocks(function, *arrays))
