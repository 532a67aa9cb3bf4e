"""Evaluation of the model and its baseline under each hold-out scheme."""

import logging
from pathlib import Path
from typing import Any

import pandas as pd

from geoliv.core.errors import InputError
from geoliv.core.grid import Array
from geoliv.execution.context import ExecutionContext
from geoliv.perception.cross_validation import (
    MIN_TRAINING_SIZE,
    Fold,
    build_photo_folds,
    build_vote_folds,
    compute_pooled_metrics,
    predict_baseline,
    split_blocks,
    split_photos,
)
from geoliv.perception.geography import project_to_metres
from geoliv.perception.inputs import TableSource, load_judged_photos, load_votes
from geoliv.perception.options import PerceptionOptions
from geoliv.perception.ratings import Judgements, read_photo_column
from geoliv.perception.training import ModelFitter
from geoliv.perception.votes import Votes
from geoliv.spatial.staging import stage_input

log = logging.getLogger(__name__)

_MAX_FOLD_COUNT = 100


def evaluate_judgements(
    source: TableSource,
    test_source: TableSource | None,
    fold_column: str | None,
    options: PerceptionOptions,
    context: ExecutionContext,
    temporary_directory: Path,
) -> dict[str, Any]:
    """Return the content of ``metrics.json``.

    Parameters
    ----------
    source
        The votes or ratings.
    test_source
        Votes to test on, instead of cross-validating.
    fold_column
        The column that assigns photos to folds; by default the assignment is random.
    options, context
        The validated options, and the resources of the run.
    temporary_directory
        Receives fine-tuned encoders.
    """
    if test_source is not None and (options.rating or fold_column):
        raise InputError("--test needs training votes and no folds. Omit --rating and --folds.")
    judged = load_judged_photos(source, options, context, test_source)
    ids, judgements = pd.Index(judged.photos["id"]), judged.judgements
    test_votes: Judgements | None = None
    if test_source is not None:
        test_options = options.model_copy(update={"question": judged.question})
        test_votes = load_votes(test_source, ids, test_options, context, "test").votes
    labels = _read_fold_labels(source, fold_column, ids, options, context) if fold_column else None

    fitter = None
    if judged.photos["path"].notna().any():
        test_mask = None if test_votes is None else test_votes.count_by_photo() > 0
        fitter = ModelFitter.from_photos(judged, options, context, temporary_directory, test_mask)
        collection, judgements = fitter.collection, fitter.judgements
        coordinates = collection.coordinates
        if test_votes is not None:
            test_votes = collection.reindex_judgements(test_votes)
        if labels is not None:
            labels = labels.groupby(collection.image_indices).first()
            labels = labels.reindex(collection.images.index)
    else:
        log.warning("No photo files are listed, so only the baseline is evaluated.")
        coordinates = project_to_metres(judged.photos.geometry)

    if test_votes is not None:
        schemes = {"given votes": [Fold(judgements, test_votes)]}
    else:
        schemes = {"votes": build_vote_folds(judgements)} if isinstance(judgements, Votes) else {}
        schemes["photos"] = build_photo_folds(judgements, split_photos(judgements, labels))
        schemes["places"] = build_photo_folds(judgements, split_blocks(judgements, coordinates))
    if not any(schemes.values()):
        raise InputError(
            f"No fold has {MIN_TRAINING_SIZE} training votes or ratings and a non-empty test set. "
            "Collect more, or give --folds a column with several folds."
        )
    return {
        "question": judged.question,
        "recipe": options.recipe,
        "simulated_votes_per_photo": options.simulate_votes,
        "folds": fold_column,
        "held_out": {
            name: _evaluate_scheme(name, folds, fitter, coordinates, context) if folds else None
            for name, folds in schemes.items()
        },
    }


def _read_fold_labels(
    source: TableSource,
    column: str,
    ids: pd.Index,
    options: PerceptionOptions,
    context: ExecutionContext,
) -> pd.Series:
    """Return each listed photo's fold label, from the table of ratings or else of photos."""
    table, name = (source, "ratings") if options.rating else (options.photos, "photos")
    if table is None or (path := stage_input(table, name, context.cache)).is_dir():
        raise InputError("--folds names a column of the photo table. Give that with --photos.")
    labels = read_photo_column(path, column, ids, numeric=False, skip_invalid=options.skip_invalid)
    labels = labels.groupby(level=0).first().reindex(range(len(ids)))
    if labels.nunique() > _MAX_FOLD_COUNT:
        raise InputError(
            f"Column {column!r} has {labels.nunique():,} distinct values, and the limit is "
            f"{_MAX_FOLD_COUNT} folds. Select another column."
        )
    return labels


def _evaluate_scheme(
    name: str,
    folds: list[Fold],
    fitter: ModelFitter | None,
    coordinates: Array,
    context: ExecutionContext,
) -> dict[str, Any]:
    model_predictions, baseline_predictions = [], []
    with context.track_progress(f"Evaluating on held-out {name}", len(folds)) as advance:
        for fold in folds:
            if fitter:
                model_predictions.append(_predict_fold(fitter, fold))
            baseline_predictions.append(predict_baseline(fold, coordinates))
            advance(1)
    model_metrics = None
    if fitter:
        model_metrics = compute_pooled_metrics(folds, model_predictions)
        if fitter.options.simulate_votes:
            model_metrics["rmse"] = None  # The scores aren't in the unit of the ratings.
    baseline_metrics = compute_pooled_metrics(folds, baseline_predictions)
    return {"n_folds": len(folds), "model": model_metrics, "baseline": baseline_metrics}


def _predict_fold(fitter: ModelFitter, fold: Fold) -> Array:
    result = fitter.fit(fold.train)
    if isinstance(fold.test, Votes):
        return result.head.predict_preferences(result.features, fold.test)
    test_mask = fold.test.count_by_photo() > 0
    coordinates = fitter.collection.coordinates[test_mask]
    return result.head.predict_scores(result.features[test_mask], coordinates)
