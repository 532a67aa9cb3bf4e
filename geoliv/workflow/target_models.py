"""The model of each target of a run: trained on the dataset, or saved and tested on it."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import pandas as pd

from geoliv.core.errors import InputError
from geoliv.estimators.persistence import Model
from geoliv.execution.context import ExecutionContext
from geoliv.features.source import FeatureSource
from geoliv.spatial.tables import normalise_column_name
from geoliv.workflow.built_up import restrict_polygon_scores
from geoliv.workflow.input_loading import Inputs
from geoliv.workflow.request import Request
from geoliv.workflow.sources import build_sources, find_photo_selection, restore_sources
from geoliv.workflow.targets import Targets, build_folds, load_targets
from geoliv.workflow.training import train_model
from geoliv.workflow.validation import inspect_targets, log_warnings, validate_inputs

log = logging.getLogger(__name__)


class TargetModel(NamedTuple):
    """One target's model, and what the dataset's scores show about it."""

    model: Model
    scored_cells: pd.DataFrame | None
    """``col``, ``row``, ``observed``, ``held_out``, ``residual`` and ``fold``, given scores."""
    metrics: dict[str, Any]
    """Its part of ``metrics.json``, with the warnings as ``problems``."""


def obtain_models(
    request: Request, inputs: Inputs, run_id: str, context: ExecutionContext
) -> tuple[list[TargetModel], list[FeatureSource]]:
    """Validate ``inputs``, and train a model of each target or test the saved ones.

    Returns
    -------
    target_models, sources
        The second are the `restore_sources` of ``inputs``, which all the models share.
    """
    if request.model:
        warnings = validate_inputs(inputs, request.model)
        sources = restore_sources(inputs, request.model, context)
        results = [
            _test_saved_model(request, model, inputs, sources, context) for model in request.models
        ]
    else:
        all_targets = [load_targets(inputs, context, column) for column in request.columns]
        for targets in all_targets:  # Too few scores must stop the run before any encoding.
            build_folds(inputs, targets, request.training)
        warnings = validate_inputs(inputs, None)
        sources = build_sources(inputs, request.training, context)
        results = [_train(request, inputs, sources, t, run_id, context) for t in all_targets]
        sources = restore_sources(inputs, results[0].model, context, find_photo_selection(sources))
    for result in results:
        result.metrics["problems"] = [*warnings, *result.metrics["problems"]]
    return results, sources


def _train(
    request: Request,
    inputs: Inputs,
    sources: Sequence[FeatureSource],
    targets: Targets,
    run_id: str,
    context: ExecutionContext,
) -> TargetModel:
    targets = restrict_polygon_scores(targets, inputs, request.training, context)
    folds = build_folds(inputs, targets, request.training)
    warnings = log_warnings(inspect_targets(inputs, targets))
    model, scored_cells = train_model(request, inputs, sources, targets, folds, run_id, context)
    return TargetModel(model, scored_cells, {"problems": warnings} | model.card.evaluation)


def _test_saved_model(
    request: Request,
    model: Model,
    inputs: Inputs,
    sources: Sequence[FeatureSource],
    context: ExecutionContext,
) -> TargetModel:
    card, spec, warnings = model.card, inputs.dataset.config.scores, []
    if inputs.dataset.config.mask:  # The dataset's mask replaces the model's own limit.
        model = replace(model, card=card.model_copy(update={"built_up_rules": ()}))
    # Its accuracy was measured elsewhere, so it must not pass for this map's.
    metrics: dict[str, Any] = {
        "model": {"run_id": card.run_id, "dataset": card.dataset, **card.evaluation}
    }
    if spec is None:
        if request.calibrate:
            raise inputs.dataset.build_missing_key_error("scores", ", or omit --calibrate")
        return TargetModel(model, None, metrics | {"problems": []})

    from geoliv.workflow.local_validation import validate_locally

    scored_cells = None
    try:
        column = _match_column(card.column, spec.columns, len(request.models))
        if normalise_column_name(column) != normalise_column_name(card.column):
            warnings.append(f"The model predicts {card.column!r}, and is tested on {column!r}.")
        targets = load_targets(inputs, context, column)
    except InputError as error:
        if request.calibrate:
            raise
        warnings.append(f"The model's accuracy here is unmeasured. {error}")
    else:
        model, scored_cells, local_metrics = validate_locally(
            model, sources, targets, context, calibrate=request.calibrate
        )
        metrics |= local_metrics
        warnings += targets.table.attrs["warnings"]
        if not local_metrics:
            warnings.append(
                f"Every score of {targets.file.name} lies in or beside the area that the model was "
                "trained on, so its accuracy is not measured again."
            )
    for warning in warnings:
        log.warning(warning)
    return TargetModel(model, scored_cells, metrics | {"problems": warnings})


def _match_column(
    target: str | None, columns: Sequence[str | None], target_count: int
) -> str | None:
    """Return the dataset's column of the same name, or its only one for a single target."""
    by_name = {normalise_column_name(column): column for column in columns}
    if normalise_column_name(target) in by_name:
        return by_name[normalise_column_name(target)]
    if target_count == len(columns) == 1:
        return columns[0]
    raise InputError(f"The scores have no column {target!r}. Add it to `column:`.")
