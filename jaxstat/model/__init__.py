"""`Model`, and the flat form in which algorithms see it."""

from jaxstat.model.flat import FlatModel
from jaxstat.model.model import Model
from jaxstat.model.prior import CubePrior
from jaxstat.model.tree_prior import JointPrior, prior_like

__all__ = ["CubePrior", "FlatModel", "JointPrior", "Model", "prior_like"]
