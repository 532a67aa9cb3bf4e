import json
import re

import numpy as np
import pytest

from geoliv.config import SplitSpec
from geoliv.evaluation.calibration import calibrate_predictions
from geoliv.evaluation.folds import build_block_folds
from geoliv.features.matrix import FeatureMatrix
from tests.evaluation.test_score_groups import GRID, generate_districts


@pytest.fixture(scope="module")
def noise_calibration():
    """Scores of 52 districts of pure noise, and the calibration of a head without skill."""
    rng, scores = np.random.default_rng(0), generate_districts()[1].sample(1500, random_state=0)
    folds = build_block_folds(scores, GRID, SplitSpec())
    features = FeatureMatrix(rng.normal(size=(1500, 2)).astype("f4"), {"imagery": 2})
    predictions = np.tile(0.1 * features.array[:, 0], (5, 1))
    return scores["observed"], calibrate_predictions(GRID, scores, folds, features, predictions)


def test_filled_has_no_skill_on_noise_districts(noise_calibration):
    metrics = noise_calibration[1].metrics
    assert metrics["independent_scores"] == noise_calibration[0].nunique()
    assert metrics["filled"]["kendall_tau"] < 0.1
    assert metrics["baselines"]["interpolation"]["kendall_tau"] < 0.1


def test_card_fields_hold_no_known_score(noise_calibration):
    observed, (metrics, intervals, _) = noise_calibration
    text = json.dumps([metrics, intervals.model_dump()])
    numbers = np.array(re.findall(r"-?\d+\.\d+", text), float)
    assert np.abs(numbers[:, None] - observed.unique()).min() > 1e-6
