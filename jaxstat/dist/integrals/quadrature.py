"""Expectations under a scalar law, by adaptive quadrature or summation over its panels."""

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxstat.dist.integrals import nodes, panels
from jaxstat.dist.integrals.panels import NODES, RUNGS, Panels, padded
from jaxstat.dist.integrals.remainder import extrapolate, log_tails, outermost, remainder
from jaxstat.dist.integrals.traced import Traced
from jaxstat.runtime.arrays import is_traced
from jaxstat.runtime.precision import float_dtype
from jaxstat.special.derivatives import differentiated_as, frozen

if TYPE_CHECKING:
    from jaxstat.dist.distribution import Distribution

Function = Callable[[Array], Any]

# A discrete law whose bulk has at most this many values is summed term by term.
_FEW = 2048


class Integral(NamedTuple):
    """E f(X), its estimated error, and E |f(X)|."""

    value: Array
    error: Array
    size: Array

    def resolved(self) -> Array:
        """The value, or NaN if its error is too large."""
        good = (self.error <= panels.tolerances()[1] * self.size) | jnp.isinf(self.value)
        # A factor, so that the derivatives of an unresolved integral are NaN too.
        factor = jnp.where(good, 1, jnp.nan)
        return self.value * factor


def expect(law: "Distribution", function: Function) -> Array:
    """E function(X): infinite where it diverges, and NaN where it is undefined or unresolved.

    Args:
        law: a scalar law, with any batch shape.
        function: takes values shaped (nodes, *batch_shape). It may add axes at the end.
    """
    require_scalar(law)
    if not is_traced(law):
        traced = Traced(function, (1, *law.batch_shape), derivatives=False)
        if not is_traced(traced) and not any(map(callable, jax.tree.leaves(law))):
            return _of_constants(law, traced)
    return jax.jit(lambda: integrate(law, function).resolved())()


@eqx.filter_jit
def _of_constants(law: "Distribution", traced: Traced) -> Array:
    """Compiled once for each kind of law and each function's code."""
    one = jax.vmap(lambda x: evaluate(traced, law.batch_shape, x[None])[0])
    return integrate(law, one, differentiable=False).resolved()


def require_scalar(law: "Distribution") -> None:
    if law.event_shape:
        raise TypeError(
            f"Quadrature needs a law of single numbers, but {type(law).__name__}'s values have "
            f"shape {law.event_shape}. Average over draws instead."
        )


def integrate(
    law: "Distribution",
    function: Function,
    batch: tuple[int, ...] | None = None,
    differentiable: bool = True,
) -> Integral:
    """E function(X), as separate integrals over a ``batch`` that the law's broadcasts to."""
    batch = law.batch_shape if batch is None else batch
    function = functools.partial(evaluate, function, batch)
    with jax.numpy_rank_promotion("allow"):
        if (points := all_values(law, batch)) is None:
            return _adaptive(law, function, batch, differentiable)
        values = function(points)
        mass = padded(jnp.exp(law.log_prob(points)), values.ndim)
        terms = mass * jnp.where((mass == 0) & ~jnp.isfinite(values), 0, values)
        return Integral(terms.sum(0), jnp.zeros(terms.shape[1:]), abs(terms).sum(0))


def all_values(law: "Distribution", batch: tuple[int, ...]) -> Array | None:
    """Every value of a discrete law, if it is known to have few."""
    low, high = bounds = law.support.bounds()
    if not law.support.discrete or is_traced(bounds):
        return None
    low, high = np.min(np.asarray(low)), np.max(np.asarray(high))
    if not high - low < _FEW:
        return None
    counts = np.arange(low, high + 1, dtype=float_dtype())
    return jnp.broadcast_to(padded(counts, 1 + len(batch)), (len(counts), *batch))


def evaluate(function: Function, batch: tuple[int, ...], points: Array) -> Array:
    """The function at points with any leading axes, as floats or complex numbers."""
    leading = points.shape[: points.ndim - len(batch)]
    flat = points.reshape(math.prod(leading), *batch)
    values = jnp.asarray(function(flat))
    values = jnp.broadcast_to(values, flat.shape) if values.ndim == 0 else values
    if values.shape[: flat.ndim] != flat.shape:
        raise ValueError(
            f"The function must act on each value separately, and add any axes at the end, but "
            f"it took shape {flat.shape} to {values.shape}."
        )
    values = values.astype(jnp.promote_types(values.dtype, float_dtype()))
    return values.reshape(*leading, *values.shape[1:])


def negligible() -> float:
    """A share of an integral that is well below its rounding."""
    return float(jnp.finfo(float_dtype()).eps) / 100


def first_edges(law: "Distribution", rungs: Array) -> Array:
    # A panel of whole numbers leaves out its start.
    return rungs.at[0].add(-1) if law.support.discrete else rungs


def coarse(law: "Distribution", rungs: Array, block: Panels, mass: Array) -> Array:
    """Panels that skip some whole numbers, though there is room to visit all that matter."""
    narrow = (rungs[-5] - rungs[4] < _FEW) & law.support.discrete
    return narrow & (mass > negligible()) & (block.end - block.start > NODES)


def retreated(block: Panels, wanted: Array, safe: Panels) -> Panels:
    """Panels that add nothing give way to one that does, as derivatives far out may overflow."""
    return Panels(*(jnp.where(wanted, own, other) for own, other in zip(block, safe, strict=True)))


def heaviest(found: Panels, weights: Array) -> Panels:
    index = jnp.argmax(weights, axis=0, keepdims=True)
    return Panels(*(jnp.take_along_axis(each, index, axis=0) for each in found))


def still(found: Panels, rough: Array, rungs: Array) -> Array:
    """Knots that hold a function's jumps in place. Near an end, roughness is only rounding."""
    margin = RUNGS // 2 if rungs.dtype == np.float64 else RUNGS // 3
    inner = (found.start > rungs[margin]) & (found.end < rungs[-1 - margin])
    return panels.spanning(found, rough & inner, rungs[RUNGS])


def _adaptive(
    law: "Distribution", function: Function, batch: tuple[int, ...], differentiable: bool
) -> Integral:
    fixed = frozen(law)
    rungs = jnp.broadcast_to(panels.ladder(fixed, len(batch)), (2 * RUNGS + 1, *batch))
    median, ends = rungs[RUNGS], remainder(fixed, function, rungs)

    def shares(law: "Distribution", block: Panels, carry: Function) -> tuple[Array, ...]:
        rule = nodes.rule_for(law, median, block)
        measure = nodes.measure(law, block, rule, carry)
        values = function(carry(rule.points))
        start, end = (padded(each, values.ndim - 1) for each in block)
        # Each entry of the function has its own limits, past which it overflows.
        inside = (start >= ends.limit[0] - law.support.discrete) & (end <= ends.limit[1])
        held = padded(rule.weights * measure.density * measure.mass != 0, values.ndim)
        if not law.support.discrete:
            # A pole that a node happens to hit has no mass.
            held &= ~(jnp.isinf(values) & jnp.isfinite(values).any(0))
        values = jnp.where(inside & (held | jnp.isfinite(values)), values, 0)
        rough = (
            differentiable and not law.support.discrete and nodes.broken(rule, values, len(batch))
        )
        return *nodes.means(rule, measure, values), measure.mass, jnp.full(block.end.shape, rough)

    def assess(block: Panels) -> tuple[Array, ...]:
        *facts, mass, rough = shares(fixed, block, panels.unmoved)
        return *facts, mass, coarse(law, rungs, block, mass), rough

    def relative(facts: tuple[Array, ...], part: Array) -> Array:
        size = facts[2].sum(0) + abs(ends.value).sum(0)
        hopeful = jnp.isfinite(size + ends.error.sum(0)) & (size > 0)
        return jnp.where(hopeful, part / size, 0).reshape(
            *facts[3].shape, math.prod(size.shape[len(batch) :])
        )

    found, facts = panels.refine(
        assess,
        lambda facts: relative(facts, facts[1]) + facts[4][..., None],
        functools.partial(panels.halfway, fixed, median),
        first_edges(law, rungs),
    )
    inside, error, size, mass, _, rough = facts
    inside, outside = inside.sum(0), ends.value.sum(0)
    value = jnp.where(jnp.isinf(outside) & ~jnp.isnan(inside), outside, inside + outside)
    result = Integral(value, error.sum(0) + ends.error.sum(0), size.sum(0) + abs(ends.value).sum(0))
    if not differentiable:
        return result

    def term(wanted: Array, block: Panels) -> Array:
        parts = shares(law, retreated(block, wanted, safe), carry)[0]
        return jnp.where(padded(wanted, parts.ndim), parts, 0).sum(0)

    safe = heaviest(found, mass)
    carry = panels.carrier(law, still(found, rough, rungs))
    matters = (mass > negligible()) | (relative(facts, size) > negligible()).any(-1)
    twin = panels.total(term, matters, found)
    if not law.support.discrete:
        counts = jnp.isfinite(ends.value) & (abs(ends.value) > negligible() * result.size)
        wanted = counts.any(tuple(range(1 + len(batch), counts.ndim)))
        points = carry(jnp.where(wanted, outermost(fixed, rungs), (safe.start + safe.end) / 2))
        values = jnp.where(counts, function(points), 1)
        beyond = extrapolate(padded(log_tails(law, points), values.ndim), values)[0]
        twin += jnp.where(counts, beyond, 0).sum(0)
    twin *= jnp.where(jnp.isfinite(value), 1, jnp.nan)
    return result._replace(value=differentiated_as(value, twin))
