"""Detection of unreliable votes, which are flagged and never deleted."""

import numpy as np
import pandas as pd
from scipy.special import bdtr

_ONE_SIDE_FRACTION, _ONE_SIDE_P_VALUE = 0.8, 0.002
"""Sides are random, so 10 of 10 votes on one side has a two-sided p-value of 1/512."""
_EQUAL_FRACTION, _EQUAL_MIN_VOTES = 0.95, 20


def flag_votes(votes: pd.DataFrame, too_fast_seconds: float) -> pd.Series:
    """Compute the flag of each vote.

    Parameters
    ----------
    votes
        The result of `Database.read_votes`.
    too_fast_seconds
        The median time per pair below which a voter is flagged.

    Returns
    -------
    pandas.Series
        ``too_fast``, ``one_side`` or ``always_equal`` for every vote of such a voter;
        ``repeated_pair`` for all but the first of the other votes on one pair and question;
        otherwise an empty string.
    """
    voter = pd.factorize(votes["voter"])[0]
    # A preloaded pair is displayed after the previous vote. Both timestamps are the server's.
    display_time = np.fmax(votes["issued"], votes["time"].groupby(voter).shift())
    median_seconds = (votes["time"] - display_time).groupby(voter).transform("median")
    left, right, equal = (
        np.bincount(voter[votes["winner"] == winner], minlength=len(votes))[voter]
        for winner in ("left", "right", "equal")
    )
    decisive, total = left + right, left + right + equal
    p_value = 2 * bdtr(np.minimum(left, right), decisive, 0.5)
    prefers_side = np.maximum(left, right) >= _ONE_SIDE_FRACTION * decisive
    conditions = {
        "too_fast": median_seconds < too_fast_seconds,
        "one_side": prefers_side & (p_value < _ONE_SIDE_P_VALUE),
        "always_equal": (equal >= _EQUAL_FRACTION * total) & (total >= _EQUAL_MIN_VOTES),
    }
    labels = np.select(list(conditions.values()), list(conditions), "")
    flags = pd.Series(labels, votes.index, "str")
    pairs = pd.DataFrame(np.sort(votes[["left", "right"]]), votes.index)
    is_repeated = pairs.assign(question=votes["question"])[flags == ""].duplicated()
    return flags.mask(is_repeated.reindex(votes.index, fill_value=False), "repeated_pair")
