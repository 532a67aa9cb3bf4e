"""Fitting of a perception model by either recipe. Only the steps that need torch import it."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

import geoliv
from geoliv.core.errors import InputError
from geoliv.core.grid import Array
from geoliv.encoders.loading import EncoderSpec, format_encoder_name, is_onnx_file, load_encoder
from geoliv.encoders.onnx_model import OnnxModel
from geoliv.execution.cache import compute_cache_key
from geoliv.execution.context import ExecutionContext
from geoliv.features.photos.sift import MIN_DESCRIPTORS
from geoliv.features.photos.views import render_view
from geoliv.perception.calibration import calibrate_on_photos
from geoliv.perception.cross_validation import MIN_TRAINING_SIZE
from geoliv.perception.heads import LinearScorer, PerceptionHead
from geoliv.perception.inputs import JudgedPhotos, log_exclusions
from geoliv.perception.linear_fitting import fit_linear_scorer
from geoliv.perception.model import PerceptionCard, PerceptionModel
from geoliv.perception.options import PerceptionOptions
from geoliv.perception.photo_collection import PhotoCollection, build_photo_collection
from geoliv.perception.ratings import Judgements, Ratings, simulate_votes
from geoliv.perception.votes import EQUAL, Votes


@dataclass(frozen=True)
class FitResult:
    """A fitted ``head``, its ``encoder``, and that encoder's ``features`` of each image."""

    head: PerceptionHead
    encoder: OnnxModel
    features: Array
    losses: pd.DataFrame | None = None
    """The paper recipe's loss curves."""
    test_metrics: dict[str, Any] | None = None
    """The paper recipe's metrics on its test split."""


@dataclass(frozen=True)
class ModelFitter:
    """Fits the recipe in ``options`` to any subset of the ``judgements`` on a ``collection``."""

    collection: PhotoCollection
    judgements: Judgements
    options: PerceptionOptions
    context: ExecutionContext
    temporary_directory: Path
    """Receives the fine-tuned encoder."""

    @classmethod
    def from_photos(
        cls,
        judged: JudgedPhotos,
        options: PerceptionOptions,
        context: ExecutionContext,
        temporary_directory: Path,
        test_mask: Array | None = None,
    ) -> Self:
        """Decode the photos of ``judged`` that have judgements or are in ``test_mask``.

        Raises
        ------
        InputError
            If ``options`` conflict, or the usable judgements are too few or all equal.
        """
        _validate_recipe(options)
        photo_mask = (judged.judgements.count_by_photo() > 0) | (
            False if test_mask is None else test_mask
        )
        min_descriptors = _resolve_min_descriptors(options)
        collection = build_photo_collection(judged.photos, min_descriptors, context, photo_mask)
        judgements = collection.reindex_judgements(judged.judgements)
        kind = "ratings" if options.rating else "votes"
        excluded_count = len(judged.judgements) - len(judgements)
        log_exclusions(kind, {"on unusable photos or on copies of one image": excluded_count})
        if len(judgements) < MIN_TRAINING_SIZE:
            raise InputError(
                f"{len(judgements)} usable {kind} are too few to train on. Collect at least "
                f"{MIN_TRAINING_SIZE}; a useful model needs hundreds."
            )
        if isinstance(judgements, Ratings) and np.nanstd(judgements.values) < 1e-12:
            raise InputError(
                f"Column {options.rating!r} has one distinct value in {len(judgements):,} photos; "
                "at least 2 are required. Select another column with --rating."
            )
        if isinstance(judgements, Votes) and np.all(judgements.code == EQUAL):
            raise InputError(
                f"All {len(judgements):,} usable votes are ties. Check the column winner, or "
                "collect more votes."
            )
        return cls(collection, judgements, options, context, temporary_directory)

    def fit(self, judgements: Judgements, reserve_test_split: bool = False) -> FitResult:
        """Fit to ``judgements``. With ``reserve_test_split``, the paper recipe tests on 28%."""
        judgements = self._simulate_if_requested(judgements)
        if isinstance(judgements, Votes) and self._is_paper_recipe:
            return self._fit_paper_recipe(judgements, reserve_test_split)
        head = fit_linear_scorer(self._pretrained_features, judgements)
        if self.options.fine_tune:
            return self._fine_tune(head, judgements)
        return FitResult(head, self._pretrained_encoder, self._pretrained_features)

    def build_model(self, result: FitResult, question: str | None) -> PerceptionModel:
        """Calibrate ``result``, which was fitted to all judgements on ``question``, as a model."""
        options = self.options
        calibration = calibrate_on_photos(
            self._simulate_if_requested(self.judgements),
            result.features,
            self.collection.coordinates,
            self._fit_predict_pretrained,
            self._is_paper_recipe,
            self.context,
        )
        target_kind = "simulated votes" if options.simulate_votes else "votes"
        if options.rating and not options.simulate_votes:
            target_kind, scale = "ratings", f"predicted rating ({options.rating})"
        elif self._is_paper_recipe:
            scale = "% positive in synthetic votes; holds within this zone only"
        else:
            scale = "% of votes won against an average training photo"
        encoder_name = options.encoder or ("vgg19" if self._is_paper_recipe else None)
        card = PerceptionCard.model_validate(
            {
                "geoliv": geoliv.__version__,
                "recipe": options.recipe,
                "question": question,
                "learned_from": target_kind,
                "n_examples": len(self.judgements) * (options.simulate_votes or 2) // 2,
                "n_photos": int(np.count_nonzero(self.judgements.count_by_photo())),
                "encoder": format_encoder_name(encoder_name),
                "fine_tuned_epochs": options.fine_tune,
                "min_descriptors": _resolve_min_descriptors(options),
                "scale": scale,
                "test": result.test_metrics,
                "intervals": calibration.intervals,
                "calibration": calibration.metrics,
            }
        )
        return PerceptionModel(card, result.encoder, result.head, calibration.applicability)

    @property
    def _is_paper_recipe(self) -> bool:
        return self.options.recipe == "paper"

    @cached_property
    def _pretrained_encoder(self) -> OnnxModel:
        name, cache = self.options.encoder, self.context.cache
        spec = EncoderSpec.parse(name)
        if self._is_paper_recipe and spec.network == "default" and not is_onnx_file(name):
            from geoliv.perception.pair_network import VGG19, load_vgg19_encoder

            def export_encoder(path: Path) -> None:
                load_vgg19_encoder(spec.weights).export(path)

            key = compute_cache_key(VGG19, spec.compute_cache_key(cache))
            name = str(cache.ensure_file("encoders", key, ".onnx", export_encoder))
        return load_encoder("photo", name, self.context)

    @cached_property
    def _pretrained_features(self) -> Array:
        return self.collection.extract_features(self._pretrained_encoder, self.context)

    def _simulate_if_requested(self, judgements: Judgements) -> Judgements:
        if isinstance(judgements, Ratings) and (votes_per_photo := self.options.simulate_votes):
            return simulate_votes(judgements, votes_per_photo, np.random.default_rng(0))
        return judgements

    def _fit_predict_pretrained(self, judgements: Judgements) -> Array:
        """Score every image for calibration, without the fine-tuned encoder, which saw them all."""
        features, coordinates = self._pretrained_features, self.collection.coordinates
        if isinstance(judgements, Votes) and self._is_paper_recipe:
            classifier = self._fit_paper_recipe(judgements, reserve_test_split=False).head
            return classifier.predict_scores(features, coordinates)
        head = fit_linear_scorer(features, judgements)
        if isinstance(judgements, Votes):
            return head.predict_linear(features)
        return head.predict_scores(features, coordinates)

    def _fit_paper_recipe(self, votes: Votes, reserve_test_split: bool) -> FitResult:
        from geoliv.perception import pair_network

        encoder, features = self._pretrained_encoder, self._pretrained_features
        proportions = pair_network.SPLIT_PERCENTAGES[: 3 if reserve_test_split else 2]
        subsets = pair_network.split_votes(votes, proportions)
        classifier, losses = pair_network.fit_pair_classifier(
            features, subsets[0], subsets[1], self.context
        )
        if not reserve_test_split:
            return FitResult(classifier, encoder, features)
        confusion = pair_network.compute_confusion_matrix(classifier, features, subsets[2])
        test_metrics = {
            "accuracy": float(np.trace(confusion) / np.sum(confusion)),
            "confusion": confusion,
            "split": [len(subset) for subset in subsets],
        }
        return FitResult(classifier, encoder, features, losses, test_metrics)

    def _fine_tune(self, initial_head: LinearScorer, judgements: Judgements) -> FitResult:
        from geoliv.encoders.networks import build_photo_encoder
        from geoliv.perception.fine_tuning import fine_tune_encoder

        network = build_photo_encoder(*EncoderSpec.parse(self.options.encoder))
        first_views = self.collection.views[~self.collection.views.index.duplicated()]

        def read_pixels(image_index: int) -> Array:
            view = first_views.loc[image_index]
            return render_view(view["thumbnail_path"], view["direction"], network.shape[::-1])

        head = fine_tune_encoder(
            network, initial_head, read_pixels, judgements, self.options.fine_tune, self.context
        )
        network.export(path := self.temporary_directory / "tuned.onnx")
        encoder = load_encoder("photo", str(path), self.context)
        features = self.collection.extract_features(encoder, self.context)
        # Votes don't constrain the mean score, on which the percentages depend, so it is restored.
        is_judged = judgements.count_by_photo() > 0
        initial_mean = initial_head.predict_linear(self._pretrained_features[is_judged]).mean()
        drift = head.predict_linear(features[is_judged]).mean() - initial_mean
        return FitResult(replace(head, bias=float(head.bias - drift)), encoder, features)


def _resolve_min_descriptors(options: PerceptionOptions) -> int:
    default = MIN_DESCRIPTORS if options.recipe == "paper" else 0
    return default if options.min_descriptors is None else options.min_descriptors


def _validate_recipe(options: PerceptionOptions) -> None:
    is_paper_recipe = options.recipe == "paper"
    if options.simulate_votes and not options.rating:
        raise InputError("Votes are simulated from ratings. Name their column with --rating.")
    if is_paper_recipe and options.rating and not options.simulate_votes:
        raise InputError(
            "The paper recipe trains on votes only. Use the default recipe, or add "
            "--simulate-votes 6."
        )
    if options.fine_tune and is_paper_recipe:
        raise InputError("The paper recipe keeps its encoder frozen. Omit --fine-tune.")
    if options.fine_tune and is_onnx_file(options.encoder):
        raise InputError("An ONNX graph can't be fine-tuned. Give --encoder a timm model's name.")
