import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from scipy.spatial import KDTree

from geoliv.config import SplitSpec
from geoliv.core.grid import RD, Extent, Grid
from geoliv.evaluation.folds import build_block_folds, build_holdout_split
from geoliv.evaluation.metrics import compute_kendall_tau, interpolate_folds
from geoliv.evaluation.score_groups import find_score_groups
from geoliv.evaluation.splitter import BufferedBlockKFold

GRID = Grid(RD)
CELLS = Extent(0, 0, 60, 20).list_cells()
REGION = CELLS["col"] // 10 * 2 + CELLS["row"] // 10
CITY = Extent(0, 0, 100, 100).list_cells()
CENTRES = GRID.get_centres(CITY)
CITY = CITY.assign(source=CITY.index, source_x=CENTRES[:, 0], source_y=CENTRES[:, 1])


def generate_districts(seed=0, count=52):
    """Return each cell's district, and the scores of synthetic districts of pure noise."""
    rng = np.random.default_rng(seed)
    district = KDTree(rng.uniform(0, 10_000, (count, 2))).query(CENTRES)[1]
    return district, CITY.assign(observed=rng.normal(size=count)[district])


@pytest.mark.parametrize(
    ("source", "observed", "expected_count"),
    [
        (CELLS.index, np.random.default_rng(0).integers(5, size=1200), 1200),
        (CELLS.index, np.random.default_rng(0).random(1200) < 0.1, 1200),
        (CELLS.index, CELLS["col"] // 12, 1200),
        (REGION, REGION % 3, 12),
        (CELLS.index, REGION * 0.1, 12),
        (CELLS.index, CELLS["col"] // 20 % 2, 3),
    ],
    ids=["ratings", "rare class", "contours", "polygons", "regions", "equal but distant"],
)
def test_independent_scores_are_counted(source, observed, expected_count):
    groups = find_score_groups(CELLS.assign(source=source, observed=observed))
    assert len(set(groups)) == expected_count


@pytest.mark.parametrize("build_folds", [build_block_folds, build_holdout_split])
@pytest.mark.parametrize("fraction", [1, 0.1])
def test_districts_stay_whole(build_folds, fraction):
    district, scores = generate_districts()
    scores = scores.assign(district=district).sample(frac=fraction, random_state=0)
    folds = build_folds(scores, GRID, SplitSpec())
    for index, train_mask in enumerate(folds.train_mask):
        tested = scores["district"][folds.test_fold == index]
        assert not tested.isin(scores["district"][train_mask]).any()


def test_interpolation_of_noise_districts_has_no_skill():
    taus = []
    for seed in range(5):
        scores = generate_districts(seed)[1].sample(3000, random_state=0)
        observed, folds = (
            scores["observed"].to_numpy(),
            build_block_folds(scores, GRID, SplitSpec()),
        )
        predicted = interpolate_folds(observed, GRID.get_centres(scores), folds)
        taus.append(compute_kendall_tau(observed, predicted))
    assert abs(np.mean(taus)) < 0.1


@pytest.mark.parametrize("level_count", [2, 5, 30])
@pytest.mark.parametrize("pattern", ["smooth", "small districts", "mostly zero"])
def test_discrete_scores_leave_enough_training_cells(pattern, level_count):
    noise = np.random.default_rng(0).normal(size=(100, 100))
    field = noise[CITY["col"] // 3, CITY["row"] // 3]
    if pattern != "small districts":
        field = gaussian_filter(noise, 10).ravel()
    if pattern == "mostly zero":
        field = field.clip(np.quantile(field, 0.7))
    observed = np.digitize(field, np.linspace(field.min(), field.max(), level_count + 1)[1:-1])
    folds = build_block_folds(CITY.assign(observed=observed), GRID, SplitSpec())
    assert len(folds) == 5
    assert folds.train_mask.mean(axis=1).min() > 0.35


def test_splitter_keeps_regions_of_y_whole():
    scores = generate_districts()[1]
    expected = build_block_folds(scores, GRID, SplitSpec()).test_fold
    for index, (_, test) in enumerate(BufferedBlockKFold().split(CENTRES, scores["observed"])):
        np.testing.assert_array_equal(test, np.flatnonzero(expected == index))
