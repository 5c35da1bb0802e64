"""A law that is known by its draws. Each answer has a Monte Carlo standard error."""

import math
from collections.abc import Callable
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxstat.dist.functions.approximate import Answer, WithMoments
from jaxstat.special.derivatives import differentiated_as, frozen

# With fewer draws than this on one side of a value, the error bar is itself in doubt.
_FEW = 10


class Simulated(WithMoments):
    """The empirical law of ``draws``."""

    note: ClassVar[str] = "The error is a Monte Carlo standard error."
    advice: ClassVar[str] = (
        "Too few draws lie there, or the tails are too heavy for an average, or the function is "
        "NaN for some draws. More draws help only in the first case."
    )
    draws: Float[Array, " draws"]

    def _prepare(self) -> Array:
        """The draws in order, or all NaN if any is."""
        return jnp.sort(self.draws) + jnp.where(jnp.isnan(self.draws).any(), jnp.nan, 0)

    def _bandwidth(self, state: Array) -> Array:
        """Silverman's rule, from the quartiles."""
        count = len(state)
        return frozen(0.67 * (state[3 * count // 4] - state[count // 4]) * count**-0.2)

    def _at_each(self, x: Array, measure: Callable[[Array], Array]) -> Array:
        """One value at a time, so that memory holds the draws only once."""
        values = jax.lax.map(jax.checkpoint(measure), x.ravel())
        return values.reshape(x.shape + values.shape[1:])

    def _tail(self, state: Array, x: Array, upper: Array) -> Answer:
        count, width = len(state), self._bandwidth(state)
        below = jnp.searchsorted(frozen(state), frozen(x), side="right").astype(x.dtype)
        # A count has no derivative, so it borrows that of a smoothed one.
        smooth = self._at_each(x, lambda x: jax.nn.sigmoid(2 * (x - state) / width).mean())
        share = differentiated_as(below / count, smooth) + jnp.where(
            jnp.isnan(x + state[0]), jnp.nan, 0
        )
        # Agresti and Coull's error, which is not zero where the count is.
        padded = (below + 2) / (count + 4)
        error = jnp.sqrt(padded * (1 - padded) / count)
        return Answer(
            jnp.where(upper, 1 - share, share), error, jnp.where(upper, count - below, below) < _FEW
        )

    def _density(self, state: Array, x: Array) -> Answer:
        count, width = len(state), self._bandwidth(state)

        def measure(x: Array) -> Array:
            z = jnp.clip((x - state) / width, -40, 40)
            kernel = jnp.exp(-(z**2) / 2) / (math.sqrt(2 * math.pi) * width)
            # Hermite's polynomials give the next terms of the density's series about x.
            terms = [kernel, kernel**2, kernel * (z**2 - 1), kernel * (z**3 - 3 * z)]
            return jnp.stack([term.mean() for term in terms])

        value, square, bend, twist = jnp.moveaxis(self._at_each(x, measure), -1, 0)
        # The bend is the smoothing's bias. The twist is large beside a jump, where the bend is not.
        variance = (square - value**2) / count + (bend / 2) ** 2 + twist**2 / 2
        error = jnp.sqrt(frozen(variance) + (count * width) ** -2)
        return Answer(value, error, ~(error < 0.3 * value))

    def _quantile(self, state: Array, p: Array, upper: Array) -> Answer:
        count = len(state)
        p = jnp.where(upper, 1 - p, p)
        rank, spread = count * p, jnp.sqrt(count * p * (1 - p))

        def at(rank: Array) -> Array:
            return state[jnp.clip(jnp.ceil(rank) - 1, 0, count - 1).astype(int)]

        value = at(rank) + jnp.where((p > 0) & (p < 1), 0, jnp.nan)
        gap = frozen(at(rank + 2 * spread + 1) - at(rank - 2 * spread - 1)) / 4

        def nearby(rank: Array) -> Array:
            # The derivative is the mean of the neighbouring draws', as one draw's is very noisy.
            near = jax.nn.softmax(
                -0.5 * (np.arange(count) - rank) ** 2 / frozen(8 * rank * (1 - rank / count) + 1)
            )
            return jnp.sum(near * jnp.where(jnp.isfinite(state), state, 0))

        few = jnp.minimum(rank, count - rank) < _FEW
        value = differentiated_as(value, self._at_each(rank, nearby))
        return Answer(value, jnp.where(few, jnp.inf, gap), few)

    def _power(self, order: Array, centre: Array) -> Answer:
        terms = (self.draws - centre) ** order
        count, value = len(terms), terms.mean()
        sizes = frozen(abs(terms - jnp.median(terms)))
        # Hill's estimate of the tail's index. Below 2, the terms have no standard error.
        largest = jax.lax.top_k(sizes, int(math.sqrt(count)))[0]
        heavy = (jnp.log(largest / largest[-1]).mean() > 0.5) & (largest[-1] > 0)
        error = frozen(terms.std(ddof=1)) / math.sqrt(count)
        return Answer(value, jnp.where(heavy, jnp.inf, error), heavy)
