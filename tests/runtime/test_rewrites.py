"""Blocks of rows, rewrites of linear predictors, and native code leave values as they were."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxstat.optimize.objective import TracedCost, derivatives
from jaxstat.runtime.calls import run
from jaxstat.runtime.linalg import eigh
from jaxstat.runtime.program import Program

COSTS = {
    "a predictor": lambda b, X: jnp.logaddexp(X @ b[1:] + b[0], 0).sum(),
    "on the left": lambda b, X: jnp.sin(b[:4] @ X.T / b[4]).sum() ** 2,
    "a normaliser": lambda b, X: jnp.sum(jax.nn.log_softmax(X @ b[1:]) * X[:, 0]),
    "neighbours": lambda b, X: jnp.sum(jnp.diff(jnp.tanh(X @ b[:4])) ** 2),
    "masked": lambda b, X: jnp.sum(
        (jnp.where(X[:, :1] > 0, 2 * jnp.log(X[:, :1] * b[0]) * X, 0) @ b[1:]) ** 2
    ),
}


def evaluate(cost, point):
    return cost.objective().hessian(point)


@pytest.mark.parametrize("rows", [1100, pytest.param(20_011, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", COSTS)
def test_derivatives_are_unchanged(name, rows):
    X, b, cost = (
        np.random.default_rng(0).normal(size=(rows, 4)),
        np.linspace(0.3, 1, 5),
        COSTS[name],
    )
    program = Program(lambda X, b: derivatives(lambda b: cost(b, X), b), X, b)
    plain = jax.jit(lambda b, X: (*jax.value_and_grad(cost)(b, X), jax.hessian(cost)(b, X)))(b, X)
    for ours, theirs in zip(run(evaluate, TracedCost(program), b), plain, strict=True):
        assert_allclose(ours, theirs, rtol=1e-9, atol=1e-9)


def test_eigenvalues_without_lapack():
    random = np.random.default_rng(0)
    for matrix in random.normal(size=(7, 7)), np.ones((7, 7)), np.zeros((7, 7)):
        values, vectors = run(eigh, matrix + matrix.T)
        assert_allclose(vectors * values @ vectors.T, matrix + matrix.T, atol=1e-13)
        assert_allclose(vectors @ vectors.T, np.eye(7), atol=1e-13)
