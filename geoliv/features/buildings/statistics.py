"""Statistics of the buildings in a window, each derived from sums that add up over cells."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from geoliv.core.grid import Array
from geoliv.core.status import INPUT_STATUSES
from geoliv.features.cube import Pooling
from geoliv.features.pooling import compute_ring_sums

type Measures = Mapping[str, Array]
"""A value for each building by name; NaN where it is unknown."""


class Pieces(NamedTuple):
    """The intersections of buildings with the cells of a block."""

    buildings: Array
    """The index of each piece's building."""
    cells: Array
    """The index of each piece's cell."""
    shares: Array
    """The fraction of its building's area."""
    cell_count: int

    def sum_by_cell(self, values: Array, bins: Array | None = None, bin_count: int = 1) -> Array:
        """Apportion the known ``values`` of buildings to a ``(cell, bin)`` array."""
        indices = self.cells if bins is None else self.cells * bin_count + bins[self.buildings]
        weights = np.where(np.isnan(values), 0, values)[self.buildings] * self.shares
        return np.bincount(indices, weights, self.cell_count * bin_count).reshape(-1, bin_count)


class Statistic(ABC):
    """A group of features."""

    @property
    @abstractmethod
    def sum_count(self) -> int:
        """The number of sums that it stores for a cell."""

    @abstractmethod
    def accumulate(self, measures: Measures, pieces: Pieces) -> Array:
        """Return the ``(cell, sum)`` sums."""

    @abstractmethod
    def derive(self, sums: Array, cell_counts: Array) -> Array:
        """Turn ``(cell, ring, sum)`` sums over ``cell_counts`` covered cells into features."""

    @abstractmethod
    def list_features(self) -> dict[str, str]:
        """Return the name and the description of each feature."""


@dataclass(frozen=True)
class Density(Statistic):
    """The total of ``measure`` per covered cell, as ``log(1 + total / scale)``."""

    measure: str
    description: str
    scale: float = 1
    sum_count = 1

    def accumulate(self, measures: Measures, pieces: Pieces) -> Array:
        """Sum ``measure``."""
        return pieces.sum_by_cell(measures[self.measure])

    def derive(self, sums: Array, cell_counts: Array) -> Array:
        """Compress the total, whose distribution is skewed."""
        return np.log1p(sums / (cell_counts * self.scale))

    def list_features(self) -> dict[str, str]:
        """Name the feature after ``measure``."""
        return {f"log_{self.measure}": self.description}


@dataclass(frozen=True)
class Ratio(Statistic):
    """The magnitude of the total of ``numerators``, divided by the total of ``denominator``.

    Two numerators are the components of a vector. Without a denominator, it is per covered cell.
    """

    name: str
    description: str
    numerators: tuple[str, ...]
    denominator: str | None = None

    @property
    def sum_count(self) -> int:
        """The number of numerators and denominators."""
        return len(self.numerators) + bool(self.denominator)

    def accumulate(self, measures: Measures, pieces: Pieces) -> Array:
        """Sum the numerators, and then the denominator."""
        names = filter(None, (*self.numerators, self.denominator))
        return np.hstack([pieces.sum_by_cell(measures[name]) for name in names])

    def derive(self, sums: Array, cell_counts: Array) -> Array:
        """Divide the totals. The ratio is 0 in an empty window."""
        magnitudes = np.linalg.norm(sums[..., : len(self.numerators)], axis=2, keepdims=True)
        return magnitudes / (np.maximum(sums[..., -1:], 1) if self.denominator else cell_counts)

    def list_features(self) -> dict[str, str]:
        """Return ``name``."""
        return {self.name: self.description}


@dataclass(frozen=True)
class Distribution(Statistic):
    """A histogram of ``measure`` weighted by ``weight``, with its mean and standard deviation.

    A value is divided between the two nearest ``knots``, so no feature jumps at a threshold. The
    mean and the deviation are in units of knots. Two knots give only the mean.
    """

    measure: str
    weight: str
    description: str
    knots: Mapping[float, str]
    """Increasing values, each with the description of its share."""
    prior_weight: float = 1
    """Each window is shrunk by this weight towards the next larger one, which fills empty ones."""

    @property
    def sum_count(self) -> int:
        """The number of knots."""
        return len(self.knots)

    def accumulate(self, measures: Measures, pieces: Pieces) -> Array:
        """Sum the weight at each knot, over the buildings whose ``measure`` is known."""
        values, count = measures[self.measure], self.sum_count
        is_known = ~np.isnan(values)
        positions = np.interp(np.where(is_known, values, 0), list(self.knots), np.arange(count))
        lower = np.minimum(positions.astype(int), count - 2)
        weights, fractions = measures[self.weight] * is_known, positions - lower
        sums = pieces.sum_by_cell(weights * (1 - fractions), lower, count)
        return np.asarray(sums + pieces.sum_by_cell(weights * fractions, lower + 1, count))

    def derive(self, sums: Array, cell_counts: Array) -> Array:
        """Return the shares, the mean and the standard deviation."""
        shares, prior = np.empty_like(sums), np.float32(1 / self.sum_count)
        totals = sums.sum(axis=2, keepdims=True) + self.prior_weight
        for ring in reversed(range(sums.shape[1])):
            prior = shares[:, ring] = (sums[:, ring] + self.prior_weight * prior) / totals[:, ring]
        positions = np.arange(self.sum_count, dtype=np.float32)
        mean = (shares * positions).sum(axis=2, keepdims=True)
        if self.sum_count == 2:
            return np.asarray(mean)
        variance = (shares * (positions - mean) ** 2).sum(axis=2, keepdims=True)
        return np.concatenate([shares, mean, np.sqrt(variance)], axis=2)

    def list_features(self) -> dict[str, str]:
        """Name the features like ``area_by_count_70`` and ``area_by_count_mean``."""
        prefix = f"{self.measure}_by_{self.weight}"
        mean = {f"{prefix}_mean": self.description}
        if self.sum_count == 2:
            return mean
        shares = {f"{prefix}_{knot:g}": words for knot, words in self.knots.items()}
        return shares | mean | {f"{prefix}_sd": f"variety of {self.description}"}


@dataclass(frozen=True)
class BuildingPooling(Pooling):
    """For vectors of the sums of ``statistics``. A cell's weight is 1 if the layer covers it."""

    statistics: tuple[Statistic, ...]

    @property
    def vector_size(self) -> int:
        """The number of sums for a cell."""
        return sum(statistic.sum_count for statistic in self.statistics)

    def accumulate(self, measures: Measures, pieces: Pieces) -> Array:
        """Return the ``(cell, sum)`` vectors, as float32."""
        sums = [statistic.accumulate(measures, pieces) for statistic in self.statistics]
        return np.hstack(sums).astype(np.float32)

    def pool(self, vectors: Array, weights: Array, y: Array, x: Array) -> tuple[Array, Array]:
        """Derive every statistic for each ring, from its covered cells."""
        cell_counts = compute_ring_sums(weights[..., None], y, x)
        ends = np.cumsum([statistic.sum_count for statistic in self.statistics])
        groups = np.split(compute_ring_sums(vectors, y, x), ends[:-1], axis=2)
        features = [
            statistic.derive(sums, np.maximum(cell_counts, 1))
            for statistic, sums in zip(self.statistics, groups, strict=True)
        ]
        array = np.concatenate(features, axis=2, dtype=np.float32).reshape(len(y), -1)
        array[weights[y, x] == 0] = np.nan
        codes = np.where(weights[y, x] == 0, INPUT_STATUSES.index("no_buildings"), 0)
        return array, codes.astype(np.uint8)

    def count_features(self, vector_size: int) -> int:
        """Return the number of features of all rings."""
        return len(self.list_descriptions())

    def list_feature_names(self, vector_size: int) -> list[str]:
        """Return a name for each feature, such as ``3x3_log_units``."""
        names = [name for statistic in self.statistics for name in statistic.list_features()]
        return [
            f"{side}x{side}_{name}" for side in range(1, 2 * self.ring_count, 2) for name in names
        ]

    def list_descriptions(self) -> list[str]:
        """Return a few plain words for each feature."""
        groups = (statistic.list_features().values() for statistic in self.statistics)
        return [words for group in groups for words in group] * self.ring_count
