"""A trained perception model, and its directory: an ONNX encoder, NumPy arrays and a JSON card."""

import shutil
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, NonNegativeInt

from geoliv.config.options import Recipe
from geoliv.core.files import compute_sha256
from geoliv.core.grid import Array
from geoliv.encoders.onnx_model import OnnxModel
from geoliv.estimators.model_directory import (
    CARD_NAME,
    read_card,
    translate_load_errors,
    verify_files,
    write_card,
)
from geoliv.evaluation.applicability import Applicability
from geoliv.evaluation.intervals import Intervals
from geoliv.perception.heads import LinearScorer, PairClassifier, PerceptionHead
from geoliv.perception.likelihood import compute_win_percent

_FORMAT = 1
_ENCODER_NAME, _HEAD_NAME, _APPLICABILITY_NAME = "encoder.onnx", "head.npz", "applicability.npz"
_HASHED_NAMES = _ENCODER_NAME, _HEAD_NAME, _APPLICABILITY_NAME
MODEL_FILE_NAMES = CARD_NAME, *_HASHED_NAMES


class PerceptionCard(BaseModel):
    """The content of ``card.json``."""

    kind: Literal["perception"] = "perception"
    format: int = _FORMAT
    geoliv: str
    recipe: Recipe
    question: str | None
    learned_from: Literal["votes", "simulated votes", "ratings"]
    n_examples: int
    n_photos: int
    encoder: str
    fine_tuned_epochs: NonNegativeInt
    min_descriptors: NonNegativeInt
    scale: str
    """The meaning of a score, for legends."""
    test: dict[str, Any] | None = None
    """The paper recipe's metrics on its test split."""
    intervals: Intervals | None
    calibration: dict[str, str | float | None]
    """The metrics of a `PhotoCalibration`."""
    sha256: dict[str, str] = {}


@dataclass(frozen=True)
class PerceptionModel:
    """Everything that scoring photos needs."""

    card: PerceptionCard
    encoder: OnnxModel
    head: PerceptionHead
    applicability: Applicability

    def predict(self, features: Array, coordinates: Array) -> dict[str, Array]:
        """Return ``score``, ``lower``, ``upper`` and ``dissimilarity`` per row of ``features``.

        ``coordinates`` are the photos' positions in metres. Uncalibrated bounds are NaN.
        """
        head, intervals = self.head, self.card.intervals
        scores = head.predict_scores(features, coordinates)
        dissimilarity = self.applicability(features)
        if intervals is None:
            lower, upper = np.full((2, len(scores)), np.nan)
        elif isinstance(head, LinearScorer) and np.isfinite(head.margin):
            log_odds_bounds = intervals(head.predict_linear(features).astype(float), dissimilarity)
            lower, upper = compute_win_percent(np.array(log_odds_bounds), head.margin)
        else:
            lower, upper = np.clip(intervals(scores, dissimilarity), head.low, head.high)
        return {"score": scores, "lower": lower, "upper": upper, "dissimilarity": dissimilarity}

    def save(self, directory: Path) -> None:
        """Write the `MODEL_FILE_NAMES` into ``directory``."""
        shutil.copyfile(self.encoder.path, directory / _ENCODER_NAME)
        np.savez(directory / _HEAD_NAME, **asdict(self.head))
        arrays = self.applicability.to_arrays()
        np.savez(directory / _APPLICABILITY_NAME, allow_pickle=False, **arrays)
        digests = {name: compute_sha256(directory / name) for name in _HASHED_NAMES}
        write_card(directory, self.card.model_copy(update={"sha256": digests}))


def load_model(directory: Path, device: str) -> PerceptionModel:
    """Load the model in ``directory``, with its encoder on the resolved ``device``.

    Raises
    ------
    InputError
        If a file is missing or corrupt, or the format is newer than this release.
    """
    with translate_load_errors(directory, "perception model", "perception train"):
        card = read_card(directory, PerceptionCard, _FORMAT)
        verify_files(directory, {name: card.sha256[name] for name in _HASHED_NAMES})
        with np.load(directory / _HEAD_NAME, allow_pickle=False) as arrays:
            head_type = PairClassifier if card.recipe == "paper" else LinearScorer
            head = head_type(**{name: values[()] for name, values in arrays.items()})
        with np.load(directory / _APPLICABILITY_NAME, allow_pickle=False) as arrays:
            applicability = Applicability.from_arrays(arrays)
    encoder = OnnxModel((directory / _ENCODER_NAME).absolute(), card.sha256[_ENCODER_NAME], device)
    return PerceptionModel(card, encoder, head, applicability)
