"""Prediction with ``model=``."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import geopandas as gpd
import pytest

import geoliv
from geoliv.core.errors import InputError
from tests.helpers import (
    read_directory_contents,
    write_catalog,
    write_text,
)


def test_saved_model_needs_neither_scores_nor_torch(trained_cells, model, town_catalog):
    write_catalog(
        imagery=town_catalog.parent / "imagery", scores={"path": "absent.csv", "column": "x"}
    )
    code = f"import geoliv, sys; geoliv.predict_grid(model={str(model)!r}, out='out')"
    subprocess.run([sys.executable, "-c", f"{code}; assert 'torch' not in sys.modules"], check=True)
    cells = gpd.read_file("out/prediction.gpkg", layer="cells")
    assert cells.columns.tolist() == trained_cells.columns.tolist()
    assert cells["prediction"].equals(trained_cells["prediction"])
    assert cells["held_out"].isna().all()
    metrics = json.loads(Path("out/metrics.json").read_text())
    assert "cv" not in metrics
    assert metrics["model"]["run_id"] == trained_cells.attrs["run_id"]
    assert metrics["synthetic"]


def test_saved_model_is_preserved_when_inside_output_directory(model, town_catalog):
    shutil.copytree(model.parent, "out")
    before = read_directory_contents("out/model")
    geoliv.predict_grid(catalog=town_catalog, model="out/model", out="out")
    assert read_directory_contents("out/model") == before


@pytest.mark.parametrize(
    ("corrupt_model", "message"),
    [
        (lambda: Path("m/head.onnx").unlink(), "not a complete geoliv model"),
        (lambda: write_text("m/aerial.onnx", "x"), "aerial.onnx does not have the SHA"),
        (lambda: write_text("m/card.json", "[]"), "not a complete geoliv model"),
        (lambda: write_text("m/card.json", '{"format": 99}'), "Upgrade geoliv"),
    ],
)
def test_corrupt_model_raises_input_error(model, town_catalog, corrupt_model, message):
    shutil.copytree(model, "m")
    corrupt_model()
    with pytest.raises(InputError, match=message):
        geoliv.predict_grid(catalog=town_catalog, model="m")
