"""Parsing of the optional attributes of buildings, with their missing values as NaN."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from geoliv.config.inputs import BuildingsSpec
from geoliv.spatial.missing_values import (
    count_tail_values,
    format_code_warnings,
    select_missing_codes,
)
from geoliv.spatial.tables import Table
from geoliv.spatial.vector_stream import VectorStream

VALID_RANGES = {
    "units": (0, 10_000),
    "height": (0.1, 900),
    "storeys": (0.5, 200),
    "year": (1100, 2200),
}
"""Other values are missing: registers write 0, or the year 1005 or 9999, for an unknown one."""

_MAX_USE_COUNT, _MIN_USE_SHARE = 8, 0.005
_MAX_COUNTED_USES = 10_000
"""This bounds the memory for a column of free text."""


@dataclass(frozen=True)
class AttributeSummary:
    """Statistics of the whole file, so that no building's values depend on the mapped area."""

    columns: dict[str, str]
    """The column of each attribute that the catalog names."""
    building_count: int
    known_counts: dict[str, int]
    codes: dict[str, list[float]]
    """The missing-value codes of each numeric attribute."""
    uses: list[str]
    """The most frequent values of ``use``, in alphabetical order."""
    warnings: list[str]

    @classmethod
    def compute(cls, stream: VectorStream, spec: BuildingsSpec) -> Self:
        """Scan the attribute columns of ``spec``.

        Raises
        ------
        InputError
            If a column is absent, or holds text where numbers are required.
        """
        columns = spec.model_dump(include={*VALID_RANGES, "use"}, exclude_none=True)
        counts = {key: pd.Series(dtype=float) for key in columns}
        known_counts, building_count = dict.fromkeys(columns, 0), 0
        for table, _ in stream.iter_batches(list(columns.values()), with_geometry=False):
            building_count += len(table.rows)
            for key, column in columns.items():
                values = _parse_column(table, key, column)
                known_counts[key] += int(values.count())
                added = values.value_counts() if key == "use" else count_tail_values(values.values)
                counts[key] = counts[key].add(added, fill_value=0).nlargest(_MAX_COUNTED_USES)

        uses = counts.pop("use", pd.Series(dtype=float)).sort_index().nlargest(_MAX_USE_COUNT)
        uses = uses[uses >= _MIN_USE_SHARE * known_counts.get("use", 0)]
        codes, warnings = {}, []
        for key, tail_counts in counts.items():
            code_counts = select_missing_codes(tail_counts).astype(int)
            codes[key] = code_counts.index.tolist()
            known_counts[key] -= int(code_counts.sum())
            source_name = f"column {columns[key]!r} of {stream.name}"
            warnings += format_code_warnings(code_counts, source_name)
        return cls(columns, building_count, known_counts, codes, sorted(uses.index), warnings)

    def parse_attributes(self, table: Table) -> pd.DataFrame:
        """Return a column for each attribute in `columns`, indexed as ``table``."""
        attributes = pd.DataFrame(index=table.rows.index)
        for key, column in self.columns.items():
            values = _parse_column(table, key, column)
            attributes[key] = values.mask(values.isin(self.codes.get(key, ())))
        return attributes


def _parse_column(table: Table, key: str, column: str) -> pd.Series:
    if key == "use":
        # An integer code becomes a float in a batch that has a null.
        return table.get_text(column).str.lower().str.removesuffix(".0")
    years = table.get_text(column).str.extract(r"^(\d{4})[-/]\d")[0] if key == "year" else None
    if years is not None and years.notna().any():  # A column of dates.
        values = years.fillna(table.get_text(column).str.extract(r"^(\d{4})$")[0]).astype(float)
    else:
        values = table.parse_numbers(column, mask_codes=False)
    return values.where(values.between(*VALID_RANGES[key]), np.nan)
