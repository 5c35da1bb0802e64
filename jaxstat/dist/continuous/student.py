"""Student's t law."""

import math
from typing import ClassVar

import jax.numpy as jnp
from jax.scipy.special import polygamma
from jax.typing import ArrayLike
from jaxtyping import Array, PRNGKeyArray

from jaxstat.dist import variates
from jaxstat.dist.continuous.symmetric import Symmetric
from jaxstat.dist.density import Shape
from jaxstat.dist.distribution import symmetric_matrix
from jaxstat.dist.support import Positive, Support
from jaxstat.runtime.arrays import AnyArray, as_float
from jaxstat.special.blocks import blockwise
from jaxstat.special.derivatives import elementwise, slope
from jaxstat.special.elementary import Chance, Pair, log1p_square, log_ratio
from jaxstat.special.incomplete import beta_point
from jaxstat.special.inverses import beta_logit_quantile
from jaxstat.special.normal import normal_magnitude
from jaxstat.special.stirling import log_gamma_ratio

# The powers of 1 / x in trigamma(x) beyond the second, and their coefficients.
_TRIGAMMA = {3: 1 / 6, 5: -1 / 30, 7: 1 / 42, 9: -1 / 30, 11: 5 / 66, 13: -691 / 2730}
_SERIES_FROM = 15.0


class StudentT(Symmetric):
    """The density proportional to (1 + z^2 / df)^(-(df + 1) / 2), for z = (x - loc) / scale."""

    parameters: ClassVar[dict[str, Support]] = {"df": Positive(), **Symmetric.parameters}
    df: AnyArray

    def __init__(self, df: ArrayLike, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0):
        self.df, self.loc, self.scale = as_float(df), as_float(loc), as_float(scale)

    def _log_prob(self, x: Array) -> Array:
        spread = log1p_square(x - self.loc, self.scale * jnp.sqrt(self.df))
        return _log_peak(self.df) - jnp.log(self.scale) - 0.5 * (self.df + 1) * spread

    def _distance_log_tails(self, distance: Array) -> Pair:
        return _distance_log_tails(self.df, distance, self.scale)

    def _distance(self, within: Array, beyond: Array) -> Array:
        df, centre = self.df, within == 0
        # The first terms of Hill's (1970) expansion about the normal law.
        z = normal_magnitude(within, beyond)
        z /= 1 + jnp.minimum((z * z + 3) / (48 * (df - 0.5) ** 2), 0.1)
        guess = jnp.log(jnp.expm1(z * z / (df - 0.5)))
        either_side = jnp.where(centre, 0.5, within), jnp.where(centre, 0.5, beyond)
        logit = beta_logit_quantile(as_float(0.5), 0.5 * df, *either_side, guess)
        linear = 0.5 * self.scale * within * jnp.exp(-_log_peak(df))
        return jnp.where(centre, linear, jnp.exp(0.5 * (logit + jnp.log(df)) + jnp.log(self.scale)))

    def _sample(self, key: PRNGKeyArray, shape: Shape) -> Array:
        # Bailey's (1994) polar method, which rejects nothing.
        u, v = (variates.uniform(part, shape) for part in variates.split(key, 2))
        power = -jnp.log(u) / self.df
        radius = jnp.exp(power) * jnp.sqrt(-self.df * jnp.expm1(-2 * power))
        return self.loc + self.scale * radius * jnp.sin(math.pi * (v - 0.5))

    def _magnitude_moment(self, order: int) -> AnyArray:
        exists = self.df > order
        df = jnp.where(exists, self.df, order + 1)
        moment = 2 * jnp.exp(_log_peak(df)) * df / (df - 1) if order % 2 else 1.0
        for k in range(2 + order % 2, order + 1, 2):
            moment *= (k - 1) * df / (df - k)
        return jnp.where(exists, moment, jnp.inf)

    def _kurtosis(self) -> AnyArray:
        finite = 6 / jnp.where(self.df > 4, self.df - 4, 1)
        return jnp.where(self.df > 4, finite, super()._kurtosis())

    def _entropy(self) -> AnyArray:
        peak = _log_peak(self.df)
        digammas = 2 * slope(_log_peak)(self.df) + 1 / self.df
        return 0.5 * (self.df + 1) * digammas - peak + jnp.log(self.scale)

    def _information(self) -> Array:
        df, scale = self.df, self.scale
        return symmetric_matrix(
            [df_information(df, 1)],
            [0, (df + 1) / (df + 3) / scale**2],
            [-2 / ((df + 1) * (df + 3) * scale), 0, 2 * df / (df + 3) / scale**2],
        )

    def _generating(self, t: Array) -> Array:
        return jnp.where(t == 0, 1, jnp.abs(t) * jnp.inf)

    def _generating_range(self) -> tuple[AnyArray, AnyArray]:
        return 0.0, 0.0


def df_information(df: AnyArray, size: int) -> Array:
    """The information about a t's degrees of freedom, whose terms cancel to order df^-4."""
    half, large = 0.5 * size, 0.5 * df > _SERIES_FROM
    x = jnp.where(large, 0.5 * df, _SERIES_FROM)
    y, log_ratio = x + half, jnp.log1p(half / x)
    series = half * (half + 1 + x / y) / (2 * x * x * y * (y + 1))
    series -= sum(c * (1 / x) ** n * jnp.expm1(-n * log_ratio) for n, c in _TRIGAMMA.items())
    x = jnp.where(large, 1, 0.5 * df)
    y = x + half
    exact = polygamma(1, x) - polygamma(1, y) - half * (y + 2) / (x * y * (y + 1))
    return 0.25 * jnp.where(large, series, exact)


def _log_peak(df: AnyArray) -> Array:
    return log_gamma_ratio(0.5 * df, 0.5) - 0.5 * jnp.log(math.pi * df)


@elementwise
@blockwise
def _distance_log_tails(df: Array, distance: Array, scale: Array) -> Pair:
    """z^2 / (df + z^2) follows Beta(1/2, df / 2)."""
    z = distance / scale
    chance = Chance.of_logit(2 * log_ratio(distance, scale) - jnp.log(df))
    within, beyond = beta_point(as_float(0.5), 0.5 * df, chance)[0]
    # The log of z has no slope at 0, so there the density is integrated directly.
    bend = z * z * (1 + 1 / df)
    near = 2 * jnp.exp(_log_peak(df)) * z * (1 - bend / 6)
    return jnp.where(bend < 1e-8, jnp.log(near), within), jnp.where(
        bend < 1e-8, jnp.log1p(-near), beyond
    )
