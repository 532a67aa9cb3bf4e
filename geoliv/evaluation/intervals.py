"""Conformal prediction intervals, calibrated on out-of-fold residuals."""

from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from geoliv.core.grid import Array
from geoliv.evaluation.residuals import (
    choose_log_threshold,
    find_inliers,
    restore_scores,
    transform_scores,
)

INTERVAL_LEVEL = 0.9

MIN_CALIBRATION_SIZE = 19
"""The smallest number of residuals whose minimum and maximum bound a 90% interval."""

UNTESTED_SUPPORT = "untested"
"""The key of `Intervals.support_margins` for the supports that have no margins of their own."""

_MAX_KNOT_COUNT = 8
_MIN_GROUPS_PER_KNOT = 100


class HeldOutPredictions(NamedTuple):
    """Parallel arrays with one value for each test cell."""

    observed: Array
    predicted: Array
    dissimilarity: Array
    groups: Array
    """Cells of one group share one score, and count as one independent observation."""

    def select(self, selection: Array) -> HeldOutPredictions:
        """Return the cells that ``selection``, a mask or an index array, selects."""
        return HeldOutPredictions(*(column[selection] for column in self))


class Intervals(BaseModel):
    """Margins around a prediction, in units of its expected absolute error.

    The expected error is linear in the prediction, on the scale of `transform_scores`. The margins
    are multiplied by the dissimilarity where that exceeds 1. The field names are serialised.
    """

    level: float = INTERVAL_LEVEL
    below: float = 0
    """The lower margin."""
    above: float = 0
    """The upper margin."""
    error_slope: float
    error_intercept: float
    least_error: float
    """The minimum of the expected error."""
    lowest: float | None
    """The lower limit of the scores' domain, from `find_limits`."""
    highest: float | None
    """The upper limit."""
    log_threshold: float | None = None
    """The parameter of `transform_scores`, for heavy-tailed scores."""
    error_knots: tuple[tuple[float, float, float], ...] = ()
    """A transformed prediction, and the errors below and above it. If there are any, the expected
    error is interpolated between them, because that of heavy-tailed scores is far from linear."""
    support_margins: dict[str, tuple[float, float]] = {}
    """By the name of a support, the margins that replace ``below`` and ``above``."""

    @classmethod
    def fit(cls, held_out: HeldOutPredictions) -> Intervals:
        """Fit the expected error and the margins to the residuals of ``held_out``."""
        log_threshold = choose_log_threshold(held_out.observed)
        predicted = transform_scores(held_out.predicted, log_threshold)
        residuals = transform_scores(held_out.observed, log_threshold) - predicted
        inliers = find_inliers(residuals)
        residuals, predicted, groups = (
            residuals[inliers],
            predicted[inliers],
            held_out.groups[inliers],
        )
        absolute_errors = np.abs(residuals)
        centred = predicted - predicted.mean()
        slope = absolute_errors @ centred / (centred @ centred or 1)
        lowest, highest = find_limits(held_out.observed[inliers], groups)
        model = cls(
            error_slope=slope,
            error_intercept=absolute_errors.mean() - slope * predicted.mean(),
            least_error=absolute_errors.mean() / 2 or 1,
            lowest=lowest,
            highest=highest,
            log_threshold=log_threshold,
            error_knots=_fit_knots(predicted, residuals, groups) if log_threshold else (),
        )
        below, above = model.fit_margins(held_out)
        return model.model_copy(update={"below": below, "above": above})

    def fit_margins(self, held_out: HeldOutPredictions) -> tuple[float, float]:
        """Return the `compute_margins` of ``held_out``, in units of this expected error."""
        observed, predicted, dissimilarity, groups = held_out
        rescaled = predicted + (observed - predicted) / np.fmax(dissimilarity, 1)
        centre = transform_scores(predicted, self.log_threshold)
        residuals = transform_scores(rescaled, self.log_threshold) - centre
        normalised = residuals / np.where(residuals < 0, *self._estimate_errors(centre))
        # With few groups the margins are the extremes, which a typing error must not determine.
        inliers = normalised[find_inliers(normalised)]
        return compute_margins(normalised.clip(inliers.min(), inliers.max()), groups)

    def inherit_supports(self, previous: Intervals) -> Intervals:
        """Return a copy whose supports widen its margins by the same factors as in ``previous``."""
        margins, width = {}, previous.below + previous.above
        for name, pair in previous.support_margins.items():
            factor = sum(pair) / width if width else 1
            margins[name] = self.below * factor, self.above * factor
        return self.model_copy(update={"support_margins": margins})

    def __call__(
        self, predicted: Array, dissimilarity: Array, support: str | None = None
    ) -> tuple[Array, Array]:
        """Return the lower and upper bounds for ``predicted`` scores at their ``dissimilarity``.

        ``support`` is the name of the cells' `Support`. None selects the margins of all test cells.
        """
        below, above = self.below, self.above
        if support is not None and (margins := self.support_margins):
            below, above = margins.get(support, margins[UNTESTED_SUPPORT])
        centre = transform_scores(predicted, self.log_threshold)
        (lower_error, upper_error), factor = (
            self._estimate_errors(centre),
            np.fmax(dissimilarity, 1),
        )
        lower = restore_scores(centre - below * lower_error, self.log_threshold)
        upper = restore_scores(centre + above * upper_error, self.log_threshold)
        lower = predicted - np.maximum(predicted - lower, 0) * factor
        upper = predicted + np.maximum(upper - predicted, 0) * factor
        return np.clip(lower, self.lowest, self.highest), np.clip(upper, self.lowest, self.highest)

    def _estimate_errors(self, centre: Array) -> tuple[Array, Array]:
        """Return the expected errors below and above the transformed predictions ``centre``."""
        if self.error_knots:
            centres, below, above = np.transpose(self.error_knots)
            return np.interp(centre, centres, below), np.interp(centre, centres, above)
        error = np.maximum(self.error_intercept + self.error_slope * centre, self.least_error)
        return error, error


def _fit_knots(
    predicted: Array, residuals: Array, groups: Array
) -> tuple[tuple[float, float, float], ...]:
    """Return the mean prediction and the margins of equal-sized bins of ``predicted``."""
    count = min(_MAX_KNOT_COUNT, len(np.unique(groups)) // _MIN_GROUPS_PER_KNOT)
    if count < 2:
        return ()
    knots, min_margin = [], float(np.abs(residuals).mean() / 10 or 1)
    for rows in np.array_split(predicted.argsort(), count):
        below, above = compute_margins(residuals[rows], groups[rows])
        knots.append(
            (float(predicted[rows].mean()), max(below, min_margin), max(above, min_margin))
        )
    return tuple(knots)


def find_limits(scores: Array, groups: Array) -> tuple[float | None, float | None]:
    """Return the lower and upper limit of the domain of ``scores``, or None where there is none.

    An extreme that several ``groups`` share is a limit, after `round_limits`. Non-negative scores
    have a lower limit of at least 0.
    """
    lower, upper = round_limits(scores)
    default_lower = 0.0 if scores.min() >= 0 else None
    return (
        lower if np.ptp(groups[scores == scores.min()]) else default_lower,
        upper if np.ptp(groups[scores == scores.max()]) else None,
    )


def round_limits(scores: Array) -> tuple[float, float]:
    """Return limits that contain ``scores`` and disclose none of them.

    An extreme that is an integer with one significant digit, such as 0, 5 or 100, is the natural
    end of a scale and stays. Any other is rounded strictly outwards, to a multiple of the power of
    ten that is between 1/20 and 1/2 of the range.
    """
    lowest, highest = float(scores.min()), float(scores.max())
    step = 10 ** np.floor(np.log10((highest - lowest) / 2 or abs(highest) or 1))

    def round_up(value: float) -> float:
        if np.isclose(value, natural := round(float(f"{value:.1g}")), rtol=1e-6, atol=0):
            return float(natural)
        return float(f"{(np.floor(value / step + 1e-6) + 1) * step:.12g}")

    return 0.0 - round_up(-lowest), round_up(highest)


def compute_margins(residuals: Array, groups: Array) -> tuple[float, float]:
    """Return the non-negative lower and upper margins that cover 90% of ``residuals``.

    The finite-sample correction of the quantiles uses the number of distinct ``groups``, because
    residuals within a group are not independent.
    """
    tail_probability = max(0.0, 1 - (1 + INTERVAL_LEVEL) / 2 * (1 + 1 / len(np.unique(groups))))
    lower, upper = np.quantile(residuals, [tail_probability, 1 - tail_probability])
    return max(0.0, -float(lower)), max(0.0, float(upper))


def compute_coverage(held_out: HeldOutPredictions, test_fold: Array) -> float | None:
    """Return the fraction of ``held_out`` scores inside intervals calibrated on the other folds.

    ``test_fold`` is the fold of each cell. The result is None if there is only one fold.
    """
    if len(folds := np.unique(test_fold)) < 2:
        return None
    covered_count = 0
    for fold in folds:
        test = held_out.select(test_fold == fold)
        intervals = Intervals.fit(held_out.select(test_fold != fold))
        lower, upper = intervals(test.predicted, test.dissimilarity)
        covered_count += int(np.sum((lower <= test.observed) & (test.observed <= upper)))
    return float(covered_count / len(test_fold))
