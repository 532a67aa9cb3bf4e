"""Issuing pairs, and reserving each for its voter until the vote or a timeout."""

import hashlib
import random
import secrets
from collections import OrderedDict, defaultdict
from collections.abc import Iterable

import pandas as pd

from geoliv.survey.pair_sampler import PairSampler, sort_pair
from geoliv.survey.photo_collection import PhotoCollection
from geoliv.survey.tokens import Ticket

_RESERVATION_TIMEOUT_SECONDS = 300
_RESERVATION_WINDOW = 1000
"""A reservation also expires after this many later ones, which bounds the imbalance under load."""


class PairScheduler:
    """The serving policy over all questions. Its state is in memory and is rebuilt from the votes.

    A ticket remains valid after its reservation has expired.

    Parameters
    ----------
    photos
        The photos to sample from.
    questions
        The names of the active questions.
    votes
        The result of `Database.read_votes`.
    seed
        The seed of the samplers; by default system entropy.
    """

    def __init__(
        self,
        photos: PhotoCollection,
        questions: Iterable[str],
        votes: pd.DataFrame,
        seed: int | None = None,
    ) -> None:
        rng = random.Random(seed)
        self.samplers = {question: PairSampler(rng) for question in questions}
        self.unreadable: set[int] = set()
        self._reservations: OrderedDict[str, tuple[int, Ticket]] = OrderedDict()
        self._tickets_by_voter: defaultdict[str, list[Ticket]] = defaultdict(list)
        self._sequence_number = 0
        self._flagged: dict[str, Ticket] = {}
        self._flagged_pairs: dict[tuple[str, str], set[tuple[int, int]]] = {}
        self._undone_ids: set[str] = set()
        for question, left, right in votes[["question", "left", "right"]].to_numpy(object):
            self._update_count(question, left, right, 1)
        self.set_photos(photos)

    def set_photos(self, photos: PhotoCollection) -> None:
        """Sample from ``photos``, including those that were marked unreadable."""
        self.photos = photos
        self.unreadable.clear()
        for sampler in self.samplers.values():
            sampler.set_photos(photos.listed)

    def mark_unreadable(self, photo: int) -> None:
        """Exclude the photo number ``photo`` from sampling."""
        self.unreadable.add(photo)
        for sampler in self.samplers.values():
            sampler.remove_photo(photo)

    def mark_readable(self, photo: int) -> None:
        """Revert `mark_unreadable` for the photo number ``photo``."""
        if photo in self.unreadable:
            self.unreadable.remove(photo)
            for sampler in self.samplers.values():
                sampler.insert_photo(photo)

    def set_flagged(self, tickets: Iterable[Ticket]) -> None:
        """Discount exactly the votes of ``tickets``, so that their pairs go to other voters."""
        # ``tickets`` comes from a snapshot, which may predate an undo.
        flagged = {ticket.id: ticket for ticket in tickets if ticket.id not in self._undone_ids}
        for ticket_id in self._flagged.keys() ^ flagged.keys():
            ticket = flagged.get(ticket_id) or self._flagged[ticket_id]
            delta = -1 if ticket_id in flagged else 1
            self._update_count(ticket.question, ticket.left, ticket.right, delta)
        self._flagged, self._flagged_pairs = flagged, {}
        for ticket in flagged.values():
            pairs = self._flagged_pairs.setdefault((ticket.voter, ticket.question), set())
            pairs.add(sort_pair(ticket.left, ticket.right))

    def has_unused_pair(self, now: float) -> bool:
        """Return whether a new voter would get a pair at Unix time ``now``."""
        self._expire_reservations(now)
        return any(self._sample_pair("", question) for question in self.samplers)

    def issue_ticket(
        self, voter: str, now: float, question: str | None = None, displayed: Ticket | None = None
    ) -> Ticket | None:
        """Reserve a pair for ``voter``, or return None if none is left.

        Parameters
        ----------
        voter, now
            The voter id and the Unix time.
        question
            The question to try first. The others follow in ascending order of used pairs.
        displayed
            The ticket on the voter's screen. It is reserved even if a restart or a timeout ended
            its reservation, and the voter's other reservations, which a reload abandons, end.
        """
        self._expire_reservations(now)
        for ticket in [*self._tickets_by_voter.get(voter, ())]:
            if not displayed or ticket.id != displayed.id:
                self._release_pair(ticket)
        if displayed and displayed.id not in self._reservations:
            self._reserve_pair(displayed._replace(issued=now))
        for name in sorted(self.samplers, key=lambda q: (q != question, len(self.samplers[q]))):
            if pair := self._sample_pair(voter, name):
                return self._reserve_pair(Ticket(secrets.token_hex(12), voter, name, *pair, now))
        return None

    def record_vote(self, ticket: Ticket) -> None:
        """Count the committed vote of ``ticket``, and release its reservation."""
        self._update_count(ticket.question, ticket.left, ticket.right, 1)
        self._release_pair(ticket)

    def record_undo(self, ticket: Ticket, replacement: Ticket) -> None:
        """Discount the vote of ``ticket``, and reserve its pair under ``replacement``."""
        self._reserve_pair(replacement)
        self._undone_ids.add(ticket.id)
        if not self._flagged.pop(ticket.id, None):
            self._update_count(ticket.question, ticket.left, ticket.right, -1)

    def _sample_pair(self, voter: str, question: str) -> tuple[int, int] | None:
        sampler, can_pair = self.samplers[question], self.photos.can_pair
        if own_pairs := self._flagged_pairs.get((voter, question)):
            return sampler.sample_pair(
                lambda a, b: sort_pair(a, b) not in own_pairs and can_pair(a, b)
            )
        return sampler.sample_pair(can_pair)

    def _expire_reservations(self, now: float) -> None:
        while self._reservations:
            sequence_number, oldest = next(iter(self._reservations.values()))
            is_recent = self._sequence_number - sequence_number < _RESERVATION_WINDOW
            if is_recent and now - oldest.issued < _RESERVATION_TIMEOUT_SECONDS:
                break
            self._release_pair(oldest)

    def _reserve_pair(self, ticket: Ticket) -> Ticket:
        self._sequence_number += 1
        self._reservations[ticket.id] = self._sequence_number, ticket
        self._tickets_by_voter[ticket.voter].append(ticket)
        self._update_count(ticket.question, ticket.left, ticket.right, 1)
        return ticket

    def _release_pair(self, ticket: Ticket) -> None:
        if reservation := self._reservations.pop(ticket.id, None):
            self._tickets_by_voter[ticket.voter].remove(reservation[1])
            if not self._tickets_by_voter[ticket.voter]:
                del self._tickets_by_voter[ticket.voter]
            self._update_count(ticket.question, ticket.left, ticket.right, -1)

    def _update_count(self, question: str, left: int, right: int, delta: int) -> None:
        if question in self.samplers:
            self.samplers[question].update_count(left, right, delta)


def derive_replacement_ticket(ticket: Ticket, now: float) -> Ticket:
    """Return the ticket for the pair of the undone ``ticket``, issued at Unix time ``now``.

    Its id is deterministic, which makes undo requests idempotent.
    """
    return ticket._replace(id=hashlib.sha256(ticket.id.encode()).hexdigest()[:24], issued=now)
