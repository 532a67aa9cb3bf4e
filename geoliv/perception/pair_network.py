"""Training of Acosta and Camargo's network, which predicts a vote from two photos' features."""

from collections import OrderedDict
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from geoliv.core.errors import InputError
from geoliv.core.grid import Array
from geoliv.encoders.networks import Encoder, load_pretrained
from geoliv.estimators.trainer import Trainer, TrainingTask
from geoliv.execution.context import ExecutionContext
from geoliv.perception.heads import PairClassifier, compute_standardisation
from geoliv.perception.votes import EQUAL, LEFT, RIGHT, Votes

VGG19 = "vgg19.tv_in1k"
SPLIT_PERCENTAGES = (65, 7, 28)
"""The percentages of the votes for training, validation and testing."""
_DROPOUT_RATES = (0.5, 0.45, 0.3)
_LEARNING_RATE = 1e-5
_BATCH_SIZE = 64

# The paper specifies none of these.
_HIDDEN_SIZES = (512, 128)
_MAX_EPOCHS = 200
_MAX_STALE_EPOCHS = 15


def load_vgg19_encoder(weights: Path | None = None) -> Encoder:
    """Load the paper's encoder from the file ``weights``, or else from Hugging Face."""
    return build_vgg_encoder(load_pretrained(VGG19, weights))


def build_vgg_encoder(vgg: Any) -> Encoder:
    """Replace the classifier of the timm model ``vgg`` by global average pooling."""
    layers = OrderedDict(features=vgg.features, pool=nn.AdaptiveAvgPool2d(1), flat=nn.Flatten())
    return Encoder(nn.Sequential(layers), vgg.pretrained_cfg, (224, 224))


def build_pair_network(feature_count: int) -> nn.Sequential:
    """Build the network from two photos' ``feature_count`` features to left and right logits."""
    sizes = pairwise([2 * feature_count, *_HIDDEN_SIZES, 2])
    layers: list[nn.Module] = []
    for rate, (input_size, output_size) in zip(_DROPOUT_RATES, sizes, strict=True):
        layers += [nn.Dropout(rate), nn.Linear(input_size, output_size), nn.ReLU()]
    return nn.Sequential(*layers[:-1])


def split_votes(votes: Votes, proportions: tuple[int, ...] = SPLIT_PERCENTAGES) -> list[Votes]:
    """Drop the ties of ``votes``, split the rest by ``proportions``, and add mirrored copies.

    Mirroring follows the split, so a vote and its mirrored copy are always in the same subset.

    Raises
    ------
    InputError
        If a subset is empty.
    """
    decided = np.random.default_rng(0).permutation(np.flatnonzero(votes.code != EQUAL))
    boundaries = np.round(np.cumsum(proportions)[:-1] / sum(proportions) * len(decided)).astype(int)
    subsets = [votes.select(indices) for indices in np.split(decided, boundaries)]
    if not all(subsets):
        raise InputError(
            f"{len(decided)} votes that aren't ties are too few for the paper's split. Collect "
            "more, or use the default recipe."
        )
    return [
        Votes(
            np.concatenate([subset.left, subset.right]),
            np.concatenate([subset.right, subset.left]),
            np.concatenate([subset.code, LEFT + RIGHT - subset.code]),
            votes.n_photos,
        )
        for subset in subsets
    ]


@dataclass
class _PairTask(TrainingTask):
    features: Tensor
    training: Votes
    validation: Votes

    @cached_property
    def network(self) -> nn.Sequential:
        # Built on first use, so that the trainer's seed determines the initial weights.
        return build_pair_network(self.features.shape[1])

    def create_optimiser(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.network.parameters(), _LEARNING_RATE, fused=True)

    def create_batches(self, rng: np.random.Generator) -> list[Array]:
        self.network.train()
        order = rng.permutation(len(self.training))
        return np.split(order, range(_BATCH_SIZE, len(order), _BATCH_SIZE))

    def compute_loss(self, epoch: int, batch: Array) -> Tensor:
        return self._compute_cross_entropy(self.training.select(batch))

    def validate(self, epoch: int) -> dict[str, float]:
        self.network.eval()
        return {"validation_loss": self._compute_cross_entropy(self.validation).item()}

    def _compute_cross_entropy(self, votes: Votes) -> Tensor:
        logits = self.network(torch.cat([self.features[votes.left], self.features[votes.right]], 1))
        return nn.functional.cross_entropy(logits, torch.tensor(votes.code == RIGHT).long())


def fit_pair_classifier(
    features: Array,
    training: Votes,
    validation: Votes,
    context: ExecutionContext,
    max_epochs: int = _MAX_EPOCHS,
) -> tuple[PairClassifier, pd.DataFrame]:
    """Train on ``training`` for up to ``max_epochs``, with early stopping on ``validation``.

    The network is so small that it trains on one CPU thread, whatever the device of ``context``.

    Returns
    -------
    classifier
        The network, with ``features`` standardised over the photos of ``training``.
    losses
        The mean ``training`` and ``validation`` cross-entropy of each ``epoch``.
    """
    mean, std = compute_standardisation(features[training.count_by_photo() > 0])
    task = _PairTask(torch.from_numpy((features - mean) / std), training, validation)
    cpu_context = replace(context, device="cpu")
    trainer = Trainer(
        max_epochs, None, cpu_context, _MAX_STALE_EPOCHS, seed=0, single_threaded=True
    )
    columns = {"loss": "training", "validation_loss": "validation"}
    losses = pd.DataFrame(trainer(task)).rename(columns=columns)
    return export_pair_classifier(task.network, mean, std), losses


def export_pair_classifier(network: nn.Sequential, mean: Array, std: Array) -> PairClassifier:
    """Convert ``network``, whose inputs are standardised by ``mean`` and ``std``, to NumPy."""
    first, second, last = (
        torch.vstack([layer.weight.T, layer.bias]).detach().numpy()
        for layer in network
        if isinstance(layer, nn.Linear)
    )
    return PairClassifier(mean, std, first, second, last)


def compute_confusion_matrix(
    classifier: PairClassifier, features: Array, votes: Votes
) -> list[list[int]]:
    """Count non-tied ``votes`` by actual code (rows: 1, 2) and by predicted code (columns)."""
    predicts_right = classifier.predict_preferences(features, votes) < 0
    flat_indices = 2 * (votes.code == RIGHT) + predicts_right
    return np.bincount(flat_indices, minlength=4).reshape(2, 2).tolist()
