"""Observations in rows: converting them, laying them out, and refusing an impossible one."""

import itertools
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxstat.runtime.arrays import AnyArray, as_float, is_traced
from jaxstat.runtime.layout import entry_name


def as_numbers(name: str, values: Any) -> AnyArray:
    """A float array, with NaN for what pandas or a NumPy mask marks as missing.

    Labels of the pandas dtype "category" become their codes.
    """
    try:
        if np.ma.isMaskedArray(values):
            values = values.astype(float).filled(np.nan)
        elif hasattr(values, "cat") and values.cat.categories.dtype.kind not in "biuf":
            values = np.where(values.isna(), np.nan, values.cat.codes)
        elif hasattr(values, "isna"):
            values = values.astype("Float64").to_numpy(float, na_value=np.nan)
        return as_float(values)
    except (TypeError, ValueError) as error:
        raise TypeError(f"The {name} must be numbers, but: {error}.") from None


def check_labels(columns: dict[str, Any]) -> None:
    """Rows are matched by position, so refuse pandas labels that say they should not be."""
    labelled = [(name, x.index) for name, x in columns.items() if hasattr(x, "iloc")]
    for (name, index), (other, labels) in itertools.pairwise(labelled):
        if len(index) == len(labels) and not index.equals(labels) and labels.isin(index).all():
            raise ValueError(
                f"{name} and {other} have the same row labels in different orders. Align them, or "
                "pass .to_numpy() to match rows by position."
            )


def refuse_rows(name: str, values: AnyArray, valid: AnyArray, expected: str) -> None:
    """Raise for the first entry that is not valid, unless that cannot be known yet."""
    if is_traced((values, valid)) or np.all(np.asarray(valid)):
        return
    valid = np.asarray(valid)
    values = np.broadcast_to(values, valid.shape) if np.ndim(values) <= valid.ndim else values
    index = tuple(map(int, np.unravel_index(valid.argmin(), valid.shape)))
    raise ValueError(
        f"{entry_name(name, index)} (row {index[0] if index else 0}) is "
        f"{np.asarray(values)[index]}, but it must be in {expected}. Correct that row, or drop it."
    )


def entries_first(*vectors: AnyArray) -> list[Array]:
    """With the last axis first. XLA vectorises along the last, which should be the long one."""
    ndim = max(map(np.ndim, vectors))
    return [jnp.moveaxis(jnp.expand_dims(x, range(ndim - x.ndim)), -1, 0) for x in vectors]
