"""The LKJ laws of correlation matrices (Lewandowski, Kurowicka and Joe 2009)."""

import math
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, PRNGKeyArray

from jaxstat.dist import variates
from jaxstat.dist.density import Shape
from jaxstat.dist.discrete.beta_mixtures import log_beta_moment
from jaxstat.dist.distribution import Distribution
from jaxstat.dist.support import Positive, Support
from jaxstat.dist.vectors.correlations import (
    CorrelationFactors,
    Correlations,
    below_diagonal,
)
from jaxstat.runtime.arrays import AnyArray, as_float, last_axis_sum, whole_number
from jaxstat.special import log_gamma_ratio
from jaxstat.special.derivatives import slope

_LOG_SQRT_PI = 0.5 * math.log(math.pi)


class _Vine(Distribution):
    """Independent partial correlations z, with the densities (1 - z^2)^(b - 1) / B(1/2, b).

    Those given j other variables have b = concentration + (dimension - 2 - j) / 2.
    """

    parameters: ClassVar[dict[str, Support]] = {"concentration": Positive()}
    support: eqx.AbstractClassVar[CorrelationFactors]
    dimension: int = eqx.field(static=True)
    concentration: AnyArray

    def __init__(self, dimension: int, concentration: ArrayLike = 1.0):
        self.dimension = whole_number(f"{type(self).__name__}'s dimension", dimension, 2)
        self.concentration = as_float(concentration)

    @property
    def event_shape(self) -> Shape:
        return (self.dimension, self.dimension)

    def _shapes(self, columns: np.ndarray | None = None) -> AnyArray:
        """b for these columns; by default, for each coordinate."""
        columns = np.tril_indices(self.dimension, -1)[1] if columns is None else columns
        return self.concentration[..., None] + as_float((self.dimension - 2 - columns) / 2)

    def _log_normalizer(self, order: int = 0) -> Array:
        """The log of the integral of det(R)^(concentration - 1), or a derivative of that."""
        columns = np.arange(self.dimension - 1)

        def terms(b: Array) -> Array:
            return _LOG_SQRT_PI - log_gamma_ratio(b, 0.5)

        for _ in range(order):
            terms = slope(terms)  # type: ignore[assignment]
        return (as_float(self.dimension - 1 - columns) * terms(self._shapes(columns))).sum(-1)

    def typical(self, offset: Array) -> Array:
        return offset / jnp.sqrt(self._shapes() + 0.5)

    def _pull_back(self, u: Array) -> tuple[Array, Array]:
        x, logs = self.support.unfold(u)
        return x, (self._shapes() * logs).sum(-1) - self._log_normalizer()

    def _sample(self, key: PRNGKeyArray, shape: Shape) -> Array:
        # Bartlett's factor of a Wishart matrix, with its rows scaled to length 1.
        for_normal, for_gamma = variates.split(key, 2)
        size = self.dimension
        normal = below_diagonal(variates.normal(for_normal, (*shape, size * (size - 1) // 2)))
        logs = variates.log_gamma(for_gamma, self._shapes(np.arange(size - 1)), (*shape, size - 1))
        chi = jnp.maximum(math.sqrt(2) * jnp.exp(0.5 * logs), np.finfo(logs.dtype).tiny ** 0.9)
        chi = jnp.concatenate([jnp.ones((*shape, 1)), chi], axis=-1)
        rows = jnp.where(np.eye(size, dtype=bool), chi[..., None], normal)
        return self.support.from_factor(rows / jnp.linalg.norm(rows, axis=-1, keepdims=True))

    def _information(self) -> Array:
        return self._log_normalizer(2)[..., None, None]

    def _variance_off_diagonal(self) -> AnyArray:
        return 1 / (2 * self.concentration[..., None, None] + self.dimension - 1)

    def _moment_off_diagonal(self, order: int) -> Array:
        """Each square is Beta(1/2, b) for the first column's b, and the signs are even chances."""
        half_total = 0.5 / self._variance_off_diagonal()
        even = jnp.exp(log_gamma_ratio(0.5, order / 2) - log_gamma_ratio(half_total, order / 2))
        return even * (order % 2 == 0)

    def _kurtosis_off_diagonal(self) -> AnyArray:
        return -6 / (2 * self.concentration[..., None, None] + self.dimension + 1)


class LKJ(_Vine):
    """Correlation matrices R, with a density proportional to det(R)^(concentration - 1).

    A concentration of 1 is uniform, and larger ones favour the identity. Each correlation has the
    variance 1 / (2 concentration + dimension - 1). `LKJCholesky` is the law of R's factor.

    Example:
        >>> dist.LKJ(2, 1.5).variance.tolist()
        [[0.0, 0.25], [0.25, 0.0]]
    """

    support: ClassVar[Correlations] = Correlations()

    def _log_prob(self, x: Array) -> Array:
        power = 2 * (self.concentration[..., None] - 1)
        return _log_product(*self.support.split_rows(x), power) - self._log_normalizer()

    def _entropy(self) -> AnyArray:
        return self._log_normalizer() - (self.concentration - 1) * self._log_normalizer(1)

    def _entries(self, on_diagonal: float, elsewhere: AnyArray) -> Array:
        return jnp.where(np.eye(self.dimension, dtype=bool), on_diagonal, elsewhere)

    def _mean(self) -> AnyArray:
        return jnp.eye(self.dimension)

    def _variance(self) -> AnyArray:
        return self._entries(0, self._variance_off_diagonal())

    def _skewness(self) -> AnyArray:
        return self._entries(np.nan, 0.0)

    def _kurtosis(self) -> AnyArray:
        return self._entries(np.nan, self._kurtosis_off_diagonal())

    def _moment(self, order: int) -> AnyArray:
        return self._entries(1, self._moment_off_diagonal(order))


class LKJCholesky(_Vine):
    """The lower Cholesky factor L of a matrix from `LKJ`.

    The density of the entries below the diagonal is proportional to the product of
    L[i, i]^(dimension - 3 - i + 2 concentration). Scaling its rows gives the ``scale_tril`` of a
    multivariate normal, so as a prior it saves a factorisation at each step.

    Example:
        >>> round(float(np.exp(dist.LKJCholesky(2).log_prob([[1, 0], [0.6, 0.8]]))), 12)
        0.5
    """

    support: ClassVar[CorrelationFactors] = CorrelationFactors()

    def _powers(self) -> AnyArray:
        return 2 * self._shapes(np.arange(self.dimension)) - 1

    def _log_prob(self, x: Array) -> Array:
        return (
            _log_product(*self.support.split_rows(x), self._powers()[..., 1:])
            - self._log_normalizer()
        )

    def _log_moment_on_diagonal(self, order: Any) -> Array:
        """The square of L[i, i] is Beta(a - i / 2, i / 2), for one a."""
        shapes = self._shapes(np.arange(self.dimension) - 1)
        return log_beta_moment(shapes, as_float(np.arange(self.dimension) / 2), order / 2)

    def _entropy(self) -> AnyArray:
        mean_logs = jax.jacfwd(self._log_moment_on_diagonal)(0.0)
        return self._log_normalizer() - (self._powers() * mean_logs).sum(-1)

    def _entries(self, on_diagonal: Array, below: AnyArray, above: float) -> Array:
        off = jnp.where(np.tri(self.dimension, dtype=bool), below, above)
        return jnp.where(np.eye(self.dimension, dtype=bool), on_diagonal[..., None], off)

    def _moment(self, order: int) -> AnyArray:
        on_diagonal = jnp.exp(self._log_moment_on_diagonal(order))
        return self._entries(on_diagonal, self._moment_off_diagonal(order), 0.0**order)

    def _mean(self) -> AnyArray:
        return self._entries(jnp.exp(self._log_moment_on_diagonal(1)), 0.0, 0.0)

    def _central_moments(self) -> list[Array]:
        """Of L[i, i] over its mean: the second, third and fourth."""
        shapes = self._shapes(np.arange(self.dimension) - 1)[..., 1:]
        moments = _root_beta_central_moments(shapes, as_float(np.arange(1, self.dimension) / 2))
        return [jnp.concatenate([0 * x[..., :1], x], axis=-1) for x in moments]

    def _variance(self) -> AnyArray:
        on_diagonal = self._central_moments()[0] * jnp.exp(2 * self._log_moment_on_diagonal(1))
        return self._entries(on_diagonal, self._variance_off_diagonal(), 0.0)

    def _skewness(self) -> AnyArray:
        second, third, _ = self._central_moments()
        return self._entries(third / second**1.5, 0.0, np.nan)

    def _kurtosis(self) -> AnyArray:
        second, _, fourth = self._central_moments()
        return self._entries(fourth / second**2 - 3, self._kurtosis_off_diagonal(), np.nan)


def _root_beta_central_moments(a: Array, b: Array) -> list[Array]:
    """The central moments, of orders 2 to 4, of sqrt(Beta(a, b)) over its mean.

    They are sums of differences of K(n) = log E X^n, which for a large ``a`` cancel to nothing. So
    each difference is an integral of K's derivative: the nth is that of (exp(-s / 2) - 1)^n against
    exp(-a s) (1 - exp(-b s)) / (1 - exp(-s)), over log s.
    """
    step = 0.2
    s = jnp.exp(as_float(np.arange(-42, 5, step))) / a[..., None]
    measure = step * jnp.exp(-a[..., None] * s) * jnp.expm1(-b[..., None] * s) / jnp.expm1(-s)
    second, third, fourth = ((jnp.expm1(-s / 2) ** n * measure).sum(-1) for n in (2, 3, 4))
    # E (X / mean)^n is u = 1 + e for n = 2, u^3 (1 + v) for 3, and u^6 (1 + v)^4 (1 + w) for 4.
    e, v, w = jnp.expm1(second), jnp.expm1(third), jnp.expm1(fourth)
    cube = (1 + e) ** 3
    plain_fourth = e * e * (3 + e * (16 + e * (15 + e * (6 + e))))
    rest = cube * (
        4 * v * e * (3 + e * (3 + e)) + cube * (v * v * (6 + v * (4 + v)) + w * (1 + v) ** 4)
    )
    # For a small a it is these sums that cancel, and the plain ones that do not.
    logs = log_beta_moment(a[..., None], b[..., None], np.arange(1, 5) / 2)
    _, two, three, four = jnp.unstack(jnp.exp(logs - np.arange(1, 5) * logs[..., :1]), axis=-1)
    return [
        e,
        jnp.where(a < 1, three - 3 * two + 2, e * e * (3 + e) + cube * v),
        jnp.where(a < 1, four - 4 * three + 6 * two - 3, plain_fourth + rest),
    ]


def _log_product(rest: Array, own: Array, powers: AnyArray) -> Array:
    """Of these powers of the diagonal, from the rest of the row where an entry is near 1."""
    rest, own = rest[..., 1:], own[..., 1:]
    near = rest < 0.5
    logs = jnp.where(near, 0.5 * jnp.log1p(-jnp.where(near, rest, 0)), jnp.log(own))
    return last_axis_sum(powers * logs)
