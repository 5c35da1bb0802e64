"""A mistake in a likelihood or its data gives a message that names the cause."""

import math

import equinox as eqx
import jax
import numpy as np
import pytest

import jaxstat as js
from jaxstat import dist
from jaxstat.model import FlatModel

X = np.array([0.0, 1.0, 2.0])
DATA, PRIOR = {"x": X, "y": X + 1}, {"b": dist.Normal()}


class Foreign(eqx.Module):
    """Like NumPyro's distributions, a pytree of arrays with a log_prob."""

    loc: jax.Array

    def log_prob(self, value):
        return -((value - self.loc) ** 2)


@pytest.mark.parametrize(
    ("likelihood", "error", "message"),
    [
        (lambda p, d: {"y": dist.Normal(d["x"][:, None])}, ValueError, r"\(3, 1\).*\(3,\)"),
        (lambda p, d: d["x"][:, None] - d["y"], ValueError, r"\(3, 1\).*\(3,\)"),
        (lambda p, d: {"z": dist.Normal()}, ValueError, "'z', but the data have only 'x', 'y'"),
        (lambda p, d: d["z"], ValueError, "reads the entry 'z'.*data have 'x', 'y'"),
        (lambda p, d: p["a"], ValueError, "reads the entry 'a'.*parameters have 'b'"),
        (lambda p, d: d.x, TypeError, r"Write \['x'\]"),
        (lambda p, d: dist.Normal(), ValueError, "names the observed one"),
        (lambda p, d: {"x": 0.0, "y": dist.Normal()}, TypeError, "both distributions and"),
        (lambda p, d: None, TypeError, "returns None"),
        (lambda p, d: p["b"] > 0, TypeError, "real numbers"),
        (lambda p, d: {"y": Foreign(p["b"])}, TypeError, "Foreign of another library"),
        (lambda p, d: np.exp(p["b"]), TypeError, "jnp.exp, not np.exp"),
        (lambda p, d: math.exp(p["b"]), TypeError, "not math.log"),
        (lambda p, d: 0.0 if p["b"] > 0 else 1.0, TypeError, "`if`.*jnp.where"),
        (lambda p, d: d["y"][d["x"] > 0], TypeError, "boolean array"),
    ],
)
def test_mistakes_in_the_likelihood(likelihood, error, message):
    with jax.numpy_rank_promotion("allow"), pytest.raises(error, match=message):
        js.Model(likelihood, PRIOR).log_likelihood({"b": 1.0}, DATA)


COUNTS = js.Model(lambda p, d: {"y": dist.Poisson(p["b"] + d["x"])}, PRIOR)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y": [1, np.nan, np.nan]}, r"observation y\[1\] \(row 1\) is nan.*mask"),
        ({"y": [1, 2, -3.0]}, r"observation y\[2\] \(row 2\) is -3.*mask"),
        ({"y": [0.5, 2, 3]}, r"y\[0\] .* whole numbers"),
        ({"a": [np.nan], "x": [0, np.nan, 1]}, r"entry x\[1\] \(row 1\) is nan.*mask"),
    ],
)
def test_bad_values_are_located(changes, message):
    with pytest.raises(ValueError, match=message):
        FlatModel(COUNTS, DATA | changes).check_data(np.ones(1))


@pytest.mark.parametrize(
    ("params", "data", "message"),
    [
        ({"b": 1}, DATA | {"y": [1, np.nan, 2]}, r"y\[1\]"),
        ({"b": 1}, DATA | {"y": X[:, None]}, r"\(3,\).*\(3, 1\)"),
        ({"c": 1}, DATA, r"with b; .*\['c'\]"),
        ({"b": [1, 2]}, DATA, r"'b' must have shape \(\), not \(2,\)"),
    ],
)
def test_mistakes_in_the_arguments(params, data, message):
    with pytest.raises(ValueError, match=message):
        COUNTS.log_likelihood(params, data)


@pytest.mark.parametrize(("data", "message"), [(None, "no data were given"), (X, "not a dict")])
def test_distributions_need_their_data(data, message):
    with pytest.raises(ValueError, match=message):
        js.Model(lambda *_: {"y": dist.Normal()}, PRIOR).log_likelihood({"b": 1}, data)


def test_a_foreign_prior_is_refused():
    with pytest.raises(TypeError, match="'b' must be a jaxstat distribution"):
        js.Model(lambda p: 0.0, {"b": Foreign(X)})
