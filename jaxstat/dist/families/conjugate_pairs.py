"""Each prior and likelihood whose posterior is a law of the prior's own kind.

Where the usual ratio of normalisers would cancel, the evidence comes from Bayes' rule at one point
near the posterior's mean: log Z = log likelihood + log prior - log posterior.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxstat.dist.continuous.beta import Beta
from jaxstat.dist.continuous.gamma import Exponential, Gamma
from jaxstat.dist.continuous.lomax import Lomax
from jaxstat.dist.continuous.student import StudentT
from jaxstat.dist.continuous.symmetric import Normal
from jaxstat.dist.discrete.beta_mixtures import (
    BetaBinomial,
    BetaGeometric,
    log_beta_moment,
)
from jaxstat.dist.discrete.categorical import Categorical
from jaxstat.dist.discrete.counts import Poisson
from jaxstat.dist.discrete.trials import Bernoulli, Binomial, Geometric, NegativeBinomial
from jaxstat.dist.distribution import Distribution
from jaxstat.dist.support import Integers, Interval, Positive, Support
from jaxstat.dist.vectors.dirichlet import Dirichlet, others
from jaxstat.dist.vectors.normal_inverse_gamma import NormalInverseGamma
from jaxstat.runtime.arrays import AnyArray, namespace
from jaxstat.special import (
    Chance,
    binomial_log_mass,
    gamma_log_density,
    log_gamma_ratio,
    poisson_log_mass,
)
from jaxstat.special.stirling import LOG_SQRT_TWO_PI

Update = tuple[Distribution, Array]

_COUNTS = Integers.fixed(0, math.inf)
_BLOCK = 2**20


class Total(NamedTuple):
    """Sums over the rows, in which each counts as often as it was seen."""

    repeats: Array

    def __call__(self, values: AnyArray) -> Array:
        return jnp.sum(self.repeats * values, axis=0)

    def tally(self, categories: Array, size: int) -> Array:
        # In blocks, as a float32 count that rises one at a time stops at 2^24.
        blocks = jnp.arange(len(categories)) // _BLOCK
        count = len(categories) // _BLOCK + 1

        def column(x: Array, repeats: Array) -> Array:
            counts = jnp.bincount(x + size * blocks, repeats, length=size * count)
            return counts.reshape(count, size).sum(axis=0)

        columns = (jnp.moveaxis(x, 0, -1) for x in (categories, self.repeats))
        return jnp.vectorize(column, signature="(n),(n)->(k)")(*columns)


class Known(NamedTuple):
    """A number that goes with each row. Without a default, it must be given."""

    name: str
    domain: Support
    default: float | None = None


class Pair(NamedTuple):
    """The functions take the prior or the posterior, and the known number last.

    Attributes:
        possible: whether each value can be observed, and the set of those that can, in words.
        update: also takes the values and a `Total`; it gives the posterior and log Z.
        marginals: a law on the line for each parameter, by name.
    """

    possible: Callable[[Any, AnyArray, Any], tuple[AnyArray, str]]
    update: Callable[[Any, Array, Total, Any], Update]
    predictive: Callable[[Any, Any], Distribution]
    marginals: Callable[[Any], dict[str, Distribution]]
    known: Known | None = None


def _within(support: Support) -> Callable[[Any, AnyArray, Any], tuple[AnyArray, str]]:
    return lambda prior, x, known: (support.contains(x), str(support))


def _sequence(prior: Beta, successes: Array, failures: Array) -> Update:
    """After trials in one particular order."""
    a, b = prior.concentration1, prior.concentration0
    log_z = log_beta_moment(a, b, successes) + log_beta_moment(b, a + successes, failures)
    return Beta(a + successes, b + failures), log_z


def _binomial(prior: Beta, x: Array, total: Total, trials: Array) -> Update:
    a, b = prior.concentration1, prior.concentration0
    successes, failures = total(x), total(trials - x)
    # The chance of the sum, and then of its division among the rows, which any p would give.
    chance = Chance.of_logit(jax.lax.stop_gradient(jnp.log((successes + 1) / (failures + 1))))
    division = total(binomial_log_mass(x, trials - x, chance))
    division -= binomial_log_mass(successes, failures, chance)
    log_z = BetaBinomial(a, b, successes + failures)._log_prob(successes) + division
    return Beta(a + successes, b + failures), log_z


def _gamma(prior: Gamma, events: Array, time: Array, likelihood: Callable[..., Array]) -> Update:
    a, b = prior.concentration + events, prior.rate + time
    rate = jax.lax.stop_gradient((a + 1) / b)
    ratio = gamma_log_density(prior.concentration, prior.rate, rate) - gamma_log_density(a, b, rate)
    return Gamma(a, b), likelihood(rate) + ratio


def _poisson(prior: Gamma, x: Array, total: Total, exposure: Array) -> Update:
    return _gamma(
        prior, total(x), total(exposure), lambda rate: total(poisson_log_mass(x, rate * exposure))
    )


def _exponential(prior: Gamma, x: Array, total: Total, _: None) -> Update:
    count, time = total(1.0), total(x)
    return _gamma(prior, count, time, lambda rate: count * jnp.log(rate) - rate * time)


def _categorical(prior: Dirichlet, x: Array, total: Total, _: None) -> Update:
    a = prior.concentration
    counts = total.tally(x.astype(int), a.shape[-1])
    # The rows in order of their category, each with its chance given those before it.
    earlier = jnp.cumsum(counts, axis=-1) - counts
    return Dirichlet(a + counts), log_beta_moment(a, others(a) + earlier, counts).sum(-1)


def _pooled(
    loc: Array, variance: Array, x: Array, total: Total, scale: Array
) -> tuple[Array, Array, Array, Array]:
    """The mean's new centre, the factor by which its variance shrinks, the chi-square of the rows
    and the prior about that centre, and the log of the normalising constant.
    """
    weights = 1 / scale**2
    gain = variance * total(weights)
    share = 1 / (1 + gain)
    rough = jax.lax.stop_gradient(share * loc + share * variance * total(weights * x))
    # A second pass, about a point that is already close, loses nothing to a large common offset.
    shift = share * (loc - rough) + share * variance * total(weights * (x - rough))
    misfit = total(weights * (x - rough) ** 2) + ((loc - rough) ** 2 - shift**2 / share) / variance
    constant = -0.5 * jnp.log1p(gain) - total(jnp.log(scale) + LOG_SQRT_TWO_PI)
    return rough + shift, share, misfit, constant


def _normal(prior: Normal, x: Array, total: Total, scale: Array) -> Update:
    loc, share, misfit, constant = _pooled(prior.loc, prior.scale**2, x, total, scale)
    return Normal(loc, prior.scale * jnp.sqrt(share)), constant - 0.5 * misfit


def _normal_and_variance(prior: NormalInverseGamma, x: Array, total: Total, scale: Array) -> Update:
    loc, share, misfit, constant = _pooled(prior.loc, 1 / prior.precision, x, total, scale)
    a, b, half = prior.concentration, prior.rate, 0.5 * total(1.0)
    rate = b + 0.5 * jnp.maximum(misfit, 0)
    log_z = constant + log_gamma_ratio(a, half) - a * jnp.log1p(0.5 * misfit / b)
    posterior = NormalInverseGamma(loc, prior.precision / share, a + half, rate)
    return posterior, log_z - half * jnp.log(rate)


def _student(law: NormalInverseGamma, scale: AnyArray) -> Distribution:
    variance = law.rate / law.concentration * (scale**2 + 1 / law.precision)
    return StudentT(2 * law.concentration, law.loc, variance**0.5)


def _log_ratio(top: AnyArray, bottom: AnyArray) -> AnyArray:
    return namespace(top, bottom).log(top / bottom)


def _chance(law: Beta) -> dict[str, Distribution]:
    return {"probs": law}


def _geometric(start: int) -> Pair:
    return Pair(
        _within(Integers.fixed(start, math.inf)),
        lambda prior, x, total, _: _sequence(prior, total(1.0), total(x - start)),
        lambda law, _: BetaGeometric(law.concentration1, law.concentration0, start=start),
        _chance,
    )


# By the kind of prior, the likelihood, and the likelihood's start if it has one.
PAIRS: dict[tuple[type, type, int | None], Pair] = {
    (Beta, Bernoulli, None): Pair(
        _within(Integers.fixed(0, 1)),
        lambda prior, x, total, _: _sequence(prior, total(x), total(1 - x)),
        lambda law, _: Bernoulli(None, _log_ratio(law.concentration1, law.concentration0)),
        _chance,
    ),
    (Beta, Binomial, None): Pair(
        lambda _, x, n: (_COUNTS.contains(x) & (x <= n), "the whole numbers from 0 to total_count"),
        _binomial,
        lambda law, n: BetaBinomial(law.concentration1, law.concentration0, n),
        _chance,
        Known("total_count", _COUNTS),
    ),
    (Beta, Geometric, 0): _geometric(0),
    (Beta, Geometric, 1): _geometric(1),
    (Gamma, Poisson, None): Pair(
        lambda _, x, exposure: (
            _COUNTS.contains(x) & ((exposure > 0) | (x == 0)),
            "the whole numbers from 0, and be 0 if its exposure is",
        ),
        _poisson,
        lambda law, time: NegativeBinomial(law.concentration, logits=_log_ratio(time, law.rate)),
        lambda law: {"rate": law},
        Known("exposure", Positive(closed=True), 1.0),
    ),
    (Gamma, Exponential, None): Pair(
        _within(Positive(closed=True)),
        _exponential,
        lambda law, _: Lomax(law.rate, law.concentration),
        lambda law: {"rate": law},
    ),
    (Dirichlet, Categorical, None): Pair(
        lambda prior, x, _: _within(Integers.fixed(0, prior.event_shape[0] - 1))(prior, x, None),
        _categorical,
        lambda law, _: Categorical(law._mean()),
        lambda law: {"probs": law._entries()},
    ),
    (Normal, Normal, None): Pair(
        _within(Interval()),
        _normal,
        lambda law, scale: Normal(law.loc, namespace(law.scale, scale).hypot(law.scale, scale)),
        lambda law: {"loc": law},
        Known("scale", Positive()),
    ),
    (NormalInverseGamma, Normal, None): Pair(
        _within(Interval()),
        _normal_and_variance,
        _student,
        lambda law: {"loc": law.mean_marginal(), "variance": law.variance_marginal()},
        Known("scale", Positive(), 1.0),
    ),
}
