"""Nested cross-validation of an `Ensemble`: inner folds select its penalties and its weights."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched, product
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy  # Imports the slow `optimize` submodule lazily.

from geoliv.core.grid import Array
from geoliv.estimators.ensemble import Ensemble, Member, find_complete_rows
from geoliv.estimators.learners import Learner
from geoliv.estimators.outliers import find_outliers
from geoliv.estimators.target_transform import TargetTransform, fit_target_transform
from geoliv.evaluation.folds import MIN_TRAINING_CELLS, Folds
from geoliv.execution.context import ExecutionContext
from geoliv.features.matrix import FeatureMatrix

_MAX_WEIGHTING_ROWS = 100_000


class _TrainingSet(NamedTuple):
    mask: Array
    """The training cells, without their outliers."""
    transform: TargetTransform
    """Fitted on the rows of ``mask`` alone."""


class _InnerSplit(NamedTuple):
    train_mask: Array
    validation_rows: Array
    outer_folds: Array
    """For each of ``validation_rows``, the outer fold whose selection it serves."""


@dataclass(frozen=True)
class Stacker:
    """The scored cells, and the learners whose regressions an ensemble combines."""

    features: FeatureMatrix
    targets: pd.DataFrame
    """As for `find_outliers`."""
    learners: Sequence[Learner]

    @property
    def observed(self) -> Array:
        """The score of each cell."""
        return np.asarray(self.targets["observed"], float)

    def fit_ensembles(self, folds: Folds, context: ExecutionContext) -> list[Ensemble]:
        """Return one ensemble for each of ``folds``, and then one that is fitted on every cell.

        Everything in a fold's ensemble depends on that fold's training cells alone. The final
        ensemble selects on the inner folds of all folds. ``context`` must run jobs locally.
        """
        splits = _list_inner_splits(folds)
        candidates = self._predict_inner_splits(splits, context)
        no_rows = np.empty(0, int)
        rows = np.concatenate([no_rows, *(split.validation_rows for split in splits)])
        outer_folds = np.concatenate([no_rows, *(split.outer_folds for split in splits)])
        training_sets = [
            self._build_training_set(mask)
            for mask in [*folds.train_mask, np.ones(len(self.observed), bool)]
        ]
        is_inner = [*(outer_folds == fold for fold in range(len(folds))), True]
        selections = [
            inner & mask[rows] for inner, (mask, _) in zip(is_inner, training_sets, strict=True)
        ]

        def fit_member(job: tuple[int, int]) -> tuple[Member | None, Array]:
            """Return the best candidate, and its transformed predictions on the inner folds."""
            fold, learner_index = job
            learner, (mask, transform) = self.learners[learner_index], training_sets[fold]
            predicted = transform.apply(candidates[learner_index][selections[fold]])
            targets = transform.apply(self.observed)
            errors = np.nansum((predicted - targets[rows[selections[fold]], None]) ** 2, axis=0)
            best = int(errors.argmin()) if errors.any() else learner.default_candidate
            train_rows = self._find_rows(learner, mask)
            if len(train_rows) < MIN_TRAINING_CELLS:
                return None, predicted[:, best]
            regressor = learner.fit_candidate(self.features, train_rows, targets[train_rows], best)
            return Member(learner.name, learner.sources, regressor), predicted[:, best]

        jobs = list(product(range(len(training_sets)), range(len(self.learners))))
        fits = batched(
            context.map(fit_member, jobs, "Fitting folds"), len(self.learners), strict=True
        )
        return [
            self._weight_members(fold_fits, rows[selection], transform)
            for fold_fits, selection, (_, transform) in zip(
                fits, selections, training_sets, strict=True
            )
        ]

    def _build_training_set(self, mask: Array) -> _TrainingSet:
        inlier_mask = mask.copy()
        inlier_mask[mask] = ~find_outliers(self.targets[mask])
        return _TrainingSet(inlier_mask, fit_target_transform(self.observed[inlier_mask]))

    def _find_rows(self, learner: Learner, mask: Array) -> Array:
        return np.flatnonzero(mask & find_complete_rows(self.features, learner.sources))

    def _predict_inner_splits(
        self, splits: Sequence[_InnerSplit], context: ExecutionContext
    ) -> list[Array]:
        """Return each learner's ``(validation row, candidate)`` scores, over all ``splits``."""
        training_sets = [self._build_training_set(split.train_mask) for split in splits]

        def predict_split(job: tuple[Learner, int]) -> Array:
            learner, index = job
            (mask, transform), rows = training_sets[index], splits[index].validation_rows
            predicted = np.full((len(rows), learner.candidate_count), np.nan)
            train_rows = self._find_rows(learner, mask)
            is_complete = find_complete_rows(self.features, learner.sources)[rows]
            if len(train_rows) >= MIN_TRAINING_CELLS and is_complete.any():
                targets = transform.apply(self.observed[train_rows])
                predicted[is_complete] = learner.predict_candidates(
                    self.features, train_rows, targets, rows[is_complete]
                )
            return transform.invert(predicted)

        jobs = list(product(self.learners, range(len(splits))))
        results = iter(context.map(predict_split, jobs, "Fitting inner folds"))
        return [
            np.vstack([np.empty((0, learner.candidate_count)), *(next(results) for _ in splits)])
            for learner in self.learners
        ]

    def _weight_members(
        self, fits: Sequence[tuple[Member | None, Array]], rows: Array, transform: TargetTransform
    ) -> Ensemble:
        """Combine the members in ``fits``, given their inner-fold predictions of ``rows``."""
        members = [member for member, _ in fits if member]
        predicted = np.column_stack([values for _, values in fits])[:, [bool(m) for m, _ in fits]]
        targets = transform.apply(self.observed[rows])
        weights = np.zeros((2 ** len(self.features), len(members)))
        for subset, subset_weights in enumerate(weights):
            sources = {name for bit, name in enumerate(self.features) if subset >> bit & 1}
            usable = np.flatnonzero([sources.issuperset(member.sources) for member in members])
            subset_weights[usable] = fit_weights(predicted[:, usable], targets)
        return Ensemble(self.features.feature_counts, members, weights, transform)


def fit_weights(predicted: Array, targets: Array) -> Array:
    """Return the least-squares weight of each column of ``predicted``, from 0 to 1.

    The weights sum to at least 1, since each member is already regularised, and to more where
    the members explain separate parts of the centred ``targets``. Rows with a NaN are ignored. If
    too few remain, the weights are equal.
    """
    rows = np.flatnonzero(np.isfinite(predicted).all(axis=1))
    rows = rows[:: len(rows) // _MAX_WEIGHTING_ROWS + 1]
    weights = np.zeros(predicted.shape[1])
    if len(weights) > 1 and len(rows) >= MIN_TRAINING_CELLS:
        norm = np.linalg.norm(targets[rows]) or 1  # The solver's tolerance is absolute.
        system = predicted[rows] / norm, targets[rows] / norm
        weights = scipy.optimize.lsq_linear(*system, bounds=(0, 1), method="bvls").x.round(6)
    if not weights.any():
        return np.ones(len(weights)) / len(weights)
    return np.asarray(weights / min(1, weights.sum()))


def _list_inner_splits(folds: Folds) -> list[_InnerSplit]:
    """Return the splits that hold out two of ``folds``. Each fold is in at most four.

    A model that is trained without two folds serves each as an inner fold of the other, which
    halves the number of fits.
    """
    pairs = {
        (min(fold, other), max(fold, other))
        for fold, offset in product(range(len(folds)), (1, 2))
        if (other := (fold + offset) % len(folds)) != fold
    }
    splits = []
    for first, second in sorted(pairs):
        train_mask = folds.train_mask[first] & folds.train_mask[second]
        rows = [
            np.flatnonzero((folds.test_fold == inner) & folds.train_mask[outer])
            for outer, inner in ((first, second), (second, first))
        ]
        if train_mask.sum() >= MIN_TRAINING_CELLS:
            outer_folds = np.repeat([first, second], [len(part) for part in rows])
            splits.append(_InnerSplit(train_mask, np.concatenate(rows), outer_folds))
    return splits
