"""One run of a command: its id, its metadata and its output directory."""

import secrets
from collections.abc import Collection
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

import geopandas as gpd
import pandas as pd

from geoliv import __version__
from geoliv.core.grid import Grid
from geoliv.outputs.maps import build_cell_layer, format_tags
from geoliv.outputs.output_directory import publish_outputs, validate_output_directory
from geoliv.outputs.photos import get_relative_path
from geoliv.spatial.writers import write_layer
from geoliv.workflow.request import Request

_MAPPING_COMMANDS = "predict-grid", "explain"


@dataclass(frozen=True)
class Run:
    """Where a command writes, and what each of its files records."""

    id: str
    output_directory: Path
    owner: str
    """Its files replace the earlier ones of this owner, which is by default the command."""
    identity: str
    """The dataset, its targets and its catalog. Files of another identity are never replaced."""
    metadata: dict[str, Any]

    @classmethod
    def start(
        cls,
        request: Request,
        command: str,
        out: str | Path | None,
        names: Collection[str],
        owner: str = "",
    ) -> Self:
        """Choose the output directory, and raise `OutputError` unless it can take ``names``."""
        directory = Path(out).expanduser() if out else _get_default_directory(request, command)
        columns = ", ".join(filter(None, request.columns))
        identity = request.dataset.name + (f" ({columns})" if columns else "")
        if request.catalog:
            identity += (
                f" of {get_relative_path(str(request.catalog.resolve()), directory.resolve())}"
            )
        validate_output_directory(directory, owner or command, names, dataset=identity)
        run_id = generate_run_id()
        metadata = {"run_id": run_id} | _build_metadata(request, command in _MAPPING_COMMANDS)
        return cls(run_id, directory, owner or command, identity, metadata)

    @property
    def tags(self) -> dict[str, str]:
        """The metadata as GDAL tags."""
        return format_tags(self.metadata)

    def build_attrs(self, file_name: str, **values: Any) -> dict[Any, Any]:
        """Return a result's ``attrs``: the metadata, ``values`` and the ``path`` of a file."""
        return self.metadata | values | {"path": str(self.output_directory / file_name)}

    def publish(self) -> AbstractContextManager[Path]:
        """Yield a temporary directory whose files become the run's outputs, unless it fails."""
        return publish_outputs(self.output_directory, self.owner, dataset=self.identity)

    def publish_layer(self, name: str, grid: Grid, cells: pd.DataFrame) -> gpd.GeoDataFrame:
        """Write ``cells`` as the run's only output, ``<name>.gpkg``, and return that layer."""
        layer = build_cell_layer(grid, cells)
        with self.publish() as directory:
            write_layer(directory / f"{name}.gpkg", name, layer, self.tags)
        layer.attrs = self.build_attrs(f"{name}.gpkg")
        return layer


def generate_run_id() -> str:
    """Return a unique id that starts with the UTC time."""
    return f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}-{secrets.token_hex(3)}"


def list_target_directories(request: Request) -> list[str]:
    """Return the subdirectory of each target's outputs, which is empty if there is only one."""
    if len(request.columns) == 1:
        return [""]
    names = (_escape_file_name(str(column)) for column in request.columns)
    return [f"{name}_" if name.casefold() == "model" else name for name in names]


def _escape_file_name(name: str) -> str:
    """Replace each special character of ``name`` by ``~`` and its code. SQLite decodes ``%``."""
    return "".join(c if c.isalnum() or c in "-_ ,'" else f"~{ord(c):02X}" for c in name)


def _get_default_directory(request: Request, command: str) -> Path:
    """Each kind of run has its own directory, so that none replaces another's outputs."""
    parts = [_escape_file_name(request.dataset.name)]
    parts += [_escape_file_name(request.selected_column)] if request.selected_column else []
    parts += [request.training.recipe] if request.training.recipe != "default" else []
    parts += ["predicted"] if request.model else []
    parts += [command] if command != "predict-grid" else []
    return Path("outputs", "-".join(parts))


def _build_metadata(request: Request, maps: bool) -> dict[str, Any]:
    dataset, card = request.dataset, request.model and request.model.card
    mapped = request.mapped_dataset if maps else dataset
    metadata: dict[str, Any] = {
        "geoliv": __version__,
        "dataset": dataset.name,
        "synthetic": dataset.config.synthetic or bool(card and card.synthetic),
    }
    extra_records = (record for record in mapped.provenance if record not in dataset.provenance)
    if provenance := [*dataset.provenance, *extra_records]:
        metadata["sources"] = provenance
    training_year = card.imagery_year if card else dataset.get_provenance("imagery").get("year")
    imagery_year = mapped.get_provenance("imagery").get("year")
    if maps and training_year and imagery_year:
        scores_year = card.year if card else dataset.config.scores and dataset.config.scores.year
        note = (
            f"An estimate from imagery of {imagery_year}, not an official score. The model learned "
            f"from imagery of {training_year} and scores of {scores_year or 'an unstated year'}."
        )
        if imagery_year != training_year:
            note += " Its accuracy in a year without scores is unmeasured."
        metadata |= {
            "imagery_year": imagery_year,
            "training_imagery_year": training_year,
            "scores_year": scores_year,
            "note": note,
        }
    elif maps and mapped is not dataset and mapped.config.buildings:
        metadata["buildings_year"] = year = mapped.config.buildings.as_of
        metadata["note"] = (
            f"An estimate from the buildings of {year}, not an official score. Its accuracy in a "
            "year without scores is unmeasured."
        )
    return metadata
