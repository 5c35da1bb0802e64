"""Laws that are known by their characteristic function: sums of fixed or random length, and any."""

import abc
import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array

from jaxstat.dist.distribution import Distribution
from jaxstat.dist.functions import inversion
from jaxstat.dist.functions.approximate import Answer, Approximate
from jaxstat.dist.functions.inversion import Spectrum
from jaxstat.dist.integrals.fourier import turn
from jaxstat.dist.integrals.panels import tolerances
from jaxstat.dist.integrals.traced import Traced, over
from jaxstat.runtime.arrays import AnyArray, as_float, is_traced, whole_number
from jaxstat.runtime.keys import as_key
from jaxstat.special.derivatives import frozen

# How many values of a count are summed over, where its generating function has no closed form.
_COUNTS = 2048


class Spectral(Approximate):
    """A law whose density, tails and quantiles come from inverting its characteristic function."""

    advice: ClassVar[str] = (
        "Inversion is accurate in absolute terms only, and not at an atom or at a jump of the "
        "density. Use the error that the result states."
    )

    def characteristic_function(self, t: ArrayLike) -> Array:
        """E exp(i t X)."""
        return _characteristic(self, as_float(t))

    @abc.abstractmethod
    def _characteristic(self, t: Array) -> Array: ...

    def _periods(self) -> Array | None:
        """The spacings at which the characteristic function of a discrete part returns to 1."""
        return None

    def _atom(self) -> AnyArray:
        """A mass at 0, which is taken out before inverting."""
        return 0.0

    def _prepare(self) -> Spectrum:
        atom = self._atom()
        return inversion.expand(
            lambda t: self._characteristic(t) - atom, self.discrete, self._periods()
        )

    def _density(self, state: Spectrum, x: Array) -> Answer:
        value, error = (each[..., 0] for each in inversion.invert(state, x, self.discrete))
        return _absolute(value, error, 1 / state.spread)

    def _tail(self, state: Spectrum, x: Array, upper: Array) -> Answer:
        below, error = (each[..., 1] for each in inversion.invert(state, x, self.discrete))
        below += self._atom() * (x >= 0)
        return _absolute(jnp.where(upper, jnp.maximum(1 - below, 0), below), error, 1)

    def _bulk(self, state: Spectrum) -> tuple[Array, Array, Array]:
        return state.centre, state.spread, state.spread / jnp.finfo(state.spread.dtype).eps


def _absolute(value: Array, error: Array, scale: AnyArray) -> Answer:
    return Answer.within(value, error, jnp.maximum(scale, value))


@eqx.filter_jit
def _characteristic(law: Spectral, t: Array) -> Array:
    with jax.numpy_rank_promotion("allow"):
        return law._characteristic(t)


class FromCharacteristic(Spectral):
    """The law that has a given characteristic function, phi(t) = E exp(i t X).

    Its ``density``, ``cdf``, ``sf``, ``icdf`` and ``isf`` each give a value and its error, from
    f(x) = 1 / (2 pi) int phi(t) exp(-i t x) dt.

    Args:
        function: phi, for one number t.
        discrete: whether X is a whole number.

    Example:
        >>> cauchy = dist.FromCharacteristic(lambda t: jnp.exp(-abs(t)))
        >>> round(float(cauchy.cdf(1.0).value), 10)
        0.75
    """

    function: Traced
    whole: bool = eqx.field(static=True)

    def __init__(self, function: Callable[[Array], Array], discrete: bool = False):
        self.function, self.whole = Traced(lambda t: function(t) + 0j, ()), bool(discrete)
        if shape := self.function.result.shape:
            raise ValueError(
                f"A characteristic function must take one number to one number, but it gave shape "
                f"{shape}. Use jax.vmap for several laws."
            )
        values = self.characteristic_function(np.array([0, 2 * math.pi]))
        if is_traced(values):
            return
        at_zero, at_period = np.asarray(values)
        if abs(at_zero - 1) > tolerances()[1]:
            raise ValueError(f"A characteristic function must be 1 at t = 0, but it is {at_zero}.")
        if discrete and abs(at_period - 1) > 1e-3:
            raise ValueError(
                f"The characteristic function of whole numbers must be 1 at t = 2 pi, but it is "
                f"{at_period}. Leave out discrete=True."
            )

    @property
    def discrete(self) -> bool:
        return self.whole

    def _characteristic(self, t: Array) -> Array:
        # Formulas such as sin(t) / t are undefined at 0.
        return jnp.where(t == 0, self._at_zero(), over((), self.function, jnp.where(t == 0, 1, t)))

    def _at_zero(self) -> Array:
        value = frozen(self.function(jnp.zeros(())))
        return jnp.where(jnp.isnan(value), 1, value)


def single(law: Any, role: str) -> Any:
    """A law of one number, checked."""
    if not isinstance(law, Distribution):
        raise TypeError(f"{role} must be a distribution, such as dist.Normal(), but it is {law!r}.")
    if law.shape:
        raise ValueError(
            f"{role} must be the law of one number, but it has shape {law.shape}. Give each law "
            "separately, or use jax.vmap."
        )
    return law


def _power(z: Array, exponent: AnyArray) -> Array:
    """A complex number to a whole power."""
    tiny = abs(z) < math.sqrt(jnp.finfo(z.dtype).tiny)
    return jnp.where(
        tiny, jnp.where(exponent == 1, z, 0), jnp.exp(exponent * jnp.log(jnp.where(tiny, 1, z)))
    )


class Sum(Spectral):
    """The law of offset + sum of weight * X over independent terms, each taken ``copies`` times.

    Its characteristic function is exp(i t offset) times the product of phi(weight t)^copies. That,
    the moments and the draws are plain arrays. ``density``, ``cdf``, ``sf``, ``icdf`` and ``isf``
    each give a value and its error.

    Args:
        terms: laws of one number each.
        weights: one number, or one for each term.
        copies: one whole number, or one for each term.

    Example:
        >>> total = dist.Sum(dist.Uniform(0, 1), copies=12, offset=-6)
        >>> float(total.mean), round(float(total.variance), 10)
        (0.0, 1.0)
    """

    terms: tuple[Distribution, ...]
    weights: AnyArray
    copies: AnyArray
    offset: AnyArray
    whole: bool = eqx.field(static=True)

    def __init__(
        self,
        *terms: Distribution,
        weights: ArrayLike = 1.0,
        copies: int | Sequence[int] = 1,
        offset: ArrayLike = 0.0,
    ):
        if not terms:
            raise TypeError("A Sum needs at least one term, such as dist.Sum(dist.Normal()).")
        self.terms = tuple(single(term, "Each term of a Sum") for term in terms)
        counts = [whole_number("copies", count, 1) for count in np.ravel(copies)]
        self.weights, self.copies, self.offset = map(as_float, (weights, counts, offset))
        for name, shapes in ("weights", 3), ("copies", 3), ("offset", 1):
            value = getattr(self, name)
            if value.shape not in [(), (1,), (len(terms),)][:shapes]:
                raise ValueError(
                    f"A Sum's {name} must be one number{', or one for each term' * (shapes > 1)}, "
                    f"but it has shape {value.shape}, and there are {len(terms)} terms."
                )
            if not is_traced(value) and not np.isfinite(value).all():
                raise ValueError(f"A Sum's {name} must be finite, but it is {value}.")
        numbers = self.weights, self.offset
        whole = not is_traced(numbers) and all(np.all(np.asarray(n) % 1 == 0) for n in numbers)
        self.whole = whole and all(term.support.discrete for term in terms)

    @property
    def discrete(self) -> bool:
        return self.whole

    @property
    def mean(self) -> Array:
        return self.offset + self._cumulant(1, lambda term: term.mean)

    @property
    def variance(self) -> Array:
        return self._cumulant(2, lambda term: term.variance)

    @property
    def skewness(self) -> Array:
        third = self._cumulant(3, lambda term: term.skewness * term.variance**1.5)
        return third / self.variance**1.5

    @property
    def kurtosis(self) -> Array:
        """The excess kurtosis."""
        return self._cumulant(4, lambda term: term.kurtosis * term.variance**2) / self.variance**2

    def sample(self, key: Any, shape: int | Sequence[int] = ()) -> Array:
        """Independent draws of this shape."""
        keys = jax.random.split(as_key(key), len(self.terms))
        return self.offset + sum(
            weight * _add_draws(term, key, copies, shape)
            for key, (term, weight, copies) in zip(keys, self._parts(), strict=True)
        )

    def _parts(self) -> list[tuple[Distribution, AnyArray, AnyArray]]:
        weights, copies = self.weights.ravel(), self.copies
        return [
            (term, weights[i % len(weights)], copies[i % len(copies)])
            for i, term in enumerate(self.terms)
        ]

    def _cumulant(self, order: int, of: Callable[[Distribution], Array]) -> Array:
        parts = [copies * weight**order * of(term) for term, weight, copies in self._parts()]
        return sum(parts[1:], parts[0])

    def _characteristic(self, t: Array) -> Array:
        product = turn(t * self.offset)
        for term, weight, copies in self._parts():
            product *= _power(term.characteristic_function(weight * t), copies)
        return product

    def _periods(self) -> Array | None:
        weights = [weight for term, weight, _ in self._parts() if term.support.discrete]
        return 2 * math.pi / jnp.maximum(abs(jnp.stack(weights)), 1e-30) if weights else None


def _add_draws(
    term: Distribution, key: Array, count: AnyArray, shape: int | Sequence[int]
) -> Array:
    """For each entry, the sum of ``count`` draws. One term is held at a time."""

    def add(i: Array, total: Array) -> Array:
        return total + jnp.where(i < count, term.sample(jax.random.fold_in(key, i), shape), 0)

    most = (
        jnp.max(count, initial=0).astype(int) if is_traced(count) else int(np.max(count, initial=0))
    )
    return jax.lax.fori_loop(0, most, add, jnp.zeros(shape))


class RandomSum(Spectral):
    """The law of X_1 + ... + X_N, for independent terms and an independent count N.

    Its mean is E N E X, its variance is E N Var X + Var N (E X)^2, and its characteristic function
    is E phi(t)^N. ``density``, ``cdf``, ``sf``, ``icdf`` and ``isf`` each give a value and its
    error. With continuous terms the cdf jumps by P(N = 0) at 0, and ``density`` is the rest's.

    Example:
        >>> claims = dist.RandomSum(dist.Poisson(3), dist.Exponential(0.5))
        >>> float(claims.mean), float(claims.variance)
        (6.0, 24.0)
    """

    count: Distribution
    term: Distribution

    def __init__(self, count: Distribution, term: Distribution):
        self.count, self.term = single(count, "The count"), single(term, "The term")
        low = count.support.bounds()[0]
        if not count.support.discrete or (not is_traced(low) and low < 0):
            raise TypeError(
                f"The count must be a law on 0, 1, 2, ..., such as dist.Poisson(3), but it is a "
                f"{type(count).__name__} on {count.support}."
            )

    @property
    def discrete(self) -> bool:
        return self.term.support.discrete

    @property
    def mean(self) -> Array:
        return self.count.mean * self.term.mean

    @property
    def variance(self) -> Array:
        return self.count.mean * self.term.variance + self.count.variance * self.term.mean**2

    def sample(self, key: Any, shape: int | Sequence[int] = ()) -> Array:
        """Independent draws of this shape."""
        for_count, for_terms = jax.random.split(as_key(key))
        return _add_draws(self.term, for_terms, self.count.sample(for_count, shape), shape)

    def _atom(self) -> AnyArray:
        return 0.0 if self.discrete else self.count.cdf(0)

    def _characteristic(self, t: Array) -> Array:
        z, count = self.term.characteristic_function(t), self.count
        # The closed forms of log E exp(s N) hold for any complex s = log z inside the unit circle.
        least = math.sqrt(jnp.finfo(t.dtype).tiny)
        if (log := count._log_generating(jnp.log(jnp.where(abs(z) < least, least, z)))) is not None:
            return jnp.exp(log) + count._invalid()
        first = frozen(count.icdf(jnp.finfo(t.dtype).eps / 100))
        masses = jnp.exp(count.log_prob(first + np.arange(_COUNTS)))
        series = jax.lax.scan(
            lambda total, mass: (total * z + mass, None), jnp.zeros_like(z), masses, reverse=True
        )[0]
        complete = masses.sum() > 1 - tolerances()[0]
        return series * jnp.where(first > 0, _power(z, first), 1) * jnp.where(complete, 1, jnp.nan)
