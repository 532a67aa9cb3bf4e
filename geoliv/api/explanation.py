"""``explain``."""

from pathlib import Path
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd

from geoliv.analysis.effects import compute_effects
from geoliv.analysis.explanation import ExplanationImages, build_explanation, tabulate_effects
from geoliv.analysis.similar_cells import find_similar_cells
from geoliv.api.single_target import resolve_single_target
from geoliv.core.errors import InputError
from geoliv.core.grid import PATCH_RADIUS, Extent, compute_cell_keys, parse_cell_ids
from geoliv.estimators.training_region import is_unseen
from geoliv.features.feature_set import FeatureSet
from geoliv.outputs.explanation import THUMBNAILS_PER_ROW, draw_explanation
from geoliv.outputs.maps import build_cell_layer
from geoliv.workflow.input_loading import Inputs, load_inputs
from geoliv.workflow.prediction import attach_scores, predict_cells
from geoliv.workflow.request import DatasetLike
from geoliv.workflow.run import Run
from geoliv.workflow.sources import find_photo_selection, restore_sources
from geoliv.workflow.target_models import obtain_models


def explain(
    cell: str,
    dataset: DatasetLike = None,
    *,
    out: str | Path | None = None,
    model: str | Path | None = None,
    **options: Any,
) -> gpd.GeoDataFrame:
    """Attribute one cell's prediction to its inputs, and draw that as ``<cell>.png``.

    Parameters
    ----------
    cell
        A ``cell_id`` of the map.
    dataset, out, model, **options
        Those of the `predict_grid` that made the map. ``column`` selects one of several targets;
        the default is the first.

    Returns
    -------
    geopandas.GeoDataFrame
        The patch's 25 cells, with the ``effect`` of their imagery and the ``photo_effect`` of their
        photos, in the units of the score. ``attrs`` has the ``prediction``, the ``base`` to which
        the effects add, the effects of the ``photos`` and of ``other_sources``, the latter in
        detail as ``features`` (the ``source``, ``description``, ``level`` and ``effect`` of each
        group, the largest first), and the ``similar`` scored cells of the dataset.

    Raises
    ------
    GeolivError
        If ``cell`` is not in the area, or has no prediction.
    """
    request, context = resolve_single_target(dataset, options, model)
    inputs = mapped_inputs = load_inputs(request.dataset, request.model, context)
    grid, target = inputs.grid, _parse_cell(cell, inputs)
    cell_id = grid.format_ids(target).iloc[0]
    # Each figure has its own owner, so that one doesn't replace another.
    run = Run.start(request, "explain", out, [f"{cell_id}.png"], owner=f"explain {cell_id}")
    ((fitted, scored_cells, metrics), *_), scored_sources = obtain_models(
        request, inputs, run.id, context
    )
    selection = find_photo_selection(scored_sources)
    if request.mapped_dataset is not request.dataset:
        mapped_inputs = load_inputs(request.mapped_dataset, None, context)
    sources = restore_sources(mapped_inputs, fitted, context, selection)
    (predicted,) = predict_cells([fitted], sources, grid, target.assign(kept=True), context)
    row = attach_scores(predicted, scored_cells, fill=False).assign(cell_id=cell_id).iloc[0]
    if pd.isna(row["prediction"]):
        raise InputError(f"{cell_id} has no prediction: its status is {row['status']}.")

    effects = compute_effects(FeatureSet.build(sources, grid, target, context), fitted, context)
    if scored_cells is None:
        scored_cells = target[:0].assign(observed=np.nan)
    similar = find_similar_cells(
        target,
        effects.features,
        scored_cells,
        fitted,
        scored_sources,
        grid,
        THUMBNAILS_PER_ROW,
        context,
    )
    # Inside its training region, a saved model's own evaluation applies.
    centres, region = grid.get_centres(target), fitted.card.training_region
    is_elsewhere = request.model and is_unseen(region, fitted.grid, centres, grid.crs)[0]
    evaluation = metrics if is_elsewhere else fitted.card.evaluation
    images = ExplanationImages(grid, mapped_inputs.mosaic, inputs.mosaic, selection)
    explanation = build_explanation(
        row, effects, similar, fitted, images, run.metadata | evaluation
    )
    with run.publish() as directory:
        draw_explanation(directory / f"{cell_id}.png", explanation)

    patch = Extent.from_cells(target).buffer(PATCH_RADIUS)
    layer = build_cell_layer(grid, tabulate_effects(patch, effects))
    by_photo = effects.views["effect"].groupby(selection.photos["id"]).sum() if selection else {}
    layer.attrs = run.build_attrs(
        f"{cell_id}.png",
        title=explanation.title,
        lines=explanation.lines,
        prediction=float(row["prediction"]),
        base=effects.base,
        similar=similar.to_dict("records"),
        photos={photo: float(effect) for photo, effect in by_photo.items()},
        other_sources=effects.sources,
        features=effects.groups.to_dict("records"),
    )
    return layer


def _parse_cell(cell_id: str, inputs: Inputs) -> pd.DataFrame:
    grid, kept = inputs.grid, inputs.kept_cells
    parsed = parse_cell_ids(pd.Series([cell_id.strip()]), grid.crs)
    if parsed and parsed[0] == grid and compute_cell_keys(parsed[1])[0] in compute_cell_keys(kept):
        return parsed[1]
    example = grid.format_ids(kept.iloc[[len(kept) // 2]]).iloc[0]
    raise InputError(
        f"{cell_id!r} is not a mapped cell of dataset {inputs.dataset.name!r}. Give a cell_id of "
        f"its prediction.gpkg, such as {example}."
    )
