"""The exception hierarchy and message formatting. Each message gives the cause and the remedy."""

from collections.abc import Iterable
from difflib import get_close_matches


class GeolivError(Exception):
    """The base class of all errors that a user can correct."""


class CatalogError(GeolivError):
    """The catalog is malformed or fails validation."""


class InputError(GeolivError):
    """A data file, a model or an option is invalid."""


class ServiceError(GeolivError):
    """An external service is unreachable or returns an invalid response."""


class NotFetchedError(GeolivError):
    """An input requires a download, and the command does not download."""


class CancelledError(GeolivError):
    """The ``cancel`` event of a run was set."""


class OutputError(GeolivError):
    """An output or cache file can't be written."""


def format_list(items: Iterable[object], max_count: int = 12) -> str:
    """Join ``items`` with commas, replacing those after the first ``max_count`` by their count.

    >>> format_list("abcd", max_count=2)
    'a, b and 2 more'
    """
    names = [str(item) for item in items]
    suffix = f" and {len(names) - max_count:,} more" if len(names) > max_count else ""
    return ", ".join(names[:max_count]) + suffix


def suggest_match(name: str, choices: Iterable[str]) -> str:
    """Return a sentence with the closest of ``choices`` to ``name``, or else listing them.

    >>> suggest_match("imagry", ["imagery", "scores"])
    "Did you mean 'imagery'?"
    """
    names = list(choices)
    matches = get_close_matches(name.lower(), names, n=1)
    return f"Did you mean {matches[0]!r}?" if matches else f"Choose from: {format_list(names, 30)}."
