"""Building features, against values worked out from hand-made footprints."""

from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from shapely import affinity, box

from geoliv.config.inputs import BuildingsSpec
from geoliv.core.errors import InputError
from geoliv.core.grid import RD, Extent, Grid
from geoliv.execution.context import ExecutionContext
from geoliv.execution.executor import Executor
from geoliv.features.buildings.coverage import infer_coverage
from geoliv.features.buildings.file import BuildingFile
from geoliv.features.buildings.morphology import (
    Outlines,
    find_shared_walls,
    measure_shapes,
    split_by_cell,
)
from geoliv.features.buildings.source import BuildingSource
from geoliv.features.feature_set import FeatureSet

GRID = Grid(RD)
WEST, SOUTH = 150_000, 540_000
"""The corner of cell (1500, 5400), which is the corner of a partition too."""


def make_outlines(*polygons):
    return Outlines.from_polygons(np.array(polygons))


def make_layer(polygons, **columns):
    return gpd.GeoDataFrame(
        columns, geometry=gpd.GeoSeries(polygons, crs=RD).translate(WEST, SOUTH)
    )


def open_source(layer, context=None, **keys):
    if not isinstance(layer, str):
        layer.to_parquet("buildings.parquet")
    path = Path(layer if isinstance(layer, str) else "buildings.parquet").absolute()
    context = context or ExecutionContext()
    spec = BuildingsSpec.model_construct(path=path, **keys)
    return BuildingFile.open(spec, context.cache).build_source(GRID, context)


def extract(source, extent=Extent(0, 0, 1, 1), context=None):
    """Return the features of ``extent``, whose cells count from `WEST` and `SOUTH`."""
    context, cells = context or ExecutionContext(), extent.list_cells()
    features = FeatureSet.build([source], GRID, cells.add([1500, 5400]), context)
    names = features.cubes["buildings"].pooling.list_feature_names(0)
    index = pd.MultiIndex.from_frame(cells)
    return pd.DataFrame(features.compute_matrix(context).array, index, names)


@pytest.fixture(scope="module")
def district():
    """Rotated rows of houses and two halls, across four partitions, in random order."""
    rng, polygons = np.random.default_rng(0), [box(-260, -40, 240, 35), box(240, -20, 250, 0)]
    for x, y, angle in rng.uniform([-400, -400, 0], [400, 400, 180], (60, 3)):
        row = [box(x + 6 * index, y, x + 6 * index + 6, y + 11) for index in range(5)]
        polygons += [affinity.rotate(house, angle, (x, y)) for house in row]
    count = len(polygons)
    layer = make_layer(
        polygons,
        units=rng.integers(0, 5, count),
        height=np.where(rng.random(count) < 0.7, rng.uniform(4, 20, count), np.nan),
        use=rng.choice(["house", "shop", None], count),
    )
    return layer.sample(frac=1, random_state=0, ignore_index=True)


def test_shapes_match_worked_values():
    rectangle = affinity.rotate(box(0, 0, 20, 5), 30)
    courtyard = box(0, 0, 30, 30) - box(10, 10, 20, 20)
    corner = shapely.Polygon([(0, 0), (0, 20), (10, 20), (10, 10), (20, 10), (20, 0), (9, 0)])
    pair = shapely.MultiPolygon([box(0, 0, 4, 4), box(6, 0, 10, 4)])
    shapes = measure_shapes(make_outlines(rectangle, courtyard, corner, pair))
    expected = {
        "area": [100, 800, 300, 32],
        "courtyard_area": [0, 100, 0, 0],
        "perimeter": [50, 160, 80, 32],
        "corners": [4, 4, 6, 8],
        "compactness": [0.64, 0.5, 0.75, 0.5],
        "alignment": [np.exp(1j * np.radians(120)), 1, 1, 1],
        "width": [5, 30, 20, 4],
        "elongation": [4, 1, 1, 2.5],
        "rectangularity": [1, 8 / 9, 0.75, 0.8],
    }
    for name, values in expected.items():
        np.testing.assert_allclose(shapes[name], values, atol=1e-9, err_msg=name)


def test_shared_walls_tolerate_small_gaps_but_not_corners_or_alleys():
    polygons = [
        box(0, 0, 6, 10),
        box(6.1, 4, 12, 16, ccw=False),  # Shares 6 m with the first, across a gap of 0.1 m.
        box(-6, 10, 0, 20),  # Touches the first at a corner only.
        box(13, 4, 20, 16),  # An alley of 1 m.
        box(40, 0, 70, 30) - box(50, 10, 60, 20),
        box(50, 10, 53, 14),  # In a corner of that courtyard.
    ]
    rotated = [affinity.rotate(polygon, 37, (0, 0)) for polygon in polygons]
    first, second, lengths = find_shared_walls(make_outlines(*rotated))
    assert dict(zip(zip(first, second, strict=True), lengths, strict=True)) == pytest.approx(
        {(0, 1): 6, (1, 0): 6, (4, 5): 7, (5, 4): 7}
    )


@given(st.integers(0, 2**32 - 1))
def test_cell_areas_match_geos_for_random_concave_polygons(seed):
    rng = np.random.default_rng(seed)
    points = rng.integers(-6, 7, (9, 2)) * 25 if seed % 2 else rng.uniform(-150, 150, (9, 2))
    polygon = shapely.make_valid(shapely.Polygon(points), method="structure", keep_collapsed=False)
    polygon = (polygon | box(-10, -10, 10, 10)) - box(-3, -3, 3, 3)
    cells = Extent(-2, -2, 2, 2).list_cells()
    expected = shapely.area(shapely.intersection(polygon, GRID.build_polygons(cells)))
    pieces = cells.merge(split_by_cell(make_outlines(polygon), GRID), how="left")
    np.testing.assert_allclose(pieces["area"].fillna(0), expected, atol=1e-5)


def test_features_match_worked_values():
    layer = make_layer(
        # Two semi-detached houses, and a block of flats of which a quarter is in the first cell.
        [box(10, 10, 15, 20), box(15, 10, 20, 20), box(90, 50, 130, 60)],
        units=[1, 1, 16],
        height=[9, np.nan, 12],
    )
    features = extract(open_source(layer, units="units", height="height"), Extent(0, 0, 2, 1))
    # The houses weigh 1 each by size, and the block 3, being capped at 150 m².
    with_one_neighbour_5x5 = (2 + 1 / 4) / (2 + 3 + 1)
    with_one_neighbour_3x3 = (2 + with_one_neighbour_5x5) / (2 + 3 + 1)
    expected = {
        "1x1_area": 200,
        "3x3_area": 500 / 2,  # The layer covers two cells.
        "1x1_log_count": np.log1p(2.25),
        "1x1_log_units": np.log1p(2 + 16 / 4),
        "1x1_log_single_unit_count": np.log1p(2),
        "1x1_log_facade_length": np.log1p((20 + 20 + 100 / 4) / 30),
        "1x1_log_floor_area": np.log1p((50 * 3 + 100 * 4) / 100),
        "1x1_height_missing": 50 / 200,
        "1x1_orientation_order": 1,
        "1x1_neighbour_count_by_size_1": (2 + with_one_neighbour_3x3) / (2 + 3 / 4 + 1),
        # The block has 100 m² per dwelling: 2/3 of the way from the knot 80 to the knot 110.
        "5x5_floor_area_per_unit_by_units_110": (16 * 2 / 3 + 1 / 7) / (1 + 16 + 1),
    }
    assert features.loc[(0, 0), list(expected)].to_dict() == pytest.approx(expected, rel=1e-5)
    assert features.loc[(1, 0), "1x1_area"] == 300


def test_orientation_order_is_zero_for_grids_at_45_degrees():
    layer = make_layer([box(10, 10, 20, 20), affinity.rotate(box(50, 50, 60, 60), 45)])
    assert extract(open_source(layer))["1x1_orientation_order"].item() == pytest.approx(0, abs=1e-6)


def test_empty_cell_is_zero_inside_the_layer_and_missing_outside():
    source = open_source(make_layer([box(10, 10, 20, 20), box(910, 10, 920, 20)]))
    features = extract(source, Extent(0, 0, 30, 2))
    assert features.loc[(5, 0), ["1x1_area", "5x5_area", "5x5_log_count"]].eq(0).all()
    assert features.notna().all(axis=1).sum() == 10 == features.notna().any(axis=1).sum()
    cells = pd.DataFrame({"col": [1505, 1510, 1600], "row": 5400})
    feature_set = FeatureSet.build([source], GRID, cells, ExecutionContext())
    _, statuses = feature_set.map_rows(lambda m: m.array[:, 0], "area", "", ExecutionContext())
    assert statuses.tolist() == ["ok", "no_buildings", "no_buildings"]


def test_coverage_bridges_gaps_up_to_two_kilometres():
    built_cells = pd.DataFrame({"col": [245, 266, 288], "row": -1})
    covered = infer_coverage(built_cells, GRID)
    assert sorted(covered["col"]) == [*range(245, 267), 288]
    assert set(covered["row"]) == {-1}


def test_coverage_file_replaces_the_inferred_coverage():
    make_layer([box(0, 0, 500, 100)]).to_file("coverage.gpkg")
    source = open_source(make_layer([box(10, 10, 20, 20)]), coverage=Path("coverage.gpkg"))
    features = extract(source, Extent(0, 0, 6, 1))
    np.testing.assert_allclose(features["3x3_area"], [50, 100 / 3, 0, 0, 0, np.nan], rtol=1e-6)


def test_newer_buildings_are_left_out_unless_their_year_is_unknown():
    polygons = [box(10 * index, 0, 10 * index + 10, 10) for index in range(5)]
    layer = make_layer(polygons, built=[2018, 2019, np.nan, 9999, 1005])
    features = extract(open_source(layer, year="built", as_of=2018)).iloc[0]
    assert features["1x1_area"] == 400
    assert features["1x1_year_missing"] == 0.75
    assert features["1x1_log_facade_length"] == pytest.approx(np.log1p((40 + 80) / 30))
    assert extract(open_source(layer, year="built"))["1x1_area"].item() == 500


def test_dates_give_years():
    layer = make_layer(
        [box(0, 0, 10, 10), box(20, 0, 40, 10)], built=pd.to_datetime(["1990-05-01", "2021-01-01"])
    )
    assert extract(open_source(layer, year="built", as_of=2020))["1x1_area"].item() == 100


def test_missing_value_codes_equal_empty_values(district):
    expected = extract(open_source(district, height="height"))
    coded = district.assign(height=district["height"].fillna(pd.Series([-9999, 0, 99] * 200)))
    source = open_source(coded, height="HEIGHT")
    pd.testing.assert_frame_equal(extract(source), expected)
    assert "missing-value codes: 99 (" in source.list_warnings()[0]


def test_storeys_and_height_substitute_for_each_other():
    layer = make_layer([box(0, 0, 10, 10), box(20, 0, 40, 10)], h=[6, 15], floors=[2, 5])
    by_height = extract(open_source(layer, height="h"))
    pd.testing.assert_frame_equal(extract(open_source(layer, storeys="floors")), by_height)


def test_uses_are_shares_of_the_area_with_a_known_use():
    polygons = [box(0, 0, 10, 10), box(20, 0, 50, 10), box(60, 0, 70, 10)]
    layer = make_layer(polygons, kind=["Shop", " house", None])
    features = extract(open_source(layer, use="kind")).filter(like="1x1_use").iloc[0]
    assert features.to_dict() == pytest.approx(
        {"1x1_use_missing": 0.2, "1x1_use_house_share": 0.75, "1x1_use_shop_share": 0.25}
    )


def test_values_are_independent_of_blocks_batches_workers_and_area(district, monkeypatch):
    keys, extent = {"units": "units", "height": "height", "use": "use"}, Extent(-4, -4, 4, 4)
    expected = extract(open_source(district, **keys), extent)
    assert expected["1x1_area"].sum() == pytest.approx(
        district.clip(box(WEST - 400, SOUTH - 400, WEST + 400, SOUTH + 400)).area.sum()
    )
    monkeypatch.setenv("GEOLIV_CACHE", "other_cache")
    monkeypatch.setattr("geoliv.spatial.vector_stream.BATCH_SIZE", 30)
    monkeypatch.setattr("geoliv.features.buildings.layer._BUCKET_SIZE", 50)
    context = ExecutionContext(Executor(3), block_size=1)
    source = open_source(district, context, **keys)
    part = extract(source, Extent(-1, -1, 0, 1), context)
    pd.testing.assert_frame_equal(part, expected.loc[part.index], check_exact=True)
    pd.testing.assert_frame_equal(extract(source, extent, context), expected, check_exact=True)


@pytest.mark.parametrize("name", ["b.gpkg", "b.shp.zip", "b.fgb", "b.geojson", "arrow.parquet"])
def test_formats_and_crss_give_the_same_features(district, name):
    keys = {"units": "units", "height": "height", "use": "use"}
    expected = extract(open_source(district, **keys))
    layer = (
        district.to_crs(4326)
        if name == "b.geojson"
        else district.set_geometry(district.force_3d(5))
    )
    if name == "arrow.parquet":
        layer.to_parquet(name, geometry_encoding="geoarrow")
    else:
        layer.to_file(name, driver="ESRI Shapefile" if ".shp" in name else None)
    pd.testing.assert_frame_equal(
        extract(open_source(name, **keys)), expected, atol=2e-3, rtol=1e-3
    )


def test_invalid_polygons_are_repaired_and_other_features_are_counted():
    bow_tie = shapely.Polygon([(20, 0), (40, 20), (40, 0), (20, 20)])
    collection = shapely.GeometryCollection([box(50, 0, 55, 10), shapely.Point(0, 0)])
    unusable = [box(0, 0, 10, 10), shapely.Point(5, 5), None, box(0, 0, 9000, 9000)]
    source = open_source(make_layer([box(0, 0, 10, 10), bow_tie, collection, *unusable]))
    assert extract(source)["1x1_area"].item() == 100 + 200 + 50
    assert source.list_warnings()[0].startswith("4 feature(s) of buildings.parquet are left out")


@pytest.mark.parametrize(
    ("layer", "keys", "message"),
    [
        (make_layer([shapely.Point(0, 0)]), {}, "has no building footprints"),
        (make_layer([]), {}, "has no features"),
        (make_layer([box(0, 0, 9, 9)], units=[1]), {"units": "unit"}, "no column 'unit'.*units"),
        (make_layer([box(0, 0, 9, 9)], h=["tall"]), {"height": "h"}, "row 1: 'tall' in column 'h'"),
        (make_layer([box(0, 0, 9, 9)]).set_crs(None, allow_override=True), {}, "has no CRS"),
    ],
)
def test_unusable_file_raises_input_error(layer, keys, message):
    with pytest.raises(InputError, match=message):
        open_source(layer, **keys)


def test_restore_rebuilds_the_columns_of_a_state(district):
    trained = open_source(district, units="units")
    restored = open_source(district, units="units", height="height").restore(trained.get_state())
    pd.testing.assert_frame_equal(extract(restored), extract(trained))
    assert len(restored.describe_features()) == extract(trained).shape[1]
    empty = extract(BuildingSource.build_empty(trained.get_state()))
    assert empty.columns.equals(extract(trained).columns)
    assert empty.isna().all(axis=None)


def test_restore_rejects_missing_attributes_other_uses_and_newer_states(district):
    state = open_source(district, height="height", use="use").get_state()
    with pytest.raises(InputError, match="with `height:`, for which buildings"):
        open_source(district.assign(height=0), height="height", use="use").restore(state)
    source = open_source(district.assign(use="woonfunctie"), height="height", use="use")
    with pytest.raises(InputError, match=r"`use:` is .*house.*woonfunctie"):
        source.restore(state)
    with pytest.raises(InputError, match="Upgrade geoliv"):
        source.restore(state | {"version": 2})
