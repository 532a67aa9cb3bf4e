"""The server process: its socket, its lock on the database and the organiser's token."""

import asyncio
import os
import re
import secrets
import socket
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import uvicorn
from filelock import FileLock, Timeout
from starlette.types import ASGIApp

from geoliv.core.errors import InputError, OutputError

TOKEN_VARIABLE = "GEOLIV_SURVEY_TOKEN"


def run_server(app: ASGIApp, listener: socket.socket) -> None:
    """Serve ``app`` on the socket ``listener`` until the process is interrupted."""
    config = uvicorn.Config(
        app,
        # Unlike the optional httptools parser, h11 limits the size of headers.
        http="h11",
        ws="none",
        # An access log would record voters' IP addresses.
        access_log=False,
        log_level="error",
        server_header=False,
        timeout_keep_alive=30,
        timeout_graceful_shutdown=5,
    )
    server = uvicorn.Server(config)
    with suppress(KeyboardInterrupt):
        if _is_event_loop_running():
            _run_in_thread(server, listener)
        else:
            server.run([listener])


def create_listener(host: str, port: int) -> socket.socket:
    """Return a TCP socket that listens on ``host`` and ``port``, or raise `InputError`."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except (OSError, OverflowError, TypeError) as error:
        raise InputError(
            f"Cannot listen on {host}, port {port} ({error}). Choose another --port, or a --host "
            "that is an address of this machine."
        ) from error
    # Connections inherit this. Nagle's algorithm would delay each response body by 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@contextmanager
def acquire_server_lock(database_path: Path) -> Iterator[None]:
    """Hold the exclusive server lock of ``database_path``, or raise `InputError`.

    Reservations of pairs are in memory, so two servers would issue the same pairs.
    """
    try:
        lock = FileLock(f"{database_path.resolve()}.lock").acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"{database_path} is locked by another server. Stop that server, or add photos to it "
            "with `geoliv survey add`."
        ) from None
    with lock:
        yield


def load_organiser_token(database_path: Path) -> tuple[str, str]:
    """Read the token from `TOKEN_VARIABLE`, or from a file beside ``database_path``.

    The file is created if it does not exist.

    Returns
    -------
    token, location
        Only the location (the name of the variable or the file) may be logged.

    Raises
    ------
    InputError, OutputError
        If the token is invalid, or its file is inaccessible.
    """
    token, location = os.environ.get(TOKEN_VARIABLE), TOKEN_VARIABLE
    if not token:
        path = Path(location := f"{database_path}.token")
        try:
            path.touch(0o600)
            if not path.stat().st_size:
                path.write_text(secrets.token_urlsafe(24) + "\n")
            token = path.read_text(errors="replace").strip()
        except OSError as error:
            raise OutputError(f"Cannot access {path} ({error}). Set {TOKEN_VARIABLE}.") from error
    if not re.fullmatch(r"[!-~]{16,256}", token):
        raise InputError(
            f"The token in {location} must be 16 to 256 ASCII characters without spaces. Change "
            "it, or remove it to generate a new one."
        )
    return token, location


def _is_event_loop_running() -> bool:
    try:
        return asyncio.get_running_loop().is_running()
    except RuntimeError:
        return False


def _run_in_thread(server: uvicorn.Server, listener: socket.socket) -> None:
    """Block while ``server`` runs on another thread, because a notebook's own has an event loop."""
    with ThreadPoolExecutor(1) as executor:
        try:
            future = executor.submit(server.run, [listener])
            while not future.done():  # On Windows, future.result() cannot be interrupted.
                time.sleep(0.2)
            future.result()
        finally:
            server.should_exit = True
