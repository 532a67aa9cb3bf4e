"""Progress callbacks."""

import json
import os
import sys
from collections.abc import Callable
from typing import Any

from tqdm import tqdm

type ProgressCallback = Callable[[str, int, int], object]
"""Called with a stage's label, its completed work units and its total work units."""


def is_json_log_enabled() -> bool:
    """Return whether ``GEOLIV_LOG_FORMAT`` requests JSON lines on stderr."""
    return os.environ.get("GEOLIV_LOG_FORMAT") == "json"


def create_default_callback() -> ProgressCallback:
    """Return `ProgressBars`, or a callback that writes JSON lines if `is_json_log_enabled`."""
    return _write_json_progress if is_json_log_enabled() else ProgressBars()


def _write_json_progress(label: str, completed: int, total: int) -> None:
    record = {"stage": label, "completed": int(completed), "total": int(total)}
    sys.stderr.write(json.dumps(record) + "\n")


class ProgressBars:
    """The default `ProgressCallback`: a tqdm bar on stderr for each stage that exceeds 2 s."""

    def __init__(self) -> None:
        self._bars: dict[str, tqdm[Any]] = {}

    def __call__(self, label: str, completed: int, total: int) -> None:
        """Update the bar of ``label``, and close it when ``completed`` reaches ``total``."""
        if label not in self._bars:
            self._bars[label] = tqdm(
                desc=label,
                total=total,
                delay=2,
                mininterval=0.5 if sys.stderr.isatty() else 10,
                smoothing=0.05,
                bar_format="{desc}: {percentage:3.0f}%|{bar:24}| {elapsed}, {remaining} left",
            )
        bar = self._bars[label]
        bar.update(completed - bar.n)
        if completed >= total:
            self.close(label)

    def close(self, label: str) -> None:
        """Close the bar of ``label``, if it is open."""
        if (bar := self._bars.pop(label, None)) is not None:
            bar.close()
