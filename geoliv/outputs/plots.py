"""The layout of the report's scatter plot."""

from typing import Any

import numpy as np
import pandas as pd

from geoliv.core.grid import Array
from geoliv.outputs.styles import compute_multiples, round_step

_MAX_SCATTER_POINTS = 4000


def build_scatter_plot(x: pd.Series, y: pd.Series) -> dict[str, Any]:
    """Lay out a scatter plot of ``y`` against ``x`` with one scale for both axes.

    Returns
    -------
    dict
        ``points`` as ``(x, y)`` and ``ticks`` as ``(value, position)``, with positions in percent
        of the axis length, and ``is_sampled``, which is true if the points are a random subset.
    """
    points = np.column_stack([x, y]).astype(float)
    points = points[np.isfinite(points).all(axis=1)]
    sample_size = min(len(points), _MAX_SCATTER_POINTS)
    sample = np.random.default_rng(0).choice(points, sample_size, replace=False)
    step = round_step(np.ptp(sample) / 5 or 1)
    ticks = compute_multiples(step, range(int(sample.min() // step), int(sample.max() // step) + 2))

    def scale_to_percent(values: Any) -> Array:
        return np.interp(values, (ticks[0], ticks[-1]), (0, 100)).round(1)

    return {
        "points": scale_to_percent(sample).tolist(),
        "is_sampled": sample_size < len(points),
        "ticks": list(zip(ticks, scale_to_percent(ticks).tolist(), strict=True)),
    }
