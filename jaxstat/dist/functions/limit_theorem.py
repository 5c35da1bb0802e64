"""The normal approximation to a mean, and a bound on how wrong it can be."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxstat.dist.continuous.symmetric import Normal
from jaxstat.dist.distribution import Distribution
from jaxstat.dist.eager import broadcasting
from jaxstat.dist.support import Simplex
from jaxstat.dist.vectors.elliptical import MultivariateNormal
from jaxstat.runtime.arrays import AnyArray, is_traced, whole_number
from jaxstat.runtime.module import Module
from jaxstat.runtime.precision import float_dtype, matmul

_BERRY_ESSEEN = 0.4748


class CentralLimit(Module):
    """The normal ``law`` that approximates a mean, and a ``bound`` on the error of that.

    The bound holds for the cdf at every point or, for vectors, for the probability of every convex
    set. It is 1 where nothing can be promised.
    """

    law: Distribution
    bound: AnyArray


@broadcasting
def central_limit(
    law: Distribution, count: int, function: Callable[[Array], Array] | None = None
) -> CentralLimit:
    """The normal approximation to the mean of ``count`` draws of X, or of function(X).

    For Z standardised, the bound is 0.4748 E |Z|^3 / sqrt(count), by Berry and Esseen's theorem.
    For vectors of d entries the constant is 42 d^(1/4) + 16. Of a vector on a simplex, the last
    entry is left out.

    Args:
        function: takes one number to a number or a vector.

    Example:
        >>> mean = dist.central_limit(dist.Bernoulli(0.5), 100)
        >>> round(float(mean.law.scale), 10), round(float(mean.bound), 5)
        (0.05, 0.04748)
    """
    if not isinstance(law, Distribution):
        raise TypeError(f"central_limit needs a distribution, but it got {law!r}.")
    count = whole_number("count", count, 1)
    if law.event_shape:
        if function is not None or not hasattr(law, "covariance_matrix"):
            raise TypeError(
                "A law of vectors must have a covariance_matrix, and can take no function, but "
                f"central_limit got a {type(law).__name__} and {function!r}."
            )
        return _of_vectors(law, count)
    if function is None:
        statistic, mean, variance = (lambda x: x), law.mean, law.variance
    else:
        statistic = jnp.vectorize(
            lambda x: jnp.asarray(function(x), float_dtype()), signature=_signature(function)
        )
        mean = law.expect(statistic)
        if mean.shape != law.batch_shape:
            return _of_statistics(law, statistic, mean, count)
        variance = law.expect(lambda x: (statistic(x) - mean) ** 2)
    _require_finite(variance)
    third = law.expect(lambda x: abs((statistic(x) - mean) / jnp.sqrt(variance)) ** 3)
    return _result(Normal(mean, jnp.sqrt(variance / count)), variance, _BERRY_ESSEEN * third, count)


def _signature(function: Callable[[Array], Array]) -> str:
    shape = jax.eval_shape(lambda: jnp.asarray(function(jnp.zeros(())))).shape
    if len(shape) > 1:
        raise ValueError(f"The function must give a number or a vector, but it gave shape {shape}.")
    return "()->(k)" if shape else "()->()"


def _of_statistics(
    law: Distribution, statistic: Callable[[Array], Array], mean: Array, count: int
) -> CentralLimit:
    covariance = law.expect(lambda x: (d := statistic(x) - mean)[..., :, None] * d[..., None, :])
    whitening = _whitening(covariance)[0]
    third = law.expect(
        lambda x: jnp.sum(matmul(whitening, (statistic(x) - mean)[..., None]) ** 2, (-2, -1)) ** 1.5
    )
    return _vector_result(mean, covariance, third, count)


def _of_vectors(law: Distribution, count: int) -> CentralLimit:
    kept = slice(-1 if isinstance(law.support, Simplex) else None)
    covariance = law.covariance_matrix[..., kept, kept]  # type: ignore[attr-defined]
    least = _whitening(covariance)[1]
    # E |Z|^3 is at most (E |Z|^4)^(3/4), which the entries' own fourth moments bound.
    third = (jnp.sqrt(law.kurtosis[..., kept] + 3).sum(-1) / least) ** 1.5
    return _vector_result(law.mean[..., kept], covariance, third, count)


def _whitening(covariance: Array) -> tuple[Array, Array]:
    """A matrix that standardises, and the least eigenvalue of the correlation matrix."""
    variances = jnp.diagonal(covariance, axis1=-2, axis2=-1)
    _require_finite(variances)
    scales = jnp.sqrt(variances)
    correlation = covariance / (scales[..., :, None] * scales[..., None, :])
    least = jnp.linalg.eigvalsh(correlation)[..., 0]
    if not is_traced(least) and not np.all(least > math.sqrt(np.finfo(least.dtype).eps) / 10):
        raise ValueError("The entries must not be linearly dependent, but they are. Leave one out.")
    return jnp.linalg.inv(jnp.linalg.cholesky(correlation)) / scales[..., None, :], least


def _require_finite(variance: Array) -> None:
    if (
        not is_traced(variance)
        and (wrong := np.asarray(variance)[~((variance > 0) & (variance < np.inf))]).size
    ):
        raise ValueError(
            f"The central limit theorem needs a finite, positive variance, but it is {wrong[0]}. "
            "dist.Sum gives the law of a mean whatever its tails."
        )


def _vector_result(mean: Array, covariance: Array, third: Array, count: int) -> CentralLimit:
    normal = MultivariateNormal(mean, covariance / count)
    return _result(
        normal, covariance.sum((-2, -1)), (42 * mean.shape[-1] ** 0.25 + 16) * third, count
    )


def _result(normal: Distribution, spread: Array, constant: Array, count: int) -> CentralLimit:
    bound = jnp.fmin(constant / math.sqrt(count), 1)
    return CentralLimit(normal, jnp.where(jnp.isfinite(spread), bound, jnp.nan))
