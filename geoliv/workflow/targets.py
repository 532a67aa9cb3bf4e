"""The table of scored cells that a model learns from, and its folds."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from geoliv.core.errors import InputError
from geoliv.core.grid import PATCH_RADIUS, Array, Extent, Grid, compute_cell_keys
from geoliv.estimators.training_config import TrainingConfig
from geoliv.evaluation.folds import Folds, build_block_folds, build_holdout_split
from geoliv.execution.context import ExecutionContext
from geoliv.features.covariates.source import CovariateSource
from geoliv.workflow.covariate_checks import split_by_region, validate_covariates
from geoliv.workflow.input_loading import Inputs
from geoliv.workflow.score_file import ScoreFile

_MAX_CELLS_PER_CELL_SCORE = 4
"""A cell of another grid of the same size overlaps up to this many cells."""


@dataclass(frozen=True)
class Targets:
    """The known scores of the kept cells that have input data."""

    grid: Grid
    table: pd.DataFrame
    """The columns and ``attrs`` of `ScoreFile.join`, with a default index."""
    file: ScoreFile
    uncovered_count: int
    """The number of scored cells that were dropped because no input covers them."""
    is_restricted: bool = False
    """Whether the scores of polygons have been limited to built-up cells."""

    def find_polygon_cells(self) -> Array:
        """Return whether each cell has the score of a polygon that spans many cells."""
        cell_counts = self.table.groupby("source")["source"].transform("size").to_numpy()
        return np.asarray(cell_counts > _MAX_CELLS_PER_CELL_SCORE) & (not self.file.is_raster())


def load_targets(inputs: Inputs, context: ExecutionContext, column: str | None = None) -> Targets:
    """Join the dataset's scores in ``column``, by default the first, to its cells.

    Raises
    ------
    InputError
        If the dataset has no scores, or none in a kept cell with input data.
    """
    config = inputs.dataset.config
    if config.scores is None:
        remedy = ", or predict with a saved model through --model"
        raise inputs.dataset.build_missing_key_error("scores", remedy)
    spec = config.scores.select_column(column or config.scores.column)
    file = ScoreFile(spec, config.split.column, inputs.files.table_crs)
    joined = file.join(inputs.grid, Extent.from_cells(inputs.cells), context)
    kept = compute_cell_keys(joined).isin(compute_cell_keys(inputs.kept_cells))
    table = joined[kept & inputs.has_data(joined)].reset_index(drop=True)
    if table.empty:
        raise InputError(
            f"No score of {file.name} lies in a cell that has input data and is inside the "
            "area and the mask. Check that they all cover the same area."
        )
    expected_count = int(kept.sum()) if config.area or config.mask else len(joined)
    return Targets(inputs.grid, table, file, expected_count - len(table))


def build_folds(inputs: Inputs, targets: Targets, training: TrainingConfig) -> Folds:
    """Split ``targets`` for cross-validation, or once if ``training`` trains a network.

    Raises
    ------
    InputError
        If the scores are constant or too few to split, or a covariate is a copy of them.
    """
    observed = targets.table["observed"]
    if observed.nunique() < 2:
        raise InputError(
            f"Column {targets.file.spec.column!r} of {targets.file.name} has the same value "
            f"({observed.iloc[0]:g}) in all {len(observed):,} cells; at least 2 distinct values "
            "are required. Check `column:` and `year:`."
        )
    radii = (source.context_radius for source in inputs.dataset.custom_sources)
    split = partial(
        build_holdout_split if training.epochs else build_block_folds,
        grid=inputs.grid,
        spec=inputs.dataset.config.split,
        context_radius=max([PATCH_RADIUS, *radii]),
    )
    if not isinstance(source := inputs.file_sources.get(CovariateSource.name), CovariateSource):
        return split(targets.table)
    covariates = source.read_cell_values(targets.table)
    validate_covariates(covariates, targets.table, targets.file.spec)
    return split_by_region(covariates, targets.table, split)
