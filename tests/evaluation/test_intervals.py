import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm

from geoliv.evaluation.intervals import (
    HeldOutPredictions,
    Intervals,
    compute_coverage,
    compute_margins,
    round_limits,
)


def generate_predictions(seed=0, count=4000):
    """Generate synthetic residuals whose standard deviation is 10% of the prediction."""
    rng = np.random.default_rng(seed)
    predicted = rng.uniform(10, 20, count)
    observed = predicted + rng.normal(0, predicted / 10)
    return HeldOutPredictions(observed, predicted, np.zeros(count), np.arange(count))


def test_margins_match_manual_calculation():
    residuals = np.arange(-20.0, 81)
    # With 95 groups, each tail is 5% minus 0.95 / 95.
    assert compute_margins(residuals, np.arange(101) % 95) == pytest.approx((16, 76))
    assert compute_margins(residuals, np.arange(101) % 5) == (20, 80)


def test_width_scales_with_error_and_with_dissimilarity_above_one():
    lower, upper = Intervals.fit(generate_predictions())(
        np.array([10, 20, 20]), np.array([0.5, 1, 2])
    )
    np.testing.assert_allclose(upper - lower, np.array([1, 2, 4]) * 2 * 1.645, rtol=0.08)


@given(st.integers(0, 1000))
def test_out_of_fold_coverage_is_90_percent(seed):
    assert compute_coverage(generate_predictions(seed), np.arange(4000) % 5) == pytest.approx(
        0.9, abs=0.01
    )


def test_fold_is_excluded_from_its_own_calibration():
    held_out, test_fold = generate_predictions(), np.arange(4000) % 2
    held_out.observed[test_fold == 1] += 100
    assert compute_coverage(held_out, test_fold) < 0.5
    assert compute_coverage(held_out, np.zeros(4000)) is None


def test_repeated_minimum_clips_lower_bound():
    held_out = generate_predictions()
    clipped = held_out._replace(observed=held_out.observed.clip(10))
    assert Intervals.fit(clipped)(np.array([10.0]), np.zeros(1))[0] == 10
    assert Intervals.fit(held_out).lowest == 0
    assert Intervals.fit(held_out._replace(observed=held_out.observed - 15)).lowest is None


@pytest.mark.parametrize(
    "transform", [np.exp, lambda z: 1 / norm.sf(z / 2**0.5)], ids=["log-normal", "Pareto"]
)
def test_heavy_tailed_scores_are_covered_at_small_and_large_predictions(transform):
    rng = np.random.default_rng(0)
    signal, noise = rng.normal(size=(2, 2, 6000))
    predicted, observed = 30 * transform(signal), 30 * transform(signal + noise)
    ones = np.ones(6000)
    intervals = Intervals.fit(HeldOutPredictions(observed[0], predicted[0], ones, np.arange(6000)))
    lower, upper = intervals(predicted[1], ones)
    covered = (lower <= observed[1]) & (observed[1] <= upper)
    np.testing.assert_allclose(
        covered[predicted[1].argsort()].reshape(4, -1).mean(1), 0.9, atol=0.03
    )
    assert lower.min() >= 0
    assert intervals(predicted[1], 5 * ones)[0].min() >= 0
    # On the latent scale, the exact margins are 1.645.
    bounds = intervals(30 * transform(np.zeros(1)), ones[:1])
    np.testing.assert_allclose(
        np.ravel(bounds), 30 * transform(np.array([-1.645, 1.645])), rtol=0.2
    )


@pytest.mark.parametrize(("count", "tolerance"), [(30, 0.1), (500, 0.02)])
def test_typing_error_does_not_change_width(count, tolerance):
    held_out = generate_predictions(count=count)
    observed = held_out.observed.copy()
    observed[0] *= 100
    widths = [
        np.ptp(Intervals.fit(sample)(np.array([10, 20]), np.zeros(2)), axis=0)
        for sample in (held_out, held_out._replace(observed=observed))
    ]
    np.testing.assert_allclose(*widths, rtol=tolerance)


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ([0, 100], (0, 100)),
        ([1, 5], (1, 5)),
        ([1.0, 3.8], (1, 4)),
        ([-0.2314, 0.3], (-0.3, 0.4)),
        ([1250, 98_750], (0, 100_000)),
    ],
)
def test_only_natural_limits_are_exact(scores, expected):
    assert round_limits(np.array(scores)) == expected


def test_stored_intervals_hold_no_repeated_extreme():
    held_out = generate_predictions()
    intervals = Intervals.fit(held_out._replace(observed=held_out.observed.clip(10.37, 19.62)))
    assert (intervals.lowest, intervals.highest) == (10, 20)


def test_recalibration_keeps_relative_width_of_supports():
    previous = Intervals.fit(generate_predictions())
    margins = {"untested": (3 * previous.below, 3 * previous.above)}
    previous = previous.model_copy(update={"support_margins": margins})
    intervals = Intervals.fit(generate_predictions(1)).inherit_supports(previous)
    arguments = np.array([15.0]), np.zeros(1)
    assert np.ptp(intervals(*arguments, "no_photos")) == pytest.approx(
        3 * np.ptp(intervals(*arguments))
    )
