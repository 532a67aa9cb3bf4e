"""The output files of a run, and their loading into the project."""

from __future__ import annotations

import json
from pathlib import Path

from qgis.core import (
    QgsProcessingContext,
    QgsProcessingException,
    QgsProcessingLayerPostProcessorInterface,
    QgsVectorLayer,
)

from .inputs import locate_layer

_post_processors = []
"""Without a Python reference, a post-processor loses its override before QGIS calls it."""


class _DefaultStyleLoader(QgsProcessingLayerPostProcessorInterface):
    """Applies the style that geoliv stored with a layer. Processing loads layers without it."""

    def postProcessLayer(self, layer, context, feedback) -> None:
        layer.loadDefaultStyle()
        layer.triggerRepaint()


def load_on_completion(
    geopackage: Path, layer_name: str, title: str, context: QgsProcessingContext
) -> str:
    """Have QGIS add a layer of ``geopackage`` as ``title``, styled; return the layer's source."""
    source = f"{geopackage}|layername={layer_name}"
    details = QgsProcessingContext.LayerDetails(title, context.project())
    details.forceName = True
    _post_processors.append(_DefaultStyleLoader())
    details.setPostProcessor(_post_processors[-1])
    context.addLayerToLoadOnCompletion(source, details)
    return source


def select_existing_paths(directory: Path, **names: str) -> dict[str, str]:
    """Return, by output name, the path of each of ``names`` that exists in ``directory``."""
    return {
        key: str(directory / name) for key, name in names.items() if (directory / name).exists()
    }


def read_metrics(directory: Path) -> dict:
    """Return the content of ``metrics.json`` in ``directory``."""
    return json.loads((directory / "metrics.json").read_bytes())


def list_target_directories(directory: Path) -> list[Path]:
    """Return the directory of each target's map in the run in ``directory``, in target order."""
    metrics = read_metrics(directory)
    if "targets" not in metrics:
        return [directory]
    candidates = {
        path.parent: read_metrics(path.parent) for path in directory.glob("*/metrics.json")
    }
    by_column = {
        candidate["column"]: path
        for path, candidate in candidates.items()
        if candidate.get("run_id") == metrics["run_id"]
    }
    return [by_column[column] for column in metrics["targets"]]


def find_map_directory(layer: QgsVectorLayer) -> Path:
    """Return the output directory of the map ``layer``, or raise `QgsProcessingException`."""
    path = Path(locate_layer(layer)[0])
    if path.name != "prediction.gpkg" or not path.with_name("metrics.json").exists():
        raise QgsProcessingException(
            f"Layer '{layer.name()}' is not a geoliv map. Select the layer 'cells' of a "
            "prediction.gpkg in its output directory."
        )
    return path.parent
