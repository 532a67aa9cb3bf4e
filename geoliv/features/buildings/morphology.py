"""Measures of single footprints, vectorised over their edges.

Calling GEOS for each footprint or pair takes over ten times as long.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
import shapely

from geoliv.core.grid import Array, Grid

WALL_TOLERANCE = 0.3
"""Facing walls at most this many metres apart are shared. Digitised ones rarely coincide."""

_MIN_COSINE = np.cos(np.radians(10))
"""Edges within 10 degrees of each other are parallel, and form no corner."""
_MIN_PIECE_AREA = 1e-6


@dataclass(frozen=True)
class Outlines:
    """The edges of polygons, ordered by polygon, with the interior on their left.

    Points are complex numbers ``x + iy``, in metres.
    """

    bounds: Array
    """The west, south, east and north of each polygon."""
    owners: Array
    """The polygon index of each edge."""
    rings: Array
    """The ring index of each edge."""
    starts: Array
    vectors: Array

    @classmethod
    def from_polygons(cls, polygons: Array) -> Self:
        """Decompose one or more valid, non-empty polygons and multipolygons."""
        # Extracting rings copies them, and a polygon with one ring has the same coordinates.
        is_simple = shapely.get_type_id(polygons) == shapely.GeometryType.POLYGON
        is_simple &= shapely.get_num_interior_rings(polygons) == 0
        parts, part_owners = shapely.get_parts(polygons[~is_simple], return_index=True)
        part_rings, ring_parts = shapely.get_rings(parts, return_index=True)
        owners = np.r_[
            np.flatnonzero(is_simple), np.flatnonzero(~is_simple)[part_owners[ring_parts]]
        ]
        is_hole = np.r_[np.zeros(is_simple.sum(), bool), np.diff(ring_parts, prepend=-1) == 0]
        order = np.argsort(owners, kind="stable")
        geometries = np.concatenate([polygons[is_simple], part_rings])[order]
        xy, rings = shapely.get_coordinates(geometries, return_index=True)

        points = xy[:, 0] + 1j * xy[:, 1]
        edges = np.flatnonzero((np.diff(rings) == 0) & (np.diff(points) != 0))
        rings, starts, vectors = rings[edges], points[edges], np.diff(points)[edges]
        is_clockwise = np.bincount(rings, (starts.real + vectors.real / 2) * vectors.imag) < 0
        is_reversed = (is_clockwise != is_hole[order])[rings]
        starts = np.where(is_reversed, points[edges + 1], starts)
        vectors = np.where(is_reversed, -vectors, vectors)
        return cls(shapely.bounds(polygons), owners[order][rings], rings, starts, vectors)

    @cached_property
    def lengths(self) -> Array:
        """The length of each edge."""
        return np.abs(self.vectors)

    @cached_property
    def directions(self) -> Array:
        """The unit vector of each edge."""
        return self.vectors / self.lengths

    @cached_property
    def offsets(self) -> Array:
        """The index of each polygon's first edge, followed by the edge count."""
        return np.searchsorted(self.owners, np.arange(len(self.bounds) + 1))

    def sum_edges(self, values: Array) -> Array:
        """Sum the ``values`` of the edges by polygon."""
        return np.add.reduceat(values, self.offsets[:-1])

    def list_edges(self, polygon_indices: Array) -> tuple[Array, Array]:
        """Return the position in ``polygon_indices``, and the index, of each of their edges."""
        positions, ranks = _enumerate_ranges(np.diff(self.offsets)[polygon_indices])
        return positions, self.offsets[polygon_indices][positions] + ranks


def measure_shapes(outlines: Outlines) -> pd.DataFrame:
    """Measure each polygon by itself.

    Returns
    -------
    pandas.DataFrame
        ``area`` and ``courtyard_area`` in m²; ``perimeter`` in m; ``corners`` of the outer rings;
        ``compactness``, 16 area / perimeter², which is 1 for a square; ``alignment``, the unit
        vector at four times the walls' mean angle, scaled down if they are not at right angles;
        and of the enclosing rectangle at that angle, the ``width`` in m, the ``elongation`` as
        length / width, and the built fraction as ``rectangularity``.
    """
    owners, rings, directions = outlines.owners, outlines.rings, outlines.directions
    first_edges = outlines.offsets[:-1]
    points = outlines.starts - outlines.starts[first_edges][owners]
    signed_areas = (points.conj() * outlines.vectors).imag / 2
    is_hole = (np.bincount(rings, signed_areas) < 0)[rings]
    area, perimeter = outlines.sum_edges(signed_areas), outlines.sum_edges(outlines.lengths)

    following = np.arange(1, len(rings) + 1)
    following[np.diff(rings, append=-1) != 0] = np.flatnonzero(np.diff(rings, prepend=-1))
    is_corner = ((directions * directions[following].conj()).real < _MIN_COSINE) & ~is_hole

    # Raising to the fourth power maps the four walls of a rectangle to one direction.
    alignment = outlines.sum_edges(outlines.lengths * np.square(np.square(directions))) / perimeter
    rotated = points * np.exp(-0.25j * np.angle(alignment))[owners]
    sides = [
        np.maximum.reduceat(axis, first_edges) - np.minimum.reduceat(axis, first_edges)
        for axis in (rotated.real, rotated.imag)
    ]
    width, length = np.sort(sides, axis=0)
    return pd.DataFrame(
        {
            "area": area,
            "courtyard_area": -outlines.sum_edges(signed_areas * is_hole),
            "perimeter": perimeter,
            "corners": outlines.sum_edges(is_corner.astype(float)),
            "compactness": 16 * area / perimeter**2,
            "alignment": alignment,
            "width": width,
            "elongation": length / width,
            "rectangularity": area / (width * length),
        }
    )


def find_shared_walls(
    outlines: Outlines, tolerance: float = WALL_TOLERANCE
) -> tuple[Array, Array, Array]:
    """Find the polygons whose edges face each other at most ``tolerance`` metres apart.

    Returns
    -------
    polygons, neighbours, lengths
        The indices of each pair, in both orders, and the length of its shared walls in metres.
    """
    bounds = outlines.bounds + np.array([-1, -1, 1, 1]) * tolerance
    boxes = shapely.box(*bounds.T)
    pairs = shapely.STRtree(boxes).query(boxes)
    pairs = pairs[:, pairs[0] < pairs[1]]
    first, second = pairs[:, np.argsort(pairs[0] * len(boxes) + pairs[1])]

    first_pairs, first_edges = _select_edges(outlines, first, bounds[second])
    second_pairs, second_edges = _select_edges(outlines, second, bounds[first])
    second_offsets = np.searchsorted(second_pairs, np.arange(len(first) + 1))
    positions, ranks = _enumerate_ranges(np.diff(second_offsets)[first_pairs])
    pair, edge = first_pairs[positions], first_edges[positions]
    other = second_edges[second_offsets[pair] + ranks]
    rotation = outlines.directions[edge].conj()
    facing = np.flatnonzero((outlines.directions[other] * rotation).real < -_MIN_COSINE)
    pair, edge, other, rotation = pair[facing], edge[facing], other[facing], rotation[facing]

    # In this frame, `edge` runs from the origin along the real axis, and `other` runs back.
    start = (outlines.starts[other] - outlines.starts[edge]) * rotation
    vector = outlines.vectors[other] * rotation
    low = np.maximum(start.real + vector.real, 0)
    high = np.minimum(start.real, outlines.lengths[edge])
    gap = start.imag + ((low + high) / 2 - start.real) * vector.imag / vector.real
    is_shared = (high - low > tolerance) & (np.abs(gap) <= tolerance)
    lengths = np.bincount(pair[is_shared], (high - low)[is_shared], len(first))
    first, second, lengths = first[lengths > 0], second[lengths > 0], lengths[lengths > 0]
    return np.r_[first, second], np.r_[second, first], np.r_[lengths, lengths]


def split_by_cell(outlines: Outlines, grid: Grid) -> pd.DataFrame:
    """Intersect the polygons with the cells of ``grid``.

    Returns
    -------
    pandas.DataFrame
        For each piece, ordered by polygon: the ``polygon`` index, ``col``, ``row`` and ``area``.
    """
    size = grid.cell_size
    polygon, col, row = enumerate_cells(outlines.bounds, size)

    # By Green's theorem, the area is the integral of x dy with both clamped to the cell.
    piece, edge = outlines.list_edges(polygon)
    start, vector = outlines.starts[edge] - ((col + 1j * row) * size)[piece], outlines.vectors[edge]
    y = np.clip([start.imag, start.imag + vector.imag], 0, size)
    slope = vector.real / np.where(vector.imag == 0, 1, vector.imag)
    x = start.real + (y - start.imag) * slope
    low, high = np.minimum(*x), np.maximum(*x)
    inner_low, inner_high = np.clip(low, 0, size), np.clip(high, 0, size)
    integral = (inner_high - inner_low) * (inner_high + inner_low) / 2
    integral += size * (np.maximum(high, size) - np.maximum(low, size))
    mean_x = np.divide(integral, high - low, out=inner_low, where=high > low)
    area = np.bincount(piece, mean_x * (y[1] - y[0]), len(polygon))
    pieces = pd.DataFrame({"polygon": polygon, "col": col, "row": row, "area": area})
    return pieces[area > _MIN_PIECE_AREA]


def enumerate_cells(bounds: Array, size: float) -> tuple[Array, Array, Array]:
    """Return the index into ``bounds``, column and row of each square of ``size`` they overlap."""
    corners = np.floor(bounds[:, :2] / size).astype(np.int64)
    shapes = np.ceil(bounds[:, 2:] / size).astype(np.int64) - corners
    indices, ranks = _enumerate_ranges(shapes.prod(axis=1))
    row_offsets, col_offsets = np.divmod(ranks, shapes[indices, 0])
    return indices, corners[indices, 0] + col_offsets, corners[indices, 1] + row_offsets


def _select_edges(outlines: Outlines, polygon_indices: Array, bounds: Array) -> tuple[Array, Array]:
    """Return `Outlines.list_edges`, without the edges outside their position's ``bounds``."""
    positions, edges = outlines.list_edges(polygon_indices)
    for axis, part in enumerate((np.real, np.imag)):
        start, end = part(outlines.starts), part(outlines.starts + outlines.vectors)
        overlaps = np.maximum(start, end)[edges] >= bounds[:, axis][positions]
        overlaps &= np.minimum(start, end)[edges] <= bounds[:, axis + 2][positions]
        positions, edges = positions[overlaps], edges[overlaps]
    return positions, edges


def _enumerate_ranges(counts: Array) -> tuple[Array, Array]:
    """Return ``i`` and ``k`` for every ``k`` in ``range(counts[i])``."""
    labels = np.repeat(np.arange(len(counts)), counts)
    return labels, np.arange(len(labels)) - (np.cumsum(counts) - counts)[labels]
