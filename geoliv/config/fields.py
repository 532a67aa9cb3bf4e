"""The annotated field types of the catalog, and the base class of its sections."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

import pyproj
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationInfo,
    model_validator,
)

from geoliv.core.errors import format_list, suggest_match
from geoliv.core.grid import Bounds

WEIGHTS_SUFFIXES = (".onnx", ".safetensors", ".pth", ".pt", ".bin", ".tar")


def is_url(location: str) -> bool:
    """Return whether ``location`` is a URL or a GDAL ``/vsi`` path, rather than a local path."""
    return re.match(r"[a-zA-Z][\w+]+://|/vsi", location) is not None


def _resolve_path(path: Any, info: ValidationInfo) -> Any:
    if not isinstance(path, str) or is_url(path):
        return path
    # Forward slashes make a catalog written on Windows portable; Windows accepts them too.
    return str((info.context or Path.cwd()) / Path(path.replace("\\", "/")).expanduser())


def _resolve_weights_path(name: str, info: ValidationInfo) -> str:
    """Resolve the path in an encoder name of the form ``ARCHITECTURE@FILE`` or ``FILE``."""
    architecture, separator, path = name.rpartition("@")
    if separator or path.lower().endswith(WEIGHTS_SUFFIXES):
        return architecture + separator + _resolve_path(path, info)
    return name


def _parse_filter_names(value: Any) -> list[str]:
    tokens = value if isinstance(value, list | tuple) else re.split(r"[+, ]+", str(value))
    return [name for token in tokens if (name := str(token).lower()) != "none"]


def _validate_crs(name: str) -> str:
    try:
        pyproj.CRS(name)
    except pyproj.exceptions.CRSError:
        raise ValueError(f"{name!r} is not a known CRS; use a code such as EPSG:28992") from None
    return name


def _validate_bounds(bounds: Bounds) -> Bounds:
    if not (bounds[0] < bounds[2] and bounds[1] < bounds[3]):
        raise ValueError(f"bounds {list(bounds)} must be in the order west, south, east, north")
    return bounds


File = Annotated[Path, BeforeValidator(_resolve_path)]
Location = Annotated[str, BeforeValidator(_resolve_path)]
Filter = Literal["outdoors", "buildings", "sift"]
Filters = Annotated[tuple[Filter, ...], BeforeValidator(_parse_filter_names)]
EncoderName = Annotated[str, AfterValidator(_resolve_weights_path)]
CrsName = Annotated[str, AfterValidator(_validate_crs)]
Box = Annotated[Bounds, AfterValidator(_validate_bounds)]


class Section(BaseModel):
    """An immutable section of the catalog. Keys are case-insensitive; unknown keys are errors."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _normalise_keys(cls, raw_section: Any) -> Any:
        if isinstance(raw_section, str | list) and "path" in cls.model_fields:
            return {"path": raw_section}
        if not isinstance(raw_section, dict):
            raise ValueError(f"expected keys and values, such as {format_list(cls.model_fields)}")
        raw_section = {
            str(key).lower(): value for key, value in raw_section.items() if value is not None
        }
        for key in raw_section:
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}. {suggest_match(key, cls.model_fields)}")
        return raw_section
