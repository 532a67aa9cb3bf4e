"""The heads that train a network. They import torch only when they are fitted."""

import logging
from dataclasses import dataclass, replace

import numpy as np

from geoliv.core.chunked_matrix import ChunkedMatrix
from geoliv.core.errors import InputError, format_list
from geoliv.core.grid import Array
from geoliv.encoders.loading import EncoderSpec
from geoliv.estimators.head import FitResult, Head, TrainingInputs
from geoliv.estimators.outliers import find_outliers
from geoliv.estimators.persistence import store_graph
from geoliv.estimators.ridge import DEFAULT_STRENGTH, fit_ridge
from geoliv.estimators.target_transform import fit_target_transform
from geoliv.execution.cache import compute_cache_key
from geoliv.execution.context import ExecutionContext
from geoliv.execution.device import resolve_device
from geoliv.features.feature_set import FeatureSet
from geoliv.features.imagery.patches import PatchReader
from geoliv.features.imagery.source import ImagerySource

log = logging.getLogger(__name__)

_CALIBRATION_PATCHES = 16
"""The number of training patches that set the int8 ranges of the paper's encoder."""


@dataclass(frozen=True)
class FineTunedHead(Head):
    """Fine-tunes the imagery's encoder for ``epochs``, and then fits ``head`` on its vectors."""

    head: Head
    epochs: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", self.head.name)

    def compute_cache_key(self) -> str | None:
        """Return a key of the epoch count and of the wrapped head."""
        key = self.head.compute_cache_key()
        return key and compute_cache_key(key, self.epochs)

    def fit(self, inputs: TrainingInputs, context: ExecutionContext) -> FitResult:
        """Train the encoder on the training cells of the first fold alone."""
        source = inputs.features.sources.get(ImagerySource.name)
        if not isinstance(source, ImagerySource):
            return self.head.fit(inputs, context)

        from geoliv.encoders.networks import build_cell_encoder
        from geoliv.estimators.fine_tuning import FineTuningTask
        from geoliv.estimators.trainer import Trainer
        from geoliv.features.imagery.patch_dataset import CACHED_PAGE_COUNT

        features = inputs.features.compute_matrix(context)
        has_imagery = features.has_features(source.name)
        train = np.flatnonzero(has_imagery)[inputs.folds.select(has_imagery).train_mask[0]]
        train = train[~find_outliers(inputs.targets.iloc[train])]
        targets = inputs.targets.iloc[train]
        observed = targets["observed"].to_numpy()
        observed = fit_target_transform(observed).apply(observed)
        targets = targets.assign(observed=observed)
        (ridge,) = fit_ridge(features[source.name][train], observed, [DEFAULT_STRENGTH])
        encoder = build_cell_encoder(*EncoderSpec.parse(source.encoder_name))
        reader = PatchReader(source.mosaic, CACHED_PAGE_COUNT)
        trainer = Trainer(self.epochs, inputs.checkpoint, context)
        history = trainer(FineTuningTask(encoder, ridge, reader, targets))

        graph = encoder.to_onnx()
        tuned = _replace_encoder(inputs.features, source, graph, context)
        result = self.head.fit(replace(inputs, features=tuned), context)
        details = result.details | {"epochs": history}
        return replace(result, details=details, encoders={"aerial": graph})


@dataclass(frozen=True)
class PaperHead(Head):
    """The housing paper's network, trained on the cells that have every feature source."""

    name = "perceptron"

    epochs: int
    batch_size: int
    mapped_cell_count: int = 0
    """The number of cells that will be predicted, for the estimate of the run time."""

    def compute_cache_key(self) -> str:
        """Return a key of the epoch count and the batch size."""
        return compute_cache_key(self.name, self.epochs, self.batch_size)

    def fit(self, inputs: TrainingInputs, context: ExecutionContext) -> FitResult:
        """Train on a hold-out split.

        Raises
        ------
        InputError
            If there is a source other than imagery and photos, or their encoders give vectors of
            different sizes.
        """
        vector_size = _get_common_vector_size(inputs.features)

        import torch

        from geoliv.encoders.networks import ENCODER_BUILDERS, export_module
        from geoliv.encoders.quantisation import quantise_graph
        from geoliv.estimators.paper_network import FROZEN_EPOCHS, PaperNetwork, PaperTask
        from geoliv.estimators.trainer import Trainer
        from geoliv.features.imagery.patch_dataset import PatchDataset

        source = inputs.features.sources.get(ImagerySource.name)
        imagery = source if isinstance(source, ImagerySource) else None
        if imagery and resolve_device(context.device, "torch") == "cpu":
            self._log_time_estimate(inputs, imagery)
        features = inputs.features.compute_matrix(context)
        complete = features.compute_availability().all(axis=0)
        targets, roles = inputs.targets[complete], inputs.folds.select(complete).get_names()
        observed, train = targets["observed"].to_numpy(), roles == "train"
        network = PaperNetwork(vector_size, bool(imagery), "photos" in features, observed[train])

        encoder, patches = None, None
        if imagery and self.epochs > FROZEN_EPOCHS:
            encoder = ENCODER_BUILDERS["patch"](*EncoderSpec.parse(imagery.encoder_name))
            patches = PatchDataset(imagery.mosaic, targets)
        data = features.array[complete], observed, train, roles == "validation"
        task = PaperTask(network, encoder, patches, *data, self.batch_size)
        history = Trainer(self.epochs, inputs.checkpoint, context)(task)

        # Test cells go through the exported graphs, so the metrics are those of the saved model.
        encoders = {}
        if imagery and encoder:
            sample = targets[train].sample(min(_CALIBRATION_PATCHES, train.sum()), random_state=0)
            images = PatchReader(imagery.mosaic).read_patches(sample)
            graph = encoders["aerial"] = quantise_graph(encoder.to_onnx(), images)
            trained = _replace_encoder(inputs.features, imagery, graph, context)
            features = trained.compute_matrix(context)
            network.recompute_batch_statistics(features.array[complete][train])
        head = export_module(network, torch.zeros(2, network.input_count), "features", "prediction")
        head_model = store_graph(head, context)

        def predict_complete_rows(rows: Array) -> Array:
            return np.where(np.isfinite(rows).all(axis=1), head_model(rows), np.nan)

        predicted = ChunkedMatrix.from_array(features.array).map(predict_complete_rows)
        details = {"settings": {"batch_size": self.batch_size}, "epochs": history}
        return FitResult(
            head, predicted[None], features, details, encoders, [predict_complete_rows]
        )

    def _log_time_estimate(self, inputs: TrainingInputs, imagery: ImagerySource) -> None:
        from geoliv.encoders.networks import ENCODER_BUILDERS
        from geoliv.estimators.paper_network import FROZEN_EPOCHS, estimate_training_seconds

        roles, epochs = inputs.folds.get_names(), max(0, self.epochs - FROZEN_EPOCHS)
        trained, validated = (epochs * int(np.sum(roles == r)) for r in ("train", "validation"))
        encoded = 2 * len(roles) + validated + self.mapped_cell_count
        encoder = ENCODER_BUILDERS["patch"](*EncoderSpec.parse(imagery.encoder_name))
        minutes = max(1, round(estimate_training_seconds(encoder, trained, encoded) / 60))
        log.info(
            f"Without a GPU, training and mapping will take about {minutes // 60} h "
            f"{minutes % 60} min, less what is cached. An interrupted run resumes."
        )


def _get_common_vector_size(features: FeatureSet) -> int:
    if others := [name for name in features.sources if name not in ("imagery", "photos")]:
        raise InputError(
            f"The paper's model takes imagery and photos alone, but the dataset has "
            f"{format_list(others)}. Remove that from the dataset, or omit --recipe paper."
        )
    sizes = {name: cube.vector_size for name, cube in features.cubes.items()}
    if len(set(sizes.values())) > 1:
        raise InputError(
            f"The paper's model adds the two branches, but the imagery's encoder gives "
            f"{sizes['imagery']} features and the photos' {sizes['photos']}. Use ResNet-50 for "
            "both."
        )
    return next(iter(sizes.values()))


def _replace_encoder(
    features: FeatureSet, source: ImagerySource, graph: bytes, context: ExecutionContext
) -> FeatureSet:
    return features.replace_source(replace(source, encoder=store_graph(graph, context)), context)
