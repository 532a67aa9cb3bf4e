"""``predict-grid``, ``train`` and ``evaluate``."""

import json
import logging
from pathlib import Path
from typing import Any

import geopandas as gpd
import pandas as pd

from geoliv.core.errors import InputError
from geoliv.estimators.persistence import Model, save_models
from geoliv.execution.context import ExecutionContext
from geoliv.features.photos.selection import PhotoSelection
from geoliv.outputs.maps import build_cell_layer
from geoliv.outputs.qgis import PROJECT_NAME
from geoliv.outputs.thematic_map import stack_targets
from geoliv.workflow.input_loading import load_inputs
from geoliv.workflow.map_outputs import (
    GEOPACKAGE_NAME,
    TargetMap,
    list_map_outputs,
    load_zones,
    write_map_outputs,
)
from geoliv.workflow.prediction import attach_scores, predict_cells
from geoliv.workflow.request import DatasetLike, Request, resolve_request
from geoliv.workflow.run import Run, list_target_directories
from geoliv.workflow.sources import find_photo_selection, restore_sources
from geoliv.workflow.target_models import TargetModel, obtain_models

log = logging.getLogger(__name__)

_METRICS_NAME, _MODEL_NAME = "metrics.json", "model"


def predict_grid(
    dataset: DatasetLike = None,
    *,
    out: str | Path | None = None,
    model: str | Path | None = None,
    geometry: bool = True,
    **options: Any,
) -> pd.DataFrame:
    """Train, evaluate and map; or, with a saved ``model``, only map.

    Parameters
    ----------
    dataset
        The name of a dataset in the catalog, by default the catalog's default. Or a dict of
        catalog keys, in which a file may be a GeoDataFrame, a DataFrame or a DataArray.
    out
        The output directory; by default ``outputs/<dataset>``.
    model
        A model directory, or the output directory that contains one. If the dataset has scores,
        the model is tested on them, and with ``calibrate=True`` corrected.
    geometry
        If False, return a plain table with ``col`` and ``row`` instead of ``cell_id`` and the
        polygons, which take gigabytes for a country.
    **options
        The fields of `DatasetOptions`, such as ``catalog``, ``head``, ``workers`` and ``progress``.

    Returns
    -------
    geopandas.GeoDataFrame
        The layer ``cells`` of ``prediction.gpkg``, in the units of the scores. Its ``attrs`` are
        the content of ``metrics.json``, and the ``path`` of that GeoPackage. With several targets
        it has a row for each ``target`` and cell, and ``attrs["targets"]`` has their metrics.

    Raises
    ------
    GeolivError
        If an input, an option or the output directory is unusable, or the run is cancelled.
    """
    request, context = resolve_request(dataset, options, model)
    run = start_mapping_run(request, out)
    inputs = load_inputs(request.dataset, request.model, context)
    zones = load_zones(inputs)
    results, sources = obtain_models(request, inputs, run.id, context)

    models, selection = [result.model for result in results], find_photo_selection(sources)
    if maps_other_year := request.mapped_dataset is not request.dataset:
        inputs = load_inputs(request.mapped_dataset, None, context)
        sources = restore_sources(inputs, models[0], context, selection)
    predictions = predict_cells(models, sources, inputs.grid, inputs.cells, context)
    if predictions[0]["prediction"].isna().all():
        raise InputError(
            "No cell to be mapped has imagery: it is all blank or nodata there. Check the "
            "imagery in QGIS, and its `bands:` and `range:`."
        )
    # The residuals of one year say nothing about those of another.
    fill, maps = not (request.model or maps_other_year), []
    for result, predicted, name in zip(
        results, predictions, list_target_directories(request), strict=True
    ):
        cells = attach_scores(predicted, result.scored_cells, fill=fill)
        metrics = _build_metrics(run, result, selection)
        metrics |= {"cells": cells["status"].value_counts().to_dict()}
        maps.append(TargetMap(name, cells, metrics | {"model_saved": _are_saveable(models)}))

    with run.publish() as directory:
        write_map_outputs(directory, run, inputs, maps, selection, zones)
        metrics = _write_metrics(directory, run, {m.directory_name: m.metrics for m in maps})
        _save_models(directory, models)
        context.raise_if_cancelled()
    cells = stack_targets({m.metrics["column"]: m.cells for m in maps})
    layer = build_cell_layer(inputs.grid, cells) if geometry else cells
    layer.attrs = run.build_attrs(GEOPACKAGE_NAME if len(maps) == 1 else PROJECT_NAME, **metrics)
    return layer


def train(
    dataset: DatasetLike = None, *, out: str | Path | None = None, **options: Any
) -> gpd.GeoDataFrame:
    """Train and evaluate without mapping, and write ``model/`` and ``metrics.json``.

    Parameters
    ----------
    dataset, out, **options
        As for `predict_grid`.

    Returns
    -------
    geopandas.GeoDataFrame
        The scored cells: ``observed``, ``held_out``, ``residual`` and ``fold``. Its ``attrs`` are
        the metrics, and the ``path`` of the model.
    """
    request, context = resolve_request(dataset, options)
    return _run_training(request, "train", out, context)


def evaluate(
    dataset: DatasetLike = None,
    *,
    out: str | Path | None = None,
    model: str | Path | None = None,
    **options: Any,
) -> gpd.GeoDataFrame:
    """Measure accuracy on held-out cells, and write ``metrics.json``.

    Parameters
    ----------
    dataset, out, model, **options
        As for `predict_grid`. With ``calibrate``, the corrected model is written too.

    Returns
    -------
    geopandas.GeoDataFrame
        As for `train`, with the ``path`` of ``metrics.json``.
    """
    request, context = resolve_request(dataset, options, model, tests_model=True)
    return _run_training(request, "evaluate", out, context)


def start_mapping_run(request: Request, out: str | Path | None) -> Run:
    """Start a run of `predict_grid`. Raise `OutputError` if its files can't be written."""
    names = list_map_outputs(request.dataset, list_target_directories(request))
    return Run.start(request, "predict-grid", out, [*names, _METRICS_NAME, _MODEL_NAME])


def _run_training(
    request: Request, command: str, out: str | Path | None, context: ExecutionContext
) -> gpd.GeoDataFrame:
    directories, saves = list_target_directories(request), command == "train" or request.calibrate
    names = [*filter(None, directories), _METRICS_NAME, *([_MODEL_NAME] if saves else [])]
    run = Run.start(request, command, out, names)
    if request.model and not request.dataset.config.scores:
        raise request.dataset.build_missing_key_error("scores", ": there is nothing to test on")
    inputs = load_inputs(request.dataset, request.model, context)
    results, sources = obtain_models(request, inputs, run.id, context)
    if untested := [result for result in results if result.scored_cells is None]:
        raise InputError(untested[0].metrics["problems"][-1])
    models, selection = [result.model for result in results], find_photo_selection(sources)
    saved = {"model_saved": _are_saveable(models)} if saves else {}
    all_metrics = [_build_metrics(run, result, selection) | saved for result in results]
    with run.publish() as directory:
        metrics = _write_metrics(directory, run, dict(zip(directories, all_metrics, strict=True)))
        if saves:
            _save_models(directory, models)
    layer = build_cell_layer(
        inputs.grid, stack_targets({r.model.card.column: r.scored_cells for r in results})
    )
    layer.attrs = run.build_attrs(_MODEL_NAME if any(saved.values()) else _METRICS_NAME, **metrics)
    return layer


def _build_metrics(
    run: Run, result: TargetModel, selection: PhotoSelection | None
) -> dict[str, Any]:
    card = result.model.card
    metrics = run.metadata | {"recipe": card.recipe, "column": card.column, "year": card.year}
    metrics |= {
        "meaning": card.meaning.model_dump(mode="json"),
        "inputs": [*result.model.source_names],
    }
    return metrics | ({"photos": selection.counts} if selection else {}) | result.metrics


def _write_metrics(
    directory: Path, run: Run, by_directory: dict[str, dict[str, Any]]
) -> dict[str, Any]:
    """Write each target's metrics, and return those of the run, which hold them if several."""
    if "" not in by_directory:
        targets = {metrics["column"]: metrics for metrics in by_directory.values()}
        problems = dict.fromkeys(
            text for metrics in targets.values() for text in metrics["problems"]
        )
        by_directory = by_directory | {
            "": run.metadata | {"problems": [*problems], "targets": targets}
        }
    for name, metrics in by_directory.items():
        (directory / name).mkdir(exist_ok=True)
        (directory / name / _METRICS_NAME).write_text(json.dumps(metrics, indent=2) + "\n", "utf-8")
    return by_directory[""]


def _are_saveable(models: list[Model]) -> bool:
    return all(model.is_saveable for model in models)


def _save_models(directory: Path, models: list[Model]) -> None:
    if _are_saveable(models):
        save_models(models, directory / _MODEL_NAME)
    else:
        log.warning("The head can't be exported to ONNX, so no model was saved.")
