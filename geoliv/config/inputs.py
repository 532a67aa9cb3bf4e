"""The catalog sections for the grid, the folds and the file inputs."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PositiveInt, model_validator

from geoliv.config.fields import Box, CrsName, EncoderName, File, Filters, Location, Section
from geoliv.config.scores import ScoreColumns


def wrap_in_list(value: Any) -> Any:
    """Return ``value`` if it is a list or tuple, else a list of it."""
    return value if isinstance(value, list | tuple) else [value]


class GridSpec(Section):
    """The grid's CRS, and the side of a cell in metres."""

    crs: CrsName | None = None
    cell: PositiveInt | None = None


class AreaSpec(Section):
    """The area to map: bounds in the grid's CRS, bounds in degrees, or a vector file."""

    bounds: Box | None = None
    lonlat: Box | None = None
    path: File | None = None

    @model_validator(mode="after")
    def _validate_single_form(self) -> AreaSpec:
        if len(self.model_fields_set) != 1:
            raise ValueError("exactly one of `bounds:`, `lonlat:` and `path:` is required")
        return self


class ImagerySpec(Section):
    """Aerial imagery: a file, directory, glob or URL, or a list of those."""

    path: Annotated[tuple[Location, ...], BeforeValidator(wrap_in_list)]
    bands: tuple[PositiveInt, PositiveInt, PositiveInt] | None = None
    range: tuple[float, float] | None = None
    crs: CrsName | None = None

    @model_validator(mode="after")
    def _validate_range(self) -> ImagerySpec:
        if self.range and self.range[0] >= self.range[1]:
            raise ValueError(
                f"range {list(self.range)} must increase from black level to white level"
            )
        return self


class ScoresSpec(ScoreColumns):
    """The observed target values: a table, a vector file or a raster."""

    path: File
    year: int | None = None
    geometry: File | None = None
    key: str | None = None
    layer: str | None = None
    crs: CrsName | None = None

    @model_validator(mode="after")
    def _validate_join_key(self) -> ScoresSpec:
        if self.geometry and not self.key:
            raise ValueError("`geometry:` needs a key; set `key:` to the join column of both files")
        return self


class PhotoHandling(Section):
    """The filtering and encoding settings that photo files and photo services share."""

    panoramas: bool | None = None
    buildings: File | None = None
    filter: Filters = ()
    places365: Location | None = None
    encoder: EncoderName | None = None


class PhotosSpec(PhotoHandling):
    """Street photos: a directory, a table or a vector file."""

    path: File
    crs: CrsName | None = None


class BuildingsSpec(Section):
    """Building footprints in a vector file, and the columns that hold their attributes."""

    path: File
    layer: str | None = None
    crs: CrsName | None = None
    units: str | None = None
    """The column with the number of dwellings or addresses."""
    height: str | None = None
    """The column with the height in metres."""
    storeys: str | None = None
    year: str | None = None
    """The column with the construction year."""
    use: str | None = None
    as_of: int | None = None
    """Buildings from after this year are left out; by default, that of the scores or imagery."""
    coverage: File | None = None
    """Polygons within which the layer is complete; by default, inferred from the footprints."""


class CovariateSpec(Section):
    """Predictors from a table, a vector file or a raster."""

    path: File
    columns: Annotated[tuple[str, ...], BeforeValidator(wrap_in_list)] = ()
    """The columns or bands to use. A raster's default is every band."""
    categorical: Annotated[tuple[str, ...], BeforeValidator(wrap_in_list)] = ()
    """Those of the columns or bands whose numbers are class codes."""
    year: int | None = None
    geometry: File | None = None
    key: str | None = None
    layer: str | None = None
    crs: CrsName | None = None


class ZonesSpec(Section):
    """Polygons by which every output is summarised and labelled."""

    path: File
    layer: str | None = None
    name: str | None = None
    code: str | None = None


class MaskSpec(Section):
    """The cells to map: those of a vector file or a table, or of its rows that match ``where``."""

    path: File
    where: str | None = None


class SplitSpec(Section):
    """Folds from a ``column`` of the scores, or else seeded folds of ``block``-metre squares."""

    column: str | None = None
    folds: Annotated[int, Field(ge=2, le=100)] = 5
    block: PositiveInt | None = None
    seed: Annotated[int, Field(ge=0)] = 0
