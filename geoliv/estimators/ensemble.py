"""A weighted sum of regressions that predicts from any subset of the feature sources."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from geoliv.core.grid import Array
from geoliv.estimators.boosting import BoostedTrees
from geoliv.estimators.head import Predictor
from geoliv.estimators.ridge import Ridge
from geoliv.estimators.target_transform import TargetTransform
from geoliv.features.matrix import FeatureMatrix

_CHUNK_ROW_COUNT = 4096


@dataclass(frozen=True)
class Member:
    """A regression of the transformed scores on the features of `sources`."""

    name: str
    sources: tuple[str, ...]
    regressor: Ridge | BoostedTrees


@dataclass(frozen=True)
class Ensemble:
    """Fitted members, with one set of weights for each subset of the sources."""

    feature_counts: dict[str, int]
    """The number of columns of each source, in column order."""
    members: Sequence[Member]
    weights: Array
    """Shape ``(subset, member)``. Bit ``i`` of a subset's index is set if it has source ``i``. A
    member has weight 0 in a subset that lacks one of its sources."""
    transform: TargetTransform

    def __call__(self, features: Array) -> Array:
        """Return the score of each row of ``features``, or NaN if no member has its sources."""
        matrix = FeatureMatrix(features, self.feature_counts)
        return self.combine_members(self.predict_members(matrix), compute_subset_indices(matrix))

    def predict_members(self, features: FeatureMatrix) -> Array:
        """Return the ``(row, member)`` predictions in transformed units, 0 for missing sources."""
        values = np.zeros((len(features.array), len(self.members)))
        for index, member in enumerate(self.members):
            rows = np.flatnonzero(find_complete_rows(features, member.sources))
            values[rows, index] = predict_rows(member.regressor, features, member.sources, rows)
        return np.asarray(np.clip(values, *self.transform.transformed_limits))

    def combine_members(self, member_predictions: Array, subset_indices: Array) -> Array:
        """Return scores from `predict_members`, using only each row's sources in the subset."""
        weights = self.weights[subset_indices]
        scores = self.transform.invert(np.sum(weights * member_predictions, axis=1))
        return np.where(weights.any(axis=1), scores, np.nan).astype(np.float32)


def compute_subset_indices(features: FeatureMatrix) -> Array:
    """Return the row of `Ensemble.weights` for the sources that each row of ``features`` has."""
    return np.asarray(2 ** np.arange(len(features)) @ features.compute_availability())


def find_complete_rows(features: FeatureMatrix, sources: Sequence[str]) -> Array:
    """Return whether each row of ``features`` has all of ``sources``."""
    return np.asarray(np.all([features.has_features(name) for name in sources], axis=0))


def predict_rows(
    regressor: Predictor, features: FeatureMatrix, sources: Sequence[str], rows: Array
) -> Array:
    """Apply ``regressor`` to `read_features` of ``rows``, in chunks of bounded size."""
    predicted = np.empty(len(rows))
    for start in range(0, len(rows), _CHUNK_ROW_COUNT):
        chunk = slice(start, start + _CHUNK_ROW_COUNT)
        predicted[chunk] = regressor(read_features(features, sources, rows[chunk]))
    return predicted


def read_features(features: FeatureMatrix, sources: Sequence[str], rows: Array) -> Array:
    """Return a copy of the ``rows`` of ``features``, with the columns of ``sources`` alone."""
    return np.hstack([features[name][rows] for name in sources])
