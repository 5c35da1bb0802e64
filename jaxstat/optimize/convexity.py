"""Looking for a place where a function is not convex."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax.typing import ArrayLike
from jaxtyping import Array

from jaxstat.optimize.minimizer import read_box
from jaxstat.optimize.objective import MOST_DENSE, Box, Cost, Scalar, Vector, derivatives
from jaxstat.runtime.arrays import as_float, is_traced, whole_number
from jaxstat.runtime.calls import staged
from jaxstat.runtime.devices import map_many
from jaxstat.runtime.keys import as_seed
from jaxstat.runtime.linalg import diagonal
from jaxstat.runtime.spread import least_eigenvalue
from jaxstat.runtime.status import Result, Status, flag
from jaxstat.runtime.table import MOST_ROWS, Table, Tabulated

_ZOOMS = 6


class Convexity(Tabulated, Result):
    """The least convex place that was found. ``ok`` is false if the function was undefined.

    Attributes:
        convex: whether no failure was found. That is evidence, not proof.
        point, direction: where it fails, and along which line; or where it comes nearest to that.
        curvature: the second derivative there along ``direction``; or, if only a chord shows the
            failure, f(point + direction) + f(point - direction) - 2 f(point).
    """

    convex: Array
    point: Vector
    direction: Vector
    curvature: Scalar

    def table(self) -> Table:
        if not self.single:
            return Table("Convexity checks, traced or in a batch", [], [])
        title = "Convex wherever it was tried" if self.convex else "Not convex"
        pairs = enumerate(zip(self.point[:MOST_ROWS], self.direction, strict=False))
        rows = [[f"x[{i}]", f"{x:.6g}", f"{v:.4g}"] for i, (x, v) in pairs]
        note = f"The curvature there is {self.curvature:.4g}."
        return Table(f"{title}: {self.verdict}", ["", "point", "direction"], rows, [note])


def check_convexity(
    cost: Cost, low: ArrayLike, high: ArrayLike, *, key: Any = 0, points: int = 1024
) -> Convexity:
    """Search a box for a Hessian with a negative eigenvalue, or a chord below the function.

    Hessians are taken at Sobol points, and then ever closer round the worst. Chords between pairs
    of the points find the kinks and jumps that Hessians cannot see.

    Example:
        >>> found = js.optimize.check_convexity(lambda x: jnp.sum(x**4 - x**2), [-1.0], [2.0])
        >>> bool(found.convex), bool(abs(found.point[0]) < 6**-0.5)
        (False, True)
    """
    shape = np.broadcast_shapes(np.shape(low), np.shape(high))
    box = read_box(np.zeros(shape), low, high)[1]
    if shape[0] > MOST_DENSE or not (is_traced(box) or np.isfinite(np.array(box)).all()):
        raise ValueError(f"The region must be finite, and have at most {MOST_DENSE} dimensions.")
    sobol = scipy.stats.qmc.Sobol(shape[0], rng=np.random.default_rng(np.asarray(as_seed(key))))
    cube = sobol.random_base2(math.ceil(math.log2(whole_number("points", points, 2))))
    return staged(lambda box, cube: _search(cost, box, cube), box, as_float(cube))


def _search(cost: Cost, box: Box, cube: Array) -> Convexity:
    width, floor = box.high - box.low, least_eigenvalue(cube.dtype)

    def bend(x: Vector) -> tuple[Array, ...]:
        """A score that is negative for a failure; the point, a direction, and its curvature."""
        found = derivatives(cost, x)
        hessian = found["hessian"] * width[:, None] * width[None]
        # Rounding in the other entries would show as curvature along a coordinate that has none.
        sizes = jnp.maximum(abs(diagonal(hessian)), floor * abs(found["gradient"] * width))
        scale = jnp.where(sizes > 0, sizes, 1) ** -0.5
        eigenvalues, vectors = jnp.linalg.eigh(scale[:, None] * hessian * scale[None])
        direction = scale * vectors[:, 0]
        length = jnp.linalg.norm(direction)
        curvature = eigenvalues[0] / length**2
        score = jnp.where(eigenvalues[0] < -(floor**0.5), curvature, jnp.maximum(curvature, 0))
        return jnp.nan_to_num(score, nan=np.inf), x, width * direction / length, curvature

    def zoom(best: Any, k: Array) -> tuple[Any, None]:
        reach = jnp.where(k == 0, 1, 0.5 ** (2 * k - 1.0)) * width
        centre = jnp.where(k == 0, box.low + 0.5 * width, best[1])
        found = map_many(lambda u: bend(box.clip(centre + reach * (u - 0.5))), cube)
        found = jax.tree.map(lambda new, old: jnp.concatenate([old[None], new]), found, best)
        return jax.tree.map(lambda x: x[jnp.argmin(found[0])], found), None

    unknown = jnp.full((), np.inf, cube.dtype)
    bent = jax.lax.scan(zoom, (unknown, box.low, width, unknown), jnp.arange(_ZOOMS))[0]

    def chord(pair: tuple[Array, ...]) -> tuple[Array, ...]:
        x, half = box.low + width * pair[0], width * pair[2] * (pair[1] - pair[0])
        values = jax.vmap(cost)(jnp.stack([x, x + half, x + 2 * half]))
        sag = values[0] + values[2] - 2 * values[1]
        noise = floor**0.5 * abs(values - values[1]).max() + floor * abs(values).max()
        return jnp.where(sag < -noise, sag, 0), x + half, half, sag, jnp.isfinite(sag)

    lengths = 0.5 ** (1 + jnp.arange(len(cube), dtype=cube.dtype) % 6)
    *chords, defined = map_many(chord, (cube, jnp.roll(cube, 1, axis=0), lengths))
    sagging = [x[jnp.argmin(chords[0])] for x in chords]
    by_chord = (bent[0] >= 0) & (sagging[0] < 0)
    score, *rest = (jnp.where(by_chord, *pair) for pair in zip(sagging, bent, strict=True))
    return Convexity(flag(~defined.all(), Status.NOT_FINITE), (score >= 0) & defined.all(), *rest)
