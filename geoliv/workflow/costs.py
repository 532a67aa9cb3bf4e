"""A rough estimate of the time and the disk space that a run takes."""

import os
import time
from typing import NamedTuple

from geoliv.core.grid import PAGE_SIZE
from geoliv.execution.context import ExecutionContext
from geoliv.features.cube import MAX_RETAINED_CELLS
from geoliv.workflow.input_loading import Inputs
from geoliv.workflow.request import Request


class _EncoderCost(NamedTuple):
    """The cost of one cell, on one core with AVX2."""

    encoding_seconds: float
    vector_bytes: int
    epoch_seconds: float = 0.04
    frozen_epochs: int = 0


_ENCODER_COSTS = {
    "default": _EncoderCost(0.0022, 1600),
    "accurate": _EncoderCost(0.027, 7700),
    "paper": _EncoderCost(0.35, 8200, 2.0, 3),
}
_OTHER_ENCODER_COST = _EncoderCost(0.03, 8200)
_START_SECONDS, _FIT_SECONDS, _PHOTO_SECONDS = 20, 0.002, 0.12
_PHOTO_BYTES, _OUTPUT_BYTES = 50_000, 350


class Cost(NamedTuple):
    """The cost of a run with an empty cache and no GPU."""

    seconds: float
    cache_bytes: int
    output_bytes: int


def estimate_cost(
    request: Request, inputs: Inputs, scored_count: int, context: ExecutionContext
) -> Cost:
    """Estimate ``predict-grid`` with ``scored_count`` training cells, by timing some reads."""
    training, photos, mapped_count = request.training, inputs.files.photos, len(inputs.kept_cells)
    photo_count = 0 if photos is None else int(photos["reason"].isna().sum())
    seconds = photo_count * _PHOTO_SECONDS + scored_count * _FIT_SECONDS
    cache_bytes = photo_count * _PHOTO_BYTES
    if inputs.mosaic:
        saved = request.model and request.model.card.graphs.get("aerial")
        name = (saved.name if saved else training.encoder) or "default"
        name = name if training.recipe == "default" else training.recipe
        cost = _ENCODER_COSTS.get(name, _OTHER_ENCODER_COST)
        seconds += mapped_count * (_measure_read_seconds(inputs) + cost.encoding_seconds)
        seconds += scored_count * max(0, training.epochs - cost.frozen_epochs) * cost.epoch_seconds
        # In a large area, the cache retains only the vectors near scores.
        cache_bytes += min(mapped_count, MAX_RETAINED_CELLS + 10 * scored_count) * cost.vector_bytes
    for source in inputs.file_sources.values():
        source_seconds, source_bytes = source.estimate_cost(inputs.kept_cells)
        seconds, cache_bytes = seconds + source_seconds, cache_bytes + source_bytes
    cores = context.executor.workers or os.process_cpu_count() or 1
    return Cost(_START_SECONDS + seconds / cores, cache_bytes, len(inputs.cells) * _OUTPUT_BYTES)


def _measure_read_seconds(inputs: Inputs) -> float:
    """Return the time to read and resample one cell."""
    pages, start = inputs.sample_pages(3), time.perf_counter()
    for page in pages:
        inputs.require_mosaic().render_page(page)
    return (time.perf_counter() - start) / max(1, len(pages)) / PAGE_SIZE**2
