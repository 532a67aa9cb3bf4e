"""The statuses of a cell."""

import pandas as pd

INPUT_STATUSES = (
    "ok",
    "nearby_photos",
    "edge",
    "partial_imagery",
    "no_features",
    "no_photos",
    "no_buildings",
    "no_imagery",
)
"""How complete a cell's inputs are, from best to worst. A status code is an index into this."""


def is_usable(cells: pd.DataFrame) -> pd.Series:
    """Return whether each of ``cells`` has a ``prediction`` within the area of applicability."""
    return cells["prediction"].notna() & (cells["status"] != "unfamiliar")
