"""Jeffreys' prior, for any model."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxstat.likelihood.information import Simulation, information, laws
from jaxstat.model import FlatModel, Model
from jaxstat.model.prior import Free, Scalar
from jaxstat.model.simulation import Simulator
from jaxstat.model.tree_prior import TreePrior


class JeffreysPrior(TreePrior):
    """The density sqrt(det F), for the expected information F of a model. It is not normalised.

    Args:
        model: its likelihood gives F, and its prior gives only the supports.
        data: the design that F is for. The observed values in it do not matter.
        simulate, simulations, key: as in `js.likelihood.expected_information`. The same random
            numbers are used at every point.

    Example:
        >>> model = js.Model(lambda p, y: dist.Bernoulli(p), dist.Flat(0, 1))
        >>> jeffreys = js.Model(model.likelihood, js.JeffreysPrior(model, [1, 1, 0, 1]))
        >>> round(float(js.fit(jeffreys, [1, 1, 0, 1], objective="posterior").params), 4)
        0.8333
    """

    design: FlatModel
    simulation: Simulation

    def __init__(
        self,
        model: Model,
        data: Any = None,
        *,
        simulate: Simulator | None = None,
        simulations: int = 1000,
        key: Any = 0,
    ):
        if not (isinstance(model, Model) and isinstance(model.prior, TreePrior)):
            raise TypeError("Jeffreys' prior needs a js.Model whose prior gives the supports.")
        for name in TreePrior.__dataclass_fields__:
            setattr(self, name, getattr(model.prior, name))
        self.design = FlatModel.unobserved(model, data, None)
        self.simulation = Simulation.of(simulate, key, simulations)
        if not laws(self.design).exact:
            self.simulation.check(self.design)

    @property
    def unnormalized(self) -> tuple[str, ...]:
        return self.layout.names

    @property
    def informative(self) -> tuple[str, ...]:
        return self.layout.names

    def pull_back(self, u: Free) -> tuple[list[Array], Scalar]:
        return self._leaves(u), self._log_volume(self._leaves, u)

    def log_prob(self, leaves: list[Array]) -> Scalar:
        if self.free.size == self.layout.size:
            density = self._log_volume(self.layout.split, self.layout.join(leaves))
        else:
            u = self.unconstrain(leaves)
            density = self._log_volume(self._leaves, u) - self.log_jacobian(u)
        return jnp.where(jnp.stack(self.contains(leaves)).all(), density, -np.inf)

    def _leaves(self, u: Free) -> list[Array]:
        return super().pull_back(u)[0]

    def _log_volume(self, chart: Any, z: Array) -> Scalar:
        matrix = information(self.design, chart, z, self.simulation)[0]
        # Where the information is too small to be told from singular, so is the density from 0.
        singular = jnp.isnan(jnp.linalg.cholesky(jax.lax.stop_gradient(matrix))).any()
        root = jnp.linalg.cholesky(jnp.where(singular, jnp.eye(len(z)), matrix))
        return jnp.where(singular, -np.inf, jnp.log(jnp.diagonal(root)).sum())
