import json
from pathlib import Path

import geopandas as gpd
import numpy as np
import pytest
from PIL import Image
from PIL.ExifTags import GPS, IFD

from geoliv.config import PhotosSpec
from geoliv.features.photos.listing import list_photos, locate_photos
from geoliv.features.photos.outliers import exclude_distant_photos
from tests.features.symlinks import create_symlink
from tests.helpers import write_photo, write_text

AREZZO, MADRID = (11.88, 43.46), (-3.70, 40.42)


def locate(path):
    return locate_photos(PhotosSpec.model_construct(path=Path(path)), None).set_index("id")


def make_photos(positions):
    lon, lat = np.transpose(positions) + np.arange(len(positions)) * 1e-4
    ids = [f"{index}.jpg" for index in range(len(positions))]
    photos = gpd.GeoDataFrame({"id": ids}, geometry=gpd.points_from_xy(lon, lat, crs=4326))
    return photos.assign(reason=None).astype({"reason": "str"})


def test_linked_directories_are_listed_and_outputs_are_not():
    for path in ("photos/a.jpg", "disk/b.jpg", "photos/out/maps/figure.png", "photos/out/c.jpg"):
        write_photo(path)
    write_text("photos/out/.geoliv.json", json.dumps({"any": {"files": {"maps/figure.png": 1}}}))
    create_symlink("photos/linked", "disk")
    create_symlink("disk/loop", "photos")
    assert list_photos(Path("photos"))["id"].tolist() == ["a.jpg", "linked/b.jpg", "out/c.jpg"]


@pytest.mark.parametrize("tag", [GPS.GPSLatitudeRef, GPS.GPSLongitudeRef])
def test_photo_without_hemisphere_is_excluded_unless_table_locates_it(tag):
    with Image.open(write_photo("photos/a.jpg", lon=144.96, lat=-37.81)) as image:
        exif = image.getexif()
        del exif.get_ifd(IFD.GPSInfo)[tag]
        image.save("photos/b.jpg", exif=exif)
    photos = locate("photos")
    assert photos["reason"].dropna().to_dict() == {"b.jpg": "no GPS hemisphere"}
    assert photos.geometry.y.dropna().to_dict() == {"a.jpg": pytest.approx(-37.81)}
    table = write_text("t.csv", "path,lat,lon\nphotos/b.jpg,-37.81,144.96")
    assert locate(table)["reason"].isna().all()


def test_longitudes_beyond_180_are_wrapped():
    write_photo("photos/a.jpg", lon=180.5, lat=-16.8)
    assert locate("photos").geometry.x.tolist() == pytest.approx([-179.5])
    points = gpd.points_from_xy([179.5, 180.5], [-16.8, -16.8], crs=4326)
    gpd.GeoDataFrame({"path": ["a.jpg", "b.jpg"]}, geometry=points).to_file("t.gpkg")
    assert list_photos(Path("t.gpkg")).geometry.x.tolist() == [179.5, -179.5]


def test_absolute_paths_do_not_become_ids():
    paths = [
        Path("private/a.jpg").absolute(),
        "/home/alice/north/b.jpg",
        "C:\\Users\\alice\\south\\b.jpg",
        "\\\\server\\alice\\east\\c.jpg",
        "c.jpg",
    ]
    photos = list_photos(write_text("t.csv", "\n".join(map(str, ["path", *paths]))))
    assert photos["id"].tolist() == ["a.jpg", "north/b.jpg", "south/b.jpg", "east/c.jpg", "c.jpg"]
    assert Path(photos["path"][0]) == paths[0]


def test_distant_photo_is_named_and_excluded():
    photos = exclude_distant_photos(make_photos([AREZZO] * 9 + [MADRID]))
    assert photos["reason"].dropna().to_dict() == {9: "far from the other photos"}
    assert "9.jpg" in photos.attrs["warnings"][0]


@pytest.mark.parametrize(
    ("positions", "warning_count"),
    [
        ([AREZZO] * 9 + [(11.25, 43.77)], 0),
        ([(179.99, -16.8)] * 9 + [(-179.99, -16.8)], 0),
        ([AREZZO] * 12 + [MADRID] * 8, 1),
    ],
)
def test_nearby_photos_and_second_city_are_kept(positions, warning_count):
    photos = exclude_distant_photos(make_photos(positions))
    assert photos["reason"].isna().all()
    assert len(photos.attrs.get("warnings", [])) == warning_count
