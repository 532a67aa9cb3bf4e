"""The area of applicability, after Meyer and Pebesma (2021).

A model's measured accuracy applies to inputs that are about as close to the training data as the
test rows were in cross-validation. The original method weights each predictor by its importance.
Individual features of a neural network have no meaning, so they are weighted equally here.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from geoliv.core.chunked_matrix import ChunkedMatrix
from geoliv.core.grid import Array

MAX_EXAMPLES = 1000
"""The maximum number of stored training rows, which bounds the cost per cell."""

# Features are quantised to 1/8 standard deviation, up to 6 standard deviations. Sums of such small
# integers are exact in float32, so a distance is independent of its batch.
_LEVELS_PER_STD = 8
_MAX_LEVEL = 48


@dataclass(frozen=True)
class Applicability:
    """A sample of the training rows and a distance threshold. The field names are serialised."""

    centre: Array
    """The mean of each feature."""
    scale: Array
    """For each feature, the factor from its unit to quantisation levels."""
    examples: Array
    """The sampled rows, quantised to int8."""
    labels: Array
    """The caller's metadata for each example."""
    threshold: float
    """The distance, in quantisation levels, at which the dissimilarity is 1."""

    def compute_distances(self, features: Array) -> Array:
        """Return the ``(row, example)`` distances of ``features``, in units of ``threshold``."""
        rows, examples = self._quantise_features(features), self.examples.astype(np.float32)
        squares = (rows**2).sum(axis=1)[:, None] + (examples**2).sum(axis=1) - 2 * rows @ examples.T
        return np.sqrt(squares.clip(0)) / np.float32(self.threshold)

    def __call__(self, features: Array) -> Array:
        """Return the dissimilarity of each row of ``features``, or NaN if it has missing values.

        A row with a dissimilarity above 1 is outside the area of applicability.
        """
        return ChunkedMatrix.from_array(features).map(
            lambda chunk: self.compute_distances(chunk).min(axis=1)
        )

    def to_arrays(self, prefix: str = "") -> dict[str, Array]:
        """Return the fields as arrays for ``numpy.savez``, with ``prefix`` before each name."""
        return {
            prefix + field.name: np.asarray(getattr(self, field.name)) for field in fields(self)
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any], prefix: str = "") -> Applicability:
        """Rebuild an instance from the ``arrays`` that `to_arrays` returned for ``prefix``."""
        return cls(*(arrays[prefix + field.name][()] for field in fields(cls)))

    def _quantise_features(self, features: Array) -> Array:
        levels = np.round((features - self.centre) * self.scale, out=np.empty(features.shape, "f4"))
        return levels.clip(-_MAX_LEVEL, _MAX_LEVEL, out=levels)


def fit_applicability(
    features: Array | ChunkedMatrix,
    test_fold: Array,
    train_mask: Array | None = None,
    labels: Array | None = None,
) -> tuple[Applicability, Array]:
    """Fit the area of applicability to cross-validation distances.

    The threshold is the upper Tukey fence (Q3 + 1.5 IQR) of the distances from each test row to the
    nearest training row of its fold.

    Parameters
    ----------
    features
        Shape ``(row, feature)``, without missing values.
    test_fold
        The index of the fold that tests each row, or -1.
    train_mask
        Shape ``(fold, row)``: the training rows of each fold; by default all but its test rows.
    labels
        Metadata to store for each row; by default its index.

    Returns
    -------
    applicability : Applicability
        The fitted model.
    dissimilarity : numpy.ndarray
        Each test row's dissimilarity to the training rows of its fold, and NaN for other rows.
    """
    matrix, row_count = ChunkedMatrix.from_array(features), len(test_fold)
    if train_mask is None:
        train_mask = np.arange(test_fold.max() + 1)[:, None] != test_fold
    example_indices = np.sort(np.random.default_rng(0).permutation(row_count)[:MAX_EXAMPLES])
    examples = matrix[example_indices].map(np.asarray)
    std = examples.std(axis=0)
    scale = (_LEVELS_PER_STD / (std + 0.01 * std.mean() + 1e-12)).astype(np.float32)
    labels = example_indices if labels is None else labels[example_indices]
    model = Applicability(examples.mean(axis=0), scale, examples, labels, threshold=1.0)
    model = replace(model, examples=model._quantise_features(examples).astype(np.int8))

    distances, example_mask = np.full(row_count, np.nan, np.float32), train_mask[:, example_indices]
    test_indices = np.flatnonzero((test_fold >= 0) & np.any(example_mask, axis=1).take(test_fold))
    for row_slice, chunk in matrix[test_indices].iter_chunks():
        indices = test_indices[row_slice]
        distances[indices] = model.compute_distances(chunk).min(
            axis=1, where=example_mask[test_fold[indices]], initial=np.inf
        )
    lower, upper = np.quantile(distances[test_indices], [0.25, 0.75])
    threshold = max(float(upper + 1.5 * (upper - lower)), 1.0)
    return replace(model, threshold=threshold), distances / np.float32(threshold)
