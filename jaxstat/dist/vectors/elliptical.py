"""Laws of vectors whose densities are constant on ellipsoids: the normal, and Student's t."""

import abc
import math
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, PRNGKeyArray

from jaxstat.dist import variates
from jaxstat.dist.continuous.student import StudentT, df_information
from jaxstat.dist.continuous.symmetric import Normal
from jaxstat.dist.density import Shape
from jaxstat.dist.distribution import Distribution
from jaxstat.dist.eager import broadcasting
from jaxstat.dist.support import Interval, Positive, Support, Vectors
from jaxstat.dist.vectors.elliptical_information import block_diagonal, spread_traces
from jaxstat.dist.vectors.indices import Indices, partition
from jaxstat.dist.vectors.root import Root, Square, Vector
from jaxstat.runtime.arrays import AnyArray, as_float, is_traced, namespace, replace
from jaxstat.runtime.linalg import square_root
from jaxstat.special.derivatives import slope
from jaxstat.special.stirling import LOG_SQRT_TWO_PI, log_gamma_ratio


class Elliptical(Distribution):
    """``loc + scale_tril @ Z``, for a vector Z whose law no rotation changes."""

    support: ClassVar[Support] = Vectors(Interval())
    loc: Vector
    root: Root

    def __check_init__(self) -> None:
        shapes = self._parameter_shapes()
        try:
            np.broadcast_shapes(*shapes.values())
        except ValueError:
            raise ValueError(
                f"{type(self).__name__}'s parameters do not broadcast: their batches are {shapes}."
            ) from None

    def _place(self, loc: ArrayLike, **matrices: ArrayLike | None) -> None:
        kind = type(self).__name__
        self.root, centre = Root.of(kind, **matrices), as_float(loc)
        if centre.shape[-1:] not in ((), self.event_shape):
            raise ValueError(
                f"{kind} needs a mean of n entries and an n x n matrix, but their shapes are "
                f"{centre.shape} and {self.root.triangle.shape}."
            )
        if not is_traced(centre) and not np.isfinite(centre).all():
            raise ValueError(f"{kind}'s loc must be finite, but it is {centre}.")
        self.loc = centre if centre.ndim else namespace(centre).full(self.event_shape, centre)

    def _parameter_shapes(self) -> dict[str, Shape]:
        shapes = {"loc": self.loc.shape[:-1], self.root.form: self.root.batch_shape}
        return super()._parameter_shapes() | shapes

    @property
    def event_shape(self) -> Shape:
        return (self.root.size,)

    @property
    def scale_tril(self) -> Square:
        return self.root.scale_tril()

    @broadcasting
    def marginal(self, indices: Indices) -> Distribution:
        """The law of these entries, in this order. An integer gives a law on the line."""
        kept, rest = partition(indices, self.root.size)
        if not np.ndim(indices):
            return self._scalar(self.loc[..., kept[0]], self.root.scales()[..., kept[0]])
        root = self.root.reordered(kept + rest).split(len(kept))[0]
        return replace(self, loc=self.loc[..., np.array(kept)], root=root)

    @broadcasting
    def conditional(self, indices: Indices, values: ArrayLike) -> Self:
        """The law of the vector of other entries, given that these entries have these values."""
        given, rest = partition(indices, self.root.size)
        known = as_float(values)
        known = known if np.ndim(indices) else known[..., None]
        if not rest:
            raise ValueError("conditional must leave at least one entry free, but all are given.")
        if known.shape[-1:] != (len(given),):
            raise ValueError(
                f"conditional needs one value for each of the {len(given)} indices, but the "
                f"values have shape {known.shape}."
            )
        if not is_traced(known) and not np.isfinite(known).all():
            raise ValueError(f"conditional's values must be finite, but they are {known}.")
        root, offset = self.root.reordered(given + rest), known - self.loc[..., np.array(given)]
        head, tail = root.split(len(given))
        law = replace(self, loc=self.loc[..., np.array(rest)] + root.regressed(offset), root=tail)
        return law._informed(head, offset)

    def free_parameters(self) -> dict[str, AnyArray]:
        """The matrix that was given is here as its lower triangle, row by row."""
        vectors = {"loc": self.loc, self.root.form: self.root.packed()}
        scalars = {name: getattr(self, name) for name in self.parameters}
        batch = self.batch_shape
        return {name: jnp.broadcast_to(x, batch) for name, x in scalars.items()} | {
            name: jnp.broadcast_to(x, batch + x.shape[-1:]) for name, x in vectors.items()
        }

    def with_parameters(self, values: dict[str, AnyArray]) -> Self:
        changes = {name: as_float(value) for name, value in values.items()}
        if self.root.form in changes:
            changes["root"] = self.root.with_packed(changes.pop(self.root.form))
        return replace(self, **changes)

    def typical(self, offset: Array) -> Array:
        return self.loc + self.root.color(1.5 * offset)

    @abc.abstractmethod
    def _scalar(self, loc: AnyArray, scale: AnyArray) -> Distribution:
        """The law of one entry, or of any sum of multiples of the entries."""

    @abc.abstractmethod
    def _entries(self) -> Distribution:
        """The laws of all the entries, as one batch."""

    def _centred_normal(self, key: PRNGKeyArray, shape: Shape) -> Array:
        # Drawn flat and kept apart, as XLA would not vectorise along a short last axis, and would
        # draw each number again for every entry that uses it.
        white = variates.normal(key, (math.prod(shape) * self.root.size,))
        return self.root.color(jax.lax.optimization_barrier(white).reshape(*shape, self.root.size))

    def _informed(self, given: Root, offset: Vector) -> Self:
        """This law, after what the size of some given entries says about its spread."""
        return self

    def _invalid(self) -> AnyArray:
        # A traced matrix that is invalid has a triangle of NaN.
        corner = 0 * jax.lax.stop_gradient(self.root.triangle[..., 0, 0])
        return super()._invalid() + (corner if is_traced(self.root) else 0)

    def _checked(self, log_density: Array) -> Array:
        return log_density

    def _mean(self) -> AnyArray:
        return self._entries()._mean()

    def _variance(self) -> AnyArray:
        return self._entries()._variance()

    def _skewness(self) -> AnyArray:
        return self._entries()._skewness()

    def _kurtosis(self) -> AnyArray:
        return self._entries()._kurtosis()

    def _moment(self, order: int) -> AnyArray:
        return self._entries()._moment(order)


class MultivariateNormal(Elliptical):
    """The density exp(-(x - loc)' C^-1 (x - loc) / 2) / sqrt(det(2 pi C)).

    Give the covariance C, its inverse, or its lower Cholesky factor. The matrix is factorised
    once, here, so a distribution made beforehand may be passed in a model's ``data``.

    Example:
        >>> law = dist.MultivariateNormal([1, 2], [[4, 2], [2, 2]])
        >>> law.conditional([0], [3]).loc
        array([3.])
        >>> float(law.marginal(0).scale)
        2.0
    """

    def __init__(
        self,
        loc: ArrayLike = 0.0,
        covariance_matrix: ArrayLike | None = None,
        precision_matrix: ArrayLike | None = None,
        scale_tril: ArrayLike | None = None,
    ):
        self._place(
            loc,
            covariance_matrix=covariance_matrix,
            precision_matrix=precision_matrix,
            scale_tril=scale_tril,
        )

    @property
    def covariance_matrix(self) -> Square:
        return self.root.matrix("covariance_matrix")

    @property
    def precision_matrix(self) -> Square:
        return self.root.matrix("precision_matrix")

    def _scalar(self, loc: AnyArray, scale: AnyArray) -> Distribution:
        return Normal(loc, scale)

    def _entries(self) -> Distribution:
        return Normal(self.loc, self.root.scales())

    def _log_prob(self, x: Array) -> Array:
        constant = self.root.log_determinant() + self.root.size * LOG_SQRT_TWO_PI
        return -0.5 * self.root.squared_distance(x - self.loc) - constant

    def _sample(self, key: PRNGKeyArray, shape: Shape) -> Array:
        return self.loc + self._centred_normal(key, shape)

    def _entropy(self) -> AnyArray:
        return self.root.log_determinant() + self.root.size * (LOG_SQRT_TWO_PI + 0.5)

    def _information(self) -> Array:
        return block_diagonal(self.precision_matrix, spread_traces(self.root)[1])

    def _characteristic(self, t: Array) -> Array:
        return jnp.exp(1j * (t * self.loc).sum(-1) - 0.5 * self.root.variance_along(t))

    def _generating(self, t: Array) -> Array:
        return jnp.exp((t * self.loc).sum(-1) + 0.5 * self.root.variance_along(t))


class MultivariateStudentT(Elliptical):
    """The density proportional to (1 + |L^-1 (x - loc)|^2 / df)^(-(df + n) / 2), for n entries.

    L is ``scale_tril``. ``scale_matrix`` is L L', and ``covariance_matrix`` is the covariance:
    df / (df - 2) times that.

    Example:
        >>> law = dist.MultivariateStudentT(4, [0, 0], [[1, 0], [1, 1]])
        >>> law.covariance_matrix.tolist()
        [[2.0, 2.0], [2.0, 4.0]]
        >>> float(law.conditional(0, 1.5).df)
        5.0
    """

    parameters: ClassVar[dict[str, Support]] = {"df": Positive()}
    df: AnyArray

    def __init__(self, df: ArrayLike, loc: ArrayLike = 0.0, scale_tril: ArrayLike | None = None):
        self.df = as_float(df)
        self._place(loc, scale_tril=scale_tril)

    @property
    def scale_matrix(self) -> Square:
        return self.root.matrix("covariance_matrix")

    @property
    @broadcasting
    def covariance_matrix(self) -> Square:
        """NaN where it is undefined; for 1 < df <= 2 its diagonal is infinite."""
        xp, df = namespace(self.df, self.root.triangle), self.df[..., None, None]
        finite = self.scale_matrix * df / xp.where(df > 2, df - 2, 1)
        infinite = (df > 1) & np.eye(self.root.size, dtype=bool)
        return xp.where(df > 2, finite, xp.where(infinite, np.inf, np.nan))

    @property
    @broadcasting
    def precision_matrix(self) -> Square:
        """The inverse of the covariance, and NaN for df <= 2."""
        xp, df = namespace(self.df, self.root.triangle), self.df[..., None, None]
        return xp.where(df > 2, self.root.matrix("precision_matrix") * (df - 2) / df, np.nan)

    def _scalar(self, loc: AnyArray, scale: AnyArray) -> Distribution:
        return StudentT(self.df, loc, scale)

    def _entries(self) -> Distribution:
        return StudentT(self.df[..., None], self.loc, self.root.scales())

    def _informed(self, given: Root, offset: Vector) -> Self:
        df = self.df + given.size
        widening = ((self.df + given.squared_distance(offset)) / df) ** 0.5
        return replace(self, df=df, root=self.root.scaled(widening))

    def _log_peak(self) -> Array:
        half = 0.5 * self.root.size
        volume = half * jnp.log(math.pi * self.df) + self.root.log_determinant()
        return log_gamma_ratio(0.5 * self.df, half) - volume

    def _log_prob(self, x: Array) -> Array:
        offset, inverse = x - self.loc, 1 / self.df
        distance = self.root.squared_distance(offset)
        # Where the squared distance overflows, its log comes from a vector that is shrunk first.
        far, shrink = jnp.isinf(distance * inverse), float(np.finfo(x.dtype).tiny) ** 0.75
        shrunk = jnp.where(far, self.root.squared_distance(offset, shrink), 1)
        log_far = jnp.log(shrunk) - (jnp.log(self.df) + 2 * math.log(shrink))
        log = jnp.where(far, log_far, jnp.log1p(jnp.where(far, 0, distance) * inverse))
        return self._log_peak() - 0.5 * (self.df + self.root.size) * log

    def _sample(self, key: PRNGKeyArray, shape: Shape) -> Array:
        for_direction, for_size = variates.split(key, 2)
        half = 0.5 * self.df
        stretch = jnp.exp(0.5 * (jnp.log(half) - variates.log_gamma(for_size, half, shape)))
        return self.loc + stretch[..., None] * self._centred_normal(for_direction, shape)

    def _entropy(self) -> AnyArray:
        half = 0.5 * self.root.size
        digammas = slope(lambda a: log_gamma_ratio(a, half))(0.5 * self.df)
        return (0.5 * self.df + half) * digammas - self._log_peak()

    def _information(self) -> Array:
        size, total = self.root.size, self.df[..., None, None] + self.root.size
        traces, products = spread_traces(self.root)
        traces = traces[..., None, :]
        loc = self.root.matrix("precision_matrix") * total / (total + 2)
        spread = (total * products - 2 * traces.mT * traces) / (total + 2)
        blocks = block_diagonal(df_information(self.df, size)[..., None, None], loc, spread)
        coupling = -2 * traces / (total * (total + 2))
        row = jnp.pad(
            coupling, [(0, 0)] * (coupling.ndim - 2) + [(0, blocks.shape[-1] - 1), (1 + size, 0)]
        )
        return blocks + row + row.mT

    def _characteristic(self, t: Array) -> Array:
        along = StudentT(self.df)._characteristic(square_root(self.root.variance_along(t)))
        return jnp.exp(1j * (t * self.loc).sum(-1)) * along

    def _generating(self, t: Array) -> Array:
        return StudentT(self.df)._generating(abs(t).sum(-1))
