"""What follows from a point and its covariance, for fits and forecasts alike."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from jaxstat.dist import reference
from jaxstat.model.tracing import call
from jaxstat.runtime.arrays import AnyArray, as_float, namespace
from jaxstat.runtime.calls import staged
from jaxstat.runtime.layout import Layout
from jaxstat.runtime.matrix import Matrix
from jaxstat.runtime.spread import Spread
from jaxstat.runtime.status import Result
from jaxstat.runtime.table import MOST_ROWS, Table, Tabulated, rounded


class Interval(NamedTuple):
    """A confidence interval. An end that could not be found is NaN."""

    low: PyTree
    high: PyTree


class Ellipse(NamedTuple):
    """A Gaussian's confidence region in two parameters.

    Attributes:
        semi_axes: the major one, then the minor.
        angle: of the major axis, in radians from the first parameter's towards the second's.
    """

    centre: Float[AnyArray, "... 2"]
    semi_axes: Float[AnyArray, "... 2"]
    angle: Float[AnyArray, "..."]

    @property
    def area(self) -> AnyArray:
        return np.pi * self.semi_axes.prod(-1)

    def boundary(self, points: int = 100) -> Float[AnyArray, "... points 2"]:
        """A closed curve round it."""
        xp, turn = namespace(*self), np.linspace(0, 2 * np.pi, points)
        with jax.numpy_rank_promotion("allow"):
            major, minor = self.semi_axes[..., :1], self.semi_axes[..., 1:]
            z = xp.exp(1j * self.angle)[..., None] * (
                major * np.cos(turn) + 1j * minor * np.sin(turn)
            )
            return self.centre[..., None, :] + xp.stack([z.real, z.imag], axis=-1)


def joint_fall(level: AnyArray) -> AnyArray:
    """How far the log-likelihood falls to the edge of a region in two parameters."""
    return -namespace(level).log(reference.outside(level))


class Errors:
    """For a result that has a `layout`, a `_centre` and a `_spread`, which may be batches."""

    layout: Layout
    code: AnyArray

    @property
    def _centre(self) -> AnyArray:
        raise NotImplementedError

    @property
    def _spread(self) -> Spread:
        raise NotImplementedError

    def _params(self, x: AnyArray) -> PyTree:
        return self.layout.unravel(x)

    @property
    def stderr(self) -> PyTree:
        """Shaped like the parameters. It is infinite for one that nothing constrains."""
        return self.layout.unravel(self._spread.stderr)

    @property
    def covariance(self) -> Matrix:
        """``covariance["a", "b"]``, or ``covariance.to_array(names)``."""
        return Matrix(self._spread.covariance, self.layout)

    @property
    def correlation(self) -> Matrix:
        return Matrix(self._spread.correlation, self.layout)

    @property
    def unconstrained(self) -> tuple[str, ...]:
        """The parameters whose error is infinite; for a batch, in any of its members."""
        found = np.asarray(self._spread.unconstrained).reshape(-1, self.layout.size).any(axis=0)
        return tuple(self.layout.labels[i] for i in self.layout.printed() if found[i])

    def derive(self, function: Callable[[PyTree], PyTree]) -> "Derived":
        """``function(params)``, with its errors to first order: J C J' for its Jacobian J."""
        values, jacobian, layout = self._linearised(function)
        return Derived(self.code, values, self._spread.through(jacobian), layout)

    def ellipse(self, first: str, second: str, level: float = 0.95) -> Ellipse:
        """The joint region of two parameters, with the others marginalised."""
        entries = np.array([self._entry(first), self._entry(second)])
        matrix = self._spread.covariance[..., entries[:, None], entries]
        xp, a, b, c = namespace(matrix), matrix[..., 0, 0], matrix[..., 0, 1], matrix[..., 1, 1]
        with np.errstate(invalid="ignore"):
            major = 0.5 * (a + c) + xp.hypot(0.5 * (a - c), b)
            # Not by subtraction, as the two may be in very different units.
            variances = xp.stack([major, xp.maximum(a * c - b * b, 0) / major], axis=-1)
            variances = xp.where(xp.isinf(a + c)[..., None], np.inf, variances)
            semi_axes = xp.sqrt(2 * joint_fall(level) * variances)
            return Ellipse(self._centre[..., entries], semi_axes, 0.5 * xp.arctan2(2 * b, a - c))

    def _entry(self, name: str) -> int:
        entries = np.ravel(self.layout.entries(name))
        if entries.size != 1:
            label = self.layout.labels[entries[0]]
            raise ValueError(f"This needs one number, such as {label!r}, but {name!r} is an array.")
        return int(entries[0])

    def _linearised(self, function: Callable[[PyTree], PyTree]) -> tuple[Array, Array, Layout]:
        """A function's flat values and Jacobian at the centre, and their layout."""
        layouts: list[Layout] = []

        def flat(x: Array) -> tuple[Array, Array]:
            values = flattened(call("function", function, self._params(x)), layouts)
            return values, values

        both = jnp.vectorize(jax.jacfwd(flat, has_aux=True), signature="(n)->(m,n),(m)")
        jacobian, values = staged(both, self._centre)
        return values, jacobian, layouts[0]

    def _rows(self, *remarks: Callable[[int], str]) -> tuple[list[list[str]], list[str]]:
        """Each parameter's name, value and error, and a note if they are too many to show."""
        centre, errors = np.asarray(self._centre), np.asarray(self._shown_errors())
        rows = [
            [self.layout.labels[i], rounded(centre[i], errors[i]), rounded(errors[i], errors[i])]
            + [remark(i) for remark in remarks]
            for i in self.layout.printed()[:MOST_ROWS]
        ]
        rest = self.layout.size - MOST_ROWS
        return rows, [f"{rest} more parameters are not shown."] * (rest > 0)

    def _shown_errors(self) -> AnyArray:
        return self._spread.stderr


def flattened(values: PyTree, layouts: list[Layout]) -> Array:
    """What a user's function returned, as one vector. Its layout is added to the list."""
    tree = jax.tree.map(lambda leaf: jnp.asarray(as_float(leaf)), values)
    layouts.append(Layout.of(tree, written=values, root="value"))
    return layouts[-1].ravel(tree)


class Derived(Errors, Tabulated, Result):
    """A function of the parameters: its ``value``, ``stderr`` and ``covariance``."""

    values: AnyArray
    spread: Spread
    layout: Layout = eqx.field(static=True)

    @property
    def value(self) -> PyTree:
        return self.layout.unravel(self.values)

    @property
    def _centre(self) -> AnyArray:
        return self.values

    @property
    def _spread(self) -> Any:
        return self.spread

    def table(self) -> Table:
        if not self.single:
            return Table("Derived quantities, traced or in a batch", [], [])
        return Table(f"Derived: {self.verdict}", ["", "value", "stderr"], *self._rows())
