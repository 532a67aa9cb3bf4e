"""Subprocesses that report to a Processing feedback object, and that it can cancel."""

from __future__ import annotations

import json
import os
import queue
import signal
import subprocess
import threading
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, NamedTuple

from qgis.core import QgsProcessingException, QgsProcessingFeedback

_POLL_INTERVAL_SECONDS = 0.1
_INTERRUPT_TIMEOUT_SECONDS = 10
_MAX_ERROR_LINES = 30
_QGIS_VARIABLE_PREFIXES = ("PYTHON", "PROJ_", "GDAL_", "OGR_", "GEOTIFF_", "QT_", "DYLD_")
"""These point at QGIS's own Python, PROJ and GDAL, whose versions differ from geoliv's."""


class ProcessResult(NamedTuple):
    """The exit code and output of a subprocess."""

    exit_code: int
    stdout: str
    stderr_tail: str
    """The last lines of stderr that are not JSON log records."""

    def raise_on_failure(self) -> None:
        """Raise `QgsProcessingException` with the subprocess's error, unless it succeeded."""
        if self.exit_code:
            _, separator, message = f"\n{self.stderr_tail}".rpartition("\nError: ")
            raise QgsProcessingException(
                message if separator else f"The process exited with code {self.exit_code}.{message}"
            )


def build_clean_environment() -> dict[str, str]:
    """Return QGIS's environment without the variables that select its libraries and data."""
    environment = {
        name: value
        for name, value in os.environ.items()
        if name.startswith("GDAL_HTTP_") or not name.startswith(_QGIS_VARIABLE_PREFIXES)
    }
    return {**environment, "PYTHONUTF8": "1", "GEOLIV_LOG_FORMAT": "json"}


def run_process(
    command: Sequence[str | Path],
    feedback: QgsProcessingFeedback,
    environment: Mapping[str, str],
    working_directory: Path | None = None,
) -> ProcessResult:
    """Run ``command`` without a shell, and relay its stderr to ``feedback``.

    Raises
    ------
    QgsProcessingException
        If the executable does not start, or ``feedback`` is cancelled. The subprocess has then
        exited.
    """
    arguments = [str(argument) for argument in command]
    feedback.pushCommandInfo(subprocess.list2cmdline(arguments))
    with TemporaryFile() as stdout:
        try:
            process = subprocess.Popen(
                arguments,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=subprocess.PIPE,
                env=environment,
                cwd=working_directory,
                encoding="utf-8",
                errors="replace",
                creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
            )
        except OSError as error:
            raise QgsProcessingException(f"Cannot start {arguments[0]}: {error}") from None
        try:
            stderr_tail = _relay_log(_iter_lines(process.stderr, feedback), feedback)
            process.wait()
        finally:
            _stop_process(process)
        stdout.seek(0)
        return ProcessResult(
            process.returncode, stdout.read().decode(errors="replace"), stderr_tail
        )


def _iter_lines(stream: IO[str], feedback: QgsProcessingFeedback) -> Iterator[str]:
    """Yield the lines of ``stream``. A thread reads them, so that a cancellation never blocks."""
    lines: queue.Queue[str | None] = queue.Queue()

    def read_stream() -> None:
        with stream:
            for line in stream:
                lines.put(line.rstrip())
        lines.put(None)

    threading.Thread(target=read_stream, daemon=True).start()
    while not feedback.isCanceled():
        try:
            line = lines.get(timeout=_POLL_INTERVAL_SECONDS)
        except queue.Empty:
            continue
        if line is None:
            return
        yield line
    raise QgsProcessingException("The algorithm was cancelled.")


def _relay_log(lines: Iterator[str], feedback: QgsProcessingFeedback) -> str:
    """Show geoliv's JSON records as progress and messages; return the last other ``lines``."""
    text_lines: deque[str] = deque(maxlen=_MAX_ERROR_LINES)
    stage = None
    for line in filter(None, lines):
        record = _parse_record(line)
        if "stage" in record:
            if record["stage"] != stage:
                stage = record["stage"]
                feedback.setProgressText(stage)
            feedback.setProgress(100 * record["completed"] / max(record["total"], 1))
        elif "level" in record:
            push = feedback.pushInfo if record["level"] == "info" else feedback.pushWarning
            push(record["message"])
        else:
            text_lines.append(line)
            feedback.pushConsoleInfo(line)
    return "\n".join(text_lines)


def _parse_record(line: str) -> dict:
    try:
        return json.loads(line) if line.startswith("{") else {}
    except ValueError:
        return {}


def _stop_process(process: subprocess.Popen) -> None:
    """Interrupt ``process`` if it is running, so that it can clean up; kill it after a timeout."""
    if process.poll() is None:
        # Windows delivers no interrupt without a console. geoliv's writes are atomic in any case.
        process.send_signal(signal.SIGTERM if os.name == "nt" else signal.SIGINT)
    try:
        process.wait(_INTERRUPT_TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
