"""The common layout of a saved model: a versioned ``card.json``, and files verified by SHA-256."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from zipfile import BadZipFile

from pydantic import BaseModel

from geoliv.core.errors import InputError
from geoliv.core.files import compute_sha256

CARD_NAME = "card.json"


def write_card(directory: Path, card: BaseModel) -> None:
    """Write ``card`` into ``directory`` as JSON."""
    (directory / CARD_NAME).write_text(card.model_dump_json(indent=2), encoding="utf-8")


def read_card[Card: BaseModel](directory: Path, card_type: type[Card], max_format: int) -> Card:
    """Read the card in ``directory``. Raise `InputError` if its format exceeds ``max_format``."""
    content = json.loads((directory / CARD_NAME).read_bytes())
    if content["format"] > max_format:
        raise InputError(
            f"The model in {directory} has a newer format ({content['format']}) than this release "
            f"reads ({max_format}). Upgrade geoliv."
        )
    return card_type.model_validate(content)


def verify_files(directory: Path, digests: Mapping[str, str]) -> None:
    """Raise ``ValueError`` unless each named file in ``directory`` has its SHA-256 digest."""
    for name, digest in digests.items():
        if compute_sha256(directory / name) != digest:
            raise ValueError(f"{name} does not have the SHA-256 that its card records")


@contextmanager
def translate_load_errors(directory: Path, kind: str, command: str) -> Iterator[None]:
    """Convert a failure to load the ``kind`` of model that ``command`` writes to `InputError`."""
    try:
        yield
    except (OSError, ValueError, KeyError, TypeError, BadZipFile) as error:
        raise InputError(
            f"{directory} is not a complete {kind} ({str(error).splitlines()[0]}). Point --model "
            f"at a model directory from `geoliv {command}`, or copy that directory again."
        ) from error
