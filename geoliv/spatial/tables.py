"""The reader of user-supplied tables: delimited text, workbooks, Parquet, and zip archives."""

import csv
import re
import zipfile
import zlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple
from xml.etree.ElementTree import ParseError

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from python_calamine import CalamineError

from geoliv.core.errors import InputError, format_list, suggest_match
from geoliv.core.files import format_file_name
from geoliv.spatial.missing_values import find_missing_codes
from geoliv.spatial.table_formats import (
    WORKBOOK_ENGINES,
    TableSource,
    read_delimited_rows,
    read_leading_rows,
    read_sheet_rows,
    validate_uncompressed_size,
)

TEXT_SUFFIXES = {".csv", ".tsv", ".txt"}
PARQUET_SUFFIXES = {".parquet", ".geoparquet", ".pq"}
MAX_UNPACKED_BYTES = 20 * 2**30
FORMULA_PREFIX = r"'*[=+\-@\t\r]"
"""A pattern for the start of text that a spreadsheet would evaluate as a formula."""

_TABLE_SUFFIXES = TEXT_SUFFIXES | WORKBOOK_ENGINES.keys()
_VECTOR_MEMBER = re.compile(r".*\.(shp|gpkg|geojson|fgb|gml|kml|tab)$|.*\.gdb(?=/)", re.IGNORECASE)
_MISSING_TOKENS = ["na", "n/a", "#n/a", "#n/b", "nan", "null", "none", ".", "-"]
_NUMBER_PATTERN = (
    r"[+-]?(?:[1-9]\d{{0,2}}(?:[{thousands} ]\d{{3}})+(?:[{decimal}]\d*)?"
    r"|\d+[{decimal}]?\d*|[{decimal}]\d+)(?:e[+-]?\d+)?"
)
_READ_ERRORS = (
    *(OSError, ValueError, KeyError, EOFError, RuntimeError),
    *(csv.Error, zipfile.BadZipFile, zlib.error, ParseError, CalamineError, pa.ArrowException),
)


@dataclass(frozen=True)
class Table:
    """The rows of a file, with parsers whose errors name the file, row and column.

    Attributes
    ----------
    name
        The file's name for messages.
    rows
        The loaded columns under normalised names, indexed by 1-based row number in the file.
    header
        All column names of the file, including those that were not loaded.
    decimal
        The decimal mark that the file's format implies, used for ambiguous numbers.
    """

    name: str
    rows: pd.DataFrame
    header: tuple[str, ...]
    decimal: str | None = None

    def find_column(self, names: Collection[str]) -> str | None:
        """Return the first of the normalised ``names`` that is a loaded column, or None."""
        return next((name for name in names if name in self.rows), None)

    def filter_rows(self, mask: Any) -> Table:
        """Return the table with only the rows at which the boolean ``mask`` is true."""
        return replace(self, rows=self.rows[mask])

    def get_text(self, column: str) -> pd.Series:
        """Return ``column`` as stripped text, with NaN for empty values.

        The apostrophe that `write_csv` puts before a formula is removed. Raises `InputError` if
        the table has no such column, or several.
        """
        values = self._get_column(column).astype("str").str.strip()
        values = values.str.replace(f"^'({FORMULA_PREFIX})", r"\1", regex=True)
        return values.mask(values == "")

    def parse_numbers(self, column: str, mask_codes: bool = True) -> pd.Series:
        """Return ``column`` as floats, with NaN for empty values and tokens such as ``NA``.

        Parameters
        ----------
        column
            A numeric column, or text with a decimal point or comma.
        mask_codes
            Whether missing-value codes, such as -999, become NaN too.

        Raises
        ------
        InputError
            If the column is absent, a value is not a number, or the decimal mark is ambiguous.
        """
        values = self._get_column(column)
        is_numeric = pd.api.types.is_numeric_dtype(values)
        values = values.astype(float) if is_numeric else self._parse_text_numbers(column)
        return values.mask(find_missing_codes(values)) if mask_codes else values

    def build_value_error(self, row_number: Any, column: str, problem: str) -> InputError:
        """Return an error that quotes the value at ``row_number``, followed by ``problem``."""
        value = self.get_text(column)[row_number]
        quoted = "an empty value" if pd.isna(value) else repr(value[:200])
        return InputError(f"{self.name}, row {row_number}: {quoted} in column {column!r} {problem}")

    def _get_column(self, column: str) -> pd.Series:
        if (name := normalise_column_name(column)) not in self.rows:
            hint = suggest_match(name, self.header)
            raise InputError(f"{self.name} has no column {column!r}. {hint}")
        _validate_unique_columns(self.name, [name], self.header)
        return self.rows[name]

    def _parse_text_numbers(self, column: str) -> pd.Series:
        text = self.get_text(column).str.lower().str.replace("\u2212", "-")
        text = text.str.replace("[\u00a0\u202f]", " ", regex=True)
        text = text[~text.isin(_MISSING_TOKENS)].dropna()
        matches = {
            decimal: text.str.fullmatch(_NUMBER_PATTERN.format(decimal=decimal, thousands=other))
            for decimal, other in (".,", ",.")
        }
        decimals = [decimal for decimal, is_match in matches.items() if is_match.all()]
        if not decimals:
            raise self.build_value_error(
                max(matches.values(), key=np.count_nonzero).idxmin(),
                column,
                "is not a number like the others. Correct it or leave it empty.",
            )
        if len(decimals) == 2 and (has_mark := text.str.contains("[.,]")).any():
            if not self.decimal or not text.str.contains(self.decimal, regex=False).any():
                raise self.build_value_error(
                    has_mark.idxmax(),
                    column,
                    "may contain a decimal mark or a thousands separator. Save the numbers "
                    "without thousands separators, or with other than three decimals.",
                )
            decimals = [self.decimal]
        ungrouped = text.str.replace("[, ]" if decimals[0] == "." else "[. ]", "", regex=True)
        return ungrouped.str.replace(",", ".").astype(float).reindex(self.rows.index)


class _HeaderCandidate(NamedTuple):
    source: TableSource
    sheet_or_separator: str
    row_number: int
    columns: list[str]
    match_count: int


def normalise_column_name(name: object) -> str:
    """Return ``name`` in lower case, with underscores in place of whitespace."""
    return "_".join(str(name).lower().split())


def resolve_container(path: Path) -> Path:
    """Return the file on disk: the archive for a path like ``scores.zip/grid.csv``, else ``path``.

    Raises
    ------
    InputError
        If the file does not exist, or is a zip archive that is corrupt or exceeds the size limit.
    """
    archives = (part for part in path.parents if part.suffix.lower() == ".zip" and part.is_file())
    file = next(archives, path)
    if not file.exists():
        raise InputError(f"{path} doesn't exist. Paths in a catalog are relative to the catalog.")
    if file.suffix.lower() == ".zip":
        with _translate_read_errors(file.name):
            validate_uncompressed_size(file, file.name, MAX_UNPACKED_BYTES)
    return file


def list_vector_members(archive_path: Path) -> list[str]:
    """Return the paths of the vector files and geodatabases within a zip archive, at any depth."""
    matches = map(_VECTOR_MEMBER.match, _list_members(archive_path))
    return sorted({match[0] for match in matches if match})


def is_table(path: Path, column_groups: Iterable[Collection[str]] = ()) -> bool:
    """Return whether ``path`` is for `read_table` rather than a vector or raster reader.

    Parameters
    ----------
    path
        A file, a zip archive or a member of one.
    column_groups
        Normalised column names. A zip archive that also contains vector data is a table only if
        groups are given and one of its tables has a column of each, which rules out a codebook.
    """
    suffix = path.suffix.lower()
    if suffix in PARQUET_SUFFIXES:
        with _translate_read_errors(path.name):
            return b"geo" not in (pq.read_schema(resolve_container(path)).metadata or {})
    if suffix != ".zip":
        return suffix in _TABLE_SUFFIXES
    if not list_vector_members(path):
        return any(_get_suffix(name) in _TABLE_SUFFIXES for name in _list_members(path))
    if not (groups := [set(group) for group in column_groups]):
        return False
    with _translate_read_errors(path.name), _open_sources(path) as sources:
        headers = _find_headers(sources, set().union(*groups))
    return any(all(group.intersection(header.columns) for group in groups) for header in headers)


def read_table(path: Path, columns: Collection[str]) -> Table:
    """Load those of ``columns`` that a table has.

    The header is the first row that contains the most of ``columns``, so title rows are skipped.
    The separator, the sheet of a workbook and the member of a zip archive are selected likewise.

    Parameters
    ----------
    path
        Delimited text, a workbook, Parquet, a zip archive, or a member like ``a.zip/grid.csv``.
    columns
        Column names in any letter case. Absent ones are ignored.

    Raises
    ------
    InputError
        If the file is unreadable or empty, or contains several tables that match equally well.
    """
    requested = {normalise_column_name(column) for column in columns}
    with _translate_read_errors(path.name):
        if path.suffix.lower() in PARQUET_SUFFIXES:
            return _read_parquet(path, requested)
        with _open_sources(path) as sources:
            return _load_table(_select_header(path, _find_headers(sources, requested)), requested)


@contextmanager
def _translate_read_errors(name: str) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError as error:
        raise InputError(
            f"{name} is not valid {error.encoding} text ({error.reason}). Save it as 'CSV UTF-8' "
            "or .xlsx."
        ) from error
    except _READ_ERRORS as error:
        raise InputError(
            f"{name} can't be read as a table ({str(error).strip()}). Save it again as CSV or "
            ".xlsx."
        ) from error


def _get_suffix(member_name: str) -> str:
    return PurePosixPath(member_name).suffix.lower()


def _list_members(path: Path) -> list[str]:
    with _translate_read_errors(path.name), zipfile.ZipFile(resolve_container(path)) as archive:
        return [name for name in archive.namelist() if "__MACOSX" not in name]


@contextmanager
def _open_sources(path: Path) -> Iterator[list[TableSource]]:
    file = resolve_container(path)
    if file.suffix.lower() != ".zip":
        yield [TableSource(path.name, lambda: path.open("rb"))]
        return
    names = [path.relative_to(file).as_posix()] if path != file else _list_members(file)
    with zipfile.ZipFile(file) as archive:
        yield [
            TableSource(f"{file.name}/{name}", partial(archive.open, name))
            for name in names
            if _get_suffix(name) in _TABLE_SUFFIXES
        ]


def _find_headers(sources: list[TableSource], requested: set[str]) -> list[_HeaderCandidate]:
    """Return the best header candidate of each text file and of each sheet."""
    headers = []
    for source in sources:
        groups = [
            [
                _HeaderCandidate(source, key, number, columns, len(requested.intersection(columns)))
                for number, row in enumerate(rows, 1)
                if any(columns := [normalise_column_name(name) for name in row])
            ]
            for key, rows in read_leading_rows(source).items()
        ]
        if not source.engine:
            groups = [[candidate for group in groups for candidate in group]]
        headers += [
            max(group, key=lambda header: (header.match_count, sum(map(bool, header.columns))))
            for group in groups
            if group
        ]
    return headers


def _select_header(path: Path, headers: list[_HeaderCandidate]) -> _HeaderCandidate:
    if not headers:
        raise InputError(f"{path} contains no table with rows. Check the file.")
    max_count = max(header.match_count for header in headers)
    best = [header for header in headers if header.match_count == max_count]
    if len(best) > 1 and max_count:
        names = format_list(
            f"sheet {header.sheet_or_separator}" if header.source.engine else header.source.name
            for header in best
        )
        raise InputError(
            f"{path.name} contains several matching tables: {names}. Save the required one as a "
            "separate file, or name it within its zip archive, like scores.zip/grid.csv."
        )
    return best[0]


def _load_table(header: _HeaderCandidate, requested: set[str]) -> Table:
    source, key, row_number, columns, _ = header
    names = {index: name for index, name in enumerate(columns) if name in requested}
    _validate_unique_columns(source.name, requested, columns)
    if source.engine:
        rows = read_sheet_rows(source, key, row_number, list(names))
    else:
        rows = read_delimited_rows(source, key, row_number, list(names), len(columns))
    if not len(rows):
        raise InputError(f"{source.name} has no rows below its header. Check the file.")
    rows = rows.rename(columns=names).set_axis(np.arange(len(rows)) + row_number + 1).fillna("")
    has_values = rows.apply(lambda column: column.str.strip() != "").any(axis=1)
    decimal = "." if source.engine else {",": ".", ";": ","}.get(key)
    return Table(source.name, rows[has_values], tuple(filter(None, columns)), decimal)


def _read_parquet(path: Path, requested: set[str]) -> Table:
    name = format_file_name(path)
    with pq.ParquetFile(resolve_container(path)) as file:
        stored_names = file.schema_arrow.names
        header = tuple(map(normalise_column_name, stored_names))
        _validate_unique_columns(name, requested, header)
        table = file.read([n for n in stored_names if normalise_column_name(n) in requested])
    # Without pandas's metadata a stored index stays a column, and integers with nulls stay exact.
    rows = table.to_pandas(ignore_metadata=True, integer_object_nulls=True)
    rows = rows.rename(columns=normalise_column_name).set_axis(np.arange(len(rows)) + 1)
    return Table(name, rows, header, ".")


def _validate_unique_columns(name: str, columns: Iterable[str], header: Collection[str]) -> None:
    if duplicates := sorted(column for column in columns if list(header).count(column) > 1):
        raise InputError(f"{name} has several columns {format_list(duplicates)}. Rename them.")
