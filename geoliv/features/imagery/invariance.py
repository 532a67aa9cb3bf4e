"""Measurement of an encoder's response to a change of flight, on a sample of real cells."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from geoliv.core.grid import (
    PAGE_SIZE,
    PATCH_RADIUS,
    Array,
    Extent,
    compute_cell_keys,
    group_by_block,
)
from geoliv.encoders.onnx_model import OnnxModel
from geoliv.execution.cache import Cache, compute_cache_key
from geoliv.execution.context import ExecutionContext
from geoliv.features.imagery.augmentation import compute_drift_directions, compute_flight_responses
from geoliv.features.imagery.mosaic import MIN_COVERAGE, Mosaic, split_into_cells

_SAMPLE_PAGES, _CELLS_PER_PAGE = 8, 8


def compute_flight_directions(
    mosaic: Mosaic, encoder: OnnxModel, cells: pd.DataFrame, context: ExecutionContext
) -> Array | None:
    """Return the ``(direction, feature)`` changes of the pooled features between flights.

    They are measured on a deterministic sample of ``cells``. The result is None if none of the
    sample has imagery.
    """
    pages = group_by_block(_sort_by_hash(cells[mosaic.covers(cells)]), PAGE_SIZE)
    pages.sort(key=lambda page: page[1].index[0])
    jobs = [(mosaic.subset(page), page, members) for page, members in pages[:_SAMPLE_PAGES]]
    measure = partial(_measure_page, encoder, context.cache)
    responses = [r for page in context.map(measure, jobs, "Simulating other flights") for r in page]
    if not responses:
        return None
    return np.tile(compute_drift_directions(np.array(responses)), PATCH_RADIUS + 1)


def _sort_by_hash(cells: pd.DataFrame) -> pd.DataFrame:
    """Shuffle by a hash, so that two targets of one city sample mostly the same cells."""
    order = pd.util.hash_array(compute_cell_keys(cells).to_numpy()).argsort()
    return cells.iloc[order].reset_index(drop=True)


def _measure_page(
    encoder: OnnxModel, cache: Cache, job: tuple[Mosaic, Extent, pd.DataFrame]
) -> list[Array]:
    mosaic, page, cells = job
    images, coverage = split_into_cells(mosaic.render_page(page))
    indices = np.ravel_multi_index(page.get_indices(cells), page.shape)

    def load_response(image: Array) -> Array:
        def write(path: Path) -> None:
            np.save(path, compute_flight_responses(encoder.encode, image[None])[0])

        key = compute_cache_key(encoder.cache_key, image)
        return np.asarray(np.load(cache.ensure_file("flights", key, ".npy", write)))

    sample = indices[coverage[indices] >= MIN_COVERAGE][:_CELLS_PER_PAGE]
    return [load_response(image) for image in images[sample]]
