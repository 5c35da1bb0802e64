"""What a question is about: some parameters, or any function of them."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from jaxstat.likelihood.errors import flattened
from jaxstat.likelihood.optimum import Optimum
from jaxstat.model import Model
from jaxstat.model.tracing import call
from jaxstat.optimize.objective import MOST_DENSE, Vector
from jaxstat.runtime.arrays import AnyArray
from jaxstat.runtime.layout import Layout
from jaxstat.runtime.precision import float_dtype
from jaxstat.runtime.program import Program

Named = str | Callable[[PyTree], PyTree]


class Quantity(NamedTuple):
    """Some box coordinates; or, if there is a program, some of its values."""

    entries: Int[AnyArray, " k"]
    program: Program | None = None

    def evaluate(self, z: Vector, *names: str) -> list[Array]:
        """Any of the ``value``, the ``jacobian`` and the ``hessians``."""
        if self.program is not None:
            return [x[self.entries] for x in self.program.evaluate(names, z)]
        picks = self.entries[:, None] == jnp.arange(len(z))[None]
        found = {
            "value": jnp.where(picks, z[None], 0).sum(axis=1),
            "jacobian": picks.astype(z.dtype),
        }
        return [found[name] for name in names]


class Subject(NamedTuple):
    """A `Quantity`, with how to shape and name its values, and how to differentiate them."""

    quantity: Quantity
    shaped: Callable[[Any], PyTree]
    labels: list[str]
    function: Callable[[Vector], Float[Array, " k"]]


@functools.lru_cache(maxsize=256)
def coordinates(layout: Layout, free: Layout, direct: tuple[bool, ...]) -> np.ndarray:
    """The box coordinate that each natural entry is, or -1 if it is none."""
    found = np.full(layout.size, -1, np.int32)
    for i in np.flatnonzero(direct):
        found[layout.slices[i]] = np.arange(free.size)[free.slices[i]]
    return found


def subject(optimum: Optimum, *named: Named) -> Subject:
    """Names and functions, one after another. With only one, `Subject.shaped` has its shape."""
    if len(named) == 1 and isinstance(named[0], str):
        memory = optimum.flat.model.memory.setdefault("subjects", {})
        if (found := memory.get(named[0])) is None:
            found = _subject(optimum, named)
            if found.quantity.program is None:
                memory[named[0]] = found
        return found
    return _subject(optimum, named)


def of_entries(optimum: Optimum, entries: np.ndarray) -> Subject:
    """Entries of the natural vector."""
    return _subject(optimum, [optimum.layout.labels[i] for i in entries])


def _subject(optimum: Optimum, named: Any) -> Subject:
    model, layout = optimum.flat.model, optimum.layout
    if wrong := [one for one in named if not (isinstance(one, str) or callable(one))]:
        raise TypeError(f"Expected a parameter's name or a function of them all, not {wrong[0]!r}.")
    if all(isinstance(one, str) for one in named):
        places = [np.asarray(layout.entries(name)) for name in named]
        entries = np.concatenate([place.ravel() for place in places])
        own = coordinates(layout, optimum.free, optimum.settings.direct)[entries]
        if (own >= 0).all():
            labels, shape = [layout.labels[i] for i in entries], places[0].shape
            return Subject(Quantity(own), lambda x: x.reshape(shape)[()], labels, lambda z: z[own])
    if optimum.free.size > MOST_DENSE:
        raise ValueError(
            f"A function of the parameters can be profiled for at most {MOST_DENSE} of them, but "
            f"there are {optimum.free.size}. Make it a parameter, or use method='wald'."
        )
    layouts: list[Layout] = []

    def values(model: Model, z: Vector) -> Array:
        leaves = model.prior.from_box(z)[0]
        x, params = layout.join(leaves), model.prior.assemble(leaves)
        layouts.clear()
        parts = [
            {one: x[layout.entries(one)]} if isinstance(one, str) else call("function", one, params)
            for one in named
        ]
        return jnp.concatenate([flattened(part, layouts) for part in parts])

    def outputs(model: Model, z: Vector) -> dict[str, Array]:
        own = functools.partial(values, model)
        return {"value": own(z), "jacobian": jax.jacfwd(own)(z), "hessians": jax.hessian(own)(z)}

    def shaped(x: Any) -> PyTree:
        return layouts[0].split(x)[0] if isinstance(named[0], str) else layouts[0].unravel(x)

    program = Program(outputs, model, np.zeros(optimum.free.size, float_dtype()))
    labels = [label for each in layouts for label in each.labels]
    quantity = Quantity(np.arange(len(labels), dtype=np.int32), program)
    return Subject(quantity, shaped, labels, functools.partial(values, model))


def single(found: Subject, count: int = 1) -> Subject:
    if len(found.labels) != count:
        raise ValueError(
            f"This takes one number at a time, such as {found.labels[0]!r}, but it was given "
            f"{len(found.labels)} in all."
        )
    return found
