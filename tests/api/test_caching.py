"""Cache invalidation, listing and clearing."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import geoliv
from tests.helpers import (
    make_solid_image,
    read_directory_contents,
    run_cli,
    write_raster,
    write_text,
)


@pytest.mark.usefixtures("town_copy")
def test_only_invalidated_stages_are_recomputed(encoder):
    def predict_and_count_entries():
        cells = geoliv.predict_grid(encoder=encoder)
        return cells, [len(list(Path("cache", stage).rglob("*.npz"))) for stage in ("cube", "fits")]

    first, counts = predict_and_count_entries()
    assert counts == predict_and_count_entries()[1] == [12, 1]
    write_text("scores.csv", Path("scores.csv").read_text().replace(",-", ","))
    assert predict_and_count_entries()[1] == [12, 2]
    write_raster(
        "imagery/synthetic_1520_5412.tif", make_solid_image([9, 99, 9], 800, 1500), 152_000, 542_000
    )
    last, counts = predict_and_count_entries()
    assert counts == [14, 3]
    assert not np.allclose(first["prediction"], last["prediction"])


@pytest.mark.usefixtures("town_copy")
def test_retraining_to_same_path_invalidates_cached_predictions(encoder):
    def retrain_and_predict():
        geoliv.train(encoder=encoder, out="trained")
        return geoliv.predict_grid(model="trained")["prediction"]

    first, scores = retrain_and_predict(), pd.read_csv("scores.csv")
    scores.assign(won=-scores["won"]).to_csv("scores.csv")
    np.testing.assert_allclose(retrain_and_predict(), -first, atol=1e-5)


def test_streaming_gives_same_predictions_without_retaining_cube(
    trained_cells, model, town_catalog, monkeypatch
):
    monkeypatch.setattr("geoliv.features.cube.MAX_RETAINED_CELLS", 100)
    monkeypatch.setattr("geoliv.features.streaming.AREAS_PER_WAVE", 2)
    cells = geoliv.predict_grid(catalog=town_catalog, model=model, block=3)
    np.testing.assert_allclose(cells["prediction"], trained_cells["prediction"], rtol=0, atol=1e-7)
    assert not {"cube", "passing"} & set(geoliv.list_cache().index)


@pytest.mark.usefixtures("town_copy")
def test_cache_commands_ignore_user_files(encoder):
    geoliv.evaluate(encoder=encoder)
    user_file = write_text(next(Path("cache/cube").iterdir()) / "my-notes.npz", "user content")
    assert geoliv.list_cache()["files"]["cube"] == 12
    assert "cube" in run_cli("cache", "list").stdout
    assert "12 file(s)" in run_cli("cache", "clear", "cube").stdout
    assert "Did you mean 'fits'" in run_cli("cache", "clear", "fit").stderr
    run_cli("cache", "clear")
    assert list(read_directory_contents("cache")) == [user_file]
