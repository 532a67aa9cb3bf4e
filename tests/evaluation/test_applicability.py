import numpy as np
import pytest
from scipy.spatial.distance import cdist

from geoliv.evaluation.applicability import Applicability, fit_applicability

RNG = np.random.default_rng(0)
FEATURES = (RNG.normal(size=(600, 30)) * RNG.uniform(1, 3, 30) + 7).astype(np.float32)
TEST_FOLD = np.arange(600) % 3


def test_dissimilarity_is_distance_to_other_folds_divided_by_tukey_fence():
    standardised = FEATURES / FEATURES.std(axis=0)
    nearest = np.where(
        TEST_FOLD[:, None] != TEST_FOLD, cdist(standardised, standardised), np.inf
    ).min(axis=1)
    lower, upper = np.quantile(nearest, [0.25, 0.75])
    _, held_out = fit_applicability(FEATURES, TEST_FOLD)
    np.testing.assert_allclose(held_out, nearest / (upper + 1.5 * (upper - lower)), rtol=0.04)


def test_only_out_of_distribution_rows_exceed_threshold():
    model, _ = fit_applicability(FEATURES[:400], TEST_FOLD[:400])
    model = Applicability.from_arrays(model.to_arrays("a_"), "a_")
    assert np.mean(model(FEATURES[400:]) > 1) < 0.05
    assert np.all(model(FEATURES[400:] + 5) > 1)
    assert np.isnan(model(np.full((1, 30), np.nan)))


@pytest.mark.parametrize("batch_size", [1, 7])
def test_dissimilarity_is_independent_of_batch_size(batch_size):
    model, _ = fit_applicability(FEATURES[:400], TEST_FOLD[:400])
    batches = [model(FEATURES[start : start + batch_size]) for start in range(0, 600, batch_size)]
    assert np.array_equal(np.concatenate(batches), model(FEATURES))
