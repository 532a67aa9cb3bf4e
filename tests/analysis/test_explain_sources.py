"""`explain` and `ablate` on synthetic datasets that have neither imagery nor photos."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

import geoliv
from geoliv.cli.formatting import format_ablation
from geoliv.core.grid import RD, Extent, Grid

GRID = Grid(RD)


class NoiseSource(geoliv.FeatureSource):
    name = "noise"

    def compute_cache_key(self):
        return "noise"

    def extract_features(self, grid, cells, context):
        return np.sin(cells[["col", "row"]].to_numpy() @ [[127.1, 269.5], [311.7, 183.3]])


@pytest.fixture
def dataset():
    cells, rng = Extent(1000, 4400, 1024, 4424).list_cells(), np.random.default_rng(0)
    trees, traffic, noise = rng.normal(size=(3, len(cells)))
    trees[0], traffic[0] = 2, 1
    columns = {"street_trees": trees, "traffic": traffic, "shade": trees + noise}
    columns["calm"] = 2 * trees - traffic + 0.1 * noise
    pd.DataFrame({"cell_id": GRID.format_ids(cells), **columns}).to_csv("cells.csv", index=False)
    return {
        "scores": {"path": "cells.csv", "column": ["shade", "calm"]},
        "covariates": [{"path": "cells.csv", "columns": ["street_trees", "traffic"]}],
    }


def test_covariate_effects_are_named_and_sum_to_the_mapped_prediction(dataset):
    cells = geoliv.predict_grid(dataset, column="calm", out="map", workers=1).set_index("cell_id")
    metadata = geoliv.explain("E1000N4423", dataset, column="calm", workers=1).attrs

    effects = {group["description"]: group["effect"] for group in metadata["features"]}
    assert [effects["street trees"], effects["traffic"]] == pytest.approx([4, -1], abs=0.5)
    expected = cells["prediction"]["E1000N4423"]
    assert metadata["base"] + sum(effects.values()) == pytest.approx(expected, abs=1e-4)
    assert "count most: street trees: high (+" in metadata["lines"][-1]
    unscored = {"covariates": dataset["covariates"]}
    restored = geoliv.explain("E1000N4423", unscored, model="map", workers=1).attrs
    assert restored["prediction"] == pytest.approx(expected, abs=1e-4)


def test_ablation_gives_a_verdict_on_each_source(dataset):
    metadata = geoliv.ablate(
        dataset, column="calm", sources=[NoiseSource()], head=Ridge(), workers=1
    ).attrs

    table = pd.read_csv(str(metadata["path"]).replace(".png", ".csv"))
    assert table["modality"].tolist() == [
        "interpolation",
        "covariates",
        "noise",
        "covariates+noise",
    ]
    tau, complete = table["kendall_tau"], table.iloc[3]
    assert complete["covariates_gain"] == pytest.approx(tau[3] - tau[2])
    assert complete["covariates_helped"] == "yes"
    assert abs(complete["noise_gain"]) < 0.02
    assert "Variant 3: the covariates helped. Against variant 2" in format_ablation(metadata)
    with pytest.raises(geoliv.GeolivError, match="has no photos"):
        geoliv.ablate(dataset, column="calm", out="other", filters=["none"])
