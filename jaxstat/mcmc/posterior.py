"""The result of `js.sample`."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from jaxstat.mcmc import summary, verdict
from jaxstat.mcmc.chains import Runner
from jaxstat.mcmc.convergence import blocks
from jaxstat.mcmc.kernel import Kernel
from jaxstat.mcmc.recording import Continuation, record, steps_taken
from jaxstat.mcmc.supervisor import Outcome, judge
from jaxstat.model import FlatModel, Model
from jaxstat.model.simulation import Simulator, check_simulable, simulate
from jaxstat.model.tracing import call
from jaxstat.runtime.arrays import AnyArray, is_traced, namespace, to_host, whole_number
from jaxstat.runtime.circles import Circles
from jaxstat.runtime.driver import supervised
from jaxstat.runtime.estimate import Estimate
from jaxstat.runtime.keys import as_key
from jaxstat.runtime.layout import Layout
from jaxstat.runtime.matrix import Matrix
from jaxstat.runtime.precision import float_dtype, matmul
from jaxstat.runtime.status import Result, Status
from jaxstat.runtime.table import MOST_ROWS, Table, Tabulated

_BATCH = 128


class Posterior(Tabulated, Result):
    """Draws from a posterior, with the checks that they passed or failed.

    Attributes:
        stats: the sampler's statistics for each draw, shaped ``(chains, draws)``.
        notes: what is doubtful, and what to do about it.
    """

    leaves: list[AnyArray]
    stats: dict[str, AnyArray]
    layout: Layout = eqx.field(static=True)
    notes: tuple[str, ...] = eqx.field(static=True)
    circles: Circles | None = None
    flat: FlatModel | None = None
    continuation: Continuation | None = None

    @classmethod
    def of(cls, outcome: Outcome, flat: FlatModel) -> "Posterior":
        recording, diagnosis, circles = outcome
        notes = verdict.explain(diagnosis, flat.layout, recording.stats)
        leaves, stats = jax.device_put(recording.leaves, may_alias=True), recording.stats
        code = namespace(diagnosis.code).asarray(diagnosis.code)
        return cls(code, leaves, stats, flat.layout, notes, circles, flat, recording.continuation)

    @property
    def draws(self) -> PyTree:
        """Shaped like the parameters, with leading axes ``(chains, draws)``."""
        return jax.tree.unflatten(self.layout.structure, self.leaves)

    @property
    def model(self) -> Model:
        return self._flat().model

    @property
    def kernel(self) -> Kernel:
        """The kernel as warm-up tuned it. It acts on the coordinates that the chains move in."""
        return self._continuation().plan.kernel

    @property
    def thin(self) -> AnyArray:
        """The transitions from one draw to the next."""
        return self._continuation().plan.thin

    @property
    def mean(self) -> PyTree:
        """Shaped like the parameters. A periodic parameter's is circular."""
        return self.layout.unravel(self._mean())

    @property
    def sd(self) -> PyTree:
        """Shaped like the parameters."""
        return self.layout.unravel(self._each(summary.sd))

    @property
    def covariance(self) -> Matrix:
        """``covariance["a", "b"]``, or ``covariance.to_array(names)``."""
        x = jnp.concatenate([summary.centred(block) for block in self._blocks()])
        x = x.reshape(self.layout.size, -1)
        return Matrix(matmul(x, x.T) / (x.shape[1] - 1), self.layout)

    def summary(self, quantiles: Sequence[float] = summary.QUANTILES) -> summary.Summary:
        """Each parameter's mean, sd, quantiles, Monte Carlo errors, ESS and R-hat.

        A periodic parameter is unwrapped round its circular mean, so its quantiles may pass an
        end of its interval.
        """
        parts = [summary.statistics(block, quantiles) for block in self._blocks()]
        columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        return summary.Summary(
            self.layout, columns | {"mean": self._mean()}, self._title(), self.notes
        )

    def expectation(self, function: Callable[[PyTree], PyTree]) -> Estimate:
        """The posterior mean of ``function(params)``, with its Monte Carlo standard error."""
        derived = self.derive(function)
        errors = derived._each(summary.mean_error)
        return Estimate(derived.code, derived._mean(), errors, derived.layout, derived.notes)

    def derive(self, function: Callable[[PyTree], PyTree]) -> "Posterior":
        """The posterior of ``function(params)``, which returns any pytree of arrays."""
        values = self._map(lambda x, _: call("function", function, self._params(x)))
        example = jax.eval_shape(lambda tree: jax.tree.map(lambda x: x[0, 0], tree), values)
        leaves = [leaf.astype(float_dtype()) for leaf in jax.tree.leaves(values)]
        layout, code, notes = Layout.of(example, root="value"), self.code, self.notes
        if not is_traced(leaves) and not all(np.isfinite(leaf).all() for leaf in leaves):
            code = code | np.int32(Status.NOT_FINITE)
            notes = (*notes, "The function is not finite at some draws.")
        return Posterior(code, leaves, self.stats, layout, notes)

    def predict(self, data: Any = None, *, key: Any, simulate: Simulator | None = None) -> PyTree:
        """New observations, one set for each draw, with leading axes ``(chains, draws)``.

        Args:
            data: what the likelihood needs, without the observed entries. By default, the data
                that were fitted, which gives replicates of them.
            key: an integer or a JAX key.
            simulate: a function of ``(params, data, key)``, for a likelihood that gives only
                terms, or that reads the entry which it predicts.
        """
        fitted = self._flat()
        flat = fitted if data is None else FlatModel(fitted.model, data)
        self._check_single()
        if simulate is None:
            check_simulable(flat, fitted)
        # A new partial has the user's own function traced afresh.
        custom = simulate and functools.partial(simulate)
        draws = Posterior(self.code, self.leaves, {}, self.layout, ())
        return _predict(draws, flat, as_key(key), custom)

    def extend(self, draws: int, *, progress: bool = True) -> "Posterior":
        """This posterior with ``draws`` more in each chain, as if the run had never stopped."""
        draws, old = whole_number("draws", draws, 1), self._continuation()
        with supervised((old, self.leaves), progress) as driver:
            earlier, (_, plan, chains, trail) = (self.leaves, self.stats), old
            if driver is not None:
                earlier, plan, chains, trail = to_host((earlier, plan, chains, trail))
            steps = steps_taken(earlier[1], plan) if driver else 1.0
            runner = Runner(old.density, plan, chains, driver)
            new = record(runner, self.layout, plan, chains, draws, steps, trail)
            leaves, stats = jax.tree.map(
                lambda *parts: namespace(*parts).concatenate(parts, axis=1),
                earlier,
                (new.leaves, new.stats),
            )
            outcome = judge(new._replace(leaves=leaves, stats=stats), self.circles, self._flat())
        posterior = Posterior.of(outcome, self._flat())
        if driver is not None:
            verdict.report(posterior, posterior.notes)
        return posterior

    def __reduce__(self) -> tuple[Any, ...]:
        # Functions and traced programs cannot be pickled, so the model and the sampler stay behind.
        fields = self.code, self.leaves, self.stats, self.layout, self.notes, self.circles
        return Posterior, fields

    def __deepcopy__(self, memo: Any = None) -> "Posterior":
        return self

    __copy__ = __deepcopy__

    def table(self) -> Table:
        if is_traced(self.code) or np.ndim(self.code):
            return Table(f"Posteriors, traced or in a batch of shape {np.shape(self.code)}", [], [])
        if self.layout.size <= MOST_ROWS:
            return self.summary().table()
        # Printing must stay quick, so only the rows that are shown are computed.
        entries, flat = self.layout.printed()[:MOST_ROWS], self._host_leaves()
        shown = np.stack([self.layout.column(flat, entry) for entry in entries], axis=-1)
        circles = None if self.circles is None else jax.tree.map(lambda x: x[entries], self.circles)
        x = np.concatenate(list(blocks([shown], circles)))
        rest = f"{self.layout.size - MOST_ROWS} more parameters are in .summary()."
        labels = [self.layout.labels[entry] for entry in entries]
        columns = summary.statistics(x, summary.QUANTILES)
        return summary.as_table(self._title(), labels, columns, (rest, *self.notes))

    def _title(self) -> str:
        chains, draws = self.leaves[0].shape[:2]
        method = "" if self.continuation is None else f" by {type(self.kernel).__name__}"
        diverged = int(np.sum(np.asarray(self.stats.get("diverging", 0))))
        remark = f", {diverged} divergent" if diverged else ""
        return f"Posterior{method}, {chains} x {draws} draws{remark}: {self.verdict}"

    def _check_single(self) -> None:
        if np.ndim(self.code):
            raise ValueError("This is a batch of posteriors. Use jax.vmap, or pick one out of it.")

    def _host_leaves(self) -> list[AnyArray]:
        self._check_single()
        return self.leaves if is_traced(self.leaves) else to_host(self.leaves)

    def _blocks(self) -> Iterator[AnyArray]:
        return blocks(self._host_leaves(), self.circles)

    def _each(self, statistic: Callable[[AnyArray], AnyArray]) -> AnyArray:
        """A statistic of each entry of the flat vector, from its draws."""
        parts = [statistic(block) for block in self._blocks()]
        return namespace(*parts).concatenate(parts)

    def _mean(self) -> AnyArray:
        mean = self._each(summary.mean)
        if self.circles is None:
            return mean
        circular = self.circles.mean(self.layout.join(self._host_leaves()))
        return namespace(circular).where(self.circles.periods > 0, circular, mean)

    def _params(self, x: AnyArray) -> PyTree:
        if self.flat is None:
            return self.layout.unravel(x)
        return self.flat.model.prior.assemble(self.layout.split(x))

    def _map(self, function: Callable[[AnyArray, AnyArray], PyTree]) -> PyTree:
        """``function(x, index)`` of each draw, a batch at a time so that memory stays bounded."""
        self._check_single()
        shape = self.leaves[0].shape[:2]
        flat = [leaf.reshape(-1, *leaf.shape[2:]) for leaf in self.leaves]
        values = jax.lax.map(
            lambda draw: function(self.layout.join(draw[0]), draw[1]),
            (flat, np.arange(len(flat[0]))),
            batch_size=_BATCH,
        )
        return jax.tree.map(lambda x: x.reshape(shape + x.shape[1:]), values)

    def _flat(self) -> FlatModel:
        if self.flat is None:
            raise ValueError("This needs the model, which a derived or unpickled posterior lacks.")
        return self.flat

    def _continuation(self) -> Continuation:
        if self.continuation is None:
            raise ValueError(
                "This needs the sampler, which a derived or unpickled posterior lacks."
            )
        return self.continuation


@functools.partial(jax.jit, static_argnames="custom")
def _predict(draws: Posterior, flat: FlatModel, key: Any, custom: Simulator | None) -> PyTree:
    return draws._map(lambda x, i: simulate(flat, x, jax.random.fold_in(key, i), custom))
