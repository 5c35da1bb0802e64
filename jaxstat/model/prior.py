"""What a prior offers to algorithms, and the kind that is only a map from the unit cube."""

import abc
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from jaxstat.dist import Uniform
from jaxstat.model.tracing import call
from jaxstat.runtime.layout import Layout
from jaxstat.runtime.module import Module

Scalar = Float[Array, ""]
Free = Float[Array, " free"]


class Prior(Module):
    """A prior over flat vectors.

    Attributes:
        layout: the parameters, in natural coordinates.
        free: their unconstrained coordinates, of which a simplex has one fewer.
    """

    layout: eqx.AbstractVar[Layout]
    free: eqx.AbstractVar[Layout]

    @abc.abstractmethod
    def pull_back(self, u: Free) -> tuple[list[Array], Scalar]:
        """The parameters' leaves at ``u``, and the prior's log density for ``u``."""

    def assemble(self, leaves: list[Array]) -> PyTree:
        """The parameters, from their leaves."""
        return jax.tree.unflatten(self.layout.structure, leaves)

    @abc.abstractmethod
    def typical(self, offset: Free) -> Free:
        """Unconstrained coordinates that cover the prior's bulk as ``offset`` covers -1 to 1."""

    @abc.abstractmethod
    def sample(self, key: PRNGKeyArray) -> list[Array]:
        """One draw."""

    @abc.abstractmethod
    def from_box(self, z: Free) -> tuple[list[Array], Free, Free]:
        """The leaves at box coordinates ``z``, and the box; see `chart`."""

    @abc.abstractmethod
    def start(self, offset: Free, given: list[Array]) -> Free:
        """Box coordinates of the given values, or of `typical` ones where those are NaN."""

    @property
    def direct(self) -> tuple[bool, ...]:
        """For each leaf, whether its box coordinates are its own entries."""
        return (False,) * len(self.layout.names)

    @property
    def moving(self) -> tuple[bool, ...]:
        """For each leaf, whether its values cannot be set without those of the others."""
        return (True,) * len(self.layout.names)

    def log_prob(self, leaves: list[Array]) -> Scalar:
        raise self._lacks("a density")

    def log_jacobian(self, u: Free) -> Scalar:
        """The log of the volume that `pull_back` maps a unit of ``u`` to."""
        raise self._lacks("a density")

    def unconstrain(self, leaves: list[Array]) -> Free:
        raise self._lacks("an inverse")

    def contains(self, leaves: list[Array]) -> list[Array]:
        """Whether each leaf is in its support."""
        raise self._lacks("the supports")

    def bounds(self, leaves: list[Array]) -> tuple[Array, Array]:
        """The box in which each natural coordinate may move, given the others."""
        raise self._lacks("bounds")

    def periods(self, leaves: list[Array]) -> tuple[Array, Array]:
        """The period of each natural and each unconstrained coordinate; 0 where there is none."""
        return jnp.zeros(self.layout.size), jnp.zeros(self.free.size)

    @property
    def periodic(self) -> bool:
        return False

    def constant(self) -> np.ndarray:
        """Which natural coordinates cannot move, such as a correlation matrix's diagonal."""
        return np.zeros(self.layout.size, bool)

    @property
    def unnormalized(self) -> tuple[str, ...]:
        """The parameters whose prior does not integrate to 1."""
        return ()

    @property
    def informative(self) -> tuple[str, ...]:
        """The parameters whose prior says more than their support."""
        return self.layout.names

    def _lacks(self, what: str) -> Exception:
        return TypeError(
            f"This needs {what} of the prior, which a {type(self).__name__} does not have. Give "
            "the prior as distributions instead."
        )


class CubePrior(Prior):
    """A prior given only as a map from the unit cube to the parameters.

    Args:
        transform: takes a vector of ``size`` numbers in (0, 1), and returns the parameters.
        size: the cube's dimension.

    Example:
        >>> prior = js.CubePrior(lambda u: {"mass": 10 + 70 * u[0], "spin": u[1] ** 2}, size=2)
    """

    transform: Callable[[Array], PyTree]
    layout: Layout = eqx.field(static=True)
    free: Layout = eqx.field(static=True)

    def __init__(self, transform: Callable[[Array], PyTree], size: int):
        self.transform = transform
        self.free = Layout.of(np.zeros(size), root="cube")
        self.layout = Layout.of(jax.eval_shape(lambda: self._transformed(jnp.zeros(size))))

    def pull_back(self, u: Free) -> tuple[list[Array], Scalar]:
        cube, log_density = Uniform().pull_back(u)
        return jax.tree.leaves(self._transformed(cube)), log_density

    def typical(self, offset: Free) -> Free:
        return 2 * offset

    def sample(self, key: PRNGKeyArray) -> list[Array]:
        return jax.tree.leaves(self._transformed(jax.random.uniform(key, (self.free.size,))))

    def from_box(self, z: Free) -> tuple[list[Array], Free, Free]:
        return jax.tree.leaves(self._transformed(z)), jnp.zeros_like(z), jnp.ones_like(z)

    def start(self, offset: Free, given: list[Array]) -> Free:
        return jax.nn.sigmoid(self.typical(offset))

    def _transformed(self, cube: Array) -> Any:
        return call("prior's transform", self.transform, cube)
