"""Prediction when imagery or photos are missing."""

from pathlib import Path

import numpy as np
import onnx

import geoliv
from tests.helpers import write_catalog

# Classifies an image as Places365 class 183 (house) if its mean value exceeds the threshold.
SCENE_CLASSIFIER_GRAPH = """
<ir_version: 9, opset_import: ["" : 18]>
scenes (uint8[n, 3, 256, 256] pixels) => (float[n, 365] scenes) <
    int64[3] axes = {1, 2, 3}, int64[1] last = {1}, int64[4] pads = {0, 183, 0, 181},
    float threshold = {120}
> {
    values = Cast<to = 1>(pixels)
    brightness = ReduceMean<keepdims = 0>(values, axes)
    bright = Greater(brightness, threshold)
    probability = Cast<to = 1>(bright)
    house = Unsqueeze(probability, last)
    scenes = Pad(house, pads)
}
"""


def test_cells_without_photos_use_imagery_only_model(western_photos_entry, encoder):
    write_catalog(**western_photos_entry)
    fused = geoliv.predict_grid(encoder=encoder, out="fused")
    write_catalog(**western_photos_entry | {"photos": None})
    aerial = geoliv.predict_grid(encoder=encoder)
    without_photos = fused["n_photos"] == 0
    assert 200 < without_photos.sum() < 400
    assert (fused["status"] == "no_photos").equals(without_photos)
    np.testing.assert_allclose(
        fused["prediction"][without_photos], aerial["prediction"][without_photos], atol=1e-6
    )
    assert not np.allclose(fused["prediction"], aerial["prediction"], atol=0.01)
    reloaded = geoliv.predict_grid(model="fused")
    np.testing.assert_allclose(reloaded["prediction"], aerial["prediction"], atol=1e-6)


def test_photo_only_model_saves_its_scene_filter(catalog_entry):
    onnx.save(onnx.parser.parse_model(SCENE_CLASSIFIER_GRAPH), "scenes.onnx")
    catalog_entry |= {"imagery": None, "grid": {"crs": "EPSG:28992"}}
    filtered = catalog_entry["photos"] | {"filter": "buildings", "places365": "scenes.onnx"}
    write_catalog(**catalog_entry | {"photos": filtered})
    trained = geoliv.predict_grid(out="out", block=7)
    assert min(trained.attrs["photos"][key] for key in ("used", "shows no building")) > 100
    assert trained["prediction"].isna().equals(trained["status"] == "no_photos")
    assert trained["prediction"].isna().equals(trained["n_photos"] == 0)

    Path("scenes.onnx").unlink()
    write_catalog(**catalog_entry)
    np.testing.assert_allclose(
        geoliv.predict_grid(model="out")["prediction"], trained["prediction"], atol=1e-6
    )
