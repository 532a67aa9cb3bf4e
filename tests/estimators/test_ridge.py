import numpy as np
import pytest

from geoliv.estimators.ridge import fit_ridge


def generate_regression(row_count, feature_count, noise=0.1):
    rng = np.random.default_rng(0)
    features = rng.normal(5, 2, (row_count, feature_count)).astype(np.float32)
    return features, features[:, 0] - 2 * features[:, 1] + rng.normal(0, noise, row_count)


@pytest.mark.parametrize("feature_count", [5, 90])
def test_weights_match_penalised_least_squares(feature_count):
    features, targets = generate_regression(60, feature_count)
    (model,) = fit_ridge(features, targets, [0.01])
    std = features.std(axis=0) + 0.01 * features.std(axis=0).mean()
    design = np.vstack(
        [features - features.mean(axis=0), np.diag(std) * (0.6 * feature_count) ** 0.5]
    )
    expected = np.linalg.lstsq(design, np.r_[targets - targets.mean(), np.zeros(feature_count)])[0]
    np.testing.assert_allclose(model.weights, expected, atol=1e-4)


@pytest.mark.parametrize("row_count", [30, 600])
def test_model_is_invariant_to_perturbations(row_count):
    features, targets = generate_regression(row_count, 40)
    perturbation = np.float32([[30, 30] + [0] * 38])
    unconstrained, invariant = (
        fit_ridge(features, targets, [0.001], perturbations=rows)[0].weights
        for rows in (None, perturbation)
    )
    assert abs(perturbation @ invariant) < 0.02 * abs(perturbation @ unconstrained)


def test_predictions_are_independent_of_chunk_size(monkeypatch):
    features, targets = generate_regression(600, 40)
    features[::7, 20:] = np.nan
    expected = fit_ridge(features, targets, [0.001])[0](features)
    monkeypatch.setattr("geoliv.core.chunked_matrix._CHUNK_ELEMENT_COUNT", 2000)
    predicted = fit_ridge(features, targets, [0.001])[0](features)
    np.testing.assert_allclose(predicted, expected, atol=1e-3)
