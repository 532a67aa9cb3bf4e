"""In-memory lookup of a survey's photos, and rendering of the served images."""

import io
import math
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd

from geoliv.features.photos.listing import CREDIT_COLUMNS
from geoliv.features.photos.panoramas import render_perspective
from geoliv.spatial.images import read_image
from geoliv.survey.positions import compute_geocentric_coordinates

IMAGE_SIZE = 600
"""The maximum length of a served image's shorter side, in pixels."""


class PhotoCollection:
    """An immutable snapshot of a survey's photos, addressed by photo number.

    Parameters
    ----------
    photos
        The result of `Database.read_photos`.
    nearby_m
        The minimum distance between the photos of a pair, in metres.

    Attributes
    ----------
    listed
        The numbers of the photos that have not been withdrawn.
    """

    def __init__(self, photos: pd.DataFrame, nearby_m: float) -> None:
        self.listed: list[int] = photos.index[photos["listed"]].tolist()
        self._nearby_m = nearby_m
        self._coordinates = compute_geocentric_coordinates(photos).tolist()
        self._digests = photos["digest"].tolist()
        self._files = photos[["path", "panorama"]].to_numpy(object)
        self._credits = photos[list(CREDIT_COLUMNS)].to_numpy(object, na_value=None)
        self._numbers = {self._get_image_name(photo): photo for photo in self.listed}

    def can_pair(self, first: int, second: int) -> bool:
        """Return whether two photos differ in content and are not known to be nearby."""
        is_nearby = math.dist(self._coordinates[first], self._coordinates[second]) < self._nearby_m
        return not is_nearby and self._digests[first] != self._digests[second]

    def has_pair(self) -> bool:
        """Return whether `can_pair` allows any two listed photos."""
        # These two common failures would make the search quadratic.
        if len({self._digests[photo] for photo in self.listed}) < 2:
            return False
        extent = np.ptp(np.array(self._coordinates)[self.listed], axis=0)
        if np.linalg.norm(extent) < self._nearby_m:
            return False
        return any(self.can_pair(*pair) for pair in combinations(self.listed, 2))

    def find_photo(self, image_name: str) -> int | None:
        """Return the number of the listed photo that is served as ``image_name``, or None."""
        return self._numbers.get(image_name)

    def get_file(self, photo: int) -> tuple[str, bool]:
        """Return the arguments of `render_jpeg` for ``photo``."""
        return tuple(self._files[photo])

    def get_url(self, photo: int) -> str:
        """Return the relative URL of ``photo``, which is unguessable and reveals no location."""
        return f"images/{self._get_image_name(photo)}"

    def serialise_photo(self, photo: int) -> dict[str, str | None]:
        """Return the ``url`` and the credits of ``photo``, for a JSON response."""
        credits = dict(zip(CREDIT_COLUMNS, self._credits[photo], strict=True))
        return {"url": self.get_url(photo), **credits}

    def _get_image_name(self, photo: int) -> str:
        return f"{photo}-{self._digests[photo][:16]}.jpg"


def render_jpeg(path: str, panorama: bool) -> bytes:
    """Encode the image at ``path`` as a downscaled, upright JPEG without metadata.

    If ``panorama`` is true, the result is the forward perspective view.

    Raises
    ------
    ImageError
        If the file cannot be decoded.
    """
    image = read_image(Path(path), IMAGE_SIZE * 2 if panorama else IMAGE_SIZE)
    if panorama:
        image = render_perspective(image, 0, (IMAGE_SIZE * 4 // 3, IMAGE_SIZE))
    image.save(buffer := io.BytesIO(), "JPEG", quality=82)
    return buffer.getvalue()
