"""A change of variables between vectors."""

from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from jaxstat.dist.density import Shape
from jaxstat.dist.distribution import Distribution
from jaxstat.dist.eager import broadcasting
from jaxstat.dist.integrals.traced import Traced, over
from jaxstat.dist.maps.preimages import descend, implicit
from jaxstat.dist.support import Support, Vectors
from jaxstat.runtime.arrays import AnyArray
from jaxstat.runtime.module import Module
from jaxstat.runtime.precision import float_dtype, matmul
from jaxstat.special.derivatives import frozen

# The search for a preimage starts from the few of these points whose images are nearest.
_TABLE, _TRIES = 64, 6


class Joined(Distribution):
    """Independent numbers, whose last axis makes up one vector."""

    base: Distribution

    @property
    def support(self) -> Support:
        return Vectors(self.base.support)

    @property
    def batch_shape(self) -> Shape:
        return self.base.batch_shape[:-1]

    @property
    def event_shape(self) -> Shape:
        return self.base.batch_shape[-1:]

    @property
    def normalized(self) -> bool:
        return self.base.normalized

    def typical(self, offset: Array) -> Array:
        return self.base.typical(offset)

    def _log_prob(self, x: Array) -> Array:
        return self.base.log_prob(x).sum(-1)

    def _sample(self, key: PRNGKeyArray, shape: Shape) -> Array:
        return self.base._sample(key, shape + self.event_shape)

    def _pull_back(self, u: Array) -> tuple[Array, Array]:
        x, log_density = self.base._pull_back(u)
        return x, jnp.broadcast_to(self.base._checked(log_density), x.shape).sum(-1)

    def _invalid(self) -> AnyArray:
        return jnp.broadcast_to(self.base._invalid(), self.base.batch_shape).sum(-1)


class _Unconstrained(Module):
    """The map as a function of a support's unconstrained coordinates."""

    support: Support
    forward: Traced

    def __call__(self, u: Array) -> Array:
        return self.forward(self.support.constrain(u)[0])


def _divide(function: _Unconstrained, u: Array, change: Array) -> Array:
    return jnp.linalg.solve(jax.jacrev(function)(u), change)


def _each(function: Callable[[Array], Any], vectors: Array) -> Any:
    return over((), function, vectors, event_ndim=1)


def _scattered(law: Distribution, seed: int) -> Array:
    """Unconstrained coordinates that are spread over the law's bulk and a little beyond."""
    size = law.support.free_shape(law.event_shape)[0]
    strata = np.random.default_rng(seed).permuted(np.tile(np.arange(_TABLE), (size, 1)), axis=1).T
    offsets = np.arctanh((2 * strata + 1) / _TABLE - 1).astype(float_dtype())
    shape = (*law.batch_shape, size)
    return frozen(jax.vmap(lambda offset: law.typical(jnp.broadcast_to(offset, shape)))(offsets))


class VectorMap(Module):
    """A map of one vector, with the inverse of each of its branches if they are known."""

    forward: Traced
    inverses: tuple[Traced, ...]

    def __init__(self, base: Distribution, forward: Callable, inverses: Sequence[Callable]):
        if len(base.event_shape) != 1:
            raise ValueError(
                f"A map can take numbers or vectors, but not shape {base.event_shape}."
            )
        self.forward = Traced(lambda x: jnp.asarray(forward(x), float_dtype()), base.event_shape)
        free = base.support.free_shape(base.event_shape)
        if self.event_shape != free:
            raise ValueError(
                f"A change of variables must keep the number of free values, which is {free[0]}, "
                f"but the map gave shape {self.event_shape}. "
                "For one number that depends on several, use dist.propagate."
            )
        self.inverses = tuple(
            Traced(lambda y, g=g: jnp.asarray(g(y), float_dtype()), free) for g in inverses
        )
        for inverse in self.inverses:
            if inverse.result.shape != base.event_shape:
                raise ValueError(
                    f"The inverse must give shape {base.event_shape}, not {inverse.result.shape}."
                )

    @property
    def event_shape(self) -> Shape:
        return self.forward.result.shape

    @property
    def one_to_one(self) -> bool:
        return len(self.inverses) < 2

    def __call__(self, x: Array) -> Array:
        return _each(self.forward, x)

    def determinant(self, x: Array) -> tuple[Array, Array]:
        """The sign and the log of the Jacobian's determinant."""
        matrix = _each(jax.jacrev(self.forward), x)
        size = matrix.shape[-2]
        if size < x.shape[-1]:
            # On a simplex, the last entry falls as any other rises.
            matrix = matmul(matrix, np.vstack([np.eye(size), -np.ones(size)]))
        return tuple(jnp.linalg.slogdet(matrix))

    def preimages(self, base: Distribution, y: Array) -> tuple[Array, Array]:
        """Along a first axis of branches: an x that is safe to use, and whether it maps to y."""
        safe = frozen(base.support.constrain(_scattered(base, 0)[0])[0])
        if not self.inverses:
            x, found = over(base.batch_shape, lambda y: self._solve(base, y), y, event_ndim=1)
            return x[None], found[None]
        pairs = []
        for inverse in self.inverses:
            guess = frozen(_each(inverse, y))
            scale = abs(y) + abs(_each(lambda x: jax.jacrev(self.forward)(x) * x, guess)).sum(-1)
            near = abs(self(guess) - y) <= np.finfo(y.dtype).eps ** 0.4 * scale.max(
                -1, keepdims=True
            )
            found = (base.support.contains(guess) & near.all(-1))[..., None]
            x = _each(inverse, jnp.where(found, y, frozen(self(safe))))
            pairs.append((jnp.where(found, x, safe), found[..., 0]))
        return jnp.stack([x for x, _ in pairs]), jnp.stack([found for _, found in pairs])

    def _solve(self, base: Distribution, y: Array) -> tuple[Array, Array]:
        def one(support: Support, table: Array, y: Array) -> tuple[Array, Array]:
            function = _Unconstrained(support, self.forward)
            fixed, target = frozen((function, y))
            images = jax.vmap(fixed)(table)
            # Compressed, so that no entry's units or extremes decide which start is nearest.
            unit = jnp.median(abs(images - jnp.median(images, axis=0)), axis=0)
            distances = jnp.log1p(((images - target) / unit) ** 2).sum(-1).astype(np.float32)
            nearest = jax.lax.top_k(-jnp.nan_to_num(distances, nan=np.inf), _TRIES)[1]
            u, found = descend(fixed, target, table[nearest])
            u, y = jnp.where(found, u, table[0]), jnp.where(found, y, images[0])
            return support.constrain(implicit(function, y, u, divide=_divide))[0], found

        def rows(bound: AnyArray) -> Array:
            return jnp.broadcast_to(bound, base.shape).reshape(-1, *base.event_shape)

        table = jnp.moveaxis(_scattered(base, 0), 0, -2).reshape(-1, _TABLE, y.shape[-1])
        x, found = jax.vmap(one)(
            jax.tree.map(rows, base.support), table, y.reshape(-1, y.shape[-1])
        )
        return x.reshape(base.shape), found.reshape(base.batch_shape)

    def log_density(self, base: Distribution, y: Array) -> Array:
        x, found = self.preimages(base, y)
        sign, log_size = self.determinant(x)
        log_density = base.log_prob(x)
        terms = jnp.where(found & (log_density != -jnp.inf), log_density - log_size, -jnp.inf)
        if not self.one_to_one:
            return jax.nn.logsumexp(terms, axis=0)
        usual = self.determinant(frozen(base.support.constrain(_scattered(base, 0)[0])[0]))[0]
        return terms[0] + jnp.where(found[0] & (sign[0] * usual < 0), jnp.nan, 0)

    def check(self, facts: dict[str, Any]) -> None:
        """Raise what `examine` found."""
        advice = "Restrict the base law, or give a list with the inverse of each branch."
        if facts["undefined"]:
            raise ValueError("The map must be finite where the base law has mass, but it is not.")
        if facts["singular"]:
            raise ValueError("The map must be one-to-one, but its Jacobian is singular everywhere.")
        if facts["folds"]:
            raise ValueError(f"The map must be one-to-one, but its Jacobian changes sign. {advice}")
        if facts["repeated"]:
            raise ValueError("The inverses must be of different branches, but two of them agree.")
        if facts["lost"] and self.inverses:
            raise ValueError(
                "The inverse must undo the map, but it does not give back every value of the base "
                f"law. Either it is wrong, or the map is not one-to-one. {advice}"
            )
        if facts["lost"]:
            raise ValueError(
                "The map must be one-to-one, but a search for its inverse did not give back every "
                f"value of the base law. {advice} If it is one-to-one, give its inverse."
            )

    @eqx.filter_jit
    @broadcasting
    def examine(self, base: Distribution) -> dict[str, Any]:
        """What a scatter of points shows about the map."""
        x = base.support.constrain(0.97 * _scattered(base, 1) + 0.03 * _scattered(base, 2))[0]
        y, (sign, log_size) = self(x), self.determinant(x)
        back, found = self.preimages(base, y)
        same = found & jnp.all(abs(back - x) <= 1e-3 * (abs(x) + x.std(0)), axis=-1)
        # Where the map has flattened to within rounding, no inverse can give x back.
        clear = log_size > jnp.median(log_size, axis=0) + 0.5 * np.log(np.finfo(x.dtype).eps)
        return {
            "undefined": jnp.isnan(y).any(),
            "singular": (sign == 0).all(0).any(),
            "folds": self.one_to_one & ((sign > 0).any(0) & (sign < 0).any(0)).any(),
            "lost": (clear & ~same.any(0)).any(),
            "repeated": (same.sum(0) > 1).mean() > 0.1,
        }
