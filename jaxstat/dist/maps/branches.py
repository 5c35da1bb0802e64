"""A map of single numbers, as the stretches on which it only rises or only falls."""

from typing import TYPE_CHECKING, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxstat.dist.integrals.panels import padded
from jaxstat.dist.integrals.traced import Shape, Traced, over
from jaxstat.dist.maps.preimages import implicit, search, with_slope
from jaxstat.runtime.arrays import AnyArray
from jaxstat.runtime.module import Module
from jaxstat.runtime.precision import float_dtype
from jaxstat.special.derivatives import differentiated_as, frozen

if TYPE_CHECKING:
    from jaxstat.dist.distribution import Distribution

# The probes that are near enough to the bulk for any formula to be accurate at them.
_NEAR = 3


class Elementwise(Module):
    """A function traced for one batch shape, for arrays of any shape that broadcasts against it."""

    traced: Traced
    batch: Shape = eqx.field(static=True)

    def __call__(self, x: AnyArray) -> Array:
        return over(self.batch, self.traced, x)


class Branch(NamedTuple):
    """What probes show of one stretch. The sides are in the order of x."""

    points: Float[Array, "probes sides *batch"]
    # The map at the points, times its sign, and held at its limit where a formula breaks down.
    heights: Float[Array, "probes sides *batch"]
    limits: Float[Array, "sides *batch"]
    centre: Array
    level: Array
    # 1 where the map rises, -1 where it falls, NaN where it does both, and 0 for an empty stretch.
    sign: Array


def bulk(law: "Distribution", offsets: AnyArray, batch: Shape) -> Array:
    """Values that cover a scalar law's bulk as the offsets cover -1 to 1, along a first axis."""
    offsets = jnp.broadcast_to(padded(offsets, 1 + len(batch)), (len(offsets), *batch))
    return law.support.constrain(law.typical(offsets.astype(float_dtype())))[0]


def mixes(forward: Elementwise, centre: Array, beside: Array) -> Array:
    """Whether an entry of x reaches any entry of the result but its own."""
    weights = np.random.default_rng(0).uniform(0.1, 0.9, centre.shape).astype(centre.dtype)
    # Off centre, where symmetry could make the Jacobian diagonal.
    x = centre + weights * (beside - centre)
    pull = jax.vjp(forward, x)[1]
    plain, weighed = pull(jnp.ones_like(x))[0], pull(jnp.asarray(weights))[0]
    return jnp.any(abs(weighed - weights * plain) > 1e-4 * (abs(weighed) + abs(plain)))


def survey(forward: Elementwise, law: "Distribution", ends: Float[Array, "sides *batch"]) -> Branch:
    """Probe a stretch from the law's bulk outwards, for the map's direction and its limits."""
    low, high = ends
    numbers = jnp.finfo(float_dtype())
    left, typical, right = frozen(bulk(law, np.array([-1, 0, 1]), law.batch_shape))
    width = jnp.maximum(abs(right - left) / 2, 4 * numbers.eps * abs(typical))
    other = jnp.where(
        high == jnp.inf, low + width, jnp.where(low == -jnp.inf, high - width, (low + high) / 2)
    )
    centre = frozen(jnp.where((typical > low) & (typical < high), typical, other))
    far = [1.5, 8, 300, 0.2 / numbers.eps, float(numbers.max) ** (1 / 3), np.inf]
    far = padded(np.array(far, numbers.dtype), 1 + ends.ndim)
    outwards, finite = padded(np.array([-1, 1]), ends.ndim), jnp.isfinite(ends)
    safe = jnp.where(finite, ends, 0)
    points = jnp.where(finite, safe + (centre - safe) / far, centre + outwards * width * far)

    values, level = frozen((forward(points), forward(centre)))
    sign = jnp.sign(jnp.nan_to_num(jnp.sign(values[:, 1] - values[:, 0])).sum(0))
    rises = sign * outwards * values
    before = jnp.concatenate([jnp.broadcast_to(sign * outwards * level, rises[:1].shape), rises])
    before = jax.lax.cummax(jnp.where(jnp.isnan(before), -jnp.inf, before), axis=0)
    highest, before = before[1:], before[:-1]
    slack = np.sqrt(numbers.eps) * (abs(before) + abs(level))
    turns = (rises < before - slack)[:_NEAR].any((0, 1)) | jnp.isnan(rises[0]).any(0) | (sign == 0)

    # Where the formula fails before its values have settled, the limit is not known.
    span = 1e4 * numbers.eps * abs(highest[-1] - sign * outwards * level)
    final = highest >= highest[-1] - span
    settled = (rises[-1] >= before[-1]) | (final & (abs(rises - before) <= span)).any(0)
    limits = sign * outwards * jnp.where(settled, highest[-1], jnp.inf)
    # The limit's derivative is taken where it is first reached, as it may be NaN at the very end.
    reached = jnp.argmax(final.at[-2].set(True), axis=0, keepdims=True)
    near = jnp.take_along_axis(points, reached, axis=0)[0]
    limits = differentiated_as(limits, forward(jnp.where(jnp.isfinite(limits), near, centre)))
    if level.size > 1:
        turns |= mixes(*frozen((forward, centre, points[0, 1])))
    sign = jnp.where(low < high, jnp.where(turns, jnp.nan, sign), 0)
    return Branch(points, outwards * highest, limits, centre, level, sign)


def _divide(forward: Elementwise, x: Array, change: Array) -> Array:
    slope = with_slope(forward, x)[1]
    return change / jnp.where(slope == 0, 1, slope)


def within(branch: Branch, y: Array) -> Array:
    """Whether the stretch reaches y. A limit that is approached at infinity is not reached."""
    gaps = [branch.sign * (y - branch.limits[0]), branch.sign * (branch.limits[1] - y)]
    closed = jnp.isfinite(branch.points[-1])
    inside = [(gap > 0) | ((gap == 0) & closed[side]) for side, gap in enumerate(gaps)]
    return inside[0] & inside[1] & jnp.isfinite(y) & (branch.sign != 0)


def solve(forward: Elementwise, branch: Branch, y: Array) -> Array:
    """The x on the stretch that maps to y, differentiable in y and in what the map captured."""
    fixed, branch, target = frozen((forward, branch, y))
    numbers = jnp.finfo(float_dtype())
    # The probes on each side of y bracket the root.
    height = branch.sign * target
    low, high = branch.points[-1]
    probes = [(branch.centre, branch.sign * branch.level)]
    probes += [(branch.points[i, j], branch.heights[i, j]) for i in range(_NEAR) for j in range(2)]
    for point, value in probes:
        low = jnp.where(value <= height, jnp.maximum(low, point), low)
        high = jnp.where(value > height, jnp.minimum(high, point), high)

    def residual(x: Array) -> tuple[Array, Array, Array]:
        value, slope = with_slope(fixed, x)
        # Far past the target, Newton's step for the log crosses an exponential at once.
        ratio = (value - branch.level) / (target - branch.level)
        far = (ratio > 1.1) & (ratio < numbers.max)
        slope *= jnp.where(far, (ratio - 1) / (ratio * jnp.log(ratio)), 1)
        return branch.sign * value - height, branch.sign * slope, numbers.eps * abs(target)

    start = jnp.clip(branch.centre, low, high) + 0 * height
    root = search(residual, jnp.maximum(low, -numbers.max), start, jnp.minimum(high, numbers.max))
    return implicit(forward, y, root, divide=_divide)
