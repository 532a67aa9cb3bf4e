"""Trained heads, which map photo features to preferences and scores without torch.

The field names of both classes are the array names in a saved model's ``head.npz``.
"""

from dataclasses import dataclass, replace

import numpy as np

from geoliv.core.grid import Array
from geoliv.perception.counters import compute_positive_percent
from geoliv.perception.likelihood import compute_win_percent
from geoliv.perception.synthetic_votes import classify_outcomes, generate_pairs
from geoliv.perception.votes import Votes

type PerceptionHead = LinearScorer | PairClassifier

_BATCH_SIZE = 4096


@dataclass(frozen=True)
class LinearScorer:
    """A linear score for each photo, so swapping a vote's sides can't change its outcome."""

    weights: Array
    bias: float
    margin: float = np.nan
    """The tie margin in log-odds if it was trained on votes, or NaN if on ratings."""
    low: float = 0.0
    high: float = 100.0

    def predict_linear(self, features: Array) -> Array:
        """Map ``features`` to log-odds against the mean training photo, or to unclipped ratings."""
        return features @ self.weights + self.bias

    def predict_preferences(self, features: Array, votes: Votes) -> Array:
        """Return, for each of ``votes``, a value that is positive if it prefers the left photo."""
        return votes.compute_differences(self.predict_linear(features))

    def predict_scores(self, features: Array, coordinates: Array) -> Array:
        """Map each row of ``features`` to a score in [low, high]. ``coordinates`` is unused."""
        linear = self.predict_linear(features).astype(float)
        if np.isnan(self.margin):
            return np.clip(linear, self.low, self.high)
        return compute_win_percent(linear, self.margin)


@dataclass(frozen=True)
class PairClassifier:
    """The paper's three-layer network on the concatenated, standardised features of two photos."""

    mean: Array
    spread: Array
    """Each feature's standard deviation."""
    first: Array
    """The first layer's weights, with its biases as the last row; likewise the other layers."""
    second: Array
    last: Array
    low: float = 0.0
    high: float = 100.0

    def predict_preferences(self, features: Array, votes: Votes) -> Array:
        """Return, for each of ``votes``, the left photo's win probability minus the right's."""
        standardised = (features - self.mean) / self.spread
        preferences = np.empty(len(votes))
        for start in range(0, len(votes), _BATCH_SIZE):
            batch = slice(start, start + _BATCH_SIZE)
            values = np.hstack([standardised[votes.left[batch]], standardised[votes.right[batch]]])
            for layer in (self.first, self.second):
                values = np.maximum(values @ layer[:-1] + layer[-1], 0)
            left_logits, right_logits = (values @ self.last[:-1] + self.last[-1]).T
            preferences[batch] = np.tanh((left_logits - right_logits) / 2)
        return preferences

    def predict_scores(self, features: Array, coordinates: Array) -> Array:
        """Return each photo's positive percentage in synthetic votes, paired by ``coordinates``.

        A score therefore depends on the other rows of ``features``.
        """
        pairs = generate_pairs(coordinates, np.random.default_rng(0))
        codes = classify_outcomes(self.predict_preferences(features, pairs))
        return compute_positive_percent(replace(pairs, code=codes))


def compute_standardisation(features: Array) -> tuple[Array, Array]:
    """Return each column's mean and standard deviation over the rows of ``features``.

    A constant column gets an infinite deviation, so that it standardises to 0.
    """
    std = features.std(axis=0, dtype=float)
    std[std <= 1e-6 * std.max()] = np.inf
    return features.mean(axis=0, dtype=float).astype(np.float32), std.astype(np.float32)
