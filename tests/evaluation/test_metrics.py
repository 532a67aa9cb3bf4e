import numpy as np
import pytest

from geoliv.evaluation.folds import Folds
from geoliv.evaluation.metrics import compute_metrics, evaluate_folds, interpolate_idw


def test_metrics_match_manual_calculation():
    # One of six pairs is discordant, and the errors are 0, 2, 0, 0 against a variance of 1.25.
    metrics = compute_metrics(np.array([1.0, 2, 3, 4, 9]), np.array([1, 0, 3, 4, np.nan]))
    assert metrics == pytest.approx(
        {"kendall_tau": 4 / 6, "rmse": 1, "mae": 0.5, "r2": 0.2, "n": 4}
    )


def test_undefined_metrics_are_none():
    assert compute_metrics(np.array([1.0, 2]), np.array([3.0, 3]))["kendall_tau"] is None
    assert compute_metrics(np.array([1.0, 1]), np.array([3.0, 4]))["r2"] is None


def test_interpolation_weights_by_inverse_squared_distance():
    known_points = np.array([[100, 0], [0, -200]])
    assert interpolate_idw(known_points, np.array([10, 0]), np.zeros((1, 2))) == pytest.approx([8])


def test_baselines_use_only_training_cells():
    test_fold, observed = np.array([0, 0, 1, 1]), np.array([0.0, 0, 10, 10])
    folds = Folds(np.array([0, 1]), test_fold, np.array([test_fold == 1, test_fold == 0]), "two")
    centres = np.array([[0, 0], [100, 0], [700, 0], [800, 0]])
    metrics = evaluate_folds(observed, observed, centres, folds, test_fold)
    assert [row["rmse"] for row in metrics["baselines"].values()] == pytest.approx([10, 10])
    assert metrics["min_train_test_distance_m"] == 600
