import numpy as np
import pandas as pd
import pytest

from geoliv.estimators.outliers import find_outliers

NORMAL = np.random.default_rng(0).normal(size=520)


def list_outliers(scores, replacements=(), **columns):
    targets = pd.DataFrame({"col": range(len(scores)), "row": 0, "observed": scores, **columns})
    for index, value in dict(replacements).items():
        targets.loc[index, "observed"] = value
    return np.flatnonzero(find_outliers(targets)).tolist()


def test_isolated_scores_in_either_tail_are_outliers():
    assert list_outliers(NORMAL, {3: -30, 4: 20, 90: 21}) == [3, 4, 90]


def test_misplaced_decimal_point_in_skewed_scores_is_an_outlier():
    scores = np.clip(2 * np.exp(0.33 * NORMAL[:200]), 1, 4.4).round(1)
    assert list_outliers(scores) == []
    assert list_outliers(scores, {7: 14}) == [7]


def test_adjacent_extreme_scores_confirm_each_other():
    assert list_outliers(NORMAL, {3: 20, 4: 25, 90: 21}) == [90]


def test_extreme_scores_of_many_records_are_kept():
    assert list_outliers(NORMAL, dict.fromkeys(range(0, 150, 10), 20)) == []


@pytest.mark.parametrize(
    "scores",
    [np.exp(2 * NORMAL), np.sinh(2 * NORMAL), NORMAL > 2.6, (NORMAL > 1) * np.exp(2 * NORMAL)],
    ids=["log-normal", "two tails", "rare event", "mostly zero"],
)
def test_heavy_tail_has_no_outliers(scores):
    assert list_outliers(scores) == []


def test_record_that_covers_many_cells_counts_once():
    source = np.r_[np.arange(100), np.full(30, 100)]
    assert list_outliers(np.r_[NORMAL[:100], 40][source], source=source) == list(range(100, 130))
