"""Ratings of single photos, and the simulation of votes from them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from geoliv.core.errors import InputError, format_list
from geoliv.core.grid import Array
from geoliv.perception.votes import EQUAL, LEFT, RIGHT, Votes, find_photo_indices
from geoliv.spatial.tables import read_table

type Judgements = Votes | Ratings
"""The targets that a perception model is trained on."""

_ID_COLUMNS = ("id", "photo_id", "image_id", "path", "file", "filename", "photo", "image")

# In log-odds. Simulated voters are about as noisy as those of Bogotá: a third of votes are ties.
_SIMULATED_SCORE_STD, _SIMULATED_TIE_MARGIN = 1.5, 1.05


@dataclass(frozen=True)
class Ratings:
    """One rating for each photo index in ``values``, which is NaN for an unrated photo."""

    values: Array

    def __len__(self) -> int:
        return int(self.count_by_photo().sum())

    def count_by_photo(self) -> Array:
        """Return 1 for each rated photo, and 0 for the others."""
        return np.isfinite(self.values).astype(int)

    def select_photos(self, photo_mask: Array) -> Ratings:
        """Return the ratings of the photos in ``photo_mask``, with NaN for the others."""
        return Ratings(np.where(photo_mask, self.values, np.nan))

    def reindex_photos(self, new_indices: Array, n_photos: int) -> Ratings:
        """Average the ratings by ``new_indices``, among ``n_photos`` photos, dropping index -1."""
        means = pd.Series(self.values).groupby(new_indices).mean()
        return Ratings(means.reindex(range(n_photos)).to_numpy())


def read_photo_column(
    path: Path, column: str, ids: pd.Index, *, numeric: bool, skip_invalid: bool = False
) -> pd.Series:
    """Read the non-empty values of ``column`` from a table whose rows identify photos.

    Parameters
    ----------
    path, column
        The table, and the column to read.
    ids
        The ids of the listed photos.
    numeric
        Whether to parse the values as numbers.
    skip_invalid
        Whether an unknown photo gets the index -1, instead of raising `InputError`.

    Returns
    -------
    pandas.Series
        The values, indexed by their photo's index in ``ids``. An index may repeat.
    """
    table = read_table(path, [*_ID_COLUMNS, column])
    values = (table.parse_numbers(column) if numeric else table.get_text(column)).dropna()
    if not (id_column := table.find_column(_ID_COLUMNS)):
        raise InputError(
            f"{table.name} has no column that identifies photos: its columns are "
            f"{format_list(table.header)}. Add a column id."
        )
    if values.empty:
        raise InputError(f"Column {column!r} of {table.name} has no values. Select another column.")
    names = table.get_text(id_column)[values.index]
    if "id" not in id_column:
        names = names.str.replace("\\", "/")
    indices = find_photo_indices(ids, pd.Index(names))
    if (indices < 0).any() and not skip_invalid:
        message = "is not a listed photo. Correct it, or exclude such rows with --skip-invalid."
        raise table.build_value_error(values.index[indices.argmin()], id_column, message)
    return values.set_axis(indices)


def simulate_votes(ratings: Ratings, votes_per_photo: int, rng: np.random.Generator) -> Votes:
    """Draw from ``rng`` noisy votes in which each rated photo appears ``votes_per_photo`` times."""
    rated = np.flatnonzero(ratings.count_by_photo())
    # Pairing neighbours in a cyclic permutation never pairs a photo with itself.
    cycles = [rng.permutation(rated) for _ in range((votes_per_photo + 1) // 2)]
    pairs = [np.stack([cycle, np.roll(cycle, 1)]) for cycle in cycles]
    if votes_per_photo % 2:
        pairs[-1] = pairs[-1][:, 1::2]
    left, right = np.hstack(pairs)
    scores = _SIMULATED_SCORE_STD * ratings.values / (np.nanstd(ratings.values) or 1)
    differences = scores[left] - scores[right] + rng.logistic(size=len(left))
    wins = [differences > _SIMULATED_TIE_MARGIN, differences < -_SIMULATED_TIE_MARGIN]
    return Votes(left, right, np.select(wins, [LEFT, RIGHT], EQUAL), len(scores))
