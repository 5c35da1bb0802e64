"""Running a law's methods as one compiled program when they are called with concrete values."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax
import numpy as np

from jaxstat.runtime.arrays import as_float, is_eager

P = ParamSpec("P")
R = TypeVar("R")

_NUMBERS = np.ndarray, np.generic, float, jax.Array
# XLA uses only half of the widest vector registers unless it is asked.
_OPTIONS = {"xla_cpu_prefer_vector_width": 512}


def broadcasting(method: Callable[P, R]) -> Callable[P, R]:
    """Distributions broadcast by contract, whatever ``jax_numpy_rank_promotion`` is set to."""

    @functools.wraps(method)
    def wrapped(*arguments: P.args, **keywords: P.kwargs) -> R:
        with jax.numpy_rank_promotion("allow"):
            return method(*arguments, **keywords)

    return wrapped


def compiled(method: Callable[P, R]) -> Callable[P, R]:
    """A `broadcasting` method of arrays that compiles itself. Keyword-only arguments are static.

    Users' own classes and functions run as they are, as they may read globals that change.
    """
    plain: Any = broadcasting(method)
    static = method.__code__.co_varnames[method.__code__.co_argcount :]
    static = static[: method.__code__.co_kwonlyargcount]

    @functools.partial(jax.jit, static_argnums=(0, 1), compiler_options=_OPTIONS)
    def program(structure: Any, settings: tuple[Any, ...], *leaves: Any) -> Any:
        arguments, keywords = structure.unflatten(leaves)
        return plain(*arguments, **keywords, **dict(settings))

    @functools.wraps(method)
    def wrapped(law: Any, /, *arguments: Any, **keywords: Any) -> Any:
        settings = tuple((name, keywords.pop(name)) for name in static if name in keywords)
        arguments = law, *map(_as_array, arguments)
        keywords = {name: _as_array(value) for name, value in keywords.items()}
        if is_eager():
            leaves, structure = jax.tree.flatten((arguments, keywords))
            if _is_ours(structure) and all(isinstance(leaf, _NUMBERS) for leaf in leaves):
                return program(structure, settings, *leaves)
        return plain(*arguments, **keywords, **dict(settings))

    return wrapped  # type: ignore[return-value]


def _as_array(value: Any) -> Any:
    is_array = isinstance(value, jax.Array) or (
        type(value) is np.ndarray and value.dtype.kind in "fu"
    )
    return value if is_array else as_float(value)


@functools.lru_cache(maxsize=1024)
def _is_ours(structure: Any) -> bool:
    node = structure.node_data()
    if node is None:
        return True
    library = node[0].__module__.partition(".")[0] in ("jaxstat", "builtins")
    return library and all(map(_is_ours, structure.children()))
