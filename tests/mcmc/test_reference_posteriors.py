"""Published posteriors, with default settings. benchmarks/accuracy.py runs more seeds."""

import numpy as np
import pytest

import jaxstat as js
from benchmarks import models, problems, scoring


@pytest.mark.parametrize("problem", problems.PROBLEMS)
@pytest.mark.slow
def test_the_default_matches_the_reference(problem):
    if not problems.is_available(problem):
        pytest.skip("Set JAXSTAT_REFERENCE_DATA to the folder that holds posteriordb/.")
    model, data = models.build(problem)
    # Lotka-Volterra has a false mode, which about half of all random starts lead to.
    for key in range(8 if problem == "lotka_volterra" else 1):
        posterior = js.sample(model, data, key=key)
        assert max(map(abs, scoring.z_scores(problem, posterior.draws).values())) < scoring.Z_LIMIT
        heights = posterior.stats["lp"]
        assert np.ptp(heights.mean(axis=1)) < heights.std()
