"""A prior that depends on other parameters."""

from collections.abc import Callable
from typing import Any

from jaxstat.dist.distribution import Distribution
from jaxstat.runtime.module import Module


class Conditional(Module):
    """A leaf of a prior whose law, and support, may depend on the other parameters.

    Args:
        function: takes the parameters, and returns a distribution. It may read any parameters
            that do not in turn depend on this one.

    Example:
        >>> prior = {
        ...     "mu": dist.Normal(0, 5),
        ...     "theta": dist.Conditional(lambda p: dist.Normal(p["mu"], 1).expand(8)),
        ... }
    """

    function: Callable[[Any], Distribution]
