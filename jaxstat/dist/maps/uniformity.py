"""The probability integral transform."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array

from jaxstat.dist import variates
from jaxstat.dist.combined.censored import Censored
from jaxstat.dist.combined.truncated import check_on_line
from jaxstat.dist.distribution import Distribution
from jaxstat.dist.eager import compiled
from jaxstat.runtime.arrays import AnyArray, as_float
from jaxstat.runtime.keys import as_key, as_seed


def probability_integral_transform(law: Distribution, value: ArrayLike, key: Any = None) -> Array:
    """U = P(X < x) + V P(X = x) for a uniform V, which is uniform when x is drawn from ``law``.

    ``law.icdf`` takes U back to x.

    Args:
        key: draws V. It is needed where single values have mass, as counts and censored data do.

    Example:
        >>> u = dist.probability_integral_transform(dist.Bernoulli(0.25), [0, 1], key=0)
        >>> (u > 0.75).tolist()
        [False, True]
    """
    check_on_line("The probability integral transform", law, atoms=True)
    if key is not None:
        return _randomised(law, value, as_seed(key))
    if has_atoms(law):
        raise TypeError(
            f"{type(law).__name__} puts mass on single values, so its transform is uniform only "
            "when it is randomised. Pass key=0."
        )
    return law.cdf(value)


def has_atoms(law: Distribution) -> bool:
    """Whether single values have mass: the law is discrete, or is built on a censored one."""
    parts = jax.tree.leaves(law, is_leaf=lambda part: isinstance(part, Censored))
    return law.support.discrete or any(isinstance(part, Censored) for part in parts)


@compiled
def _randomised(law: Distribution, value: ArrayLike, seed: AnyArray) -> Array:
    x = jnp.asarray(as_float(value))
    numbers = jnp.finfo(x.dtype)
    before = (
        jnp.ceil(x) - 1
        if law.support.discrete
        else x - jnp.maximum(numbers.eps * abs(x), numbers.tiny)
    )
    low, high = law.cdf(jnp.where(x == np.inf, x, before)), law.cdf(x)
    return low + variates.uniform(as_key(seed), high.shape) * (high - low)
