"""Joint fine-tuning of a photo encoder and its linear head, on votes or ratings."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from geoliv.core.grid import Array
from geoliv.estimators.trainer import Trainer, TrainingTask
from geoliv.execution.context import ExecutionContext
from geoliv.perception.heads import LinearScorer
from geoliv.perception.ratings import Judgements, Ratings
from geoliv.perception.votes import LEFT, RIGHT

_PHOTOS_PER_BATCH = 32
_ENCODER_LEARNING_RATE, _HEAD_LEARNING_RATE = 2e-5, 1e-3
_TRAINABLE_FRACTION = 1 / 3


def fine_tune_encoder(
    encoder: nn.Module,
    head: LinearScorer,
    read_pixels: Callable[[int], Array],
    judgements: Judgements,
    epochs: int,
    context: ExecutionContext,
) -> LinearScorer:
    """Train the last third of ``encoder`` in place, and return the head that was trained with it.

    Batch normalisation statistics are frozen, so a photo's features never depend on its batch.

    Parameters
    ----------
    encoder
        The pretrained network.
    head
        A head fitted to the pretrained features. It keeps the first gradients small, which
        preserves the pretrained weights.
    read_pixels
        Maps a photo index to uint8 ``(3, y, x)``.
    judgements
        The training votes or ratings.
    epochs
        The number of passes over ``judgements``.
    context
        Supplies the device, the progress callback and the cancellation event.
    """
    task = _PhotoFineTuningTask(encoder, head, read_pixels, judgements, epochs)
    Trainer(epochs, None, context, seed=0)(task)
    return replace(head, weights=task.network.compute_head_weights().detach().numpy())


class _ScoringNetwork(nn.Module):
    """An encoder and a linear head, whose weights are trained through multiplicative factors.

    The factors make one learning rate suit ratings in any unit.
    """

    def __init__(self, encoder: nn.Module, head: LinearScorer) -> None:
        super().__init__()
        self.encoder, self.bias = encoder, head.bias
        self.initial_weights = nn.Buffer(torch.tensor(head.weights))
        self.factors = nn.Parameter(torch.ones_like(self.initial_weights))

    def compute_head_weights(self) -> Tensor:
        return self.initial_weights * self.factors

    def forward(self, pixels: Tensor) -> Tensor:
        features = self.encoder(pixels)
        with torch.autocast(features.device.type, enabled=False):
            return features.float() @ self.compute_head_weights() + self.bias


class _PhotoFineTuningTask(TrainingTask):
    def __init__(
        self,
        encoder: nn.Module,
        head: LinearScorer,
        read_pixels: Callable[[int], Array],
        judgements: Judgements,
        epochs: int,
    ) -> None:
        self._network = _ScoringNetwork(encoder, head).eval()
        self._margin, self._read_pixels, self._judgements = head.margin, read_pixels, judgements
        if isinstance(judgements, Ratings):
            self._indices, self._photos_per_item = np.flatnonzero(judgements.count_by_photo()), 1
        else:
            self._indices, self._photos_per_item = np.arange(len(judgements)), 2
        self._batch_size = _PHOTOS_PER_BATCH // self._photos_per_item
        self._step_count = epochs * math.ceil(len(self._indices) / self._batch_size)

    @property
    def network(self) -> _ScoringNetwork:
        return self._network

    def create_optimiser(self) -> torch.optim.Optimizer:
        parameters = list(self.network.encoder.requires_grad_(False).parameters())
        frozen_count = int(len(parameters) * (1 - _TRAINABLE_FRACTION))
        trainable = [parameter.requires_grad_() for parameter in parameters[frozen_count:]]
        optimiser = torch.optim.AdamW(trainable, _ENCODER_LEARNING_RATE)
        optimiser.add_param_group({"params": [self.network.factors], "lr": _HEAD_LEARNING_RATE})
        scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, self._step_count)
        optimiser.register_step_post_hook(lambda *_: scheduler.step())
        return optimiser

    def create_batches(self, rng: np.random.Generator) -> list[tuple[Array, Array]]:
        """Return each batch's item indices, and each photo's x stride: -1 flips it."""
        order = rng.permutation(self._indices)
        return [
            (indices, rng.choice([1, -1], (self._photos_per_item, len(indices))))
            for indices in np.split(order, range(self._batch_size, len(order), self._batch_size))
        ]

    def compute_loss(self, epoch: int, batch: tuple[Array, Array]) -> Tensor:
        indices, strides = batch
        if isinstance(self._judgements, Ratings):
            ratings = self._judgements.values
            errors = self._predict(indices, strides[0]) - self._to_tensor(ratings[indices], "f4")
            return (errors / float(np.nanstd(ratings))).square().mean()
        votes = self._judgements.select(indices)
        differences = self._predict(votes.left, strides[0]) - self._predict(votes.right, strides[1])
        won, lost = (self._to_tensor(votes.code != code, "f4") for code in (RIGHT, LEFT))
        win_loss = won * nn.functional.softplus(self._margin - differences)
        return (win_loss + lost * nn.functional.softplus(self._margin + differences)).mean()

    def _predict(self, photo_indices: Array, strides: Array) -> Tensor:
        images = [
            self._read_pixels(index)[..., ::stride]
            for index, stride in zip(photo_indices, strides, strict=True)
        ]
        return self.network(self._to_tensor(np.stack(images), "u1"))

    def _to_tensor(self, values: Array, dtype: str) -> Tensor:
        return torch.tensor(values.astype(dtype, copy=False), device=self.network.factors.device)
