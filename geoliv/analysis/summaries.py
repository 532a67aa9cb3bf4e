"""The zonal summaries of a run's maps, as styled GeoPackages and one workbook."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import geopandas as gpd
import pandas as pd

from geoliv.analysis.land import clip_to_cells
from geoliv.analysis.ranking import choose_list_length, measure_hit_rate, rank_zones
from geoliv.analysis.zones import MIN_CELLS, MIN_COVERAGE, average_zones, summarise_zones
from geoliv.outputs.map_layers import (
    ZONE_STATUS_LABELS,
    describe_inputs,
    get_evaluation,
    list_caveats,
)
from geoliv.outputs.maps import format_tags
from geoliv.outputs.qgis import Layer
from geoliv.outputs.styles import GREY, CategoryRule, Scale, Style, Swatch
from geoliv.outputs.thematic_map import EXCLUDED_STATUSES, ThematicMap
from geoliv.spatial.table_writers import write_workbook
from geoliv.spatial.writers import write_layer

SUMMARY_GEOPACKAGE, SUMMARY_WORKBOOK = SUMMARY_NAMES = "summary.gpkg", "summary.xlsx"

_STATUS_RULES = [
    CategoryRule("status", status, Swatch(label, GREY, hatched=True))
    for status, label in ZONE_STATUS_LABELS.items()
]
_COLUMN_DESCRIPTIONS = {
    "prediction": "The mean score that the model predicts. See basis.",
    "score": "The mean perception score of the cells that have familiar photos.",
    "change": "The mean of after minus before, less the shift between the two runs.",
    "before": "The mean prediction of the earlier run.",
    "after": "The mean prediction of the later run.",
    "share_higher": "The share of the cells that rose by more than the noise.",
    "share_lower": "The share of the cells that fell by more than the noise.",
    "lower": "The lower bound of a 90% interval for the polygon's true score.",
    "upper": "The upper bound of that interval.",
    "rank": "1 is the weakest polygon, or the lowest if neither direction is better.",
    "rank_lower": "The lower bound of a 90% interval for the polygon's true rank.",
    "rank_upper": "The upper bound of that interval.",
    "status": "Why prediction is blank. too_few_cells: under {min_cells} usable cells. "
    "mostly_unmapped: mapped is under {min_coverage:.0%}. mostly_flagged: under "
    "{min_coverage:.0%} is usable. not_held_out: its cells were used for training, not testing.",
    "n_cells": "The number of usable cells whose centre lies in the polygon.",
    "flagged": "The share of its cells, or of their weight, that is unfamiliar or has no "
    "prediction. Masked cells and those that are not built-up do not count.",
    "mapped": "The share of the polygon that lies on the map.",
    "observed": "The mean known score, over the cells that have one.",
    "held_out": "The mean prediction for those cells by models that never saw them. Compare "
    "observed with this column.",
    "residual": "The mean of observed minus held_out.",
    "filled": "The best estimate: known scores where they exist, and elsewhere predictions "
    "corrected with nearby known scores. It contains observed, so it does not show accuracy.",
    "basis": "held_out: prediction is the held-out value, because the final model was trained on "
    "this polygon's scores. model: it is the mean over the usable cells.",
    "n_held_out": "The number of usable cells that have a held-out prediction.",
}


def add_summary(
    thematic_map: ThematicMap,
    zones: gpd.GeoDataFrame,
    min_cells: int | None = None,
    weights: str | None = None,
) -> ThematicMap:
    """Return ``thematic_map`` with its ranked ``summary`` by ``zones``.

    Parameters
    ----------
    thematic_map, zones
        The map, whose cells may have a ``weight``, and the result of `read_zones`.
    min_cells
        The minimum number of usable cells for a zone's value. By default `MIN_CELLS`, or 1 for
        perception scores, whose cells are scattered.
    weights
        A description of the cells' weights.

    Returns
    -------
    ThematicMap
        The ``attrs`` of its summary hold the map's metadata, ``title``, ``intervals_note``, the
        ``list_length`` of the weakest zones, and the result of `measure_hit_rate` as ``hit_rate``.
    """
    grid, cells, column = thematic_map.grid, thematic_map.cells, thematic_map.column
    metrics, higher_is_better = thematic_map.metrics, thematic_map.meaning.higher_is_better
    min_cells = (1 if column == "score" else MIN_CELLS) if min_cells is None else int(min_cells)
    attrs: dict[str, Any] = {"min_cells": min_cells, "weights": weights, "hit_rate": None}
    title = f"Mean {thematic_map.title[0].lower()}{thematic_map.title[1:]}"
    if column == "prediction":
        is_same_year = metrics.get("imagery_year") == metrics.get("training_imagery_year")
        is_same_year &= "buildings_year" not in metrics
        summary, calibration = summarise_zones(
            grid, cells, zones, min_cells, use_held_out=is_same_year
        )
        attrs |= {"intervals": calibration, "hit_rate": measure_hit_rate(summary, higher_is_better)}
        note = _describe_calibration(calibration)
        title += ", held out where scores are known" * bool(summary["basis"].eq("held_out").any())
    elif column == "change":
        shares = {f"share_{status}": cells["status"] == status for status in ("higher", "lower")}
        columns = ["change", "before", "after", *shares]
        summary = average_zones(grid, cells.assign(**shares), zones, columns, min_cells)
        note = "A mean change has no interval. share_higher and share_lower count clear changes."
    else:
        summary = average_zones(grid, cells, zones, [column, "lower", "upper"], min_cells)
        note = "Each interval is the mean of its cells' intervals, which is conservative."
        title = f"Mean score: {thematic_map.title}"
    summary = summary.join(rank_zones(summary, column, higher_is_better))
    attrs |= {"list_length": choose_list_length(int(summary["rank"].count()))}
    summary.attrs = {**thematic_map.metadata, **attrs, "title": title, "intervals_note": note}
    return replace(thematic_map, summary=summary)


def write_summaries(directory: Path, maps: Sequence[ThematicMap]) -> None:
    """Write the summary of each of ``maps``, and a workbook if there is any or several maps.

    A GeoPackage's polygons are clipped to the mapped land, so that they colour nothing else.
    """
    summaries = [(m, m.summary) for m in maps if m.summary is not None]
    for thematic_map, summary in summaries:
        cells = thematic_map.cells
        has_value = cells[thematic_map.column].notna() & (cells["status"] != "unfamiliar")
        land_cells = cells[~cells["status"].isin(EXCLUDED_STATUSES)]
        geometries = summary.geometry.copy()
        for is_ok, subset in ((True, cells[has_value]), (False, land_cells)):
            rows = summary["status"].eq("ok") == is_ok
            geometries[rows] = clip_to_cells(summary.geometry[rows], thematic_map.grid, subset)
        layer = summary.assign(geometry=geometries.mask(geometries.is_empty))
        (directory / thematic_map.directory_name).mkdir(exist_ok=True)
        path = directory / thematic_map.get_path(SUMMARY_GEOPACKAGE)
        write_layer(path, "summary", layer, format_tags(summary.attrs))
    sheets = {"Summary": _join_summaries(summaries)} if summaries else {}
    if (summaries or len(maps) > 1) and maps[0].metrics:
        sheets["Accuracy"] = _tabulate_accuracy(maps)
    if sheets:
        write_workbook(directory / SUMMARY_WORKBOOK, sheets | {"About": _tabulate_notes(maps)})


def build_summary_layer(thematic_map: ThematicMap) -> Layer:
    """Build the QGIS layer of the summary of ``thematic_map``, in the colours of its cells."""
    summary: gpd.GeoDataFrame = thematic_map.summary
    scale = thematic_map.style.scale or Scale.from_differences(summary[thematic_map.column])
    style = Style(thematic_map.column, scale, _STATUS_RULES)
    path = thematic_map.get_path(SUMMARY_GEOPACKAGE)
    return Layer(summary.attrs["title"], path, "summary", style, outlined=True)


def _join_summaries(summaries: list[tuple[ThematicMap, gpd.GeoDataFrame]]) -> pd.DataFrame:
    """Return the summaries side by side. If several, each column starts with its target."""
    tables = [
        summary.drop(columns=["name", "code", "geometry"]).add_prefix(
            f"{thematic_map.metadata['column']} " if len(summaries) > 1 else ""
        )
        for thematic_map, summary in summaries
    ]
    return pd.concat([summaries[0][1][["name", "code"]], *tables], axis=1)


def _tabulate_accuracy(maps: Sequence[ThematicMap]) -> pd.DataFrame:
    """Return a row for each measure of accuracy, and a column for each of ``maps``."""
    columns = {m.metadata["column"] or m.name: _list_measures(m) for m in maps}
    names = list(dict.fromkeys(name for measures in columns.values() for name in measures))
    values = {key: [measures.get(name) for name in names] for key, measures in columns.items()}
    table = pd.DataFrame(values, names, dtype=object).dropna(how="all")
    return table.reset_index(names="Measure", allow_duplicates=True)


def _list_measures(thematic_map: ThematicMap) -> dict[str, Any]:
    metrics, meaning = thematic_map.metrics, thematic_map.meaning
    evaluation = get_evaluation(metrics)
    test = metrics.get("test") or evaluation["cv"] | (evaluation.get("intervals") or {})
    is_local = "test" in metrics or "model" not in metrics
    measures = {
        "Title": thematic_map.name,
        "Unit": meaning.unit,
        "Year of the scores": metrics.get("year"),
        "Better": {True: "higher", False: "lower", None: None}[meaning.higher_is_better],
        "Predicted from": describe_inputs(metrics),
        "Warnings": "; ".join(list_caveats(metrics)) or None,
        "Tested on": metrics["dataset"] if is_local else evaluation["dataset"],
        "Held-out cells": test["n"],
        "Kendall's tau": test["kendall_tau"],
        "Mean absolute error": test["mae"],
        "RMSE": test["rmse"],
        "R2": test["r2"],
        "Bias": test.get("bias"),
        "Coverage of the 90% intervals": test.get("coverage"),
    }
    if "test" not in metrics:
        baseline = evaluation["baselines"]["interpolation"]
        measures["Kendall's tau of nearby known scores"] = baseline["kendall_tau"]
        for name, gains in evaluation.get("source_gains", {}).items():
            measures[f"Kendall's tau of {name} alone"] = gains["alone"]
            measures[f"Kendall's tau without {name}"] = gains["without"]
    if thematic_map.summary is not None and (hits := thematic_map.summary.attrs["hit_rate"]):
        measures["Held-out zones"], measures["Length of each list"] = hits["n"], hits["length"]
        measures["Correct in the list of the first ranks"] = hits["weakest"]
        measures["Correct in the list of the last ranks"] = hits["strongest"]
    return measures


def _tabulate_notes(maps: Sequence[ThematicMap]) -> pd.DataFrame:
    metadata, summary = maps[0].metadata, maps[0].summary
    notes = [("Content", m.title if m.summary is None else m.summary.attrs["title"]) for m in maps]
    labels = {"dataset": "Dataset", "run_id": "Run", "note": "Note"}
    notes += [(label, metadata[key]) for key, label in labels.items() if key in metadata]
    if summary is not None:
        notes.append(("Weights", summary.attrs["weights"] or "None"))
        notes += [
            (f"Intervals: {m.name}", m.summary.attrs["intervals_note"])
            for m in maps
            if m.summary is not None
        ]
        notes += [
            (column, text.format(min_cells=summary.attrs["min_cells"], min_coverage=MIN_COVERAGE))
            for column, text in _COLUMN_DESCRIPTIONS.items()
            if column in summary
        ]
    return pd.DataFrame(notes, columns=["item", "meaning"])


def _describe_calibration(calibration: Mapping[str, Any]) -> str:
    if calibration["basis"] == "cells":
        return (
            "Too few polygons have held-out scores, so each interval has the mean width of its "
            "cells' intervals, which is conservative."
        )
    text = (
        f"The 90% intervals are calibrated on the held-out errors of {calibration['n']:,} polygons"
    )
    if (coverage := calibration["coverage"]) is None:
        return f"{text}."
    return f"{text}. Their cross-validated coverage is {coverage:.0%}."
