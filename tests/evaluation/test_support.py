import numpy as np
import pytest

from geoliv.core.status import INPUT_STATUSES
from geoliv.evaluation.intervals import HeldOutPredictions
from geoliv.evaluation.support import HeldOutInputs
from geoliv.features.matrix import FeatureMatrix
from geoliv.features.photos.source import PhotoPooling, withhold_photos
from geoliv.features.pooling import compute_ring_sums

CENTRE = np.array([2])


def pool_patch(vectors, weights):
    return PhotoPooling().pool(vectors * weights[..., None], weights, CENTRE, CENTRE)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("distance", [0, 1, 2])
def test_withheld_features_equal_pooling_without_those_photos(seed, distance):
    rng = np.random.default_rng(seed)
    vectors, weights = rng.normal(size=(5, 5, 4)), rng.poisson(0.3, (5, 5)).astype(np.float32)
    distances = np.abs(np.mgrid[-2:3, -2:3]).max(axis=0)
    view_counts = compute_ring_sums(weights[..., None], CENTRE, CENTRE)[..., 0]
    actual = withhold_photos(pool_patch(vectors, weights)[0], view_counts, distance)
    expected = pool_patch(vectors, weights * (distances >= distance))[0]
    if not weights[distances == distance].any():
        expected[:] = np.nan
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize(("index", "expected"), [((2, 2), "ok"), ((0, 1), "nearby_photos")])
def test_only_cell_with_own_photo_is_ok(index, expected):
    weights = np.zeros((5, 5), np.float32)
    weights[index] = 1
    assert INPUT_STATUSES[pool_patch(np.ones((5, 5, 1)), weights)[1][0]] == expected


def predict_sum(features):
    """Add the imagery feature and the innermost photo ring, where they exist."""
    return np.nansum(features[:, :2], axis=1)


def calibrate_supports(predictor, count=2000):
    """Calibrate on synthetic cells with a photo at each distance, of which only their own counts.

    The score is the sum of the imagery, the own photo and noise, which are all standard normal.
    """
    imagery, noise, *photos = np.random.default_rng(0).normal(size=(5, count))
    view_counts = np.tile([1, 2, 3], (count, 1))
    array = np.column_stack([imagery, np.cumsum(photos, axis=0).T / view_counts]).astype("f4")
    rows, features = np.arange(count), FeatureMatrix(array, {"imagery": 1, "photos": 3})
    actual = HeldOutPredictions(imagery + photos[0] + noise, predict_sum(array), 0 * noise, rows)
    inputs = HeldOutInputs(features, rows, view_counts, {}, rows % 5, [predictor] * 5)
    samples = inputs.sample_supports(actual)
    intervals = samples.fit_intervals(rows >= 0)
    return intervals, samples.evaluate_intervals(intervals, rows % 5)


def test_each_support_has_the_width_of_its_own_errors():
    variances = {"complete": 1, "photos_3x3": 3, "photos_5x5": 3, "no_photos": 2, "no_imagery": 2}
    variances |= {"no_imagery+photos_3x3": 4, "no_imagery+photos_5x5": 4}
    metrics = calibrate_supports(predict_sum)[1]
    assert metrics["by_support"].keys() == variances.keys()
    for name, entry in metrics["by_support"].items():
        expected_width = 2 * 1.645 * variances[name] ** 0.5
        assert entry["below"] + entry["above"] == pytest.approx(expected_width, rel=0.07)
        assert entry["coverage"] == pytest.approx(0.9, abs=0.01)
    assert metrics["coverage"] == metrics["by_support"]["complete"]["coverage"]


def test_untested_support_assumes_no_skill():
    intervals, metrics = calibrate_supports(None)
    assert list(metrics["by_support"]) == ["complete"]
    # The variance of the scores is 3, and that of the predictions is 2.
    width = np.ptp(intervals(np.zeros(1), np.zeros(1), "photos_5x5"))
    assert width == pytest.approx(2 * 1.645 * 5**0.5, rel=0.07)
