"""A likelihood and a prior."""

import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from jaxstat.model.data import as_data
from jaxstat.model.observations import (
    check_inputs,
    check_observations,
    has_laws,
    log_terms,
    observations,
)
from jaxstat.model.prior import CubePrior, Prior, Scalar
from jaxstat.model.tracing import call, entries_read
from jaxstat.model.tree_prior import TreePrior
from jaxstat.runtime.arrays import Packed, as_float, is_traced
from jaxstat.runtime.layout import Layout
from jaxstat.runtime.module import Module

_MASS_NUMBERS = 2**22


class _Memory(dict[Any, Any]):
    """What one model has traced. It equals only itself, so a new model is traced afresh."""

    __eq__ = object.__eq__
    __ne__ = object.__ne__
    __hash__ = object.__hash__  # type: ignore[assignment]


class Model(Module):
    """A likelihood, written as a pure JAX function, and a prior.

    Like a jitted function, a model is frozen once used: it goes on using the values that its
    functions captured. Make a new one to see new values. Sampling it compiles nothing if only
    arrays changed.

    Args:
        likelihood: ``likelihood(params, data)``, or ``likelihood(params)`` without data. It
            returns either log-likelihood terms of any shape, which are summed, or distributions
            for the observed entries of the data.
        prior: a pytree of distributions shaped like the parameters, a `JointPrior` or a
            `CubePrior`.
        constraint: a function of the parameters. The prior is cut to where it is true.

    Example:
        >>> model = js.Model(lambda p, y: dist.Normal(p["mu"], 1), {"mu": dist.Normal(0, 10)})
        >>> round(float(model.log_likelihood({"mu": 0.0}, [0.0, 1.0])), 4)
        -2.3379
    """

    _parts: Packed
    memory: _Memory = eqx.field(static=True, repr=False)

    def __init__(
        self,
        likelihood: Callable[..., Any],
        prior: PyTree,
        constraint: Callable[[Any], Array] | None = None,
    ):
        if not callable(likelihood) or not (constraint is None or callable(constraint)):
            raise TypeError("A Model's likelihood and constraint must be functions.")
        prior = prior if isinstance(prior, Prior) else TreePrior(prior)
        self._parts = Packed((likelihood, prior, constraint))
        self.memory = _Memory(
            layout=prior.layout, free=prior.free, cube=isinstance(prior, CubePrior)
        )

    @property
    def likelihood(self) -> Callable[..., Any]:
        return self._parts.unpack()[0]

    @property
    def prior(self) -> Prior:
        return self._parts.unpack()[1]

    @property
    def constraint(self) -> Callable[[Any], Array] | None:
        return self._parts.unpack()[2]

    @property
    def arrays(self) -> list[Any]:
        """The model's leaves."""
        return self._parts.arrays

    @property
    def static(self) -> Any:
        """All the rest of it."""
        return self._parts.structure, self._parts.others

    @property
    def layout(self) -> Layout:
        """The parameters' names and shapes."""
        return self.memory["layout"]

    def __repr__(self) -> str:
        name = getattr(self.likelihood, "__name__", type(self.likelihood).__name__)
        return f"Model({name}, parameters: {', '.join(self.layout.names)})"

    def log_likelihood(self, params: PyTree, data: Any = None) -> Scalar:
        """The sum of the log-likelihood terms."""
        leaves, packed = self.leaves(params), Packed(as_data(data))
        value = _log_likelihood(self, leaves, packed)
        if not is_traced(value) and np.isnan(value):
            self.check_data(leaves, packed.unpack())
        return value

    def log_prior(self, params: PyTree) -> Scalar:
        """The log prior density.

        With a constraint, the mass that it keeps is estimated from about a million prior draws
        (fewer beyond four parameters), and is a constant under differentiation. An improper or
        unnormalised prior is cut but not rescaled.
        """
        value = _log_cut_prior(self, self.leaves(params))
        if self.constraint is None or self.prior.unnormalized:
            return value
        return value - self._log_kept_mass()

    def log_posterior(self, params: PyTree, data: Any = None) -> Scalar:
        """``log_prior + log_likelihood``; minus infinity wherever the prior is zero."""
        log_prior = self.log_prior(params)
        if not is_traced((log_prior, data)) and float(np.asarray(log_prior)) == -np.inf:
            # The likelihood may be undefined here, and the data would be blamed for it.
            return log_prior
        return jnp.where(
            log_prior == -jnp.inf, log_prior, log_prior + self.log_likelihood(params, data)
        )

    def leaves(self, params: PyTree, chains: tuple[int, ...] = ()) -> list[Array]:
        """The arrays of ``params``, checked against the prior's names and shapes."""
        layout = self.layout
        try:
            leaves = layout.structure.flatten_up_to(_without_constants(params, layout))
        except (TypeError, ValueError) as error:
            given = f"the entries {list(params)}" if isinstance(params, dict) else repr(params)
            raise ValueError(
                f"The parameters must be shaped like the prior, with {', '.join(layout.names)}; "
                f"but they are {given}."
            ) from error
        leaves = [as_float(leaf) for leaf in leaves]
        for name, shape, leaf in zip(layout.names, layout.shapes, leaves, strict=True):
            if leaf.shape != chains + shape:
                raise ValueError(f"{name!r} must have shape {chains + shape}, not {leaf.shape}.")
        return leaves

    def output(self, leaves: list[Array], data: PyTree) -> PyTree:
        """Whatever the likelihood returns."""
        arguments = () if data is None else (data,)
        return call("likelihood", self.likelihood, self.prior.assemble(leaves), *arguments)

    def log_terms(self, leaves: list[Array], data: PyTree) -> dict[str, Array]:
        """The log-likelihood terms of each observed entry."""
        return log_terms(self.output(leaves, data), data)

    def total(self, leaves: list[Array], data: PyTree) -> Scalar:
        first, *others = (jnp.sum(as_float(x)) for x in self.log_terms(leaves, data).values())
        return sum(others, first)

    def allows(self, leaves: list[Array]) -> Array:
        """Whether the constraint holds."""
        assert self.constraint is not None
        holds = jnp.asarray(call("constraint", self.constraint, self.prior.assemble(leaves)))
        if holds.dtype != bool:
            raise TypeError(f"The constraint must return true or false, not {holds.dtype}.")
        return jnp.all(holds)

    def cut(self, leaves: list[Array], log_density: Scalar) -> Scalar:
        """``log_density``, or minus infinity where the constraint fails."""
        if self.constraint is None:
            return log_density
        return jnp.where(self.allows(leaves), log_density, -jnp.inf)

    def check_data(self, leaves: list[Array], data: PyTree) -> None:
        """Raise if a missing or impossible value in the data spoils the likelihood here."""
        # Traced, as a distribution would refuse the concrete NaN that we are here to locate.
        output = _output(self, leaves, Packed(data))
        observed = observations(output, data) if has_laws(output) else []
        read = entries_read(lambda data, leaves: self.total(leaves, data), data, leaves)
        check_observations(observed)
        check_inputs(data, read - {observation.name for observation in observed})

    def _log_kept_mass(self) -> Scalar:
        if is_traced(self):
            return _log_kept_mass(jax.lax.stop_gradient(self))
        key = ("mass", *(np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(self)))
        if key not in self.memory:
            with jax.ensure_compile_time_eval():
                self.memory[key] = np.asarray(_log_kept_mass(self))
        if self.memory[key] == -np.inf:
            raise ValueError("The constraint keeps too little of the prior for it to be measured.")
        return jnp.asarray(self.memory[key])


def _without_constants(params: PyTree, layout: Layout) -> PyTree:
    """Parameters given as a whole module, with None for the leaves that are not parameters."""
    template = jax.tree.unflatten(layout.structure, layout.names)
    return jax.tree.map(
        lambda name, value: None if name is None else value,
        template,
        params,
        is_leaf=lambda name: name is None,
    )


@jax.jit
def _log_likelihood(model: Model, leaves: list[Array], data: Packed) -> Scalar:
    return model.total(leaves, data.unpack())


@eqx.filter_jit
def _output(model: Model, leaves: list[Array], data: Packed) -> PyTree:
    return model.output(leaves, data.unpack())


@jax.jit
def _log_cut_prior(model: Model, leaves: list[Array]) -> Scalar:
    return model.cut(leaves, model.prior.log_prob(leaves))


@jax.jit
def _log_kept_mass(model: Model) -> Scalar:
    draws = min(2**20, math.ceil(_MASS_NUMBERS / model.layout.size))
    keys = jax.random.split(jax.random.key(0), draws)
    kept = jax.vmap(lambda key: model.allows(model.prior.sample(key)))(keys)
    return jnp.log(jnp.mean(as_float(kept)))
