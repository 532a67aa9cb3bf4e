"""Detection of sentinel values, such as -999 or -3.4e38, that encode missing data.

A value is a code if it has the form of one and is isolated from the other values. The form alone
would remove a real 999, and isolation alone would remove the tail of a skewed distribution. Only
distinct values and whether they repeat matter, so detection works at any share of codes.
"""

import re

import numpy as np
import pandas as pd

from geoliv.core.errors import format_list
from geoliv.core.grid import Array

MISSING_VALUE_CODES = [-9999, -99995, -99997, -99998, -99999, -99999999]
"""Codes of ESRI and Statistics Netherlands, which are missing whatever the other values are."""

_MIN_FILL_MAGNITUDE = 1e30
"""The floating-point limits and NetCDF's default fill value exceed this."""
_TAIL_SIZE = 32
"""The number of distinct values at each end of a distribution that detection examines."""
_MIN_CONTINUOUS_COUNT = 10
"""With fewer distinct values than this, the values may be an ordinal scale."""
_INTEGER_LIMITS = {255} | {
    limit
    for bits in (15, 16, 31, 32, 63, 64)
    for limit in (-(2.0**bits), 1 - 2.0**bits, 2.0**bits - 1, 2.0**bits)
}
_INTEGER_CODE = re.compile(r"9[789]|77|88|([6-8])\1\1|99+\d|(\d)\2{3,}|(\d)\3{4,}\d")
_NEGATIVE_CODE = re.compile(r"128|10{3,}")


def is_unconditional_code(values: Array) -> Array:
    """Return which ``values`` are infinite, a floating-point fill value or a well-known code."""
    return np.isin(values, MISSING_VALUE_CODES) | (np.abs(values) >= _MIN_FILL_MAGNITUDE)


def count_tail_values(values: Array) -> pd.Series:
    """Count the distinct ``values`` that `select_missing_codes` needs, indexed by value.

    The counts of several parts of a dataset can be added, so a raster is scanned by window.
    """
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    is_selected = is_unconditional_code(distinct)
    others = np.flatnonzero(~is_selected)
    is_selected[others[:_TAIL_SIZE]] = is_selected[others[-_TAIL_SIZE:]] = True
    return pd.Series(counts[is_selected], distinct[is_selected])


def select_missing_codes(counts: pd.Series) -> pd.Series:
    """Return the entries of ``counts``, from `count_tail_values`, that are missing-value codes."""
    counts = counts.sort_index()
    is_code = is_unconditional_code(counts.index.to_numpy())
    others = counts[~is_code]
    values = others.index.to_numpy()
    candidates = {
        value: count
        for value, count in others.items()
        if _has_code_form(value) or (count > 1 and value in (values[0], values[-1]))
    }
    # An accepted candidate widens the range of valid values, which may admit the next one.
    while candidates:
        valid = values[~np.isin(values, list(candidates))]
        accepted = [v for v, count in candidates.items() if not _is_isolated(v, count, valid)]
        if not accepted:
            break
        if len(valid) < 2:
            accepted = [min(accepted, key=abs)]
        candidates = {v: count for v, count in candidates.items() if v not in accepted}
    return counts[is_code | counts.index.isin(list(candidates))]


def find_missing_codes(values: pd.Series) -> pd.Series:
    """Return whether each of the float ``values`` is a missing-value code."""
    return values.isin(select_missing_codes(count_tail_values(values.to_numpy())).index)


def format_code_warnings(counts: pd.Series, source_name: str) -> list[str]:
    """Return a warning about the codes in ``counts``, indexed by value, or none if it is empty."""
    if counts.empty:
        return []
    codes = format_list((f"{code:.10g} ({count:,})" for code, count in counts.items()), 5)
    return [
        f"Left out {counts.sum():,} of the values in {source_name} as missing-value codes: {codes}."
    ]


def _has_code_form(value: float) -> bool:
    """Return whether ``value`` looks like -1, 999, -999.9, -666666666 or an integer limit."""
    if value in _INTEGER_LIMITS or (value.is_integer() and -9 <= value < 0):
        return True
    if not value.is_integer():
        return re.fullmatch(r"99+\.(9+|25)", f"{abs(value):.7g}") is not None
    # float32 stores -666666666 as -666666688, so only the first 7 digits are reliable.
    digits = f"{abs(value):.0f}"[:7] if abs(value) > 2**24 else f"{abs(value):.0f}"
    if abs(value) >= 1e9 and digits == "1000000":
        return True
    return bool(_INTEGER_CODE.fullmatch(digits) or (value < 0 and _NEGATIVE_CODE.fullmatch(digits)))


def _is_isolated(value: float, count: int, valid: Array) -> bool:
    """Return whether ``value``, seen ``count`` times, lies too far from the sorted ``valid``."""
    if len(valid) < 2:
        return False
    spread, gap = valid[-1] - valid[0], max(valid[0] - value, value - valid[-1])
    is_continuous, has_opposite_sign = len(valid) >= _MIN_CONTINUOUS_COUNT, value < 0 <= valid[0]
    if not _has_code_form(value):
        return bool(is_continuous and value and gap > (20 if has_opposite_sign else 1000) * spread)
    if has_opposite_sign and is_continuous and count > 1:
        # -999 is no price even if the prices span millions, whereas -1 may continue 0, 1, 2.
        return bool(gap > 3 * np.median(np.diff(valid[:_MIN_CONTINUOUS_COUNT])) or value <= -99)
    return bool(abs(value) > 9 and gap > (1 if count > 1 else 5) * spread)
