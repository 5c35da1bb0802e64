"""A model and its data, as algorithms see them: functions of flat vectors."""

import inspect
from collections.abc import Callable, Hashable
from typing import Any, Self, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from jaxstat.dist import Flat
from jaxstat.model.data import as_data
from jaxstat.model.model import Model
from jaxstat.model.prior import Free, Scalar
from jaxstat.model.tree_prior import prior_like
from jaxstat.runtime.arrays import (
    AnyArray,
    Packed,
    as_float,
    assemble,
    is_eager,
    is_traced,
    namespace,
    replace,
    to_host,
)
from jaxstat.runtime.calls import staged, trace
from jaxstat.runtime.layout import Layout
from jaxstat.runtime.module import Module
from jaxstat.runtime.precision import float_dtype
from jaxstat.runtime.program import Program
from jaxstat.runtime.table import listed

Natural = Float[Array, " natural"]

T = TypeVar("T")

_REMEMBERED = 32


def as_parameters(init: PyTree) -> PyTree:
    """A starting point as people write it, with its numbers and lists made float arrays."""

    def convert(leaf: Any) -> Any:
        return as_float(leaf) if eqx.is_array_like(leaf) else leaf

    if isinstance(init, eqx.Module):
        return init
    return jax.tree.map(convert, as_data(init))


class FlatModel(Module):
    """The parts of a model, each apart, in natural coordinates x or unconstrained coordinates u."""

    model: Model
    data: Packed
    # Whether the model only wraps a log-density, so that x and u are the same.
    bare: bool = eqx.field(static=True)

    def __init__(self, model: Model, data: Any = None, bare: bool = False):
        self.model, self.data, self.bare = model, Packed(as_data(data)), bare

    @classmethod
    def of(cls, target: Model | Callable[..., Any], data: Any, init: PyTree) -> Self:
        """From a model; or from a bare log-density, whose parameters are shaped like ``init``."""
        if isinstance(target, Model):
            return assemble(cls, model=target, data=Packed(as_data(data)), bare=False)
        if not callable(target):
            raise TypeError(f"Expected a js.Model or a log-density function, but got {target!r}.")
        if init is None:
            raise TypeError("A bare log-density needs init=, which gives the parameters' shapes.")
        return cls(Model(target, prior_like(as_parameters(init), Flat())), data, bare=True)

    @classmethod
    def unobserved(cls, target: Model | Callable[..., Any], data: Any, init: PyTree) -> Self:
        """For a verb whose data may lack the observations, and so may be None."""
        if data is None and callable(function := getattr(target, "likelihood", target)):
            parameters = inspect.signature(function).parameters.values()
            needed = [p for p in parameters if p.default is p.empty and p.kind < p.VAR_POSITIONAL]
            data = {} if len(needed) > 1 else None
        return cls.of(target, data, init)

    @classmethod
    def at(
        cls, target: Model | Callable[..., Any], data: Any, at: PyTree, population: bool = False
    ) -> tuple[Self, Natural]:
        """The same, and the parameters that it is to work at; or a population of them."""
        flat, at = cls.unobserved(target, data, at), as_parameters(at)
        shapes = [np.shape(leaf) for leaf in jax.tree.leaves(at)]
        pairs = list(zip(shapes, flat.layout.shapes, strict=False))
        members = max((have[:1] for have, own in pairs if have[1:] == own != have), default=())
        if population and members and len(shapes) == len(flat.layout.shapes):
            # What the members share may be given once.
            leaves, structure = jax.tree.flatten(at)
            at = jax.tree.unflatten(
                structure,
                [
                    namespace(x).broadcast_to(x, members + own) if have == own else x
                    for x, (have, own) in zip(leaves, pairs, strict=True)
                ],
            )
        leaves = flat.model.leaves(at, members if population else ())
        x = flat.layout.join(to_host(leaves) if is_eager() else leaves)
        if is_eager() and x.ndim == 1 and not flat.model.memory["cube"]:
            inside = flat.staged(_contains, x)
            if outside := [n for n, ok in zip(flat.layout.names, inside, strict=True) if not ok]:
                raise ValueError(f"The value of {listed(outside)} is outside its prior's support.")
        return flat, x

    @property
    def layout(self) -> Layout:
        return self.model.layout

    @property
    def free(self) -> Layout:
        return self.model.memory["free"]

    def log_prior(self, x: Natural) -> Scalar:
        """Cut by the constraint, but not renormalised."""
        leaves = self.layout.split(x)
        return self.model.cut(leaves, self.model.prior.log_prob(leaves))

    def log_terms(self, x: Natural) -> Float[Array, " terms"]:
        terms = self.model.log_terms(self.layout.split(x), self.data.unpack())
        return jnp.concatenate([term.ravel() for term in terms.values()])

    def draw(self, key: PRNGKeyArray) -> Natural:
        """A draw from the prior before its constraint; `log_prior` tells whether it is kept."""
        return self.layout.join(self.model.prior.sample(key))

    def bounds(self, x: Natural) -> tuple[Natural, Natural]:
        return self.model.prior.bounds(self.layout.split(x))

    def constrain(self, u: Free) -> Natural:
        return self.layout.join(self.model.prior.pull_back(u)[0])

    def unconstrain(self, x: Natural) -> Free:
        return self.model.prior.unconstrain(self.layout.split(x))

    def log_jacobian(self, u: Free) -> Scalar:
        return self.model.prior.log_jacobian(u)

    def log_density(self, u: Free) -> tuple[Scalar, Natural]:
        """The posterior's unnormalised log density for ``u``, and the parameters there."""
        leaves, log_prior = self.model.prior.pull_back(u)
        log_density = log_prior + self.model.total(leaves, self.data.unpack())
        return self.model.cut(leaves, log_density), self.layout.join(leaves)

    def check_data(self, x: Natural) -> None:
        self.model.check_data(self.layout.split(x), self.data.unpack())

    def with_data(self, data: PyTree) -> "FlatModel":
        """The same model, for data that are already arrays."""
        return replace(self, data=Packed(data))

    def program(self, function: Callable[["FlatModel", Free], dict[str, Array]]) -> Program:
        """``function(self, u)`` traced, once for each model and each shape of its data."""

        def make() -> Program:
            return Program(function, self, np.zeros(self.free.size, float_dtype())).with_context(())

        program, context = self.remembered(function, make)
        return replace(program, context=context)

    def remembered(self, key: Hashable, make: Callable[[], T]) -> tuple[T, list[AnyArray]]:
        """``make()``, once for each model, key and shape of data; and this one's arrays."""
        leaves = self.model.arrays + self.data.arrays
        types = tuple([(leaf.shape, leaf.dtype) for leaf in leaves])
        key = key, self.model.static, self.data.structure, self.data.others, types, float_dtype()
        memory = self.model.memory.setdefault("programs", {})
        if (made := memory.get(key)) is None:
            made = make()
            if not is_traced(made):
                if len(memory) >= _REMEMBERED:
                    del memory[next(iter(memory))]
                memory[key] = made
        return made, leaves

    def check_unchanged(self) -> None:
        """Raise if tracing the likelihood again would not give what it gave when first used."""
        x = np.zeros(self.layout.size, float_dtype())

        def traced() -> Program:
            return Program(lambda flat, x: {"terms": flat.log_terms(x)}, self, x).with_context(())

        now = traced()
        first = self.remembered("fingerprint", lambda: now)[0]
        # Some traces are never equal, as those that make a new callback each time are not.
        if first is not now and not is_traced(now) and not now.same(first) and now.same(traced()):
            raise ValueError(
                "A global or captured value that the likelihood reads has changed since this "
                "Model was first used. Make a new Model, and fit that; or put the value in data."
            )

    def staged(self, function: Callable[..., T], *arguments: PyTree) -> T:
        """``function(self, *arguments)``, compiled. Only users' functions are traced anew."""
        packed = Packed(arguments)
        if not is_eager() or any(other and callable(other[-1]) for other in packed.others):
            return staged(function, self, *arguments)
        types = tuple((leaf.shape, leaf.dtype) for leaf in packed.arrays)
        key = function, packed.structure, packed.others, types
        return self.remembered(key, lambda: trace(function, self, *arguments))[0](self, *arguments)


def _contains(flat: FlatModel, x: Natural) -> list[Array]:
    return flat.model.prior.contains(flat.layout.split(x))
