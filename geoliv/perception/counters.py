"""Acosta and Camargo's perception counters, and the positive percentage derived from them."""

import numpy as np
import pandas as pd

from geoliv.core.grid import Array
from geoliv.perception.votes import EQUAL, LEFT, RIGHT, Votes


def count_outcomes(votes: Votes) -> pd.DataFrame:
    """Count each photo's wins (``positive``), losses (``negative``) and ties (``neutral``)."""
    left_won, right_won, tied = (votes.code == code for code in (LEFT, RIGHT, EQUAL))
    counters = {
        "positive": votes.sum_by_photo(left_won, right_won),
        "negative": votes.sum_by_photo(right_won, left_won),
        "neutral": votes.sum_by_photo(tied, tied),
    }
    return pd.DataFrame(counters).astype(int)


def compute_positive_percent(votes: Votes) -> Array:
    """Return the percentage of each photo's ``votes`` that is positive; NaN without votes.

    A photo's ties are divided in the ratio of the summed positive and negative counters of the
    photos that it tied with, or evenly if both sums are 0.
    """
    positive, negative, neutral = count_outcomes(votes).to_numpy().T
    ties = votes.select(votes.code == EQUAL)
    opponent_wins, opponent_losses = (
        ties.sum_by_photo(counter[ties.right], counter[ties.left])
        for counter in (positive, negative)
    )
    decided = opponent_wins + opponent_losses
    win_fraction = np.divide(opponent_wins, decided, np.full(len(decided), 0.5), where=decided > 0)
    total = positive + negative + neutral
    return 100 * (positive + win_fraction * neutral) / np.where(total > 0, total, np.nan)
