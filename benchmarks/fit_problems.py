"""Likelihoods to race fits on, each written for jaxstat and, with its gradient, for the peers."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import statsmodels.api as sm
from scipy import special

import jaxstat as js
from jaxstat import dist


class Problem(NamedTuple):
    """Parameters are one vector ``b``, and every contender starts from ``start``.

    Attributes:
        design: the data without the observations; ``draw(rng)`` gives those.
        cost: of the observations, gives minus the log-likelihood and its gradient as functions.
        positive: the parameters that have a lower bound of 0.
        statsmodels: its ways to fit these observations, by name.
    """

    model: js.Model
    design: dict
    draw: Callable
    cost: Callable
    start: np.ndarray
    positive: tuple[int, ...] = ()
    statsmodels: dict[str, Callable] = {}  # noqa: RUF012


def _model(law: Callable, size: int, positive: tuple[int, ...] = ()) -> js.Model:
    prior = {f"b{i}": dist.Flat(low=0 if i in positive else -np.inf) for i in range(size)}
    return js.Model(lambda p, data: {"y": law([p[name] for name in prior], data)}, prior)


def normal(n: int) -> Problem:
    def cost(y):
        def value(b):
            z = (y - b[0]) / b[1]
            return 0.5 * (z @ z) + n * np.log(b[1])

        def gradient(b):
            z = (y - b[0]) / b[1]
            return np.array([-z.sum(), n - z @ z]) / b[1]

        return value, gradient

    model = _model(lambda b, data: dist.Normal(*b), 2, (1,))
    ways = {"OLS": lambda y: sm.OLS(y, np.ones(n), hasconst=True).fit()}
    return Problem(model, {}, lambda rng: rng.normal(1, 2, n), cost, np.array([0.0, 1]), (1,), ways)


def _linear(n: int, size: int, law: Callable, mean: Callable, log_partition: Callable):
    rng = np.random.default_rng(0)
    X = np.column_stack([np.ones(n), rng.normal(size=(n, size - 1))])
    truth = mean(X @ rng.normal(0, size**-0.5, size))

    def cost(y):
        def value(b):
            eta = X @ b
            return log_partition(eta).sum() - y @ eta

        return value, lambda b: (mean(X @ b) - y) @ X

    model = js.Model(lambda p, d: {"y": law(d["X"] @ p["b"])}, {"b": dist.Flat().expand(size)})
    return model, X, truth, cost


def logistic(n: int, size: int) -> Problem:
    model, X, truth, cost = _linear(
        n,
        size,
        lambda eta: dist.Bernoulli(logits=eta),
        special.expit,
        lambda eta: np.maximum(eta, 0) + np.log1p(np.exp(-abs(eta))),
    )
    ways = _discrete(sm.Logit, X)
    return Problem(
        model, {"X": X}, lambda rng: 1.0 * (rng.random(n) < truth), cost, np.zeros(size), (), ways
    )


def poisson(n: int, size: int) -> Problem:
    model, X, truth, cost = _linear(n, size, lambda eta: dist.Poisson(jnp.exp(eta)), np.exp, np.exp)
    ways = _discrete(sm.Poisson, X)
    return Problem(
        model, {"X": X}, lambda rng: 1.0 * rng.poisson(truth), cost, np.zeros(size), (), ways
    )


def _discrete(kind: type, X: np.ndarray) -> dict[str, Callable]:
    def way(method: str, **options) -> Callable:
        start = np.zeros(X.shape[1])
        return lambda y: kind(y, X, check_rank=False).fit(start, method, 200, disp=0, **options)

    return {"Newton": way("newton"), "L-BFGS": way("lbfgs", pgtol=1e-7, factr=10)}


def peak(bins: int) -> Problem:
    """A Gaussian line on a falling background, in Poisson counts."""
    x = np.linspace(0, 1, bins)

    def parts(b, xp):
        z = (x - b[1]) / b[2]
        return z, xp.exp(-0.5 * z * z), xp.exp(-b[4] * x)

    def rate(b, xp):
        _, line, background = parts(b, xp)
        return b[0] * line + b[3] * background

    def cost(y):
        def value(b):
            mean = rate(b, np)
            return mean.sum() - y @ np.log(mean)

        def gradient(b):
            z, line, background = parts(b, np)
            pull = 1 - y / (b[0] * line + b[3] * background)
            own, shift = pull * background, pull * line * z * (b[0] / b[2])
            return np.array([pull @ line, shift.sum(), shift @ z, own.sum(), -b[3] * (own @ x)])

        return value, gradient

    truth, start = rate([40, 0.5, 0.05, 60, 1.5], np), np.array([30, 0.48, 0.07, 50, 1])
    model = _model(lambda b, data: dist.Poisson(rate(b, jnp)), 5, (0, 2, 3))
    return Problem(model, {}, lambda rng: 1.0 * rng.poisson(truth), cost, start, (0, 2, 3))


def decay(n: int) -> Problem:
    """Nonlinear least squares with known errors: a damped oscillation."""
    t = np.linspace(0, 10, n)

    def curve(b, xp):
        return b[0] * xp.exp(-b[1] * t) * xp.cos(b[2] * t + b[3])

    def cost(y):
        def value(b):
            z = (curve(b, np) - y) / 0.2
            return 0.5 * (z @ z)

        def gradient(b):
            envelope, phase = np.exp(-b[1] * t), b[2] * t + b[3]
            shape = envelope * np.cos(phase)
            pull = (b[0] * shape - y) / 0.04
            own, turned = pull * shape, -b[0] * pull * envelope * np.sin(phase)
            return np.array([own.sum(), -b[0] * (own @ t), turned @ t, turned.sum()])

        return value, gradient

    truth, start = curve([2, 0.3, 3, 0.5], np), np.array([1.5, 0.2, 2.9, 0.3])
    model = _model(lambda b, data: dist.Normal(curve(b, jnp), 0.2), 4)
    return Problem(model, {}, lambda rng: rng.normal(truth, 0.2), cost, start)


def weibull(n: int) -> Problem:
    def cost(y):
        logs = np.log(y)

        def value(b):
            u = b[1] * (logs - np.log(b[0]))
            return np.exp(u).sum() - u.sum() - n * np.log(b[1])

        def gradient(b):
            v = logs - np.log(b[0])
            pull = np.exp(b[1] * v) - 1
            return np.array([-pull.sum() * b[1] / b[0], pull @ v - n / b[1]])

        return value, gradient

    model = _model(lambda b, data: dist.Weibull(*b), 2, (0, 1))
    return Problem(model, {}, lambda rng: 3 * rng.weibull(1.7, n), cost, np.ones(2), (0, 1))


SMALL = {
    "normal, 100": lambda: normal(100),
    "Weibull, 300": lambda: weibull(300),
    "logistic, 200 x 5": lambda: logistic(200, 5),
    "Poisson, 1000 x 10": lambda: poisson(1000, 10),
    "peak, 100 bins": lambda: peak(100),
    "decay, 200": lambda: decay(200),
}
LARGE = {
    "logistic, 1e5 x 50": lambda: logistic(10**5, 50),
    "logistic, 1e6 x 10": lambda: logistic(10**6, 10),
    "Poisson, 2e4 x 100": lambda: poisson(20_000, 100),
    "peak, 1e5 bins": lambda: peak(10**5),
    "Weibull, 1e6": lambda: weibull(10**6),
}
PROBLEMS = SMALL | LARGE
