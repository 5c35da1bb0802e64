"""A line search that tries a ladder of step lengths at once, for a batch of lines."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxstat.runtime.arrays import AnyArray, namespace, while_loop

_SUFFICIENT = 1e-4
# Lengths beyond 1 pay on an exponential wall, where Newton's step is far too timid.
_LADDER = np.array([8, 3, 1.7, 1, 0.4, 0.1, 0.02])
_MOST_RUNGS_DOWN = 10


class _Search(NamedTuple):
    ladder: AnyArray
    length: AnyArray
    open: AnyArray


def line_search(
    along: Callable[[AnyArray], AnyArray], value: AnyArray, slope: AnyArray, wanted: AnyArray
) -> AnyArray:
    """For each wanted line, the best length t with ``along(t) < value + 1e-4 t slope``, or 0.

    ``along`` takes lengths shaped ``(trials,)``, and gives values shaped ``(batch, trials)``.
    Values that are not finite count as too high. If no length will do, shorter ones are tried.
    """
    xp, shrink = namespace(value), float(_LADDER[-1] / _LADDER[0]) / 4

    def attempt(search: _Search) -> _Search:
        found = along(search.ladder)
        ceiling = value[:, None] + _SUFFICIENT * slope[:, None] * search.ladder[None]
        found = xp.where((found < ceiling) & (found > -np.inf), found, np.inf)
        succeeded = search.open & (found.min(axis=1) < np.inf)
        length = xp.where(succeeded, search.ladder[found.argmin(axis=1)], search.length)
        return _Search(search.ladder * shrink, length, search.open & ~succeeded)

    def going(search: _Search) -> AnyArray:
        return search.open.any() & (search.ladder[0] > shrink**_MOST_RUNGS_DOWN)

    start = _Search(xp.asarray(_LADDER, value.dtype), xp.zeros_like(value), wanted)
    return while_loop(going, attempt, start).length
