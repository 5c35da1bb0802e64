"""Quantiles of the gamma and beta laws, as a log and as log-odds so that none underflows."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxstat.special.blocks import blockwise
from jaxstat.special.derivatives import elementwise
from jaxstat.special.elementary import Chance, Pair, log_of, log_tails_of
from jaxstat.special.incomplete import beta_log_tails_at_logit, beta_point, gamma_point
from jaxstat.special.normal import normal_quantile
from jaxstat.special.roots import Local, halley, implicit, tail_excess
from jaxstat.special.stirling import log_beta


@elementwise
@blockwise
def gamma_log_tails_at_log(a: Array, log_x: Array) -> Pair:
    """`gamma_log_tails` at the x with this log."""
    return gamma_point(a, jnp.exp(log_x), log_x)[0]


def gamma_log_quantile(a: Array, below: Array, above: Array) -> Array:
    """The log of the Gamma(a, 1) quantile that has these probabilities either side of it."""
    return implicit(
        lambda log_x: tail_excess(gamma_log_tails_at_log(a, log_x), below, above),
        lambda: _gamma_search(a, below, above),
        a + below,
    )


@blockwise
def _gamma_search(a: Array, below: Array, above: Array) -> Array:
    # The series' first term gives a lower bound, and Wilson and Hilferty's cube fits the bulk.
    least = (log_of(below, above) + jax.lax.lgamma(a + 1)) / a
    cube_root = 1 - 1 / (9 * a) + normal_quantile(below, above) / (3 * jnp.sqrt(a))
    bulk = jnp.log(a) + 3 * jnp.log(jnp.maximum(cube_root, 0))

    def local(log_x: Array) -> Local:
        x = jnp.exp(log_x)
        return *gamma_point(a, x, log_x), a - x

    return halley(local, below, above, jnp.maximum(least + jnp.exp(least) / (a + 1), bulk))


def _paulson(a: Array, b: Array, z: Array) -> Array:
    """The odds as a ratio of two gamma variables whose cube roots are normal. NaN far out."""
    u, v = 1 / (9 * a), 1 / (9 * b)
    spread = z * jnp.sqrt(u * (1 - v) ** 2 + v * (1 - u) ** 2 - u * v * z * z)
    cube_root = ((1 - u) * (1 - v) + spread) / ((1 - v) ** 2 - v * z * z)
    return 3 * jnp.log(cube_root) + jnp.log(a / b)


def beta_logit_quantile(
    a: Array, b: Array, below: Array, above: Array, guess: Array | None = None
) -> Array:
    """The log-odds of the Beta(a, b) quantile that has these probabilities either side of it."""
    guess = _paulson(a, b, normal_quantile(below, above)) if guess is None else guess
    return implicit(
        lambda logit: tail_excess(beta_log_tails_at_logit(a, b, logit), below, above),
        lambda: _beta_search(a, b, below, above, guess),
        guess,
    )


@blockwise
def _beta_search(a: Array, b: Array, below: Array, above: Array, guess: Array) -> Array:
    # The first terms of the series at the two ends bound it.
    log_below, log_above = log_tails_of(below, above)
    normalizer = log_beta(a, b)
    least = (log_below + (jnp.log(a) + normalizer)) / a
    most = -(log_above + (jnp.log(b) + normalizer)) / b
    guess = jnp.where(jnp.isnan(guess), jnp.where(least + most < 0, least, most), guess)

    def local(logit: Array) -> Local:
        chance = Chance.of_logit(logit)
        return *beta_point(a, b, chance), a * chance.q - b * chance.p

    return halley(local, below, above, jnp.clip(guess, least, most))
