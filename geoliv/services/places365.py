"""Download of the Places365 ResNet-50 checkpoint (Zhou et al., MIT CSAIL; CC BY)."""

import os
from pathlib import Path

from geoliv.core.errors import ServiceError
from geoliv.core.files import compute_sha256
from geoliv.execution.context import ExecutionContext
from geoliv.services.http_client import HttpClient

URL = "http://places2.csail.mit.edu/models_places365/resnet50_places365.pth.tar"
SHA256 = "46529c86902bd0cfb0ea562a30b2850c28d2620d96282b3db9c318e1d774f6c5"
"""Of the file at `URL`. Its authors publish none; several independent projects pin this one."""
SERVICE_NAME = "The Places365 server"

_MIRROR_VARIABLE = "GEOLIV_PLACES365_URL"


def resolve_checkpoint_url(url: str) -> str:
    """Return ``$GEOLIV_PLACES365_URL`` if it is set and ``url`` is the default; else ``url``."""
    return (url == URL and os.environ.get(_MIRROR_VARIABLE)) or url


def download_checkpoint(
    url: str, target_path: Path, context: ExecutionContext | None = None
) -> None:
    """Download a checkpoint.

    Parameters
    ----------
    url
        `URL` selects the official checkpoint, from its authors or from a mirror, which must match
        `SHA256`. Any other URL is the user's own checkpoint.
    target_path
        The file to write.
    context
        The progress callback and the cancellation event.

    Raises
    ------
    ServiceError
        If the download fails, or its checksum differs.
    """
    remedy = f"Set {_MIRROR_VARIABLE} to a mirror, or `places365:` under `photos:` to a copy."
    try:
        HttpClient(SERVICE_NAME, context).download(
            resolve_checkpoint_url(url), target_path, lambda path: path.stat().st_size > 2**20
        )
    except ServiceError as error:
        raise ServiceError(
            f"The scene filters need the Places365 checkpoint, which can't be downloaded. {error} "
            f"{remedy}"
        ) from None
    if url == URL and (checksum := compute_sha256(target_path)) != SHA256:
        target_path.unlink()
        raise ServiceError(
            f"The downloaded Places365 checkpoint has SHA-256 {checksum}, expected {SHA256}. "
            f"{remedy}"
        )
