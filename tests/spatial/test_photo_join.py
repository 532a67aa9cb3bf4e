import geopandas as gpd
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from geoliv.core.grid import RD, Extent, Grid
from geoliv.spatial.photo_join import count_photos, join_photos

GRID = Grid(RD)


@given(st.integers(0, 999), st.integers(-140, 120), st.integers(1, 300))
def test_pairs_match_a_geometric_join(seed, west, photo_count):
    rng = np.random.default_rng(seed)
    cells = Extent(west, 120, west + 20, 135).list_cells().sample(frac=0.6, random_state=rng)
    x, y = rng.uniform([west - 5, 115], [west + 25, 140], (photo_count, 2)).T * 100
    patches = gpd.GeoSeries(GRID.build_polygons(cells, 2))
    expected = patches.sindex.query(gpd.points_from_xy(x, y), "within")

    pairs = join_photos(GRID.locate_points(x, y), cells)
    assert sorted(pairs.to_numpy().tolist()) == sorted(expected.T.tolist())
    counts = count_photos(GRID.locate_points(x, y), cells)
    assert counts.tolist() == np.bincount(expected[1], minlength=len(cells)).tolist()


def test_photo_on_edge_or_corner_is_in_one_cell_and_25_patches():
    cells, photos = (
        Extent(0, 0, 20, 20).list_cells(),
        GRID.locate_points([1000, 1000, 550], [1000, 550, 1000]),
    )
    assert join_photos(photos, cells)["photo"].value_counts().tolist() == [25] * 3
    assert count_photos(photos, cells, radius=0).sum() == 3
