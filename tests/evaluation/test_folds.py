import geopandas as gpd
import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from geoliv.config import SplitSpec
from geoliv.core.errors import InputError
from geoliv.core.grid import RD, Extent, Grid
from geoliv.evaluation.folds import (
    assign_folds,
    build_block_folds,
    build_holdout_split,
    choose_block_size,
    compute_min_distance,
)
from geoliv.spatial.join import join_scores

GRID = Grid(RD)


def generate_scores(extent, fraction=1.0, seed=0):
    cells = extent.list_cells().sample(frac=fraction, random_state=seed)
    x, y = GRID.get_centres(cells).T
    return cells.assign(source_x=x, source_y=y)


@given(st.integers(0, 999), st.floats(0.1, 0.4), st.integers(3, 6), st.integers(-60, 0))
def test_training_excludes_exactly_the_overlapping_patches(seed, fraction, fold_count, west):
    cells = generate_scores(Extent(west, -10, west + 60, 30), fraction, seed)
    folds = build_block_folds(cells, GRID, SplitSpec(folds=fold_count, seed=seed))
    x, y = (cells[["col", "row"]].to_numpy() * 100).T
    patches = shapely.box(x - 200, y - 200, x + 300, y + 300)
    for index, train_mask in enumerate(folds.train_mask):
        overlap = shapely.intersection(
            patches, shapely.union_all(patches[folds.test_fold == index])
        )
        assert np.array_equal(train_mask, shapely.area(overlap) == 0)
    assert compute_min_distance(GRID.get_centres(cells), folds) >= 500


def test_block_folds_are_seeded_and_balanced_and_split_no_block():
    cells = generate_scores(Extent(3, 7, 130, 110), 0.5)
    first, repeated, other = (
        build_block_folds(cells, GRID, SplitSpec(seed=seed)).test_fold for seed in (1, 1, 2)
    )
    assert np.array_equal(first, repeated)
    assert not np.array_equal(first, other)
    assert np.ptp(np.bincount(first)) < 0.1 * len(cells) / 5
    blocks = cells.assign(fold=first).groupby([cells["col"] // 20, cells["row"] // 20])
    assert blocks["fold"].nunique().max() == 1


def test_folds_from_column_are_buffered():
    cells = generate_scores(Extent(0, 0, 20, 10))
    folds = build_block_folds(
        cells.assign(fold=np.where(cells["col"] < 10, "W", "E")), GRID, SplitSpec()
    )
    assert folds.labels.tolist() == ["E", "W"]
    assert set(cells["col"][folds.train_mask[0]]) == set(range(6))
    roles = folds.get_roles()["role_E"].value_counts()
    assert roles.to_dict() == {"test": 100, "train": 60, "buffer": 40}


def test_polygon_is_assigned_to_one_fold():
    x, y = np.mgrid[0:9000:1330, 0:9000:1330].reshape(2, -1)
    polygons = gpd.GeoDataFrame({"observed": x + y}, geometry=shapely.box(x, y, x + 1330, y + 1330))
    cells = join_scores(polygons, GRID, Extent(0, 0, 90, 90))
    cells["assigned"] = build_block_folds(cells, GRID, SplitSpec(block=2000)).test_fold
    source_block = [cells["source_x"] // 2000, cells["source_y"] // 2000]
    assert cells.groupby(source_block)["assigned"].nunique().max() == 1
    assert cells.set_index(["col", "row"])["source"][[(12, 0), (13, 0)]].tolist() == [0, 7]


@pytest.mark.parametrize("extent", [Extent(0, 0, 1, 1), Extent(0, 0, 9, 9)])
def test_too_few_cells_are_rejected(extent):
    with pytest.raises(InputError, match="too few scored cells"):
        build_block_folds(generate_scores(extent), GRID, SplitSpec())


@pytest.mark.parametrize("build_folds", [build_block_folds, build_holdout_split])
@pytest.mark.parametrize("has_fold_column", [False, True])
def test_context_radius_widens_buffer(build_folds, has_fold_column):
    cells = generate_scores(Extent(0, 0, 60, 40))
    if has_fold_column:
        cells["fold"] = (cells["col"] // 20).astype(str)
    folds = build_folds(cells, GRID, SplitSpec(), context_radius=3)
    assert compute_min_distance(GRID.get_centres(cells), folds) == 700


@pytest.mark.parametrize(("min_block_count", "expected"), [(4, 20), (5, 15), (16, 10), (999, 5)])
def test_largest_block_size_with_enough_blocks_is_chosen(min_block_count, expected):
    assert choose_block_size(Extent(0, 0, 40, 40).list_cells(), min_block_count) == expected


@given(st.lists(st.integers(-9, 9), min_size=1), st.integers(2, 6), st.integers(0, 999))
def test_fold_sizes_differ_by_at_most_one_block(blocks, fold_count, seed):
    assigned = assign_folds(np.array(blocks), fold_count, seed)
    assert len(set(zip(blocks, assigned, strict=True))) == len(set(blocks))
    assert np.ptp(np.bincount(assigned, minlength=fold_count)) <= max(map(blocks.count, blocks))


@given(st.integers(0, 999), st.floats(0.2, 1))
def test_validation_cells_buffer_test_squares(seed, fraction):
    cells = generate_scores(Extent(-30, 5, 50, 65), fraction, seed)
    roles = build_holdout_split(cells, GRID, SplitSpec(seed=seed)).get_names()
    coordinates = cells[["col", "row"]].to_numpy()
    distances = cdist(coordinates, coordinates[roles == "test"], "chebyshev").min(axis=1)
    assert np.array_equal(roles == "validation", (distances > 0) & (distances < 5))
    # With sparse cells, reserving half of them for training limits the test set to below 10%.
    assert 0.06 < np.mean(roles == "test") < 0.16
    assert np.mean(roles == "train") > 0.5


def test_holdout_tests_first_fold_of_column():
    cells = generate_scores(Extent(0, 0, 30, 10))
    folds = build_holdout_split(
        cells.assign(fold=(cells["col"] // 10).astype(str)), GRID, SplitSpec()
    )
    expected = np.select([cells["col"] < 10, cells["col"] < 14], ["test", "validation"], "train")
    assert np.array_equal(folds.get_names(), expected)
