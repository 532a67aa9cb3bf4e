"""Execution of jobs on the workers of a ``dask.distributed`` scheduler."""

import logging
import secrets
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import cache, partial
from itertools import islice
from pathlib import Path

from distributed import Client, KilledWorker, as_completed
from distributed.comm import CommClosedError
from threadpoolctl import threadpool_limits

from geoliv import __version__
from geoliv.core.errors import InputError, ServiceError
from geoliv.execution.cache import Cache

log = logging.getLogger(__name__)

_JOBS_PER_THREAD = 4
"""The number of jobs in flight for each worker thread, which prevents idle threads."""


def run_on_cluster[Job, Result](
    scheduler: str,
    shared_cache: Cache | None,
    function: Callable[[Job], Result],
    jobs: Sequence[Job],
    on_result: Callable[[int, Result], None],
) -> None:
    """Run jobs on a cluster, with a bounded number in flight. Dask retries a lost worker's jobs.

    Parameters
    ----------
    scheduler
        The address of the scheduler.
    shared_cache
        A cache that every worker must have at the same path, or None.
    function, jobs
        ``function(job)`` runs on a worker for each job. Both must be picklable.
    on_result
        Called in this thread as ``on_result(index, result)``, in order of completion.

    Raises
    ------
    InputError
        If the scheduler is unreachable, or a worker has another version or lacks the cache.
    ServiceError
        If the connection is lost, or one job repeatedly kills its worker.
    """
    with _connect_client(scheduler) as client, _create_marker(shared_cache) as marker_path:
        run_job = partial(_run_job, __version__, marker_path, function)
        pending_jobs, futures = enumerate(jobs), as_completed(loop=client.loop)
        index_by_key: dict[object, int] = {}

        def submit_jobs() -> None:
            # The thread count is read each time, because workers may join or leave during a stage.
            capacity = _JOBS_PER_THREAD * max(1, sum(client.nthreads().values()))
            for index, job in islice(pending_jobs, max(0, capacity - len(index_by_key))):
                # Dask would traverse and rebuild a job that is passed as an argument.
                future = client.submit(partial(run_job, job), key=f"geoliv-{secrets.token_hex(16)}")
                index_by_key[future.key] = index
                futures.add(future)

        submit_jobs()
        for batch in futures.batches():
            for future, result in zip(batch, client.gather(batch), strict=True):
                on_result(index_by_key.pop(future.key), result)
                future.release()
            submit_jobs()


@contextmanager
def _connect_client(scheduler: str) -> Iterator[Client]:
    """Yield a client of ``scheduler``, and convert Dask's failures to geoliv's errors."""
    try:
        client = Client(scheduler, timeout=15, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler responds at {scheduler}. Start one with `dask scheduler`, or omit "
            "--scheduler."
        ) from error
    try:
        with client:
            if not client.nthreads():
                log.warning(f"Waiting for a worker. Start one with `dask worker {scheduler}`.")
            yield client
    except KilledWorker as error:
        raise ServiceError(
            "Several workers died while running the same job. Give each more memory or fewer "
            "threads, and check their logs. The same command resumes from the cache."
        ) from error
    except (CancelledError, CommClosedError) as error:
        raise ServiceError(
            f"The connection to the Dask scheduler at {scheduler} was lost. Restart the scheduler; "
            "the same command resumes from the cache."
        ) from error


@contextmanager
def _create_marker(shared_cache: Cache | None) -> Iterator[Path | None]:
    """Yield a temporary file in ``shared_cache``, with which workers verify that they share it."""
    if shared_cache is None:
        yield None
        return
    marker_path = shared_cache.ensure_file("marks", secrets.token_hex(16), "", Path.touch)
    try:
        yield marker_path
    finally:
        marker_path.unlink(missing_ok=True)


def _run_job[Job, Result](
    client_version: str, marker_path: Path | None, function: Callable[[Job], Result], job: Job
) -> Result:
    if client_version != __version__:
        raise InputError(
            f"A worker has geoliv {__version__}, but the client has {client_version}. Install "
            f"{client_version} on every worker."
        )
    if marker_path and not marker_path.exists():
        raise InputError(
            f"A worker can't access the cache {marker_path.parents[2]}. Set --cache to a directory "
            "that every machine mounts at the same path, like the input data."
        )
    _limit_blas_threads()
    return function(job)


@cache
def _limit_blas_threads() -> None:
    """Limit BLAS to one thread, because a worker already runs one job in each of its threads."""
    import numpy  # noqa: F401  (threadpoolctl limits only libraries that are loaded)

    threadpool_limits(1)
