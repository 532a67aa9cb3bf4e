from threading import Event

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest

from geoliv import perception
from geoliv.core.errors import CancelledError, InputError


@pytest.fixture
def votes(survey_directory):
    return pd.read_csv(survey_directory / "votes.csv")


@pytest.fixture
def photo_points(photo_table):
    points = gpd.points_from_xy(photo_table["lon"], photo_table["lat"], crs=4326)
    return gpd.GeoDataFrame(photo_table.drop(columns=["lon", "lat"]), geometry=points)


def assert_parquet_round_trip(result):
    result.to_parquet("result.parquet")
    reader = gpd if isinstance(result, gpd.GeoDataFrame) else pd
    restored = reader.read_parquet("result.parquet")
    pd.testing.assert_frame_equal(restored, result)
    assert restored.attrs == result.attrs != {}


def test_rank_gives_the_same_scores_from_frames_and_files(survey_directory, votes, photo_points):
    expected = perception.rank(
        survey_directory / "votes.csv", photos=survey_directory / "photos.csv"
    )
    result = perception.rank(votes, photos=photo_points.set_index("id"))
    pd.testing.assert_frame_equal(result, expected)
    assert_parquet_round_trip(result)


def test_integer_ids_and_codes_match_their_photos():
    votes = pd.DataFrame({"left": [1.0, 2.0], "right": [2, 3], "winner": [1, 1]})
    result = perception.rank(votes, photos=pd.DataFrame({"id": [3, 2, 1]}))
    assert result.sort_values("score")["id"].tolist() == ["3", "2", "1"]


def test_ratings_frame_lists_its_photos_relative_to_the_working_directory(
    survey_directory, shared_options, photo_points, monkeypatch, tmp_path
):
    options = shared_options | {"rating": "green"}
    expected = perception.train(options["photos"], out=tmp_path / "from_file", **options)
    ratings = photo_points.assign(path=photo_points["id"] + ".png").drop(columns="id")
    with monkeypatch.context() as patch:
        patch.chdir(survey_directory)
        result = perception.train(ratings, out=tmp_path / "model", **options | {"photos": None})
        metrics = perception.evaluate(ratings, folds="fold", **options | {"photos": None})
    assert result["id"].tolist() == ratings["path"].tolist()
    np.testing.assert_allclose(result["score"], expected["score"])
    assert metrics.attrs["held_out"]["photos"]["n_folds"] == 3
    assert_parquet_round_trip(result)
    assert_parquet_round_trip(metrics)


def test_evaluate_accepts_a_frame_of_test_votes(votes):
    result = perception.evaluate(votes[:500], test=votes[500:])
    assert result["n"].tolist() == [(votes[500:]["winner"] != "equal").sum()]
    assert result["accuracy"][0] > 0.7


@pytest.mark.parametrize("function", ["score", "map_scores"])
def test_scoring_gives_the_same_result_from_frames_and_files(
    function, survey_directory, shared_options, model_directory, votes, photo_points
):
    run, options = getattr(perception, function), shared_options | {"model": model_directory}
    expected = run(votes=survey_directory / "votes.csv", **options)
    result = run(votes=votes, **options | {"photos": photo_points})
    pd.testing.assert_frame_equal(result, expected)
    assert_parquet_round_trip(result)


def test_unsupported_input_type_is_rejected():
    with pytest.raises(InputError, match="unsupported type list"):
        perception.rank([("a", "b", "left")])


@pytest.mark.parametrize(
    ("function", "options", "label"),
    [
        ("rank", {"out": "out/ranking.csv"}, "Ranking photos"),
        ("evaluate", {"out": "out"}, "Evaluating on held-out votes"),
        ("train", {"out": "out"}, "Calibrating"),
        ("train", {"out": "out", "recipe": "paper", "min_descriptors": 0}, "Epoch 1 of 200"),
    ],
)
def test_progress_callback_can_cancel_a_stage(
    function, options, label, shared_options, votes, tmp_path
):
    cancel, reports = Event(), []

    def cancel_after_first_unit(stage, completed, total):
        reports.append((stage, completed))
        if (stage, completed) == (label, 1):
            cancel.set()

    callbacks = {"progress": cancel_after_first_unit, "cancel": cancel}
    with pytest.raises(CancelledError):
        getattr(perception, function)(votes, **shared_options | options | callbacks)
    assert reports[-1] == (label, 1)
    assert not (tmp_path / "out").exists()
