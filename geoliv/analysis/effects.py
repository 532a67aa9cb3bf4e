"""Attribution of one cell's prediction to its patch's cells, photos and other features."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from geoliv.analysis.contributions import compute_shapley_values
from geoliv.core.errors import InputError
from geoliv.core.grid import CELL_PIXELS, PATCH_CELLS, PATCH_RADIUS, Array, Extent
from geoliv.estimators.persistence import Model
from geoliv.execution.context import ExecutionContext
from geoliv.features.cube import Cube
from geoliv.features.feature_set import FeatureSet
from geoliv.features.imagery.patches import PatchReader
from geoliv.features.imagery.source import ImagerySource
from geoliv.features.matrix import FeatureMatrix
from geoliv.features.photos.source import PhotoSource
from geoliv.features.photos.views import encode_views
from geoliv.features.source import FeatureSource
from geoliv.spatial.writers import NEUTRAL_COLOUR

_MIN_AGREEMENT = 0.7


class Effects(NamedTuple):
    """The parts of a prediction, in the units of the score."""

    features: FeatureMatrix
    """The cell's features, as one row."""
    base: float
    """The prediction for the mean training features, to which the effects add."""
    cells: Array
    """The effect of the imagery of each of the patch's cells, in north-up order; else NaN."""
    views: pd.DataFrame
    """The views of the patch's photos, each with its ``effect``."""
    groups: pd.DataFrame
    """The ``source``, ``description`` and ``effect`` of each group of the other sources' features.

    The largest absolute effect comes first. ``level`` is ``high`` or ``low`` if the group's
    features agree on their side of the training mean, and otherwise empty.
    """

    @property
    def sources(self) -> dict[str, float]:
        """The total effect of each source of `groups`."""
        totals = self.groups.groupby("source")["effect"].sum()
        return {str(name): float(total) for name, total in totals.items()}


def compute_effects(feature_set: FeatureSet, model: Model, context: ExecutionContext) -> Effects:
    """Attribute the prediction of the single cell of ``feature_set``.

    Pooled features are weighted means of vectors, so each vector displaces them by a known step
    from the training mean; the effects are the Shapley values of those steps. An encoder of whole
    patches has no such steps, so its cells are occluded one at a time. Any other source has one
    step for each group of features that `FeatureSource.describe_features` describes alike.
    """
    features = feature_set.compute_matrix(context)
    patch = Extent.from_cells(feature_set.cells).buffer(PATCH_RADIUS)
    baseline, steps = features.array[0].copy(), {}
    cell_effects, views = np.full(PATCH_CELLS**2, np.nan), pd.DataFrame()
    has_imagery = np.zeros(PATCH_CELLS**2, bool)
    groups = pd.DataFrame(columns=["source", "description", "level"])

    def add_steps(name: str, shares: Array, vectors: Array) -> None:
        """Register one step for each of ``vectors``, which has ``shares`` of each feature slice."""
        columns = features.columns[name]
        if area := model.applicability.get(name):
            baseline[columns] = area.centre
        moves = shares[..., None] * (vectors - baseline[columns].reshape(shares.shape[1], -1))
        steps[name] = np.zeros((len(moves), len(baseline)))
        steps[name][:, columns] = moves.reshape(len(moves), -1)

    for name, source in feature_set.sources.items():
        if not features.has_features(name)[0]:
            continue
        cube = feature_set.cubes[name]
        if isinstance(source, ImagerySource) and source.encodes_patches:
            cell_effects = _compute_occlusion(source, feature_set.cells, features, model)
        elif isinstance(source, ImagerySource):
            vectors, coverage = cube.read(patch)
            has_imagery = np.isfinite(vectors[..., 0]).ravel()
            shares = _compute_ring_shares(cube, has_imagery.reshape(patch.shape), coverage)
            add_steps(name, shares[has_imagery], vectors.reshape(len(shares), 1, -1)[has_imagery])
        elif isinstance(source, PhotoSource) and source.selection:
            views = source.selection.views[patch.contains(source.selection.views)]
            counts = cube.read(patch)[1]
            shares = _compute_ring_shares(cube, counts > 0, counts)
            cell_index = np.ravel_multi_index(patch.get_indices(views), patch.shape)
            vectors = np.array([np.load(p) for p in encode_views(views, source.encoder, context)])
            add_steps(name, shares[cell_index], vectors[:, None])
        else:
            labels = _describe_features(source, features.feature_counts[name])
            descriptions = np.unique(labels)
            add_steps(name, descriptions[:, None] == labels, features[name][..., None])
            area = model.applicability.get(name)
            deviations = steps[name][:, features.columns[name]] * (area.scale if area else 0)
            for description, row in zip(descriptions.tolist(), deviations, strict=True):
                level = _classify_level(row) if description != name else ""
                groups.loc[len(groups)] = name, description, level

    all_steps = np.vstack([np.empty((0, len(baseline))), *steps.values()])
    values = compute_shapley_values(model.predict, baseline, all_steps)
    ends = np.cumsum([len(source_steps) for source_steps in steps.values()], dtype=int)
    by_source = dict(zip(steps, np.split(values, ends), strict=False))
    cell_effects[has_imagery] = by_source.pop(ImagerySource.name, [])
    views = views.assign(effect=by_source.pop(PhotoSource.name, np.empty(0)))
    groups["effect"] = np.concatenate([[], *by_source.values()])
    groups = groups.sort_values("effect", key=abs, ascending=False, ignore_index=True)
    return Effects(features, float(model.predict(baseline[None])[0]), cell_effects, views, groups)


def _classify_level(deviations: Array) -> str:
    """Return whether the standardised ``deviations`` are mostly ``high``, ``low`` or neither."""
    if abs(total := deviations.sum()) <= _MIN_AGREEMENT * np.abs(deviations).sum():
        return ""
    return "high" if total > 0 else "low"


def _describe_features(source: FeatureSource, feature_count: int) -> Array:
    labels = source.describe_features() or [source.name] * feature_count
    if len(labels) != feature_count:
        raise InputError(
            f"Feature source {source.name!r} has {feature_count} features, and describe_features "
            f"returned {len(labels)} descriptions. Return one for each feature."
        )
    return np.array(labels)


def _compute_ring_shares(cube: Cube, present: Array, weights: Array) -> Array:
    """Return the weight of one vector of each cell in each ring, as ``(cell, ring)``."""
    indicators = np.eye(PATCH_CELLS**2, dtype=np.float32).reshape(PATCH_CELLS, PATCH_CELLS, -1)
    centre = np.array([PATCH_RADIUS])
    pooled, _ = cube.pooling.pool(indicators * present[..., None], weights, centre, centre)
    return pooled.reshape(cube.pooling.ring_count, -1).T


def _compute_occlusion(
    source: ImagerySource, cell: pd.DataFrame, features: FeatureMatrix, model: Model
) -> Array:
    """Return how much the prediction falls when each cell of the patch is masked."""
    (pixels,) = PatchReader(source.mosaic).read_patches(cell)
    occluded = np.repeat(pixels[None], PATCH_CELLS**2, axis=0)
    by_cell = occluded.reshape(PATCH_CELLS, PATCH_CELLS, 3, *(PATCH_CELLS, CELL_PIXELS) * 2)
    for y, x in np.ndindex(PATCH_CELLS, PATCH_CELLS):
        by_cell[y, x, :, y, :, x] = NEUTRAL_COLOUR
    rows = features.array.repeat(PATCH_CELLS**2, axis=0)
    rows[:, features.columns[source.name]] = source.encoder.encode(occluded)
    return np.asarray(model.predict(features.array) - model.predict(rows))
