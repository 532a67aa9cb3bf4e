"""The kinds of regression in the default head, behind one interface."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from geoliv.core.chunked_matrix import ChunkedMatrix
from geoliv.core.grid import Array
from geoliv.estimators.boosting import BoostedTrees, fit_trees, sample_training_rows
from geoliv.estimators.ensemble import predict_rows, read_features
from geoliv.estimators.ridge import DEFAULT_STRENGTH, STRENGTHS, Ridge, fit_ridge, predict_jointly
from geoliv.features.matrix import FeatureMatrix


@dataclass(frozen=True, eq=False)
class Learner(ABC):
    """Fits regressions on the features of `sources`, with one or more candidate settings."""

    sources: tuple[str, ...]

    kind = ""
    candidate_count = 1
    default_candidate = 0
    """The candidate that is used when there is no inner fold."""

    @property
    def name(self) -> str:
        """The kind and the sources, such as ``ridge_imagery``."""
        return "_".join([self.kind, *self.sources])

    @abstractmethod
    def fit_candidate(
        self, features: FeatureMatrix, rows: Array, targets: Array, candidate: int
    ) -> Ridge | BoostedTrees:
        """Fit the setting with index ``candidate`` to the ``targets`` of ``rows``."""

    @abstractmethod
    def predict_candidates(
        self, features: FeatureMatrix, rows: Array, targets: Array, validation_rows: Array
    ) -> Array:
        """Fit every candidate on ``rows``, and return ``(validation row, candidate)`` values."""


@dataclass(frozen=True, eq=False)
class RidgeLearner(Learner):
    """Ridge regression on one source. The candidates are `STRENGTHS`."""

    perturbations: Array | None = None
    """As for `fit_ridge`."""

    kind = "ridge"
    candidate_count = len(STRENGTHS)
    default_candidate = STRENGTHS.index(DEFAULT_STRENGTH)

    def fit_candidate(
        self, features: FeatureMatrix, rows: Array, targets: Array, candidate: int
    ) -> Ridge:
        """Fit ``STRENGTHS[candidate]`` to the ``targets`` of ``rows``."""
        return self._fit_strengths(features, rows, targets, [STRENGTHS[candidate]])[0]

    def predict_candidates(
        self, features: FeatureMatrix, rows: Array, targets: Array, validation_rows: Array
    ) -> Array:
        """Fit every strength on one Gram matrix of ``rows``, and predict ``validation_rows``."""
        models = self._fit_strengths(features, rows, targets, STRENGTHS)
        matrix = ChunkedMatrix(features[self.sources[0]], validation_rows)
        return matrix.map(partial(predict_jointly, models))

    def _fit_strengths(
        self, features: FeatureMatrix, rows: Array, targets: Array, strengths: Sequence[float]
    ) -> list[Ridge]:
        matrix = ChunkedMatrix(features[self.sources[0]], rows)
        models = fit_ridge(matrix, targets, strengths, perturbations=self.perturbations)
        # The ensemble clips to rounded limits instead of the exact range of the targets.
        return [replace(model, limits=(-np.inf, np.inf)) for model in models]


class TreeLearner(Learner):
    """Gradient-boosted trees on one or more sources, with a single setting."""

    kind = "trees"

    def fit_candidate(
        self, features: FeatureMatrix, rows: Array, targets: Array, candidate: int = 0
    ) -> BoostedTrees:
        """Fit trees to the ``targets`` of a bounded sample of ``rows``."""
        sample = sample_training_rows(len(rows))
        return fit_trees(read_features(features, self.sources, rows[sample]), targets[sample])

    def predict_candidates(
        self, features: FeatureMatrix, rows: Array, targets: Array, validation_rows: Array
    ) -> Array:
        """Fit trees on ``rows``, and predict ``validation_rows``."""
        trees = self.fit_candidate(features, rows, targets)
        return predict_rows(trees, features, self.sources, validation_rows)[:, None]
