"""Supports: the inputs that a cell really has, which determine the width of its interval.

Scored cells often have better inputs than the rest of the map; for example, each has a photo. The
weaker supports are therefore calibrated by predicting test cells again with inputs withheld.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from geoliv.core.grid import PATCH_RADIUS, Array
from geoliv.evaluation.intervals import (
    MIN_CALIBRATION_SIZE,
    UNTESTED_SUPPORT,
    HeldOutPredictions,
    Intervals,
)
from geoliv.features.matrix import FeatureMatrix
from geoliv.features.photos.source import PhotoSource, withhold_photos

_RING_COUNT = PATCH_RADIUS + 1
_SUFFICIENT_GROUP_COUNT = 200
"""With this many independent scores that have a support, no inputs are withheld to simulate it."""
_MAX_SIMULATED_CELLS = 2000


class Support(NamedTuple):
    """The inputs of a cell."""

    missing_sources: tuple[str, ...] = ()
    photo_distance: int = 0
    """The Chebyshev distance in cells to the nearest photo; 0 if photos aren't used."""

    @property
    def name(self) -> str:
        """The serialised key, such as ``complete`` or ``no_imagery+photos_3x3``."""
        side = 2 * self.photo_distance + 1
        parts = [f"no_{name}" for name in self.missing_sources]
        return "+".join(parts + [f"photos_{side}x{side}"] * (side > 1)) or "complete"


@dataclass(frozen=True)
class SupportSamples:
    """The held-out predictions of the same test cells under each support."""

    actual: HeldOutPredictions
    """With the inputs that each cell has."""
    actual_masks: dict[Support, Array]
    """The cells that have each support."""
    samples: dict[Support, HeldOutPredictions]
    """``predicted`` is NaN for a cell that is not in the support's sample."""

    def fit_intervals(self, selection: Array) -> Intervals:
        """Calibrate every support on the test cells in the mask ``selection``.

        A support with too few scores takes the margins of the next weaker photo support, or else
        those of predictions that are independent of the scores.
        """
        actual = self.actual.select(selection)
        intervals, margins = Intervals.fit(actual), {}
        min_group_count = min(MIN_CALIBRATION_SIZE, len(np.unique(actual.groups)))
        for support, sample in self.samples.items():
            sample = sample.select(selection & np.isfinite(sample.predicted))
            if len(np.unique(sample.groups)) >= min_group_count:
                margins[support] = intervals.fit_margins(sample)
        shuffled = actual._replace(predicted=np.random.default_rng(0).permutation(actual.predicted))
        by_name = {UNTESTED_SUPPORT: intervals.fit_margins(shuffled)}
        for support in self.samples:
            for other in margins:  # `list_supports` orders the photo supports from strong to weak.
                if other == support or _differs_by_photos(support, other):
                    by_name.setdefault(support.name, margins[other])
        return intervals.model_copy(update={"support_margins": by_name})

    def evaluate_intervals(self, intervals: Intervals, test_fold: Array) -> dict[str, Any]:
        """Return the entry ``intervals`` of ``metrics.json``.

        Coverage is measured on each of ``test_fold`` with intervals from the other folds.
        """
        masks = np.unique(test_fold)[:, None] == test_fold
        fits = [(mask, self.fit_intervals(~mask)) for mask in masks if not mask.all()]
        actual_values, by_support = np.full((3, len(test_fold)), np.nan), {}
        for support, sample in self.samples.items():
            observed, predicted, dissimilarity, _ = sample
            lower, upper = intervals(predicted, dissimilarity, support.name)
            values = np.stack([predicted - lower, upper - predicted, np.full(len(lower), np.nan)])
            for mask, fit in fits:
                lower, upper = fit(predicted[mask], dissimilarity[mask], support.name)
                values[2, mask] = (lower <= observed[mask]) & (observed[mask] <= upper)
            if (rows := np.isfinite(predicted)).any():
                by_support[support.name] = _summarise(values[:, rows]) | {"n": int(rows.sum())}
            if (actual := self.actual_masks.get(support)) is not None:
                actual_values[:, actual] = values[:, actual]
        return {"level": intervals.level, **_summarise(actual_values), "by_support": by_support}


@dataclass(frozen=True)
class HeldOutInputs:
    """What is required to predict the test cells again. Arrays have one row per test cell."""

    features: FeatureMatrix
    """The features of all scored cells."""
    feature_rows: Array
    """The index in ``features`` of each test cell."""
    view_counts: Array | None
    """The result of `count_views`, or None without photos."""
    dissimilarities: Mapping[str, Array]
    """By source."""
    test_fold: Array
    """Indices into ``fold_predictors``."""
    fold_predictors: Sequence[Callable[[Array], Array] | None]

    def sample_supports(self, actual: HeldOutPredictions) -> SupportSamples:
        """Extend the ``actual`` held-out predictions to every support of the model."""
        names, cell_count = list(self.features), len(self.feature_rows)
        missing = encode_missing_sources(self.features)[self.feature_rows]
        actual_masks = dict(group_by_support(names, missing, self.view_counts))
        candidates = np.sort(
            np.random.default_rng(0).permutation(cell_count)[:_MAX_SIMULATED_CELLS]
        )
        samples = {}
        for support in dict.fromkeys([*list_supports(names), *actual_masks]):
            has_support = actual_masks.get(support, np.zeros(cell_count, bool))
            predicted = np.where(has_support, actual.predicted, np.nan)
            if len(np.unique(actual.groups[has_support])) < _SUFFICIENT_GROUP_COUNT:
                others = candidates[~has_support[candidates]]
                for fold, predictor in enumerate(self.fold_predictors):
                    if predictor and len(rows := others[self.test_fold[others] == fold]):
                        predicted[rows] = self._predict_with_support(predictor, rows, support)
            remaining = [
                v for k, v in self.dissimilarities.items() if k not in support.missing_sources
            ]
            dissimilarity = np.fmax.reduce([np.zeros(cell_count), *remaining])
            samples[support] = actual._replace(predicted=predicted, dissimilarity=dissimilarity)
        return SupportSamples(actual, actual_masks, samples)

    def _predict_with_support(
        self, predictor: Callable[[Array], Array], rows: Array, support: Support
    ) -> Array:
        """Predict test cells reduced to ``support``; NaN for those that have less than that."""
        array = self.features.array[self.feature_rows[rows]]
        features = FeatureMatrix(array, self.features.feature_counts)
        if self.view_counts is not None and PhotoSource.name not in support.missing_sources:
            photos = features[PhotoSource.name]
            photos[:] = withhold_photos(photos, self.view_counts[rows], support.photo_distance)
        for name in support.missing_sources:
            features[name][:] = np.nan
        valid = np.sum(~features.compute_availability(), axis=0) == len(support.missing_sources)
        predicted = np.full(len(rows), np.nan)
        if valid.any():
            predicted[valid] = np.ravel(predictor(array[valid]))
        return predicted


def list_supports(source_names: Sequence[str]) -> list[Support]:
    """List the supports to calibrate: up to two of ``source_names`` are missing, or all but one."""
    count, supports = len(source_names), []
    for missing_count in sorted({*range(min(3, count)), count - 1}):
        for missing in combinations(source_names, missing_count):
            has_photos = PhotoSource.name in source_names and PhotoSource.name not in missing
            supports += [Support(missing, d) for d in range(_RING_COUNT if has_photos else 1)]
    return supports


def encode_missing_sources(features: FeatureMatrix) -> Array:
    """Return a bit mask for each row of ``features``, whose bit i is set if source i is missing."""
    return np.asarray(2 ** np.arange(len(features)) @ ~features.compute_availability())


def group_by_support(
    source_names: Sequence[str], missing: Array, view_counts: Array | None
) -> Iterator[tuple[Support, Array]]:
    """Yield each support that occurs, with the mask of its cells.

    Parameters
    ----------
    source_names, missing
        The sources in column order, and the `encode_missing_sources` of the cells.
    view_counts
        The `count_views` of the cells, or None without photos.
    """
    codes = missing * _RING_COUNT + (0 if view_counts is None else (view_counts > 0).argmax(axis=1))
    for code in np.unique(codes):
        bits, distance = divmod(int(code), _RING_COUNT)
        names = tuple(name for index, name in enumerate(source_names) if bits >> index & 1)
        yield Support(names, distance), codes == code


def _differs_by_photos(support: Support, weaker: Support) -> bool:
    """Return whether ``weaker`` is ``support`` with more distant photos, or with none."""
    if weaker.missing_sources == support.missing_sources:
        return weaker.photo_distance > support.photo_distance
    return {*weaker.missing_sources} == {*support.missing_sources, PhotoSource.name}


def _summarise(values: Array) -> dict[str, Any]:
    below, above, coverage = values.mean(axis=1).tolist()
    return {"below": below, "above": above, "coverage": None if np.isnan(coverage) else coverage}
