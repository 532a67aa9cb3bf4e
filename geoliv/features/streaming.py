"""Processing of a large area with only a strip of its vectors on disk at a time."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import batched

from filelock import FileLock, Timeout

from geoliv.core.grid import PATCH_RADIUS, Extent
from geoliv.execution.cache import compute_cache_key
from geoliv.execution.context import ExecutionContext
from geoliv.features.cube import Cube

log = logging.getLogger(__name__)

AREAS_PER_WAVE = 32
"""The number of areas that are encoded before any is consumed: about 50,000 cells."""


@contextmanager
def acquire_task_lock(context: ExecutionContext, task_key: str) -> Iterator[None]:
    """Hold the exclusive file lock for ``task_key`` in the cache, blocking until cancelled."""
    lock = FileLock(context.cache.get_path("locks", task_key, ".lock"))
    try:
        lock.acquire(timeout=0)
    except Timeout:
        log.info("Another run is computing the same map. Waiting for its lock.")
    while not lock.is_locked:
        context.raise_if_cancelled()
        with suppress(Timeout):
            lock.acquire(timeout=1)
    try:
        yield
    finally:
        lock.release()


def stream_cubes(
    cubes: Mapping[str, Cube],
    blocks_by_area: Mapping[Extent, Sequence[Extent]],
    task_key: str,
    label: str,
    context: ExecutionContext,
) -> Iterator[tuple[Sequence[Extent], dict[str, Cube]]]:
    """Yield waves of areas from south to north, each with cubes that hold its vectors.

    A block that isn't cached is written before its first use and deleted after its last. Its
    temporary file is named after ``task_key``, so a killed run finds it again. The caller must
    hold `acquire_task_lock`, so that no other run deletes it.

    Parameters
    ----------
    blocks_by_area
        For each area, the blocks whose patches will be pooled.
    """
    areas = sorted(blocks_by_area, key=lambda area: (area.south, area.west))
    waves = list(batched(areas, AREAS_PER_WAVE, strict=False))
    temporary = {
        name: {
            block: context.cache.get_path("passing", compute_cache_key(task_key, path.name), ".npz")
            for block, path in cube.files.items()
            if block in cube.writers and not path.exists()
        }
        for name, cube in cubes.items()
    }

    def find_temporary_blocks(wave: Sequence[Extent]) -> set[tuple[str, Extent]]:
        patches = [block.buffer(PATCH_RADIUS) for area in wave for block in blocks_by_area[area]]
        return {
            (name, block)
            for name, cube in cubes.items()
            for patch in patches
            for block in patch.iter_blocks(cube.block_size)
            if block in temporary[name]
        }

    required = [find_temporary_blocks(wave) for wave in waves]
    last_wave = {item: index for index, items in enumerate(required) for item in items}
    streamed = {name: replace(c, files=c.files | temporary[name]) for name, c in cubes.items()}
    with context.track_progress(label, len(areas)) as advance:
        for index, (wave, items) in enumerate(zip(waves, required, strict=True)):
            for name, cube in cubes.items():
                blocks = sorted(block for owner, block in items if owner == name)
                cube.write_blocks(context, {block: temporary[name][block] for block in blocks})
            yield wave, streamed
            for name, block in items:
                if last_wave[name, block] == index:
                    temporary[name].pop(block).unlink(missing_ok=True)
            advance(len(wave))
    # A killed run may have consumed some blocks without deleting them.
    for files in temporary.values():
        for path in files.values():
            path.unlink(missing_ok=True)
