"""``mosaic``, ``encode`` and ``cut``, and the patches as a torch dataset."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import geopandas as gpd
import pandas as pd

from geoliv.core.errors import InputError
from geoliv.core.grid import (
    CELL_PIXELS,
    PAGE_SIZE,
    PATCH_RADIUS,
    Extent,
    group_by_block,
    index_by_block,
)
from geoliv.execution.context import ExecutionContext
from geoliv.features.imagery.mosaic import Mosaic
from geoliv.features.imagery.patches import PatchReader, get_patch_extent
from geoliv.outputs.maps import build_cell_layer
from geoliv.spatial.rasters import RasterGeometry
from geoliv.spatial.writers import write_image, write_layer
from geoliv.workflow.input_loading import Inputs, load_inputs
from geoliv.workflow.request import DatasetLike, Request, resolve_request
from geoliv.workflow.run import Run
from geoliv.workflow.sources import build_imagery_source
from geoliv.workflow.targets import load_targets

if TYPE_CHECKING:
    import xarray as xr

    from geoliv.features.imagery.patch_dataset import PatchDataset

_PAGES_PER_JOB = 4
"""Along the side of one job of `cut`. Larger jobs resample the surrounding pages less often."""


def mosaic(
    dataset: DatasetLike = None, *, out: str | Path | None = None, **options: Any
) -> xr.DataArray:
    """Return the imagery as the encoder receives it, at 100 pixels for each cell side.

    Parameters
    ----------
    dataset, **options
        As for `predict_grid`.
    out
        If given, the directory into which ``mosaic.tif`` is written.

    Returns
    -------
    xarray.DataArray
        Lazy, georeferenced uint8 RGBA, with the dimensions ``band``, ``y`` and ``x``.
    """
    from geoliv.features.arrays import build_mosaic_array, write_mosaic

    request, context = resolve_request(dataset, options)
    inputs = _load_imagery(request, context)
    array = build_mosaic_array(inputs.require_mosaic(), Extent.from_cells(inputs.cells))
    if out:
        run = Run.start(request, "mosaic", out, ["mosaic.tif"])
        pages = index_by_block(inputs.cells, PAGE_SIZE)
        if not any(inputs.require_mosaic().render_page(page)[3].any() for page in pages):
            raise InputError(
                "The imagery has no valid pixel in the area. Check `area:`, `bands:` and `range:`."
            )
        with run.publish() as directory:
            write_mosaic(array, directory / "mosaic.tif", run.tags)
        array.attrs = run.build_attrs("mosaic.tif")
    return array


def encode(
    dataset: DatasetLike = None, *, out: str | Path | None = None, **options: Any
) -> xr.DataArray:
    """Encode the imagery of every cell into the cache.

    Parameters
    ----------
    dataset, **options
        As for `predict_grid`.
    out
        If given, the directory into which ``cube.zarr`` is written.

    Returns
    -------
    xarray.DataArray
        The lazy float32 ``(y, x, feature)`` vectors; NaN where there is no imagery.
    """
    from geoliv.features.arrays import build_cube_array, write_cube

    request, context = resolve_request(dataset, options)
    run = Run.start(request, "encode", out, ["cube.zarr"]) if out else None
    inputs = _load_imagery(request, context)
    source = build_imagery_source(inputs, request.training, context)
    cube = source.build_cube(inputs.grid, inputs.kept_cells, context)
    cube.write_blocks(context)
    array = build_cube_array(cube, inputs.grid, Extent.from_cells(inputs.kept_cells))
    if run:
        with run.publish() as directory:
            write_cube(array, directory / "cube.zarr", run.tags)
        array.attrs = run.build_attrs("cube.zarr")
    return array


def cut(
    dataset: DatasetLike = None, *, out: str | Path | None = None, **options: Any
) -> gpd.GeoDataFrame:
    """Write each scored cell's patch as ``patches/<cell_id>.tif``, and the index ``patches.gpkg``.

    Parameters
    ----------
    dataset, out, **options
        As for `predict_grid`.

    Returns
    -------
    geopandas.GeoDataFrame
        The index: each patch's outline, ``observed``, ``path``, and the fraction of it that has
        imagery as ``coverage``.
    """
    request, context = resolve_request(dataset, options)
    run = Run.start(request, "cut", out, ["patches", "patches.gpkg"])
    imagery, cells = _load_scored_imagery(request, context)
    cells["path"] = "patches/" + imagery.grid.format_ids(cells) + ".tif"
    with run.publish() as directory:
        (directory / "patches").mkdir()
        groups = group_by_block(cells, _PAGES_PER_JOB * PAGE_SIZE)
        jobs = [(imagery.subset(block.buffer(PATCH_RADIUS)), rows) for block, rows in groups]
        write = partial(_write_patches, directory.absolute(), run.tags)
        cells["coverage"] = pd.concat(context.map(write, jobs, "Cutting patches"))
        index = build_cell_layer(imagery.grid, cells, PATCH_RADIUS)
        write_layer(directory / "patches.gpkg", "patches", index, run.tags)
    index.attrs = run.build_attrs("patches.gpkg")
    return index


def patches(dataset: DatasetLike = None, **options: Any) -> PatchDataset:
    """Return the patches that `cut` would write, in the same order, without writing them.

    Parameters
    ----------
    dataset, **options
        As for `predict_grid`.

    Returns
    -------
    torch.utils.data.Dataset
        Each item has ``image`` (uint8, 3 x 500 x 500), ``score`` and ``cell_id``.
    """
    from geoliv.features.imagery.patch_dataset import PatchDataset

    return PatchDataset(*_load_scored_imagery(*resolve_request(dataset, options)))


def _load_imagery(request: Request, context: ExecutionContext) -> Inputs:
    if request.dataset.config.imagery is None:
        raise request.dataset.build_missing_key_error("imagery")
    return load_inputs(
        request.dataset.replace_inputs(photos=None, buildings=None, covariates=()), None, context
    )


def _load_scored_imagery(
    request: Request, context: ExecutionContext
) -> tuple[Mosaic, pd.DataFrame]:
    inputs = _load_imagery(request, context)
    imagery, table = inputs.require_mosaic(), load_targets(inputs, context).table
    return imagery, table.loc[imagery.covers(table), ["col", "row", "observed"]]


def _write_patches(
    directory: Path, tags: dict[str, str], job: tuple[Mosaic, pd.DataFrame]
) -> pd.Series:
    """Write the patches of one block, and return their coverage."""
    imagery, cells = job
    # The cells come column by column, and one column's patches lie in two columns of pages.
    reader, coverage = PatchReader(imagery, 2 * (_PAGES_PER_JOB + 2)), []
    for col, row, path in cells[["col", "row", "path"]].itertuples(index=False):
        pixels = reader.read(extent := get_patch_extent(col, row))
        geometry = RasterGeometry.from_grid(imagery.grid, extent, CELL_PIXELS)
        write_image(directory / path, geometry, pixels, tags)
        coverage.append((pixels[3] > 0).mean())
    return pd.Series(coverage, cells.index)
