"""Random keys: what users may pass, and the light generator that compiled loops use."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, PRNGKeyArray, UInt32

from jaxstat.runtime.arrays import AnyArray, namespace
from jaxstat.runtime.precision import float_dtype

Seed = UInt32[AnyArray, "2"]

_GOLDEN = 0x9E3779B97F4A7C15
_PART = 2**40
# Taylor's series for sin(pi t), highest power first. For |t| < 1/2 its error is below 1e-11.
_SINE: Any = [(-1) ** (n // 2) * math.pi**n / math.factorial(n) for n in range(15, 0, -2)]
_ON_HOST: Any = np.add, np.multiply, np.bitwise_xor, np.right_shift
_ON_DEVICE: Any = lax.add, lax.mul, lax.bitwise_xor, lax.shift_right_logical


def is_key(key: Any) -> bool:
    return isinstance(key, jax.Array) and jax.dtypes.issubdtype(key.dtype, jax.dtypes.prng_key)


def as_seed(key: Any) -> Seed:
    """The two words of an integer or a JAX key. ``n`` and ``jax.random.key(n)`` give the same."""
    if isinstance(key, int | np.integer) and not isinstance(key, bool):
        return np.array(divmod(int(key) % 2**64, 2**32), np.uint32)
    if is_key(key):
        if key.shape == ():
            words = jax.random.key_data(key)
            return words if words.shape == (2,) else jax.random.bits(key, (2,), np.uint32)
    elif isinstance(key, jax.Array | np.ndarray):
        if key.dtype == np.uint32 and key.shape == (2,):
            return key
        if np.issubdtype(key.dtype, np.integer) and key.shape == ():
            return namespace(key).stack([key >> 16 >> 16, key]).astype(np.uint32)
    raise TypeError(f"key must be an integer or one JAX key, but it is {key!r}.")


def as_key(key: Any) -> PRNGKeyArray:
    """A JAX key, from an integer or a key."""
    if is_key(key):
        return key
    return jax.random.wrap_key_data(jnp.asarray(as_seed(key)), impl="threefry2x32")


def uniform(seed: Seed, index: int, shape: tuple[int, ...]) -> AnyArray:
    """The seed's ``index``-th array of uniform numbers. For a host seed, nothing is compiled."""
    if namespace(seed) is np:
        return np.random.default_rng([*seed, index]).random(shape)
    return jax.random.uniform(jax.random.fold_in(as_key(seed), index), shape)


def lane_seeds(seed: Seed, phase: AnyArray, count: int) -> AnyArray:
    """The state of each lane's `Noise` in one phase of a run. A loop folds its step into it."""
    if float_dtype() != np.float64:
        key = jax.random.fold_in(as_key(seed), phase)
        states = jax.random.key_data(jax.random.split(key, count))
        return np.asarray(states) if namespace(seed, phase) is np else states
    words = seed.astype(np.uint64)
    state = _splitmix(words[:1] << np.uint64(32) | words[1:], np.zeros(1, np.uint64))
    state = _splitmix(state, phase.astype(np.uint64)[None])
    return _splitmix(state, np.arange(count, dtype=np.uint64))


class Noise(NamedTuple):
    """A key for use inside loops: each of its methods is a pure function of its state.

    JAX's own generator costs more to compile, and more for each step, than all the rest of a
    sampler on a small model. So a state that is one 64-bit integer uses SplitMix64 (Steele, Lea and
    Flood 2014). Without float64 JAX has no such integers, and the state is a JAX key's two words.
    """

    state: Array

    @classmethod
    def of(cls, key: Any) -> "Noise":
        return cls(lane_seeds(jnp.asarray(as_seed(key)), np.uint32(0), 1)[0])

    def fold_in(self, number: AnyArray) -> "Noise":
        if self.state.shape:
            return Noise(jax.random.key_data(jax.random.fold_in(as_key(self.state), number)))
        return Noise(_splitmix(self.state, lax.convert_element_type(number, np.uint64)))

    def split(self, count: int) -> list["Noise"]:
        """Independent parts. Fold something into a part before splitting it again."""
        if self.state.shape:
            return [self.fold_in(i) for i in range(count)]
        offsets = (np.uint64(i * _PART * _GOLDEN % 2**64) for i in range(count))
        return [Noise(lax.add(self.state, offset)) for offset in offsets]

    def seed(self) -> Seed:
        """The words of a JAX key, for code that needs one."""
        if self.state.shape:
            return self.state
        return lax.bitcast_convert_type(self._bits(()), np.uint32)

    def uniform(self, shape: tuple[int, ...] = ()) -> Array:
        """Numbers strictly between 0 and 1."""
        if self.state.shape:
            return jax.random.uniform(as_key(self.state), shape, minval=2.0**-24)
        return _fraction(self._bits(shape), 52)

    def normal(self, shape: tuple[int, ...] = ()) -> Array:
        if self.state.shape:
            return jax.random.normal(as_key(self.state), shape)
        # Box and Muller, with 40 bits for the radius and 24 for the angle.
        bits = self._bits(shape)
        radius = lax.sqrt(lax.mul(lax.log(_fraction(bits, 40)), -2.0))
        turn = lax.sub(_fraction(lax.shift_left(bits, np.uint64(40)), 24), 0.5)
        # A polynomial vectorises, where XLA's own sine is a call for each number.
        square, sine = lax.mul(turn, turn), _SINE[0]
        for coefficient in _SINE[1:]:
            sine = lax.add(lax.mul(square, sine), coefficient)
        return lax.mul(radius, lax.mul(turn, sine))

    def _bits(self, shape: tuple[int, ...]) -> Array:
        index = lax.iota(np.uint64, math.prod(shape)).reshape(shape) if shape else np.uint64(0)
        return _splitmix(self.state, index)


def _splitmix(state: AnyArray, index: AnyArray) -> AnyArray:
    """Entries of the SplitMix64 sequence that follows ``state``, counting from 0."""
    # Primitives trace several times faster than operators, which matters to a first call.
    add, times, xor, shift = _ON_DEVICE if namespace(state, index) is jnp else _ON_HOST
    z = add(add(state, np.uint64(_GOLDEN)), times(index, np.uint64(_GOLDEN)))
    for places, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        z = times(xor(z, shift(z, np.uint64(places))), np.uint64(factor))
    return xor(z, shift(z, np.uint64(31)))


def _fraction(bits: Array, count: int) -> Array:
    """The leading bits as the middle of their cell in (0, 1)."""
    leading = lax.shift_right_logical(bits, np.uint64(64 - count))
    whole = lax.convert_element_type(lax.bitcast_convert_type(leading, np.int64), np.float64)
    return lax.mul(lax.add(whole, 0.5), 2.0**-count)
