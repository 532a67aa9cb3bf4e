import json
import logging
import socket
import threading

import pytest

from geoliv.core.errors import CancelledError, ServiceError
from geoliv.execution.context import ExecutionContext
from geoliv.services import http_client
from geoliv.services.http_client import HttpClient
from geoliv.services.store import DownloadStore, compute_short_hash
from tests.mocks.server import SCALED_MINUTE


def parse_json(response):
    return json.loads(response.require_ok())


@pytest.fixture
def server(start_mock_service):
    return start_mock_service(lambda request: {"query": request.query})


@pytest.fixture
def delays(monkeypatch):
    """The delays that the client requests, in seconds, which are recorded instead of slept."""
    delays = []
    monkeypatch.setattr(HttpClient, "_sleep", lambda self, seconds: delays.append(seconds))
    return delays


@pytest.mark.parametrize(
    ("fault", "attempt_count"),
    [
        ("disconnect", 5),
        ("truncate", 5),
        ((200, b"<html>"), 5),
        ((429, b"<p>"), 9),
        ((503, b""), 9),
    ],
)
def test_transient_fault_is_retried_a_bounded_number_of_times(server, delays, fault, attempt_count):
    server.faults = dict.fromkeys(range(attempt_count - 1), fault)
    content = HttpClient("Service").get(f"{server.url}?a=1", parse_json, {"b": 2})
    assert content == {"query": {"a": "1", "b": "2"}}
    server.faults = dict.fromkeys(range(99), fault)
    with pytest.raises(ServiceError, match=r"Service failed .* run again later"):
        HttpClient("Service").get(server.url, parse_json)
    assert len(server.requests) == 2 * attempt_count


def test_backoff_outlasts_a_minute_of_server_errors(server):
    server.inject_outage((500, b""), SCALED_MINUTE)
    assert HttpClient("Service").get(server.url, parse_json) == {"query": {}}


def test_throttling_delays_the_next_request_of_any_thread(server, delays):
    server.faults = {0: (429, b"", {"Retry-After": "200"})}
    client = HttpClient("Service")
    client.get(server.url, parse_json)
    delays.clear()
    client.get(server.url, parse_json)
    assert delays == [pytest.approx(200, abs=30)]


def test_permanent_error_is_not_retried(server):
    server.faults = {0: (403, b"<h1>Forbidden</h1>\x1b[2J")}
    with pytest.raises(ServiceError, match=r"\(HTTP 403 Forbidden \[2J\)"):
        HttpClient("Service").get(server.url, parse_json)
    assert len(server.requests) == 1


def test_retry_after_is_honoured_up_to_a_limit(server, delays):
    server.faults = {0: (429, b"", {"Retry-After": "7"}), 2: (429, b"", {"Retry-After": "86400"})}
    HttpClient("Service").get(server.url, parse_json)
    with pytest.raises(ServiceError, match="too many requests"):
        HttpClient("Service").get(server.url, parse_json)
    assert max(delays) == 7


def test_timeout_and_refused_connection_raise_service_error(start_mock_service, monkeypatch):
    monkeypatch.setattr(http_client, "READ_TIMEOUT_SECONDS", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as listening, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for port, cause in ((listening, "ReadTimeout"), (closed, "ConnectError")):
            with pytest.raises(ServiceError, match=cause):
                HttpClient("Service").get(f"http://127.0.0.1:{port.getsockname()[1]}", parse_json)


def test_oversized_response_is_rejected(server):
    server.faults = {0: (200, b"x" * 99_999, {"Content-Length": 2**40})}
    with pytest.raises(ServiceError, match="over 100 MB"):
        HttpClient("Service").get(server.url, parse_json)


def test_api_key_reaches_no_log_error_or_redirect_target(
    server, start_mock_service, monkeypatch, caplog
):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setenv("KEY", "s3|cr3t")
    other_server, client = start_mock_service(lambda request: {}), HttpClient("Service")
    server.faults = {
        0: (302, b"", {"Location": other_server.url + "?key=r3d1r"}),
        1: (400, b"bad s3|cr3t s3%7Ccr3t"),
    }
    client.get(
        client.expand_secrets(server.url + "?key=${KEY}"),
        parse_json,
        headers={"Authorization": "s3|cr3t"},
    )
    with pytest.raises(ServiceError) as error:
        client.get(server.url, parse_json)
    assert server.requests[0].query == {"key": "s3|cr3t"}
    assert "cr3t" not in f"{error.value}{caplog.text}{other_server.requests}"
    assert "r3d1r" not in caplog.text


def test_large_download_reports_progress_and_can_be_cancelled(start_mock_service, tmp_path):
    size, reports = 26 * 2**20, []
    server = start_mock_service(lambda request: bytes(size))
    context = ExecutionContext(progress=lambda *report: reports.append(report))
    client = DownloadStore(tmp_path, False, context).create_client("Service")
    client.download(server.url, tmp_path / "complete", lambda path: True)
    assert reports[-1] == ("Downloading from Service", size, size)

    context = ExecutionContext(progress=lambda _, done, total: done and context.cancel.set())
    with pytest.raises(CancelledError):
        HttpClient("Service", context).download(server.url, tmp_path / "partial", lambda path: True)
    assert 0 < (tmp_path / "partial").stat().st_size < size


def test_cancellation_interrupts_backoff(server):
    server.faults = {0: (429, b"", {"Retry-After": "200"})}
    context = ExecutionContext()
    threading.Timer(1, context.cancel.set).start()
    with pytest.raises(CancelledError):
        HttpClient("Service", context).get(server.url, parse_json)
    assert len(server.requests) <= 1


def test_names_of_existing_downloads_are_stable():
    # printf "('names', 'https://api.pdok.nl')" | sha256sum
    assert compute_short_hash("names", "https://api.pdok.nl") == "e19245c4b643b14702e5"
