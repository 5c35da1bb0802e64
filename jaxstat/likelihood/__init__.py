"""Fits, information, intervals and tests."""

from jaxstat.likelihood.classical import chi_square_test, t_test
from jaxstat.likelihood.errors import Derived, Ellipse, Interval
from jaxstat.likelihood.fitting import fit
from jaxstat.likelihood.functions import (
    expected_information,
    hessian,
    observed_information,
    quadratic_approximation,
    score,
)
from jaxstat.likelihood.intervals import Region
from jaxstat.likelihood.jeffreys import JeffreysPrior
from jaxstat.likelihood.limits import UpperLimit
from jaxstat.likelihood.outcome import Test
from jaxstat.likelihood.result import Fit
from jaxstat.likelihood.scans import Scan

__all__ = [
    "Derived",
    "Ellipse",
    "Fit",
    "Interval",
    "JeffreysPrior",
    "Region",
    "Scan",
    "Test",
    "UpperLimit",
    "chi_square_test",
    "expected_information",
    "fit",
    "hessian",
    "observed_information",
    "quadratic_approximation",
    "score",
    "t_test",
]
