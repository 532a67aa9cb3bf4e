"""Synthetic photos, a server process and simulated voters, for survey benchmarks and tests."""

import asyncio
import json
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter, sleep
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw
from pyproj import Geod

from geoliv.spatial.table_writers import write_csv

_RATE_LIMITS = ["voter_per_second", "address_per_second", "new_voters_per_hour"]
UNLIMITED = {"limits": dict.fromkeys(_RATE_LIMITS, 1e7), "too_fast_seconds": 0}
"""Settings for simulated voters, which vote without delay and share one IP address."""


def build_lattice(count: int, step: float = 0.001) -> pd.DataFrame:
    """Return ``count`` photo ids on a square lattice near the equator, ``step`` degrees apart."""
    row, column = np.divmod(np.arange(count), int(np.ceil(count**0.5)))
    ids = [f"p{number}" for number in range(count)]
    return pd.DataFrame({"id": ids, "lon": 30 + column * step, "lat": 1 + row * step})


def write_synthetic_photos(directory: Path, photos: pd.DataFrame, image_count: int = 200) -> Path:
    """Write ``photos`` to ``directory/photos.csv``, cycling through ``image_count`` images."""
    directory.mkdir(parents=True, exist_ok=True)
    for number in range(min(image_count, len(photos))):
        colour = f"hsl({number * 47 % 360}, 40%, 75%)"
        image = Image.new("RGB", (640, 480), colour)
        ImageDraw.Draw(image).text(
            (320, 240), f"synthetic {number}", "black", anchor="mm", font_size=64
        )
        image.save(directory / f"{number}.jpg")
    paths = [f"{row % image_count}.jpg" for row in range(len(photos))]
    write_csv(directory / "photos.csv", photos.assign(path=paths))
    return directory / "photos.csv"


class Server(NamedTuple):
    """A ``geoliv survey serve`` process on loopback."""

    process: subprocess.Popen[bytes]
    port: int
    db: Path
    log: Path

    @property
    def url(self) -> str:
        """The URL of the voting page."""
        return f"http://127.0.0.1:{self.port}/"


@contextmanager
def launch_server(
    photos: Path, db: Path, *options: str, settings: Any = None, port: int = 0
) -> Iterator[Server]:
    """Run ``geoliv survey serve`` with ``options`` and ``settings``, and kill it on exit."""
    with TemporaryDirectory() as temporary_directory:
        log, settings_path = (
            Path(temporary_directory, "log"),
            Path(temporary_directory, "settings.yaml"),
        )
        arguments = ["survey", "serve", "--photos", photos, "--db", db, "--port", port, *options]
        if settings:
            settings_path.write_text(json.dumps(settings))
            arguments += ["--settings", settings_path]
        command = [sys.executable, "-m", "geoliv", *map(str, arguments)]
        with log.open("wb") as output:
            process = subprocess.Popen(command, stdout=output, stderr=output)
        try:
            while not (match := re.search(r"Voting page: \S+:(\d+)/", log.read_text())):
                if process.poll() is not None:
                    raise RuntimeError(log.read_text())
                sleep(0.05)
            yield Server(process, int(match[1]), db, log)
        finally:
            process.kill()
            process.wait()


class Connection:
    """A minimal HTTP client, because a full one would use more CPU than the server."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer, self.key = reader, writer, ""
        self.latencies: dict[str, list[float]] = {"voters": [], "pairs": [], "votes": []}

    async def post(self, route: str, **fields: object) -> Any:
        """POST ``fields`` to ``route`` and return the JSON response, whose status must be 200."""
        body, start = json.dumps(fields), perf_counter()
        self._writer.write(
            f"POST /api/{route} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {self.key}\r\n"
            f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
        )
        header_text = (await self._reader.readuntil(b"\r\n\r\n")).decode()
        length = int(header_text.partition("content-length:")[2].split()[0])
        response = json.loads(await self._reader.readexactly(length))
        if not header_text.startswith("HTTP/1.1 200"):
            raise RuntimeError(f"{header_text.splitlines()[0]}: {response}")
        self.latencies[route].append(perf_counter() - start)
        return response


class SentVote(NamedTuple):
    """The voter key, ticket, photo numbers and winner of a vote request."""

    key: str
    ticket: str
    left: int
    right: int
    winner: str


class VoterSimulation:
    """Simulated voters that mimic the page, including the preloaded pair that gets no vote.

    ``choose_winner`` maps two photo numbers to a winner, and ``on_acknowledged`` receives the
    running count of acknowledged votes.
    """

    def __init__(
        self,
        votes: int,
        choose_winner: Callable[[int, int], str],
        on_acknowledged: Callable[[int], object] = lambda count: None,
    ) -> None:
        self._remaining_votes = votes
        self._choose_winner, self._on_acknowledged = choose_winner, on_acknowledged
        self.sent: list[SentVote] = []
        self.acknowledged: list[SentVote] = []

    def run(self, port: int, clients: int) -> dict[str, Any]:
        """Vote until finished or disconnected, and return the latencies in seconds, by route."""

        async def run_clients() -> list[Connection]:
            return await asyncio.gather(*(self._run_client(port) for _ in range(clients)))

        connections = asyncio.run(run_clients())
        return {
            route: np.concatenate([c.latencies[route] for c in connections])
            for route in connections[0].latencies
        }

    async def _run_client(self, port: int) -> Connection:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        connection = Connection(reader, writer)
        try:
            while self._remaining_votes:
                await self._run_round(connection)
        except ConnectionError, asyncio.IncompleteReadError:
            pass
        finally:
            writer.close()
        return connection

    async def _run_round(self, connection: Connection, votes: int = 25) -> None:
        votes = min(votes, self._remaining_votes)
        self._remaining_votes -= votes
        connection.key = (await connection.post("voters"))["key"]
        pair = (await connection.post("pairs"))["pair"]
        for _ in range(votes):
            preloaded = (await connection.post("pairs", ticket=pair["ticket"]))["pair"]
            left, right = parse_photo_numbers(pair)
            vote = SentVote(
                connection.key, pair["ticket"], left, right, self._choose_winner(left, right)
            )
            self.sent.append(vote)
            await connection.post("votes", ticket=vote.ticket, winner=vote.winner)
            self.acknowledged.append(vote)
            self._on_acknowledged(len(self.acknowledged))
            pair = preloaded


def parse_photo_numbers(pair: Any) -> list[int]:
    """Return the table rows of the left and the right photo of an issued ``pair``."""
    return [int(re.split("[/-]", pair[side]["url"])[1]) for side in ("left", "right")]


def audit_votes(votes: pd.DataFrame, photos: pd.DataFrame) -> dict[str, Any]:
    """Measure exported ``votes`` against the serving policy, independently of the server's code."""
    left, right = (photos.set_index("id").loc[votes[side]] for side in ("left", "right"))
    distances_m = Geod(ellps="WGS84").inv(left["lon"], left["lat"], right["lon"], right["lat"])[2]
    vote_counts = pd.concat([votes["left"], votes["right"]]).value_counts()
    pairs = {frozenset(pair) for pair in zip(votes["left"], votes["right"], strict=True)}
    return {
        "votes": len(votes),
        "photos by votes": dict(
            sorted(vote_counts.reindex(photos["id"], fill_value=0).value_counts().items())
        ),
        "self-pairs": int((votes["left"] == votes["right"]).sum()),
        "repeated pairs": len(votes) - len(pairs),
        "nearest pair in m": round(float(np.min(distances_m)), 1),
        "lower id on the left": round(float((votes["left"] < votes["right"]).mean()), 3),
    }
