import geopandas as gpd
import numpy as np
import pytest
from PIL import Image
from shapely import box

from geoliv.features.photos.panoramas import plan_views, render_perspective

X, Y = 155_000, 463_000
"""On the central meridian of the Dutch grid, where grid north is true north."""


@pytest.mark.parametrize(("direction", "longitude"), [(0, 30), (270, -60), (170, -160)])
def test_marker_is_projected_as_by_pinhole_camera(direction, longitude):
    panorama = np.zeros((720, 1440, 3), np.uint8)
    x, y = (longitude + 180) * 4, (90 - 20) * 4
    panorama[y - 3 : y + 3, x - 3 : x + 3] = 255
    view = np.asarray(render_perspective(Image.fromarray(panorama), direction, (200, 150)))[..., 0]
    rows, cols = np.nonzero(view > 127)
    # The marker is at azimuth 30 and elevation 20 degrees, and the focal length is 100 px.
    assert (cols.mean(), rows.mean()) == pytest.approx((99.5 + 57.7, 74.5 - 42.0), abs=0.7)


def test_views_face_nearest_building_or_both_street_sides():
    photos = gpd.GeoDataFrame(
        {
            "panorama": [False, True, True, True, True],
            "heading": [10, 30, np.nan, 0, 0],
            "street_heading": [np.nan, np.nan, np.nan, 45, np.nan],
        },
        geometry=gpd.points_from_xy([X, X, X, X + 500, X + 15], [Y] * 5, crs=28992),
    )
    east, south = box(X + 10, Y - 5, X + 20, Y + 5), box(X - 5, Y - 40, X + 5, Y - 30)
    views = plan_views(photos, gpd.GeoSeries([south, east], crs=28992)).round(1)
    np.testing.assert_equal(
        views.groupby(level=0).agg(list).tolist(),
        [[np.nan], [60], [270, 90], [315, 135], [270, 90]],
    )
    assert plan_views(photos)[1].tolist() == [270, 90]
