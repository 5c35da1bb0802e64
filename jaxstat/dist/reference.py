"""Tails of the laws that tests and intervals use: SciPy's on the host, which compiles nothing.

``df`` is None for the normal law.
"""

import jax.numpy as jnp
import numpy as np
import scipy

from jaxstat import special
from jaxstat.dist.continuous.gamma import Chi2
from jaxstat.dist.continuous.student import StudentT
from jaxstat.dist.continuous.symmetric import Normal
from jaxstat.dist.distribution import Distribution
from jaxstat.runtime.arrays import AnyArray, is_traced


def student(df: AnyArray | None, loc: AnyArray = 0.0, scale: AnyArray = 1.0) -> Distribution:
    return Normal(loc, scale) if df is None else StudentT(df, loc, scale)


def above(df: AnyArray | None, statistic: AnyArray) -> AnyArray:
    """The chance of a greater statistic."""
    if is_traced((df, statistic)):
        return student(df).sf(statistic)
    below = -np.asarray(statistic, float)
    return scipy.special.ndtr(below) if df is None else scipy.special.stdtr(df, below)


def two_sided(df: AnyArray | None, statistic: AnyArray) -> AnyArray:
    """The chance of a statistic of greater magnitude."""
    return 2 * above(df, abs(statistic))


def exceeded_with(df: AnyArray | None, chance: AnyArray) -> AnyArray:
    """The inverse of `above`."""
    if is_traced((df, chance)):
        return student(df).isf(chance)
    return -(scipy.special.ndtri(chance) if df is None else scipy.special.stdtrit(df, chance))


def outside(level: AnyArray) -> AnyArray:
    """1 - level, for a confidence level that has been checked."""
    if is_traced(level):
        return jnp.where((level > 0) & (level < 1), 1 - level, np.nan)
    if not (isinstance(level, float) or np.ndim(level) == 0) or not 0 < level < 1:
        raise ValueError(f"level must be a number between 0 and 1, as 0.95 is, but it is {level}.")
    return 1 - float(level)


def half_width(df: AnyArray | None, level: AnyArray) -> AnyArray:
    """Half of the central interval that holds ``level``."""
    return exceeded_with(df, outside(level) / 2)


def chi_square_above(df: AnyArray, statistic: AnyArray) -> AnyArray:
    """The chance of a statistic at least this great. With no degrees of freedom it is always 0."""
    xp = jnp if is_traced((df, statistic)) else np
    some, positive = xp.where(df == 0, 1, df), xp.maximum(statistic, 0)
    tail = Chi2(some).sf(positive) if xp is jnp else scipy.special.chdtrc(some, positive)
    return xp.where((df == 0) & (statistic > 0), 0, tail)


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
