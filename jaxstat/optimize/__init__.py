"""Minimisers, and a check of convexity."""

from jaxstat.optimize.convexity import Convexity, check_convexity
from jaxstat.optimize.descent import (
    LBFGS,
    BlockCoordinateDescent,
    GradientDescent,
    Optax,
    StochasticDescent,
)
from jaxstat.optimize.levenberg_marquardt import LeastSquares, LevenbergMarquardt
from jaxstat.optimize.minimizer import Minimizer
from jaxstat.optimize.minimum import Minimum
from jaxstat.optimize.newton import Newton

__all__ = [
    "LBFGS",
    "BlockCoordinateDescent",
    "Convexity",
    "GradientDescent",
    "LeastSquares",
    "LevenbergMarquardt",
    "Minimizer",
    "Minimum",
    "Newton",
    "Optax",
    "StochasticDescent",
    "check_convexity",
]
