"""A line search that backs away from bad values, and lengthens steps that keep paying."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

Scalar = Float[Array, ""]

_SUFFICIENT = 1e-4
_MOST_TRIALS = 60


class _Search(eqx.Module):
    trial: Scalar
    best: Scalar
    value: Scalar
    trials: Int[Array, ""]
    going: Bool[Array, ""]


def line_search(along: Callable[[Scalar], Scalar], value: Scalar, slope: Scalar) -> Scalar:
    """A step length t with ``along(t) < value + 1e-4 t slope`` (Armijo), or 0 if none is found.

    It tries 1 first. A length that fails, or whose value is not finite, is quartered. If 1 gains
    more than a quadratic would, as it does on an exponential wall, it is doubled while that helps.
    """

    def attempt(search: _Search) -> _Search:
        trial = search.trial
        found = along(trial)
        ceiling = jnp.minimum(search.value, value + _SUFFICIENT * trial * slope)
        better = jnp.isfinite(found) & (found < ceiling)
        longer = (trial > 1) | ((trial == 1) & (found < value + 0.55 * slope))
        going = jnp.where(better, longer, search.best == 0)
        return _Search(
            trial=trial * jnp.where(better, 2, 0.25),
            best=jnp.where(better, trial, search.best),
            value=jnp.where(better, found, search.value),
            trials=search.trials + 1,
            going=going & (search.trials < _MOST_TRIALS),
        )

    start = _Search(jnp.ones_like(value), jnp.zeros_like(value), value, np.int32(0), np.True_)
    return jax.lax.while_loop(lambda search: search.going, attempt, start).best
