"""Open files in QGIS and print their descriptions as JSON. Runs in QGIS's Python interpreter.

Each argument is a project or a layer source. ``<n>.png`` is the rendering of argument n, and
``<n>-<m>.png`` that of layer m of a project, at 10 m per pixel.
"""

import json
import os
import sys

from qgis import core
from qgis.PyQt.QtCore import QSize
from qgis.PyQt.QtGui import QColor


def render_layers(layers, crs, extent, image_name):
    settings = core.QgsMapSettings()
    settings.setLayers(layers)
    settings.setDestinationCrs(crs)
    settings.setOutputSize(QSize(round(extent.width() / 10), round(extent.height() / 10)))
    settings.setExtent(extent)
    settings.setBackgroundColor(QColor(0, 0, 0, 0))
    job = core.QgsMapRendererSequentialJob(settings)
    job.start()
    job.waitForFinished()
    job.renderedImage().save(image_name)
    return os.path.abspath(image_name)


def describe_layer(layer, crs, extent, image_name):
    assert layer.isValid(), layer.source()
    description = {
        "title": layer.name(),
        "crs": layer.crs().authid(),
        "renderer": layer.renderer().type(),
    }
    if layer.providerType() == "wms":  # Rendering the basemap would request tiles.
        return description | {"rendering": None}
    if isinstance(layer, core.QgsVectorLayer):
        description["legend"] = [item.label() for item in layer.renderer().legendSymbolItems()]
        description["feature_count"] = layer.featureCount()
        numeric_fields = [field.name() for field in layer.fields() if field.isNumeric()]
        sums = [
            layer.aggregate(core.QgsAggregateCalculator.Sum, f'"{field}"')[0]
            for field in numeric_fields
        ]
        description["sums"] = {field: total or 0 for field, total in zip(numeric_fields, sums)}  # noqa: B905
    else:
        description["legend"] = [label for label, _ in layer.renderer().legendSymbologyItems()]
        description["sums"] = {"band 1": layer.dataProvider().bandStatistics(1).sum}
    return description | {"rendering": render_layers([layer], crs, extent, image_name)}


def describe_layout(layout, image_name):
    """Export ``layout``, or the first page of its atlas, and return its texts and map layers."""
    atlas, page_count = layout.atlas(), None
    if atlas.enabled():
        atlas.beginRender()
        page_count = atlas.count()
        atlas.first()
    core.QgsLayoutExporter(layout).renderPageToImage(0, QSize(), 60).save(image_name)
    items = [item for item in layout.items() if isinstance(item, core.QgsLayoutItem)]
    description = {
        "name": layout.name(),
        "page_count": page_count,
        "item_ids": [item.id() for item in items],
        "texts": {i.id(): i.currentText() for i in items if isinstance(i, core.QgsLayoutItemLabel)},
        "layers": [layer.name() for layer in layout.itemById("map 1").layers()],
        "rendering": os.path.abspath(image_name),
    }
    atlas.endRender()
    return description


def probe_source(source, source_index):
    if not source.endswith(".qgz"):
        layer = (core.QgsVectorLayer if "|" in source else core.QgsRasterLayer)(source, source)
        return describe_layer(layer, layer.crs(), layer.extent(), f"{source_index}.png")
    project = core.QgsProject.instance()
    assert project.read(source), project.error()
    tree, crs, extent = (
        project.layerTreeRoot(),
        project.crs(),
        project.viewSettings().defaultViewExtent(),
    )
    layers = [
        describe_layer(node.layer(), crs, extent, f"{source_index}-{layer_index}.png")
        | {"group": node.parent().name(), "visible": node.isVisible()}
        for layer_index, node in enumerate(tree.findLayers())
    ]
    rendering = render_layers(tree.checkedLayers(), crs, extent, f"{source_index}.png")
    layouts = [
        describe_layout(layout, f"{source_index}-layout-{index}.png")
        for index, layout in enumerate(project.layoutManager().printLayouts())
    ]
    description = {"title": project.title(), "crs": crs.authid(), "rendering": rendering}
    return description | {"layers": layers, "layouts": layouts}


application = core.QgsApplication([], True)
application.initQgis()
print(
    json.dumps(
        [probe_source(source, source_index) for source_index, source in enumerate(sys.argv[1:])]
    )
)
core.QgsProject.instance().clear()
application.exitQgis()
