"""Restriction of the scores and of the map to built-up land."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from geoliv.core.grid import PATCH_RADIUS, Array, Grid, compute_cell_keys
from geoliv.estimators.training_config import TrainingConfig
from geoliv.execution.context import ExecutionContext
from geoliv.features.built_up import BuiltUpRule, classify_built_up
from geoliv.features.feature_set import FeatureSet
from geoliv.features.source import FeatureSource
from geoliv.workflow.input_loading import Inputs
from geoliv.workflow.sources import build_sources
from geoliv.workflow.targets import Targets

_NEGLIGIBLE_SHARE, _MINORITY_SHARE = 0.02, 0.15
"""Limits on the share of training cells that isn't built-up; see `choose_built_up_rules`."""
_MIN_KEPT_SHARE = 0.02
"""If fewer of the polygons' cells are built-up, the scores aren't about buildings."""
_SAMPLE_SIZE = 2000


def restrict_polygon_scores(
    targets: Targets, inputs: Inputs, training: TrainingConfig, context: ExecutionContext
) -> Targets:
    """Drop the cells that have a polygon's score and aren't built-up, unless there is a mask."""
    from_polygon = targets.find_polygon_cells()
    if inputs.dataset.config.mask or not from_polygon.any():
        return targets
    without_photos = replace(inputs, dataset=inputs.dataset.replace_inputs(photos=None))
    sources, table = build_sources(without_photos, training, context), targets.table.copy()
    dropped = from_polygon & (_classify_cells(sources, inputs.grid, table, context) == 0)
    if not _list_rules(sources) or dropped.sum() > (1 - _MIN_KEPT_SHARE) * len(table):
        table.attrs["warnings"] = [
            *table.attrs["warnings"],
            f"The polygons of {targets.file.name} give their scores to water and fields too, "
            "because no built-up land could be identified. Add `buildings:` or a `mask:`.",
        ]
        return replace(targets, table=table)
    return replace(targets, table=table[~dropped].reset_index(drop=True), is_restricted=True)


def choose_built_up_rules(
    targets: Targets, inputs: Inputs, sources: Sequence[FeatureSource], context: ExecutionContext
) -> tuple[BuiltUpRule, ...]:
    """Return the rules that limit the map, or none if the target exists on any land.

    The map is limited if almost no training cell lacks buildings, or if few do and the scores
    avoid such cells: they are at least twice as common nearby.
    """
    rules = _list_rules(sources)
    if inputs.dataset.config.mask or not rules:
        return ()
    if targets.is_restricted:
        return rules
    random = np.random.default_rng(0)
    scored = targets.table[["col", "row"]].iloc[
        random.permutation(len(targets.table))[:_SAMPLE_SIZE]
    ]
    nearby = scored + random.integers(-PATCH_RADIUS, PATCH_RADIUS + 1, scored.shape)
    nearby = nearby[compute_cell_keys(nearby).isin(compute_cell_keys(inputs.cells))]
    classes = pd.Series(_classify_cells(sources, inputs.grid, pd.concat([scored, nearby]), context))
    scored_share, nearby_share = (
        1 - classes[: len(scored)].mean(),
        1 - classes[len(scored) :].mean(),
    )
    avoided = scored_share < min(_MINORITY_SHARE, nearby_share / 2)
    return rules if avoided or scored_share < _NEGLIGIBLE_SHARE else ()


def blank_unbuilt_cells(cells: pd.DataFrame) -> pd.DataFrame:
    """Give the status ``not_built_up`` to cells that are not ``built_up`` and have no score."""
    unbuilt = (cells["built_up"] == 0) & cells["observed"].isna()
    blanked = {name: cells[name].mask(unbuilt) for name in ("prediction", "lower", "upper")}
    return cells.assign(**blanked, status=cells["status"].mask(unbuilt, "not_built_up"))


def _list_rules(sources: Sequence[FeatureSource]) -> tuple[BuiltUpRule, ...]:
    """Return each source's rule. Footprints come after imagery, and take precedence."""
    return tuple(filter(None, (source.get_built_up_rule() for source in reversed(sources))))


def _classify_cells(
    sources: Sequence[FeatureSource], grid: Grid, cells: pd.DataFrame, context: ExecutionContext
) -> Array:
    if not (rules := _list_rules(sources)):
        return np.full(len(cells), np.nan)
    names = {rule.source for rule in rules}
    features = FeatureSet.build([s for s in sources if s.name in names], grid, cells, context)
    classify, key = partial(classify_built_up, rules), [rule.model_dump_json() for rule in rules]
    return features.map_rows(classify, key, "Finding built-up land", context)[0]
