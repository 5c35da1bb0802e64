import jax.numpy as jnp
import numpy as np
import optax
import pytest
import statsmodels.api as sm

import jaxstat as js
from jaxstat import Status, dist, optimize

RANDOM = np.random.default_rng(0)
PLAIN = np.c_[np.ones(500), RANDOM.normal(size=(500, 2))]
Y = 1.0 * (RANDOM.logistic(size=500) < PLAIN @ [0.3, 1, -0.5])
MODEL = js.Model(lambda b, d: {"y": dist.Bernoulli(logits=d["X"] @ b)}, dist.Flat().expand(3))
slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("method", "units"),
    [
        (optimize.GradientDescent(), 1e6),
        (optimize.StochasticDescent(batch_size=20), 1e6),
        (optimize.BlockCoordinateDescent(block_size=2), 1e6),
        (optimize.LBFGS(), 1e6),
        (optimize.GradientDescent(0.005), 1),
        (optax.adam(0.02), 1),
        (optimize.Optax(optax.adam(0.003), batch_size=100), 1),
    ],
    ids=lambda x: type(x).__name__,
)
@slow
def test_each_method_finds_the_fit(method, units):
    X = PLAIN * [1, units, 1 / units]
    fit, peer = js.fit(MODEL, {"X": X, "y": Y}, method=method), sm.Logit(Y, PLAIN).fit(disp=0)
    # The tolerance, 1e-8 in the cost, is this many standard errors.
    assert (abs(fit.params * X[0] / PLAIN[0] - peer.params) < 1.5e-4 * peer.bse).all()
    np.testing.assert_allclose(fit.stderr * X[0] / PLAIN[0], peer.bse, rtol=1e-4)


@slow
@pytest.mark.parametrize(
    "method", [optimize.GradientDescent(), optimize.LBFGS()], ids=["GD", "LBFGS"]
)
def test_bounds_are_reached_or_avoided(method):
    minimum = method.minimize(
        lambda x: (x[0] + 1) ** 2 + jnp.log(x[1]) + 0.01 / x[1], [1, 1], low=0
    )
    assert minimum.ok
    np.testing.assert_allclose(minimum.position, [0, 0.01], rtol=1e-3)


@slow
def test_the_verdict_is_not_the_methods_own():
    def solve(signs, start):
        method = optimize.GradientDescent(0.1, max_steps=60)
        return method.minimize(lambda x, s: jnp.sum(s * x**2), start, data=np.array(signs))

    assert solve([1.0, 1], [1, 1]).ok
    short = solve([1.0, 0.01], [1, 1])
    assert (short.status, short.steps) == (Status.NOT_CONVERGED, 60)
    np.testing.assert_allclose(short.position[1], 0.998**60)
    assert solve([1.0, -1], [1, 0]).status == Status.NOT_CONVERGED
    assert solve([1.0, 0], [1, 1]).status == Status.UNCONSTRAINED
    assert solve([1.0, np.nan], [1, 1]).status == Status.NOT_FINITE


def test_minibatches_need_rows():
    method = optimize.StochasticDescent()
    with pytest.raises(ValueError, match="Minibatches need data="):
        method.minimize(lambda x: jnp.sum(x**2), [1.0])
    captured = js.Model(lambda b, y: dist.Bernoulli(logits=PLAIN @ b), MODEL.prior)
    with pytest.raises(ValueError, match="must be in the data"):
        js.fit(captured, Y, method=method)
