"""One mapped quantity, as the report, the project and the workbook present it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import geopandas as gpd
import pandas as pd

from geoliv.config.scores import ScoreMeaning
from geoliv.core.grid import Grid
from geoliv.outputs.styles import Style

EXCLUDED_STATUSES = "masked", "not_built_up"
"""Such cells are not part of the mapped land: they are neither drawn nor counted as flagged."""


@dataclass(frozen=True)
class ThematicMap:
    """A prediction of one target, a perception score, or a change between two runs."""

    name: str
    """The short name of the quantity, such as ``housing score``."""
    title: str
    """The title of the map, with its unit and caveats."""
    grid: Grid
    cells: pd.DataFrame
    column: str
    """The column of ``cells`` and ``summary`` with the values."""
    style: Style
    """The colours of the cells, in every output."""
    decimals: int
    metadata: Mapping[str, Any]
    """The provenance that derived files record."""
    meaning: ScoreMeaning = field(default_factory=ScoreMeaning)
    directory_name: str = ""
    """The subdirectory of its own files; empty if the run has only this map."""
    metrics: Mapping[str, Any] = field(default_factory=dict)
    """The content of ``metrics.json``, if this is a prediction."""
    summary: gpd.GeoDataFrame | None = None
    """The statistics by zone. All maps of a run have the same zones in the same order."""

    @property
    def heading(self) -> str:
        """The `name` with an initial capital."""
        return self.name[:1].upper() + self.name[1:]

    @property
    def extreme_labels(self) -> tuple[str, str]:
        """The words for the zones with the first and the last ranks."""
        is_neutral = self.meaning.higher_is_better is None
        return ("Lowest", "Highest") if is_neutral else ("Weakest", "Strongest")

    @cached_property
    def has_known_zone_scores(self) -> bool:
        """Whether any zone of `summary` has an ``observed`` value."""
        summary = self.summary
        return summary is not None and "observed" in summary and bool(summary["observed"].count())

    def get_path(self, file_name: str) -> str:
        """Return the POSIX path of its own ``file_name``, relative to the output directory."""
        return f"{self.directory_name}/{file_name}" if self.directory_name else file_name

    def format_number(self, value: float | None, format_spec: str = "") -> str:
        """Format ``value`` with ``format_spec``, or else with `decimals`. Null becomes a dash."""
        if value is None or pd.isna(value):
            return "\N{EN DASH}"
        return format(value, format_spec or f"z,.{self.decimals}f").replace("-", "\N{MINUS SIGN}")


def get_zone_labels(zones: pd.DataFrame) -> pd.Series:
    """Return the ``name`` of each of ``zones``, else its ``code``, else its 1-based row number."""
    numbers = pd.Series(
        [f"Zone {index + 1:0{len(str(len(zones)))}}" for index in range(len(zones))], zones.index
    )
    return zones["name"].fillna(zones["code"]).fillna(numbers)


def stack_targets(tables: Mapping[Any, pd.DataFrame]) -> pd.DataFrame:
    """Return the only one of ``tables``, or else all of them with their key as ``target``.

    The ``attrs`` of several tables are under ``attrs["targets"]``.
    """
    if len(tables) == 1:
        return next(iter(tables.values()))
    stacked = pd.concat(tables, names=["target", None]).reset_index("target").reset_index(drop=True)
    stacked.attrs = {"targets": {target: table.attrs for target, table in tables.items()}}
    return stacked
