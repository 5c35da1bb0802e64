"""Models that several files share, so that each is compiled once."""

import numpy as np
import pytest
from scipy import stats

import jaxstat as js
from jaxstat import dist


@pytest.fixture(scope="session")
def sample():
    first = [0.85887292, 0.05047837, 1.18787131, 1.18794773, -0.15461645]
    return np.array([*first, -0.75116726, 0.10407667, -0.26744312, 0.10795396, 1.44423848])


@pytest.fixture(scope="session")
def normal():
    prior = {"mu": dist.Normal(0, 10), "sigma": dist.Flat(low=0)}
    return js.Model(lambda p, y: dist.Normal(p["mu"], p["sigma"]), prior)


@pytest.fixture(scope="session")
def fit(normal, sample):
    return js.fit(normal, sample)


@pytest.fixture(scope="session")
def positive():
    return js.Model(lambda p, y: dist.Normal(p["mu"], 1), {"mu": dist.Flat(low=0)})


@pytest.fixture(scope="session")
def counting():
    """``counting(n, background)`` is the fit of a signal to one count."""
    model = js.Model(lambda p, d: {"n": dist.Poisson(p["s"] + d["b"])}, {"s": dist.Flat(low=0)})
    return lambda n, background=0.0: js.fit(model, {"n": float(n), "b": float(background)})


@pytest.fixture(scope="session")
def separated():
    prior = {"a": dist.Flat(), "b": dist.Flat()}
    model = js.Model(lambda p, d: {"y": dist.Bernoulli(logits=p["a"] + p["b"] * d["x"])}, prior)
    return model, {"x": np.repeat([0.0, 1], 4), "y": [0, 1, 0, 1, 1, 1, 1, 1]}


@pytest.fixture(scope="session")
def one_sigma():
    return 1 - 2 * stats.norm.sf(1)
