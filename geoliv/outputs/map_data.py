"""The data of the report's interactive map, which ``web/report.js`` reads."""

import base64
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from geoliv.outputs.canvas import Canvas
from geoliv.outputs.thematic_map import ThematicMap

_MISSING = np.iinfo(np.int32).min
_UNFAMILIAR = _MISSING + 1


def build_map_data(maps: Sequence[ThematicMap], canvases: Sequence[Canvas]) -> dict[str, Any]:
    """Return the legends and values of ``maps``, and the geometry of ``canvases``, as JSON data.

    The script takes images, borders and zone statistics from the static page, to store them once.
    """
    return {
        "missing": _MISSING,
        "unfamiliar": _UNFAMILIAR,
        "maps": [
            {
                "name": m.heading,
                "title": m.title,
                "unit": m.meaning.unit,
                "decimals": m.decimals,
                "legend": [swatch._asdict() for swatch in m.style.swatches],
                "values": [_encode_values(m, canvas) for canvas in canvases],
            }
            for m in maps
        ],
        "regions": [
            {
                "label": canvas.title or f"Area {number}",
                "bounds": canvas.bounds,
                "pixelSize": canvas.stride * canvas.grid.cell_size,
                "zones": np.column_stack(
                    [canvas.zones.index, canvas.anchors, canvas.zones["priority"]]
                )
                .astype(int)
                .tolist(),
            }
            for number, canvas in enumerate(canvases, 1)
        ],
    }


def _encode_values(thematic_map: ThematicMap, canvas: Canvas) -> str:
    """Return the pixels' values and their lower and upper margins, as base64 of deflated int32.

    The unit is the last decimal that is displayed.
    """
    cells = thematic_map.cells
    columns = cells.reindex(columns=[thematic_map.column, "lower", "upper"]).to_numpy(float).T
    value, lower, upper = np.round(columns * 10.0**thematic_map.decimals)
    is_unfamiliar = (cells["status"] == "unfamiliar").to_numpy()
    is_scored = np.isfinite(value) & ~is_unfamiliar
    indices = np.arange(len(cells))
    # One cell supplies all three planes of a pixel: the same one that gives it its colour.
    pixel_cells = canvas.rasterise(cells, np.where(is_scored | is_unfamiliar, indices, -1), -1)
    planes = np.where(is_scored, [value, value - lower, upper - value], np.nan)
    planes = np.where(np.abs(planes) < -_UNFAMILIAR, planes, _MISSING)
    planes[0, is_unfamiliar] = _UNFAMILIAR
    pixels = np.where(pixel_cells >= 0, planes[:, pixel_cells], _MISSING).astype("<i4")
    return base64.b64encode(zlib.compress(pixels.tobytes(), 4)).decode()
