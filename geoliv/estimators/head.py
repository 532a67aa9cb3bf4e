"""The interface of a head: the regression from features to scores."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from geoliv.core.grid import Array
from geoliv.evaluation.folds import Folds
from geoliv.execution.context import ExecutionContext
from geoliv.features.feature_set import FeatureSet
from geoliv.features.matrix import FeatureMatrix

type Predictor = Callable[[Array], Array]
"""A function from float32 ``(cell, feature)`` features to one score for each cell."""


@dataclass(frozen=True)
class TrainingInputs:
    """The scored cells that a head learns from."""

    features: FeatureSet
    """``features.compute_matrix(context)`` gives one row for each scored cell."""
    targets: pd.DataFrame
    """The ``col``, ``row`` and ``observed`` score of each cell."""
    folds: Folds
    """``folds.train_mask[fold]`` selects the cells that each fold may learn from."""
    checkpoint: Path
    """A cache path, unique to these inputs, for the state of an interrupted training."""


@dataclass(frozen=True)
class FitResult:
    """A fitted head, and the predictions from which it is evaluated."""

    predictor: bytes | Predictor
    """The final head: a serialised ONNX graph, or else a function, which can't be saved."""
    fold_predictions: Array
    """Shape ``(fold, cell)``: each fold's prediction of every cell; NaN if it lacks inputs."""
    features: FeatureMatrix
    """The features of the scored cells, from the final encoders."""
    details: dict[str, Any] = field(default_factory=dict)
    """JSON values to add to ``metrics.json``."""
    encoders: dict[str, bytes] = field(default_factory=dict)
    """The ONNX graph of each encoder that was trained, by its file stem in the model."""
    fold_predictors: Sequence[Predictor | None] = ()
    """The function behind each row of `fold_predictions`, or None; empty if the head has none."""


class Head(ABC):
    """A way to fit scores to features. Pass an instance of a subclass as ``head=``."""

    name: str = "custom"
    """The name that the model's card records."""

    @abstractmethod
    def fit(self, inputs: TrainingInputs, context: ExecutionContext) -> FitResult:
        """Fit once for each fold of ``inputs``, on its training cells alone, and once for use."""

    def compute_cache_key(self) -> str | None:
        """Return a key of all settings that affect `fit`, or None to fit again on every run."""
        return None
