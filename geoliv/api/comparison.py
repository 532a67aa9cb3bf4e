"""The ``compare`` command."""

from dataclasses import replace
from pathlib import Path

import geopandas as gpd
import pandas as pd

from geoliv.analysis.change import compute_change
from geoliv.analysis.deliverable import list_deliverable_files, write_deliverable
from geoliv.analysis.results import RunResults
from geoliv.analysis.summaries import SUMMARY_WORKBOOK
from geoliv.analysis.zone_input import read_zones
from geoliv.config.inputs import ZonesSpec
from geoliv.core.errors import InputError, format_list
from geoliv.estimators.persistence import load_models
from geoliv.execution.cache import Cache
from geoliv.outputs.derived_maps import CHANGE_GEOPACKAGE, build_change_map
from geoliv.outputs.layouts import BORDERS_NAME
from geoliv.outputs.map_layers import format_title, get_evaluation
from geoliv.outputs.maps import build_cell_layer, format_tags, write_cells
from geoliv.outputs.output_directory import publish_outputs, validate_output_directory
from geoliv.outputs.qgis import PROJECT_NAME, Layer
from geoliv.outputs.report import Document, Source
from geoliv.outputs.thematic_map import ThematicMap, stack_targets
from geoliv.spatial.staging import stage_input
from geoliv.spatial.tables import normalise_column_name

_MIN_THRESHOLD_FRACTION = 0.25
"""The minimum detection threshold, as a fraction of the model's held-out RMSE."""


def compare(
    a: str | Path | pd.DataFrame,
    b: str | Path | pd.DataFrame,
    *,
    out: str | Path | None = None,
    zones: str | Path | gpd.GeoDataFrame | None = None,
) -> gpd.GeoDataFrame:
    """Map the change between two runs, and write ``change.gpkg``, a project and a report.

    Parameters
    ----------
    a, b
        The earlier and the later run: output directories of `predict_grid`, subdirectories of
        one target, or the tables that it returned. Every target that they share is compared.
    out
        The output directory. By default, a sibling of that of ``b``.
    zones
        Polygons to summarise the change by. By default, the zones of ``b`` or ``a``, if any.

    Returns
    -------
    geopandas.GeoDataFrame
        The cells of both runs, with ``before``, ``after``, ``change`` and ``status``. The ``attrs``
        hold the ``shift`` that is subtracted from ``change``, the detection threshold ``noise``,
        both in score units, and the GeoPackage's ``path``. With several targets it has a row for
        each ``target`` and cell, ``attrs["targets"]`` has those values, and the path is the
        project's.

    Raises
    ------
    InputError
        If the runs differ in grid or target, or share fewer than 100 usable cells.
    OutputError
        If ``out`` is not writable or contains a comparison of other datasets.
    """
    before, after = runs = RunResults.read(a), RunResults.read(b)
    pairs = _pair_targets(before, after)
    directory = (
        Path(out).expanduser() if out else after.get_sibling_directory(f"since-{before.name}")
    )
    dataset = " and ".join(sorted({run.dataset_identity for run in runs}))
    borders = (path for run in (after, before) if (path := run.directory / BORDERS_NAME).exists())
    zones = next(borders, None) if zones is None else zones
    names = [later.directory_name or CHANGE_GEOPACKAGE for _, later in pairs]
    names += list_deliverable_files(zones is not None) + [SUMMARY_WORKBOOK] * (len(pairs) > 1)
    validate_output_directory(directory, "compare", names, dataset)

    maps, layers = [], {}
    for earlier, later in pairs:
        caveats = [*dict.fromkeys([*earlier.metadata["caveats"], *later.metadata["caveats"]])]
        if not _has_same_model(runs, earlier, later):
            caveats.append("by two models, which may differ where the place doesn't")
        title = f"Change in predicted {later.name} from {before.name} to {after.name}"
        rmse = max(get_evaluation(m.metrics)["cv"]["rmse"] for m in (earlier, later))
        cells, statistics = compute_change(
            earlier.cells, later.cells, _MIN_THRESHOLD_FRACTION * rmse
        )
        metadata = {
            "title": format_title(title, caveats),
            "caveats": caveats,
            "run_id": f"{earlier.metadata['run_id']} to {later.metadata['run_id']}",
            "runs": [earlier.metadata, later.metadata],
            "cells": cells["status"].value_counts().to_dict(),
            "column": later.metadata["column"],
            "name": later.name,
            "meaning": later.meaning.model_dump(mode="json", exclude={"breaks"}),
            **statistics,
        }
        change_map = build_change_map(later.grid, cells, format_tags(metadata))
        maps.append(replace(change_map, directory_name=later.directory_name))
        layers[later.metadata["column"]] = layer = build_cell_layer(later.grid, cells)
        layer.attrs = metadata

    if zones is not None:
        spec = ZonesSpec(path=stage_input(zones, "zones", Cache.from_directory(None)))
        zones = read_zones(spec, maps[0].grid, maps[0].cells)
    records = (record for m in pairs[0] for record in m.metrics.get("sources", ()))
    sources = [Source("Maps", f"The geoliv runs {before.name} and {after.name}")]
    sources += dict.fromkeys(map(Source.from_provenance, records))
    document = Document("change.html", f"Change from {before.name} to {after.name}", sources)
    with publish_outputs(directory, "compare", dataset) as staging_directory:
        project_layers = [_write_change(staging_directory, m, m is maps[0]) for m in maps]
        write_deliverable(staging_directory, document, maps, project_layers, zones)
    result = stack_targets(layers)
    result.attrs["path"] = str(directory / (CHANGE_GEOPACKAGE if len(maps) == 1 else PROJECT_NAME))
    result.attrs["run_id"] = maps[0].metadata["run_id"]
    return result


def _write_change(directory: Path, change_map: ThematicMap, is_visible: bool) -> Layer:
    (directory / change_map.directory_name).mkdir(exist_ok=True)
    path, tags = change_map.get_path(CHANGE_GEOPACKAGE), format_tags(change_map.metadata)
    write_cells(directory / path, "change", change_map.grid, change_map.cells, tags)
    return Layer(change_map.title, path, "change", change_map.style, visible=is_visible)


def _pair_targets(before: RunResults, after: RunResults) -> list[tuple[ThematicMap, ThematicMap]]:
    """Return the earlier and the later map of each target that both runs predict."""
    run_names = f"{before.name} and {after.name}"
    for run in (before, after):
        if not run.maps[0].metrics:
            raise InputError(f"{run.name} is not a prediction. Pass two runs of predict-grid.")
    if before.maps[0].grid != after.maps[0].grid:
        raise InputError(
            f"{run_names} are on different grids: {before.maps[0].grid}, and {after.maps[0].grid}. "
            "Set the same `grid:` in both datasets, and rerun predict-grid."
        )
    earlier, later = (
        {normalise_column_name(m.metadata["column"] or "unnamed"): m for m in run.maps}
        for run in (before, after)
    )
    if not (pairs := [(earlier[target], m) for target, m in later.items() if target in earlier]):
        raise InputError(
            f"{run_names} predict different scores: {format_list(earlier)} and "
            f"{format_list(later)}. Rerun the second with --model set to the first."
        )
    return pairs if len(pairs) > 1 else [(pairs[0][0], replace(pairs[0][1], directory_name=""))]


def _has_same_model(runs: tuple[RunResults, RunResults], *maps: ThematicMap) -> bool:
    """Return whether both ``maps`` are known to use one model. An unsaved one can't be compared."""
    origins = [(get_evaluation(m.metrics)["run_id"], m.metrics.get("calibration")) for m in maps]
    if origins[0] == origins[1]:
        return True
    directories = [run.directory / "model" for run in runs]
    if not all((directory / "card.json").exists() for directory in directories):
        return False
    first, second = (
        [
            (model.card.graphs, model.card.calibration)
            for model in load_models(directory)
            if model.card.column == thematic_map.metadata["column"]
        ]
        for directory, thematic_map in zip(directories, maps, strict=True)
    )
    return first == second
