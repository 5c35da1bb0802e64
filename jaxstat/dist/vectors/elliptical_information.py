"""The parts of the Fisher information of the multivariate normal and t."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxstat.dist.vectors.root import Root
from jaxstat.runtime.arrays import AnyArray
from jaxstat.runtime.precision import matmul


def spread_traces(root: Root) -> tuple[Float[Array, "... p"], Float[Array, "... p p"]]:
    """tr(A) / 2 and tr(A B) / 2, for the changes A and B in the whitened covariance.

    There is one change for each entry in the lower triangle of the matrix that was given. Each is
    u v' + v u' for two vectors.
    """
    rows, columns = np.tril_indices(root.size)
    half = jnp.asarray(root.scale_tril() if root.inverted else root.whitener().mT)
    u, v = half[..., rows, :], jnp.eye(root.size)[columns]
    if root.form != "scale_tril":
        sign = -1 if root.inverted else 1
        v = half[..., columns, :] * sign * np.where(rows == columns, 0.5, 1)[:, None]
    crossed = matmul(u, v.mT)
    return (u * v).sum(-1), matmul(u, u.mT) * matmul(v, v.mT) + crossed * crossed.mT


def block_diagonal(*blocks: Float[AnyArray, "... _ _"]) -> Array:
    """Square matrices along the diagonal of one, over a batch."""
    edges = np.cumsum([0, *(block.shape[-1] for block in blocks)])
    return sum(  # type: ignore[return-value]
        jnp.pad(block, [(0, 0)] * (block.ndim - 2) + [(start, edges[-1] - stop)] * 2)
        for block, start, stop in zip(blocks, edges, edges[1:], strict=False)
    )
