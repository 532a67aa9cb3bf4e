"""The request of a command that analyses one target."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from geoliv.execution.context import ExecutionContext
from geoliv.workflow.request import DatasetLike, Request, resolve_request


def resolve_single_target(
    dataset: DatasetLike, options: Mapping[str, Any], model: str | Path | None = None
) -> tuple[Request, ExecutionContext]:
    """Return `resolve_request` for the target in the option ``column``, by default the first."""
    request, context = resolve_request(dataset, options, model)
    if len(request.columns) == 1:
        return request, context
    return resolve_request(dataset, {**options, "column": request.columns[0]}, model)
