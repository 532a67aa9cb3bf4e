"""Detection of unreliable votes."""

import pandas as pd
import pytest

from geoliv.survey.flags import flag_votes


def build_votes(answers, seconds=3.0, voter="v"):
    """Build votes ``seconds`` apart, each on a pair that was preloaded one vote earlier."""
    winners = {"l": "left", "r": "right", "e": "equal"}
    return pd.DataFrame(
        {"left": index, "right": 1000, "winner": winners[answer], "question": "q", "voter": voter}
        | {"issued": max(index - 1, 0) * seconds, "time": (index + 1) * seconds}
        for index, answer in enumerate(answers)
    )


@pytest.mark.parametrize(
    ("answers", "seconds", "flag"),
    [
        ("lre" * 5, 0.8, ""),
        ("lre" * 5, 0.6, "too_fast"),
        ("l", 0.1, "too_fast"),
        ("l" * 9, 3, ""),
        ("l" * 10, 3, "one_side"),
        ("re" * 10, 3, "one_side"),
        ("r" * 23 + "ll", 3, "one_side"),
        ("lllrr" * 100, 3, ""),
        ("e" * 19, 3, ""),
        ("e" * 20, 3, "always_equal"),
    ],
)
def test_flag_applies_to_all_votes_of_one_voter_only(answers, seconds, flag):
    reliable = build_votes("lrerl", voter="reliable").assign(right=2000)
    votes = pd.concat([build_votes(answers, seconds), reliable]).sort_values(
        "time", ignore_index=True
    )
    assert flag_votes(votes, 0.7).groupby(votes["voter"]).agg(set).to_dict() == {
        "reliable": {""},
        "v": {flag},
    }


def test_repeated_pair_counts_for_the_first_unflagged_voter():
    mirrored = build_votes("l", voter="late").assign(left=1000, right=0)
    other_question = build_votes("l", voter="other").assign(question="another")
    voters = [build_votes("l", 0.1, "bot"), build_votes("r"), mirrored, other_question]
    flags = flag_votes(pd.concat(voters, ignore_index=True), 0.7)
    assert flags.tolist() == ["too_fast", "", "repeated_pair", ""]
