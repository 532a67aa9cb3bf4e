"""A text form of Python values that is equal only for equal content, as the input of cache keys.

Third-party types are matched by name, so that this module imports none of their packages.
"""

import hashlib
import re
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import fields, is_dataclass
from itertools import chain
from pathlib import PurePath
from typing import Any

from geoliv.core.errors import InputError

_SCALAR_TYPES = (str, int, float, type(None), PurePath)
_SEQUENCE_TYPES = (list, tuple)
_INCOMPLETE_REPR = re.compile(r" at 0x[0-9a-f]+|\.\.\.", re.IGNORECASE)


def format_canonical(value: Any) -> str:
    """Return a text that identifies the type and content of ``value`` in any process.

    Raises
    ------
    InputError
        If ``value`` contains an object of an unknown type whose ``repr`` includes a memory address
        or is truncated.
    """
    if _has_complete_repr([value]):
        return repr(value)
    for base in type(value).__mro__:
        name = f"{base.__module__.partition('.')[0]}.{base.__name__}"
        if get_content := _CONTENT_GETTERS.get(name):
            return f"{name}({format_canonical(get_content(value))})"
    if isinstance(value, bytes | bytearray):
        content = _hash_buffer(value)
    elif isinstance(value, _SEQUENCE_TYPES):
        content = ", ".join(map(format_canonical, value))
    elif isinstance(value, Mapping):
        content = format_canonical(list(value.items()))
    elif isinstance(value, Set):
        content = ", ".join(sorted(map(format_canonical, value)))
    elif is_dataclass(value) and not isinstance(value, type):
        content = format_canonical([(f.name, getattr(value, f.name)) for f in fields(value)])
    elif _INCOMPLETE_REPR.search(content := repr(value)):
        raise InputError(
            f"A cache key can't be computed for a {type(value).__qualname__} object, because its "
            f"repr does not identify its content: {content[:100]}. Pass an array, a table, a "
            "dataclass or built-in values instead."
        )
    return f"{type(value).__qualname__}({content})"


def _has_complete_repr(values: Sequence[Any]) -> bool:
    """Return whether ``values`` are only scalars in nested lists and tuples.

    Checking one nesting level at a time avoids a Python call for each item of a long list.
    """
    while values:
        types = set(map(type, values))
        sequence_types = {cls for cls in types if not issubclass(cls, _SCALAR_TYPES)}
        if not sequence_types:
            break
        if not all(issubclass(cls, _SEQUENCE_TYPES) for cls in sequence_types):
            return False
        values = list(chain.from_iterable(item for item in values if type(item) in sequence_types))
    return True


def _hash_buffer(buffer: Any) -> str:
    return hashlib.sha256(buffer).hexdigest()


def _get_array_content(array: Any) -> Any:
    import numpy as np

    # The buffer of an object array holds addresses.
    flat = np.ravel(np.asarray(array))
    values = flat.tolist() if flat.dtype.hasobject else _hash_buffer(flat.view(np.uint8))
    return array.shape, str(array.dtype), values


def _get_column_content(column: Any) -> Any:
    """Return the name, dtype and values of a pandas Series or Index."""
    import numpy as np

    dtype = column.dtype
    if isinstance(dtype, np.dtype):
        values = column.to_numpy()
    elif dtype.name == "geometry":
        import shapely

        values = column.array.crs, shapely.to_wkb(column.to_numpy())
    elif dtype.name == "category":
        values = dtype.categories, dtype.ordered, column.array.codes
    else:
        values = column.tolist()
    return column.name, str(dtype), values


def _get_row_labels(table: Any) -> Any:
    """Return the index of ``table``, or its length if the index only holds row numbers.

    Row numbers differ when the same rows are selected from tables of different areas.
    """
    index = table.index
    return len(index) if index.name is None and index.dtype.kind in "iu" else index


def _get_table_content(table: Any) -> Any:
    return _get_row_labels(table), [_get_column_content(column) for _, column in table.items()]


def _get_data_array_content(array: Any) -> Any:
    coordinates = {name: coordinate.variable for name, coordinate in array.coords.items()}
    return array.name, array.variable, coordinates


_CONTENT_GETTERS: dict[str, Callable[[Any], Any]] = {
    "numpy.ndarray": _get_array_content,
    "numpy.MaskedArray": lambda array: (array.filled(), array.mask),
    "pandas.DataFrame": _get_table_content,
    "pandas.Series": lambda series: (_get_row_labels(series), _get_column_content(series)),
    "pandas.Index": _get_column_content,
    "pandas.MultiIndex": lambda index: index.to_frame(index=False, allow_duplicates=True),
    "geopandas.GeoDataFrame": lambda table: (table.active_geometry_name, _get_table_content(table)),
    "xarray.DataArray": _get_data_array_content,
    "xarray.Variable": lambda variable: (variable.dims, variable.attrs, variable.data),
    "dask.Array": lambda array: (
        array.chunks,
        [format_canonical(block.compute()) for block in array.blocks.ravel()],
    ),
    "shapely.BaseGeometry": lambda geometry: geometry.wkb,
    "pyproj.CRS": lambda crs: crs.to_wkt(),
    "pydantic.BaseModel": lambda model: (type(model).__qualname__, list(model)),
    "sklearn.BaseEstimator": lambda estimator: (type(estimator), estimator.get_params(deep=False)),
}
"""For each ``package.Class``, a function that returns the values that define an instance."""
