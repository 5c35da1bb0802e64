"""What a minimiser is given: a cost with its derivatives, a box, and a start."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxstat.runtime import folding
from jaxstat.runtime.linalg import diagonal
from jaxstat.runtime.module import Module
from jaxstat.runtime.program import Program

Scalar = Float[Array, ""]
Vector = Float[Array, " d"]
Square = Float[Array, "d d"]
Mask = Bool[Array, " d"]
Cost = Callable[[Vector], Scalar]

# With more coordinates than this, steps use products with the Hessian, and never form it.
MOST_DENSE = 256
# Hessians that are priced above this, and above a few gradients, are taken only now and then.
_DEAR_SECONDS, _DEAR_GRADIENTS = 5e-5, 3


class Box(NamedTuple):
    """Bounds, which may be infinite. A coordinate whose bounds are equal is fixed."""

    low: Vector
    high: Vector

    @property
    def fixed(self) -> Mask:
        return self.low >= self.high

    def clip(self, x: Vector) -> Vector:
        return jnp.minimum(jnp.maximum(x, self.low), self.high)

    def holds(self, x: Vector, gradient: Vector, curvatures: Any = 0.0, small: Any = 0.0) -> Mask:
        """Where a bound is in the way; or is so near that the cost changes little up to it."""
        room = jnp.where(gradient > 0, x - self.low, self.high - x)
        near = (room * (abs(gradient) + room * abs(curvatures)) <= small) & (gradient != 0)
        # Far along an asymptote nothing changes either.
        near &= room <= jnp.minimum(abs(x), 1)
        # On a bound, a slope that is only rounding points either way by turns.
        level = ((x <= self.low) | (x >= self.high)) & (gradient**2 < 1e-10 * small * curvatures)
        return self.fixed | near | level

    def pinned(self, where: Any, x: Vector) -> "Box":
        return Box(jnp.where(where, x, self.low), jnp.where(where, x, self.high))


class Start(NamedTuple):
    """Where to begin; and where, if the cost is not finite there."""

    position: Vector
    fallback: Vector


class Objective(NamedTuple):
    """A cost and its derivatives. None of these can be differentiated again.

    Attributes:
        gradient: gives the value and the gradient.
        hessian: gives those and the Hessian. It is None when the coordinates are too many.
        product: gives the Hessian at a point times a vector, when they are.
        dear: whether a Hessian takes as long as several gradients.
        scoring: as ``hessian``, with a Gauss-Newton or Fisher matrix in its place.
        resting: the coordinates that steps by that matrix leave alone.
        minibatch: the gradient as estimated from some of the ``rows``.
    """

    value: Cost
    gradient: Callable[[Vector], Any]
    hessian: Any
    product: Any = None
    dear: bool = False
    scoring: Any = None
    minibatch: Callable[[Vector, Int[Array, " batch"]], Vector] | None = None
    rows: int = 0
    resting: tuple[int, ...] = ()


def rounding(value: Scalar) -> Scalar:
    """How much a cost of this size may change by its own rounding."""
    return 16 * float(np.finfo(value.dtype).eps) * abs(value)


def derivatives(
    cost: Cost, x: Vector, differences: bool = False, dense: bool = False
) -> dict[str, Array]:
    """The value, gradient and (if small, or if ``dense``) Hessian, in whichever mode JAX allows.

    A ``while_loop`` has no reverse mode, and a ``custom_vjp`` may have no forward one. The Hessian
    of that is found from differences of its gradient.
    """
    both = value_and_gradient(cost, x)
    if len(x) > MOST_DENSE and not dense:
        return dict(zip(("value", "gradient"), both(x), strict=True))
    if differences or not _allows(jax.jacfwd(both), x):
        value, gradient = both(x)
        return {"value": value, "gradient": gradient, "hessian": _differenced(both, x)}
    hessian, (value, gradient) = jax.jacfwd(lambda x: ((b := both(x))[1], b), has_aux=True)(x)
    return {"value": value, "gradient": gradient, "hessian": hessian}


def value_and_gradient(cost: Cost, x: Vector) -> Callable[[Vector], tuple[Scalar, Vector]]:
    # Jitted, so that the trials here and the uses that follow share one trace.
    cost = jax.jit(lambda x, cost=cost: cost(x))
    jax.eval_shape(cost, x)
    if _allows(reverse := jax.jit(jax.value_and_grad(cost)), x):
        return reverse
    if _allows(forward := jax.jit(lambda x: (cost(x), jax.jacfwd(cost)(x))), x):
        return forward
    raise TypeError(
        "Minimising needs a gradient, which JAX cannot take of this function. Write it with "
        "jax.numpy, or give what it calls a rule with jax.custom_jvp."
    )


def hessian_product(cost: Cost, x: Vector, direction: Vector) -> dict[str, Array]:
    return {"product": jax.jvp(value_and_gradient(cost, x), (x,), (direction,))[1][1]}


def _allows(derivative: Callable[[Vector], Any], x: Vector) -> bool:
    try:
        jax.eval_shape(derivative, x)
    except (TypeError, ValueError, NotImplementedError):
        return False
    return True


def _differenced(both: Callable[[Vector], tuple[Scalar, Vector]], x: Vector) -> Square:
    """Central differences, twice: the first finds the widths that set the steps of the second."""
    epsilon = float(np.finfo(x.dtype).eps)
    first = epsilon ** (1 / 3) * jnp.where(x == 0, 1, abs(x))
    sides = jnp.array([1, 0, -1], x.dtype)[:, None, None]

    def differ(step: Vector, _: None) -> tuple[Vector, Square]:
        moves = sides * jnp.diag((x + step) - x)[None]
        up, here, down = jax.vmap(jax.vmap(both))(x[None, None] + moves)[1]
        # Beside a bound, only one side may be defined.
        slopes = jnp.stack([up - here, here - down]) / diagonal(moves[0])[None, :, None]
        hessian = jnp.nanmean(jnp.where(jnp.isfinite(slopes), slopes, jnp.nan), axis=0)
        better = jnp.fmin(10 * epsilon ** (1 / 3) * abs(diagonal(hessian)) ** -0.5, 100 * first)
        return jnp.maximum(better, epsilon**0.7 * abs(x)), 0.5 * (hessian + hessian.T)

    return jax.lax.scan(differ, first, length=2)[1][-1]


class TracedCost(Module):
    """A cost's `derivatives` as programs, so that compilation is cached on what they compute."""

    main: Program
    product: Program | None = None
    minibatch: Program | None = None
    rows: int = eqx.field(default=0, static=True)
    resting: tuple[int, ...] = eqx.field(default=(), static=True)

    def objective(self) -> Objective:
        """Do the work that depends on constants alone, and give what is left."""
        names = [n for n in ("value", "gradient", "hessian", "scoring") if n in self.main.names]
        split = folding.split(self.main, names, blocks=True)
        folded = split.fold(self.main, split.compute(self.main))

        def evaluate(*names: str) -> Any:
            if names[-1] not in split.outputs:
                return None
            return jax.jit(functools.partial(folded.evaluate, names))

        def first(program: Program | None) -> Any:
            return program and (lambda *arguments: program.evaluate(program.names, *arguments)[0])

        value = evaluate("value")
        price = split.price("hessian") if "hessian" in names else 0
        return Objective(
            value=lambda x: value(x)[0],
            gradient=evaluate("value", "gradient"),
            hessian=evaluate("value", "gradient", "hessian"),
            product=first(self.product),
            dear=price > max(_DEAR_SECONDS, _DEAR_GRADIENTS * split.price("gradient")),
            scoring=evaluate("value", "gradient", "scoring"),
            minibatch=first(self.minibatch),
            rows=self.rows,
            resting=self.resting,
        )
