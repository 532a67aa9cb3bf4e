"""Covariates from the bands of a raster, which is read page by page."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Self

import geopandas as gpd
import numpy as np
import pandas as pd
import rasterio
import shapely
from rasterio.enums import ColorInterp, Resampling
from rasterio.warp import reproject
from rasterio.windows import Window, subdivide

from geoliv.config import ScoresSpec
from geoliv.config.inputs import CovariateSpec
from geoliv.core.errors import InputError, format_list
from geoliv.core.files import format_file_name
from geoliv.core.grid import PAGE_SIZE, Array, Extent, Grid
from geoliv.execution.cache import Cache, compute_cache_key
from geoliv.execution.context import ExecutionContext
from geoliv.features.covariates.layer import CovariateLayer
from geoliv.features.covariates.schema import Covariate
from geoliv.spatial.crs import get_transformer, validate_datum_shift, wrap_longitude
from geoliv.spatial.missing_values import (
    count_tail_values,
    format_code_warnings,
    is_unconditional_code,
    select_missing_codes,
)
from geoliv.spatial.rasters import RasterGeometry
from geoliv.spatial.score_raster import RasterBand, list_band_years, open_score_raster
from geoliv.spatial.tables import normalise_column_name

_MAX_VALUE_COUNT = 2 * 10**7
"""The number of pixel values in the sample of a raster, and in one read."""
_SAMPLE_WINDOW_SIZE = 128
_MAX_SEPARATE_BANDS = 16
"""More bands than this are an embedding, whose bands have one label and one known share."""
_MAX_AREA_CELLS = 2 * 10**7


@dataclass(frozen=True, eq=False)
class RasterLayer(CovariateLayer):
    """The selected bands of a raster."""

    geometry: RasterGeometry
    band_numbers: tuple[int, ...]
    missing_codes: tuple[Array, ...]
    """The undeclared missing-value codes of each band."""

    @classmethod
    def open(cls, spec: CovariateSpec, cache: Cache) -> Self:
        """Select the bands of ``spec``, and inspect a sample of their pixels through ``cache``.

        Raises
        ------
        InputError
            If the raster is unreadable or has no CRS, or lacks a band or the year.
        """
        file_name = format_file_name(spec.path)
        with open_score_raster(_build_raster_spec(spec)) as (raster, geometry):
            digests = [cache.hash_file(p) for p in map(Path, raster.files) if p.is_file()]
            digests += cache.hash_with_sidecars(spec.path)
            key = compute_cache_key(digests, spec.model_dump_json(exclude={"path"}))
            numbers = _select_bands(raster, spec, spec.columns)
            class_numbers = [n for n in numbers if raster.colorinterp[n - 1] == ColorInterp.palette]
            if spec.categorical:
                class_numbers += _select_bands(raster, spec, spec.categorical)
            inspect = partial(_inspect_bands, raster, numbers, class_numbers)
            bands = cache.ensure_table("covariates", key, inspect)
            descriptions = [raster.descriptions[number - 1] for number in numbers]

        covariates, is_embedding = [], len(numbers) > _MAX_SEPARATE_BANDS
        for index, band in enumerate(bands.itertuples()):
            # Another year's bands have other numbers, and must get the same names.
            number = index + 1 if spec.year else numbers[index]
            name = normalise_column_name(descriptions[index] or f"band_{number}")
            label = (None if is_embedding else descriptions[index]) or spec.path.stem
            label = label.replace("_", " ")
            if len(band.classes):
                counts = pd.Series(band.class_counts, [f"{code:.10g}" for code in band.classes])
                covariates.append(Covariate.from_category_counts(name, label, counts))
            else:
                has_share = index == 0 or not is_embedding
                fields = {"fill_value": band.fill_value, "has_known_share": has_share}
                covariates.append(Covariate(name=name, label=label, **fields))
        code_counts = pd.Series(
            np.concatenate(bands["code_counts"]), np.concatenate(bands["codes"])
        )
        warnings = format_code_warnings(code_counts.groupby(level=0).sum(), file_name)
        codes = tuple(bands["codes"])
        return cls(spec, key, tuple(covariates), tuple(warnings), geometry, tuple(numbers), codes)

    def sample_geometries(self) -> gpd.GeoSeries:
        """Return the raster's bounding box."""
        crs = self.geometry.crs
        return gpd.GeoSeries([shapely.box(*self.geometry.compute_bounds(crs))], crs=crs)

    def project(self, grid: Grid) -> Self:
        """Return ``self``, or raise `InputError` if no datum shift to ``grid`` is known."""
        validate_datum_shift(self.geometry.crs, grid.crs, self.file_name)
        return self

    def list_cells(self, grid: Grid, context: ExecutionContext) -> pd.DataFrame:
        """Return the cells on the raster. Raise `InputError` if it spans more than a country."""
        west, south, east, north = bounds = self.geometry.compute_bounds(grid.crs)
        if not 0 < (east - west) * (north - south) < _MAX_AREA_CELLS * grid.cell_size**2:
            raise InputError(f"{self.file_name} is too large to map in full. Set `area:`.")
        cells = grid.compute_extent(bounds).list_cells()
        return cells[self.covers(grid, cells)]

    def covers(self, grid: Grid, cells: pd.DataFrame) -> Array:
        """Return whether the centre of each of ``cells`` lies on the raster."""
        crs, transform = self.geometry.crs, self.geometry.transform
        height, width = self.geometry.shape
        x, y = get_transformer(grid.crs, crs).transform(*grid.get_centres(cells).T)
        if crs.is_geographic:
            x = wrap_longitude(x, (transform @ (width / 2, height / 2))[0])
        col, row = ~transform @ (np.asarray(x), np.asarray(y))
        return np.asarray((col >= 0) & (col < width) & (row >= 0) & (row < height))

    def average_by_cell(
        self, grid: Grid, block: Extent, covariates: Mapping[int, Covariate]
    ) -> list[Array]:
        """Average the pixels of each cell, with each band's scale and offset applied."""
        results = {i: np.zeros((c.width + 1, *block.shape)) for i, c in covariates.items()}
        plane_count = max(covariate.width + 1 for covariate in covariates.values())
        with open_score_raster(_build_raster_spec(self.spec)) as (raster, geometry):
            locator = RasterBand(raster, 1, geometry)
            pages = block.iter_blocks(PAGE_SIZE)
            for page, window in ((p, w) for p in pages for w in locator.list_windows(grid, p)):
                overlap = page.intersect(block)
                assert overlap is not None
                value_count = plane_count * window.width * window.height
                for indices in batched(
                    covariates, _MAX_VALUE_COUNT // value_count + 1, strict=False
                ):
                    planes = self._read_planes(raster, window, {i: covariates[i] for i in indices})
                    means = reproject(
                        np.concatenate(planes),
                        np.zeros((sum(map(len, planes)), *page.shape)),
                        src_transform=locator.crop(window).transform,
                        src_crs=geometry.crs,
                        dst_transform=grid.get_transform(page),
                        dst_crs=grid.crs,
                        resampling=Resampling.average,
                    )[0][:, *page.get_slices(overlap)]
                    parts = np.split(means, np.cumsum(list(map(len, planes)))[:-1])
                    for index, part in zip(indices, parts, strict=True):
                        results[index][:, *block.get_slices(overlap)] += part
        return [result.reshape(len(result), -1) for result in results.values()]

    def _read_planes(
        self, raster: rasterio.DatasetReader, window: Window, covariates: Mapping[int, Covariate]
    ) -> list[Array]:
        numbers, planes = [self.band_numbers[index] for index in covariates], []
        scales, offsets = raster.scales, raster.offsets
        bands = _read_bands(raster, numbers, window)
        for (index, covariate), number, band in zip(
            covariates.items(), numbers, bands, strict=True
        ):
            band[is_unconditional_code(band) | np.isin(band, self.missing_codes[index])] = np.nan
            values = (
                band if covariate.categories else band * scales[number - 1] + offsets[number - 1]
            )
            planes.append(covariate.encode(values))
        return planes


def _build_raster_spec(spec: CovariateSpec) -> ScoresSpec:
    column = next(iter(spec.columns), None)
    return ScoresSpec.model_construct(path=spec.path, layer=spec.layer, crs=spec.crs, column=column)


def _read_bands(raster: rasterio.DatasetReader, numbers: Sequence[int], window: Window) -> Array:
    masked = raster.read(list(numbers), window=window, masked=True, out_dtype=float)
    return np.asarray(masked.filled(np.nan))


def _select_bands(
    raster: rasterio.DatasetReader, spec: CovariateSpec, columns: Sequence[str]
) -> list[int]:
    """Return the 1-based numbers of the bands in ``columns``, by default all of ``spec.year``."""
    file_name, colours = format_file_name(spec.path), raster.colorinterp
    numbers = [number for number in raster.indexes if colours[number - 1] != ColorInterp.alpha]
    if spec.year and (years := list_band_years(raster)):
        if spec.year not in years:
            raise InputError(
                f"{file_name} has no band for {spec.year}. Set `year:` to one of: "
                f"{format_list(sorted(set(years)), 30)}."
            )
        return [number for number in numbers if years[number - 1] == spec.year]
    if not columns or len(columns) == len(numbers) == 1:
        return numbers
    names = {normalise_column_name(name or n): n for n, name in enumerate(raster.descriptions, 1)}
    by_name = {str(number): number for number in raster.indexes} | names
    if absent := [column for column in columns if normalise_column_name(column) not in by_name]:
        raise InputError(
            f"{file_name} has no band {absent[0]!r}. Its bands are: {format_list(names, 30)}."
        )
    return [by_name[normalise_column_name(column)] for column in columns]


def _inspect_bands(
    raster: rasterio.DatasetReader, numbers: Sequence[int], class_numbers: Sequence[int]
) -> pd.DataFrame:
    """Return each band's codes, median and classes, from all pixels or a seeded sample."""
    size = _SAMPLE_WINDOW_SIZE
    windows = subdivide(Window(0, 0, raster.width, raster.height), size, size)
    window_count = _MAX_VALUE_COUNT // (len(numbers) * size**2) + 1
    indices = np.sort(np.random.default_rng(0).permutation(len(windows))[:window_count])
    sample = [_read_bands(raster, numbers, windows[i]).reshape(len(numbers), -1) for i in indices]
    records = []
    for index, number in enumerate(numbers):
        values = np.concatenate([part[index] for part in sample])
        codes = select_missing_codes(count_tail_values(values))
        values = values[~np.isnan(values) & ~np.isin(values, codes.index)]
        median = np.median(values) if len(values) else 0
        class_values = values if number in class_numbers else np.empty(0)
        classes, counts = np.unique(class_values, return_counts=True)
        fill_value = median * raster.scales[number - 1] + raster.offsets[number - 1]
        records.append((codes.index.to_numpy(float), codes.to_numpy(), fill_value, classes, counts))
    columns = ["codes", "code_counts", "fill_value", "classes", "class_counts"]
    return pd.DataFrame(records, columns=columns)
