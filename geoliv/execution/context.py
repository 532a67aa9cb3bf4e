"""The resources that a stage runs with."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from threading import Event
from typing import Any, Self

from geoliv.config.options import ExecutionOptions
from geoliv.core.errors import CancelledError
from geoliv.core.grid import PAGE_SIZE
from geoliv.execution.cache import Cache
from geoliv.execution.executor import Executor
from geoliv.execution.progress import ProgressBars, ProgressCallback, create_default_callback


@dataclass(frozen=True)
class ExecutionContext:
    """The executor, cache, device, progress callback and cancellation event of a run.

    It stays in the calling process: a job that needs the cache takes ``context.cache``.
    """

    executor: Executor = field(default_factory=Executor)
    cache: Cache = field(default_factory=lambda: Cache.from_directory(None))
    device: str = "auto"
    """``auto``, ``cpu`` or ``cuda``, which `resolve_device` resolves for each backend."""
    block_size: int = PAGE_SIZE
    """The side of one job's block, in cells. It affects no value."""
    progress: ProgressCallback = field(default_factory=create_default_callback)
    cancel: Event = field(default_factory=Event)

    @classmethod
    def from_options(cls, options: ExecutionOptions) -> Self:
        """Build the context that a command's ``options`` describe."""
        return cls(
            Executor(options.workers, options.scheduler),
            Cache.from_directory(options.cache),
            options.device,
            options.block,
            create_default_callback() if options.progress is None else options.progress,
            options.cancel or Event(),
        )

    def map[Job, Result](
        self, function: Callable[[Job], Result], jobs: Sequence[Job], label: str
    ) -> list[Result]:
        """Return ``function(job)`` for each job, in order. This method is a `Mapper`."""
        results: list[Any] = [None] * len(jobs)
        self.for_each(function, jobs, label, results.__setitem__)
        return results

    def for_each[Job, Result](
        self,
        function: Callable[[Job], Result],
        jobs: Sequence[Job],
        label: str,
        on_result: Callable[[int, Result], object],
    ) -> None:
        """Call ``on_result(index, function(job))`` as each job completes, and retain no result."""
        if not jobs:
            return
        with self.track_progress(label, len(jobs)) as advance:

            def handle_result(index: int, result: Result) -> None:
                on_result(index, result)
                advance(1)

            self.executor.run_jobs(function, jobs, handle_result, self.cache, self.cancel)

    @contextmanager
    def track_progress(self, label: str, total: int) -> Iterator[Callable[[int], None]]:
        """Yield ``advance(count)``, which reports progress and calls `raise_if_cancelled`.

        ``total`` is the number of work units. An empty ``label`` is not reported.
        """
        completed = 0

        def advance(count: int) -> None:
            nonlocal completed
            completed += count
            if label:
                self.progress(label, completed, total)
            self.raise_if_cancelled()

        try:
            advance(0)
            yield advance
        finally:
            if isinstance(self.progress, ProgressBars):
                self.progress.close(label)

    def raise_if_cancelled(self) -> None:
        """Raise `CancelledError` if the ``cancel`` event is set."""
        if self.cancel.is_set():
            raise CancelledError("The run was cancelled. The same call resumes from the cache.")
