"""The scene filters on known probabilities, and loading a checkpoint in the official layout."""

from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision

from geoliv.core.errors import InputError
from geoliv.encoders.networks import build_scene_classifier
from geoliv.features.photos.scenes import (
    BUILDING_CLASSES,
    IS_OUTDOOR_CLASS,
    is_outdoors,
    shows_buildings,
)
from tests.networks import write_places365

KITCHEN, BEDROOM, HOUSE = 203, 52, 183
LANDSCAPES = [48, 81, 94, 97, 150, 205, 232, 243, 288, 344]


def make_probabilities(classes, values):
    row = np.zeros((1, 365))
    row[0, classes] = values
    return row


@pytest.mark.parametrize(
    ("top_classes", "expected"),
    [
        (LANDSCAPES, True),
        ([KITCHEN, *LANDSCAPES[:9], BEDROOM], True),
        ([*LANDSCAPES[:8], KITCHEN, BEDROOM, LANDSCAPES[8]], False),
    ],
)
def test_outdoors_filter_requires_nine_of_top_ten_classes(top_classes, expected):
    assert is_outdoors(
        make_probabilities(top_classes, np.linspace(0.1, 0.01, len(top_classes)))
    ).tolist() == [expected]


def test_buildings_filter_requires_one_class_above_threshold():
    assert shows_buildings(make_probabilities([KITCHEN, HOUSE], [0.9, 0.051]))
    assert not shows_buildings(make_probabilities([*BUILDING_CLASSES.values()], 0.04))
    assert not shows_buildings(make_probabilities(LANDSCAPES, 0.1))
    assert len(set(BUILDING_CLASSES.values())) == 24


def test_class_indices_match_places365(reference_directory):
    lines = (reference_directory / "places365" / "IO_places365.txt").read_text().splitlines()
    names, labels = zip(*map(str.split, lines), strict=True)
    assert IS_OUTDOOR_CLASS.tolist() == [label == "2" for label in labels]
    assert [names[index][3:] for index in BUILDING_CLASSES.values()] == list(BUILDING_CLASSES)


def test_official_checkpoint_layout_loads_and_uses_centre_crop():
    network = write_places365("places.pth.tar")
    pixels = torch.randint(0, 256, (1, 3, 256, 256), generator=torch.manual_seed(0)).byte()
    cropped = torchvision.transforms.functional.center_crop(pixels / 255, 224)
    normalise = torchvision.transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    with torch.inference_mode():
        actual = build_scene_classifier("default", Path("places.pth.tar"))(pixels)
        torch.testing.assert_close(
            actual, network(normalise(cropped)).softmax(1), rtol=1e-3, atol=0
        )


@pytest.mark.parametrize("state", [{}, {"fc.weight": torch.zeros(1000, 2048)}])
def test_checkpoint_with_missing_layers_is_refused(state):
    torch.save({"state_dict": state | {"conv1.weight": torch.zeros(64, 3, 7, 7)}}, "part.pth")
    with pytest.raises(InputError, match="can't be loaded"):
        build_scene_classifier("default", Path("part.pth"))
