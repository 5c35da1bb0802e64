"""Simulation-based calibration (Cook, Gelman and Rubin 2006; Talts and others 2018)."""

import warnings
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array, Float, PyTree

from jaxstat.dist import reference
from jaxstat.mcmc import Posterior, sample
from jaxstat.model import FlatModel, Model
from jaxstat.model.flat import Natural
from jaxstat.model.simulation import Simulator, check_simulable, merged, replicate
from jaxstat.runtime.arrays import AnyArray, is_eager, whole_number
from jaxstat.runtime.calls import run, staged
from jaxstat.runtime.devices import map_many
from jaxstat.runtime.keys import Seed, as_key, as_seed
from jaxstat.runtime.layout import Layout
from jaxstat.runtime.status import InferenceError, InferenceWarning, Result, Status, announce, flag
from jaxstat.runtime.table import MOST_ROWS, Table, Tabulated, listed

# A right model is called wrong this often.
_FALSE_ALARMS = 0.001
_MOST_PRIOR_DRAWS, _DOUBTFUL_SHARE = 100_000, 0.05
_ADVICE = {
    Status.MISCALIBRATED: (
        "The ranks of {names} are not uniform, so the posterior does not describe these data: the "
        "likelihood or the prior differs from what simulated them, or the sampler is at fault."
    ),
    Status.NOT_CONVERGED: (
        "The posteriors of {doubtful} injections failed their checks. Look at one with js.recover."
    ),
}


class Calibration(Tabulated, Result):
    """Where each injection's truth fell in its posterior. For a right model, that is uniform.

    Attributes:
        places: the posterior probability below the truth, for each injection. Its columns are the
            parameters' entries, and last the log-likelihood, which shows a posterior that ignores
            the data.
        codes: each injection's own status.
    """

    injected: Float[AnyArray, "injections n"]
    places: Float[AnyArray, "injections n+1"]
    codes: AnyArray
    layout: Layout = eqx.field(static=True)
    draws: int = eqx.field(static=True)

    @property
    def truths(self) -> PyTree:
        return self.layout.unravel(self.injected)

    @property
    def quantiles(self) -> PyTree:
        """`places`, shaped like the parameters with a leading axis of injections."""
        return self.layout.unravel(self.places[:, :-1])

    @property
    def ranks(self) -> PyTree:
        """How many of the ``draws`` were below the truth, with ties broken at random."""
        return self.layout.unravel((self.places[:, :-1] * (self.draws + 1)).astype(int))

    def coverage(self, level: float = 0.95) -> PyTree:
        """The share of central credible intervals that held the truth."""
        return self.layout.unravel(self._covered(level)[:-1])

    def pp_curve(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """Credible levels, and the share of truths below each. It should be the diagonal."""
        levels = np.sort(self.places[:, self.layout.entries(name)], axis=0)
        return levels, np.arange(1, len(levels) + 1) / len(levels)

    @property
    def p_values(self) -> PyTree:
        """The P-P test of each parameter."""
        return self.layout.unravel(uniformity(self.places)[:-1])

    @property
    def p_value(self) -> float:
        """Of them all, and of the log-likelihood, together: the least times their number."""
        each = uniformity(self.places)
        return min(float(each.min()) * len(each), 1.0)

    @property
    def notes(self) -> tuple[str, ...]:
        each = uniformity(self.places)
        names = [self._labels[i] for i in np.argsort(each) if each[i] * len(each) < _FALSE_ALARMS]
        figures = {"names": listed(names), "doubtful": np.count_nonzero(self.codes)}
        return tuple(
            text.format(**figures) for status, text in _ADVICE.items() if status & self.status
        )

    def table(self) -> Table:
        columns = self._covered(0.5), self._covered(0.9), uniformity(self.places)
        rows = [
            [self._labels[i], *(f"{x[i]:.3g}" for x in columns)]
            for i in (*self.layout.printed()[:MOST_ROWS], -1)
        ]
        title = (
            f"Calibration of {len(self.places)} injections, p = {self.p_value:.3g}: {self.verdict}"
        )
        return Table(title, ["", "50% coverage", "90% coverage", "p-value"], rows, self.notes)

    @property
    def _labels(self) -> list[str]:
        return [*self.layout.labels, "the log-likelihood"]

    def _covered(self, level: float) -> np.ndarray:
        tail = reference.outside(level) / 2
        return ((self.places > tail) & (self.places < 1 - tail)).mean(axis=0)


def uniformity(places: np.ndarray) -> np.ndarray:
    """For each column, twice the lesser p-value of two tests that it is uniform.

    Kolmogorov's is the largest gap in the P-P plot. Neyman's smooth test, of the first four
    Legendre moments, is far quicker to see a posterior that is too wide or too narrow.
    """
    gap = scipy.stats.ks_1samp(places, scipy.stats.uniform.cdf, axis=0).pvalue
    moments = np.polynomial.legendre.legvander(2 * places - 1, 4)[..., 1:].mean(axis=0)
    smooth = len(places) * (moments**2 * (2 * np.arange(1, 5) + 1)).sum(-1)
    return np.minimum(2 * np.minimum(gap, reference.chi_square_above(4, smooth)), 1)


class _Injection(NamedTuple):
    truth: Natural
    drawn: PyTree
    seed: Seed
    ties: Array


def calibrate(
    model: Model,
    data: Any = None,
    *,
    key: Any,
    injections: int = 200,
    draws: int = 200,
    truth: Model | None = None,
    simulate: Simulator | None = None,
    **options: Any,
) -> Calibration:
    """Draw parameters from the prior, simulate data, sample each posterior, and rank the truths.

    All the posteriors are sampled as one compiled batch. Any that fails its checks is sampled again
    with the repairs of an eager `js.sample`.

    Args:
        draws: how many to keep from each chain.
        truth: another model with the same parameters, whose prior and likelihood make the data.
        simulate: a function of ``(params, data, key)`` that makes them instead.
        options: for `js.sample`.

    Example:
        >>> model = js.Model(lambda p, y: dist.Normal(p, 1), dist.Normal(0, 1))
        >>> js.calibrate(model, np.zeros(3), key=0).ok
        True
    """
    if not is_eager():
        raise TypeError(
            "js.calibrate is a batch already, so it cannot be traced. Call it directly."
        )
    if not all(isinstance(x, Model) for x in (model, truth or model)):
        raise TypeError("js.calibrate needs a js.Model, as it draws from the prior.")
    flat = FlatModel.unobserved(model, data, None)
    source = FlatModel.unobserved(truth or model, data, None)
    if (source.layout.names, source.layout.shapes) != (flat.layout.names, flat.layout.shapes):
        raise ValueError(f"truth must have the model's parameters, {listed(flat.layout.names)}.")
    count = whole_number("injections", injections, 10)
    made, kept = source.staged(_inject, as_seed(key), count, simulate)
    if not kept.all():
        raise ValueError("The constraint keeps too little of the prior for it to be drawn from.")

    def posterior(flat: FlatModel, one: _Injection) -> Posterior:
        data = merged(flat.data.unpack(), one.drawn)
        return sample(flat.model, data, key=one.seed, draws=draws, progress=False, **options)

    sizes = []

    def placed(flat: FlatModel, one: _Injection, found: Posterior) -> tuple[Array, Array]:
        sizes.append(found.stats["lp"].size)
        return _places(flat, one, found.leaves), found.code.astype(np.int32)

    def batch(flat: FlatModel, made: _Injection) -> tuple[Array, Array]:
        return map_many(lambda one: placed(flat, one, posterior(flat, one)), made)

    places, codes = map(np.array, staged(batch, flat, made))
    for i in np.flatnonzero(codes):
        one = jax.tree.map(lambda x, i=i: x[i], made)
        with warnings.catch_warnings(action="ignore", category=InferenceWarning):
            try:
                found = posterior(flat, one)
            except InferenceError as error:
                found = error.result
        places[i], codes[i] = run(_places, flat, one, found.leaves), found.code
        # If repairs do not help, they are not worth their time.
        if np.count_nonzero(codes[: i + 1]) > 2 * _DOUBTFUL_SHARE * count:
            break
    result = Calibration(np.int32(0), made.truth, places, codes, flat.layout, sizes[0])
    code = flag(np.bool(result.p_value < _FALSE_ALARMS), Status.MISCALIBRATED)
    code |= flag(np.mean(codes != 0) > _DOUBTFUL_SHARE, Status.NOT_CONVERGED)
    result = eqx.tree_at(lambda x: x.code, result, code)
    announce(code, result.notes, result)
    return result


def _inject(source: FlatModel, seed: Seed, count: int, custom: Simulator | None) -> Any:
    if custom is None:
        check_simulable(source, source)

    def allowed(x: Natural) -> Array:
        return source.model.cut(source.layout.split(x), jnp.zeros(())) == 0

    def one(key: Array) -> tuple[_Injection, Array]:
        for_prior, for_data, for_chains, for_ties = jax.random.split(key, 4)
        _, x = jax.lax.while_loop(
            lambda state: (state[0] == 0) | (~allowed(state[1]) & (state[0] < _MOST_PRIOR_DRAWS)),
            lambda state: (state[0] + 1, source.draw(jax.random.fold_in(for_prior, state[0]))),
            (0, jnp.zeros(source.layout.size)),
        )
        drawn, ties = (
            replicate(source, x, for_data, custom),
            jax.random.uniform(for_ties, (len(x) + 1,)),
        )
        return _Injection(x, drawn, as_seed(for_chains), ties), allowed(x)

    return map_many(one, jax.random.split(as_key(seed), count))


def _places(flat: FlatModel, one: _Injection, leaves: list[Array]) -> Array:
    """A rank with its ties, and its own width, filled at random: so it is exactly uniform."""
    flat = flat.with_data(merged(flat.data.unpack(), one.drawn))
    points = jnp.concatenate(
        [one.truth[None], flat.layout.join(leaves).reshape(-1, len(one.truth))]
    )
    heights = jax.lax.map(lambda x: flat.log_terms(x).sum(), points, batch_size=64)
    values = jnp.column_stack([points, jnp.nan_to_num(heights, nan=-np.inf)])
    below, tied = (values < values[:1]).sum(axis=0), (values == values[:1]).sum(axis=0)
    return (below + one.ties * tied) / len(values)
