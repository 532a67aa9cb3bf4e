from types import SimpleNamespace

import pytest

from geoliv.core.errors import InputError
from geoliv.estimators.network_heads import PaperHead


def test_paper_head_refuses_sources_other_than_imagery_and_photos():
    inputs = SimpleNamespace(features=SimpleNamespace(sources={"imagery": None, "buildings": None}))
    with pytest.raises(InputError, match="the dataset has buildings"):
        PaperHead(epochs=1, batch_size=2).fit(inputs, None)
