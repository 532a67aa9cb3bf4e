"""Protection of the evaluation against covariates that reveal the scores."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np
import pandas as pd

from geoliv.config import ScoresSpec
from geoliv.core.errors import InputError, format_list
from geoliv.core.grid import Array
from geoliv.evaluation.folds import Folds
from geoliv.features.covariates.source import CellValues
from geoliv.spatial.tables import normalise_column_name

_MAX_CORRELATION = 0.97
"""A copy of the scores reaches this with noise of up to a quarter of their standard deviation."""
_MIN_SCORE_COUNT = 10
"""Fewer independent scores than this may correlate that strongly by chance."""
_MIN_SCORES_PER_CATEGORY = 5


def validate_covariates(
    covariates: Sequence[CellValues], scores: pd.DataFrame, spec: ScoresSpec
) -> None:
    """Raise `InputError` if any of ``covariates`` is the target, or a transformed or noisy copy.

    Parameters
    ----------
    covariates
        The values in the cells of ``scores``.
    scores
        The ``observed`` score of each cell, and the index of its ``source`` geometry.
    spec
        The file and column of the scores.
    """
    for layer, covariate, values in covariates:
        if (
            layer.spec.path.resolve() == spec.path.resolve()
            and (layer.spec.layer, layer.spec.year) == (spec.layer, spec.year)
            and covariate.name == normalise_column_name(spec.column)
        ):
            evidence = "it is the same column of the same file"
        elif (r := _correlate(values, scores, bool(covariate.categories))) >= _MAX_CORRELATION:
            evidence = f"their correlation is {r:.3f}, and the limit is {_MAX_CORRELATION}"
        else:
            continue
        raise InputError(
            f"The covariate {covariate.name!r} of {layer.file_name} is the target "
            f"{spec.column or spec.path.name!r}, or nearly a copy of it: {evidence}. A model would "
            "only repeat it, with a misleading accuracy. Remove it from `covariates:`."
        )


def split_by_region(
    covariates: Sequence[CellValues], scores: pd.DataFrame, split: Callable[[pd.DataFrame], Folds]
) -> Folds:
    """Split ``scores`` so that no region of constant ``covariates`` is both trained and tested on.

    Such a value identifies its region, so a head could look up that region's training scores. The
    largest regions are assigned to folds whole, unless the user has fixed the folds. Then every
    training cell that shares any region with a test cell joins the buffer.

    Parameters
    ----------
    covariates
        The values in the cells of ``scores``.
    scores
        The table that ``split`` takes.
    split
        Builds buffered folds from the ``fold``, or the ``source_x`` and ``source_y``, of a table.

    Raises
    ------
    InputError
        If a fold has too few training cells left.
    """
    if not (partitions := _find_partitions(covariates, scores)):
        return split(scores)
    coarsest = max((regions for _, regions in partitions), key=_count_cell_pairs)
    names = format_list(dict.fromkeys(repr(name) for name, _ in partitions), 3)
    folds = split(scores)  # If this fails, the covariates are not the cause.
    try:
        if "fold" not in scores:
            folds = split(_move_to_region_centres(scores, coarsest))
        train_mask = folds.train_mask.copy()
        for _, regions in partitions:
            for index, mask in enumerate(train_mask):
                mask &= ~np.isin(regions, regions[(folds.test_fold == index) & (regions >= 0)])
        scheme = f"{folds.scheme} and no region of constant {names} is shared"
        return replace(folds, train_mask=train_mask, scheme=scheme).validate()
    except InputError as error:
        raise InputError(
            f"The covariate {names} is constant over regions so large that a fold has too few "
            "training cells outside the regions that it tests. Remove it from `covariates:`, or "
            "set `split: column` to folds that keep those regions whole."
        ) from error


def _correlate(values: Array, scores: pd.DataFrame, is_categorical: bool) -> float:
    """Return the larger absolute linear or rank correlation, or 0 if it would be meaningless."""
    pairs = pd.DataFrame({"value": values, "observed": scores["observed"].to_numpy()}).dropna()
    if scores["source"].iloc[pairs.index].nunique() < _MIN_SCORE_COUNT:
        return 0
    if is_categorical:  # Classes of the scores are a copy, but names of their polygons are not.
        if pairs["observed"].nunique() < _MIN_SCORES_PER_CATEGORY * pairs["value"].nunique():
            return 0
        pairs["value"] = pairs.groupby("value")["observed"].transform("mean")
    correlations = [pairs.corr(method).iloc[0, 1] for method in ("pearson", "spearman")]
    return float(np.nan_to_num(np.abs(correlations)).max())


def _find_partitions(
    covariates: Sequence[CellValues], scores: pd.DataFrame
) -> list[tuple[str, Array]]:
    """Return a covariate's name and each cell's region, for each set of regions."""
    from geoliv.features.covariates.regions import find_neighbours, iter_partitions

    neighbours, partitions = find_neighbours(scores), []
    for _, group in groupby(covariates, lambda column: column.layer):
        columns = list(group)
        values = np.array([column.values for column in columns])
        partitions += [
            (columns[index].covariate.name, regions)
            for index, regions in iter_partitions(values, neighbours)
        ]
    return partitions


def _count_cell_pairs(regions: Array) -> int:
    return int(np.sum(np.bincount(regions[regions >= 0]) ** 2))


def _move_to_region_centres(scores: pd.DataFrame, regions: Array) -> pd.DataFrame:
    """Locate each score at the centre of the region that contains most of its cells."""
    located = scores[["source", "source_x", "source_y"]].assign(region=regions)[regions >= 0]
    centres = located.groupby("region")[["source_x", "source_y"]].mean()
    majority = located.value_counts(["source", "region"]).reset_index().drop_duplicates("source")
    score_regions = scores["source"].map(majority.set_index("source")["region"])
    return scores.assign(
        **{axis: score_regions.map(centres[axis]).fillna(scores[axis]) for axis in centres}
    )
