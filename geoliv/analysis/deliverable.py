"""The files that present a run's maps together: summaries, workbook, project and report."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import geopandas as gpd

from geoliv.analysis.land import intersects_cells
from geoliv.analysis.summaries import (
    SUMMARY_NAMES,
    add_summary,
    build_summary_layer,
    write_summaries,
)
from geoliv.core.grid import Extent
from geoliv.outputs.background import BASEMAP_LAYER
from geoliv.outputs.layouts import BORDERS_NAME, build_layouts, write_borders
from geoliv.outputs.map_layers import format_title
from geoliv.outputs.qgis import PROJECT_NAME, Layer, write_project
from geoliv.outputs.regions import split_regions
from geoliv.outputs.report import REPORT_NAME, Document, write_report
from geoliv.outputs.thematic_map import ThematicMap, get_zone_labels


def list_deliverable_files(has_zones: bool) -> list[str]:
    """Return the file names that `write_deliverable` writes for a single map."""
    return [PROJECT_NAME, REPORT_NAME, *([*SUMMARY_NAMES, BORDERS_NAME] if has_zones else [])]


def write_deliverable(
    directory: Path,
    document: Document,
    maps: Sequence[ThematicMap],
    layers: Sequence[Layer],
    zones: gpd.GeoDataFrame | None,
) -> None:
    """Write the project and the report of ``maps``, and their summaries by ``zones``.

    Parameters
    ----------
    directory
        The directory to write into, which already contains the files of ``layers``.
    document
        The title, the sources and the report's template.
    maps
        The maps, which share one table of cells' positions.
    layers
        The project's layers, from top to bottom.
    zones
        The result of `read_zones`. Those outside the map are omitted, and the rest sorted by name.
    """
    grid, cells, layers = maps[0].grid, maps[0].cells, list(layers)
    if zones is not None and (is_mapped := intersects_cells(zones.geometry, grid, cells)).any():
        zones = zones[is_mapped].iloc[get_zone_labels(zones[is_mapped]).str.casefold().argsort()]
        maps = [add_summary(thematic_map, zones) for thematic_map in maps]
    write_summaries(directory, maps)
    if maps[0].summary is not None:
        summaries = (replace(build_summary_layer(m), group="Zones", visible=False) for m in maps)
        layers[:0] = [write_borders(directory, maps), *summaries]
    if not document.tiles:
        layers.append(BASEMAP_LAYER)
    regions = split_regions(cells)
    layouts = build_layouts(document, maps, layers, regions)
    bounds = grid.get_bounds(Extent.from_cells(cells))
    title = format_title(document.name, maps[0].metadata.get("caveats", []))
    write_project(directory, title, grid.crs, bounds, layers, layouts)
    write_report(directory, document, maps, regions)
