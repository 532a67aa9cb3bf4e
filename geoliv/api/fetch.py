"""``fetch``."""

import json
import shutil
from pathlib import Path
from typing import Any

import geopandas as gpd

from geoliv.outputs.maps import build_cell_layer
from geoliv.outputs.photos import build_photo_table
from geoliv.spatial.table_writers import write_csv
from geoliv.spatial.writers import write_layer
from geoliv.workflow.input_loading import load_inputs
from geoliv.workflow.request import DatasetLike, resolve_request
from geoliv.workflow.run import Run

_INPUT_FILE_NAMES = {"photos": "photos.csv", "area": "neighbourhoods.gpkg"}


def fetch(
    dataset: DatasetLike = None, *, out: str | Path | None = None, **options: Any
) -> gpd.GeoDataFrame:
    """Download the inputs that come from services, as any other command does when it needs them.

    It writes ``area.gpkg`` and ``sources.json``, and if those inputs were fetched,
    ``photos.csv`` and a municipality's ``neighbourhoods.gpkg``.

    Parameters
    ----------
    dataset, out, **options
        As for `predict_grid`.

    Returns
    -------
    geopandas.GeoDataFrame
        The cells of the area, with the records of ``sources.json`` as ``attrs["sources"]``.

    Raises
    ------
    GeolivError
        If a service fails or refuses a request.
    """
    request, context = resolve_request(dataset, options)
    local, area = request.dataset, request.dataset.config.area
    names = {key: name for key, name in _INPUT_FILE_NAMES.items() if local.get_provenance(key)}
    run = Run.start(request, "fetch", out, ["area.gpkg", "sources.json", *names.values()])
    inputs = load_inputs(local, None, context)
    layer = build_cell_layer(inputs.grid, inputs.cells)
    with run.publish() as directory:
        write_layer(directory / "area.gpkg", "cells", layer, run.tags)
        (directory / "sources.json").write_text(json.dumps(local.provenance, indent=2), "utf-8")
        if "photos" in names:
            table = build_photo_table(inputs.files.photos, run.output_directory)
            write_csv(directory / names["photos"], table)
        if "area" in names and area and area.path:
            shutil.copy(area.path.with_name(names["area"]), directory)
    layer.attrs = run.build_attrs("sources.json")
    return layer
