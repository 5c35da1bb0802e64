"""Floating-point precision: float64 by default, and full-precision matrix products."""

import os

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array


def prefer_float64() -> None:
    """Turn on float64, unless the user has chosen through ``JAX_ENABLE_X64``."""
    if "JAX_ENABLE_X64" not in os.environ:
        jax.config.update("jax_enable_x64", True)


def float_dtype() -> np.dtype:
    """The dtype that work is done in now."""
    return jax.dtypes.canonicalize_dtype(np.float64)


def matmul(left: ArrayLike, right: ArrayLike) -> Array:
    """``left @ right`` at full precision, where a GPU would otherwise use TF32."""
    # A CPU's default is already full, and asking it for more stops its loops from vectorising.
    on_cpu = jax.default_backend() == "cpu"
    return jnp.matmul(left, right, precision="default" if on_cpu else "highest")
