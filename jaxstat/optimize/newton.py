"""Newton's method in a box, with a trust region behind it."""

from typing import Any, Literal

import equinox as eqx

from jaxstat.optimize import conjugate
from jaxstat.optimize.iteration import Run
from jaxstat.optimize.minimizer import Minimizer
from jaxstat.optimize.minimum import Stop
from jaxstat.optimize.objective import Box, Objective, Square, Start
from jaxstat.runtime.arrays import whole_number


class Newton(Minimizer):
    """Minimise by steps of -H^-1 g.

    A step that is uphill, undefined, outside the box or too long gives way to a damped one that
    uses the magnitudes of H's eigenvalues, and that follows negative curvature off a saddle
    (Nocedal and Wright 2006, chapter 4). Where Hessians are dear, BFGS updates stand in for most
    of them. Beyond 256 coordinates, steps come from conjugate gradients, and H is never formed.

    Args:
        tolerance: the most that a full step may still promise to lower the cost by. The run also
            goes on until the curvature has stopped changing.
        max_steps: the most steps to take.
        hessian: ``"exact"``, or ``"differences"`` of gradients.

    Example:
        >>> minimum = js.optimize.Newton().minimize(lambda x: jnp.sum(x - jnp.log(x)), [3.0])
        >>> round(float(minimum.position[0]), 6), minimum.ok
        (1.0, True)
    """

    tolerance: float = eqx.field(default=1e-10, static=True)
    max_steps: int = eqx.field(default=1000, static=True)
    hessian: Literal["exact", "differences"] = eqx.field(default="exact", static=True)

    def __check_init__(self) -> None:
        whole_number("max_steps", self.max_steps, 1)
        if self.hessian not in ("exact", "differences"):
            raise ValueError(f"hessian must be 'exact' or 'differences', not {self.hessian!r}.")

    @property
    def differences(self) -> bool:
        return self.hessian == "differences"

    def solve(
        self, objective: Objective, box: Box, start: Start, reach: Any = None, approach: Any = None
    ) -> Stop:
        """The pure core.

        Args:
            reach: give up at once if the first decrement is above this.
            approach: if it is above 0, this is the metric's memory; the first step is no longer
                than the start is; and the run ends once the curvature is roughly steady.
        """
        if objective.hessian is None:
            return conjugate.solve(objective, box, start, self.tolerance, self.max_steps, reach)
        run = Run(
            objective, box, start, self.tolerance, self.max_steps, reach=reach, approach=approach
        )
        return run.conclude(run.iterate())


def lowest(
    objective: Objective, box: Box, start: Start, tolerance: Any, matrix: Square | None = None
) -> Stop:
    """For a caller that wants only the least value, and no errors.

    ``matrix`` is a guess at the Hessian, which saves taking it where that is dear.
    """
    if objective.hessian is None:
        return conjugate.solve(objective, box, start, tolerance, Newton.max_steps, strict=False)
    run = Run(objective, box, start, tolerance, Newton.max_steps, False, matrix)
    return run.conclude(run.iterate())
