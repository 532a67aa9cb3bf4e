import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
import sklearn
from hypothesis import given
from hypothesis import strategies as st
from pyproj import CRS
from scipy.spatial.distance import cdist
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.neighbors import KNeighborsRegressor

from geoliv.config import SplitSpec
from geoliv.core.errors import InputError
from geoliv.core.grid import RD, Extent, Grid
from geoliv.evaluation.folds import build_block_folds
from geoliv.evaluation.splitter import BufferedBlockKFold

GRID = Grid(RD)
CELLS = Extent(1200, 4800, 1260, 4840).list_cells().sample(600, random_state=0)
CENTRES = GRID.get_centres(CELLS)
IDS = GRID.format_ids(CELLS).to_numpy()
FEATURES = np.random.default_rng(0).normal(size=(600, 3))
TABLE = pd.DataFrame(FEATURES, pd.Index(IDS, name="cell_id"))
LAYER = gpd.GeoDataFrame(index=CELLS.index, geometry=GRID.build_polygons(CELLS), crs=RD)


def list_splits(rows, groups=None, **parameters):
    splits = BufferedBlockKFold(**parameters).split(rows, groups=groups)
    return [(train.tolist(), test.tolist()) for train, test in splits]


@pytest.mark.parametrize(
    ("rows", "groups"),
    [
        pytest.param(TABLE, None, id="index"),
        pytest.param(TABLE.reset_index(), None, id="column"),
        pytest.param(TABLE.set_index(0, append=True), None, id="index level"),
        pytest.param(LAYER, None, id="polygons"),
        pytest.param(LAYER.centroid.to_crs(4326), None, id="degrees"),
        pytest.param(LAYER.to_crs(3857), None, id="web mercator"),
        pytest.param(CENTRES, None, id="coordinates"),
        pytest.param(FEATURES, GRID.format_ids(CELLS), id="groups"),
        pytest.param(1000 * FEATURES[:, :2], IDS, id="groups and two features"),
    ],
)
def test_every_input_type_gives_the_folds_of_build_block_folds(rows, groups):
    scores = CELLS.assign(source_x=CENTRES[:, 0], source_y=CENTRES[:, 1])
    folds = build_block_folds(scores, GRID, SplitSpec(folds=4, seed=3))
    expected = [
        (np.flatnonzero(mask).tolist(), np.flatnonzero(folds.test_fold == index).tolist())
        for index, mask in enumerate(folds.train_mask)
    ]
    assert list_splits(rows, groups, n_splits=4, random_state=3) == expected


@given(st.integers(0, 999), st.integers(0, 4), st.sampled_from([50, 100]))
def test_buffer_matches_brute_force_distances(seed, context_radius, cell_size):
    points = np.random.default_rng(seed).uniform(-5000, 5000, (300, 2))
    distances = cdist(points // cell_size, points // cell_size, "chebyshev")
    splits = list_splits(
        points, cell_size=cell_size, context_radius=context_radius, random_state=seed
    )
    assert sorted(index for _, test in splits for index in test) == list(range(300))
    for train, test in splits:
        assert train == np.flatnonzero(distances[test].min(axis=0) > 2 * context_radius).tolist()


def test_cell_ids_define_the_cell_size():
    grid = Grid(CRS(3035), 250)
    expected = list_splits(grid.get_centres(CELLS), cell_size=250, block_size=2500)
    assert list_splits(FEATURES, grid.format_ids(CELLS), block_size=2500) == expected


def test_each_label_is_tested_in_one_fold():
    labels = (CELLS["col"] // 7 * 1000 + CELLS["row"] // 13).astype(str)
    splits = list_splits(TABLE, labels)
    assert sum(labels.iloc[test].nunique() for _, test in splits) == labels.nunique()
    assert min(cdist(CENTRES[train], CENTRES[test]).min() for train, test in splits) >= 500


@pytest.mark.parametrize("routing", [False, True])
def test_cross_val_score_accepts_index_and_groups(routing):
    targets, splitter = FEATURES @ [1, 2, 3], BufferedBlockKFold()
    arguments = {"params": {"groups": IDS}} if routing else {"groups": IDS}
    with sklearn.config_context(enable_metadata_routing=routing):
        by_index = cross_val_score(LinearRegression(), TABLE, targets, cv=splitter)
        by_groups = cross_val_score(LinearRegression(), FEATURES, targets, cv=splitter, **arguments)
    np.testing.assert_allclose([by_index, by_groups], np.ones((2, 5)))


def test_memorising_locations_scores_well_only_under_random_folds():
    # Synthetic targets: independent noise per square of 5 x 5 cells.
    squares = CELLS.to_numpy() // 5 % 12
    targets = np.random.default_rng(0).normal(size=(12, 12))[*squares.T]
    random_score, buffered_score = (
        cross_val_score(KNeighborsRegressor(1), CENTRES, targets, cv=splitter).mean()
        for splitter in (KFold(), BufferedBlockKFold())
    )
    assert buffered_score < 0 < 0.4 < random_score


def test_grid_search_selects_the_weak_penalty_for_noise_free_targets():
    search = GridSearchCV(Ridge(), {"alpha": [1e4, 0.01]}, cv=BufferedBlockKFold(3))
    search.fit(TABLE, FEATURES @ [1, 2, 3])
    assert (search.best_params_, search.n_splits_) == ({"alpha": 0.01}, 3)
    assert "n_splits=3" in repr(search.cv)


@pytest.mark.parametrize(
    ("rows", "arguments", "message"),
    [
        (FEATURES, {}, "has no locations"),
        (FEATURES, {"groups": np.arange(600) % 5}, "has no locations"),
        (pd.DataFrame(1000 * FEATURES[:, :2]), {}, "has no locations"),
        (TABLE[:0], {}, "no rows"),
        (TABLE.rename({IDS[5]: "centre"}), {}, "1 values that are not cell ids.*'centre'"),
        (pd.DataFrame({"cell_id": range(600)}), {}, "600 values that are not cell ids"),
        (TABLE, {"groups": IDS[:9]}, r"shape \(9,\).*\(600,\)"),
        (TABLE, {"groups": [None, *IDS[1:]]}, "1 missing values"),
        (CENTRES / 1e4, {}, "not projected metres"),
        (np.vstack([CENTRES, [np.nan, 0]]), {}, "1 rows with non-finite"),
        (gpd.GeoSeries([None, shapely.Point()], crs=RD), {}, "2 missing or empty"),
        (LAYER.set_crs(4326, allow_override=True), {}, "invalid in its CRS"),
        (gpd.GeoSeries.from_xy([-70, 5, 6], [40, 52, 52], crs=4326), {}, "too large an area"),
        (TABLE, {"block_size": 3000, "n_splits": 9}, "only 4 blocks, but n_splits is 9"),
        (TABLE[:15], {}, "too few"),
        (TABLE, {"n_splits": 1}, "n_splits must be an integer from 2 to 100; got 1"),
        (TABLE, {"block_size": 0}, "block_size must be"),
        (TABLE, {"random_state": None}, "random_state must be"),
    ],
)
def test_invalid_input_is_rejected(rows, arguments, message):
    with pytest.raises(InputError, match=message):
        list_splits(rows, **arguments)
