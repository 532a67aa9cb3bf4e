"""The saved model: ONNX graphs, applicability examples and a JSON card."""

import hashlib
import io
import shutil
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import BaseModel, Field, PositiveInt
from pyproj import CRS

from geoliv.config import CrsName, Filter
from geoliv.config.options import Recipe
from geoliv.config.scores import ScoreMeaning
from geoliv.config.services import Series
from geoliv.core.grid import Array, Grid
from geoliv.encoders.onnx_model import OnnxModel
from geoliv.estimators.head import Predictor
from geoliv.estimators.model_directory import (
    CARD_NAME,
    read_card,
    translate_load_errors,
    verify_files,
    write_card,
)
from geoliv.estimators.training_config import RECIPES
from geoliv.estimators.training_region import TrainingRegion, compute_training_region
from geoliv.evaluation.applicability import Applicability
from geoliv.evaluation.intervals import Intervals
from geoliv.execution.cache import Cache, compute_cache_key
from geoliv.execution.context import ExecutionContext
from geoliv.execution.device import resolve_device
from geoliv.features.built_up import BuiltUpRule
from geoliv.features.matrix import FeatureMatrix

FORMAT = 2

_STORED_NAMES = {"imagery": "aerial", "photos": "ground"}
"""The stem of a source's encoder and the prefix of its examples, where that isn't its name."""


class GraphCard(BaseModel):
    """The origin and the digest of the graph in ``<stem>.onnx``."""

    name: str
    sha256: str


class LinearCalibration(BaseModel):
    """The correction ``intercept + slope * prediction``, fitted to ``n`` local scores."""

    n: int
    intercept: float
    slope: float


class Card(BaseModel):
    """The content of ``card.json``. Format 1 lacks the fields that have a default."""

    format: int = FORMAT
    geoliv: str
    run_id: str
    dataset: str
    synthetic: bool
    recipe: Recipe
    inputs: tuple[str, ...] = ()
    """The names of the feature sources, in column order. Format 1 implies them by its graphs."""
    source_states: dict[str, Any] = {}
    """The `FeatureSource.get_state` of each source that has one."""
    photo_filter: tuple[Filter, ...]
    column: str | None
    year: int | None
    imagery_year: int | None
    imagery_series: Series | None
    sources: tuple[dict[str, Any], ...]
    """The provenance of each fetched input."""
    crs: CrsName
    cell: PositiveInt
    graphs: dict[Annotated[str, Field(pattern=r"^\w+$")], GraphCard]
    """By file stem: ``head``, and the encoders ``aerial``, ``ground`` and ``scenes``."""
    examples_sha256: str
    intervals: Intervals
    evaluation: dict[str, Any]
    meaning: ScoreMeaning = ScoreMeaning()
    built_up_rules: tuple[BuiltUpRule, ...] = ()
    """If there are any, only the cells that they accept are mapped."""
    training_region: TrainingRegion = ()
    calibration: LinearCalibration | None = None
    additional_targets: tuple[Card, ...] = ()
    """The other targets' cards. Their files are ``head_<n>.onnx`` and ``examples_<n>.npz``."""


@dataclass(frozen=True)
class Model:
    """The model of one target. It refers to its files by path, so it is cheap to pickle."""

    card: Card
    encoders: dict[str, OnnxModel]
    """By file stem."""
    head: Predictor
    examples_path: Path

    @property
    def grid(self) -> Grid:
        """The grid that it was trained on."""
        return Grid(CRS(self.card.crs), self.card.cell)

    @property
    def source_names(self) -> tuple[str, ...]:
        """The names of the feature sources that it takes, in column order."""
        implied = (name for name, stem in _STORED_NAMES.items() if stem in self.encoders)
        return self.card.inputs or tuple(implied)

    @property
    def requires_all_sources(self) -> bool:
        """Whether it can't predict a cell that lacks any of its sources."""
        return RECIPES[self.card.recipe].requires_all_sources

    @property
    def is_saveable(self) -> bool:
        """Whether its head is an ONNX graph."""
        return isinstance(self.head, OnnxModel)

    @property
    def applicability(self) -> dict[str, Applicability]:
        """The area of applicability of each source that has one."""
        return _read_examples(self.examples_path, self.card.examples_sha256, self.source_names)

    def predict(self, features: Array) -> Array:
        """Return the head's score for each row of float32 ``features``."""
        scores = np.ravel(self.head(features)).astype(np.float32)
        if correction := self.card.calibration:
            limits = self.card.intervals.lowest, self.card.intervals.highest
            return np.clip(correction.intercept + correction.slope * scores, *limits)
        return scores

    def compute_cache_key(self) -> str:
        """Return a key of all that its predictions depend on. It is random without a graph."""
        head_key = self.head.cache_key if isinstance(self.head, OnnxModel) else uuid.uuid4().hex
        fields = {"recipe", "examples_sha256", "calibration", "intervals", "built_up_rules"}
        return compute_cache_key(head_key, self.card.model_dump_json(include=fields))

    def compute_dissimilarity(self, features: FeatureMatrix) -> Array:
        """Return each row's largest dissimilarity over the sources. Above 1 it is unfamiliar."""
        values = [area(features[name]) for name, area in self.applicability.items()]
        return np.asarray(np.fmax.reduce(values))


def save_models(models: Sequence[Model], directory: Path) -> None:
    """Create ``directory``, and write ``models`` into it.

    They must share their encoders, and each must be `Model.is_saveable`.
    """
    directory.mkdir()
    for stem, encoder in models[0].encoders.items():
        shutil.copyfile(encoder.path, directory / f"{stem}.onnx")
    cards = []
    for index, model in enumerate(models):
        assert isinstance(model.head, OnnxModel)
        head_name, examples_name = _get_target_file_names(index)
        shutil.copyfile(model.head.path, directory / head_name)
        # Packed again, because the file of format 1 holds known scores and their cells.
        examples = pack_examples(model.applicability)
        (directory / examples_name).write_bytes(examples)
        fields = {"format": FORMAT, "examples_sha256": hashlib.sha256(examples).hexdigest()}
        cards.append(model.card.model_copy(update=fields | {"inputs": model.source_names}))
    write_card(directory, cards[0].model_copy(update={"additional_targets": tuple(cards[1:])}))


def load_models(directory: Path, device: str = "cpu") -> tuple[Model, ...]:
    """Open a model directory, or the output directory that contains it, for each of its targets.

    Parameters
    ----------
    device
        Where the graphs run: ``auto``, ``cpu`` or ``cuda``.

    Raises
    ------
    InputError
        If a file is missing or fails its checksum, or the format is newer than `FORMAT`.
    """
    directory, device = directory.absolute(), resolve_device(device, "ONNX Runtime")
    if (directory / "model" / CARD_NAME).exists():
        directory /= "model"
    with translate_load_errors(directory, "geoliv model", "predict-grid"):
        first = read_card(directory, Card, FORMAT)
        encoders = {
            stem: OnnxModel(directory / f"{stem}.onnx", entry.sha256, device)
            for stem, entry in first.graphs.items()
            if stem != "head"
        }
        verify_files(directory, {graph.path.name: graph.digest for graph in encoders.values()})
        required = {_STORED_NAMES[name] for name in first.inputs if name in _STORED_NAMES}
        if (
            "head" not in first.graphs
            or not (first.inputs or encoders)
            or required - encoders.keys()
        ):
            raise ValueError("its card lacks a graph")
        models = []
        for index, card in enumerate([first, *first.additional_targets]):
            head_name, examples_name = _get_target_file_names(index)
            head = OnnxModel(directory / head_name, card.graphs["head"].sha256, device)
            verify_files(directory, {head_name: head.digest, examples_name: card.examples_sha256})
            card = card.model_copy(update={"additional_targets": ()})
            models.append(_migrate(Model(card, encoders, head, directory / examples_name)))
    return tuple(models)


def _get_target_file_names(index: int) -> tuple[str, str]:
    suffix = f"_{index}" if index else ""
    return f"head{suffix}.onnx", f"examples{suffix}.npz"


def _migrate(model: Model) -> Model:
    """Derive the training region of format 1 from the cells that its examples list."""
    if model.card.format > 1:
        return model
    labels = np.vstack([area.labels[:, :2] for area in model.applicability.values()])
    region = compute_training_region(pd.DataFrame(labels, columns=["col", "row"]))
    return replace(model, card=model.card.model_copy(update={"training_region": region}))


def store_bytes(content: bytes, suffix: str, cache: Cache) -> Path:
    """Put one file of a model in ``cache``, and return its path."""
    key = compute_cache_key(np.frombuffer(content, np.uint8))
    return cache.ensure_file("graphs", key, suffix, lambda path: path.write_bytes(content))


def store_graph(content: bytes, context: ExecutionContext) -> OnnxModel:
    """Put a serialised ONNX graph in the cache, and return it."""
    path = store_bytes(content, ".onnx", context.cache)
    device = resolve_device(context.device, "ONNX Runtime")
    return OnnxModel(path, context.cache.hash_file(path), device)


def pack_examples(applicability: Mapping[str, Applicability]) -> bytes:
    """Serialise each source's applicability, with nothing that identifies a training cell."""
    arrays: dict[str, Any] = {}
    for name, area in applicability.items():
        # Sorting by value removes the spatial order of the rows.
        anonymous = replace(area, examples=np.unique(area.examples, axis=0), labels=np.empty(0))
        arrays |= anonymous.to_arrays(f"{_STORED_NAMES.get(name, name)}_")
    np.savez(content := io.BytesIO(), **arrays)
    return content.getvalue()


@lru_cache(maxsize=8)
def _read_examples(path: Path, digest: str, names: tuple[str, ...]) -> dict[str, Applicability]:
    prefixes = {name: f"{_STORED_NAMES.get(name, name)}_" for name in names}
    with np.load(path) as arrays:
        return {
            name: Applicability.from_arrays(arrays, prefix)
            for name, prefix in prefixes.items()
            if f"{prefix}centre" in arrays
        }
