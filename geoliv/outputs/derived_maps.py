"""The maps of perception scores and of change, built from a layer's cells and its metadata."""

import json
import math
from collections.abc import Mapping

import pandas as pd

from geoliv.config.scores import ScoreMeaning
from geoliv.core.grid import Grid
from geoliv.outputs.styles import (
    COLOUR_RAMPS,
    DEFAULT_RAMP,
    ORANGE_PURPLE,
    UNFAMILIAR,
    Scale,
    Style,
    compute_multiples,
)
from geoliv.outputs.thematic_map import ThematicMap

CHANGE_GEOPACKAGE, PERCEPTION_GEOPACKAGE = "change.gpkg", "perception.gpkg"

_CHANGE_JSON_KEYS = "caveats", "runs", "cells", "meaning", "shift", "noise"
_CHANGE_RAMP = (*ORANGE_PURPLE[:2], "#f7f7f0", *ORANGE_PURPLE[-2:])


def build_change_map(grid: Grid, cells: pd.DataFrame, tags: Mapping[str, str]) -> ThematicMap:
    """Build the map of the layer ``change``, from its ``cells`` and its metadata ``tags``.

    The middle class holds the changes within the noise, and the outer ones start at twice that.
    """
    metadata = dict(tags) | {key: json.loads(tags[key]) for key in _CHANGE_JSON_KEYS}
    noise = float(tags["noise"]) or 1
    breaks = compute_multiples(float(f"{noise:.3g}"), (-2, -1, 1, 2))
    return ThematicMap(
        name=f"change in {tags['name']}",
        title=tags["title"],
        grid=grid,
        cells=cells,
        column="change",
        style=Style("change", Scale(breaks, _CHANGE_RAMP), [UNFAMILIAR]),
        decimals=_count_decimals(noise),
        metadata=metadata,
        meaning=ScoreMeaning.model_validate_json(tags["meaning"]),
    )


def build_perception_map(grid: Grid, cells: pd.DataFrame, tags: Mapping[str, str]) -> ThematicMap:
    """Build the map of a perception run's layer ``cells``, from that and its metadata ``tags``."""
    scale = Scale.from_values(cells["score"], COLOUR_RAMPS[tags.get("ramp", DEFAULT_RAMP)])
    name = tags.get("question") or "Perception"
    return ThematicMap(
        name=name,
        title=f"{name} ({tags['scale']})",
        grid=grid,
        cells=cells,
        column="score",
        style=Style("score", scale, [UNFAMILIAR]),
        decimals=_count_decimals(cells["score"].std()),
        metadata=dict(tags),
    )


def _count_decimals(dispersion: float) -> int:
    """Return the decimal places that show two significant digits of ``dispersion``."""
    return max(0, 1 - math.floor(math.log10(dispersion))) if dispersion > 0 else 1
