import numpy as np
import pandas as pd
import pytest

from geoliv.analysis.ranking import measure_hit_rate, rank_zones


@pytest.mark.parametrize(
    ("higher_is_better", "expected"),
    [
        (True, [[1, 1, 2], [2, 1, 2], [3, 3, 3]]),
        (None, [[1, 1, 2], [2, 1, 2], [3, 3, 3]]),
        (False, [[3, 2, 3], [2, 2, 3], [1, 1, 1]]),
    ],
)
def test_only_overlapping_zones_have_uncertain_ranks(higher_is_better, expected):
    summary = pd.DataFrame({"value": [0, 0.1, 50, np.nan]})
    summary = summary.assign(lower=summary["value"] - 1, upper=summary["value"] + 1)
    ranks = rank_zones(summary, "value", higher_is_better)
    assert ranks[:3].to_numpy().tolist() == expected
    assert ranks.loc[3].isna().all()


def test_rank_intervals_cover_the_true_ranks():
    rng = np.random.default_rng(1)
    summary = pd.DataFrame({"value": rng.normal(size=1000)})
    summary = summary.assign(lower=summary["value"] - 1.645, upper=summary["value"] + 1.645)
    true_ranks = (summary["value"] + rng.normal(size=1000)).rank()
    ranks = rank_zones(summary, "value", True)
    coverage = true_ranks.between(ranks["rank_lower"], ranks["rank_upper"]).mean()
    assert coverage == pytest.approx(0.9, abs=0.03)


def test_hit_rate_matches_a_worked_example():
    held_out, observed = np.array([[1, 2, 3, 4, 5, 6, np.nan], [1, 3, 2, 4, 6, 5, 0]])
    summary = pd.DataFrame({"held_out": held_out, "residual": observed - held_out})
    expected = {"n": 6, "length": 2, "weakest": 1, "strongest": 2, "chance": 4 / 6}
    assert measure_hit_rate(summary, True) == expected
    assert measure_hit_rate(summary, False) == expected | {"weakest": 2, "strongest": 1}
    assert measure_hit_rate(summary[:2], True) is None
