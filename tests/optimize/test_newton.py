import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, special

from jaxstat import Status
from jaxstat.optimize import LevenbergMarquardt, Newton


def rosenbrock(x):
    return (1 - x[0]) ** 2 + 100 * (x[1] - x[0] ** 2) ** 2


def each(cases, method=None, **bounds):
    """The minima of some costs of two numbers, from one compilation."""
    costs, starts, *_ = zip(*cases.values(), strict=True)

    def solve(i):
        def cost(x, i):
            return jax.lax.switch(i, costs, x)

        return (method or Newton()).minimize(cost, starts[i], data=np.int32(i), **bounds)

    return {name: solve(i) for i, name in enumerate(cases)}


SOLVABLE = {
    "a full step is undefined": (lambda x: jnp.sum(x - jnp.log(x)), [3.0, 3], [1, 1]),
    "curved": (rosenbrock, [-1.2, 1], [1, 1]),
    "nearly linear": (lambda x: jnp.sum(jnp.sqrt(1 + (x - 1) ** 2)), [1e4, -30], [1, 1]),
    "steep": (lambda x: jnp.sum(jnp.exp(x) - jnp.e * x), [300.0, -20], [1, 1]),
    "from a saddle": (lambda x: x[0] ** 2 + (x[1] ** 2 - 1) ** 2, [0.0, 0], [0, 1]),
    "from a crossed saddle": (
        lambda x: (x[0] * x[1] - 1) ** 2 + (x[0] - x[1]) ** 2,
        [0.0, 0],
        [1, 1],
    ),
    "from a maximum": (lambda x: jnp.sum((x**2 - 1) ** 2), [0.0, 0], [1, 1]),
    "from the minimum": (lambda x: jnp.sum((x - 1) ** 2), [1.0, 1], [1, 1]),
    "odd units": (
        lambda x: rosenbrock(x * jnp.array([1e10, 1e-10])),
        [-1e-10, 1e10],
        [1e-10, 1e10],
    ),
    "a tiny cost": (lambda x: 1e-40 * rosenbrock(x), [-1.2, 1], [1, 1]),
    "a huge cost": (lambda x: 1e40 * rosenbrock(x), [-1.2, 1], [1, 1]),
    "a large constant": (lambda x: 1e9 + rosenbrock(x), [-1.2, 1], [1, 1]),
    "far from zero": (lambda x: rosenbrock(x - 1e9), [1e9 - 1, 1e9 + 1], [1e9 + 1, 1e9 + 1]),
}
HOPELESS = {
    "undefined": (lambda x: jnp.sum(x * jnp.nan), [1.0, 2], Status.NOT_FINITE),
    "a valley": (lambda x: (x[0] + x[1]) ** 2, [1.0, 2], Status.UNCONSTRAINED),
    "a curved valley": (lambda x: 1 + (x[0] * x[1] - 3) ** 2, [1.0, 2], Status.UNCONSTRAINED),
    "a flat bottom": (lambda x: x[0] ** 4 + x[1] ** 2, [1.0, 2], Status.UNCONSTRAINED),
    "an inflection": (lambda x: 1 + x[0] ** 3 + x[1] ** 2, [0.0, 2], Status.UNCONSTRAINED),
    "a slope": (lambda x: x[0] ** 2 + x[1], [1.0, 2], Status.NOT_CONVERGED),
    "a saddle": (lambda x: x[0] ** 2 - x[1] ** 2, [0.0, 0], Status.NOT_CONVERGED),
    "a kink": (lambda x: jnp.abs(x[0] - 0.3) + x[1] ** 2, [1.0, 2], Status.NOT_CONVERGED),
    "an asymptote": (lambda x: jnp.exp(-x[0]) + x[1] ** 2, [1.0, 2], Status.UNBOUNDED),
    "far along it": (lambda x: 5 + jnp.exp(-x[0]) + x[1] ** 2, [40.0, 0], Status.UNBOUNDED),
    "a slow asymptote": (lambda x: 1 / x[0] + x[1] ** 2, [1.0, 2], Status.UNBOUNDED),
}


@pytest.mark.parametrize("hessian", ["exact", pytest.param("differences", marks=pytest.mark.slow)])
def test_it_reaches_the_minimum(hessian):
    for name, minimum in each(SOLVABLE, Newton(hessian=hessian)).items():
        assert minimum.ok, name
        np.testing.assert_allclose(abs(minimum.position), SOLVABLE[name][2], 1e-7, 1e-20, name)


def test_a_failure_is_never_reported_as_converged():
    found = {name: minimum.status for name, minimum in each(HOPELESS).items()}
    assert found == {name: case[2] for name, case in HOPELESS.items()}


@pytest.mark.slow
def test_too_few_steps_are_not_converged():
    assert Newton(max_steps=5).minimize(rosenbrock, [-1.2, 1]).status == Status.NOT_CONVERGED


@pytest.mark.slow
def test_the_inverse_hessian():
    minimum = Newton().minimize(rosenbrock, [0.0, 0.0])
    np.testing.assert_allclose(minimum.inverse_hessian, [[0.5, 1], [1, 2.005]], rtol=1e-6)


@pytest.mark.parametrize("size", [6, pytest.param(30, marks=pytest.mark.slow)])
def test_bounds_give_what_bounded_least_squares_does(size):
    random = np.random.default_rng(0)
    matrices = random.normal(size=(40, 2 * size, size)) + 3 * random.normal(size=(40, 2 * size, 1))
    targets = 3 * random.normal(size=(40, 2 * size))

    def solve(matrix, target):
        cost = lambda x: jnp.sum((matrix @ x - target) ** 2)  # noqa: E731
        return Newton().minimize(cost, np.full(size, 0.1), low=0, high=0.5)

    minima = jax.vmap(solve)(matrices, targets)
    pairs = zip(matrices, targets, strict=True)
    answers = np.array([optimize.lsq_linear(*pair, (0, 0.5), "bvls").x for pair in pairs])
    assert minima.ok.all()
    np.testing.assert_allclose(minima.position, answers, atol=1e-9)
    np.testing.assert_array_equal(minima.at_bound, np.isin(answers.round(12), [0, 0.5]))


@pytest.mark.slow
def test_bounds_at_which_the_cost_misbehaves():
    cases = {
        "linear": (lambda x: x[0] + (x[1] - 1) ** 2, [5.0, 5], [0, 1]),
        "an infinite slope": (lambda x: jnp.sqrt(x[0]) + (x[1] - 1) ** 2, [5.0, 5], [0, 1]),
        "undefined there": (lambda x: jnp.sum(jnp.log(x) + 1e-20 / x), [5.0, 5], [1e-20, 1e-20]),
        "a maximum there": (lambda x: jnp.sum((x**2 - 1) ** 2), [0.0, 0], [1, 1]),
    }
    for name, minimum in each(cases, low=0).items():
        assert minimum.ok, name
        np.testing.assert_allclose(minimum.position, cases[name][2], 1e-7, 1e-19 * (name[0] == "a"))


def test_in_a_batch_each_run_has_its_own_status():
    def solve(start):
        return Newton().minimize(lambda x: jnp.sum(x - jnp.log(x)), start)

    minimum = jax.jit(jax.vmap(solve))(jnp.array([[3.0], [-1.0], [0.1]]))
    np.testing.assert_array_equal(minimum.ok, [True, False, True])
    np.testing.assert_allclose(minimum.position[::2], 1, rtol=1e-9)


@pytest.mark.slow
def test_a_minimum_has_derivatives_of_any_order():
    def position(a):
        return Newton().minimize(lambda x: jnp.sum(jnp.exp(x) - a * x), [0.0]).position[0]

    both = jax.jit(jax.value_and_grad(jax.grad(position)))(2.0)
    np.testing.assert_allclose(both, [1 / 2, -1 / 4])


@pytest.mark.slow
def test_costs_that_allow_only_one_mode_of_differentiation():
    @jax.custom_vjp
    def cosh(x):
        return jnp.cosh(x)

    cosh.defvjp(lambda x: (cosh(x), x), lambda x, g: (g * jnp.sinh(x),))

    def looped(x):
        return jax.lax.while_loop(lambda s: s[0] < 1, lambda s: (1, jnp.cosh(s[1])), (0, x))[1]

    for function in cosh, looped:
        minimum = Newton().minimize(lambda x, f=function: jnp.sum(f(x - 2)), [0.0])
        np.testing.assert_allclose(
            [minimum.position[0], minimum.inverse_hessian[0, 0]], [2, 1], 1e-6
        )


@pytest.mark.slow
def test_many_coordinates_need_no_hessian():
    random, size = np.random.default_rng(0), 20_000
    units, slopes = 10 ** random.uniform(-6, 6, size), random.uniform(0.05, 0.95, size)

    def cost(x, weights):
        z = x / units
        return jnp.sum(weights * (jax.nn.softplus(z) - slopes * z))

    low = np.where(np.arange(size) % 2, 0, -np.inf)
    minimum = Newton().minimize(cost, units, low=low, data=np.ones(size))
    assert minimum.ok
    assert minimum.inverse_hessian is None
    answer = np.maximum(special.logit(slopes), low)
    np.testing.assert_allclose(minimum.position / units, answer, atol=1e-6)
    for first in 0, -1:
        assert not Newton().minimize(cost, units, low=low, data=np.r_[first, np.ones(size - 1)]).ok


def test_least_squares_give_the_usual_errors():
    t = np.linspace(0, 4, 30)
    y = 2 * np.exp(-0.7 * t) + np.random.default_rng(0).normal(0, 0.05, 30)
    best = LevenbergMarquardt().minimize(lambda x: x[0] * jnp.exp(-x[1] * t) - y, [1, 5])
    peer = optimize.curve_fit(lambda t, a, b: a * np.exp(-b * t), t, y, xtol=1e-14, ftol=1e-14)
    assert best.ok
    np.testing.assert_allclose(best.position, peer[0], rtol=1e-7)
    np.testing.assert_allclose(best.covariance, peer[1], rtol=1e-5)


def test_wrong_arguments_are_named():
    with pytest.raises(ValueError, match="flat vector"):
        Newton().minimize(rosenbrock, np.zeros((2, 2)))
    with pytest.raises(ValueError, match="low must not be above high"):
        Newton().minimize(rosenbrock, [0, 0], low=1, high=0)
