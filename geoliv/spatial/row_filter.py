"""Selection of a table's rows by an SQL condition, as in a QGIS layer filter."""

import re
import sqlite3
from contextlib import closing, suppress

import pandas as pd

from geoliv.core.errors import InputError, format_list
from geoliv.spatial.tables import Table, normalise_column_name


def list_condition_names(condition: str) -> list[str]:
    """Return every word and quoted name of ``condition``, which include its columns."""
    words = re.findall(r'"([^"]+)"|(\w+)', condition)
    return [normalise_column_name(quoted or word) for quoted, word in words]


def select_rows(table: Table, condition: str) -> pd.Index:
    """Return the index of the rows of ``table`` that meet an SQL ``condition``.

    Raises
    ------
    InputError
        If ``condition`` is invalid or names an unknown column.
    """
    columns = pd.DataFrame({"_position": range(len(table.rows))}, table.rows.index)
    for name in table.rows.columns.intersection(list_condition_names(condition)):
        columns[name] = table.get_text(name)
        with suppress(InputError):  # A column that isn't numeric is compared as text.
            columns[name] = table.parse_numbers(name)
    quoted = re.sub(r'"([^"]+)"', lambda match: f"`{normalise_column_name(match[1])}`", condition)
    with closing(sqlite3.connect(":memory:")) as database:
        columns.to_sql("rows", database, index=False)
        try:
            rows = database.execute(f"SELECT _position FROM rows WHERE ({quoted})").fetchall()
        except sqlite3.Error as error:
            raise InputError(
                f"`where: {condition}` can't be applied to {table.name} ({error}). Write an SQL "
                f"condition such as addresses > 0, on its columns: {format_list(table.header)}."
            ) from None
    return table.rows.index[[position for (position,) in rows]]
