import hashlib

import pytest

from geoliv.core.errors import ServiceError
from geoliv.services import places365

CHECKPOINT = bytes(range(256)) * 5000


@pytest.fixture
def mirror(start_mock_service, monkeypatch):
    """A mirror of a synthetic official checkpoint, whose own server is unavailable."""
    monkeypatch.setattr(places365, "URL", start_mock_service(lambda request: (404, b"")).url)
    monkeypatch.setattr(places365, "SHA256", hashlib.sha256(CHECKPOINT).hexdigest())
    return start_mock_service(lambda request: CHECKPOINT, "places365")


def test_mirror_replaces_the_unavailable_server(mirror, monkeypatch, tmp_path):
    places365.download_checkpoint(places365.URL, path := tmp_path / "checkpoint")
    assert path.read_bytes() == CHECKPOINT
    monkeypatch.delenv("GEOLIV_PLACES365_URL")
    with pytest.raises(ServiceError, match=r"HTTP 404.* Set GEOLIV_PLACES365_URL to a mirror"):
        places365.download_checkpoint(places365.URL, path)


def test_modified_official_checkpoint_is_deleted(mirror, tmp_path):
    mirror.faults = {0: CHECKPOINT[:-1] + b"x"}
    with pytest.raises(ServiceError, match=f"expected {places365.SHA256}"):
        places365.download_checkpoint(places365.URL, path := tmp_path / "checkpoint")
    assert not path.exists()


def test_custom_checkpoint_url_bypasses_the_mirror_and_the_checksum(
    mirror, start_mock_service, tmp_path
):
    server = start_mock_service(lambda request: CHECKPOINT[::-1])
    places365.download_checkpoint(server.url, path := tmp_path / "checkpoint")
    assert path.read_bytes() == CHECKPOINT[::-1]
    assert not mirror.requests
