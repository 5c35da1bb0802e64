"""Calling a user's function, and saying what to change when JAX cannot trace it."""

from collections.abc import Callable
from typing import Any

import jax


def call(role: str, function: Callable[..., Any], params: Any, *data: Any) -> Any:
    """``function(params, *data)``, where ``role`` is what the user knows it as."""
    try:
        return function(params, *data)
    except jax.errors.TracerArrayConversionError as error:
        raise TypeError(
            f"The {role} passes a traced value to NumPy or SciPy. Write it with jax.numpy and "
            "jax.scipy instead (jnp.exp, not np.exp). To index a NumPy array by a parameter or by "
            "data, put that array in the data, or wrap it in jnp.asarray."
        ) from error
    except jax.errors.TracerBoolConversionError as error:
        raise TypeError(
            f"The {role} uses `if`, `and`, `or`, `min` or `max` on a traced value (a parameter or "
            "a data array). Use jnp.where(condition, a, b) or jax.lax.cond instead, and & and | "
            "to combine conditions."
        ) from error
    except jax.errors.NonConcreteBooleanIndexError as error:
        raise TypeError(
            f"The {role} selects entries with a boolean array, so shapes would depend on values. "
            "Use distribution.mask(observed) or jnp.where, or select the rows beforehand."
        ) from error
    except (jax.errors.ConcretizationTypeError, jax.errors.TracerIntegerConversionError) as error:
        raise TypeError(
            f"The {role} needs a traced value as a Python number, as float() and the math module "
            "do. Use jax.numpy instead (jnp.log, not math.log). Give sizes in the data as Python "
            "integers, which stay static."
        ) from error
    except KeyError as error:
        raise MissingEntry(role, error.args[0], params, *data) from error


class MissingEntry(ValueError):
    """A function read a key that its parameters or data lack."""

    def __init__(self, role: str, key: Any, params: Any, data: Any = None):
        held = [
            f"the {name} have {', '.join(map(repr, tree))}"
            for name, tree in (("parameters", params), ("data", data))
            if isinstance(tree, dict)
        ]
        super().__init__(f"The {role} reads the entry {key!r}, but {' and '.join(held)}.")
        self.key = key
