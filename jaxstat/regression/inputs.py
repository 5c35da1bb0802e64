"""A design and a response as people have them, turned into checked arrays."""

import functools
import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from jaxstat.runtime.arrays import AnyArray, is_traced, namespace
from jaxstat.runtime.layout import Layout
from jaxstat.runtime.table import listed

Design = Float[AnyArray, "n k"]
CONSTANT = "const"


class Columns(NamedTuple):
    """What is known of a design besides its values.

    Attributes:
        names: one for each coefficient.
        named: whether the names are the user's, so that later designs are matched by them.
        index_labels: the labels of results that are pandas Series, as they are for a DataFrame.
        intercept: whether the first column is ones that we added.
        dtype: the coarsest precision in which any column was stored.
    """

    names: tuple[str, ...]
    named: bool
    index_labels: tuple[Any, ...] | None
    intercept: bool
    dtype: str
    response: str = "y"

    @property
    def layout(self) -> Layout:
        size = len(self.names)
        return Layout(jax.tree.structure([0] * size), self.names, ((),) * size, tuple(range(size)))

    def label(self, values: Float[AnyArray, "... k"]) -> Any:
        """One value for each coefficient: a Series, if the design was a DataFrame."""
        if self.index_labels is None or is_traced(values) or values.ndim > 1:
            return values
        import pandas

        return pandas.Series(np.asarray(values), _pandas_index(self.index_labels).view())


@functools.lru_cache(maxsize=8)
def _pandas_index(labels: tuple[Any, ...]) -> Any:
    import pandas

    return pandas.Index(labels, tupleize_cols=False)


def is_pandas(value: Any) -> bool:
    # If pandas was never imported, nothing can be a pandas object.
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, (pandas.Series, pandas.DataFrame))


def numbers(name: str, value: Any) -> AnyArray:
    """A tracer, or else a NumPy array, in float64 whatever JAX works in."""
    if isinstance(value, jax.core.Tracer):
        array: AnyArray = value
    elif is_pandas(value):
        return _from_pandas(name, value)
    elif isinstance(value, np.ma.MaskedArray):
        array = value.astype(float).filled(np.nan)
    elif isinstance(value, list | tuple) and is_traced(value):
        array = jax.numpy.asarray(value)
    else:
        array = np.asarray(value)
    if value is None or array.dtype.kind in "cmMSU":
        kind = "None" if value is None else f"of dtype {array.dtype}"
        raise TypeError(f"{name} must hold real numbers, but it is {kind}.")
    try:
        return array.astype(float, copy=False)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must hold real numbers: {error}.") from None


def _from_pandas(name: str, value: Any) -> np.ndarray:
    plain = value.to_numpy()
    for i, dtype in enumerate(value.dtypes.to_numpy() if value.ndim == 2 else [value.dtype]):
        if dtype.kind not in "biuf" and dtype.name != "object":
            column = value.columns[i] if value.ndim == 2 else value.name
            raise TypeError(
                f"{name}'s column {column!r} has dtype {dtype}, and not numbers. Convert it; "
                "pandas.get_dummies(..., drop_first=True) turns labels into columns."
            )
    if plain.dtype.kind != "O":
        return plain.astype(float, copy=False)
    if value.ndim == 2:
        return np.stack([_from_pandas(name, column) for _, column in value.items()], axis=1)
    return numbers(f"{name}'s column {value.name!r}", value.to_numpy(object, na_value=np.nan))


def read_design(X: Any, names: Sequence[str] | None, intercept: bool) -> tuple[Design, Columns]:
    """The design of a first fit. A vector is one column."""
    own = _labels(X)
    design = _matrix(X, own)
    design = design[:, None] if design.ndim == 1 else design
    if design.ndim != 2 or not len(design) or not design.shape[1] + intercept:
        raise ValueError(
            f"X must have a row for each observation and a column for each coefficient, but it "
            f"has shape {design.shape}. For a batch of designs, use jax.vmap."
        )
    if names is not None and own is not None:
        raise TypeError("names= is for a design without column names, but X has its own.")
    given = own if names is None else [names] if isinstance(names, str) else list(names)
    labels = [f"x{i}" for i in range(design.shape[1])] if given is None else list(map(str, given))
    if len(labels) != design.shape[1]:
        raise ValueError(f"X has {design.shape[1]} columns, but there are {len(labels)} names.")
    labels = [CONSTANT] * intercept + labels
    if len(set(labels)) < len(labels):
        twice = sorted({repr(name) for name in labels if labels.count(name) > 1})
        raise ValueError(f"X's columns need different names, but {listed(twice)} comes twice.")
    index = (*labels[:intercept], *(own or labels[intercept:])) if is_pandas(X) else None
    columns = Columns(tuple(labels), given is not None, index, intercept, _coarsest(X))
    return _with_intercept(design, intercept), columns


def read_more(X: Any, columns: Columns) -> Design:
    """Further rows of a design. Named columns are matched by name, and others are ignored."""
    wanted, own = columns.names[columns.intercept :], _labels(X)
    if is_pandas(X) and X.ndim == 1 and set(wanted) <= set(map(str, X.index)):
        X, own = {key: [value] for key, value in X.items()}, list(X.index)
    if own is not None and columns.named:
        found = {str(key): key for key in own}
        missing = [repr(name) for name in wanted if name not in found]
        if missing or len(found) < len(own):
            raise ValueError(
                f"X must have each of the columns {listed(wanted, 10)} once, but it "
                + (f"lacks {listed(missing)}." if missing else "repeats a name.")
            )
        own = [found[name] for name in wanted]
        X = X[own] if is_pandas(X) and X.ndim == 2 else X
    design = _matrix(X, own)
    if design.ndim < 2:
        design = design.reshape((-1, 1) if len(wanted) == 1 else (1, -1))
    if design.shape[1:] != (len(wanted),):
        raise ValueError(
            f"X must have {len(wanted)} columns ({listed(wanted)}), but its shape is "
            f"{design.shape}."
        )
    return _with_intercept(design, columns.intercept)


def read_response(y: Any, rows: int) -> Float[AnyArray, " n"]:
    response = numbers("y", y)
    if response.shape not in ((rows,), (rows, 1)) and (rows, response.shape) != (1, ()):
        raise ValueError(
            f"y must have one value for each of X's {rows} rows, but it has shape "
            f"{response.shape}. For several responses, use jax.vmap."
        )
    return response.reshape(rows)


def _labels(X: Any) -> list[Any] | None:
    if isinstance(X, np.ndarray | jax.Array):
        return None if X.dtype.names is None else list(X.dtype.names)
    if is_pandas(X) and X.ndim == 1:
        return None if X.name is None else [X.name]
    return list(X) if isinstance(X, Mapping) else list(getattr(X, "columns", ())) or None


def _matrix(X: Any, labels: list[Any] | None) -> AnyArray:
    if labels is None or is_pandas(X):
        return numbers("X", X)
    columns = [numbers(f"X's column {label!r}", X[label]) for label in labels]
    shapes = {label: column.shape for label, column in zip(labels, columns, strict=True)}
    if len(set(shapes.values()) - {()}) > 1 or any(len(shape) > 1 for shape in shapes.values()):
        raise ValueError(f"X's columns must be vectors of one length, but have shapes {shapes}.")
    xp = namespace(*columns)
    return xp.column_stack(xp.broadcast_arrays(*columns))


def _with_intercept(design: Design, intercept: bool) -> Design:
    xp = namespace(design)
    return xp.hstack([xp.ones((len(design), 1), design.dtype), design]) if intercept else design


def _coarsest(X: Any) -> str:
    if isinstance(X, np.ndarray) and X.dtype == float:
        return "float64"
    parts = X.values() if isinstance(X, Mapping) else [X]
    frame = is_pandas(X) and X.ndim == 2
    dtypes = X.dtypes.to_numpy() if frame else [getattr(part, "dtype", None) for part in parts]
    return "float32" if any(dtype == np.float32 for dtype in dtypes) else "float64"


def row_labels(X: Any, **others: Any) -> Any:
    """The index that the pandas arguments share, if there are any."""
    parts = {f"X[{key!r}]": X[key] for key in X} if isinstance(X, Mapping) else {"X": X}
    axes = [(name, value.index) for name, value in (parts | others).items() if is_pandas(value)]
    for name, value in others.items():
        if name.endswith("covariance") and is_pandas(value) and value.ndim == 2:
            axes.append((f"{name}'s columns", value.columns))
    for name, index in axes[1:]:
        if not index.equals(axes[0][1]):
            raise ValueError(
                f"The row labels of {axes[0][0]} and {name} differ, or are in different orders. "
                "Align them with .loc, or pass .to_numpy() to match rows by position."
            )
    return axes[0][1] if axes else None


def check_finite(name: str, values: AnyArray, columns: Sequence[str], index: Any) -> None:
    """Refuse NaN and infinities in concrete values, naming the first."""
    if namespace(values) is not np or np.isfinite(values).all():
        return
    wrong = ~np.isfinite(values.reshape(len(values), -1))
    row, column = np.argwhere(wrong)[0].tolist()
    value = np.ravel(values[row])[column]
    label = "" if index is None else f" (labelled {index[row]})"
    where = f" in column {columns[column]!r}" if values.ndim == 2 else ""
    raise ValueError(
        f"{name} must be finite, but row {row}{label} has {value}{where}. Drop "
        f"such rows ({wrong.any(axis=1).sum()} in all), or give them a weight of 0."
    )
