"""Fitting of the default linear head to votes or ratings, on frozen features."""

import numpy as np
from scipy import sparse

from geoliv.core.grid import Array
from geoliv.estimators.ridge import STRENGTHS, fit_ridge
from geoliv.perception.cross_validation import FOLD_COUNT, assign_random_folds
from geoliv.perception.heads import LinearScorer, compute_standardisation
from geoliv.perception.likelihood import fit_posterior
from geoliv.perception.ratings import Judgements, Ratings
from geoliv.perception.votes import Votes


def fit_linear_scorer(features: Array, judgements: Judgements) -> LinearScorer:
    """Fit a head on the photos' ``features``. Only ``judgements`` determine its regularisation."""
    is_judged = judgements.count_by_photo() > 0
    if isinstance(judgements, Ratings):
        return _fit_to_ratings(features[is_judged], judgements.values[is_judged])
    votes = judgements.reindex_photos(is_judged.cumsum() - 1, int(is_judged.sum()))
    return _fit_to_votes(features[is_judged], votes)


def _fit_to_votes(features: Array, votes: Votes) -> LinearScorer:
    mean, std = compute_standardisation(features)
    scale = 1 / (std * np.sqrt(len(std)))
    # A per-photo random effect absorbs the residual. Without it, a photo with 100 votes would
    # count as 100 independent examples.
    photo_effect = sparse.eye_array(len(features), format="csr")
    posterior = fit_posterior(votes, [(features - mean) * scale, photo_effect])
    weights = posterior.weights[0] * scale
    return LinearScorer(weights.astype(np.float32), float(-mean @ weights), posterior.margin)


def _fit_to_ratings(features: Array, ratings: Array) -> LinearScorer:
    inner_folds = assign_random_folds(np.arange(len(ratings)))
    squared_errors = np.zeros(len(STRENGTHS))
    for held_out in inner_folds == np.arange(FOLD_COUNT)[:, None]:
        ridges = fit_ridge(features[~held_out], ratings[~held_out], STRENGTHS)
        residuals = np.array([ridge(features[held_out]) for ridge in ridges]) - ratings[held_out]
        squared_errors += np.sum(residuals**2, axis=1)
    (best,) = fit_ridge(features, ratings, [STRENGTHS[squared_errors.argmin()]])
    bias = float(best.intercept - best.centre @ best.weights)
    return LinearScorer(best.weights, bias, np.nan, *best.limits)
