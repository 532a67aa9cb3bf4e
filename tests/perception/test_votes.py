import numpy as np
import pandas as pd
import pytest

from geoliv.core.errors import InputError
from geoliv.perception.ratings import Ratings, read_photo_column, simulate_votes
from geoliv.perception.votes import read_votes
from tests.helpers import write_text

PLACE_PULSE = """left_id,right_id,winner,left_lat,left_long,right_lat,right_long,category
a,b,left,52.1,5.1,-33.9,18.4,safety
b,c,equal,-33.9,18.4,4.6,-74.1,safety
c,d,right,4.6,-74.1,1.3,103.8,lively
"""


def list_votes(table):
    votes = table.votes
    return list(zip(table.ids[votes.left], table.ids[votes.right], votes.code, strict=True))


@pytest.mark.parametrize(
    "text",
    [
        "left,right,winner\n1,02,left\n02,3,equal\n3,1,right\n",
        "Survey\n\nWinner;Left;Right\n LEFT ;1;02\ntie;02;3\n\n2;3;1\n",
        "1,02,1\n02,3,0\n3,1,2\n",
        "1.0,02,1.0,\n  \n02,3,0.0,\n3.0,1,2.0,\n",
        "\ufeff1;02;1\r\n02;3;0\r\n\r\n3;1;2\r\n",
    ],
)
def test_each_layout_gives_the_same_votes(text):
    table = read_votes(write_text("votes.txt", text))
    assert list_votes(table) == [("1", "02", 1), ("02", "3", 0), ("3", "1", 2)]


def test_place_pulse_gives_one_question_and_its_positions():
    table = read_votes(write_text("votes.csv", PLACE_PULSE), question="Safety")
    assert list_votes(table) == [("a", "b", 1), ("b", "c", 0)]
    assert table.question == "safety"
    assert table.points.get_coordinates().to_numpy().tolist() == [
        [5.1, 52.1],
        [18.4, -33.9],
        [-74.1, 4.6],
    ]


@pytest.mark.parametrize(
    ("question", "message"), [(None, "2 questions.*'lively', 'safety'"), ("safty", "'safety'")]
)
def test_questions_are_never_pooled(question, message):
    with pytest.raises(InputError, match=message):
        read_votes(write_text("votes.csv", PLACE_PULSE), question=question)


def test_one_question_may_be_spelled_in_several_ways():
    text = "left,right,winner,question\na,b,1,\u00bfM\u00e1s?\na,b,1,\u00bfma\u0301s?\na,b,1,\n"
    with pytest.raises(InputError, match=r"row 4.*names no question"):
        read_votes(path := write_text("votes.csv", text))
    table = read_votes(path, skip_invalid=True)
    assert (len(table.votes), table.excluded_counts) == (2, {"without a question": 1})


def test_flagged_votes_are_counted_and_excluded():
    header = "left,right,winner,question,voter,flag,time\n"
    path = write_text("votes.csv", header + "a,b,left,q,v,,1\nb,a,left,q,v,too_fast,2\n")
    table = read_votes(path)
    assert (list_votes(table), table.excluded_counts) == ([("a", "b", 1)], {"flagged too_fast": 1})
    assert len(read_votes(path, keep_flagged=True).votes) == 2


@pytest.mark.parametrize(("header", "row"), [("left,right,winner\n", 3), ("", 2)])
@pytest.mark.parametrize(
    ("line", "message", "reason"),
    [
        ("a,z,1", "'z' in column 'right' is not the id", "unknown photo"),
        (",b,1", "an empty value in column 'left'", "unknown photo"),
        ("a,a,1", "'a' in column 'right' is also the left photo", "photo against itself"),
        ("a,b,3", "'3' in column 'winner' is not left", "unknown code"),
    ],
)
def test_invalid_vote_error_names_its_row(header, row, line, message, reason):
    path, ids = write_text("votes.csv", f"{header}a,b,2\n{line}\n"), pd.Index(["a", "b"])
    with pytest.raises(InputError, match=f"row {row}: {message}"):
        read_votes(path, ids)
    table = read_votes(path, ids, skip_invalid=True)
    assert (list_votes(table), table.excluded_counts) == ([("a", "b", 2)], {reason: 1})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("left,right,winner\n" + "a,b,0\na,b,1\n" * 10, "only 0 and 1"),
        ("left,right,winner,flag\na,b,left,too_fast\n", "no usable votes.*1 flagged too_fast"),
        ("id,safety\na,1\n", "no column 'left'.*--rating"),
        ("a,b,1\na,b,1,4\n", "can't be read as votes"),
    ],
)
def test_ambiguous_or_empty_table_is_rejected(text, message):
    with pytest.raises(InputError, match=message):
        read_votes(write_text("votes.csv", text))


def test_ratings_are_matched_by_id_and_averaged():
    path, ids = write_text("r.csv", "id;safe\nb;2,5\na;\nb;3,5\nz;1\n"), pd.Index(["a", "b"])
    with pytest.raises(InputError, match="row 5: 'z'"):
        read_photo_column(path, "safe", ids, numeric=True)
    values = read_photo_column(path, "safe", ids, numeric=True, skip_invalid=True)
    ratings = Ratings(values.to_numpy()).reindex_photos(values.index.to_numpy(), 2)
    np.testing.assert_array_equal(ratings.values, [np.nan, 3])


@pytest.mark.parametrize("votes_per_photo", [1, 5, 6])
def test_simulated_votes_show_each_rated_photo_equally_often(votes_per_photo):
    values = np.append(np.linspace(0, 1, 400), np.nan)
    votes = simulate_votes(Ratings(values), votes_per_photo, np.random.default_rng(0))
    assert votes.count_by_photo().tolist() == [votes_per_photo] * 400 + [0]
    assert (votes.left != votes.right).all()
    decided = votes.select(votes.code > 0)
    assert 0.8 < np.mean((decided.compute_differences(values) > 0) == (decided.code == 1)) < 0.95


@pytest.mark.parametrize("value", ["NaN", "n/a", "#DIV/0!", "#N/A", "1.23457E+15"])
def test_spreadsheet_artefact_does_not_become_a_photo(value):
    path = write_text("votes.csv", f"left,right,winner\na,b,left\n{value},b,left\n")
    with pytest.raises(InputError, match=r"row 3.*not a photo id"):
        read_votes(path)
    assert read_votes(path, skip_invalid=True).ids.tolist() == ["a", "b"]


def test_ids_match_in_either_unicode_normal_form():
    path = write_text("votes.csv", "left,right,winner\ncaf\u00e9,b,left\nb,cafe\u0301,left\n")
    assert read_votes(path).votes.count_by_photo().tolist() == [2, 2]
    assert read_votes(path, pd.Index(["b", "cafe\u0301.jpg"])).votes.left.tolist() == [1, 0]
