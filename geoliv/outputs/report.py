"""The self-contained HTML report for non-technical readers."""

import base64
import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import read_text
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from geoliv.core.grid import Extent
from geoliv.core.status import is_usable
from geoliv.outputs import map_layers
from geoliv.outputs.canvas import build_canvases
from geoliv.outputs.map_data import build_map_data
from geoliv.outputs.plots import build_scatter_plot
from geoliv.outputs.templating import render_template
from geoliv.outputs.thematic_map import EXCLUDED_STATUSES, ThematicMap, get_zone_labels
from geoliv.outputs.web import read_map_script, read_map_stylesheet
from geoliv.spatial.tiles import Tile

REPORT_NAME = "report.html"


class Source(NamedTuple):
    """An input of a run, for the credits."""

    role: str
    credit: str
    detail: str = ""
    licence: str | None = None

    @classmethod
    def from_provenance(cls, record: Mapping[str, Any]) -> Self:
        """Build the source for a ``record`` of ``metrics["sources"]``."""
        year = f", {record['year']}" if record.get("year") else ""
        credit = record.get("credit") or record.get("service", "")
        detail = f"{record.get('url')}, fetched on {record.get('fetched')}"
        return cls(record["input"].capitalize() + year, credit, detail, record.get("licence"))


@dataclass(frozen=True)
class Document:
    """What the report and the print layouts say about a run as a whole."""

    template: str
    """The report's template, which extends ``page.html``."""
    name: str
    """The area or the subject."""
    sources: Sequence[Source]
    tiles: Sequence[Tile] = ()
    """The imagery behind the maps."""

    @property
    def credits(self) -> str:
        """The sources and their licences, one per line."""
        return "\n".join(
            f"{role}: {credit} ({licence})." if licence else f"{role}: {(detail or credit)[:80]}."
            for role, credit, detail, licence in self.sources
        )


def write_report(
    directory: Path, document: Document, maps: Sequence[ThematicMap], regions: Sequence[Extent]
) -> None:
    """Write `REPORT_NAME` into ``directory``.

    Parameters
    ----------
    directory, document
        The directory to write into, and the template, name and sources.
    maps
        The maps. Their summaries add borders, labels and tables.
    regions
        The result of `split_regions`.
    """
    canvases = build_canvases(maps, regions, document.tiles)
    script = read_map_script() + read_text("geoliv.outputs.web", "report.js", encoding="utf-8")
    html = render_template(
        document.template,
        document=document,
        maps=maps,
        warnings=list_warnings(maps),
        canvases=canvases,
        zone_labels=[] if maps[0].summary is None else _list_unique_labels(maps[0].summary),
        zone_rows=[[] if m.summary is None else m.summary.to_dict("records") for m in maps],
        targets=[_build_target_context(m) for m in maps if m.metrics],
        status_swatches=map_layers.STATUS_SWATCHES,
        zone_status_labels=map_layers.ZONE_STATUS_LABELS,
        format_source_name=map_layers.format_source_name,
        map_data=build_map_data(maps, canvases),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        stylesheet=read_map_stylesheet(),
    )
    (directory / REPORT_NAME).write_bytes(html)


def list_warnings(maps: Sequence[ThematicMap]) -> list[tuple[str, str]]:
    """Return the heading and text of each warning, naming the maps if it is not about all."""
    names_by_warning: dict[tuple[str, str], list[str]] = {}
    for thematic_map in maps:
        for warning in _iter_warnings(thematic_map):
            names_by_warning.setdefault(warning, []).append(thematic_map.name)
    return [
        (heading, text if len(names) == len(maps) else f"{text} This concerns {', '.join(names)}.")
        for (heading, text), names in names_by_warning.items()
    ]


def _iter_warnings(thematic_map: ThematicMap) -> Iterator[tuple[str, str]]:
    if not (metrics := thematic_map.metrics):
        for caveat in thematic_map.metadata.get("caveats", ()):
            yield "Caution:", f"{caveat}."
        if thematic_map.metadata.get("model_made") == "true":
            yield (
                "Estimated by a model.",
                "Photos without votes were scored by a model, not by people.",
            )
        return
    evaluation = map_layers.get_evaluation(metrics)
    if metrics["synthetic"]:
        yield (
            "Synthetic data.",
            "The data or the model is made up, so nothing here says anything about a real place.",
        )
    if not map_layers.has_skill(metrics):
        yield (
            "The model has shown no skill.",
            "Its test could not show that it ranks places better than chance. Don't base a "
            "decision on this map.",
        )
    if "model" in metrics and "test" not in metrics:
        yield (
            "Accuracy here is unmeasured.",
            "The model was trained and tested in an earlier run, on the dataset "
            f"{evaluation['dataset']}. All figures on accuracy and intervals are of that test, "
            "and may be worse here.",
        )
    if evaluation.get("scores_model_made"):
        yield (
            "The scores that it learned from were made by another model.",
            "The figures measure agreement with that model, and not with people.",
        )
    if "note" in metrics:
        yield "", metrics["note"]


def _list_unique_labels(zones: pd.DataFrame) -> list[str]:
    """Return the label of each zone, followed by its code where zones share a name."""
    labels = get_zone_labels(zones)
    with_code = (labels + " (" + zones["code"] + ")").fillna(labels)
    return list(labels.mask(labels.duplicated(keep=False), with_code))


def _build_target_context(prediction: ThematicMap) -> dict[str, Any]:
    cells, metrics, scale = prediction.cells, prediction.metrics, prediction.style.scale
    layers, usable = map_layers.build_map_layers(prediction), cells[is_usable(cells)]
    has_held_out, breaks = "held_out" in layers, scale.breaks if scale else ()
    lowest, highest = np.searchsorted(breaks, usable[["lower", "upper"]].dropna().to_numpy().T)
    return {
        "map": prediction,
        "metrics": metrics,
        "evaluation": map_layers.get_evaluation(metrics),
        "layers": layers,
        "source_text": map_layers.describe_inputs(metrics),
        "input_noun": "images" if map_layers.uses_only_images(metrics) else "inputs",
        "land_count": int((~cells["status"].isin(EXCLUDED_STATUSES)).sum()),
        "usable_count": len(usable),
        "interval_width": (usable["upper"] - usable["lower"]).median(),
        "interval_classes": int(np.median(highest - lowest)) + 1 if len(lowest) else None,
        "scatter": build_scatter_plot(cells["held_out"], cells["observed"])
        if has_held_out
        else None,
    }
