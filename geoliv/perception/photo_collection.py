"""The distinct usable images among the listed photos, and their features."""

from dataclasses import dataclass
from functools import cached_property

import geopandas as gpd
import numpy as np
import pandas as pd

from geoliv.core.errors import InputError, format_list
from geoliv.core.grid import Array
from geoliv.encoders.onnx_model import OnnxModel
from geoliv.execution.context import ExecutionContext
from geoliv.features.photos.panoramas import plan_views
from geoliv.features.photos.views import encode_views, exclude_featureless, prepare_thumbnails
from geoliv.perception.geography import project_to_metres
from geoliv.perception.inputs import log_exclusions
from geoliv.perception.ratings import Judgements


@dataclass(frozen=True)
class PhotoCollection:
    """Usable images, deduplicated by pixel hash so that no copy of a test photo trains a model."""

    images: gpd.GeoDataFrame
    image_indices: Array
    """The row in ``images`` of each listed photo, or -1."""
    exclusion_reasons: pd.Series
    """For each listed photo, why it is unusable."""

    @cached_property
    def coordinates(self) -> Array:
        """Each image's x and y in metres."""
        return project_to_metres(self.images.geometry)

    @cached_property
    def views(self) -> pd.DataFrame:
        """The thumbnail and ``direction`` of each view, indexed by image. A panorama has two."""
        directions = plan_views(self.images)
        return self.images.loc[directions.index, ["thumbnail_path", "pixel_hash"]].assign(
            direction=directions
        )

    def extract_features(self, encoder: OnnxModel, context: ExecutionContext) -> Array:
        """Return each image's features from ``encoder``, averaged over its views."""
        paths = encode_views(self.views, encoder, context)
        features = pd.DataFrame(np.stack([np.load(path) for path in paths]), self.views.index)
        return features.groupby(level=0).mean().to_numpy(np.float32)

    def reindex_judgements(self, judgements: Judgements) -> Judgements:
        """Convert ``judgements`` from listed-photo indices to image indices."""
        return judgements.reindex_photos(self.image_indices, len(self.images))

    def expand_to_photos(self, image_values: Array) -> Array:
        """Return the element of ``image_values`` for each listed photo; NaN if it is unusable."""
        return np.append(image_values.astype(float), np.nan)[self.image_indices]


def build_photo_collection(
    photos: gpd.GeoDataFrame,
    min_descriptors: int,
    context: ExecutionContext,
    photo_mask: Array | None = None,
) -> PhotoCollection:
    """Decode, filter and deduplicate ``photos``, or only those in ``photo_mask``.

    A photo with fewer than ``min_descriptors`` SIFT descriptors is excluded.

    Raises
    ------
    InputError
        If no photo is usable.
    """
    selected = prepare_thumbnails(photos if photo_mask is None else photos[photo_mask], context)
    selected["reason"] = selected["reason"].mask(selected["same_as"].notna())
    if min_descriptors:
        selected = exclude_featureless(selected, context, min_descriptors)
    usable, reason_counts = selected[selected["reason"].isna()], selected["reason"].value_counts()
    if usable.empty:
        reasons = format_list(f"{count:,} {reason}" for reason, count in reason_counts.items())
        raise InputError(
            f"None of the photos can be used: {reasons}. A table needs a column path that is "
            "relative to the table, and --min-descriptors 0 disables the SIFT filter."
        )
    log_exclusions("photos", reason_counts.to_dict())
    images = usable.drop_duplicates("pixel_hash").reset_index(drop=True)
    indices = pd.Index(images["pixel_hash"]).get_indexer(usable["pixel_hash"].reindex(photos.index))
    return PhotoCollection(images, indices, selected["reason"].reindex(photos.index))
