"""The scale on which residuals are modelled, and the detection of gross errors among them."""

import numpy as np

from geoliv.core.grid import Array

_MIN_TAIL_RATIO = 2.5
"""The ratio of the upper to the lower 45% range from which scores count as heavy-tailed."""
_OUTLIER_FACTOR = 4
"""In units of the 95th percentile of absolute residuals: 7.8 standard deviations if normal."""


def choose_log_threshold(scores: Array) -> float | None:
    """Return the ``log_threshold`` for non-negative, heavy-tailed ``scores``, and otherwise None.

    The errors of such scores are multiplicative. The result is a power of ten, so it discloses no
    score, and it depends only on quantiles, so a typing error doesn't change it.
    """
    low, median, high = np.quantile(scores, [0.05, 0.5, 0.95], method="nearest")
    if low < 0 or high - median <= _MIN_TAIL_RATIO * (median - low):
        return None
    return float(10 ** np.floor(np.log10(np.quantile(scores[scores > 0], 0.1))))


def transform_scores(scores: Array, log_threshold: float | None) -> Array:
    """Map ``scores`` to a scale that is logarithmic above ``log_threshold``, if that isn't None."""
    return scores if log_threshold is None else np.arcsinh(scores / log_threshold)


def restore_scores(values: Array, log_threshold: float | None) -> Array:
    """Invert `transform_scores` for ``values``."""
    return values if log_threshold is None else np.sinh(values) * log_threshold


def find_inliers(residuals: Array) -> Array:
    """Return a mask of the ``residuals`` that are not gross errors, which is at least 95%."""
    magnitudes = np.abs(residuals)
    limit = _OUTLIER_FACTOR * np.quantile(magnitudes, 0.95, method="lower")
    return np.asarray(magnitudes <= (limit or np.inf))
