"""The built-in laws that are exponential families, each in its natural parameters."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxstat.dist.continuous.angles import VonMises
from jaxstat.dist.continuous.beta import Beta
from jaxstat.dist.continuous.gamma import Chi2, Exponential, Gamma, InverseGamma
from jaxstat.dist.continuous.half import HalfNormal
from jaxstat.dist.continuous.positive import LogNormal
from jaxstat.dist.continuous.symmetric import Normal
from jaxstat.dist.density import Shape
from jaxstat.dist.discrete.categorical import Categorical
from jaxstat.dist.discrete.counts import Poisson
from jaxstat.dist.discrete.trials import Bernoulli, Binomial, Geometric, NegativeBinomial
from jaxstat.dist.distribution import Distribution
from jaxstat.dist.eager import broadcasting
from jaxstat.dist.families import log_partitions as partitions
from jaxstat.dist.families.definition import Definition
from jaxstat.dist.families.exponential_family import ExponentialFamily
from jaxstat.dist.families.log_partitions import lgamma, log_complement, softplus
from jaxstat.dist.families.member import FamilyMember
from jaxstat.dist.support import Interval
from jaxstat.dist.vectors.dirichlet import Dirichlet
from jaxstat.dist.vectors.elliptical import MultivariateNormal
from jaxstat.dist.wrappers import Expanded
from jaxstat.runtime.arrays import AnyArray, as_float, is_traced, namespace, replace
from jaxstat.special import log_gamma_ratio
from jaxstat.special.stirling import LOG_SQRT_TWO_PI


@broadcasting
def natural_form(law: Distribution) -> tuple[ExponentialFamily, AnyArray]:
    """The exponential family of a law, and the law's natural parameters in it.

    Calling the family gives a law of the same kind again. A total count, and a geometric law's
    start, belong to the family.

    Example:
        >>> family, natural = dist.natural_form(dist.Normal(3.0, 2.0))
        >>> family.mean(natural).tolist()  # of T = (x^2, x)
        [13.0, 3.0]
    """
    if isinstance(law, Expanded):
        family, natural = natural_form(law.base)
        shape = law.batch_shape + family.definition.shape
        return family, namespace(natural).broadcast_to(natural, shape)
    blank = object.__new__(ExponentialFamily)
    if isinstance(law, FamilyMember):
        family = replace(blank, support=law.support, known=None, definition=law.definition)
        return family, law.natural
    kind = type(law)
    if kind not in _FORMS:
        names = ", ".join(each.__name__ for each in _FORMS)
        raise TypeError(f"natural_form takes one of {names}, but it got a {kind.__name__}.")
    with np.errstate(divide="ignore", invalid="ignore"):
        natural = _FORMS[kind].natural(law, namespace(*jax.tree.leaves(law)))
    if not is_traced(natural) and not np.isfinite(natural).all():
        raise ValueError(
            f"This {kind.__name__} has a chance or a rate at the very edge of its range, so its "
            "natural parameters are infinite."
        )
    shape = natural.shape[-1:] if _FORMS[kind].vector else ()
    definition = _definition(kind, shape, law.event_shape, getattr(law, "start", None))
    known = getattr(law, "total_count", None)
    # A von Mises law takes any angle, whichever turn it draws from.
    support = Interval() if kind is VonMises else law.support
    return replace(blank, support=support, known=known, definition=definition), natural


class _Form(NamedTuple):
    """One row of the table. A scalar eta, statistic or mean has no last axis here.

    ``known`` is the total count, the start, or the number of entries of the statistic.

    Attributes:
        natural: of the law and its array module.
        guess: the eta that has these means; if it is not ``exact``, a start for Newton's method.
    """

    natural: Callable[[Any, Any], AnyArray]
    member: Callable[[AnyArray, Any], Distribution]
    statistic: Callable[[Array, Any], Array]
    log_partition: Callable[[Array, Any], Array]
    guess: Callable[[Array, Any], Array]
    log_base_measure: Callable[[Array, Any], Any] = lambda x, known: 0.0
    domain: Callable[[Array], Any] = lambda eta: True
    vector: bool = False
    exact: bool = True


@functools.cache
def _definition(kind: type, shape: Shape, event_shape: Shape, start: int | None) -> Definition:
    """One for each form, so that what it compiles is used again."""
    form = _FORMS[kind]

    def given(known: Any) -> Any:
        return known if known is not None else math.prod(shape) if start is None else start

    def inward(vectors: AnyArray) -> AnyArray:
        return vectors if shape else vectors[..., 0]

    def outward(values: Array) -> Array:
        return values if shape else values[..., None]

    return Definition(
        statistic=lambda x: outward(form.statistic(x, given(None))),
        log_base_measure=lambda x, known: form.log_base_measure(x, given(known)),
        log_partition=lambda eta, known: form.log_partition(inward(eta), given(known)),
        domain=lambda eta: form.domain(inward(eta)),
        member=lambda eta, known: form.member(inward(eta), given(known)),
        guess=lambda means, known: outward(form.guess(inward(means), given(known))),
        guess_is_exact=form.exact,
        shape=shape,
        event_shape=event_shape,
    )


def _pair(first: AnyArray, second: AnyArray) -> AnyArray:
    xp = namespace(first, second)
    return xp.stack(xp.broadcast_arrays(first, second), axis=-1)


def _logits(law: Any, xp: Any) -> AnyArray:
    return xp.log(law.probs) - xp.log1p(-law.probs) if law.logits is None else law.logits


def _log_chance(logits: AnyArray) -> AnyArray:
    return -namespace(logits).logaddexp(0, -logits)


def _logits_of_log(log_chance: AnyArray) -> AnyArray:
    xp = namespace(log_chance)
    return log_chance - xp.log(-xp.expm1(log_chance))


def _normal(kind: type, transform: Callable[[Array], Array], **changes: Any) -> _Form:
    def member(eta: AnyArray, _: Any) -> Distribution:
        variance = -0.5 / eta[..., 0]
        return kind(eta[..., 1] * variance, variance**0.5)

    def guess(means: Array, _: Any) -> Array:
        variance = means[..., 0] - means[..., 1] ** 2
        variance = jnp.where(variance > partitions.rounding(means[..., 0]), variance, np.nan)
        return _pair(-0.5 / variance, means[..., 1] / variance)

    def log_partition(eta: Array, _: Any) -> Array:
        return -0.25 * eta[..., 1] * (eta[..., 1] / eta[..., 0]) - 0.5 * jnp.log(-2 * eta[..., 0])

    return _Form(
        lambda law, xp: _pair(-0.5 / law.scale**2, law.loc / law.scale**2),
        member,
        lambda x, _: _pair(transform(x) ** 2, transform(x)),
        log_partition,
        guess,
        vector=True,
        **changes,
    )


def _gamma(kind: type, sign: int) -> _Form:
    """Of x for the sign 1, and of 1 / x for the sign -1."""

    def shape(eta: AnyArray) -> AnyArray:
        return sign * (eta[..., 0] + 1)

    def guess(means: Array, _: Any) -> Array:
        # Minka's approximation, from "Estimating a Gamma distribution" (2002).
        gap = jnp.log(means[..., 1]) - sign * means[..., 0]
        a = (3 - gap + jnp.sqrt((gap - 3) ** 2 + 24 * gap)) / (12 * gap)
        return _pair(sign * a - 1, -a / means[..., 1])

    return _Form(
        lambda law, xp: _pair(sign * law.concentration - 1, -law.rate),
        lambda eta, _: kind(shape(eta), -eta[..., 1]),
        lambda x, _: _pair(jnp.log(x), x**sign),
        lambda eta, _: lgamma(shape(eta)) - shape(eta) * jnp.log(-eta[..., 1]),
        guess,
        domain=lambda eta: shape(eta) > 0,
        vector=True,
        exact=False,
    )


def _proportions(natural: Any, member: Any, statistic: Any) -> _Form:
    def guess(means: Array, size: int) -> Array:
        # From digamma(a) = log(a - 1/2), which is close for a large a.
        shares = jnp.exp(means)
        return 0.5 * (size - 1) * shares / (1 - shares.sum(-1, keepdims=True)) - 0.5

    return _Form(
        natural,
        member,
        statistic,
        lambda eta, _: lgamma(eta + 1).sum(-1) - lgamma((eta + 1).sum(-1)),
        guess,
        domain=lambda eta: (eta > -1).all(-1),
        vector=True,
        exact=False,
    )


def _categorical_natural(law: Any, xp: Any) -> AnyArray:
    logs = xp.log(law.probs) if law.logits is None else law.logits
    return logs[..., 1:] - logs[..., :1]


def _with_reference(eta: AnyArray) -> AnyArray:
    xp = namespace(eta)
    return xp.concatenate([xp.zeros_like(eta[..., :1]), eta], axis=-1)


def _categorical_guess(means: Array, _: Any) -> Array:
    first = 1 - means.sum(-1, keepdims=True)
    return jnp.log(means) - jnp.log(jnp.where(first > partitions.rounding(1.0), first, 0))


def _von_mises_member(eta: AnyArray, _: Any) -> Distribution:
    xp = namespace(eta)
    return VonMises(xp.arctan2(eta[..., 1], eta[..., 0]), xp.hypot(eta[..., 0], eta[..., 1]))


def _multivariate_natural(law: Any, xp: Any) -> AnyArray:
    precision = law.precision_matrix
    return partitions.packed(precision, (precision * law.loc[..., None, :]).sum(-1))


def _multivariate_member(eta: AnyArray, _: Any) -> Distribution:
    precision, shift = partitions.unpacked(eta)
    loc = namespace(eta).linalg.solve(precision, shift[..., None])[..., 0]
    return MultivariateNormal(loc, precision_matrix=precision)


_FORMS: dict[type, _Form] = {
    Normal: _normal(Normal, lambda x: x, log_base_measure=lambda x, _: -LOG_SQRT_TWO_PI),
    LogNormal: _normal(
        LogNormal, jnp.log, log_base_measure=lambda x, _: -jnp.log(x) - LOG_SQRT_TWO_PI
    ),
    HalfNormal: _Form(
        lambda law, xp: -0.5 / law.scale**2,
        lambda eta, _: HalfNormal((-0.5 / eta) ** 0.5),
        lambda x, _: x * x,
        lambda eta, _: -0.5 * jnp.log(-2 * eta),
        lambda mean, _: -0.5 / mean,
        lambda x, _: math.log(2) - LOG_SQRT_TWO_PI,
    ),
    Gamma: _gamma(Gamma, 1),
    Chi2: _Form(
        lambda law, xp: law.df / 2 - 1,
        lambda eta, _: Chi2(2 * (eta + 1)),
        lambda x, _: jnp.log(x),
        lambda eta, _: lgamma(eta + 1) + (eta + 1) * math.log(2),
        lambda mean, _: 0.5 * jnp.exp(mean) - 0.5,
        lambda x, _: -x / 2,
        domain=lambda eta: eta > -1,
        exact=False,
    ),
    InverseGamma: _gamma(InverseGamma, -1),
    Exponential: _Form(
        lambda law, xp: -law.rate,
        lambda eta, _: Exponential(-eta),
        lambda x, _: x,
        lambda eta, _: -jnp.log(-eta),
        lambda mean, _: -1 / mean,
    ),
    Beta: _proportions(
        lambda law, xp: _pair(law.concentration1, law.concentration0) - 1,
        lambda eta, _: Beta(eta[..., 0] + 1, eta[..., 1] + 1),
        lambda x, _: _pair(jnp.log(x), jnp.log1p(-x)),
    ),
    Dirichlet: _proportions(
        lambda law, xp: law.concentration - 1,
        lambda eta, _: Dirichlet(eta + 1),
        lambda x, _: jnp.log(x),
    ),
    VonMises: _Form(
        lambda law, xp: law.concentration[..., None] * _pair(xp.cos(law.loc), xp.sin(law.loc)),
        _von_mises_member,
        lambda x, _: _pair(jnp.cos(x), jnp.sin(x)),
        lambda eta, _: partitions.log_bessel((eta * eta).sum(-1)),
        lambda means, _: means * (1 + 1 / (1 - (means * means).sum(-1, keepdims=True))),
        lambda x, _: -2 * LOG_SQRT_TWO_PI,
        vector=True,
        exact=False,
    ),
    MultivariateNormal: _Form(
        _multivariate_natural,
        _multivariate_member,
        lambda x, _: partitions.products_and_entries(x),
        lambda eta, _: partitions.multivariate_normal(eta),
        lambda means, _: partitions.multivariate_normal_inverse(means),
        lambda x, _: -x.shape[-1] * LOG_SQRT_TWO_PI,
        vector=True,
    ),
    Bernoulli: _Form(
        _logits,
        lambda eta, _: Bernoulli(None, eta),
        lambda x, _: x,
        lambda eta, _: softplus(eta),
        lambda mean, _: jnp.log(mean) - jnp.log1p(-mean),
    ),
    Binomial: _Form(
        _logits,
        lambda eta, n: Binomial(n, logits=eta),
        lambda x, _: x,
        lambda eta, n: n * softplus(eta),
        lambda mean, n: jnp.log(mean) - jnp.log(n - mean),
        lambda x, n: _log_ways(x, n - x),
    ),
    Poisson: _Form(
        lambda law, xp: xp.log(law.rate),
        lambda eta, _: Poisson(namespace(eta).exp(eta)),
        lambda x, _: x,
        lambda eta, _: jnp.exp(eta),
        lambda mean, _: jnp.log(mean),
        lambda x, _: -lgamma(x + 1),
    ),
    Geometric: _Form(
        lambda law, xp: _log_chance(-_logits(law, xp)),
        lambda eta, start: Geometric(logits=-_logits_of_log(eta), start=start),
        lambda x, _: x,
        lambda eta, start: start * eta - log_complement(eta),
        lambda mean, start: -jnp.log1p(1 / (mean - start)),
    ),
    NegativeBinomial: _Form(
        lambda law, xp: _log_chance(_logits(law, xp)),
        lambda eta, n: NegativeBinomial(n, logits=_logits_of_log(eta)),
        lambda x, _: x,
        lambda eta, n: -n * log_complement(eta),
        lambda mean, n: -jnp.log1p(n / mean),
        lambda x, n: _log_ways(x, n) - jnp.log1p(x / n),
    ),
    Categorical: _Form(
        _categorical_natural,
        lambda eta, _: Categorical(logits=_with_reference(eta)),
        lambda x, size: as_float(x[..., None] == np.arange(1, size + 1)),
        lambda eta, _: partitions.log_sum_exp(_with_reference(eta)),
        _categorical_guess,
        vector=True,
    ),
}


def _log_ways(a: Array, b: Array) -> Array:
    """log((a + b)! / (a! b!))."""
    least, most = jnp.where(a < b, a, b), jnp.where(a < b, b, a)
    return log_gamma_ratio(most + 1, least) - lgamma(least + 1)
