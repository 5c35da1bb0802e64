"""Ways to give a function better derivatives than its own arithmetic has."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array

from jaxstat.runtime.arrays import AnyArray, as_float

R = TypeVar("R")


@jax.custom_jvp
def differentiated_as(value: R, twin: R) -> R:
    """``value``, with the derivatives of an equal ``twin``, which is compiled only for those."""
    return value


differentiated_as.defjvp(lambda primals, tangents: (differentiated_as(*primals), tangents[1]))


def frozen(tree: R) -> R:
    """A law, or any pytree, that passes on no derivative."""
    return jax.tree.map(lambda x: jax.lax.stop_gradient(x) if eqx.is_array(x) else x, tree)


def polished(careful: Callable[..., Array], plain: Callable[..., Array], *arguments: Any) -> Array:
    """One function written twice: its value from ``careful``, and its derivatives from ``plain``.

    A log density's terms cancel, but those of its derivatives hardly do, so a gradient need not pay
    for the care.
    """
    value = careful(*jax.lax.stop_gradient(arguments))
    return differentiated_as(*jnp.broadcast_arrays(value, plain(*arguments)))


def elementwise(function: Callable[..., R]) -> Callable[..., R]:
    """Differentiate a function of broadcast numbers in forward mode, whichever mode is asked for.

    Its loops then store nothing, and a NaN in a branch that ``where`` rejects does no harm.
    """
    differentiable = jax.jit(_forward(function))

    @functools.wraps(function)
    def wrapped(*arguments: AnyArray) -> R:
        return differentiable(*map(as_float, arguments))

    return wrapped


def _forward(function: Callable[..., Any]) -> Callable[..., Any]:
    def broadcasting(*arguments: Array) -> Any:
        with jax.numpy_rank_promotion("allow"):
            return function(*arguments)

    def rule(arguments: tuple[Array, ...], tangents: tuple[Any, ...]) -> tuple[Any, Any]:
        moving = [i for i, tangent in enumerate(tangents) if not isinstance(tangent, SymbolicZero)]

        def with_partials(*point: Array) -> Any:
            def moved(steps: Array) -> Any:
                shifted = {i: point[i] + steps[j] for j, i in enumerate(moving)}
                return broadcasting(*(shifted.get(i, x) for i, x in enumerate(point)))

            origin, basis = jnp.zeros(len(moving)), jnp.eye(len(moving))
            along = jax.vmap(lambda step: jax.jvp(moved, (origin,), (step,)), out_axes=(None, 0))
            return along(basis)

        def combined(partials: Array) -> Array:
            terms = (
                partials[j] * jnp.broadcast_to(tangents[i], partials.shape[1:])
                for j, i in enumerate(moving)
            )
            return functools.reduce(jnp.add, terms)

        values, partials = _forward(with_partials)(*arguments)
        return values, jax.tree.map(combined, partials)

    differentiable = jax.custom_jvp(broadcasting)
    differentiable.defjvp(rule, symbolic_zeros=True)
    return differentiable


def slope(function: Callable[[Array], Array]) -> Callable[[AnyArray], Array]:
    """The derivative of a function that acts on each element."""

    def derivative(x: AnyArray) -> Array:
        x = jnp.asarray(x)
        return jax.jvp(function, (x,), (jnp.ones_like(x),))[1]

    return derivative
