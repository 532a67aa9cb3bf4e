"""Schemas and validation of the YAML catalog and of the public functions' options."""

from geoliv.config.catalog import DEFAULT_CATALOG, read_dataset, replace_fields
from geoliv.config.datasets import CatalogEntry, Dataset
from geoliv.config.fields import WEIGHTS_SUFFIXES, CrsName, Filter, is_url
from geoliv.config.inputs import AreaSpec, GridSpec, ImagerySpec, PhotosSpec, ScoresSpec, SplitSpec

__all__ = [
    "DEFAULT_CATALOG",
    "WEIGHTS_SUFFIXES",
    "AreaSpec",
    "CatalogEntry",
    "CrsName",
    "Dataset",
    "Filter",
    "GridSpec",
    "ImagerySpec",
    "PhotosSpec",
    "ScoresSpec",
    "SplitSpec",
    "is_url",
    "read_dataset",
    "replace_fields",
]
