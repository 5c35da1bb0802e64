"""The four ways to describe a regression's noise, and the observations once it is made white."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxstat.dist.vectors.root import Root
from jaxstat.regression.gram import Rows
from jaxstat.regression.inputs import (
    Columns,
    Design,
    check_finite,
    numbers,
    read_response,
    row_labels,
)
from jaxstat.runtime.arrays import AnyArray, namespace
from jaxstat.runtime.linalg import length, solve_triangular, square_root

KNOWN = "sigma", "covariance"
_IS_RESPONSE = np.array([[True, False]])


def noise_argument(**arguments: Any) -> tuple[str | None, Any]:
    """The name and the value of the one description that was given, if any."""
    given = [(name, value) for name, value in arguments.items() if value is not None]
    if len(given) > 1:
        raise TypeError(
            f"Describe the noise in one way, but {given[0][0]} and {given[1][0]} are both given. "
            "sigma and covariance state it; weights and relative_covariance leave its size unknown."
        )
    return given[0] if given else (None, None)


class Noise(NamedTuple):
    """The noise of some rows, up to a common factor. With neither field, it is white.

    Attributes:
        factors: 1 over each row's standard deviation, and 0 for a row that is left out.
        triangle: the lower Cholesky factor of the covariance.
    """

    factors: Float[AnyArray, " n"] | None = None
    triangle: Float[AnyArray, "n n"] | None = None

    @classmethod
    def read(cls, kind: str | None, value: Any, rows: int) -> "Noise":
        if kind is None:
            return cls()
        array = numbers(kind, value)
        xp = namespace(array)
        if kind.endswith("covariance"):
            if array.shape != (rows, rows):
                raise ValueError(
                    f"{kind} must be {rows} x {rows}, as X has {rows} rows, but it has shape "
                    f"{array.shape}. For independent rows, give sigma or weights."
                )
            return cls(triangle=Root.checked(kind, "covariance_matrix", array).triangle)
        if array.shape not in ((), (rows,), (rows, 1)):
            raise ValueError(
                f"{kind} must be one number, or one for each of X's {rows} rows, but it has shape "
                f"{array.shape}. For correlated rows, give covariance or relative_covariance."
            )
        array = xp.broadcast_to(array.ravel(), (rows,))
        valid = (array < np.inf) & (array > 0 if kind == "sigma" else array >= 0)
        if xp is np and not valid.all():
            row, needed = valid.argmin(), "positive" if kind == "sigma" else "at least 0"
            raise ValueError(f"{kind} must be finite and {needed}, but row {row} has {array[row]}.")
        factors = 1 / array if kind == "sigma" else square_root(array)
        return cls(factors if xp is np else xp.where(valid, factors, np.nan))

    def magnification(self) -> AnyArray:
        """At least how much factorising the covariance magnified rounding."""
        return (self.scales() / namespace(self.triangle).diagonal(self.triangle)).max() ** 2

    def scales(self) -> AnyArray:
        """The standard deviation of each row."""
        if self.triangle is not None:
            return length(self.triangle)
        with np.errstate(divide="ignore"):
            return 1.0 if self.factors is None else 1 / self.factors


class Observations(NamedTuple):
    design: Design
    response: Float[AnyArray, " n"]
    noise: Noise

    @classmethod
    def read(
        cls, X: Any, design: Design, y: Any, columns: Columns, kind: str | None, value: Any
    ) -> "Observations":
        """``design`` is ``X`` as an array. Rows that count must be finite."""
        response = read_response(y, len(design))
        read = cls(design, response, Noise.read(kind, value, len(design)))
        index = row_labels(X, y=y, **({kind: value} if kind else {}))
        counted = read.counted() if kind == "weights" else read
        check_finite("X", counted.design, columns.names, index)
        check_finite("y", counted.response, (), index)
        return read

    def counted(self) -> "Observations":
        """With zeros in the rows of weight 0, which may hold anything."""
        if self.noise.factors is None:
            return self
        absent, xp = self.noise.factors == 0, namespace(*self[:2], self.noise.factors)
        if namespace(absent) is np and not absent.any():
            return self
        design = xp.where(absent[:, None], 0, self.design)
        return Observations(design, xp.where(absent, 0, self.response), self.noise)

    def whitened(self) -> tuple[Rows, AnyArray, AnyArray]:
        """Rows with white noise, how many count, and the log determinant of the noise's root.

        The responses are y, and ones: their fit shows whether the design holds a constant.
        """
        design, response, (factors, triangle) = self.counted()
        xp = namespace(design)
        responses = xp.where(_IS_RESPONSE, response[:, None], 1)
        count = xp.asarray(len(design), design.dtype)[()]
        if triangle is not None:
            white = solve_triangular(triangle, xp.hstack([design, responses]), lower=True)
            return Rows(white[:, :-2], white[:, -2:]), count, xp.log(triangle.diagonal()).sum()
        if factors is None:
            return Rows(design, responses), count, 0 * count
        absent = factors == 0
        log_scale = -xp.log(factors + absent).sum()
        return Rows(design, responses, factors[:, None]), count - absent.sum(), log_scale
