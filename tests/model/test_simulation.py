"""New observations from a likelihood's distributions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxstat as js
from jaxstat import dist
from jaxstat.model import FlatModel
from jaxstat.model.simulation import check_simulable, simulate

DRAWS = 4000


def flat(likelihood, data):
    return FlatModel(js.Model(likelihood, dist.Normal()), data)


def test_entries_are_independent_and_keep_their_shapes(run):
    def likelihood(b, data):
        return {"y": dist.Normal(b * data["x"]), "z": dist.Normal(b)}

    x = np.linspace(0, 1, DRAWS)
    model = flat(likelihood, {"x": x, "z": np.zeros(DRAWS)})
    drawn = run(lambda: simulate(model, jnp.full(1, 3.0), jax.random.key(0), None))
    residuals = np.stack([drawn["y"] - 3 * x, drawn["z"] - 3])
    assert stats.kstest(residuals.ravel(), stats.norm.cdf).pvalue > 1e-4
    assert abs(np.corrcoef(residuals)[0, 1]) < 4 / np.sqrt(DRAWS)


def test_a_custom_simulator_gets_parameters_and_data():
    model = flat(lambda b, x: 0.0, [1.0, 2.0])
    assert simulate(model, np.array([3.0]), None, lambda b, x, key: b * x).tolist() == [3, 6]


def test_a_mask_and_unused_text_do_not_prevent_simulation():
    def likelihood(b, data):
        return {"y": dist.Normal(b).mask(~jnp.isnan(data["y"]))}

    model = flat(likelihood, {"y": [1.0, None], "note": np.array(["p", "q"])})
    check_simulable(model, model)
    assert np.isfinite(simulate(model, np.ones(1), jax.random.key(0), None)["y"]).all()


@pytest.mark.parametrize("new", [{"x": 1.0}, {"x": 1.0, "y": [1.0, 2.0]}])
def test_a_likelihood_that_reads_what_it_predicts(new):
    def likelihood(b, data):
        return {"y": dist.Normal(b * jnp.roll(data["y"], 1))}

    with pytest.raises(ValueError, match=r"reads 'y'.*simulate="):
        check_simulable(flat(likelihood, new), flat(likelihood, {"y": [1.0, 2.0]}))


def test_terms_cannot_be_simulated():
    model = flat(lambda b, y: b * y, [1.0])
    with pytest.raises(TypeError, match=r"terms, not distributions.*simulate="):
        check_simulable(model, model)
