import jax.numpy as jnp
import numpy as np
import pytest

from jaxstat import Status
from jaxstat.optimize import check_convexity


def check(*weights):
    weights = np.array(weights, float)

    def cost(x):
        bump = jnp.exp(-jnp.sum((x - 0.6) ** 2) / 0.002)
        terms = jnp.stack([jnp.logaddexp(x[0] + x[1], 0), (x[0] - x[1]) ** 2, bump, abs(x[0])])
        return terms @ weights

    return check_convexity(cost, [-1, -1], [1, 1]), cost


@pytest.mark.slow
def test_convex_functions_pass_even_if_flat_or_kinked():
    for weights in (1, 1, 0, 0), (1, 0, 0, 0), (0, 0, 0, 1), (0, 0, 0, 0):
        assert check(*weights)[0].convex


@pytest.mark.slow
def test_a_failure_comes_with_its_proof():
    for weights, length in ((1, 1, 0.01, 0), 1e-3), ((1, 1, 0, -0.5), 1):
        found, cost = check(*weights)
        step = length * found.direction
        assert "Not convex" in repr(found)
        assert cost(found.point + step) + cost(found.point - step) < 2 * cost(found.point)


@pytest.mark.slow
def test_an_undefined_function_is_not_called_convex():
    found = check(np.nan, 1, 0, 0)[0]
    assert (found.status, found.convex) == (Status.NOT_FINITE, False)
