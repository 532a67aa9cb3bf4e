"""CSV and Excel writers that prevent formula injection."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from geoliv.spatial.tables import FORMULA_PREFIX

_MIN_COLUMN_WIDTH, _MAX_COLUMN_WIDTH = 12, 120


def write_csv(path: Path, table: pd.DataFrame) -> None:
    """Write ``table`` to ``path`` as UTF-8 with a byte-order mark, without its index.

    Values and column names that a spreadsheet would evaluate get a leading apostrophe, which
    `Table.get_text` removes from values again.
    """
    table = pd.DataFrame(table)
    for name in table.select_dtypes(["str", "object", "category"]):
        table[name] = _escape_formulas(table[name])
    header = _escape_formulas(table.columns.to_series()).tolist()
    table.to_csv(path, header=header, index=False, encoding="utf-8-sig")


def write_workbook(path: Path, sheets: Mapping[str, pd.DataFrame]) -> None:
    """Write ``sheets``, keyed by title, to the Excel workbook ``path``, storing text as text."""
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE
    from openpyxl.styles import Font

    workbook = Workbook()
    workbook.remove(workbook.active)
    for title, table in sheets.items():
        sheet = workbook.create_sheet(title)
        sheet.freeze_panes = "A2"
        for column_number, (name, values) in enumerate(table.items(), 1):
            width = _MIN_COLUMN_WIDTH
            values = values.set_axis(range(2, len(values) + 2)).dropna()
            for row_number, value in [(1, str(name)), *values.items()]:
                cell = sheet.cell(row_number, column_number)
                if isinstance(value, str):
                    cell.value = ILLEGAL_CHARACTERS_RE.sub(" ", value)
                    width = max(width, len(value) + 2)
                    # openpyxl stores text that starts with = as a formula, and Excel converts it
                    # to one on editing unless quotePrefix is set.
                    cell.data_type, cell.quotePrefix = "s", True
                else:
                    cell.value = value
                    cell.number_format = "0.000" if isinstance(value, float) else "0"
            header_cell = sheet.cell(1, column_number)
            header_cell.font = Font(bold=True)
            sheet.column_dimensions[header_cell.column_letter].width = min(width, _MAX_COLUMN_WIDTH)
    workbook.save(path)


def _escape_formulas(values: pd.Series) -> pd.Series:
    return values.astype("str").str.replace(f"^({FORMULA_PREFIX})", r"'\1", regex=True)
