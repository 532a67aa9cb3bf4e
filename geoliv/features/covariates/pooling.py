"""Pooling of covariates. A cell's weight is 1 if it has any value."""

from dataclasses import dataclass

import numpy as np

from geoliv.core.grid import Array
from geoliv.core.status import INPUT_STATUSES
from geoliv.features.covariates.schema import Covariate, split_vectors
from geoliv.features.cube import Pooling
from geoliv.features.pooling import compute_ring_sums


@dataclass(frozen=True)
class CovariatePooling(Pooling):
    """For each ring and covariate: the mean of the known values, and the share that is known."""

    covariates: tuple[Covariate, ...]

    @property
    def vector_size(self) -> int:
        """The length of a cell's vector."""
        return sum(covariate.width + 1 for covariate in self.covariates)

    def pool(self, vectors: Array, weights: Array, y: Array, x: Array) -> tuple[Array, Array]:
        """Pool the cells at ``y`` and ``x``. A patch without any value has no features."""
        cell_counts = np.arange(1, 2 * self.ring_count, 2, dtype=np.float32)[:, None] ** 2
        parts = []
        for covariate, (values, known) in zip(
            self.covariates, split_vectors(self.covariates, vectors), strict=True
        ):
            sums, counts = compute_ring_sums(values * known, y, x), compute_ring_sums(known, y, x)
            means = np.full_like(sums, covariate.fill_value)
            parts.append(np.divide(sums, counts, out=means, where=counts > 0))
            if covariate.has_known_share:
                parts.append(counts / cell_counts)
        features = np.concatenate(parts, axis=2).reshape(len(y), -1)
        features[compute_ring_sums(weights[..., None], y, x)[:, -1, 0] == 0] = np.nan
        status_codes = np.where(weights[y, x] > 0, 0, INPUT_STATUSES.index("no_features"))
        return features, status_codes.astype(np.uint8)

    def count_features(self, vector_size: int) -> int:
        """Return the number of pooled features."""
        return len(self.list_descriptions())

    def list_feature_names(self, vector_size: int) -> list[str]:
        """Return names such as ``3x3_income``, ``3x3_soil=clay`` and ``3x3_soil_known``."""
        names: list[str] = []
        for covariate in self.covariates:
            name = covariate.name
            if name in names or f"{name}_known" in names:
                name = f"{name}_{len(names)}"
            names += [f"{name}={category}" for category in covariate.categories] or [name]
            names += [f"{name}_known"] * covariate.has_known_share
        sides = range(1, 2 * self.ring_count, 2)
        return [f"{side}x{side}_{name}" for side in sides for name in names]

    def list_descriptions(self) -> list[str]:
        """Return words such as "income", "soil: clay" and "data on soil" for each feature."""
        labels: list[str] = []
        for covariate in self.covariates:
            label = covariate.label
            labels += [f"{label}: {category}" for category in covariate.categories] or [label]
            labels += [f"data on {label}"] * covariate.has_known_share
        return labels * self.ring_count
