"""Tests of the encoders with real pretrained weights from Hugging Face."""

import os
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import pytest
import timm
import torch

from geoliv.core.errors import InputError
from geoliv.encoders.loading import load_encoder
from geoliv.encoders.networks import CELL_NETWORK, build_cell_encoder
from geoliv.encoders.quantisation import generate_calibration_images
from geoliv.encoders.weights import load_from_hub
from geoliv.execution.cache import Cache
from geoliv.execution.context import ExecutionContext

PIXELS = (
    np.random.default_rng(0).integers(0, 256, (32, 3, 25, 25), np.uint8).repeat(4, 2).repeat(4, 3)
)


@pytest.fixture
def context(session_cache):
    return ExecutionContext(cache=Cache.from_directory(session_cache))


@pytest.mark.parametrize("name", ["default", "timm/vit_small_patch14_dinov2.lvd142m"])
def test_torch_and_onnx_agree_in_batches_of_any_size(name, context):
    model = load_encoder("tunable", name, context)
    with torch.inference_mode():
        expected = build_cell_encoder(name)(torch.from_numpy(PIXELS)).numpy()
    vectors = model(PIXELS)
    np.testing.assert_allclose(vectors, expected, atol=1e-4 * np.abs(expected).max())
    for batch_size in (1, 7):
        batches = [model(PIXELS[start : start + batch_size]) for start in range(0, 32, batch_size)]
        np.testing.assert_allclose(np.concatenate(batches), vectors, atol=1e-5)
    assert b"site-packages" not in model.path.read_bytes()


def test_quantised_encoder_matches_float_encoder_for_any_batch_size(context):
    quantised, unquantised = (load_encoder(kind, None, context) for kind in ("cell", "tunable"))
    images = generate_calibration_images((100, 100), 64)[32:]
    vectors = quantised(images)
    assert np.corrcoef(vectors.ravel(), unquantised(images).ravel())[0, 1] > 0.97
    for batch_size in (1, 7):
        batches = [
            quantised(images[start : start + batch_size]) for start in range(0, 32, batch_size)
        ]
        assert np.array_equal(np.concatenate(batches), vectors)
    assert b"/tmp" not in quantised.path.read_bytes()


def test_accurate_encoder_is_nearly_rotation_invariant(context):
    model = load_encoder("cell", "accurate", context)
    images = generate_calibration_images((100, 100), 40)[32:]
    vectors, rotated = model(images), model(np.rot90(images, 1, (2, 3)).copy())
    assert vectors.shape == (8, 384 + 1536)
    np.testing.assert_allclose(rotated[:, :384], vectors[:, :384], atol=0.1)
    assert np.array_equal(model(images[3:4]), vectors[3:4])


def test_quantised_weights_cannot_saturate_int16(context):
    initializers = onnx.load(load_encoder("cell", None, context).path).graph.initializer
    kernels = [array for array in map(onnx.numpy_helper.to_array, initializers) if array.ndim == 4]
    max_weight = max(
        np.abs(kernel.astype(int)).max() for kernel in kernels if kernel.dtype == np.int8
    )
    assert 2 * 255 * max_weight < 2**15


def test_default_encoder_pools_middle_stages_of_mean_subtracted_image():
    create = partial(timm.create_model, CELL_NETWORK, True, features_only=True, out_indices=(2, 3))
    stages = load_from_hub(create).eval()
    colour = torch.tensor([200, 90, 10], dtype=torch.uint8).view(1, 3, 1, 1)
    expected = torch.cat([stage.mean((2, 3)) for stage in stages(torch.zeros(1, 3, 80, 80))], 1)
    actual = build_cell_encoder("default")(colour.expand(1, 3, 100, 100))
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=1e-3)


def test_weights_load_from_a_file():
    resnet = timm.create_model("resnet18")
    torch.save(resnet.state_dict(), "weights.pth")
    loaded = build_cell_encoder("default", Path("weights.pth"))
    assert torch.equal(loaded.network.stage3[0].conv1.weight, resnet.layer3[0].conv1.weight)


@pytest.mark.parametrize("zipped", [True, False])
def test_pickled_code_is_not_run(zipped):
    class CreatesDirectory:
        def __reduce__(self):
            return os.mkdir, ("executed",)

    torch.save(
        {"state_dict": CreatesDirectory()}, "weights.pth", _use_new_zipfile_serialization=zipped
    )
    with pytest.raises(InputError, match="can't be loaded"):
        build_cell_encoder("default", Path("weights.pth"))
    assert not Path("executed").exists()


@pytest.mark.parametrize(
    ("name", "message"), [("resnet-fifty", "no encoder"), ("absent.onnx", "doesn't exist")]
)
def test_unknown_encoder_is_rejected(name, message):
    with pytest.raises(InputError, match=message):
        load_encoder("cell", name, ExecutionContext())
