"""A loopback HTTP server for mock services, with fault injection."""

import io
import json
import sys
import threading
import time
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

from PIL import Image

SCALED_MINUTE = 1.2
"""One minute on the tests' time scale, where the initial backoff is 0.01 s instead of 0.5 s."""

TRANSIENT_FAULTS = {0: (429, b""), 2: "truncate", 4: (500, b""), 5: "disconnect", 7: (503, b"")}
"""`Server.faults` from which every client must recover."""


class Request(NamedTuple):
    path: str
    query: dict
    """The query parameters, with lower-case names."""
    headers: dict
    target: str


def encode_jpeg(pixels, quality=90):
    Image.fromarray(pixels).save(buffer := io.BytesIO(), "JPEG", quality=quality)
    return buffer.getvalue()


class Server(ThreadingHTTPServer):
    """Responds with ``service(request)``: a body, or a tuple of status, body and optional headers.

    ``faults`` maps a request's zero-based index to an injected fault: ``"disconnect"``,
    ``"truncate"``, or a replacement response. ``delay`` is the latency in seconds.
    """

    request_queue_size = 64

    def __init__(self, service):
        super().__init__(("127.0.0.1", 0), Handler)
        self.service, self.url = service, f"http://127.0.0.1:{self.server_port}"
        self.requests, self.faults, self.delay, self.lock = [], {}, 0, threading.Lock()
        service.url = self.url
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def inject_outage(self, response, seconds, path_prefix="/"):
        """Send ``response`` for ``path_prefix`` until ``seconds`` after its first request."""
        service, get_end_time = self.service, cache(lambda: time.monotonic() + seconds)

        def respond(request):
            is_failing = request.path.startswith(path_prefix) and time.monotonic() < get_end_time()
            return response if is_failing else service(request)

        self.service = respond

    def __exit__(self, *error):
        self.shutdown()
        super().__exit__(*error)

    def handle_error(self, request, client_address):
        # A killed or timed-out client causes a broken pipe. Any other error is a bug in a mock.
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url_parts, server = urlsplit(self.path), self.server
        query = {name.lower(): value for name, value in parse_qsl(url_parts.query, True)}
        request = Request(url_parts.path, query, dict(self.headers), self.path)
        with server.lock:
            fault = server.faults.get(len(server.requests))
            server.requests.append(request)
        time.sleep(server.delay)
        if fault == "disconnect":
            return
        response = server.service(request) if fault in (None, "truncate") else fault
        status, body, *headers = response if isinstance(response, tuple) else (200, response)
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | dict(*headers)).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if fault == "truncate" else body)

    def do_HEAD(self):
        self.do_GET()

    def log_message(self, *message):
        pass
