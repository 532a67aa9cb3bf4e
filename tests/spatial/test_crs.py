import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from geoliv.spatial.crs import choose_crs, compute_median_lonlat


@given(st.floats(-179.9, 179.9), st.lists(st.integers(-1, 1), min_size=5, max_size=5))
def test_median_position_is_independent_of_longitude_convention(centre, turns):
    lon = centre + np.array([-2, -1, 0, 1, 40]) + 360 * np.array(turns)
    assert compute_median_lonlat(lon, [1, 2, 3, 4, 80]) == pytest.approx((centre, 3), abs=1e-9)


def test_median_position_across_antimeridian_selects_adjacent_utm_zone():
    position = compute_median_lonlat([179.98, -179.99, np.inf], [-16.8, -16.9, np.inf])
    assert position == pytest.approx((179.995, -16.85))
    assert choose_crs([], *position).to_epsg() == 32760
