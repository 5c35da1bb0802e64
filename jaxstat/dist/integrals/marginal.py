"""The log of the expectation of a positive function, which may be tiny or sharply peaked."""

import functools
from typing import TYPE_CHECKING

import jax.numpy as jnp
import numpy as np
from jax.nn import logsumexp
from jaxtyping import Array

from jaxstat.dist.integrals import nodes, panels, quadrature
from jaxstat.dist.integrals.panels import NODES, RUNGS, Panels, padded
from jaxstat.dist.integrals.quadrature import Function, negligible
from jaxstat.dist.integrals.remainder import extrapolate, log_tails, outermost
from jaxstat.dist.maps.preimages import with_slope
from jaxstat.runtime.precision import float_dtype
from jaxstat.special.derivatives import differentiated_as, frozen

if TYPE_CHECKING:
    from jaxstat.dist.distribution import Distribution


def log_expect(
    law: "Distribution",
    log_function: Function,
    batch: tuple[int, ...],
    guide: Function | None = None,
    margin: Function | None = None,
    differentiable: bool = True,
) -> tuple[Array, Array]:
    """log E exp(log_function(X)), and the estimated error of that log.

    Args:
        batch: the shape of the separate integrals, to which the law's batch broadcasts.
        guide: a probability that is resolved as well. Where the function is zero but for a narrow
            window, a step in this shows where the window is.
        margin: changes sign where the function jumps, so that derivatives can follow the jump.
    """
    log_function = functools.partial(quadrature.evaluate, log_function, batch)
    if (points := quadrature.all_values(law, batch)) is not None:
        log_mass = law.log_prob(points)
        terms = jnp.where(log_mass == -jnp.inf, -jnp.inf, log_mass + log_function(points))
        return logsumexp(terms, axis=0), jnp.zeros(batch)

    fixed = frozen(law)
    rungs = jnp.broadcast_to(panels.ladder(fixed, len(batch)), (2 * RUNGS + 1, *batch))
    median, most = rungs[RUNGS], 0.85 * np.log(np.finfo(float_dtype()).max)

    def evaluated(
        law: "Distribution", block: Panels, carry: Function
    ) -> tuple[nodes.Rule, nodes.Measure, Array]:
        rule = nodes.rule_for(law, median, block)
        measure = nodes.measure(law, block, rule, carry)
        logs = log_function(carry(rule.points))
        # Formulas break down at the extremes that the outermost panels reach.
        ignored = (rule.weights == 0) | (jnp.isnan(logs) & (measure.mass < negligible()))
        return rule, measure, jnp.where(ignored, -jnp.inf, logs)

    def assess(block: Panels) -> tuple[Array, ...]:
        rule, measure, logs = evaluated(fixed, block, panels.unmoved)
        some = measure.mass > 0
        heights = logs + jnp.log(measure.density)
        top = heights.max(0)
        values = jnp.exp(jnp.minimum(logs - jnp.where(top == -jnp.inf, 0, top), most))
        unit = nodes.Measure(measure.density, jnp.ones_like(top), measure.missed / measure.mass)
        mean, error, _ = nodes.means(rule, unit, values)
        hidden = _hidden_peak(heights)
        visited = law.support.discrete & (block.end - block.start <= NODES)
        log_error = jnp.where((hidden > top + 2) & ~visited, hidden, top + jnp.log(error))
        logs = jnp.stack([top + jnp.log(jnp.maximum(mean, 0)), log_error]) + jnp.log(measure.mass)
        suspect = quadrature.coarse(law, rungs, block, measure.mass)
        if guide is not None:
            suspect |= rule.roughness(quadrature.evaluate(guide, batch, rule.points)) > 1e-3
        rough = nodes.broken(rule, values, len(batch))
        return some, *jnp.where(some, logs, -jnp.inf), jnp.where(suspect, measure.mass, 0), rough

    def weigh(facts: tuple[Array, ...]) -> Array:
        shares, errors = (jnp.where(facts[0], each, -jnp.inf) for each in facts[1:3])
        scale = jnp.maximum(shares.max(0), errors.max(0))
        scale = jnp.maximum(scale, -np.finfo(scale.dtype).max)
        return jnp.exp(
            jnp.minimum(jnp.stack([errors, jnp.log(facts[3])], -1) - scale[..., None], 0)
        )

    halve = functools.partial(panels.halfway, fixed, median)
    found, facts = panels.refine(assess, weigh, halve, quadrature.first_edges(law, rungs))
    shares, errors = (jnp.where(facts[0], each, -jnp.inf) for each in facts[1:3])

    probes = outermost(fixed, rungs)
    logs, tails = frozen(log_function(probes)), log_tails(fixed, probes)
    some = (logs[-1] > -jnp.inf) & (tails[-1] > -jnp.inf)
    growth = jnp.exp(jnp.clip(logs - logs[-1], -most, most))
    factor, doubt, _ = extrapolate(tails - tails[-1], growth)
    ends = jnp.where(some, logs[-1] + tails[-1] + jnp.log(jnp.stack([factor, doubt])), -jnp.inf)
    value = logsumexp(jnp.concatenate([shares, ends[0]]), axis=0)
    scale = jnp.where(value == -jnp.inf, 0, value)
    error = jnp.exp(jnp.concatenate([errors, ends[1]]) - scale).sum(0)

    if not differentiable:
        return value, error

    def term(wanted: Array, block: Panels) -> Array:
        rule, measure, logs = evaluated(law, quadrature.retreated(block, wanted, safe), carry)
        weights = jnp.where(wanted, rule.weights * measure.density, 0)
        log_mass = jnp.log(jnp.where(measure.mass > 0, measure.mass, 1))
        return jnp.sum(weights * jnp.exp(jnp.minimum(logs + log_mass - scale, most)), axis=(0, 1))

    safe, least = quadrature.heaviest(found, shares), scale + np.log(negligible())
    knots = quadrature.still(found, facts[4], rungs)
    if margin is not None and not law.support.discrete:
        relevant = shares > 2 * least - scale
        knots = _following(
            functools.partial(quadrature.evaluate, margin, batch), found, relevant, knots
        )
    carry = panels.carrier(law, knots)
    twin = panels.total(term, shares > least, found)
    if not law.support.discrete:
        counts = ends[0] > least
        points = carry(jnp.where(counts, probes[-1:], (safe.start + safe.end) / 2))
        beyond = jnp.where(counts, (log_function(points) + log_tails(law, points))[0], -jnp.inf)
        twin += jnp.sum(jnp.exp(beyond - scale) * jnp.where(counts, factor, 0), axis=0)
    return differentiated_as(value, jnp.log(jnp.where(twin == 0, 1, twin))), error


def _following(margin: Function, found: Panels, relevant: Array, knots: Array) -> Array:
    """Knots that move with the first and the last zero of ``margin``, if it has any."""
    signs = frozen(margin(jnp.stack(found))) > 0
    crossed = relevant & (signs[0] != signs[1])
    first, last = (
        quadrature.heaviest(found, jnp.where(crossed, sign * found.start, -jnp.inf))
        for sign in (-1, 1)
    )
    zeros = jnp.where(crossed.any(0), jnp.concatenate([first.start, last.end]), knots)
    slope = frozen(with_slope(margin, zeros)[1])
    usable = crossed.any(0) & jnp.isfinite(slope) & (slope != 0)
    # Further jumps cannot be followed.
    slope = jnp.where(crossed.sum(0) > 2, jnp.nan, slope)
    # Two steps of no length carry the first and second derivatives.
    fixed = zeros
    for _ in range(2):
        step = jnp.where(usable, margin(zeros), 0) / jnp.where(usable, slope, 1)
        zeros = differentiated_as(fixed, zeros - step)
    return zeros


def _hidden_peak(heights: Array) -> Array:
    """How high a concave function could rise between the nodes of each panel."""
    gaps = padded(np.diff(panels.lobatto().nodes), heights.ndim)
    slopes = jnp.diff(heights, axis=0) / gaps
    unknown = jnp.full_like(slopes[:1], jnp.nan)
    from_left = heights[:-1] + gaps * jnp.maximum(jnp.concatenate([unknown, slopes[:-1]]), 0)
    from_right = heights[1:] - gaps * jnp.minimum(jnp.concatenate([slopes[1:], unknown]), 0)
    bound = jnp.fmin(from_left, from_right)
    return jnp.where(jnp.isfinite(bound) & jnp.isfinite(slopes), bound, -jnp.inf).max(0)
