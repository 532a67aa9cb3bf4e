"""A dataset whose inputs are all local."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from geoliv.config import Dataset
from geoliv.core.errors import InputError
from geoliv.features.source import FeatureSource


@dataclass(frozen=True)
class LocalDataset:
    """A named dataset, after its services have been fetched to files."""

    name: str
    config: Dataset
    custom_sources: tuple[FeatureSource, ...] = ()
    provenance: tuple[dict[str, Any], ...] = ()
    """A record of each input that was fetched."""

    def get_provenance(self, key: str) -> dict[str, Any]:
        """Return the record of the input under catalog ``key``; empty if it wasn't fetched."""
        return next((record for record in self.provenance if record["input"] == key), {})

    def replace_inputs(self, provenance: Sequence[dict[str, Any]] = (), **sections: Any) -> Self:
        """Return a copy with other catalog ``sections``, and with ``provenance`` appended."""
        config = self.config.model_copy(update=sections)
        return replace(self, config=config, provenance=(*self.provenance, *provenance))

    def build_missing_key_error(self, key: str, remedy: str = "") -> InputError:
        """Return the error for a stage that needs catalog ``key``, ending in ``remedy``."""
        return InputError(f"Dataset {self.name!r} has no {key}. Add `{key}:` to it{remedy}.")
