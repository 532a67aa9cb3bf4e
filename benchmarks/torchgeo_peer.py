"""The TorchGeo baseline of the benchmarks. It runs in a separate environment, without geoliv.

It reads a JSON job from stdin and prints the patches per second of the fastest batch size.
Start-up and one warm-up batch are not timed.
"""

import json
import sys
import time

import timm
import torch
from pyproj import CRS
from torch.utils.data import DataLoader
from torchgeo.datasets import RasterDataset, stack_samples

job = json.load(sys.stdin)
imagery = RasterDataset(job["imagery"], crs=CRS(job["crs"]), res=1)
windows = [
    (slice(west, east, 1), slice(south, north, 1)) for west, south, east, north in job["patches"]
]
network = timm.create_model("resnet50.tv_in1k", pretrained=True, num_classes=1)
network = network.eval().to(memory_format=torch.channels_last)


def measure_rate(windows: list[tuple[slice, slice]], batch_size: int) -> float:
    """Return the patches per second of one pass over ``windows``."""
    start = time.perf_counter()
    for batch in DataLoader(imagery, batch_size, sampler=windows, collate_fn=stack_samples):
        assert batch["image"].shape[1:] == (3, 500, 500)
        if job["task"] == "predict":
            network((batch["image"] / 255).contiguous(memory_format=torch.channels_last))
    return len(windows) / (time.perf_counter() - start)


with torch.inference_mode():
    measure_rate(windows[:4], 4)
    print(max(measure_rate(windows, batch_size) for batch_size in (1, 4)))
