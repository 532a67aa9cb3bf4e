"""Fixtures for datasets with both imagery and photos."""

from pathlib import Path

import pandas as pd
import pytest
import yaml

from geoliv.encoders import networks
from tests.networks import SmallPatchEncoder


@pytest.fixture
def small_network(monkeypatch):
    monkeypatch.setitem(networks.ENCODER_BUILDERS, "patch", SmallPatchEncoder)


@pytest.fixture
def catalog_entry(multimodal_catalog):
    """The catalog entry of `halves`."""
    return yaml.safe_load(multimodal_catalog.read_text())["datasets"]["town"]


@pytest.fixture
def western_photos_entry(catalog_entry):
    """The catalog entry of `halves` with photos in the western two thirds only."""
    table = pd.read_csv(catalog_entry["photos"]["path"]).query("x < 153_000")
    directory = Path(catalog_entry["photos"]["path"]).parent
    table.assign(path=directory / table["path"]).to_csv("west.csv")
    return catalog_entry | {"photos": catalog_entry["photos"] | {"path": "west.csv"}}
