"""A synthetic town's imagery, buildings, photos and scores, for the sample and the tests."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import NamedTuple

import geopandas as gpd
import numpy as np
import rasterio
import shapely
from PIL import Image
from scipy.ndimage import gaussian_filter

from geoliv.core.grid import CELL_PIXELS, RD, Array, Extent, Grid
from geoliv.spatial.rasters import RasterGeometry

_GRID = Grid(RD)
_PARCEL_PIXELS = 22
_GRASS, _STREET, _TREE = (96, 122, 72), (128, 126, 122), (40, 72, 42)
_BRICK, _GLASS, _BOARD = (150, 84, 62), (190, 215, 235), (60, 52, 44)
_TILED_ROOF, _FLAT_ROOF = (168, 88, 64), (84, 86, 94)


class _Parcel(NamedTuple):
    """A parcel with a house or a block of flats. Positions are in the pixels of its tile."""

    top: int
    left: int
    house_offset: tuple[int, ...] | None

    @property
    def roof_bounds(self) -> tuple[int, int, int, int]:
        """The left, top, right and bottom of the building."""
        if self.house_offset is None:
            return self.left, self.top + 4, self.left + _PARCEL_PIXELS, self.top + 17
        top, left = self.top + 2 + self.house_offset[0], self.left + 2 + self.house_offset[1]
        return left, top, left + 10, top + 9


@dataclass(frozen=True)
class SyntheticTown:
    """A town with houses and trees where its score is high, and flat roofs where it is low.

    Parameters
    ----------
    extent
        The cells, on the Dutch 100 m grid. The default lies in the IJsselmeer, so that the town
        can't be mistaken for a real one.
    seed
        The seed of all random values.
    upkeep_share
        The fraction of the scores' signal variance that comes from `upkeep` instead of `quality`.
    """

    extent: Extent = Extent(1500, 5400, 1540, 5430)
    seed: int = 0
    upkeep_share: float = 0

    @cached_property
    def quality(self) -> Array:
        """The latent variable that is visible in the imagery, as a north-up array."""
        return self._generate_field(0)

    @cached_property
    def upkeep(self) -> Array:
        """The latent variable that is visible only in the photos, as a north-up array."""
        return self._generate_field(2)

    def write_scores(self, path: Path) -> None:
        """Write the scores to the CSV file ``path``, in the layout of the Leefbaarometer grid."""
        noise = np.random.default_rng([self.seed, 1]).normal(0, 0.2, self.quality.size)
        scores = _GRID.format_ids(self.extent.list_cells()).to_frame("grid_id")
        signal = (
            np.sqrt(1 - self.upkeep_share) * self.quality + np.sqrt(self.upkeep_share) * self.upkeep
        )
        scores = scores.assign(jaar=2024, won=(0.1 * (signal.ravel() + noise)).round(4))
        scores.to_csv(path, index=False)

    def write_imagery(self, directory: Path) -> None:
        """Create ``directory`` and write JPEG-compressed GeoTIFF tiles of at most 2 km into it."""
        directory.mkdir()
        for extent, parcels, rng in self._iter_tiles():
            geometry = RasterGeometry.from_grid(_GRID, extent, CELL_PIXELS)
            with rasterio.open(
                directory / f"synthetic_{extent.west}_{extent.south}.tif",
                "w",
                height=geometry.shape[0],
                width=geometry.shape[1],
                count=3,
                dtype="uint8",
                crs=geometry.crs,
                transform=geometry.transform,
                tiled=True,
                compress="jpeg",
                photometric="ycbcr",
            ) as raster:
                raster.write(_render_tile(extent, parcels, rng).transpose(2, 0, 1))
                raster.update_tags(synthetic="true")

    def write_buildings(self, path: Path) -> None:
        """Write the footprints of the imagery's roofs to the GeoParquet file ``path``.

        Each has ``dwellings`` and a ``year``, and four in five have a ``height`` in metres.
        """
        footprints, house_flags = [], []
        for extent, parcels, _ in self._iter_tiles():
            west, _, _, north = _GRID.get_bounds(extent)
            left, top, right, bottom = np.transpose([parcel.roof_bounds for parcel in parcels])
            footprints += list(shapely.box(west + left, north - bottom, west + right, north - top))
            house_flags += [parcel.house_offset is not None for parcel in parcels]
        rng, is_house = np.random.default_rng([self.seed, 4]), np.array(house_flags)
        storeys = np.where(is_house, 2, rng.integers(3, 7, len(is_house)))
        attributes = {
            "dwellings": np.where(is_house, 1, 3 * storeys),
            "height": np.where(rng.random(len(is_house)) < 0.8, 3 * storeys + is_house, np.nan),
            "year": np.where(is_house, 1985, 1955) + rng.integers(0, 30, len(is_house)),
        }
        gpd.GeoDataFrame(attributes, geometry=footprints, crs=RD).to_parquet(path)

    def write_photos(self, directory: Path, share: float = 0.5) -> None:
        """Create ``directory`` with ``photos.csv`` and a facade for a ``share`` of the cells."""
        directory.mkdir()
        rng = np.random.default_rng([self.seed, 3])
        cells = self.extent.list_cells().sample(frac=share, random_state=rng)
        names = "synthetic_" + _GRID.format_ids(cells) + ".jpg"
        for name, upkeep in zip(names, self.upkeep[self.extent.get_indices(cells)], strict=True):
            pixels = np.full((120, 160, 3), _BRICK, np.int16)
            for top, left in product(range(10, 120, 36), range(8, 160, 26)):
                pixels[top : top + 24, left : left + 16] = (
                    _GLASS if rng.normal() < upkeep else _BOARD
                )
            pixels += rng.integers(-10, 11, (120, 160, 1), np.int16)
            Image.fromarray(pixels.astype(np.uint8)).save(directory / name)
        x, y = (_GRID.get_centres(cells) + rng.uniform(-49, 49, (len(cells), 2))).T.round(2)
        names.to_frame("path").assign(x=x, y=y).to_csv(directory / "photos.csv", index=False)

    def _generate_field(self, stream: int) -> Array:
        """Generate spatially correlated noise with mean 0 and standard deviation 1."""
        noise = np.random.default_rng([self.seed, stream]).normal(size=self.extent.shape)
        field = gaussian_filter(noise, 2)
        return (field - field.mean()) / field.std()

    def _iter_tiles(self) -> Iterator[tuple[Extent, list[_Parcel], np.random.Generator]]:
        """Yield each tile, its parcels, and the generator that drew them, for further values."""
        for extent in filter(None, map(self.extent.intersect, self.extent.iter_blocks(20))):
            rng, parcels = np.random.default_rng([self.seed, extent.west, extent.south]), []
            for (y, x), quality in np.ndenumerate(self.quality[self.extent.get_slices(extent)]):
                for parcel_row, parcel_col in np.ndindex(4, 4):
                    top = y * CELL_PIXELS + 6 + parcel_row * _PARCEL_PIXELS
                    left = x * CELL_PIXELS + 6 + parcel_col * _PARCEL_PIXELS
                    offset = (
                        tuple(rng.integers(0, 3, 2).tolist()) if rng.normal() < quality else None
                    )
                    parcels.append(_Parcel(top, left, offset))
            yield extent, parcels, rng


def _render_tile(extent: Extent, parcels: list[_Parcel], rng: np.random.Generator) -> Array:
    pixels = np.full((*np.multiply(extent.shape, CELL_PIXELS), 3), _STREET, np.int16)
    for parcel in parcels:
        window = pixels[parcel.top :, parcel.left :][:_PARCEL_PIXELS, :_PARCEL_PIXELS]
        if parcel.house_offset:
            dy, dx = parcel.house_offset
            window[:] = _GRASS
            window[14 + dx : 20 + dx, 13 + dy : 19 + dy] = _TREE
        left, top, right, bottom = parcel.roof_bounds
        pixels[top:bottom, left:right] = _TILED_ROOF if parcel.house_offset else _FLAT_ROOF
    return (pixels + rng.integers(-10, 11, (*pixels.shape[:2], 1))).astype(np.uint8)
