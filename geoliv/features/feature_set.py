"""The features of a set of cells from any number of sources."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from geoliv.core.files import build_write_error, write_if_missing
from geoliv.core.grid import PATCH_RADIUS, Array, Extent, Grid, group_by_block, index_by_block
from geoliv.core.status import INPUT_STATUSES
from geoliv.execution.cache import compute_cache_key
from geoliv.execution.context import ExecutionContext
from geoliv.features.cube import Cube, read_arrays
from geoliv.features.matrix import FeatureMatrix
from geoliv.features.source import FeatureSource
from geoliv.features.streaming import acquire_task_lock, stream_cubes

_BLOCKS_PER_AREA = 4
"""Along the side of one job's area. Larger jobs read the blocks of their halo less often."""

type RowFunction = Callable[[FeatureMatrix], Array]
type Cubes = Mapping[str, Cube]


class _BlockTask(NamedTuple):
    block: Extent
    cells: Array
    """The ``col`` and ``row`` of the block's requested cells."""
    path: Path
    """The cache file for their values and status codes."""


@dataclass(frozen=True)
class FeatureSet:
    """The cube of each source for ``cells``. Blocks are computed when they are first needed."""

    grid: Grid
    cells: pd.DataFrame
    sources: dict[str, FeatureSource]
    cubes: dict[str, Cube]

    @classmethod
    def build(
        cls,
        sources: Iterable[FeatureSource],
        grid: Grid,
        cells: pd.DataFrame,
        context: ExecutionContext,
    ) -> Self:
        """Plan the features of ``cells``, in the order of ``sources``."""
        cells = cells[["col", "row"]].reset_index(drop=True)
        named = {source.name: source for source in sources}
        cubes = {name: source.build_cube(grid, cells, context) for name, source in named.items()}
        return cls(grid, cells, named, cubes)

    @property
    def feature_counts(self) -> dict[str, int]:
        """The number of features of each source."""
        return _count_features(self.cubes)

    def replace_source(self, source: FeatureSource, context: ExecutionContext) -> Self:
        """Return the set with ``source`` in place of the one of the same name."""
        cube = source.build_cube(self.grid, self.cells, context)
        return replace(
            self,
            sources=self.sources | {source.name: source},
            cubes=self.cubes | {source.name: cube},
        )

    def compute_cache_key(self) -> str:
        """Return a key that changes with any source or vector."""
        source_keys = {name: source.compute_cache_key() for name, source in self.sources.items()}
        return compute_cache_key(source_keys, _list_file_names(self.cubes))

    def compute_matrix(self, context: ExecutionContext) -> FeatureMatrix:
        """Pool the features of every cell.

        The array is backed by a temporary file in the cache, since a country's takes gigabytes.

        Raises
        ------
        OutputError
            If the cache directory is full or read-only.
        """
        for cube in self.cubes.values():
            cube.write_blocks(context)
        groups = group_by_block(self.cells, _BLOCKS_PER_AREA * context.block_size)
        jobs = [(_subset_cubes(self.cubes, area), cells) for area, cells in groups]
        shape = len(self.cells), sum(self.feature_counts.values())
        try:
            context.cache.root.mkdir(parents=True, exist_ok=True)
            with TemporaryFile(dir=context.cache.root) as file:
                # Writing through a memory map would crash the process on a full disk.
                def write_rows(job_index: int, features: Array) -> None:
                    for index, row in zip(groups[job_index][1].index, features, strict=True):
                        file.seek(index * row.nbytes)
                        file.write(row)

                context.for_each(_pool_job, jobs, "Pooling patches", write_rows)
                file.flush()
                array = np.asarray(np.memmap(file, np.float32, "r+", shape=shape))
        except OSError as error:
            raise build_write_error(context.cache.root, error, "--cache") from error
        return FeatureMatrix(array, self.feature_counts)

    def map_rows(
        self, function: RowFunction, key: object, label: str, context: ExecutionContext
    ) -> tuple[Array, Array]:
        """Apply ``function`` to each cell's features on the workers, and cache it by block.

        Parameters
        ----------
        function
            Returns a value or a row for each row of features, from that row alone.
        key
            Everything that ``function`` depends on, for `compute_cache_key`.
        label
            The progress label.

        Returns
        -------
        values, statuses
            The result of ``function``, and the worst input status, for each cell.
        """
        cells = self.cells.to_numpy(np.int64)
        rows_by_block = index_by_block(self.cells, context.block_size)
        layout = [(cube.pooling, cube.vector_size) for cube in self.cubes.values()]
        function_key, tasks = compute_cache_key(key, layout, INPUT_STATUSES), []
        for block, rows in rows_by_block.items():
            if names := _list_file_names(_subset_cubes(self.cubes, block)):
                block_key = compute_cache_key(function_key, names, cells[rows])
                path = context.cache.get_path("predictions", block_key, ".npz")
                tasks.append(_BlockTask(block, cells[rows], path))
        self._run_tasks(function, tasks, label, context)

        # All the cells of blocks without any input have the same result.
        empty_cubes = {name: replace(cube, files={}) for name, cube in self.cubes.items()}
        empty_row, codes = _pool_cubes(empty_cubes, self.cells[:1])
        values = function(FeatureMatrix(empty_row, self.feature_counts)).repeat(len(cells), axis=0)
        codes = codes.repeat(len(cells))
        for block, _, path in tasks:
            values[rows_by_block[block]], codes[rows_by_block[block]] = read_arrays(path)
        return values, np.array(INPUT_STATUSES, object)[codes]

    def _run_tasks(
        self, function: RowFunction, tasks: list[_BlockTask], label: str, context: ExecutionContext
    ) -> None:
        def run_areas(cubes: Cubes, areas: Mapping[Extent, list[_BlockTask]], label: str) -> None:
            jobs = [(_subset_cubes(cubes, area), area_tasks) for area, area_tasks in areas.items()]
            context.map(partial(_run_area, function), jobs, label)

        if not any(cube.is_streamed for cube in self.cubes.values()):
            if areas := _group_pending_tasks(tasks, context.block_size):
                for cube in self.cubes.values():
                    cube.write_blocks(context)
                run_areas(self.cubes, areas, label)
            return
        task_key = compute_cache_key([task.path.name for task in tasks])
        with acquire_task_lock(context, task_key):
            areas = _group_pending_tasks(tasks, context.block_size)
            blocks = {area: [task.block for task in pending] for area, pending in areas.items()}
            for wave, cubes in stream_cubes(self.cubes, blocks, task_key, label, context):
                run_areas(cubes, {area: areas[area] for area in wave}, "")


def _group_pending_tasks(tasks: list[_BlockTask], size: int) -> dict[Extent, list[_BlockTask]]:
    areas = defaultdict(list)
    for task in tasks:
        if not task.path.exists():
            areas[next(task.block.iter_blocks(_BLOCKS_PER_AREA * size))].append(task)
    return areas


def _count_features(cubes: Cubes) -> dict[str, int]:
    return {name: cube.feature_count for name, cube in cubes.items()}


def _list_file_names(cubes: Cubes) -> list[str]:
    return [path.name for cube in cubes.values() for path in cube.files.values()]


def _subset_cubes(cubes: Cubes, area: Extent) -> Cubes:
    return {name: cube.subset(area.buffer(PATCH_RADIUS)) for name, cube in cubes.items()}


def _pool_cubes(cubes: Cubes, cells: pd.DataFrame) -> tuple[Array, Array]:
    features, codes = zip(*(cube.pool(cells) for cube in cubes.values()), strict=True)
    return np.hstack(features), np.max(codes, axis=0)


def _pool_job(job: tuple[Cubes, pd.DataFrame]) -> Array:
    return _pool_cubes(*job)[0]


def _run_area(function: RowFunction, job: tuple[Cubes, list[_BlockTask]]) -> None:
    cubes, tasks = job
    cells = pd.DataFrame(np.concatenate([task.cells for task in tasks]), columns=["col", "row"])
    features, codes = _pool_cubes(cubes, cells)
    ends = np.cumsum([len(task.cells) for task in tasks])[:-1]
    for task, rows, task_codes in zip(
        tasks, np.split(features, ends), np.split(codes, ends), strict=True
    ):
        values = function(FeatureMatrix(rows, _count_features(cubes)))
        write_if_missing(task.path, partial(np.savez, values=values, status=task_codes), "--cache")
