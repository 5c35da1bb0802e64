"""Exact Bayesian updates: the posterior, the predictive law and the evidence."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array

from jaxstat.dist.continuous.gamma import Chi2, Exponential, Gamma
from jaxstat.dist.density import Shape, fits
from jaxstat.dist.discrete.trials import Geometric
from jaxstat.dist.distribution import Distribution
from jaxstat.dist.eager import broadcasting
from jaxstat.dist.families.conjugate_pairs import PAIRS, Total
from jaxstat.dist.families.rows import as_numbers, check_labels, refuse_rows
from jaxstat.dist.support import Positive
from jaxstat.dist.vectors.normal_inverse_gamma import NormalInverseGamma
from jaxstat.dist.wrappers import Expanded
from jaxstat.runtime.arrays import AnyArray, is_traced, to_host
from jaxstat.runtime.layout import entry_name
from jaxstat.runtime.status import InferenceError, Result, Status, flag
from jaxstat.runtime.table import MOST_ROWS, Table, Tabulated, rounded

Key = tuple[type, type, int | None]
Check = tuple[str, AnyArray, AnyArray, str]

_QUANTILES = (0.05, 0.5, 0.95)


class ConjugateUpdate(Tabulated, Result):
    """The result of `dist.conjugate_update`.

    Attributes:
        posterior: a law of the prior's kind, which can be the prior of the next update.
        log_z: the log probability, or density, of the rows in their order, given the prior alone.
    """

    posterior: Distribution
    log_z: AnyArray
    # The total count, exposure or scale, if all the rows shared one.
    known: AnyArray
    key: Key = eqx.field(static=True)

    @broadcasting
    def predictive(self, **known: ArrayLike) -> Distribution:
        """The law of one new row.

        It takes that row's ``total_count``, ``exposure`` or ``scale``, which by default is the one
        that all the data shared.
        """
        value, pair = _known(self.key, known, self.known, "predictive"), PAIRS[self.key]
        if pair.known is not None and not is_traced(value):
            domain = pair.known.domain if pair.known.domain.discrete else Positive()
            if not np.all(domain.contains(np.asarray(value))):
                raise ValueError(f"{pair.known.name} must be in {domain}, but it is {value}.")
        return pair.predictive(self._on_host(), value)

    def _on_host(self) -> Distribution:
        return self.posterior if is_traced(self.posterior) else to_host(self.posterior)

    def table(self) -> Table:
        title = f"{self.key[0].__name__} posterior from {self.key[1].__name__} data"
        if is_traced(self.code):
            return Table(f"{title}, traced", [], [])
        if not np.all(self.ok):
            return Table(f"{title}: {self.verdict}", [], [])
        rows: list[list[str]] = []
        size = 0
        for name, law in PAIRS[self.key].marginals(self._on_host()).items():
            levels = np.reshape(_QUANTILES, (-1,) + (1,) * len(law.shape))
            columns = np.stack([law.mean, np.sqrt(law.variance), *np.asarray(law.icdf(levels))], -1)
            size += columns[..., 0].size
            for index, _ in zip(np.ndindex(law.shape), range(MOST_ROWS - len(rows)), strict=False):
                spread = np.fmin(columns[index][1], columns[index][-1] - columns[index][2])
                rows.append(
                    [entry_name(name, index), *(rounded(x, spread) for x in columns[index])]
                )
        log_z = np.array2string(np.asarray(self.log_z), precision=4, threshold=MOST_ROWS)
        notes = [f"{size - len(rows)} more rows are in .posterior."] if size > len(rows) else []
        headers = ["", "mean", "sd", *(f"{100 * q:g}%" for q in _QUANTILES)]
        return Table(f"{title}: ok", headers, rows, [*notes, f"log_z = {log_z}"])


def conjugate_update(
    prior: Distribution,
    likelihood: type[Distribution],
    data: ArrayLike,
    *,
    repeats: ArrayLike = 1,
    **known: Any,
) -> ConjugateUpdate:
    """The exact posterior, predictive law and evidence, for independent rows of data.

    ======================  ===============  ==================  ====================
    prior                   likelihood       known               predictive
    ======================  ===============  ==================  ====================
    ``Beta``                ``Bernoulli``                        ``Bernoulli``
    ``Beta``                ``Binomial``     ``total_count``     ``BetaBinomial``
    ``Beta``                ``Geometric``    ``start``           ``BetaGeometric``
    ``Gamma``               ``Poisson``      ``exposure=1``      ``NegativeBinomial``
    ``Gamma``               ``Exponential``                      ``Lomax``
    ``Dirichlet``           ``Categorical``                      ``Categorical``
    ``Normal``              ``Normal``       ``scale``           ``Normal``
    ``NormalInverseGamma``  ``Normal``       ``scale=1``         ``StudentT``
    ======================  ===============  ==================  ====================

    Args:
        prior: the law of the likelihood's unknown parameter.
        likelihood: the kind of law that each row has, as a class.
        data: rows along the first axis. Any other axes are separate problems.
        repeats: how many times each row was seen. A row with 0 is ignored, and may be NaN.
        known: one number for all the rows, or one for each.

    Example:
        >>> update = dist.conjugate_update(dist.Beta(1, 1), dist.Bernoulli, [1] * 9)
        >>> float(update.posterior.concentration1), round(float(np.exp(update.log_z)), 12)
        (10.0, 0.1)
    """
    batch = getattr(prior, "batch_shape", ())
    while isinstance(prior, Expanded):
        prior = prior.base
    prior = Gamma(*prior._gamma) if isinstance(prior, Exponential | Chi2) else prior
    key = _key(prior, likelihood, known)
    check_labels({"data": data, "repeats": repeats, **known})
    x, value = as_numbers("data", data), _known(key, known, None, "conjugate_update")
    x, repeats = x if x.ndim else x[None], as_numbers("repeats", repeats)
    if x.ndim <= len(batch):
        raise ValueError(
            f"The prior is a batch of shape {batch}, so the data need an axis of rows before the "
            f"batch's axes, but their shape is {x.shape}. Pass data[None] for one row of each "
            "member, or data[:, None] to give every member the same rows."
        )
    _check_shapes(x.shape, batch, {"repeats": repeats} | dict.fromkeys(known, value))
    update = _update(prior, x, repeats, value, key, batch)
    if is_traced(update.code) or not np.all(np.asarray(update.code) == 0):
        arrays = x, repeats, value
        if not is_traced(arrays):
            for check in _checks(prior, *to_host(arrays), key):
                refuse_rows(*check)
        if not is_traced(update.code):
            raise InferenceError("The update overflowed. Rescale the data and the prior.", update)
    return update


def _key(prior: Distribution, likelihood: Any, known: dict[str, Any]) -> Key:
    """Takes a geometric likelihood's start out of ``known``."""
    kinds = {(kind, rows): None for kind, rows, _ in PAIRS}
    found = [kind for kind, rows in kinds if isinstance(prior, kind) and likelihood is rows]
    if not found:
        pairs = ", ".join(f"{kind.__name__} with {rows.__name__}" for kind, rows in kinds)
        given = likelihood.__name__ if isinstance(likelihood, type) else repr(likelihood)
        raise TypeError(
            f"conjugate_update takes a prior and the class of the likelihood: {pairs}. It got "
            f"{type(prior).__name__} with {given}. For any other model, use js.sample."
        )
    if isinstance(prior, NormalInverseGamma) and not prior.scalar:
        raise ValueError("This prior has a vector of means. Use js.regression.linear for those.")
    start = known.pop("start", None) if likelihood is Geometric else None
    if not isinstance(start, int | np.integer | None) or (found[0], likelihood, start) not in PAIRS:
        raise TypeError(
            "Geometric data need start=0 if they count failures, or start=1 if they count trials, "
            f"but start is {start!r}."
        )
    return found[0], likelihood, start if start is None else int(start)


def _known(key: Key, given: dict[str, Any], shared: AnyArray, caller: str) -> AnyArray:
    wanted, kind = PAIRS[key].known, key[1].__name__
    if extra := [name for name in given if wanted is None or name != wanted.name]:
        allowed = "nothing more" if wanted is None else f"only {wanted.name}="
        raise TypeError(f"For {kind} data, {caller} takes {allowed}, but it got {extra[0]}=.")
    if wanted is None:
        return None
    value = given.get(wanted.name, wanted.default if caller != "predictive" else shared)
    if value is None:
        raise TypeError(f"For these {kind} data, {caller} needs {wanted.name}=.")
    return as_numbers(wanted.name, value)


def _check_shapes(shape: Shape, batch: Shape, beside: dict[str, AnyArray]) -> None:
    try:
        np.broadcast_shapes(shape[1:], batch)
    except ValueError:
        raise ValueError(
            f"Each row of the data has shape {shape[1:]}, which does not fit the prior's batch "
            f"shape, {batch}."
        ) from None
    for name, value in beside.items():
        # With fewer axes it could be meant for the rows or for the columns.
        if (value.ndim not in (0, len(shape)) and value.size != 1) or not fits(value.shape, shape):
            raise ValueError(
                f"{name} must be one number, or have as many axes as the data and broadcast to "
                f"their shape, {shape}, but its shape is {value.shape}."
            )


@broadcasting
def _checks(prior: Any, x: AnyArray, repeats: AnyArray, value: AnyArray, key: Key) -> list[Check]:
    """For each input: its name, its entries, whether each is valid, and what was expected."""
    pair, ignored, counts = PAIRS[key], repeats == 0, Positive(closed=True)
    checks = [("repeats", repeats, counts.contains(repeats), str(counts))]
    if pair.known is not None:
        name, domain, _ = pair.known
        checks.append((name, value, domain.contains(value) | ignored, str(domain)))
    possible, expected = pair.possible(prior, x, value)
    return [*checks, ("data", x, possible | ignored, expected)]


@jax.jit(static_argnames=("key", "batch"))
@broadcasting
def _update(
    prior: Distribution, x: Array, repeats: Array, value: Any, key: Key, batch: Shape
) -> ConjugateUpdate:
    shape = (len(x), *np.broadcast_shapes(x.shape[1:], batch))
    valid = jnp.isfinite(jnp.broadcast_to(prior._invalid(), shape[1:]))
    for _, _, each, _ in _checks(prior, x, repeats, value, key):
        valid &= jnp.broadcast_to(each, shape).all(axis=0)
    shared = value[0] if np.ndim(value) and len(value) == 1 else None if np.ndim(value) else value
    # Rows that are ignored are replaced, or their NaN would reach the sums.
    x = jnp.broadcast_to(jnp.where(repeats == 0, key[2] or 0, x), shape)
    if np.ndim(value):
        value = jnp.where(repeats == 0, 1, value)
    total = Total(jnp.broadcast_to(repeats, shape))
    posterior, log_z = PAIRS[key].update(prior, x, total, value)
    log_z = jnp.where(total(1.0) == 0, 0, log_z)
    valid &= jnp.isfinite(log_z)
    factor = jnp.where(valid, 1, np.nan)

    def spoiled(leaf: Array) -> Array:
        return leaf * factor.reshape(factor.shape + (1,) * (leaf.ndim - factor.ndim))

    code = flag(~valid, Status.NOT_FINITE)
    return ConjugateUpdate(code, jax.tree.map(spoiled, posterior), log_z * factor, shared, key)
