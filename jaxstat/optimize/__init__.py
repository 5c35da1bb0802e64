"""Minimisers."""

from jaxstat.optimize.newton import Minimum, Newton, NewtonState

__all__ = ["Minimum", "Newton", "NewtonState"]
