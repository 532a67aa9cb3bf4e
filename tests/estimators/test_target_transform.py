import numpy as np
import pytest
import scipy.stats
from hypothesis import given, settings
from hypothesis import strategies as st

from geoliv.estimators.target_transform import fit_target_transform

NORMAL = np.random.default_rng(0).normal(size=520)


@pytest.mark.parametrize(
    "scores",
    [NORMAL, 1e6 + NORMAL, 100 * scipy.stats.norm.cdf(NORMAL), NORMAL > 2, NORMAL.round()],
    ids=["normal", "offset", "uniform", "binary", "ordinal"],
)
def test_light_tailed_scores_are_only_centred(scores):
    transform = fit_target_transform(scores)
    assert transform.is_linear
    np.testing.assert_allclose(transform.apply(scores), scores - scores.mean(), atol=1e-4)


@pytest.mark.parametrize(
    "scores",
    [np.exp(2 * NORMAL), 1000 + np.exp(2 * NORMAL), -np.exp(NORMAL), np.sinh(2 * NORMAL)],
    ids=["right", "shifted", "left", "both"],
)
def test_heavy_tails_are_compressed_without_losing_any_score(scores):
    transform = fit_target_transform(scores)
    values = transform.apply(scores)
    assert np.corrcoef(values, NORMAL)[0, 1] ** 2 > 0.88
    np.testing.assert_allclose(transform.invert(values), scores, rtol=1e-6)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.integers(-(10**9), 10**9), min_size=1, max_size=60), st.integers(-12, 6))
def test_transform_is_finite_and_monotonic(integers, exponent):
    scores = np.sort(integers) * 10.0**exponent
    transform = fit_target_transform(scores)
    values = transform.apply(scores)
    assert np.isfinite(values).all()
    assert (np.diff(values) >= 0).all()
    np.testing.assert_allclose(transform.invert(values), scores, atol=1e-6 * np.abs(scores).max())
