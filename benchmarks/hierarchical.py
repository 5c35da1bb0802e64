"""A synthetic varying-intercept regression of 1,000 parameters, and its exact posterior moments.

    y ~ Normal(intercept + slope x + tau z[group], sigma),    z ~ Normal(0, 1)

Given the two scales everything else is Gaussian, so the answer needs no sampler.
"""

from collections.abc import Callable

import numpy as np

GROUPS = 996
COEFFICIENT_SCALE = 5.0  # intercept and slope ~ Normal(0, COEFFICIENT_SCALE)
SPREAD_SCALE = 2.0  # sigma and tau ~ HalfNormal(SPREAD_SCALE)

Arrays = dict[str, np.ndarray]
Conditional = Callable[[np.ndarray], tuple[float, np.ndarray, np.ndarray]]


def simulate() -> Arrays:
    """Groups of unequal size, five observations each on average."""
    random = np.random.default_rng(0)
    group = np.repeat(np.arange(GROUPS), 1 + random.poisson(4.0, GROUPS))
    x = random.normal(size=group.size)
    effects = 0.7 * random.normal(size=GROUPS)
    y = 1.0 + 0.5 * x + effects[group] + random.normal(size=group.size)
    return {"group": group, "x": x, "y": y}


def exact_moments(data: Arrays, nodes: int = 41) -> tuple[Arrays, Arrays]:
    """Posterior means and standard deviations, by quadrature over log sigma and log tau."""
    conditional = _given_scales(data)
    centre, half_width = np.zeros(2), np.full(2, 3.0)
    # Each pass centres the grid on the mass that the last one found, and narrows it to eight
    # standard deviations, where the trapezoid rule is exact to rounding.
    for _ in range(4):
        axes = np.linspace(centre - half_width, centre + half_width, nodes).T
        grid = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 2)
        log_density, means, variances = map(np.array, zip(*map(conditional, grid), strict=True))
        weights = np.exp(log_density - log_density.max())
        weights /= weights.sum()
        centre = weights @ grid
        spacing = axes[:, 1] - axes[:, 0]
        half_width = np.maximum(8 * np.sqrt(weights @ (grid - centre) ** 2), 2 * spacing)
    mean = weights @ means
    return _label(mean), _label(np.sqrt(weights @ (variances + (means - mean) ** 2)))


def _label(vector: np.ndarray) -> Arrays:
    return dict(zip(("sigma", "tau", "intercept", "slope"), vector, strict=False), z=vector[4:])


def _given_scales(data: Arrays) -> Conditional:
    """From the log scales to their log marginal posterior and every parameter's moments."""
    columns = np.column_stack([np.ones_like(data["x"]), data["x"], data["y"]])
    gram = columns.T @ columns
    sums = np.column_stack([np.bincount(data["group"], column) for column in columns.T])
    sizes, design_sums, response_sums = sums[:, 0], sums[:, :2], sums[:, 2]

    def conditional(log_scales: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        sigma, tau = np.exp(log_scales)
        # A group's covariance is sigma^2 I + tau^2 11', whose inverse is Sherman and Morrison's.
        shrinkage = tau**2 / (sigma**2 + sizes * tau**2)
        products = (gram - (sums.T * shrinkage) @ sums) / sigma**2
        covariance = np.linalg.inv(products[:2, :2] + np.eye(2) / COEFFICIENT_SCALE**2)
        coefficients = covariance @ products[:2, 2]
        log_density = log_scales.sum() - 0.5 * (
            (sigma**2 + tau**2) / SPREAD_SCALE**2
            + sizes.sum() * np.log(sigma**2)
            + np.log1p(sizes * tau**2 / sigma**2).sum()
            - np.log(np.linalg.det(covariance))
            + products[2, 2]
            - coefficients @ products[:2, 2]
        )
        effects = shrinkage * (response_sums - design_sums @ coefficients)
        leverage = np.sum(design_sums @ covariance * design_sums, axis=1)
        effect_variances = shrinkage * sigma**2 + shrinkage**2 * leverage
        mean = np.concatenate([[sigma, tau], coefficients, effects / tau])
        variance = np.concatenate([[0.0, 0.0], np.diag(covariance), effect_variances / tau**2])
        return log_density, mean, variance

    return conditional
