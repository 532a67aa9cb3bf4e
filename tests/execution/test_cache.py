import os
import subprocess
import sys
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import geopandas as gpd
import numpy as np
import pandas as pd
import pydantic
import pytest
import shapely
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from pyproj import CRS

from geoliv.core.errors import InputError
from geoliv.execution.cache import Cache, compute_cache_key


@dataclass
class Record:
    value: Any = field(repr=False)


class Pair(NamedTuple):
    name: str
    value: Any


class Model(pydantic.BaseModel):
    value: Any


WRAPPERS = [
    lambda value: [1, value],
    lambda value: (value,),
    lambda value: {"key": value},
    lambda value: Pair("name", value),
    lambda value: Model(value=value),
    Record,
]
NESTED_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(0, 1) | st.text("1,' ", max_size=2) | st.binary(),
    lambda items: (
        st.lists(items, max_size=3)
        | st.tuples(items, items)
        | st.dictionaries(st.sampled_from([1, "1", (1,)]), items)
    ),
    max_leaves=5,
)


@given(st.lists(NESTED_VALUES, min_size=2, max_size=20))
def test_keys_are_equal_exactly_for_equal_values(values):
    keys = [compute_cache_key(value) for value in values]
    assert keys == [compute_cache_key(value) for value in deepcopy(values)]
    assert len(set(keys)) == len(set(map(repr, values)))


@given(
    st.integers(0, 1999),
    st.sampled_from([np.asarray, pd.Series, pd.DataFrame, pd.Index, xr.DataArray, bytes]),
    st.lists(st.sampled_from(WRAPPERS), max_size=3),
)
def test_key_covers_every_element_at_any_nesting_depth(index, convert, wrappers):
    def compute_key(array):
        value = convert(array)
        for wrap in wrappers:
            value = wrap(value)
        return compute_cache_key(value)

    modified = np.zeros(2000)
    modified[index] = 1e-30
    assert compute_key(np.zeros(2000)) == compute_key(np.zeros(2000)) != compute_key(modified)


@given(arrays(st.sampled_from(["u1", "f4", "?", "M8[s]", "U2"]), array_shapes(min_side=0)))
def test_key_covers_shape_but_not_memory_layout(array):
    strided = np.repeat(array, 2, axis=-1)[..., ::2]
    key = compute_cache_key(array)
    assert key == compute_cache_key(np.asfortranarray(array)) == compute_cache_key(strided)
    assert key != compute_cache_key(array[None])


def build_distinct_values():
    """Values that differ pairwise, many of them with identical buffers or reprs."""
    zeros, table = np.zeros(4, np.int64), pd.DataFrame({"a": [0, 1]})
    lines = [shapely.LineString([(x, 0) for x in range(50)] + [(50, y)]) for y in (0, 1e-9)]
    raster = xr.DataArray(zeros, {"x": range(4)}, "x")
    return [
        *(zeros, zeros.reshape(2, 2), zeros.view(float), zeros.tobytes(), zeros[0], zeros[:1]),
        *(np.ma.masked_array(zeros, mask) for mask in ([1, 0, 0, 0], [0, 1, 0, 0])),
        *(np.array(items, object) for items in ([1, "a"], ["1", "a"], [None, "a"])),
        *(table.astype(dtype) for dtype in ("i8", "u8", "Int64", "category", object, str)),
        table.rename(columns={"a": "b"}),
        table[::-1],
        table.rename_axis("id"),
        *(table.set_axis(labels) for labels in (["p", "q"], ["p", "r"])),
        *(table.set_axis(pd.MultiIndex.from_arrays([[0, 0], [0, n]])) for n in (1, 2)),
        *(table["a"], table["a"].rename("b")),
        *(pd.Series([text]) for text in ("a\0b", "a\0c", "nan", None)),
        *(pd.Series(pd.Categorical([label])) for label in "ab"),
        *(pd.Series(pd.to_datetime(["2020"]).tz_localize(zone)) for zone in (None, "UTC")),
        *lines,
        *(gpd.GeoSeries([line], crs=crs) for line in lines for crs in (None, 28992)),
        *(gpd.GeoDataFrame(geometry=[line], crs=crs) for line in lines for crs in (3035, 28992)),
        *(CRS(f"+proj=tmerc +lon_0={longitude}") for longitude in (4, 5)),
        *(raster, raster.assign_coords(x=range(1, 5)), raster.assign_attrs(nodata=0)),
        *(raster.chunk(2), (raster + 1).chunk(2)),
        *({1, 2}, {1, 3}, Path("a at 0x1f..."), "a at 0x1f..."),
    ]


def test_key_covers_dtypes_names_labels_geometries_and_crs():
    keys = [compute_cache_key(value) for value in build_distinct_values()]
    assert len(set(keys)) == len(keys)
    assert keys == [compute_cache_key(value) for value in build_distinct_values()]


def test_key_ignores_row_numbers():
    table = pd.DataFrame({"col": range(6)})
    assert compute_cache_key(table[3:]) == compute_cache_key(pd.DataFrame({"col": [3, 4, 5]}))


def test_key_covers_estimator_parameters():
    from sklearn.linear_model import RidgeCV

    alphas = np.ones((3, 2000))
    alphas[2, 1000] = 2
    first, same, other = (compute_cache_key(RidgeCV(row)) for row in alphas)
    assert first == same != other


@pytest.mark.parametrize("wrap", WRAPPERS)
@pytest.mark.parametrize("value", [object(), lambda: 0, np.random.default_rng(0)])
def test_object_identified_by_address_is_rejected(wrap, value):
    with pytest.raises(InputError, match=f"for a {type(value).__name__} object"):
        compute_cache_key(wrap(value))


def test_key_is_stable_across_processes_and_imports_no_numpy():
    value = [{"a", "b", "c", "d"}, {"key": b"bytes"}]
    code = (
        "import sys; from geoliv.execution.cache import compute_cache_key; "
        f"print(compute_cache_key({value!r}), 'numpy' in sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert output.split() == [compute_cache_key(value), "False"]


def test_file_digest_changes_after_replacement_with_same_size_and_mtime():
    cache, paths = Cache.from_directory(None), [Path("a").absolute(), Path("b")]
    for path in paths:
        path.write_text(path.name)
        os.utime(path, (0, 0))
    assert cache.hash_file(paths[0]).startswith("ca978112")  # SHA-256 of "a"
    paths[1].replace(paths[0])
    assert cache.hash_file(paths[0]).startswith("3e23e816")  # SHA-256 of "b"


@pytest.mark.parametrize("path", ["a.shp", "a.zip/directory/member.csv"])
def test_sidecars_are_the_files_with_the_same_stem(path):
    for name in ("a.shp", "a.zip", "ab.shp"):
        Path(name).write_text(name)
    cache = Cache.from_directory(None)
    expected = [cache.hash_file(Path(name)) for name in ("a.shp", "a.zip")]
    assert cache.hash_with_sidecars(Path(path)) == expected
