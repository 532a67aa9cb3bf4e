"""A real server process, with simulated voters and synthetic images."""

import asyncio
import io
import re
import subprocess
import sys
from _thread import interrupt_main
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path
from threading import Thread
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from PIL import ExifTags, Image

from benchmarks.survey_simulation import (
    UNLIMITED,
    VoterSimulation,
    build_lattice,
    launch_server,
    parse_photo_numbers,
    write_synthetic_photos,
)
from geoliv import add_survey_photos, export_survey, serve_survey
from geoliv.core.errors import GeolivError
from geoliv.perception.votes import read_votes
from geoliv.survey.results import Results
from tests.survey.helpers import ApiClient, wait_until


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """A server with the default rate limits."""
    directory = tmp_path_factory.mktemp("server")
    with launch_server(
        write_synthetic_photos(directory, build_lattice(400), image_count=20), directory / "db"
    ) as process:
        yield process
        assert "Traceback" not in process.log.read_text()


def read_winners(server, pair):
    left, right = (f"p{number}" for number in parse_photo_numbers(pair))
    votes = export_survey(server.db)
    return votes["winner"][(votes["left"] == left) & (votes["right"] == right)].tolist()


def test_each_acknowledged_vote_survives_sigkill_exactly_once():
    table = write_synthetic_photos(Path("photos"), build_lattice(2000), image_count=20)
    db = Path("db")
    with launch_server(table, db, settings=UNLIMITED) as server:
        simulation = VoterSimulation(
            5000,
            choose_winner=lambda left, right: ["left", "right", "equal"][(left + right) % 3],
            on_acknowledged=lambda count: count == 600 and server.process.kill(),
        )
        simulation.run(server.port, clients=50)
    unacknowledged = set(simulation.sent) - set(simulation.acknowledged)
    assert 600 <= len(simulation.acknowledged) < 5000

    def count_rows(votes):
        return Counter((f"p{vote.left}", f"p{vote.right}", vote.winner) for vote in votes)

    def read_stored_rows():
        return Counter(export_survey(db)[["left", "right", "winner"]].itertuples(index=False))

    with launch_server(table, db) as server:
        assert (
            count_rows(simulation.acknowledged) <= read_stored_rows() <= count_rows(simulation.sent)
        )
        for vote in [*unacknowledged, *simulation.acknowledged[-20:]]:
            assert (
                ApiClient(server, vote.key).post_vote(vote.ticket, vote.winner).status_code == 200
            )
        assert read_stored_rows() == count_rows(simulation.sent)


def test_only_the_first_vote_on_a_ticket_is_stored(server):
    client = ApiClient(server)
    pair = client.fetch_pair()
    for winner in ("right", "right", "left"):
        assert client.post_vote(pair["ticket"], winner).status_code == 200
    assert read_winners(server, pair) == ["right"]


def test_vote_requires_a_ticket_issued_to_its_voter(server):
    client, other = ApiClient(server), ApiClient(server)
    pair = client.fetch_pair()
    ticket = pair["ticket"]
    spliced = ticket.rpartition(".")[0] + "." + client.fetch_pair()["ticket"].rpartition(".")[2]
    assert [client.post_vote(t).status_code for t in ("made.up", spliced, client.key)] == [403] * 3
    assert other.post_vote(ticket).status_code == 403
    assert ApiClient(server, key=ticket).post_vote(ticket).status_code == 403
    assert client.post_vote(ticket, "both").status_code == 422
    for body in (b"", b"{", b"[]", b'{"ticket": "\\ud800", "winner": "left"}', b"\xff"):
        headers = {"content-type": "application/json"}
        assert client.post("api/votes", content=body, headers=headers).status_code in (400, 422)
    assert read_winners(server, pair) == []


def test_only_the_last_vote_is_undone_and_duplicates_do_not_restore_it(server):
    client = ApiClient(server)
    first = client.fetch_pair()
    second = client.fetch_pair(first)
    assert client.post_undo(first["ticket"]).status_code == 409
    client.post_vote(first["ticket"])
    client.post_vote(second["ticket"])
    assert client.post_undo(first["ticket"]).status_code == 409
    responses = [client.post_undo(second["ticket"]).json() for _ in range(2)]
    client.post_vote(second["ticket"])
    assert read_winners(server, second) == []
    for response in responses:
        client.post_vote(response["ticket"], "equal")
    assert (read_winners(server, first), read_winners(server, second)) == (["left"], ["equal"])


def test_oversized_bodies_are_rejected(server):
    client = ApiClient(server)
    assert client.post("api/votes", content=b" " * 4097).status_code == 413
    assert client.post("api/votes", content=iter([b" " * 3000] * 2)).status_code == 413


def test_voter_limit_does_not_block_others_at_the_same_address(server):
    clients = [ApiClient(server, address="192.0.2.55") for _ in range(60)]
    responses = (clients[0].post("api/pairs", json={}) for _ in range(1000))
    assert int(next(r for r in responses if r.status_code == 429).headers["retry-after"]) >= 1
    for client in clients[1:]:
        assert client.post_vote(client.fetch_pair()["ticket"]).status_code == 200
    assert any(clients[1].post("api/voters").status_code == 429 for _ in range(400))
    assert ApiClient(server, address="192.0.2.56").fetch_pair()

    for file in [*server.db.parent.glob("db*"), server.log]:
        assert file.suffix == ".lock" or b"192.0.2.5" not in file.read_bytes()


def test_overview_requires_the_token_which_is_never_logged(server):
    token = Path(f"{server.db}.token").read_text().strip()
    client = ApiClient(server)
    client.post_vote(client.fetch_pair()["ticket"])
    for route in ("overview", "photos", "export"):
        assert client.get(f"api/{route}").status_code == 401
    assert client.get("api/overview", params={"token": token}).status_code == 401
    overview = ApiClient(server, key=token).get("api/overview").json()
    assert (overview["photos"], overview["target"]) == (400, 12)
    assert overview["votes"] == len(export_survey(server.db))
    assert "400 photos need at least 2,400 more votes (96 rounds)" in server.log.read_text()
    assert token not in server.log.read_text()


def test_wording_with_votes_changes_only_by_translation_or_reword(start_survey):
    server = start_survey(questions={"a": "Safr?"})
    ApiClient(server).cast_votes(1)
    server.start(questions={"a": {"en": "Safr?", "nl": "Veiliger?"}})
    pair = (client := ApiClient(server)).fetch_pair()
    server.start(questions={"b": "Greener?"})
    for questions in ({"a": "Safer?"}, {"A": "Safer?"}, {"a": {"es": "¿Más verde?"}}):
        with pytest.raises(GeolivError, match=r"has votes on the wording 'Safr\?'.*--reword"):
            server.start(questions=questions)
    server.start(questions={"a": "Safer?"}, reword=True)
    assert client.post_vote(pair["ticket"]).status_code == 200
    assert client.fetch_pair()["wording"] == {"en": "Safer?"}
    assert server.read_votes("question") == ["a", "a"]


def test_copy_of_the_main_file_gets_the_recent_votes(start_survey):
    server = start_survey()
    ApiClient(server).cast_votes(3)
    # Another process copies, because closing the file here would drop this process's locks.
    copy = [sys.executable, "-c", "import shutil; shutil.copy('db', 'copy.db')"]

    def count_copied_votes():
        subprocess.run(copy, check=True)
        with suppress(GeolivError):
            return len(export_survey("copy.db"))

    wait_until(lambda: count_copied_votes() == 3)


def test_data_frame_is_served_inside_a_running_event_loop_until_interrupted(table, caplog):
    photos = pd.read_csv(table).assign(path=lambda rows: "photos/" + rows["path"])
    caplog.set_level("INFO", "geoliv")

    def vote_and_interrupt():
        try:
            wait_until(lambda: "Voting page" in caplog.text)
            url = re.search(r"Voting page: (\S+)", caplog.text)[1]
            ApiClient(SimpleNamespace(url=url)).cast_votes(1)
        finally:
            interrupt_main()

    async def run_notebook_cell():
        serve_survey(photos, "db", port=0)

    Thread(target=vote_and_interrupt).start()
    with closing(asyncio.new_event_loop()) as loop:
        loop.run_until_complete(run_notebook_cell())
    assert len(export_survey("db")) == 1
    add_survey_photos(photos[:3], "db", source="serve_survey")
    assert Results.from_path(Path("db")).collection.listed == [0, 1, 2]


def test_second_server_is_rejected(server):
    with pytest.raises(GeolivError, match="is locked by another server"):
        serve_survey(server.db.with_name("photos.csv"), server.db, port=0)


def test_only_listed_images_are_served_downscaled_upright_and_without_metadata(table):
    directory, exif = table.parent, Image.Exif()
    exif[ExifTags.Base.Orientation], exif[ExifTags.Base.Artist] = 6, "private"
    Image.new("RGB", (2400, 1800)).save(directory / "0.jpg", exif=exif, comment="private")
    Image.new("RGB", (800, 400), "red").save(directory / "1.jpg")
    intact_jpeg = (directory / "2.jpg").read_bytes()
    (directory / "2.jpg").write_bytes(intact_jpeg[:2000])
    rows = pd.read_csv(table)
    rows[:3].to_csv(table, index=False)
    with launch_server(table, Path("db")) as server:
        client = ApiClient(server)
        reserved = (first := client.fetch_pair()), client.fetch_pair(first)
        urls = {
            number: pair[side]["url"]
            for pair in reserved
            for number, side in zip(parse_photo_numbers(pair), ("left", "right"), strict=True)
        }
        rotated, panorama = (client.get(urls[number]).content for number in (0, 1))
        assert [Image.open(io.BytesIO(j)).size for j in (rotated, panorama)] == [
            (600, 800),
            (800, 600),
        ]
        assert b"private" not in rotated
        assert b"Exif" not in rotated
        for url in (
            "images/3.jpg",
            "images/..%2Fphotos.csv",
            "..%2Fapp.py",
            "db",
            "docs",
            urls[2],
        ):
            assert client.get(url).status_code == 404
        later = [client.fetch_pair() for _ in range(6)]
        assert {photo for pair in later for photo in parse_photo_numbers(pair)} == {0, 1}
        (directory / "2.jpg").write_bytes(intact_jpeg)
        wait_until(lambda: client.get(urls[2]).status_code == 200)

        rows[[False, True, False, True] + [False] * 12].to_csv(table, index=False)
        add_survey_photos(table, "db")
        wait_until(lambda: client.get(urls[0]).status_code == 404)
        assert sorted(parse_photo_numbers(client.fetch_pair())) == [1, 3]


def test_informative_server_uses_scores_and_export_is_readable():
    table = write_synthetic_photos(Path("photos"), build_lattice(300, step=0.01), image_count=20)
    db = Path("db")
    with launch_server(table, db, settings=UNLIMITED) as server:
        simulation = VoterSimulation(1500, lambda left, right: "left" if left > right else "right")
        simulation.run(server.port, clients=10)
        export_survey(db, "votes.csv")
    read = read_votes(Path("votes.csv"), pd.Index(build_lattice(300)["id"]), keep_flagged=True)
    assert (len(read.votes), read.question) == (1500, "safety")
    assert (read.votes.code == 2 - (read.votes.left > read.votes.right)).all()

    with launch_server(table, db, "--informative", settings=UNLIMITED) as server:

        def measure_mean_difference():
            # One voter would abandon each pair, and be served the same least-voted photos again.
            pairs = [parse_photo_numbers(ApiClient(server).fetch_pair()) for _ in range(40)]
            return np.abs(np.diff(pairs)).mean()

        wait_until(lambda: measure_mean_difference() < 45)  # Random partners are 100 apart.
