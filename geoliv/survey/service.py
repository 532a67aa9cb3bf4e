"""The operations and background tasks of a running survey, independent of HTTP."""

import asyncio
import logging
import secrets
import sqlite3
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

from geoliv.core.errors import GeolivError, InputError
from geoliv.spatial.images import ImageError
from geoliv.survey.batch_writer import BatchWriter
from geoliv.survey.database import Database, open_database
from geoliv.survey.flags import flag_votes
from geoliv.survey.photo_collection import PhotoCollection, render_jpeg
from geoliv.survey.questions import QuestionRecord
from geoliv.survey.results import Results
from geoliv.survey.scheduler import PairScheduler, derive_replacement_ticket
from geoliv.survey.settings import Settings
from geoliv.survey.tokens import InvalidTokenError, OutdatedTicketError, Ticket, TokenSigner

log = logging.getLogger(__name__)

_MIN_INTERVAL_SECONDS = 1
_RESULTS_DUTY_CYCLE, _MAINTENANCE_DUTY_CYCLE = 0.1, 0.02
"""The maximum fraction of the time spent on scores and imports, and on flags and retries."""


class SurveyService:
    """A running survey. All methods must be called on one event loop.

    Parameters
    ----------
    database, settings
        The survey's storage and configuration.
    questions
        The result of `reconcile_questions`.
    informative
        Whether to prefer pairs with similar scores.
    """

    def __init__(
        self,
        database: Database,
        settings: Settings,
        questions: dict[str, QuestionRecord],
        informative: bool = False,
    ) -> None:
        self.settings, self._questions = settings, questions
        self._database, self._informative = database, informative
        self._writer = BatchWriter(database)
        self._key_signer = TokenSigner(database.load_secret(), "key")
        self._ticket_signer = TokenSigner(database.load_secret(), "ticket")
        # A ticket is verified twice: when the next pair is preloaded, and with its vote.
        self._decode_ticket = lru_cache(maxsize=4096)(self._ticket_signer.verify)
        self._photo_revision = database.get_metadata("revision")
        self.scheduler = PairScheduler(
            self._read_photos(), settings.questions, database.read_votes()
        )
        self.scheduler.set_flagged(self._read_flagged_tickets())
        self._render_jpeg = lru_cache(maxsize=512)(render_jpeg)
        self._decoder_semaphore = asyncio.Semaphore(4)
        self._vote_revision, self._flagged_revision, self._scored_revision = 0, 0, -1
        self._overview: dict[str, Any] = {}
        self._overview_expiry, self._overview_lock = 0.0, asyncio.Lock()

    def create_voter_key(self) -> str:
        """Return the key of a new voter, which is a signed random id."""
        return self._key_signer.sign(secrets.token_hex(8))

    def authenticate_voter(self, key: str) -> str:
        """Return the voter id in ``key``, or raise `InvalidTokenError`."""
        return str(self._key_signer.verify(key))

    def describe_survey(self) -> dict[str, Any]:
        """Return the ``consent`` text, ``votes_per_round`` and whether the survey ``has_pairs``."""
        has_pairs = self.scheduler.has_unused_pair(time.time())
        return self.settings.model_dump(include={"consent", "votes_per_round"}) | {
            "has_pairs": has_pairs
        }

    def issue_pair(
        self, voter: str, question: str | None, token: str | None
    ) -> dict[str, Any] | None:
        """Return the next pair of ``voter`` with its ticket and wording, or None if none is left.

        ``question`` is preferred, and ``token`` is the signed ticket on the voter's screen.
        """
        displayed = self._verify_ticket(voter, token) if token else None
        if not (ticket := self.scheduler.issue_ticket(voter, time.time(), question, displayed)):
            return None
        return {
            "ticket": self._ticket_signer.sign(ticket._replace(version=self._get_version(ticket))),
            "question": ticket.question,
            "wording": self.settings.questions[ticket.question],
            "left": self.scheduler.photos.serialise_photo(ticket.left),
            "right": self.scheduler.photos.serialise_photo(ticket.right),
        }

    async def record_vote(self, voter: str, token: str, winner: str) -> None:
        """Commit a vote of ``voter`` on the ticket in ``token``. Only its first vote is stored.

        Raises
        ------
        InvalidTokenError, OutdatedTicketError
            If the ticket was not issued to ``voter``, or is for a replaced wording.
        """
        ticket = self._verify_ticket(voter, token)
        if ticket.version != self._get_version(ticket):
            raise OutdatedTicketError(f"The wording of question {ticket.question!r} has changed.")
        insert_vote = partial(self._database.insert_vote, ticket, winner, time.time())
        if await self._writer.write(insert_vote):
            self.scheduler.record_vote(ticket)
            self._vote_revision += 1

    async def undo_vote(self, voter: str, token: str) -> str:
        """Undo the vote on the ticket in ``token``, and return a new signed ticket for its pair.

        Raises
        ------
        InputError
            If it is not the most recent vote of ``voter``.
        """
        ticket = self._verify_ticket(voter, token)
        was_active = await self._writer.write(partial(self._database.undo_vote, ticket))
        if was_active is None:
            raise InputError("Only a voter's most recent vote can be undone.")
        replacement = derive_replacement_ticket(ticket, time.time())
        if was_active:
            self.scheduler.record_undo(ticket, replacement)
            self._vote_revision += 1
        return self._ticket_signer.sign(replacement)

    async def load_image(self, name: str) -> bytes | None:
        """Return the JPEG served as ``name``, or None if it is unlisted or unreadable."""
        photos = self.scheduler.photos
        if (photo := photos.find_photo(name)) is None or photo in self.scheduler.unreadable:
            return None
        try:
            async with self._decoder_semaphore:
                return await asyncio.to_thread(self._render_jpeg, *photos.get_file(photo))
        except ImageError as error:
            log.warning("%r is excluded from pairs: %s.", photos.get_file(photo)[0], error)
            self.scheduler.mark_unreadable(photo)
            return None

    async def read_results(self) -> Results:
        """Return a current snapshot, which is read on a worker thread."""
        return await asyncio.to_thread(Results.from_path, self._database.path)

    async def get_overview(self) -> dict[str, Any]:
        """Return `Results.build_overview`, cached in proportion to its run time."""
        async with self._overview_lock:
            if (start := time.monotonic()) >= self._overview_expiry:
                results, unreadable = await self.read_results(), set(self.scheduler.unreadable)
                self._overview = await asyncio.to_thread(results.build_overview, unreadable)
                self._overview_expiry = start + (time.monotonic() - start) / _RESULTS_DUTY_CYCLE
        return self._overview

    async def run_background_tasks(self) -> None:
        """Keep the scheduler's photos, flags and scores current, until cancelled."""
        async with asyncio.TaskGroup() as group:
            group.create_task(_run_periodically(self._refresh_photos, _RESULTS_DUTY_CYCLE))
            for task in (self._refresh_flags, self._retry_unreadable_photos):
                group.create_task(_run_periodically(task, _MAINTENANCE_DUTY_CYCLE))
            if self._informative:
                group.create_task(_run_periodically(self._refresh_scores, _RESULTS_DUTY_CYCLE))

    async def _refresh_photos(self) -> None:
        if (revision := self._database.get_metadata("revision")) != self._photo_revision:
            self.scheduler.set_photos(await asyncio.to_thread(self._read_photos))
            self._render_jpeg.cache_clear()
            self._photo_revision = revision
            log.info("The survey now has %s photos.", f"{len(self.scheduler.photos.listed):,}")

    async def _refresh_scores(self) -> None:
        if (revision := self._vote_revision) != self._scored_revision:
            results = await self.read_results()
            for question, sampler in self.scheduler.samplers.items():
                sampler.scores = (
                    await asyncio.to_thread(results.compute_scores, question)
                ).tolist()
            self._scored_revision = revision

    async def _refresh_flags(self) -> None:
        if (revision := self._vote_revision) != self._flagged_revision:
            self.scheduler.set_flagged(await asyncio.to_thread(self._read_flagged_tickets))
            await asyncio.to_thread(self._checkpoint_log)
            self._flagged_revision = revision

    async def _retry_unreadable_photos(self) -> None:
        for photo in [*self.scheduler.unreadable]:
            with suppress(ImageError):
                await asyncio.to_thread(self._render_jpeg, *self.scheduler.photos.get_file(photo))
                self.scheduler.mark_readable(photo)

    def _read_flagged_tickets(self) -> list[Ticket]:
        with open_database(self._database.path) as database:
            votes = database.read_votes()
        flagged = votes[flag_votes(votes, self.settings.too_fast_seconds) != ""]
        rows = flagged[["id", "voter", "question", "left", "right", "issued"]].to_numpy(object)
        return [Ticket(*row) for row in rows]

    def _checkpoint_log(self) -> None:
        """Keep the main file complete, so that a copy without the write-ahead log has all votes."""
        with open_database(self._database.path) as database:
            database.checkpoint_log()

    def _read_photos(self) -> PhotoCollection:
        with open_database(self._database.path) as database:
            return PhotoCollection(database.read_photos(), self.settings.nearby_m)

    def _verify_ticket(self, voter: str, token: str) -> Ticket:
        ticket = Ticket(*self._decode_ticket(token))
        if ticket.voter != voter:
            raise InvalidTokenError("The ticket was issued to another voter.")
        return ticket

    def _get_version(self, ticket: Ticket) -> int:
        record = self._questions.get(ticket.question.casefold())
        return record["version"] if record else 0


async def _run_periodically(task: Callable[[], Awaitable[None]], duty_cycle: float) -> None:
    while True:
        start = time.monotonic()
        try:
            await task()
        except (GeolivError, sqlite3.Error) as error:
            log.warning("%s", error)
        await asyncio.sleep(max(_MIN_INTERVAL_SECONDS, (time.monotonic() - start) / duty_cycle))
