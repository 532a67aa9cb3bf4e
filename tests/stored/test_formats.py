"""Synthetic models of each released format, which every later release must load unchanged."""

from pathlib import Path

import pytest

import geoliv
from geoliv import perception
from tests.helpers import make_solid_image, write_catalog, write_photo, write_raster

FIXTURE_DIRECTORY = Path(__file__).parent
UNCERTAINTY_COLUMNS = ["lower", "upper", "dissimilarity"]


def test_format_1_model_predicts_released_values():
    write_catalog(
        imagery=write_raster("a.tif", make_solid_image([108, 112, 98], 100, 100), 150_000, 541_000)
    )
    cell = geoliv.predict_grid(model=FIXTURE_DIRECTORY / "synthetic_model_1").iloc[0]
    expected = [-0.035147, -0.146399, 0.035571, 0.744661]
    assert cell[["prediction", *UNCERTAINTY_COLUMNS]].tolist() == pytest.approx(expected, abs=1e-5)


def test_format_1_perception_model_predicts_released_values():
    photos = write_photo("photos/a.png").parent
    photo = perception.score(
        model=FIXTURE_DIRECTORY / "synthetic_perception_1", photos=photos
    ).iloc[0]
    expected = [62.389, 10.012, 96.855, 2.713]
    assert photo[["score", *UNCERTAINTY_COLUMNS]].tolist() == pytest.approx(expected, abs=0.05)
