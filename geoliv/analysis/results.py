"""The reader of the maps in an output directory of ``predict-grid``, ``compare`` or perception."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import pyogrio
from pyogrio.errors import DataLayerError, DataSourceError

from geoliv.core.errors import InputError
from geoliv.core.grid import Grid, parse_cell_ids
from geoliv.outputs.derived_maps import (
    CHANGE_GEOPACKAGE,
    PERCEPTION_GEOPACKAGE,
    build_change_map,
    build_perception_map,
)
from geoliv.outputs.map_layers import build_prediction_map
from geoliv.outputs.output_directory import recover_output_directory
from geoliv.outputs.thematic_map import ThematicMap
from geoliv.spatial.crs import normalise_crs

_COLUMNS = [
    *("prediction", "lower", "upper", "status"),
    *("observed", "held_out", "residual", "fold", "filled"),
]
_GEOPACKAGE_NAME, _METRICS_NAME = "prediction.gpkg", "metrics.json"
_DERIVED_MAPS = {
    CHANGE_GEOPACKAGE: ("change", build_change_map),
    PERCEPTION_GEOPACKAGE: ("cells", build_perception_map),
}


@dataclass(frozen=True)
class RunResults:
    """The maps of one run: one for each target."""

    directory: Path
    """The run's output directory, also if only one target's subdirectory was read."""
    maps: list[ThematicMap]
    name: str
    """The name of ``directory``, followed by that of any subdirectory that was read."""

    @classmethod
    def read(cls, run: str | Path | pd.DataFrame) -> RunResults:
        """Read a run's output directory, after completing any interrupted publication in it.

        Parameters
        ----------
        run
            The output directory, a target's subdirectory, a file in either, or the table that
            `predict_grid` or `compare` returned.

        Raises
        ------
        InputError
            If the directory does not contain the complete results of one run, or no longer
            contains those of the table ``run``.
        """
        if isinstance(run, pd.DataFrame):
            return cls._read_from_attrs(run.attrs)
        path = Path(run).expanduser().resolve()
        is_file = path.name in (_GEOPACKAGE_NAME, _METRICS_NAME) or path.is_file()
        directory = path.parent if is_file else path
        recover_output_directory(directory)
        try:
            for name, (layer_name, build_map) in _DERIVED_MAPS.items():
                is_only_map = not (directory / _GEOPACKAGE_NAME).exists()
                if path.name == name or (is_only_map and (directory / name).exists()):
                    thematic_map = build_map(*_read_cells(directory / name, layer_name))
                    return cls(directory, [thematic_map], directory.name)
            metrics = _read_metrics(directory)
            if "targets" in metrics:
                return cls(directory, _read_targets(directory, metrics), directory.name)
            maps, parent = [_read_prediction(directory, metrics, "")], directory.parent
            if _is_from_run(parent, metrics["run_id"]) and "targets" in _read_metrics(parent):
                return cls(parent, maps, f"{parent.name}-{directory.name}")
            return cls(directory, maps, directory.name)
        except (OSError, ValueError, KeyError, DataSourceError, DataLayerError) as error:
            raise InputError(
                f"{run} does not contain the results of `geoliv predict-grid` ({error}). Pass the "
                "directory that contains prediction.gpkg and metrics.json, or rerun predict-grid."
            ) from error

    @classmethod
    def _read_from_attrs(cls, attrs: dict[Any, Any]) -> RunResults:
        if not {"path", "run_id"} <= attrs.keys():
            raise InputError(
                "The table has no attrs['path'] or attrs['run_id']. Pass the table that "
                "predict_grid returned, or the run's output directory."
            )
        results = cls.read(attrs["path"])
        if (run_id := results.maps[0].metadata["run_id"]) != attrs["run_id"]:
            raise InputError(
                f"The table is from run {attrs['run_id']}, but {results.directory} now contains "
                f"run {run_id}. Pass a separate out= to each predict_grid call."
            )
        return results

    @property
    def dataset_identity(self) -> str:
        """The dataset and targets, as the ``dataset`` of `publish_outputs` for derived files."""
        columns = ", ".join(str(m.metadata.get("column", m.name)) for m in self.maps)
        return f"{self.maps[0].metadata.get('dataset', self.name)}, column {columns}"

    def get_sibling_directory(self, suffix: str) -> Path:
        """Return ``<name>-<suffix>`` beside ``directory``. Inside, a rerun would leave it stale."""
        return self.directory.with_name(f"{self.name}-{suffix}")


def _read_metrics(directory: Path) -> dict[str, Any]:
    return dict(json.loads((directory / _METRICS_NAME).read_bytes()))


def _is_from_run(directory: Path, run_id: str) -> bool:
    """Return whether the ``metrics.json`` of ``directory``, if any, mentions ``run_id``."""
    path = directory / _METRICS_NAME
    return path.is_file() and run_id.encode() in path.read_bytes()


def _read_targets(directory: Path, metrics: dict[str, Any]) -> list[ThematicMap]:
    """Read the subdirectory of each of ``metrics["targets"]``, in their order."""
    paths = [path for path in directory.iterdir() if (path / _GEOPACKAGE_NAME).exists()]
    paths = [path for path in paths if _is_from_run(path, metrics["run_id"])]
    by_column = {_read_metrics(path)["column"]: path for path in paths}
    return [
        _read_prediction(by_column[column], target_metrics, by_column[column].name)
        for column, target_metrics in metrics["targets"].items()
    ]


def _read_prediction(directory: Path, metrics: dict[str, Any], directory_name: str) -> ThematicMap:
    grid, cells, tags = _read_cells(directory / _GEOPACKAGE_NAME, "cells")
    if tags.get("run_id") not in (None, metrics["run_id"]):
        raise ValueError("prediction.gpkg and metrics.json have different run_id values")
    return build_prediction_map(grid, cells[["col", "row", *_COLUMNS]], metrics, directory_name)


def _read_cells(path: Path, layer_name: str) -> tuple[Grid, pd.DataFrame, dict[str, str]]:
    """Return the grid, the attributes with ``col`` and ``row``, and the metadata of a layer."""
    info = pyogrio.read_info(path, layer_name)
    table = pyogrio.read_dataframe(path, layer_name, read_geometry=False, use_arrow=True)
    if not (parsed_ids := parse_cell_ids(table.pop("cell_id"), normalise_crs(info["crs"]))):
        raise ValueError(f"the layer {layer_name} has no valid cell_id")
    grid, cells = parsed_ids
    return grid, cells.join(table), info["layer_metadata"] or {}
