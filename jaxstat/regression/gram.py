"""Cross products of a tall matrix, taken in blocks that stay in the cache."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from jaxstat.runtime.arrays import AnyArray, namespace
from jaxstat.runtime.devices import one_blas_thread, workers
from jaxstat.runtime.linalg import constant, product

Block = Float[AnyArray, "rows width"]
Square = Float[AnyArray, "width width"]

_BLOCK_ENTRIES = 2**16


class Rows(NamedTuple):
    """``[design, responses]`` with each row times its factor, and ``extra`` rows beneath.

    The whole is never formed, as a copy of a large design costs more than its cross products.
    """

    design: Float[AnyArray, "n k"]
    responses: Float[AnyArray, "n m"]
    factors: Float[AnyArray, "n 1"] | None = None
    extra: Float[AnyArray, "rows k+m"] | None = None

    @property
    def block_size(self) -> int:
        width = self.design.shape[1] + self.responses.shape[1]
        return max(_BLOCK_ENTRIES // width, 8 * width)

    @property
    def is_long(self) -> bool:
        return len(self.design) > self.block_size

    def joined(self, part: slice = slice(None)) -> Block:
        """These rows as one matrix. The extra rows follow a part that runs to the end."""
        xp = namespace(self.design)
        block = xp.concatenate([self.design[part], self.responses[part]], axis=1)
        if self.factors is not None:
            block *= self.factors[part]
        if self.extra is None or part.stop is not None:
            return block
        return xp.concatenate([block, self.extra])

    def reduce(self, measure: Callable[[Block], AnyArray], how: str = "sum") -> AnyArray:
        """The sum or the max, over blocks of rows, of what ``measure`` makes of each."""
        if not self.is_long:
            return measure(self.joined())
        xp, size = namespace(self.design), self.block_size
        whole = (len(self.design) - 1) // size

        def of_block(i: AnyArray) -> AnyArray:
            cut = jax.tree.map(lambda x: jax.lax.dynamic_slice_in_dim(x, i * size, size), self[:3])
            return measure(Rows(*cut).joined())

        @np.errstate(all="ignore")
        def of_share(blocks: np.ndarray) -> np.ndarray:
            return np.stack([measure(self.joined(slice(i * size, (i + 1) * size))) for i in blocks])

        if xp is np:
            # Threads take whole blocks. BLAS's own would wait on each other within every one.
            with one_blas_thread(), ThreadPoolExecutor(workers()) as pool:
                shares = np.array_split(np.arange(whole), min(whole, workers()))
                found = np.concatenate(list(pool.map(of_share, shares)))
        else:
            found = jax.lax.map(of_block, xp.arange(whole))
        last = measure(self.joined(slice(whole * size, None)))
        return getattr(xp, how)(xp.concatenate([found, last[None]]), axis=0)


def gram(block: Block) -> Square:
    return product(block.T, block)


def power_of_two(sizes: AnyArray, bits: int = 0) -> AnyArray:
    """The next powers of two above these, over 2^bits. They scale numbers without rounding."""
    xp = namespace(sizes)
    return xp.ldexp(sizes.dtype.type(2.0**-bits), xp.frexp(constant(sizes))[1])


def precise_product(block: Block, basis: Square) -> Block:
    """``block @ basis``, with about half as many digits again to lose to cancellation.

    Each factor is split into leading bits, so few that no sum of their products is rounded, and a
    small remainder. This is the error-free transformation of Ozaki, Ogita, Oishi and Rump.
    """
    xp = namespace(block)
    bits = (np.finfo(block.dtype).nmant - math.ceil(math.log2(len(basis)))) // 2
    # Rows of ``columns`` are contiguous, which NumPy needs in order to be quick on a narrow block.
    columns = np.ascontiguousarray(block.T) if xp is np else block.T
    units = power_of_two(abs(columns).max(axis=1, keepdims=True), bits)
    columns, basis = columns * (1 / units), basis * units
    steps = power_of_two(abs(basis).max(axis=0, keepdims=True), bits)
    leading, coarse = xp.rint(constant(columns)), xp.rint(basis / steps) * steps
    small = product(leading.T, basis - coarse) + product((columns - leading).T, basis)
    return product(leading.T, coarse) + small
