"""Laws of vectors whose densities are constant on ellipsoids: the normal, and Student's t."""

import abc
import math
import operator
from collections.abc import Sequence
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, PRNGKeyArray

from jaxstat.dist import variates
from jaxstat.dist.density import Shape
from jaxstat.dist.distribution import Distribution
from jaxstat.dist.eager import broadcasting
from jaxstat.dist.student import StudentT
from jaxstat.dist.symmetric import Normal
from jaxstat.special.stirling import LOG_SQRT_TWO_PI, log_gamma_ratio
from jaxstat.dist.root import Root, Square, Vector
from jaxstat.dist.support import Interval, Positive, Support, Vectors
from jaxstat.runtime.arrays import AnyArray, as_float, is_traced, namespace, replace

Indices = int | Sequence[int] | np.ndarray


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
        kept, rest = self._partition(indices)
        if not np.ndim(indices):
            return self._scalar(self.loc[..., kept[0]], self.root.scales()[..., kept[0]])
        root = self.root.reordered(kept + rest).split(len(kept))[0]
        return replace(self, loc=self.loc[..., np.array(kept)], root=root)

    @broadcasting
    def conditional(self, indices: Indices, values: ArrayLike) -> Self:
        """The law of the vector of other entries, given that these entries have these values."""
        given, rest = self._partition(indices)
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

    def _partition(self, indices: Indices) -> tuple[list[int], list[int]]:
        """The entries that are named, and the others."""
        size, named = self.root.size, np.atleast_1d(indices)
        if named.dtype.kind not in "iu" or named.ndim > 1 or not named.size:
            raise TypeError(f"indices must be one or more integers, but they are {indices!r}.")
        chosen = [operator.index(i) % size for i in named]
        if len(set(chosen)) < len(chosen) or named.max() >= size or named.min() < -size:
            raise ValueError(
                f"indices must be different entries of a vector of {size}, but they are {indices}."
            )
        return chosen, [i for i in range(size) if i not in chosen]

    def typical(self, offset: Array) -> Array:
        return self.loc + self.root.color(1.5 * offset)

    @abc.abstractmethod
    def _scalar(self, loc: AnyArray, scale: AnyArray) -> Distribution:
        """The law of one entry, or of any sum of multiples of the entries."""

    @abc.abstractmethod
    def _entries(self) -> Distribution:
        """The laws of all the entries, as one batch."""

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
        return self.loc + self.root.color(jax.random.normal(key, shape + self.event_shape))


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

    def _log_normalizer(self) -> Array:
        half = 0.5 * self.root.size
        volume = half * jnp.log(math.pi * self.df) + self.root.log_determinant()
        return volume - jax.lax.lgamma(0.5 * self.df + half) + jax.lax.lgamma(0.5 * self.df)

    def _log_prob(self, x: Array) -> Array:
        distance = self.root.squared_distance(x - self.loc) * (1 / self.df)
        return -0.5 * (self.df + self.root.size) * jnp.log1p(distance) - self._log_normalizer()

    def _sample(self, key: PRNGKeyArray, shape: Shape) -> Array:
        for_direction, for_size = jax.random.split(key)
        half = 0.5 * self.df
        stretch = jnp.exp(0.5 * (jnp.log(half) - jax.random.loggamma(for_size, half, shape)))
        white = jax.random.normal(for_direction, shape + self.event_shape)
        return self.loc + stretch[..., None] * self.root.color(white)
