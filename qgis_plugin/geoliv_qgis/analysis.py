"""The algorithms that take a map: ``geoliv summarise``, ``compare`` and ``explain``."""

from __future__ import annotations

import html
from pathlib import Path

from qgis.core import (
    QgsFeatureRequest,
    QgsProcessingException,
    QgsProcessingOutputFile,
    QgsProcessingOutputHtml,
    QgsProcessingOutputString,
    QgsProcessingOutputVectorLayer,
    QgsProcessingParameterPoint,
    QgsProcessingParameterVectorLayer,
    QgsProcessingUtils,
    QgsRectangle,
    QgsVectorLayer,
)

from .algorithm import POLYGONS, TABLE_OR_VECTOR, define_field, define_integer, define_source
from .command import CommandAlgorithm, run_geoliv
from .inputs import AlgorithmInputs
from .results import (
    find_map_directory,
    load_on_completion,
    read_metrics,
    select_existing_paths,
)
from .stored_inputs import find_stored_inputs


class SummariseAlgorithm(CommandAlgorithm):
    """Averages a geoliv map over polygons, with a 90% interval for each.

    Where scores are known, a polygon gets the held-out prediction. Weights are counts, such as
    dwellings, in points, polygons or a table of cell ids.
    """

    NAME = "summarise"
    DISPLAY_NAME = "Summarise by zones"

    def initAlgorithm(self, config=None) -> None:
        self.add_parameters(
            [
                _define_map("MAP", "geoliv map"),
                define_source("ZONES", "Zones", POLYGONS, optional=False),
                define_field("ZONE_NAME", "Zones: name", "ZONES"),
                define_field("ZONE_CODE", "Zones: code", "ZONES"),
                define_source("WEIGHTS", "Weights", TABLE_OR_VECTOR),
                define_field("WEIGHT_FIELD", "Weights: count", "WEIGHTS"),
                define_integer("MIN_CELLS", "Minimum number of usable cells, by default 5"),
            ]
        )
        self.add_output_directory()
        self.addOutput(QgsProcessingOutputVectorLayer("SUMMARY", "Summary by zone", POLYGONS))
        self.addOutput(QgsProcessingOutputFile("WORKBOOK", "Workbook"))
        self.addOutput(QgsProcessingOutputHtml("REPORT", "Report"))

    def run_command(self, inputs: AlgorithmInputs) -> dict:
        layer, directory = _get_map(inputs, "MAP"), inputs.get_path("OUTPUT")
        map_directory, zones = find_map_directory(layer), inputs.describe_vector("ZONES")
        options = {
            "by": zones["path"],
            "layer": zones.get("layer"),
            "name": inputs.get_value("ZONE_NAME"),
            "code": inputs.get_value("ZONE_CODE"),
            "weights": inputs.export_vector("WEIGHTS"),
            "weight-column": inputs.get_value("WEIGHT_FIELD"),
            "min-cells": inputs.get_value("MIN_CELLS", "Int"),
            "out": directory,
        }
        run_geoliv("summarise", [map_directory], options, inputs.feedback)
        geopackage, title = directory / "summary.gpkg", f"{layer.name()} by zone"
        return {
            "OUTPUT": str(directory),
            "SUMMARY": load_on_completion(geopackage, "summary", title, inputs.context),
            **select_existing_paths(directory, WORKBOOK="summary.xlsx", REPORT="report.html"),
        }


class CompareAlgorithm(CommandAlgorithm):
    """Maps the change between two geoliv maps of one area. Make both with one model.

    The median difference is subtracted as a systematic shift, and small changes count as noise.
    """

    NAME = "compare"
    DISPLAY_NAME = "Compare two maps"

    def initAlgorithm(self, config=None) -> None:
        self.add_parameters(
            [_define_map("BEFORE", "Earlier map"), _define_map("AFTER", "Later map")]
        )
        self.add_output_directory()
        self.addOutput(QgsProcessingOutputVectorLayer("CHANGE", "Change", POLYGONS))
        self.addOutput(QgsProcessingOutputHtml("REPORT", "Report"))

    def run_command(self, inputs: AlgorithmInputs) -> dict:
        directory = inputs.get_path("OUTPUT")
        runs = [find_map_directory(_get_map(inputs, name)) for name in ("BEFORE", "AFTER")]
        run_geoliv("compare", runs, {"out": directory}, inputs.feedback)
        geopackage, title = (
            directory / "change.gpkg",
            f"Change in {read_metrics(runs[1])['column']}",
        )
        return {
            "OUTPUT": str(directory),
            "CHANGE": load_on_completion(geopackage, "change", title, inputs.context),
            **select_existing_paths(directory, REPORT="report.html"),
        }


class ExplainAlgorithm(CommandAlgorithm):
    """Draws what contributes to the prediction of one cell, and the most similar scored cells.

    Select a map that this plugin made, and click a cell. The figure opens from the Results Viewer.
    The effects describe the model's response; they are not causal.
    """

    NAME = "explain"
    DISPLAY_NAME = "Explain a cell"

    def initAlgorithm(self, config=None) -> None:
        self.addParameter(_define_map("MAP", "geoliv map"))
        self.addParameter(QgsProcessingParameterPoint("POINT", "A point in the cell"))
        self.add_output_directory()
        self.addOutput(QgsProcessingOutputString("CELL_ID", "Cell id"))
        self.addOutput(QgsProcessingOutputFile("FIGURE", "Figure"))
        self.addOutput(QgsProcessingOutputHtml("EXPLANATION", "Explanation"))

    def run_command(self, inputs: AlgorithmInputs) -> dict:
        layer, directory = _get_map(inputs, "MAP"), inputs.get_path("OUTPUT")
        map_directory = find_map_directory(layer)
        catalog, model = find_stored_inputs(map_directory)
        cell_id = self._find_cell_id(map_directory, inputs)
        column = read_metrics(map_directory)["column"]
        options = {"catalog": catalog, "model": model, "column": column, "out": directory}
        text = run_geoliv("explain", [cell_id], options, inputs.feedback)

        figure = directory / f"{cell_id}.png"
        page = Path(QgsProcessingUtils.generateTempFilename(f"{cell_id}.html"))
        page.write_text(
            f'<!doctype html><meta charset="utf-8"><title>{html.escape(cell_id)}</title>'
            f'<img src="{figure.as_uri()}" alt="{html.escape(text)}" style="max-width: 100%">',
            encoding="utf-8",
        )
        return {
            "OUTPUT": str(directory),
            "CELL_ID": cell_id,
            "FIGURE": str(figure),
            "EXPLANATION": str(page),
        }

    def _find_cell_id(self, map_directory: Path, inputs: AlgorithmInputs) -> str:
        # A project's layer belongs to the main thread, and may have a filter.
        cells = QgsVectorLayer(f"{map_directory / 'prediction.gpkg'}|layername=cells")
        point = self.parameterAsPoint(inputs.parameters, "POINT", inputs.context, cells.crs())
        x, y = point.x(), point.y()
        for cell in cells.getFeatures(QgsFeatureRequest(QgsRectangle(x - 1, y - 1, x + 1, y + 1))):
            box = cell.geometry().boundingBox()
            # A point on an edge belongs to the cell north and east of it.
            if box.xMinimum() <= x < box.xMaximum() and box.yMinimum() <= y < box.yMaximum():
                return cell["cell_id"]
        raise QgsProcessingException(
            f"POINT ({x:.0f}, {y:.0f}) is outside the map. Click one of its cells."
        )


def _define_map(name: str, label: str) -> QgsProcessingParameterVectorLayer:
    return QgsProcessingParameterVectorLayer(name, label, [POLYGONS])


def _get_map(inputs: AlgorithmInputs, name: str) -> QgsVectorLayer:
    layer = inputs.get_value(name, "VectorLayer")
    if layer is None:
        raise QgsProcessingException(inputs.algorithm.invalidSourceError(inputs.parameters, name))
    return layer
