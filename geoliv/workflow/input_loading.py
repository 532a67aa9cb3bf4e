"""Opening of a dataset's files, and their placement on the grid."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial

import geopandas as gpd
import numpy as np
import pandas as pd
from pyproj import CRS

from geoliv.config import ImagerySpec
from geoliv.config.inputs import MaskSpec
from geoliv.core.errors import InputError
from geoliv.core.grid import (
    PAGE_SIZE,
    RD,
    Array,
    Extent,
    Grid,
    compute_cell_keys,
    expand_to_patches,
    index_by_block,
)
from geoliv.estimators.persistence import Model
from geoliv.execution.context import ExecutionContext
from geoliv.features.buildings.source import BuildingSource
from geoliv.features.file_source import FileSource, OpenedFile
from geoliv.features.imagery.mosaic import Mosaic
from geoliv.features.photos.listing import locate_photos
from geoliv.features.photos.outliers import exclude_distant_photos
from geoliv.features.photos.selection import locate_photo_cells
from geoliv.spatial.area import (
    choose_grid,
    compute_cell_mask,
    list_area_cells,
    list_cells_near_photos,
    list_enclosing_cells,
    read_area_geometries,
    sort_area_cells,
)
from geoliv.spatial.crs import LONLAT, compute_median_lonlat, normalise_crs
from geoliv.spatial.tiles import Tile, find_tiles, try_inspect_tiles, validate_tiles
from geoliv.workflow.dataset import LocalDataset
from geoliv.workflow.file_sources import FILE_SOURCES
from geoliv.workflow.score_file import ScoreFile

_DEFAULT_CELL_SIZE = 100


@dataclass
class InputFiles:
    """The metadata of a dataset's files. An input that is absent or unused is None."""

    tiles: list[Tile] | None = None
    photos: gpd.GeoDataFrame | None = None
    opened: dict[str, OpenedFile] = field(default_factory=dict)
    """The sections of `FILE_SOURCES`, by catalog key."""
    scores_crs: CRS | None = None
    table_crs: CRS | None = None
    """The CRS of a table's ``x`` and ``y`` columns, where its catalog section states none."""


@dataclass(frozen=True)
class Inputs:
    """A dataset's inputs on its grid."""

    dataset: LocalDataset
    files: InputFiles
    grid: Grid
    mosaic: Mosaic | None
    cells: pd.DataFrame
    """Each cell of the area: ``col``, ``row``, and whether the mask ``kept`` it."""
    file_sources: dict[str, FileSource] = field(default_factory=dict)
    """The source of each of ``files.opened``."""

    @property
    def buildings(self) -> BuildingSource | None:
        """The source of the dataset's buildings, if it has any and the run uses them."""
        source = self.file_sources.get(BuildingSource.name)
        return source if isinstance(source, BuildingSource) else None

    @property
    def kept_cells(self) -> pd.DataFrame:
        """The cells that the mask keeps."""
        return self.cells[self.cells["kept"]]

    def require_mosaic(self) -> Mosaic:
        """Return the mosaic, or raise `InputError` if the dataset has no imagery."""
        if self.mosaic is None:
            raise self.dataset.build_missing_key_error("imagery")
        return self.mosaic

    def has_data(self, cells: pd.DataFrame) -> Array:
        """Return whether any input may give each of ``cells`` features."""
        covered = np.full(len(cells), bool(self.dataset.custom_sources))
        if self.mosaic:
            covered |= self.mosaic.covers(cells)
        if self.files.photos is not None:
            near_photos = expand_to_patches(locate_photo_cells(self.files.photos, self.grid))
            covered |= compute_cell_keys(cells).isin(compute_cell_keys(near_photos))
        for source in self.file_sources.values():
            covered |= source.covers(cells)
        return covered

    def sample_pages(self, count: int) -> list[Extent]:
        """Return up to ``count`` pages of the mosaic, spread over the kept cells."""
        cells = self.cells[self.cells["kept"] & self.require_mosaic().covers(self.cells)]
        return list(index_by_block(cells.sample(min(count, len(cells)), random_state=0), PAGE_SIZE))


def load_inputs(dataset: LocalDataset, model: Model | None, context: ExecutionContext) -> Inputs:
    """Open the files of ``dataset`` that a run with ``model``, or a training, needs."""
    return place_inputs(dataset, open_input_files(dataset, model, context), model, context)


def open_input_files(
    dataset: LocalDataset,
    model: Model | None,
    context: ExecutionContext,
    guard: Callable[[str], AbstractContextManager[object]] = nullcontext,
) -> InputFiles:
    """Read the metadata of each input by itself.

    Each is read within ``guard(catalog_key)``, which may suppress an `InputError`.
    """
    config, files = dataset.config, InputFiles()
    if config.imagery:
        files.table_crs = RD  # If the tiles fail, any CRS lets the other files be checked.
        with guard("imagery"):
            files.tiles = _open_tiles(config.imagery, context)
            files.table_crs = files.tiles[0].geometry.crs
    if config.grid.crs:
        files.table_crs = normalise_crs(config.grid.crs)
    if config.scores and not model:
        with guard("scores"):
            score_file = ScoreFile(config.scores, config.split.column, files.table_crs)
            files.scores_crs = score_file.read_crs(context.cache)
    if config.photos and (not model or "photos" in model.source_names):
        with guard("photos"):
            files.photos = locate_photos(config.photos, files.table_crs, context.map)
            if not (config.area or config.imagery):
                files.photos = exclude_distant_photos(files.photos)
    for name, source_type in FILE_SOURCES.items():
        if getattr(config, name) and (not model or name in model.source_names):
            with guard(name):
                files.opened[name] = source_type.open(dataset, files.table_crs, model, context)
    return files


def place_inputs(
    dataset: LocalDataset, files: InputFiles, model: Model | None, context: ExecutionContext
) -> Inputs:
    """Choose the grid, and list the cells of the area.

    Without ``area:``, they are the cells that the first of the dataset's sources covers.

    Raises
    ------
    InputError
        If the grid conflicts with the model's, or the area or the mask misses the data.
    """
    config, grid = dataset.config, _choose_grid(dataset, files, model)
    mosaic = Mosaic.from_tiles(files.tiles, grid) if files.tiles else None
    sources = {name: file.build_source(grid, context) for name, file in files.opened.items()}
    if config.area:
        cells = list_area_cells(config.area, grid, context.map)
    elif mosaic:
        cells = list_enclosing_cells(mosaic.extents)
        cells = cells[mosaic.covers(cells)].reset_index(drop=True)
    elif files.photos is not None:
        cells = list_cells_near_photos(locate_photo_cells(files.photos, grid))
    else:
        cells = sort_area_cells(next(iter(sources.values())).list_cells())
    inputs = Inputs(dataset, files, grid, mosaic, cells, sources)
    bounds = f"{grid.get_bounds(Extent.from_cells(cells))} in {grid.crs.name}"
    names = ["imagery"] * bool(mosaic) + ["photos"] * (files.photos is not None) + list(sources)
    if config.area and names and not inputs.has_data(cells).any():
        raise InputError(
            f"The area, {bounds}, has no {' or '.join(names)}. Correct `area:`; degrees go under "
            "`lonlat:`."
        )
    for name, source in sources.items():
        if not source.covers(cells).any():
            raise InputError(
                f"The {name} cover no cell of the area, {bounds}. Check the location and the CRS "
                "of their file."
            )
    mask = config.mask if isinstance(config.mask, MaskSpec) else None
    kept = compute_cell_mask(mask.path, grid, cells, context.map, mask.where) if mask else True
    return replace(inputs, cells=cells.assign(kept=kept))


def _open_tiles(spec: ImagerySpec, context: ExecutionContext) -> list[Tile]:
    locations = [location for path in spec.path for location in find_tiles(path)]
    results = context.map(partial(try_inspect_tiles, spec), locations, "Opening tiles")
    return validate_tiles(results, locations)


def _choose_grid(dataset: LocalDataset, files: InputFiles, model: Model | None) -> Grid:
    """Return the catalog's grid, else the model's or the scores', else one that suits the data."""
    config = dataset.config
    if files.tiles:
        geometry = files.tiles[len(files.tiles) // 2].geometry
        data_crs, lonlat = geometry.crs, np.reshape(geometry.compute_bounds(LONLAT), (2, 2))
    else:
        if files.photos is not None:
            geometries = files.photos.geometry[files.photos["reason"].isna()]
        elif config.area and (config.grid.crs or not config.area.bounds or not files.opened):
            geometries = read_area_geometries(config.area, config.grid.crs)
        elif files.opened:
            geometries = next(iter(files.opened.values())).sample_geometries()
        else:
            raise dataset.build_missing_key_error("area", ", to say where to map")
        data_crs, lonlat = geometries.crs, geometries.to_crs(LONLAT).get_coordinates().to_numpy()
    preferred_crs = normalise_crs(model.card.crs) if model else files.scores_crs
    cell_size = model.card.cell if model else _DEFAULT_CELL_SIZE
    candidates = [crs for crs in (preferred_crs, data_crs) if crs is not None]
    grid = choose_grid(config.grid, candidates, cell_size, *compute_median_lonlat(*lonlat.T))
    if model and grid.cell_size != cell_size:
        raise InputError(
            f"The model is for {cell_size} m cells, and the catalog asks for {grid.cell_size} m. "
            "Omit `cell:`, or train a new model."
        )
    return grid
