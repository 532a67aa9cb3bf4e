"""Photometric augmentation that simulates other survey flights, to regularise a head against them.

Flights differ in exposure, haze, white balance and sharpness. Without this regularisation,
slightly blurrier imagery shifts every prediction by about one standard deviation of the scores.
"""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.ndimage import gaussian_filter

from geoliv.core.grid import Array

_CHANNEL_GAINS = (1.1, 1, 0.9), (0.9, 1, 1.1), (0.95, 1.07, 0.95), (1.05, 0.93, 1.05)
_RESIDUAL_WEIGHT = 0.3
"""The weight of the between-cell variation in responses, relative to each flight's mean."""


def simulate_flights(images: Array) -> Iterator[Array]:
    """Yield 12 photometric augmentations of ``images``, all uint8 ``(n, 3, y, x)``."""
    pixels = images.astype(np.float32)
    grey = pixels.mean(axis=1, keepdims=True)
    light_blur, heavy_blur = (gaussian_filter(pixels, sigma, axes=(2, 3)) for sigma in (0.5, 0.9))
    exposures = pixels * 1.25, pixels * 0.8, pixels * 0.8 + 45, pixels * 1.15 - 30
    tints = (pixels * np.reshape(gains, (3, 1, 1)).astype(np.float32) for gains in _CHANNEL_GAINS)
    saturated, sharpened = grey + (pixels - grey) * 1.3, 3 * pixels - 2 * light_blur
    for augmented in (*exposures, *tints, saturated, light_blur, heavy_blur, sharpened):
        yield augmented.clip(0, 255).round().astype(np.uint8)


def compute_flight_responses(encode: Callable[[Array], Array], images: Array) -> Array:
    """Compute how each simulated flight changes each cell's embedding.

    Parameters
    ----------
    encode
        Maps uint8 ``(n, 3, y, x)`` images to ``(n, feature)`` embeddings.
    images
        One image per cell.

    Returns
    -------
    numpy.ndarray
        The augmented minus the original embedding, with shape ``(cell, flight, feature)``.
    """
    embeddings = np.stack([encode(augmented) for augmented in simulate_flights(images)], 1)
    return embeddings - encode(images)[:, None]


def compute_drift_directions(responses: Array) -> Array:
    """Convert the ``responses`` of `compute_flight_responses` to a penalty matrix.

    Returns
    -------
    numpy.ndarray
        ``D`` with shape ``(direction, feature)``: each flight's mean response, then the weighted
        residuals. A linear head with weights ``w`` is penalised by ``|D @ w|²``.
    """
    means = responses.mean(axis=0)
    residuals = (responses - means).reshape(-1, means.shape[1])
    return np.vstack([means, residuals * (_RESIDUAL_WEIGHT / len(residuals)) ** 0.5])
