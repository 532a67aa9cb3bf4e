"""Classification of cells as built-up, from the features of one source."""

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel

from geoliv.core.grid import Array
from geoliv.features.matrix import FeatureMatrix


class BuiltUpRule(BaseModel):
    """A cell is built-up if ``features @ weights + bias`` is positive."""

    source: str
    weights: tuple[float, ...]
    """For the first features of ``source``; the others have no weight."""
    bias: float


def classify_built_up(rules: Sequence[BuiltUpRule], features: FeatureMatrix) -> Array:
    """Return 1 or 0 for each row, by the first of ``rules`` whose source it has; else NaN."""
    margin = np.full(len(features.array), np.nan)
    for rule in rules:
        rule_margin = features[rule.source][:, : len(rule.weights)] @ rule.weights + rule.bias
        margin = np.where(np.isnan(margin), rule_margin, margin)
    return np.heaviside(margin, 0).astype(np.float32)
