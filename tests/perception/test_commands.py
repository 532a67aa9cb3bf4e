import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pyogrio
import pytest
import rasterio
import timm
import torch
from PIL import Image
from safetensors.torch import save_file

from geoliv import GeolivError, perception
from geoliv.config import ScoresSpec
from geoliv.core.grid import RD
from geoliv.encoders.loading import load_encoder
from geoliv.execution.cache import Cache
from geoliv.execution.context import ExecutionContext
from geoliv.perception.geography import project_to_metres
from geoliv.spatial.scores import read_scores
from tests.helpers import read_directory_contents, run_cli, write_text


def run_perception(*arguments):
    return run_cli("perception", *arguments)


def test_rank_writes_counters_and_escapes_formulas():
    votes = write_text("v.csv", "left,right,winner,flag\n=a,b,left,\nb,c,equal,\nc,b,left,odd\n")
    photos = write_text("p.csv", "id\n=a\nb\nc\nunseen\n")
    result = run_perception("rank", votes, "--photos", photos, "--out", "s.csv")
    assert "Excluded 1 of the votes of v.csv: 1 flagged odd" in result.output
    table = pd.read_csv("s.csv")
    assert table["id"].tolist() == ["'=a", "b", "c", "unseen"]
    assert table["n_votes"].tolist() == [1, 2, 1, 0]
    assert table[["positive", "negative", "neutral", "group"]].to_numpy().tolist() == [
        [1, 0, 0, 1],
        [0, 1, 1, 1],
        [0, 0, 1, 1],
        [0, 0, 0, 0],
    ]
    assert table["score"][0] > table["score"][2] > table["score"][1]
    assert table["score"].mean() == pytest.approx(0, abs=1e-5)
    assert table[["score", "se"]].isna().sum(axis=1).tolist() == [0, 0, 0, 2]


def test_rank_keeps_an_earlier_ranking_in_the_same_directory():
    run_perception("rank", write_text("v.csv", "left,right,winner\na,b,left\n"), "--out", "1.csv")
    first_ranking = Path("1.csv").read_bytes()
    run_perception("rank", write_text("v.csv", "left,right,winner\na,b,right\n"), "--out", "2.csv")
    assert Path("1.csv").read_bytes() == first_ranking
    first, second = (pd.read_csv(name, index_col="id")["score"] for name in ("1.csv", "2.csv"))
    assert first["a"] == -first["b"] == second["b"] > 0


def test_rank_refuses_to_overwrite_its_input():
    votes = write_text("v.csv", "left,right,winner\na,b,left\n")
    result = run_perception("rank", votes, "--out", votes)
    assert result.exit_code != 0
    assert "geoliv didn't write" in result.output
    assert votes.read_text() == "left,right,winner\na,b,left\n"


def test_scores_do_not_depend_on_the_other_photos(model_directory, shared_options, photo_table):
    all_photos = perception.score(model=model_directory, **shared_options)
    assert all_photos["score"].corr(photo_table["green"]) > 0.95
    photo_table[photo_table["green"] > 0.7].to_csv("green.csv", index=False)
    subset = perception.score(model=model_directory, photos="green.csv", out="scores")
    np.testing.assert_allclose(
        subset["score"], all_photos["score"][photo_table["green"] > 0.7], atol=1e-3
    )
    assert subset["score"].min() > 55
    assert len(gpd.read_file("scores/perception.gpkg", layer="photos")) == len(subset)


def test_scoring_with_a_moved_model_imports_no_torch(model_directory, survey_directory):
    shutil.copytree(model_directory, "moved")
    code = (
        "import sys; from geoliv import perception;"
        "print(perception.score(model='moved', photos=sys.argv[1])['score'].count(),"
        " 'torch' in sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", code, survey_directory], text=True)
    assert output.split() == ["120", "False"]


def test_map_records_basis_and_counts_per_cell(model_directory, survey_directory):
    write_text("cut.png", "not a picture")
    names = [f"{survey_directory}/p{index}.png" for index in (0, 1, 2, 3, 3)] + ["cut.png"]
    x = 120_800 + np.array([10, 110, 120, 210, 220, 310])
    photos = pd.DataFrame({"id": list("abcdef"), "path": names, "x": x, "y": 493_050})
    photos.assign(author="$_{").to_csv("photos.csv", index=False)
    votes = write_text("votes.csv", "left,right,winner\n" + "a,b,left\n" * 3)
    arguments = (
        "--model",
        model_directory,
        "--votes",
        votes,
        "--photos",
        "photos.csv",
        "--crs",
        "EPSG:28992",
    )
    assert (
        run_perception("map", *arguments, "--ramp", "colour-blind", "--out", "map").exit_code == 0
    )

    cells = gpd.read_file("map/perception.gpkg", layer="cells")
    assert cells[["cell_id", "basis", "n_photos", "n_votes"]].to_numpy().tolist() == [
        ["E1208N4930", "votes", 1, 3],
        ["E1209N4930", "both", 2, 3],
        ["E1210N4930", "model", 2, 0],
    ]
    a, b, c, d, e, f = gpd.read_file("map/perception.gpkg", layer="photos").itertuples()
    assert (a.score > a.score_model, b.score < b.score_model, d.score) == (True, True, e.score)
    assert (np.isnan(f.score), f.status) == (True, "unreadable or cut short")
    expected = [a.score, (b.score + c.score) / 2, d.score]
    with rasterio.open("map/perception.tif") as raster:
        assert raster.bounds == (120_800, 493_000, 121_100, 493_100)
        np.testing.assert_allclose(raster.read(1)[0], expected, rtol=1e-6)
        assert raster.tags()["model_made"] == "true"
    tags = pyogrio.read_info("map/perception.gpkg", layer="cells")["layer_metadata"]
    assert tags["model_made"] == "true"
    spec = ScoresSpec.model_construct(
        path=Path("map/perception.gpkg"), layer="cells", column="score"
    )
    np.testing.assert_allclose(read_scores(spec, None, RD)["observed"], expected)
    assert {"map.png", "sheet.jpg"} <= {file.name for file in Path("map").iterdir()}


def test_map_from_votes_is_not_tagged_model_made(survey_directory, photo_table):
    photo_table.assign(path="gone.jpg").to_csv("places.csv", index=False)
    cells = perception.map_scores(
        votes=survey_directory / "votes.csv", photos="places.csv", out="map"
    )
    assert set(cells["basis"]) == {"votes"}
    with rasterio.open("map/perception.tif") as raster:
        assert raster.tags()["model_made"] == "false"


def test_evaluate_reports_model_and_baseline_per_scheme(survey_directory, shared_options):
    table = perception.evaluate(survey_directory / "votes.csv", out="out", **shared_options)
    accuracy = table.pivot(index="held_out", columns="method", values="accuracy")
    assert (accuracy.loc[["votes", "photos", "places"], "model"] > 0.8).all()
    assert accuracy["baseline"]["votes"] > 0.7 > accuracy["baseline"][["photos", "places"]].max()
    assert json.loads(Path("out/metrics.json").read_text()) == table.attrs


def test_evaluate_accepts_test_votes_without_photos():
    train = write_text("train.csv", "left,right,winner\na,b,left\nb,c,left\n")
    test = write_text("test.csv", "left,right,winner\na,c,left\nc,a,left\na,new,left\nb,a,equal\n")
    assert "66.7%" in run_perception("evaluate", train, "--test", test).output


def test_ratings_train_directly_or_through_simulated_votes(shared_options):
    arguments = (
        shared_options["photos"],
        "--rating",
        "green",
        "--encoder",
        shared_options["encoder"],
    )
    output = run_perception(
        "evaluate", *arguments, "--folds", "fold", "--simulate-votes", 6, "--out", "e"
    ).output
    assert "6 simulated votes per photo" in output
    result = json.loads(Path("e/metrics.json").read_text())["held_out"]["photos"]
    assert (result["n_folds"], result["model"]["n"]) == (3, 120)
    assert result["model"]["kendall_tau"] > 0.8
    assert "120 ratings" in run_perception("train", *arguments, "--out", "model").output
    scores = perception.score(model="model", **shared_options)["score"]
    np.testing.assert_allclose(scores, pd.read_csv(shared_options["photos"])["green"], atol=0.05)


def test_duplicate_images_share_a_fold(shared_options, photo_table):
    noise = photo_table.assign(noise=np.random.default_rng(0).normal(size=120))
    pd.concat([noise, noise.assign(id=noise["id"] + "b", fold=9)]).to_csv("r.csv", index=False)
    table = perception.evaluate(
        "r.csv", rating="noise", folds="fold", **shared_options | {"photos": None}
    )
    assert table.attrs["held_out"]["photos"]["n_folds"] == 3
    assert set(table["n"]) == {120}


@pytest.mark.parametrize("rating", [None, "green"])
def test_fine_tuning_updates_the_saved_encoder(survey_directory, shared_options, rating):
    torch.manual_seed(0)
    save_file(timm.create_model("test_resnet").state_dict(), "tiny.safetensors")
    options = shared_options | {"encoder": "test_resnet@tiny.safetensors", "rating": rating}
    pd.read_csv(survey_directory / "votes.csv")[:100].to_csv("votes.csv", index=False)
    source = shared_options["photos"] if rating else "votes.csv"
    fitted = perception.train(source, out="tuned", fine_tune=1, **options).set_index("id")["score"]
    scores = perception.score(model="tuned", **shared_options).set_index("id")["score"]
    np.testing.assert_allclose(scores[fitted.index], fitted, atol=0.01)
    assert np.corrcoef(scores, pd.read_csv(shared_options["photos"])["green"])[0, 1] > 0.7

    pixels = np.random.default_rng(0).integers(0, 256, (2, 3, 168, 224), np.uint8)
    assert os.fsencode(sys.prefix) not in Path("tuned/encoder.onnx").read_bytes()
    frozen, tuned = (
        load_encoder("photo", name, ExecutionContext(cache=Cache(shared_options["cache"])))(pixels)
        for name in (options["encoder"], "tuned/encoder.onnx")
    )
    assert 0 < np.abs(tuned - frozen).max() < np.abs(frozen).max()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"photos": None}, "needs the photos"),
        ({"fine_tune": 1}, "ONNX graph can't be fine-tuned"),
        ({"fine_tune": 1, "recipe": "paper"}, "keeps its encoder frozen"),
        ({"simulate_votes": 6}, "simulated from ratings"),
        ({"min_descriptors": 10**6}, "None of the photos can be used: 120 fewer than"),
        ({"question": "safer"}, "votes.csv, safer would replace"),
        ({"crs": "nowhere"}, "not a known CRS"),
        ({"recepe": "paper"}, "Did you mean 'recipe'"),
    ],
)
def test_invalid_options_leave_the_existing_model_unchanged(
    survey_directory, shared_options, model_directory, options, message
):
    before = read_directory_contents(shutil.copytree(model_directory, "model"))
    with pytest.raises(GeolivError, match=message):
        perception.train(survey_directory / "votes.csv", out="model", **shared_options | options)
    assert read_directory_contents("model") == before


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("head.npz", "cut", "head.npz does not have the SHA-256"),
        ("card.json", '{"kind": "other", "format": 1}', "not a complete perception model"),
        ("card.json", '{"kind": "perception", "format": 99}', "newer format"),
    ],
)
def test_corrupt_model_is_rejected(model_directory, shared_options, name, content, message):
    write_text(Path(shutil.copytree(model_directory, "model"), name), content)
    with pytest.raises(GeolivError, match=message):
        perception.score(model="model", **shared_options)


def test_map_rejects_mixed_questions_several_regions_and_missing_positions(
    model_directory, survey_directory, photo_table
):
    votes = write_text("votes.csv", "left,right,winner,question\np0,p1,left,safer\n")
    with pytest.raises(GeolivError, match="no votes on 'greener'"):
        perception.map_scores(
            model=model_directory, votes=votes, photos=survey_directory / "photos.csv"
        )
    photo_table[:3].assign(lon=[5, 5, 100]).to_csv("far.csv", index=False)
    with pytest.raises(GeolivError, match="2 regions"):
        perception.map_scores(model=model_directory, photos="far.csv")
    with pytest.raises(GeolivError, match="No scored photo has a position"):
        perception.map_scores(model=model_directory, photos=survey_directory)


def test_map_has_intervals_and_masks_unfamiliar_photos(model_directory, photo_table):
    magenta = np.random.default_rng(0).integers(0, 60, (48, 64, 1)) + np.array([190, 0, 190])
    Image.fromarray(magenta.astype(np.uint8)).save("odd.png")
    photo_table.loc[len(photo_table)] = {"id": "odd", "path": "odd.png", "lat": 52.05, "lon": 5.0}
    photo_table.to_csv("photos.csv", index=False)
    cells = perception.map_scores(model=model_directory, photos="photos.csv", out="map")
    assert (cells["status"] == "unfamiliar").sum() == cells["score"].isna().sum() == 1
    familiar = cells.dropna(subset="score")
    assert ((familiar["lower"] < familiar["score"]) & (familiar["score"] < familiar["upper"])).all()
    assert pd.read_csv("map/scores.csv").set_index("id")["status"]["odd"] == "unfamiliar"


def test_outputs_contain_no_absolute_path(model_directory, survey_directory, photo_table):
    photo_table.drop(columns="id").to_csv("photos.csv", index=False)
    perception.map_scores(model=model_directory, photos="photos.csv", out="map")
    layer = gpd.read_file("map/perception.gpkg", layer="photos")
    for table in (pd.read_csv("map/scores.csv"), layer):
        assert table["id"].tolist() == [f"p{index}.png" for index in range(120)]
        assert not any(Path(path).is_absolute() for path in table["path"])
        assert Path("map", table["path"][7]).samefile(survey_directory / "p7.png")


def test_model_stores_no_rating_id_or_position(shared_options, survey_directory, photo_table):
    perception.train(shared_options["photos"], rating="green", out="model", **shared_options)
    arrays = [array for path in Path("model").glob("*.npz") for array in np.load(path).values()]
    assert {array.dtype.kind for array in arrays} <= {"f", "i"}
    stored = np.concatenate([array.ravel() for array in arrays]).astype(float)
    # The two extreme ratings are the range of the model's output.
    ratings = np.sort(photo_table["green"])[1:-1]
    metres = project_to_metres(gpd.GeoSeries.from_xy(photo_table.lon, photo_table.lat, crs=4326))
    private = [*ratings, *photo_table["lat"][12:], *photo_table["lon"][1:12], *metres.ravel()]
    assert not np.isclose(stored[:, None], private, rtol=1e-7, atol=0).any()
    card = Path("model/card.json").read_text()
    assert not re.search(r"\bp\d+\b", card)
    assert survey_directory.name not in card
