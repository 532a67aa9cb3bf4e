"""A monotonic transform of the scores that limits the influence of heavy tails."""

from dataclasses import dataclass, replace

import numpy as np
import scipy.special

from geoliv.core.grid import Array
from geoliv.evaluation.intervals import round_limits

_NORMALITY_TOLERANCE = 0.08
_QUANTILE_COUNT = 2000
_SCALE_EXPONENTS = np.r_[12, np.arange(0, -24, -0.5)]
"""Candidate scales, as powers of 2 times the range of the scores. The first is linear."""


@dataclass(frozen=True)
class TargetTransform:
    """The function ``scale * arcsinh((score - centre) / scale) - offset``.

    It is linear within about `scale` of `centre`, and logarithmic beyond.
    """

    centre: float
    scale: float
    offset: float = 0
    """The mean that is subtracted, so that transformed training scores are centred on 0."""
    limits: tuple[float, float] = (-np.inf, np.inf)
    """The range of `invert`. It is rounded outward, so a saved model reveals no known score."""

    def apply(self, scores: Array) -> Array:
        """Return the transformed ``scores``."""
        values = self.scale * np.arcsinh((scores - self.centre) / self.scale)
        return np.asarray(values - self.offset)

    def invert(self, values: Array) -> Array:
        """Return the scores of the transformed ``values``, clipped to `limits`."""
        values = np.clip(np.asarray(values, float), *self.transformed_limits)
        scores = self.centre + self.scale * np.sinh((values + self.offset) / self.scale)
        return np.asarray(np.clip(scores, *self.limits))

    @property
    def is_linear(self) -> bool:
        """Whether the curvature is negligible within `limits`."""
        return self.scale > 100 * (self.limits[1] - self.limits[0])

    @property
    def transformed_limits(self) -> tuple[float, float]:
        """`limits` in transformed units."""
        lowest, highest = self.apply(np.array(self.limits))
        return float(lowest), float(highest)


def fit_target_transform(scores: Array) -> TargetTransform:
    """Select the transform closest to linear under which the training ``scores`` are about normal.

    Normality is the squared correlation with the normal quantiles of the ranks. It may lie
    `_NORMALITY_TOLERANCE` below that of the best candidate.
    """
    scores = np.asarray(scores, float)
    transform = _select_transform(scores)
    offset = float(transform.apply(scores).mean())
    return replace(transform, offset=offset, limits=round_limits(scores))


def _select_transform(scores: Array) -> TargetTransform:
    count = min(len(scores), _QUANTILE_COUNT)
    sample = np.sort(scores)[(2 * np.arange(count) + 1) * len(scores) // (2 * count)]
    if sample[0] == sample[-1]:
        return TargetTransform(0, 2.0**12 * (np.abs(scores).max() or 1))
    ranks = (np.searchsorted(sample, sample) + np.searchsorted(sample, sample, "right")) / 2
    normal = scipy.special.ndtri(ranks / count)

    centres = _list_centres(sample)
    scales = 2.0 ** (np.ceil(np.log2(sample[-1] - sample[0])) + _SCALE_EXPONENTS)
    values = np.arcsinh((sample - centres[:, None]) / scales[:, None, None])
    values -= values.mean(axis=2, keepdims=True)
    normality = (values @ normal / count) ** 2 / values.var(axis=2) / normal.var()

    scale_index = np.argmax(normality.max(axis=1) >= normality.max() - _NORMALITY_TOLERANCE)
    centre = centres[normality[scale_index].argmax() if scale_index else 0]
    return TargetTransform(float(centre), float(scales[scale_index]))


def _list_centres(sample: Array) -> Array:
    """Return the median, minimum and maximum of ``sample``, rounded to disclose no known score.

    A transform around the median compresses both tails, and one around an end the opposite tail.
    """
    distinct = np.unique(sample)
    median_rank = np.mean(distinct <= np.median(sample)) - 0.5 / len(distinct)
    lower, upper = np.quantile(distinct, np.clip([median_rank - 0.1, median_rank + 0.1], 0, 1))
    middle = np.mean(round_limits(np.array([lower, upper])))
    lowest, _ = round_limits(np.array([distinct[0], upper]))
    _, highest = round_limits(np.array([lower, distinct[-1]]))
    return np.array([middle, lowest, highest])
