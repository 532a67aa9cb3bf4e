"""The keyword arguments that the perception functions share."""

from pathlib import Path

import pandas as pd
from pydantic import NonNegativeInt, PositiveInt

from geoliv.config import CrsName
from geoliv.config.options import ExecutionOptions, Recipe


class PerceptionOptions(ExecutionOptions):
    """Each field is also a command-line option. A function ignores those that it doesn't use."""

    photos: Path | pd.DataFrame | None = None
    """A directory, a table, a vector file, a DataFrame or a GeoDataFrame."""
    crs: CrsName | None = None
    """The CRS of the photo table's columns ``x`` and ``y``."""
    question: str | None = None
    """The question to select from a table that has several, or the name of an unnamed one."""
    keep_flagged: bool = False
    """Whether to include votes that have a value in the column ``flag``."""
    skip_invalid: bool = False
    """Whether to exclude unknown ids, self-pairs and unknown codes, instead of raising an error."""
    recipe: Recipe = "default"
    """The method. A saved model keeps its own."""
    rating: str | None = None
    """The column of ratings, if the table has ratings instead of votes."""
    simulate_votes: PositiveInt | None = None
    """The number of simulated votes per rated photo to train on, instead of the ratings."""
    encoder: str | None = None
    """A timm model, ``NAME@WEIGHTS``, or an ONNX file."""
    fine_tune: NonNegativeInt = 0
    """The number of epochs for which the encoder is trained."""
    min_descriptors: NonNegativeInt | None = None
    """The minimum SIFT descriptor count of a photo; by default 420 in the paper recipe, else 0."""
