"""Fine-tuning of the cell encoder on blocks of cells.

Each cell of a block is encoded once for all patches of the block, whereas the paper's method would
encode it 25 times.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from itertools import batched

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from geoliv.core.grid import (
    PATCH_RADIUS,
    Extent,
    compute_cell_keys,
    expand_to_patches,
    group_by_block,
)
from geoliv.encoders.networks import Encoder
from geoliv.estimators.ridge import Ridge
from geoliv.estimators.trainer import TrainingTask
from geoliv.features.imagery.mosaic import MIN_COVERAGE, split_into_cells
from geoliv.features.imagery.patches import PatchReader
from geoliv.features.pooling import compute_ring_means

_BLOCK_SIZE = 8
_BLOCKS_PER_BATCH = 2
_LEARNING_RATE = 1e-5


@dataclass
class FineTuningTask(TrainingTask):
    """Trains the cell encoder under a fixed ridge head.

    A fitted head keeps the first gradients small, which preserves the pretrained weights. Batch
    normalisation statistics are frozen, so a cell's features still depend only on its own pixels.

    Parameters
    ----------
    encoder
        The cell encoder, which is modified in place.
    head
        A ridge regression on the pooled features of the pretrained ``encoder``.
    patches
        The reader of the imagery.
    scores
        The training cells, with columns ``col``, ``row`` and ``observed``.
    """

    encoder: Encoder
    head: Ridge
    patches: PatchReader
    scores: pd.DataFrame

    @property
    def network(self) -> nn.Module:
        """The encoder."""
        return self.encoder

    def create_optimiser(self) -> torch.optim.Optimizer:
        """Return Adam for the encoder's parameters."""
        return torch.optim.Adam(self.encoder.parameters(), lr=_LEARNING_RATE)

    def create_batches(self, rng: np.random.Generator) -> list[tuple[pd.DataFrame, ...]]:
        """Return batches of blocks in an order drawn from ``rng``. A block is a table of scores."""
        blocks = (self._blocks[index] for index in rng.permutation(len(self._blocks)))
        return list(batched(blocks, _BLOCKS_PER_BATCH, strict=False))

    def compute_loss(self, epoch: int, batch: tuple[pd.DataFrame, ...]) -> Tensor:
        """Return the standardised squared error of ``batch``, with equal weight for every cell."""
        errors = torch.cat([self._compute_errors(scores) for scores in batch]) / self._target_std
        return errors.square().sum() * len(self._blocks) / _BLOCKS_PER_BATCH / len(self.scores)

    @cached_property
    def _blocks(self) -> list[pd.DataFrame]:
        return [scores for _, scores in group_by_block(self.scores, _BLOCK_SIZE)]

    @cached_property
    def _target_std(self) -> float:
        return float(self.scores["observed"].std()) or 1.0

    def _compute_errors(self, scores: pd.DataFrame) -> Tensor:
        to_tensor = partial(torch.tensor, device=self.encoder.mean.device)
        extent = Extent.from_cells(scores).buffer(PATCH_RADIUS)
        pixels, coverage = split_into_cells(self.patches.read(extent))
        patch_keys = compute_cell_keys(expand_to_patches(scores))
        used = (coverage >= MIN_COVERAGE) & compute_cell_keys(extent.list_cells()).isin(patch_keys)
        cell_features = self.encoder(to_tensor(pixels[used]).to(memory_format=torch.channels_last))

        # Pooling is linear, so pooling one-hot cell indicators yields its matrix.
        indicators = np.eye(len(used), dtype=np.float32)[:, used].reshape(*extent.shape, -1)
        pooling_matrix = compute_ring_means(
            indicators, indicators.sum(axis=2), *extent.get_indices(scores)
        )
        with torch.autocast(cell_features.device.type, enabled=False):
            features = (to_tensor(pooling_matrix) @ cell_features.float()).flatten(1)
            predicted = (features - to_tensor(self.head.centre)) @ to_tensor(self.head.weights)
        return predicted + to_tensor(self.head.intercept - scores["observed"].to_numpy(np.float32))
