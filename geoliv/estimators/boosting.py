"""Gradient-boosted regression trees. Only `fit_trees` imports scikit-learn."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx.helper
from threadpoolctl import threadpool_limits

from geoliv.core.grid import Array

TREE_SETTINGS = {
    "max_iter": 100,
    "learning_rate": 0.08,
    "max_leaf_nodes": 16,
    "min_samples_leaf": 10,
    "max_bins": 32,
}
"""The parameters of scikit-learn's ``HistGradientBoostingRegressor``."""

MAX_TRAINING_ROWS = 30_000
"""A larger training set is subsampled, which bounds the time and the memory of a fit."""

_FEATURES_PER_SPLIT = 40
"""The size of the random sample of features from which each split is selected."""


@dataclass(frozen=True)
class BoostedTrees:
    """A fitted ``HistGradientBoostingRegressor``, whose predictions are multiplied by `scale`."""

    estimator: Any
    scale: float

    def __call__(self, features: Array) -> Array:
        """Predict each row of the finite ``features``."""
        with threadpool_limits(1, "openmp"):
            return np.asarray(self.estimator.predict(features) * self.scale)

    def build_onnx_node(self, input_name: str, output_name: str) -> onnx.NodeProto:
        """Return the node from float32 ``(row, feature)`` features to ``(row, 1)`` predictions."""
        # skl2onnx reads the same private attributes, but rounds thresholds to the nearest float32.
        trees = [predictor.nodes for (predictor,) in self.estimator._predictors]
        nodes = np.concatenate(trees)
        tree_ids = np.repeat(np.arange(len(trees)), [len(tree) for tree in trees])
        node_ids = np.concatenate([np.arange(len(tree)) for tree in trees])
        is_leaf = nodes["is_leaf"].astype(bool)
        # Rounding down sends every float32 feature to the same branch as the float64 threshold.
        nearest = nodes["num_threshold"].astype(np.float32)
        thresholds = np.where(
            nearest > nodes["num_threshold"], np.nextafter(nearest, -np.inf), nearest
        )
        return onnx.helper.make_node(
            "TreeEnsembleRegressor",
            [input_name],
            [output_name],
            domain="ai.onnx.ml",
            n_targets=1,
            base_values=[self.estimator._baseline_prediction.item() * self.scale],
            nodes_treeids=tree_ids.tolist(),
            nodes_nodeids=node_ids.tolist(),
            nodes_featureids=nodes["feature_idx"].tolist(),
            nodes_modes=np.where(is_leaf, "LEAF", "BRANCH_LEQ").tolist(),
            nodes_values=thresholds.tolist(),
            nodes_truenodeids=nodes["left"].tolist(),
            nodes_falsenodeids=nodes["right"].tolist(),
            target_treeids=tree_ids[is_leaf].tolist(),
            target_nodeids=node_ids[is_leaf].tolist(),
            target_ids=[0] * int(is_leaf.sum()),
            target_weights=(nodes["value"][is_leaf] * self.scale).tolist(),
        )


def sample_training_rows(row_count: int) -> Array:
    """Return a seeded, sorted sample of at most `MAX_TRAINING_ROWS` indices below ``row_count``."""
    return np.sort(np.random.default_rng(0).permutation(row_count)[:MAX_TRAINING_ROWS])


def fit_trees(features: Array, targets: Array) -> BoostedTrees:
    """Fit trees to ``targets`` on finite ``(row, feature)`` features, seeded and on one thread."""
    from sklearn.ensemble import HistGradientBoostingRegressor

    estimator = HistGradientBoostingRegressor(
        **TREE_SETTINGS,
        max_features=min(1.0, _FEATURES_PER_SPLIT / features.shape[1]),
        early_stopping=False,
        random_state=0,
    )
    scale = float(targets.std()) or 1.0  # The gradients are float32, whatever the scores' unit.
    # OpenMP's limit applies to the calling thread alone, so the executor's doesn't reach a job.
    with threadpool_limits(1, "openmp"):
        return BoostedTrees(estimator.fit(features, targets / scale), scale)
