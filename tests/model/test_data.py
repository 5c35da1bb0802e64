"""Data as people have it gives the answer that clean arrays give."""

from decimal import Decimal

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxstat as js
from jaxstat import dist

GROUP, Y, MEANS = [1, 0, 1], [0.5, np.nan, 3.25], np.array([1.0, 2.0])
FRAME = pd.DataFrame({"group": GROUP, "y": Y}, index=[7, 3, 5])


def likelihood(means, data):
    return {"y": dist.Normal(means[data["group"]], 1).mask(~jnp.isnan(data["y"]))}


MODEL = js.Model(likelihood, dist.Normal().expand(2))
FORMS = {
    "lists": {"group": GROUP, "y": [0.5, None, 3.25]},
    "decimals": {"group": GROUP, "y": [Decimal("0.5"), None, Decimal("3.25")]},
    "narrow": {"group": np.uint8(GROUP), "y": np.float32(Y)},
    "jax": {"group": jnp.asarray(np.uint8(GROUP)), "y": jnp.asarray(np.float32(Y))},
    "masked": {"group": np.ma.array(GROUP), "y": np.ma.masked_equal([0.5, -99, 3.25], -99)},
    "structured": np.rec.fromarrays([GROUP, Y], names=["group", "y"]),
    "frame": FRAME,
    "series": dict(FRAME.items()),
    "nullable": FRAME.convert_dtypes(),
    "objects": FRAME.assign(y=np.array([0.5, pd.NA, 3.25], object)),
    "numeric categories": FRAME.astype({"group": "category"}),
    "labels": FRAME.assign(group=pd.Categorical(["b", "a", "b"])),
    "bare labels": {"group": pd.Categorical(["b", "a", "b"]), "y": Y},
    "unused columns": FRAME.assign(note=["p", "q", None], day=pd.date_range("2020", periods=3)),
}


@pytest.mark.parametrize("data", FORMS.values(), ids=FORMS)
def test_every_form_gives_the_same_answer(data):
    expected = stats.norm(2).logpdf([0.5, 3.25]).sum()
    assert_allclose(MODEL.log_likelihood(MEANS, data), expected, 1e-12)


def test_a_frame_inside_the_data_is_a_matrix_and_integers_stay_static():
    model = js.Model(lambda b, data: (data["X"] @ b)[: data["n"]], dist.Flat().expand(2))
    data = {"X": pd.DataFrame({"u": [1, 2, 3], "v": [True, False, True]}), "n": 2}
    assert model.log_likelihood([10, 1], data) == 31


@pytest.mark.parametrize(
    ("data", "error", "message"),
    [
        (FRAME.assign(group=["b", "a", "b"]), TypeError, "'group' is not numeric"),
        (FRAME.assign(y=["1", "2", "x"]), TypeError, "'y' is not numeric"),
        ({"group": FRAME.group, "y": FRAME.y.sort_index()}, ValueError, "different orders"),
        (FRAME[["group", "y", "y"]], ValueError, "must be unique"),
        ({"group": {0, 1}, "y": Y}, TypeError, "'group' is a set"),
    ],
)
def test_refused_data(data, error, message):
    with pytest.raises(error, match=message):
        MODEL.log_likelihood(MEANS, data)
