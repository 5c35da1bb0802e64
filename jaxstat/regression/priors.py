"""A conjugate prior as rows of imagined data, and the evidence that follows from their fit."""

import math
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxstat import dist
from jaxstat.dist import reference
from jaxstat.dist.wrappers import Expanded
from jaxstat.regression.solver import Solution
from jaxstat.runtime.arrays import AnyArray, namespace
from jaxstat.runtime.linalg import product

LOG_TWO_PI = math.log(2 * math.pi)


class Belief(NamedTuple):
    """The prior that ``whitener @ (coefficients - loc)`` is as white as the noise is.

    ``concentration`` and ``rate`` are those of the noise's variance, if it has a prior.
    """

    loc: Float[AnyArray, " k"]
    whitener: Float[AnyArray, "k k"]
    concentration: AnyArray = None
    rate: AnyArray = None

    def rows(self) -> Float[AnyArray, "k k+2"]:
        target = product(self.whitener, self.loc[:, None])
        return namespace(target).hstack([self.whitener, target, 0 * target])

    def widened(self, log_ratio: AnyArray) -> "Belief":
        return self._replace(whitener=self.whitener * namespace(log_ratio).exp(-log_ratio))

    def variance_law(self, count: AnyArray, misfit: AnyArray) -> tuple[AnyArray, AnyArray]:
        """The posterior's concentration and rate."""
        return self.concentration + count / 2, self.rate + misfit**2 / 2

    def log_evidence(self, solution: Solution, count: AnyArray, level: AnyArray) -> AnyArray:
        """For whitened rows. ``level`` is the size of a noise that has no prior."""
        xp, misfit = namespace(solution.root), solution.misfits[0]
        shrinkage = xp.log(self.whitener.diagonal()).sum() + xp.log(solution.root.diagonal()).sum()
        shared = shrinkage - count * (0.5 * LOG_TWO_PI + xp.log(level))
        if self.rate is None:
            return shared - 0.5 * (misfit / level) ** 2
        concentration, half = self.concentration, count / 2
        gammas = reference.log_gamma_ratio(concentration, half) - half * xp.log(
            concentration + half
        )
        return shared + gammas - concentration * xp.log1p((misfit / xp.sqrt(2 * self.rate)) ** 2)


def read_prior(prior: Any, size: int) -> Belief | None:
    """None for a flat prior. A scalar law, or a batch of them, is for independent coefficients."""
    law = prior
    while isinstance(law, Expanded):
        law = law.base
    if isinstance(law, dist.Flat) and np.isinf(np.hstack(law.support.bounds())).all():
        _check_shape(prior.batch_shape, (), size)
        return None
    if isinstance(law, dist.Normal):
        _check_shape(prior.batch_shape, (), size)
        xp = namespace(law.scale)
        return _independent(law.loc, xp.where(law.scale > 0, 1 / law.scale, np.nan), size)
    if isinstance(law, dist.MultivariateNormal):
        _check_shape(prior.batch_shape, law.event_shape, size)
        return Belief(law.loc, law.root.whitener())
    if not isinstance(law, dist.NormalInverseGamma):
        raise TypeError(
            "prior must be a dist.Normal, MultivariateNormal or NormalInverseGamma, or dist.Flat() "
            f"without bounds, but it is a {type(law).__name__}. For others, use js.Model."
        )
    if np.ndim(law.concentration) or np.ndim(law.rate):
        raise ValueError("The noise has one variance, so concentration and rate must be scalars.")
    _check_shape(prior.batch_shape, () if law.scalar else law.unit.event_shape, size)
    whitener = law.unit.root.whitener()
    if law.scalar:
        belief = _independent(law.loc, whitener[..., 0, 0], size)
    else:
        belief = Belief(law.loc, whitener)
    valid = (law.concentration > 0) & (law.rate > 0)
    rate = namespace(valid).where(valid, law.rate, np.nan)
    return belief._replace(concentration=law.concentration, rate=rate)


def _independent(loc: AnyArray, inverse_scale: AnyArray, size: int) -> Belief:
    xp = namespace(loc, inverse_scale)
    return Belief(xp.broadcast_to(loc, (size,)), xp.diag(xp.broadcast_to(inverse_scale, (size,))))


def _check_shape(batch: tuple[int, ...], event: tuple[int, ...], size: int) -> None:
    if batch + event not in ([(size,)] if event else [(), (1,), (size,)]):
        raise ValueError(
            f"The prior must describe {size} coefficients, one for each column of X, but it "
            f"describes an array of shape {batch + event}. For correlated ones, give its matrix as "
            "covariance_matrix= or precision_matrix=."
        )
