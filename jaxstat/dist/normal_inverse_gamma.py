"""The joint law of a normal model's mean, or coefficients, and its variance."""

from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, PRNGKeyArray

from jaxstat.dist import variates
from jaxstat.dist.density import Shape
from jaxstat.dist.distribution import Distribution
from jaxstat.dist.eager import broadcasting
from jaxstat.dist.elliptical import MultivariateNormal, MultivariateStudentT
from jaxstat.dist.gamma import Gamma, InverseGamma
from jaxstat.dist.student import StudentT
from jaxstat.dist.symmetric import Normal
from jaxstat.special.stirling import LOG_SQRT_TWO_PI
from jaxstat.dist.support import Interval, Positive, Support
from jaxstat.runtime.arrays import AnyArray, as_float, is_traced, namespace, replace


class LastPositive(Support):
    """Finite vectors whose last entry is positive."""

    event_ndim: ClassVar[int] = 1
    size: int = eqx.field(static=True)

    def contains(self, x: AnyArray) -> Bool[AnyArray, "..."]:
        return Interval().contains(x).all(-1) & (x[..., -1] > 0)

    def constrain(self, u: Array) -> tuple[Array, AnyArray]:
        return _joined(u[..., :-1], jnp.exp(u[..., -1])), u[..., -1]

    def unconstrain(self, x: Array) -> Array:
        return _joined(x[..., :-1], jnp.log(x[..., -1]))

    def bounds(self) -> tuple[AnyArray, AnyArray]:
        return np.append(np.full(self.size - 1, -np.inf), 0), np.inf

    def __str__(self) -> str:
        return "finite vectors whose last entry is positive"


class NormalInverseGamma(Distribution):
    """v ~ InverseGamma(concentration, rate), and then m ~ Normal(loc, sqrt(v / precision)).

    A value is the vector (m, v), with the variance last. For a vector m, replace ``precision``
    with one of the three matrices: they describe m where v is 1.

    Example:
        >>> law = dist.NormalInverseGamma(1.0, 2.0, concentration=3, rate=6)
        >>> float(law.mean_marginal().df), float(law.mean_marginal().scale)
        (6.0, 1.0)
        >>> dist.NormalInverseGamma(0, precision_matrix=np.eye(2), concentration=3, rate=6).shape
        (3,)
    """

    parameters: ClassVar[dict[str, Support]] = {"concentration": Positive(), "rate": Positive()}
    # The law of m where v is 1. A scalar m is held as a vector of one entry.
    unit: MultivariateNormal
    concentration: AnyArray
    rate: AnyArray
    scalar: bool = eqx.field(static=True)

    def __init__(
        self,
        loc: ArrayLike = 0.0,
        precision: ArrayLike | None = None,
        concentration: ArrayLike = 1.0,
        rate: ArrayLike = 1.0,
        *,
        covariance_matrix: ArrayLike | None = None,
        precision_matrix: ArrayLike | None = None,
        scale_tril: ArrayLike | None = None,
    ):
        matrices = [covariance_matrix, precision_matrix, scale_tril]
        if sum(spread is not None for spread in (precision, *matrices)) != 1:
            raise TypeError(
                "NormalInverseGamma takes precision for a scalar mean, or one of "
                "covariance_matrix, precision_matrix and scale_tril for a vector."
            )
        self.concentration, self.rate = as_float(concentration), as_float(rate)
        self.scalar = precision is not None
        if self.scalar:
            weight = as_float(precision)
            if not is_traced(weight) and not np.all(Positive().contains(np.asarray(weight))):
                raise ValueError(
                    f"NormalInverseGamma's precision must be in (0, inf), but it is {weight}. "
                    "Give a matrix as precision_matrix=."
                )
            loc, matrices[1] = as_float(loc)[..., None], weight[..., None, None]
        self.unit = self._part(MultivariateNormal, loc, *matrices)  # type: ignore[arg-type]

    def _parameter_shapes(self) -> dict[str, Shape]:
        return self.unit._parameter_shapes() | super()._parameter_shapes()

    @property
    def support(self) -> Support:
        return LastPositive(self.unit.root.size + 1)

    @property
    def batch_shape(self) -> Shape:
        return np.broadcast_shapes(*self._parameter_shapes().values())

    @property
    def event_shape(self) -> Shape:
        return (self.unit.root.size + 1,)

    @property
    def loc(self) -> AnyArray:
        return self.unit.loc[..., 0] if self.scalar else self.unit.loc

    @property
    def precision(self) -> AnyArray:
        """The precision of m where v is 1: a number for a scalar m, and a matrix for a vector."""
        matrix = self.unit.precision_matrix
        return matrix[..., 0, 0] if self.scalar else matrix

    def mean_marginal(self) -> StudentT | MultivariateStudentT:
        """The law of m: Student's t with 2 concentration degrees of freedom."""
        law = self._vector_marginal()
        return StudentT(law.df, self.loc, law.scale_tril[..., 0, 0]) if self.scalar else law

    @broadcasting
    def mean_given(self, variance: ArrayLike) -> Normal | MultivariateNormal:
        """The law of m, given v."""
        v = as_float(variance)
        if not is_traced(v) and not np.all(Positive().contains(np.asarray(v))):
            raise ValueError(f"The variance must be in (0, inf), but it is {v}.")
        root = self.unit.root.scaled(namespace(v).sqrt(v))
        if self.scalar:
            return Normal(self.loc, root.scale_tril()[..., 0, 0])
        return replace(self.unit, root=root)

    @broadcasting
    def _vector_marginal(self) -> MultivariateStudentT:
        root = self.unit.root.scaled((self.rate / self.concentration) ** 0.5)
        return MultivariateStudentT(2 * self.concentration, self.unit.loc, root.scale_tril())

    def _noise(self) -> Gamma:
        return Gamma(self.concentration, self.rate)

    def typical(self, offset: Array) -> Array:
        log_variance = -self._noise().typical(-offset[..., -1])
        spread = self.unit.root.color(1.5 * offset[..., :-1])
        return _joined(
            self.unit.loc + jnp.exp(0.5 * log_variance)[..., None] * spread, log_variance
        )

    def _invalid(self) -> AnyArray:
        return super()._invalid() + self.unit._invalid()

    def _log_prob(self, x: Array) -> Array:
        root, v = self.unit.root, x[..., -1]
        volume = root.log_determinant() + root.size * (LOG_SQRT_TWO_PI + 0.5 * jnp.log(v))
        given = -0.5 * root.squared_distance(x[..., :-1] - self.unit.loc) / v - volume
        return given + self._noise()._log_prob(1 / v) - 2 * jnp.log(v)

    def _sample(self, key: PRNGKeyArray, shape: Shape) -> Array:
        for_mean, for_variance = jax.random.split(key)
        v = 1 / self._noise()._sample(for_variance, shape)
        centred = replace(self.unit, loc=0 * self.unit.loc)._sample(for_mean, shape)
        return _joined(self.unit.loc + jnp.sqrt(v)[..., None] * centred, v)


def _joined(first: AnyArray, last: AnyArray) -> Array:
    """Vectors with one more entry."""
    batch = np.broadcast_shapes(first.shape[:-1], last.shape)
    first = jnp.broadcast_to(first, batch + first.shape[-1:])
    return jnp.concatenate([first, jnp.broadcast_to(last, batch)[..., None]], axis=-1)
