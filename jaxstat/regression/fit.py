"""What every fitted regression offers: coefficients, errors, predictions and updates."""

import abc
from typing import Any, Self

import equinox as eqx
import numpy as np
from jaxtyping import Float

from jaxstat import dist
from jaxstat.dist import reference
from jaxstat.regression.core import Plan, State, absorb
from jaxstat.regression.inputs import Columns, check_finite, is_pandas, read_more, row_labels
from jaxstat.regression.noise import KNOWN, Noise, Observations, noise_argument
from jaxstat.regression.prediction import Prediction, central_interval
from jaxstat.regression.priors import Belief
from jaxstat.regression.supervisor import explain, supervise
from jaxstat.runtime.arrays import AnyArray, namespace, replace, to_host
from jaxstat.runtime.linalg import length, product, upper_factor
from jaxstat.runtime.matrix import Matrix
from jaxstat.runtime.module import Module
from jaxstat.runtime.status import Result
from jaxstat.runtime.table import Table, Tabulated

Vector = Float[AnyArray, "... k"]


class Regression(Tabulated, Result, Module):
    """The base of `LeastSquares` and `BayesianRegression`.

    Values for each coefficient are arrays in the order of ``names``, or pandas Series if the
    design was a DataFrame.
    """

    state: State
    belief: Belief | None
    # The sigma that all rows share, which new rows then have too.
    shared_sigma: AnyArray | None
    # The fitted values and the residuals.
    per_row: tuple[AnyArray, AnyArray] | None
    columns: Columns = eqx.field(static=True)
    plan: Plan = eqx.field(static=True)
    # The argument that described the noise, unless all rows share one.
    described_by: str | None = eqx.field(static=True)

    @property
    @abc.abstractmethod
    def df(self) -> AnyArray | None:
        """The degrees of freedom of the coefficients' t law; None where their law is normal."""

    @abc.abstractmethod
    def _summary(self) -> Table: ...

    def _errors(self, scales: AnyArray, axes: int = 1) -> AnyArray:
        """Standard errors, from their laws' scales, which have these axes beyond a batch's."""
        return scales

    @property
    def names(self) -> tuple[str, ...]:
        return self.columns.names

    @property
    def observations(self) -> AnyArray:
        """The number of rows fitted, without any of weight 0."""
        return self.state.count.astype(int)

    @property
    def coefficients(self) -> Any:
        return self.columns.label(self._estimates)

    @property
    def stderr(self) -> Any:
        """The coefficients' standard errors; under a prior, their posterior deviations."""
        return self.columns.label(self._errors(self._scales))

    @property
    def covariance(self) -> Matrix:
        root = self._errors(self._root, axes=2)
        with np.errstate(invalid="ignore"):
            return Matrix(product(root, root.mT), self.columns.layout)

    @property
    def sigma(self) -> AnyArray | None:
        """The size of the noise at weight 1, given or estimated. None if each row has its own."""
        if not self.plan.known:
            return self.state.level
        return self.shared_sigma

    @property
    def fitted(self) -> Float[AnyArray, "... n"]:
        """X times the coefficients."""
        return self._kept()[0]

    @property
    def residuals(self) -> Float[AnyArray, "... n"]:
        """y less the fitted values, not weighted."""
        return self._kept()[1]

    def interval(self, name: str | None = None, level: float = 0.95) -> tuple[Any, Any]:
        """The central interval of one coefficient, or of them all, as (low, high)."""
        low, high = central_interval(self._estimates, self._scales, self.df, level)
        if name is None:
            return self.columns.label(low), self.columns.label(high)
        entry = self.columns.layout.entries(str(name))
        return low[..., entry][()], high[..., entry][()]

    def predict(self, X: Any, **noise: Any) -> Prediction:
        """The mean at new rows, with intervals for it and for new observations.

        Where the fitted rows differ in their noise, an observation's interval needs that of the
        new rows: give it by the keywords of `linear`.

        Example:
            >>> fit = js.regression.linear([0, 1, 2, 3], [1, 3, 5, 7], intercept=True, sigma=0.5)
            >>> fit.predict([10]).mean.round(9)
            array([21.])
        """
        return self._predicted(*self._new_rows(X, noise))

    def predictive(self, X: Any, *, joint: bool = False, **noise: Any) -> dist.Distribution:
        """The law of a new observation at each row: normal, or t if the noise was inferred.

        They share the error of the coefficients, which ``joint=True`` keeps: it gives one law for
        the whole vector.
        """
        design, new = self._new_rows(X, noise)
        prediction = self._predicted(design, new)
        scale, df = prediction.observation_scale, self.df
        if new is None or not joint:
            return reference.student(df if df is None else df[..., None], prediction.mean, scale)
        shared = product(design, self._root)
        xp = namespace(shared, scale)
        if new.triangle is None:
            own = xp.einsum("...i,ij->...ij", prediction.noise, np.eye(len(design)))
        else:
            own = xp.einsum("...,ij->...ij", self.state.level, new.triangle)
        factor = upper_factor(xp.concatenate([shared, own], axis=-1).mT).mT
        if df is None:
            return dist.MultivariateNormal(prediction.mean, scale_tril=factor)
        return dist.MultivariateStudentT(df, prediction.mean, factor)

    def update(self, X: Any, y: Any, **noise: Any) -> Self:
        """The fit of the earlier rows and these, at a cost that depends only on these.

        The new rows' noise is independent of the earlier rows', and is described by the keywords
        of `linear`. The result is `compact`.

        Example:
            >>> fit = js.regression.linear([1, 1], [2, 4])
            >>> fit.update([1], [9]).coefficients.round(9)
            array([5.])
        """
        if np.ndim(self.code):
            raise ValueError("This is a batch of fits. Update each of them, under jax.vmap.")
        kind, value = self._noise_argument(noise)
        if kind is None and self.described_by is not None:
            raise ValueError(
                f"The earlier rows have {self.described_by}=, so the new ones need it."
            )
        design = read_more(X, self.columns)
        observations = Observations.read(_as_rows(X, design), design, y, self.columns, kind, value)
        state = absorb(observations, self.belief, self.state, self.plan)
        supervise(state, self.columns, self.plan)
        updated = replace(self, state=state, code=state.code, per_row=None)
        if any(value is not None for value in noise.values()):
            return replace(updated, shared_sigma=None, described_by=self.described_by or kind)
        return updated

    def compact(self) -> Self:
        """The fit without its residuals and fitted values, as a ``lax.scan`` of updates needs."""
        return replace(self, per_row=None)

    def summary(self) -> Table:
        """The table that the fit prints as."""
        if np.ndim(self.code):
            title = f"{np.sum(self.ok)} of {np.size(self.code)} regressions are ok"
            return Table(title, [], [], ["To print one: jax.tree.map(lambda x: x[i], fits)."])
        host = to_host(self)
        with np.errstate(all="ignore"):
            table = host._summary()
        notes = [*table.notes, *explain(host.state, self.columns, self.plan)]
        title = f"{table.title} of {self.columns.response}: {self.verdict}"
        return Table(title, table.headers, table.rows, notes)

    def table(self) -> Table:
        return self.summary()

    @property
    def _estimates(self) -> Vector:
        return self.state.solution.coefficients[..., 0].copy()

    @property
    def _root(self) -> Float[AnyArray, "... k k"]:
        """A square root of the scale matrix of the coefficients' law."""
        return self.state.solution.root * self.state.level[..., None, None]

    @property
    def _scales(self) -> Vector:
        return length(self._root)

    def _kept(self) -> tuple[AnyArray, AnyArray]:
        if self.per_row is None:
            raise ValueError(
                "An updated or compact fit keeps no rows. For fitted values use "
                "fit.predict(X).mean, and for residuals subtract that from y."
            )
        return self.per_row

    def _noise_argument(self, noise: dict[str, Any]) -> tuple[str | None, Any]:
        allowed = KNOWN if self.plan.known else ("weights", "relative_covariance")
        kind, value = noise_argument(**noise)
        if kind is not None and kind not in allowed:
            raise TypeError(
                f"The size of this fit's noise is {'' if self.plan.known else 'un'}known, so new "
                f"rows take {allowed[0]}= or {allowed[1]}=, and not {kind}=."
            )
        if kind is None and self.shared_sigma is not None:
            return "sigma", self.shared_sigma
        return kind, value

    def _new_rows(self, X: Any, noise: dict[str, Any]) -> tuple[AnyArray, Noise | None]:
        design, (kind, value) = read_more(X, self.columns), self._noise_argument(noise)
        check_finite("X", design, self.names, row_labels(_as_rows(X, design), **noise))
        if kind is None and self.described_by is not None:
            return design, None
        if self.shared_sigma is not None and value is self.shared_sigma:
            # A batch of fits has a batch of these.
            return design, Noise(1 / self.shared_sigma[..., None])
        return design, Noise.read(kind, value, len(design))

    def _predicted(self, design: AnyArray, noise: Noise | None) -> Prediction:
        mean = product(self._estimates, design.T)
        scale, level = length(product(design, self._root)), self.state.level[..., None]
        own = None if noise is None else noise.scales()
        if own is not None:
            own = level * namespace(own).broadcast_to(own, scale.shape)
        return Prediction(mean, self._errors(scale), scale, own, self.df)


def _as_rows(X: Any, design: AnyArray) -> Any:
    """X, unless it is one row as a Series, whose index then labels columns."""
    return None if is_pandas(X) and X.ndim == 1 and len(design) == 1 else X
