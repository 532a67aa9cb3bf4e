"""The network of "Cross-Modal Learning of Housing Quality in Amsterdam", and its training task.

The features of the whole aerial patch are added to the mean features of the patch's photos, and a
two-layer perceptron maps the sum to a score.
"""

import math
import time
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import default_collate

from geoliv.core.grid import PATCH_RADIUS, Array
from geoliv.encoders.networks import Encoder
from geoliv.estimators.trainer import TrainingTask
from geoliv.features.imagery.patch_dataset import PatchDataset

FROZEN_EPOCHS = 3
"""The number of initial epochs in which only the head is trained."""

_MAX_STATISTICS_BATCHES = 64


class PaperNetwork(nn.Module):
    """Maps pooled features to scores. An absent branch contributes zeros.

    A row of features is the aerial patch's vector followed by the photos' ring means. Only the last
    ring mean is used, which covers the whole patch.

    Parameters
    ----------
    feature_count
        The length of one encoder's output.
    has_imagery, has_photos
        Which branches exist.
    scores
        The training targets, whose mean and standard deviation scale the output.
    """

    def __init__(
        self, feature_count: int, has_imagery: bool, has_photos: bool, scores: Array
    ) -> None:
        super().__init__()
        self.feature_count = feature_count
        self.has_imagery, self.has_photos = has_imagery, has_photos
        self.input_count = feature_count * (has_imagery + has_photos * (PATCH_RADIUS + 1))
        # With standardised targets, the paper's learning rate suits any unit.
        self.target_mean, self.target_std = float(scores.mean()), float(scores.std()) or 1.0
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            self.layers = nn.Sequential(
                nn.BatchNorm1d(feature_count),
                nn.Linear(feature_count, 100),
                nn.ReLU(),
                nn.Linear(100, 1),
            )

    def forward(self, features: Tensor) -> Tensor:
        """Return the score of each row of ``features``, in the unit of the targets."""
        imagery = features[:, : self.feature_count] if self.has_imagery else 0
        photos = features[:, self.input_count - self.feature_count :] if self.has_photos else 0
        return self.layers(imagery + photos)[:, 0].float() * self.target_std + self.target_mean

    @torch.no_grad()
    def recompute_batch_statistics(self, features: Array) -> None:
        """Recompute the batch normalisation statistics on the exported encoder's ``features``."""
        _reset_batch_statistics(self.cpu())
        self(torch.from_numpy(features))


def _reset_batch_statistics(network: nn.Module) -> None:
    """Make each batch normalisation layer average its statistics over the subsequent batches."""
    for layer in network.train().modules():
        if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
            layer.reset_running_stats()
            layer.momentum = None


@dataclass
class PaperTask(TrainingTask):
    """The paper's training schedule.

    Parameters
    ----------
    head
        The network to train.
    encoder, patches
        The aerial encoder and each cell's patch, or None to train only ``head``.
    features
        Each cell's features from the pretrained encoders. They replace the patches during the
        first `FROZEN_EPOCHS`, and the photos in every epoch.
    scores
        Each cell's target.
    train_mask, validation_mask
        Which cells train and validate.
    batch_size
        The maximum number of cells per batch.
    """

    head: PaperNetwork
    encoder: Encoder | None
    patches: PatchDataset | None
    features: Array
    scores: Array
    train_mask: Array
    validation_mask: Array
    batch_size: int

    @cached_property
    def network(self) -> nn.Module:
        """The head and the aerial encoder."""
        return nn.ModuleList(filter(None, [self.head, self.encoder]))

    def create_optimiser(self) -> torch.optim.Optimizer:
        """Return Adam, which skips parameters without a gradient, such as the frozen encoder's."""
        return torch.optim.Adam(self.network.parameters(), lr=0.001, weight_decay=0.001)

    def create_batches(self, rng: np.random.Generator) -> list[Array]:
        """Return batches of training cell indices, shuffled with ``rng``."""
        return self._split_batches(rng.permutation(np.flatnonzero(self.train_mask)))

    def compute_loss(self, epoch: int, batch: Array) -> Tensor:
        """Return the mean squared error of ``batch`` in ``epoch``, on standardised targets."""
        self.network.train()
        return (self._compute_errors(epoch, batch) / self.head.target_std).square().mean()

    def validate(self, epoch: int) -> dict[str, float]:
        """Return ``validation_rmse``. It selects nothing, since its cells adjoin test cells."""
        if not self.validation_mask.any():
            return {}
        self.network.eval()
        batches = self._split_batches(np.flatnonzero(self.validation_mask))
        errors = torch.cat([self._compute_errors(epoch, batch) for batch in batches])
        return {"validation_rmse": errors.square().mean().sqrt().item()}

    def recompute_batch_statistics(self, epoch: int) -> None:
        """Recompute the batch normalisation statistics with the weights after ``epoch``.

        At the paper's learning rate the running means lag the weights, which would bias every
        prediction.
        """
        _reset_batch_statistics(self.network)
        for batch in self.create_batches(np.random.default_rng(0))[:_MAX_STATISTICS_BATCHES]:
            self._compute_errors(epoch, batch)

    def _split_batches(self, indices: Array) -> list[Array]:
        # Batch normalisation needs at least two rows per training batch.
        batch_count = min(math.ceil(len(indices) / self.batch_size), len(indices) // 2)
        return np.array_split(indices, max(1, batch_count))

    def _compute_errors(self, epoch: int, batch: Array) -> Tensor:
        device = next(self.head.parameters()).device
        features = torch.from_numpy(self.features[batch]).to(device)
        if self.encoder and self.patches and epoch > FROZEN_EPOCHS:
            images = default_collate([self.patches[index] for index in batch])["image"]
            imagery = self.encoder(images.to(device, memory_format=torch.channels_last))
            features = torch.cat([imagery, features[:, self.head.feature_count :]], 1)
        targets = torch.tensor(self.scores[batch], dtype=torch.float32, device=device)
        return self.head(features) - targets


def estimate_training_seconds(encoder: Encoder, training_count: int, inference_count: int) -> float:
    """Estimate the CPU time of ``encoder`` in seconds, by timing one training step on a copy.

    ``training_count`` patches need a forward and a backward pass, and ``inference_count`` patches
    only a forward pass.
    """
    network = deepcopy(encoder).train()
    pixels = torch.zeros(1, 3, *encoder.shape, dtype=torch.uint8)
    for _ in range(2):  # The first step is a warm-up.
        start_time = time.perf_counter()
        network(pixels.to(memory_format=torch.channels_last)).sum().backward()
    # The forward pass takes a third of a training step.
    return (time.perf_counter() - start_time) * (training_count + inference_count / 3)
