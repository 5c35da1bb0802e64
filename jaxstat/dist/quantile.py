"""Quantiles of laws that have no closed form for them, from their log tails."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxstat.special.blocks import in_blocks
from jaxstat.special.derivatives import frozen
from jaxstat.special.roots import Local, halley, implicit, tail_excess

if TYPE_CHECKING:
    from jaxstat.dist.tails import Tails

# Enough to double a stride up to the largest float, and to halve it again.
_MOST_PROBES = 2200


def root(law: "Tails", below: Array, above: Array) -> Array:
    """A continuous law's quantile."""
    low, high = law.support.bounds()

    def lever(x: Array) -> tuple[Array, Array]:
        """The point that x is stepped towards or away from by factors, and the offset from it.

        That is the nearer end, or a point by the origin, so a tail that is a power takes one step.
        """
        end, origin = jnp.where(x - low < high - x, low, high), jnp.where(x < 0, 1.0, -1.0)
        pivot = jnp.where(jnp.abs(x - end) < 100 * jnp.abs(x - origin), end, origin)
        return pivot, x - pivot

    def local(x: Array) -> Local:
        offset = lever(x)[1]
        log_density, slope = jax.jvp(law._log_prob, (x,), (jnp.abs(offset),))
        log_density += jnp.log(jnp.abs(offset))
        return law._whole_log_tails(x), log_density, slope + jnp.sign(offset)

    def move(x: Array, step: Array) -> Array:
        pivot, offset = lever(x)
        power = step * jnp.sign(offset)
        return jnp.where(power < -1, pivot + offset * jnp.exp(power), x + offset * jnp.expm1(power))

    def search(below: Array, above: Array) -> Array:
        guess = jnp.broadcast_to(law._guess(below, above), below.shape)
        return halley(local, below, above, guess, (low, high), move)

    return implicit(
        lambda x: tail_excess(law._whole_log_tails(x), below, above),
        lambda: _searched(law, search, below, above),
        below,
    )


def _searched(law: "Tails", search: Callable[[Array, Array], Array], *sides: Array) -> Array:
    # A batch of laws cannot be cut into blocks, as its parameters may have any shapes.
    return search(*sides) if law.batch_shape else in_blocks(search, *sides)


class _Bracket(NamedTuple):
    # The quantile is above low and at most high.
    low: Array
    high: Array
    probe: Array
    probes: int | Array


def least_count(law: "Tails", below: Array, above: Array) -> Array:
    """A discrete law's quantile: strides from a guess double until they pass it, and then halve."""
    law, below, above = frozen((law, below, above))
    return _searched(law, functools.partial(_least_count, law), below, above)


def _least_count(law: "Tails", below: Array, above: Array) -> Array:
    # Rounding must not carry the quantile of cdf(k) on to k + 1.
    slack = 64 * jnp.finfo(below.dtype).eps * (1 - jnp.log(jnp.minimum(below, above)))
    least, most = (jnp.broadcast_to(end, below.shape) for end in law.support.bounds())
    guess = jnp.clip(jnp.round(jnp.nan_to_num(law._guess(below, above), posinf=0)), least, most)

    def narrow(bracket: _Bracket) -> _Bracket:
        probe = bracket.probe
        excess = tail_excess(law._whole_log_tails(probe), below, above) + slack
        # A NaN closes the bracket from both sides.
        low = jnp.where(excess >= 0, bracket.low, probe)
        high = jnp.where(excess < 0, bracket.high, probe)
        stride = jnp.maximum(jnp.abs(probe - guess), 1 + jnp.floor(jnp.abs(probe) * slack))
        middle = jnp.floor(0.5 * low + 0.5 * high)
        upward, downward = jnp.minimum(probe + stride, middle), jnp.maximum(probe - stride, middle)
        probe = jnp.where(excess < 0, upward, downward)
        probe = jnp.where((low < probe) & (probe < high), probe, high)
        return _Bracket(low, high, probe, bracket.probes + 1)

    def going(bracket: _Bracket) -> Array:
        return jnp.any(bracket.probe < bracket.high) & (bracket.probes < _MOST_PROBES)

    start = _Bracket(least - 1, most, jnp.minimum(guess, most - 1), 0)
    return jax.lax.while_loop(going, narrow, start).high
