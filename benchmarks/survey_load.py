"""Time the survey's server under simulated voters, on loopback, with synthetic images."""

import argparse
import random
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from survey_simulation import (
    UNLIMITED,
    VoterSimulation,
    build_lattice,
    launch_server,
    write_synthetic_photos,
)

from geoliv import export_survey
from geoliv.perception.votes import WINNERS


def main() -> None:
    """Print a line for each number of photos."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=int, nargs="+", default=[1000, 100_000])
    parser.add_argument("--votes", type=int, default=10_000)
    parser.add_argument("--clients", type=int, default=100)
    parser.add_argument("--informative", action="store_true")
    args = parser.parse_args()
    options, rng = ["--informative"] * args.informative, random.Random(0)

    def choose_winner(left: int, right: int) -> str:
        return rng.choice(WINNERS)

    for count in args.photos:
        # Beside this file and not in the system's temporary directory, which may be in memory.
        with TemporaryDirectory(dir=Path(__file__).parent) as directory:
            table = write_synthetic_photos(Path(directory), build_lattice(count))
            db, start = Path(directory, "db"), time.perf_counter()
            with launch_server(table, db, *options, settings=UNLIMITED) as server:
                startup_seconds = time.perf_counter() - start
                pair_latencies = VoterSimulation(1000, choose_winner).run(server.port, 1)["pairs"]
                simulation, start = VoterSimulation(args.votes, choose_winner), time.perf_counter()
                vote_latencies = simulation.run(server.port, args.clients)["votes"]
                rate = len(vote_latencies) / (time.perf_counter() - start)
            stored_count = len(export_survey(server.db))
        median, p99 = np.percentile(vote_latencies, [50, 99]) * 1000
        print(
            f"{count:,} photos: first start {startup_seconds:.0f} s; a pair for one client "
            f"{np.median(pair_latencies) * 1000:.2f} ms; {rate:,.0f} votes a second from "
            f"{args.clients} clients, acknowledged in {median:.0f} ms (99% in {p99:.0f} ms); "
            f"{stored_count:,} of {args.votes + 1000:,} stored"
        )


if __name__ == "__main__":
    main()
