"""GeoTIFF and GeoPackage writers for tables of cells."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyogrio
import rasterio
import rasterio.shutil
from rasterio.enums import ColorInterp

from geoliv.core.grid import Extent, Grid
from geoliv.outputs.styles import Style
from geoliv.spatial.rasters import RasterGeometry
from geoliv.spatial.writers import GPKG_VERSION, create_geotiff

NODATA = float(np.finfo(np.float32).min)
"""Finite, as a GeoPackage raster requires, and outside the range of any score."""

_FIELD_DESCRIPTIONS = {
    "prediction": "From the final model, which was trained on observed. To compare, use held_out.",
    "observed": "The known score. Compare it with held_out.",
    "held_out": "The prediction of a model that never saw this cell.",
    "residual": "observed minus held_out.",
    "filled": "observed where known, else prediction corrected with nearby known scores.",
}
"""Stored in a layer that has known scores. QGIS shows them as field comments."""

_BATCH_SIZE = 100_000
_WKB_SQUARE = np.dtype([("byte_order", "u1"), ("header", "<u4", 3), ("vertices", "<f8", (5, 2))])
"""A single-ring WKB polygon. The header holds the geometry type, ring count and vertex count."""


def build_cell_layer(grid: Grid, cells: pd.DataFrame, radius: int = 0) -> gpd.GeoDataFrame:
    """Convert a table of cells to square polygons.

    Parameters
    ----------
    grid, cells
        The grid, and a table with ``col`` and ``row``.
    radius
        The number of cells by which each square extends in every direction.

    Returns
    -------
    geopandas.GeoDataFrame
        The columns of ``cells``, with ``cell_id`` replacing ``col`` and ``row``.
    """
    attributes = cells.drop(columns=["col", "row"]).reset_index(drop=True)
    attributes.insert(0, "cell_id", grid.format_ids(cells).array)
    return gpd.GeoDataFrame(attributes, geometry=grid.build_polygons(cells, radius), crs=grid.crs)


def format_tags(metadata: Mapping[str, Any]) -> dict[str, str]:
    """Convert ``metadata`` to GDAL tags, encoding values other than strings as JSON."""
    return {
        key: value if isinstance(value, str) else json.dumps(value)
        for key, value in metadata.items()
    }


def write_cells(
    path: Path, layer_name: str, grid: Grid, cells: pd.DataFrame, tags: Mapping[str, str]
) -> None:
    """Add the layer of `build_cell_layer` to a GeoPackage, without creating geometry objects.

    Parameters
    ----------
    path, layer_name
        The GeoPackage, which may exist, and the name of the new layer.
    grid, cells
        The grid, and a table with ``col``, ``row`` and the attributes.
    tags
        The layer's metadata.
    """
    attributes = cells.drop(columns=["col", "row"])
    attributes = attributes.astype(dict.fromkeys(attributes.select_dtypes("category"), "str"))
    attribute_schema = pa.Schema.from_pandas(attributes, preserve_index=False)
    has_scores = "observed" in cells and cells["observed"].notna().any()
    fields = [
        field.with_metadata({"GDAL:OGR:comment": _FIELD_DESCRIPTIONS[field.name]})
        if has_scores and field.name in _FIELD_DESCRIPTIONS
        else field
        for field in attribute_schema
    ]
    schema = pa.schema([("cell_id", pa.string()), *fields, ("geometry", pa.binary())])

    def build_batch(start: int) -> pa.RecordBatch:
        rows = slice(start, start + _BATCH_SIZE)
        values = pa.Table.from_pandas(attributes.iloc[rows], attribute_schema)
        cell_ids = pa.array(grid.format_ids(cells.iloc[rows]), pa.string())
        geometries = _encode_wkb_squares(grid, cells.iloc[rows])
        # The text columns of a concatenated table have several chunks.
        table = pa.table([cell_ids, *values.columns, geometries], schema=schema)
        return table.combine_chunks().to_batches()[0]

    batches = map(build_batch, range(0, len(cells), _BATCH_SIZE))
    pyogrio.write_arrow(
        pa.RecordBatchReader.from_batches(schema, batches),
        path,
        layer=layer_name,
        geometry_name="geometry",
        geometry_type="Polygon",
        crs=grid.crs.to_wkt(),
        layer_metadata=dict(tags),
        dataset_options={"VERSION": GPKG_VERSION},
    )


def _encode_wkb_squares(grid: Grid, cells: pd.DataFrame) -> pa.Array:
    """Return the polygons of `Grid.build_polygons` as WKB."""
    offsets = np.array([(1, -1), (1, 1), (-1, 1), (-1, -1), (1, -1)]) * grid.cell_size / 2
    squares = np.empty(len(cells), _WKB_SQUARE)
    squares["byte_order"], squares["header"] = 1, (3, 1, len(offsets))
    squares["vertices"] = grid.get_centres(cells)[:, None] + offsets
    return pa.array(squares.view(f"V{_WKB_SQUARE.itemsize}").tolist(), pa.binary())


def write_raster(
    path: Path,
    grid: Grid,
    cells: pd.DataFrame,
    column: str,
    tags: Mapping[str, str],
    style: Style | None = None,
) -> None:
    """Write one column as a float32 cloud-optimised GeoTIFF with one pixel per cell.

    Parameters
    ----------
    path
        The file to write.
    grid, cells
        The grid, and a table with ``col`` and ``row``.
    column
        The column of band 1. Missing values become `NODATA`.
    tags
        The raster's metadata.
    style
        If it has ``flags``, band 2 is an alpha band: 0 for flagged or missing cells, else 255.
    """
    bands = {column: cells[column].fillna(NODATA).to_numpy()}
    if style and style.flags:
        is_flagged = Style(flags=style.flags).classify(cells) >= 0
        bands["opacity"] = np.where(is_flagged | cells[column].isna(), 0, 255)
    extent = Extent.from_cells(cells)
    values = np.zeros((len(bands), *extent.shape), np.float32)
    values[0] = NODATA
    values[:, *extent.get_indices(cells)] = list(bands.values())
    # Averaged overviews would blend the values of flagged cells into their neighbours.
    profile = {"driver": "COG", "nodata": NODATA, "overview_resampling": "nearest"}
    geometry = RasterGeometry.from_grid(grid, extent)
    with create_geotiff(path, geometry, values, tags, profile) as raster:
        raster.descriptions = tuple(bands)
        raster.colorinterp = (ColorInterp.gray, ColorInterp.alpha)[: len(bands)]


def raster_to_geopackage(source: Path, target: Path) -> None:
    """Create the GeoPackage ``target`` from band 1 of ``source``, in a table named after its stem.

    The band is copied through an in-memory raster, because GDAL drops the nodata value of a
    directly written table, and rasterio upper-cases an explicit table name.
    """
    with rasterio.open(source) as raster, rasterio.MemoryFile() as memory_file:
        with memory_file.open(**raster.meta | {"count": 1}) as single_band:
            single_band.write(raster.read(1), 1)
            single_band.update_tags(**raster.tags())
        rasterio.shutil.copy(memory_file.name, target, driver="GPKG", VERSION=GPKG_VERSION)
