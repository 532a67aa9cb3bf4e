"""Bradley-Terry scores from votes alone, with spatial effects that nearby photos share."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from geoliv.core.grid import Array
from geoliv.perception.likelihood import Posterior, fit_posterior
from geoliv.perception.votes import Votes

SPATIAL_SCALES = (30, 150, 750)
"""The length scales of the spatial effects in metres: a frontage, a block and a neighbourhood."""

_ATTENUATION_COEFFICIENT = (16 * np.sqrt(3) / (15 * np.pi)) ** 2
"""Normal noise of variance v divides a logistic model's log-odds by about sqrt(1 + this * v)."""
_SAMPLES_PER_TERM = 8
_MAX_VALUES_PER_BATCH = 1_000_000


@dataclass(frozen=True)
class Ranking:
    """A score for each photo in log-odds: the posterior ``fit`` plus its fixed ``offsets``."""

    fit: Posterior
    offsets: Array | float = 0.0

    @property
    def score(self) -> Array:
        """The posterior mode. Over the photos with votes, its mean equals that of ``offsets``."""
        return self.offsets + self.fit.scores - self._average_voted_photos(self.fit.scores)

    @property
    def prior_stds(self) -> dict[str, float]:
        """The standard deviations of the per-photo effect and of each spatial effect, by name."""
        names = ["photo", *(f"{scale} m" for scale in SPATIAL_SCALES)]
        return dict(zip(names, self.fit.spreads.tolist(), strict=False))

    @cached_property
    def standard_error(self) -> Array:
        """The root mean squared error of each score.

        The posterior mode treats each opponent's score as known, which attenuates all scores in a
        logistic model, and more so with fewer votes. The error includes that bias.
        """
        variance = self._average_voted_photos(self.posterior_std**2)
        attenuation = np.sqrt(1 + _ATTENUATION_COEFFICIENT * 2 * variance)
        bias = (attenuation - 1) * (self.score - self.offsets)
        return np.hypot(attenuation * self.posterior_std, bias)

    @cached_property
    def posterior_std(self) -> Array:
        """The standard deviation of each score in the Laplace approximation.

        A score's variance conditional on all other weights is exact. Only the variance of its
        conditional mean is estimated, from seeded samples, which has an error of a few percent.
        """
        hessian, photo_precision = self.fit.hessian, self.fit.spreads[0] ** -2
        precision, rng = hessian.degree + photo_precision, np.random.default_rng(0)
        squares = np.zeros(len(precision))
        sample_count = _SAMPLES_PER_TERM * len(hessian.terms)
        batch_size = max(1, _MAX_VALUES_PER_BATCH // sum(hessian.term_sizes))
        for start in range(0, sample_count, batch_size):
            weights = hessian.sample_deviations(min(batch_size, sample_count - start), rng)
            scores = hessian.compute_scores(weights)
            spatial = scores - hessian.split_weights(weights)[0]
            means = (hessian.sum_opponents(scores) + photo_precision * spatial) / precision[:, None]
            squares += np.sum((means - self._average_voted_photos(spatial)) ** 2, axis=1)
        return np.sqrt(1 / precision + squares / sample_count)

    def _average_voted_photos(self, scores: Array) -> Array:
        """Return the mean of ``scores`` over the photos with votes, which votes can't identify."""
        has_votes = self.fit.hessian.degree > 0
        return scores[has_votes].sum(axis=0) / max(1, has_votes.sum())


def fit_bradley_terry(
    votes: Votes,
    coordinates: Array | None = None,
    offsets: Array | None = None,
    on_iteration: Callable[[], object] | None = None,
) -> Ranking:
    """Rank photos by Bradley-Terry with ties.

    The prior keeps every score finite, even for an undefeated photo. It gives disconnected groups
    of photos the same mean, apart from their spatial effects.

    Parameters
    ----------
    votes
        The votes, which may be empty.
    coordinates
        Shape ``(photo, 2)``: x and y in metres, or NaN if unknown.
    offsets
        A model's scores in log-odds, used as the prior mean. They set the mean score, which votes
        alone can't identify.
    on_iteration
        Called before each iteration. It may raise an exception to cancel the fit.

    Examples
    --------
    >>> votes = Votes(np.array([0, 1]), np.array([1, 2]), np.array([1, 1]), n_photos=3)
    >>> fit_bradley_terry(votes).score.argsort().tolist()
    [2, 1, 0]
    """
    terms = [sparse.eye_array(votes.n_photos, format="csr")]
    if coordinates is not None and np.isfinite(coordinates).any():
        terms += [build_spatial_basis(coordinates, scale) for scale in SPATIAL_SCALES]
    posterior = fit_posterior(votes, terms, offsets, on_iteration=on_iteration)
    return Ranking(posterior, 0.0 if offsets is None else offsets)


def build_spatial_basis(coordinates: Array, length_scale: float) -> sparse.csr_array:
    """Evaluate a lattice of quadratic B-splines at ``coordinates``, as rows of norm 1.

    With independent weights, the splines sum to a field whose covariance approximates a Gaussian
    kernel of ``length_scale`` metres. Each row has nine non-zeros at any photo density. A photo
    with NaN coordinates gets splines of its own, so its prior variance equals that of the others.
    """
    is_unknown = ~np.isfinite(coordinates).all(axis=1)
    scaled = coordinates / (length_scale * np.sqrt(2))
    scaled[is_unknown] = np.nanmax(scaled, axis=0) + 4 * (1 + np.arange(is_unknown.sum()))[:, None]
    nearest_knot = np.round(scaled)
    offset = scaled - nearest_knot
    splines = np.stack([(0.5 - offset) ** 2 / 2, 0.75 - offset**2, (0.5 + offset) ** 2 / 2], -1)
    splines /= np.linalg.norm(splines, axis=-1, keepdims=True)
    knots = nearest_knot.astype(np.int64)[..., None] + np.arange(3)
    columns, knot_keys = pd.factorize(((knots[:, 0, :, None] << 32) + knots[:, 1, None]).ravel())
    values = (splines[:, 0, :, None] * splines[:, 1, None]).ravel()
    indptr = np.arange(len(coordinates) + 1, dtype=np.int32) * 9
    shape = len(coordinates), len(knot_keys)
    return sparse.csr_array((values, columns.astype(np.int32), indptr), shape)


def find_connected_groups(votes: Votes) -> Array:
    """Label each photo's connected component in ``votes``: 1 for the largest, 0 without votes."""
    edges = np.ones(len(votes), bool), (votes.left, votes.right)
    _, labels = connected_components(sparse.coo_array(edges, (votes.n_photos,) * 2), directed=False)
    by_size = np.argsort(-np.bincount(labels), kind="stable")
    return np.where(votes.count_by_photo() > 0, by_size.argsort()[labels] + 1, 0)
