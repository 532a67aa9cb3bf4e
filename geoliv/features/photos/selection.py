"""Selection of the usable photos in an area, and of the views to encode."""

import logging
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import geopandas as gpd
import numpy as np
import pandas as pd

from geoliv.config import PhotosSpec, is_url
from geoliv.core.errors import InputError
from geoliv.core.grid import Extent, Grid, compute_cell_keys, expand_to_patches
from geoliv.encoders.loading import load_encoder
from geoliv.encoders.onnx_model import OnnxModel
from geoliv.execution.cache import compute_cache_key
from geoliv.execution.context import ExecutionContext
from geoliv.features.buildings.source import BuildingSource
from geoliv.features.photos.listing import build_no_usable_photos_error, exclude_photos
from geoliv.features.photos.panoramas import MAX_BUILDING_DISTANCE, plan_views
from geoliv.features.photos.scenes import SCENE_FILTERS
from geoliv.features.photos.views import encode_views, exclude_featureless, prepare_thumbnails
from geoliv.spatial.crs import validate_datum_shift
from geoliv.spatial.join import build_disjoint_error
from geoliv.spatial.vectors import read_vector, reproject_geometries

log = logging.getLogger(__name__)

OUTSIDE_AREA = "outside the area"


@dataclass(frozen=True)
class PhotoSelection:
    """The listed photos, and the views of the usable ones."""

    photos: gpd.GeoDataFrame
    """Every photo, in the grid's CRS. An excluded one has a ``reason``."""
    views: pd.DataFrame
    """``col``, ``row``, the thumbnail's columns and ``direction``, indexed by photo."""
    unfiltered: pd.DataFrame
    """The ``col`` and ``row`` of each photo that was usable before the filters."""
    spec: PhotosSpec
    scene_classifier: OnnxModel | None

    @property
    def used(self) -> pd.DataFrame:
        """The ``col`` and ``row`` of each photo in use."""
        return self.views.loc[~self.views.index.duplicated(), ["col", "row"]]

    @property
    def counts(self) -> dict[str, int]:
        """The number of photos that are ``used``, and that are excluded for each reason."""
        return {"used": len(self.used)} | self.photos["reason"].value_counts().to_dict()


def locate_photo_cells(photos: gpd.GeoDataFrame, grid: Grid) -> pd.DataFrame:
    """Return the ``col`` and ``row`` of each of ``photos`` that has no ``reason``."""
    xy = photos.geometry[photos["reason"].isna()].to_crs(grid.crs).get_coordinates()
    xy = xy[np.isfinite(xy).all(axis=1)]
    return grid.locate_points(xy["x"], xy["y"]).set_axis(xy.index)


def exclude_outside_area(
    photos: gpd.GeoDataFrame, name: str, grid: Grid, cells: pd.DataFrame
) -> gpd.GeoDataFrame:
    """Reproject ``photos`` to the grid, and exclude those in no patch of ``cells``.

    Raises
    ------
    InputError
        If that excludes every photo of the file or directory ``name``.
    """
    validate_datum_shift(photos.crs, grid.crs, name)
    photo_cells = locate_photo_cells(photos, grid)
    inside = compute_cell_keys(photo_cells).isin(compute_cell_keys(expand_to_patches(cells)))
    if not inside.any():
        raise build_disjoint_error(photos.geometry.dropna(), grid, Extent.from_cells(cells), name)
    outside = ~photos.index.isin(photo_cells.index[inside])
    return exclude_photos(photos.to_crs(grid.crs), outside, OUTSIDE_AREA)


def select_photos(
    photos: gpd.GeoDataFrame,
    spec: PhotosSpec,
    grid: Grid,
    cells: pd.DataFrame,
    context: ExecutionContext,
    scene_classifier: OnnxModel | None = None,
    building_source: BuildingSource | None = None,
) -> PhotoSelection:
    """Find the usable ``photos`` in the patches of ``cells``, and apply the filters of ``spec``.

    Without the ``scene_classifier`` of a saved model, a scene filter loads Places365. Panoramas
    face the ``buildings`` of ``spec``, or else those of ``building_source``.

    Raises
    ------
    InputError
        If no photo remains.
    """
    if scene_classifier is None and SCENE_FILTERS.keys() & set(spec.filter):
        scene_classifier = _load_scene_classifier(spec.places365, context)
    photos = exclude_outside_area(photos, spec.path.name, grid, cells)
    buildings = spec.buildings and reproject_geometries(
        grid, read_vector(spec.buildings)[1], spec.buildings.name
    )
    photos = prepare_thumbnails(photos, context)
    unfiltered = locate_photo_cells(photos, grid)
    if "sift" in spec.filter:
        photos = exclude_featureless(photos, context)

    usable = photos[photos["reason"].isna()]
    if buildings is None and building_source:
        panoramas = usable.geometry[usable["panorama"]]
        buildings = building_source.read_footprints(panoramas, MAX_BUILDING_DISTANCE)
    directions = plan_views(usable, buildings)
    views = unfiltered.join(usable[["thumbnail_path", "pixel_hash"]]).loc[directions.index]
    views["direction"] = directions.to_numpy()
    for name in spec.filter:
        if name in SCENE_FILTERS and scene_classifier and len(views):
            paths = encode_views(views, scene_classifier, context, crop=False)
            accept, reason = SCENE_FILTERS[name]
            views = views[accept(np.array([np.load(path) for path in paths]))]
            photos = exclude_photos(photos, ~photos.index.isin(views.index), reason)
    if views.empty:
        raise build_no_usable_photos_error(photos, spec.path)
    return PhotoSelection(photos, views, unfiltered, spec, scene_classifier)


def _load_scene_classifier(location: str | None, context: ExecutionContext) -> OnnxModel:
    from geoliv.services import places365

    location = location or places365.URL

    def export(target: Path, url: str = location) -> None:
        from geoliv.encoders.networks import build_scene_classifier

        log.info("Downloading the Places365 checkpoint, which happens once.")
        with TemporaryDirectory() as directory:
            checkpoint = Path(directory, "places365.pth.tar")
            places365.download_checkpoint(url, checkpoint, context)
            build_scene_classifier("default", checkpoint).export(target)

    if is_url(location):
        key = compute_cache_key(location)
        location = str(context.cache.ensure_file("encoders", key, ".onnx", export))
    classifier = load_encoder("scenes", location, context)
    if classifier.feature_count != 365:
        raise InputError(
            f"{Path(location).name} has {classifier.feature_count} outputs, and Places365 has 365 "
            "scenes. Correct `places365:`."
        )
    return classifier
