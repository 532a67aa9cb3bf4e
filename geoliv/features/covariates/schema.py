"""The definition of a covariate, and its encoding as numbers."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict

from geoliv.core.grid import Array

MAX_CATEGORY_COUNT = 32
"""Less frequent categories get no column of their own."""


class Covariate(BaseModel):
    """One column or band. A saved model stores these fields."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str
    """The normalised name by which a model finds it in another dataset."""
    label: str
    """Its description for readers. The bands of an embedding share one."""
    categories: tuple[str, ...] = ()
    """Empty if it is numeric."""
    fill_value: float = 0
    """The mean of a ring without any value."""
    has_known_share: bool = True
    """Whether the share of a ring that has a value is a feature too."""

    @classmethod
    def from_category_counts(cls, name: str, label: str, counts: pd.Series) -> Covariate:
        """Define a categorical covariate from ``counts``, which are indexed by category."""
        frequent = counts.sort_index().nlargest(MAX_CATEGORY_COUNT).index
        return cls(name=name, label=label, categories=tuple(sorted(frequent)))

    @property
    def width(self) -> int:
        """The number of value columns: one, or one for each category."""
        return len(self.categories) or 1

    def encode(self, values: Array) -> Array:
        """Return ``width`` value planes and a known plane for ``values``, in which NaN is missing.

        Every plane is 0 for a missing value, so that sums of planes give weighted means.
        """
        is_known = pd.notna(values)
        if not self.categories:
            return np.array([np.where(is_known, values, 0), is_known], float)
        parse = str if values.dtype == object else float
        return np.array([*(values == parse(name) for name in self.categories), is_known], float)


def normalise_sums(sums: Array) -> Array:
    """Turn ``sums`` of `Covariate.encode` into means, keeping the known plane as their weight."""
    means = np.divide(sums[:-1], sums[-1], out=np.zeros_like(sums[:-1]), where=sums[-1] > 0)
    return np.concatenate([means, sums[-1:]])


def split_vectors(covariates: Sequence[Covariate], vectors: Array) -> list[tuple[Array, Array]]:
    """Return each covariate's means and known share from the last axis of the cell ``vectors``."""
    ends = np.cumsum([covariate.width + 1 for covariate in covariates])[:-1]
    return [(part[..., :-1], part[..., -1:]) for part in np.split(vectors, ends, axis=-1)]
