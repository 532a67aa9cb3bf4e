"""Audit the serving policy and measure the gain of --informative, with simulated voters.

The voters follow synthetic scores, whose variance, spatial correlation and tie rate
are fitted to real votes.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from scipy.special import expit
from scipy.stats import kendalltau
from survey_simulation import (
    UNLIMITED,
    VoterSimulation,
    audit_votes,
    launch_server,
    write_synthetic_photos,
)

from geoliv import export_survey
from geoliv.core.grid import Array
from geoliv.perception.geography import project_to_metres
from geoliv.perception.ranking import (
    SPATIAL_SCALES,
    Ranking,
    build_spatial_basis,
    fit_bradley_terry,
)
from geoliv.perception.votes import WINNERS, Votes, read_votes
from geoliv.survey.database import open_database
from geoliv.survey.photo_collection import PhotoCollection
from geoliv.survey.positions import build_points
from geoliv.survey.scheduler import PairScheduler

PAPER_VOTES = 17_703
REFIT_INTERVAL = 2500
"""Votes between refits. A server refits far more often, so the measured gain is conservative."""


def build_voter_model(
    fitted: Ranking, coordinates: Array, seed: int
) -> tuple[Array, Callable[[int, int], str]]:
    """Sample true scores from the prior of ``fitted``, and a voter with Rao-Kupper noise."""
    rng, (photo_std, *spatial_stds) = np.random.default_rng(seed), fitted.fit.spreads
    true_scores = rng.normal(0, photo_std, len(coordinates))
    for scale_m, std in zip(SPATIAL_SCALES, spatial_stds, strict=True):
        basis = build_spatial_basis(coordinates, scale_m)
        true_scores += basis @ rng.normal(0, std, basis.shape[1])

    def choose_winner(left: int, right: int) -> str:
        difference, uniform = true_scores[left] - true_scores[right], rng.random()
        if uniform < expit(difference - fitted.fit.margin):
            return "left"
        return "right" if uniform > expit(difference + fitted.fit.margin) else "equal"

    return true_scores, choose_winner


def measure_taus(
    scheduler: PairScheduler,
    fitted: Ranking,
    coordinates: Array,
    seed: int,
    checkpoints: list[int],
    informative: bool,
) -> list[float]:
    """Return Kendall's tau against the true scores at each vote count in ``checkpoints``."""
    true_scores, choose_winner = build_voter_model(fitted, coordinates, seed)
    rows, taus = [], []
    for count in range(1, checkpoints[-1] + 1):
        ticket = scheduler.issue_ticket("simulated", 0)
        assert ticket
        scheduler.record_vote(ticket)
        rows.append(
            (ticket.left, ticket.right, WINNERS.index(choose_winner(ticket.left, ticket.right)))
        )
        if count in checkpoints or (informative and count % REFIT_INTERVAL == 0):
            scores = fit_bradley_terry(
                Votes(*np.transpose(rows), len(coordinates)), coordinates
            ).score
            scheduler.samplers[ticket.question].scores = scores.tolist() if informative else ()
            taus += [kendalltau(scores, true_scores).statistic] * (count in checkpoints)
    return taus


def main() -> None:
    """Audit the paper's number of votes through a real server, then compare the two options."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a CSV with id, lon and lat")
    parser.add_argument("votes", type=Path, help="real votes on those photos")
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    photos = pd.read_csv(args.photos, dtype={"id": str})
    coordinates = project_to_metres(build_points(photos))
    fitted = fit_bradley_terry(
        read_votes(args.votes, pd.Index(photos["id"]), skip_invalid=True).votes, coordinates
    )

    with TemporaryDirectory() as temporary_directory:
        table = write_synthetic_photos(Path(temporary_directory), photos)
        with launch_server(table, Path(temporary_directory, "db"), settings=UNLIMITED) as server:
            VoterSimulation(PAPER_VOTES, build_voter_model(fitted, coordinates, 0)[1]).run(
                server.port, 100
            )
        print("Simulated voters, synthetic images:", audit_votes(export_survey(server.db), photos))
        with open_database(server.db) as database:
            collection, no_votes = (
                PhotoCollection(database.read_photos(), database.read_settings().nearby_m),
                database.read_votes()[:0],
            )

    checkpoints = [PAPER_VOTES, 20_000, 22_500, len(photos) * 6, len(photos) * 7]
    create_scheduler = partial(PairScheduler, collection, ["safety"], no_votes)
    taus = {
        option: [
            measure_taus(create_scheduler(seed), fitted, coordinates, seed, checkpoints, option)
            for seed in range(args.seeds)
        ]
        for option in (False, True)
    }
    gain = np.subtract(taus[True], taus[False])
    columns = {"default": np.mean(taus[False], 0), "informative": np.mean(taus[True], 0)}
    columns |= {"least gain": gain.min(0), "most gain": gain.max(0)}
    print(f"Kendall tau with the synthetic scores, over {args.seeds} seeds:")
    print(pd.DataFrame(columns, pd.Index(checkpoints, name="votes")).round(3))


if __name__ == "__main__":
    main()
