"""The survey's SQLite database: its schema and all queries."""

import json
import secrets
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import pandas as pd

from geoliv.core.errors import InputError, OutputError
from geoliv.features.photos.listing import CREDIT_COLUMNS
from geoliv.survey.settings import Settings
from geoliv.survey.tokens import Ticket

FORMAT = 1
"""A schema change increments this, and migrates older files in `open_database`."""

PHOTO_COLUMNS = ["id", "source", "path", "digest", "lon", "lat", "panorama", *CREDIT_COLUMNS]

_APPLICATION_ID = int.from_bytes(b"GLSV")
_SCHEMA = f"""
BEGIN;
CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE photos (
    number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, source TEXT NOT NULL, path TEXT NOT NULL,
    digest TEXT NOT NULL, lon REAL, lat REAL, panorama INTEGER NOT NULL,
    author TEXT, licence TEXT, date TEXT, link TEXT, listed INTEGER NOT NULL DEFAULT 1
);
CREATE TABLE votes (
    number INTEGER PRIMARY KEY, ticket TEXT NOT NULL UNIQUE, voter TEXT NOT NULL,
    question TEXT NOT NULL, left_photo INTEGER NOT NULL REFERENCES photos,
    right_photo INTEGER NOT NULL REFERENCES photos, issued REAL NOT NULL, winner TEXT NOT NULL,
    time REAL NOT NULL, undone INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX votes_by_voter ON votes (voter, undone);
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT};
COMMIT;
"""


class Database:
    """A connection to the database at ``path``. Photo numbers are consecutive from 0."""

    def __init__(self, path: Path, connection: sqlite3.Connection) -> None:
        self.path, self.connection = path, connection

    @contextmanager
    def transaction(self, write: bool = True) -> Iterator[None]:
        """Run the block atomically, or with ``write=False`` on one consistent snapshot."""
        with self.connection:
            self.connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            yield

    def get_metadata(self, key: str, default: Any = None) -> Any:
        """Return the value stored under ``key``, or ``default``."""
        row = self.connection.execute("SELECT value FROM meta WHERE key = ?", [key]).fetchone()
        return json.loads(row[0]) if row else default

    def set_metadata(self, key: str, value: Any) -> None:
        """Store the JSON-serialisable ``value`` under ``key``."""
        self.connection.execute("REPLACE INTO meta VALUES (?, ?)", [key, json.dumps(value)])

    def load_secret(self) -> str:
        """Return the token signing secret, generating it on first use."""
        if not self.get_metadata("secret"):
            self.set_metadata("secret", secrets.token_hex(32))
        return str(self.get_metadata("secret"))

    def read_settings(self) -> Settings:
        """Return the settings of the most recent server start."""
        return Settings.model_validate(self.get_metadata("settings", {}))

    def read_photos(self) -> pd.DataFrame:
        """Return all photos, including withdrawn ones, indexed by number."""
        photos = pd.read_sql(
            "SELECT * FROM photos ORDER BY number", self.connection, index_col="number"
        )
        return photos.astype({"lon": float, "lat": float, "panorama": bool, "listed": bool})

    def replace_photos(self, source: str, photos: pd.DataFrame) -> None:
        """Upsert ``photos`` and withdraw the other photos of ``source``, retaining their votes."""
        self.connection.execute("UPDATE photos SET listed = 0 WHERE source = ?", [source])
        names = ", ".join(PHOTO_COLUMNS)
        placeholders = ", ".join(f"?{index}" for index, _ in enumerate(PHOTO_COLUMNS, 1))
        self.connection.executemany(
            f"INSERT INTO photos (number, {names})"
            f" VALUES ((SELECT coalesce(max(number) + 1, 0) FROM photos), {placeholders})"
            f" ON CONFLICT (id) DO UPDATE SET listed = 1, ({names}) = ({placeholders})",
            photos.assign(source=source)[PHOTO_COLUMNS].to_numpy(object).tolist(),
        )
        self.set_metadata("revision", self.get_metadata("revision", 0) + 1)

    def read_votes(self) -> pd.DataFrame:
        """Return the votes that are not undone, oldest first, with Unix times in seconds."""
        return pd.read_sql(
            'SELECT ticket AS id, voter, question, left_photo AS "left", right_photo AS "right",'
            " issued, winner, time FROM votes WHERE NOT undone ORDER BY number",
            self.connection,
            dtype={"left": "int64", "right": "int64", "issued": float, "time": float},
        )

    def insert_vote(self, ticket: Ticket, winner: str, time: float) -> bool:
        """Insert a vote at Unix ``time``, and return False if ``ticket`` was already used."""
        cursor = self.connection.execute(
            "INSERT INTO votes (ticket, voter, question, left_photo, right_photo, issued, winner,"
            " time) VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (ticket) DO NOTHING",
            [*ticket[:6], winner, time],
        )
        return cursor.rowcount > 0

    def undo_vote(self, ticket: Ticket) -> bool | None:
        """Mark the vote of ``ticket`` as undone.

        The row is retained, so that a delayed duplicate request cannot insert it again.

        Returns
        -------
        bool or None
            False if it was already undone, and None if it is not its voter's most recent vote.
        """
        cursor = self.connection.execute(
            "SELECT ticket FROM votes WHERE voter = ? ORDER BY number DESC LIMIT 1", [ticket.voter]
        )
        if cursor.fetchone() != (ticket.id,):
            return None
        query = "UPDATE votes SET undone = 1 WHERE ticket = ? AND NOT undone"
        return self.connection.execute(query, [ticket.id]).rowcount > 0

    def read_question_names(self) -> list[str]:
        """Return the names of the questions that have a vote that is not undone."""
        rows = self.connection.execute("SELECT DISTINCT question FROM votes WHERE NOT undone")
        return [name for (name,) in rows]

    def checkpoint_log(self) -> None:
        """Copy the write-ahead log into the main file, without blocking the writer."""
        self.connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()


@contextmanager
def open_database(path: Path, create: bool = False) -> Iterator[Database]:
    """Open the database at ``path``, creating it if ``create`` is true.

    Raises
    ------
    InputError
        If the file is missing, belongs to another application or has a newer format. It is not
        modified.
    OutputError
        If SQLite fails, also within the block.
    """
    if not (create or path.is_file()):
        raise InputError(f"{path} does not exist. Pass the --db of `geoliv survey serve`.")
    if create:
        # The file holds the signing secret. SQLite reports any error other than an existing file.
        with suppress(OSError):
            path.touch(0o600, exist_ok=False)
    try:
        # `run_server` may use the connection on another thread, while this one waits.
        connection = sqlite3.connect(
            path, timeout=30, isolation_level=None, check_same_thread=False
        )
        with closing(connection):
            (application_id,), (version,), (schema_version,) = (
                connection.execute(f"PRAGMA {name}").fetchone()
                for name in ("application_id", "user_version", "schema_version")
            )
            if create and not schema_version:
                connection.executescript(f"PRAGMA journal_mode = WAL; {_SCHEMA}")
            elif application_id != _APPLICATION_ID:
                raise InputError(f"{path} is not a survey database. Pass another file as --db.")
            elif version > FORMAT:
                raise InputError(
                    f"{path} has format {version}, and this geoliv reads up to {FORMAT}. Upgrade "
                    "geoliv."
                )
            # Commits must be durable, which on macOS also requires fullfsync.
            connection.executescript("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON")
            yield Database(path, connection)
    except (sqlite3.Error, pd.errors.DatabaseError) as error:
        raise OutputError(
            f"Cannot use {path} as a survey database ({error.__cause__ or error}). Set --db to a "
            "new file or an existing survey, in a writable local directory with free space."
        ) from error
