"""A Fisher matrix with named parameters, and its algebra."""

from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import PyTree

from jaxstat.dist.eager import broadcasting
from jaxstat.forecasting.algebra import joined, marginal, needed, part, prior_precision
from jaxstat.likelihood.errors import Errors
from jaxstat.optimize.minimum import implicit
from jaxstat.runtime.arrays import AnyArray, as_float, is_traced, namespace
from jaxstat.runtime.layout import Layout, path_name
from jaxstat.runtime.linalg import constant, diagonal, product, square_root
from jaxstat.runtime.matrix import Matrix
from jaxstat.runtime.spread import Spread
from jaxstat.runtime.status import Result, Status, flag
from jaxstat.runtime.table import Table, Tabulated, listed

_MOST_DIRECTIONS = 4


class Forecast(Errors, Tabulated, Result):
    """The errors that an experiment would have: the inverse of its Fisher matrix.

    A direction that nothing constrains is an answer, not a failure: the parameters along it have
    infinite errors, and ``ok`` stays true. Forecasts add, by parameter name.

    Attributes:
        total: the Fisher matrix, with the priors.
        growth: the part of it that grows with the number of observations, for one of them; None
            once parameters have been marginalised.
        n: that number.
        errors: the Monte Carlo error of each entry, if it was simulated.
    """

    values: AnyArray
    total: AnyArray
    growth: AnyArray
    n: AnyArray
    errors: AnyArray
    layout: Layout = eqx.field(static=True)

    @classmethod
    def from_fisher(
        cls, fisher: ArrayLike, names: Sequence[str], at: ArrayLike | None = None
    ) -> "Forecast":
        """From a matrix, or a batch of them, whose rows are these parameters.

        Example:
            >>> forecast = js.Forecast.from_fisher([[1, 1], [1, 1]], ["a", "b"])
            >>> forecast.unconstrained
            ('a', 'b')
            >>> round(float(forecast.derive(lambda p: p["a"] + p["b"]).stderr), 6)
            1.0
        """
        matrix, size = as_float(fisher), len(names)
        if matrix.shape[-2:] != (size, size) or len(set(names)) != size:
            raise ValueError(
                f"A matrix of shape {matrix.shape} needs one distinct name for each row."
            )
        if not is_traced(matrix):
            matrix = np.asarray(matrix)
            scale = np.sqrt(abs(diagonal(matrix)))
            if (abs(matrix - matrix.mT) > 1e-5 * scale[..., None] * scale[..., None, :]).any():
                raise ValueError("A Fisher matrix must be symmetric.")
        # Values that were not given are unknown, and no other forecast can disagree with them.
        values = as_float(np.nan if at is None else at)
        values = namespace(values).broadcast_to(values, matrix.shape[:-1])
        layout = Layout.of(dict.fromkeys(names, 0.0))
        order = np.array([list(names).index(label) for label in layout.labels])
        matrix = 0.5 * (matrix + matrix.mT)[..., order[:, None], order]
        found = cls.of(values[..., order], matrix, matrix, as_float(1), 0 * matrix, layout)
        if found.single and not found.ok:
            raise ValueError("A Fisher matrix must be finite, and have no negative eigenvalue.")
        return found

    @classmethod
    def of(cls, values: AnyArray, total: AnyArray, *rest: Any) -> "Forecast":
        valid = namespace(total).isfinite(Spread.of(constant(total)).finite).all((-2, -1))
        return cls(flag(~valid, Status.NOT_FINITE), values, total, *rest)

    @property
    def at(self) -> PyTree:
        """The parameters that this is for."""
        return self.layout.unravel(self.values)

    @property
    def fisher(self) -> Matrix:
        return Matrix(self.total, self.layout)

    @property
    def fisher_stderr(self) -> Matrix:
        """The Monte Carlo error of a simulated Fisher matrix; 0 for an exact one."""
        return Matrix(self.errors, self.layout)

    @property
    def directions(self) -> list[dict[str, float]]:
        """The moves of the parameters that nothing constrains, each with a first weight of 1."""
        spread, labels = self._spread, self.layout.labels
        if not self.single:
            raise ValueError("This is a batch of forecasts. Pick one out of it.")
        order = [i for i in self.layout.printed() if spread.unconstrained[i]]
        scale = np.where(spread.scale > 0, spread.scale, abs(spread.blind).max(-1))[order]
        rows, found = np.asarray(spread.blind)[order].T / scale, list[Any]()
        # Row reduction leaves each direction with as few parameters as it can have.
        for i in range(len(order)):
            if abs(rows[:, i]).max() > 1e-5:
                pivot = rows[abs(rows[:, i]).argmax()]
                pivot = pivot / pivot[i]
                rows = rows - np.outer(rows[:, i], pivot)
                found = [(j, row - row[i] * pivot) for j, row in found] + [(i, pivot)]
        return [
            {
                labels[order[k]]: float(x * scale[k] / scale[j])
                for k, x in enumerate(row)
                if abs(x) > 1e-5
            }
            for j, row in found
        ]

    @broadcasting
    def with_priors(self, priors: dict[str, Any]) -> "Forecast":
        """With independent Gaussian priors: by name, a standard deviation or a normal law."""
        total = self.total
        for path, prior in jax.tree.leaves_with_path(priors, lambda x: not isinstance(x, dict)):
            name = path_name(path)
            picks = np.eye(self.layout.size)[np.ravel(self.layout.entries(name))]
            total = total + as_float(
                product(product(picks.T, prior_precision(name, prior, len(picks))), picks)
            )
        return Forecast.of(self.values, total, self.growth, self.n, self.errors, self.layout)

    def fix(self, *names: str) -> "Forecast":
        """Without these parameters, taken as known exactly."""
        layout, kept = self._without(names)
        block = (..., kept[:, None], kept)
        growth = None if self.growth is None else self.growth[block]
        parts = self.total[block], growth, self.n, self.errors[block], layout
        return Forecast.of(self.values[..., kept], *parts)

    def marginalize(self, *names: str) -> "Forecast":
        """Without these parameters, whose uncertainty stays in the errors of the rest."""
        layout, kept = self._without(names)
        gone = np.setdiff1d(np.arange(self.layout.size), kept)
        order = np.concatenate([kept, gone])
        total = marginal(self.total[..., order[:, None], order], len(kept))
        errors = self.errors[..., kept[:, None], kept]
        return Forecast.of(self.values[..., kept], total, None, self.n, errors, layout)

    @broadcasting
    def transform(self, function: Callable[[PyTree], PyTree]) -> "Forecast":
        """In the new parameters ``function(params)``. If they are fewer, others are unknown."""
        values, jacobian, layout = self._linearised(function)
        xp, (count, size) = namespace(jacobian, self.total), jacobian.shape[-2:]
        sizes = constant(diagonal(self.total))
        scale = xp.where(sizes > 0, sizes, 1) ** -0.5
        scaled = jacobian * scale[..., None, :]
        lengths = constant(abs(scaled).max(-1, keepdims=True))
        with np.errstate(all="ignore"):
            scaled = scaled / lengths
        if not is_traced(scaled) and (
            count > size
            or not np.isfinite(scaled).all()
            or (np.linalg.matrix_rank(scaled) < count).any()
        ):
            raise ValueError(
                "The new parameters must be independent, smooth functions of the old, at known "
                "values of those. For the errors of any other functions, use derive()."
            )
        # Any other coordinates will do to complete them.
        others = xp.linalg.qr(constant(scaled).mT, mode="complete")[0].mT[..., count:, :]
        back = scale[..., None] * xp.linalg.inv(xp.concatenate([scaled, others], axis=-2))
        back = back / xp.concatenate([lengths, xp.ones_like(others[..., :1])], axis=-2).mT

        def carried(matrix: AnyArray) -> AnyArray:
            sizes = diagonal(product(product(abs(back).mT, abs(matrix)), abs(back)))
            return marginal(product(product(back.mT, matrix), back), count, sizes)

        growth = carried(self.growth) if count == size and self.growth is not None else None
        errors = square_root(product(product(back.mT**2, self.errors**2), back**2))
        return Forecast.of(
            values, carried(self.total), growth, self.n, errors[..., :count, :count], layout
        )

    @broadcasting
    def __add__(self, other: "Forecast") -> "Forecast":
        """Two independent experiments together. A prior that both hold is counted twice."""
        if not isinstance(other, Forecast):
            return NotImplemented
        layout = self.layout if self.layout == other.layout else joined(self.layout, other.layout)
        parts, xp = [], namespace(self.values, self.total, other.values, other.total)
        for one in self, other:
            picks = as_float(np.array(layout.labels)[:, None] == np.array(one.layout.labels))
            place = picks.argmax(axis=1)
            values = xp.where(picks.any(axis=1), one.values[..., place], np.nan)
            growth = None if one.growth is None else one.growth * one.n[..., None, None]
            matrices = one.total, growth, one.errors**2
            parts.append(
                (values, *jax.tree.map(lambda x, p=picks: product(product(p, x), p.T), matrices))
            )
        (first, second), totals, growths, squares = zip(*parts, strict=True)
        values = xp.where(xp.isnan(first), second, first)
        growth = None if any(x is None for x in growths) else sum(growths)
        found = Forecast.of(
            values, sum(totals), growth, as_float(1), square_root(sum(squares)), layout
        )
        apart = abs(first - second) > 1e-6 * abs(first) + 1e-6 * abs(second)
        if not is_traced(apart) and apart.any():
            names = [
                layout.labels[i] for i in np.flatnonzero(apart.reshape(-1, layout.size).any(axis=0))
            ]
            raise ValueError(f"These forecasts are for different values of {listed(names)}.")
        return eqx.tree_at(
            lambda x: x.code, found, found.code | flag(apart.any(-1), Status.NOT_FINITE)
        )

    def __radd__(self, other: Any) -> "Forecast":
        return self if isinstance(other, int) and other == 0 else NotImplemented

    @broadcasting
    def observations_needed(self, name: str, sigmas: float = 5.0, null: float = 0.0) -> AnyArray:
        """The ``n`` at which a parameter is ``sigmas`` standard errors from ``null``.

        It is 0 if the priors are enough, and infinite if no number of observations would be.
        """
        if self.growth is None:
            raise ValueError(
                "Once parameters are marginalised, the data's information cannot be told from the "
                "priors'. Ask before marginalising: the errors are the same."
            )
        entry, growth = self._entry(name), self.growth
        prior = self.total - self.n[..., None, None] * growth
        xp = namespace(prior, self.values)
        prior = xp.where(abs(prior) <= 8 * np.finfo(prior.dtype).eps * abs(self.total), 0, prior)
        wanted = ((self.values[..., entry] - null) / sigmas) ** 2
        if not is_traced(wanted) and np.isnan(wanted).any():
            raise ValueError(
                f"This needs the value of {name!r}: pass at= when making the forecast."
            )
        n = needed(constant(growth), constant(prior), constant(wanted), entry)
        if not is_traced(n):
            return n[()]

        def follow(n: AnyArray, growth: AnyArray, prior: AnyArray, wanted: AnyArray) -> AnyArray:
            root = (n > 0) & (n < np.inf)

            def excess(log_n: AnyArray) -> AnyArray:
                variance = Spread.of(jnp.exp(log_n[0]) * growth + prior).finite[entry, entry]
                return jnp.where(root, wanted - variance, log_n)

            return jnp.where(
                root, jnp.exp(implicit(excess, jnp.log(jnp.where(root, n, 1))[None])[0]), n
            )

        return jnp.vectorize(follow, signature="(),(d,d),(d,d),()->()")(n, growth, prior, wanted)

    def table(self) -> Table:
        if not self.single:
            return Table(f"Forecasts, traced or in a batch of shape {np.shape(self.code)}", [], [])
        rows, notes = self._rows()
        for direction in self.directions[:_MOST_DIRECTIONS]:
            moves = listed([f"{name} {weight:+.3g}" for name, weight in direction.items()])
            along = listed(list(direction)) if len(direction) == 1 else f"the direction ({moves})"
            notes.append(f"Nothing constrains {along}.")
        if (errors := diagonal(self.errors)).any():
            share = np.max(errors[errors > 0] / diagonal(self.total)[errors > 0])
            notes.append(f"The Fisher matrix is simulated, with errors of up to {share:.1%}.")
        return Table(f"Forecast: {self.verdict}", ["", "at", "stderr"], rows, notes)

    @property
    def _centre(self) -> AnyArray:
        return self.values

    @property
    def _spread(self) -> Spread:
        return Spread.of(self.total)

    def _without(self, names: Sequence[str]) -> tuple[Layout, np.ndarray]:
        kept = np.ones(self.layout.size, bool)
        for name in names:
            kept[self.layout.entries(name)] = False
        if not kept.any():
            raise ValueError("At least one parameter must be left.")
        return part(self.layout, kept)
