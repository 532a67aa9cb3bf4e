"""Formatting of command results for stdout, in ASCII so that every console can display it."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

_COLUMN_HEADERS = {
    "kendall_tau": "Kendall tau",
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R2",
    "name": "",
    "ci": "90% interval",
}
_ABLATION_COLUMNS = (
    "variant",
    "modality",
    "photos",
    "filter",
    "ground_encoder",
    "kendall_tau",
    "rmse",
    "n",
)
_ABLATION_VERDICTS = {
    "yes": "the {} helped",
    "no": "the {} made it worse",
    "unclear": "it is unclear whether the {} helped",
}


def format_metrics(metrics: Mapping[Any, Any]) -> str:
    """Format the accuracy, baselines and status counts in the ``metrics`` of a run."""
    if "targets" not in metrics:
        return _format_summary(metrics, _format_target(metrics))
    targets = metrics["targets"].items()
    lines = [line for name, target in targets for line in (f"{name}:", *_format_target(target))]
    return _format_summary(metrics, lines)


def format_downloads(metadata: Mapping[Any, Any]) -> str:
    """Format the provenance records in the ``metadata`` of `geoliv.fetch`."""
    if not (sources := metadata.get("sources")):
        return "The dataset's inputs are all files, so there is nothing to fetch."
    rows = [record | {"year": str(record.get("year") or "")} for record in sources]
    table = _format_table(rows, ["input", "service", "year", "licence", "fetched"])
    return _format_summary(metadata, table)


def format_scores(cells: pd.DataFrame) -> str:
    """Format the range and mean of the scores in the ``cells`` of `geoliv.join`."""
    minimum, mean, maximum = map(_format_number, cells["observed"].agg(["min", "mean", "max"]))
    line = f"{len(cells):,} cells score from {minimum} to {maximum}, mean {mean}."
    return _format_summary(cells.attrs, [line])


def format_folds(cells: pd.DataFrame) -> str:
    """Format the number of ``cells`` in each role of each fold of `geoliv.split`."""
    lines = [cells.attrs["scheme"] + ":"]
    for column in list(cells.filter(regex="^role_")) or ["fold"]:
        label = column.replace("role_", "fold ") if column != "fold" else "cells"
        counts = cells[column].value_counts().sort_index().to_dict()
        lines.append("  " + _format_counts(label, counts))
    return _format_summary(cells.attrs, lines)


def format_patches(index: pd.DataFrame) -> str:
    """Format the patch counts in the ``index`` of `geoliv.cut`."""
    incomplete_count = (index["coverage"] < 1).sum()
    line = f"{len(index):,} patches, of which {incomplete_count:,} lack some imagery."
    return _format_summary(index.attrs, [line])


def format_photos(metadata: Mapping[Any, Any]) -> str:
    """Format the photo counts and the coverage table in the ``metadata`` of `geoliv.photos`."""
    lines = [_format_counts("photos", metadata["photos"])]
    if rows := metadata["coverage"]:
        lines += ["Scored patches in the paper's split:", *_format_table(rows, list(rows[0]))]
    return _format_summary(metadata, lines)


def format_ablation(metadata: Mapping[Any, Any]) -> str:
    """Format the accuracy table and the verdicts in the ``metadata`` of `geoliv.ablate`."""
    rows, target = metadata["table"], f" for {metadata['column']}" * bool(metadata["column"])
    lines = [
        f"Accuracy{target} on held-out cells ({metadata['scheme']}):",
        *_format_table(rows, [key for key in _ABLATION_COLUMNS if key in rows[-1]]),
    ]
    for gain in metadata["gains"]:
        verdict = _ABLATION_VERDICTS[gain["helped"]].format(gain["source"])
        low, high = _format_number(gain["gain_low"]), _format_number(gain["gain_high"])
        interval = f"90% interval {low} to {high}" if low != "undefined" else "too few test regions"
        lines.append(
            f"Variant {gain['variant']}: {verdict}. Against variant {gain['baseline']}, tau "
            f"changes by {_format_number(gain['gain'])} ({interval})."
        )
    return _format_summary(metadata, lines)


def format_array(array: xr.DataArray) -> str:
    """Format the sizes and bounds of the ``array`` of `geoliv.mosaic` or `geoliv.encode`."""
    sizes = ", ".join(f"{dimension} {size:,}" for dimension, size in array.sizes.items())
    return _format_summary(array.attrs, [f"{array.name}: {sizes}; bounds {array.rio.bounds()}"])


def _format_target(metrics: Mapping[Any, Any]) -> list[str]:
    if model := metrics.get("model"):
        lines = (
            _format_local_test(metrics) if "test" in metrics else ["Accuracy here is unmeasured."]
        )
        lines.append(
            f"On dataset {model['dataset']!r}, where it was trained, the model's held-out Kendall "
            f"tau was {_format_number(model['cv']['kendall_tau'])}."
        )
    else:
        lines = _format_accuracy(metrics)
    if not (model or metrics)["skill"]:
        lines.append("The model has shown no skill: its tau is not significantly above zero.")
    lines += [_format_counts(key, metrics[key]) for key in ("photos", "cells") if key in metrics]
    return lines + ([metrics["note"]] if "note" in metrics else [])


def _format_local_test(metrics: Mapping[Any, Any]) -> list[str]:
    test, calibration = metrics["test"], metrics.get("calibration")
    rows = [{"name": "saved model", **(calibration["before"] if calibration else test)}]
    rows += [{"name": "calibrated (cross-validated)", **test}] if calibration else []
    for row in rows:
        row["ci"] = _format_interval(row["kendall_tau_ci"])
    return [
        f"Accuracy here, on {test['n']:,} scored cells that the model was not trained on:",
        *_format_table(rows, ["name", "kendall_tau", "ci", "rmse", "mae", "bias", "coverage"]),
    ]


def _format_interval(bounds: Sequence[float] | None) -> str:
    return " to ".join(map(_format_number, bounds)) if bounds else "undefined"


def _format_accuracy(metrics: Mapping[Any, Any]) -> list[str]:
    baselines = reversed(metrics["baselines"].items())
    rows = [
        {"name": "model", **metrics["cv"]},
        {"name": "filled (with nearby scores)", **metrics["filled"]},
    ]
    rows += [{"name": f"{name} (baseline)", **row} for name, row in baselines]
    for row in rows:
        row["ci"] = _format_interval(row["kendall_tau_ci"])
    for name, gains in metrics.get("source_gains", {}).items():
        rows.insert(-2, {"name": f"{name} alone", "kendall_tau": gains["alone"]})
    lines = [
        f"Accuracy on {metrics['cv']['n']:,} held-out cells ({metrics['scheme']}):",
        *_format_table(rows, ["name", "kendall_tau", "ci", "rmse", "mae", "r2"]),
        f"The model was trained on {metrics['independent_scores']:,} independent scores.",
    ]
    if (coverage := metrics["intervals"]["coverage"]) is not None:
        lines[-1] += f" Its 90% intervals covered {coverage:.0%} of held-out cells."
    return lines


def _format_table(rows: Sequence[Mapping[str, Any]], keys: Sequence[str]) -> list[str]:
    """Return the lines of a table, with text left-aligned and numbers right-aligned."""
    columns = []
    for key in keys:
        values = [row.get(key, "") for row in rows]
        fields = [_COLUMN_HEADERS.get(key, key)]
        fields += [
            str(value) if isinstance(value, str | int) else _format_number(value)
            for value in values
        ]
        align = str.ljust if isinstance(values[-1], str) else str.rjust
        columns.append([align(field, max(map(len, fields))) for field in fields])
    return ["  " + "  ".join(line).rstrip() for line in zip(*columns, strict=True)]


def _format_counts(label: str, counts: Mapping[str, int]) -> str:
    items = ", ".join(f"{count:,} {category}" for category, count in counts.items())
    return f"{label[0].upper()}{label[1:]}: {items}"


def _format_summary(metadata: Mapping[Any, Any], lines: Sequence[str]) -> str:
    """Join ``lines``, after the caveats in ``metadata`` and before its output path."""
    caveats = []
    if metadata.get("synthetic"):
        caveats.append("Synthetic data: these figures say nothing about real places.")
    if metadata.get("model", metadata).get("scores_model_made"):
        caveats.append("The scores were made by a model: these figures measure agreement with it.")
    footer = [_format_output_hint(Path(metadata["path"]))] if metadata.get("path") else []
    return "\n".join([*caveats, *lines, *footer])


def _format_output_hint(path: Path) -> str:
    if path.name in ("prediction.gpkg", "project.qgz"):
        project, report = path.with_name("project.qgz"), path.with_name("report.html")
        return f"Open {project} in QGIS, or {report} in a browser."
    return f"Open {path} in QGIS." if path.suffix in (".gpkg", ".tif") else f"Wrote {path}"


def _format_number(value: float | None) -> str:
    if value is None or math.isnan(value):
        return "undefined"
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:z.3f}"
