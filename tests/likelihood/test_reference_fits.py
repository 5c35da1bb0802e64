import json

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxstat as js
from benchmarks import nist
from benchmarks.problems import data_directory
from jaxstat import dist

pytestmark = pytest.mark.skipif(
    not (data_directory() / "nist").exists(), reason="no reference data: set JAXSTAT_REFERENCE_DATA"
)


# The whole table is `python -m benchmarks.nist`. These are the ones that defeat most methods.
@pytest.mark.parametrize("method", nist.METHODS)
@pytest.mark.parametrize("name", ["BoxBOD", "MGH09", "MGH10", "MGH17", "Lanczos1"])
@pytest.mark.slow
def test_nist_from_both_starts(name, method):
    problem = nist.load(name)
    for start in problem.starts:
        found, errors, ok = nist.METHODS[method](problem, start)
        assert ok
        assert_allclose(found, problem.parameters, rtol=1e-6)
        if name != "Lanczos1":
            assert_allclose(errors, problem.deviations, rtol=1e-4)


@pytest.mark.slow
def test_union21(one_sigma):
    data = json.loads((data_directory() / "union21.json").read_text())
    nodes, weights = np.polynomial.legendre.leggauss(12)

    def likelihood(p, data):
        z = data["z"]
        rates = jnp.sqrt(p["matter"] * (1 + jnp.outer(z, (nodes + 1) / 2)) ** 3 + 1 - p["matter"])
        distance = (1 + z) * z / 2 * (1 / rates @ weights)
        return {"mu": dist.Normal(5 * jnp.log10(distance) + p["offset"], data["mu_err"])}

    model = js.Model(likelihood, {"matter": dist.Uniform(0, 1), "offset": dist.Flat()})
    fit = js.fit(model, {name: data[name] for name in ("z", "mu", "mu_err")})
    assert_allclose(fit.params["matter"], 0.27761, atol=1e-5)
    errors = np.array(fit.interval("matter", one_sigma)) - fit.params["matter"]
    assert_allclose(errors, [-0.01916, 0.01979], atol=1e-5)
    goodness = fit.goodness_of_fit()
    assert_allclose([goodness.statistic, goodness.df], [562.2266, 578], atol=1e-4)
