"""Search, sampling and download of a service's photos, to JPEG files and a CSV table."""

import logging
from functools import partial
from pathlib import Path

import pandas as pd

from geoliv.config.services import PhotosService
from geoliv.core.errors import InputError
from geoliv.core.grid import Grid, compute_cell_keys, expand_to_patches
from geoliv.execution.mapping import Mapper
from geoliv.services.photos.amsterdam import AmsterdamClient
from geoliv.services.photos.flickr import FlickrClient
from geoliv.services.photos.mapillary import MapillaryClient
from geoliv.services.photos.panoramax import PanoramaxClient
from geoliv.services.photos.service import PhotoClient, PhotoRecord
from geoliv.services.photos.streetview import StreetViewClient
from geoliv.services.store import DownloadStore, Provenance, compute_short_hash
from geoliv.spatial.crs import LONLAT, get_transformer
from geoliv.spatial.photo_join import count_photos
from geoliv.spatial.table_writers import write_csv

log = logging.getLogger(__name__)

PHOTO_CLIENTS: dict[str, type[PhotoClient]] = {
    "amsterdam": AmsterdamClient,
    "flickr": FlickrClient,
    "mapillary": MapillaryClient,
    "panoramax": PanoramaxClient,
    "streetview": StreetViewClient,
}
_SEARCH_FIELDS = {"since", "until", "per_cell", "all_rights_reserved", "spacing", "headings"}
_WITHDRAWN_SUFFIX = ".withdrawn"
"""Marks the empty file that replaces a withdrawn photo, so that it isn't requested again."""


def fetch_photos(
    spec: PhotosService, grid: Grid, cells: pd.DataFrame, downloads: DownloadStore, mapper: Mapper
) -> tuple[Path, Provenance]:
    """Download up to ``spec.per_cell`` photos for each cell in the patches of ``cells``.

    Parameters
    ----------
    spec
        The service and its search settings.
    grid, cells
        The grid, and the ``col`` and ``row`` of the cells to cover.
    downloads
        The root of the downloads directory.
    mapper
        Runs the search and download jobs.

    Returns
    -------
    tuple
        The path of a CSV table with one row for each downloaded photo, and its provenance.

    Raises
    ------
    InputError
        If the search has no results, or the download would exceed ``spec.max_cost``.
    ServiceError
        If a request fails, or the service's API key is not set.
    """
    client = PHOTO_CLIENTS[spec.service](spec, downloads)
    streets_content = spec.streets and spec.streets.is_file() and spec.streets.read_bytes()
    area_key = grid.crs.to_string(), grid.cell_size, compute_cell_keys(cells).to_numpy().tobytes()
    key = compute_short_hash(
        spec.model_dump_json(include=_SEARCH_FIELDS), streets_content, area_key
    )

    def write_table(path: Path) -> None:
        sample = _sample_photos(client, _search_patches(client, grid, cells, mapper), cells)
        downloaded = _download_photos(client, sample, mapper)
        write_csv(path, downloaded.drop(columns=["url", "col", "row"]))

    table_path = client.store.ensure_file(f"photos-{key[:8]}.csv", write_table)
    return table_path, client.store.record_provenance(
        client.url,
        input="photos",
        service=spec.service,
        licence=client.licence,
        credit=client.credit,
    )


def _search_patches(
    client: PhotoClient, grid: Grid, cells: pd.DataFrame, mapper: Mapper
) -> pd.DataFrame:
    """Return the distinct photos within the patches and the date range, with their cells."""
    patch_cells, spec = expand_to_patches(cells), client.spec
    records = client.search_photos(grid, patch_cells, mapper)
    photos = pd.DataFrame(records, columns=PhotoRecord._fields).drop_duplicates("id")
    x, y = get_transformer(LONLAT, grid.crs).transform(*photos[["lon", "lat"]].to_numpy(float).T)
    photos[["col", "row"]] = grid.locate_points(x, y).to_numpy()
    # Street View's dates have no day, so `since` is compared by month.
    dates = photos["date"].astype("str")
    in_date_range = dates.between(str(spec.since or "")[:7], str(spec.until or "9999"))
    if not (spec.since or spec.until):
        in_date_range |= dates.isna()
    photos = photos[in_date_range & compute_cell_keys(photos).isin(compute_cell_keys(patch_cells))]
    if photos.empty:
        raise InputError(
            f"{client.name} has no photos in this area. Widen `since:` and `until:`, choose "
            "another service, or remove `photos:`."
        )
    return photos


def _sample_photos(client: PhotoClient, photos: pd.DataFrame, cells: pd.DataFrame) -> pd.DataFrame:
    """Return ``per_cell`` of ``photos`` for each cell, with their relative ``path``."""
    # Sorting by a hash of the id gives a pseudo-random sample that is identical in every run.
    paths = [f"files/{compute_short_hash(photo_id)}.jpg" for photo_id in photos["id"]]
    shuffled = photos.assign(path=paths).sort_values("path")
    sample = shuffled.groupby(["col", "row"]).head(client.spec.per_cell)
    dates = sample["date"].dropna().sort_values()
    date_range = f", from {dates.iloc[0]} to {dates.iloc[-1]}" if len(dates) else ""
    coverage = (count_photos(photos, cells) > 0).mean()
    log.info(
        f"{client.name} has {len(photos):,} photos in this area, in the patches of {coverage:.0%} "
        f"of the cells. Selected {len(sample):,}{date_range}."
    )
    return sample


def _download_photos(client: PhotoClient, photos: pd.DataFrame, mapper: Mapper) -> pd.DataFrame:
    """Download the missing files of ``photos``, and return the rows that have a file."""
    directory = client.store.directory
    rows = photos[list(PhotoRecord._fields)].itertuples(index=False)
    jobs = [
        (PhotoRecord(*row), name)
        for row, name in zip(rows, photos["path"], strict=True)
        if not any((directory / (name + suffix)).exists() for suffix in ("", _WITHDRAWN_SUFFIX))
    ]
    client.validate_cost(len(jobs))
    mapper(partial(_download_photo, client), jobs, "Fetching photos")
    downloaded = photos[[(directory / name).exists() for name in photos["path"]]]
    if withdrawn_count := len(photos) - len(downloaded):
        log.info(f"{withdrawn_count:,} of the selected photos are no longer available.")
    return downloaded


def _download_photo(client: PhotoClient, job: tuple[PhotoRecord, str]) -> None:
    photo, name = job
    content = client.download_photo(photo)
    client.store.ensure_file(
        name if content else name + _WITHDRAWN_SUFFIX, lambda path: path.write_bytes(content or b"")
    )
