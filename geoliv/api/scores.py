"""``join`` and ``split``."""

from pathlib import Path
from typing import Any

import geopandas as gpd

from geoliv.workflow.built_up import restrict_polygon_scores
from geoliv.workflow.input_loading import load_inputs
from geoliv.workflow.request import DatasetLike, resolve_request
from geoliv.workflow.run import Run
from geoliv.workflow.targets import build_folds, load_targets
from geoliv.workflow.validation import inspect_targets, log_warnings


def join(
    dataset: DatasetLike = None, *, out: str | Path | None = None, **options: Any
) -> gpd.GeoDataFrame:
    """Join the known scores to the grid, and write ``scores.gpkg``.

    Parameters
    ----------
    dataset, out, **options
        As for `predict_grid`.

    Returns
    -------
    geopandas.GeoDataFrame
        The ``cell_id`` and the ``observed`` score of each scored cell.
    """
    request, context = resolve_request(dataset, options)
    run = Run.start(request, "join", out, ["scores.gpkg"])
    inputs = load_inputs(request.dataset, None, context)
    targets = restrict_polygon_scores(
        load_targets(inputs, context), inputs, request.training, context
    )
    log_warnings(inspect_targets(inputs, targets))
    return run.publish_layer("scores", inputs.grid, targets.table[["col", "row", "observed"]])


def split(
    dataset: DatasetLike = None, *, out: str | Path | None = None, **options: Any
) -> gpd.GeoDataFrame:
    """Assign the scored cells to buffered spatial folds, and write ``folds.gpkg``.

    Parameters
    ----------
    dataset, out, **options
        As for `predict_grid`.

    Returns
    -------
    geopandas.GeoDataFrame
        Each scored cell's ``fold``, and in ``role_<fold>`` its role in each fold: ``test``,
        ``buffer`` or ``train``. ``attrs["scheme"]`` describes the split.
    """
    request, context = resolve_request(dataset, options)
    run = Run.start(request, "split", out, ["folds.gpkg"])
    inputs = load_inputs(request.dataset, None, context)
    targets = restrict_polygon_scores(
        load_targets(inputs, context), inputs, request.training, context
    )
    folds = build_folds(inputs, targets, request.training)
    roles = folds.get_roles() if len(folds) > 1 else {}
    cells = targets.table[["col", "row", "observed"]].assign(fold=folds.get_names(), **roles)
    layer = run.publish_layer("folds", inputs.grid, cells)
    layer.attrs["scheme"] = folds.scheme
    return layer
