"""The parameters that describe a dataset, and the catalog that they become."""

from __future__ import annotations

import json
from pathlib import Path

from qgis.core import (
    QgsProcessingException,
    QgsProcessingParameterBoolean,
    QgsProcessingParameterEnum,
)

from .algorithm import (
    POLYGONS,
    TABLE_OR_VECTOR,
    GeolivAlgorithm,
    define_directory,
    define_field,
    define_integer,
    define_rasters,
    define_source,
    define_text,
)
from .inputs import AlgorithmInputs

CATALOG_NAME = "data_catalog.yaml"

_BUILDING_FIELDS = {
    "units": "number of dwellings",
    "height": "height in metres",
    "storeys": "number of storeys",
    "year": "construction year",
    "use": "use",
}
_DIRECTIONS = {"Not stated": None, "Higher is better": True, "Lower is better": False}


def add_dataset_parameters(algorithm: GeolivAlgorithm, requires_scores: bool) -> None:
    """Add to ``algorithm`` the parameters that `write_catalog` reads."""
    optional = not requires_scores
    algorithm.add_parameters(
        [
            define_source("SCORES", "Known scores", TABLE_OR_VECTOR, optional),
            define_field("SCORE_FIELDS", "Score fields", "SCORES", True, optional),
            define_rasters("IMAGERY", "Aerial imagery"),
            define_directory("PHOTO_DIRECTORY", "Directory of geotagged street photos"),
            define_source("BUILDINGS", "Building footprints", POLYGONS),
            define_source("ZONES", "Zones to summarise by", POLYGONS),
            define_source("AREA", "Area to map", POLYGONS),
            define_text("NAME", "Name of the map"),
        ]
    )
    algorithm.add_parameters(
        [
            define_integer("SCORE_YEAR", "Scores: year"),
            define_text("SCORE_UNIT", "Scores: unit"),
            QgsProcessingParameterEnum(
                "SCORE_DIRECTION", "Scores: direction", list(_DIRECTIONS), defaultValue=0
            ),
            define_text("IMAGERY_BANDS", "Imagery: red, green and blue bands, like 1,2,3"),
            define_text("IMAGERY_RANGE", "Imagery: values of black and white, like 0,4095"),
            define_source("PHOTOS", "Photos: layer, instead of a directory", TABLE_OR_VECTOR),
            define_field("PHOTO_FIELD", "Photos: file path", "PHOTOS"),
            *(
                define_field(f"BUILDING_{key.upper()}", f"Buildings: {label}", "BUILDINGS")
                for key, label in _BUILDING_FIELDS.items()
            ),
            define_source("COVARIATES", "Covariates: layer", TABLE_OR_VECTOR),
            define_field("COVARIATE_FIELDS", "Covariates: fields", "COVARIATES", multiple=True),
            define_field("CLASS_FIELDS", "Covariates: class codes", "COVARIATES", multiple=True),
            define_rasters("COVARIATE_RASTERS", "Covariates: rasters"),
            define_rasters("CLASS_RASTERS", "Covariates: rasters of class codes"),
            define_field("ZONE_NAME", "Zones: name", "ZONES"),
            define_field("ZONE_CODE", "Zones: code", "ZONES"),
            define_source("MASK", "Mask: map only the cells that intersect", TABLE_OR_VECTOR),
            QgsProcessingParameterBoolean(
                "ALL_LAND", "Without a mask, also map unbuilt land", False
            ),
            define_integer("CELL_SIZE", "Cell size in metres, by default 100"),
            QgsProcessingParameterBoolean("SYNTHETIC", "Label the data as synthetic", False),
        ],
        advanced=True,
    )


def write_catalog(inputs: AlgorithmInputs) -> Path:
    """Export the dataset's layers, and write its catalog beside them; return the catalog's path.

    The paths of exported layers are relative, so ``inputs.directory`` can be moved.
    """
    zone_fields = {"name": inputs.get_value("ZONE_NAME"), "code": inputs.get_value("ZONE_CODE")}
    building_fields = {key: inputs.get_value(f"BUILDING_{key.upper()}") for key in _BUILDING_FIELDS}
    dataset = {
        "imagery": _describe_imagery(inputs),
        "photos": _describe_photos(inputs),
        "buildings": _describe_layer(inputs, "BUILDINGS", building_fields),
        "covariates": _describe_covariates(inputs),
        "scores": _describe_scores(inputs),
        "zones": _describe_layer(inputs, "ZONES", zone_fields),
        "area": {"path": inputs.export_vector("AREA")},
        "mask": inputs.export_vector("MASK")
        or ("none" if inputs.get_value("ALL_LAND", "Bool") else ""),
        "grid": {"cell": inputs.get_value("CELL_SIZE", "Int") or None},
        "synthetic": inputs.get_value("SYNTHETIC", "Bool"),
    }
    catalog = {"datasets": {_get_dataset_name(inputs): _drop_unset_values(dataset)}}
    # JSON is valid YAML, and QGIS's Python may lack a YAML library.
    text = json.dumps(
        catalog,
        indent=2,
        ensure_ascii=False,
        default=lambda exported_path: exported_path.relative_to(inputs.directory).as_posix(),
    )
    path = inputs.directory / CATALOG_NAME
    path.write_text(text, encoding="utf-8")
    return path


def _get_dataset_name(inputs: AlgorithmInputs) -> str:
    """Return ``NAME``, or else the name of a layer that identifies the area."""
    sources = (inputs.get_value(name, "Source") for name in ("AREA", "SCORES", "BUILDINGS"))
    names = [inputs.get_value("NAME")]
    names += [source.sourceName() for source in sources if source is not None]
    names += [layer.name() for layer in inputs.get_value("IMAGERY", "LayerList")]
    return next(filter(None, names), "map")


def _describe_layer(inputs: AlgorithmInputs, name: str, keys: dict) -> dict:
    section = inputs.describe_vector(name)
    return section and {**section, **keys}


def _describe_scores(inputs: AlgorithmInputs) -> dict:
    source, columns = inputs.get_value("SCORES", "Source"), inputs.get_fields("SCORE_FIELDS")
    fields = [] if source is None else source.fields()
    keys = {
        "column": columns,
        "title": {field.name(): field.alias() for field in fields if field.name() in columns},
        "unit": inputs.get_value("SCORE_UNIT"),
        "year": inputs.get_value("SCORE_YEAR", "Int") or None,
        "higher_is_better": list(_DIRECTIONS.values())[inputs.get_value("SCORE_DIRECTION", "Enum")],
    }
    return _describe_layer(inputs, "SCORES", keys)


def _describe_covariates(inputs: AlgorithmInputs) -> list[dict]:
    class_fields = inputs.get_fields("CLASS_FIELDS")
    columns = list(dict.fromkeys(inputs.get_fields("COVARIATE_FIELDS") + class_fields))
    return [
        _describe_layer(inputs, "COVARIATES", {"columns": columns, "categorical": class_fields}),
        *inputs.describe_rasters("COVARIATE_RASTERS"),
        *({**raster, "categorical": 1} for raster in inputs.describe_rasters("CLASS_RASTERS")),
    ]


def _describe_imagery(inputs: AlgorithmInputs) -> dict:
    tiles = inputs.describe_rasters("IMAGERY")
    if not tiles:
        return {}
    assigned_crs_names = {tile["crs"] for tile in tiles if tile["crs"]}
    if len(assigned_crs_names) > 1 or any(tile["layer"] for tile in tiles):
        raise QgsProcessingException(
            "IMAGERY has a sublayer of a file, or files without a CRS that were assigned different "
            "ones. Export those layers as GeoTIFFs, and select these."
        )
    return {
        "path": [tile["path"] for tile in tiles],
        "crs": next(iter(assigned_crs_names), None),
        "bands": inputs.get_value("IMAGERY_BANDS").replace(",", " ").split(),
        "range": inputs.get_value("IMAGERY_RANGE").replace(",", " ").split(),
    }


def _describe_photos(inputs: AlgorithmInputs) -> Path | str | None:
    directory = inputs.get_path("PHOTO_DIRECTORY")
    table = inputs.export_vector("PHOTOS", inputs.get_value("PHOTO_FIELD") or "path")
    if directory and table:
        raise QgsProcessingException("PHOTO_DIRECTORY and PHOTOS are both set. Clear one of them.")
    return str(directory) if directory else table


def _drop_unset_values(value):
    """Return ``value`` without None, empty strings and empty containers, at any depth."""
    unset_values = (None, "", [], {})
    if isinstance(value, dict):
        items = ((key, _drop_unset_values(item)) for key, item in value.items())
        return {key: item for key, item in items if item not in unset_values}
    if isinstance(value, list):
        return [item for item in map(_drop_unset_values, value) if item not in unset_values]
    return value
