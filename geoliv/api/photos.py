"""``photos``."""

from pathlib import Path
from typing import Any

import geopandas as gpd
import pandas as pd

from geoliv.core.errors import InputError
from geoliv.evaluation.folds import build_holdout_split
from geoliv.execution.context import ExecutionContext
from geoliv.features.photos.selection import PhotoSelection
from geoliv.outputs.maps import build_cell_layer
from geoliv.outputs.photos import EXCLUDED_PHOTOS_NAME, build_photo_table, write_excluded_photos
from geoliv.spatial.photo_join import count_photos, join_photos
from geoliv.spatial.table_writers import write_csv
from geoliv.spatial.writers import write_layer
from geoliv.workflow.input_loading import Inputs, load_inputs
from geoliv.workflow.request import DatasetLike, resolve_request
from geoliv.workflow.run import Run
from geoliv.workflow.sources import select_dataset_photos
from geoliv.workflow.targets import load_targets

_OUTPUT_NAMES = [
    *("photos.csv", EXCLUDED_PHOTOS_NAME, "photos.gpkg", "photo_patches.parquet", "coverage.csv")
]


def photos(
    dataset: DatasetLike = None, *, out: str | Path | None = None, **options: Any
) -> gpd.GeoDataFrame:
    """Validate and filter the photos, join them to the patches, and write the photo tables.

    Parameters
    ----------
    dataset, out, **options
        As for `predict_grid`.

    Returns
    -------
    geopandas.GeoDataFrame
        Every photo, with its ``cell_id`` or the ``reason`` for its exclusion. ``attrs`` has the
        counts as ``photos`` and, with scores, the rows of ``coverage.csv`` as ``coverage``.
    """
    request, context = resolve_request(dataset, options)
    run = Run.start(request, "photos", out, _OUTPUT_NAMES)
    if (spec := request.dataset.config.photos) is None:
        raise request.dataset.build_missing_key_error("photos")
    if spec.path.resolve() in (run.output_directory.resolve() / name for name in _OUTPUT_NAMES):
        raise InputError(f"This would replace its own input, {spec.path}. Choose another --out.")
    inputs = load_inputs(request.dataset, None, context)
    grid, cells = inputs.grid, inputs.kept_cells[["col", "row"]]
    selection = select_dataset_photos(inputs, spec, context)
    used = selection.used
    layer = selection.photos.drop(columns=["thumbnail_path", "pixel_hash"]).assign(
        cell_id=grid.format_ids(used)
    )
    counts = cells.assign(
        n_photos=count_photos(used, cells), n_in_cell=count_photos(used, cells, 0)
    )
    pairs = join_photos(used, cells, context.map)
    pair_ids = {
        "photo_id": pd.Categorical.from_codes(pairs["photo"], layer["id"][used.index]),
        "cell_id": pd.Categorical.from_codes(pairs["patch"], grid.format_ids(cells)),
    }
    coverage = (
        _tabulate_coverage(inputs, selection, context) if request.dataset.config.scores else None
    )

    with run.publish() as directory:
        table = build_photo_table(layer.loc[used.index], run.output_directory)
        write_csv(directory / "photos.csv", table)
        write_excluded_photos(directory, layer)
        write_layer(directory / "photos.gpkg", "photos", layer, run.tags)
        write_layer(directory / "photos.gpkg", "cells", build_cell_layer(grid, counts), run.tags)
        pd.DataFrame(pair_ids).to_parquet(directory / "photo_patches.parquet")
        if coverage:
            write_csv(directory / "coverage.csv", pd.DataFrame(coverage))
    layer.attrs = run.build_attrs("photos.gpkg", photos=selection.counts, coverage=coverage)
    return layer


def _tabulate_coverage(
    inputs: Inputs, selection: PhotoSelection, context: ExecutionContext
) -> list[dict[str, object]]:
    """Count the scored patches with photos in each part of the split, as the paper's table 1."""
    table, filters = load_targets(inputs, context).table, selection.spec.filter
    roles = build_holdout_split(table, inputs.grid, inputs.dataset.config.split).get_names()
    subsets = {"all photos": selection.unfiltered}
    subsets |= {" + ".join(filters): selection.used} if filters else {}
    masks = {"all patches": roles != ""}
    masks |= {name: count_photos(cells, table) > 0 for name, cells in subsets.items()}
    return [
        {"subset": name}
        | {role: int(mask[roles == role].sum()) for role in ("train", "validation", "test")}
        | {"coverage": round(float(mask.mean()), 4)}
        for name, mask in masks.items()
    ]
