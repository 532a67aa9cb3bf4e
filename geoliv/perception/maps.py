"""Writers of scored photos and their cells: CSV, and GIS files with QGIS styles."""

from dataclasses import replace
from pathlib import Path

import geopandas as gpd
import pandas as pd

from geoliv.analysis.deliverable import write_deliverable
from geoliv.outputs.derived_maps import PERCEPTION_GEOPACKAGE
from geoliv.outputs.map_layers import format_title
from geoliv.outputs.maps import raster_to_geopackage, write_cells, write_raster
from geoliv.outputs.photos import get_relative_path
from geoliv.outputs.qgis import Layer, write_styles
from geoliv.outputs.report import Document, Source
from geoliv.outputs.styles import COLOUR_RAMPS, DEFAULT_RAMP, GREENS, UNFAMILIAR, Scale, Style
from geoliv.outputs.thematic_map import ThematicMap
from geoliv.perception.scoring import ScoredPhotos
from geoliv.spatial.crs import LONLAT
from geoliv.spatial.table_writers import write_csv
from geoliv.spatial.writers import write_layer

GEOPACKAGE_NAME, _RASTER_NAME = PERCEPTION_GEOPACKAGE, "perception.tif"
GIS_FILE_NAMES = GEOPACKAGE_NAME, _RASTER_NAME, "perception.qml"


def make_paths_relative(scored: ScoredPhotos, output_directory: Path) -> ScoredPhotos:
    """Return ``scored`` with each photo's ``path``, if any, relative to ``output_directory``."""
    if "path" not in scored.photos:
        return scored
    directory = output_directory.resolve()
    paths = scored.photos["path"].map(lambda p: get_relative_path(p, directory), na_action="ignore")
    return replace(scored, photos=scored.photos.assign(path=paths))


def write_photo_table(path: Path, photos: gpd.GeoDataFrame) -> None:
    """Write ``photos`` to the CSV file ``path``, with ``lat`` and ``lon`` if any has a position."""
    table, points = photos.drop(columns="geometry").round(6), photos.geometry.to_crs(LONLAT)
    if points.notna().any():
        table = table.assign(lat=points.y.round(7), lon=points.x.round(7))
    write_csv(path, table)


def write_photo_layer(directory: Path, scored: ScoredPhotos) -> None:
    """Write ``scored`` as the styled layer ``photos`` of the GeoPackage in ``directory``."""
    write_layer(directory / GEOPACKAGE_NAME, "photos", scored.photos, scored.tags)
    layer = Layer(_build_title(scored), GEOPACKAGE_NAME, "photos", _build_style(scored.photos))
    write_styles(directory, [layer])


def write_gis_files(
    directory: Path,
    scored: ScoredPhotos,
    perception_map: ThematicMap,
    zones: gpd.GeoDataFrame | None,
) -> None:
    """Write the `GIS_FILE_NAMES` and the files of `write_deliverable` into ``directory``.

    The photos of ``scored`` get the style of ``perception_map``, which ``zones`` summarise.
    """
    grid, cells, tags = perception_map.grid, perception_map.cells, perception_map.metadata
    title, style = _build_title(scored), perception_map.style
    raster_path, geopackage_path = directory / _RASTER_NAME, directory / GEOPACKAGE_NAME
    write_raster(raster_path, grid, cells, "score", tags, style)
    raster_to_geopackage(raster_path, geopackage_path)
    write_cells(geopackage_path, "cells", grid, cells, tags)
    write_layer(geopackage_path, "photos", scored.photos.to_crs(grid.crs), tags)

    uncertainty_styles = {"What a score rests on": Style.from_categories(cells["basis"])}
    if (widths := cells["upper"] - cells["lower"]).notna().any():
        width_style = Style("upper", Scale.from_values(widths, GREENS), [UNFAMILIAR], minus="lower")
        uncertainty_styles["Width of the 90% interval"] = width_style
    layers = [
        Layer(f"Photos: {title}", GEOPACKAGE_NAME, "photos", style, "Scores"),
        Layer(f"Cells: {title}", GEOPACKAGE_NAME, "cells", style, "Scores"),
        Layer(f"Raster: {title}", _RASTER_NAME, None, style, "Scores", visible=False),
        *(
            Layer(name, GEOPACKAGE_NAME, "cells", layer_style, "How far to trust", visible=False)
            for name, layer_style in uncertainty_styles.items()
        ),
    ]
    document = Document("perception.html", perception_map.name, _list_sources(scored.photos))
    write_deliverable(directory, document, [perception_map], layers, zones)


def _list_sources(photos: pd.DataFrame) -> list[Source]:
    licences = photos.reindex(columns=["licence"])["licence"].dropna().unique()
    detail = "Authors are in scores.csv" if "author" in photos else ""
    return [Source("Photos", "Supplied by the analyst", detail, ", ".join(licences[:5]) or None)]


def _build_title(scored: ScoredPhotos) -> str:
    return format_title(scored.tags["question"] or "Perception", list(scored.legends.values()))


def _build_style(photos: gpd.GeoDataFrame) -> Style:
    familiar_scores = photos["score"][photos["status"] == "ok"]
    return Style(
        "score", Scale.from_values(familiar_scores, COLOUR_RAMPS[DEFAULT_RAMP]), [UNFAMILIAR]
    )
