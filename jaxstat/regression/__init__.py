"""Linear regression in closed form: least squares, and exact Bayesian posteriors."""

from jaxstat.regression.bayesian import BayesianRegression
from jaxstat.regression.least_squares import LeastSquares
from jaxstat.regression.linear_model import linear
from jaxstat.regression.prediction import Prediction

__all__ = ["BayesianRegression", "LeastSquares", "Prediction", "linear"]
