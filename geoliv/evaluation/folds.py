"""Spatial cross-validation folds, buffered so that training and test patches never overlap.

Neighbouring cells share most of their patch and often their score, so a random split leaks test
data into training. Whole blocks of cells are held out instead.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from geoliv.config import SplitSpec
from geoliv.core.errors import InputError
from geoliv.core.grid import PATCH_RADIUS, Array, Grid, compute_cell_keys
from geoliv.evaluation.score_groups import find_score_regions

MIN_TRAINING_CELLS = 20
MAX_FOLD_COUNT = 100

_TEST_FRACTION = 0.1
_BLOCK_SIZES = (20, 15, 10, 5)
"""Candidate block sides in cells, in order of preference."""
_MAX_REGION_SHARE = 0.3
"""A region that spreads over more of the scored cells would leave its fold too few to train on."""


@dataclass(frozen=True)
class Folds:
    """The test and training cells of each fold."""

    labels: Array
    """The name of each fold."""
    test_fold: Array
    """For each cell, the index in ``labels`` of the fold that tests it, or -1 if none does."""
    train_mask: Array
    """Shape ``(fold, cell)``: whether the cell's patch overlaps no test patch of the fold."""
    scheme: str
    """A description of the split, for the metrics and the report."""

    def __len__(self) -> int:
        return len(self.labels)

    def select(self, selection: Array) -> Folds:
        """Restrict the folds to the cells in the mask ``selection``, and validate them.

        A fold that has no test cell left is dropped.
        """
        test_fold = self.test_fold[selection]
        remaining = np.unique(test_fold[test_fold >= 0])
        test_fold = np.where(test_fold >= 0, np.searchsorted(remaining, test_fold), -1)
        train_mask = self.train_mask[remaining][:, selection]
        return Folds(self.labels[remaining], test_fold, train_mask, self.scheme).validate()

    def validate(self) -> Folds:
        """Return ``self``, or raise `InputError` if a fold has too few training cells."""
        min_train_count = min(self.train_mask.sum(axis=1), default=0)
        if min_train_count < MIN_TRAINING_CELLS:
            raise InputError(
                f"There are too few scored cells to split: of {len(self.test_fold):,} usable cells "
                f"in {len(self)} fold(s), one fold has {min_train_count} training cells outside "
                f"its buffer; at least {MIN_TRAINING_CELLS} are required. Add scores over a wider "
                "area (2 x 2 km or more), use folds that are compact regions, or predict with "
                "--model."
            )
        return self

    def get_names(self) -> Array:
        """Return each cell's fold label or, in a hold-out, ``train``, ``validation``, ``test``."""
        if len(self) > 1:
            return self.labels[self.test_fold]
        return np.select([self.test_fold == 0, self.train_mask[0]], ["test", "train"], "validation")

    def get_roles(self) -> pd.DataFrame:
        """Return one column ``role_<label>`` per fold, of ``test``, ``buffer`` and ``train``."""
        return pd.DataFrame(
            {
                f"role_{label}": np.select(
                    [self.test_fold == index, self.train_mask[index]], ["test", "train"], "buffer"
                )
                for index, label in enumerate(self.labels)
            }
        )


def build_block_folds(
    scores: pd.DataFrame, grid: Grid, spec: SplitSpec, context_radius: int = PATCH_RADIUS
) -> Folds:
    """Split scored cells by their ``fold`` column if they have one, or else by seeded blocks.

    Parameters
    ----------
    scores
        One row per cell: ``col``, ``row``, and either ``fold`` (text) or ``source_x`` and
        ``source_y``, the centroid in metres of the feature that the score comes from. With
        ``observed`` and ``source``, regions of equal scores stay whole too.
    grid
        The grid of the cells.
    spec
        The fold count, the block side in metres and the seed.
    context_radius
        The number of cells on each side of a cell that its features depend on.

    Returns
    -------
    Folds
        Folds in which every cell is tested exactly once.

    Raises
    ------
    InputError
        If there are more than 100 folds, or a fold has too few training cells.
    """
    if "fold" in scores:
        names = scores["fold"]
        names = names.astype(int) if names.str.fullmatch(r"-?\d{1,9}").all() else names
        labels, test_fold = np.unique(names.to_numpy(), return_inverse=True)
        if len(labels) > MAX_FOLD_COUNT:
            raise InputError(
                f"Column {spec.column!r} has {len(labels):,} distinct values; at most "
                f"{MAX_FOLD_COUNT} folds are supported. Choose another column, or omit `split:`."
            )
        scheme = f"{len(labels)} folds from column {spec.column!r}"
    else:
        source_cells = locate_source_cells(scores, grid)
        if spec.block:
            block_size = max(1, round(spec.block / grid.cell_size))
        else:
            block_size = choose_block_size(source_cells, 2 * spec.folds)
        blocks = compute_cell_keys(source_cells // block_size).to_numpy()
        test_fold = assign_folds(blocks, spec.folds, spec.seed)
        labels = np.arange(test_fold.max() + 1)
        scheme = f"{len(labels)} folds of {block_size * grid.cell_size} m blocks, seed {spec.seed}"
    train_mask = np.array(
        [
            compute_training_mask(scores, test_fold == index, context_radius)
            for index in range(len(labels))
        ]
    )
    scheme += ", buffered so that no patches overlap"
    return Folds(labels, test_fold, train_mask, scheme).validate()


def build_holdout_split(
    scores: pd.DataFrame, grid: Grid, spec: SplitSpec, context_radius: int = PATCH_RADIUS
) -> Folds:
    """Build a single split, for models that are too expensive to train once per fold.

    The test cells are the first fold of the ``fold`` column, or else seeded squares that contain
    about 10% of the cells. The buffer around them is the validation set. The parameters and errors
    are those of `build_block_folds`.
    """
    if "fold" in scores:
        folds = build_block_folds(scores, grid, spec, context_radius)
        test_mask = folds.test_fold == 0
        regions = f"fold {folds.labels[0]} of column {spec.column!r}"
    else:
        side = int(np.clip(np.sqrt(_TEST_FRACTION * len(scores) / 2), 3, 12))
        source_cells = locate_source_cells(scores, grid)
        test_mask = _sample_test_squares(source_cells, side, 2 * context_radius, spec.seed)
        regions = f"squares of {side * grid.cell_size} m, seed {spec.seed}"
    return Folds(
        np.array(["test"]),
        np.where(test_mask, 0, -1),
        compute_training_mask(scores, test_mask, context_radius)[None],
        f"hold-out of {regions}, buffered by validation cells so that no patches overlap",
    ).select(np.ones(len(scores), bool))


def locate_source_cells(scores: pd.DataFrame, grid: Grid) -> pd.DataFrame:
    """Return the ``col`` and ``row`` on ``grid`` of each score's ``source_x`` and ``source_y``.

    All cells of a polygon share its score, so they are assigned to the block of its centroid. So
    are those of a region of `find_score_regions`, if ``scores`` has ``observed`` and ``source``.
    """
    cells = grid.locate_points(scores["source_x"], scores["source_y"])
    if {"observed", "source"} <= {*scores} and (regions := find_score_regions(scores)) is not None:
        is_compact = _compute_region_shares(scores, regions) <= _MAX_REGION_SHARE
        # Cell indices, unlike centroids, do not depend on how a provider clips its cells.
        centres = scores[["col", "row"]].groupby(regions).transform("mean").to_numpy()
        cells.loc[is_compact, ["col", "row"]] = np.floor(centres[is_compact] + 0.5).astype(int)
    return cells


def choose_block_size(
    cells: pd.DataFrame, min_block_count: int, sizes: Sequence[int] = _BLOCK_SIZES
) -> int:
    """Return the first of ``sizes`` that divides ``cells`` into ``min_block_count`` blocks or more.

    ``cells`` has the columns ``col`` and ``row``, and ``sizes`` are block sides in cells. If no
    size gives enough blocks, the last one is returned.
    """
    cells = cells[["col", "row"]]
    for size in sizes[:-1]:
        if compute_cell_keys(cells // size).nunique() >= min_block_count:
            return size
    return sizes[-1]


def assign_folds(block_index: Array, fold_count: int, seed: int) -> Array:
    """Assign whole blocks to folds of about equal row counts.

    Blocks are taken in decreasing order of a randomly perturbed size, and each is assigned to the
    fold that currently has the fewest rows.

    Parameters
    ----------
    block_index
        The block of each row. The values must be sortable, but need not be consecutive.
    fold_count
        The number of folds. If there are fewer blocks, the last folds stay empty.
    seed
        The seed of the perturbation.

    Returns
    -------
    numpy.ndarray
        The fold of each row, from 0 to ``fold_count - 1``.
    """
    _, row_block, row_counts = np.unique(block_index, return_inverse=True, return_counts=True)
    jitter = np.random.default_rng(seed).uniform(0.5, 1.5, len(row_counts))
    fold_sizes, block_fold = np.zeros(fold_count, int), np.zeros(len(row_counts), int)
    for block in np.argsort(-row_counts * jitter):
        block_fold[block] = fold_sizes.argmin()
        fold_sizes[block_fold[block]] += row_counts[block]
    return block_fold[row_block]


def compute_training_mask(
    cells: pd.DataFrame, test_mask: Array, context_radius: int = PATCH_RADIUS
) -> Array:
    """Return a mask of the ``cells`` whose patch overlaps no patch of those in ``test_mask``.

    A patch extends ``context_radius`` cells on each side of its cell, so a training cell is more
    than ``2 * context_radius`` columns or rows from every test cell.
    """
    coordinates = cells[["col", "row"]].to_numpy()
    distances, _ = KDTree(coordinates[test_mask]).query(
        coordinates, p=np.inf, distance_upper_bound=2 * context_radius + 0.5
    )
    return np.isinf(distances)


def compute_min_distance(centres: Array, folds: Folds) -> float:
    """Return the minimum distance between test and training ``centres`` within any of ``folds``."""
    return min(
        float(KDTree(centres[train_mask]).query(centres[folds.test_fold == index])[0].min())
        for index, train_mask in enumerate(folds.train_mask)
    )


def _compute_region_shares(cells: pd.DataFrame, regions: Array) -> Array:
    """Return the share of ``cells`` in the small blocks that each cell's region touches."""
    blocks = compute_cell_keys(cells[["col", "row"]] // _BLOCK_SIZES[-1]).factorize()[0]
    pairs = pd.DataFrame({"region": regions, "block": blocks}).drop_duplicates()
    return np.bincount(pairs["region"], np.bincount(blocks)[pairs["block"]])[regions] / len(cells)


def _sample_test_squares(cells: pd.DataFrame, side: int, buffer_width: int, seed: int) -> Array:
    """Return a mask of the cells in squares sampled from a lattice with space for their buffers."""
    rng, period = np.random.default_rng(seed), side + 2 * buffer_width
    # Centring one square on a scored cell guarantees a test cell, however sparse the cells are.
    cells = cells - cells.iloc[rng.integers(len(cells))] + buffer_width + side // 2
    square_index = np.unique(compute_cell_keys(cells // period), return_inverse=True)[1]
    is_interior = ((cells - buffer_width) % period < side).all(axis=1).to_numpy()
    test_counts, total_counts = np.bincount(square_index, is_interior), np.bincount(square_index)
    order = rng.permutation(np.flatnonzero(test_counts))
    is_needed = test_counts[order].cumsum() - test_counts[order] < _TEST_FRACTION * len(cells)
    leaves_half_for_training = total_counts[order].cumsum() <= len(cells) / 2
    leaves_half_for_training[:1] = True
    return is_interior & np.isin(square_index, order[is_needed & leaves_half_for_training])
