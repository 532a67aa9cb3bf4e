import geopandas as gpd
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import expit

from geoliv import perception
from geoliv.perception.geography import project_to_metres
from geoliv.perception.likelihood import fit_posterior
from geoliv.perception.ranking import build_spatial_basis, find_connected_groups, fit_bradley_terry
from geoliv.perception.ratings import Ratings, simulate_votes
from geoliv.perception.votes import Votes


def build_votes(rows, n_photos):
    return Votes(*np.array(rows, int).reshape(-1, 3).T, n_photos)


def test_two_photos_match_the_closed_form():
    # With 60% wins and 10% losses, the score difference d has d - margin = logit(0.6), and
    # -d - margin = logit(0.1).
    votes = build_votes([(0, 1, 1)] * 60 + [(0, 1, 2)] * 10 + [(0, 1, 0)] * 30, 2)
    fit = fit_posterior(votes, [np.eye(2)], prior_stds=[100])
    assert fit.scores[0] - fit.scores[1] == pytest.approx(np.log(1.5 * 9) / 2, abs=0.01)
    assert fit.margin == pytest.approx(np.log(9 / 1.5) / 2, abs=0.01)


def test_posterior_mode_matches_a_generic_minimiser():
    rng = np.random.default_rng(1)
    votes = simulate_votes(Ratings(rng.normal(size=12)), 8, rng)

    def compute_loss(values):
        difference, margin = values[votes.left] - values[votes.right], np.exp(values[-1])
        left, right = expit(difference - margin), expit(-difference - margin)
        probabilities = np.choose(votes.code, [1 - left - right, left, right])
        return -np.log(probabilities).sum() + np.sum(values[:-1] ** 2) / (2 * 1.5**2)

    optimum, fit = (
        minimize(compute_loss, np.zeros(13)).x,
        fit_posterior(votes, [np.eye(12)], prior_stds=[1.5]),
    )
    np.testing.assert_allclose(
        [*fit.scores, fit.margin], [*optimum[:-1], np.exp(optimum[-1])], atol=0.01
    )


@pytest.fixture(scope="module")
def town_votes():
    rng = np.random.default_rng(0)
    coordinates = rng.uniform(0, 1500, (400, 2))
    true_scores = np.sin(coordinates[:, 0] / 200) + 0.4 * rng.normal(size=400)
    true_scores = 1.5 * (true_scores - true_scores.mean()) / true_scores.std()
    return simulate_votes(Ratings(true_scores), 6, rng), coordinates, true_scores


@pytest.mark.parametrize("has_coordinates", [False, True])
def test_posterior_std_matches_the_inverse_hessian(town_votes, has_coordinates):
    votes, coordinates, _ = town_votes
    ranking = fit_bradley_terry(votes, coordinates if has_coordinates else None)
    operator = ranking.fit.hessian
    terms = np.hstack([term.toarray() for term in operator.terms])
    design = terms[votes.left] - terms[votes.right]
    hessian = design.T * operator.information @ design + np.diag(operator.prior_precision)
    centred = terms - terms.mean(axis=0)
    exact = np.sqrt(np.diag(centred @ np.linalg.solve(hessian, centred.T)))
    assert np.mean(np.abs(ranking.posterior_std / exact - 1)) < 0.07


@pytest.mark.parametrize("has_coordinates", [False, True])
def test_90_percent_intervals_cover_the_true_scores(has_coordinates):
    rng = np.random.default_rng(0)
    coordinates = rng.uniform(0, 4000, (3000, 2))
    true_scores = np.sin(coordinates[:, 0] / 200) + 0.4 * rng.normal(size=3000)
    true_scores = 1.5 * (true_scores - true_scores.mean()) / true_scores.std()
    votes = simulate_votes(Ratings(true_scores), 10, rng)
    ranking = fit_bradley_terry(votes, coordinates if has_coordinates else None)
    is_covered = np.abs(ranking.score - true_scores) < 1.645 * ranking.standard_error
    assert 0.87 < is_covered.mean() < 0.93


def test_spatial_effects_reduce_error_only_under_autocorrelation(town_votes):
    votes, coordinates, true_scores = town_votes
    shuffled = np.random.default_rng(0).permutation(coordinates)
    non_spatial_error, spatial_error, shuffled_error = (
        np.std(fit_bradley_terry(votes, positions).score - true_scores)
        for positions in (None, coordinates, shuffled)
    )
    assert spatial_error < 0.8 * non_spatial_error
    assert shuffled_error < 1.05 * non_spatial_error


def test_spatial_basis_approximates_a_gaussian_kernel():
    coordinates = np.array([[0, 0], [100, 0], [0, -200], [900, 0], [np.nan] * 2, [np.nan] * 2]) - 30
    basis = build_spatial_basis(coordinates, 100)
    kernel = (basis @ basis.T).toarray()
    np.testing.assert_allclose(kernel[0], [1, np.exp(-0.5), np.exp(-2), 0, 0, 0], atol=0.12)
    np.testing.assert_allclose(kernel[4], [0, 0, 0, 0, 1, 0], atol=1e-9)


def test_distances_are_true_in_each_city_of_a_worldwide_survey():
    # A thousandth of a degree of longitude, across Greenwich and in Sydney.
    lon, lat = [-0.0005, 0.0005, 151.2, 151.201], [51.5, 51.5, -33.9, -33.9]
    coordinates = project_to_metres(gpd.GeoSeries([*gpd.points_from_xy(lon, lat), None], crs=4326))
    distances = np.linalg.norm(np.diff(coordinates, axis=0), axis=1)
    np.testing.assert_allclose(distances[[0, 2]], [69.4, 92.5], atol=0.2)
    assert distances[1] > 1e6
    assert np.isnan(coordinates[4]).all()


def test_undefeated_photos_and_disconnected_groups_have_finite_scores():
    votes = build_votes([(0, 1, 1), (1, 2, 1), (0, 2, 1)] * 30 + [(3, 4, 0)], 6)
    ranking = fit_bradley_terry(votes)
    assert 20 > ranking.score[0] > ranking.score[1] > ranking.score[2]
    np.testing.assert_allclose(ranking.score[3:], 0, atol=0.01)
    assert find_connected_groups(votes).tolist() == [1, 1, 1, 2, 2, 0]


def test_offsets_set_the_mean_score():
    ranking = fit_bradley_terry(build_votes([(0, 1, 1)] * 9, 2), offsets=np.array([3.0, 4.0]))
    assert ranking.score.mean() == pytest.approx(3.5)
    assert ranking.score[0] > ranking.score[1]


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(1, 5), st.integers(0, 2)), max_size=30))
def test_scores_are_invariant_to_swapping_sides(rows):
    votes = build_votes([(left, (left + step) % 6, code) for left, step, code in rows], 6)
    swapped = Votes(votes.right, votes.left, -votes.code % 3, 6)
    ranking = fit_bradley_terry(votes)
    assert np.isfinite([ranking.score, ranking.standard_error]).all()
    np.testing.assert_allclose(fit_bradley_terry(swapped).score, ranking.score, atol=0.02)


def test_bogota_accuracy_exceeds_the_papers(reference_directory):
    directory = reference_directory / "bogota"
    ranked = perception.rank(directory / "votes_train.csv", photos=directory / "photos.csv")
    score = ranked.set_index("id")["score"]
    test = np.loadtxt(directory / "votes_test.csv", str, delimiter=",", skiprows=1)
    left, right, winner = test[test[:, 2] != "equal"].T
    assert np.mean((score[left].to_numpy() > score[right].to_numpy()) == (winner == "left")) >= 0.82
