"""Settings for every test, and the names that the examples in docstrings and docs use."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxstat as js

jax.config.update("jax_numpy_rank_promotion", "raise")


@pytest.fixture(autouse=True, scope="session")
def _example_names(doctest_namespace):
    doctest_namespace.update(js=js, dist=js.dist, jax=jax, jnp=jnp, np=np, eqx=eqx)


@pytest.fixture(scope="session")
def run():
    """``run(function, *arguments)``: compiled as one unoptimised program, which is quickest."""
    options = {"xla_backend_optimization_level": 0}

    def run(function, *arguments):
        return jax.device_get(jax.jit(function, compiler_options=options)(*arguments))

    return run


def pytest_collection_modifyitems(items):
    """Each of these examples compiles a minimiser or a sampler."""
    heavy = "jaxstat/likelihood", "jaxstat/forecasting", "jaxstat/optimize", "docs/optimize"
    heavy += "docs/fitting", "docs/testing", "docs/forecasting"
    for item in items:
        if item.nodeid.startswith(heavy):
            item.add_marker(pytest.mark.slow)
