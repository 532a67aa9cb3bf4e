"""The paper recipe and fine-tuning."""

import shutil
import subprocess
import sys

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest

import geoliv
from geoliv.core.errors import InputError
from geoliv.estimators.fine_tuning import FineTuningTask
from tests.helpers import write_catalog


@pytest.mark.usefixtures("small_network")
def test_paper_recipe_model_predicts_without_torch(western_photos_entry, caplog):
    caplog.set_level("INFO", "geoliv")
    write_catalog(**western_photos_entry)
    cells = geoliv.predict_grid(recipe="paper", epochs=4, device="cpu", out="out")
    assert "will take about" in caplog.text
    assert cells["prediction"].isna().equals(cells["n_photos"] == 0)
    is_tested = (cells["fold"] == "test") & (cells["n_photos"] > 0)
    assert np.array_equal(cells["held_out"].notna(), is_tested)
    np.testing.assert_allclose(
        cells["held_out"][is_tested], cells["prediction"][is_tested], atol=1e-6
    )
    assert cells.attrs["min_train_test_distance_m"] == 500
    assert cells.attrs["scheme"].startswith("hold-out of squares")

    shutil.rmtree("cache")
    code = "import geoliv, sys; geoliv.predict_grid(model='out', out='reloaded', block=6)"
    subprocess.run([sys.executable, "-c", f"{code}; assert 'torch' not in sys.modules"], check=True)
    reloaded = gpd.read_file("reloaded/prediction.gpkg", layer="cells")
    np.testing.assert_allclose(reloaded["prediction"], cells["prediction"], atol=1e-6)

    write_catalog(**western_photos_entry | {"photos": None})
    with pytest.raises(InputError, match="has no photos"):
        geoliv.predict_grid(model="out")


def test_fine_tuning_excludes_pixels_of_test_patches(town_catalog, session_cache, monkeypatch):
    batches, errors = [], FineTuningTask._compute_errors
    monkeypatch.setattr(
        FineTuningTask, "_compute_errors", lambda t, rows: batches.append(rows) or errors(t, rows)
    )
    cells = geoliv.train(
        catalog=town_catalog, cache=session_cache, fine_tune=True, epochs=1, out="out"
    )
    assert len(pd.concat(batches)) == (cells["fold"] == "train").sum()
    training_points = gpd.points_from_xy(
        *(pd.concat(batches)[["col", "row"]].to_numpy().T * 100 + 50)
    )
    assert (
        cells[cells["held_out"].notna()].centroid.union_all().distance(training_points).min() >= 500
    )
    assert cells.attrs["cv"]["kendall_tau"] > 0.5

    tuned = geoliv.encode(catalog=town_catalog, encoder="out/model/aerial.onnx")
    frozen = geoliv.encode(catalog=town_catalog, cache=session_cache)
    assert 0 < float(abs(tuned - frozen).mean()) < 0.2 * float(frozen.mean())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epochs": 3}, "--epochs can't be used"),
        ({"recipe": "paper", "fine_tune": True}, "--fine-tune can't be used"),
        ({"fine_tune": True, "encoder": "accurate"}, "too large to train"),
        ({"recipe": "paper", "encoder": "a.onnx"}, "can't be trained"),
    ],
)
def test_incompatible_options_raise_input_error(town_catalog, options, message):
    with pytest.raises(InputError, match=message):
        geoliv.predict_grid(catalog=town_catalog, **options)
