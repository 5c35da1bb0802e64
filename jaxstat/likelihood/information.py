"""The expected Fisher information: exact where the laws allow, and otherwise by simulation."""

import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxstat import dist
from jaxstat.dist.eager import broadcasting
from jaxstat.model import FlatModel
from jaxstat.model.observations import Observation, described, has_laws, unwrapped
from jaxstat.model.simulation import Simulator, check_simulable, merged, replicate
from jaxstat.model.tracing import inputs_read
from jaxstat.optimize.objective import Square, Vector, value_and_gradient
from jaxstat.runtime.arrays import as_float, whole_number
from jaxstat.runtime.devices import map_many
from jaxstat.runtime.keys import Seed, as_key, as_seed
from jaxstat.runtime.linalg import square_root
from jaxstat.runtime.precision import float_dtype, matmul

# From the coordinates in which the information is wanted, to the parameters' leaves.
Chart = Callable[[Vector], list[Array]]

# How many data sets a simulated information is the mean of, by default.
SIMULATIONS = 4000
_MOST_NUMBERS = 2**27


class Simulation(NamedTuple):
    """How to draw data sets: by the user's function, or else from the likelihood's laws."""

    custom: Simulator | None
    seed: Seed
    size: int

    @classmethod
    def of(cls, simulate: Simulator | None, key: Any, simulations: int) -> "Simulation":
        if not (simulate is None or callable(simulate)):
            raise TypeError(
                f"simulate must be a function of (params, data, key), not {simulate!r}."
            )
        return cls(simulate, as_seed(key), whole_number("simulations", simulations, 2))

    def keys(self) -> Array:
        return jax.random.split(as_key(self.seed), self.size)

    def check(self, flat: FlatModel) -> None:
        if self.custom is None:
            check_simulable(flat, flat)


class Laws(NamedTuple):
    """What the likelihood's laws allow.

    Attributes:
        exact: whether they give the information in closed form or by quadrature.
        irregular: the entries whose support depends on the parameters, and so have none.
        normal: whether they are all normal.
        scales: the leaves on which the spread of any normal one depends.
    """

    present: bool
    exact: bool = False
    irregular: tuple[str, ...] = ()
    normal: bool = False
    scales: frozenset[int] = frozenset()


def laws(flat: FlatModel) -> Laws:
    return flat.remembered("laws", lambda: _examine(flat))[0]


def information(
    flat: FlatModel, chart: Chart, z: Vector, simulation: Simulation | None = None
) -> tuple[Square, Square]:
    """E[s s'] for the score s in the coordinates ``z``, and each entry's Monte Carlo error."""
    found = laws(flat)
    if found.irregular:
        raise ValueError(
            f"The support of {found.irregular[0]!r} depends on the parameters, so it has no Fisher "
            "information. Use js.forecasting.sampling_distribution or js.recover instead."
        )
    if simulation is None or (found.exact and simulation.custom is None):
        matrix = _exact(flat, chart, z)
        return matrix, jnp.zeros_like(matrix)
    simulation.check(flat)

    def draw(key: Array) -> tuple[Vector, Array]:
        drawn = replicate(flat, flat.layout.join(chart(z)), key, simulation.custom)
        data = merged(flat.data.unpack(), jax.lax.stop_gradient(drawn))
        return value_and_gradient(lambda z: flat.model.total(chart(z), data), z)(z)[::-1]

    scores, heights = map_many(draw, simulation.keys())
    # Equal weights, whose derivatives allow for the draws' law: a count has no derivative itself.
    weights = jax.nn.softmax(heights - jax.lax.stop_gradient(heights))[:, None]
    matrix, squares = (matmul((x * weights).T, x) for x in (scores, scores**2))
    matrix = jnp.where(_still(flat, chart, z) if found.present else True, matrix, np.nan)
    return matrix, square_root(jnp.maximum(squares - matrix**2, 0) / (simulation.size - 1))


def _observed(flat: FlatModel, leaves: list[Array]) -> list[Observation]:
    data = flat.data.unpack()
    return described(flat.model.output(leaves, data), data)


def _still(flat: FlatModel, chart: Chart, z: Vector) -> Array:
    """Whether no finite end of an observation's support moves with the parameters."""

    def ends(z: Vector) -> Array:
        bounds = [end for one in _observed(flat, chart(z)) for end in one.law.support.bounds()]
        return jnp.concatenate([jnp.ravel(as_float(end)) for end in bounds])

    z = jax.lax.stop_gradient(z)
    return ~(jnp.isfinite(ends(z))[:, None] & (abs(jax.jacfwd(ends)(z)) > 0)).any()


def _is_normal(law: dist.Distribution) -> bool:
    return type(law) in (dist.Normal, dist.MultivariateNormal)


def _free(law: dist.Distribution) -> dict[str, Array]:
    """A law's own parameters. A normal law's are left in the shapes that it has them in."""
    if type(law) is dist.MultivariateNormal:
        return {"loc": law.loc, "scale": law.root.triangle}
    if type(law) is dist.Normal:
        return {"loc": law.loc, "scale": law.scale}
    return law.free_parameters()


def _examine(flat: FlatModel) -> Laws:
    found: list[tuple[str, bool, bool]] = []

    def parts(*leaves: Array) -> list[tuple[Any, ...]]:
        if not has_laws(flat.model.output(list(leaves), flat.data.unpack())):
            return []
        each = []
        for one in _observed(flat, list(leaves)):
            law = unwrapped(one.law)[0]
            normal, free = _is_normal(law), _free(law)
            size = sum(x.size for x in free.values()) ** 2 / max(math.prod(law.batch_shape), 1)
            found.append((one.name, normal, law.normalized and (normal or size < _MOST_NUMBERS)))
            # With its own parameters replaced, a law may still depend on ours: through a map, say.
            other = {name: jnp.ones(x.shape) for name, x in free.items()}
            rest = [] if normal else [law.with_parameters(other).log_prob(jnp.ones(law.shape))]
            spreads = [x for name, x in free.items() if name != "loc"]
            # A map's ends are computed from it, though they seldom move; see `_still`.
            ends = () if isinstance(law, dist.TransformedDistribution) else law.support.bounds()
            each.append((ends, rest, spreads))
        return each

    examples = [np.zeros(shape, float_dtype()) for shape in flat.layout.shapes]
    reads = [[frozenset().union(*part) for part in one] for one in inputs_read(parts, *examples)]
    if not found:
        return Laws(present=False)
    names, normal, usable = zip(*found, strict=True)
    supports, rests, spreads = zip(*reads, strict=True)
    return Laws(
        present=True,
        exact=all(usable) and not any(rests) and not any(supports),
        irregular=tuple(name for name, read in zip(names, supports, strict=True) if read),
        normal=all(normal),
        scales=frozenset().union(*itertools.compress(spreads, normal)),
    )


@broadcasting
def _exact(flat: FlatModel, chart: Chart, z: Vector) -> Square:
    """The sum over events of J' I J, where J takes ``z`` to a law's parameters."""

    def parameters(z: Vector) -> list[dict[str, Array]]:
        return [_free(unwrapped(one.law)[0]) for one in _observed(flat, chart(z))]

    total = jnp.zeros((len(z), len(z)), z.dtype)
    slopes, moving = jax.jacfwd(parameters)(z), inputs_read(parameters, z)
    for one, slope, moves in zip(_observed(flat, chart(z)), slopes, moving, strict=True):
        law, observed = unwrapped(one.law)
        slope = {name: x for name, x in slope.items() if moves[name]}
        for left, right in (_normal_factors if _is_normal(law) else _factors)(law, slope):
            # Each has the shape (*batch, k, d), and an event's information is left' right.
            batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2], np.shape(observed))
            left, right = (
                jnp.broadcast_to(_masked(x, observed), batch + x.shape[-2:]) for x in (left, right)
            )
            copies = math.prod(one.events) / max(math.prod(batch), 1)
            total += copies * matmul(left.reshape(-1, len(z)).T, right.reshape(-1, len(z)))
    return 0.5 * (total + total.T)


def _masked(factor: Array, observed: Any) -> Array:
    return factor if observed is np.True_ else jnp.where(observed[..., None, None], factor, 0)


def _normal_factors(law: Any, slopes: dict[str, Array]) -> list[tuple[Array, Array]]:
    whitened = []
    for name, slope in slopes.items():
        if type(law) is dist.Normal:
            factor = (1 if name == "loc" else math.sqrt(2)) / law.scale
            whitened.append((slope * factor[..., None])[..., None, :])
        elif name == "loc":
            whitened.append(jax.vmap(law.root.whiten, -1, -1)(slope))
        else:
            # The change in the whitened covariance is A + A', for this A.
            change, root = jnp.moveaxis(slope, -1, 0), law.root
            pair = (change, root.scale_tril()) if root.inverted else (root.whitener(), change)
            half = matmul(*pair)
            rows = (half + half.mT).reshape(*half.shape[:-2], -1) / math.sqrt(2)
            whitened.append(jnp.moveaxis(rows, 0, -1))
    return [(x, x) for x in whitened]


def _factors(law: dist.Distribution, slopes: dict[str, Array]) -> list[tuple[Array, Array]]:
    if not slopes:
        return []
    own, batch = law.fisher_information(), law.batch_shape
    slope = jnp.concatenate([x.reshape(*batch, -1, x.shape[-1]) for x in slopes.values()], -2)
    # A rate that is always 0 has infinite information about itself, and none about anything else.
    idle = (slope == 0).all(-1)
    matrix = jnp.where(idle[..., :, None] | idle[..., None, :], 0, own.to_array(list(slopes)))
    return [(slope, matmul(matrix, slope))]
