"""Out-of-fold predictions for photos, from which `geoliv.evaluation` calibrates a model."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import ndtri

from geoliv.core.grid import Array
from geoliv.evaluation.applicability import Applicability, fit_applicability
from geoliv.evaluation.intervals import (
    INTERVAL_LEVEL,
    MIN_CALIBRATION_SIZE,
    HeldOutPredictions,
    Intervals,
    compute_coverage,
)
from geoliv.execution.context import ExecutionContext
from geoliv.perception.counters import compute_positive_percent
from geoliv.perception.cross_validation import MIN_TRAINING_SIZE, split_blocks, split_photos
from geoliv.perception.likelihood import fit_posterior
from geoliv.perception.ratings import Judgements
from geoliv.perception.votes import Votes

INTERVAL_Z_SCORE = float(ndtri((1 + INTERVAL_LEVEL) / 2))
"""The half-width of a normal interval at `INTERVAL_LEVEL`, in standard deviations."""

_PAPER_CALIBRATION_SIZE = 200
"""The paper's network is slow to train, so its folds stop after this many held-out photos."""


class PhotoCalibration(NamedTuple):
    """The result of `calibrate_on_photos`."""

    applicability: Applicability
    intervals: Intervals | None
    """None if fewer than `MIN_CALIBRATION_SIZE` photos were held out."""
    metrics: dict[str, Any]
    """The ``held_out`` scheme, the ``flagged`` fraction, and the out-of-fold ``coverage``."""


def calibrate_on_photos(
    judgements: Judgements,
    features: Array,
    coordinates: Array,
    fit_predict: Callable[[Judgements], Array],
    is_paper_recipe: bool,
    context: ExecutionContext,
) -> PhotoCalibration:
    """Calibrate on held-out blocks, or on held-out photos if blocks test under half of them.

    Parameters
    ----------
    judgements, features, coordinates
        The votes or ratings, and each photo's features and position in metres.
    fit_predict
        Trains on a subset of ``judgements``, and scores every photo in the unit of the intervals:
        log-odds for a `LinearScorer` of votes, and otherwise the unit of the model's scores.
    is_paper_recipe
        Whether those scores are the paper's percentages.
    context
        Receives the progress.
    """
    is_judged = judgements.count_by_photo() > 0
    scheme, splits = "places", split_blocks(judgements, coordinates)
    if sum(split.test_mask.sum() for split in splits) < is_judged.sum() / 2:
        scheme, splits = "photos", split_photos(judgements)
    test_fold, predicted = np.full(len(is_judged), -1), np.full(len(is_judged), np.nan)
    with context.track_progress("Calibrating", len(splits)) as advance:
        for fold, (train_mask, test_mask) in enumerate(splits):
            test_fold[test_mask] = fold
            training = judgements.select_photos(train_mask)
            has_enough = is_paper_recipe and np.isfinite(predicted).sum() >= _PAPER_CALIBRATION_SIZE
            if len(training) >= MIN_TRAINING_SIZE and not has_enough:
                predicted[test_mask] = fit_predict(training)[test_mask]
            advance(1)

    dissimilarity = np.full(len(is_judged), np.nan)
    train_masks = np.array([split.train_mask for split in splits])
    applicability, dissimilarity[is_judged] = fit_applicability(
        features[is_judged], test_fold[is_judged], train_masks[:, is_judged]
    )
    is_tested, intervals, coverage = is_judged & np.isfinite(predicted), None, None
    if is_tested.sum() >= MIN_CALIBRATION_SIZE:
        if isinstance(judgements, Votes) and not is_paper_recipe:
            test_votes = judgements.select_photos(is_tested)
            intervals = _fit_log_odds_intervals(test_votes, np.nan_to_num(predicted))
        else:
            observed = (
                compute_positive_percent(judgements)
                if isinstance(judgements, Votes)
                else judgements.values
            )
            groups = np.arange(len(observed))
            held_out = HeldOutPredictions(observed, predicted, dissimilarity, groups)
            intervals = Intervals.fit(held_out.select(is_tested))
            coverage = compute_coverage(held_out.select(is_tested), test_fold[is_tested])
    flagged = float(np.mean(dissimilarity[test_fold >= 0] > 1))
    metrics = {"held_out": scheme, "flagged": flagged, "coverage": coverage}
    return PhotoCalibration(applicability, intervals, metrics)


def _fit_log_odds_intervals(votes: Votes, predicted: Array) -> Intervals:
    """Return normal intervals around the log-odds ``predicted``.

    A photo's few ``votes`` don't determine its residual, but all votes together determine the
    standard deviation of the residuals.
    """
    photo_effect = sparse.eye_array(votes.n_photos, format="csr")
    residual_std = float(fit_posterior(votes, [photo_effect], predicted).spreads[0])
    return Intervals(
        below=INTERVAL_Z_SCORE,
        above=INTERVAL_Z_SCORE,
        error_slope=0,
        error_intercept=residual_std,
        least_error=residual_std,
        lowest=None,
        highest=None,
    )
