import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyproj import CRS

from geoliv.core.grid import (
    RD,
    Extent,
    Grid,
    compute_cell_keys,
    expand_to_patches,
    group_by_block,
    parse_cell_ids,
)

EXTENTS = st.builds(
    lambda west, south, column_count, row_count: Extent(
        west, south, west + column_count, south + row_count
    ),
    *[st.integers(-40, 40)] * 2,
    *[st.integers(1, 25)] * 2,
)


def list_cell_pairs(cells):
    return list(zip(cells["col"], cells["row"], strict=True))


def test_point_on_edge_belongs_to_north_east_cell():
    cells = Grid(RD).locate_points([100, 99.999, -0.001, 0], [200, 199.999, -100, 0])
    assert list_cell_pairs(cells) == [(1, 2), (0, 1), (-1, -1), (0, 0)]


def test_ids_encode_the_south_west_corner():
    cells = pd.DataFrame({"col": [902], "row": [4302]})
    assert Grid(RD).format_ids(cells).tolist() == ["E0902N4302"]
    assert Grid(CRS(3035)).format_ids(cells).tolist() == ["CRS3035RES100mN430200E90200"]


@given(EXTENTS, st.sampled_from([Grid(CRS(3035)), Grid(CRS(32618), 250), Grid(RD, 500)]))
def test_parse_cell_ids_inverts_format_ids(extent, grid):
    parsed_grid, cells = parse_cell_ids(grid.format_ids(extent.list_cells()))
    assert parsed_grid == grid
    assert list_cell_pairs(cells) == list_cell_pairs(extent.list_cells())


@given(EXTENTS, st.integers(1, 12))
def test_blocks_partition_the_extent(extent, size):
    parts = [block.intersect(extent).list_cells() for block in extent.iter_blocks(size)]
    assert sorted(list_cell_pairs(pd.concat(parts))) == sorted(list_cell_pairs(extent.list_cells()))
    assert {block for block, _ in group_by_block(extent.list_cells(), size)} == set(
        extent.iter_blocks(size)
    )


@given(EXTENTS)
def test_array_indices_match_coordinates(extent):
    grid, cells = Grid(RD), extent.list_cells()
    y, x = extent.get_indices(cells)
    assert list_cell_pairs(
        grid.locate_points(*grid.get_transform(extent) @ (x + 0.5, y + 0.5))
    ) == list_cell_pairs(cells)
    assert grid.compute_extent(grid.get_bounds(extent)) == extent
    assert compute_cell_keys(cells).is_unique


@given(EXTENTS)
def test_patches_have_a_radius_of_two_cells(extent):
    assert sorted(list_cell_pairs(expand_to_patches(extent.list_cells()))) == sorted(
        list_cell_pairs(extent.buffer(2).list_cells())
    )


@pytest.mark.parametrize(("east", "column_count"), [(1000.000001, 10), (1030, 11)])
def test_compute_extent_ignores_only_rounding_errors(east, column_count):
    assert Grid(RD).compute_extent((0, 0, east, 970)).shape == (10, column_count)
