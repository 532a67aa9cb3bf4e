"""The algorithms that take a dataset: ``geoliv check`` and ``geoliv predict-grid``."""

from __future__ import annotations

import json

from qgis.core import (
    QgsProcessingException,
    QgsProcessingOutputFile,
    QgsProcessingOutputFolder,
    QgsProcessingOutputHtml,
    QgsProcessingOutputMultipleLayers,
    QgsProcessingOutputNumber,
    QgsProcessingOutputRasterLayer,
    QgsProcessingOutputString,
    QgsProcessingOutputVectorLayer,
    QgsProcessingParameterBoolean,
)

from .algorithm import POLYGONS, define_directory, define_text
from .catalog import add_dataset_parameters, write_catalog
from .command import CommandAlgorithm, call_geoliv, run_geoliv
from .inputs import AlgorithmInputs
from .results import (
    list_target_directories,
    load_on_completion,
    read_metrics,
    select_existing_paths,
)
from .stored_inputs import store_inputs

_ENCODER_LABEL = "Imagery encoder: default, accurate, a timm model or a file"
_MODEL_LABEL = "Saved model, or the output directory that contains it"


class CheckAlgorithm(CommandAlgorithm):
    """Validates the inputs of a map, and estimates its time and disk use. Nothing is written.

    The findings appear in the log. The algorithm fails if any of them is an error.
    """

    NAME = "check"
    DISPLAY_NAME = "Check inputs"

    def initAlgorithm(self, config=None) -> None:
        add_dataset_parameters(self, requires_scores=False)
        self.addParameter(define_directory("MODEL", _MODEL_LABEL))
        self.add_parameters([define_text("ENCODER", _ENCODER_LABEL)], advanced=True)
        self.addOutput(QgsProcessingOutputNumber("WARNING_COUNT", "Number of warnings"))
        self.addOutput(QgsProcessingOutputString("FINDINGS", "Findings as JSON"))

    def run_command(self, inputs: AlgorithmInputs) -> dict:
        options = {
            "catalog": write_catalog(inputs),
            "out": inputs.directory / "output",
            "model": inputs.get_path("MODEL"),
            "encoder": inputs.get_value("ENCODER"),
            "json": True,
        }
        result = call_geoliv("check", [], options, inputs.feedback)
        if not result.stdout:
            result.raise_on_failure()
        findings = json.loads(result.stdout)["findings"]
        messages = {"ok": [], "warning": [], "error": []}
        for finding in findings:
            messages[finding["level"]].append("{topic}: {message}".format(**finding))
        for message in messages["ok"]:
            inputs.feedback.pushInfo(message)
        for message in messages["warning"]:
            inputs.feedback.pushWarning(message)
        if messages["error"]:
            raise QgsProcessingException("\n".join(messages["error"]))
        return {"WARNING_COUNT": len(messages["warning"]), "FINDINGS": json.dumps(findings)}


class _MapAlgorithm(CommandAlgorithm):
    """The outputs and execution that both forms of ``geoliv predict-grid`` share."""

    def add_map_outputs(self) -> None:
        """Add the output directory, and the outputs in it."""
        self.add_output_directory()
        for output in (
            QgsProcessingOutputVectorLayer("CELLS", "Map of the first target", POLYGONS),
            QgsProcessingOutputRasterLayer("RASTER", "Raster of the first target"),
            QgsProcessingOutputMultipleLayers("MAPS", "Maps of all targets"),
            QgsProcessingOutputVectorLayer("SUMMARY", "Zones of the first target", POLYGONS),
            QgsProcessingOutputHtml("REPORT", "Report"),
            QgsProcessingOutputFile("PROJECT", "QGIS project with all layers"),
            QgsProcessingOutputFolder("SAVED_MODEL", "Saved model"),
        ):
            self.addOutput(output)

    def predict_grid(self, inputs: AlgorithmInputs, options: dict) -> dict:
        """Run ``predict-grid`` with ``options``, and load each target's map and summary."""
        directory = inputs.get_path("OUTPUT")
        saves_model = options.get("calibrate") or not options.get("model")
        model = directory / "model" if saves_model else options["model"]
        with store_inputs(write_catalog(inputs), model, directory) as catalog:
            options = {"catalog": catalog, "out": directory, **options}
            run_geoliv("predict-grid", [], options, inputs.feedback)

        target_directories, maps, summaries = list_target_directories(directory), [], []
        for target_directory in target_directories:
            title = "Predicted {column} ({dataset})".format(**read_metrics(target_directory))
            cells, zones = target_directory / "prediction.gpkg", target_directory / "summary.gpkg"
            maps.append(load_on_completion(cells, "cells", title, inputs.context))
            if zones.exists():
                title += " by zone"
                summaries.append(load_on_completion(zones, "summary", title, inputs.context))
        return {
            "OUTPUT": str(directory),
            "CELLS": maps[0],
            "RASTER": str(target_directories[0] / "prediction.tif"),
            "MAPS": maps,
            "SUMMARY": next(iter(summaries), None),
            "SAVED_MODEL": str(model),
            **select_existing_paths(directory, REPORT="report.html", PROJECT="project.qgz"),
        }


class TrainAndMapAlgorithm(_MapAlgorithm):
    """Trains a model on known scores, measures its accuracy on held-out cells, and maps the area.

    The scores are points, polygons or a table of cell ids. Each selected field gets its own map.
    Select at least one input to predict from: imagery, photos, buildings or covariates.

    The output directory also receives a report, the model, and a QGIS project with the intervals
    and residuals. A cancelled run resumes from geoliv's cache.
    """

    NAME = "trainandmap"
    DISPLAY_NAME = "Train and map"

    def initAlgorithm(self, config=None) -> None:
        add_dataset_parameters(self, requires_scores=True)
        self.add_parameters([define_text("ENCODER", _ENCODER_LABEL)], advanced=True)
        self.add_map_outputs()

    def run_command(self, inputs: AlgorithmInputs) -> dict:
        return self.predict_grid(inputs, {"encoder": inputs.get_value("ENCODER")})


class MapWithModelAlgorithm(_MapAlgorithm):
    """Maps an area with a saved model. Select the kinds of input that it was trained on.

    A model usually ranks less well in another area, and its level can be far off. With known
    scores, the run measures that, and calibration corrects the level and scale.
    """

    NAME = "mapwithmodel"
    DISPLAY_NAME = "Map with a model"

    def initAlgorithm(self, config=None) -> None:
        self.addParameter(define_directory("MODEL", _MODEL_LABEL, optional=False))
        add_dataset_parameters(self, requires_scores=False)
        self.addParameter(
            QgsProcessingParameterBoolean("CALIBRATE", "Calibrate on the known scores", False)
        )
        self.add_map_outputs()

    def run_command(self, inputs: AlgorithmInputs) -> dict:
        calibrate = inputs.get_value("CALIBRATE", "Bool")
        return self.predict_grid(
            inputs, {"model": inputs.get_path("MODEL"), "calibrate": calibrate}
        )
