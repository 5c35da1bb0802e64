import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxstat import Status
from jaxstat.optimize import Newton
from jaxstat.optimize.curvature import Objective

both_hessians = pytest.mark.parametrize("newton", [Newton(), Newton(hessian="differences")])


def rosenbrock(x):
    return (1 - x[0]) ** 2 + 100 * (x[1] - x[0] ** 2) ** 2


@both_hessians
@pytest.mark.parametrize(
    ("cost", "start", "answer"),
    [
        (lambda x: jnp.sum(x - jnp.log(x)), [3.0], [1]),
        (rosenbrock, [-1.2, 1.0], [1, 1]),
        (lambda x: jnp.sum(jnp.sqrt(1 + (x - 1) ** 2)), [1e4], [1]),
        (lambda x: jnp.sum(jnp.exp(x) - jnp.e * x), [300.0], [1]),
        (lambda x: x[0] ** 2 + (x[1] ** 2 - 1) ** 2, [0.0, 0.0], [0, 1]),
    ],
    ids=["a full step is undefined", "curved", "nearly linear", "steep", "from a saddle"],
)
def test_it_reaches_the_minimum(newton, cost, start, answer):
    minimum = newton.minimize(cost, start)
    assert minimum.ok
    np.testing.assert_allclose(np.abs(minimum.position), answer, atol=1e-5)


@both_hessians
def test_units_do_not_matter(newton):
    units = np.array([1e-10, 1e10])
    minimum = newton.minimize(lambda x: rosenbrock(x / units), [-1.2, 1] * units)
    assert minimum.ok
    np.testing.assert_allclose(minimum.position, units, rtol=1e-5)


def test_the_inverse_hessian():
    minimum = Newton().minimize(rosenbrock, [0.0, 0.0])
    np.testing.assert_allclose(minimum.inverse_hessian, [[0.5, 1], [1, 2.005]], rtol=1e-4)


@both_hessians
@pytest.mark.parametrize(
    ("cost", "status"),
    [
        (lambda x: jnp.sum(x * jnp.nan), Status.NOT_FINITE),
        (lambda x: (x[0] + x[1]) ** 2, Status.NOT_A_MINIMUM),
        (lambda x: x[0] ** 2 + x[1], Status.NOT_CONVERGED | Status.NOT_A_MINIMUM),
    ],
    ids=["undefined", "a valley", "unbounded"],
)
def test_a_failure_is_never_reported_as_converged(newton, cost, status):
    minimum = newton.minimize(cost, [1.0, 2.0])
    assert not minimum.ok
    assert minimum.status in status


def test_in_a_batch_each_run_has_its_own_status():
    def solve(start):
        return Newton().minimize(lambda x: jnp.sum(x - jnp.log(x)), start)

    minimum = jax.jit(jax.vmap(solve))(jnp.array([[3.0], [-1.0], [0.1]]))
    np.testing.assert_array_equal(minimum.ok, [True, False, True])
    np.testing.assert_allclose(minimum.position[::2], 1, rtol=1e-5)


def test_steps_run_on_numpy_arrays_too():
    objective = Objective.by_differences(lambda x: (np.cosh(x - 2).sum(-1), np.sinh(x - 2)))
    newton = Newton()
    state = newton.init(np.array([[2.0, 2.0], [-5.0, 9.0]]))
    while state.running.any():
        state = newton.step(objective, state)
    assert isinstance(state.position, np.ndarray)
    assert state.steps[0] == 1
    np.testing.assert_allclose(state.position, 2, atol=1e-5)
