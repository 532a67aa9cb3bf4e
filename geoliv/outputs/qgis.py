"""Writers of QGIS projects and layer styles. They do not require QGIS."""

import sqlite3
import zipfile
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache
from itertools import groupby, pairwise
from operator import itemgetter
from pathlib import Path
from typing import Any

import pyogrio
from pyproj import CRS

from geoliv.core.grid import Bounds
from geoliv.outputs.styles import Style, Swatch
from geoliv.outputs.templating import render_template

PROJECT_NAME = "project.qgz"

_CREATE_STYLE_TABLE = """
CREATE TABLE IF NOT EXISTS layer_styles (
    id INTEGER PRIMARY KEY AUTOINCREMENT NOT NULL, f_table_catalog TEXT(256) DEFAULT '',
    f_table_schema TEXT(256) DEFAULT '', f_table_name TEXT(256), f_geometry_column TEXT(256),
    styleName TEXT(30), styleQML TEXT, styleSLD TEXT, useAsDefault BOOLEAN, description TEXT,
    owner TEXT(30), ui TEXT(30),
    update_time DATETIME DEFAULT (strftime('%Y-%m-%dT%H:%M:%fZ', 'now'))
);
INSERT OR IGNORE INTO gpkg_contents (table_name, data_type, identifier, srs_id)
VALUES ('layer_styles', 'attributes', 'layer_styles', 0);
"""
_INSERT_STYLE = """
INSERT INTO layer_styles (
    f_table_name, f_geometry_column, styleName, styleQML, description, useAsDefault
) VALUES (?1, ?2, ?3, ?4, ?5, NOT EXISTS (SELECT 1 FROM layer_styles WHERE f_table_name = ?1))
"""


@dataclass(frozen=True)
class Layer:
    """A QGIS layer: a data source and its display settings."""

    title: str
    file: str
    """The source's path relative to the project's directory."""
    table: str | None = None
    """The name of a vector layer in a GeoPackage, or None for a raster."""
    style: Style | None = None
    """None for an RGBA raster. Flagged cells of a raster are transparent: see `write_raster`."""
    group: str = ""
    """The name of its group in the layer tree, or empty for the top level."""
    visible: bool = True
    opacity: float = 1
    outlined: bool = False
    """Whether polygons are drawn with a dark outline."""
    crs: CRS | None = None
    """A raster's CRS, if it differs from the project's."""
    max_scale: int | None = None
    """The largest scale denominator at which the layer is rendered."""
    label_column: str | None = None
    """If set, the polygons are drawn as borders with these labels, instead of with a ``style``."""
    is_remote: bool = False
    """Whether ``file`` is the data source string of an XYZ tile service."""


def write_project(
    directory: Path,
    title: str,
    crs: CRS,
    bounds: Bounds,
    layers: Sequence[Layer],
    layouts: Sequence[dict[str, Any]] = (),
) -> None:
    """Write `PROJECT_NAME`, and the default styles of `write_styles`.

    Parameters
    ----------
    directory
        The directory that contains the layers' files and receives the project.
    title, crs
        The project's title and CRS.
    bounds
        The initial view as west, south, east and north in ``crs``.
    layers
        From top to bottom. Consecutive layers with the same ``group`` form one group.
    layouts
        The result of `build_layouts`.
    """
    contexts = [
        context | {"id": f"geoliv_layer_{index:03}", "crs": context["crs"] or crs}
        for index, context in enumerate(write_styles(directory, layers))
    ]
    groups = [(name, list(group)) for name, group in groupby(contexts, itemgetter("group"))]
    project = render_template(
        "project.qgs",
        title=title,
        crs=crs,
        bounds=bounds,
        groups=groups,
        all_layers=contexts,
        layouts=layouts,
    )
    with zipfile.ZipFile(directory / PROJECT_NAME, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("project.qgs", project)


def write_styles(directory: Path, layers: Sequence[Layer]) -> list[dict[str, Any]]:
    """Store the styles that QGIS applies when a file is opened outside the project.

    A vector layer's styles go into its GeoPackage, and the first becomes the default. A GeoTIFF's
    style goes into ``<stem>.qml``, and into ``<stem>.gpkg`` if `raster_to_geopackage` created it.

    Parameters
    ----------
    directory
        The directory that contains the layers' files.
    layers
        The layers to style.

    Returns
    -------
    list of dict
        The template context of each layer.
    """
    read_info = cache(pyogrio.read_info)
    contexts = []
    for layer in layers:
        path = directory / layer.file
        provider = "ogr" if layer.table else "wms" if layer.is_remote else "gdal"
        context = vars(layer) | {"geometry_type": "raster", "fields": [], "provider": provider}
        if layer.table:
            info = read_info(path, layer.table)
            context |= {
                "geometry_type": "point" if "Point" in info["geometry_type"] else "polygon",
                "crs": CRS(info["crs"]),
                "fields": list(info["fields"]),
                "rules": _build_rules(layer.style or Style()),
            }
            _insert_style(path, layer.table, info["geometry_name"], context)
        elif layer.style:
            path.with_suffix(".qml").write_bytes(render_template("style.qml", layer=context))
            if (geopackage := path.with_suffix(".gpkg")).exists():
                overrides = _build_single_band_overrides(layer.title, layer.style)
                _insert_style(geopackage, path.stem, "", context | overrides)
        contexts.append(context)
    return contexts


def _build_single_band_overrides(title: str, style: Style) -> dict[str, Any]:
    """Return a greyscale style for a raster that has no alpha band to hide flagged cells."""
    if not (style.flags and style.scale):
        return {}
    greyscale = Style(style.column, replace(style.scale, ramp=("#202020", "#f0f0f0")))
    return {"title": f"{title}: raw values, including unreliable ones", "style": greyscale}


def _insert_style(path: Path, table: str, geometry_column: str, context: dict[str, Any]) -> None:
    qml, title = render_template("style.qml", layer=context).decode(), context["title"]
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.execute("PRAGMA synchronous = OFF")  # A crash discards the staged file anyway.
        connection.executescript(_CREATE_STYLE_TABLE)
        connection.execute(_INSERT_STYLE, (table, geometry_column, title[:30], qml, title))


def _build_rules(style: Style) -> list[tuple[Swatch, str]]:
    """Pair each swatch with the QGIS expression that selects the same rows as `Style.classify`."""
    flag_filters = [
        f"{_quote_identifier(column)} IS {_format_literal(value)}"
        for column, value, _ in style.flags
    ]
    negations = [f"NOT ({flag_filter})" for flag_filter in flag_filters]
    # Flags on the same column are mutually exclusive, and negating hundreds of them is quadratic.
    conditions = [
        [flag_filters[index]]
        + [negations[i] for i in range(index) if style.flags[i].column != flag.column]
        for index, flag in enumerate(style.flags)
    ]
    if style.scale:
        expression = _quote_identifier(str(style.column))
        expression += f" - {_quote_identifier(style.minus)}" if style.minus else ""
        conditions[:0] = [
            [f"{expression} IS NOT NULL" if low is None else f"{expression} > {low!r}"]
            + ([] if high is None else [f"{expression} <= {high!r}"])
            + negations
            for low, high in pairwise([None, *style.scale.breaks, None])
        ]
    return list(zip(style.swatches, map(" AND ".join, conditions), strict=True))


def _quote_identifier(column: str) -> str:
    return '"' + column.replace('"', '""') + '"'


def _format_literal(value: str | int | None) -> str:
    if isinstance(value, str):
        return "'" + value.replace("\\", "\\\\").replace("'", "''") + "'"
    return "NULL" if value is None else str(int(value))
