"""Test doubles for networks whose weights are unavailable, or that are too slow for a test."""

import torch
import torchvision
from torch import nn

from geoliv.encoders.networks import Encoder


class SmallPatchEncoder(Encoder):
    """A trainable encoder of a patch's mean colour into 12 features, like the colour encoder."""

    def __init__(self, name="default", weights=None):
        torch.manual_seed(0)
        layers = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 12))
        super().__init__(layers, {"mean": [0.45] * 3, "std": [0.003] * 3}, (500, 500))

    def forward(self, pixels):
        return super().forward(pixels[:, :, ::7, ::7])


def write_places365(path, class_index=None):
    """Write random weights to ``path`` in the official checkpoint's legacy (non-zip) format.

    The network always predicts the class index ``class_index``, if that is given.
    """
    torch.manual_seed(0)
    network = torchvision.models.resnet50(num_classes=365, zero_init_residual=True).eval()
    if class_index:
        network.fc.bias.data[class_index] = 50
    state = {f"module.{k}": v for k, v in network.state_dict().items() if "num_batches" not in k}
    checkpoint = {"epoch": 90, "arch": "resnet50", "best_prec1": 54.6, "state_dict": state}
    torch.save(checkpoint, path, _use_new_zipfile_serialization=False)
    return network
