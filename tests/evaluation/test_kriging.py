import numpy as np
import pytest
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from geoliv.core.grid import Extent
from geoliv.evaluation.kriging import fill_gaps, fit_correlogram, krige_residuals

POINTS = Extent(0, 0, 40, 40).list_cells().to_numpy()


@pytest.fixture(scope="module")
def residuals():
    """A synthetic Gaussian random field with a sill of 0.7 and a range of 3 cells."""
    covariance = 0.7 * np.exp(-cdist(POINTS, POINTS) / 3) + 0.3 * np.eye(len(POINTS))
    return np.linalg.cholesky(covariance) @ np.random.default_rng(0).normal(size=len(POINTS))


def test_correlogram_recovers_sill_and_range(residuals):
    sill, correlation_range = fit_correlogram(KDTree(POINTS), residuals)
    assert sill == pytest.approx(0.7, abs=0.15)
    assert 2 <= correlation_range <= 4


def test_kriging_reduces_error_nearby_and_is_zero_out_of_range(residuals):
    is_missing = np.arange(len(POINTS)) % 7 == 0
    estimates = krige_residuals(
        POINTS[~is_missing], residuals[~is_missing], np.vstack([POINTS[is_missing], [[500, 500]]])
    )
    assert np.std(residuals[is_missing] - estimates[:-1]) < 0.8 * residuals.std()
    assert estimates[-1] == 0


def test_uncorrelated_residuals_give_estimates_near_zero():
    noise = np.random.default_rng(0).normal(size=len(POINTS))
    assert np.abs(krige_residuals(POINTS[1::2], noise[1::2], POINTS[::2])).mean() < 0.1


def test_typing_error_is_kept_in_its_cell_and_does_not_affect_gaps(residuals):
    predicted = np.full(len(POINTS), 20.0)
    observed = np.where(np.arange(len(POINTS)) % 3 == 0, np.nan, predicted + residuals)
    clean, gaps = fill_gaps(POINTS, observed, predicted), np.isnan(observed)
    observed[820] *= 10
    filled = fill_gaps(POINTS, observed, predicted)
    np.testing.assert_array_equal(filled[~gaps], observed[~gaps])
    assert np.abs(filled - clean)[gaps].max() < 0.6


def test_heavy_tailed_scores_are_filled_by_ratio(residuals):
    predicted = 100 * np.exp(1.5 * np.random.default_rng(1).normal(size=len(POINTS)))
    truth, gaps = predicted * np.exp(residuals), np.arange(len(POINTS)) % 7 == 0
    filled = fill_gaps(POINTS, np.where(gaps, np.nan, truth), predicted)
    assert np.std(np.log(filled / truth)[gaps]) < 0.85 * residuals.std()
