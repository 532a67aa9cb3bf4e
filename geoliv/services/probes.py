"""Live checks of a dataset's services, each in a few small, free requests.

A probe calls the service's real client, without retries and with a temporary store. To add one,
register a function for the service's spec class with ``@probe_service.register``. A new photo
service needs only `PhotoClient.search_sample`.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial, singledispatch
from pathlib import Path
from tempfile import TemporaryDirectory

import geopandas as gpd
import shapely

from geoliv.config import AreaSpec, CatalogEntry
from geoliv.config.fields import is_url
from geoliv.config.services import (
    BuildingsService,
    CovariatesService,
    ImageryService,
    Municipality,
    PhotosService,
    ScoresService,
    Service,
)
from geoliv.core.errors import CancelledError, GeolivError, InputError, ServiceError
from geoliv.core.grid import RD, Bounds, Extent, Grid
from geoliv.execution.context import ExecutionContext
from geoliv.execution.mapping import map_sequentially
from geoliv.services import cbs, leefbaarometer, places365
from geoliv.services.buildings.bag import count_bag_sample
from geoliv.services.buildings.overture import inspect_release
from geoliv.services.imagery import compute_coverage_mask, open_image_reader
from geoliv.services.municipality import fetch_municipality_sample
from geoliv.services.photos.fetching import PHOTO_CLIENTS
from geoliv.services.photos.service import PhotoRecord
from geoliv.services.store import DownloadStore
from geoliv.services.wms import build_pdok_wms_spec, list_pdok_years
from geoliv.spatial.area import choose_grid, read_area_geometries
from geoliv.spatial.crs import LONLAT, transform_bounds

_DEFAULT_GRID, _DEFAULT_CELL = Grid(RD, 100), Extent(1206, 4875, 1207, 4876)
"""A residential cell in central Amsterdam, which is within the coverage of each named service."""
_CHECKPOINT_FILTERS = {"outdoors", "buildings"}


@dataclass
class ProbeContext:
    """The state that the probes of one dataset share."""

    entry: CatalogEntry
    store: DownloadStore
    """A temporary store, whose clients don't retry."""
    outline: gpd.GeoSeries | None = None
    """The municipality's outline, after its probe has succeeded."""

    def locate_cell(self) -> tuple[Grid, Extent] | None:
        """Return the dataset's grid and one cell inside its area, or None if that is unknown."""
        area, geometries = self.entry.area, self.outline
        if isinstance(area, AreaSpec):
            crs = self.entry.grid.crs or (RD if self.entry.is_dutch else None)
            geometries = read_area_geometries(area, crs)
        if geometries is None or (points := geometries.representative_point().dropna()).empty:
            return None
        point = points.iloc[:1]
        lon, lat = point.to_crs(LONLAT).get_coordinates().to_numpy()[0]
        grid = choose_grid(self.entry.grid, [geometries.crs], 100, lon, lat)
        x, y = point.to_crs(grid.crs).get_coordinates().to_numpy().T
        return grid, Extent.from_cells(grid.locate_points(x, y))


def probe_services(
    entry: CatalogEntry, context: ExecutionContext
) -> Iterator[tuple[str, bool, str]]:
    """Confirm that each service of ``entry`` responds as its client expects.

    It writes only to a temporary directory, and makes no billed request.

    Parameters
    ----------
    entry
        The dataset. Its file inputs are skipped.
    context
        The cancellation event.

    Yields
    ------
    topic : str
        The service's catalog key, or ``places365``.
    success : bool
        Whether the probe succeeded. A failure doesn't stop the other probes.
    message : str
        What was confirmed, or the cause and remedy. It contains no API key.
    """
    with TemporaryDirectory() as directory:
        store = DownloadStore(Path(directory), context=context, retry=False)
        for topic, probe in _list_probes(ProbeContext(entry, store)):
            try:
                success, message = True, probe()
            except CancelledError:
                raise
            except GeolivError as error:
                success, message = False, str(error)
            yield topic, success, message


def _list_probes(context: ProbeContext) -> list[tuple[str, Callable[[], str]]]:
    # The area is first, because the other probes use its outline.
    services = sorted(context.entry.services, key=lambda item: item[0] != "area")
    probes: list[tuple[str, Callable[[], str]]] = [
        (topic, partial(probe_service, spec, context)) for topic, spec in services
    ]
    photos = context.entry.photos
    needs_checkpoint = photos and _CHECKPOINT_FILTERS.intersection(photos.filter)
    if photos and needs_checkpoint and is_url(url := photos.places365 or places365.URL):
        probes.append(("places365", partial(_probe_checkpoint, url, context)))
    return probes


@singledispatch
def probe_service(spec: Service, context: ProbeContext) -> str:
    """Probe the service ``spec``, and return what was confirmed; raise `GeolivError` on failure."""
    raise NotImplementedError(f"No probe is registered for {type(spec).__name__}.")


@probe_service.register
def _probe_municipality(spec: Municipality, context: ProbeContext) -> str:
    outline, _ = fetch_municipality_sample(spec, context.store)
    context.outline = outline.geometry
    name, code = outline.loc[0, ["name", "code"]]
    return f"PDOK returned the outline of {name} ({code}) and a neighbourhood."


@probe_service.register
def _probe_imagery(spec: ImageryService, context: ProbeContext) -> str:
    if spec.service == "pdok":
        years = list_pdok_years(spec, context.store, spec.year)
        if not years:
            raise ServiceError("PDOK lists no layer of this series. Check `series:` and `url:`.")
        spec = build_pdok_wms_spec(spec, spec.year or years[-1])
        grid, cell = context.locate_cell() or (_DEFAULT_GRID, _DEFAULT_CELL)
    elif location := context.locate_cell():
        grid, cell = location
    else:
        raise InputError("The probe needs a location to request. Set a valid `area:`, or --area.")
    with open_image_reader(spec, grid, cell, context.store) as read_image:
        pixels, _ = read_image(cell)
    layer = f"layer {name}" if (name := spec.layer or spec.collection) else "the tiles"
    west, south, *_ = _get_lonlat_bounds(grid, cell)
    position = f"longitude {west:.4f}, latitude {south:.4f}"
    if not compute_coverage_mask(pixels).any():
        raise ServiceError(
            f"The image of {layer} is blank at {position}. Check that the service covers `area:`."
        )
    return f"The service returned an image of {layer} at {position}."


@probe_service.register
def _probe_scores(spec: ScoresService, context: ProbeContext) -> str:
    if spec.service == "cbs":
        return _probe_statistics(spec, context)
    if spec.route == "zip":
        client = context.store.create_client(leefbaarometer.SERVICE_NAME)
        for url in leefbaarometer.list_archive_urls(spec):
            if not client.get_prefix(url, 256).startswith(b"PK\x03\x04"):
                raise ServiceError(f"{Path(url).name} is not a zip archive. Use `route: wfs`.")
        return "Both of the Leefbaarometer's archives are available."
    # A cell of the dataset's own area can be uninhabited, and then has no score in any year.
    bounds = _DEFAULT_GRID.get_bounds(_DEFAULT_CELL.buffer(1))
    years = leefbaarometer.list_edition_years()
    _, provenance = leefbaarometer.fetch_scores(spec, bounds, years, context.store)
    return f"The Leefbaarometer returned {provenance['column']!r} scores of {provenance['year']}."


@probe_service.register(CovariatesService)
def _probe_statistics(spec: ScoresService | CovariatesService, context: ProbeContext) -> str:
    region = gpd.GeoSeries([shapely.box(*_DEFAULT_GRID.get_bounds(_DEFAULT_CELL))], crs=RD)
    years = cbs.list_statistics_years()
    _, provenance = cbs.fetch_statistics(spec, region, years, context.store, map_sequentially)
    return f"CBS returned {', '.join(provenance['columns'])} of {provenance['year']}."


@probe_service.register
def _probe_buildings(spec: BuildingsService, context: ProbeContext) -> str:
    if spec.service == "overture":
        grid, cell = context.locate_cell() or (_DEFAULT_GRID, _DEFAULT_CELL)
        release = inspect_release(spec, _get_lonlat_bounds(grid, cell), context.store)
        return f"Overture's release {release} has a file of buildings with the expected columns."
    # A cell of the dataset's own area can be water.
    bounds = _DEFAULT_GRID.get_bounds(_DEFAULT_CELL)
    count, height_count = count_bag_sample(spec, bounds, context.store)
    if not count:
        raise ServiceError("The BAG returned no building in central Amsterdam. Check its `url:`.")
    if spec.heights and not height_count:
        raise ServiceError("3DBAG returned no height in central Amsterdam. Use `heights: false`.")
    heights = f", and 3DBAG {height_count} height(s)" if spec.heights else ""
    return f"The BAG returned {count} building(s){heights}."


@probe_service.register
def _probe_photos(spec: PhotosService, context: ProbeContext) -> str:
    grid, cell = context.locate_cell() or (_DEFAULT_GRID, _DEFAULT_CELL)
    client = PHOTO_CLIENTS[spec.service](spec, context.store)
    rows = client.search_sample(_get_lonlat_bounds(grid, cell))
    if not rows:
        outcome = "it has no photo in the probed cell, so downloads are untested"
    elif client.is_billed:
        outcome = "downloads are billed, and therefore untested"
    elif client.download_photo(PhotoRecord(*rows[0])) is None:
        outcome = "the probed photo has been withdrawn, so downloads are untested"
    else:
        return f"{client.name} returned a search result and its image."
    return f"{client.name} accepted a search; {outcome}."


def _probe_checkpoint(url: str, context: ProbeContext) -> str:
    client = context.store.create_client(places365.SERVICE_NAME)
    prefix = client.get_prefix(places365.resolve_checkpoint_url(url), 256)
    if prefix.lstrip()[:1] in (b"", b"<"):
        raise ServiceError(
            "The checkpoint's URL returned an empty file or a web page. Set `places365:` under "
            "`photos:` to a copy of the checkpoint."
        )
    return "The Places365 checkpoint is available."


def _get_lonlat_bounds(grid: Grid, extent: Extent) -> Bounds:
    return transform_bounds(grid.get_bounds(extent), grid.crs, LONLAT)
