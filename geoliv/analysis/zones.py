"""Zonal statistics of a run's cells over polygons, such as neighbourhoods."""

from dataclasses import dataclass
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from geoliv.core.grid import Array, Grid
from geoliv.core.status import is_usable
from geoliv.evaluation.intervals import (
    MIN_CALIBRATION_SIZE,
    HeldOutPredictions,
    Intervals,
    compute_coverage,
)
from geoliv.outputs.thematic_map import EXCLUDED_STATUSES

MIN_CELLS = 5
MIN_COVERAGE = 0.5
"""A mean over a smaller fraction of a polygon does not represent that polygon."""


@dataclass(frozen=True)
class _ZoneAggregator:
    """Per-zone statistics of tables that have the columns ``zone`` and ``weight``."""

    zone_index: pd.Index

    def count_rows(self, rows: pd.DataFrame) -> pd.Series:
        return rows.groupby("zone").size().reindex(self.zone_index, fill_value=0)

    def sum_weights(self, rows: pd.DataFrame) -> pd.Series:
        return rows.groupby("zone")["weight"].sum().reindex(self.zone_index, fill_value=0)

    def compute_mean(self, rows: pd.DataFrame, column: str) -> pd.Series:
        rows = rows.dropna(subset=column)
        totals = self.sum_weights(rows.assign(weight=rows[column] * rows["weight"]))
        return totals / self.sum_weights(rows)

    def is_representative(self, subset: pd.DataFrame, rows: pd.DataFrame) -> pd.Series:
        return self.sum_weights(subset) >= MIN_COVERAGE * self.sum_weights(rows)


def summarise_zones(
    grid: Grid,
    cells: pd.DataFrame,
    zones: gpd.GeoDataFrame,
    min_cells: int = MIN_CELLS,
    *,
    use_held_out: bool = True,
) -> tuple[gpd.GeoDataFrame, dict[str, Any]]:
    """Average cells over the polygons that contain their centres.

    In-sample predictions overstate the agreement with ``observed``, so they never enter a
    polygon's ``prediction``. It is the mean of ``held_out`` if the polygon has ``min_cells`` test
    cells, and otherwise the mean over its test cells and unscored cells.

    Parameters
    ----------
    grid, cells
        The run's grid and its ``cells`` table, optionally with a ``weight`` column.
    zones
        Polygons in the grid's CRS. They may overlap.
    min_cells
        The minimum number of cells for a mean of predictions.
    use_held_out
        Whether ``held_out`` can replace ``prediction``. It cannot if the map is of another year.

    Returns
    -------
    summary : geopandas.GeoDataFrame
        ``zones`` with the columns of the ``summary`` layer.
    calibration : dict
        The intervals' ``basis``, ``cells`` or ``polygons``. For ``polygons``, also their number
        ``n`` and the cross-validated ``coverage``.
    """
    zones = zones.reset_index(drop=True)
    aggregator = _ZoneAggregator(zones.index)
    mapped_cells = _join_zones(grid, cells, zones.geometry.to_numpy())
    members = _select_members(mapped_cells)
    usable_cells = members[is_usable(members)]
    test_cells = usable_cells.dropna(subset="residual")
    filled_cells = members[members["observed"].notna() | is_usable(members)]
    predicted_cells = _select_out_of_sample(usable_cells) if use_held_out else usable_cells

    mapped = (aggregator.count_rows(mapped_cells) * grid.cell_size**2 / zones.area).clip(upper=1)
    has_test_cells = aggregator.count_rows(test_cells) >= max(min_cells, 1)
    has_predicted_cells = (aggregator.count_rows(predicted_cells) >= min_cells) & (
        aggregator.is_representative(predicted_cells, usable_cells)
    )
    failures = {
        "too_few_cells": aggregator.count_rows(usable_cells) < max(min_cells, 1),
        "mostly_unmapped": mapped < MIN_COVERAGE,
        "mostly_flagged": ~aggregator.is_representative(usable_cells, members),
        "not_held_out": ~(has_test_cells | has_predicted_cells),
    }
    status = np.select(list(failures.values()), list(failures), "ok")
    is_ok = pd.Series(status == "ok")
    is_tested = is_ok & has_test_cells
    is_held_out = is_tested & use_held_out
    has_filled_cells = (
        (aggregator.count_rows(filled_cells) >= min_cells)
        & aggregator.is_representative(filled_cells, members)
        & ~failures["mostly_unmapped"]
    )

    held_out = aggregator.compute_mean(test_cells, "held_out").where(is_tested)
    prediction = aggregator.compute_mean(predicted_cells, "prediction").where(is_ok)
    prediction = prediction.mask(is_held_out, held_out)
    lower, upper, calibration = _compute_intervals(
        aggregator, prediction, usable_cells, test_cells[is_tested.to_numpy()[test_cells["zone"]]]
    )
    summary = zones.assign(
        prediction=prediction,
        lower=lower,
        upper=upper,
        status=status,
        n_cells=aggregator.count_rows(usable_cells),
        flagged=1 - aggregator.sum_weights(usable_cells) / aggregator.sum_weights(members),
        mapped=mapped,
        observed=aggregator.compute_mean(members, "observed"),
        held_out=held_out,
        residual=aggregator.compute_mean(test_cells, "residual").where(is_tested),
        filled=aggregator.compute_mean(filled_cells, "filled").where(has_filled_cells),
        basis=is_held_out.map({True: "held_out", False: "model"}).where(is_ok),
        n_held_out=aggregator.count_rows(test_cells),
    )
    return summary, calibration


def average_zones(
    grid: Grid, cells: pd.DataFrame, zones: gpd.GeoDataFrame, columns: list[str], min_cells: int
) -> gpd.GeoDataFrame:
    """Average ``columns`` over the cells of each polygon that have a value in the first of them.

    Parameters
    ----------
    grid, cells, zones, min_cells
        As for `summarise_zones`.
    columns
        The columns of ``cells`` to average.

    Returns
    -------
    geopandas.GeoDataFrame
        ``zones`` with ``columns``, ``status``, ``n_cells`` and ``flagged``.
    """
    zones = zones.reset_index(drop=True)
    aggregator = _ZoneAggregator(zones.index)
    members = _select_members(_join_zones(grid, cells, zones.geometry.to_numpy()))
    usable_cells = members.dropna(subset=columns[0])
    failures = {
        "too_few_cells": aggregator.count_rows(usable_cells) < max(min_cells, 1),
        "mostly_flagged": ~aggregator.is_representative(usable_cells, members),
    }
    status = np.select(list(failures.values()), list(failures), "ok")
    return zones.assign(
        **{
            name: aggregator.compute_mean(usable_cells, name).where(status == "ok")
            for name in columns
        },
        status=status,
        n_cells=aggregator.count_rows(usable_cells),
        flagged=1 - aggregator.sum_weights(usable_cells) / aggregator.sum_weights(members),
    )


def _join_zones(grid: Grid, cells: pd.DataFrame, polygons: Array) -> pd.DataFrame:
    """Return a row per cell and ``zone``. A centre on a boundary joins the zone north or east."""
    centres = shapely.points(grid.get_centres(cells) + np.array([1e-4, 1e-5]))
    zone_indices, cell_indices = shapely.STRtree(centres).query(polygons, "contains")
    joined = cells.iloc[cell_indices].assign(zone=zone_indices).reset_index(drop=True)
    return joined.assign(weight=joined.get("weight", 1.0))


def _select_members(cells: pd.DataFrame) -> pd.DataFrame:
    return cells[~cells["status"].isin(EXCLUDED_STATUSES) & (cells["weight"] > 0)]


def _select_out_of_sample(cells: pd.DataFrame) -> pd.DataFrame:
    """Replace scored cells' ``prediction`` with ``held_out``, dropping those that have none."""
    prediction = cells["prediction"].where(cells["observed"].isna(), cells["held_out"])
    return cells.assign(prediction=prediction).dropna(subset="prediction")


def _compute_intervals(
    aggregator: _ZoneAggregator,
    prediction: pd.Series,
    usable_cells: pd.DataFrame,
    test_cells: pd.DataFrame,
) -> tuple[Any, Any, dict[str, Any]]:
    """Return the lower and upper bounds for each zone's ``prediction``, and their calibration.

    Errors of adjacent cells are strongly correlated and barely cancel in a mean. The intervals are
    therefore calibrated on the zones' own held-out errors. With too few zones, the cells' margins
    are averaged, which assumes perfect correlation.
    """
    tested_zones = np.unique(test_cells["zone"])
    if len(tested_zones) < MIN_CALIBRATION_SIZE:
        offset = prediction - aggregator.compute_mean(usable_cells, "prediction")
        limits = usable_cells["lower"].min(), usable_cells["upper"].max()
        lower, upper = (
            (aggregator.compute_mean(usable_cells, bound) + offset).clip(*limits)
            for bound in ("lower", "upper")
        )
        return lower, upper, {"basis": "cells"}
    fold_counts = test_cells.value_counts(["zone", "fold"]).reset_index()
    majority_fold = fold_counts.drop_duplicates("zone").set_index("zone")["fold"][tested_zones]
    dissimilarity = np.zeros(len(prediction))
    held_out = HeldOutPredictions(
        aggregator.compute_mean(test_cells, "observed").to_numpy(),
        aggregator.compute_mean(test_cells, "held_out").to_numpy(),
        dissimilarity,
        aggregator.zone_index.to_numpy(),
    ).select(tested_zones)
    lower, upper = Intervals.fit(held_out)(prediction.to_numpy(), dissimilarity)
    coverage = compute_coverage(held_out, majority_fold.factorize()[0])
    return lower, upper, {"basis": "polygons", "n": len(tested_zones), "coverage": coverage}
