"""Random keys: what users may pass, and the light generator that compiled loops use.

JAX's default generator costs more to compile, and more per step, than all the rest of a sampler
on a small model. Loops therefore use SplitMix64 (Steele, Lea and Flood 2014), behind JAX's own key
interface, so that kernels are written with ``jax.random`` and work with any key.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.random import define_prng_impl
from jaxtyping import Array, PRNGKeyArray, UInt32, UInt64

from jaxstat.runtime.arrays import AnyArray, namespace
from jaxstat.runtime.precision import float_dtype


def as_seed(key: Any) -> UInt32[AnyArray, "2"]:
    """The two words of an integer or a JAX key. ``n`` and ``jax.random.key(n)`` give the same."""
    if isinstance(key, int | np.integer) and not isinstance(key, bool):
        return np.array(divmod(int(key) % 2**64, 2**32), np.uint32)
    if isinstance(key, jax.Array | np.ndarray):
        if jax.dtypes.issubdtype(key.dtype, jax.dtypes.prng_key) and key.shape == ():
            words = jax.random.key_data(key)
            return words if words.shape == (2,) else jax.random.bits(key, (2,), np.uint32)
        if key.dtype == np.uint32 and key.shape == (2,):
            return key
        if np.issubdtype(key.dtype, np.integer) and key.shape == ():
            return namespace(key).stack([key >> 16 >> 16, key]).astype(np.uint32)
    raise TypeError(f"key must be an integer or one JAX key, but it is {key!r}.")


def as_key(key: Any) -> PRNGKeyArray:
    """A JAX key, from an integer or a key."""
    if isinstance(key, jax.Array) and jax.dtypes.issubdtype(key.dtype, jax.dtypes.prng_key):
        return key
    return jax.random.wrap_key_data(jnp.asarray(as_seed(key)), impl="threefry2x32")


def stream(seed: UInt32[AnyArray, "2"], phase: AnyArray, lane: AnyArray) -> PRNGKeyArray:
    """The key of one lane (a chain, say) in one phase of a run. Fold in the step to use it."""
    # SplitMix needs 64-bit integers, which JAX has only together with float64.
    impl = _SPLITMIX if float_dtype() == np.float64 else "threefry2x32"
    key = jax.random.wrap_key_data(seed, impl=impl)
    return jax.random.fold_in(jax.random.fold_in(key, phase), lane)


def uniform(seed: UInt32[AnyArray, "2"], index: int, shape: tuple[int, ...]) -> AnyArray:
    """The seed's ``index``-th array of uniform numbers. For a host seed, nothing is compiled."""
    if namespace(seed) is np:
        return np.random.default_rng([*seed, index]).random(shape)
    return jax.random.uniform(jax.random.fold_in(as_key(seed), index), shape)


def _outputs(words: UInt32[Array, "2"], index: UInt64[Array, "*n"]) -> UInt64[Array, "*n"]:
    """Entries of the SplitMix64 sequence whose state is ``words``."""
    uint = np.uint64
    state = lax.bitcast_convert_type(words, uint)
    z = lax.add(state, lax.mul(lax.add(index, uint(1)), uint(0x9E3779B97F4A7C15)))
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        z = lax.mul(lax.bitwise_xor(z, lax.shift_right_logical(z, uint(shift))), uint(factor))
    return lax.bitwise_xor(z, lax.shift_right_logical(z, uint(31)))


def _bits(words: UInt32[Array, "2"], width: int, shape: tuple[int, ...]) -> Array:
    index = lax.iota(np.uint64, math.prod(shape)).reshape(shape)
    return _outputs(words, index).astype(f"uint{width}")


def _words(state: Array) -> UInt32[Array, "*n 2"]:
    return lax.bitcast_convert_type(state.astype(np.uint64), np.uint32)


_SPLITMIX = define_prng_impl(
    key_shape=(2,),
    seed=_words,
    split=lambda words, shape: _words(_bits(words, 64, shape)),
    random_bits=_bits,
    fold_in=lambda words, data: _words(_outputs(words, data.astype(np.uint64))),
    name="splitmix64",
    tag="splitmix",
)
