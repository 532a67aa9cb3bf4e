"""The interface through which a function runs jobs without depending on their scheduler."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import batched, chain
from typing import Protocol


class Mapper(Protocol):
    """A parallel ``map``, such as `ExecutionContext.map`."""

    def __call__[Job, Result](
        self, function: Callable[[Job], Result], jobs: Sequence[Job], label: str
    ) -> list[Result]:
        """Return ``function(job)`` for each job, in order. An empty ``label`` hides progress."""


def map_sequentially[Job, Result](
    function: Callable[[Job], Result], jobs: Sequence[Job], label: str
) -> list[Result]:
    """The `Mapper` that runs ``jobs`` in the calling thread, without reporting progress."""
    return [function(job) for job in jobs]


def map_in_chunks[Job, Result](
    mapper: Mapper,
    function: Callable[[Job], Result],
    jobs: Sequence[Job],
    label: str,
    max_chunk_size: int = 64,
) -> list[Result]:
    """Run small jobs through ``mapper`` in chunks, to amortise the scheduling overhead."""
    chunk_size = max(1, min(max_chunk_size, len(jobs) // 32))
    chunks = list(batched(jobs, chunk_size, strict=False))
    results = mapper(partial(map_sequentially, function, label=label), chunks, label)
    return list(chain.from_iterable(results))
