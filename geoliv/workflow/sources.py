"""Construction of the feature sources from a dataset's inputs."""

from collections.abc import Iterable

from geoliv.config import PhotosSpec
from geoliv.core.errors import InputError
from geoliv.encoders.loading import load_encoder
from geoliv.encoders.onnx_model import OnnxModel
from geoliv.estimators.persistence import Model
from geoliv.estimators.training_config import RECIPES, TrainingConfig
from geoliv.execution.context import ExecutionContext
from geoliv.features.imagery.mosaic import Mosaic
from geoliv.features.imagery.source import ImagerySource
from geoliv.features.photos.listing import locate_photos
from geoliv.features.photos.selection import PhotoSelection, select_photos
from geoliv.features.photos.source import PhotoSource
from geoliv.features.source import FeatureSource
from geoliv.workflow.dataset import LocalDataset
from geoliv.workflow.file_sources import FILE_SOURCES, SOURCE_KEYS
from geoliv.workflow.input_loading import Inputs


def list_source_names(dataset: LocalDataset) -> list[str]:
    """Return the names of the feature sources that ``dataset`` provides, in column order."""
    names = [name for name in SOURCE_KEYS if getattr(dataset.config, name)]
    return names + [source.name for source in dataset.custom_sources]


def build_sources(
    inputs: Inputs, training: TrainingConfig, context: ExecutionContext
) -> list[FeatureSource]:
    """Return a source for each input, with pretrained encoders, and then the user's sources."""
    sources: list[FeatureSource] = []
    if inputs.mosaic:
        sources.append(build_imagery_source(inputs, training, context))
    elif training.encoder or training.fine_tune:
        remedy = ", or omit --encoder and --fine-tune, which apply to imagery"
        raise inputs.dataset.build_missing_key_error("imagery", remedy)
    if spec := inputs.dataset.config.photos:
        sources.append(build_photo_source(inputs, spec, training, context))
    return [*sources, *inputs.file_sources.values(), *inputs.dataset.custom_sources]


def build_imagery_source(
    inputs: Inputs, training: TrainingConfig, context: ExecutionContext
) -> ImagerySource:
    """Return the imagery of ``inputs`` with the encoder that ``training`` selects."""
    mosaic = inputs.require_mosaic()
    encoder = load_encoder(training.imagery_encoder_kind, training.encoder, context)
    return ImagerySource(mosaic, encoder, training.encoder)


def build_photo_source(
    inputs: Inputs, spec: PhotosSpec, training: TrainingConfig, context: ExecutionContext
) -> PhotoSource:
    """Return the photos of ``spec``, filtered, with the encoder that it selects."""
    selection = select_dataset_photos(inputs, spec, context)
    encoder = load_encoder(RECIPES[training.recipe].photo_encoder, spec.encoder, context)
    return PhotoSource(selection, encoder, spec.encoder)


def select_dataset_photos(
    inputs: Inputs,
    spec: PhotosSpec,
    context: ExecutionContext,
    scene_classifier: OnnxModel | None = None,
) -> PhotoSelection:
    """Apply `select_photos` to ``spec``, with the area and buildings of ``inputs``."""
    photos, own_spec = inputs.files.photos, inputs.dataset.config.photos
    if own_spec is None or spec.model_copy(update={"filter": own_spec.filter}) != own_spec:
        photos = locate_photos(spec, inputs.files.table_crs, context.map)
    grid, cells = inputs.grid, inputs.kept_cells
    return select_photos(photos, spec, grid, cells, context, scene_classifier, inputs.buildings)


def restore_sources(
    inputs: Inputs,
    model: Model,
    context: ExecutionContext,
    selection: PhotoSelection | None = None,
) -> list[FeatureSource]:
    """Return the sources that ``model`` takes, with its own encoders and photo filters.

    A source that the dataset lacks is empty. ``selection`` reuses the photos of the training.
    """
    validate_model_sources(inputs.dataset, model)
    sources = {source.name: source for source in inputs.dataset.custom_sources}
    if encoder := model.encoders.get("aerial"):
        mosaic = inputs.mosaic or Mosaic(inputs.grid, (), ())
        sources[ImagerySource.name] = ImagerySource(mosaic, encoder)
    if encoder := model.encoders.get("ground"):
        if selection is None and (spec := inputs.dataset.config.photos):
            spec = spec.model_copy(update={"filter": model.card.photo_filter})
            selection = select_dataset_photos(inputs, spec, context, model.encoders.get("scenes"))
        sources[PhotoSource.name] = PhotoSource(selection, encoder)
    for name in FILE_SOURCES.keys() & model.source_names:
        state, source = model.card.source_states.get(name), inputs.file_sources.get(name)
        source_class = FILE_SOURCES[name].source_class
        sources[name] = source.restore(state) if source else source_class.build_empty(state)
    return [sources[name] for name in model.source_names]


def validate_model_sources(dataset: LocalDataset, model: Model) -> None:
    """Raise `InputError` if ``dataset`` lacks a source that ``model`` can't predict without."""
    available = list_source_names(dataset)
    missing = [name for name in model.source_names if name not in available]
    if custom := [name for name in missing if name not in SOURCE_KEYS]:
        raise InputError(
            f"The model was trained with the feature source {custom[0]!r}. Pass it in `sources=` "
            "to geoliv.predict_grid."
        )
    if missing and (len(missing) == len(model.source_names) or model.requires_all_sources):
        raise dataset.build_missing_key_error(missing[0], ": the model needs that")


def find_photo_selection(sources: Iterable[FeatureSource]) -> PhotoSelection | None:
    """Return the photos of the photo source among ``sources``, if there is one."""
    return next((source.selection for source in sources if isinstance(source, PhotoSource)), None)
