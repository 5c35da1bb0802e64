"""The sets that distributions live on, each with its map from unconstrained coordinates."""

import abc
import math
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from jaxstat.runtime.arrays import (
    AnyArray,
    as_float,
    is_traced,
    last_axis_all,
    last_axis_sum,
    namespace,
    replace,
)
from jaxstat.runtime.module import Module


class Support(Module):
    """A set of values. The last ``event_ndim`` axes of an array make up one value."""

    event_ndim: ClassVar[int] = 0
    discrete: ClassVar[bool] = False

    @abc.abstractmethod
    def contains(self, x: AnyArray) -> Bool[AnyArray, "..."]:
        """Whether each value is in the set. NaN never is."""

    @abc.abstractmethod
    def constrain(self, u: Array) -> tuple[Array, AnyArray]:
        """The values at unconstrained coordinates, and the log Jacobian for each value."""

    @abc.abstractmethod
    def unconstrain(self, x: Array) -> Array:
        """The inverse of `constrain`."""

    @abc.abstractmethod
    def bounds(self) -> tuple[AnyArray, AnyArray]:
        """The smallest box that holds the set."""

    @property
    def direction(self) -> int:
        """-1 if values fall as their coordinates rise, and otherwise 1."""
        return 1

    def cut(self, low: Any, high: Any) -> "Interval":
        """The part of a set of numbers that lies from ``low`` to ``high``."""
        raise TypeError(f"Only a set of numbers can be cut to an interval, not {self}.")

    def over_last_axis(self) -> "Support":
        """A set that holds all those along the last axis of its bounds."""
        return self

    def free_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """The shape of the unconstrained coordinates of values of this shape."""
        return shape

    def period(self) -> AnyArray:
        """The length after which coordinates repeat, or 0 if they do not."""
        return 0.0

    def invalid(self) -> AnyArray:
        """NaN where traced bounds leave the set empty, and 0 elsewhere."""
        return 0.0

    def interior(self, shape: tuple[int, ...]) -> Array:
        """Some values inside the set."""
        return self.constrain(jnp.zeros(self.free_shape(shape)))[0]


def _bound(value: Any, infinity: float) -> AnyArray | None:
    if value is None:
        return None
    value = as_float(value)
    if is_traced(value):
        return value
    infinite = np.asarray(value) == infinity
    if infinite.any() and not infinite.all():
        raise ValueError(
            f"Bounds must be all finite or all infinite, but they are {value}. Give the bounded "
            "and the unbounded entries as separate parameters."
        )
    return None if infinite.any() else value


class Interval(Support):
    """The finite numbers from ``low`` to ``high``. An infinite end is stored as None."""

    low: AnyArray
    high: AnyArray

    def __init__(self, low: Any = None, high: Any = None):
        self.low, self.high = _bound(low, -np.inf), _bound(high, np.inf)
        if not is_traced((self.low, self.high)) and not np.all(self._ordered()):
            raise ValueError(f"low must be below high, but they are {low} and {high}.")

    @classmethod
    def fixed(cls, low: float, high: float) -> Self:
        """For class constants. Their ends are Python floats, which take any later precision."""
        return replace(cls(low, high), low=float(low), high=None if high == np.inf else float(high))

    def contains(self, x: AnyArray) -> Bool[AnyArray, "..."]:
        above = x > -np.inf if self.low is None else x >= self.low
        return above & (x < np.inf if self.high is None else x <= self.high)

    def constrain(self, u: Array) -> tuple[Array, AnyArray]:
        if self.low is None:
            return (u, np.zeros(())) if self.high is None else (self.high - jnp.exp(u), u)
        if self.high is None:
            return self.low + jnp.exp(u), u
        width = self.high - self.low
        return self.low + width * jax.nn.sigmoid(u), jnp.log(width) + u - 2 * jax.nn.softplus(u)

    def unconstrain(self, x: Array) -> Array:
        if self.low is None:
            return x if self.high is None else jnp.log(self.high - x)
        above = jnp.log(x - self.low)
        return above if self.high is None else above - jnp.log(self.high - x)

    def bounds(self) -> tuple[AnyArray, AnyArray]:
        return -np.inf if self.low is None else self.low, np.inf if self.high is None else self.high

    def invalid(self) -> AnyArray:
        if self.low is None or self.high is None or not is_traced(self):
            return 0.0
        return jnp.where(self._ordered(), 0, jnp.nan)

    def _ordered(self) -> AnyArray:
        low, high = self.bounds()
        return low <= high if self.discrete else low < high

    def cut(self, low: Any, high: Any) -> "Interval":
        low, high = _bound(low, -np.inf), _bound(high, np.inf)
        xp = jnp if is_traced((self, low, high)) else np
        if low is not None:
            low = xp.maximum(xp.ceil(low) if self.discrete else low, self.bounds()[0])
        if high is not None:
            high = xp.minimum(xp.floor(high) if self.discrete else high, self.bounds()[1])
        return _between(self, self.low if low is None else low, self.high if high is None else high)

    def over_last_axis(self) -> Support:
        low = self.low.min(-1) if np.ndim(self.low) else self.low
        high = self.high.max(-1) if np.ndim(self.high) else self.high
        return self if np.ndim(self.low) + np.ndim(self.high) == 0 else _between(self, low, high)

    @property
    def direction(self) -> int:
        return -1 if self.low is None and self.high is not None else 1

    def __str__(self) -> str:
        if self.low is None and self.high is None:
            return "(-inf, inf)"
        return "[{}, {}]".format(*self.bounds())


class Positive(Interval):
    """The finite numbers above ``0``, or from it if ``closed``."""

    closed: bool = eqx.field(static=True)

    def __init__(self, closed: bool = False):
        self.low, self.high, self.closed = 0.0, None, closed

    def contains(self, x: AnyArray) -> Bool[AnyArray, "..."]:
        return (x >= 0 if self.closed else x > 0) & (x < np.inf)

    def constrain(self, u: Array) -> tuple[Array, AnyArray]:
        return jnp.exp(u), u

    def __str__(self) -> str:
        return "[0, inf)" if self.closed else "(0, inf)"


class Fraction(Interval):
    """The numbers between 0 and 1, and the one of those two ends that is ``included``."""

    included: int = eqx.field(static=True)

    def __init__(self, included: int):
        self.low, self.high, self.included = 0.0, 1.0, included

    def contains(self, x: AnyArray) -> Bool[AnyArray, "..."]:
        return super().contains(x) & (x != 1 - self.included)

    def __str__(self) -> str:
        return "(0, 1]" if self.included else "[0, 1)"


class Circle(Interval):
    """An interval whose ends are joined."""

    def constrain(self, u: Array) -> tuple[Array, AnyArray]:
        return self.low + jnp.mod(u - self.low, self.period()), np.zeros(())

    def unconstrain(self, x: Array) -> Array:
        return x

    def period(self) -> AnyArray:
        low, high = self.bounds()
        return high - low

    def cut(self, low: Any, high: Any) -> Interval:
        part = super().cut(low, high)
        for end, kept in zip((low, high), part.bounds(), strict=True):
            if end is not None and not is_traced((end, kept)) and not np.allclose(end, kept):
                raise ValueError(f"A law on the turn {self} cannot be cut at {end}, outside it.")
        return part

    def over_last_axis(self) -> Support:
        low, high = (end[..., 0] if np.ndim(end) else end for end in self.bounds())
        return replace(self, low=low, high=high)


class Integers(Interval):
    """The whole numbers of an interval."""

    discrete: ClassVar[bool] = True

    def contains(self, x: AnyArray) -> Bool[AnyArray, "..."]:
        return super().contains(x) & (x == namespace(x).floor(x))

    def interior(self, shape: tuple[int, ...]) -> Array:
        return jnp.full(shape, jnp.clip(0.0, *self.bounds()))

    def __str__(self) -> str:
        return f"the whole numbers in {super().__str__()}"


def _between(like: Support, low: AnyArray, high: AnyArray) -> Interval:
    return (Integers if like.discrete else Interval)(low, high)


def hull(first: Support, second: Support) -> Support:
    """A set that holds both."""
    if not (isinstance(first, Interval) and isinstance(second, Interval)):
        if type(first) is not type(second):
            raise ValueError(f"These two supports cannot be joined: {first}, and {second}.")
        return first
    if isinstance(first, Circle) or isinstance(second, Circle):
        # A law on a circle can be wrapped on to any turn, but the other may not be.
        turn, circle = (first, second) if isinstance(second, Circle) else (second, first)
        low, high = turn.bounds()
        if not is_traced((first, second)) and not np.allclose(high - low, circle.period()):
            raise ValueError(f"A law on {turn} does not cover one turn, as that on {circle} does.")
        return replace(circle, low=low, high=high)
    xp = jnp if is_traced((first, second)) else np
    low = None if first.low is None or second.low is None else xp.minimum(first.low, second.low)
    open_above = first.high is None or second.high is None
    return _between(first, low, None if open_above else xp.maximum(first.high, second.high))


class Vectors(Support):
    """Vectors whose entries all lie in one interval."""

    event_ndim: ClassVar[int] = 1
    interval: Support

    def contains(self, x: AnyArray) -> Bool[AnyArray, "..."]:
        return self.interval.contains(x).all(-1)

    def constrain(self, u: Array) -> tuple[Array, AnyArray]:
        x, log_jacobian = self.interval.constrain(u)
        return x, jnp.broadcast_to(log_jacobian, x.shape).sum(-1)

    def unconstrain(self, x: Array) -> Array:
        return self.interval.unconstrain(x)

    def bounds(self) -> tuple[AnyArray, AnyArray]:
        return self.interval.bounds()

    def __str__(self) -> str:
        return f"vectors in {self.interval}"


class LogWeights(Vectors):
    """The logs of weights, some of which may be 0."""

    def __init__(self) -> None:
        self.interval = Interval()

    def contains(self, x: AnyArray) -> Bool[AnyArray, "..."]:
        return (x < np.inf).all(-1) & (x > -np.inf).any(-1)

    def __str__(self) -> str:
        return "vectors of numbers or minus infinity, with one number at least"


class Brackets(Vectors):
    """Pairs whose first entry is at most the second. Either may be infinite."""

    def __init__(self) -> None:
        self.interval = Interval()

    def contains(self, x: AnyArray) -> Bool[AnyArray, "..."]:
        return x[..., 0] <= x[..., 1]

    def interior(self, shape: tuple[int, ...]) -> Array:
        return jnp.broadcast_to(jnp.array([-np.inf, np.inf]), shape)

    def __str__(self) -> str:
        return "pairs (low, high) with low <= high"


class Simplex(Support):
    """Vectors of non-negative entries that sum to 1.

    The coordinates are an orthonormal basis for the centred logs, so no entry is special.
    """

    event_ndim: ClassVar[int] = 1

    def contains(self, x: AnyArray) -> Bool[AnyArray, "..."]:
        # Loose enough for proportions that were stored as float32.
        return last_axis_all(x >= 0) & (abs(last_axis_sum(x) - 1) < 1e-5)

    def logs(self, u: Array) -> Array:
        """The logs of the entries, which stay accurate where the entries underflow."""
        size = u.shape[-1] + 1
        total = u.sum(-1, keepdims=True) / math.sqrt(size)
        centred = jnp.concatenate([u - total / (1 + math.sqrt(size)), -total], axis=-1)
        return jax.nn.log_softmax(centred)

    def constrain(self, u: Array) -> tuple[Array, AnyArray]:
        logs = self.logs(u)
        return jnp.exp(logs), logs.sum(-1) + 0.5 * math.log(logs.shape[-1])

    def unconstrain(self, x: Array) -> Array:
        centred = jnp.log(x) - jnp.log(x).mean(-1, keepdims=True)
        return centred[..., :-1] - centred[..., -1:] / (1 + math.sqrt(x.shape[-1]))

    def bounds(self) -> tuple[AnyArray, AnyArray]:
        return 0.0, 1.0

    def free_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (*shape[:-1], shape[-1] - 1)

    def __str__(self) -> str:
        return "non-negative vectors that sum to 1"


class Increasing(Vectors):
    """Increasing vectors whose entries all lie in one interval."""

    def contains(self, x: AnyArray) -> Bool[AnyArray, "..."]:
        return super().contains(x) & (x[..., 1:] >= x[..., :-1]).all(-1)

    def constrain(self, u: Array) -> tuple[Array, AnyArray]:
        v = jnp.cumsum(jnp.concatenate([u[..., :1], jnp.exp(u[..., 1:])], axis=-1), axis=-1)
        x, log_jacobian = super().constrain(self.interval.direction * v)
        return x, u[..., 1:].sum(-1) + log_jacobian

    def unconstrain(self, x: Array) -> Array:
        return self.gaps(self.interval.direction * self.interval.unconstrain(x))

    def gaps(self, v: Array) -> Array:
        """The coordinates of an increasing vector: its first entry, then its gaps' logs."""
        return jnp.concatenate([v[..., :1], jnp.log(jnp.diff(v))], axis=-1)

    def __str__(self) -> str:
        return f"increasing {super().__str__()}"
