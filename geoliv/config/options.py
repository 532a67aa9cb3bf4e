"""The keyword arguments of the public functions, and their validation."""

from collections.abc import Callable, Mapping
from pathlib import Path
from threading import Event
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PositiveInt, ValidationError

from geoliv.core.errors import InputError, suggest_match
from geoliv.core.grid import PAGE_SIZE

type Recipe = Literal["default", "paper"]


class ExecutionOptions(BaseModel):
    """Options that control how a function runs, and affect none of its results."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", arbitrary_types_allowed=True, coerce_numbers_to_str=True
    )

    workers: int | None = Field(None, ge=1, le=1024)
    """The local thread count; by default one for each core."""
    scheduler: str | None = None
    """The address of a Dask cluster to use instead. Its workers need the same paths."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """Where networks run."""
    cache: Path | None = None
    """The cache directory; by default ``$GEOLIV_CACHE``, or the user's cache directory."""
    block: PositiveInt = PAGE_SIZE
    """The side of one job's block, in cells."""
    progress: Callable[[str, int, int], object] | None = None
    """Called as ``progress(label, completed, total)`` instead of drawing progress bars."""
    cancel: Event | None = None
    """When this event is set, the run raises `CancelledError` after its current jobs."""

    @classmethod
    def parse(cls, arguments: Mapping[str, Any]) -> Self:
        """Validate keyword ``arguments``, in which None selects the default.

        Raises
        ------
        InputError
            If an argument is unknown or has an invalid value.
        """
        try:
            return cls(**{name: value for name, value in arguments.items() if value is not None})
        except ValidationError as error:
            first = error.errors()[0]
            name, problem = str(first["loc"][0]), first["msg"].removeprefix("Value error, ")
            if name not in cls.model_fields:
                hint = suggest_match(name, cls.model_fields)
                raise InputError(f"There is no option {name!r}. {hint}") from None
            raise InputError(f"Invalid option {name}={first['input']!r}: {problem}.") from None


class DatasetOptions(ExecutionOptions):
    """The keyword arguments of every function that takes a dataset."""

    catalog: Path | None = None
    """The catalog file; by default ``data_catalog.yaml`` in the working directory."""
    area: str | None = None
    """A Dutch municipality to fetch and map."""
    year: int | None = None
    """The year of PDOK's imagery to map, with a model trained on a year that has scores."""
    downloads: Path = Path("downloads")
    """The directory for fetched files."""
    column: str | None = None
    """One of several targets of the dataset or the model, to use alone."""
    calibrate: bool = False
    """Whether to correct a saved model's level, scale and intervals with the dataset's scores."""
    recipe: Recipe | None = None
    """``default`` or ``paper``."""
    encoder: Annotated[str, BeforeValidator(str)] | None = None
    """The imagery's encoder: ``accurate``, a timm model, ``NAME@WEIGHTS``, or a file."""
    fine_tune: bool = False
    """Whether the default recipe adapts the imagery's encoder to the scores."""
    epochs: PositiveInt | None = None
    """By default 25 for the paper recipe, and 3 for fine-tuning."""
    batch_size: int | None = Field(None, ge=2)
    """The patches in a training step of the paper recipe; by default 16."""
    head: Any = None
    """A scikit-learn regressor or a `geoliv.Head`, to fit instead of the default head."""
    sources: tuple[Any, ...] = ()
    """Instances of `geoliv.FeatureSource` to use beside the dataset's inputs."""
