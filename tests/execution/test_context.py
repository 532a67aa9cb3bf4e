from threading import Event

import pytest

from geoliv.config.options import ExecutionOptions
from geoliv.core.errors import CancelledError
from geoliv.execution.context import ExecutionContext


def build_context(**options):
    """Return a context, and the list that records the arguments of its progress callback."""
    calls = []
    options = ExecutionOptions(progress=lambda *arguments: calls.append(arguments), **options)
    return ExecutionContext.from_options(options), calls


@pytest.mark.parametrize("workers", [1, 4])
def test_map_preserves_order_and_reports_each_job(workers):
    context, calls = build_context(workers=workers)
    assert context.map(str, range(20), "Encoding") == [str(job) for job in range(20)]
    assert calls == [("Encoding", completed, 20) for completed in range(21)]


def test_empty_label_or_job_list_reports_no_progress():
    context, calls = build_context()
    assert context.map(abs, [-1], "") == [1]
    assert context.map(abs, [], "Encoding") == []
    assert calls == []


def test_track_progress_accumulates_counts():
    context, calls = build_context()
    with context.track_progress("Training", 10) as advance:
        advance(3)
        advance(7)
    assert calls == [("Training", 0, 10), ("Training", 3, 10), ("Training", 10, 10)]


@pytest.mark.parametrize("workers", [1, 4])
def test_cancellation_stops_remaining_jobs(workers):
    cancel, started = Event(), []
    context, _ = build_context(workers=workers, cancel=cancel)

    def run_job(job):
        started.append(job)
        if len(started) >= 3:
            cancel.set()

    with pytest.raises(CancelledError):
        context.map(run_job, range(200), "Encoding")
    assert 3 <= len(started) < 3 + workers


def test_cancelled_context_starts_no_job():
    context, _ = build_context()
    context.cancel.set()
    started = []
    with pytest.raises(CancelledError):
        context.map(started.append, range(5), "")
    assert started == []


def test_job_error_propagates():
    context, _ = build_context(workers=2)
    with pytest.raises(ZeroDivisionError):
        context.map(lambda job: 1 / job, [2, 1, 0], "Dividing")
