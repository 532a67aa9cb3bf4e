"""A saved model on a dataset with scores. The towns are synthetic."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.stats

import geoliv
from geoliv.core.errors import InputError
from geoliv.core.grid import Extent
from geoliv.spatial.synthetic_data import SyntheticTown
from tests.helpers import make_solid_image, run_cli, write_catalog, write_raster

STORED_MODEL = Path(__file__).parents[1] / "stored" / "synthetic_model_1"


@pytest.fixture(scope="module")
def other_town(tmp_path_factory):
    """Imagery far from the training town, and its scores on another scale."""
    directory = tmp_path_factory.mktemp("other")
    town = SyntheticTown(Extent(1600, 5500, 1620, 5520), seed=1)
    town.write_imagery(directory / "imagery")
    town.write_scores(directory / "scores.csv")
    scores = pd.read_csv(directory / "scores.csv")
    return str(directory / "imagery"), scores.assign(won=3 * scores["won"] + 10)


def build_dataset(imagery, scores):
    return {"imagery": imagery, "scores": {"data": scores, "column": "won"}}


def test_model_is_measured_on_the_local_scores(model, other_town):
    cells = geoliv.predict_grid(build_dataset(*other_town), model=model)
    scored, test = cells.dropna(subset="observed"), cells.attrs["test"]
    assert test["n"] == len(scored) == len(other_town[1])
    tau = scipy.stats.kendalltau(scored["observed"], scored["prediction"]).statistic
    assert test["kendall_tau"] == pytest.approx(tau)
    assert test["bias"] == pytest.approx((scored["prediction"] - scored["observed"]).mean())
    assert test["coverage"] == 0


def test_calibration_corrects_level_scale_and_intervals(model, other_town):
    imagery, scores = other_town
    local = scores.sample(50, random_state=0)
    cells = geoliv.predict_grid(build_dataset(imagery, local), model=model, calibrate=True, out="a")
    assert cells.attrs["calibration"]["slope"] == pytest.approx(3, rel=0.3)
    unused = cells.set_index("cell_id").loc[scores.drop(local.index)["grid_id"]]
    truth = scores.drop(local.index)["won"].to_numpy()
    assert abs(np.mean(unused["prediction"] - truth)) < 0.2 * truth.std()
    assert np.mean((unused["lower"] <= truth) & (truth <= unused["upper"])) > 0.8
    # The test figures come from corrections that were fitted without the tested cell.
    scored = cells.dropna(subset="observed")
    assert cells.attrs["test"]["rmse"] > np.std(scored["prediction"] - scored["observed"])

    again = geoliv.predict_grid({"imagery": imagery}, model="a", out="b")
    np.testing.assert_array_equal(again[["prediction", "upper"]], cells[["prediction", "upper"]])


def test_cells_in_or_beside_the_training_area_are_not_tested(town_catalog, encoder):
    scores = pd.read_csv(town_catalog.with_name("scores.csv"))
    columns, imagery = (
        scores["grid_id"].str[1:5].astype(int),
        str(town_catalog.with_name("imagery")),
    )
    geoliv.train(build_dataset(imagery, scores[columns < 1525]), encoder=encoder, out="west")
    cells = geoliv.evaluate(build_dataset(imagery, scores), model="west")
    tested_columns = cells.dropna(subset="held_out")["cell_id"].str[1:5].astype(int)
    assert tested_columns.min() == 1529
    assert cells.attrs["test"]["n_excluded"] == np.sum(columns < 1529)


def test_training_area_alone_gives_no_test_and_cannot_calibrate(model, town_catalog):
    result = run_cli("predict-grid", "--catalog", town_catalog, "--model", model)
    assert "Accuracy here is unmeasured" in result.output
    with pytest.raises(InputError, match="19 independent scores outside"):
        geoliv.evaluate(catalog=town_catalog, model=model, calibrate=True)


def test_unreadable_scores_do_not_stop_the_map(model, other_town):
    cells = geoliv.predict_grid({"imagery": other_town[0], "scores": "absent.csv"}, model=model)
    assert cells["prediction"].notna().all()
    assert "absent.csv" in cells.attrs["problems"][-1]


def test_new_model_holds_no_score_and_no_cell(model, trained_cells):
    with np.load(model / "examples.npz") as arrays:
        assert arrays["aerial_labels"].size == 0
    numbers = []
    json.loads((model / "card.json").read_text(), parse_float=lambda x: numbers.append(float(x)))
    scores = trained_cells["observed"].dropna().to_numpy()
    assert not np.isin(scores[scores.round(2) != scores], numbers).any()


def test_prediction_copies_no_score_out_of_a_format_1_model():
    with np.load(STORED_MODEL / "examples.npz") as arrays:
        assert arrays["aerial_labels"].shape[1] == 3
    pixels = make_solid_image([108, 112, 98], 100, 100)
    write_catalog(imagery=write_raster("a.tif", pixels, 150_000, 541_000))
    expected = geoliv.predict_grid(model=STORED_MODEL, out="first")
    with np.load("first/model/examples.npz") as arrays:
        assert arrays["aerial_labels"].size == 0
    pd.testing.assert_frame_equal(geoliv.predict_grid(model="first", out="second"), expected)
