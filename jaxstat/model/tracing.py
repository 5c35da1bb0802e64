"""Tracing a user's function: what it reads, and what to change when JAX cannot trace it."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
from jaxtyping import Array, PyTree

from jaxstat.model.data import NotNumeric, not_numeric
from jaxstat.runtime.arrays import Packed
from jaxstat.runtime.layout import path_name
from jaxstat.runtime.program import Program, tree_program


def entries_read(function: Callable[..., Array], data: PyTree, *arguments: Any) -> set[str]:
    """The names of the data arrays on which the result of ``function(data, ...)`` depends."""
    program = Program(
        lambda packed, *rest: {"result": function(packed.unpack(), *rest)}, Packed(data), *arguments
    )
    arrays = [path for path, leaf in jax.tree.leaves_with_path(data) if eqx.is_array(leaf)]
    return {path_name(arrays[i], "data") for i in program.reads("result")}


def inputs_read(function: Callable[..., PyTree], *arrays: Any) -> PyTree:
    """For each leaf of ``function(*arrays)``, the positions of the arrays that it depends on."""
    program, structure = tree_program(lambda arrays: function(*arrays), arrays)
    return structure.unflatten([frozenset(program.reads(name)) for name in program.names])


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
    except (TypeError, IndexError) as error:
        # JAX refuses a column of text by its type, without saying which entry it was.
        entries = [leaf for leaf in jax.tree.leaves(data) if isinstance(leaf, NotNumeric)]
        if not entries or NotNumeric.__name__ not in str(error):
            raise
        raise not_numeric([e for e in entries if repr(e) in str(error)] or entries) from error
    except KeyError as error:
        if not error.args or not any(isinstance(tree, dict) for tree in (params, *data)):
            raise
        raise MissingEntry(role, error.args[0], params, *data) from error
    except AttributeError as error:
        if not (isinstance(error.obj, dict) and error.name in error.obj):
            raise
        raise TypeError(
            f"The {role} reads .{error.name}, but parameters and data frames reach it as dicts. "
            f"Write [{error.name!r}] instead."
        ) from error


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
