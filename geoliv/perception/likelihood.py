"""Bradley-Terry with ties, for scores that are sums of linear terms with Gaussian priors.

The likelihood is Rao and Kupper's: the left photo wins with probability
``sigmoid(left - right - margin)``, the right photo symmetrically, and the remainder is a tie. Each
term has a design matrix with one row per photo: the identity gives a per-photo effect, a spline
basis a spatial effect, and image features a regression. Each term's prior standard deviation is
estimated from the same votes, by MacKay's updates of the Laplace evidence.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import matmul
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg
from scipy.special import expit

from geoliv.core.grid import Array
from geoliv.perception.votes import EQUAL, LEFT, RIGHT, Votes

type DesignMatrix = Any
"""A dense or sparse ``(photo, weight)`` matrix, whose rows have a norm of about 1."""

_PRIOR_UPDATE_ITERATIONS = 12
_MAX_ITERATIONS = 60
_MAX_PRIOR_STD = 6.0
"""Without this limit, the scores of perfectly separable votes would diverge."""
_MAX_MARGIN = 15.0
_MAX_UNCHECKED_STEP = 1.5
"""A Newton step that changes no score difference by more than this lowers a logistic loss."""


@dataclass(frozen=True)
class Posterior:
    """The Laplace approximation of the posterior of the weights, given votes."""

    weights: list[Array]
    """The posterior mode of each term's weights."""
    spreads: Array
    """The standard deviation of each term's prior, in log-odds."""
    margin: float
    """The tie margin, in log-odds."""
    scores: Array
    """The sum of the terms for each photo, in log-odds."""
    hessian: Hessian


class Hessian:
    """The matrix-free Hessian of the negative log-posterior, given ``votes`` and ``terms``."""

    def __init__(self, votes: Votes, terms: Sequence[DesignMatrix]) -> None:
        self.votes, self.terms = votes, terms
        self.term_sizes = [term.shape[1] for term in terms]
        self._squared_terms = [term * term for term in terms]
        # The CSR structure is computed once, so each iteration only copies the values.
        self._csr_order = np.argsort(votes.left, kind="stable")
        self._csr_indices = votes.right[self._csr_order].astype(np.int32)
        row_lengths = np.bincount(votes.left, minlength=votes.n_photos)
        self._csr_indptr = np.append(0, row_lengths.cumsum()).astype(np.int32)

    def update(self, information: Array, prior_stds: Array) -> None:
        """Set each vote's second derivative ``information``, and each term's ``prior_stds``."""
        self.information = information
        self.prior_precision = np.repeat(prior_stds**-2.0, self.term_sizes)
        csr_arrays = information[self._csr_order], self._csr_indices, self._csr_indptr
        self._adjacency = sparse.csr_array(csr_arrays, shape=(self.votes.n_photos,) * 2)
        self.degree = self.votes.sum_by_photo(information, information)
        self._diagonal = self.prior_precision + np.concatenate(
            [squares.T @ self.degree for squares in self._squared_terms]
        )

    def split_weights(self, weights: Array) -> list[Array]:
        """Split the concatenated ``weights`` by term."""
        return np.split(weights, np.cumsum(self.term_sizes)[:-1])

    def compute_scores(self, weights: Array) -> Array:
        """Multiply the concatenated design matrices by ``weights``."""
        first, *others = map(matmul, self.terms, self.split_weights(weights), strict=False)
        return sum(others, first)

    def project_to_weights(self, photo_values: Array) -> Array:
        """Multiply the transposed design matrices by ``photo_values``."""
        return np.concatenate([term.T @ photo_values for term in self.terms])

    def sum_opponents(self, photo_values: Array) -> Array:
        """Sum the ``photo_values`` of each photo's opponents, weighted by vote information."""
        return self._adjacency @ photo_values + self._adjacency.T @ photo_values

    def solve(self, targets: Array, tolerance: float, initial: Array | None = None) -> Array:
        """Solve for each column of ``targets`` by conjugate gradients, starting at ``initial``.

        ``tolerance`` is the relative residual at which to stop.
        """

        def multiply(flat_weights: Array) -> Array:
            weights = flat_weights.reshape(targets.shape)
            scores = self.compute_scores(weights)
            laplacian_product = self.degree[:, None] * scores - self.sum_opponents(scores)
            prior_product = self.prior_precision[:, None] * weights
            return (self.project_to_weights(laplacian_product) + prior_product).ravel()

        solution, _ = cg(
            LinearOperator((targets.size, targets.size), multiply, dtype=float),
            targets.ravel(),
            None if initial is None else initial.ravel(),
            rtol=tolerance,
            maxiter=500,
            M=sparse.diags_array(np.repeat(1 / self._diagonal, targets.shape[1])),
        )
        return solution.reshape(targets.shape)

    def sample_deviations(self, count: int, rng: np.random.Generator) -> Array:
        """Draw from ``rng`` ``count`` zero-mean columns that have the posterior's covariance."""
        vote_stds, prior_roots = np.sqrt(self.information), np.sqrt(self.prior_precision)
        vote_noise = (vote_stds * _sample_signs(rng, len(vote_stds)) for _ in range(count))
        photo_noise = np.column_stack([self.votes.sum_by_photo(z, -z) for z in vote_noise])
        prior_noise = prior_roots[:, None] * _sample_signs(rng, (len(prior_roots), count))
        return self.solve(self.project_to_weights(photo_noise) + prior_noise, 3e-3)


def fit_posterior(
    votes: Votes,
    terms: Sequence[DesignMatrix],
    offsets: Array | None = None,
    prior_stds: Sequence[float] | None = None,
    on_iteration: Callable[[], object] | None = None,
) -> Posterior:
    """Find the posterior mode of the weights and the tie margin by Newton's method.

    Parameters
    ----------
    votes
        The observations.
    terms
        The design matrix of each term.
    offsets
        A fixed score for each photo in log-odds, to which the terms are added.
    prior_stds
        Each term's prior standard deviation; by default estimated from ``votes``.
    on_iteration
        Called before each iteration. It may raise an exception to cancel the fit.
    """
    hessian = Hessian(votes, terms)
    stds = np.ones(len(terms)) if prior_stds is None else np.array(prior_stds, float)
    weights = np.zeros(sum(hessian.term_sizes))
    probe_count = 1 + min(15, 20_000 // len(weights))
    probes = _sample_signs(np.random.default_rng(0), (len(weights), probe_count))
    solved_probes = None
    # A tie contributes both a win and a loss, plus a term that increases with the margin.
    won, lost = votes.code != RIGHT, votes.code != LEFT
    differences = np.zeros(len(votes)) if offsets is None else votes.compute_differences(offsets)
    prior_update_iterations = _PRIOR_UPDATE_ITERATIONS if prior_stds is None else 0
    tie_count = int(np.sum(votes.code == EQUAL))
    margin = 2 * math.atanh(tie_count / (len(votes) + 1))

    def compute_loss(differences: Array, weights: Array) -> float:
        win_loss = _softplus(margin - differences[won]).sum()
        defeat_loss = _softplus(margin + differences[lost]).sum()
        return float(win_loss + defeat_loss + hessian.prior_precision @ weights**2 / 2)

    for iteration in range(_MAX_ITERATIONS):
        if on_iteration:
            on_iteration()
        win_slope = won * expit(margin - differences)
        defeat_slope = lost * expit(margin + differences)
        hessian.update(win_slope * (1 - win_slope) + defeat_slope * (1 - defeat_slope), stds)
        slope = win_slope - defeat_slope
        negative_gradient = hessian.project_to_weights(votes.sum_by_photo(slope, -slope))
        negative_gradient -= hessian.prior_precision * weights
        weight_step = hessian.solve(negative_gradient[:, None], 0.02)[:, 0]

        difference_step = votes.compute_differences(hessian.compute_scores(weight_step))
        max_change, step_size = np.abs(difference_step).max(initial=0), 1.0
        loss = compute_loss(differences, weights) if max_change > _MAX_UNCHECKED_STEP else math.inf
        while step_size * max_change > _MAX_UNCHECKED_STEP and loss < compute_loss(
            differences + step_size * difference_step, weights + step_size * weight_step
        ):
            step_size /= 2
        differences = differences + step_size * difference_step
        weights = weights + step_size * weight_step

        margin_step = _compute_margin_step(
            margin, tie_count, win_slope.sum() + defeat_slope.sum(), hessian.information.sum()
        )
        margin += margin_step
        if iteration >= prior_update_iterations and max(max_change, abs(margin_step)) < 5e-3:
            break
        if 0 < iteration < prior_update_iterations:
            solved_probes = hessian.solve(probes, 0.01, solved_probes)
            previous_stds, stds = (
                stds,
                _estimate_prior_stds(hessian, weights, probes, solved_probes),
            )
            # While the scores still move, an unchanged estimate is a coincidence.
            if np.abs(stds - previous_stds).max() <= 0.01 and max_change < 0.1:
                prior_update_iterations = 0
    scores = hessian.compute_scores(weights)
    return Posterior(hessian.split_weights(weights), stds, margin, scores, hessian)


def compute_win_percent(scores: Array, margin: float) -> Array:
    """Convert ``scores`` in log-odds to the percentage of votes won against a photo of score 0.

    A tie, whose probability depends on ``margin``, counts as half a win.

    >>> compute_win_percent(np.log([1, 3]), margin=0).round(6).tolist()
    [50.0, 75.0]
    """
    return 50 * (expit(scores - margin) + expit(scores + margin))


def _estimate_prior_stds(
    hessian: Hessian, weights: Array, probes: Array, solved_probes: Array
) -> Array:
    """Apply MacKay's update: each term's sum of squares over its effective parameter count.

    One pseudo-observation of size 1 regularises the estimate when there are few votes.
    """
    effective = 1 - hessian.prior_precision * (probes * solved_probes).mean(axis=1)
    squares, counts = (
        np.array([part.sum() for part in hessian.split_weights(values)])
        for values in (weights**2, effective)
    )
    return np.minimum(np.sqrt((squares + 1) / (np.maximum(counts, 0) + 1)), _MAX_PRIOR_STD)


def _compute_margin_step(margin: float, tie_count: int, gradient: float, curvature: float) -> float:
    """Return the Newton step of ``margin``, given two derivatives of the win and defeat losses."""
    if not tie_count:
        return 0.0
    gradient += 2 * tie_count / math.expm1(-2 * margin)
    curvature += tie_count / math.sinh(margin) ** 2
    return float(np.clip(-gradient / curvature, -margin / 2, min(1, _MAX_MARGIN - margin)))


def _softplus(values: Array) -> Array:
    # Several times faster than np.logaddexp, which isn't vectorised.
    return np.maximum(values, 0) + np.log1p(np.exp(-np.abs(values)))


def _sample_signs(rng: np.random.Generator, shape: int | tuple[int, int]) -> Array:
    return rng.integers(0, 2, shape, np.int8) * 2.0 - 1
