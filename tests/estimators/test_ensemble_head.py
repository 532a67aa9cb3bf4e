import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnx.numpy_helper
import onnxruntime as ort
import pytest

from geoliv.config import SplitSpec
from geoliv.core.errors import InputError
from geoliv.core.grid import RD, Extent, Grid
from geoliv.estimators import boosting, ensemble_head
from geoliv.estimators.ensemble_head import fit_ensemble
from geoliv.estimators.stacking import fit_weights
from geoliv.evaluation.folds import build_block_folds, build_holdout_split
from geoliv.evaluation.metrics import compute_kendall_tau, select_held_out
from geoliv.execution.context import ExecutionContext
from geoliv.execution.executor import Executor
from geoliv.features.matrix import FeatureMatrix

CELLS = Extent(0, 0, 75, 8).list_cells()
CELLS["fold"] = (CELLS["col"] // 15).astype(str)
FOLDS = build_block_folds(CELLS, Grid(RD), SplitSpec())
NOISE = np.random.default_rng(1).normal(size=len(CELLS))


@pytest.fixture(autouse=True)
def _use_few_trees(monkeypatch):
    monkeypatch.setitem(boosting.TREE_SETTINGS, "max_iter", 10)
    monkeypatch.setitem(boosting.TREE_SETTINGS, "learning_rate", 0.4)


def generate_features(**feature_counts):
    shape = len(CELLS), sum(feature_counts.values())
    return FeatureMatrix(np.random.default_rng(0).normal(size=shape).astype("f4"), feature_counts)


def fit_scores(features, scores, tabular_sources=(), folds=FOLDS, workers=1):
    context = ExecutionContext(Executor(workers), progress=lambda *_: None)
    return fit_ensemble(features, CELLS.assign(observed=scores), folds, context, tabular_sources)


def run_graph(graph, features):
    return ort.InferenceSession(graph).run(None, {"features": features})[0]


def get_held_out(result):
    return select_held_out(result.fold_predictions, FOLDS)


def compute_held_out_tau(features, scores, tabular_sources=()):
    return compute_kendall_tau(scores, get_held_out(fit_scores(features, scores, tabular_sources)))


def test_each_cell_is_predicted_from_its_available_sources():
    features = generate_features(imagery=4, photos=3)
    scores = features.array[:, [0, 5]].sum(axis=1)
    features["photos"][::3], features["imagery"][::10] = np.nan, np.nan
    result = fit_scores(features, scores)

    expected = np.nansum(features.array[:, [0, 5]], axis=1)
    expected[::30] = np.nan
    for predicted in (get_held_out(result), run_graph(result.predictor, features.array)):
        assert np.array_equal(np.isnan(predicted), np.isnan(expected))
        assert np.nanmean(np.abs(predicted - expected)) < 0.2


def test_source_with_too_few_cells_is_unused():
    features = generate_features(imagery=4, photos=3)
    features["photos"][5:] = np.nan
    result = fit_scores(features, features.array[:, 0])
    assert list(result.details["settings"]) == ["ridge_strength_imagery"]
    assert result.details["source_gains"]["photos"]["alone"] is None
    assert np.isfinite(result.fold_predictions).all()


def test_too_few_cells_in_every_source_raises():
    features = generate_features(photos=3)
    features.array[10:] = np.nan
    with pytest.raises(InputError, match="too few scored cells"):
        fit_scores(features, NOISE)


def test_too_many_sources_raises():
    with pytest.raises(InputError, match="11 feature sources"):
        fit_scores(generate_features(**dict.fromkeys("abcdefghijk", 1)), NOISE)


def test_trees_learn_a_nonlinear_effect_that_ridge_misses():
    features = generate_features(buildings=3)
    scores = np.abs(features.array[:, 0]) + 0.1 * NOISE
    assert compute_held_out_tau(features, scores) < 0.1
    assert compute_held_out_tau(features, scores, ["buildings"]) > 0.75


def test_uninformative_source_does_not_reduce_tau():
    features = generate_features(imagery=5, covariates=30)
    scores = features.array[:, 0] + NOISE
    expected = compute_held_out_tau(FeatureMatrix(features["imagery"], {"imagery": 5}), scores)
    result = fit_scores(features, scores, ["covariates"])
    assert compute_kendall_tau(scores, get_held_out(result)) > expected - 0.01
    gains = result.details["source_gains"]
    assert gains["imagery"]["alone"] == gains["covariates"]["without"] == pytest.approx(expected)
    assert abs(gains["covariates"]["alone"]) < 0.1


def test_graph_matches_ensemble_for_every_subset_of_sources(monkeypatch):
    exported, export = [], ensemble_head.export_ensemble
    monkeypatch.setattr(ensemble_head, "export_ensemble", lambda e: exported.append(e) or export(e))
    features = generate_features(imagery=3, buildings=2, covariates=2)
    x = features.array
    scores = np.exp(x[:, 0] + np.abs(x[:, 3]) + (x[:, 4] > 0) * x[:, 5])
    graph = fit_scores(features, scores, ["buildings", "covariates"]).predictor
    onnx.checker.check_model(graph, full_check=True)
    for bit, name in enumerate(features):
        features[name][(np.arange(len(x)) >> bit & 1) == 0] = np.nan
    x[-8:] *= 1000

    predicted = run_graph(graph, x)
    assert not exported[0].transform.is_linear
    assert exported[0].weights[-1, -1] > 0
    np.testing.assert_allclose(predicted, exported[0](x), rtol=1e-4, atol=1e-4)
    assert np.array_equal(np.isnan(predicted), np.arange(len(x)) % 8 == 0)
    np.testing.assert_allclose(run_graph(graph, x[7:8]), predicted[7:8], rtol=1e-6)


def test_graph_holds_rounded_limits_and_no_known_score():
    features = generate_features(imagery=3)
    scores = 7 + features.array[:, 0]
    graph = fit_scores(features, scores).predictor
    constants = onnx.load_from_string(graph).graph.initializer
    values = np.concatenate([onnx.numpy_helper.to_array(tensor).ravel() for tensor in constants])
    assert not np.isin(scores, values).any()
    limits = np.floor(scores.min()), np.ceil(scores.max())
    np.testing.assert_allclose(run_graph(graph, np.float32([[-99] * 3, [99] * 3])), limits, 1e-6)


def test_single_typo_barely_changes_tau():
    features = generate_features(imagery=60)
    scores = np.clip(2.2 + 0.25 * features.array[:, 0] + 0.45 * NOISE, 1, 3.8).round(1)
    expected = compute_held_out_tau(features, scores)
    index = int(np.abs(scores - 1.4).argmin())
    scores[index] *= 100
    assert compute_held_out_tau(features, scores) == pytest.approx(expected, abs=0.02)


def test_heavy_tail_keeps_tau_and_outperforms_the_median():
    features = generate_features(imagery=60)
    latent = features.array[:, 0] + NOISE
    scores = np.exp(1.5 * latent)
    result = fit_scores(features, scores)
    held_out = get_held_out(result)
    assert compute_kendall_tau(scores, held_out) > compute_held_out_tau(features, latent) - 0.03
    assert np.abs(held_out - scores).mean() < np.abs(np.median(scores) - scores).mean()
    assert held_out.min() >= 0


def test_test_fold_and_buffer_do_not_leak_into_training():
    features = generate_features(imagery=10, buildings=2)
    scores = features.array[:, 0] + np.abs(features.array[:, 10]) + NOISE
    is_test, is_excluded = FOLDS.test_fold == 2, ~FOLDS.train_mask[2]
    before = fit_scores(features, scores, ["buildings"]).fold_predictions
    scores[is_excluded] = np.exp(3 * NOISE[is_excluded])
    features.array[is_excluded & ~is_test] += 100
    after = fit_scores(features, scores, ["buildings"]).fold_predictions
    assert np.array_equal(before[2, is_test], after[2, is_test])
    assert not np.allclose(before[1, is_test], after[1, is_test])


def test_result_is_independent_of_worker_count(monkeypatch):
    monkeypatch.setattr(boosting, "MAX_TRAINING_ROWS", 200)
    features = generate_features(imagery=10, buildings=2)
    scores = features.array[:, 0] + np.abs(features.array[:, 10])
    one, three = (fit_scores(features, scores, ["buildings"], workers=count) for count in (1, 3))
    assert one.predictor == three.predictor
    assert np.array_equal(one.fold_predictions, three.fold_predictions)
    assert np.array_equal(one.fold_predictors[1](features.array), one.fold_predictions[1])


def test_noisier_scores_select_stronger_penalty():
    features = generate_features(imagery=40)
    clean, noisy = (
        fit_scores(features, features.array[:, 0] + level * NOISE).details["settings"]
        for level in (0.02, 7)
    )
    assert noisy["ridge_strength_imagery"] > 10 * clean["ridge_strength_imagery"]


def test_holdout_split_uses_default_strength_and_equal_weights():
    features, folds = generate_features(a=2, b=2), build_holdout_split(CELLS, Grid(RD), SplitSpec())
    assert fit_scores(features, NOISE, folds=folds).details["settings"] == {
        "ridge_strength_a": 0.003,
        "ridge_strength_b": 0.003,
        "weight_ridge_a": 0.5,
        "weight_ridge_b": 0.5,
    }


@pytest.mark.parametrize(
    ("coefficients", "expected"),
    [([0.9, 0.7, -1], [0.9, 0.7, 0]), ([0.1, 0.3, 0], [0.25, 0.75, 0]), ([5, 0, 0], [1, 0, 0])],
)
def test_weights_are_bounded_and_sum_to_at_least_one(coefficients, expected):
    predicted = 1e-6 * np.tile(np.eye(3), (10, 1))
    np.testing.assert_allclose(fit_weights(predicted, predicted @ coefficients), expected)


def test_fit_without_tabular_sources_imports_no_boosting_library():
    code = (
        "import sys, tests.estimators.test_ensemble_head as t;"
        "t.fit_scores(t.generate_features(imagery=2, photos=2), t.NOISE);"
        "sys.exit('sklearn' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(__file__).parents[2])
