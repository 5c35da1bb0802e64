"""The usual prior: a pytree of distributions, some of which may depend on other parameters."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray, PyTree

from jaxstat.dist import Conditional, Distribution, Flat
from jaxstat.dist.eager import broadcasting
from jaxstat.dist.support import Circle
from jaxstat.dist.vectors.correlations import CorrelationFactors
from jaxstat.model import chart
from jaxstat.model.observations import is_foreign_law, unwrapped
from jaxstat.model.prior import Free, Prior, Scalar
from jaxstat.model.tracing import call
from jaxstat.runtime.arrays import is_traced
from jaxstat.runtime.layout import Layout, path_name
from jaxstat.runtime.module import Module
from jaxstat.runtime.precision import float_dtype
from jaxstat.runtime.table import listed


def prior_like(module: PyTree, distribution: Distribution) -> PyTree:
    """A prior with independent copies of ``distribution`` on every float array of ``module``.

    The module's other leaves reach the likelihood as they are, and are None in results.

    Example:
        >>> layer = eqx.nn.Linear(3, 2, key=jax.random.key(0))
        >>> js.prior_like(layer, dist.Normal(0, 1)).weight.shape
        (2, 3)
    """
    return jax.tree.map(
        lambda leaf: distribution.expand(leaf.shape) if eqx.is_inexact_array(leaf) else leaf, module
    )


def _is_law(leaf: Any) -> bool:
    return isinstance(leaf, Distribution | Conditional)


def _is_leaf(leaf: Any) -> bool:
    return _is_law(leaf) or is_foreign_law(leaf)


class TreePrior(Prior):
    """A pytree of distributions, visited parents first."""

    laws: list[Distribution | Conditional]
    constants: PyTree
    layout: Layout = eqx.field(static=True)
    free: Layout = eqx.field(static=True)
    sequence: tuple[int, ...] = eqx.field(static=True)
    _moving: tuple[bool, ...] = eqx.field(static=True)
    _direct: tuple[bool, ...] = eqx.field(static=True)
    _periodic: bool = eqx.field(static=True)
    _correlations: tuple[CorrelationFactors | None, ...] = eqx.field(static=True)
    _unnormalized: tuple[str, ...] = eqx.field(static=True)

    def __init__(self, tree: PyTree):
        _check_leaves(tree)
        laws, self.constants = eqx.partition(tree, _is_law, is_leaf=_is_law)
        pairs, structure = jax.tree.flatten_with_path(laws, is_leaf=_is_law)
        self.laws = [law for _, law in pairs]
        names = [path_name(path) for path, _ in pairs]
        resolved = _resolve(
            self.laws, names, lambda leaves: _combine(structure, leaves, self.constants)
        )
        self.sequence = tuple(resolved)
        facts = [resolved[i] for i in range(len(names))]

        def layout(shapes: list[tuple[int, ...]]) -> Layout:
            leaves = [jax.ShapeDtypeStruct(shape, float_dtype()) for shape in shapes]
            return Layout.of(jax.tree.unflatten(structure, leaves), written=tree)

        self.layout = layout([fact.shape for fact in facts])
        self.free = layout([fact.free_shape for fact in facts])
        self._moving = tuple(fact.moving for fact in facts)
        self._direct = tuple(fact.direct for fact in facts)
        self._periodic = any(fact.periodic for fact in facts)
        self._correlations = tuple(fact.correlations for fact in facts)
        self._unnormalized = tuple(n for n, f in zip(names, facts, strict=True) if not f.normalized)
        if not self.free.size:
            raise ValueError("The prior has no parameters: every distribution in it is empty.")

    @property
    def periodic(self) -> bool:
        return self._periodic

    @property
    def direct(self) -> tuple[bool, ...]:
        return self._direct

    def constant(self) -> np.ndarray:
        pairs = zip(self._correlations, self.layout.shapes, strict=True)
        return self.layout.join(
            [np.full(shape, kind is not None and kind.constant(shape[-1])) for kind, shape in pairs]
        )

    @property
    def unnormalized(self) -> tuple[str, ...]:
        return self._unnormalized

    @property
    def informative(self) -> tuple[str, ...]:
        flat = [isinstance(unwrapped(law)[0], Flat) for law in self.laws]
        return tuple(self.layout.names[i] for i in self.layout.order if not flat[i])

    @property
    def moving(self) -> tuple[bool, ...]:
        return self._moving

    def assemble(self, leaves: list[Array]) -> PyTree:
        return _combine(self.layout.structure, leaves, self.constants)

    def pull_back(self, u: Free) -> tuple[list[Array], Scalar]:
        parts = self.free.split(u)
        leaves, log_densities = self._visit(lambda i, law: law.pull_back(parts[i]))
        return leaves, sum(log_densities[1:], log_densities[0])

    def log_jacobian(self, u: Free) -> Scalar:
        parts = self.free.split(u)
        terms = self._visit(lambda i, law: law.support.constrain(parts[i]))[1]
        return sum(map(jnp.sum, terms), jnp.zeros(()))

    def typical(self, offset: Free) -> Free:
        parts = self.free.split(offset)

        def place(i: int, law: Distribution) -> tuple[Array, Array]:
            u = law.typical(parts[i])
            return law.support.constrain(u)[0], u

        return self.free.join(self._visit(place)[1])

    def from_box(self, z: Free) -> tuple[list[Array], Free, Free]:
        parts = self.free.split(z)
        leaves, boxes = self._visit(
            lambda i, law: chart.from_box(law.support, parts[i], self._moving[i])
        )
        low, high = zip(*boxes, strict=True)
        return leaves, _spread(self.free, low), _spread(self.free, high)

    def start(self, offset: Free, given: list[Array]) -> Free:
        parts = self.free.split(offset)

        def place(i: int, law: Distribution) -> tuple[Array, Array]:
            typical = law.support.constrain(law.typical(parts[i]))[0]
            x = jnp.where(jnp.isnan(given[i]), typical, given[i])
            return x, chart.to_box(law.support, x, self._moving[i])

        return self.free.join(self._visit(place)[1])

    def sample(self, key: PRNGKeyArray) -> list[Array]:
        if self.unnormalized:
            raise TypeError(
                f"The prior of {listed(self.unnormalized)} is improper or unnormalised, so it "
                "cannot be drawn from. Give it a proper distribution."
            )
        return self._visit(lambda i, law: (law.sample(jax.random.fold_in(key, i)), None))[0]

    def log_prob(self, leaves: list[Array]) -> Scalar:
        terms = jnp.stack(self._each(leaves, lambda law, x: jnp.sum(law.log_prob(x))))
        # A parent outside its support makes its children's laws undefined, but the answer is not.
        return jnp.where(jnp.any(terms == -jnp.inf), -jnp.inf, jnp.sum(terms))

    def unconstrain(self, leaves: list[Array]) -> Free:
        return self.free.join(self._each(leaves, lambda law, x: law.support.unconstrain(x)))

    def contains(self, leaves: list[Array]) -> list[Array]:
        return self._each(leaves, lambda law, x: jnp.all(law.support.contains(x)))

    def bounds(self, leaves: list[Array]) -> tuple[Array, Array]:
        low, high = zip(*self._each(leaves, lambda law, x: law.support.bounds()), strict=True)
        return _spread(self.layout, low), _spread(self.layout, high)

    def periods(self, leaves: list[Array]) -> tuple[Array, Array]:
        periods = self._each(leaves, lambda law, x: law.support.period())
        return _spread(self.layout, periods), _spread(self.free, periods)

    def _each(
        self, leaves: list[Array], measure: Callable[[Distribution, Array], Any]
    ) -> list[Any]:
        return self._visit(lambda i, law: (leaves[i], measure(law, leaves[i])))[1]

    def _visit(
        self, visitor: Callable[[int, Distribution], tuple[Array, Any]]
    ) -> tuple[list[Array], list[Any]]:
        """Give each law to ``visitor``, which returns the leaf's value and anything else."""
        leaves: list[Any] = [_Unknown()] * len(self.laws)
        others: list[Any] = [None] * len(self.laws)
        for i in self.sequence:
            law = _given(self.laws[i], self.layout.names[i], self.assemble, leaves)
            leaves[i], others[i] = broadcasting(visitor)(i, law)
        return leaves, others


class JointPrior(TreePrior):
    """A prior given as one log density over all the parameters, which need not be normalised.

    Args:
        log_density: takes the parameters, and returns a number.
        support: a pytree of `dist.Flat`, shaped like the parameters. Any other distribution in it
            multiplies the joint density.

    Example:
        >>> support = {"mu": dist.Flat(), "sigma": dist.Flat(low=0)}
        >>> prior = js.JointPrior(lambda p: -jnp.log(p["sigma"]), support)
    """

    log_density: Callable[[Any], Array]

    def __init__(self, log_density: Callable[[Any], Array], support: PyTree):
        super().__init__(support)
        self.log_density = log_density

    @property
    def unnormalized(self) -> tuple[str, ...]:
        return self.layout.names

    @property
    def informative(self) -> tuple[str, ...]:
        return self.layout.names

    def pull_back(self, u: Free) -> tuple[list[Array], Scalar]:
        leaves, log_density = super().pull_back(u)
        return leaves, log_density + self._joint(leaves)

    def log_prob(self, leaves: list[Array]) -> Scalar:
        apart = super().log_prob(leaves)
        return jnp.where(apart == -jnp.inf, apart, apart + self._joint(leaves))

    def _joint(self, leaves: list[Array]) -> Scalar:
        return jnp.sum(call("joint prior", self.log_density, self.assemble(leaves)))


class _Unknown:
    """A parameter that has no value yet. Any use of it raises."""


class _Facts(Module):
    shape: tuple[int, ...] = eqx.field(static=True)
    free_shape: tuple[int, ...] = eqx.field(static=True)
    normalized: bool = eqx.field(static=True)
    periodic: bool = eqx.field(static=True)
    discrete: bool = eqx.field(static=True)
    correlations: CorrelationFactors | None = eqx.field(static=True)

    # Whether the support depends on other parameters.
    moving: bool = eqx.field(static=True)
    direct: bool = eqx.field(static=True)

    @classmethod
    def of(cls, law: Distribution, conditional: bool = False) -> "_Facts":
        shape, support = law.shape, law.support
        periodic = isinstance(support, Circle)
        correlations = support if isinstance(support, CorrelationFactors) else None
        free_shape = support.free_shape(shape)
        moving = conditional and is_traced(support)
        kinds = law.normalized, periodic, support.discrete, correlations
        return cls(shape, free_shape, *kinds, moving, chart.is_direct(support, moving))


def _combine(structure: Any, leaves: list[Any], constants: PyTree) -> PyTree:
    return eqx.combine(jax.tree.unflatten(structure, leaves), constants)


def _spread(layout: Layout, values: Any) -> Array:
    pairs = zip(values, layout.shapes, strict=True)
    return layout.join([jnp.full(shape, value, float_dtype()) for value, shape in pairs])


def _given(law: Any, name: str, assemble: Callable[..., Any], leaves: list[Any]) -> Distribution:
    if isinstance(law, Distribution):
        return law
    law = call(f"prior of {name!r}", law.function, assemble(leaves))
    if not isinstance(law, Distribution):
        raise TypeError(f"The Conditional for {name!r} must return a distribution, not {law!r}.")
    return law


def _resolve(laws: list[Any], names: list[str], assemble: Callable[..., Any]) -> dict[int, _Facts]:
    """Facts about each leaf, in an order in which every leaf comes after those that it reads."""
    known = {i: _Facts.of(law) for i, law in enumerate(laws) if isinstance(law, Distribution)}

    def attempt(i: int) -> _Facts:
        leaves = [jnp.zeros(known[j].shape) if j in known else _Unknown() for j in range(len(laws))]
        return _Facts.of(_given(laws[i], names[i], assemble, leaves), conditional=True)

    while waiting := [i for i in range(len(laws)) if i not in known]:
        errors = []
        for i in waiting:
            try:
                known[i] = jax.eval_shape(lambda i=i: attempt(i))
            except (TypeError, AttributeError, ValueError) as error:
                errors.append(error)
        if len(errors) == len(waiting):
            own = [error for error in errors if _Unknown.__name__ not in str(error)]
            if own:
                raise own[0]
            stuck = listed([names[i] for i in waiting])
            raise ValueError(f"The Conditional priors of {stuck} depend on themselves in a cycle.")
    if discrete := [names[i] for i, facts in known.items() if facts.discrete]:
        raise TypeError(
            f"The prior of {listed(discrete)} is discrete, but parameters must be continuous. Sum "
            "over its values inside the likelihood, with jax.nn.logsumexp."
        )
    return known


def _check_leaves(tree: PyTree) -> None:
    pairs = jax.tree.leaves_with_path(tree, is_leaf=_is_leaf)
    for path, leaf in pairs:
        # Modules have leaves that are not parameters, such as activation functions.
        in_module = any(isinstance(key, jax.tree_util.GetAttrKey) for key in path)
        if not _is_law(leaf) and (_is_leaf(leaf) or not in_module):
            raise TypeError(
                f"The prior of {path_name(path)!r} must be a jaxstat distribution, such as "
                f"dist.Normal(0, 1), but it is {leaf!r}. Constants belong in the data."
            )
    if not any(_is_law(leaf) for _, leaf in pairs):
        raise TypeError("The prior must hold at least one distribution.")
