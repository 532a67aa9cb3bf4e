from pathlib import Path

import pytest
import torch
from huggingface_hub import constants as hub_settings

from geoliv.core.errors import InputError
from geoliv.encoders.networks import CELL_NETWORK, build_cell_encoder, load_pretrained
from geoliv.encoders.weights import read_state_dict


@pytest.mark.parametrize("zipped", [True, False])
def test_checkpoint_keeps_views_and_dtypes(zipped):
    matrix = torch.arange(12.0).view(3, 4)
    expected = {"count": torch.tensor(7), "half": matrix.half(), "view": matrix.T[1:], "a": matrix}
    state = {f"module.{name}": tensor for name, tensor in expected.items()}
    torch.save({"epoch": 3, "state_dict": state}, "a.pth", _use_new_zipfile_serialization=zipped)
    torch.testing.assert_close(read_state_dict(Path("a.pth")), expected, rtol=0, atol=0)


def test_truncated_legacy_checkpoint_is_refused():
    path = Path("a.pth")
    torch.save({"weight": torch.zeros(1000)}, path, _use_new_zipfile_serialization=False)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match="buffer"):
        build_cell_encoder("default", path)


def test_cached_weights_load_without_a_request(monkeypatch, start_mock_service):
    expected = load_pretrained(CELL_NETWORK).conv1.weight
    hub = start_mock_service(lambda request: (404, b""))
    template = hub.url + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(hub_settings, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(hub_settings, "ENDPOINT", hub.url)
    assert torch.equal(load_pretrained(CELL_NETWORK).conv1.weight, expected)
    assert hub.requests == []


def test_huge_hub_timeout_is_bounded(monkeypatch, start_mock_service, tmp_path):
    hub = start_mock_service(lambda request: (404, b""))
    template = hub.url + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(hub_settings, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(hub_settings, "ENDPOINT", hub.url)
    monkeypatch.setattr(hub_settings, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(hub_settings, "HF_HUB_ETAG_TIMEOUT", 10**15)
    with pytest.raises(InputError) as error:
        load_pretrained(CELL_NETWORK)
    assert not isinstance(error.value.__cause__, OverflowError)
    assert hub.requests
    assert "torch/" not in str(hub.requests)
