"""How a result says whether it can be trusted."""

import enum
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxstat.runtime.arrays import AnyArray, is_traced
from jaxstat.runtime.module import Module


class Status(enum.IntFlag):
    """What is wrong with a result. Flags combine, and ``OK`` is none of them.

    The values are stored in results, so they never change.
    """

    OK = 0
    NOT_FINITE = 1
    NOT_CONVERGED = 2
    NOT_A_MINIMUM = 4
    FEW_EFFECTIVE_DRAWS = 8
    SEPARATE_MODES = 16
    DIVERGED = 32
    UNDEFINED_DENSITY = 64
    IMPROPER = 128
    STUCK = 256
    LOW_PRECISION = 512
    INTERRUPTED = 1024
    UNBOUNDED = 2048
    UNCONSTRAINED = 4096
    NOT_ASYMPTOTIC = 8192
    MISCALIBRATED = 16384
    HEAVY_TAILS = 32768

    def __str__(self) -> str:
        return (self.name or "").lower().replace("_", " ").replace("|", ", ")


class InferenceWarning(UserWarning):
    """A result is doubtful, and could not be repaired."""


class InferenceError(RuntimeError):
    """A result is unusable. What there is of it is in ``result``."""

    def __init__(self, message: str, result: Any = None):
        super().__init__(message)
        self.result = result


class Result(Module):
    """The base of every result: a status code, which is an array so that batches carry one each."""

    code: AnyArray

    @property
    def status(self) -> Any:
        """A `Status`; or its integer codes, for a traced or batched result."""
        if is_traced(self.code) or np.ndim(self.code):
            return self.code
        return Status(int(self.code))

    @property
    def ok(self) -> Any:
        """Whether every check passed: a bool, or an array for a traced or batched result."""
        if is_traced(self.code) or np.ndim(self.code):
            return self.code == 0
        return not self.code

    @property
    def verdict(self) -> str:
        """The status as it is printed."""
        return "ok" if np.all(self.ok) else f"NOT OK ({self.status})"

    @property
    def single(self) -> bool:
        """Whether this is one result whose values can be looked at."""
        return not (is_traced(self) or np.ndim(self.code))


def flag(condition: AnyArray, status: Status) -> AnyArray:
    """The code of ``status`` where the condition holds, and 0 elsewhere."""
    return condition * np.int32(status)


def announce(
    code: AnyArray, notes: Sequence[str], result: Any = None, unusable: Status = Status.NOT_FINITE
) -> None:
    """Raise if a result is unusable, and warn, at the user's own line, if it is doubtful."""
    if int(code) & unusable:
        raise InferenceError(" ".join(notes), result)
    if code:
        package = os.path.dirname(os.path.dirname(__file__)) + os.sep
        frame, level = sys._getframe(), 1
        while frame.f_back and frame.f_code.co_filename.startswith(package):
            frame, level = frame.f_back, level + 1
        warnings.warn(" ".join(notes), InferenceWarning, stacklevel=level)
