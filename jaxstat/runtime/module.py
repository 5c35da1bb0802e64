"""The base of the library's own modules."""

import equinox as eqx


class Module(eqx.Module):
    """An Equinox module whose methods are plain Python methods.

    Equinox builds a pytree on every method lookup, which takes a fifth of a small model's run.
    Plain methods can also be given to ``jax.jit``, which needs to hash them.
    """

    __getattribute__ = object.__getattribute__
