"""The files of ``predict-grid`` that present the map: rasters, layers, project and report."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import geopandas as gpd
import pandas as pd

from geoliv.analysis.deliverable import list_deliverable_files, write_deliverable
from geoliv.analysis.summaries import SUMMARY_WORKBOOK
from geoliv.analysis.zone_input import read_zones
from geoliv.features.photos.selection import PhotoSelection
from geoliv.outputs.background import BACKGROUND_NAME, write_background
from geoliv.outputs.map_layers import build_map_layers, build_prediction_map
from geoliv.outputs.maps import raster_to_geopackage, write_cells, write_raster
from geoliv.outputs.photos import EXCLUDED_PHOTOS_NAME, build_photo_points, write_excluded_photos
from geoliv.outputs.qgis import Layer
from geoliv.outputs.report import Document, Source
from geoliv.outputs.styles import Style
from geoliv.outputs.thematic_map import ThematicMap
from geoliv.spatial.rasters import get_display_name
from geoliv.spatial.writers import write_layer
from geoliv.workflow.dataset import LocalDataset
from geoliv.workflow.input_loading import Inputs
from geoliv.workflow.run import Run

RASTER_NAME, GEOPACKAGE_NAME = "prediction.tif", "prediction.gpkg"

_MAX_VISIBLE_POLYGONS = 250_000
"""QGIS takes several seconds to draw more, so the project then shows the raster."""


class TargetMap(NamedTuple):
    """The map of one target."""

    directory_name: str
    """The subdirectory of its own files; empty if the run has only this target."""
    cells: pd.DataFrame
    metrics: dict[str, Any]


def list_map_outputs(dataset: LocalDataset, target_directories: list[str]) -> list[str]:
    """Return the file names that `write_map_outputs` may write for ``dataset``."""
    names = list_deliverable_files(dataset.config.zones is not None)
    if any(target_directories):
        names += [*target_directories, SUMMARY_WORKBOOK]
    else:
        names += [RASTER_NAME, GEOPACKAGE_NAME, "prediction.qml"]
    names += [EXCLUDED_PHOTOS_NAME] if dataset.config.photos else []
    return names + ([BACKGROUND_NAME] if dataset.config.imagery else [])


def load_zones(inputs: Inputs) -> gpd.GeoDataFrame | None:
    """Return `read_zones` for the dataset's zones, if any. Raise `InputError` if unusable."""
    config = inputs.dataset.config
    return (
        read_zones(config.zones, inputs.grid, inputs.cells, config.scores) if config.zones else None
    )


def write_map_outputs(
    directory: Path,
    run: Run,
    inputs: Inputs,
    maps: list[TargetMap],
    selection: PhotoSelection | None,
    zones: gpd.GeoDataFrame | None,
) -> None:
    """Write ``maps`` into ``directory``, whose files then become those of ``run``.

    ``selection`` adds the street photos, and ``zones`` is the result of `load_zones`.
    """
    predictions = [
        build_prediction_map(inputs.grid, m.cells, m.metrics, m.directory_name) for m in maps
    ]
    layers: list[Layer] = []
    for prediction in predictions:
        _write_prediction(directory / prediction.directory_name, prediction, run.tags)
        layers += _list_cell_layers(prediction, is_visible=prediction is predictions[0])
    if selection:
        write_excluded_photos(directory, selection.photos)
        points = build_photo_points(selection.photos, run.output_directory)
        path = predictions[0].get_path(GEOPACKAGE_NAME)
        write_layer(directory / path, "photos", points, run.tags)
        by_status = Style.from_categories(points["status"])
        layers.insert(0, Layer("Street photos", path, "photos", by_status, visible=False))
    tiles = inputs.files.tiles or []
    layers += write_background(directory, run.output_directory, tiles)
    name = inputs.dataset.name.replace("_", " ")
    sources = list(_list_sources(inputs.dataset, maps[0].metrics))
    document = Document("report.html", name[:1].upper() + name[1:], sources, tiles)
    write_deliverable(directory, document, predictions, layers, zones)


def _write_prediction(directory: Path, prediction: ThematicMap, tags: dict[str, str]) -> None:
    directory.mkdir(exist_ok=True)
    grid, cells, geopackage = prediction.grid, prediction.cells, directory / GEOPACKAGE_NAME
    write_raster(directory / RASTER_NAME, grid, cells, "prediction", tags, prediction.style)
    raster_to_geopackage(directory / RASTER_NAME, geopackage)
    write_cells(geopackage, "cells", grid, cells, tags)


def _list_sources(dataset: LocalDataset, metrics: Mapping[str, Any]) -> Iterator[Source]:
    """Yield the inputs that were fetched, and then the local files that the run used."""
    records = metrics.get("sources", ())
    yield from map(Source.from_provenance, records)
    uses_scores = "model" not in metrics or "test" in metrics
    for key in [*metrics["inputs"], *["scores"] * uses_scores, "zones"]:
        section = getattr(dataset.config, key) if key in type(dataset.config).model_fields else None
        specs = section if isinstance(section, tuple) else [section] if section else []
        if len(specs) > sum(record["input"] == key for record in records):
            locations = specs[0].path if key == "imagery" else [spec.path for spec in specs]
            year = getattr(section, "year", None) if key == "scores" else None
            kind = "Synthetic files" if dataset.config.synthetic else "Files"
            yield Source(
                key.capitalize() + (f", {year}" if year else ""),
                f"{kind} supplied by the analyst",
                ", ".join(get_display_name(str(location)) for location in locations),
            )


def _list_cell_layers(prediction: ThematicMap, is_visible: bool) -> Iterator[Layer]:
    shows_raster = len(prediction.cells) > _MAX_VISIBLE_POLYGONS
    prefix = f"{prediction.name}: " if prediction.directory_name else ""
    geopackage, raster = prediction.get_path(GEOPACKAGE_NAME), prediction.get_path(RASTER_NAME)
    for column, (title, style) in build_map_layers(prediction).items():
        group = "Scores" if column in ("prediction", "filled", "observed") else "How far to trust"
        group, visible = prefix + group, is_visible and column == "prediction"
        yield Layer(title, geopackage, "cells", style, group, visible and not shows_raster, 0.8)
        if column == "prediction":
            yield Layer(
                f"{title}, raster", raster, None, style, group, visible and shows_raster, 0.8
            )
