import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch import nn

from geoliv import perception
from geoliv.core.errors import InputError
from geoliv.encoders.loading import load_encoder
from geoliv.execution.context import ExecutionContext
from geoliv.features.photos.sift import MIN_DESCRIPTORS, count_descriptors
from geoliv.perception import pair_network
from geoliv.perception.counters import compute_positive_percent, count_outcomes
from geoliv.perception.synthetic_votes import assign_subgroups, generate_pairs
from geoliv.perception.votes import Votes


def test_counters_and_tie_redistribution_match_worked_example():
    # Photo 0 ties with 1 (2 wins, 1 loss) and with 2 (1 loss), so half of its ties are positive.
    rows = [(0, 1, 0), (2, 0, 0), (0, 3, 1), (1, 3, 1), (2, 1, 2), (3, 1, 1), (4, 5, 0)]
    votes = Votes(*np.array(rows).T, 7)
    expected = [[1, 0, 2], [2, 1, 1], [0, 1, 1], [1, 2, 0], [0, 0, 1], [0, 0, 1], [0, 0, 0]]
    assert count_outcomes(votes).to_numpy().tolist() == expected
    np.testing.assert_allclose(
        compute_positive_percent(votes), [200 / 3, 75, 50, 100 / 3, 50, 50, np.nan]
    )


@given(st.integers(20, 90), st.integers(0, 99))
def test_each_photo_is_paired_with_each_opposing_subgroup(count, seed):
    rng = np.random.default_rng(seed)
    coordinates = np.where(
        rng.random((count, 1)) < seed / 80, np.nan, rng.uniform(0, 999, (count, 2))
    )
    (group, subgroup), pairs = assign_subgroups(coordinates), generate_pairs(coordinates, rng)
    assert abs(2 * group.sum() - count) <= 1
    assert (group[pairs.left] != group[pairs.right]).all()
    assert sorted(zip(pairs.left, subgroup[pairs.right], strict=True)) == list(
        np.ndindex(count, 10)
    )


def test_every_subgroup_covers_the_zone():
    coordinates = np.random.default_rng(0).permutation(list(np.ndindex(40, 40))).astype(float)
    group, subgroup = assign_subgroups(coordinates)
    quadrant = (coordinates >= 20) @ [1, 2]
    assert (pd.crosstab(10 * group + subgroup, quadrant).to_numpy() == 20).all()


def test_split_drops_ties_and_keeps_mirrored_votes_together():
    votes = Votes(np.arange(150), np.arange(150) + 150, np.arange(150) % 3, 300)
    subsets = pair_network.split_votes(votes)
    assert [len(subset) for subset in subsets] == [130, 14, 56]
    assert sum(subset.count_by_photo() > 0 for subset in subsets).max() == 1
    for subset in subsets:
        rows = set(zip(subset.left, subset.right, subset.code, strict=True))
        assert rows == {(right, left, 3 - code) for left, right, code in rows}


def test_network_matches_the_paper_and_its_numpy_export():
    network = pair_network.build_pair_network(512).eval()
    assert [layer.p for layer in network if isinstance(layer, nn.Dropout)] == [0.5, 0.45, 0.3]
    assert (network[1].in_features, network[-1].out_features) == (1024, 2)
    features = np.random.default_rng(0).normal(3, 9, (2, 512)).astype(np.float32)
    classifier = pair_network.export_pair_classifier(network, np.float32(3), np.float32(2))
    left, right = network(torch.tensor((features - 3) / 2).flatten()).softmax(0).tolist()
    preference = classifier.predict_preferences(
        features, Votes(np.array([0]), np.array([1]), np.array([0]), 2)
    )
    assert preference == pytest.approx(left - right, abs=1e-5)


def test_features_are_standardised_on_the_training_photos_only():
    features = np.float32([[1, 7], [3, 7], [100, 0], [200, 0]])
    training, validation = (Votes(*np.array([[index], [index + 1], [1]]), 4) for index in (0, 2))
    classifier, losses = pair_network.fit_pair_classifier(
        features, training, validation, ExecutionContext(), max_epochs=2
    )
    assert (classifier.mean.tolist(), classifier.spread.tolist()) == ([2, 7], [1, np.inf])
    assert losses["epoch"].tolist() == [1, 2]


def test_vgg19_gives_512_pooled_features():
    with torch.device("meta"):
        encoder = pair_network.build_vgg_encoder(timm.create_model(pair_network.VGG19))
        assert encoder(torch.zeros(2, 3, 224, 224, dtype=torch.uint8)).shape == (2, 512)
    assert sum(isinstance(layer, nn.Conv2d) for layer in encoder.modules()) == 16
    assert sum(weights.numel() for weights in encoder.parameters()) == 20_024_384


def test_default_encoder_is_vgg19_with_the_given_weights(
    survey_directory, shared_options, monkeypatch
):
    # VGG19's convolutions take minutes on these photos, so only its first one is kept.
    convolution, requests = nn.Conv2d(3, 4, 8, stride=8), []

    def load_truncated_vgg(name, weights):
        requests.append((name, weights.name))
        configuration = {"mean": [0.5] * 3, "std": [0.25] * 3}
        return SimpleNamespace(features=convolution, pretrained_cfg=configuration)

    monkeypatch.setattr(pair_network, "load_pretrained", load_truncated_vgg)
    Path("weights.safetensors").write_text("truncated")
    options = shared_options | {"encoder": "weights.safetensors", "min_descriptors": 0}
    votes = pd.read_csv(survey_directory / "votes.csv")[:30]
    perception.train(votes, out="model", recipe="paper", **options)
    assert requests == [("vgg19.tv_in1k", "weights.safetensors")]

    pixels = np.random.default_rng(0).integers(0, 256, (1, 3, 224, 224), np.uint8)
    expected = convolution((torch.tensor(pixels) / 255 - 0.5) / 0.25).mean((2, 3)).detach()
    saved_encoder = load_encoder("photo", "model/encoder.onnx", ExecutionContext())
    np.testing.assert_allclose(saved_encoder(pixels), expected, atol=1e-4)


def test_corrupt_vgg19_weights_are_rejected(survey_directory, shared_options):
    Path("broken.safetensors").write_text("not weights")
    options = shared_options | {"encoder": "broken.safetensors", "min_descriptors": 0}
    with pytest.raises(InputError, match="weights of vgg19"):
        perception.train(survey_directory / "votes.csv", out="model", recipe="paper", **options)


def test_sift_count_detects_texture_independently_of_image_size():
    blobs = Image.fromarray(np.random.default_rng(0).integers(0, 256, (60, 80), np.uint8))
    for width in (400, 1600):
        blobs.resize((width, width * 3 // 4), Image.Resampling.BICUBIC).save(f"{width}.png")
    Image.linear_gradient("L").save("wall.png")
    small, large, wall = (count_descriptors(Path(f"{name}.png")) for name in (400, 1600, "wall"))
    assert wall < MIN_DESCRIPTORS < small
    assert large == pytest.approx(small, rel=0.1)


def test_recipe_trains_and_maps_from_votes(survey_directory, shared_options, photo_table):
    Image.linear_gradient("L").save("wall.png")
    photo_table.loc[0, "path"] = "wall.png"
    options = shared_options | {"photos": photo_table}
    perception.train(survey_directory / "votes.csv", out="model", recipe="paper", **options)
    test = json.loads(Path("model/card.json").read_text())["test"]
    assert test["accuracy"] > 0.75
    assert np.sum(test["confusion"], axis=1).tolist() == [test["split"][2] // 2] * 2
    losses = pd.read_csv("model/losses.csv", index_col="epoch")
    # An untrained classifier of two balanced classes has a cross-entropy of ln 2.
    np.testing.assert_allclose(losses.loc[1], np.log(2), atol=0.05)
    assert losses.min().max() < 0.55
    last_epoch = min(losses["validation"].idxmin() + 15, 200)
    assert losses.index.tolist() == list(range(1, last_epoch + 1))
    with Image.open("model/training.png") as figure:
        colours = {colour for _, colour in figure.convert("RGB").getcolors(2**20)}
    assert {(31, 119, 180), (255, 127, 14)} <= colours  # The two curves.

    cells = perception.map_scores(
        model="model", votes=survey_directory / "votes.csv", out="map", **options
    )
    assert "synthetic votes; holds within this zone only" in cells.attrs["scale"]
    scores = pd.read_csv("map/scores.csv")
    assert scores["score_model"].isna().tolist() == [True] + [False] * 119
    assert scores["score_model"].corr(photo_table["green"]) > 0.7
    ranking = perception.rank(survey_directory / "votes.csv", recipe="paper", **options)
    np.testing.assert_allclose(scores["score_votes"], ranking["score"], atol=1e-5)
