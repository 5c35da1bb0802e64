"""A change of variables between single numbers, which may have several branches."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array

from jaxstat.dist.combined.truncated import log_between
from jaxstat.dist.density import Shape
from jaxstat.dist.distribution import Distribution
from jaxstat.dist.eager import broadcasting
from jaxstat.dist.integrals.panels import padded
from jaxstat.dist.integrals.traced import Traced
from jaxstat.dist.maps import branches
from jaxstat.dist.maps.branches import Branch, Elementwise
from jaxstat.dist.maps.preimages import with_slope
from jaxstat.runtime.arrays import AnyArray, as_float, is_traced
from jaxstat.runtime.module import Module
from jaxstat.runtime.precision import float_dtype
from jaxstat.special.derivatives import frozen
from jaxstat.special.elementary import Pair, complemented

_VECTOR = "If it maps a vector to a vector, pass vector=True."


def _elementwise(function: Callable, shape: Shape) -> Elementwise:
    """The function, traced for the shape to which it and what it captured broadcast."""
    traced = Traced(lambda x: jnp.asarray(function(x), float_dtype()), shape)
    if (batch := traced.result.shape) != shape:
        traced = Traced(lambda x: jnp.asarray(function(x), float_dtype()), batch)
        if traced.result.shape != batch or np.prod(batch) < np.prod(shape):
            raise ValueError(
                f"The map must act on each number separately, but it took shape {shape} to "
                f"{batch}. {_VECTOR}"
            )
    return Elementwise(traced, batch)


class ScalarMap(Module):
    """A map that is monotone between its breaks. Results have a first axis for the branches."""

    forward: Elementwise
    inverses: tuple[Elementwise, ...]
    breaks: AnyArray

    def __init__(
        self, base: Distribution, forward: Callable, inverses: Sequence[Callable], breaks: ArrayLike
    ):
        self.forward = _elementwise(forward, base.batch_shape)
        self.inverses = tuple(_elementwise(inverse, self.forward.batch) for inverse in inverses)
        self.breaks = as_float(breaks).reshape(-1)
        if not is_traced(self.breaks):
            points = np.asarray(self.breaks)
            if not (np.isfinite(points).all() and (np.diff(points) > 0).all()):
                raise ValueError(
                    f"The breaks must be finite and increasing, but they are {points}."
                )
        if inverses and len(inverses) != len(self.breaks) + 1:
            raise ValueError(
                f"There must be one inverse for each stretch between the breaks, in order, which "
                f"makes {len(self.breaks) + 1}, but there are {len(inverses)}."
            )

    @property
    def one_to_one(self) -> bool:
        return not len(self.breaks)

    def __call__(self, x: Array) -> Array:
        return self.forward(x)

    @eqx.filter_jit
    @broadcasting
    def survey(self, base: Distribution) -> Branch:
        batch = self.forward.batch
        low, high = (jnp.full((1, *batch), end, float_dtype()) for end in base.support.bounds())
        edges = jnp.concatenate([low, jnp.clip(padded(self.breaks, low.ndim), low, high), high])
        ends = jnp.stack([edges[:-1], edges[1:]], axis=1)
        return jax.vmap(lambda ends: branches.survey(self.forward, base, ends))(ends)

    def preimages(self, base: Distribution, y: Array) -> tuple[Array, Array, Array]:
        """An x that is safe to use, whether it maps to y, and the slope there."""

        def reached(branch: Branch) -> tuple[Array, Array]:
            inside = branches.within(branch, y)
            return inside, jnp.where(inside, y, branch.level)

        def settled(branch: Branch, y: Array, x: Array) -> tuple[Array, Array, Array]:
            low, high = frozen(branch.points[-1])
            # Rounding may carry an inverse just past the end of its stretch.
            known = jnp.isfinite(x)
            x = jnp.where(known, x, branch.centre)
            x += jax.lax.stop_gradient(jnp.clip(x, low, high) - x)
            image, slope = with_slope(self.forward, x)
            if not self.inverses:
                # A search ends at the edge of any gap in the map's values.
                scale = abs(y) + abs(slope * x) + abs(branch.level)
                known &= abs(image - y) <= np.finfo(y.dtype).eps ** 0.4 * scale
            return x, known, slope

        survey = self.survey(base)
        inside, safe = jax.vmap(reached)(survey)
        if self.inverses:
            x = jnp.stack([inverse(y) for inverse, y in zip(self.inverses, safe, strict=True)])
        else:
            x = jax.vmap(lambda branch, y: branches.solve(self.forward, branch, y))(survey, safe)
        x, known, slope = jax.vmap(settled)(survey, safe, x)
        return x, inside & known, slope

    def log_density(self, base: Distribution, y: Array) -> Array:
        x, found, slope = self.preimages(base, y)
        log_density = base.log_prob(x)
        found &= log_density != -jnp.inf
        terms = jnp.where(found, log_density - jnp.log(abs(jnp.where(found, slope, 1))), -jnp.inf)
        turned = jax.vmap(jnp.multiply)(self.survey(base).sign, slope) < 0
        terms += jnp.where(found & turned, jnp.nan, 0)
        return terms[0] if self.one_to_one else _log_sum(terms)

    def log_tails(self, base: Distribution, y: Array) -> Pair:
        def one(branch: Branch, x: Array, found: Array) -> Pair:
            low, high = branch.points[-1]
            # Out of the stretch's reach, y has all of it on one side.
            beyond = branch.sign * (y - branch.level) > 0
            near = (y > branch.limits.min(0)) & (y < branch.limits.max(0)) & (x != branch.centre)
            x = jnp.where(found | near, x, jnp.where(beyond, high, low))
            if self.one_to_one:
                left, right = base._whole_log_tails(x)
            else:
                left, right = _log_mass(base, low, x), _log_mass(base, x, high)
            rising = branch.sign > 0
            return jnp.where(rising, left, right), jnp.where(rising, right, left)

        below, above = jax.vmap(one)(self.survey(base), *self.preimages(base, y)[:2])
        if self.one_to_one:
            return below[0] + 0 * y, above[0] + 0 * y
        below, above = _log_sum(below), _log_sum(above)
        return complemented(jnp.where(below < above, below, above) + 0 * y, below < above)

    @eqx.filter_jit
    @broadcasting
    def examine(self, base: Distribution) -> dict[str, Any]:
        """The map on a grid that covers the base law's bulk, and every order of magnitude."""
        batch = self.forward.batch
        # A large batch has a coarser grid.
        count = int(np.clip(2e6 // max(1, math.prod(batch)), 16, 400))
        near = branches.bulk(base, np.sinh(np.linspace(-2, 2, count)), base.batch_shape)
        wide = padded(np.sinh(np.linspace(-4.3, 4.3, count // 2)), near.ndim)
        wide = base.support.constrain(wide + jnp.zeros(base.batch_shape, near.dtype))[0]
        x = jnp.concatenate([near, wide])
        x = x.reshape(len(x), *(1,) * (len(batch) + 1 - x.ndim), *x.shape[1:])
        y, slope = with_slope(self.forward, jnp.broadcast_to(x, (len(x), *batch)))
        survey = self.survey(base)
        facts = {"x": x, "y": y, "slope": slope, "near": np.arange(len(x)) < count}
        facts |= {
            "mixes": branches.mixes(self.forward, survey.centre[0], survey.points[0, 0, 1]),
            "survey": survey,
        }
        return facts | {"back": [inverse(y) for inverse in self.inverses]}

    def check(self, facts: dict[str, Any]) -> None:
        """Raise what `examine` found."""
        if facts["mixes"]:
            raise ValueError(
                f"The map must act on each number separately, but it mixes them. {_VECTOR}"
            )
        x, y, slope, near, *back = np.broadcast_arrays(
            facts["x"],
            facts["y"],
            facts["slope"],
            padded(facts["near"], facts["x"].ndim),
            *facts["back"],
        )
        order = np.argsort(x, axis=0)
        x, y, slope, near, *back = (
            np.take_along_axis(a, order, 0) for a in (x, y, slope, near, *back)
        )
        if (undefined := near & np.isnan(y)).any():
            raise ValueError(
                f"The map must be defined where the base law has mass, but it is NaN at "
                f"{x[undefined][0]:.6g}. Truncate the base law."
            )
        stretch = np.searchsorted(np.asarray(self.breaks), x)
        with np.errstate(all="ignore"):
            _check_monotone(x, y, slope, near, stretch)
            if np.isnan(facts["survey"].sign).any():
                raise ValueError(f"The map must be one-to-one, but it is not monotone. {_BREAKS}")
            for i, found in enumerate(back):
                rounding = np.finfo(y.dtype).eps ** 0.4 * (abs(x) + abs(y / slope))
                wrong = (
                    near & (stretch == i) & np.isfinite(rounding) & ~(abs(found - x) <= rounding)
                )
                if (wrong := wrong & (abs(y / slope) < 1e6 * np.ptp(x[near]))).any():
                    raise ValueError(
                        f"The inverse must undo the map, but it takes the image of "
                        f"{x[wrong][0]:.9g} to {found[wrong][0]:.9g}. Correct it, or leave it out."
                    )


_BREAKS = "Give the points at which it turns or has a pole, as in breaks=[0]."


def _check_monotone(x: Any, y: Any, slope: Any, near: Any, stretch: Any) -> None:
    steps = np.diff(y, axis=0)
    spread = np.diff(
        np.nanquantile(np.where(near & np.isfinite(y), y, np.nan), [0.3, 0.7], axis=0), axis=0
    )
    same = stretch[1:] == stretch[:-1]
    clear = same & (abs(steps) > np.finfo(y.dtype).eps ** 0.4 * (abs(y[1:]) + spread))
    for i in np.unique(stretch):
        here = clear & (stretch[1:] == i)
        usual = np.sign(np.sum(np.sign(steps), axis=0, where=here) + 0.5)
        against = here & ((usual * steps < 0) | (usual * slope[1:] < 0))
        if against.any():
            # The turn is where the slope first changes sign, or else at a pole.
            turns = same & (slope[1:] * slope[:-1] < 0)
            where = x[1:][turns if turns.any() else against][0]
            raise ValueError(
                f"The map must be one-to-one, but it turns near {where:.3g}. {_BREAKS}"
            )
    # A map that saturates does so by small steps. One that is cut off has a large step beside it.
    flat = same & (steps == 0) & (slope[1:] == 0) & (slope[:-1] == 0) & (near[1:] | near[:-1])
    large = np.pad(abs(steps) > 1e-4 * spread, [(2, 2)] + [(0, 0)] * (y.ndim - 1))
    flat &= large[:-4] | large[1:-3] | large[3:-1] | large[4:] | (spread == 0)
    if flat.any():
        raise ValueError(
            f"The map must be one-to-one, but it is flat near {x[1:][flat][0]:.3g}, so the result "
            "has no density. Use dist.Censored, or dist.propagate with a key."
        )


def _log_mass(base: Distribution, low: Array, high: Array) -> Array:
    """`log_between`, with no NaN in the derivatives of an empty interval."""
    some = low < high
    inside = frozen(branches.bulk(base, np.array([-0.5, 0.5]), base.batch_shape))
    log_mass = log_between(
        base, jnp.where(some, low, inside.min(0)), jnp.where(some, high, inside.max(0))
    )
    return jnp.where(some, log_mass, -jnp.inf)


def _log_sum(terms: Array) -> Array:
    """logsumexp over the first axis, with no NaN in the derivatives of an empty sum."""
    none = jnp.all(terms == -jnp.inf, axis=0)
    return jnp.where(none, -jnp.inf, jax.nn.logsumexp(jnp.where(none, 0, terms), axis=0))
