import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import geoliv
from geoliv.core.errors import CatalogError, InputError
from tests.helpers import run_cli, write_catalog


@pytest.fixture(scope="module")
def catalog(town_catalog, tmp_path_factory):
    directory = tmp_path_factory.mktemp("targets")
    scores = pd.read_csv(town_catalog.with_name("scores.csv"))
    scores["a/b"] = (100 - 50 * scores["won"]).where(scores.index % 3 > 0)
    scores.to_csv(directory / "scores.csv", index=False)
    section = {"path": "scores.csv", "column": ["won", "a/b"], "unit": {"a/b": "EUR"}}
    return write_catalog(directory, imagery=town_catalog.with_name("imagery"), scores=section)


@pytest.fixture(scope="module")
def cells(catalog, encoder):
    options = {"catalog": catalog, "encoder": encoder, "cache": catalog.with_name("cache")}
    return geoliv.predict_grid(out=catalog.with_name("out"), **options)


def test_each_target_equals_its_own_run_and_keeps_its_missing_values(cells, trained_cells):
    first, second = (cells[cells["target"] == name] for name in ("won", "a/b"))
    np.testing.assert_array_equal(first["prediction"], trained_cells["prediction"])
    assert second["observed"].count() == first["observed"].count() * 2 // 3
    assert np.corrcoef(first["prediction"], second["prediction"])[0, 1] < -0.95


def test_targets_have_subdirectories_beside_one_model(cells):
    directory = Path(cells.attrs["path"]).parent
    for name, column, unit in (("won", "won", None), ("a~2Fb", "a/b", "EUR")):
        metrics = json.loads((directory / name / "metrics.json").read_text())
        assert (metrics["column"], metrics["meaning"]["unit"]) == (column, unit)
        assert metrics == cells.attrs["targets"][column]
        assert {"prediction.tif", "prediction.gpkg"} <= {
            p.name for p in (directory / name).iterdir()
        }
    assert list(directory.rglob("card.json")) == [directory / "model" / "card.json"]


def test_saved_model_maps_every_target_or_the_selected_one(cells, town_catalog):
    write_catalog(imagery=town_catalog.with_name("imagery"))
    model = Path(cells.attrs["path"]).parent
    np.testing.assert_array_equal(
        geoliv.predict_grid(model=model)["prediction"], cells["prediction"]
    )
    second = geoliv.predict_grid(model=model, column="A/B", out="second")
    np.testing.assert_array_equal(
        second["prediction"], cells["prediction"][cells["target"] == "a/b"]
    )


def test_cli_prints_the_accuracy_of_each_target(cells, catalog, encoder):
    options = "--catalog", catalog, "--encoder", encoder, "--cache", catalog.with_name("cache")
    output = run_cli("evaluate", *options).output
    for name, metrics in cells.attrs["targets"].items():
        assert f"{name}:\nAccuracy on {metrics['cv']['n']:,} held-out cells" in output


def test_training_a_network_needs_one_target(catalog):
    with pytest.raises(InputError, match="Pick one with --column"):
        geoliv.train(catalog=catalog, recipe="paper")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"column": []}, "empty list"),
        ({"column": ["a", "A"]}, "twice"),
        ({"column": ["a", "b"], "title": ["A"]}, "1 values for 2 columns"),
        ({"column": "won", "unit": {"wonn": "m"}}, "Did you mean 'won'"),
        ({"column": "a", "breaks": [2, 1]}, "increasing"),
    ],
)
def test_inconsistent_column_keys_are_refused(keys, message):
    with pytest.raises(CatalogError, match=message):
        geoliv.join({"imagery": "imagery", "scores": {"path": "scores.csv", **keys}})
