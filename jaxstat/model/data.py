"""Data as people have it, turned into pytrees of arrays."""

import numbers
import sys
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from jaxstat.dist import Distribution
from jaxstat.runtime.arrays import as_float, shareable_empty
from jaxstat.runtime.layout import path_name
from jaxstat.runtime.precision import float_dtype

_NUMBER = (numbers.Real, Decimal, np.bool_, type(None))
_LARGE = 2**13


def as_data(data: Any) -> PyTree:
    """Arrays, lists of numbers, floats and pandas objects become arrays; the rest stays static.

    A DataFrame is a dict of its columns when it is the whole of the data, and a matrix when it is
    one entry. A structured array is a dict of its fields.
    """
    if type(data) is np.ndarray and data.dtype == float_dtype():
        return _copied(data, data.dtype)
    if type(data) is dict and all(type(x) is np.ndarray for x in data.values()):
        return {key: _convert((jax.tree_util.DictKey(key),), x) for key, x in data.items()}
    if _is_pandas(data, "DataFrame"):
        if not data.columns.is_unique:
            raise ValueError("The data's column names must be unique.")
        data = {name: data[name] for name in data.columns}
    elif isinstance(data, Mapping):
        data = dict(data)
    pairs, structure = jax.tree.flatten_with_path(data, is_leaf=_is_entry)
    _check_alignment({path_name(path, "data"): leaf for path, leaf in pairs if _is_pandas(leaf)})
    return jax.tree.unflatten(structure, [_convert(path, leaf) for path, leaf in pairs])


def _is_pandas(value: Any, *kinds: str) -> bool:
    # If pandas was never imported, nothing can be a pandas object.
    pandas = sys.modules.get("pandas")
    kinds = kinds or ("Series", "DataFrame")
    return pandas is not None and isinstance(value, tuple(getattr(pandas, k) for k in kinds))


def _is_entry(value: Any) -> bool:
    return isinstance(value, Distribution) or (isinstance(value, list) and _is_table(value))


def _is_table(values: list[Any]) -> bool:
    """Whether a list holds numbers, or rows of numbers of one length."""
    if not all(isinstance(v, (list, *_NUMBER)) for v in values):
        return False
    try:
        np.array(values, float)
    except (TypeError, ValueError):
        return False
    return True


def _check_alignment(labelled: dict[str, Any]) -> None:
    """Rows are matched by position, so refuse labels that say they should not be."""
    seen: dict[int, tuple[str, Any]] = {}
    for name, value in labelled.items():
        other, index = seen.setdefault(len(value), (name, value.index))
        if not index.equals(value.index) and value.index.isin(index).all():
            raise ValueError(
                f"The data entries {other!r} and {name!r} have the same row labels in different "
                "orders. Align them, or pass .to_numpy() to match rows by position."
            )


def _convert(path: Any, value: Any) -> Any:
    if type(value) is np.ndarray and value.dtype == float_dtype():
        return _copied(value, value.dtype)
    if isinstance(value, Distribution | NotNumeric | str | int) or callable(value):
        return value
    if isinstance(value, jax.Array):
        if jax.dtypes.issubdtype(value.dtype, np.integer) and value.dtype.itemsize < 4:
            return value.astype(int)
        return as_float(value) if jax.dtypes.issubdtype(value.dtype, np.floating) else value
    if isinstance(value, np.ndarray) and value.dtype.names:
        keyed = {field: (*path, jax.tree_util.DictKey(field)) for field in value.dtype.names}
        return {field: _convert(keyed[field], value[field]) for field in keyed}
    name = path_name(path, "data")
    if _is_pandas(value, "DataFrame"):
        columns = [_from_pandas(value.iloc[:, i]) for i in range(value.shape[1])]
        value = np.stack(columns, axis=1)
    elif _is_pandas(value, "Series", "Index", "Categorical"):
        value = _from_pandas(sys.modules["pandas"].Series(value))
    elif np.ma.is_masked(value):
        value = value.astype(float).filled(np.nan)
    elif not (hasattr(value, "__array__") or isinstance(value, list | range | numbers.Number)):
        raise TypeError(
            f"The data entry {name!r} is a {type(value).__name__}. Entries may be arrays, lists, "
            "numbers, strings, pandas objects, distributions, or dicts of these."
        )
    array = np.asarray(value)
    if array.dtype == object and all(isinstance(v, _NUMBER) for v in array.flat):
        array = array.astype(float)
    if array.dtype.kind not in "biufc":
        return NotNumeric(name, str(array.dtype))
    widest = {"b": bool, "i": np.int64, "u": np.int64, "f": np.float64, "c": np.complex128}
    return _copied(array, jax.dtypes.canonicalize_dtype(widest[array.dtype.kind]))


def _copied(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """A copy, as the user may go on to change theirs. JAX need not copy a large one again."""
    if array.size < _LARGE:
        return np.array(array, dtype, order="C")
    copy = shareable_empty(array.shape, dtype)
    copy[...] = array
    return copy


def _from_pandas(series: Any) -> np.ndarray:
    if series.dtype.name == "category" and series.cat.categories.dtype.kind not in "biuf":
        codes = series.cat.codes.to_numpy()
        # A missing category's code is -1, which as an index would quietly mean the last one.
        return np.where(codes < 0, np.nan, codes) if series.hasnans else codes
    if series.hasnans and series.dtype.kind in "biuf":
        return series.to_numpy(float, na_value=np.nan)
    return series.to_numpy(na_value=np.nan) if series.dtype == object else series.to_numpy()


class NotNumeric:
    """Stands for a column of text or dates, which does no harm until the likelihood uses it."""

    def __init__(self, name: str, kind: str):
        self.description = name, kind

    def __repr__(self) -> str:
        return f"NotNumeric{self.description}"

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, NotNumeric):
            self.refuse()
        return vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(self.description)

    def refuse(self, *arguments: Any, **keywords: Any) -> Any:
        raise not_numeric([self])

    __array__ = __index__ = __getitem__ = __mul__ = __rmul__ = __add__ = __radd__ = refuse
    __sub__ = __rsub__ = __matmul__ = __rmatmul__ = __truediv__ = __rtruediv__ = refuse
    __pow__ = __neg__ = __lt__ = __le__ = __gt__ = __ge__ = refuse


def not_numeric(entries: list[NotNumeric]) -> TypeError:
    """The error for a use of one of these entries."""
    which = "; ".join(
        "{!r} is not numeric (its dtype is {})".format(*e.description) for e in entries
    )
    return TypeError(
        f"The data entry {which}. Convert what the likelihood uses to numbers; for labels, "
        ".astype('category') gives their codes."
    )
