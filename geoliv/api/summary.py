"""The ``summarise`` command."""

from dataclasses import replace
from pathlib import Path

import geopandas as gpd
import pandas as pd

from geoliv.analysis.results import RunResults
from geoliv.analysis.summaries import (
    SUMMARY_GEOPACKAGE,
    SUMMARY_WORKBOOK,
    add_summary,
    build_summary_layer,
    write_summaries,
)
from geoliv.analysis.zone_input import read_zones
from geoliv.config import ScoresSpec
from geoliv.config.inputs import ZonesSpec
from geoliv.core.errors import InputError
from geoliv.core.files import format_file_name
from geoliv.core.grid import Array, Extent, compute_cell_keys
from geoliv.execution.cache import Cache
from geoliv.outputs.output_directory import publish_outputs, validate_output_directory
from geoliv.outputs.qgis import write_styles
from geoliv.outputs.thematic_map import ThematicMap, stack_targets
from geoliv.spatial.join import build_disjoint_error, overlay_by_block
from geoliv.spatial.scores import read_scores
from geoliv.spatial.staging import stage_input
from geoliv.spatial.vectors import reproject_geometries


def summarise(
    run: str | Path | pd.DataFrame,
    by: str | Path | gpd.GeoDataFrame,
    *,
    out: str | Path | None = None,
    layer: str | None = None,
    name: str | None = None,
    code: str | None = None,
    weights: str | Path | pd.DataFrame | None = None,
    weight_column: str | None = None,
    min_cells: int | None = None,
) -> gpd.GeoDataFrame:
    """Average a map over polygons, and write ``summary.gpkg`` and ``summary.xlsx``.

    Parameters
    ----------
    run
        The output directory of `predict_grid`, `compare` or `perception.map_scores`, one target's
        subdirectory, or the table that one of the first two returned.
    by
        The polygons: a vector file or a GeoDataFrame.
    out
        The output directory. By default, a sibling of the run's.
    layer
        The layer of ``by``, if it has several.
    name, code
        The columns of ``by`` that label a polygon. By default they are inferred.
    weights, weight_column
        A table or vector layer, as a file or in memory, and its column of counts, such as
        dwellings, by which the cells are weighted.
    min_cells
        The minimum number of usable cells for a polygon's value: by default 5, or 1 for a
        perception map.

    Returns
    -------
    geopandas.GeoDataFrame
        The ``summary`` layer, with the GeoPackage's path in ``attrs["path"]``. Where a polygon has
        known scores, ``prediction`` is the held-out value. With several targets it has a row for
        each ``target`` and polygon, ``attrs["targets"]`` has their metadata, and the path is the
        workbook's.

    Raises
    ------
    InputError
        If an input is invalid, or the polygons or weights do not intersect the map.
    OutputError
        If ``out`` is not writable or contains another dataset's summary.
    """
    if (weights is None) != (weight_column is None):
        raise InputError("--weights and --weight-column require each other. Pass both or neither.")
    results, cache = RunResults.read(run), Cache.from_directory(None)
    maps, zones_path = results.maps, stage_input(by, "zones", cache)
    zones_name = layer or Path(format_file_name(zones_path)).stem
    directory = Path(out).expanduser() if out else results.get_sibling_directory(f"by-{zones_name}")
    names = [SUMMARY_WORKBOOK, *(m.directory_name or SUMMARY_GEOPACKAGE for m in maps)]
    validate_output_directory(directory, "summarise", names, results.dataset_identity)

    zones_spec = ZonesSpec(path=zones_path, layer=layer, name=name, code=code)
    zones, weights_description = read_zones(zones_spec, maps[0].grid, maps[0].cells), None
    if weights is not None:
        spec = ScoresSpec(path=stage_input(weights, "weights", cache), column=weight_column)
        cell_weights = _compute_cell_weights(spec, maps[0])
        maps = [replace(m, cells=m.cells.assign(weight=cell_weights)) for m in maps]
        weights_description = f"{weight_column} in {format_file_name(spec.path)}"

    maps = [add_summary(m, zones, min_cells, weights_description) for m in maps]
    with publish_outputs(directory, "summarise", results.dataset_identity) as staging_directory:
        write_summaries(staging_directory, maps)
        write_styles(staging_directory, [build_summary_layer(m) for m in maps])
    summary = stack_targets({m.metadata.get("column"): m.summary for m in maps})
    file_name = SUMMARY_GEOPACKAGE if len(maps) == 1 else SUMMARY_WORKBOOK
    summary.attrs["path"] = str(directory / file_name)
    return summary


def _compute_cell_weights(spec: ScoresSpec, thematic_map: ThematicMap) -> Array:
    """Sum the counts of ``spec`` per cell, apportioning a polygon's count by area."""
    grid, extent = thematic_map.grid, Extent.from_cells(thematic_map.cells)
    file_name, counts = format_file_name(spec.path), read_scores(spec, None, grid.crs)
    if (minimum := counts["observed"].min()) < 0:
        raise InputError(
            f"Column {spec.column!r} of {file_name} has negative weights (minimum {minimum:g}). "
            "Pass a column of counts as --weight-column."
        )
    geometries = reproject_geometries(grid, counts.geometry, file_name)
    pieces = overlay_by_block(grid, geometries.to_numpy(), extent)
    if pieces.empty:
        raise build_disjoint_error(counts.geometry, grid, extent, file_name)
    source_counts = counts["observed"][geometries.index].to_numpy()[pieces["shape"]]
    piece_counts = pd.Series(source_counts * pieces["share"].to_numpy())
    cell_counts = piece_counts.groupby(compute_cell_keys(pieces)).sum()
    return cell_counts.reindex(compute_cell_keys(thematic_map.cells), fill_value=0).to_numpy()
