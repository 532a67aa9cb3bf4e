"""The command line's log on stderr: plain text, or JSON lines for a calling program."""

import json
import logging

from geoliv.execution.progress import is_json_log_enabled


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return json.dumps({"level": record.levelname.lower(), "message": super().format(record)})


def configure_logging() -> None:
    """Send geoliv's log to stderr, in the format that ``GEOLIV_LOG_FORMAT`` selects."""
    handler = logging.StreamHandler()
    if is_json_log_enabled():
        handler.setFormatter(_JsonFormatter())
    log = logging.getLogger("geoliv")
    log.handlers = [handler]
    log.setLevel(logging.INFO)
