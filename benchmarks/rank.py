"""Time `geoliv perception rank` beside choix and evalica, on simulated votes.

Each runs as a whole process from CSV to CSV, at Place Pulse 2's 11 votes per photo. Accuracy is
Kendall's tau with the scores that the votes were drawn from.
"""

import argparse
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from scipy.stats import kendalltau
from timing import run_with_limits

from geoliv.perception.ratings import Ratings, simulate_votes
from geoliv.perception.votes import WINNERS

METHODS = ("geoliv", "geoliv-places", "evalica", "choix-mm", "choix-ilsr", "choix-lsr")


def write_survey(directory: Path, n_photos: int) -> np.ndarray:
    """Write votes on ``n_photos`` photos, 2,000 per city, and return the true scores."""
    rng = np.random.default_rng(0)
    city, (x, y) = np.arange(n_photos) // 2000, rng.uniform(0, 0.1, (2, n_photos))
    true_scores = rng.normal(size=n_photos) + np.sin(300 * x) * np.cos(300 * y)
    votes = simulate_votes(Ratings(true_scores), 22, rng)
    ids = np.array([f"p{index:023x}" for index in range(n_photos)], object)
    columns = {"left": ids[votes.left], "right": ids[votes.right]}
    table = pd.DataFrame(columns).assign(winner=np.array(WINNERS)[votes.code])
    table.to_csv(directory / "votes.csv", index=False)
    photos = pd.DataFrame({"id": ids, "lat": 45 + y, "lon": 3 * city - 100 + x})
    photos.to_csv(directory / "photos.csv", index=False)
    return true_scores


def build_command(method: str, directory: Path, peer_python: str) -> list[object]:
    """Return the command line that ranks the votes in ``directory`` into ``<method>.csv``."""
    votes, output_path = directory / "votes.csv", directory / f"{method}.csv"
    if not method.startswith("geoliv"):
        return [peer_python, Path(__file__).with_name("rank_peer.py"), method, votes, output_path]
    photo_arguments = ["--photos", directory / "photos.csv"] if method == "geoliv-places" else []
    return [
        sys.executable,
        "-m",
        "geoliv",
        "perception",
        "rank",
        votes,
        *photo_arguments,
        "--out",
        output_path,
    ]


def main() -> None:
    """Print a line for each size and method."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", default=sys.executable, help="a Python with choix and evalica")
    parser.add_argument("--photos", type=int, nargs="+", default=[5_000, 20_000, 110_000])
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--seconds", type=float, default=120, help="time limit of a run")
    parser.add_argument("--gigabytes", type=float, default=12, help="memory limit of a run")
    args = parser.parse_args()
    for n_photos in args.photos:
        with TemporaryDirectory() as name:
            true_scores = write_survey(directory := Path(name), n_photos)
            for method in args.methods:
                command = build_command(method, directory, args.peers)
                finished, seconds, peak_gigabytes = run_with_limits(
                    command, args.seconds, args.gigabytes
                )
                result = "did not finish"
                if finished:
                    scores = pd.read_csv(directory / f"{method}.csv").sort_values("id")["score"]
                    result = f"tau {kendalltau(true_scores, scores).statistic:.4f}"
                usage = f"{seconds:6.1f} s {peak_gigabytes:6.2f} GB"
                print(f"{n_photos:>7,} photos  {method:<14}{usage}  {result}")


if __name__ == "__main__":
    main()
