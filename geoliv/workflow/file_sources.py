"""The table of the catalog sections that are a `FileSource`."""

from collections.abc import Callable
from typing import NamedTuple

from pyproj import CRS

from geoliv.estimators.persistence import Model
from geoliv.execution.context import ExecutionContext
from geoliv.features.buildings.file import BuildingFile
from geoliv.features.buildings.source import BuildingSource
from geoliv.features.covariates.source import CovariateFiles, CovariateSource
from geoliv.features.file_source import FileSource, OpenedFile
from geoliv.workflow.dataset import LocalDataset


class FileSourceType(NamedTuple):
    """The class of a source, and the function that opens its catalog section."""

    source_class: type[FileSource]
    open: Callable[[LocalDataset, CRS | None, Model | None, ExecutionContext], OpenedFile]
    """Takes the dataset, the default CRS of a table's coordinates, and any saved model."""


def _open_buildings(
    dataset: LocalDataset, table_crs: CRS | None, model: Model | None, context: ExecutionContext
) -> OpenedFile:
    spec, scores = dataset.config.buildings, dataset.config.scores
    assert spec is not None
    imagery_year = dataset.get_provenance("imagery").get("year") if model else None
    as_of = spec.as_of or imagery_year or (scores.year if scores else None)
    return BuildingFile.open(spec.model_copy(update={"as_of": as_of}), context.cache)


def _open_covariates(
    dataset: LocalDataset, table_crs: CRS | None, model: Model | None, context: ExecutionContext
) -> OpenedFile:
    return CovariateFiles.open(dataset.config.covariates, table_crs, context.cache)


FILE_SOURCES = {
    "buildings": FileSourceType(BuildingSource, _open_buildings),
    "covariates": FileSourceType(CovariateSource, _open_covariates),
}
"""By catalog key, which is the source's name too, in column order."""

SOURCE_KEYS = "imagery", "photos", *FILE_SOURCES
"""The catalog keys that are feature sources, in column order."""
