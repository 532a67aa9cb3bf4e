"""Execution of independent jobs with Dask, on local threads or on a cluster."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from threading import Event, Lock

from threadpoolctl import threadpool_limits

from geoliv.execution.cache import Cache


@dataclass(frozen=True)
class Executor:
    """Where jobs run. Threads suffice locally, because GDAL and ONNX Runtime release the GIL."""

    workers: int | None = None
    """The local thread count; by default one for each core."""
    scheduler: str | None = None
    """The address of a ``dask.distributed`` scheduler, which replaces the local threads."""

    def run_jobs[Job, Result](
        self,
        function: Callable[[Job], Result],
        jobs: Sequence[Job],
        on_result: Callable[[int, Result], None],
        shared_cache: Cache,
        cancel: Event,
    ) -> None:
        """Call ``on_result(index, function(job))`` for each job, in order of completion.

        Calls of ``on_result`` never overlap. Cluster workers must be able to read ``shared_cache``.
        On ``KeyboardInterrupt`` it sets ``cancel``, which ends any backoff in the running jobs.
        """
        if self.scheduler:
            from geoliv.execution.cluster import run_on_cluster

            run_on_cluster(self.scheduler, shared_cache, function, jobs, on_result)
            return

        import dask.threaded
        from dask.system import CPU_COUNT

        result_lock = Lock()

        def run_job(index: int) -> None:
            result = function(jobs[index])
            with result_lock:
                on_result(index, result)

        graph = {("job", index): (partial(run_job, index),) for index in range(len(jobs))}
        # Closing the pool joins the running jobs, so none outlives a failed stage.
        with threadpool_limits(1), ThreadPoolExecutor(self.workers or CPU_COUNT) as pool:
            try:
                dask.threaded.get(graph, list(graph), pool=pool)
            except KeyboardInterrupt:
                cancel.set()
                raise
