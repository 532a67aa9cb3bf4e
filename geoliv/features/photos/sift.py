"""SIFT descriptor counts, which separate street scenes from low-texture images such as a wall."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from geoliv.spatial.images import read_image

MIN_DESCRIPTORS = 420
"""The threshold of Acosta and Camargo, below which a photo is excluded."""

SIFT_IMAGE_SIZE = 300
"""The shorter side in pixels to which photos are resized, since the count grows with size."""

_MAX_ASPECT_RATIO = 4


def count_descriptors(path: Path) -> int:
    """Count the SIFT descriptors of the image at ``path``, with OpenCV's default parameters.

    Raises
    ------
    ImageError
        If the file can't be decoded.
    """
    import cv2  # Slow to import, and only this filter needs it.

    cv2.setNumThreads(1)  # Workers already process photos in parallel.

    grey = read_image(path, SIFT_IMAGE_SIZE).convert("L")
    # Without this crop, upscaling an image that is a few pixels high could exhaust the memory.
    width, height = (min(size, _MAX_ASPECT_RATIO * min(grey.size)) for size in grey.size)
    grey = ImageOps.fit(grey, (width, height))
    grey = ImageOps.cover(grey, (SIFT_IMAGE_SIZE, SIFT_IMAGE_SIZE), Image.Resampling.BICUBIC)
    return len(cv2.SIFT.create().detect(np.asarray(grey), None))
