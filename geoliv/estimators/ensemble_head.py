"""The default head: ridge regressions and gradient-boosted trees, weighted on inner folds."""

import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from geoliv.core.errors import InputError
from geoliv.core.grid import Array
from geoliv.estimators.boosting import TREE_SETTINGS
from geoliv.estimators.ensemble import Ensemble, compute_subset_indices, find_complete_rows
from geoliv.estimators.ensemble_export import export_ensemble
from geoliv.estimators.head import FitResult, Head, TrainingInputs
from geoliv.estimators.learners import Learner, RidgeLearner, TreeLearner
from geoliv.estimators.ridge import STRENGTHS, Ridge
from geoliv.estimators.stacking import Stacker
from geoliv.evaluation.folds import Folds
from geoliv.evaluation.metrics import compute_kendall_tau
from geoliv.execution.cache import compute_cache_key
from geoliv.execution.context import ExecutionContext
from geoliv.execution.executor import Executor
from geoliv.features.matrix import FeatureMatrix

_MAX_TREE_FEATURES = 600
"""A wider source gets no trees, whose cost is proportional to the feature count."""
_MAX_SOURCE_COUNT = 10
"""Each subset of the sources has its own weights, so their number grows exponentially."""


class EnsembleHead(Head):
    """`fit_ensemble`, with trees on the sources that have no encoder."""

    name = "ensemble"

    def compute_cache_key(self) -> str:
        """Return a key of the fixed settings. The training data determine all others."""
        return compute_cache_key(self.name, STRENGTHS, TREE_SETTINGS)

    def fit(self, inputs: TrainingInputs, context: ExecutionContext) -> FitResult:
        """Cross-validate the ensemble, and fit it on every cell."""
        features, sources = inputs.features.compute_matrix(context), inputs.features.sources
        nuisances = {
            name: directions
            for name, source in sources.items()
            if (directions := source.compute_nuisance_directions(inputs.features.cells, context))
            is not None
        }
        tabular = [name for name, source in sources.items() if not source.get_encoders()]
        return fit_ensemble(features, inputs.targets, inputs.folds, context, tabular, nuisances)


def fit_ensemble(
    features: FeatureMatrix,
    targets: pd.DataFrame,
    folds: Folds,
    context: ExecutionContext,
    tabular_sources: Collection[str] = (),
    nuisances: Mapping[str, Array] | None = None,
) -> FitResult:
    """Cross-validate an ensemble of regressions on the sources, and fit it on every cell.

    Parameters
    ----------
    features, folds
        The features and the split of the scored cells.
    targets
        As for `find_outliers`. A fit leaves out the outliers among its own training cells.
    context
        Gives the number of local threads, which affects no value.
    tabular_sources
        The sources that get gradient-boosted trees beside their ridge regression.
    nuisances
        By source, ``(direction, feature)`` changes of its features that shouldn't change a score.

    Raises
    ------
    InputError
        If no source has enough training cells, or there are more than 10 sources.
    """
    # Jobs share the feature matrix, which is too large to send to a cluster.
    context = replace(context, executor=Executor(context.executor.workers))
    observed = targets["observed"].to_numpy(float)
    learners = _list_learners(features, folds, tabular_sources, nuisances or {})
    stacker = Stacker(features, targets, learners)
    # scikit-learn swaps the global warning filters during a fit, which threads can leave changed.
    with warnings.catch_warnings():
        *fold_ensembles, ensemble = stacker.fit_ensembles(folds, context)

    subsets = compute_subset_indices(features)
    member_predictions = context.map(lambda e: e.predict_members(features), fold_ensembles, "")
    fold_fits = list(zip(fold_ensembles, member_predictions, strict=True))
    predictions = np.stack([fit.combine_members(values, subsets) for fit, values in fold_fits])

    details: dict[str, Any] = {
        "settings": _describe_settings(ensemble),
        "flight_penalty": bool(nuisances),
    }
    if len(features) > 1:
        details["source_gains"] = {
            name: {
                "alone": _compute_tau(fold_fits, subsets & (1 << bit), observed, folds),
                "without": _compute_tau(fold_fits, subsets & ~(1 << bit), observed, folds),
            }
            for bit, name in enumerate(features)
        }
    graph = export_ensemble(ensemble)
    return FitResult(graph, predictions, features, details, fold_predictors=fold_ensembles)


def _list_learners(
    features: FeatureMatrix,
    folds: Folds,
    tabular_sources: Collection[str],
    nuisances: Mapping[str, Array],
) -> list[Learner]:
    """Return the learners whose sources have enough training cells in every fold."""
    if len(features) > _MAX_SOURCE_COUNT:
        raise InputError(
            f"There are {len(features)} feature sources; the default head takes at most "
            f"{_MAX_SOURCE_COUNT}. Merge some of those in `sources=`, or pass another `head=`."
        )
    narrow = [n for n in tabular_sources if features.feature_counts[n] <= _MAX_TREE_FEATURES]
    candidates: list[Learner] = [RidgeLearner((name,), nuisances.get(name)) for name in features]
    candidates += [TreeLearner((name,)) for name in narrow]
    if len(narrow) > 1:  # For interactions between the sources.
        candidates.append(TreeLearner(tuple(narrow)))
    learners, errors = [], []
    for learner in candidates:
        try:
            folds.select(find_complete_rows(features, learner.sources))
            learners.append(learner)
        except InputError as error:
            errors.append(error)
    if not learners:
        raise errors[0]
    return learners


def _describe_settings(ensemble: Ensemble) -> dict[str, Any]:
    """Return the ridge strengths, and the members' weights for a cell that has every source."""
    settings = {
        f"ridge_strength_{member.sources[0]}": member.regressor.strength
        for member in ensemble.members
        if isinstance(member.regressor, Ridge)
    }
    if len(ensemble.members) > 1:
        for member, weight in zip(ensemble.members, ensemble.weights[-1], strict=True):
            settings[f"weight_{member.name}"] = round(float(weight), 3)
    if not ensemble.transform.is_linear:
        settings["arcsinh_centre"] = ensemble.transform.centre
        settings["arcsinh_scale"] = ensemble.transform.scale
    return settings


def _compute_tau(
    fold_fits: Sequence[tuple[Ensemble, Array]], subsets: Array, observed: Array, folds: Folds
) -> float | None:
    """Return the held-out Kendall's tau when each cell is limited to its sources in ``subsets``."""
    held_out = np.full(len(observed), np.nan)
    for fold, (ensemble, member_predictions) in enumerate(fold_fits):
        is_test = folds.test_fold == fold
        held_out[is_test] = ensemble.combine_members(member_predictions[is_test], subsets[is_test])
    is_tested = np.isfinite(held_out)
    tau = compute_kendall_tau(observed[is_tested], held_out[is_tested])
    return tau if np.isfinite(tau) else None
