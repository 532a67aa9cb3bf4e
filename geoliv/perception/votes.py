"""Pairwise votes, and the reader of vote tables."""

import re
import unicodedata
from dataclasses import dataclass, field, replace
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd

from geoliv.core.errors import InputError, format_list, suggest_match
from geoliv.core.grid import Array
from geoliv.spatial.geometry_parsing import parse_points
from geoliv.spatial.tables import TEXT_SUFFIXES, Table, read_table, resolve_container

EQUAL, LEFT, RIGHT = 0, 1, 2
"""The outcome codes of a vote, as in Acosta and Camargo's survey."""

WINNERS = ("equal", "left", "right")
"""The value of the column ``winner`` for each outcome code."""

_CODES = {
    text: code for code, name in enumerate(WINNERS) for text in (name, f"{code}", f"{code}.0")
}
_CODES |= {"tie": EQUAL, "draw": EQUAL}
_COLUMN_ALIASES = {
    "left": ("left", "left_id"),
    "right": ("right", "right_id"),
    "winner": ("winner", "code", "choice"),
    "question": ("question", "category", "study_question"),
    "flag": ("flag",),
}
_COORDINATE_COLUMNS = [
    f"{side}_{axis}" for side in ("left", "right") for axis in ("lat", "lon", "long")
]
_INVALID_VOTE_REMEDY = "Correct it, or exclude such votes with --skip-invalid."
_HEADERLESS_ROW = re.compile(rb"[^,;\t]+([,;\t])[^,;\t]+\1[\s\"]*\d(\.0)?[\s\"]*\1?\s*")
_FLOAT_FORMATTED_ID = r"^(\d+)\.0$"
_CORRUPT_ID = r"(?i)n/?a|nan|null|none|-?inf|#n/[ab]|#.+[!?]|\d[.,]\d+e\+\d+"
"""A missing-value marker, a spreadsheet error, or a long number that a spreadsheet has rounded."""


@dataclass(frozen=True)
class Votes:
    """Pairwise comparisons of photos.

    Parameters
    ----------
    left, right
        The photo indices of each vote, from 0 to ``n_photos - 1``.
    code
        The outcome of each vote: `EQUAL`, `LEFT` or `RIGHT`.
    n_photos
        The number of photos, including those without votes.
    """

    left: Array
    right: Array
    code: Array
    n_photos: int

    def __len__(self) -> int:
        return len(self.code)

    def select(self, indexer: Array) -> Votes:
        """Return the votes in ``indexer``, which is a boolean mask or an array of indices."""
        return Votes(self.left[indexer], self.right[indexer], self.code[indexer], self.n_photos)

    def select_photos(self, photo_mask: Array) -> Votes:
        """Return the votes whose two photos are both in ``photo_mask``."""
        return self.select(photo_mask[self.left] & photo_mask[self.right])

    def reindex_photos(self, new_indices: Array, n_photos: int) -> Votes:
        """Map each photo to its index in ``new_indices``, among ``n_photos`` photos.

        A vote is dropped if either photo maps to -1, or both map to the same index.
        """
        left, right = new_indices[self.left], new_indices[self.right]
        is_valid = (left >= 0) & (right >= 0) & (left != right)
        return Votes(left, right, self.code, n_photos).select(is_valid)

    def compute_differences(self, scores: Array) -> Array:
        """Return each vote's left score minus its right score, given the photos' ``scores``."""
        return scores[self.left] - scores[self.right]

    def sum_by_photo(self, left_values: Array, right_values: Array) -> Array:
        """Sum ``left_values`` by each vote's left photo and ``right_values`` by its right photo."""
        left_sums = np.bincount(self.left, left_values, self.n_photos)
        return left_sums + np.bincount(self.right, right_values, self.n_photos)

    def count_by_photo(self) -> Array:
        """Return the number of votes on each photo."""
        return np.bincount(np.concatenate([self.left, self.right]), minlength=self.n_photos)


@dataclass(frozen=True)
class VoteTable:
    """The valid votes of a table, on one question."""

    votes: Votes
    ids: pd.Index
    """The id of each photo index."""
    question: str | None
    points: gpd.GeoSeries | None = None
    """Each photo's position, if the table has Place Pulse's coordinate columns."""
    excluded_counts: dict[str, int] = field(default_factory=dict)
    """The number of excluded rows, by reason."""


def read_votes(
    path: Path,
    ids: pd.Index | None = None,
    question: str | None = None,
    keep_flagged: bool = False,
    skip_invalid: bool = False,
) -> VoteTable:
    """Read a ``left,right,winner`` table, a headerless file of codes, or Place Pulse's CSV.

    Parameters
    ----------
    path
        The table.
    ids
        The ids of the listed photos, in index order; by default the ids in the table.
    question
        The question to select from a table that has several, or the name of an unnamed one.
    keep_flagged
        Whether to include votes that have a value in the column ``flag``.
    skip_invalid
        Whether to exclude unknown ids, self-pairs and unknown codes, instead of raising an error.

    Raises
    ------
    InputError
        If the table is unreadable or ambiguous, or has an invalid row or no valid row.
    """
    table, question, unlabelled_count = _select_question(_load_table(path), question, skip_invalid)
    excluded_counts = {"without a question": unlabelled_count} if unlabelled_count else {}
    if "flag" in table.rows and not keep_flagged:
        flags = table.get_text("flag")
        excluded_counts |= {f"flagged {flag}": int(n) for flag, n in flags.value_counts().items()}
        table = table.filter_rows(flags.isna())

    left_column, right_column, winner_column = (
        _require_column(table, name) for name in ("left", "right", "winner")
    )
    codes = _parse_codes(table, winner_column)
    name_indices, names = pd.factorize(
        pd.concat([table.get_text(left_column), table.get_text(right_column)])
    )
    if ids is None:
        ids = _normalise_ids(names[~names.str.fullmatch(_CORRUPT_ID)]).unique()
        unknown_id = "is a missing value or a spreadsheet artefact, not a photo id"
    else:
        unknown_id = "is not the id of a listed photo"
    left, right = np.append(find_photo_indices(ids, names), -1)[name_indices].reshape(2, -1)

    unknown_code, is_invalid = codes.isna().to_numpy(), np.zeros(len(codes), bool)
    for reason, column, violations, message in (
        ("unknown photo", left_column, left < 0, unknown_id),
        ("unknown photo", right_column, right < 0, unknown_id),
        ("photo against itself", right_column, left == right, "is also the left photo"),
        ("unknown code", winner_column, unknown_code, "is not left, right, equal, 1, 2 or 0"),
    ):
        if not (count := int(np.sum(violations & ~is_invalid))):
            continue
        if not skip_invalid:
            row_numbers = table.rows.index[violations]
            if count > 1:
                message += f" (likewise in row {format_list(row_numbers[1:], 5)})"
            raise table.build_value_error(
                row_numbers[0], column, f"{message}. {_INVALID_VOTE_REMEDY}"
            )
        excluded_counts[reason] = excluded_counts.get(reason, 0) + count
        is_invalid |= violations
    if is_invalid.all():
        reasons = format_list(f"{count:,} {reason}" for reason, count in excluded_counts.items())
        raise InputError(
            f"{table.name} has no usable votes ({reasons or 'no rows'}). Collect more, or include "
            "flagged votes with --keep-flagged."
        )
    votes = Votes(left, right, codes.fillna(0).to_numpy(np.int8), len(ids)).select(~is_invalid)
    points = _parse_photo_points(table, left, right, len(ids))
    return VoteTable(votes, ids, question, points, excluded_counts)


def find_photo_indices(ids: pd.Index, names: pd.Index) -> Array:
    """Return the index in ``ids`` of each of ``names``, or -1. A file extension may be omitted.

    >>> find_photo_indices(pd.Index(["a.jpg", "b"]), pd.Index(["b", "a", "c"])).tolist()
    [1, 0, -1]
    >>> find_photo_indices(pd.Index(["a.jpg"]), pd.Index(["/photos/a.jpg"])).tolist()
    [0]
    """
    indices = ids.get_indexer(names)
    if (indices < 0).any():
        keys = _normalise_ids(ids)
        for aliases in (keys, keys.str.replace(r"\.[A-Za-z]{3,4}$", "", regex=True)):
            by_alias = pd.Series(range(len(ids)), aliases)[~aliases.duplicated(keep=False)]
            matches = by_alias.reindex(_normalise_ids(names), fill_value=-1)
            indices = np.where(indices < 0, matches, indices)
        # The default id of a photo with an absolute path is a suffix of that path.
        for position in np.flatnonzero((indices < 0) & names.str.match(r"[/\\]|[A-Za-z]:[/\\]")):
            parts = re.split(r"[/\\]", names[position])
            suffixes = ("/".join(parts[start:]) for start in range(1, len(parts)))
            indices[position] = next((ids.get_loc(s) for s in suffixes if s in ids), -1)
    return indices


def normalise_question(question: str) -> str:
    """Return the comparison key of ``question``, which ignores case and Unicode normal form."""
    return unicodedata.normalize("NFKC", question).strip().casefold()


def _normalise_ids(ids: pd.Index) -> pd.Index:
    """Undo float formatting, and compose accents, which macOS decomposes in file names."""
    return ids.str.replace(_FLOAT_FORMATTED_ID, r"\1", regex=True).str.normalize("NFC")


def _load_table(path: Path) -> Table:
    if resolve_container(path).is_file() and path.suffix.lower() in TEXT_SUFFIXES and path.exists():
        try:
            with path.open("rb") as file:
                match = _HEADERLESS_ROW.fullmatch(file.readline(1000))
            if match:
                return _load_headerless_table(path, match[1].decode())
        except (OSError, ValueError) as error:
            raise InputError(
                f"{path.name} can't be read as votes ({str(error).strip()}). Save it as 'CSV "
                "UTF-8' with three values in each row."
            ) from error
    aliases = [alias for names in _COLUMN_ALIASES.values() for alias in names]
    return read_table(path, [*aliases, *_COORDINATE_COLUMNS])


def _load_headerless_table(path: Path, separator: str) -> Table:
    columns = ["left", "right", "winner"]
    rows = pd.read_csv(
        path, sep=separator, header=None, dtype=str, na_filter=False, skip_blank_lines=False
    )
    rows = rows.iloc[:, :3].set_axis(columns, axis=1).set_axis(rows.index + 1)
    table = Table(path.name, rows, tuple(columns))
    return table.filter_rows(pd.concat(map(table.get_text, columns), axis=1).notna().any(axis=1))


def _require_column(table: Table, name: str) -> str:
    if column := table.find_column(_COLUMN_ALIASES[name]):
        return column
    raise InputError(
        f"{table.name} has no column {name!r}: its columns are {format_list(table.header)}. Votes "
        "need a header row with left, right and winner. For a table of ratings, name their column "
        "with --rating."
    )


def _parse_codes(table: Table, column: str) -> pd.Series:
    """Return the outcome code of each row, or NaN where ``column`` has an unknown value."""
    values = table.get_text(column).str.lower()
    if len(values) >= 20 and set(values.dropna().unique()) in ({"0", "1"}, {"0.0", "1.0"}):
        raise InputError(
            f"Column {column!r} of {table.name} has only 0 and 1, which would mean that the "
            "right photo never wins (0 is equal, 1 left, 2 right). Write left, right or equal."
        )
    return values.map(_CODES)


def _select_question(
    table: Table, question: str | None, skip_invalid: bool
) -> tuple[Table, str | None, int]:
    """Return the rows of ``question``, its spelling in ``table``, and the unlabelled row count."""
    column = table.find_column(_COLUMN_ALIASES["question"])
    if not column or (questions := table.get_text(column)).isna().all():
        return table, question, 0
    if questions.isna().any() and not skip_invalid:
        raise table.build_value_error(
            questions.isna().idxmax(), column, f"names no question. {_INVALID_VOTE_REMEDY}"
        )
    spellings = questions.dropna().unique()
    spelling_by_key = {normalise_question(text): text for text in reversed(spellings)}
    if question is None and len(spelling_by_key) > 1:
        raise InputError(
            f"{table.name} has votes on {len(spelling_by_key)} questions, which can't be pooled: "
            f"{format_list(map(repr, sorted(spelling_by_key.values())))}. Select one with "
            "--question."
        )
    key = next(iter(spelling_by_key)) if question is None else normalise_question(question)
    if key not in spelling_by_key:
        hint = suggest_match(key, spelling_by_key)
        raise InputError(f"{table.name} has no votes on {question!r}. {hint}")
    is_selected = questions.isin([text for text in spellings if normalise_question(text) == key])
    return table.filter_rows(is_selected), spelling_by_key[key], int(questions.isna().sum())


def _parse_photo_points(
    table: Table, left: Array, right: Array, n_photos: int
) -> gpd.GeoSeries | None:
    """Return each photo's position from its first row on the left, or else on the right."""
    points_by_side = []
    for side, indices in (("left", left), ("right", right)):
        axes = {c: c.removeprefix(f"{side}_") for c in _COORDINATE_COLUMNS if c.startswith(side)}
        if len(columns := table.rows.columns.intersection(list(axes))) < 2:
            return None
        photo_by_row = pd.Series(indices, table.rows.index).drop_duplicates()
        rows = table.rows.loc[photo_by_row.index, columns].rename(columns=axes)
        points = parse_points(replace(table, rows=rows), None)
        points_by_side.append(points.set_axis(photo_by_row[points.index]))
    points = pd.concat(points_by_side)
    return points[~points.index.duplicated()].reindex(range(n_photos))
