"""The serving policy, under simulated voters."""

import random
from collections import Counter
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.survey_simulation import audit_votes, build_lattice
from geoliv.features.photos.listing import CREDIT_COLUMNS
from geoliv.survey.photo_collection import PhotoCollection
from geoliv.survey.positions import sample_farthest_points
from geoliv.survey.scheduler import PairScheduler, derive_replacement_ticket

NO_VOTES = pd.DataFrame(columns=["question", "left", "right"])


def build_collection(photos, **columns):
    defaults = {"digest": photos["id"], "path": "", "panorama": False, "listed": True}
    return PhotoCollection(
        photos.assign(**defaults | dict.fromkeys(CREDIT_COLUMNS) | columns), nearby_m=50
    )


def build_scheduler(photos, questions="q", seed=0, **columns):
    return PairScheduler(build_collection(photos, **columns), questions, NO_VOTES, seed)


def cast_votes(scheduler, count, question=None):
    tickets = []
    while len(tickets) < count and (ticket := scheduler.issue_ticket("voter", 0, question)):
        scheduler.record_vote(ticket)
        tickets.append(ticket)
    return tickets


def count_votes(tickets):
    return Counter(photo for ticket in tickets for photo in (ticket.left, ticket.right))


@pytest.mark.parametrize("informative", [False, True])
def test_paper_vote_count_gives_each_photo_5_to_7_votes(reference_directory, informative):
    photos = pd.read_csv(reference_directory / "bogota/photos.csv")
    scheduler, rng = build_scheduler(photos, digest=photos["id"].astype(str)), random.Random(0)
    if informative:
        # With these scores, the most informative partners are too near to be allowed.
        scheduler.samplers["q"].scores = photos["lat"].tolist()
    queues, tickets = {client: [] for client in range(100)}, []
    while len(tickets) < 17_703:
        queue = queues[client := rng.randrange(100)]
        voter = queue[0].voter if queue else str(rng.random())
        while len(queue) < 2:
            queue.append(scheduler.issue_ticket(voter, 0, displayed=queue[0] if queue else None))
        if rng.random() < 0.05:
            queues[client] = []  # The voter leaves, with two pairs reserved.
        else:
            tickets.append(queue.pop(0))
            scheduler.record_vote(tickets[-1])
    votes = pd.DataFrame(tickets)[["left", "right"]].map(photos["id"].tolist().__getitem__)
    statistics = audit_votes(votes, photos)
    assert set(statistics["photos by votes"]) <= {5, 6, 7}
    assert statistics["self-pairs"] == statistics["repeated pairs"] == 0
    assert statistics["nearest pair in m"] >= 50
    assert statistics["lower id on the left"] == pytest.approx(0.5, abs=0.015)


@given(st.lists(st.tuples(st.integers(0, 9), st.sampled_from("abcdef")), min_size=1, max_size=12))
def test_each_allowed_pair_is_issued_exactly_once(rows):
    # Steps of 0.0002 degrees are 22 m, so photos up to two steps apart are nearby.
    steps, digests = zip(*rows, strict=True)
    photos = pd.DataFrame({"id": "", "lon": 30 + np.array(steps) * 0.0002, "lat": 1})
    tickets = cast_votes(build_scheduler(photos, digest=digests), 1000)
    assert sorted(tuple(sorted((t.left, t.right))) for t in tickets) == [
        (a, b)
        for a, b in combinations(range(len(rows)), 2)
        if abs(steps[a] - steps[b]) > 2 and digests[a] != digests[b]
    ]


@given(st.integers(40, 90), st.integers(1, 150), st.integers(0, 99))
def test_vote_counts_stay_balanced(count, votes, seed):
    vote_counts = count_votes(cast_votes(build_scheduler(build_lattice(count), seed=seed), votes))
    assert all(abs(vote_counts[photo] - 2 * votes / count) < 1.5 for photo in range(count))


def test_least_voted_photo_gets_a_random_side():
    # Of three photos, the one left out of the first pair must be in the second.
    trials = [cast_votes(build_scheduler(build_lattice(3), seed=seed), 2) for seed in range(100)]
    assert 35 < sum(b.left not in (a.left, a.right) for a, b in trials) < 65


def test_photos_without_a_position_can_be_paired():
    assert len(cast_votes(build_scheduler(build_lattice(4), lon=np.nan, lat=np.nan), 99)) == 6


def test_reservation_ends_on_timeout_or_replacement():
    scheduler = build_scheduler(build_lattice(2))
    assert scheduler.issue_ticket("first", now=0)
    assert scheduler.issue_ticket("second", now=299) is None
    assert scheduler.issue_ticket("second", now=301)

    scheduler = build_scheduler(build_lattice(3))
    assert all(scheduler.issue_ticket("reloads the page", now=0) for _ in range(10))
    assert [bool(scheduler.issue_ticket(voter, now=0)) for voter in "abc"] == [True, True, False]


def test_displayed_pair_is_reserved_again_after_a_restart():
    displayed = build_scheduler(build_lattice(2)).issue_ticket("voter", now=0)
    scheduler = build_scheduler(build_lattice(2))
    assert scheduler.issue_ticket("voter", now=1000, displayed=displayed) is None
    assert not scheduler.has_unused_pair(now=1299)
    assert scheduler.has_unused_pair(now=1301)


def test_flagged_pair_goes_to_other_voters_only_while_it_is_flagged():
    scheduler = build_scheduler(build_lattice(2))
    scheduler.set_flagged(cast_votes(scheduler, 1))
    assert scheduler.issue_ticket("voter", now=0) is None
    assert scheduler.has_unused_pair(now=0)
    scheduler.set_flagged([])
    assert not scheduler.has_unused_pair(now=0)


@given(st.lists(st.tuples(st.sampled_from(["vote", "undo", "flag"]), st.integers(0, 63))))
def test_unused_pairs_are_those_without_an_active_unflagged_vote(operations):
    scheduler, history, active, flagged = build_scheduler(build_lattice(4)), [], [], []
    for index, (operation, mask) in enumerate(operations):
        if operation == "vote" and (ticket := scheduler.issue_ticket(str(index), 0)):
            scheduler.record_vote(ticket)
            history.append(ticket)
            active.append(ticket)
        elif operation == "undo" and active:
            scheduler.record_undo(ticket := active.pop(), derive_replacement_ticket(ticket, 0))
        elif operation == "flag":  # The history includes undone votes, like an outdated snapshot.
            flagged = [ticket for bit, ticket in enumerate(history) if mask >> bit % 6 & 1]
            scheduler.set_flagged(flagged)
    scheduler.has_unused_pair(now=1000)  # Expires the reservations.
    used = {frozenset((t.left, t.right)) for t in active if t not in flagged}
    unused = [frozenset((t.left, t.right)) for t in cast_votes(scheduler, 99)]
    assert len(unused) == 6 - len(used)
    assert used.isdisjoint(unused)


def test_undone_pair_is_reissued_only_after_its_reservation_expires():
    scheduler = build_scheduler(build_lattice(2))
    (ticket,) = cast_votes(scheduler, 1)
    scheduler.record_undo(ticket, derive_replacement_ticket(ticket, now=0))
    assert scheduler.issue_ticket("other", now=1) is None
    assert scheduler.issue_ticket("other", now=1000)


def test_restart_resumes_from_stored_votes():
    photos = build_lattice(6)
    before = cast_votes(build_scheduler(photos), 9)
    after = cast_votes(PairScheduler(build_collection(photos), "q", pd.DataFrame(before)), 99)
    assert len({frozenset((t.left, t.right)) for t in before + after}) == len(before + after) == 15


def test_questions_are_balanced_unless_one_is_requested():
    scheduler = build_scheduler(build_lattice(4), "ab")
    assert Counter(t.question for t in cast_votes(scheduler, 4)) == {"a": 2, "b": 2}
    assert [t.question for t in cast_votes(scheduler, 99, "b")] == [*"bbbbaaaa"]


def test_added_photos_reach_equal_counts_and_pair_with_earlier_photos():
    scheduler = build_scheduler(build_lattice(200)[:100])
    early = cast_votes(scheduler, 400)
    scheduler.set_photos(build_collection(build_lattice(200)))
    late = cast_votes(scheduler, 1000)
    assert sum((t.left < 100) != (t.right < 100) for t in late[:300]) > 40
    assert set(count_votes(early + late).values()) <= {13, 14, 15}


def test_informative_pairs_have_similar_scores():
    def measure_mean_difference(scores):
        scheduler = build_scheduler(build_lattice(1000))
        scheduler.samplers["q"].scores = scores
        return np.mean([abs(t.left - t.right) for t in cast_votes(scheduler, 1000)])

    assert measure_mean_difference(()) == pytest.approx(1000 / 3, rel=0.1)
    assert measure_mean_difference(range(1000)) < 50


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 30)), min_size=2), st.integers(2, 9))
def test_sample_coverage_radius_is_at_most_its_separation(points, count):
    coordinates = np.array(points, float)
    selected = sample_farthest_points(coordinates, count, np.zeros(len(coordinates), bool))
    distances = np.linalg.norm(coordinates[:, None] - coordinates[selected], axis=2)
    assert selected.sum() == min(count, len(coordinates))
    assert distances.min(axis=1).max() <= np.sort(distances[selected])[:, 1].min()
