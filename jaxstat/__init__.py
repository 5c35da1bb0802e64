"""Write the likelihood once, as a pure JAX function, and ask it every question.

Importing jaxstat turns on float64, unless ``JAX_ENABLE_X64`` is set.
"""

from jaxstat import dist, forecasting, likelihood, mcmc, optimize, regression
from jaxstat.forecasting import Forecast, calibrate, forecast, recover, simulate
from jaxstat.likelihood import Fit, JeffreysPrior, fit
from jaxstat.mcmc import Posterior, sample
from jaxstat.model import CubePrior, JointPrior, Model, prior_like
from jaxstat.runtime.precision import prefer_float64 as _prefer_float64
from jaxstat.runtime.status import InferenceError, InferenceWarning, Status

_prefer_float64()

__all__ = [
    "CubePrior",
    "Fit",
    "Forecast",
    "InferenceError",
    "InferenceWarning",
    "JeffreysPrior",
    "JointPrior",
    "Model",
    "Posterior",
    "Status",
    "calibrate",
    "dist",
    "fit",
    "forecast",
    "forecasting",
    "likelihood",
    "mcmc",
    "optimize",
    "prior_like",
    "recover",
    "regression",
    "sample",
    "simulate",
]
