"""The log-likelihood averaged over all the data that one set of parameters could give.

This is what "no noise" has to mean. Residuals of zero would say that an unknown scale is zero too,
and a Poisson count cannot equal its mean.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray, PyTree
from scipy.special import ndtr, roots_hermitenorm

from jaxstat import dist
from jaxstat.dist.eager import broadcasting
from jaxstat.dist.vectors.root import Root
from jaxstat.model.flat import FlatModel, Natural
from jaxstat.model.model import Model
from jaxstat.model.observations import described, has_laws, unwrapped
from jaxstat.model.simulation import Simulator, check_simulable, merged, replicate
from jaxstat.runtime.arrays import Packed, replace
from jaxstat.runtime.devices import map_many
from jaxstat.runtime.module import Module

_QUANTILES, _COUNTS, _SIMULATIONS = 48, 256, 1024
# Their log densities are linear in the count, but for a term without parameters.
_LINEAR = dist.Poisson, dist.Bernoulli, dist.Binomial, dist.Geometric


def noise_free(
    flat: FlatModel, x: Natural, key: PRNGKeyArray, custom: Simulator | None
) -> FlatModel:
    """A model whose log-likelihood is the mean of this one's, for data drawn at ``x``.

    The mean is exact for normal laws and the usual counts, by quadrature for other laws on the
    line, and otherwise over 1,024 simulations.
    """
    summary = flat.staged(_summarise, x, key, custom)
    model, memory = flat.model, flat.model.memory
    averaged = Model(_Averaged(model), model.prior, model.constraint)
    # One memory for every truth, so that its programs are traced once.
    averaged = replace(averaged, memory=memory.setdefault("noise-free", averaged.memory))
    return replace(flat, model=averaged, data=Packed((flat.data.unpack(), summary)), bare=False)


class _Averaged(Module):
    model: Model

    def __call__(self, params: PyTree, both: tuple[PyTree, dict[str, Any]]) -> Array:
        data, summary = both
        leaves = self.model.leaves(params)
        if "simulated" in summary:
            total = jax.vmap(lambda drawn: self.model.total(leaves, merged(data, drawn)))
            return total(summary["simulated"]).mean()
        observed = described(self.model.output(leaves, data), data)
        return sum(  # type: ignore[return-value]
            _mean_log_prob(one.law, one.events, *truth)
            for one, truth in zip(observed, summary["laws"], strict=True)
        )


def _summarise(flat: FlatModel, x: Natural, key: Any, custom: Simulator | None) -> dict[str, Any]:
    if custom is None:
        check_simulable(flat, flat)
        data = flat.data.unpack()
        output = flat.model.output(flat.layout.split(x), data)
        assert has_laws(output)
        laws = [unwrapped(one.law)[0] for one in described(output, data)]
        if all(isinstance(law, dist.MultivariateNormal) or not law.event_shape for law in laws):
            return {"laws": [_representatives(law) for law in laws]}
    keys = jax.random.split(key, _SIMULATIONS)
    return {"simulated": map_many(lambda key: replicate(flat, x, key, custom), keys)}


@broadcasting
def _representatives(law: dist.Distribution) -> tuple[Array, Array]:
    """Values and weights, along a first axis, that stand for a law; or a normal vector's own."""
    if isinstance(law, dist.MultivariateNormal):
        return law.mean, jnp.asarray(law.scale_tril)

    def column(values: Any) -> Array:
        return jnp.asarray(values, float).reshape(-1, *(1,) * len(law.batch_shape))

    if type(law) is dist.Normal:
        return law.mean + law.scale * column([-1, 1]), column([0.5, 0.5])
    if type(law) in _LINEAR:
        below = jnp.floor(law.mean)
        share = law.mean - below
        return jnp.stack([below, jnp.ceil(law.mean)]), jnp.stack([1 - share, share])
    if law.support.discrete:
        # Every count, or evenly spaced ones of a law too wide for that.
        least, most = law.icdf(1e-9), law.isf(1e-9)
        counts = least + jnp.ceil((most - least + 1) / _COUNTS) * column(np.arange(_COUNTS))
        logs = jnp.where(counts <= most, law.log_prob(counts), -np.inf)
        return jnp.minimum(counts, most), jax.nn.softmax(logs, axis=0)
    nodes, weights = roots_hermitenorm(_QUANTILES)
    kept = weights > 100 * jnp.finfo(float).eps ** 0.8
    tails, weights = column(ndtr(-abs(nodes[kept]))), weights[kept]
    values = jnp.where(column(nodes[kept]) < 0, law.icdf(tails), law.isf(tails))
    return values, column(weights / weights.sum())


@broadcasting
def _mean_log_prob(
    wrapped: dist.Distribution, events: tuple[int, ...], values: Array, weights: Array
) -> Array:
    law, observed = unwrapped(wrapped)
    if isinstance(law, dist.MultivariateNormal):
        root: Root = law.root
        columns = jnp.moveaxis(weights, -1, 0)
        terms = law.log_prob(values) - 0.5 * root.squared_distance(columns).sum(axis=0)
    else:
        terms = (weights * jnp.where(weights > 0, law.log_prob(values), 0)).sum(axis=0)
    terms = jnp.where(observed, terms, 0)
    return terms.sum() * (math.prod(events) / terms.size)
