"""The pixels, borders and labels of the report's maps."""

import base64
import io
import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import shapely
from PIL import Image

from geoliv.core.grid import Array, Bounds, Extent, Grid
from geoliv.outputs.overview import read_overview
from geoliv.outputs.styles import Style, round_step
from geoliv.outputs.thematic_map import ThematicMap, get_zone_labels
from geoliv.spatial.tiles import Tile

_MAX_SIDE_PIXELS, _MAX_TOTAL_PIXELS = 1200, 2_000_000
_MAX_IMAGERY_PIXELS, _MAX_IMAGERY_SCALE = 3_500_000, 32
_MAX_BORDER_VERTICES = 120_000
_MAX_LABEL_CANDIDATES = 600
_HATCH_PERIOD_PIXELS = 6
_PRINT_SIZE_MM, _FONT_SIZE_MM = (135, 215), 2.1


@dataclass(frozen=True)
class Canvas:
    """One region of a map. Its SVG coordinates are metres east and south of its top left corner."""

    grid: Grid
    extent: Extent
    stride: int
    """The number of cells along a pixel's side."""
    zones: pd.DataFrame
    """The zones in view, by row number: ``label``, ``priority`` and a simplified ``geometry``."""
    imagery: str | None
    """The background as a data URL."""
    size_fraction: float
    """The frame's size relative to that of a map with a single region."""

    @property
    def bounds(self) -> Bounds:
        """The west, south, east and north edges, in the grid's CRS."""
        return self.grid.get_bounds(self.extent)

    @property
    def size(self) -> tuple[int, int]:
        """The width and the height in metres."""
        row_count, col_count = self.extent.shape
        return col_count * self.grid.cell_size, row_count * self.grid.cell_size

    @property
    def scale_bar_length(self) -> float:
        """A round length in metres."""
        return round_step(self.size[0] / 4)

    @property
    def font_size(self) -> float:
        """The height in metres of labels that are legible when the map fills a printed page."""
        metres_per_mm = max(np.divide(self.size, _PRINT_SIZE_MM)) / self.size_fraction
        return float(_FONT_SIZE_MM * metres_per_mm)

    @property
    def title(self) -> str:
        """A name for the region, after the zone nearest to its centre; empty without zones."""
        if self.zones.empty:
            return ""
        centre = shapely.box(*self.bounds).centroid
        nearest = shapely.distance(self.zones["geometry"].to_numpy(), centre).argmin()
        return f"Around {self.zones['label'].iloc[nearest]}"

    def rasterise(self, cells: pd.DataFrame, values: Array, fill: Any) -> Array:
        """Return the north-up pixels of ``values``, one per row of ``cells``; else ``fill``."""
        pixels = np.full(np.floor_divide(self.extent.shape, self.stride), fill, values.dtype)
        is_drawn = self.extent.contains(cells) & (values != fill)
        rows, cols = self.extent.get_indices(cells[["col", "row"]][is_drawn])
        pixels[rows // self.stride, cols // self.stride] = values[is_drawn]
        return pixels

    def render_png(self, cells: pd.DataFrame, style: Style) -> str:
        """Return ``cells`` in ``style`` as a data URL. Pixels without a swatch are transparent."""
        swatches = style.swatches[:253]
        pixels = self.rasterise(cells, (style.classify(cells) + 1).clip(0, 253).astype(np.uint8), 0)
        zoom = np.clip(_MAX_SIDE_PIXELS // max(pixels.shape), 1, 12)
        pixels = pixels.repeat(zoom, axis=0).repeat(zoom, axis=1)
        is_stripe = np.add.outer(*map(np.arange, pixels.shape)) % _HATCH_PERIOD_PIXELS == 0
        is_hatched = np.array([False, *(swatch.hatched for swatch in swatches)])[pixels]
        pixels[is_hatched & is_stripe] = len(swatches) + 1
        image = Image.fromarray(pixels)
        palette = "".join(["#ffffff", *(swatch.colour for swatch in swatches), "#808080"])
        image.putpalette(bytes.fromhex(palette.replace("#", "")))
        alphas = bytes([0, *(170 if swatch.hatched else 255 for swatch in swatches)])
        return _encode_image(image, "png", transparency=alphas)

    @cached_property
    def border_paths(self) -> list[str]:
        """The SVG path data of each of `zones`."""
        parts, owners = shapely.get_parts(self.zones["geometry"].to_numpy(), return_index=True)
        rings, part_indices = shapely.get_rings(parts, return_index=True)
        paths = [""] * len(self.zones)
        for ring, owner in zip(rings, owners[part_indices].tolist(), strict=True):
            points = self._to_svg(shapely.get_coordinates(ring)[:-1])
            steps = " ".join(map(str, np.diff(points, axis=0).ravel().tolist()))
            paths[owner] += f"M{points[0, 0]} {points[0, 1]}l{steps}z"
        return paths

    @cached_property
    def anchors(self) -> Array:
        """The SVG coordinates of a point inside the visible part of each of `zones`."""
        geometries = self.zones["geometry"].to_numpy()
        visible = shapely.intersection(geometries, shapely.box(*self.bounds))
        return self._to_svg(shapely.get_coordinates(shapely.point_on_surface(visible)))

    @cached_property
    def labels(self) -> list[tuple[int, int, list[str]]]:
        """The x, y and lines of the labels that fit without overlap, in order of priority."""
        labels, boxes = [], np.empty((0, 4))
        for index in self.zones["priority"].to_numpy().argsort()[:_MAX_LABEL_CANDIDATES]:
            lines = textwrap.wrap(
                self.zones["label"].iloc[index],
                13,
                max_lines=3,
                placeholder="…",
                break_long_words=False,
            ) or [""]
            half_size = self.font_size * np.array([0.29 * max(map(len, lines)), 0.58 * len(lines)])
            centre = np.clip(self.anchors[index], half_size, self.size - half_size)
            low, high = centre - half_size, centre + half_size
            if not ((boxes[:, :2] < high) & (boxes[:, 2:] > low)).all(axis=1).any():
                boxes = np.vstack([boxes, [*low, *high]])
                labels.append((round(centre[0]), round(centre[1]), lines))
        return labels

    def _to_svg(self, points: Array) -> Array:
        west, *_, north = self.bounds
        return np.round((points - (west, north)) * (1, -1)).astype(int)


def build_canvases(
    maps: Sequence[ThematicMap], regions: Sequence[Extent], tiles: Sequence[Tile]
) -> list[Canvas]:
    """Build a canvas for each of ``regions``, with the zones of ``maps`` and imagery of ``tiles``.

    Cells, borders and imagery are reduced to fixed totals, which bounds the report's size.
    """
    grid, cell_count = maps[0].grid, sum(math.prod(region.shape) for region in regions)
    stride = math.ceil(
        max(
            max(max(region.shape) for region in regions) / _MAX_SIDE_PIXELS,
            math.sqrt(cell_count * len(maps) / _MAX_TOTAL_PIXELS),
        )
    )
    imagery_scale = min(math.sqrt(_MAX_IMAGERY_PIXELS / cell_count), _MAX_IMAGERY_SCALE)
    zones, canvases = _prepare_zones(maps, stride * grid.cell_size / 10), []
    for region in regions:
        extra_rows, extra_cols = (-length % stride for length in region.shape)
        extent = region._replace(south=region.south - extra_rows, east=region.east + extra_cols)
        box = shapely.box(*grid.get_bounds(extent))
        visible_zones = zones[shapely.intersects(zones["geometry"].to_numpy(), box)]
        imagery = None
        if (pixels := read_overview(tiles, grid, extent, imagery_scale)) is not None:
            imagery = _encode_image(Image.fromarray(pixels), "jpeg", quality=60)
        size_fraction = 1 if len(regions) == 1 else 0.6
        canvases.append(Canvas(grid, extent, stride, visible_zones, imagery, size_fraction))
    return canvases


def _prepare_zones(maps: Sequence[ThematicMap], tolerance: float) -> pd.DataFrame:
    """Return the zones, simplified by at least ``tolerance`` metres. Extreme ranks come first."""
    if (summary := maps[0].summary) is None:
        return pd.DataFrame(columns=["label", "priority", "geometry"])
    geometries = summary.geometry.simplify(tolerance)
    for _ in range(6):
        if geometries.count_coordinates().sum() > _MAX_BORDER_VERTICES:
            geometries = geometries.simplify(tolerance := 2 * tolerance)
    ranks = pd.concat([m.summary["rank"] for m in maps if m.summary is not None], axis=1).astype(
        float
    )
    priority = np.minimum(ranks - 1, ranks.max() - ranks).min(axis=1)
    columns = {"label": get_zone_labels(summary), "priority": priority.fillna(len(summary))}
    return pd.DataFrame(columns).assign(geometry=geometries.make_valid(method="structure"))


def _encode_image(image: Image.Image, image_format: str, **options: Any) -> str:
    image.save(buffer := io.BytesIO(), image_format, **options)
    return f"data:image/{image_format};base64,{base64.b64encode(buffer.getvalue()).decode()}"
