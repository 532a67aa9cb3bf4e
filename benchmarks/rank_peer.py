"""Rank a CSV of votes with choix or evalica: ``rank_peer.py METHOD VOTES OUT``.

Each stops as early as it can while its tau stays within 0.005 of geoliv's, which is far earlier
than by default. choix-lsr has a single step, and is less accurate.
"""

import sys

import numpy as np
import pandas as pd

method, votes_path, output_path = sys.argv[1:]
votes = pd.read_csv(votes_path)
photo_indices, ids = pd.factorize(pd.concat([votes["left"], votes["right"]]))
left, right = photo_indices.reshape(2, -1)

if method == "evalica":
    import evalica

    outcomes = {"left": evalica.Winner.X, "right": evalica.Winner.Y, "equal": evalica.Winner.Draw}
    # All its scores degenerate if one photo never wins, so each photo also ties with a dummy.
    photo_count = len(ids)
    winners = [outcomes[winner] for winner in votes["winner"].tolist()] + [
        outcomes["equal"]
    ] * photo_count
    xs, ys = [*left.tolist(), *range(photo_count)], [*right.tolist(), *[photo_count] * photo_count]
    result = evalica.bradley_terry(xs, ys, winners, pd.RangeIndex(photo_count + 1), limit=2)
    scores = result.scores.sort_index().to_numpy()[:photo_count]
else:
    import choix

    # choix has no ties, so one counts as a win for each side, and any other vote as two wins.
    left_wins = votes["winner"] != "right", votes["winner"] == "left"
    pairs = np.hstack([np.where(won, [left, right], [right, left]) for won in left_wins]).T.tolist()
    if method == "choix-mm":
        scores = choix.mm_pairwise(len(ids), pairs, alpha=0.5, tol=3e-2)
    elif method == "choix-ilsr":
        scores = choix.ilsr_pairwise(len(ids), pairs, alpha=1 / len(ids), tol=0.3)
    else:
        scores = choix.lsr_pairwise(len(ids), pairs, alpha=1 / len(ids))

pd.DataFrame({"id": ids, "score": scores}).to_csv(output_path, index=False)
