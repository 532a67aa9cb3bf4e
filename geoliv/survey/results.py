"""Results derived from the votes: the export, the scores and the progress of each question."""

import time
from collections.abc import Set
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from geoliv.core.grid import Array
from geoliv.perception.geography import project_to_metres, split_regions
from geoliv.perception.ranking import fit_bradley_terry
from geoliv.perception.votes import WINNERS, Votes
from geoliv.survey.database import open_database
from geoliv.survey.flags import flag_votes
from geoliv.survey.pair_sampler import sort_pair
from geoliv.survey.photo_collection import PhotoCollection
from geoliv.survey.positions import build_points
from geoliv.survey.settings import Settings

_EXPORT_COLUMNS = ["left", "right", "winner", "question", "voter", "flag", "time"]


class Progress(NamedTuple):
    """The progress of one question, counting unflagged votes and listed photos only."""

    status: Literal["done", "collecting", "out of pairs"]
    photos_below_target: int
    missing_votes: int
    """A lower bound on the number of further votes that bring every photo to the target."""


@dataclass(frozen=True)
class Results:
    """A snapshot of a survey's photos, votes (with ``flag``) and settings."""

    photos: pd.DataFrame
    votes: pd.DataFrame
    settings: Settings
    photo_revision: int
    """A counter that increases with every import."""

    @classmethod
    def from_path(cls, path: Path) -> Results:
        """Read the database at ``path`` without blocking its server."""
        with open_database(path) as database, database.transaction(write=False):
            photos, votes = database.read_photos(), database.read_votes()
            settings, revision = database.read_settings(), database.get_metadata("revision")
        flags = flag_votes(votes, settings.too_fast_seconds)
        return cls(photos, votes.assign(flag=flags), settings, revision)

    @cached_property
    def collection(self) -> PhotoCollection:
        """The photos, with their pairing rule and URLs."""
        return PhotoCollection(self.photos, self.settings.nearby_m)

    @property
    def target(self) -> int:
        """The required votes per photo and question, which is at most one per other photo."""
        return min(self.settings.votes_per_photo, len(self.collection.listed) - 1)

    def export_votes(self) -> pd.DataFrame:
        """Return the votes in the layout of `read_votes`, with times in UTC."""
        ids = {side: self.votes[side].map(self.photos["id"]) for side in ("left", "right")}
        times = pd.to_datetime(self.votes["time"].astype("int64"), unit="s", utc=True)
        return self.votes.assign(**ids, time=times)[_EXPORT_COLUMNS]

    def compute_scores(self, question: str) -> Array:
        """Return each photo's score on ``question`` in log-odds, by photo number."""
        return fit_bradley_terry(self._select_votes(question), self._coordinates).score

    def compute_progress(self, question: str, unreadable: Set[int] = frozenset()) -> Progress:
        """Return the progress of ``question``, if the ``unreadable`` photos cannot be paired."""
        votes = self._select_votes(question)
        shortfalls = np.maximum(self.target - votes.count_by_photo(), 0) * self._is_listed
        below_target = np.flatnonzero(shortfalls).tolist()
        if not below_target:
            return Progress("done", 0, 0)
        used_pairs = set(map(sort_pair, votes.left.tolist(), votes.right.tolist(), strict=True))
        has_pair = any(
            sort_pair(photo, partner) not in used_pairs and self.collection.can_pair(photo, partner)
            for photo in below_target
            if photo not in unreadable
            for partner in self.collection.listed
            if partner not in unreadable
        )
        missing_votes = int(max((shortfalls.sum() + 1) // 2, shortfalls.max()))
        return Progress(
            "collecting" if has_pair else "out of pairs", len(below_target), missing_votes
        )

    def build_overview(self, unreadable: Set[int] = frozenset()) -> dict[str, Any]:
        """Return the totals and each question's progress, for a JSON response.

        ``unreadable`` is passed to `compute_progress`. Per-photo lists are indexed by number.
        """
        flags = self.votes["flag"][self.votes["flag"] != ""]
        return {
            "time": time.time(),
            "photo_revision": self.photo_revision,
            "photos": len(self.collection.listed),
            "unreadable": len(unreadable),
            "voters": self.votes["voter"].nunique(),
            "votes": len(self.votes),
            "flagged": flags.value_counts().to_dict(),
            "target": self.target,
            "questions": [
                self._summarise_question(name, unreadable) for name in self.settings.questions
            ],
        }

    def build_photo_index(self) -> dict[str, Any]:
        """Return the listed photos and the bounds of their regions, largest first, for JSON."""
        listed = self.photos.loc[self._is_listed, ["id", "lat", "lon"]]
        urls = [self.collection.get_url(photo) for photo in listed.index]
        rows = listed.assign(url=urls).reset_index().astype(object)
        regions = sorted(split_regions(build_points(listed)), key=len, reverse=True)
        coordinates = (listed.loc[region.index, ["lat", "lon"]] for region in regions)
        return {
            "revision": self.photo_revision,
            "photos": rows.where(rows.notna(), None).to_dict("records"),
            "regions": [
                {"photos": len(region), "bounds": [region.min().tolist(), region.max().tolist()]}
                for region in coordinates
            ],
        }

    @cached_property
    def _is_listed(self) -> Array:
        return self.photos["listed"].to_numpy()

    @cached_property
    def _coordinates(self) -> Array:
        return project_to_metres(build_points(self.photos))

    def _select_votes(self, question: str) -> Votes:
        votes = self.votes[(self.votes["question"] == question) & (self.votes["flag"] == "")]
        codes = pd.Index(WINNERS).get_indexer(votes["winner"])
        return Votes(votes["left"].to_numpy(), votes["right"].to_numpy(), codes, len(self.photos))

    def _summarise_question(self, name: str, unreadable: Set[int]) -> dict[str, Any]:
        votes = self._select_votes(name)
        return {
            "name": name,
            "wording": self.settings.questions[name],
            "votes": len(votes),
            **self.compute_progress(name, unreadable)._asdict(),
            "vote_counts": votes.count_by_photo().tolist(),
            "scores": self.compute_scores(name).round(2).tolist(),
        }
