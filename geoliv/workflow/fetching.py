"""The fetch stage: from a catalog entry with services to a dataset of local files."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import geopandas as gpd
import pandas as pd

from geoliv.config import AreaSpec, CatalogEntry, GridSpec, ImagerySpec, PhotosSpec, ScoresSpec
from geoliv.config.inputs import CovariateSpec, PhotoHandling, ZonesSpec
from geoliv.config.scores import ScoreColumns
from geoliv.config.services import (
    BuildingsService,
    CovariatesService,
    ImageryService,
    Municipality,
    PhotosService,
    ScoresService,
    Service,
)
from geoliv.core.errors import InputError
from geoliv.core.files import remove_orphaned_files
from geoliv.core.grid import RD, Extent, Grid
from geoliv.estimators.persistence import Model
from geoliv.execution.context import ExecutionContext
from geoliv.execution.executor import Executor
from geoliv.execution.mapping import Mapper
from geoliv.services import cbs, leefbaarometer
from geoliv.services.buildings.bag import fetch_bag_buildings
from geoliv.services.buildings.overture import fetch_overture_buildings
from geoliv.services.imagery import fetch_imagery
from geoliv.services.municipality import fetch_municipality
from geoliv.services.photos.fetching import fetch_photos
from geoliv.services.regions import build_patch_region
from geoliv.services.store import DownloadStore
from geoliv.services.wms import build_pdok_wms_spec, list_pdok_years
from geoliv.spatial.crs import transform_bounds
from geoliv.workflow.dataset import LocalDataset
from geoliv.workflow.file_sources import SOURCE_KEYS
from geoliv.workflow.input_loading import load_inputs
from geoliv.workflow.score_file import ScoreFile


def fetch_inputs(
    dataset: LocalDataset,
    entry: CatalogEntry,
    model: Model | None,
    year: int | None,
    store: DownloadStore,
    context: ExecutionContext,
) -> tuple[LocalDataset, LocalDataset]:
    """Download the services of ``entry`` into ``store``, and add their files to ``dataset``.

    The small inputs come first, so that a mistake shows before the long downloads.

    Returns
    -------
    dataset, mapped_dataset
        The second has the imagery and buildings of ``year``, if that is given for a run without
        ``model``. Otherwise both are the same object.
    """
    remove_orphaned_files(store.directory)
    dataset = _fetch_area(dataset, entry, store)
    # A model's covariates are incomplete until those from services are added.
    located = dataset.replace_inputs(covariates=()) if dataset.config.area else dataset
    inputs = load_inputs(located, model, context)
    grid = inputs.grid
    dataset = dataset.replace_inputs(grid=GridSpec(crs=grid.crs.to_string(), cell=grid.cell_size))
    fetcher = _Fetcher(grid, inputs.kept_cells, store, context)

    imagery = entry.imagery if isinstance(entry.imagery, ImageryService) else None
    flights = _Flights.find(imagery, model, year, store)
    model_year = year if model else None
    if isinstance(entry.scores, ScoresService):
        target_year = flights.year or model_year
        dataset = fetcher.add_scores(dataset, entry.scores, target_year, flights.years)
    elif dataset.config.scores and not model:
        file = ScoreFile(dataset.config.scores, entry.split.column, inputs.files.table_crs)
        file.join(grid, Extent.from_cells(inputs.cells), context)  # Raises if they miss the area.
    scores_year = dataset.config.scores.year if dataset.config.scores else None
    imagery_year = flights.select_year(scores_year)
    inputs_year = (year or imagery_year or scores_year) if model else scores_year

    dataset = fetcher.add_covariates(dataset, entry.covariates, inputs_year)
    if isinstance(entry.photos, PhotosService):
        dataset = fetcher.add_photos(dataset, entry.photos)

    def add_dated_inputs(imagery_year: int | None, buildings_year: int | None) -> LocalDataset:
        result = dataset
        if isinstance(entry.buildings, BuildingsService):
            result = fetcher.add_buildings(result, entry.buildings, buildings_year)
        spec = flights.build_spec(imagery_year)
        return fetcher.add_imagery(result, spec) if spec else result

    stated_year = entry.buildings.as_of if entry.buildings else None
    complete = add_dated_inputs(imagery_year, model_year or stated_year or inputs_year)
    return complete, add_dated_inputs(year, year) if year and not model else complete


def _fetch_area(dataset: LocalDataset, entry: CatalogEntry, store: DownloadStore) -> LocalDataset:
    if entry.is_dutch and not entry.grid.crs:
        dataset = dataset.replace_inputs(grid=entry.grid.model_copy(update={"crs": RD.to_string()}))
    if isinstance(entry.area, Municipality):
        path, record = fetch_municipality(entry.area, store)
        dataset = dataset.replace_inputs([record], area=AreaSpec(path=path))
        if entry.zones:
            return dataset
        path = path.with_name("neighbourhoods.gpkg")
        zones = ZonesSpec(path=path, name="buurtnaam", code="buurtcode")
        return dataset.replace_inputs([record | {"input": "zones", "credit": "CBS"}], zones=zones)
    if not (entry.area or any(getattr(dataset.config, key) for key in SOURCE_KEYS)):
        raise InputError(
            f"Dataset {dataset.name!r} doesn't say where to fetch. Add `area:`, or --area."
        )
    return dataset


@dataclass(frozen=True)
class _Flights:
    """A dataset's imagery service, if it has one, and the years that it offers."""

    spec: ImageryService | None
    years: list[int]
    """Ascending. Only PDOK lists its years."""

    @classmethod
    def find(
        cls,
        spec: ImageryService | None,
        model: Model | None,
        year: int | None,
        store: DownloadStore,
    ) -> Self:
        """List the years. For a ``model``, ``year`` and then its own flight are the defaults."""
        if spec and model and spec.service == "pdok" and model.card.imagery_series:
            flight = {"year": model.card.imagery_year, "series": model.card.imagery_series}
            stated = spec.model_dump(include=set(flight), exclude_none=True)
            spec = spec.model_copy(update=flight | stated)
        if spec and model and year:
            spec = spec.model_copy(update={"year": year})
        if not (spec and spec.service == "pdok"):
            return cls(spec, [])
        list_pdok_years(spec, store, year)  # Raises if `year` doesn't exist.
        return cls(spec, list_pdok_years(spec, store, spec.year))

    @property
    def year(self) -> int | None:
        """The year that the catalog, the model or the option sets."""
        return self.spec.year if self.spec else None

    def select_year(self, scores_year: int | None) -> int | None:
        """Return `year`, else the year nearest to ``scores_year``, else the latest."""
        return self.year or next(iter(_rank_years(self.years[::-1], scores_year)), None)

    def build_spec(self, year: int | None) -> ImageryService | None:
        """Return the service for the imagery of ``year``."""
        if self.spec is None or year is None:
            return self.spec
        if self.spec.service == "pdok":
            return build_pdok_wms_spec(self.spec, year)
        return self.spec.model_copy(update={"year": year})


def _rank_years(years: list[int], target_year: int | None) -> list[int]:
    """Sort ``years`` by their distance to any ``target_year``. Ties keep their order."""
    return sorted(years, key=lambda year: abs(year - target_year)) if target_year else years


@dataclass(frozen=True)
class _Fetcher:
    """Downloads inputs for ``cells``. Each ``add_`` method returns the dataset with its files."""

    grid: Grid
    cells: pd.DataFrame
    store: DownloadStore
    context: ExecutionContext

    @cached_property
    def region(self) -> gpd.GeoSeries:
        return build_patch_region(self.grid, self.cells)

    def add_scores(
        self,
        dataset: LocalDataset,
        spec: ScoresService,
        target_year: int | None,
        flight_years: list[int],
    ) -> LocalDataset:
        """Prefer the edition nearest to ``target_year``, else the latest of ``flight_years``."""
        is_cbs = spec.service == "cbs"
        years = cbs.list_statistics_years() if is_cbs else leefbaarometer.list_edition_years()
        years = _rank_years(sorted(years, key=lambda year: year not in flight_years), target_year)
        if is_cbs:
            mapper = self._build_mapper(spec)
            path, record = cbs.fetch_statistics(spec, self.region, years, self.store, mapper)
        else:
            bounds = self.grid.get_bounds(Extent.from_cells(self.cells))
            bounds = transform_bounds(bounds, self.grid.crs, RD)
            path, record = leefbaarometer.fetch_scores(spec, bounds, years, self.store)
        columns = {key: getattr(spec, key) for key in ScoreColumns.model_fields}
        scores = ScoresSpec.model_construct(path=path, year=record["year"], **columns)
        return dataset.replace_inputs([record], scores=scores)

    def add_covariates(
        self,
        dataset: LocalDataset,
        specs: tuple[CovariateSpec | CovariatesService, ...],
        target_year: int | None,
    ) -> LocalDataset:
        """Prefer the statistics nearest to ``target_year``, else the latest."""
        years = _rank_years(cbs.list_statistics_years(), target_year)
        files, records = [], []
        for spec in specs:
            if isinstance(spec, CovariatesService):
                mapper = self._build_mapper(spec)
                path, record = cbs.fetch_statistics(spec, self.region, years, self.store, mapper)
                files.append(CovariateSpec(path=path, columns=spec.columns))
                records.append(record)
            else:
                files.append(spec)
        return dataset.replace_inputs(records, covariates=tuple(files))

    def add_photos(self, dataset: LocalDataset, spec: PhotosService) -> LocalDataset:
        mapper = self._build_mapper(spec)
        path, record = fetch_photos(spec, self.grid, self.cells, self.store, mapper)
        handling = {key: getattr(spec, key) for key in PhotoHandling.model_fields}
        photos = PhotosSpec.model_construct(path=path, **handling)
        return dataset.replace_inputs([record], photos=photos)

    def add_buildings(
        self, dataset: LocalDataset, spec: BuildingsService, as_of: int | None
    ) -> LocalDataset:
        """Buildings from after ``as_of`` are left out, if the service has construction years."""
        fetch = fetch_bag_buildings if spec.service == "bag" else fetch_overture_buildings
        buildings, records = fetch(spec, self.region, self.store, self._build_mapper(spec))
        if buildings.year and as_of:
            buildings = buildings.model_copy(update={"as_of": as_of})
            records[0] |= {"year": as_of}
        return dataset.replace_inputs(records, buildings=buildings)

    def add_imagery(self, dataset: LocalDataset, spec: ImageryService) -> LocalDataset:
        mapper = self._build_mapper(spec)
        paths, record = fetch_imagery(spec, self.grid, self.cells, self.store, mapper)
        imagery = ImagerySpec(path=tuple(map(str, paths)), bands=(1, 2, 3))
        return dataset.replace_inputs([record], imagery=imagery)

    def _build_mapper(self, spec: Service) -> Mapper:
        """Use local threads, so that a cluster doesn't multiply the load on a service."""
        return replace(self.context, executor=Executor(spec.connections)).map
