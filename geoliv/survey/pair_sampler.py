"""Pair sampling by the serving policy of Acosta and Camargo, section 2.1.4.

Photos are bucketed by degree, the number of distinct pairs that contain them. Sampling starts
from the lowest degree, so its cost is independent of the number of photos.
"""

import random
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice

_CANDIDATE_COUNT = 32
"""The number of partners of equal degree that informative sampling compares."""
_LATE_DEGREE_GAP = 3
"""A difference in degree that occurs only between earlier and later imports."""

type PairPredicate = Callable[[int, int], bool]


def sort_pair(left: int, right: int) -> tuple[int, int]:
    """Return the photo numbers ``left`` and ``right`` in ascending order."""
    return (left, right) if left < right else (right, left)


class PairSampler:
    """Samples unused pairs for one question. Its length is the number of used pairs.

    Attributes
    ----------
    scores
        The current score of each photo, by number. If it is not empty, partners with a similar
        score are preferred, because a vote with an uncertain outcome is the most informative.
    """

    def __init__(self, rng: random.Random) -> None:
        self.scores: Sequence[float] = ()
        self._rng = rng
        self._pair_counts: Counter[tuple[int, int]] = Counter()
        self._degrees: Counter[int] = Counter()
        self._buckets: dict[int, list[int]] = {}
        self._bucket_indices: dict[int, int] = {}

    def __len__(self) -> int:
        return len(self._pair_counts)

    def set_photos(self, photos: Iterable[int]) -> None:
        """Replace the candidates by the photo numbers in ``photos``."""
        self._buckets, self._bucket_indices = {}, {}
        for photo in photos:
            self.insert_photo(photo)

    def insert_photo(self, photo: int) -> None:
        """Add ``photo`` at a random index of its bucket, which keeps every bucket shuffled."""
        bucket = self._buckets.setdefault(self._degrees[photo], [])
        bucket.append(photo)
        index = self._rng.randrange(len(bucket))
        bucket[index], bucket[-1] = photo, bucket[index]
        self._bucket_indices[bucket[-1]], self._bucket_indices[photo] = len(bucket) - 1, index

    def remove_photo(self, photo: int) -> bool:
        """Remove ``photo`` from the candidates, and return whether it was one."""
        if (index := self._bucket_indices.pop(photo, None)) is None:
            return False
        bucket = self._buckets[self._degrees[photo]]
        if (last := bucket.pop()) != photo:
            bucket[index], self._bucket_indices[last] = last, index
        if not bucket:
            del self._buckets[self._degrees[photo]]
        return True

    def update_count(self, left: int, right: int, delta: int) -> None:
        """Add ``delta`` (1 or -1) to the use count of a pair. Repeats do not affect degrees."""
        pair = sort_pair(left, right)
        old_count = self._pair_counts.pop(pair, 0)
        if new_count := old_count + delta:
            self._pair_counts[pair] = new_count
        if old_count and new_count:
            return
        for photo in pair:
            is_candidate = self.remove_photo(photo)
            self._degrees[photo] += delta
            if is_candidate:
                self.insert_photo(photo)

    def sample_pair(self, is_allowed: PairPredicate) -> tuple[int, int] | None:
        """Return an unused pair that satisfies ``is_allowed``, in random order, or None."""
        degrees = sorted(self._buckets)
        for degree in degrees:
            for first in self._iterate_bucket(degree):
                for partner_degree in self._order_partner_degrees(degree, degrees):
                    second = self._select_partner(first, partner_degree, is_allowed)
                    if second is not None:
                        return (first, second) if self._rng.random() < 0.5 else (second, first)
        return None

    def _order_partner_degrees(self, degree: int, degrees: list[int]) -> list[int]:
        # Photos of a later import would be paired only with each other, which disconnects the
        # comparison graph. Up to half of their partners therefore come from earlier imports.
        high_degrees = [other for other in degrees if other >= degree + _LATE_DEGREE_GAP]
        earlier_count = sum(len(self._buckets[other]) for other in high_degrees)
        prefer_earlier = self._rng.random() < earlier_count / len(self._bucket_indices) / 2
        ascending = [other for other in degrees if other >= degree]
        return high_degrees + ascending if prefer_earlier else ascending

    def _select_partner(self, first: int, degree: int, is_allowed: PairPredicate) -> int | None:
        partners = (
            other
            for other in self._iterate_bucket(degree)
            if sort_pair(first, other) not in self._pair_counts and is_allowed(first, other)
        )
        if not self.scores:
            return next(partners, None)
        score = self._get_score(first)
        candidates = islice(partners, _CANDIDATE_COUNT)
        return min(candidates, key=lambda other: abs(self._get_score(other) - score), default=None)

    def _get_score(self, photo: int) -> float:
        return self.scores[photo] if photo < len(self.scores) else 0

    def _iterate_bucket(self, degree: int) -> Iterator[int]:
        bucket = self._buckets[degree]
        start = self._rng.randrange(len(bucket))
        return (bucket[start - offset] for offset in range(len(bucket)))
