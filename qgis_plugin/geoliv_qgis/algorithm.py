"""The base class of the algorithms, and the parameter types that they share."""

from __future__ import annotations

import inspect
from collections.abc import Iterable

from qgis.core import (
    QgsProcessing,
    QgsProcessingAlgorithm,
    QgsProcessingParameterDefinition,
    QgsProcessingParameterFeatureSource,
    QgsProcessingParameterField,
    QgsProcessingParameterFile,
    QgsProcessingParameterFolderDestination,
    QgsProcessingParameterMultipleLayers,
    QgsProcessingParameterNumber,
    QgsProcessingParameterString,
)

POLYGONS = QgsProcessing.SourceType.TypeVectorPolygon
TABLE_OR_VECTOR = QgsProcessing.SourceType.TypeVector


class GeolivAlgorithm(QgsProcessingAlgorithm):
    """An algorithm that is defined by its class attributes. Its docstring is its help text."""

    NAME: str
    DISPLAY_NAME: str

    def name(self) -> str:
        return self.NAME

    def displayName(self) -> str:
        return self.DISPLAY_NAME

    def shortHelpString(self) -> str:
        paragraphs = inspect.cleandoc(self.__doc__).split("\n\n")
        return "\n".join(" ".join(paragraph.split()) for paragraph in paragraphs)

    def createInstance(self) -> GeolivAlgorithm:
        return type(self)()

    def add_parameters(
        self, definitions: Iterable[QgsProcessingParameterDefinition], advanced: bool = False
    ) -> None:
        """Add ``definitions`` to the dialog's main section, or to its ``advanced`` one."""
        for definition in definitions:
            if advanced:
                flag = QgsProcessingParameterDefinition.Flag.FlagAdvanced
                definition.setFlags(definition.flags() | flag)
            self.addParameter(definition)

    def add_output_directory(self) -> None:
        """Add the parameter ``OUTPUT``, which is geoliv's ``--out``."""
        self.addParameter(QgsProcessingParameterFolderDestination("OUTPUT", "Output directory"))


def define_source(name: str, label: str, source_type, optional: bool = True):
    """Return a parameter for a vector layer, or its selection, of ``source_type``."""
    return QgsProcessingParameterFeatureSource(name, label, [source_type], optional=optional)


def define_field(name: str, label: str, parent: str, multiple: bool = False, optional: bool = True):
    """Return a parameter for one or ``multiple`` fields of the layer parameter ``parent``."""
    return QgsProcessingParameterField(
        name, label, parentLayerParameterName=parent, allowMultiple=multiple, optional=optional
    )


def define_integer(name: str, label: str):
    """Return an optional parameter for a positive integer. Unset, it evaluates to 0."""
    return QgsProcessingParameterNumber(name, label, optional=True, minValue=1)


def define_directory(name: str, label: str, optional: bool = True):
    """Return a parameter for an existing directory."""
    behavior = QgsProcessingParameterFile.Behavior.Folder
    return QgsProcessingParameterFile(name, label, behavior, optional=optional)


def define_text(name: str, label: str):
    """Return an optional parameter for a string."""
    return QgsProcessingParameterString(name, label, optional=True)


def define_rasters(name: str, label: str):
    """Return an optional parameter for several raster layers."""
    layer_type = QgsProcessing.SourceType.TypeRaster
    return QgsProcessingParameterMultipleLayers(name, label, layer_type, optional=True)
