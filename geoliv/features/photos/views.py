"""The per-photo stages, each cached by content: thumbnails, SIFT counts and embeddings."""

import hashlib
from functools import partial
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
from PIL import Image, ImageOps

from geoliv.core.grid import Array
from geoliv.encoders.onnx_model import OnnxModel
from geoliv.execution.cache import Cache, compute_cache_key
from geoliv.execution.context import ExecutionContext
from geoliv.execution.mapping import map_in_chunks
from geoliv.features.photos.listing import exclude_photos
from geoliv.features.photos.panoramas import render_perspective
from geoliv.features.photos.sift import MIN_DESCRIPTORS, SIFT_IMAGE_SIZE, count_descriptors
from geoliv.spatial.images import ImageError, read_image

_THUMBNAIL_SIZE = 256
"""The shorter side in pixels. It is doubled for panoramas, whose views span half their height."""

_MAX_BLANK_RANGE = 4
"""An image is blank if no channel varies by more than this many levels."""


def prepare_thumbnails(photos: gpd.GeoDataFrame, context: ExecutionContext) -> gpd.GeoDataFrame:
    """Decode each usable photo once, into a cached thumbnail.

    Parameters
    ----------
    photos
        With the columns ``id``, ``path``, ``panorama`` and ``reason``. Rows with a ``reason``
        are skipped.
    context
        Provides the cache and the workers.

    Returns
    -------
    geopandas.GeoDataFrame
        ``photos`` plus ``thumbnail_path`` and ``pixel_hash`` of the thumbnail, and
        ``same_as`` (for a duplicate, the id of the first occurrence). Corrupt, blank and
        duplicate photos get a ``reason``.
    """
    usable = photos[photos["reason"].isna()]
    jobs = list(zip(usable["path"], usable["panorama"], strict=True))
    ensure_thumbnail = partial(_ensure_thumbnail, context.cache)
    rows = map_in_chunks(context.map, ensure_thumbnail, jobs, "Reading photos")
    thumbnails = pd.DataFrame(rows, usable.index, ["path", "hash", "reason"], "str")
    is_duplicate = thumbnails["hash"].duplicated() & thumbnails["hash"].notna()
    reasons = thumbnails["reason"].mask(is_duplicate, "same picture as another")
    return photos.assign(
        thumbnail_path=thumbnails["path"],
        pixel_hash=thumbnails["hash"],
        same_as=usable["id"].groupby(thumbnails["hash"]).transform("first")[is_duplicate],
        reason=photos["reason"].fillna(reasons),
    )


def exclude_featureless(
    photos: gpd.GeoDataFrame, context: ExecutionContext, min_descriptors: int = MIN_DESCRIPTORS
) -> gpd.GeoDataFrame:
    """Set the ``reason`` of usable ``photos`` with fewer than ``min_descriptors`` SIFT features."""
    paths = photos.loc[photos["reason"].isna(), "path"]
    get_count = partial(_get_descriptor_count, context.cache)
    counts = map_in_chunks(context.map, get_count, paths.tolist(), "Counting SIFT descriptors")
    is_featureless = pd.Series(counts, paths.index, float).reindex(photos.index) < min_descriptors
    return exclude_photos(photos, is_featureless, f"fewer than {min_descriptors} SIFT descriptors")


def encode_views(
    views: pd.DataFrame, encoder: OnnxModel, context: ExecutionContext, crop: bool = True
) -> list[Path]:
    """Encode views into the cache.

    Parameters
    ----------
    views
        With ``thumbnail_path`` and ``pixel_hash`` from `prepare_thumbnails`, and optionally
        ``direction`` from `plan_views`.
    encoder
        The image encoder.
    context
        Provides the cache and the workers.
    crop
        As in `render_view`.

    Returns
    -------
    list of pathlib.Path
        The ``.npy`` file with each view's embedding.
    """
    directions = views.get("direction", [np.nan] * len(views))
    jobs = list(zip(views["thumbnail_path"], views["pixel_hash"], directions, strict=True))
    ensure_embedding = partial(_ensure_embedding, encoder, context.cache, crop)
    return map_in_chunks(context.map, ensure_embedding, jobs, "Encoding photos", 16)


def render_view(
    thumbnail_path: str, direction: float, size: tuple[int, int], crop: bool = True
) -> Array:
    """Render a thumbnail as uint8 ``(3, y, x)``.

    Parameters
    ----------
    thumbnail_path
        A value of the column ``thumbnail_path`` from `prepare_thumbnails`.
    direction
        For a panorama, degrees clockwise from its centre; NaN for a perspective photo.
    size
        Width and height in pixels.
    crop
        Whether a perspective photo of another aspect ratio is centre-cropped or stretched.
    """
    with Image.open(thumbnail_path) as image:
        if np.isnan(direction):
            view = ImageOps.fit(image, size) if crop else image.resize(size)
        else:
            view = render_perspective(image, direction, size)
    return np.asarray(view).transpose(2, 0, 1)


def _ensure_thumbnail(
    cache: Cache, job: tuple[str, bool]
) -> tuple[str | None, str | None, str | None]:
    """Return the thumbnail's path and hash, or else the reason why the photo is unusable."""
    path, is_panorama = Path(job[0]), job[1]
    size = _THUMBNAIL_SIZE * 2 if is_panorama else _THUMBNAIL_SIZE

    def write_thumbnail(target: Path) -> None:
        image = read_image(path, size)
        if np.ptp(np.asarray(image), axis=(0, 1)).max() <= _MAX_BLANK_RANGE:
            raise ImageError("blank")
        image.save(target, quality=95, subsampling=0)

    key = compute_cache_key(cache.hash_file(path), size)
    try:
        thumbnail = cache.ensure_file("pictures", key, ".jpg", write_thumbnail)
    except ImageError as error:
        return None, None, str(error)
    # Thumbnails have no metadata, so identical pixels give identical bytes.
    return str(thumbnail), hashlib.sha256(thumbnail.read_bytes()).hexdigest()[:32], None


def _get_descriptor_count(cache: Cache, path: str) -> int:
    def write_count(target: Path) -> None:
        target.write_text(str(count_descriptors(Path(path))))

    key = compute_cache_key(cache.hash_file(Path(path)), SIFT_IMAGE_SIZE)
    return int(cache.ensure_file("descriptors", key, ".txt", write_count).read_text())


def _ensure_embedding(
    encoder: OnnxModel, cache: Cache, crop: bool, job: tuple[str, str, float]
) -> Path:
    thumbnail_path, pixel_hash, direction = job

    def write_embedding(target: Path) -> None:
        _, height, width = encoder.image_shape
        pixels = render_view(thumbnail_path, direction, (width, height), crop)
        np.save(target, encoder(pixels[None])[0])

    key = compute_cache_key(encoder.cache_key, pixel_hash, float(direction), crop)
    return cache.ensure_file("views", key, ".npy", write_embedding)
