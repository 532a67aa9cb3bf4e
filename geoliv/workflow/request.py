"""Resolution of a public function's arguments into a `Request` and an `ExecutionContext`."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from geoliv.config import DEFAULT_CATALOG, CatalogEntry, read_dataset
from geoliv.config.catalog import validate_section
from geoliv.config.options import DatasetOptions
from geoliv.config.scores import ScoreColumns
from geoliv.config.services import BuildingsService, Municipality, ScoresService, Service
from geoliv.core.errors import InputError, suggest_match
from geoliv.estimators.persistence import Model, load_models
from geoliv.estimators.training_config import TrainingConfig
from geoliv.execution.cache import Cache, compute_cache_key
from geoliv.execution.context import ExecutionContext
from geoliv.features.source import FeatureSource
from geoliv.outputs.output_directory import recover_output_directory
from geoliv.spatial.staging import stage_dataset
from geoliv.spatial.tables import normalise_column_name
from geoliv.workflow.dataset import LocalDataset
from geoliv.workflow.file_sources import SOURCE_KEYS

log = logging.getLogger(__name__)

type DatasetLike = str | Mapping[str, Any] | None
"""The name of a dataset in the catalog, a dict of catalog keys, or None for the default."""

_DUTCH_OPEN_DATA = {
    "imagery": {"service": "pdok"},
    "buildings": {"service": "bag"},
    "scores": {"service": "leefbaarometer"},
}


@dataclass(frozen=True)
class Request:
    """What a command was asked to do. It holds configuration only."""

    dataset: LocalDataset
    mapped_dataset: LocalDataset
    """``dataset``, or with ``--year`` its copy with that year's imagery and buildings."""
    models: tuple[Model, ...]
    """The saved model of each target; empty for a run that trains."""
    training: TrainingConfig
    calibrate: bool
    catalog: Path | None = None
    """The absolute path of the dataset's catalog; None for a dict or the built-in Dutch dataset."""
    selected_column: str | None = None
    """The option ``column``."""

    @property
    def model(self) -> Model | None:
        """The first saved model, whose grid and feature sources all the others share."""
        return self.models[0] if self.models else None

    @property
    def columns(self) -> tuple[str | None, ...]:
        """The column of each target."""
        if self.models:
            return tuple(model.card.column for model in self.models)
        return scores.columns if (scores := self.dataset.config.scores) else (None,)


def resolve_request(
    dataset: DatasetLike,
    arguments: Mapping[str, Any],
    model: str | Path | None = None,
    *,
    offline: bool = False,
    tests_model: bool = False,
    overrides: Mapping[str, Any] | None = None,
) -> tuple[Request, ExecutionContext]:
    """Validate the arguments, load any saved model, and fetch the inputs that are services.

    Parameters
    ----------
    dataset, arguments, model
        Those of the public function; ``arguments`` are the fields of `DatasetOptions`.
    tests_model
        Whether to fetch scores from a service although there is a saved model.
    offline
        Whether to raise `NotFetchedError` instead of downloading.
    overrides
        Catalog keys that replace the dataset's. They may hold objects in memory.
    """
    options = DatasetOptions.parse(arguments)
    context = ExecutionContext.from_options(options)
    models = _load_saved_models(Path(model).expanduser(), context.device) if model else ()
    if models and options.column:
        models = (models[_find_column(options.column, [m.card.column for m in models])],)
    saved = models[0] if models else None
    training = TrainingConfig.from_options(options, saved.card.recipe if saved else None)
    name, entry, catalog = _select_entry(dataset, options, context.cache)
    if training.recipe == "paper" and (entry.buildings or entry.covariates):
        log.info("The paper recipe takes imagery and photos only, so other inputs are unused.")
        entry = entry.model_copy(update={"buildings": None, "covariates": ()})
    if overrides:
        replacement = _parse_entry(stage_dataset(overrides, context.cache))
        sections = {key: getattr(replacement, key) for key in overrides}
        # Other scores don't have the fold column of the dataset's own.
        split = entry.split.model_copy(update={"column": None} if "scores" in sections else {})
        entry = entry.model_copy(update={"split": split} | sections)
    if not saved and entry.scores:
        entry = entry.model_copy(update={"scores": _select_scores(entry.scores, options, training)})
    _validate_sources(options.sources, entry, name)
    if models:
        entry = _select_model_services(entry, models, options.calibrate or tests_model)
    if options.year:
        _validate_year_option(entry, name)
        name += f"-{options.year}"

    local = mapped = LocalDataset(name, entry.files, options.sources)
    if entry.has_services:
        from geoliv.services.store import DownloadStore
        from geoliv.workflow.fetching import fetch_inputs

        store = DownloadStore(options.downloads.expanduser().absolute(), offline, context)
        local, mapped = fetch_inputs(local, entry, saved, options.year, store, context)
    if options.year and (buildings := mapped.config.buildings):
        buildings = buildings.model_copy(update={"as_of": options.year})
        mapped = mapped.replace_inputs(buildings=buildings)
        local = mapped if saved else local
    return Request(
        local, mapped, models, training, options.calibrate, catalog, options.column
    ), context


def read_entry(
    dataset: DatasetLike, options: DatasetOptions, cache: Cache
) -> tuple[str, CatalogEntry]:
    """Return the name and the catalog entry that ``dataset`` and the option ``area`` select."""
    return _select_entry(dataset, options, cache)[:2]


def _select_entry(
    dataset: DatasetLike, options: DatasetOptions, cache: Cache
) -> tuple[str, CatalogEntry, Path | None]:
    """Return the result of `read_entry`, and the absolute path of the entry's catalog."""
    catalog, area = (options.catalog or Path(DEFAULT_CATALOG)).expanduser(), options.area
    if isinstance(dataset, Mapping):
        keys = stage_dataset(dataset, cache)
        name = str(keys.pop("name", None) or f"dataset-{compute_cache_key(keys)[:8]}")
        entry, path = _parse_entry(keys), None
    elif not (dataset is None or isinstance(dataset, str)):
        raise InputError(
            f"dataset is a {type(dataset).__name__}. Give the name of a dataset in the catalog, or "
            "a dict such as {'imagery': array, 'scores': {'data': frame, 'column': 'won'}}."
        )
    elif area and not dataset and catalog == Path(DEFAULT_CATALOG) and not catalog.exists():
        return area, _build_dutch_entry(area), None
    else:
        (name, entry), path = read_dataset(catalog, dataset), catalog.absolute()
    if not area:
        return name, entry, path
    # Files cover one area, so only a default dataset that fetches its inputs can be relocated.
    if not (dataset or isinstance(entry.imagery or entry.buildings, Service)):
        return area, _build_dutch_entry(area), None
    settings = dict(entry.area) if isinstance(entry.area, Municipality) else {}
    municipality = Municipality.model_validate(settings | {"municipality": area})
    return f"{name}-{area}", entry.model_copy(update={"area": municipality}), path


def _find_column(column: str, columns: Sequence[str | None]) -> int:
    names = [normalise_column_name(name) for name in columns]
    if normalise_column_name(column) not in names:
        raise InputError(f"--column {column!r} is not a target. {suggest_match(column, names)}")
    return names.index(normalise_column_name(column))


def _select_scores(
    scores: ScoreColumns, options: DatasetOptions, training: TrainingConfig
) -> ScoreColumns:
    """Apply ``--column`` to the catalog's ``scores`` section."""
    if options.column and isinstance(scores, ScoresService) and scores.has_default_column:
        return _replace_columns(scores, [options.column])
    if options.column:
        return scores.select_column(scores.columns[_find_column(options.column, scores.columns)])
    if training.epochs and scores.additional_columns:
        raise InputError(
            f"The paper recipe and --fine-tune train a network for one target, and `column:` lists "
            f"{len(scores.columns)}. Pick one with --column."
        )
    return scores


def _replace_columns(scores: ScoresService, columns: Sequence[str | None]) -> ScoresService:
    keys = scores.model_dump(exclude_unset=True) | {"column": list(columns)}
    return validate_section(ScoresService, keys, Path("The command line"), ("scores",))


def _select_model_services(
    entry: CatalogEntry, models: Sequence[Model], needs_scores: bool
) -> CatalogEntry:
    """Return ``entry`` without the services that a run with the saved ``models`` doesn't need."""
    model, sections = models[0], dict[str, Any]()
    for key, _ in entry.services:
        if key in SOURCE_KEYS and key not in model.source_names:
            sections[key] = CatalogEntry.model_fields[key].default
    if isinstance(entry.buildings, BuildingsService) and "buildings" not in sections:
        state = model.card.source_states.get("buildings") or {}
        if "height" not in state.get("attributes", ()):
            sections["buildings"] = entry.buildings.model_copy(update={"heights": False})
    if isinstance(entry.scores, ScoresService) and not needs_scores:
        log.info("The scores aren't fetched. `evaluate --model` and --calibrate use them.")
        sections["scores"] = None
    elif isinstance(entry.scores, ScoresService) and entry.scores.has_default_column:
        sections["scores"] = _replace_columns(entry.scores, [m.card.column for m in models])
    if entry.is_dutch and not entry.grid.crs:  # The grid must not depend on which services remain.
        sections["grid"] = entry.grid.model_copy(update={"crs": "EPSG:28992"})
    return entry.model_copy(update=sections)


def _validate_year_option(entry: CatalogEntry, name: str) -> None:
    if entry.imagery:
        has_years = getattr(entry.imagery, "service", None) in ("pdok", "stac")
    elif isinstance(entry.buildings, BuildingsService):
        has_years = entry.buildings.service == "bag"
    else:
        has_years = bool(entry.buildings and entry.buildings.year)
    if not has_years:
        raise InputError(
            f"--year picks a year of PDOK's imagery or STAC imagery, which dataset {name!r} "
            "doesn't use; without imagery, it needs buildings with construction years. For your "
            "own imagery of another year, add a dataset and map it with --model."
        )


def _load_saved_models(directory: Path, device: str) -> tuple[Model, ...]:
    for output_directory in (directory, directory.parent):
        recover_output_directory(output_directory)
    return load_models(directory, device)


def _parse_entry(keys: Mapping[str, Any]) -> CatalogEntry:
    return validate_section(CatalogEntry, dict(keys), Path("The dataset dict"), ())


def _build_dutch_entry(municipality: str) -> CatalogEntry:
    return CatalogEntry.model_validate(_DUTCH_OPEN_DATA | {"area": {"municipality": municipality}})


def _validate_sources(sources: tuple[Any, ...], entry: CatalogEntry, name: str) -> None:
    if not (sources or any(getattr(entry, key) for key in SOURCE_KEYS)):
        keys = ", ".join(f"`{key}:`" for key in SOURCE_KEYS)
        raise InputError(
            f"Dataset {name!r} has no input to predict from. Add at least one of {keys}. "
            "`buildings: {service: overture}` downloads footprints for any `area:` in the world."
        )
    reserved = {*CatalogEntry.model_fields, "aerial", "ground", "all"}
    for source in sources:
        if not isinstance(source, FeatureSource):
            raise InputError(f"sources= takes instances of geoliv.FeatureSource, not {source!r}.")
        if (source_name := getattr(source, "name", "")) in reserved | {""}:
            raise InputError(
                f"Feature source {type(source).__name__} has the name {source_name!r}, which is "
                "empty or in use. Give it a unique `name`."
            )
        reserved.add(source_name)
