"""Benchmark encoding synthetic 12-megapixel JPEGs with a cold cache, against a torchvision loop.

Both run the same network at the same input size. Loading the network is not timed.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from PIL import Image
from timing import print_rates, time_call
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from geoliv.encoders.loading import load_encoder
from geoliv.encoders.networks import ENCODER_BUILDERS
from geoliv.execution.cache import Cache
from geoliv.execution.context import ExecutionContext
from geoliv.features.photos.listing import list_photos, read_headers
from geoliv.features.photos.views import encode_views, prepare_thumbnails

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--photos", type=int, default=64)
parser.add_argument("--encoder", default="default")
args = parser.parse_args()

graph = load_encoder("photo", args.encoder, ExecutionContext())
network = ENCODER_BUILDERS["photo"](args.encoder, None)


def write_photos(directory: Path) -> None:
    """Write smooth images with added noise, which compress to the 3 to 4 MB of a phone photo."""
    directory.mkdir()
    rng = np.random.default_rng(0)
    noise = rng.integers(0, 22, (3000, 4000, 1), np.uint8)
    for index in range(args.photos):
        thumbnail = Image.fromarray(rng.integers(0, 230, (30, 40, 3), np.uint8))
        pixels = np.asarray(thumbnail.resize((4000, 3000), Image.Resampling.BILINEAR)) + noise
        Image.fromarray(pixels).save(directory / f"{index:05}.jpg", quality=88)


def encode_with_geoliv(directory: Path) -> np.ndarray:
    """Validate, deduplicate, encode and cache each photo."""
    context = ExecutionContext(cache=Cache(directory / "cache"))
    photos = read_headers(list_photos(directory / "photos"), context.map)
    photos = prepare_thumbnails(photos, context)
    return np.array([np.load(file) for file in encode_views(photos, graph, context)])


@torch.inference_mode()
def encode_with_torchvision(directory: Path) -> np.ndarray:
    """Decode, resize and encode in batches."""
    photos = ImageFolder(directory, v2.Compose([v2.Resize(network.shape), v2.PILToTensor()]))
    return torch.cat([network(images) for images, _ in DataLoader(photos, 16)]).numpy()


with TemporaryDirectory() as temporary_directory:
    write_photos(Path(temporary_directory, "photos"))
    megabytes = (
        np.mean([file.stat().st_size for file in Path(temporary_directory).rglob("*.jpg")]) / 1e6
    )
    network(torch.zeros(16, 3, *network.shape, dtype=torch.uint8))
    baseline_elapsed, expected = time_call(
        lambda: encode_with_torchvision(Path(temporary_directory))
    )
    elapsed, actual = time_call(lambda: encode_with_geoliv(Path(temporary_directory)))

print_rates("photos", args.photos / elapsed, "torchvision", args.photos / baseline_elapsed)
correlation = np.corrcoef(actual.ravel(), expected.ravel())[0, 1]
print(f"{megabytes:.1f} MB per photo; the vectors correlate at {correlation:.3f}")
