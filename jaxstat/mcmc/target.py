"""The density that chains run on: a model traced once, in unconstrained coordinates."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxstat.mcmc.kernel import Evaluate, State
from jaxstat.mcmc.metric import Vector
from jaxstat.model import FlatModel
from jaxstat.runtime.circles import Circles
from jaxstat.runtime.layout import Layout
from jaxstat.runtime.program import Program


class NoGradient(TypeError):
    """The density can be evaluated, but JAX cannot differentiate it."""


class Target(eqx.Module):
    program: Program
    layout: Layout = eqx.field(static=True)
    free: Layout = eqx.field(static=True)

    def __init__(self, flat: FlatModel, gradient: bool):
        try:
            self.program = flat.program(_with_gradient if gradient else _without_gradient)
        except Exception as error:
            if not gradient:
                raise
            # If the density fails by itself, that is the error to report.
            try:
                flat.program(_without_gradient)
            except Exception as own:
                raise own from own.__cause__
            raise NoGradient(
                f"This method needs the density's gradient, which JAX cannot take: {error} Use "
                "method=js.mcmc.Ensemble() or js.mcmc.RandomWalk(), which need none."
            ) from error
        self.layout, self.free = flat.layout, flat.free

    @property
    def has_gradient(self) -> bool:
        return "gradient" in self.program.names

    @property
    def periodic(self) -> bool:
        return "periods" in self.program.names

    def evaluator(self) -> Evaluate:
        """Make this outside the loop that calls it; see `Program.function`."""
        if self.has_gradient:
            both = self.program.function("value", "gradient")
            return lambda u: State(u, *both(u))
        value = self.program.function("value")
        return lambda u: State(u, value(u))

    def circles(self, u: Vector) -> tuple[Circles, Circles] | None:
        """Those of the natural coordinates, and those of the unconstrained ones centred on ``u``."""
        if not self.periodic:
            return None
        natural, middle, free = self.program.function("natural_periods", "middle", "periods")(u)
        return Circles(natural, middle), Circles(free, u)

    def function(self, *names: str) -> Callable[[Vector], Array]:
        return self.program.function(*names)


def _without_gradient(flat: FlatModel, u: Vector) -> dict[str, Array]:
    return _outputs(flat, u, *flat.log_density(u))


def _with_gradient(flat: FlatModel, u: Vector) -> dict[str, Array]:
    (value, natural), gradient = jax.value_and_grad(flat.log_density, has_aux=True)(u)
    return _outputs(flat, u, value, natural) | {"gradient": gradient}


def _outputs(flat: FlatModel, u: Vector, value: Array, natural: Array) -> dict[str, Array]:
    prior = flat.model.prior
    # "typical" reads its argument as offsets, not as a position.
    outputs = {"value": value, "natural": natural, "typical": prior.typical(u)}
    if prior.periodic:
        leaves = flat.layout.split(natural)
        outputs["natural_periods"], outputs["periods"] = prior.periods(leaves)
        outputs["middle"] = jnp.nan_to_num(0.5 * jnp.add(*prior.bounds(leaves)), posinf=0, neginf=0)
    return outputs
