"""Folds of votes, photos and spatial blocks; their metrics; and a baseline that uses no pixels."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from geoliv.core.grid import Array, compute_cell_keys
from geoliv.evaluation.folds import assign_folds, choose_block_size, compute_training_mask
from geoliv.evaluation.metrics import compute_metrics, interpolate_idw
from geoliv.perception.ranking import fit_bradley_terry
from geoliv.perception.ratings import Judgements, Ratings
from geoliv.perception.votes import EQUAL, LEFT, Votes

FOLD_COUNT = 5
MIN_TRAINING_SIZE = 10
"""The minimum number of votes or ratings to train on."""

_CELL_SIZE = 100
"""In metres."""


class Fold(NamedTuple):
    """The judgements that train and test one fold."""

    train: Judgements
    test: Judgements


class PhotoSplit(NamedTuple):
    """Boolean masks of the photos that train and test one fold."""

    train_mask: Array
    test_mask: Array


def assign_random_folds(group_keys: Array) -> Array:
    """Return a seeded fold index for each item. Items with equal ``group_keys`` share a fold."""
    unique_keys, group_indices = np.unique(group_keys, return_inverse=True)
    return np.random.default_rng(0).permutation(len(unique_keys))[group_indices] % FOLD_COUNT


def build_vote_folds(votes: Votes) -> list[Fold]:
    """Split ``votes`` at random. All votes on one pair of photos share a fold."""
    low, high = np.sort([votes.left, votes.right], axis=0).astype(np.int64)
    test_fold = assign_random_folds(low * votes.n_photos + high)
    test_masks = test_fold == np.arange(FOLD_COUNT)[:, None]
    return _drop_small_folds([Fold(votes.select(~m), votes.select(m)) for m in test_masks])


def build_photo_folds(judgements: Judgements, splits: Sequence[PhotoSplit]) -> list[Fold]:
    """Apply ``splits`` to ``judgements``. A vote trains or tests only if both its photos do."""
    select = judgements.select_photos
    return _drop_small_folds([Fold(select(train), select(test)) for train, test in splits])


def split_photos(judgements: Judgements, labels: pd.Series | None = None) -> list[PhotoSplit]:
    """Split the photos of ``judgements`` by ``labels`` or at random. Unlabelled ones only train."""
    if labels is None:
        test_fold = assign_random_folds(np.arange(len(judgements.count_by_photo())))
    else:
        test_fold = labels.factorize()[0]
    return [PhotoSplit(test_fold != fold, test_fold == fold) for fold in range(test_fold.max() + 1)]


def split_blocks(judgements: Judgements, coordinates: Array) -> list[PhotoSplit]:
    """Split the photos of ``judgements`` by square blocks of their ``coordinates`` in metres.

    A photo doesn't train a fold if it has no coordinates, or lies within 400 m of a test photo.
    """
    is_used = np.isfinite(coordinates).all(axis=1) & (judgements.count_by_photo() > 0)
    if not is_used.any():
        return []
    cell_indices = (coordinates[is_used] // _CELL_SIZE).astype(np.int64)
    cells = pd.DataFrame(cell_indices, columns=["col", "row"])
    block_keys = compute_cell_keys(cells // choose_block_size(cells, 2 * FOLD_COUNT))
    test_fold = assign_folds(block_keys.to_numpy(), FOLD_COUNT, seed=0)
    splits = []
    for fold in np.unique(test_fold):
        train_mask, test_mask = is_used.copy(), is_used.copy()
        train_mask[is_used] = compute_training_mask(cells, test_fold == fold)
        test_mask[is_used] = test_fold == fold
        if len(judgements.select_photos(train_mask)) >= MIN_TRAINING_SIZE:
            splits.append(PhotoSplit(train_mask, test_mask))
    return splits


def predict_baseline(fold: Fold, coordinates: Array) -> Array:
    """Predict the test judgements of ``fold`` from its training judgements and ``coordinates``.

    Votes get score differences from `fit_bradley_terry`. Ratings get an inverse-distance
    interpolation, or the training mean for a photo without coordinates.
    """
    if isinstance(fold.train, Votes) and isinstance(fold.test, Votes):
        return fold.test.compute_differences(fit_bradley_terry(fold.train, coordinates).score)
    assert isinstance(fold.train, Ratings)
    ratings, is_located = fold.train.values, np.isfinite(coordinates).all(axis=1)
    test_mask = fold.test.count_by_photo() > 0
    sources, targets = is_located & np.isfinite(ratings), is_located & test_mask
    predicted = np.full(len(ratings), np.nanmean(ratings))
    if sources.any() and targets.any():
        # A z offset of 1 m keeps the weight of a coincident training photo finite.
        xyz = np.column_stack([coordinates, test_mask])
        predicted[targets] = interpolate_idw(xyz[sources], ratings[sources], xyz[targets])
    return predicted[test_mask]


def compute_pooled_metrics(folds: Sequence[Fold], predictions: Sequence[Array]) -> dict[str, Any]:
    """Compare each fold's ``predictions`` with its test judgements, pooled over ``folds``.

    Returns
    -------
    dict
        ``kendall_tau``, ``rmse`` and ``n`` for ratings. ``accuracy`` and ``n`` for votes, where
        ties are excluded and a predicted preference of 0 counts as half correct.
    """
    predicted, tests = np.concatenate(predictions), [fold.test for fold in folds]
    if ratings := [
        test.values[test.count_by_photo() > 0] for test in tests if isinstance(test, Ratings)
    ]:
        metrics = compute_metrics(np.concatenate(ratings), predicted)
        return {name: metrics[name] for name in ("kendall_tau", "rmse", "n")}
    codes = np.concatenate([test.code for test in tests if isinstance(test, Votes)])
    agreement = (np.sign(predicted.round(9)) * np.where(codes == LEFT, 1, -1))[codes != EQUAL]
    accuracy = float(agreement.mean() + 1) / 2 if len(agreement) else None
    return {"accuracy": accuracy, "n": len(agreement)}


def _drop_small_folds(folds: list[Fold]) -> list[Fold]:
    return [fold for fold in folds if len(fold.train) >= MIN_TRAINING_SIZE and len(fold.test)]
