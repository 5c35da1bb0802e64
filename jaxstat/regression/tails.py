"""Tails of the laws that tests and intervals use: SciPy's on the host, which compiles nothing.

``df`` is None for the normal law.
"""

import jax.numpy as jnp
import numpy as np
import scipy

from jaxstat import dist, special
from jaxstat.runtime.arrays import AnyArray, is_traced


def student(df: AnyArray | None, loc: AnyArray = 0.0, scale: AnyArray = 1.0) -> dist.Distribution:
    return dist.Normal(loc, scale) if df is None else dist.StudentT(df, loc, scale)


def two_sided(df: AnyArray | None, statistic: AnyArray) -> AnyArray:
    """The chance of a statistic of greater magnitude."""
    if is_traced((df, statistic)):
        return 2 * student(df).sf(abs(statistic))
    below = -abs(np.asarray(statistic, float))
    return 2 * (scipy.special.ndtr(below) if df is None else scipy.special.stdtr(df, below))


def half_width(df: AnyArray | None, level: AnyArray) -> AnyArray:
    """Half of the central interval that holds ``level``."""
    if not is_traced(level) and (np.ndim(level) or not 0 < level < 1):
        raise ValueError(f"level must be a number between 0 and 1, as 0.95 is, but it is {level}.")
    tail = (1 - level) / 2
    if is_traced((df, level)):
        return student(df).isf(jnp.where((level > 0) & (level < 1), tail, np.nan))
    return -(scipy.special.ndtri(tail) if df is None else scipy.special.stdtrit(df, tail))


def f_above(df_model: AnyArray, df_residual: AnyArray, statistic: AnyArray) -> AnyArray:
    """The survival function of the F law."""
    if not is_traced((df_model, df_residual, statistic)):
        return scipy.special.fdtrc(df_model, df_residual, statistic)
    share = df_residual / (df_residual + df_model * statistic)
    return jnp.exp(special.beta_log_tails(df_residual / 2, df_model / 2, share)[0])


def log_gamma_ratio(a: AnyArray, b: AnyArray) -> AnyArray:
    """lgamma(a + b) - lgamma(a)."""
    if is_traced((a, b)):
        return special.log_gamma_ratio(a, b)
    return scipy.special.gammaln(b) - scipy.special.betaln(a, b) if b else 0.0
