"""The zone borders and the print layouts of a QGIS project. Lengths are in millimetres."""

import math
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import geopandas as gpd

from geoliv.core.grid import Extent
from geoliv.outputs.map_layers import ZONE_STATUS_LABELS
from geoliv.outputs.qgis import Layer
from geoliv.outputs.report import Document, list_warnings
from geoliv.outputs.thematic_map import ThematicMap, get_zone_labels
from geoliv.spatial.writers import write_layer

BORDERS_NAME = "borders.gpkg"

_A4_SIZE = 210, 297
_MARGIN, _HEADER_HEIGHT, _SIDEBAR_WIDTH, _FRAME_GAP = 12, 34, 58, 3
_MAX_FOOTER_LENGTH = 1400


def write_borders(directory: Path, maps: Sequence[ThematicMap]) -> Layer:
    """Write `BORDERS_NAME`: each zone's polygon, ``label``, and a ``caption_<n>`` per map."""
    zones: gpd.GeoDataFrame = maps[0].summary
    captions = {
        f"caption_{number}": [_describe_zone(m, zone) for zone in m.summary.to_dict("records")]
        for number, m in enumerate(maps, 1)
        if m.summary is not None
    }
    borders = zones[["name", "code", "geometry"]].assign(label=get_zone_labels(zones), **captions)
    write_layer(directory / BORDERS_NAME, "borders", borders, {})
    return Layer("Zone borders", BORDERS_NAME, "borders", group="Zones", label_column="label")


def build_layouts(
    document: Document, maps: Sequence[ThematicMap], layers: Sequence[Layer], regions: list[Extent]
) -> list[dict[str, Any]]:
    """Return the template context of a layout for each of ``maps``, and of an atlas given zones.

    Parameters
    ----------
    document
        The title, the warnings and the sources.
    maps, layers
        The maps, and the project's layers, of which one has the style of each map.
    regions
        The extents that get a frame each.
    """
    borders = next((i for i, layer in enumerate(layers) if layer.label_column), None)
    imagery = [index for index, layer in enumerate(layers) if layer.crs and not layer.is_remote]
    layouts = []
    for number, thematic_map in enumerate(maps, 1):
        styled = [i for i, layer in enumerate(layers) if layer.style == thematic_map.style]
        own = [i for i in styled if layers[i].file.startswith(thematic_map.get_path(""))]
        main = next(i for i in own if layers[i].table in ("cells", "change"))
        footer = [" ".join(warning).strip() for warning in list_warnings([thematic_map])]
        footer += ["An estimate, not a measurement. Read it by zone rather than by cell."]
        footer += [f"Sources\n{document.credits}\nMade with geoliv."]
        meaning = thematic_map.meaning
        direction = {True: "Higher is better.", False: "Lower is better.", None: None}
        explanation = (meaning.description, direction[meaning.higher_is_better])
        common = {
            "layers": [*([] if borders is None else [borders]), main, *imagery],
            "legend_layer": main,
            "legend_title": _escape_label(thematic_map.title),
            "footer": _escape_label("\n\n".join(footer)[:_MAX_FOOTER_LENGTH]),
        }
        layouts.append(
            common
            | _arrange_page(thematic_map, regions)
            | {
                "name": f"Map {number}: {thematic_map.name}",
                "title": _escape_label(
                    textwrap.shorten(
                        ": ".join(dict.fromkeys([document.name, thematic_map.name])), 90
                    )
                ),
                "subtitle": _escape_label(" ".join(filter(None, explanation))),
                "atlas_layer": None,
            }
        )
        if borders is not None:
            west, south = regions[0][:2]
            layouts.append(
                common
                | _arrange_page(thematic_map, [Extent(west, south, west + 20, south + 15)])
                | {
                    "name": f"Atlas {number}: {thematic_map.name}",
                    "title": '[% "label" %]',
                    "subtitle": f'[% "caption_{number}" %]',
                    "atlas_layer": borders,
                }
            )
    return layouts


def _arrange_page(thematic_map: ThematicMap, regions: list[Extent]) -> dict[str, Any]:
    """Return the page size, the sidebar, and a frame for each of ``regions``, on one scale."""
    column_count = math.ceil(math.sqrt(len(regions)))
    row_count = math.ceil(len(regions) / column_count)
    max_height, max_width = map(max, zip(*(region.shape for region in regions), strict=True))
    is_portrait = max_height * row_count > 1.25 * max_width * column_count
    page_width, page_height = _A4_SIZE if is_portrait else _A4_SIZE[::-1]
    sidebar_x = page_width - _MARGIN - _SIDEBAR_WIDTH
    width = (sidebar_x - _MARGIN) / column_count - _FRAME_GAP
    height = (page_height - _HEADER_HEIGHT - _MARGIN + _FRAME_GAP) / row_count - _FRAME_GAP
    scale = 1.04 * thematic_map.grid.cell_size * max(max_width / width, max_height / height)
    frames = []
    for index, region in enumerate(regions):
        west, south, east, north = thematic_map.grid.get_bounds(region)
        x, y, dx, dy = (west + east) / 2, (south + north) / 2, scale * width / 2, scale * height / 2
        row, column = divmod(index, column_count)
        left = _MARGIN + column * (width + _FRAME_GAP)
        top = _HEADER_HEIGHT + row * (height + _FRAME_GAP)
        frames.append(
            {"box": (left, top, width, height), "bounds": (x - dx, y - dy, x + dx, y + dy)}
        )
    return {
        "page_size": (page_width, page_height),
        "margin": _MARGIN,
        "sidebar": (sidebar_x + 2, _HEADER_HEIGHT, _SIDEBAR_WIDTH - 2),
        "frames": frames,
    }


def _describe_zone(thematic_map: ThematicMap, zone: dict[str, Any]) -> str:
    """Return the sentences on ``zone``, a row of the summary, for its atlas page."""
    values = {key: value for key, value in zone.items() if value is not None and value == value}
    number = {key: thematic_map.format_number(v) for key, v in values.items() if type(v) is float}
    if zone["status"] != "ok":
        text = f"{ZONE_STATUS_LABELS[zone['status']].lower()}."
    else:
        text = f"estimate {number[thematic_map.column]}"
        text += (
            f" (90% interval {number['lower']} to {number['upper']})" if "lower" in values else ""
        )
        text += f". Rank {zone['rank']} from the {thematic_map.extreme_labels[0].lower()}"
        if "rank_lower" in values:
            text += f" (likely {zone['rank_lower']} to {zone['rank_upper']})"
        text += "."
    known = f" Known score {number['observed']}." if "observed" in values else ""
    return f"{thematic_map.heading}: {text}{known}"


def _escape_label(text: str) -> str:
    """Return ``text`` such that a QGIS label does not evaluate ``[% ... %]`` in it."""
    return text.replace("[%", "[% '[' || '%' %]")
