import numpy as np
import pytest
from scipy.spatial.distance import cdist

from geoliv.perception.cross_validation import (
    Fold,
    build_photo_folds,
    build_vote_folds,
    compute_pooled_metrics,
    predict_baseline,
    split_blocks,
    split_photos,
)
from geoliv.perception.linear_fitting import fit_linear_scorer
from geoliv.perception.ratings import Ratings, simulate_votes
from geoliv.perception.votes import Votes

RNG = np.random.default_rng(0)
COORDINATES, FEATURES = RNG.uniform(0, 6000, (300, 2)), RNG.normal(size=(300, 100))
RANDOM_RATINGS = Ratings(RNG.normal(size=300))
VOTES = simulate_votes(RANDOM_RATINGS, 40, RNG)


def list_pairs(votes):
    return set(map(frozenset, zip(votes.left, votes.right, strict=True)))


def test_each_vote_is_tested_once_and_its_pair_never_trains():
    folds = build_vote_folds(VOTES)
    assert sum(len(test) for _, test in folds) == len(VOTES)
    assert all(list_pairs(train).isdisjoint(list_pairs(test)) for train, test in folds)


@pytest.mark.parametrize("judgements", [VOTES, RANDOM_RATINGS])
def test_photo_and_block_folds_separate_training_from_test_photos(judgements):
    for folds, min_distance in (
        (build_photo_folds(judgements, split_photos(judgements)), 0),
        (build_photo_folds(judgements, split_blocks(judgements, COORDINATES)), 400),
    ):
        assert len(folds) == 5
        for train, test in folds:
            assert (
                cdist(
                    COORDINATES[train.count_by_photo() > 0], COORDINATES[test.count_by_photo() > 0]
                ).min()
                > min_distance
            )


def test_random_targets_are_predictable_only_in_vote_folds():
    def compute_accuracies(folds):
        model = [
            fit_linear_scorer(FEATURES, train).predict_preferences(FEATURES, test)
            for train, test in folds
        ]
        baseline = [predict_baseline(fold, COORDINATES) for fold in folds]
        return [
            compute_pooled_metrics(folds, predictions)["accuracy"]
            for predictions in (model, baseline)
        ]

    assert compute_accuracies(build_vote_folds(VOTES))[1] > 0.8
    photo_folds = build_photo_folds(VOTES, split_photos(VOTES))
    assert compute_accuracies(photo_folds) == pytest.approx([0.5, 0.5], abs=0.07)


def test_accuracy_matches_worked_example():
    test = Votes(np.zeros(5, int), np.ones(5, int), np.array([1, 2, 1, 0, 2]), 2)
    result = compute_pooled_metrics([Fold(test, test)], [np.array([2, -1, -3, 5, 0.0])])
    assert result == {"accuracy": 2.5 / 4, "n": 4}


def test_rating_baseline_interpolates_or_uses_the_mean():
    coordinates = np.array([[0, 0], [300, 0], [100, 0], [0, 0], [np.nan, np.nan]])
    ratings, test = Ratings(np.array([0, 10, 1, 1, 1.0])), np.arange(5) > 1
    predicted = predict_baseline(
        Fold(ratings.select_photos(~test), ratings.select_photos(test)), coordinates
    )
    np.testing.assert_allclose(predicted, [2, 0, 5], atol=0.001)
