"""Row-level readers of delimited text and workbooks. All values are returned as text."""

import csv
import io
import zipfile
from collections.abc import Callable
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import IO, Any, Literal, NamedTuple

import chardet
import pandas as pd

from geoliv.core.errors import InputError

WORKBOOK_ENGINES: dict[str, Literal["openpyxl", "calamine"]] = {
    ".xlsx": "openpyxl",
    ".xlsm": "openpyxl",
    ".ods": "calamine",
}
MAX_WORKBOOK_BYTES = 2 * 2**30

_SEPARATORS = ",;\t|"
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252")
"""What Excel writes. With more code pages, a table's few accents are often misidentified."""
_HEADER_ROW_LIMIT = 50
_HEADER_CHARACTER_LIMIT = 131_000
"""Below the field size limit of `csv`, which is global state of the host process."""


class TableSource(NamedTuple):
    """A file or zip member: its name for messages, and a function that opens it."""

    name: str
    open: Callable[[], IO[bytes]]

    @property
    def engine(self) -> Literal["openpyxl", "calamine"] | None:
        """The pandas engine of a workbook, or None for delimited text."""
        return WORKBOOK_ENGINES.get(PurePosixPath(self.name).suffix.lower())


def validate_uncompressed_size(file: Path | IO[bytes], name: str, max_bytes: int) -> None:
    """Raise `InputError` if the zip archive ``file`` declares more than ``max_bytes``."""
    with zipfile.ZipFile(file) as archive:
        if sum(member.file_size for member in archive.infolist()) > max_bytes:
            raise InputError(
                f"{name} unpacks to over {max_bytes >> 30} GB. Save the required table as a "
                "separate file."
            )


def read_leading_rows(source: TableSource) -> dict[str, list[list[Any]]]:
    """Return the rows that may be the header, by sheet name or by candidate separator."""
    if source.engine:
        with source.open() as file:
            validate_uncompressed_size(file, source.name, MAX_WORKBOOK_BYTES)
        sheets = _read_workbook(source, None, nrows=_HEADER_ROW_LIMIT)
        return {name: rows.to_numpy().tolist() for name, rows in sheets.items()}
    with source.open() as file:
        content = b"".join(file.readlines(_HEADER_CHARACTER_LIMIT))
    text = content.decode(_detect_encoding(content), "replace")[:_HEADER_CHARACTER_LIMIT]
    return {
        separator: list(
            islice(
                csv.reader(io.StringIO(text, newline=""), delimiter=separator), _HEADER_ROW_LIMIT
            )
        )
        for separator in _SEPARATORS
    }


def read_sheet_rows(
    source: TableSource, sheet_name: str, skip_count: int, column_indices: list[int]
) -> pd.DataFrame:
    """Return the columns ``column_indices`` of a sheet, after its first ``skip_count`` rows."""
    return _read_workbook(source, sheet_name, dtype=str).iloc[skip_count:][column_indices]


def read_delimited_rows(
    source: TableSource,
    separator: str,
    skip_count: int,
    column_indices: list[int],
    column_count: int,
) -> pd.DataFrame:
    """Return the columns ``column_indices`` of delimited text, after ``skip_count`` rows.

    Raises
    ------
    InputError
        If a row has more than ``column_count`` values.
    """
    with source.open() as file:
        encoding = _detect_encoding(file.read())
    parts: list[pd.DataFrame] = []
    with source.open() as file:
        # An extra column reveals rows that an unquoted separator has shifted.
        chunks = pd.read_csv(
            file,
            sep=separator,
            names=range(column_count + 1),
            skiprows=skip_count,
            skip_blank_lines=False,
            dtype=str,
            na_filter=False,
            encoding=encoding,
            chunksize=200_000,
        )
        for chunk in chunks:
            is_too_long = chunk[column_count].fillna("").str.strip() != ""
            if not isinstance(chunk.index, pd.RangeIndex) or is_too_long.any():
                row_number = sum(map(len, parts)) + is_too_long.argmax() + skip_count + 1
                raise InputError(
                    f"{source.name}, row {row_number} has more values than the header's "
                    f"{column_count} columns. Quote the values that contain {separator!r}."
                )
            parts.append(chunk[column_indices])
    return pd.concat(parts)


def _read_workbook(source: TableSource, sheet_name: str | None, **options: Any) -> Any:
    with source.open() as file:
        return pd.read_excel(
            file, sheet_name, header=None, na_filter=False, engine=source.engine, **options
        )


def _detect_encoding(content: bytes) -> str:
    result = chardet.detect(content, max_bytes=len(content) + 1, include_encodings=_ENCODINGS)
    return str(result["encoding"] or "utf-8")
