"""The cheap check against autoregressions, whose effective size is known."""

import numpy as np
import pytest
from scipy import signal

from jaxstat import Status
from jaxstat.mcmc.convergence import diagnose

STATS = {"lp": np.zeros((4, 1000))}


def autoregression(correlation, size):
    noise = np.random.default_rng(0).normal(size=(4, 1500, size))
    return signal.lfilter([1], [1, -correlation], noise, axis=1)[:, 500:]


@pytest.mark.parametrize("correlation", [0, 0.5, 0.8])
def test_the_effective_size_is_about_right(correlation):
    ess = diagnose([autoregression(correlation, 50)], None, STATS).mixing.ess
    assert np.median(ess) == pytest.approx(4000 * (1 - correlation) / (1 + correlation), rel=0.2)


@pytest.mark.parametrize("transform", [lambda x: x, lambda x: 1e-30 * x, lambda x: np.sinh(5 * x)])
def test_many_good_parameters_raise_no_alarm_whatever_their_tails(transform):
    assert diagnose([transform(autoregression(0.2, 1000))], None, STATS).code == Status.OK


@pytest.mark.parametrize(
    ("spoil", "status"),
    [
        (lambda x: autoregression(0.95, 1), Status.FEW_EFFECTIVE_DRAWS),
        (lambda x: x + np.array([0, 0, 0, 0.6])[:, None, None], Status.NOT_CONVERGED),
        (lambda x: x * np.array([1, 1, 1, 3])[:, None, None], Status.NOT_CONVERGED),
        (lambda x: x + np.linspace(0, 1, 1000)[:, None], Status.NOT_CONVERGED),
        (lambda x: x + np.array([0, 0, 0, 30])[:, None, None], Status.SEPARATE_MODES),
        (lambda x: 0 * x + np.arange(4)[:, None, None], Status.STUCK),
    ],
    ids=["slow", "shifted", "wider", "drifting", "elsewhere", "still"],
)
def test_a_bad_parameter_is_caught(spoil, status):
    assert status in Status(int(diagnose([spoil(autoregression(0, 1))], None, STATS).code))
