"""An algorithm's parameter values, with its layers converted to files that geoliv reads."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path

from qgis.core import (
    QgsFeatureRequest,
    QgsField,
    QgsFields,
    QgsMapLayer,
    QgsProcessingAlgorithm,
    QgsProcessingContext,
    QgsProcessingException,
    QgsProcessingFeatureSource,
    QgsProcessingFeatureSourceDefinition,
    QgsProcessingFeedback,
    QgsProviderRegistry,
    QgsVectorFileWriter,
    QgsVectorLayer,
    QgsWkbTypes,
)

_LAYERED_SUFFIXES = (".gpkg", ".fgb")
"""Formats that QGIS and geoliv read identically: they store their field types, encoding and CRS."""


@dataclass(frozen=True)
class AlgorithmInputs:
    """The arguments of one ``processAlgorithm`` call. Each ``name`` is that of a parameter."""

    algorithm: QgsProcessingAlgorithm
    parameters: dict
    context: QgsProcessingContext
    feedback: QgsProcessingFeedback
    directory: Path
    """The temporary directory that receives the exported layers."""

    def get_value(self, name: str, value_type: str = "String"):
        """Return the algorithm's ``parameterAs<value_type>`` of ``name``."""
        evaluate = getattr(self.algorithm, f"parameterAs{value_type}")
        return evaluate(self.parameters, name, self.context)

    def get_fields(self, name: str) -> list[str]:
        """Return the field names of a parameter that allows several."""
        has_strings = hasattr(self.algorithm, "parameterAsStrings")  # From QGIS 3.32.
        return self.get_value(name, "Strings" if has_strings else "Fields")

    def get_path(self, name: str) -> Path | None:
        """Return the absolute path of a file, directory or destination, or None if it is unset."""
        path = self.get_value(name)
        return Path(os.path.abspath(path)) if path else None

    def describe_rasters(self, name: str) -> list[dict]:
        """Return the catalog keys ``path``, ``layer`` and ``crs`` of each raster of ``name``."""
        sections = []
        for layer in self.get_value(name, "LayerList"):
            if layer.providerType() != "gdal":
                raise QgsProcessingException(
                    f"Layer '{layer.name()}' is not a raster file: its provider is "
                    f"'{layer.providerType()}'. Export it as a GeoTIFF, and select that."
                )
            path, layer_name = locate_layer(layer)
            # Without a CRS in the file, the one that the user assigned in QGIS applies.
            crs = None if layer.dataProvider().crs().isValid() else layer.crs().toWkt()
            sections.append({"path": path, "layer": layer_name, "crs": crs})
        return sections

    def describe_vector(self, name: str) -> dict:
        """Return the catalog keys ``path`` and ``layer`` of ``name``, or nothing if it is unset.

        The layer is exported unless its file has exactly the features that QGIS would process.
        """
        if not isinstance(self.parameters.get(name), QgsProcessingFeatureSourceDefinition):
            layer = self.get_value(name, "VectorLayer")
            if layer is not None and _equals_its_file(layer):
                return dict(zip(("path", "layer"), locate_layer(layer)))
        path = self.export_vector(name)
        return {"path": path} if path else {}

    def export_vector(self, name: str, path_field: str = "") -> Path | None:
        """Write the features of ``name`` to a GeoPackage, or without geometries to a CSV file.

        Parameters
        ----------
        name
            A feature source parameter. Its selection, filter, joins and unsaved edits apply.
        path_field
            A field of file paths, to be written as the column ``path``. Relative values are
            resolved against the directory of the layer's file, or else the project's.

        Returns
        -------
        Path or None
            The file, or None if the parameter is unset.
        """
        source = self.get_value(name, "Source")
        if source is None:
            if self.parameters.get(name):
                raise QgsProcessingException(
                    self.algorithm.invalidSourceError(self.parameters, name)
                )
            return None
        path_index = source.fields().lookupField(path_field) if path_field else None
        if path_index == -1:
            raise QgsProcessingException(f"'{source.sourceName()}' has no field '{path_field}'.")
        base_directory = self._get_base_directory(name) if path_field else None

        self.feedback.setProgressText(f"Exporting {source.sourceName()}")
        path, writer = self._create_writer(name, source, _copy_fields(source.fields(), path_index))
        # geoliv repairs invalid geometries.
        flags = QgsProcessingFeatureSource.Flag.FlagSkipGeometryValidityChecks
        try:
            for feature in source.getFeatures(QgsFeatureRequest(), flags):
                if self.feedback.isCanceled():
                    raise QgsProcessingException("The algorithm was cancelled.")
                if path_field and feature[path_index]:
                    feature[path_index] = str(base_directory / str(feature[path_index]).strip())
                if not writer.addFeature(feature):
                    raise QgsProcessingException(f"Cannot write {path}: {writer.errorMessage()}")
        finally:
            del writer  # The destructor commits and closes the file.
        return path

    def _create_writer(
        self, name: str, source: QgsProcessingFeatureSource, fields: QgsFields
    ) -> tuple[Path, QgsVectorFileWriter]:
        options = QgsVectorFileWriter.SaveVectorOptions()
        options.fileEncoding, options.layerName = "UTF-8", name.lower()
        if source.wkbType() == QgsWkbTypes.Type.NoGeometry:
            options.driverName = "CSV"
        else:
            # The default primary key is the field `fid`, whose values repeat in a merged layer.
            options.driverName, options.layerOptions = "GPKG", ["FID=geoliv_row_id"]
        # geoliv's messages and reports name the file, so it has the layer's name.
        stem = re.sub(r"[^\w -]", "_", source.sourceName())[:60].strip() or name.lower()
        path = self.directory / name.lower() / f"{stem}.{options.driverName.lower()}"
        path.parent.mkdir()
        transform_context = self.context.transformContext()
        return path, QgsVectorFileWriter.create(
            str(path), fields, source.wkbType(), source.sourceCrs(), transform_context, options
        )

    def _get_base_directory(self, name: str) -> Path:
        layer, project = self.get_value(name, "VectorLayer"), self.context.project()
        path = layer is not None and locate_layer(layer)[0]
        if path and os.path.isfile(path):
            return Path(path).parent
        return Path(project.homePath() if project else "").absolute()


def locate_layer(layer: QgsMapLayer) -> tuple[str, str | None]:
    """Return the path or URL of the file of ``layer``, and its layer name in that file, if any."""
    parts = QgsProviderRegistry.instance().decodeUri(layer.providerType(), layer.source())
    path = "".join(parts.get(key) or "" for key in ("vsiPrefix", "path", "vsiSuffix"))
    return os.path.abspath(path) if os.path.exists(path) else path, parts.get("layerName") or None


def _equals_its_file(layer: QgsVectorLayer) -> bool:
    (path, layer_name), provider = locate_layer(layer), layer.dataProvider()
    return (
        path.lower().endswith(_LAYERED_SUFFIXES)
        and os.path.isfile(path)
        and (layer_name is not None or len(provider.subLayers()) == 1)
        and layer.isSpatial()
        and not (layer.isEditable() or layer.subsetString() or "geometrytype=" in layer.source())
        and layer.fields().names() == provider.fields().names()
        and layer.crs() == provider.crs()
    )


def _copy_fields(fields: QgsFields, path_index: int | None) -> QgsFields:
    """Return ``fields`` without width limits, and with that at ``path_index`` named ``path``."""
    copies = QgsFields()
    for index, field in enumerate(fields):
        name = field.name()
        if index == path_index:
            name = "path"
        elif path_index is not None and name.lower() == "path":
            name = "original_path"
        copies.append(QgsField(name, field.type(), subType=field.subType()))
    return copies
