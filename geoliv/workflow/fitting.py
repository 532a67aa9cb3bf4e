"""Fitting and calibration of a head, through the cache."""

import json
import uuid
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from geoliv.core.errors import InputError
from geoliv.core.grid import Array
from geoliv.estimators.head import Head, Predictor, TrainingInputs
from geoliv.estimators.persistence import pack_examples
from geoliv.evaluation.folds import Folds
from geoliv.execution.cache import compute_cache_key
from geoliv.execution.context import ExecutionContext
from geoliv.features.feature_set import FeatureSet
from geoliv.features.photos.source import count_views
from geoliv.workflow.sources import find_photo_selection


class CalibratedFit(NamedTuple):
    """The cacheable outcome of fitting and calibrating a head."""

    files: dict[str, bytes]
    """``examples``, and by stem the graphs of the head and of any trained encoder."""
    held_out: Array
    card_fields: dict[str, Any]
    predictor: Predictor | None = None
    """The head, if it has no graph."""

    def write(self, path: Path) -> None:
        """Store the fit as an ``.npz`` file."""
        arrays: dict[str, Any] = {k: np.frombuffer(v, np.uint8) for k, v in self.files.items()}
        np.savez(path, held_out=self.held_out, card=json.dumps(self.card_fields), **arrays)

    @classmethod
    def read(cls, path: Path) -> CalibratedFit:
        """Load what `write` stored."""
        with np.load(path) as stored:
            arrays = dict(stored)
        held_out, card_fields = arrays.pop("held_out"), json.loads(arrays.pop("card").item())
        return cls({name: array.tobytes() for name, array in arrays.items()}, held_out, card_fields)


def fit_head(
    head: Head, features: FeatureSet, table: pd.DataFrame, folds: Folds, context: ExecutionContext
) -> CalibratedFit:
    """Fit ``head`` to the scores in ``table`` and calibrate it, unless the cache has the result."""
    head_key = head.compute_cache_key()
    key = compute_cache_key(
        head_key or uuid.uuid4().hex, features.compute_cache_key(), table, folds, context.device
    )
    path = context.cache.get_path("fits", key, ".npz")
    if path.exists():
        return CalibratedFit.read(path)
    checkpoint = context.cache.get_path("checkpoints", key, ".pt")
    fit = _fit_and_calibrate(head, TrainingInputs(features, table, folds, checkpoint), context)
    if head_key and fit.predictor is None:
        context.cache.ensure_file("fits", key, ".npz", fit.write)
    checkpoint.unlink(missing_ok=True)
    return fit


def _fit_and_calibrate(
    head: Head, inputs: TrainingInputs, context: ExecutionContext
) -> CalibratedFit:
    from geoliv.evaluation.calibration import calibrate_predictions
    from geoliv.evaluation.metrics import select_held_out

    result, folds = head.fit(inputs, context), inputs.folds
    if (shape := np.shape(result.fold_predictions)) != folds.train_mask.shape:
        raise InputError(
            f"Head {head.name!r} returned fold_predictions of shape {shape}. Return the shape "
            f"(fold, cell), which is {folds.train_mask.shape}."
        )
    context.raise_if_cancelled()
    selection = find_photo_selection(list(inputs.features.sources.values()))
    metrics, intervals, applicability = calibrate_predictions(
        inputs.features.grid,
        inputs.targets,
        folds,
        result.features,
        result.fold_predictions,
        result.fold_predictors,
        count_views(selection, inputs.targets) if selection else None,
    )
    fields = {"evaluation": metrics | result.details, "intervals": intervals.model_dump()}
    fields = json.loads(json.dumps(fields))  # The same types as a fit that is read from the cache.
    files = result.encoders | {"examples": pack_examples(applicability)}
    held_out = select_held_out(result.fold_predictions, folds)
    if isinstance(result.predictor, bytes):
        return CalibratedFit(files | {"head": result.predictor}, held_out, fields)
    return CalibratedFit(files, held_out, fields, result.predictor)
