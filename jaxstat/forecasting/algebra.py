"""Fisher matrices as arrays: their parts, their sums, and what is left of them."""

from typing import Any

import numpy as np

from jaxstat import dist
from jaxstat.dist.eager import broadcasting
from jaxstat.model.observations import unwrapped
from jaxstat.runtime.arrays import AnyArray, as_float, is_traced, namespace
from jaxstat.runtime.layout import Layout
from jaxstat.runtime.linalg import constant, diagonal, product, restricted
from jaxstat.runtime.spread import Spread, least_eigenvalue


def part(layout: Layout, kept: np.ndarray) -> tuple[Layout, np.ndarray]:
    """A dict of the kept parameters, and their entries. A broken array's entries are its keys."""
    if kept.all():
        return layout, np.arange(layout.size)
    leaves: dict[str, Any] = {}
    for i in layout.order:
        entries = np.arange(layout.size)[layout.slices[i]]
        if kept[entries].all():
            leaves[layout.names[i]] = entries.reshape(layout.shapes[i])
        else:
            leaves |= {layout.labels[j]: np.array(j) for j in entries[kept[entries]]}
    own = Layout.of(leaves)
    return own, own.ravel(leaves)


def joined(first: Layout, second: Layout) -> Layout:
    """The parameters of both, as a dict."""
    leaves: dict[str, Any] = {}
    for layout, other in (first, second), (second, first):
        shapes = dict(zip(other.names, other.shapes, strict=True))
        for i in layout.order:
            name, shape, labels = layout.names[i], layout.shapes[i], layout.labels[layout.slices[i]]
            if shapes.get(name, shape) != shape:
                raise ValueError(
                    f"{name!r} has shape {shape} in one forecast, and {shapes[name]} in the other."
                )
            broken = shape and any(label in shapes for label in labels)
            leaves |= dict.fromkeys(labels, 0.0) if broken else {name: np.zeros(shape)}
    return Layout.of(leaves)


def prior_precision(name: str, prior: Any, size: int) -> AnyArray:
    law = unwrapped(prior)[0]
    if type(law) is dist.MultivariateNormal and law.shape == (size,):
        return law.precision_matrix
    if isinstance(law, dist.Distribution) and type(law) is not dist.Normal:
        raise TypeError(
            f"The prior of {name!r} must be a standard deviation or a normal law, not {prior!r}."
        )
    deviations = as_float(law.scale if type(law) is dist.Normal else prior).ravel()
    if len(deviations) not in (1, size) or not (is_traced(deviations) or (deviations > 0).all()):
        raise ValueError(
            f"The prior of {name!r} needs 1 or {size} positive widths, not {deviations}."
        )
    return as_float(np.eye(size)) / deviations**2


@broadcasting
def marginal(matrix: AnyArray, count: int, sizes: AnyArray = None) -> AnyArray:
    """The information on the first coordinates, the rest being unknown: a Schur complement.

    What is left of an entry that cancels is rounding, and would pass for a little information.
    """
    xp, floor = namespace(matrix), least_eigenvalue(matrix.dtype)
    sizes = constant(diagonal(matrix) if sizes is None else sizes)
    matrix = restricted(matrix, diagonal(matrix) > floor * sizes, 0)
    own, across = matrix[..., :count, :count], matrix[..., :count, count:]
    if count < matrix.shape[-1]:
        own = own - product(
            product(across, Spread.of(matrix[..., count:, count:]).finite), across.mT
        )
    scale = xp.sqrt(xp.where(sizes > 0, sizes, 1))[..., :count]
    outer = scale[..., :, None] * scale[..., None, :]
    eigenvalues, vectors = xp.linalg.eigh(xp.nan_to_num(constant(own / outer)))
    noise = xp.where(abs(eigenvalues) < floor, eigenvalues, 0)
    own = 0.5 * (own + own.mT) - outer * product(vectors * noise[..., None, :], vectors.mT)
    return restricted(own, ~(abs(diagonal(own)) <= floor * sizes[..., :count]), 0)


def needed(growth: AnyArray, prior: AnyArray, wanted: AnyArray, entry: int) -> AnyArray:
    """In a basis that makes both matrices diagonal, the variance is a sum that falls with n."""
    xp, floor = namespace(growth, prior, wanted), least_eigenvalue(growth.dtype)
    with np.errstate(all="ignore"):
        # The basis is found where the data weigh about as much as the priors.
        shares = xp.where(diagonal(growth) > 0, diagonal(prior) / diagonal(growth), 0).max(-1)
        unit = xp.where(shares > 0, shares, 1)[..., None, None]
        spread = Spread.of(unit * growth + prior)
        scale = xp.where(spread.scale > 0, spread.scale, 1)[..., None]
        variances, vectors = xp.linalg.eigh(xp.nan_to_num(spread.finite / scale / scale.mT))
        root = scale * vectors * xp.sqrt(xp.maximum(variances, 0))[..., None, :]
        learned, basis = xp.linalg.eigh(product(product(root.mT, unit * growth), root))
        learned = xp.where(learned < floor, 0, xp.where(learned > 1 - floor**0.5 / 100, 1, learned))
        weights = product(root, basis)[..., entry, :] ** 2

        def variance(log_n: AnyArray) -> AnyArray:
            return (weights / (xp.exp(log_n)[..., None] * learned + 1 - learned)).sum(-1)

        low = xp.full(np.broadcast_shapes(wanted.shape, weights.shape[:-1]), -64, growth.dtype)
        enough = Spread.of(prior).stderr[..., entry] ** 2 <= wanted
        hopeless = ~(variance(-low) < wanted)
        for power in range(6, -46, -1):
            low = xp.where(variance(low + 2.0**power) > wanted, low + 2.0**power, low)
        n = xp.where(enough, 0, xp.exp(low) * unit[..., 0, 0])
        return xp.where(hopeless | spread.unconstrained[..., entry], np.inf, n)
