"""Standard random numbers, from SplitMix64, which is several times faster than JAX's generator."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from jaxstat.runtime.arrays import AnyArray, as_float
from jaxstat.runtime.keys import Noise, as_key
from jaxstat.special.inverses import gamma_log_tails_at_log
from jaxstat.special.normal import normal_quantile
from jaxstat.special.roots import implicit

# In `rejection`, a lane fills up to this many entries, and there are at least this many lanes.
_MOST_ROWS, _LEAST_LANES = 32, 1024
_MOST_ROUNDS = 1000


def split(key: PRNGKeyArray, count: int) -> list[PRNGKeyArray]:
    """Independent keys."""
    return [as_key(part.seed()) for part in Noise.of(key).split(count)]


def uniform(key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
    """Numbers strictly between 0 and 1."""
    return Noise.of(key).uniform(shape)


def normal(key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
    return _normal(uniform(key, shape))


def _normal(u: Array) -> Array:
    return normal_quantile(u, 1 - u)


def rejection(
    key: PRNGKeyArray, propose: Callable[..., Array], shape: tuple[int, ...], *parameters: AnyArray
) -> Array:
    """For each entry, the first of ``propose(u, v, *parameters)`` that is not NaN.

    Redrawing a whole array until its last entry is accepted would take many times the work. So each
    lane works down a column of entries, and moves on as soon as it has filled one.
    """
    size = math.prod(shape)
    if not size:
        return jnp.zeros(shape)
    rows = min(_MOST_ROWS, max(1, size // _LEAST_LANES))
    lanes, noise = -(-size // rows), Noise.of(key)
    flat = [
        jnp.reshape(x, ()) if x.size == 1 else jnp.broadcast_to(x, shape).ravel()
        for x in jax.lax.stop_gradient([jnp.asarray(x) for x in parameters])
    ]
    State = tuple[Array, Array, Array]

    def attempt(state: State) -> State:
        draws, at, rounds = state
        own = [x.at[at].get(mode="clip") if x.ndim else x for x in flat]
        found = propose(*(part.uniform((lanes,)) for part in noise.fold_in(rounds).split(2)), *own)
        draws = draws.at[at].set(found, mode="drop", unique_indices=True)
        return draws, jnp.where(jnp.isnan(found) | (at >= size), at, at + lanes), rounds + 1

    def going(state: State) -> Array:
        return jnp.any(state[1] < size) & (state[2] < _MOST_ROUNDS)

    start = jnp.full(size, jnp.nan), jnp.arange(lanes), jnp.uint32(0)
    return jax.lax.while_loop(going, attempt, start)[0].reshape(shape)


def log_gamma(key: PRNGKeyArray, a: AnyArray, shape: tuple[int, ...]) -> Array:
    """The logs of Gamma(a, 1) draws, which do not underflow. They are differentiable in ``a``."""
    a, (first, second) = as_float(a), split(key, 2)

    def draw() -> Array:
        # A Gamma(a + 1) draw times U^(1 / a) is a Gamma(a) draw.
        d = jnp.where((a > 0) & (a < jnp.inf), a, 0) + 2 / 3
        cubes = rejection(first, _marsaglia_tsang, shape, d)
        return jnp.log(d * cubes) + jnp.log(uniform(second, shape)) / a

    def odds(log_x: Array) -> Array:
        return jnp.subtract(*gamma_log_tails_at_log(a, log_x))

    return implicit(odds, draw, jnp.zeros(shape))


def _marsaglia_tsang(u: Array, v: Array, d: Array) -> Array:
    """A Gamma(d + 1/3) draw over d, by the method of Marsaglia and Tsang (2000)."""
    z = _normal(u)
    step = z * jax.lax.rsqrt(9 * d)
    growth = step * (3 + step * (3 + step))
    log_ratio = 0.5 * z * z + d * (3 * jnp.log1p(step) - growth)
    return jnp.where(jnp.log(v) <= log_ratio, (1 + step) ** 3, jnp.nan)


def beta_logit(key: PRNGKeyArray, a: AnyArray, b: AnyArray, shape: tuple[int, ...]) -> Array:
    """The log-odds of Beta(a, b) draws."""
    first, second = split(key, 2)
    return log_gamma(first, a, shape) - log_gamma(second, b, shape)


def von_mises(key: PRNGKeyArray, concentration: AnyArray, shape: tuple[int, ...]) -> Array:
    """Angles about 0, by rejection from a wrapped Cauchy law (Best and Fisher 1979)."""
    # Their envelope 1 / (r - cos x), held as kappa (r - 1) so that no concentration loses digits.
    kappa = jnp.where(concentration > 0, concentration, 0)
    gap = 0.5 + 0.5 / (jnp.hypot(1, 2 * kappa) + 2 * kappa)

    def propose(u: Array, v: Array, kappa: Array, gap: Array) -> Array:
        cauchy = jnp.sin(math.pi * (u - 0.5)) / jnp.sin(math.pi * jnp.minimum(u, 1 - u))
        tangent = cauchy * jnp.sqrt(gap / (gap + 2 * kappa))
        c = gap + 2 * kappa * tangent**2 / (1 + tangent**2)
        return jnp.where(v > c * jnp.exp(1 - c), jnp.nan, tangent)

    return 2 * jnp.arctan(rejection(key, propose, shape, kappa, gap))


def successes(
    key: PRNGKeyArray,
    mean: AnyArray,
    p: AnyArray,
    log_mass: Callable[..., Array],
    shape: tuple[int, ...],
    *parameters: AnyArray,
) -> Array:
    """Binomial counts with this mean and a chance p of at most 1/2, or Poisson counts if p is 0.

    ``log_mass(count, *parameters)`` is their log probability.
    """
    first, second = split(key, 2)
    mean, p, parameters = jax.lax.stop_gradient((mean, p, parameters))
    small = ~(jnp.isfinite(mean) & (mean >= 10))

    def by_inversion() -> Array:
        # A mean under 10 leaves less than 1e-17 beyond 48.
        mass, rest = jnp.exp(log_mass(0.0, *parameters)), uniform(first, shape)
        count = jnp.zeros(shape)
        for k in range(48):
            rest -= mass
            mass *= jnp.maximum(mean - k * p, 0) * (1 / (1 - p)) * (1 / (k + 1))
            count += (rest > 0) & (mass > 0)
        return count

    def propose(u: Array, v: Array, mean: Array, p: Array, *rest: Array) -> Array:
        # Hormann's (1993) transformed rejection, BTRS.
        log_peak, *parameters = rest
        sd = jnp.sqrt(mean * (1 - p))
        b = 1.15 + 2.53 * sd
        a = -0.0873 + 0.0248 * b + 0.01 * p
        edge = jnp.minimum(u, 1 - u)
        count = jnp.floor((2 * a / edge + b) * (u - 0.5) + mean + 0.5)
        height = jnp.log(v * (2.83 + 5.1 / b) * sd / (a / edge**2 + b))
        accepted = (count >= 0) & (height <= log_mass(count, *parameters) - log_peak)
        return jnp.where(accepted | ~(jnp.isfinite(log_peak) & (mean >= 10)), count, jnp.nan)

    def by_rejection() -> Array:
        log_peak = log_mass(jnp.floor(mean + p), *parameters)
        usable = jnp.where(small, 0, mean), jnp.where(small, 0, p), log_peak
        return rejection(second, propose, shape, *usable, *parameters)

    few = jax.lax.cond(jnp.any(small), by_inversion, lambda: jnp.zeros(shape))
    return jax.lax.cond(jnp.all(small), lambda: few, lambda: jnp.where(small, few, by_rejection()))
