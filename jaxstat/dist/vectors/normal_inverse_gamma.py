"""The joint law of a normal model's mean, or coefficients, and its variance."""

from collections.abc import Callable
from typing import ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, PRNGKeyArray

from jaxstat.dist import variates
from jaxstat.dist.continuous.gamma import InverseGamma
from jaxstat.dist.continuous.student import StudentT
from jaxstat.dist.continuous.symmetric import Normal
from jaxstat.dist.density import Shape
from jaxstat.dist.distribution import Distribution
from jaxstat.dist.eager import broadcasting
from jaxstat.dist.support import Interval, Positive, Support
from jaxstat.dist.vectors.elliptical import MultivariateNormal, MultivariateStudentT
from jaxstat.dist.vectors.elliptical_information import block_diagonal, spread_traces
from jaxstat.runtime.arrays import AnyArray, as_float, is_traced, namespace, replace
from jaxstat.special.stirling import LOG_SQRT_TWO_PI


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

    def variance_marginal(self) -> InverseGamma:
        """The law of v."""
        return InverseGamma(self.concentration, self.rate)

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

    def free_parameters(self) -> dict[str, AnyArray]:
        batch, own = self.unit.batch_shape, self.unit.free_parameters()
        if self.scalar:
            own = {"loc": own["loc"][..., 0], "precision": own["precision_matrix"][..., 0]}
        noise = {"concentration": self.concentration, "rate": self.rate}
        noise = {name: jnp.broadcast_to(x, self.batch_shape) for name, x in noise.items()}
        return self._over_batch(own, batch) | noise

    def with_parameters(self, values: dict[str, AnyArray]) -> Self:
        noise = {name: as_float(x) for name, x in values.items() if name in self.parameters}
        own = {name: as_float(x) for name, x in values.items() if name not in noise}
        if self.scalar:
            names = {"loc": "loc", "precision": "precision_matrix"}
            own = {names[name]: x[..., None] for name, x in own.items()}
        return replace(self, unit=self.unit.with_parameters(own), **noise)

    def typical(self, offset: Array) -> Array:
        log_variance = self.variance_marginal().typical(offset[..., -1])
        spread = jnp.exp(0.5 * log_variance)[..., None] * self.unit.root.color(offset[..., :-1])
        return _joined(self.unit.loc + 1.5 * spread, log_variance)

    def _invalid(self) -> AnyArray:
        return super()._invalid() + self.unit._invalid()

    def _log_prob(self, x: Array) -> Array:
        root, v = self.unit.root, x[..., -1]
        volume = root.log_determinant() + root.size * (LOG_SQRT_TWO_PI + 0.5 * jnp.log(v))
        given = -0.5 * root.squared_distance(x[..., :-1] - self.unit.loc) / v - volume
        return given + self.variance_marginal()._log_prob(v)

    def _sample(self, key: PRNGKeyArray, shape: Shape) -> Array:
        for_mean, for_variance = variates.split(key, 2)
        v = self.variance_marginal()._sample(for_variance, shape)
        centred = self.unit._centred_normal(for_mean, shape)
        return _joined(self.unit.loc + jnp.sqrt(v)[..., None] * centred, v)

    def _by_entry(self, measure: Callable[[Distribution], AnyArray]) -> Array:
        means = self._vector_marginal()
        first = jnp.broadcast_to(measure(means), means.shape)
        return _joined(first, jnp.asarray(measure(self.variance_marginal())))

    def _mean(self) -> AnyArray:
        return self._by_entry(lambda law: law._mean())

    def _variance(self) -> AnyArray:
        return self._by_entry(lambda law: law._variance())

    def _skewness(self) -> AnyArray:
        return self._by_entry(lambda law: law._skewness())

    def _kurtosis(self) -> AnyArray:
        return self._by_entry(lambda law: law._kurtosis())

    def _moment(self, order: int) -> AnyArray:
        return self._by_entry(lambda law: law._moment(order))

    def _entropy(self) -> AnyArray:
        mean_log = jnp.log(self.rate) - jax.lax.digamma(self.concentration)
        given = self.unit._entropy() + 0.5 * self.unit.root.size * mean_log
        return given + self.variance_marginal()._entropy()

    def _information(self) -> Array:
        root, mean_precision = self.unit.root, (self.concentration / self.rate)[..., None, None]
        loc = self.unit.precision_matrix * mean_precision
        return block_diagonal(loc, spread_traces(root)[1], self.variance_marginal()._information())

    def _generating(self, t: Array) -> Array:
        along = t[..., -1] + 0.5 * self.unit.root.variance_along(t[..., :-1])
        shift = jnp.exp((t[..., :-1] * self.unit.loc).sum(-1))
        return shift * self.variance_marginal()._generating(along)


def _joined(first: AnyArray, last: AnyArray) -> Array:
    """Vectors with one more entry."""
    batch = np.broadcast_shapes(first.shape[:-1], last.shape)
    first = jnp.broadcast_to(first, batch + first.shape[-1:])
    return jnp.concatenate([first, jnp.broadcast_to(last, batch)[..., None]], axis=-1)
