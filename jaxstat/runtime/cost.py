"""A rough price for traced operations. It comes from shapes alone, so it never varies."""

import math
from collections.abc import Iterable
from typing import Any

from jax.extend import core

_SECONDS_PER_OPERATION = 3e-9
_SECONDS_PER_ELEMENT = 1e-10
_TRANSCENDENTAL = {"exp", "log", "log1p", "expm1", "logistic", "tanh", "pow", "sin", "cos", "erf"}
_SLOW = {"lgamma", "digamma", "igamma", "igammac", "erfc", "erf_inv", "sort", "fft"}
_FACTORING = {"cholesky", "lu", "qr", "eigh", "svd", "triangular_solve"}
# A loop of unknown length, such as an adaptive solver's, is taken to make this many passes.
_PASSES = 100
_CALLBACK_SECONDS = 1e-4


def seconds(equations: Iterable[core.JaxprEqn]) -> float:
    """About how long one CPU core takes over these, usually to within a factor of three."""
    return sum(map(_seconds, equations))


def largest(equations: Iterable[core.JaxprEqn]) -> int:
    """The size of the largest array that these read or write."""
    return max(map(_size, equations), default=1)


def calls_back(equations: Iterable[core.JaxprEqn]) -> bool:
    """Whether any of these runs Python."""
    return any(
        "callback" in equation.primitive.name
        or any(calls_back(body.eqns) for body in core.jaxprs_in_params(equation.params))
        for equation in equations
    )


def _size(equation: Any) -> int:
    atoms = (*equation.invars, *equation.outvars)
    return max((math.prod(getattr(atom.aval, "shape", ())) for atom in atoms), default=1)


def _seconds(equation: Any) -> float:
    name, elements = equation.primitive.name, float(_size(equation))
    if bodies := list(core.jaxprs_in_params(equation.params)):
        passes = _PASSES if name == "while" else equation.params.get("length", 1)
        if not name.startswith("scatter"):
            return passes * sum(seconds(body.eqns) for body in bodies)
    if "callback" in name:
        return _CALLBACK_SECONDS
    if name == "dot_general":
        # For (n, k) by (k, m) this is n k m.
        elements = math.sqrt(
            math.prod(atom.aval.size for atom in (*equation.invars, *equation.outvars))
        )
    elif name in _FACTORING:
        elements = 1e4 + elements**1.5
    else:
        elements *= 100 if name in _SLOW else 10 if name in _TRANSCENDENTAL else 1
    return _SECONDS_PER_OPERATION + _SECONDS_PER_ELEMENT * elements
