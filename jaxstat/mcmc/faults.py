"""Finding what is wrong with a density, and naming it."""

import math
from typing import NoReturn

import numpy as np

from jaxstat.mcmc.kernel import State
from jaxstat.mcmc.target import Probe
from jaxstat.model import FlatModel
from jaxstat.runtime.arrays import AnyArray
from jaxstat.runtime.circles import Circles
from jaxstat.runtime.table import listed

_MOST_PROBES = 64


def refuse_start(flat: FlatModel, states: State) -> NoReturn:
    """Say why no chain can start from these points."""
    finite = np.isfinite(states.log_density)
    x = flat.constrain(states.position[finite.argmax()])
    flat.check_data(x)
    if finite.any():
        _refuse_gradient(flat.free.labels, states.gradient[finite])
    leaves = flat.layout.split(x)
    if flat.model.constraint is not None and not flat.model.allows(leaves):
        part = "The constraint is false"
    elif not math.isfinite(log_prior := flat.model.prior.pull_back(states.position[0])[1]):
        part = f"The log prior is {log_prior}"
    else:
        part = f"The log-likelihood is {states.log_density[0]}"
    values = [f"{name} = {value:.4g}" for name, value in zip(flat.layout.labels, x, strict=True)]
    raise ValueError(
        f"No start with a finite density was found. {part} at {listed(values)}, for example. "
        "Check that each prior's support suits the likelihood (a scale must be positive, say), "
        "or pass a good point as init=."
    )


def check_gradient(flat: FlatModel, states: State, highest: float | None = None) -> None:
    """Raise if the gradient is NaN where the density is finite and not far out in the tails."""
    finite = np.isfinite(states.log_density)
    if states.gradient is None or not finite.any():
        return
    highest = states.log_density[finite].max() if highest is None else highest
    plausible = finite & (states.log_density > highest - 50 - 2 * flat.free.size)
    if np.isnan(states.gradient[plausible]).any():
        _refuse_gradient(flat.free.labels, states.gradient[plausible])


def check_gradient_near(flat: FlatModel, probe: Probe, positions: AnyArray, highest: float) -> None:
    """The same, just beyond these draws, where the moves that met a NaN may have ended."""
    points = positions.reshape(-1, positions.shape[-1])[-2 * _MOST_PROBES :]
    centre = points.mean(axis=0)
    reach = np.resize([1.3, -1.3, 2, -2, 3], len(points))[:, None]
    check_gradient(flat, probe(centre + reach * (points - centre)), highest)


def _refuse_gradient(labels: list[str], gradients: AnyArray) -> NoReturn:
    names = [labels[i] for i in np.flatnonzero(~np.isfinite(gradients).all(axis=0))]
    raise ValueError(
        f"The gradient with respect to {listed(names)} is not finite where the density is. A "
        "usual cause is jnp.where(x > 0, jnp.sqrt(x), 0), whose unused branch is still "
        "differentiated: guard its argument too, as in jnp.sqrt(jnp.where(x > 0, x, 1)). "
        "Otherwise use method=js.mcmc.Ensemble(), which needs no gradient."
    )


def check_proper(flat: FlatModel, probe: Probe, states: State, circles: Circles | None) -> None:
    """Raise if the density never falls along some coordinate, as when nothing depends on it."""
    if states.gradient is None:
        suspect = np.full(flat.free.size, flat.free.size <= _MOST_PROBES)
    else:
        suspect = np.ptp(states.gradient, axis=0) <= 1e-12
    if circles is not None:
        suspect &= circles.periods == 0
    coordinates = np.flatnonzero(suspect)[:_MOST_PROBES]
    if not coordinates.size:
        return
    origin, height = states.position[0], states.log_density[0]
    # A log coordinate overflows long before a plain one has gone far, so try both distances.
    shifts = np.array([[-60, -1e30], [60, 1e30]])
    points = np.tile(origin, (coordinates.size, *shifts.shape, 1))
    points[np.arange(coordinates.size), ..., coordinates] += shifts
    heights = probe(points.reshape(-1, origin.size)).log_density.reshape(points.shape[:-1])
    near, far = heights[..., 0], heights[..., 1]
    unfallen = (near >= height - 1e-3) & (far >= height - 1e-3) & (far < np.inf)
    if names := [flat.free.labels[i] for i in coordinates[unfallen.any(axis=1)]]:
        raise ValueError(
            f"The posterior is improper: it does not fall off as {listed(names)} moves away. The "
            "prior is flat there, and the likelihood does not make up for it. Give a proper "
            "prior, or remove what the likelihood does not use."
        )
