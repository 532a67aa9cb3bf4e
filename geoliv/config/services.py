"""The catalog sections for inputs that are fetched from a service."""

import re
from datetime import date
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt, model_validator

from geoliv.config.fields import CrsName, File, Section
from geoliv.config.inputs import PhotoHandling, wrap_in_list
from geoliv.config.scores import ScoreColumns

Series = Literal["summer", "spring"]

RELEASE_PATTERN = r"^\d{4}-\d\d-\d\d\.\d+$"
"""The form of the name of an Overture release."""

_LOWERCASE = BeforeValidator(lambda value: str(value).lower())
_REQUIRED_KEYS = {
    "pdok": [],
    "wms": ["url", "layer"],
    "wmts": ["url", "layer"],
    "xyz": ["url"],
    "stac": ["url", "collection", "year"],
}
_DUTCH_SERVICES = {"pdok", "leefbaarometer", "amsterdam", "bag", "cbs"}


def _validate_url(url: str) -> str:
    """Require an HTTP URL without literal credentials. The errors omit ``url`` for that reason."""
    if not re.match(r"https?://[^/\s]", url):
        raise ValueError("the URL must start with https:// or http://")
    if re.search(r"://[^/]*:[^/$]*@|[?&][\w-]*(key|token|secret)=(?!\$\{)", url, re.IGNORECASE):
        raise ValueError(
            "the URL contains a credential; move it to an environment variable, and write "
            "${VARIABLE_NAME} in the URL"
        )
    return url


def _parse_date(value: object) -> date:
    try:
        return date.fromisoformat(str(value).removesuffix(" 00:00:00"))
    except ValueError:
        raise ValueError(f"{value} is not a date in the form 2018-12-31") from None


IsoDate = Annotated[date, BeforeValidator(_parse_date)]
_Url = Annotated[str, AfterValidator(_validate_url)]
_ColumnName = Annotated[str, _LOWERCASE, Field(pattern=r"^[a-z0-9_]+$")]


class Service(Section):
    """The settings of every service: its base URL and the number of concurrent requests."""

    url: _Url | None = None
    connections: Annotated[int, Field(ge=1, le=16)] = 4

    @property
    def is_dutch(self) -> bool:
        """Whether it covers only the Netherlands, which makes EPSG:28992 the grid's default CRS."""
        # A municipality has no `service` key, and comes from PDOK.
        return getattr(self, "service", "pdok") in _DUTCH_SERVICES

    def _reject_keys(self, keys_by_service: dict[str, set[str]]) -> None:
        """Raise `ValueError` if a key is set that only another service accepts."""
        for service, keys in keys_by_service.items():
            if service != getattr(self, "service", None) and (used := keys & self.model_fields_set):
                raise ValueError(f"`{min(used)}:` applies only to `service: {service}`")


class Municipality(Service):
    """A Dutch municipality, as ``Delft`` or ``Bergen, Limburg``."""

    municipality: str


class ImageryService(Service):
    """PDOK's aerial photos, or any WMS, WMTS, XYZ or STAC service."""

    service: Annotated[Literal["pdok", "wms", "wmts", "xyz", "stac"], _LOWERCASE]
    year: int | None = None
    series: Annotated[Series, _LOWERCASE] | None = None
    layer: str | None = None
    crs: CrsName | None = None
    max_zoom: Annotated[int, Field(ge=1, le=22)] = 22
    collection: Annotated[str, Field(pattern=r"^\w[\w.:-]*$")] | None = None
    asset: str | None = None
    bands: tuple[PositiveInt, PositiveInt, PositiveInt] = (1, 2, 3)
    licence: str = "not stated"
    credit: str | None = None

    @model_validator(mode="after")
    def _validate_required_keys(self) -> ImageryService:
        if missing_keys := [key for key in _REQUIRED_KEYS[self.service] if not getattr(self, key)]:
            raise ValueError(f"{self.service} needs `{missing_keys[0]}:`")
        self._reject_keys({"stac": {"collection", "asset", "bands"}})
        if self.service == "pdok" and (self.layer or self.crs):
            raise ValueError(
                "pdok accepts `year:` and `series:`; for other layers use `service: wms`"
            )
        return self


class ScoresService(Service, ScoreColumns):
    """The Leefbaarometer's scores, or CBS's statistics, of 100 m cells."""

    service: Annotated[Literal["leefbaarometer", "cbs"], _LOWERCASE]
    column: _ColumnName = "won"
    additional_columns: tuple[_ColumnName, ...] = ()
    year: int | None = None
    route: Annotated[Literal["wfs", "zip"], _LOWERCASE] = "wfs"

    @property
    def has_default_column(self) -> bool:
        """Whether the catalog names no column."""
        return "column" not in self.model_fields_set

    @model_validator(mode="after")
    def _validate_service_keys(self) -> ScoresService:
        self._reject_keys({"leefbaarometer": {"route"}})
        if self.service == "cbs" and self.has_default_column:
            raise ValueError("cbs needs `column:`, such as gemiddelde_woz_waarde_woning")
        return self


class CovariatesService(Service):
    """CBS's statistics of 100 m cells, as predictors."""

    service: Annotated[Literal["cbs"], _LOWERCASE]
    columns: Annotated[tuple[_ColumnName, ...], BeforeValidator(wrap_in_list), Field(min_length=1)]
    year: int | None = None


class BuildingsService(Service):
    """Footprints from the Dutch building register (BAG), or from Overture."""

    service: Annotated[Literal["bag", "overture"], _LOWERCASE]
    heights: bool = True
    """BAG: whether to add the heights and storeys of 3DBAG."""
    heights_url: _Url | None = None
    as_of: int | None = None
    """BAG: as in `BuildingsSpec`."""
    release: Annotated[str, Field(pattern=RELEASE_PATTERN)] | None = None
    """Overture: by default, the latest at the time of the first download."""

    @model_validator(mode="after")
    def _validate_service_keys(self) -> BuildingsService:
        self._reject_keys({"bag": {"heights", "heights_url", "as_of"}, "overture": {"release"}})
        return self


class PhotosService(Service, PhotoHandling):
    """Street photos from a search service."""

    service: Annotated[
        Literal["amsterdam", "panoramax", "mapillary", "flickr", "streetview"], _LOWERCASE
    ]
    since: IsoDate | None = None
    until: IsoDate | None = None
    per_cell: PositiveInt = 4
    all_rights_reserved: bool = False
    """Flickr: whether to include photos without an open licence."""
    permission: bool = False
    """Street View: whether the user has Google's agreement to this use."""
    max_cost: Annotated[float, Field(ge=0)] = 0
    streets: File | None = None
    spacing: Annotated[int, Field(ge=5)] = 50
    headings: Annotated[tuple[int, ...], Field(min_length=1)] | None = None

    @model_validator(mode="after")
    def _validate_permission(self) -> PhotosService:
        if self.service == "streetview" and not self.permission:
            raise ValueError(
                "Google's standard terms forbid downloading Street View for this use. If you "
                "have a separate agreement that allows it, state so with `permission: true`"
            )
        return self
