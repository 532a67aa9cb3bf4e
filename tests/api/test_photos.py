import shutil
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import geoliv
from geoliv.core.errors import InputError, ServiceError
from tests.helpers import write_catalog, write_photo, write_text
from tests.networks import write_places365

POSITION = {"lon": 4.8932, "lat": 52.3731}
"""Dam Square in Amsterdam, in cell E1213N4873."""


def read_exclusion_reasons(output_directory="out"):
    excluded = pd.read_csv(Path(output_directory, "photos_left_out.csv"))
    return dict(zip(excluded["id"], excluded["reason"], strict=True))


def test_each_excluded_photo_has_a_reason():
    jpeg_bytes = write_photo("photos/a.JPG", 1, (800, 600), **POSITION).read_bytes()
    write_photo("photos/b/duplicate.jpg", 1, (800, 600), lon=4.9, lat=52.375)
    write_photo("photos/=SUM(1).heic", 2, **POSITION)
    write_photo("photos/untagged.jpg", 3)
    write_photo("photos/distant.jpg", 4, lon=2.29, lat=48.86)
    Image.new("RGB", (80, 60)).save("photos/black.jpg", exif=Image.open("photos/a.JPG").getexif())
    Path("photos/truncated.jpg").write_bytes(jpeg_bytes[: len(jpeg_bytes) // 2])
    write_text("photos/junk.png", "junk")
    write_text("photos/notes.txt", "not a photo")
    write_catalog(photos="photos", area=[121_000, 487_000, 122_000, 488_000])

    photos = geoliv.photos(out="out")
    assert read_exclusion_reasons() == {
        "b/duplicate.jpg": "same picture as another",
        "truncated.jpg": "unreadable or cut short",
        "distant.jpg": "outside the area",
        "junk.png": "unreadable or cut short",
        "untagged.jpg": "no position",
        "black.jpg": "blank",
    }
    assert photos["same_as"].dropna().tolist() == ["a.JPG"]
    assert pd.read_csv("out/photos.csv")["id"].tolist() == ["'=SUM(1).heic", "a.JPG"]
    cells = gpd.read_file("out/photos.gpkg", layer="cells").set_index("cell_id")
    assert cells["n_in_cell"][cells["n_in_cell"] > 0].to_dict() == {"E1213N4873": 2}
    assert cells["n_photos"].value_counts().to_dict() == {0: 75, 2: 25}

    write_catalog(photos="out/photos.csv")
    reloaded = geoliv.photos(out="reloaded")
    assert reloaded[["id", "cell_id"]].values.tolist() == [
        ["=SUM(1).heic", "E1213N4873"],
        ["a.JPG", "E1213N4873"],
    ]
    with pytest.raises(InputError, match="its own input"):
        geoliv.photos(out="out")


def test_listed_positions_override_exif_and_fall_back_to_it():
    write_photo("foto's/a.jpg", 1, lon=4.95, lat=52.3)
    write_photo("foto's/b.jpg", 2, **POSITION)
    rows = "foto's\\a.jpg;52,3731;4,8932;me\nfoto's\\b.jpg;;;\nfoto's\\c.jpg;52,3731;4,8932;"
    write_text("t.csv", f"Walk of 3 May\n\nFile Name;Latitude;Longitude;Author\n{rows}")
    points = gpd.GeoSeries.from_xy([POSITION["lon"]] * 3, [POSITION["lat"]] * 3, crs=4326).to_crs(
        3857
    )
    columns = {"path": [f"foto's/{name}.jpg" for name in "abc"], "author": ["me", None, None]}
    gpd.GeoDataFrame(columns, geometry=points).to_file("t.gpkg")
    for source in ("t.csv", "t.gpkg"):
        write_catalog(photos=source)
        photos = geoliv.photos(out="out")
        assert photos["cell_id"].dropna().tolist() == ["E1213N4873"] * 2
        assert photos["author"][0] == "me"
        assert read_exclusion_reasons() == {"foto's/c.jpg": "file not found"}


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("lat,lon\n52,4", "doesn't name its photos"),
        ("id,path,lat,lon\n1,a.jpg,52,4\n1,b.jpg,52,4", "row 3: '1' .* listed earlier"),
        ("path,lat,lon\nb.jpg,52,4", "No photo of t.csv can be used: 1 file not found"),
        ("path,lat,lon\na.jpg,4.8932,52.3731", "swapped latitude and longitude"),
        ("path,lat,lon,panorama\na.jpg,52,4,maybe", "not true or false"),
    ],
)
def test_invalid_photo_table_raises_input_error(table, message):
    write_photo("a.jpg")
    area = {"area": [121_000, 487_000, 122_000, 488_000], "grid": {"crs": "EPSG:28992"}}
    write_catalog(photos=write_text("t.csv", table), **area)
    with pytest.raises(InputError, match=message):
        geoliv.photos()


def test_panorama_view_faces_nearest_building_or_both_sides(photo_encoder):
    # The panorama's centre faces north; east is red and west is blue.
    pixels = np.zeros((200, 400, 3), np.uint8)
    pixels[:, :200, 2] = pixels[:, 200:, 0] = 200
    Image.fromarray(pixels).save("p.jpg")
    write_text("t.csv", "path,x,y,heading\np.jpg,155050,463050,0")
    gpd.GeoSeries.from_xy([155_070], [463_050], crs=28992).buffer(5).to_file("b.gpkg")

    def encode_colour(**entry):
        photos = {"path": "t.csv", "crs": "EPSG:28992", "encoder": photo_encoder, **entry}
        return geoliv.extract_features({"photos": photos}).loc["E1550N4630"].to_numpy()[:12:4]

    assert encode_colour() == pytest.approx([100, 0, 100], abs=3)
    assert encode_colour(buildings="b.gpkg") == pytest.approx([200, 0, 0], abs=3)


def test_patch_photo_features_are_mean_over_join_table(multimodal_catalog, encoder):
    layer = geoliv.photos(catalog=multimodal_catalog, out="out").set_index("id")
    pairs = pd.read_parquet("out/photo_patches.parquet")
    colours = layer["path"].map(lambda path: np.asarray(Image.open(path))[:, 20:140, 0].mean())
    expected = colours[pairs["photo_id"]].groupby(pairs["cell_id"].to_numpy()).mean()

    features = geoliv.extract_features(catalog=multimodal_catalog, encoder=encoder)
    red = features[[f"photos_5x5_{quadrant}" for quadrant in range(4)]].mean(axis=1)
    np.testing.assert_allclose(red, expected[red.index], atol=0.5)

    coverage = pd.read_csv("out/coverage.csv", index_col="subset")
    assert coverage.loc["all photos", ["train", "validation", "test"]].sum() == len(expected)


def test_scene_filters_use_downloaded_checkpoint(file_server_url):
    write_places365("places.pth.tar", class_index=183)
    write_photo("photos/a.jpg", **POSITION)
    entry = {"path": "photos", "places365": f"{file_server_url}/places.pth.tar"}
    write_catalog(photos=entry | {"filter": "Buildings"})
    assert geoliv.photos().attrs["photos"] == {"used": 1}

    Path("places.pth.tar").unlink()
    write_catalog(photos=entry | {"filter": "outdoors"})
    with pytest.raises(InputError, match="1 not outdoors"):
        geoliv.photos()
    shutil.rmtree("cache")
    with pytest.raises(ServiceError, match="can't be downloaded"):
        geoliv.photos()


def test_sift_filter_excludes_featureless_photo():
    wall = write_photo("photos/wall.jpg", size=(400, 300), **POSITION)
    noise = np.random.default_rng(0).integers(0, 256, (75, 100, 3), np.uint8)
    Image.fromarray(noise).resize((400, 300)).save(
        "photos/textured.jpg", exif=Image.open(wall).getexif()
    )
    write_catalog(photos={"path": "photos", "filter": "sift"})
    geoliv.photos(out="out")
    assert read_exclusion_reasons() == {"wall.jpg": "fewer than 420 SIFT descriptors"}
