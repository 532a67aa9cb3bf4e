"""The schema of a dataset, before and after its services are resolved to files."""

import re
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Discriminator, Tag

from geoliv.config.fields import Section
from geoliv.config.inputs import (
    AreaSpec,
    BuildingsSpec,
    CovariateSpec,
    GridSpec,
    ImagerySpec,
    MaskSpec,
    PhotosSpec,
    ScoresSpec,
    SplitSpec,
    ZonesSpec,
    wrap_in_list,
)
from geoliv.config.services import (
    BuildingsService,
    CovariatesService,
    ImageryService,
    Municipality,
    PhotosService,
    ScoresService,
    Service,
)

UNION_TAGS = _FILE_TAG, _SERVICE_TAG = ("as files", "as a service")
"""The tags of the discriminated unions, which pydantic inserts into an error's key path."""


def _select_union_tag(value: Any) -> str:
    keys = {str(key).lower() for key in value} if isinstance(value, dict) else set()
    is_service = isinstance(value, Service) or keys & {"service", "municipality"}
    return _SERVICE_TAG if is_service else _FILE_TAG


def _expand_area_shorthand(value: Any) -> Any:
    """Interpret a list as bounds, and text without separator or suffix as a municipality."""
    if isinstance(value, str) and not re.search(r"[/\\]|\.[a-zA-Z]{3,8}$", value):
        return {"municipality": value}
    return {"bounds": value} if isinstance(value, list) else value


_FILES, _SERVICE, _UNION = Tag(_FILE_TAG), Tag(_SERVICE_TAG), Discriminator(_select_union_tag)

Area = Annotated[
    Annotated[AreaSpec, _FILES] | Annotated[Municipality, _SERVICE],
    _UNION,
    BeforeValidator(_expand_area_shorthand),
]
Imagery = Annotated[Annotated[ImagerySpec, _FILES] | Annotated[ImageryService, _SERVICE], _UNION]
Photos = Annotated[Annotated[PhotosSpec, _FILES] | Annotated[PhotosService, _SERVICE], _UNION]
Scores = Annotated[Annotated[ScoresSpec, _FILES] | Annotated[ScoresService, _SERVICE], _UNION]
Buildings = Annotated[
    Annotated[BuildingsSpec, _FILES] | Annotated[BuildingsService, _SERVICE], _UNION
]
Covariate = Annotated[
    Annotated[CovariateSpec, _FILES] | Annotated[CovariatesService, _SERVICE], _UNION
]
Mask = Annotated[
    Annotated[MaskSpec, _FILES] | Annotated[Literal["none"], _SERVICE],
    Discriminator(lambda value: _SERVICE_TAG if value == "none" else _FILE_TAG),
    BeforeValidator(lambda value: "none" if str(value).lower() in ("none", "false") else value),
]
"""``none`` maps every cell, built-up or not."""


class _DatasetSettings(Section):
    grid: GridSpec = GridSpec()
    mask: Mask | None = None
    zones: ZonesSpec | None = None
    split: SplitSpec = SplitSpec()
    synthetic: bool = False


class Dataset(_DatasetSettings):
    """A dataset whose inputs are files."""

    area: AreaSpec | None = None
    imagery: ImagerySpec | None = None
    photos: PhotosSpec | None = None
    buildings: BuildingsSpec | None = None
    covariates: tuple[CovariateSpec, ...] = ()
    scores: ScoresSpec | None = None


class CatalogEntry(_DatasetSettings):
    """A dataset as the catalog defines it: each input is a file or a service."""

    area: Area | None = None
    imagery: Imagery | None = None
    photos: Photos | None = None
    buildings: Buildings | None = None
    covariates: Annotated[tuple[Covariate, ...], BeforeValidator(wrap_in_list)] = ()
    scores: Scores | None = None

    @property
    def services(self) -> list[tuple[str, Service]]:
        """Each input that is a `Service`, with its catalog key."""
        sections = ((key, spec) for key, value in self for spec in wrap_in_list(value))
        return [(key, spec) for key, spec in sections if isinstance(spec, Service)]

    @property
    def has_services(self) -> bool:
        """Whether any input is a `Service`."""
        return bool(self.services)

    @property
    def is_dutch(self) -> bool:
        """Whether any of its services covers only the Netherlands."""
        return any(spec.is_dutch for _, spec in self.services)

    @property
    def files(self) -> Dataset:
        """The dataset with only its file inputs; each service input is omitted."""
        file_inputs = {key: value for key, value in self if not isinstance(value, Service)}
        file_inputs["covariates"] = tuple(
            spec for spec in self.covariates if not isinstance(spec, Service)
        )
        return Dataset.model_construct(**file_inputs)
