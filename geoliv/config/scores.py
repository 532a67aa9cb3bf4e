"""The catalog keys that select score columns and say what they mean."""

from itertools import pairwise
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, Field, model_validator

from geoliv.config.fields import Section
from geoliv.core.errors import suggest_match


def _validate_breaks(breaks: tuple[float, ...]) -> tuple[float, ...]:
    if any(low >= high for low, high in pairwise(breaks)):
        raise ValueError(f"breaks {list(breaks)} must be increasing")
    return breaks


type Breaks = Annotated[
    tuple[float, ...], Field(min_length=1, max_length=12), AfterValidator(_validate_breaks)
]
type PerColumn[Value] = Value | dict[str, Value] | None
"""One value for every column, or a value by column name."""


class ScoreMeaning(BaseModel):
    """What one score means to a reader. An unknown field is None."""

    title: str | None = None
    unit: str | None = None
    description: str | None = None
    higher_is_better: bool | None = None
    breaks: Breaks | None = None
    """The values between the classes of the legend."""


class ScoreColumns(Section):
    """The columns to learn, and the fields of `ScoreMeaning` for each."""

    column: str | None = None
    """The first column. The catalog may give a list, whose rest is `additional_columns`."""
    additional_columns: tuple[str, ...] = ()
    title: PerColumn[str] = None
    unit: PerColumn[str] = None
    description: PerColumn[str] = None
    higher_is_better: PerColumn[bool] = None
    breaks: PerColumn[Breaks] = None

    @model_validator(mode="before")
    @classmethod
    def _expand_lists(cls, section: Any) -> Any:
        """Split a list of columns, and key a list of titles or units by those columns."""
        if not isinstance(section, dict):
            return section
        section = {str(key).lower(): value for key, value in section.items()}
        if not isinstance(columns := section.get("column"), list | tuple):
            return section
        if not columns:
            raise ValueError("`column:` is an empty list; name at least one column")
        for key in ScoreMeaning.model_fields.keys() - {"breaks"}:
            if isinstance(values := section.get(key), list):
                if len(values) != len(columns):
                    raise ValueError(
                        f"`{key}:` has {len(values)} values for {len(columns)} columns"
                    )
                section[key] = dict(zip(map(str, columns), values, strict=True))
        return section | {"column": columns[0], "additional_columns": columns[1:]}

    @model_validator(mode="after")
    def _validate_columns(self) -> Self:
        names = [str(column).casefold() for column in self.columns]
        if len(set(names)) < len(names):
            raise ValueError(f"`column:` lists a column twice: {list(self.columns)}")
        for key in ScoreMeaning.model_fields:
            for name in values if isinstance(values := getattr(self, key), dict) else ():
                if name.casefold() not in names:
                    raise ValueError(
                        f"`{key}:` names no column: {name!r}. {suggest_match(name, names)}"
                    )
        return self

    @property
    def columns(self) -> tuple[str | None, ...]:
        """Every column. The only one is None for a raster with a single band."""
        return self.column, *self.additional_columns

    @property
    def meaning(self) -> ScoreMeaning:
        """The meaning of the first column."""
        return ScoreMeaning(**self._select_meaning(self.column))

    def select_column(self, column: str | None) -> Self:
        """Return the section for ``column`` alone."""
        fields = {"column": column, "additional_columns": ()}
        return self.model_copy(update=fields | self._select_meaning(column))

    def _select_meaning(self, column: str | None) -> dict[str, Any]:
        def select(value: Any) -> Any:
            if not isinstance(value, dict):
                return value
            return {name.casefold(): v for name, v in value.items()}.get(str(column).casefold())

        return {key: select(getattr(self, key)) for key in ScoreMeaning.model_fields}
