"""The HTTP client: timeouts, bounded retries, size limits, and redaction of secrets."""

import io
import logging
import os
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import cache, partial
from pathlib import Path
from threading import Lock
from typing import IO, Any, NamedTuple, cast
from urllib.parse import quote, quote_plus

import httpx2
import tenacity

from geoliv import __version__
from geoliv.core.errors import ServiceError
from geoliv.execution.context import ExecutionContext

log = logging.getLogger(__name__)

CONNECT_TIMEOUT_SECONDS, READ_TIMEOUT_SECONDS = 8, 20
INITIAL_BACKOFF_SECONDS = 0.5

_MAX_ATTEMPTS = 5
_MAX_UNAVAILABLE_ATTEMPTS = 9
"""Gives 127.5 s of backoff, which spans a per-minute quota or a minute of server errors."""
_MIN_LOGGED_BACKOFF_SECONDS = 10
_RETRY_DEADLINE_SECONDS = 30
"""The total request time, excluding backoff, after which no further attempt starts."""
_MAX_RETRY_AFTER_SECONDS = 300
_MAX_RESPONSE_BYTES, _MAX_FILE_BYTES = 100 * 2**20, 4 * 2**30
_MIN_PROGRESS_BYTES = 25 * 2**20

# httpx2 logs each URL at INFO, and httpcore2 each redirect target at DEBUG, including API keys.
for _logger_name in ("httpx2", "httpcore2"):
    logging.getLogger(_logger_name).setLevel(logging.WARNING)


class TransientError(Exception):
    """A retryable failure. ``retry_after`` is the delay that the server requests, in seconds."""

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class UnavailableError(TransientError):
    """The server responds, but with a rate limit or a server error. This is retried for longer."""


class OverloadError(TransientError):
    """The server timed out on this request, or reported that its result is too large."""


class PermanentError(Exception):
    """A failure that a retry would repeat."""


class ForbiddenError(PermanentError):
    """The server rejects the request's credentials."""


class Response(NamedTuple):
    """The status code and the complete body of an HTTP response."""

    status: int
    body: bytes

    def require_ok(self) -> bytes:
        """Return the body if the status is 200; else raise `TransientError` or `PermanentError`."""
        if self.status == 200:
            return self.body
        message = f"HTTP {self.status} {extract_error_text(self.body)}"
        if self.status >= 500:
            raise UnavailableError(message)
        raise (TransientError if self.status == 408 else PermanentError)(message)


def extract_error_text(body: bytes) -> str:
    """Return the start of ``body`` as one line, without markup or control characters."""
    text = re.sub(r"<!\[CDATA\[|]]>|<[^>]*>", " ", body[:4000].decode(errors="replace"))
    return " ".join("".join(char if char.isprintable() else " " for char in text).split())


@cache
def _get_connection_pool() -> httpx2.Client:
    headers = {"User-Agent": f"geoliv/{__version__}"}
    return httpx2.Client(headers=headers, follow_redirects=True, max_redirects=5)


class HttpClient:
    """A thread-safe client for one service.

    Parameters
    ----------
    service_name
        The subject of its messages, such as ``"Flickr"``.
    context
        Receives the progress of large downloads. Its ``cancel`` event interrupts downloads and
        backoff with `CancelledError`.
    request_interval
        The minimum time between the starts of two requests, in seconds.
    retry
        Whether to retry after a transient failure.
    """

    def __init__(
        self,
        service_name: str,
        context: ExecutionContext | None = None,
        request_interval: float = 0,
        retry: bool = True,
    ) -> None:
        self.service_name = service_name
        self._context = context or ExecutionContext()
        self._request_interval, self._retry = request_interval, retry
        self._secrets: set[str] = set()
        self._rate_limit_lock, self._next_request_time = Lock(), 0.0

    def read_secret(self, variable: str) -> str:
        """Return the environment ``variable``, and redact its value from all later errors.

        Raises
        ------
        ServiceError
            If the variable is unset or blank.
        """
        if not (secret := os.environ.get(variable, "").strip()):
            raise ServiceError(
                f"{self.service_name} requires an API key. Set the environment variable {variable}."
            )
        self.add_secret(secret)
        return secret

    def add_secret(self, secret: str) -> None:
        """Redact ``secret`` from all later errors."""
        self._secrets = self._secrets | {secret, quote(secret, safe=""), quote_plus(secret)}

    def redact_secrets(self, text: str) -> str:
        """Replace each value that `add_secret` has received with ``[key]`` in ``text``."""
        # Longest first, because one secret may contain another.
        for secret in sorted(self._secrets, key=len, reverse=True):
            text = text.replace(secret, "[key]")
        return text

    def expand_secrets(self, url: str) -> str:
        """Replace each ``${VARIABLE}`` in ``url`` with the percent-encoded `read_secret`."""
        return re.sub(r"\$\{(\w+)}", lambda match: quote(self.read_secret(match[1]), safe=""), url)

    def get[T](
        self,
        url: str,
        parse: Callable[[Response], T],
        params: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> T:
        """Send a GET request with retries, and return ``parse(response)``.

        Parameters
        ----------
        url
            The URL, whose own query is merged with ``params``.
        parse
            Receives responses of any status. It may raise `TransientError` or `PermanentError`;
            a decoding or lookup error counts as transient.
        params, headers
            Additional query parameters and request headers.

        Raises
        ------
        ServiceError
            On a permanent failure, or when the retries are exhausted.
        """
        return self.call_with_retries(partial(self.get_once, url, parse, params, headers))

    def get_once[T](
        self,
        url: str,
        parse: Callable[[Response], T],
        params: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> T:
        """Make one attempt of `get`. Call it within `call_with_retries`, which redacts errors."""
        with self._open_stream(url, params, headers) as stream:
            self._copy_body(stream, buffer := io.BytesIO(), _MAX_RESPONSE_BYTES)
        response = Response(stream.status_code, buffer.getvalue())
        try:
            return parse(response)
        except ValueError, LookupError, TypeError, AttributeError, OSError, SyntaxError:
            raise TransientError(
                f"malformed response: {extract_error_text(response.body)}"
            ) from None

    def download(self, url: str, target_path: Path, is_valid: Callable[[Path], bool]) -> None:
        """Stream ``url`` to ``target_path``, with retries until ``is_valid(target_path)``.

        Raises
        ------
        ServiceError
            On a permanent failure, or when the retries are exhausted.
        """

        def download_once() -> None:
            with target_path.open("wb") as file, self._open_stream(url) as stream:
                Response(stream.status_code, b"").require_ok()
                self._copy_body(stream, file, _MAX_FILE_BYTES)
            if not is_valid(target_path):
                raise TransientError("the file doesn't have the expected format")

        self.call_with_retries(download_once)

    def get_prefix(self, url: str, byte_count: int) -> bytes:
        """Return the first ``byte_count`` bytes at ``url``, and close the connection.

        Raises
        ------
        ServiceError
            On a permanent failure, or when the retries are exhausted.
        """

        def read_prefix() -> bytes:
            with self._open_stream(url) as stream:
                prefix = next(stream.iter_bytes(byte_count), b"")
                return Response(stream.status_code, prefix).require_ok()

        return self.call_with_retries(read_prefix)

    def get_range(self, url: str, offset: int, byte_count: int) -> tuple[bytes, int]:
        """Return ``byte_count`` bytes at ``url`` from ``offset``, or up to its end, and its size.

        Raises
        ------
        ServiceError
            If the server has no range requests, on a permanent failure, or when the retries are
            exhausted.
        """
        return self.call_with_retries(partial(self.get_range_once, url, offset, byte_count))

    def get_range_once(self, url: str, offset: int, byte_count: int) -> tuple[bytes, int]:
        """Make one attempt of `get_range`. HTTP 403 raises `ForbiddenError`."""
        last_offset = offset + byte_count - 1
        headers = {"Range": f"bytes={offset}-{last_offset}", "Accept-Encoding": "identity"}
        with self._open_stream(url, headers=headers) as stream:
            # An error's body is omitted, because it can quote the URL's signature.
            if stream.status_code == 403:
                raise ForbiddenError("HTTP 403")
            if stream.status_code != 206:
                Response(stream.status_code, b"").require_ok()
                raise PermanentError("the server doesn't support HTTP range requests")
            self._copy_body(stream, buffer := io.BytesIO(), _MAX_RESPONSE_BYTES)
        match = re.fullmatch(rf"bytes {offset}-\d+/(\d+)", stream.headers.get("Content-Range", ""))
        if not match or buffer.tell() != min(byte_count, int(match[1]) - offset):
            raise TransientError(f"the response is not bytes {offset} to {last_offset}")
        return buffer.getvalue(), int(match[1])

    def call_with_retries[T](self, attempt: Callable[[], T]) -> T:
        """Return ``attempt()``, and repeat it with exponential backoff on `TransientError`.

        Raises
        ------
        ServiceError
            With the redacted message of a `PermanentError` or of the last `TransientError`.
        """
        try:
            return tenacity.Retrying(
                retry=tenacity.retry_if_exception_type(TransientError),
                wait=_compute_backoff,
                stop=_should_stop if self._retry else tenacity.stop_after_attempt(1),
                before_sleep=self._prepare_backoff,
                sleep=self._sleep,
                reraise=True,
            )(attempt)
        except TransientError as error:
            cause, remedy = str(error), "Check the connection, and run again later to resume."
        except PermanentError as error:
            cause, remedy = str(error), "Check its catalog entry, and its API key if it has one."
        cause = self.redact_secrets(cause).strip()[:240]
        raise ServiceError(f"{self.service_name} failed ({cause}). {remedy}")

    def _prepare_backoff(self, state: tenacity.RetryCallState) -> None:
        delay = state.upcoming_sleep
        if isinstance(_get_error(state), UnavailableError):
            # A quota or an outage applies to every connection, so the other threads wait too.
            self._postpone_requests(delay)
        if delay >= _MIN_LOGGED_BACKOFF_SECONDS:
            log.info(f"{self.service_name} is unavailable or throttling. Retry in {delay:.0f} s.")

    def _postpone_requests(self, seconds: float) -> None:
        self._next_request_time = max(self._next_request_time, time.monotonic() + seconds)

    def _sleep(self, seconds: float) -> None:
        self._context.cancel.wait(max(0, seconds))
        self._context.raise_if_cancelled()

    @contextmanager
    def _open_stream(
        self,
        url: str,
        params: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Iterator[httpx2.Response]:
        with self._rate_limit_lock:
            self._sleep(self._next_request_time - time.monotonic())
            self._postpone_requests(self._request_interval)
        pool = _get_connection_pool()
        timeout = httpx2.Timeout(READ_TIMEOUT_SECONDS, connect=CONNECT_TIMEOUT_SECONDS)
        try:
            request_url = httpx2.URL(url).copy_merge_params(params) if params else url
            with pool.stream("GET", request_url, headers=headers, timeout=timeout) as stream:
                status = stream.status_code
                retry_after = _parse_retry_after(stream.headers.get("Retry-After", ""))
                if status == 429 or (retry_after and status == 503):
                    raise UnavailableError(f"HTTP {status}, too many requests", retry_after)
                yield stream
        except (httpx2.InvalidURL, httpx2.UnsupportedProtocol, httpx2.TooManyRedirects) as error:
            raise PermanentError(str(error)) from None
        except httpx2.HTTPError as error:
            error_type = OverloadError if isinstance(error, httpx2.ReadTimeout) else TransientError
            raise error_type(f"{type(error).__name__}: {error}") from None

    def _copy_body(self, stream: httpx2.Response, target: IO[bytes], max_bytes: int) -> None:
        content_length = int(stream.headers.get("Content-Length", 0))
        is_large = content_length > _MIN_PROGRESS_BYTES
        label = f"Downloading from {self.service_name}" if is_large else ""
        with self._context.track_progress(label, content_length) as advance:
            for chunk in stream.iter_bytes():
                if max(content_length, target.tell() + len(chunk)) > max_bytes:
                    raise PermanentError(f"the response is over {max_bytes >> 20:,} MB")
                advance(target.write(chunk))


def _parse_retry_after(header: str) -> float | None:
    """Return the seconds that a ``Retry-After`` header specifies, as an integer or as a date."""
    if header.strip().isdigit():
        return float(header)
    with suppress(ValueError, TypeError):
        return max(0, (parsedate_to_datetime(header) - datetime.now(UTC)).total_seconds())
    return None


def _get_error(state: tenacity.RetryCallState) -> TransientError:
    return cast(TransientError, state.outcome and state.outcome.exception())


def _compute_backoff(state: tenacity.RetryCallState) -> float:
    exponential = INITIAL_BACKOFF_SECONDS * 2.0 ** (state.attempt_number - 1)
    return max(_get_error(state).retry_after or 0, exponential)


def _should_stop(state: tenacity.RetryCallState) -> bool:
    if isinstance(error := _get_error(state), UnavailableError):
        exceeds_max_delay = (error.retry_after or 0) > _MAX_RETRY_AFTER_SECONDS
        return exceeds_max_delay or state.attempt_number >= _MAX_UNAVAILABLE_ATTEMPTS
    request_seconds = (state.seconds_since_start or 0) - state.idle_for
    return state.attempt_number >= _MAX_ATTEMPTS or request_seconds > _RETRY_DEADLINE_SECONDS
