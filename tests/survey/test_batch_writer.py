import asyncio
import sqlite3
from functools import partial
from pathlib import Path

from geoliv.survey.batch_writer import BatchWriter
from geoliv.survey.database import open_database
from geoliv.survey.tokens import Ticket


def test_full_disk_acknowledges_nothing_and_votes_can_be_retried():
    async def write_votes(writer):
        tickets = [Ticket(f"t{n}", "v", "q", 0, 1, 0) for n in range(500)]
        writes = (writer.write(partial(database.insert_vote, t, "left", 1)) for t in tickets)
        return await asyncio.gather(*writes, return_exceptions=True)

    with open_database(Path("db"), create=True) as database:
        assert database.connection.execute("PRAGMA synchronous").fetchone() == (2,)  # FULL
        database.connection.execute("PRAGMA max_page_count = 1")
        assert {type(r) for r in asyncio.run(write_votes(BatchWriter(database)))} == {
            sqlite3.OperationalError
        }
        assert database.read_votes().empty
        database.connection.execute("PRAGMA max_page_count = 1000")
        assert asyncio.run(write_votes(BatchWriter(database))) == [True] * 500
        with open_database(Path("db")) as other:
            assert len(other.read_votes()) == 500
