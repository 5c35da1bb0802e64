"""A model and its data, as algorithms see them: functions of flat vectors."""

from collections.abc import Callable
from typing import Any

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
from jaxstat.runtime.arrays import Packed, as_float, is_traced
from jaxstat.runtime.layout import Layout
from jaxstat.runtime.module import Module
from jaxstat.runtime.precision import float_dtype
from jaxstat.runtime.program import Program

Natural = Float[Array, " natural"]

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
    def of(cls, target: Model | Callable[..., Any], data: Any, init: PyTree) -> "FlatModel":
        """From a model; or from a bare log-density, whose parameters are shaped like ``init``."""
        if isinstance(target, Model):
            return cls(target, data)
        if not callable(target):
            raise TypeError(f"Expected a js.Model or a log-density function, but got {target!r}.")
        if init is None:
            raise TypeError("A bare log-density needs init=, which gives the parameters' shapes.")
        return cls(Model(target, prior_like(as_parameters(init), Flat())), data, bare=True)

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

    def program(self, function: Callable[["FlatModel", Free], dict[str, Array]]) -> Program:
        """``function(self, u)`` traced, once for each model and each shape of its data."""
        leaves, structure = jax.tree.flatten(self)
        types = tuple((leaf.shape, leaf.dtype) for leaf in leaves)
        key = (function, structure, types, float_dtype())
        memory = self.model.memory.setdefault("programs", {})
        if key in memory:
            return memory[key].with_context(self)
        program = Program(function, self, np.zeros(self.free.size, float_dtype()))
        if not is_traced(program.captured):
            if len(memory) >= _REMEMBERED:
                del memory[next(iter(memory))]
            memory[key] = program.with_context(())
        return program
