"""The titles and styles of the map layers that are derived from a run's cells."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import pandas as pd

from geoliv.config.scores import ScoreMeaning
from geoliv.core.grid import RD, Grid
from geoliv.outputs.styles import GREENS, RED_BLUE, UNFAMILIAR, CategoryRule, Scale, Style, Swatch
from geoliv.outputs.thematic_map import ThematicMap

STATUS_SWATCHES = {
    "ok": Swatch("All inputs present", "#a6d8a0"),
    "edge": Swatch("At the edge of the imagery", "#ffe08a"),
    "partial_imagery": Swatch("Part of its imagery missing", "#f5a55f"),
    "no_features": Swatch("Some input data missing", "#9e86c8"),
    "nearby_photos": Swatch("Photos nearby, but none of its own", "#cfe3f2"),
    "no_buildings": Swatch("Outside the building data", "#b89b72"),
    "no_photos": Swatch("No photos nearby", "#8fb8de"),
    "no_imagery": Swatch("No imagery", "#b5537f"),
    "unfamiliar": UNFAMILIAR.swatch,
    "not_built_up": Swatch("Not built-up", "#e8e4d8"),
    "masked": Swatch("Outside the mask", "#5c5c5c"),
}

ZONE_STATUS_LABELS = {
    "mostly_unmapped": "Mostly outside the map",
    "mostly_flagged": "Mostly unfamiliar or without a prediction",
    "not_held_out": "Used for training, so not predicted",
    "too_few_cells": "Too few usable cells",
}
"""The reasons for which a polygon of a summary has no ``prediction``."""

_LEEFBAAROMETER_NAMES = {
    "lbm": "liveability score",
    "afw": "liveability against the national mean",
    "won": "housing score",
    "fys": "physical environment score",
    "onv": "nuisance and safety score",
    "soc": "social cohesion score",
    "vrz": "amenities score",
}

_IMAGE_SOURCE_LABELS = {"imagery": "aerial imagery", "photos": "street photos"}
_SOURCE_LABELS = _IMAGE_SOURCE_LABELS | {"buildings": "building data", "covariates": "other data"}
_METADATA_KEYS = "run_id", "geoliv", "dataset", "synthetic", "column", "inputs", "note"


class MapLayer(NamedTuple):
    """The title and style of one thematic map."""

    title: str
    style: Style


def get_evaluation(metrics: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return the model's evaluation from ``metrics``, where a ``--model`` run nests it."""
    evaluation: Mapping[str, Any] = metrics.get("model", metrics)
    return evaluation


def has_skill(metrics: Mapping[str, Any]) -> bool:
    """Return whether the model beat chance in the local ``test``, or else where it was trained."""
    if interval := metrics.get("test", {}).get("kendall_tau_ci"):
        return bool(interval[0] > 0)
    return bool(get_evaluation(metrics).get("skill", True))


def format_source_name(name: str) -> str:
    """Return the plain words for the feature source ``name``."""
    return _SOURCE_LABELS.get(name, name.replace("_", " "))


def describe_inputs(metrics: Mapping[str, Any]) -> str:
    """Return the feature sources of ``metrics`` as a phrase.

    >>> describe_inputs({"inputs": ["imagery", "photos", "buildings"]})
    'aerial imagery, street photos and building data'
    """
    *others, last = map(format_source_name, metrics.get("inputs") or ["its inputs"])
    return f"{', '.join(others)} and {last}" if others else last


def uses_only_images(metrics: Mapping[str, Any]) -> bool:
    """Return whether every feature source of ``metrics`` is imagery or photos."""
    return _IMAGE_SOURCE_LABELS.keys() >= set(metrics.get("inputs") or [""])


def list_caveats(metrics: Mapping[str, Any]) -> list[str]:
    """Return the short warnings for prediction titles, given the content of ``metrics.json``."""
    evaluation = get_evaluation(metrics)
    year = metrics.get("imagery_year") or metrics.get("buildings_year")
    conditions = {
        "synthetic data": metrics["synthetic"],
        "the model has shown no skill": not has_skill(metrics),
        f"an estimate for {year}": year and year != metrics.get("scores_year"),
        "accuracy here is unmeasured": "model" in metrics and "test" not in metrics,
        "learned from a model's scores": evaluation.get("scores_model_made"),
    }
    return [caveat for caveat, applies in conditions.items() if applies]


def format_title(title: str, caveats: list[str]) -> str:
    """Return ``title`` followed by any ``caveats`` in parentheses."""
    return f"{title} ({'; '.join(caveats)})" if caveats else title


def format_score_name(column: str | None, grid: Grid) -> str:
    """Return the display name of ``column``, expanding Leefbaarometer codes on a Dutch ``grid``."""
    names = _LEEFBAAROMETER_NAMES if grid.crs == RD else {}
    return names.get(column.lower(), column.replace("_", " ")) if column else "score"


def choose_decimals(evaluation: Mapping[str, Any], significant_digits: int) -> int:
    """Return the decimal places that show ``significant_digits`` of the scores' dispersion.

    The dispersion is the MAE of the mean baseline in ``evaluation``.
    """
    dispersion = evaluation["baselines"]["mean"]["mae"] or 1
    return max(0, significant_digits - 1 - math.floor(math.log10(dispersion)))


def build_prediction_map(
    grid: Grid, cells: pd.DataFrame, metrics: Mapping[str, Any], directory_name: str = ""
) -> ThematicMap:
    """Build the map of ``prediction``, with the breaks that the model carries, if any.

    Parameters
    ----------
    grid, cells
        The run's grid and one target's ``cells`` table.
    metrics
        The content of that target's ``metrics.json``.
    directory_name
        The subdirectory of the target's files.
    """
    meaning = ScoreMeaning(**metrics.get("meaning", {}))
    ramp = RED_BLUE[::-1] if meaning.higher_is_better is False else RED_BLUE
    if meaning.breaks:
        scale = Scale(meaning.breaks, ramp)
    elif cells["observed"].notna().any():
        scale = Scale.from_values(cells["observed"], ramp)
    else:
        scale = Scale.from_values(cells["prediction"][cells["status"] != UNFAMILIAR.value], ramp)
    name, caveats = (
        meaning.title or format_score_name(metrics["column"], grid),
        list_caveats(metrics),
    )
    title = f"Predicted {_format_quantity(name, meaning)} from {describe_inputs(metrics)}"
    return ThematicMap(
        name=name,
        title=format_title(title, caveats),
        grid=grid,
        cells=cells,
        column="prediction",
        style=Style("prediction", scale, [UNFAMILIAR]),
        decimals=choose_decimals(get_evaluation(metrics), 2),
        metadata={key: metrics[key] for key in _METADATA_KEYS if key in metrics}
        | {"caveats": caveats},
        meaning=meaning,
        directory_name=directory_name,
        metrics=metrics,
    )


def _format_quantity(name: str, meaning: ScoreMeaning) -> str:
    return f"{name} [{meaning.unit}]" if meaning.unit else name


def build_map_layers(prediction: ThematicMap) -> dict[str, MapLayer]:
    """Return a layer for each mappable column of ``prediction`` that has values, in legend order.

    All score layers share one `Scale`.
    """
    cells, metrics, scale = prediction.cells, prediction.metrics, prediction.style.scale
    populated_columns = {column for column in cells if cells[column].notna().any()}
    is_familiar = cells["status"] != UNFAMILIAR.value
    score_name, caveats = (
        _format_quantity(prediction.name, prediction.meaning),
        list_caveats(metrics),
    )
    data_caveats = ["synthetic data"] if metrics["synthetic"] else []
    observed_label = "Model-made" if metrics.get("scores_model_made") else "Observed"

    def build_prediction_layer(title: str, column: str) -> MapLayer:
        return MapLayer(format_title(title, caveats), Style(column, scale, [UNFAMILIAR]))

    def build_layer(title: str, style: Style) -> MapLayer:
        return MapLayer(format_title(title, data_caveats), style)

    layers = {"prediction": MapLayer(prediction.title, prediction.style)}
    if "filled" in populated_columns:
        title = f"Predicted {score_name}, also from nearby known scores"
        layers["filled"] = build_prediction_layer(title, "filled")
    if "observed" in populated_columns:
        layers["observed"] = build_layer(f"{observed_label} {score_name}", Style("observed", scale))
    if "held_out" in populated_columns:
        title = f"Held-out prediction of {score_name}"
        layers["held_out"] = build_prediction_layer(title, "held_out")
        layers["residual"] = build_layer(
            f"Residual: {observed_label.lower()} minus held-out prediction",
            Style("residual", Scale.from_differences(cells["residual"])),
        )
    if "upper" in populated_columns:
        width_scale = Scale.from_values((cells["upper"] - cells["lower"])[is_familiar], GREENS)
        width_style = Style("upper", width_scale, [UNFAMILIAR], minus="lower")
        layers["upper"] = build_layer("Width of the 90% interval", width_style)
    status_rules = [
        CategoryRule("status", status, swatch)
        for status, swatch in STATUS_SWATCHES.items()
        if status in metrics["cells"]
    ]
    layers["status"] = build_layer("Status", Style(flags=status_rules))
    if "fold" in populated_columns:
        layers["fold"] = build_layer("Folds", Style.from_categories(cells["fold"]))
    return layers
