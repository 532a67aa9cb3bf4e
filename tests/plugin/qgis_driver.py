"""Run Processing algorithms in QGIS's Python. Requests and replies are JSON lines.

A request has ``algorithm`` and ``parameters``, and optionally ``cancel`` (at the first progress
report) and ``environment``. A parameter ``{"layer": source, ...}`` adds a layer to the project.
"""

import json
import os
import sys
from unittest import mock


def serve_requests():
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # QGIS and its plugins print to stdout.
    application = core.QgsApplication([], False)
    application.initQgis()
    sys.path.append(os.path.join(application.pkgDataPath(), "python", "plugins"))
    from processing.core.ProcessingConfig import ProcessingConfig

    ProcessingConfig.initialize()
    utils.plugin_paths = [os.environ["QGIS_PLUGINPATH"]]
    sys.path += utils.plugin_paths
    utils.updateAvailablePlugins()
    assert utils.loadPlugin("geoliv_qgis")
    assert utils.startProcessingPlugin("geoliv_qgis")
    for line in sys.stdin:
        request = json.loads(line)
        with mock.patch.dict(os.environ, request.get("environment", {})):
            print(json.dumps(run_algorithm(request), default=str), file=replies, flush=True)
    os._exit(0)  # QGIS 3.22 can crash while it destroys Python-owned objects.


def build_parameter(value):
    if not isinstance(value, dict):
        return value
    layer = core.QgsVectorLayer(value["layer"], value.get("name", "layer"))
    assert layer.isValid(), value
    if value.get("memory"):
        layer = layer.materialize(core.QgsFeatureRequest())
    core.QgsProject.instance().addMapLayer(layer)
    if "filter" in value:
        layer.setSubsetString(value["filter"])
    if "unsaved" in value:
        layer.startEditing()
        for feature in layer.getFeatures():
            for field, edited_value in value["unsaved"].items():
                layer.changeAttributeValue(
                    feature.id(), layer.fields().indexOf(field), edited_value
                )
    if "select" in value:
        layer.selectByExpression(value["select"])
        return core.QgsProcessingFeatureSourceDefinition(layer.id(), True)
    return layer.id()


def build_model(steps):
    """Chain ``steps``. A parameter ``{"step": id, "output": name}`` is an earlier step's output."""
    model, source_type = (
        core.QgsProcessingModelAlgorithm(),
        core.QgsProcessingModelChildParameterSource,
    )
    for step_id, step in steps.items():
        child = core.QgsProcessingModelChildAlgorithm(step["algorithm"])
        child.setChildId(step_id)
        for name, value in step["parameters"].items():
            if isinstance(value, dict) and "step" in value:
                source = source_type.fromChildOutput(value["step"], value["output"])
            else:
                source = source_type.fromStaticValue(build_parameter(value))
            child.addParameterSources(name, [source])
        model.addChildAlgorithm(child)
    return model


def run_algorithm(request):
    from processing.gui.Postprocessing import handleAlgorithmResults

    project, context = core.QgsProject.instance(), core.QgsProcessingContext()
    project.clear()
    context.setProject(project)
    feedback, progress = core.QgsProcessingFeedback(), []
    feedback.progressChanged.connect(progress.append)
    if request.get("cancel"):
        feedback.progressChanged.connect(feedback.cancel)
    if isinstance(request["algorithm"], dict):
        algorithm = build_model(request["algorithm"])
    else:
        algorithm = core.QgsApplication.processingRegistry().algorithmById(request["algorithm"])
    parameters = {name: build_parameter(value) for name, value in request["parameters"].items()}
    input_layer_ids = set(project.mapLayers())
    outputs, succeeded = algorithm.run(parameters, context, feedback)
    reply = {"succeeded": succeeded, "outputs": outputs, "progress": list(progress)}
    if succeeded:
        handleAlgorithmResults(algorithm, context, feedback, parameters=parameters)
    legends = {
        layer.name(): [item.label() for item in layer.renderer().legendSymbolItems()]
        for layer_id, layer in project.mapLayers().items()
        if layer_id not in input_layer_ids
    }
    return reply | {"log": feedback.textLog(), "legends": legends}


if __name__ == "__main__":  # pytest imports this module, in a Python without QGIS.
    from qgis import core, utils

    serve_requests()
