import numpy as np
import pytest

from benchmarks.problems import data_directory


@pytest.fixture
def data():
    """A design of 30 x 3 whose first column is ones, and a response."""
    rng = np.random.default_rng(0)
    X = np.column_stack([np.ones(30), rng.normal(3, 2, size=(30, 2))])
    return X, X @ [1, 0.5, -0.1] + rng.normal(size=30)


@pytest.fixture
def correlated():
    """A covariance for the 30 rows of ``data``."""
    steps, scales = np.arange(30), np.linspace(0.5, 2, 30)
    return np.outer(scales, scales) * 0.7 ** np.abs(steps[:, None] - steps)


@pytest.fixture
def reference():
    if not data_directory().is_dir():
        pytest.skip("The reference data are absent: set JAXSTAT_REFERENCE_DATA.")
    return data_directory()
