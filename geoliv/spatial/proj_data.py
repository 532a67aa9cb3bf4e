"""Isolation of rasterio from the PROJ database of another installation.

PostGIS and QGIS installers set ``PROJ_DATA`` or ``PROJ_LIB``. pyproj and pyogrio prefer their
bundled databases, but rasterio follows the variables, and then resolves no EPSG code if the
database has another schema version.
"""

import os

import rasterio
import rasterio._env

from geoliv.core.errors import InputError


def configure_proj_data() -> None:
    """Make rasterio use its bundled PROJ database if the configured one is incompatible.

    ``os.environ`` is not modified, so the host application and its subprocesses are unaffected.

    Raises
    ------
    InputError
        If the configured database is incompatible and rasterio bundles none.
    """
    variable = next((name for name in ("PROJ_DATA", "PROJ_LIB") if name in os.environ), None)
    if variable is None or _can_resolve_epsg():
        return
    if not (bundled_directory := rasterio.env.PROJDataFinder().search_wheel()):
        raise InputError(
            f"{variable}={os.environ[variable]} has no PROJ database that this GDAL can read. "
            f"Unset {variable}."
        )
    # Every `rasterio.Env`, including the implicit one of `rasterio.open`, passes the variable to
    # this process-wide setter. Resetting the path afterwards would race with other threads.
    set_search_path = rasterio.env.set_proj_data_search_path
    rasterio._env.set_proj_data_search_path = lambda _: set_search_path(bundled_directory)
    set_search_path(bundled_directory)


def _can_resolve_epsg() -> bool:
    try:
        with rasterio.Env():
            rasterio.CRS.from_epsg(4326)
    except ValueError:
        return False
    return True
