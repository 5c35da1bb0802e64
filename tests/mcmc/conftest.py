import warnings

import jax
import numpy as np
import pytest

import jaxstat as js


@pytest.fixture
def agrees():
    """Check a summary's mean and sd against their true values, in Monte Carlo standard errors."""

    def check(row, mean, sd=None):
        assert np.all(np.abs(row["mean"] - mean) < 4.5 * row["mcse_mean"])
        if sd is not None:
            assert np.all(np.abs(row["sd"] - sd) < 4.5 * row["mcse_sd"])

    return check


@pytest.fixture
def quietly():
    """`js.sample`, for runs that may or may not be doubtful."""

    def sample(*arguments, **keywords):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", js.InferenceWarning)
            return js.sample(*arguments, **keywords)

    return sample


@pytest.fixture
def compilations():
    """A list that gains an entry whenever XLA compiles."""
    seen = []

    def note(event, seconds, **details):
        if event.endswith("backend_compile_duration"):
            seen.append(details)

    jax.monitoring.register_event_duration_secs_listener(note)
    yield seen
    jax.monitoring.unregister_event_duration_listener(note)
