"""Laws of vectors."""

import math
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jax.typing import ArrayLike
from jaxtyping import Array, PRNGKeyArray

from jaxstat.dist.distribution import Distribution, Shape
from jaxstat.special.stirling import LOG_SQRT_TWO_PI
from jaxstat.special.elementary import power_log
from jaxstat.dist.support import Circle, Increasing, Interval, Positive, Simplex, Support, Vectors
from jaxstat.runtime.arrays import AnyArray, as_float, is_traced
from jaxstat.runtime.precision import matmul


class MultivariateNormal(Distribution):
    """A normal vector with mean ``loc``, and a covariance or its lower Cholesky factor.

    The covariance is factorised once, here. A distribution made beforehand may be passed in a
    model's ``data``.
    """

    support: ClassVar[Support] = Vectors(Interval())
    loc: AnyArray
    scale_tril: AnyArray

    def __init__(
        self,
        loc: ArrayLike = 0.0,
        covariance_matrix: ArrayLike | None = None,
        *,
        scale_tril: ArrayLike | None = None,
    ):
        if (covariance_matrix is None) == (scale_tril is None):
            raise TypeError("MultivariateNormal takes either covariance_matrix or scale_tril.")
        self.loc = as_float(loc)
        matrix = as_float(scale_tril if covariance_matrix is None else covariance_matrix)
        size = matrix.shape[-1:]
        if matrix.shape[-2:] != 2 * size or not size or self.loc.shape[-1:] not in ((), size):
            raise ValueError(
                "MultivariateNormal needs a mean of n entries and an n x n matrix, but their "
                f"shapes are {self.loc.shape} and {matrix.shape}."
            )
        if not is_traced(self.loc) and not np.isfinite(self.loc).all():
            raise ValueError(f"MultivariateNormal's loc must be finite, but it is {self.loc}.")
        if is_traced(matrix):
            self.scale_tril = matrix if covariance_matrix is None else jnp.linalg.cholesky(matrix)
        else:
            self.scale_tril = _checked_factor(np.asarray(matrix), covariance_matrix is None)

    @property
    def batch_shape(self) -> Shape:
        return np.broadcast_shapes(self.loc.shape[:-1], self.scale_tril.shape[:-2])

    @property
    def event_shape(self) -> Shape:
        return self.scale_tril.shape[-1:]

    def typical(self, offset: Array) -> Array:
        return self._colored(1.5 * offset)

    def _colored(self, white: Array) -> Array:
        return self.loc + matmul(self.scale_tril, white[..., None])[..., 0]

    def _log_prob(self, x: Array) -> Array:
        factor, residual = self.scale_tril, x - self.loc
        if factor.ndim == 2:
            columns = residual.reshape(-1, len(factor)).T
            white = solve_triangular(factor, columns, lower=True).T.reshape(residual.shape)
        else:
            white = jnp.vectorize(
                lambda a, b: solve_triangular(a, b, lower=True), signature="(n,n),(n)->(n)"
            )(factor, residual)
        log_scales = jnp.log(jnp.diagonal(factor, axis1=-2, axis2=-1)) + LOG_SQRT_TWO_PI
        return -0.5 * jnp.sum(white**2, axis=-1) - log_scales.sum(-1)

    def _sample(self, key: PRNGKeyArray, shape: Shape) -> Array:
        return self._colored(jax.random.normal(key, shape + self.event_shape))

    def _mean(self) -> AnyArray:
        return self.loc

    def _variance(self) -> AnyArray:
        return (self.scale_tril**2).sum(-1)


def _checked_factor(matrix: np.ndarray, is_factor: bool) -> np.ndarray:
    if not np.isfinite(matrix).all():
        raise ValueError("MultivariateNormal's matrix must be finite.")
    diagonal = np.diagonal(matrix, axis1=-2, axis2=-1)
    if is_factor:
        if np.any(np.triu(matrix, 1)) or not np.all(diagonal > 0):
            raise ValueError("scale_tril must be lower triangular, with a positive diagonal.")
        return matrix
    scales = np.sqrt(np.abs(diagonal[..., :, None] * diagonal[..., None, :]))
    if not np.all(np.abs(matrix - matrix.mT) <= 1e-5 * scales):
        raise ValueError("covariance_matrix must be symmetric.")
    try:
        return np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        raise ValueError("covariance_matrix must be positive definite.") from None


class Dirichlet(Distribution):
    """The density proportional to the product of x^(concentration - 1), on the simplex."""

    parameters: ClassVar[dict[str, Support]] = {"concentration": Vectors(Positive())}
    support: ClassVar[Simplex] = Simplex()
    concentration: AnyArray

    def __init__(self, concentration: ArrayLike):
        self.concentration = as_float(concentration)
        if self.concentration.shape[-1:] < (2,):
            raise ValueError("Dirichlet's concentration must be a vector of two or more entries.")

    @property
    def event_shape(self) -> Shape:
        return self.concentration.shape[-1:]

    def typical(self, offset: Array) -> Array:
        return self.support.unconstrain(self.concentration) + offset

    def _log_normalizer(self) -> Array:
        a = self.concentration
        logs = jax.lax.lgamma(jnp.concatenate([a, a.sum(-1, keepdims=True)], axis=-1))
        return logs[..., :-1].sum(-1) - logs[..., -1]

    def _log_prob(self, x: Array) -> Array:
        return power_log(self.concentration - 1, x).sum(-1) - self._log_normalizer()

    def _pull_back(self, u: Array) -> tuple[Array, Array]:
        logs = self.support.logs(u)
        constant = 0.5 * math.log(logs.shape[-1]) - self._log_normalizer()
        return jnp.exp(logs), (self.concentration * logs).sum(-1) + constant

    def _sample(self, key: PRNGKeyArray, shape: Shape) -> Array:
        return jax.random.dirichlet(key, self.concentration, shape)

    def _mean(self) -> AnyArray:
        return self.concentration / self.concentration.sum(-1, keepdims=True)

    def _variance(self) -> AnyArray:
        return self._mean() * (1 - self._mean()) / (self.concentration.sum(-1, keepdims=True) + 1)


class Ordered(Distribution):
    """An increasing vector: a batch of laws on the line, cut to where its last axis increases.

    For copies of one law this is their order statistics, and is normalised. For different laws the
    density is their product, which is not.

    Example:
        >>> dist.Ordered(dist.Normal(0, 2).expand(3)).event_shape
        (3,)
    """

    base: Distribution
    _exchangeable: bool = eqx.field(static=True)

    def __init__(self, base: Distribution):
        support = base.support
        on_line = not (support.event_ndim or support.discrete or isinstance(support, Circle))
        if not (base.batch_shape and on_line):
            raise ValueError(
                "Ordered needs a vector of laws on the line, such as dist.Normal(0, 1).expand(3)."
            )
        if not all(map(_is_shared, support.bounds())):
            raise ValueError("The entries of an Ordered vector must share one support.")
        self.base, self._exchangeable = base, all(map(_is_shared, jax.tree.leaves(base)))

    @property
    def support(self) -> Increasing:
        return Increasing(self.base.support)

    @property
    def batch_shape(self) -> Shape:
        return self.base.batch_shape[:-1]

    @property
    def event_shape(self) -> Shape:
        return self.base.batch_shape[-1:]

    @property
    def normalized(self) -> bool:
        return self.base.normalized and self._exchangeable

    def typical(self, offset: Array) -> Array:
        # Equal offsets would give a gap of zero, whose coordinate is infinite.
        apart = 0.9 * offset + 0.1 * np.linspace(-1, 1, offset.shape[-1])
        coordinates = self.base.support.direction * self.base.typical(apart)
        return self.support.gaps(jnp.sort(coordinates, axis=-1))

    def _log_prob(self, x: Array) -> Array:
        orderings = math.lgamma(self.event_shape[0] + 1) if self.normalized else 0.0
        return self.base._checked(self.base._log_prob(x)).sum(-1) + orderings

    def _invalid(self) -> AnyArray:
        return jnp.broadcast_to(self.base._invalid(), self.shape).sum(-1)

    def _checked(self, log_density: Array) -> Array:
        return log_density

    def _sample(self, key: PRNGKeyArray, shape: Shape) -> Array:
        if not self._exchangeable:
            raise TypeError("Only Ordered copies of one law can be drawn from, not different laws.")
        return jnp.sort(self.base._sample(key, shape + self.event_shape), axis=-1)


def _is_shared(value: AnyArray) -> bool:
    """Whether a parameter is known to be the same all along its last axis."""
    if np.shape(value)[-1:] in ((), (1,)):
        return True
    return not is_traced(value) and bool(np.all(np.diff(np.asarray(value)) == 0))
